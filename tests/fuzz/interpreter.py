"""Stands in for `adcompiler.backends.native.machine`, and runs kernels as the Python that they are.

Numba takes seconds for each kernel, so this is what lets thousands be tried. It is also stricter:
new memory holds NaN, its bounds are checked, and so are the types on the tape.
"""

import contextlib
import ctypes
import sys
from typing import NamedTuple
from unittest import mock

import numpy as np

from adcompiler.compiler import tiers
from adcompiler.runtime.speculation import Abandoned
from adcompiler.runtime.support import chain  # noqa: F401

_MACHINE = "adcompiler.backends.native.machine"
_TAPES = {}
_BLOCKS = []


@contextlib.contextmanager
def installed():
    real = sys.modules.get(_MACHINE)
    sys.modules[_MACHINE] = sys.modules[__name__]
    try:
        # However short its arrays are, a program is fused.
        with mock.patch.object(tiers, "FEWEST_ELEMENTS", 0):
            yield
    finally:
        del sys.modules[_MACHINE]
        sys.modules.update({_MACHINE: real} if real else {})
        _TAPES.clear()
        _BLOCKS.clear()


class Pointer:
    def __init__(self, start, dtype, count=None):
        self.start, self.dtype, self.count = int(start), dtype, count
        self.elements = ctypes.cast(self.start, ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype)))

    def _checked(self, index):
        assert self.start and (self.count is None or 0 <= index < self.count), "out of bounds"
        return int(index)

    def __getitem__(self, index):
        return self.dtype(self.elements[self._checked(index)])

    def __setitem__(self, index, value):
        self.elements[self._checked(index)] = self.dtype(value).item()


class Memory(NamedTuple):
    data: Pointer
    shadow: Pointer


class Tape(NamedTuple):
    entries: list
    sites: dict


def kernel(function):
    return function


def compiled(function, dtypes, cached):
    def run(workspace, *args):
        if function.__name__ == "forward":
            _TAPES[workspace] = Tape([], {})
        typed = (np.dtype(name).type(arg) for name, arg in zip(dtypes[1:], args, strict=True))
        try:
            with np.errstate(all="ignore"):
                results = function(workspace, *typed)
        except (ValueError, ZeroDivisionError, OverflowError):
            raise Abandoned from None  # machine code gets a NaN, which it then checks for
        return [np.asarray(result).item() for result in results]

    return run


def require(condition):
    if not condition:
        raise Abandoned


def within(index, length):
    return 0 <= index < length


def wrapped(index, length):
    return index + length if index < 0 else index


def opaque(index):
    return index


def select(condition, a, b):
    return np.result_type(a, b).type(a if condition else b)


def spend(tape, start, stop):
    pass


def poll(tape):
    pass


def in_bulk(tape, name, a, b):
    function = getattr(np, name)
    return function(*(a, b)[: function.nin])


def add_run(target, offset, source, count):
    for position in range(count):
        target[offset + position] += source[position]


def product(tape, out, left, right, geometry):
    *_, rows, inner, columns = geometry

    def matrix(data, start, down, across, *shape):
        elements = [data[start + i * down + j * across] for i, j in np.ndindex(shape)]
        return np.array(elements, data.dtype).reshape(shape)

    sides = matrix(left, *geometry[:3], rows, inner), matrix(right, *geometry[3:6], inner, columns)
    for position, value in enumerate(np.matmul(*sides).flat):
        out[position] = value


def memory_at(data, shadow, dtype):
    return Memory(Pointer(data, dtype), Pointer(shadow, dtype))


def address(pointer):
    return pointer.start


def _block(count, dtype, zeroed=False):
    undefined = np.nan if np.dtype(dtype).kind == "f" else 99
    _BLOCKS.append(block := np.full(count + 1, 0 if zeroed else undefined, dtype))
    return Pointer(block.ctypes.data, dtype, count)


def _replacing(tape, site, pointer):
    """A site's earlier block is dead, so any use of it is out of bounds."""
    if site in tape.sites:
        tape.sites[site].count = 0
    tape.sites[site] = pointer
    return pointer


def scratch(tape, site, count, dtype):
    return Memory(_replacing(tape, site, _block(count, dtype)), Pointer(0, dtype))


def zeros(tape, site, count, dtype):
    return _replacing(tape, site, _block(count, dtype, zeroed=True))


def kept(tape, shadowed, count, dtype):
    return Memory(_block(count, dtype), _block(count * shadowed, dtype, zeroed=True))


def open_tape(workspace):
    return _TAPES[workspace]


def close_tape(tape):
    pass


def push(tape, dtypes, values):
    pairs = zip(dtypes.split(), values, strict=True)
    typed = [value if "*" in code else np.dtype(code).type(value) for code, value in pairs]
    tape.entries.append((dtypes, typed))


def pop(tape, dtypes):
    pushed, values = tape.entries.pop()
    assert pushed == dtypes, f"{dtypes} is popped where {pushed} was pushed"
    return values


def reserve(tape, dtypes, count):
    columns = [_block(count, np.dtype(code).type) for code in dtypes.split()]
    tape.entries.append(((dtypes, count), columns))
    return columns


def release(tape, dtypes, count):
    return pop(tape, (dtypes, count))


def log(tape, data, index):
    tape.entries.append((data.dtype, (data, index, data[index])))


def log_run(tape, data, first, stride, count):
    places = [first + turn * stride for turn in range(count)]
    tape.entries.append((("run", data.dtype), [(data, index, data[index]) for index in places]))


def undo_run(tape, dtype):
    for data, index, old in pop(tape, ("run", dtype)):
        data[index] = old


def undo(tape, dtype):
    data, index, old = pop(tape, dtype)
    data[index] = old
