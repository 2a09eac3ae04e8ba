"""Running sums, products and extremes along an axis."""

from typing import Any

import numpy as np

from adcompiler import composition_rule, pullback_rule, stop_gradient

from ..helpers import (
    add_at,
    at_least_double,
    at_least_single,
    chain,
    is_device,
    is_narrow,
    namespace,
)
from .elementwise import log_odds
from .products import conj
from .reductions import is_normal, kept_shape


def sums_from_end(d: Any, axis: int) -> Any:
    dtype = np.result_type(d)
    if not is_narrow(dtype):
        return np.flip(np.cumsum(np.flip(d, axis), axis), axis)
    totals = np.cumsum(np.flip(d, axis), axis, at_least_double(dtype))
    return np.flip(totals.astype(at_least_single(dtype)), axis)


@pullback_rule(np.cumsum, np.ndarray.cumsum)
def _(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    y = np.cumsum(a, axis, dtype)
    return y, lambda dy: (np.reshape(sums_from_end(dy, 0 if axis is None else axis), np.shape(a)),)


def carried_back(d: Any, factors: Any) -> Any:
    """The `s` with `s[i] = d[i] + factors[i] * s[i + 1]` along the first axis, by doubling."""
    reach = 1
    while reach < len(d):
        d = np.concatenate([d[:-reach] + chain(factors, d[reach:]), d[-reach:]])
        factors = chain(factors[:-reach], factors[reach:])[: max(len(d) - 2 * reach, 0)]
        reach *= 2
    return d


def cumprod_cotangent(dy: Any, a: Any, y: Any, axis: int) -> Any:
    if not is_device(y):
        weighted = dy * conj(y)
        if np.all(is_normal(y) & (is_normal(weighted) | (dy == 0))):
            return sums_from_end(weighted, axis) / conj(a)
    # There may be a zero, or a product that has left the range in which division undoes it.
    dy, a, y = np.moveaxis(dy, axis, 0), np.moveaxis(a, axis, 0), np.moveaxis(y, axis, 0)
    before = np.concatenate([np.ones_like(y[:1]), y[:-1]])
    return np.moveaxis(chain(conj(before), carried_back(dy, conj(a[1:]))), 0, axis)


@pullback_rule(np.cumprod, np.ndarray.cumprod)
def _(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    y = np.cumprod(a, axis, dtype)

    def back(dy: Any) -> Any:
        d = cumprod_cotangent(
            dy,
            np.reshape(namespace(y).asarray(a, y.dtype), y.shape),
            y,
            0 if axis is None else axis,
        )
        return (np.reshape(d, np.shape(a)),)

    return y, back


@composition_rule(np.add.accumulate)
def _(array: Any, axis: int = 0, dtype: Any = None) -> Any:
    return np.cumsum(array, axis, dtype)


@composition_rule(np.multiply.accumulate)
def _(array: Any, axis: int = 0, dtype: Any = None) -> Any:
    return np.cumprod(array, axis, dtype)


@pullback_rule(np.logaddexp.accumulate)
def _(array: Any, axis: int = 0, dtype: Any = None) -> Any:
    y = np.logaddexp.accumulate(array, axis, dtype)

    def back(dy: Any) -> Any:
        d, a, totals = (
            np.moveaxis(dy, axis, 0),
            np.moveaxis(array, axis, 0),
            np.moveaxis(y, axis, 0),
        )
        odds = log_odds(a[1:], totals[:-1])
        d_totals = carried_back(d, 1 / (1 + np.exp(odds)))
        shares = np.concatenate([np.ones_like(a[:1]), 1 / (1 + np.exp(-odds))])
        return (np.moveaxis(chain(d_totals, shares), 0, axis),)

    return y, back


def _running_extreme_rule(ufunc: Any) -> None:
    @pullback_rule(ufunc.accumulate)
    def _(array: Any, axis: int = 0, dtype: Any = None) -> Any:
        y = ufunc.accumulate(array, axis, dtype)

        def back(dy: Any) -> Any:
            d, best = np.moveaxis(dy, axis, 0), np.moveaxis(y, axis, 0)
            a = np.moveaxis(np.asarray(stop_gradient(array), y.dtype), axis, 0)
            holds = (a == best) | (np.isnan(a) & np.isnan(best))
            stays = (best[1:] == best[:-1]) | (np.isnan(best[1:]) & np.isnan(best[:-1]))
            # Each result is shared by the elements so far that equal it.
            seen = np.cumsum(holds, 0)
            starts = np.concatenate([np.ones_like(holds[:1]), ~stays])
            ties = seen - np.maximum.accumulate(np.where(starts, seen - 1, 0), 0)
            return (np.moveaxis(np.where(holds, carried_back(d / ties, stays), 0), 0, axis),)

        return y, back


for _extreme in (np.maximum, np.minimum, np.fmax, np.fmin):
    _running_extreme_rule(_extreme)


def _cumulative_rule(name: str, scan: Any, identity: int) -> None:
    @composition_rule(getattr(np, name))
    def _(x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Any:
        y = scan(x, axis, dtype)
        if not include_initial:
            return y
        start = namespace(y).full(kept_shape(y.shape, axis), identity, y.dtype)
        return np.concatenate([start, y], axis)


if hasattr(np, "cumulative_sum"):
    _cumulative_rule("cumulative_sum", np.cumsum, 0)
    _cumulative_rule("cumulative_prod", np.cumprod, 1)


@pullback_rule(np.add.reduceat)
def _(array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    def back(dy: Any) -> Any:
        shape, starts = np.shape(array), np.asarray(indices, np.intp)
        # A segment that would be empty or run backwards is its first element alone.
        lengths = np.maximum(np.diff(starts, append=shape[axis]), 1)
        segment = np.repeat(np.arange(len(starts)), lengths)
        place = np.arange(len(segment)) + (starts - (np.cumsum(lengths) - lengths))[segment]
        d = np.zeros(shape, dy.dtype)
        add_at(np.moveaxis(d, axis, 0), place, np.moveaxis(dy, axis, 0)[segment])
        return (d,)

    return np.add.reduceat(array, indices, axis, dtype), back
