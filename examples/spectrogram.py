"""Denoise speech-like signals by descending a loss on their complex spectrograms.

The loss is the weighted signal-to-distortion ratio. It takes a batch of shape
(frequencies, frames, 1, signals) slice by slice through an inverse short-time Fourier transform,
which adds overlapping frames into an array of zeros.
"""

import numpy as np

import adcompiler as ad


def stft(signal, width, hop):
    frames = np.lib.stride_tricks.sliding_window_view(signal, width)[::hop]
    return np.fft.rfft(frames * np.hanning(width), axis=1).T


def inverse_stft(spectrogram, hop):
    frames = np.fft.irfft(spectrogram, axis=0)
    width, count = frames.shape
    window = np.hanning(width).astype(frames.dtype)
    signal = np.zeros(width + hop * (count - 1), dtype=frames.dtype)
    for k in range(count):
        signal[k * hop : k * hop + width] += window * frames[:, k]
    return signal


def distortion(predicted, true, eps=1e-8):
    """Minus the cosine of the angle between two signals."""
    return -(predicted @ true) / (np.linalg.norm(predicted) * np.linalg.norm(true) + eps)


def loss(estimate, noisy, clean, hop):
    """Runs from -1, where the estimate is the clean signal, up to 1."""
    total = 0.0
    for k in range(clean.shape[3]):
        guess = inverse_stft(estimate[:, :, 0, k], hop)
        mixture = inverse_stft(noisy[:, :, 0, k], hop)
        speech = inverse_stft(clean[:, :, 0, k], hop)
        noise = mixture - speech
        share = (speech @ speech) / (speech @ speech + noise @ noise)
        total += share * distortion(guess, speech) + (1 - share) * distortion(
            mixture - guess, noise
        )
    return total / clean.shape[3]


def recordings(frequencies=513, frames=321, signals=2):
    """Noisy and clean spectrograms of rising tones, and the hop between their frames."""
    width = 2 * (frequencies - 1)
    hop = width // 4
    time = np.linspace(0, 1, width + hop * (frames - 1))
    clean = [np.sin(0.05 * (k + 1) * len(time) * time * (1 + time)) for k in range(signals)]
    noisy = clean + np.random.default_rng(0).normal(size=np.shape(clean))

    def batch(sounds):
        spectrograms = [stft(sound, width, hop) for sound in sounds]
        return np.stack(spectrograms, axis=-1)[:, :, None, :].astype(np.complex64)

    return batch(noisy), batch(clean), hop


def denoise(noisy, clean, hop, steps=30):
    """The estimate, and the loss before each step."""
    estimate, history = 0.5 * noisy, []
    # The loss ignores the scale of the signals, so a step goes with its square.
    rate = 0.1 * np.linalg.norm(noisy) ** 2
    value_and_grad = ad.value_and_grad(loss)
    for _ in range(steps):
        value, gradient = value_and_grad(estimate, noisy, clean, hop)
        estimate -= rate * gradient
        history.append(float(value))
    return estimate, history


def main():
    from plots import saved

    noisy, clean, hop = recordings()
    estimate, history = denoise(noisy, clean, hop)
    for step in range(0, len(history), 5):
        print(f"step {step:2}: loss {history[step]:.4f}")
    with saved("spectrogram", "loss", "noisy", "estimate") as (losses, *maps):
        losses.plot(history)
        for panel, batch in zip(maps, (noisy, estimate), strict=True):
            panel.imshow(np.log1p(np.abs(batch[:64, :, 0, 0])), origin="lower", aspect="auto")


if __name__ == "__main__":
    main()
