"""Functions that join arrays, or add and remove parts of one."""

from typing import Any

import numpy as np

from adcompiler import composition_rule, pullback_rule

from ..helpers import is_device, namespace
from .operands import placed, shape_of


def pieces(dy: Any, arrays: Any, lengths: list[int], axis: int) -> Any:
    """A cotangent cut along `axis` into `lengths`, each in the shape of its array."""
    before, start, cut = (slice(None),) * (axis % dy.ndim), 0, []
    for array, length in zip(arrays, lengths, strict=True):
        cut.append(np.reshape(dy[(*before, slice(start, start + length))], shape_of(array)))
        start += length
    return np.stack(cut) if is_device(arrays) else cut


@pullback_rule(np.concatenate)
def _(arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    def back(dy: Any) -> Any:
        if axis is None:
            return (pieces(dy, arrays, [np.size(a) for a in arrays], 0),)
        return (pieces(dy, arrays, [np.shape(a)[axis] for a in arrays], axis),)

    return np.concatenate(arrays, axis, dtype=dtype, casting=casting), back


@pullback_rule(np.stack)
def _(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    y = np.stack(arrays, axis, dtype=dtype, casting=casting)
    return y, lambda dy: (np.moveaxis(dy, axis, 0),)


def _lengths(arrays: Any, axis: int, least_ndim: int) -> list[int]:
    """The lengths along `axis`, which an array of fewer than `least_ndim` axes is given."""
    return [shape_of(a)[axis] if len(shape_of(a)) >= least_ndim else 1 for a in arrays]


@pullback_rule(np.hstack)
def _(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    y = namespace(tup).hstack(tup, dtype=dtype, casting=casting)
    axis = 0 if y.ndim == 1 else 1
    return y, lambda dy: (pieces(dy, tup, _lengths(tup, axis, 1), axis),)


@pullback_rule(np.vstack)
def _(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    y = namespace(tup).vstack(tup, dtype=dtype, casting=casting)
    return y, lambda dy: (pieces(dy, tup, _lengths(tup, 0, 2), 0),)


@pullback_rule(np.dstack)
def _(tup: Any) -> Any:
    return namespace(tup).dstack(tup), lambda dy: (pieces(dy, tup, _lengths(tup, 2, 3), 2),)


@pullback_rule(np.column_stack)
def _(tup: Any) -> Any:
    return np.column_stack(tup), lambda dy: (pieces(dy, tup, _lengths(tup, 1, 2), 1),)


@composition_rule(np.append)
def _(arr: Any, values: Any, axis: Any = None) -> Any:
    xp = namespace(arr, values)
    return np.concatenate([placed(arr, xp), placed(values, xp)], axis)


def numbered(blocks: Any, flat: list[Any], start: int) -> tuple[Any, int]:
    """Nested lists of arrays, with each element replaced by its place among all of them."""
    if type(blocks) is not list:
        flat.append(blocks)
        end = start + np.size(blocks)
        return namespace(blocks).arange(start, end).reshape(np.shape(blocks)), end
    nested = []
    for block in blocks:
        places, start = numbered(block, flat, start)
        nested.append(places)
    return nested, start


@composition_rule(np.block)
def _(arrays: Any) -> Any:
    flat: list[Any] = []
    places = np.block(numbered(arrays, flat, 0)[0])
    return np.concatenate(flat, None)[places]


@composition_rule(np.insert)
def _(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    flat: list[Any] = []
    old, new = numbered([np.asarray(arr), np.asarray(values)], flat, 0)[0]
    return np.concatenate(flat, None)[np.insert(old, obj, new, axis)]


@composition_rule(np.delete)
def _(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = (np.ravel(arr), 0) if axis is None else (arr, axis)
    return np.take(arr, np.delete(np.arange(np.shape(arr)[axis]), obj), axis)


def _range_of(item: Any) -> Any:
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if np.iscomplexobj(step):
        return np.linspace(start, item.stop, int(abs(step)))
    return np.arange(start, item.stop, step)


@composition_rule(type(np.r_).__getitem__)  # and that of `np.c_`
def _(self: Any, key: Any) -> Any:
    items = key if isinstance(key, tuple) else (key,)
    directive = items[:1] if isinstance(items[0], str) else ()
    given = items[len(directive) :]
    parts = [_range_of(item) if isinstance(item, slice) else np.asarray(item) for item in given]
    flat: list[Any] = []
    places = numbered(parts, flat, 0)[0]
    return np.concatenate(flat, None)[self[(*directive, *places)]]
