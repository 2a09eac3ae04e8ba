"""Where NumPy's functions, Python's operators and those of `math` stand on an edge."""

import cmath
import math
import operator
from typing import Any

import numpy as np

from ..helpers import RESULT, Tie, edges_of, named

ZERO_RESULT, ZERO_OPERAND, EQUAL = Tie(RESULT), Tie(0), Tie(0, other=1)

edges_of(named("lt le gt ge", operator), EQUAL, has_bounds=True, orders=True)
edges_of(named("less less_equal greater greater_equal"), EQUAL, has_bounds=True, orders=True)
edges_of([operator.eq, operator.ne, np.equal, np.not_equal], EQUAL, equates=True)
edges_of(named("array_equal array_equiv"), Tie(RESULT, number=True), equates=True)
edges_of([round, int, *named("round around rint floor")], rounds=True)
edges_of(named("maximum minimum fmax fmin"), EQUAL, has_bounds=True)
edges_of(named("clip"), EQUAL, Tie(0, other=2), has_bounds=True)
edges_of([*named("isclose", math, cmath), *named("isclose allclose")], tolerates=True)
edges_of(named("isnan", np, math), Tie(RESULT, number=True))
edges_of(named("isfinite", np, math), Tie(RESULT, number=False))

# Lengths, and whatever has an infinite slope where it gives zero.
edges_of([abs, operator.abs, *named("absolute fabs sqrt cbrt hypot std nanstd")], ZERO_RESULT)
edges_of([*named("fabs sqrt cbrt hypot dist", math), cmath.sqrt], ZERO_RESULT)
edges_of(named("norm vector_norm", np.linalg), ZERO_RESULT)
edges_of([*named("arccosh"), math.acosh], ZERO_RESULT)
edges_of(named("asin acos", np, math), Tie(0, number=1), Tie(0, number=-1))
edges_of([operator.pow, math.pow, np.power, np.float_power], ZERO_OPERAND, exponent=1)
edges_of(named("log log2 log10 angle sign signbit heaviside"), ZERO_OPERAND)
edges_of([*named("atan2 copysign", np, math), cmath.phase], Tie(1))

# Truth tests
edges_of([bool, np.bool_, operator.truth, operator.not_], ZERO_OPERAND)
edges_of(named("where any all nonzero flatnonzero argwhere count_nonzero"), ZERO_OPERAND)
edges_of(named("logical_not logical_and logical_or"), ZERO_OPERAND, Tie(1))


def tied_extremes(y: Any, a: Any, axis: Any = None, *_: Any, **__: Any) -> Any:
    best = y if axis is None or np.ndim(y) == np.ndim(a) else np.expand_dims(y, axis)
    return np.maximum(np.sum(np.equal(a, best), axis) - 1, 0) if np.size(a) else 0


def tied_places(y: Any, a: Any, axis: Any = None, *_: Any, **__: Any) -> Any:
    if axis is None or not np.ndim(a):
        return tied_extremes(np.ravel(a)[y], a)
    places = y if np.ndim(y) == np.ndim(a) else np.expand_dims(y, axis)
    return tied_extremes(np.take_along_axis(np.atleast_1d(a), places, axis), a, axis)


def tied_neighbours(y: Any, a: Any, axis: Any = -1, *_: Any, **__: Any) -> Any:
    ordered = np.swapaxes(y, 0, axis or 0)
    return ordered[1:] == ordered[:-1]


def tied_ranks(y: Any, a: Any, axis: Any = -1, *_: Any, **__: Any) -> Any:
    if not np.ndim(a):
        return 0
    return tied_neighbours(np.take_along_axis(np.atleast_1d(a), y, axis), a, axis)


def tied_records(y: Any, a: Any, axis: Any = 0, *_: Any, **__: Any) -> Any:
    best, given = (np.swapaxes(np.atleast_1d(x), 0, axis) for x in (y, a))
    return best[:-1] == given[1:]


def undefined(y: Any, x: Any, *_: Any, **__: Any) -> Any:
    return np.isnan(x)


edges_of(named("max amax min amin"), counter=tied_extremes, picks=True)
edges_of(named("argmax argmin"), counter=tied_places)
edges_of([np.sort], counter=tied_neighbours)
edges_of(named("argsort"), counter=tied_ranks)
edges_of([f.accumulate for f in named("maximum minimum fmax fmin")], counter=tied_records)
edges_of([np.nan_to_num], counter=undefined)
