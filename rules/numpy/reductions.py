"""Sums, means, extremes and their like, over all axes or some."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from adcompiler import composition_rule, pullback_rule, stop_gradient

from ..helpers import (
    at_least_double,
    at_least_single,
    chain,
    is_device,
    loses_digits,
    may_have_nan,
    namespace,
    other_forms,
)
from ..partials import in_double, ratio
from .elementwise import log_odds


def kept(y: Any, shape: Any, axis: Any, keepdims: Any) -> Any:
    """A reduction's result or cotangent, shaped to broadcast against its operand."""
    return y if axis is None or keepdims or len(shape) == 0 else np.expand_dims(y, axis)


def spread(dy: Any, shape: Any, axis: Any, keepdims: Any) -> Any:
    """A reduction's cotangent, repeated along the axes that were reduced."""
    return np.broadcast_to(kept(dy, shape, axis, keepdims), shape)


def reduced_axes(ndim: int, axis: Any) -> tuple[int, ...]:
    if isinstance(axis, int) and -ndim <= axis < ndim:  # which typed code can follow
        return (axis % ndim,)
    return tuple(range(ndim)) if axis is None or ndim == 0 else normalize_axis_tuple(axis, ndim)


def terms(shape: Any, axis: Any) -> Any:
    """How many elements go into each result."""
    if len(shape) == 0:
        return 1
    if isinstance(axis, int):
        return shape[axis]
    lengths = shape if axis is None else [shape[i] for i in reduced_axes(len(shape), axis)]
    return functools.reduce(operator.mul, lengths) if lengths else 1


def as_rows(a: Any, axis: Any) -> Any:
    """`a` with the reduced axes merged into a last one."""
    axes = reduced_axes(np.ndim(a), axis)
    moved = np.moveaxis(a, axes, range(-len(axes), 0))
    return np.reshape(moved, (*moved.shape[: moved.ndim - len(axes)], terms(np.shape(a), axis)))


def from_rows(rows: Any, shape: Any, axis: Any) -> Any:
    """The inverse of `as_rows`, for an array of `shape`."""
    axes = reduced_axes(len(shape), axis)
    moved = np.reshape(rows, (*rows.shape[:-1], *[shape[i] for i in axes]))
    return np.moveaxis(moved, range(-len(axes), 0), axes)


def kept_shape(shape: Any, axis: Any) -> tuple[int, ...]:
    axes = reduced_axes(len(shape), axis)
    return tuple([1 if i in axes else n for i, n in enumerate(shape)])


def summed(d: Any, axis: Any) -> Any:
    """A sum with `keepdims` that keeps its digits along any axis, in single precision at least."""
    d = namespace(d).asarray(d)
    is_in_pairs = axis in (None, -1, d.ndim - 1) and d.flags.c_contiguous
    if not loses_digits(d.dtype, 1 if is_in_pairs else terms(d.shape, axis)):
        return np.sum(d, axis, keepdims=True)
    return np.sum(d, axis, at_least_double(d.dtype), keepdims=True).astype(at_least_single(d.dtype))


@pullback_rule(summed)
def _(d: Any, axis: Any) -> Any:
    return summed(d, axis), lambda dy: (np.broadcast_to(dy, np.shape(d)),)


def shared(d: Any, counts: Any) -> Any:
    """`d / counts` for an array of integers, which neither widens `d` nor overflows."""
    return d / counts.astype(at_least_single(np.result_type(d)))


def is_normal(x: Any) -> Any:
    """Whether each number is finite, and far enough from zero to have all its digits."""
    size = np.abs(x)
    return (size >= np.finfo(size.dtype).tiny) & (size < np.inf)


# Sums and products


