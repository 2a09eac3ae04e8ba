"""The shapes that patterns take, for `pattern_rule`. Each takes the sets and the function first."""

from typing import Any

import numpy as np

_MOST_TAPS = 256


def moved(sets: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Each element is a copy or a constant. The call on empty sets shows the constants."""
    return np.subtract(function(*args, **kwargs), function(*map(_emptied, args), **kwargs))


def _emptied(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return type(value)(map(_emptied, value))
    is_float = isinstance(value, (float, np.ndarray)) and np.result_type(value).kind == "f"
    return np.zeros_like(value) if is_float else value


def as_sets(value: Any) -> np.ndarray:
    """What is no float depends on nothing."""
    if np.asarray(value).dtype.kind != "f":
        return np.zeros(np.shape(value))
    return np.asarray(np.subtract(value, _emptied(value)))


def each(sets: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return sets.union(*map(as_sets, (*args, *kwargs.values())))


def along(sets: Any, function: Any, a: Any, /, axis: Any = None, *_: Any, **__: Any) -> Any:
    return sets.over(as_sets(a), axis)


def along_last(
    sets: Any, function: Any, a: Any, n: Any = None, axis: int = -1, *_: Any, **__: Any
) -> Any:
    """A transform along one axis."""
    return sets.over(as_sets(a), axis)


def by_taps(sets: Any, function: Any, data: Any, weights: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A filter, which with one weight of one and all others zero only moves its data."""
    data, weights = as_sets(data), as_sets(weights)
    if weights.size > _MOST_TAPS:
        return None
    units = np.eye(weights.size).reshape(-1, *weights.shape)
    shifted = [
        np.rint(function(data, unit, *args, **kwargs) - function(0 * data, unit, *args, **kwargs))
        for unit in units
    ]
    if any(part.dtype != float for part in shifted):  # the numbers may have been rounded
        return None
    return sets.union(*shifted, sets.all_of(weights, *map(as_sets, (*args, *kwargs.values()))))
