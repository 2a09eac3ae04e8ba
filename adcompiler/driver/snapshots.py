"""The state that a function can reach, noted so that it can be put back."""

from __future__ import annotations

import threading
from collections.abc import Iterable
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
        is_long = kind in contents.CONTAINERS or kind is tuple or kind is np.ndarray
        if (
            is_long
            and hasattr(kind, "__len__")
            and (kind is not np.ndarray or item.dtype.hasobject)
        ):
            is_long = (item.size if kind is np.ndarray else len(item)) > _LONGEST
        else:
            is_long = False
        return () if is_long or len(self.seen) > _MOST_OBJECTS else super()._parts(item, kind)


class Snapshot:
    """A large array is copied only when it is about to be written."""

    def __init__(self, roots: Iterable[Any], is_whole: bool) -> None:
        heap = (Reached if is_whole else _Near)(roots)
        self.objects, self.held, self.has_iterators = heap.seen, heap.held, bool(heap.iterators)
        # A library may draw unasked. So may another thread, whose draws have to stay.
        may_draw = (is_whole or heap.meets_package) and threading.active_count() == 1
        if may_draw or not DRAWING.isdisjoint(heap.names):
            self.held += contents.global_generators()
        self.draws = "random" in heap.names or any(map(contents.is_generator, self.held))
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
