"""What a tape has gained since some point: entries, slots and allocations."""

from __future__ import annotations

import gc
import itertools
import sys
import weakref
from typing import Any

from adcompiler.runtime.device import is_array
from adcompiler.tape.memory import Allocation, Memory, Slot, Write

Output = Slot | Allocation
_ENTRY_BYTES = 250
_MOST_GARBAGE_BYTES = 1 << 20


class Mark:
    """A point in a tape's growth. Slots and allocations are kept in the order they were made."""

    def __init__(self, tape: Memory) -> None:
        self.tape, self.entries = tape, len(tape.entries)
        self.slots, self.allocations = len(tape.slots), len(tape.allocations)

    def new_slots(self) -> dict[int, Slot]:
        return _last(self.tape.slots, self.slots)

    def new_allocations(self) -> dict[int, Allocation]:
        return _last(self.tape.allocations, self.allocations)

    def owns_its_arrays(self) -> bool:
        """False if a new allocation is borrowed memory, whose lifetime cannot be seen."""
        return all(made.is_owner(key) for key, made in self.new_allocations().items())

    def saved_bytes(self) -> int:
        arrays = sum(made.primal.nbytes for made in self.new_allocations().values())
        return arrays + _ENTRY_BYTES * (len(self.tape.entries) - self.entries)

    def outputs(self, leaves: list[Any]) -> list[Output]:
        """The nodes of the new active values among `leaves`, in their order."""
        slots, allocations = self.new_slots(), set(self.new_allocations().values())
        found: dict[Output, None] = {}
        for leaf in leaves:
            if not is_array(leaf):
                if id(leaf) in slots:
                    found[slots[id(leaf)]] = None
            elif (allocation := self.tape.find(leaf)) in allocations and allocation.active:
                found[allocation] = None
        return list(found)

    def older_writes(self) -> dict[Allocation, list[Write]]:
        """The writes since the mark to arrays from before it."""
        new, found = set(self.new_allocations().values()), dict[Allocation, list[Write]]()
        for entry in self.tape.entries[self.entries :]:
            if type(entry) is Write and (target := self.tape.find(entry.array)) not in new:
                assert target is not None
                found.setdefault(target, []).append(entry)
        return found

    def forget(self) -> None:
        """Drop all the new nodes."""
        for table, count in (
            (self.tape.slots, self.slots),
            (self.tape.allocations, self.allocations),
        ):
            while len(table) > count:
                table.popitem()

    def drop_nodes(self, kept: set[Output]) -> list[Any]:
        """Forget the new nodes but `kept`, and return the active values that outlive them."""
        slots, allocations = self.tape.slots, self.tape.allocations
        keys = [key for key, slot in self.new_slots().items() if slot not in kept]
        floats = [slots.pop(key).primal for key in keys]
        keys = [key for key, made in self.new_allocations().items() if made not in kept]
        arrays = [weakref.ref(a.primal) for a in map(allocations.pop, keys) if a.active]
        for generation in (1, 2):  # the body's objects may refer to one another
            if sum(getattr(link(), "nbytes", 0) for link in arrays) > _MOST_GARBAGE_BYTES:
                gc.collect(generation)
        alone = _references([float(len(keys))])[0]
        strays = [x for x, count in zip(floats, _references(floats), strict=True) if count > alone]
        return strays + [array for link in arrays if (array := link()) is not None]


def _last(table: dict[int, Any], older: int) -> dict[int, Any]:
    return dict(itertools.islice(reversed(table.items()), len(table) - older))


def _references(items: list[Any]) -> list[int]:
    return list(map(sys.getrefcount, items))
