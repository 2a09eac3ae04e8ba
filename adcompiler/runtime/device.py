"""Tells CuPy's arrays from NumPy's, and moves values between the two.

CuPy is never imported here: a program that has one of its arrays has done that.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any, TypeGuard

import numpy as np

from adcompiler.runtime.by_class import ByClass

# By class, for code that cannot afford a call.
IS_DEVICE = ByClass(lambda kind: issubclass(kind, getattr(sys.modules.get("cupy"), "ndarray", ())))


def cupy() -> Any:
    return sys.modules["cupy"]


def is_device(value: Any) -> bool:
    """Whether `value` is a CuPy array."""
    return IS_DEVICE[type(value)]


def is_array(value: Any) -> TypeGuard[np.ndarray]:
    """Whether `value` is an array of either library."""
    return isinstance(value, np.ndarray) or IS_DEVICE[type(value)]


def holds_device(value: Any) -> bool:
    """Whether `value` is a CuPy array, or nested lists and tuples with one among their items."""
    if "cupy" not in sys.modules:
        return False
    return any(map(holds_device, value)) if type(value) in (list, tuple) else is_device(value)


def namespace(*operands: Any) -> Any:
    """The library that makes arrays to go with these: `cupy` if any is its own, else `numpy`."""
    return cupy() if holds_device(operands) else np


def to_host(value: Any) -> Any:
    """A CuPy array as NumPy's array or scalar, which waits for the device. All else stays."""
    return value.get()[()] if is_device(value) else value


def to_device(value: Any) -> Any:
    """A number or an array as CuPy's. A number goes as a kernel's argument, with no transfer."""
    if is_device(value):
        return value
    value = np.asarray(value)
    return cupy().asarray(value) if value.ndim else cupy().full((), value[()], value.dtype)


def beside(value: Any, like: Any) -> Any:
    """`value` in the library of `like`."""
    return to_device(value) if is_device(like) else to_host(value)


def is_writeable(array: Any) -> bool:
    """CuPy has no read-only arrays. `flags.writeable` warns for what `broadcast_arrays` gives."""
    return is_device(array) or bool(array.flags.num & 0x400)


def root_of_views(array: Any) -> Any:
    """The CuPy array from which this one was sliced, or itself."""
    while array.base is not None:
        array = array.base
    return array


class Marked:
    """CuPy arrays that are set apart, with their views. A subclass would spread to all results."""

    def __init__(self) -> None:
        self.roots: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def add(self, array: Any) -> Any:
        """`array` is no view, or one that has no `base`."""
        self.roots[id(array)] = array
        return array

    def __contains__(self, array: Any) -> bool:
        return is_device(array) and id(root_of_views(array)) in self.roots
