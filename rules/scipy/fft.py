"""`scipy.fft`. `overwrite_x` only permits a write, and no rule here makes one."""

from typing import Any

import numpy as np
import scipy.fft

from adcompiler import composition_rule, pullback_rule

from ..numpy.fourier import (
    SWAPPED,
    fftn_adjoint,
    irfft_adjoint,
    irfftn_adjoint,
    resized,
    rfft_adjoint,
    rfftn_adjoint,
    transformed_axes,
)


@pullback_rule(scipy.fft.fft)
def _(
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    y = scipy.fft.fft(x, n, axis, norm, False, workers)
    return y, lambda dy: (resized(scipy.fft.ifft(dy, None, axis, SWAPPED[norm]), np.shape(x)),)


@pullback_rule(scipy.fft.ifft)
def _(
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    y = scipy.fft.ifft(x, n, axis, norm, False, workers)
    return y, lambda dy: (resized(scipy.fft.fft(dy, None, axis, SWAPPED[norm]), np.shape(x)),)


@pullback_rule(scipy.fft.rfft)
def _(
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    y = scipy.fft.rfft(x, n, axis, norm, False, workers)
    return y, lambda dy: (rfft_adjoint(scipy.fft, dy, np.shape(x), n, axis, norm),)


@pullback_rule(scipy.fft.irfft)
def _(
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    y = scipy.fft.irfft(x, n, axis, norm, False, workers)
    return y, lambda dy: (irfft_adjoint(scipy.fft, dy, np.shape(x), axis, norm),)


@pullback_rule(scipy.fft.hfft)
def _(
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    y = scipy.fft.hfft(x, n, axis, norm, False, workers)
    return y, lambda dy: (np.conj(irfft_adjoint(scipy.fft, dy, np.shape(x), axis, SWAPPED[norm])),)


@pullback_rule(scipy.fft.ihfft)
def _(
    x: Any,
    n: Any = None,
    axis: int = -1,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: Any = None,
) -> Any:
    y = scipy.fft.ihfft(x, n, axis, norm, False, workers)
    return y, lambda dy: (
        rfft_adjoint(scipy.fft, np.conj(dy), np.shape(x), n, axis, SWAPPED[norm]),
    )


def _over_several_axes(function: Any, default: Any, adjoint: Any, by: Any) -> None:
    @pullback_rule(function)
    def _(
        x: Any,
        s: Any = None,
        axes: Any = default,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        y = function(x, s, axes, norm, False, workers)
        return y, lambda dy: (adjoint(by, dy, np.shape(x), s, axes, norm),)


_over_several_axes(scipy.fft.fft2, (-2, -1), fftn_adjoint, scipy.fft.ifftn)
_over_several_axes(scipy.fft.fftn, None, fftn_adjoint, scipy.fft.ifftn)
_over_several_axes(scipy.fft.ifft2, (-2, -1), fftn_adjoint, scipy.fft.fftn)
_over_several_axes(scipy.fft.ifftn, None, fftn_adjoint, scipy.fft.fftn)
_over_several_axes(scipy.fft.rfft2, (-2, -1), rfftn_adjoint, scipy.fft)
_over_several_axes(scipy.fft.rfftn, None, rfftn_adjoint, scipy.fft)
_over_several_axes(scipy.fft.irfft2, (-2, -1), irfftn_adjoint, scipy.fft)
_over_several_axes(scipy.fft.irfftn, None, irfftn_adjoint, scipy.fft)


@composition_rule(scipy.fft.fftshift)
def _(x: Any, axes: Any = None) -> Any:
    return np.fft.fftshift(x, axes)


@composition_rule(scipy.fft.ifftshift)
def _(x: Any, axes: Any = None) -> Any:
    return np.fft.ifftshift(x, axes)


# Cosine and sine transforms

_TRANSPOSED = {1: 1, 2: 3, 3: 2, 4: 4}
# Unless it is orthogonalised, each type gives these inputs half the weight of the rest.
_HALVED_COSINE = {1: [0, -1], 3: [0]}
_HALVED_SINE = {3: [-1]}


def _weighted(x: Any, axis: int, ends: Any, weight: float) -> Any:
    if not ends:
        return x
    weights = np.ones(x.shape[axis], x.real.dtype)
    weights[ends] = weight
    return x * weights.reshape((-1,) + (1,) * (x.ndim - 1 - axis))


def _real_transforms(single: Any, several: Any, halved: Any, is_inverse: bool) -> None:
    def adjoint(dy: Any, type: int, axes: Any, norm: Any, orthogonalize: Any) -> Any:
        orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
        acts_as = _TRANSPOSED[type] if is_inverse else type
        ends = {} if orthogonal else halved
        for axis in axes:
            dy = _weighted(dy, axis, ends.get(_TRANSPOSED[acts_as]), 2)
            dy = single(dy, _TRANSPOSED[type], None, axis, norm, orthogonalize=orthogonal)
            dy = _weighted(dy, axis, ends.get(acts_as), 0.5)
        return dy

    @pullback_rule(single)
    def _(
        x: Any,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        y = single(x, type, n, axis, norm, False, workers, orthogonalize=orthogonalize)
        along = (axis % y.ndim,)
        return y, lambda dy: (resized(adjoint(dy, type, along, norm, orthogonalize), np.shape(x)),)

    @pullback_rule(several)
    def _(
        x: Any,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        y = several(x, type, s, axes, norm, False, workers, orthogonalize=orthogonalize)
        along = transformed_axes(y.ndim, s, axes)
        return y, lambda dy: (resized(adjoint(dy, type, along, norm, orthogonalize), np.shape(x)),)


_real_transforms(scipy.fft.dct, scipy.fft.dctn, _HALVED_COSINE, is_inverse=False)
_real_transforms(scipy.fft.idct, scipy.fft.idctn, _HALVED_COSINE, is_inverse=True)
_real_transforms(scipy.fft.dst, scipy.fft.dstn, _HALVED_SINE, is_inverse=False)
_real_transforms(scipy.fft.idst, scipy.fft.idstn, _HALVED_SINE, is_inverse=True)
