"""`scipy.signal`: the short-time Fourier transform and its inverse."""

from typing import Any

import numpy as np
import scipy.signal as sg

from adcompiler import UnsupportedError, composition_rule

from ..helpers import namespace, scipy_namespace
from .boundaries import with_margins
from .trends import detrended

# SciPy's default has had two names, and both mean this window.
_HANN = "hann"


def _padded(x: Any, length: int) -> Any:
    zeros = namespace(x).zeros((*x.shape[:-1], length - x.shape[-1]), x.dtype)
    return np.concatenate([x, zeros], axis=-1) if zeros.size else x


def _frames(x: Any, width: int, hop: int) -> Any:
    """Overlapping frames, put together from blocks of one hop so that no view overlaps itself."""
    count, span = (x.shape[-1] - width) // hop + 1, -(-width // hop)
    length = (count + span - 1) * hop
    blocks = _padded(x[..., :length], length).reshape((*x.shape[:-1], count + span - 1, hop))
    return np.concatenate([blocks[..., k : k + count, :] for k in range(span)], -1)[..., :width]


def _overlap_added(frames: Any, hop: int) -> Any:
    *stack, count, width = frames.shape
    span = -(-width // hop)
    parts = _padded(frames, span * hop).reshape((*stack, count, span, hop))
    blocks = namespace(frames).zeros((*stack, count + span - 1, hop), frames.dtype)
    for k in range(span):
        blocks[..., k : k + count, :] += parts[..., k, :]
    return blocks.reshape((*stack, -1))[..., : width + (count - 1) * hop]


def _window(window: Any, width: int, like: Any) -> Any:
    if isinstance(window, (str, tuple)):
        window = scipy_namespace(like).signal.get_window(window, width)
    taper = namespace(like).asarray(window)
    return taper if np.iscomplexobj(taper) else taper.astype(np.result_type(like.real, 1.0))


def _gain(taper: Any, scaling: str, fs: Any) -> Any:
    return np.sum(taper) if scaling == "spectrum" else np.sqrt(fs * np.sum(taper * taper))


@composition_rule(sg.stft)
def _(
    x: Any,
    fs: Any = 1.0,
    window: Any = _HANN,
    nperseg: Any = 256,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: Any = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: str = "spectrum",
) -> Any:
    if callable(detrend):
        cause = "the rule for scipy.signal.stft does not cover a function as `detrend`"
        raise UnsupportedError(cause, "Use 'constant' or 'linear', or detrend the signal first.")
    xp, fft = namespace(x), scipy_namespace(x).fft
    if not np.size(x):
        return (xp.zeros(np.shape(x)),) * 3
    x = np.moveaxis(x, axis, -1)
    taper = _window(window, min(int(nperseg or 256), x.shape[-1]), x)
    width = len(taper)
    hop, nfft = width - int(width // 2 if noverlap is None else noverlap), int(nfft or width)
    x = with_margins(x, width // 2, boundary)
    if padded:
        x = _padded(x, x.shape[-1] + (width - x.shape[-1]) % hop % width)
    frames = _frames(x, width, hop)
    frames = taper * (detrended(frames, -1, detrend) if detrend else frames)
    if return_onesided and not np.iscomplexobj(x):
        bins, spectra = xp.fft.rfftfreq(nfft), fft.rfft(np.real(frames), nfft)
    else:
        bins, spectra = xp.fft.fftfreq(nfft), fft.fft(frames, nfft)
    times = xp.arange(frames.shape[-2]) * hop + (width / 2 if boundary is None else 0.0)
    spectra = spectra * np.sqrt(1 / _gain(taper, scaling, fs) ** 2)
    return bins * fs, times / fs, np.moveaxis(spectra, -1, axis - 1 if axis < 0 else axis)


@composition_rule(sg.istft)
def _(
    Zxx: Any,
    fs: Any = 1.0,
    window: Any = _HANN,
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    input_onesided: bool = True,
    boundary: Any = True,
    time_axis: int = -1,
    freq_axis: int = -2,
    scaling: str = "spectrum",
) -> Any:
    ndim, xp, fft = np.ndim(Zxx), namespace(Zxx), scipy_namespace(Zxx).fft
    spectra = np.moveaxis(Zxx, (time_axis, freq_axis), (-2, -1))
    count, bins = spectra.shape[-2:]
    usual = 2 * (bins - 1) if input_onesided else bins
    width = int(nperseg or usual)
    nfft = int(nfft or (width if input_onesided and width == usual + 1 else usual))
    hop = width - int(width // 2 if noverlap is None else noverlap)
    taper = _window(window, width, spectra)
    taper = np.real(taper) if input_onesided else taper
    frames = (fft.irfft if input_onesided else fft.ifft)(spectra, nfft)[..., :width]
    x = _overlap_added(frames * (taper * _gain(taper, scaling, fs)), hop)
    cover = _overlap_added(np.broadcast_to(taper * taper, (count, width)), hop)
    x = x / np.where(cover > 1e-10, cover, 1)
    x = x[..., width // 2 : -(width // 2)] if boundary else x
    time_axis, freq_axis = time_axis % ndim, freq_axis % ndim
    if ndim > 2 and time_axis != ndim - 1:
        x = np.moveaxis(x, -1, time_axis - (freq_axis < time_axis))
    return xp.arange(len(x)) / fs, x
