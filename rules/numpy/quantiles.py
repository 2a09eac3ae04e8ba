"""Medians and quantiles: each lies between two neighbours among the sorted values."""

from typing import Any

import numpy as np

from adcompiler import composition_rule, stop_gradient

from ..helpers import is_device, loop_form, namespace, require, typed_form
from .in_loops import LONGEST_RANKED, in_order
from .operands import placed
from .reductions import as_rows, kept_shape

# Hyndman and Fan's alpha and beta, for the methods that are continuous in `q`.
_PLOTTING_POSITIONS = {
    "linear": (1, 1),
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# The other methods that CuPy has. Each takes the mean of two roundings of the linear rank.
_ROUNDINGS = {
    "lower": (np.floor, np.floor),
    "higher": (np.ceil, np.ceil),
    "midpoint": (np.floor, np.ceil),
    "nearest": (np.rint, np.rint),
}


def _ranks(function: Any, q: Any, counts: Any, method: str) -> Any:
    """For each of `counts` sorted values, the fractional index of each quantile, on a last axis."""
    fractions = q / 100 if function in (np.percentile, np.nanpercentile) else q
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        ranks = fractions * (counts + 1 - alpha - beta) + (alpha - 1)
        return np.where(ranks < 0, 0, np.where(ranks > counts - 1, counts - 1, ranks))
    if is_device(counts):
        ranks = fractions * (counts - 1.0)
        first, second = _ROUNDINGS[method]
        return (first(ranks) + second(ranks)) / 2
    ranks = np.zeros(counts.shape[:-1] + q.shape)
    for count in np.unique(counts):
        indices = np.arange(count, dtype=float)
        ranks[counts[..., 0] == count] = function(indices, stop_gradient(q), method=method)
    return ranks


def _interpolated(function: Any, rows: Any, q: Any, method: str) -> Any:
    counts = namespace(rows).full((*rows.shape[:-1], 1), rows.shape[-1])
    if function in (np.nanquantile, np.nanpercentile):
        counts = np.maximum(np.sum(~np.isnan(rows), -1, keepdims=True), 1)
    ranks, ordered = _ranks(function, q, counts, method), np.sort(rows)
    below = np.minimum(np.floor(ranks).astype(np.intp), np.maximum(counts - 2, 0))
    low = np.take_along_axis(ordered, below, -1)
    high = np.take_along_axis(ordered, np.minimum(below + 1, counts - 1), -1)
    return low * (1 - (ranks - below)) + high * (ranks - below)


def quantile(function: Any, a: Any, q: Any, axis: Any, keepdims: bool, **options: Any) -> Any:
    return function(a, q, axis, keepdims=keepdims, **options)


@composition_rule(quantile)
def _followed(
    function: Any,
    a: Any,
    q: Any,
    axis: Any,
    keepdims: bool,
    method: str = "linear",
    weights: Any = None,
) -> Any:
    rows, q = as_rows(a, axis), placed(q, namespace(a))
    shape = np.shape(q) + (kept_shape(np.shape(a), axis) if keepdims else rows.shape[:-1])
    if rows.size == 0:
        return np.zeros(shape)
    if weights is None:
        return np.reshape(
            np.moveaxis(_interpolated(function, rows, np.ravel(q), method), -1, 0), shape
        )
    # With weights, a quantile is one of the elements.
    a, q, weights = stop_gradient((a, q, weights))
    chosen = rows == np.expand_dims(function(a, q, axis, method=method, weights=weights), -1)
    return np.reshape(np.mean(np.broadcast_to(rows, chosen.shape), -1, where=chosen), shape)


def median(function: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    return function(a, axis, keepdims=keepdims)


@composition_rule(median)
def _(function: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    return _followed(
        np.quantile if function is np.median else np.nanquantile, a, 0.5, axis, keepdims
    )


@loop_form(median, only_in_loops=True)
def _(function: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    if np.ndim(a) != 1 or axis is not None or keepdims or np.asarray(a).dtype != np.float64:
        return NotImplemented
    if len(a) > LONGEST_RANKED:
        return median(function, a, axis, keepdims)
    require(len(a))
    ordered, middle = in_order(np.asarray(a)), len(a) // 2
    return ordered[middle] if len(ordered) % 2 else (ordered[middle - 1] + ordered[middle]) / 2


# The tape makes the writes that `overwrite_input` permits, and calls these without it.


def _quantile_rule(function: Any) -> None:
    @composition_rule(function, writes=True)
    def composed(
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        weights: Any = None,
    ) -> Any:
        if weights is None:  # CuPy has no such keyword
            return quantile(function, a, q, axis, keepdims, method=method)
        return quantile(function, a, q, axis, keepdims, method=method, weights=weights)

    _unless_overwriting(function, composed)


def _unless_overwriting(function: Any, composed: Any) -> None:
    @typed_form(function)
    def _(*args: Any, **options: Any) -> Any:
        return NotImplemented if "overwrite_input" in options else composed(*args, **options)


def _median_rule(function: Any) -> None:
    @composition_rule(function, writes=True)
    def composed(
        a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Any:
        return median(function, a, axis, keepdims)

    _unless_overwriting(function, composed)


for _function in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile):
    _quantile_rule(_function)
_median_rule(np.median)
_median_rule(np.nanmedian)
