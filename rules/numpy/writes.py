"""Functions that change an array, as item assignments that cost no more than the change."""

import math
import operator
from typing import Any

import numpy as np

from adcompiler import composition_rule, pullback_rule, stop_gradient

from ..helpers import add_at, is_device, namespace
from ..own import with_value
from .selection import along_axis, in_range

_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
UFUNCS_WITH_AT = (
    np.add,
    np.subtract,
    np.multiply,
    np.divide,
    np.negative,
    np.logaddexp,
    *_EXTREMES,
)


def _assign_flat(a: Any, places: Any, values: Any) -> None:
    if a.ndim == 0:
        a, places = np.reshape(a, 1), np.asarray(places)
    a[np.unravel_index(places, a.shape)] = values


def cycled(values: Any, turns: Any) -> Any:
    return np.ravel(values)[turns % np.size(values)]


@composition_rule(np.ndarray.fill, writes=True)
def _(a: Any, /, value: Any) -> None:
    namespace(a).empty((), a.dtype).fill(stop_gradient(value))  # raises what the plain call does
    a[...] = value


@composition_rule(np.copyto, writes=True)
def _(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    np.copyto(np.empty_like(dst), stop_gradient(src), casting, where)
    if where is True:
        dst[...] = src
    else:
        mask = np.broadcast_to(where, dst.shape)
        extra = max(np.ndim(src) - dst.ndim, 0)
        dst[mask] = np.broadcast_to(src, (1,) * extra + dst.shape)[(0,) * extra + (mask,)]


@composition_rule(np.put, writes=True)
def _put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    np.put(np.empty(1), 0, 0, mode)  # checks the mode
    places = np.ravel(in_range(ind, max(a.size, 1), mode))
    outside = places[(places < -a.size) | (places >= a.size)]
    if outside.size:
        raise IndexError(f"index {outside[0]} is out of bounds for axis 0 with size {a.size}")
    if places.size and np.size(v):
        _assign_flat(a, places % a.size, cycled(v, np.arange(places.size)))


@composition_rule(np.ndarray.put, writes=True)
def _(a: Any, /, indices: Any, values: Any, mode: Any = "raise") -> None:
    _put(a, indices, values, mode)


def _masked_places(name: str, a: Any, mask: Any) -> Any:
    if np.size(mask) != a.size:
        raise ValueError(f"{name}: mask and data must be the same size")
    return np.flatnonzero(mask)


@composition_rule(np.putmask, writes=True)
def _(a: Any, /, mask: Any, values: Any) -> None:
    places = _masked_places("putmask", a, mask)
    if places.size and np.size(values):
        _assign_flat(a, places, cycled(values, places))


@composition_rule(np.place, writes=True)
def _(arr: Any, mask: Any, vals: Any) -> None:
    places = _masked_places("place", arr, mask)
    if places.size and not np.size(vals):
        raise ValueError("Cannot insert from an empty array!")
    _put(arr, places, vals)


@composition_rule(np.put_along_axis, writes=True)
def _(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    np.take_along_axis(np.broadcast_to(0, arr.shape), indices, axis)  # checks the indices
    if axis is None:
        _put(arr, indices, np.broadcast_to(values, indices.shape))
    else:
        arr[along_axis(arr.shape, indices, axis)] = values


def diagonal_slice(a: Any, wrap: bool) -> tuple[int, int, int]:
    """The start, stop and step of the flat places that `np.fill_diagonal` writes."""
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim > 2 and len(set(a.shape)) > 1:
        raise ValueError("All dimensions of input must be of equal length")
    width = a.shape[1]
    end = a.size if wrap or a.ndim > 2 else min(a.size, width * width)
    return 0, end, sum([width**k for k in range(a.ndim)])


@composition_rule(np.fill_diagonal, writes=True)
def _(a: Any, val: Any, wrap: bool = False) -> None:
    _put(a, np.arange(*diagonal_slice(a, wrap)), val)


@composition_rule(np.ndarray.sort, writes=True)
def _(a: Any, axis: int = -1, kind: Any = None, order: Any = None, **options: Any) -> None:
    a[...] = np.sort(a, operator.index(axis), kind, order, **options)


@composition_rule(np.ndarray.partition, writes=True)
def _(a: Any, kth: Any, axis: int = -1, *args: Any, **options: Any) -> None:
    a[...] = np.partition(a, kth, operator.index(axis), *args, **options)


# The `at` of ufuncs. The elements that it names are gathered, updated and assigned back.


def representatives(shape: Any, index: Any) -> Any:
    """For each element that `index` names, one and the same of the turns that name it."""
    # Unwritten pages cost nothing, so this takes time in proportion to the index.
    owners = np.empty(shape, np.intp)
    named = np.shape(owners[index])
    owners[index] = np.arange(math.prod(named)).reshape(named)
    return np.array(owners[index])


def updated(ufunc: Any, start: Any, groups: Any, *operand: Any) -> Any:
    """A copy of the vector `start` after `ufunc.at`."""
    result = start.copy()
    ufunc.at(result, groups, *operand)
    return result


def added(start: Any, groups: Any, terms: Any) -> Any:
    result = start.copy()
    add_at(result, groups, terms)
    return result


@pullback_rule(added)
def _(start: Any, groups: Any, terms: Any) -> Any:
    return added(start, groups, terms), lambda dy: (dy, None, lambda: dy[groups])


def contested(ufunc: Any, start: Any, groups: Any, rivals: Any) -> Any:
    return updated(ufunc, start, groups, rivals)


def _attains(values: Any, best: Any) -> Any:
    dtype = np.float32 if is_device(best) else best.dtype  # CuPy's result is rounded to that
    return (values.astype(dtype) == best.astype(dtype)) | (np.isnan(values) & np.isnan(best))


@pullback_rule(contested)
def _(ufunc: Any, start: Any, groups: Any, rivals: Any) -> Any:
    y = contested(ufunc, start, groups, rivals)

    def back(dy: Any) -> Any:
        stays, wins = _attains(start, y), _attains(rivals, y[groups])
        share = dy / added(stays * 1.0, groups, wins * 1.0)
        return None, np.where(stays, share, 0), None, np.where(wins, share[groups], 0)

    return y, back


def rounds(groups: Any) -> list[Any]:
    """The turns, in order, as batches in which no group comes twice."""
    order = np.argsort(groups, stable=True)
    repeat = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return np.split(order[np.argsort(repeat, stable=True)], np.cumsum(np.bincount(repeat))[:-1])


def after_at(ufunc: Any, start: Any, groups: Any, operands: list[Any]) -> Any:
    if ufunc is np.add or ufunc is np.subtract:
        return added(start, groups, operands[0] if ufunc is np.add else -1.0 * operands[0])
    if ufunc in _EXTREMES:
        return contested(ufunc, start, groups, operands[0])
    result = start.copy()
    for turns in rounds(groups):
        result[groups[turns]] = ufunc(result[groups[turns]], *[b[turns] for b in operands])
    return with_value(updated(ufunc, *stop_gradient((start, groups, *operands))), result)


def _at_rule(ufunc: Any) -> None:
    @composition_rule(ufunc.at, writes=True)
    def _(a: Any, indices: Any, /, *b: Any) -> None:
        named = representatives(a.shape, indices)
        groups = np.ravel(named)
        operands = [np.ravel(np.broadcast_to(operand, named.shape)) for operand in b]
        a[indices] = after_at(ufunc, np.ravel(a[indices]), groups, operands)[named]


for _ufunc in UFUNCS_WITH_AT:
    _at_rule(_ufunc)
