"""Slopes in an order, a shape or a parameter, for which no library has a function.

They are eighth-order differences of SciPy's own values. A difference is plain code, and its step a
constant, so it has derivatives of its own.
"""

from typing import Any

import numpy as np

from adcompiler import nondifferentiable, stop_gradient

from ...partials import in_double
from .declaring import Function, Numbers

_EIGHTH = (4 / 5, -1 / 5, 4 / 105, -1 / 280)
_TENTH = (5 / 6, -5 / 21, 5 / 84, -5 / 504, 1 / 1260)
_MIDDLE = (5 / 6, -10 / 21, 5 / 28, -5 / 126, 1 / 252)  # the value between the ten points
_MOST_ROUNDS = 14


def _moved(function: Function, position: int, args: Any, by: Numbers) -> Any:
    return function(*args[:position], args[position] + by, *args[position + 1 :])


def difference(function: Function, position: int, step: Numbers, *args: Numbers) -> Numbers:
    """The slope in one argument, from points up to four steps away. Results stack on an axis."""
    step = np.exp2(np.floor(np.log2(stop_gradient(in_double(step)))))  # which adds exactly
    total = 0
    for k, weight in enumerate(_EIGHTH, 1):
        ahead = _moved(function, position, args, k * step)
        total = total + weight * np.subtract(ahead, _moved(function, position, args, -k * step))
    return total / step


def settled_step(function: Function, position: int, reach: Numbers, *args: Numbers) -> Numbers:
    """The step at which differences of two orders agree best, or NaN if they never do.

    They do not where SciPy's values are rough, or at the end of a parameter's range. `reach` is a
    distance over which the function may be expected to be smooth.
    """
    reach, *given = np.broadcast_arrays(reach, *args)
    flat, count = [np.ravel(arg) for arg in given], getattr(function, "nout", 1)
    with np.errstate(all="ignore"):
        first = np.exp2(np.floor(np.log2(np.ravel(reach) / 32.0)))
        y = np.reshape(function(*flat), (count, first.size))
        best, least = np.full(first.size, np.nan), np.full(first.size, np.inf)
        left = np.flatnonzero(np.isfinite(y).all(axis=0) & np.isfinite(first) & (first > 0))
        for turn in range(_MOST_ROUNDS):
            if not left.size:
                break
            step = first[left] / 4**turn
            slope, error, noise = _trial(
                function, position, [a[left] for a in flat], step, y[:, left]
            )
            error = np.where(error > 0, error / (slope + noise * 4.0**-turn), error)
            is_better = error < least[left]
            best[left[is_better]], least[left[is_better]] = step[is_better], error[is_better]
            is_rounding = ~is_better & (least[left] < 1e-8)
            left = left[~((error < 1e-12) | is_rounding)]
    return np.where(least < 1e-7, best, np.nan).reshape(reach.shape)[()]


def _trial(function: Function, position: int, args: Any, step: Any, y: Any) -> tuple[Any, Any, Any]:
    """The size of the slope, a bound on its error, and a slope that is small beside the values."""
    offsets = np.multiply.outer(np.outer(np.arange(1, 6), [1, -1]), step)
    values = np.reshape(_moved(function, position, args, offsets), (len(y), 5, 2, len(step)))
    rises = (values[:, :, 0] - values[:, :, 1]) / step
    fine, coarse = np.matmul(_TENTH, rises), np.matmul(_EIGHTH, rises[:, :4])
    size = np.maximum(np.abs(values).max(axis=(0, 1, 2)), np.abs(y).max(axis=0))
    # A peak or a pole that lies between the points shows only in the middle one.
    missed = np.abs(np.matmul(_MIDDLE, values.sum(axis=2)) - y).max(axis=0)
    error = np.where(missed <= 1e-5 * size, np.abs(fine - coarse).max(axis=0), np.inf)
    return np.abs(fine).max(axis=0), error, 1e-3 * size / step


nondifferentiable(settled_step)


def searched(function: Function, position: int, reach: Numbers, *args: Numbers) -> Numbers:
    """The difference at a step that is found for each element."""
    args = tuple([in_double(a) if _is_inexact(a) else a for a in args])
    return difference(function, position, settled_step(function, position, reach, *args), *args)


def _is_inexact(x: Numbers) -> bool:
    return np.issubdtype(np.result_type(x), np.inexact)


def in_real(function: Function, position: int) -> Function:
    """The partial in a parameter that may have either sign."""
    return lambda y, *args: searched(function, position, 1.0, *args)


def in_positive(function: Function, position: int) -> Function:
    """The partial in a parameter whose range ends at zero."""
    return lambda y, *args: searched(function, position, abs(args[position]), *args)
