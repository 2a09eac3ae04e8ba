"""Where arrays lie in memory, and copies that lie alike."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

_word_at = ctypes.c_size_t.from_address
_DATA = object.__basicsize__  # in NumPy's C interface, the first field of an array


def address(array: np.ndarray) -> int:
    """Where the first element lies. `__array_interface__` takes ten times as long to say."""
    if not issubclass(type(array), np.ndarray):
        raise TypeError(f"a {type(array).__name__} has no address")
    return _word_at(id(array) + _DATA).value


def addresses(arrays: list[np.ndarray]) -> list[int]:
    """The same for several, whose types the caller vouches for."""
    return [_word_at(identity + _DATA).value for identity in map(id, arrays)]


def is_dense(array: np.ndarray) -> bool:
    """Whether the elements fill one block of memory, each once, in some order of the axes."""
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return True
    return array.transpose(np.argsort(array.strides)[::-1]).flags.c_contiguous


def overlaps_itself(array: np.ndarray) -> bool:
    """Whether two indices may name the same memory, as in a broadcast or a sliding window."""
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return False
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += stride * (length - 1)
    return False


def overlap(a: np.ndarray, b: np.ndarray) -> bool:
    if not np.may_share_memory(a, b):
        return False
    try:
        return np.shares_memory(a, b, max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def rereads(array: np.ndarray, index: Any, value: Any) -> bool:
    """Whether `array[index] = value` takes some of `value` after it has overwritten that.

    NumPy copies an overlapping source first, unless the write is through a mask, or is along one
    axis with another stride. Those are rehearsed on distinct numbers.
    """
    if not isinstance(value, np.ndarray) or not value.ndim or not np.may_share_memory(array, value):
        return False
    parts = index if type(index) is tuple else (index,)
    if not any(isinstance(part, np.ndarray) and part.dtype == bool for part in parts):
        array, index = array[index], ...
        if np.ndim(array) != 1 or array.strides[0] == value.strides[-1]:
            return False
    if not overlap(array, value):
        return False
    target, source = copies_alike([array, value])
    source[...] = np.arange(source.size).reshape(source.shape)
    wanted = source.copy()
    target[index] = source
    return not np.all(target[index] == wanted)


def view_at(block: np.ndarray, offset: int, like: np.ndarray) -> np.ndarray:
    """The array that lies in `block` at `offset` bytes, with the shape and strides of `like`."""
    if not like.size:
        return np.empty(like.shape, like.dtype)
    return np.ndarray(like.shape, like.dtype, block, offset, like.strides)


def zeros_alike(array: np.ndarray) -> np.ndarray:
    """Zeros with the strides of `array`, so that the same operations give views of both."""
    if array.flags.c_contiguous:
        return np.zeros(array.shape, array.dtype)
    low, high = byte_bounds(array)
    return view_at(np.zeros(high - low, np.uint8), address(array) - low, array)


def private_copy(array: Any) -> Any:
    """A copy that behaves like `array`, down to which reshapes are views."""
    if array.flags.c_contiguous or overlaps_itself(array):
        copy = np.array(array, order="C", subok=True)
    else:
        copy = zeros_alike(array).view(type(array))
        copy[...] = array
    copy.flags.writeable = array.flags.writeable
    return copy


class _Region:
    """Presents memory that `base` keeps alive as an array."""

    def __init__(self, base: Any, interface: dict[str, Any]) -> None:
        self.base, self.__array_interface__ = base, interface


def array_at(base: Any, start: int, dtype: Any, shape: Any, strides: Any) -> np.ndarray:
    """The array at the address `start`, in memory that `base` owns or is a view of."""
    frozen = isinstance(base, np.ndarray) and not base.flags.writeable
    interface = {"version": 3, "data": (start, frozen), "typestr": np.dtype(dtype).str}
    return np.asarray(_Region(base, interface | {"shape": shape, "strides": strides}))


def moved(view: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The view of `target` that matches a view of `source`, which has the same layout."""
    if view is source:
        return target
    start = address(view) - address(source) + address(target)
    return array_at(target, start, view.dtype, view.shape, view.strides).view(type(view))


def copies_alike(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Copies of arrays that overlap one another as the originals do."""
    groups: list[tuple[int, int, list[int]]] = []
    for (low, high), position in sorted((byte_bounds(a), i) for i, a in enumerate(arrays)):
        if groups and low < groups[-1][1]:
            groups[-1] = groups[-1][0], max(high, groups[-1][1]), [*groups[-1][2], position]
        else:
            groups.append((low, high, [position]))
    copies = list(arrays)
    for low, high, members in groups:
        if len(members) == 1:
            copies[members[0]] = private_copy(arrays[members[0]])
            continue
        block = np.zeros(high - low, np.uint8)
        for position in members:
            array = arrays[position]
            copies[position] = view_at(block, address(array) - low, array).view(type(array))
            copies[position][...] = array
    return copies
