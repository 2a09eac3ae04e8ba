"""Weighted means, covariances, counts, and reductions that skip NaN."""

import functools
from typing import Any

import numpy as np

from adcompiler import composition_rule, nondifferentiable, pullback_rule, stop_gradient

from ..helpers import cupy, is_device, namespace
from .operands import placed
from .products import adjoint
from .reductions import (
    extreme_among,
    masked_mean,
    masked_product,
    masked_sum,
    masked_variance,
    reduced_axes,
    root_of_variance,
)


@composition_rule(np.average)
def _(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    xp = namespace(a, weights)
    a = placed(a, xp)
    if weights is None:
        y = np.mean(a, axis, keepdims=keepdims)
        return (y, np.zeros_like(y)) if returned else y
    shape, weights = np.shape(a), placed(weights, xp)
    if np.shape(weights) != shape:
        axes = reduced_axes(len(shape), axis)
        padded = np.reshape(weights, np.shape(weights) + (1,) * (len(shape) - len(axes)))
        weights = np.broadcast_to(np.moveaxis(padded, range(len(axes)), axes), shape)
    total = np.sum(weights, axis, keepdims=keepdims)
    y = np.sum(np.multiply(a, weights), axis, keepdims=keepdims) / total
    return (y, total) if returned else y


@nondifferentiable
@functools.cache
def _cupy_centres_evenly() -> bool:
    """Whether CuPy's `cov` takes deviations from the unweighted mean, as that of 14.2 does."""
    samples = cupy().arange(2.0)
    return bool(cupy().cov(samples, ddof=0, aweights=samples) > 0)


@composition_rule(np.cov)
def _covariance(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    rows = np.atleast_2d(m if rowvar else np.transpose(m))
    if y is not None:
        more = np.atleast_2d(y)
        rows = np.concatenate([rows, more if rowvar or len(more) == 1 else more.T])
    xp, ddof = namespace(rows), int(not bias) if ddof is None else ddof
    importance = 1.0 if aweights is None else xp.asarray(aweights)
    weights = importance * (xp.ones(rows.shape[1]) if fweights is None else xp.asarray(fweights))
    total = np.sum(weights)
    is_weighted = fweights is not None or aweights is not None
    is_even = is_device(rows) and is_weighted and _cupy_centres_evenly()
    deviations = rows - (np.mean(rows, 1) if is_even else rows @ weights / total)[:, None]
    freedom = np.maximum(total - ddof * np.sum(weights * importance) / total, 0)
    return np.squeeze((deviations * weights) @ adjoint(deviations) / freedom)


@composition_rule(np.corrcoef)
def _(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = _covariance(x, y, rowvar)
    if np.ndim(covariance) == 0:
        return 1.0
    spreads = np.sqrt(np.real(np.diag(covariance)))
    return covariance / spreads[:, None] / spreads


@pullback_rule(np.bincount)
def _(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    return np.bincount(x, weights, minlength), lambda dy: (
        None,
        dy[namespace(x).asarray(x, np.intp)],
    )


def _known(a: Any, where: Any) -> Any:
    return np.logical_and(np.logical_not(np.isnan(a)), where)


def _by_parts(a: Any) -> bool:
    """CuPy's `nansum` and `nanprod` replace only that part of a complex number which is NaN."""
    return is_device(a) and np.iscomplexobj(a)


def _as_read(function: Any, a: Any) -> Any:
    read = function(stop_gradient(a)[..., None], axis=-1)
    real = np.where(read.real == a.real, a.real, read.real)
    return real + 1j * np.where(read.imag == a.imag, a.imag, read.imag)


def _known_variance(a: Any, axis: Any, where: Any, **options: Any) -> Any:
    known = _known(a, where)
    if _by_parts(a):
        options["mean"] = np.nansum(a, axis, keepdims=True) / np.sum(known, axis, keepdims=True)
    return masked_variance(a, axis, where=known, **options)


@composition_rule(np.nansum)
def _(a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any) -> Any:
    a = _as_read(np.nansum, a) if _by_parts(a) else a
    return masked_sum(a, axis, dtype, where=_known(a, where), **options)


@composition_rule(np.nanprod)
def _(a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any) -> Any:
    a = _as_read(np.nanprod, a) if _by_parts(a) else a
    return masked_product(a, axis, dtype, where=_known(a, where), **options)


@composition_rule(np.nanmean)
def _(a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any) -> Any:
    return masked_mean(a, axis, where=_known(a, where), **options)


@composition_rule(np.nanvar)
def _(a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any) -> Any:
    return _known_variance(a, axis, where, **options)


@composition_rule(np.nanstd)
def _(a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any) -> Any:
    return root_of_variance(_known_variance(a, axis, where, **options))


@composition_rule(np.nanmax)
def _(
    a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Any:
    return extreme_among(np.max, a, axis, keepdims, initial, _known(a, where))


@composition_rule(np.nanmin)
def _(
    a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Any:
    return extreme_among(np.min, a, axis, keepdims, initial, _known(a, where))


@composition_rule(np.nancumsum)
def _(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumsum(np.where(np.isnan(a), 0, a), axis, dtype)


@composition_rule(np.nancumprod)
def _(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumprod(np.where(np.isnan(a), 1, a), axis, dtype)
