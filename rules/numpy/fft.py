"""`numpy.fft`."""

from typing import Any

import numpy as np

from adcompiler import pullback_rule

from ..helpers import chain, cupy, is_device, unbroadcast
from .fourier import (
    SWAPPED,
    fftn_adjoint,
    irfft_adjoint,
    irfftn_adjoint,
    resized,
    rfft_adjoint,
    rfftn_adjoint,
)


@pullback_rule(np.fft.fft)
def _(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    y = np.fft.fft(a, n, axis, norm)
    return y, lambda dy: (resized(np.fft.ifft(dy, None, axis, SWAPPED[norm]), np.shape(a)),)


@pullback_rule(np.fft.ifft)
def _(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    y = np.fft.ifft(a, n, axis, norm)
    return y, lambda dy: (resized(np.fft.fft(dy, None, axis, SWAPPED[norm]), np.shape(a)),)


@pullback_rule(np.fft.rfft)
def _(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    y = np.fft.rfft(a, n, axis, norm)
    return y, lambda dy: (rfft_adjoint(np.fft, dy, np.shape(a), n, axis, norm),)


@pullback_rule(np.fft.irfft)
def _(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    y = np.fft.irfft(a, n, axis, norm)
    return y, lambda dy: (irfft_adjoint(np.fft, dy, np.shape(a), axis, norm),)


@pullback_rule(np.fft.hfft)
def _(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    y = np.fft.hfft(a, n, axis, norm)
    return y, lambda dy: (np.conj(irfft_adjoint(np.fft, dy, np.shape(a), axis, SWAPPED[norm])),)


@pullback_rule(np.fft.ihfft)
def _(a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    y = np.fft.ihfft(a, n, axis, norm)
    return y, lambda dy: (rfft_adjoint(np.fft, np.conj(dy), np.shape(a), n, axis, SWAPPED[norm]),)


def _over_several_axes(function: Any, default: Any, adjoint: Any, by: Any) -> None:
    @pullback_rule(function)
    def _(a: Any, s: Any = None, axes: Any = default, norm: Any = None) -> Any:
        y = function(a, s, axes, norm)
        return y, lambda dy: (adjoint(by, dy, np.shape(a), s, axes, norm),)


_over_several_axes(np.fft.fft2, (-2, -1), fftn_adjoint, np.fft.ifftn)
_over_several_axes(np.fft.fftn, None, fftn_adjoint, np.fft.ifftn)
_over_several_axes(np.fft.ifft2, (-2, -1), fftn_adjoint, np.fft.fftn)
_over_several_axes(np.fft.ifftn, None, fftn_adjoint, np.fft.fftn)
_over_several_axes(np.fft.rfft2, (-2, -1), rfftn_adjoint, np.fft)
_over_several_axes(np.fft.rfftn, None, rfftn_adjoint, np.fft)
_over_several_axes(np.fft.irfft2, (-2, -1), irfftn_adjoint, np.fft)
_over_several_axes(np.fft.irfftn, None, irfftn_adjoint, np.fft)


@pullback_rule(np.fft.fftshift)
def _(x: Any, axes: Any = None) -> Any:
    return np.fft.fftshift(x, axes), lambda dy: (np.fft.ifftshift(dy, axes),)


@pullback_rule(np.fft.ifftshift)
def _(x: Any, axes: Any = None) -> Any:
    return np.fft.ifftshift(x, axes), lambda dy: (np.fft.fftshift(dy, axes),)


def _frequencies(function: Any) -> None:
    @pullback_rule(function)
    def _(n: int, d: Any = 1.0, device: Any = None) -> Any:
        y = getattr(cupy().fft, function.__name__)(n, d) if is_device(d) else function(n, d, device)
        return y, lambda dy: (None, unbroadcast(chain(dy, np.conj(-y / d)), np.shape(d)))


_frequencies(np.fft.fftfreq)
_frequencies(np.fft.rfftfreq)
