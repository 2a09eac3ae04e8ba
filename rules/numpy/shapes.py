"""Functions that give another view of an array, or else its elements in another order."""

from typing import Any

import numpy as np

from adcompiler import composition_rule, pullback_rule

from ..helpers import holds_device, is_device, namespace, require, typed_form, view_rule
from .operands import placed, shape_of
from .reductions import summed
from .selection import along, with_axis

view_rule(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to, np.diagonal)
view_rule(np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.rollaxis)
view_rule(np.flip, np.fliplr, np.flipud, np.rot90)
view_rule(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit)
view_rule(np.lib.stride_tricks.sliding_window_view)
view_rule(np.ndarray.reshape, np.ndarray.ravel, np.ndarray.squeeze)
view_rule(np.ndarray.transpose, np.ndarray.swapaxes, np.ndarray.diagonal)
if hasattr(np, "unstack"):
    view_rule(np.unstack)


@composition_rule(np.ndarray.flatten)
def _(a: Any, /, order: Any = "C") -> Any:
    return np.ravel(a, order)


def _placed(arrays: Any) -> list[Any]:
    xp = namespace(arrays)
    return [placed(a, xp) for a in arrays]


def _one_or_all(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@composition_rule(np.atleast_1d)
def _(*arys: Any) -> Any:
    return _one_or_all([namespace(a).array(a, copy=None, ndmin=1) for a in _placed(arys)])


def _matrix(a: Any) -> Any:
    return namespace(a).array(a, copy=None, ndmin=2)


@composition_rule(np.atleast_2d)
def _(*arys: Any) -> Any:
    return _one_or_all([_matrix(a) for a in _placed(arys)])


@composition_rule(np.atleast_3d)
def _(*arys: Any) -> Any:
    return _one_or_all([a if np.ndim(a) > 2 else _matrix(a)[..., None] for a in _placed(arys)])


@composition_rule(np.broadcast_arrays)
def _(*args: Any, subok: bool = False) -> Any:
    if holds_device(args):  # CuPy hands back as it is whatever is not its array
        shape = np.broadcast_shapes(*[a.shape for a in args if is_device(a)])
        return tuple([np.broadcast_to(a, shape) if is_device(a) else a for a in args])
    shape = np.broadcast_shapes(*[np.shape(a) for a in args])
    return tuple([np.broadcast_to(a, shape) for a in args])


@pullback_rule(np.roll)
def _(a: Any, shift: Any, axis: Any = None) -> Any:
    return np.roll(a, shift, axis), lambda dy: (np.roll(dy, _opposite(shift), axis),)


def _opposite(shift: Any) -> Any:
    if is_device(shift):
        return -shift.astype(np.intp)
    return -int(shift) if np.ndim(shift) == 0 else -np.asarray(shift, np.intp)


@pullback_rule(np.tile)
def _(A: Any, reps: Any) -> Any:
    y = namespace(A).tile(A, reps)

    def back(dy: Any) -> Any:
        shape = (1,) * (y.ndim - len(shape_of(A))) + shape_of(A)
        pairs = [n for whole, m in zip(y.shape, shape, strict=True) for n in (whole // (m or 1), m)]
        return (
            np.reshape(summed(np.reshape(dy, pairs), (*range(0, len(pairs), 2),)), shape_of(A)),
        )

    return y, back


@composition_rule(np.repeat, np.ndarray.repeat)
def _(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    return along(a, np.repeat(np.arange(a.shape[axis]), repeats), axis)


@composition_rule(np.resize)
def _(a: Any, new_shape: Any) -> Any:
    xp = namespace(a)
    flat = np.ravel(placed(a, xp))
    return flat[np.resize(xp.arange(flat.size), new_shape)] if flat.size else xp.zeros(new_shape)


@composition_rule(np.trim_zeros)
def _(filt: Any, trim: Any = "fb", axis: Any = None) -> Any:
    array = np.asarray(filt)
    kept = np.arange(array.size).reshape(array.shape) + 1
    options = {} if axis is None else {"axis": axis}
    trimmed = np.trim_zeros(np.where(array != 0, kept, 0), trim, **options)
    if not np.any(trimmed):
        return np.zeros(trimmed.shape) if not trimmed.size else array
    # Any element that remains tells how far the block has moved.
    now = np.argwhere(trimmed)[0]
    corner = np.argwhere(array != 0)[0] - now
    return array[tuple([slice(i, i + n) for i, n in zip(corner, trimmed.shape, strict=True)])]


@typed_form(np.array_split)
def _pieces(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    """As slices, which machine code has."""
    if not isinstance(ary, np.ndarray) or not isinstance(indices_or_sections, (int, list, tuple)):
        return NotImplemented
    cuts, before = indices_or_sections, (slice(None),) * (axis % ary.ndim)
    require(-ary.ndim <= axis < ary.ndim)
    if isinstance(cuts, int):
        require(cuts > 0)
        length, longer = ary.shape[axis] // cuts, ary.shape[axis] % cuts
        cuts = [k * length + min(k, longer) for k in range(1, cuts)]
    ends = (0, *cuts, None)
    return [ary[(*before, slice(ends[k], ends[k + 1]))] for k in range(len(ends) - 1)]


@typed_form(np.split)
def _even_pieces(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if isinstance(ary, np.ndarray) and isinstance(indices_or_sections, int):
        require(indices_or_sections > 0 and ary.shape[axis] % indices_or_sections == 0)
    return _pieces(ary, indices_or_sections, axis)


@typed_form(np.hsplit)
def _(ary: Any, indices_or_sections: Any) -> Any:
    return _even_pieces(ary, indices_or_sections, int(np.ndim(ary) > 1))


@typed_form(np.vsplit)
def _(ary: Any, indices_or_sections: Any) -> Any:
    return _even_pieces(ary, indices_or_sections) if np.ndim(ary) > 1 else NotImplemented
