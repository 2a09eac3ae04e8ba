"""The state that a function can reach, noted so that it can be put back."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from types import CellType
from typing import Any

import numpy as np

from adcompiler.driver.surroundings import DRAWING, MOST_BYTES_PER_CALL, Reached
from adcompiler.runtime.device import is_array, is_device
from adcompiler.tape import contents, opaque, rewinding
from adcompiler.tape.owners import owner_of

_LONGEST, _MOST_OBJECTS = 100, 1000


class _Near(Reached):
    """It leaves out data and histories, so that its time does not depend on the heap."""

    def _parts(self, item: Any, kind: type) -> Iterable[Any]:
        is_past = _objects_in(item, kind) > _LONGEST or len(self.seen) > _MOST_OBJECTS
        return () if is_past else super()._parts(item, kind)


def _objects_in(item: Any, kind: type) -> int:
    if kind is np.ndarray:
        return int(item.size) if item.dtype.hasobject else 0
    is_container = kind is tuple or (kind in contents.CONTAINERS and kind is not CellType)
    return len(item) if is_container else 0


class Snapshot:
    """A large array is copied only when it is about to be written."""

    def __init__(self, roots: Iterable[Any], is_whole: bool) -> None:
        heap = (Reached if is_whole else _Near)(roots)
        self.objects, self.held, self.has_iterators = heap.seen, heap.held, bool(heap.iterators)
        # A library may draw unasked. So may another thread, whose draws have to stay.
        may_draw = (is_whole or heap.meets_package) and threading.active_count() == 1
        is_named = not DRAWING.isdisjoint(heap.names)
        self.draws = is_named or any(map(contents.is_generator, self.held))
        if may_draw or is_named:
            self.held += contents.global_generators()
        self.copies: rewinding.Copies = []
        self.large: dict[int, list[np.ndarray]] = {}
        for array in opaque.writable(filter(is_array, heap.leaves)):
            if array.nbytes > MOST_BYTES_PER_CALL or is_device(array):
                self.large.setdefault(id(owner_of(array)), []).append(array)
            else:
                self.copies.append((array, array.copy()))
        self.is_written = False

    def will_write(self, array: np.ndarray) -> None:
        for large in self.large.pop(id(owner_of(array)), ()) if self.large else ():
            self.copies.append((large, large.copy()))
            self.is_written = True

    def is_outdated(self) -> bool:
        if self.is_written or contents.changed(self.held):
            return True
        return any(rewinding.may_differ(*pair) for pair in self.copies)

    def restore(self) -> None:
        contents.put_back(self.held)
        # The earliest copy of memory that two arrays share comes last.
        rewinding.put_back(self.copies[::-1])
