import numpy as np
from examples.loading import load

import adcompiler as ad

example = load("spectrogram")


def test_gradient():
    noisy, clean, hop = example.recordings(frequencies=5, frames=6)
    noisy, clean = noisy.astype(complex), clean.astype(complex)
    ad.check(example.loss, 0.5 * noisy + 0.1 * clean, noisy, clean, hop)


def test_the_loss_is_minimised():
    estimate, history = example.denoise(*example.recordings(frequencies=33, frames=20))
    assert estimate.dtype == np.complex64
    assert history[0] > -0.8 and history[-1] < -0.99
