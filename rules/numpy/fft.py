"""`numpy.fft`."""

from typing import Any

import numpy as np

from adcompiler import pullback_rule

from ..helpers import chain, cupy, is_device, loop_form, named, pattern_rule, require, unbroadcast
from ..patterns import along_last, moved
from .fourier import (
    SWAPPED,
    fftn_adjoint,
    irfft_adjoint,
    irfftn_adjoint,
    resized,
    rfft_adjoint,
    rfftn_adjoint,
)
from .small_matrices import is_double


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


# In a kernel, the others are made of the two complex transforms along one axis.


def _axis_by_axis(function: Any, one: Any, default: Any) -> None:
    @loop_form(function, only_in_loops=True)
    def _(a: Any, *, axes: Any = default, norm: Any = None) -> Any:
        if not is_double(a):
            return NotImplemented
        for axis in reversed(tuple(range(np.ndim(a))) if axes is None else axes):
            a = one(a, None, axis, norm)
        return a


_axis_by_axis(np.fft.fft2, np.fft.fft, (-2, -1))
_axis_by_axis(np.fft.fftn, np.fft.fft, None)
_axis_by_axis(np.fft.ifft2, np.fft.ifft, (-2, -1))
_axis_by_axis(np.fft.ifftn, np.fft.ifft, None)


@loop_form(np.fft.rfft, only_in_loops=True)
def _(a: Any, *, norm: Any = None) -> Any:
    if not is_double(a):
        return NotImplemented
    half = np.fft.fft(a, None, -1, norm)[..., : np.shape(a)[-1] // 2 + 1]
    bins = np.arange(half.shape[-1])
    return np.where((bins == 0) | (2 * bins == np.shape(a)[-1]), half.real, half)


@loop_form(np.fft.irfft, only_in_loops=True)
def _(a: Any, n: Any = None, *, norm: Any = None) -> Any:
    if not is_double(a):
        return NotImplemented
    count = np.shape(a)[-1]
    n = 2 * (count - 1) if n is None else n
    require(n // 2 + 1 == count)
    whole = np.zeros((*np.shape(a)[:-1], n), complex)
    whole[..., :count] = a
    whole[..., count:] = np.conj(a[..., 1 : n - count + 1][..., ::-1])
    return np.real(np.fft.ifft(whole, None, -1, norm) * 1.0) * 1.0


def _shift_form(function: Any, sign: int) -> None:
    @loop_form(function)
    def _(x: Any) -> Any:
        for axis in tuple(range(np.ndim(x))):
            x = np.roll(x, sign * (np.shape(x)[axis] // 2), axis)
        return x


_shift_form(np.fft.fftshift, 1)
_shift_form(np.fft.ifftshift, -1)


pattern_rule(*named("fft ifft rfft irfft hfft ihfft", np.fft))(along_last)
pattern_rule(np.fft.fftshift, np.fft.ifftshift)(moved)
