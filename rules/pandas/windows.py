"""Rolling, expanding and exponential windows. Window `i` is `values[start[i] : end[i]]`."""

from typing import Any

import numpy as np

from adcompiler import stop_gradient

from ..helpers import UNCOVERED, followed_as
from .kernels import as_library_gives, present

_HOME = "_libs.window.aggregations"


def _sums(terms: Any, start: Any, end: Any) -> Any:
    running = np.concatenate([np.zeros(1), np.cumsum(terms)])
    return running[np.maximum(start, end)] - running[start]


@followed_as(*present(_HOME, "roll_sum roll_mean roll_var"))
def _(kernel: Any, values: Any, start: Any, end: Any, minp: int, *rest: Any, **named: Any) -> Any:
    has = ~np.isnan(values)
    counts, x = _sums(has * 1.0, start, end), np.where(has, values, 0)
    if kernel.__name__ == "roll_var":
        x = (x - stop_gradient(np.sum(x)) / max(np.sum(has), 1)) * has
        spread = _sums(x * x, start, end) - _sums(x, start, end) ** 2 / np.maximum(counts, 1)
        followed = spread / np.maximum(counts - (*rest, named.get("ddof", 1))[0], 1)
    else:
        followed = _sums(x, start, end)
        followed = followed / np.maximum(counts, 1) if kernel.__name__ == "roll_mean" else followed
    return as_library_gives(kernel, (values, start, end, minp, *rest), named, followed)


def _each(statistic: Any, values: Any, start: Any, end: Any) -> Any:
    has, results = ~np.isnan(values), np.full(len(start), np.nan)
    for i in range(len(start)):
        if np.any(kept := has[start[i] : end[i]]):
            results[i] = statistic(values[start[i] : end[i]][kept])
    return results


_STATISTICS: dict[str, Any] = {"roll_max": np.max, "roll_min": np.min, "roll_median_c": np.median}


@followed_as(*present(_HOME, " ".join(_STATISTICS)))
def _(kernel: Any, values: Any, start: Any, end: Any, minp: int) -> Any:
    followed = _each(_STATISTICS[kernel.__name__], values, start, end)
    return as_library_gives(kernel, (values, start, end, minp), {}, followed)


@followed_as(*present(_HOME, "roll_quantile"))
def _(kernel: Any, values: Any, start: Any, end: Any, minp: int, **named: Any) -> Any:
    def statistic(window: Any) -> Any:
        return np.quantile(window, named["quantile"], method=named["interpolation"])

    followed = _each(statistic, values, start, end)
    return as_library_gives(kernel, (values, start, end, minp), named, followed)


@followed_as(*present(_HOME, "roll_apply"))
def _(
    kernel: Any,
    obj: Any,
    start: Any,
    end: Any,
    minp: int,
    function: Any,
    raw: bool,
    args: Any,
    kwargs: Any,
) -> Any:
    values, results = np.asarray(obj), np.full(len(start), np.nan)
    counts = _sums(np.isfinite(values) * 1.0, start, end)
    for i in np.flatnonzero(counts >= minp).tolist():
        window = (values if raw else obj.iloc)[start[i] : end[i]]
        results[i] = function(window, *args, **kwargs)
    return results


@followed_as(*present(_HOME, "ewm"))
def _(kernel: Any, values: Any, start: Any, end: Any, minp: int, **named: Any) -> Any:
    if len(start) != 1 or not named.get("normalize", True):
        return UNCOVERED
    deltas, alpha = named.get("deltas"), 1 / (1 + named["com"])
    steps = np.ones(len(values)) if deltas is None else np.concatenate([np.ones(1), deltas])
    options = named["adjust"], named["ignore_na"]
    followed = _smoothed(values, ~np.isnan(values), (1 - alpha) ** steps, alpha, *options)
    return as_library_gives(kernel, (values, start, end, minp), named, followed)


def _smoothed(values: Any, has: Any, decays: Any, alpha: Any, adjust: bool, skips: bool) -> Any:
    """`weight` is that of the mean so far, against one new value's."""
    results, mean, weight = np.zeros(len(values)), 0.0, 0.0
    new = 1.0 if adjust else alpha
    for i in range(len(values)):
        if has[i] or not skips:
            weight = weight * decays[i]
        if has[i]:
            mean = (weight * mean + new * values[i]) / (weight + new)
            weight = weight + new if adjust else 1.0
        results[i] = mean
    return results
