"""Typed forms of NumPy's functions that return their argument, write to it, or make an index."""

import itertools
from typing import Any

import numpy as np

from adcompiler import nondifferentiable

from ..helpers import computing_modules, constant, loop_form, require, typed_form
from .selection import along
from .writes import added, representatives

computing_modules("numpy.polynomial")


@typed_form(np.atleast_1d)
def _(a: Any, /) -> Any:
    a = np.asarray(a)
    return a if a.ndim else a[None]


@typed_form(np.atleast_2d)
def _(a: Any, /) -> Any:
    a = np.asarray(a)
    return a if a.ndim > 1 else a[None, :] if a.ndim else a[None, None]


@typed_form(np.squeeze, np.ndarray.squeeze)
def _(a: Any, /, axis: Any = None) -> Any:
    """Most calls that name no axis guard against one that is not there."""
    if isinstance(a, np.ndarray) and a.ndim > 1 and isinstance(axis, int):
        require(a.shape[axis] == 1)
        return along(a, 0, axis)
    if not isinstance(a, np.ndarray) or a.ndim > 1 or axis is not None:
        return NotImplemented
    require(a.ndim == 0 or len(a) != 1)
    return a


@typed_form(np.polynomial.polynomial.polyval)
def _(x: Any, c: Any) -> Any:
    if not isinstance(x, (float, np.floating, np.ndarray)) or np.ndim(c) != 1:
        return NotImplemented
    c = np.asarray(c) + 0.0 if np.asarray(c).dtype.kind in "biu" else np.asarray(c)
    y = c[-1] + x * 0
    for i in range(2, len(c) + 1):
        y = c[-i] + y * x
    return y


@typed_form(np.broadcast_arrays)
def _(*args: Any) -> Any:
    shape = np.broadcast_shapes(*[np.shape(a) for a in args])
    if not shape:
        return tuple([np.asarray(a) for a in args])
    return tuple([np.broadcast_to(np.asarray(a if np.ndim(a) else [a]), shape) for a in args])


def _within_domain(name: str, low: float, high: float) -> None:
    """Outside it, the function of `np.emath` makes a real argument complex."""
    ufunc = getattr(np, name)

    @typed_form(getattr(np.emath, name))
    def _(x: Any, /) -> Any:
        x = np.asarray(x)
        if not np.iscomplexobj(x):
            require(not np.any((x < low) | (x > high)))
        return ufunc(x)


for _name in ("sqrt", "log", "log2", "log10"):
    _within_domain(_name, 0.0, np.inf)
for _name in ("arcsin", "arccos", "arctanh"):
    _within_domain(_name, -1.0, 1.0)


@typed_form(np.cross, np.linalg.cross)
def _(a: Any, b: Any, /) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.dtype != b.dtype:
        a, b = a.astype(np.result_type(a, b)), b.astype(np.result_type(a, b))
    (a0, a1, a2), (b0, b1, b2) = _components(a), _components(b)
    parts = [a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0]
    return np.stack(parts, -1) if np.ndim(parts[0]) else np.array(parts)


def _components(a: Any) -> Any:
    require(a.shape[-1] == 3)
    return (a[0], a[1], a[2]) if a.ndim == 1 else (a[..., 0], a[..., 1], a[..., 2])


# Reading by an index


def _is_integer(index: Any) -> bool:
    return np.issubdtype(np.asarray(index).dtype, np.integer)


