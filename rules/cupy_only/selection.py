"""Functions whose result has a length that the host waits for. Each runs once."""

from typing import Any

import cupy
import numpy as np

from adcompiler import composition_rule, pullback_rule, stop_gradient

from ..helpers import add_at, moves
from ..numpy.operands import shape_of
from ..numpy.writes import added
from ..own import with_value


def _positions(a: Any) -> Any:
    return cupy.arange(a.size).reshape(a.shape)


def summed_at(dy: Any, places: Any, a: Any) -> Any:
    """The cotangent of `a`, whose elements at the flat `places` were read."""
    return np.reshape(added(cupy.zeros(a.size, dy.dtype), np.ravel(places), np.ravel(dy)), a.shape)


@pullback_rule(cupy.repeat, cupy.ndarray.repeat)
def _(a: Any, repeats: Any, axis: Any = None) -> Any:
    places = cupy.repeat(_positions(a), repeats, axis)
    return a.ravel()[places], lambda dy: (summed_at(dy, places, a),)


@pullback_rule(cupy.delete)
def _(arr: Any, indices: Any, axis: Any = None) -> Any:
    places = cupy.delete(_positions(arr), indices, axis)
    return arr.ravel()[places], lambda dy: (summed_at(dy, places, arr),)


@pullback_rule(cupy.ndarray.compress)
def _(a: Any, condition: Any, axis: Any = None) -> Any:
    places = cupy.compress(condition, _positions(a), axis)
    return a.ravel()[places], lambda dy: (summed_at(dy, places, a), lambda: _zeros(condition))


@pullback_rule(cupy.compress)
def _(condition: Any, a: Any, axis: Any = None) -> Any:
    places = cupy.compress(condition, _positions(a), axis)
    return a.ravel()[places], lambda dy: (lambda: _zeros(condition), summed_at(dy, places, a))


@pullback_rule(cupy.extract)
def _(condition: Any, a: Any) -> Any:
    places = cupy.extract(condition, _positions(a))
    return a.ravel()[places], lambda dy: (lambda: _zeros(condition), summed_at(dy, places, a))


def _zeros(condition: Any) -> Any:
    """The cotangent of a condition that is given as floats."""
    return cupy.zeros(shape_of(condition))


def _trimmed(filt: Any, trim: str) -> Any:
    return cupy.trim_zeros(filt, trim)


moves(_trimmed)  # it gives a view


@composition_rule(cupy.trim_zeros, writes=True)
def _(filt: Any, trim: str = "fb") -> Any:
    return _trimmed(filt, trim)


@composition_rule(cupy.unique, writes=True)
def _(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
) -> Any:
    y, *extras = cupy.unique(
        stop_gradient(ar), return_index, True, return_counts, axis, equal_nan=equal_nan
    )
    at = int(bool(return_index))
    groups = np.ravel(extras[at] if return_inverse else extras.pop(at))
    items = np.ravel(ar) if axis is None else np.moveaxis(ar, axis, 0)
    length = y.shape[axis or 0]
    totals, counts = cupy.zeros((length, *items.shape[1:]), y.dtype), cupy.zeros(length)
    add_at(totals, groups, items)
    add_at(counts, groups, 1.0)
    y = with_value(y, np.moveaxis((totals.T / counts).T, 0, axis or 0))
    return (y, *extras) if extras else y
