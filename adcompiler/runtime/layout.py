"""Where arrays lie in memory, and copies that lie alike."""

from __future__ import annotations

import ctypes
from typing import Any, cast

import numpy as np
from numpy.lib.array_utils import byte_bounds

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.declared import same_kind
from adcompiler.runtime.device import Marked, cupy, is_device, namespace
from adcompiler.runtime.precision import at_least_double

_word_at = ctypes.c_size_t.from_address
_DATA = object.__basicsize__  # in NumPy's C interface, the first field of an array
_POOL_ROUNDING = 512  # bytes, to a multiple of which CuPy rounds up each allocation
_PARTS = Marked()  # the views made here, which that rounding could pass off as whole


def address(array: np.ndarray) -> int:
    """Where the first element lies. `__array_interface__` takes ten times as long to say."""
    if issubclass(type(array), np.ndarray):
        return _word_at(id(array) + _DATA).value
    if not is_device(array):
        raise TypeError(f"a {type(array).__name__} has no address")
    return int(cast(Any, array).data.ptr)


def addresses(arrays: list[np.ndarray]) -> list[int]:
    """The same for several, whose types the caller vouches for."""
    return [_word_at(identity + _DATA).value for identity in map(id, arrays)]


def _outline(array: Any) -> np.ndarray:
    """A NumPy array with the address and strides of `array`. For CuPy's, it must not be read."""
    if not is_device(array):
        return array
    return array_at(array, address(array) or 1, array.dtype, array.shape, array.strides)


def bounds(array: np.ndarray) -> tuple[int, int]:
    """The address of the first byte, and that after the last."""
    if type(array) is np.ndarray and array.flags.forc:
        return (low := address(array)), low + array.nbytes
    return byte_bounds(_outline(array))


def fills_its_memory(array: Any) -> bool:
    """Whether a CuPy array is all of its allocation. Some of CuPy's views have no `base`."""
    memory = array.data.mem
    is_first = array.base is None and array.data.ptr == memory.ptr and array not in _PARTS
    return is_first and memory.size - array.nbytes < _POOL_ROUNDING and is_dense(array)


def is_dense(array: np.ndarray) -> bool:
    """Whether the elements fill one block of memory, each once, in some order of the axes."""
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return True
    return array.transpose(np.argsort(array.strides)[::-1].tolist()).flags.c_contiguous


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