@typed_form(np.take, np.ndarray.take)
def _(a: Any, indices: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    if not _is_integer(indices) or (axis is None and a.ndim != 1):
        return NotImplemented
    require(axis is None or -a.ndim <= axis < a.ndim)
    taken = along(a, np.asarray(indices) if np.ndim(indices) else indices, axis or 0)
    return taken.copy() if np.ndim(taken) else taken


def _along_only(vector: Any, axis: int, ndim: int) -> Any:
    return vector[(None,) * axis + (slice(None),) + (None,) * (ndim - axis - 1)]


@typed_form(np.take_along_axis)
def _(arr: Any, indices: Any, axis: Any) -> Any:
    if axis is None or indices.ndim != arr.ndim or not _is_integer(indices):
        return NotImplemented
    index = [_along_only(np.arange(n), i, arr.ndim) for i, n in enumerate(arr.shape)]
    index[axis] = indices
    return arr[tuple(index)]


@typed_form(np.ix_)
def _(*args: Any) -> Any:
    if not all([_is_integer(arg) and np.ndim(arg) == 1 for arg in args]):
        return NotImplemented
    return tuple([_along_only(np.asarray(arg), i, len(args)) for i, arg in enumerate(args)])


@typed_form(np.diag_indices)
def _(n: Any) -> Any:
    steps = np.arange(n)
    return steps, steps


@typed_form(np.diag_indices_from)
def _(arr: Any) -> Any:
    require(arr.ndim == 2 and arr.shape[0] == arr.shape[1])
    return np.diag_indices(len(arr))


def mesh(is_open: bool, key: Any) -> Any:
    return (np.ogrid if is_open else np.mgrid)[key]


nondifferentiable(mesh)


@typed_form(type(np.mgrid).__getitem__)
def _(self: Any, key: Any) -> Any:
    return mesh(self.sparse, constant(key))


_ROWS, _COLUMNS = type(np.r_), type(np.c_)


@typed_form(_ROWS.__getitem__)
def _(self: Any, key: Any) -> Any:
    """A Python number takes the others' type here, and not in `hstack`, so only doubles are."""
    parts = key if isinstance(key, tuple) else (key,)
    if any([isinstance(part, (str, slice)) or np.ndim(part) > 1 for part in parts]):
        return NotImplemented
    if not all([np.asarray(part).dtype in (np.float64, np.int64) for part in parts]):
        return NotImplemented
    if isinstance(self, _COLUMNS):
        return np.column_stack(parts)
    return np.hstack(parts) if isinstance(self, _ROWS) else NotImplemented


# Writing


@typed_form(np.fill_diagonal)
def _(a: Any, val: Any) -> Any:
    if a.ndim != 2 or np.ndim(val) > 1:
        return NotImplemented
    steps = np.arange(min(a.shape[0], a.shape[1]))
    require(np.ndim(val) == 0 or len(val) == len(steps))
    a[steps, steps] = val
    return None


def turns_in(a: Any, index: Any) -> Any:
    return representatives(a.shape, index)


nondifferentiable(turns_in)


@loop_form(turns_in)
def _(a: Any, index: Any) -> Any:
    if isinstance(index, tuple) or a.ndim != 1 or np.ndim(index) != 1 or not _is_integer(index):
        return NotImplemented
    places = np.asarray(index) % len(a)
    if len(places) * len(places) > len(a):
        owners = np.zeros(len(a), np.intp)
        owners[places] = np.arange(len(places))
        return owners[places]
    turns = np.arange(len(places))
    for i in range(len(places)):
        for j in range(i + 1, len(places)):
            if places[j] == places[i]:
                turns[i] = j
    return turns


@loop_form(added)
def _(start: Any, groups: Any, terms: Any) -> Any:
    result = start.copy()
    for turn in range(len(groups)):
        result[groups[turn]] += terms[turn]
    return result


def _add_rows(a: Any, rows: Any, b: Any, sign: int) -> None:
    """It costs as much as the terms do, however long the array is."""
    terms = np.zeros((len(rows), *a.shape[1:]), a.dtype)
    terms[...] = b
    terms = terms if sign > 0 else -terms
    if len(a) <= 2 * len(rows):
        a[...] = added(a, rows, terms)
    else:
        turns = turns_in(a[(slice(None),) + (0,) * (a.ndim - 1)], rows)
        a[rows] = added(a[rows], turns, terms)[turns]


def _adding_at(ufunc: Any, sign: int) -> None:
    @typed_form(ufunc.at)
    def _(a: Any, indices: Any, b: Any, /) -> Any:
        is_by_rows = not isinstance(indices, tuple) and np.ndim(indices) == 1
        if is_by_rows and _is_integer(indices) and np.result_type(a, np.asarray(b)) == a.dtype:
            return _add_rows(a, np.asarray(indices), b, sign)
        before = a[indices]
        if np.ndim(before) == 0 or np.result_type(a, np.asarray(b)) != a.dtype:
            return NotImplemented
        turns, terms = turns_in(a, indices), np.zeros(before.shape, a.dtype)
        terms[...] = b
        terms = terms.ravel() if sign > 0 else -terms.ravel()
        a[indices] = added(before.ravel(), turns.ravel(), terms)[turns]
        return None


_adding_at(np.add, 1)
_adding_at(np.subtract, -1)


@typed_form(np.histogram)
def _(a: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> Any:
    """Counts have no slope in the data, but edges that are found from it have."""
    if weights is None or np.ndim(a) != 1 or np.asarray(weights).dtype != np.float64:
        return NotImplemented
    edges = np.histogram_bin_edges(constant(a), constant(bins), constant(range))
    require(len(weights) == len(a))
    is_inside = (a >= edges[0]) & (a <= edges[-1])
    places = np.clip(np.searchsorted(edges, a, "right") - 1, 0, len(edges) - 2)
    return np.bincount(places, np.where(is_inside, weights, 0.0), len(edges) - 1), edges


# Iterators over indices


@typed_form(np.ndindex)
def _(*shape: Any) -> Any:
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    for length in lengths:
        require(length >= 0)
    return itertools.product(*[range(length) for length in lengths])


@typed_form(np.ndenumerate)
def _(arr: Any) -> Any:
    arr = np.asarray(arr)
    return ((index, arr[index]) for index in np.ndindex(arr.shape))
