"""Fused functions, `array.flat`, `r_`, and the other names that mirror no rule of NumPy's."""

import functools
import operator
from typing import Any

import cupy
import cupyx
import numpy as np

from adcompiler import (
    composition_rule,
    elementwise_rule,
    nondifferentiable,
    pullback_rule,
    stop_gradient,
)

from ..helpers import Quotient, add_at, handles, moves, view_rule
from ..numpy.joining import numbered
from ..numpy.operands import placed
from ..numpy.ranges import evenly_spaced
from ..numpy.scans import sums_from_end
from ..own import with_value
from .writes import assign_flat

view_rule(cupy.lib.stride_tricks.as_strided)
if hasattr(cupyx, "rsqrt"):
    elementwise_rule(cupyx.rsqrt, lambda y, x: Quotient(-0.5 * y, x))


def _fused(self: Any, /, *args: Any) -> Any:
    return self.func(*args)


if hasattr(cupy, "fuse"):
    composition_rule(type(cupy.fuse(_fused)).__call__, writes=True)(_fused)


@composition_rule(cupy.piecewise)
def _(x: Any, condlist: Any, funclist: Any) -> Any:
    """CuPy's pieces are values, and no functions."""
    conditions = [condlist] if np.isscalar(condlist) else list(condlist)
    y = cupy.zeros(x.shape) + (funclist[-1] if len(funclist) > len(conditions) else 0)
    for condition, piece in zip(conditions, funclist, strict=False):
        y = np.where(placed(condition, cupy), piece, y)
    return y


@composition_rule(cupy.logspace)
def _(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    """In CuPy, `base` broadcasts against the samples, and not against the ends."""
    if np.isscalar(start) and np.isscalar(stop):
        return base ** cupy.linspace(start, stop, num, endpoint)
    return base ** evenly_spaced(placed(start, cupy), placed(stop, cupy), num, endpoint, axis=axis)


@composition_rule(cupy.fromiter, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    return cupy.asarray(np.fromiter(*args, **kwargs))


@pullback_rule(cupy.add.reduceat)
def _(array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    """As in CuPy, a segment is a difference of running sums, or else its first element alone."""
    starts = placed(indices, cupy)

    def back(dy: Any) -> Any:
        length, rows = array.shape[axis], np.moveaxis(dy, axis, 0)
        ends = np.concatenate([starts[1:], cupy.full(1, length, starts.dtype)])
        is_alone = (starts >= ends).reshape((-1,) + (1,) * (rows.ndim - 1))
        d_sums = cupy.zeros((length + 1, *rows.shape[1:]), dy.dtype)
        add_at(d_sums, ends, np.where(is_alone, 0, rows))
        add_at(d_sums, starts, np.where(is_alone, 0, -rows))
        d = sums_from_end(d_sums[1:], 0)
        add_at(d, starts, np.where(is_alone, rows, 0))
        return (np.moveaxis(d, 0, axis),)

    return cupy.add.reduceat(array, starts, axis, dtype), back


def _in_place_of(method: Any) -> Any:
    """Like a composition that writes, but `self` is not first made a list, as a sequence is."""

    def decorate(function: Any) -> Any:
        handles(method)(lambda tape, *args: tape.call(function, *args))
        return function

    return decorate


@nondifferentiable
def _plain(get: Any) -> Any:
    return get()


def _joined(self: Any, key: Any) -> Any:
    given = key if isinstance(key, tuple) else (key,)
    given = tuple([cupy.array(part) if type(part) in (list, tuple) else part for part in given])
    plain = _plain(functools.partial(operator.getitem, self, stop_gradient(given)))
    parts = [placed(part, cupy) for part in given]
    flat: list[Any] = []
    places = numbered(parts, flat, 0)[0]
    order = _plain(functools.partial(operator.getitem, self, tuple(places)))
    return with_value(plain, np.concatenate(flat, None)[order])


if hasattr(cupy, "r_"):
    _in_place_of(type(cupy.r_).__getitem__)(_joined)  # and that of `c_`


# `array.flat`, which takes an integer or a slice.


def _base(flat: Any) -> Any:
    return flat.base


def _advanced(flat: Any) -> int:
    """Take a step, and give the position of its element."""
    next(flat)
    return int(flat._index) - 1


def _is_range(index: Any) -> bool:
    return index is ... or isinstance(index, slice)


@_in_place_of(cupy.flatiter.__getitem__)
def _(self: Any, ind: Any) -> Any:
    _plain(functools.partial(operator.getitem, self, ind))  # raises what the plain call does
    return np.ravel(_base(self))[ind if _is_range(ind) else int(ind)].copy()


@_in_place_of(cupy.flatiter.copy)
def _(self: Any) -> Any:
    return _base(self).flatten()


@_in_place_of(cupy.flatiter.__next__)
def _(self: Any) -> Any:
    return self[_advanced(self)]


@_in_place_of(cupy.flatiter.__setitem__)
def _(self: Any, ind: Any, value: Any) -> None:
    a = _base(self)
    if _is_range(ind):
        places = range(a.size)[slice(None) if ind is ... else ind]
        assign_flat(a, cupy.arange(places.start, places.stop, places.step), value)
    else:
        self[ind]  # raises what the plain call does
        a[np.unravel_index(int(ind) % a.size, a.shape)] = value


moves(_base, _advanced, cupy.flatiter.__iter__, cupy.flatiter.__len__)