def may_overlap(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether the bounds of two arrays meet."""
    if type(a) is np.ndarray is type(b):
        return np.may_share_memory(a, b)
    return is_device(a) == is_device(b) and np.may_share_memory(_outline(a), _outline(b))


def overlap(a: np.ndarray, b: np.ndarray) -> bool:
    if not may_overlap(a, b):
        return False
    try:
        return np.shares_memory(_outline(a), _outline(b), max_work=10_000)  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def rereads(array: np.ndarray, index: Any, value: Any) -> bool:
    """Whether `array[index] = value` takes some of `value` after it has overwritten that.

    NumPy copies an overlapping source first, unless the write is through a mask, or is along one
    axis with another stride. Those are rehearsed on distinct numbers.
    """
    if not isinstance(value, np.ndarray) or not value.ndim or not may_overlap(array, value):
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


def view_at(block: np.ndarray, offset: int, like: np.ndarray, wide: bool = False) -> np.ndarray:
    """The array that lies in `block` at `offset` bytes, with the shape and strides of `like`.

    A `wide` one is in double precision, and its offset and strides grow with its elements.
    """
    if not wide:
        return _placed(block, offset, like.dtype, like.shape, like.strides)
    dtype = at_least_double(like.dtype)
    scale = dtype.itemsize // like.itemsize
    return _placed(block, scale * offset, dtype, like.shape, tuple(scale * n for n in like.strides))


def _placed(block: Any, offset: int, dtype: Any, shape: Any, strides: Any) -> np.ndarray:
    if 0 in shape:
        return namespace(block).empty(shape, dtype)
    if type(block) is not np.ndarray and is_device(block):
        view = cupy().ndarray(shape, dtype, block.data + offset, strides)
        return view if view.nbytes == block.nbytes and fills_its_memory(block) else _PARTS.add(view)
    return np.ndarray(shape, dtype, block, offset, strides)


def all_bytes(array: Any) -> np.ndarray:
    """The allocation in which a CuPy array lies."""
    memory = array.data.mem
    return _placed(array, memory.ptr - array.data.ptr, np.uint8, (memory.size,), (1,))


def matching(view: np.ndarray, whole: np.ndarray, zeros: np.ndarray) -> np.ndarray:
    """The part of `zeros`, which `zeros_alike(whole)` made, that lies where `view` does."""
    is_wide = zeros.itemsize > whole.itemsize
    if not is_device(zeros):
        block = zeros if zeros.base is None else zeros.base
        return view_at(block, address(view) - byte_bounds(whole)[0], view, is_wide)
    if view.size and view.base is not whole:
        (low, high), (first, last) = bounds(whole), bounds(view)
        if first < low or last > high:
            cause = "a differentiated view reaches beyond the array that was taken for its memory"
            raise UnsupportedError(cause, "Copy the result of as_strided.")
    return view_at(zeros, address(view) - address(whole), view, is_wide)


def flat_places(view: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The memory under a view as one row of numbers, and where in it each element lies."""
    (low, high), size, xp = bounds(view), view.itemsize, namespace(view)
    block = view if is_device(view) else view.base
    row = _placed(block, low - address(cast(Any, block)), view.dtype, ((high - low) // size,), None)
    offsets = xp.full((), address(view) - low, np.intp)
    for length, stride in zip(view.shape, view.strides, strict=True):
        offsets = offsets[..., None] + xp.arange(length) * stride
    return row, offsets // size


def zeros_alike(array: np.ndarray, wide: bool = False) -> np.ndarray:
    """Zeros with the strides of `array`, so that the same operations give views of both."""
    xp = np if type(array) is np.ndarray else namespace(array)
    dtype = at_least_double(array.dtype) if wide else array.dtype
    if array.flags.c_contiguous:
        return xp.zeros(array.shape, dtype)
    low, high = bounds(array)
    # A block of numbers, unlike one of bytes, can have a cotangent in another precision.
    is_aligned = not any(stride % array.itemsize for stride in array.strides)
    unit = dtype if is_aligned and dtype.kind in "fc" else np.dtype(np.uint8)
    block = xp.zeros((high - low) * dtype.itemsize // array.itemsize // unit.itemsize, unit)
    return view_at(block, address(array) - low, array, wide)


def plain_view(array: np.ndarray) -> np.ndarray:
    """A view of all of `array` that stays writable, whatever is done to the flags of `array`."""
    return array if is_device(array) else array.view(np.ndarray)


def private_copy(array: Any) -> Any:
    """A copy that behaves like `array`, down to which reshapes are views."""
    if array.flags.c_contiguous or overlaps_itself(array):
        copy = array.copy() if is_device(array) else np.array(array, order="C", subok=True)
    else:
        copy = zeros_alike(array)
        copy[...] = array
    copy = same_kind(copy, array)
    if not is_device(array):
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
    offset = address(view) - address(source)
    if is_device(view):
        return same_kind(view_at(target, offset, view), view)
    start = address(target) + offset
    return same_kind(array_at(target, start, view.dtype, view.shape, view.strides), view)


def copies_alike(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Copies of arrays that overlap one another as the originals do."""
    groups: list[tuple[int, int, list[int]]] = []
    for (low, high), position in sorted((bounds(a), i) for i, a in enumerate(arrays)):
        if groups and low < groups[-1][1]:
            groups[-1] = groups[-1][0], max(high, groups[-1][1]), [*groups[-1][2], position]
        else:
            groups.append((low, high, [position]))
    copies = list(arrays)
    for low, high, members in groups:
        if len(members) == 1:
            copies[members[0]] = private_copy(arrays[members[0]])
            continue
        block = namespace(arrays[members[0]]).zeros(high - low, np.uint8)
        for position in members:
            array = arrays[position]
            copies[position] = same_kind(view_at(block, address(array) - low, array), array)
            copies[position][...] = array
    return copies
