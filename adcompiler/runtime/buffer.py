"""The Buffer of typed code: an array that is written, with its shadow and its undo log.

A write logs what it overwrites. Its pullback restores that, and takes the cotangent out of the
shadow. So each pullback sees memory as its own operation left it. A view has the same offset and
strides on the shadow as on the data, and shares the log.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.runtime import layout
from adcompiler.runtime.device import is_array
from adcompiler.runtime.speculation import require
from adcompiler.runtime.support import take_cotangent


class Buffer:
    __slots__ = ("data", "log", "shadow")

    def __init__(self, data: np.ndarray, shadow: Any, log: list[Any]) -> None:
        self.data, self.shadow, self.log = data, shadow, log

    @classmethod
    def adopt(cls, array: np.ndarray) -> Buffer:
        """A Buffer over a new array, which may come to hold active values."""
        is_half = array.itemsize == 2  # its cotangents would underflow
        if type(array) is np.ndarray and array.flags.c_contiguous and not is_half:
            return cls(array, np.zeros(array.shape, array.dtype), [])
        if not layout.is_dense(array) and layout.overlaps_itself(array):
            array = array.copy()
        return cls(array, layout.zeros_alike(array, is_half), [])

    @classmethod
    def constant(cls, array: np.ndarray) -> Buffer:
        """A Buffer that only ever holds constants, and so has no shadow."""
        return cls(array, None, [])

    def __getitem__(self, index: Any) -> Buffer:
        shadow = None if self.shadow is None else self.shadow[index]
        return Buffer(self.data[index], shadow, self.log)

    def view(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Buffer:
        """The view that `function` gives, such as a transpose or a reshape."""
        data = function(self.data, *args, **kwargs)
        require(not data.size or layout.may_overlap(data, self.data))
        shadow = None if self.shadow is None else function(self.shadow, *args, **kwargs)
        return Buffer(data, shadow, self.log)

    def write(self, index: Any, value: Any) -> None:
        data = self.data
        old = data[index]
        if type(old) is not np.float64 and is_array(old):
            old, index = old.copy(), _copied(index)
        data[index] = value
        self.log.append((data, index, old))

    def add(self, value: Any) -> None:
        """`data += value`, which leaves the shadow as it is."""
        self.log.append((self.data, ..., self.data.copy()))
        self.data += value

    def undo(self) -> None:
        data, index, old = self.log.pop()
        data[index] = old

    def take(self, index: Any) -> Any:
        """The cotangent of the value that was written at `index`."""
        return take_cotangent(self.shadow, index)

    def unwrite(self, index: Any) -> Any:
        data, logged, old = self.log.pop()
        data[logged] = old
        return take_cotangent(self.shadow, index)


def _copied(index: Any) -> Any:
    if type(index) is tuple:
        return tuple(map(_copied, index))
    return index.copy() if is_array(index) else index
