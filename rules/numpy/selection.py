"""Functions that pick elements by index or by condition."""

from typing import Any

import numpy as np

from adcompiler import composition_rule

from ..helpers import cupy, is_array, is_device, namespace, typed_form
from .operands import placed

_CLIP, _WRAP = 0, 1  # the numbers that NumPy also takes for these modes
_LARGEST = float(np.finfo(float).max)


def in_range(indices: Any, length: int, mode: Any) -> Any:
    """Indices as `np.take` and `np.put` read them under `mode`."""
    indices = namespace(indices).asarray(indices, np.intp)
    if isinstance(mode, str) and mode not in ("raise", "wrap", "clip"):
        mode = {"w": "wrap", "c": "clip"}.get(mode[:1].lower())  # all that NumPy 2.0 reads
    if mode in ("wrap", _WRAP):
        return indices % length
    return np.clip(indices, 0, length - 1) if mode in ("clip", _CLIP) else indices


def with_axis(a: Any, axis: Any) -> tuple[Any, Any]:
    """An array and one of its axes, where no axis stands for all elements in a row."""
    return (np.ravel(a), 0) if axis is None or np.ndim(a) == 0 else (namespace(a).asarray(a), axis)


def along(a: Any, index: Any, axis: int) -> Any:
    """`a[index]`, with the index applied to `axis` in place of the first."""
    before = (slice(None),) * (axis % a.ndim)
    return a[(*before, index)] if before else a[index]


def _open_grid(shape: Any) -> list[Any]:
    """CuPy's `indices` has no sparse form."""
    axes = range(len(shape))
    return [
        cupy().arange(n).reshape([-1 if j == i else 1 for j in axes]) for i, n in enumerate(shape)
    ]


def along_axis(shape: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    """The index by which `np.take_along_axis` reads an array of `shape`."""
    index = list(_open_grid(shape) if is_device(indices) else np.indices(shape, sparse=True))
    index[axis] = indices
    return tuple(index)


@composition_rule(np.take, np.ndarray.take)
def _(a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    a, axis = with_axis(a, axis)
    return along(a, in_range(placed(indices, namespace(a)), a.shape[axis], mode), axis)


@composition_rule(np.take_along_axis)
def _(arr: Any, indices: Any, axis: Any = -1) -> Any:
    return np.ravel(arr)[indices] if axis is None else arr[along_axis(arr.shape, indices, axis)]


@composition_rule(np.compress)
def _(condition: Any, a: Any, axis: Any = None) -> Any:
    return np.take(a, np.flatnonzero(condition), axis)


@composition_rule(np.ndarray.compress)
def _(a: Any, condition: Any, axis: Any = None) -> Any:
    return np.take(a, np.flatnonzero(condition), axis)


@composition_rule(np.extract)
def _(condition: Any, arr: Any) -> Any:
    return np.take(arr, np.flatnonzero(condition))


@composition_rule(np.choose, np.ndarray.choose)
def _(a: Any, choices: Any, *, mode: Any = "raise") -> Any:
    spread = np.broadcast_arrays(in_range(a, len(choices), mode), *choices)
    return np.take_along_axis(np.stack(spread[1:]), spread[0][None], 0)[0]


@composition_rule(np.select)
def _(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    y = default
    for k in reversed(range(len(condlist))):
        y = np.where(condlist[k], choicelist[k], y)
    return y


def _replaced(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    largest = np.finfo(x.dtype).max if x.dtype.kind == "f" else 0
    y = np.where(np.isposinf(x), largest if posinf is None else posinf, x)
    y = np.where(np.isneginf(x), -largest if neginf is None else neginf, y)
    return np.where(np.isnan(x), nan, y)


def finite_copy(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    return np.nan_to_num(x, True, nan, posinf, neginf)


@composition_rule(finite_copy)
def _(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    x = namespace(x).asarray(x)
    if not np.iscomplexobj(x):
        return _replaced(x, nan, posinf, neginf)
    return _replaced(x.real, nan, posinf, neginf) + 1j * _replaced(x.imag, nan, posinf, neginf)


@typed_form(np.nan_to_num)
def _(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if copy is not True or not isinstance(x, np.ndarray) or x.dtype != np.float64 or not x.ndim:
        return NotImplemented
    y = np.where(x == np.inf, _LARGEST if posinf is None else posinf, x)
    is_nan = (np.where(x == x, x, 0.0) == 0) & (x != 0)  # as a tie, since NaN may hide a slope
    return np.where(is_nan, nan, np.where(x == -np.inf, -_LARGEST if neginf is None else neginf, y))


@composition_rule(np.nan_to_num, writes=True)
def _(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    y = finite_copy(x, nan, posinf, neginf)
    if copy or not is_array(x):
        return y
    x[...] = y
    return x if x.ndim or is_device(x) else y
