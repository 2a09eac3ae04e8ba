"""Forward mode at the outermost level: each entry is pushed as it is made, and then dropped."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from adcompiler.runtime.device import cupy, is_device
from adcompiler.tape.core import Compiler, Tape
from adcompiler.tape.debugging import checked
from adcompiler.tape.memory import Allocation, Slot, Write
from adcompiler.tape.walks import Walk

_BYTES_PER_NODE = 200
_FEWEST_BYTES = 1 << 20  # that are made between two searches for dead values


class StreamingTape(Tape):
    """It keeps entries only for an inner derivative, or once a tangent is in doubt."""

    def __init__(self, compiler: Compiler) -> None:
        super().__init__(compiler, private=True)
        self.is_walked, self.tangents = True, Walk(None)
        self.entries = _Stream(self)

    @property
    def stream(self) -> Walk | None:
        assert self.tangents is not None
        return None if self.depth or self.tangents.is_in_doubt else self.tangents

    def hold(self, value: Any) -> Any:
        return value if self.stream else super().hold(value)

    def forget_dead(self) -> int:
        """Drop what only the tape still refers to, and return the size of the rest."""
        assert self.tangents is not None
        self.entries.clear()
        for allocation in self.allocations.values():
            allocation.snapshots = None
        size = 0
        tables: tuple[dict[int, Any], ...] = self.slots, self.allocations
        for table in tables:
            for key, node in list(table.items()):
                if _is_dead(key, node):
                    self.tangents.forget(table.pop(key))
                else:
                    size += _size(node)
        return size


class _Stream(list[Any]):
    def __init__(self, tape: StreamingTape) -> None:
        self.tape, self.credit = tape, _FEWEST_BYTES

    def append(self, entry: Any) -> None:
        if isinstance(entry, Write):
            return
        tape = self.tape
        assert tape.tangents is not None
        entry = checked(entry) if tape.is_debugging else entry
        with np.errstate(all="ignore"):
            entry.push(tape.tangents)
        if not tape.stream:
            super().append(entry)
            return
        self.credit -= sum(_size(node) for node in entry.ends()[1] if node)
        if self.credit < 0:
            self.credit = max(tape.forget_dead(), _FEWEST_BYTES)


def _size(node: Any) -> int:
    return _BYTES_PER_NODE + int(getattr(node.primal, "nbytes", 0))


def _is_dead(key: int, node: Slot | Allocation) -> bool:
    if _references(node) > _UNSHARED:
        return False
    if isinstance(node, Slot):
        return True
    # Some of CuPy's views refer to the memory, and not to the array.
    is_shared = is_device(node.primal) and _pointers(node.primal) != _unshared_pointers()
    return node.is_owner(key) and not is_shared


def _pointers(array: Any) -> tuple[int, int]:
    return sys.getrefcount(array.data), sys.getrefcount(array.data.mem)


@functools.cache
def _unshared_pointers() -> tuple[int, int]:
    return _pointers(cupy().empty(1))


def _references(node: Slot | Allocation) -> int:
    return sys.getrefcount(node.primal)


_UNSHARED = _references(Slot(object()))