@pullback_rule(np.sum, np.ndarray.sum)
def _(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    y = np.sum(a, axis, dtype, keepdims=keepdims)
    return y, lambda dy: (spread(dy, np.shape(a), axis, keepdims),)


@other_forms(np.sum, np.ndarray.sum)
def masked_sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    total = np.sum(np.where(where, a, 0), axis, dtype, keepdims=keepdims)
    return total if initial is None else initial + total


@pullback_rule(np.mean, np.ndarray.mean)
def _(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    y = np.mean(a, axis, dtype, keepdims=keepdims)
    return y, lambda dy: (
        spread(dy / max(terms(np.shape(a), axis), 1), np.shape(a), axis, keepdims),
    )


@other_forms(np.mean, np.ndarray.mean)
def masked_mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any
) -> Any:
    count = np.sum(np.broadcast_to(where, np.shape(a)), axis, keepdims=keepdims)
    return masked_sum(in_double(a), axis, keepdims=keepdims, where=where) / count


def products_before(rows: Any) -> Any:
    """For each element of a row, the product of those before it."""
    return np.cumprod(np.concatenate([np.ones_like(rows[..., :1]), rows[..., :-1]], -1), -1)


def product_cotangent(dy: Any, a: Any, y: Any, axis: Any) -> Any:
    """From the products of the other factors, since dividing `y` fails at zero and on underflow."""
    shape, rows = np.shape(a), as_rows(namespace(y).asarray(a, y.dtype), axis)
    after = products_before(rows[..., ::-1])[..., ::-1]
    others = chain(products_before(rows), after)
    d = chain(dy, np.conj(from_rows(others, shape, axis)))
    # These may leave the range although `y` does not, and then no factor is zero.
    is_lost = is_normal(y) & ~from_rows(is_normal(after) & is_normal(others), shape, axis)
    if is_device(d) or np.any(is_lost):
        return np.where(is_lost, chain(dy, np.conj(y)) / np.conj(a), d)
    return d


@pullback_rule(np.prod, np.ndarray.prod)
def _(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    y = np.prod(a, axis, dtype, keepdims=keepdims)

    def back(dy: Any) -> Any:
        d, whole = kept(dy, np.shape(a), axis, keepdims), kept(y, np.shape(a), axis, keepdims)
        return (product_cotangent(d, a, whole, axis),)

    return y, back


@other_forms(np.prod, np.ndarray.prod)
def masked_product(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    product = np.prod(np.where(where, a, 1), axis, dtype, keepdims=keepdims)
    return product if initial is None else initial * product


# Extremes


def to_extremes(dy: Any, a: Any, y: Any, axis: Any, keepdims: Any) -> Any:
    """An extreme's cotangent, split evenly among the elements that attain it."""
    shape = np.shape(a)
    chosen, share = np.equal(a, kept(y, shape, axis, keepdims)), kept(dy, shape, axis, keepdims)
    if may_have_nan(y):
        chosen = chosen | np.isnan(a)
    if is_device(y) or np.count_nonzero(chosen) != np.size(y):
        share = shared(share, np.sum(chosen, axis, keepdims=True))
    if is_device(y):
        return np.where(chosen, share, 0)
    d = np.zeros(shape, np.result_type(share, y))
    np.copyto(d, share, where=chosen)
    return d


@pullback_rule(np.max, np.amax, np.ndarray.max)
def _(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    y = np.max(a, axis, keepdims=keepdims)
    return y, lambda dy: (to_extremes(dy, a, y, axis, keepdims),)


@pullback_rule(np.min, np.amin, np.ndarray.min)
def _(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    y = np.min(a, axis, keepdims=keepdims)
    return y, lambda dy: (to_extremes(dy, a, y, axis, keepdims),)


def extreme_among(extreme: Any, a: Any, axis: Any, keepdims: Any, initial: Any, where: Any) -> Any:
    """`np.max` or `np.min` of the selected elements and `initial`, which is one more candidate."""
    rows = as_rows(np.where(where, a, -np.inf if extreme is np.max else np.inf), axis)
    if initial is not None:
        start = np.full((*rows.shape[:-1], 1), initial, rows.dtype)
        rows = np.concatenate([start, rows], -1)
    y = extreme(rows, -1)
    return np.reshape(y, kept_shape(np.shape(a), axis)) if keepdims else y


@other_forms(np.max, np.amax, np.ndarray.max)
def _(
    a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Any:
    return extreme_among(np.max, a, axis, keepdims, initial, where)


@other_forms(np.min, np.amin, np.ndarray.min)
def _(
    a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Any:
    return extreme_among(np.min, a, axis, keepdims, initial, where)


@composition_rule(np.ptp)
def _(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


# Spread about the mean


def centred(a: Any, axis: Any) -> Any:
    """The deviations from the mean. A second pass takes out the rounding of the mean itself."""
    count = terms(np.shape(a), axis)
    rough = np.subtract(a, summed(a, axis) / count)
    return rough - summed(rough, axis) / count


@pullback_rule(np.var, np.ndarray.var)
def _(a: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: Any = False) -> Any:
    def back(dy: Any) -> Any:
        scale = np.divide(2 * dy, max(terms(np.shape(a), axis) - ddof, 0))
        return (chain(kept(np.real(scale), np.shape(a), axis, keepdims), centred(a, axis)),)

    return np.var(a, axis, dtype, ddof=ddof, keepdims=keepdims), back


@pullback_rule(np.std, np.ndarray.std)
def _(a: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: Any = False) -> Any:
    y = np.std(a, axis, dtype, ddof=ddof, keepdims=keepdims)

    def back(dy: Any) -> Any:
        scale = np.divide(ratio(dy, y), max(terms(np.shape(a), axis) - ddof, 0))
        return (chain(kept(np.real(scale), np.shape(a), axis, keepdims), centred(a, axis)),)

    return y, back


def root_of_variance(variance: Any) -> Any:
    """The square root, with the slope at zero that `np.std` has."""
    return np.sqrt(np.where(variance == 0, 0, variance))


@other_forms(np.var, np.ndarray.var)
def masked_variance(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    a = in_double(a)
    count = np.sum(np.broadcast_to(where, np.shape(a)), axis, keepdims=keepdims)
    centre = masked_mean(a, axis, keepdims=True, where=where) if mean is None else mean
    deviations = np.subtract(a, centre)
    squares = np.real(deviations * np.conj(deviations)) if np.iscomplexobj(a) else deviations**2
    freedom = np.maximum(count - (ddof if correction is None else correction), 0)
    return masked_sum(squares, axis, keepdims=keepdims, where=where) / freedom


@other_forms(np.std, np.ndarray.std)
def _(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return root_of_variance(masked_variance(a, axis, dtype, **options))


# The `reduce` of ufuncs


def _reduce_rule(ufunc: Any, reduction: Any) -> None:
    @composition_rule(ufunc.reduce)
    def _(array: Any, axis: Any = 0, dtype: Any = None, **options: Any) -> Any:
        return reduction(array if dtype is None else in_double(array), axis, **options)


def log_total(
    a: Any, axis: Any, *, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Any:
    """`np.logaddexp.reduce`, as a shifted sum of exponentials."""
    a = in_double(np.where(where, a, -np.inf))
    top = largest(a, axis)
    total = top + np.log(np.sum(np.exp(log_odds(a, top)), axis, keepdims=True))
    total = total if keepdims else np.squeeze(total, axis)
    return total if initial is None else np.logaddexp(initial, total)


def largest(a: Any, axis: Any) -> Any:
    return np.max(stop_gradient(a), axis, keepdims=True, initial=-np.inf)


_reduce_rule(np.add, np.sum)
_reduce_rule(np.multiply, np.prod)
_reduce_rule(np.maximum, np.max)
_reduce_rule(np.minimum, np.min)
_reduce_rule(np.fmax, np.nanmax)
_reduce_rule(np.fmin, np.nanmin)
_reduce_rule(np.logaddexp, log_total)
