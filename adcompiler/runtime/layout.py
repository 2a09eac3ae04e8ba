"""Where arrays lie in memory, and copies that lie alike."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds


def address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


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
