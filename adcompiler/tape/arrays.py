"""Reads and writes of arrays on the general path. Each costs time in proportion to its size."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.errors import MutationError, UnsupportedError
from adcompiler.runtime import device_indexing, layout
from adcompiler.runtime.declared import DeclaredBuffer, is_declared, rejected_write
from adcompiler.runtime.device import cupy, is_array, is_device, namespace, to_device, to_host
from adcompiler.runtime.edges import will_write
from adcompiler.runtime.support import is_basic, is_mask
from adcompiler.structures.trees import PLAIN_ON_HOST, bare
from adcompiler.tape import text
from adcompiler.tape.core import Tape
from adcompiler.tape.entries import Assignment, ElementRead, Read
from adcompiler.tape.memory import Slot, Window
from adcompiler.tape.owners import is_detached
from adcompiler.tape.reach import reaches_active

_NUMBERS = (float, int, complex, np.generic)
_INTEGERS = {int, np.int64}
_FIXED_INDICES = _INTEGERS | {bool, type(None), type(...)}


def is_plain_array(value: Any) -> bool:
    """Whether `value` is an array, and of no subclass that changes what its operations mean."""
    return type(value) in PLAIN_ON_HOST or (is_device(value) and type(value) is cupy().ndarray)


def check_plain(value: Any) -> None:
    """Refuse an array whose operations do not mean what the rules take them to."""
    if not is_array(value):
        return
    if not is_plain_array(value):
        cause = f"a differentiated value met a {type(value).__name__}, which is no plain array"
        raise UnsupportedError(cause, "Convert it with np.asarray before the differentiated call.")
    if value.dtype.kind not in "biufc":
        cause = f"a differentiated value met an array of dtype {value.dtype}"
        raise UnsupportedError(cause, "Use a numeric array, or a list.")


def frozen(tape: Tape, array: np.ndarray, index: Any) -> Any:
    """An index into `array` that later writes to lists, arrays and objects cannot change."""
    if type(array) is np.ndarray or not is_device(array):
        return _frozen(tape, index, np)
    index = _frozen(tape, index, cupy())
    return index if is_basic(index) else device_indexing.as_positions(index, array.shape)


def _frozen(tape: Tape, index: Any, xp: Any) -> Any:
    kind = type(index)
    if kind in _FIXED_INDICES:
        return index
    if isinstance(index, tuple):
        return tuple(_frozen(tape, part, xp) for part in index)
    if kind is slice:
        bounds = index.start, index.stop, index.step
        return slice(*(_frozen(tape, n if xp is np else to_host(n), np) for n in bounds))
    if hasattr(kind, "__array__") or hasattr(kind, "__len__"):
        if isinstance(index, (str, np.generic)) or (kind is list and str in map(type, index)):
            return index  # a number, or the names of fields
        copy = xp.array(index)
        return copy if copy.size else copy.astype(np.intp)
    return tape.call(operator.index, index) if hasattr(kind, "__index__") else index


def read(tape: Tape, array: np.ndarray, index: Any) -> Any:
    node = tape.node(array)
    fetch: Any = np.ndarray.__getitem__ if isinstance(array, np.ndarray) else operator.getitem
    if not node:
        return fetch(array, index)
    result = fetch(array, index := frozen(tape, array, index))
    if type(array) is not np.ndarray:
        check_plain(array)
    source = node if isinstance(node, Window) else Window(tape.allocation(array), array)
    if not is_array(result) and _names_one_element(index):
        tape.slots[id(result)] = slot = Slot(result)
        tape.entries.append(ElementRead(slot, source, index))
    elif not is_array(result) or (result.size and tape.find(result) is not source.allocation):
        tape.entries.append(Read(tape.activate(result), source, index))
    return result


def _names_one_element(index: Any) -> bool:
    return type(index) is int or (type(index) is tuple and _INTEGERS.issuperset(map(type, index)))


def write(tape: Tape, array: np.ndarray, index: Any, value: Any) -> None:
    array, value = bare(array), value if array.dtype == object else bare(value)
    if array.dtype == object:
        return _write_references(tape, array, index, value)
    if tape.printed and array.dtype.kind in "fc":
        text.check_source("assignment to an array", value)
    numeric = not value.dtype.hasobject if is_array(value) else isinstance(value, _NUMBERS)
    if not numeric and reaches_active(tape, [value]):
        check_plain(array)
        xp = np if is_basic(index) else namespace(value)
        value = tape.call(xp.array, value)
    source = tape.node(value)
    if source:
        check_plain(array)
        check_plain(value)
        source = source if array.dtype.kind in "fc" else None
    known = tape.find(array)
    active = source or (known and known.active)
    if active:
        _check_target(tape, array, bool(source))
    may_repeat = is_device(array) and not (is_basic(index) or is_mask(index))
    index = frozen(tape, array, index)
    if source and may_repeat and np.ndim(value):
        value = tape.call(to_device, value)
        source = tape.node(value := tape.call(device_indexing.settled, array, index, value))
    if source and layout.rereads(array, index, value):
        cause = "NumPy overwrites part of this assignment's source before it has read that part"
        raise MutationError(cause, "Assign a `.copy()` of the source.")
    store: Any = (DeclaredBuffer if type(array) is DeclaredBuffer else np.ndarray).__setitem__
    if not isinstance(array, np.ndarray):
        store = operator.setitem
        if is_array(value) and layout.may_overlap(array, value):
            value = value.copy()  # the device may read and write in any order
    write_with(tape, array, index, lambda: store(array, index, value))
    if not active:
        return
    allocation = tape.allocation(array)
    allocation.active = True
    tape.entries.append(Assignment(Window(allocation, array), index, source))


def _write_references(tape: Tape, array: np.ndarray, index: Any, value: Any) -> None:
    target = array[index]
    is_element = _names_one_element(index) and np.size(index) == array.ndim
    if not is_element and reaches_active(tape, [value]):
        value = as_references(tape, value, np.ndim(target))
    write_with(tape, array, index, lambda: array.__setitem__(index, value))


def as_references(tape: Tape, value: Any, ndim: int) -> Any:
    """`value`, in a form from which NumPy fills so many axes with objects that the tape knows."""
    if type(value) in (list, tuple):
        parts = (as_references(tape, x, ndim - 1) if ndim > 1 else x for x in value)
        return type(value)(parts)
    if not (isinstance(value, (np.ndarray, np.generic)) and tape.node(value)):
        return value
    objects = np.empty(value.size, object)
    objects[:] = tape.call(np.ndarray.tolist, tape.call(np.ravel, bare(value)))
    return objects.reshape(value.shape)


def _check_target(tape: Tape, array: np.ndarray, receives_active: bool) -> None:
    if tape.compiler.rejects_writes and not (tape.walking or is_declared(array)):
        raise rejected_write()
    if not is_device(array) and (array.base is None or not array.flags.writeable):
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
    will_write(array)
    allocation = tape.find(array)
    if allocation is None:
        return action()
    allocation.check_unshared(array)
    old = namespace(array).array(layout.plain_view(array)[index]) if allocation.held else None
    result = action()
    tape.overwritten(allocation, array, index, old)
    return result
