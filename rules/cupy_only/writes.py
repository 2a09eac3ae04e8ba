"""Functions that change an array, as item assignments."""

from typing import Any

import cupy
import cupyx
import numpy as np

from adcompiler import composition_rule, stop_gradient

from ..helpers import as_positions, is_basic, kept_sources, to_device
from ..numpy.operands import placed
from ..numpy.selection import along_axis, in_range
from ..numpy.writes import UFUNCS_WITH_AT, after_at, cycled, diagonal_slice


def assign_flat(a: Any, places: Any, values: Any) -> None:
    """Repeat `values` over flat places that are in range. `unravel_index` would wait to check."""
    values, index = placed(values, cupy), list[Any]()
    if not (places.size and values.size):
        return
    a, values = a if a.ndim else a.reshape(1), cycled(values, cupy.arange(places.size))
    for length in a.shape[:0:-1]:
        places, index = places // length, [places % length, *index]
    a[(places, *index)] = values


@composition_rule(cupy.put, writes=True)
def _put(a: Any, ind: Any, v: Any, mode: Any = "wrap") -> None:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError("clipmode not understood")
    places = np.ravel(in_range(placed(ind, cupy), a.size, mode))
    if mode == "raise" and np.any((places < -a.size) | (places >= a.size)):
        raise IndexError("invalid entry in indices array")
    assign_flat(a, places % a.size, v)


@composition_rule(cupy.ndarray.put, writes=True)
def _(a: Any, /, indices: Any, values: Any, mode: Any = "wrap") -> None:
    _put(a, indices, values, mode)


@composition_rule(cupy.place, writes=True)
def _(arr: Any, mask: Any, vals: Any) -> None:
    mask, vals = placed(mask, cupy), placed(vals, cupy)
    if mask.size != arr.size or not vals.size:
        cupy.place(np.empty_like(arr), *stop_gradient((mask, vals)))  # raises, or places nothing
    else:
        assign_flat(arr, np.flatnonzero(mask), vals)


@composition_rule(cupy.putmask, writes=True)
def _(a: Any, mask: Any, values: Any) -> None:
    cupy.putmask(
        np.empty_like(a), *stop_gradient((mask, values))
    )  # raises what the plain call does
    a[...] = np.where(mask, cycled(to_device(values), cupy.arange(a.size)).reshape(a.shape), a)


@composition_rule(cupy.copyto, writes=True)
def _(dst: Any, src: Any, casting: Any = "same_kind", where: Any = None) -> None:
    cupy.copyto(np.empty_like(dst), stop_gradient(src), casting, where)  # likewise
    src = to_device(src.squeeze() if isinstance(src, np.ndarray) else src)
    src = src.reshape(src.shape[max(src.ndim - dst.ndim, 0) :])
    dst[...] = src if where is None else np.where(placed(where, cupy), src, dst)


@composition_rule(cupy.put_along_axis, writes=True)
def _(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    cupy.take_along_axis(np.broadcast_to(cupy.zeros(()), arr.shape), indices, axis)  # checks them
    if axis is None:
        _put(arr, indices, values)
    else:
        arr[along_axis(arr.shape, indices, axis)] = placed(values, cupy)


@composition_rule(cupy.fill_diagonal, writes=True)
def _(a: Any, val: Any, wrap: bool = False) -> None:
    assign_flat(a, cupy.arange(*diagonal_slice(a, wrap)), val)


@composition_rule(cupy.ndarray.partition, writes=True)
def _(a: Any, kth: Any, axis: int = -1) -> None:
    a[...] = np.partition(a, kth, axis)


def _at_rule(ours: Any) -> None:
    ufunc = getattr(cupy, ours.__name__)

    @composition_rule(ufunc.at, writes=True)
    def _(a: Any, indices: Any, b: Any = None) -> None:
        # CuPy has the method for few ufuncs and dtypes, and this raises what it does for others.
        sample = slice(None) if is_basic(indices) else cupy.zeros(1, np.intp)
        ufunc.at(cupy.zeros(1, a.dtype), sample, cupy.zeros(1, a.dtype))
        if is_basic(indices):
            a[indices] = ufunc(a[indices], b)
            return
        index = as_positions(_as_arrays(indices), a.shape)
        start = a[index]
        named = kept_sources(a, index, cupy.empty(start.shape, bool))
        operand = np.broadcast_to(placed(b, cupy), named.shape).astype(a.dtype)
        a[index] = after_at(ours, np.ravel(start), np.ravel(named), [np.ravel(operand)])[named]


def _as_arrays(index: Any) -> tuple[Any, ...]:
    """An index whose lists are sent to the device once, and not at each use."""
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(
        [
            cupy.asarray(part, None if part else np.intp) if type(part) in (list, tuple) else part
            for part in parts
        ]
    )


def _scatter_rule(function: Any, ufunc: Any) -> None:
    @composition_rule(function, writes=True)
    def _(a: Any, slices: Any, value: Any) -> None:
        ufunc.at(a, slices, value)


for _ufunc in UFUNCS_WITH_AT:
    _at_rule(_ufunc)
for _name, _ufunc in (("add", cupy.add), ("max", cupy.maximum), ("min", cupy.minimum)):
    if hasattr(cupyx, f"scatter_{_name}"):
        _scatter_rule(getattr(cupyx, f"scatter_{_name}"), _ufunc)
