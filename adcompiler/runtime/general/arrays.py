"""Reads and writes of arrays on the general path. Each costs time in proportion to its size."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from adcompiler.errors import MutationError, UnsupportedError
from adcompiler.runtime import layout
from adcompiler.runtime.declared import DeclaredBuffer, rejected_write
from adcompiler.runtime.general import opaque, text
from adcompiler.runtime.general.entries import Assignment, ElementRead, Read
from adcompiler.runtime.general.memory import Slot, Window, is_detached

if TYPE_CHECKING:
    from adcompiler.runtime.general.tape import Tape

PLAIN_ARRAYS = (np.ndarray, DeclaredBuffer, np.memmap)
_NUMBERS = (float, int, complex, np.generic)
_INTEGERS = {int, np.int64}
_FIXED_INDICES = _INTEGERS | {bool, type(None), type(...)}


def check_plain(value: Any) -> None:
    """Refuse an array whose operations do not mean what the rules take them to."""
    if not isinstance(value, np.ndarray):
        return
    if type(value) not in PLAIN_ARRAYS:
        cause = f"a differentiated value met a {type(value).__name__}, which is no plain array"
        raise UnsupportedError(cause, "Convert it with np.asarray before the differentiated call.")
    if value.dtype.kind not in "biufc":
        cause = f"a differentiated value met an array of dtype {value.dtype}"
        raise UnsupportedError(cause, "Use a numeric array, or a list.")


def frozen(tape: Tape, index: Any) -> Any:
    """An index that later writes to lists, arrays and objects cannot change."""
    kind = type(index)
    if kind in _FIXED_INDICES:
        return index
    if isinstance(index, tuple):
        return tuple(frozen(tape, part) for part in index)
    if kind is slice:
        return slice(*(frozen(tape, part) for part in (index.start, index.stop, index.step)))
    if hasattr(kind, "__array__") or hasattr(kind, "__len__"):
        if isinstance(index, (str, np.generic)) or (kind is list and str in map(type, index)):
            return index  # a number, or the names of fields
        return np.array(index, dtype=None if np.size(index) else np.intp)
    return tape.call(operator.index, index) if hasattr(kind, "__index__") else index


def read(tape: Tape, array: np.ndarray, index: Any) -> Any:
    node = tape.node(array)
    if not node:
        return np.ndarray.__getitem__(array, index)
    result = np.ndarray.__getitem__(array, index := frozen(tape, index))
    if type(array) is not np.ndarray:
        check_plain(array)
    source = node if isinstance(node, Window) else Window(tape.allocation(array), array)
    if not isinstance(result, np.ndarray) and _names_one_element(index):
        tape.slots[id(result)] = slot = Slot(result)
        tape.entries.append(ElementRead(slot, source, index))
    elif not isinstance(result, np.ndarray) or (
        result.size and tape.find(result) is not source.allocation
    ):
        tape.entries.append(Read(tape.activate(result), source, index))
    return result


def _names_one_element(index: Any) -> bool:
    return type(index) is int or (type(index) is tuple and _INTEGERS.issuperset(map(type, index)))


def write(tape: Tape, array: np.ndarray, index: Any, value: Any) -> None:
    if tape.printed and array.dtype.kind in "fc":
        text.check_source("assignment to an array", value)
    numeric = (
        not value.dtype.hasobject if isinstance(value, np.ndarray) else isinstance(value, _NUMBERS)
    )
    if not numeric and opaque.reaches_active(tape, [value]):
        check_plain(array)
        value = tape.call(np.array, value)
    source = tape.node(value)
    if source:
        check_plain(array)
        check_plain(value)
        source = source if array.dtype.kind in "fc" else None
    known = tape.find(array)
    active = source or (known and known.active)
    if active:
        _check_target(tape, array, bool(source))
    index = frozen(tape, index)
    if source and layout.rereads(array, index, value):
        cause = "NumPy overwrites part of this assignment's source before it has read that part"
        raise MutationError(cause, "Assign a `.copy()` of the source.")
    store: Any = (DeclaredBuffer if type(array) is DeclaredBuffer else np.ndarray).__setitem__
    write_with(tape, array, index, lambda: store(array, index, value))
    if not active:
        return
    allocation = tape.allocation(array)
    allocation.active = True
    tape.entries.append(Assignment(Window(allocation, array), index, source))


def _check_target(tape: Tape, array: np.ndarray, receives_active: bool) -> None:
    if tape.compiler.rejects_writes and not (tape.walking or isinstance(array, DeclaredBuffer)):
        raise rejected_write()
    if array.base is None or not array.flags.writeable:
        return
    tape.allocation(array).check_dtype(array)
    if layout.overlaps_itself(array):
        cause = "a differentiated write goes through a view that overlaps itself"
        raise MutationError(cause, "Write to a copy, or to the array under the view.")
    if receives_active and is_detached(array):
        cause = "a differentiated value is written to a view made in ad.ignore_derivatives()"
        raise MutationError(cause, "Take the view outside the block.")


def write_with(tape: Tape, array: np.ndarray, index: Any, action: Callable[[], Any]) -> Any:
    """Run an action that changes `array[index]`, and log what was there."""
    allocation = tape.find(array)
    if allocation is None:
        return action()
    allocation.check_unshared(array)
    old = np.array(np.asarray(array)[index]) if allocation.held else None
    result = action()
    tape.overwritten(allocation, array, index, old)
    return result
