import numpy as np
from examples.loading import load

import adcompiler as ad

example = load("gaussian_process")


def test_gradient():
    ad.check(example.negative_log_likelihood, np.log([1.2, 0.7, 0.3]), *example.sample(20))


def test_the_kernel_is_recovered():
    np.testing.assert_allclose(example.fit(*example.sample()), [1.5, 0.8, 0.1], rtol=0.3)
