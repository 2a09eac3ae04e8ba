"""The passes over large arrays that surround a kernel, on the threads that the kernel has."""

from __future__ import annotations

from typing import Any

import numpy as np

from adcompiler.backends.llvm.machine import on_pool
from adcompiler.backends.llvm.pool import FEWEST_SHARED
from adcompiler.runtime import layout, support
from adcompiler.runtime.buffer import Buffer

_MOST_CLEARED = 1 << 22  # elements, from which the system gives new pages, and those are clear


def _are_doubles(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype == np.float64 and x.flags.c_contiguous


class Buffers(Buffer):
    """What native code has in place of the class Buffer."""

    @classmethod
    def constant(cls, array: np.ndarray) -> Buffer:
        return Buffer(array, None, [])

    @classmethod
    def adopt(cls, array: np.ndarray) -> Buffer:
        is_large = FEWEST_SHARED <= array.size < _MOST_CLEARED and _are_doubles(array)
        if not (is_large and (clear := on_pool("clear"))):
            return Buffer.adopt(array)
        clear(layout.address(shadow := np.empty(array.shape)), array.size)
        return Buffer(array, shadow, [])


def may_have_nan(x: Any) -> bool:
    is_large = getattr(x, "size", 0) >= FEWEST_SHARED and _are_doubles(x) and x.flags.aligned
    if is_large and (find := on_pool("find_nan")):
        return bool(find(layout.address(x), x.size))
    return support.may_have_nan(x)
