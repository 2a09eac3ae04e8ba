"""Which values are active, where their cotangents are kept, and the undo log.

A float is known by its identity, and an array by its allocation. So Python's containers and
objects need no shadow of their own, and neither do views.

The invariant: when an entry's pullback runs, every array that it holds has the contents that it
had when the entry was recorded.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from adcompiler.errors import MutationError, UnsupportedError
from adcompiler.locations import Location
from adcompiler.runtime import layout
from adcompiler.runtime.device import IS_DEVICE, is_array, is_device
from adcompiler.runtime.precision import FEW_TERMS, at_least_single, is_narrow, loses_digits
from adcompiler.runtime.support import add_at
from adcompiler.structures.trees import bare
from adcompiler.tape.owners import (
    covering_array,
    detached,
    is_borrowed,
    is_detached,
    mapped_file,
    may_share,
    owner_of,
)
from adcompiler.tape.regions import Regions


class Slot:
    """The cotangent of an active scalar, which it keeps alive so that its identity is unique."""

    __slots__ = ("d", "primal")

    def __init__(self, primal: Any) -> None:
        self.primal = primal
        self.d: Any = None

    def add(self, d: Any) -> None:
        self.d = d if self.d is None else self.d + d

    def take(self) -> Any:
        d, self.d = self.d, None
        return d


class Allocation:
    """A block of memory, and its cotangent. `primal` is an array that covers it.

    `d` may be an array that others also hold, until `shadow` makes it private. It moves to double
    precision once it has had too many `terms` for its own.
    """

    __slots__ = (
        "active", "aliases", "d", "held", "is_simple", "last", "primal", "private", "snapshots",
        "terms", "twins", "used", "written",
    )  # fmt: skip

    def __init__(self, primal: np.ndarray) -> None:
        self.primal = primal
        self.active = self.held = self.written = self.private = self.used = False
        self.is_simple = False  # whether it is known to be an active array of floats
        self.d: Any = None
        self.terms = 0
        self.last: tuple[Any, Any, Any] = (None, None, None)  # `d`, a view and its shadow
        self.snapshots: dict[int, tuple[np.ndarray, np.ndarray]] | None = None
        self.twins: list[Twin] | None = None
        self.aliases: tuple[Allocation, ...] = ()  # the same memory, under other owners

    def add(self, d: Any) -> None:
        if self.private or loses_digits(d.dtype, self.terms):
            total = self.shadow(self.primal)
            total += d
        else:
            self.d, self.terms = d if self.d is None else self.d + d, self.terms + 1

    def take(self) -> Any:
        d, self.d, self.private, self.last = self.d, None, False, (None, None, None)
        is_wide, self.terms = d is not None and d.itemsize > self.primal.itemsize, 0
        return d.astype(at_least_single(self.primal.dtype), copy=False) if is_wide else d

    def is_owner(self, key: int) -> bool:
        """Whether the memory lives as long as `primal` does. `key` is what it is known by."""
        primal: Any = self.primal
        if is_device(primal):
            return key == id(primal.data.mem) and primal.dtype != np.uint8
        return key == id(primal)

    def check_unshared(self, view: np.ndarray) -> None:
        """Refuse a write to a differentiated array that comes by another route."""
        if self.twins and any(layout.overlap(view, twin.original) for twin in self.twins):
            raise shared_write()
        for other in self.aliases:
            if (other.active or other.held or other.twins) and may_share(view, other.primal):
                raise _aliased()

    def check_dtype(self, view: np.ndarray) -> None:
        """Refuse a view that takes the bytes of active numbers for something else."""
        own, seen = self.primal.dtype, view.dtype
        alike = own == np.uint8 or own.char.lower() == seen.char.lower()
        if seen.kind in "fc" and alike and seen.isnative == own.isnative:
            return
        raise UnsupportedError(
            f"memory that holds differentiated values is used both as {own} and as {seen}",
            "Keep them in an array of floats of their own, and convert with .astype.",
        )

    def shadow(self, view: np.ndarray, terms: int = 1) -> np.ndarray:
        """The part of the cotangent that lies where `view` does, to take `terms` more additions."""
        self.terms += terms
        if not self.private or (self.terms > FEW_TERMS and is_narrow(self.d.dtype)):
            shadow = layout.zeros_alike(self.primal, loses_digits(self.primal.dtype, self.terms))
            if self.d is not None:
                shadow[...] = self.d
            self.d, self.private = shadow, True
        if view is self.primal:
            return self.d
        if self.last[0] is not self.d or self.last[1] is not view:
            self.last = self.d, view, layout.matching(view, self.primal, self.d)
        return self.last[2]


class Window:
    """The cotangent of a view: a part of its allocation's."""

    __slots__ = ("allocation", "primal")

    def __init__(self, allocation: Allocation, primal: np.ndarray) -> None:
        self.allocation, self.primal = allocation, primal

    def add(self, d: Any) -> None:
        self.add_at(..., d)

    def add_at(self, index: Any, d: Any) -> None:
        shadow = self.allocation.shadow(self.primal)
        if not layout.overlaps_itself(shadow):
            add_at(shadow, index, d)
            return
        shadow = self.allocation.shadow(self.primal, shadow.size)
        if is_device(shadow):
            row, places = layout.flat_places(shadow)
            add_at(row, places[index], d)
        else:
            np.add.at(shadow, index, np.asarray(d, shadow.dtype))

    def take(self) -> Any:
        if self.allocation.d is None:
            return None
        shadow = self.allocation.shadow(self.primal)
        d = shadow.astype(at_least_single(self.primal.dtype), order="C")
        shadow[...] = 0
        return d


Node = Slot | Allocation | Window


def root_of(node: Node) -> Slot | Allocation:
    return node.allocation if isinstance(node, Window) else node


class Twin:
    """A differentiated array as the caller has it, and the copy that the function was given."""

    def __init__(self, original: np.ndarray, copy: np.ndarray) -> None:
        self.original, self.copy = original, copy
        self.reached = False  # whether the original was used, by another route


class Write:
    """What a write replaced. It may be redone again, or after an undoing that was cut short."""

    __slots__ = ("array", "index", "new", "old")

    def __init__(self, array: np.ndarray, index: Any, old: Any) -> None:
        self.array, self.index, self.old = layout.plain_view(array), index, old
        self.new: Any = None

    def undo(self) -> None:
        now = self.array[self.index]
        self.new = now.copy() if is_array(now) or isinstance(now, np.void) else now
        self.array[self.index] = self.old

    def redo(self) -> None:
        if self.new is not None:
            self.array[self.index] = self.new
            self.new = None


def shared_write(where: list[Location] | None = None) -> MutationError:
    return MutationError(
        "this writes to memory that a differentiated argument shares with another array",
        "Pass a copy of one of them.",
        where,
    )


def _aliased() -> MutationError:
    return MutationError(
        "memory that is written is also used through another array or pointer, which NumPy does"
        " not know to share it, as with ctypes or DLPack, or two maps of one file",
        "Use one array for that memory, and take views of it.",
    )


class Allocations(dict[int, Allocation]):
    """By the identities of their owners; and by address, once some memory is borrowed."""

    regions: Regions | None = None
    files: Mapping[int, str] = {}  # of those that are maps

    def meeting(self, owner: Any, array: np.ndarray) -> list[Allocation]:
        """Those in the memory of `owner`, which has no allocation itself."""
        if self.regions is None:
            if not is_borrowed(owner) or is_device(array):
                return []
            self.regions = Regions(self)
        found = self.regions.meeting(covering_array(owner, array))
        if self.files and (name := mapped_file(array)) is not None:
            same = (
                key for key, other in self.files.items() if name == other or "" in (name, other)
            )
            found += filter(None, map(self.get, same))
        return found

    def add(self, owner: Any, array: np.ndarray) -> Allocation:
        if self.regions is None and type(owner) is np.ndarray and owner.flags.owndata:
            self[id(owner)] = allocation = Allocation(owner)
            return allocation
        aliases = self.meeting(owner, array)
        self[id(owner)] = allocation = Allocation(covering_array(owner, array))
        if self.regions is not None:
            self.regions.add(id(owner))
            if (name := mapped_file(array)) is not None:
                self.files = {**self.files, id(owner): name}
            allocation.aliases = tuple(aliases)
            for other in aliases:
                other.aliases += (allocation,)
        return allocation


class Memory:
    """With `private`, entries hold copies, and the pullback never touches the user's arrays."""

    def __init__(self, private: bool) -> None:
        self.private = private
        self.slots: dict[int, Slot] = {}
        self.allocations = Allocations()
        self.entries: list[Callable[[], None] | Write] = []
        self.has_detached = False
        # Compiled objects, by identity, and libraries that have been given active values.
        self.sealed: dict[int, Any] = {}
        self.sealed_packages: set[str] = set()
        self.borrowers: list[Any] = []  # kept alive, since allocations are known by their identity

    def find(self, array: np.ndarray) -> Allocation | None:
        owner = array if type(array) is np.ndarray and array.base is None else owner_of(array)
        found = self.allocations.get(id(owner))
        if found is not None:
            return found
        if type(owner) is np.ndarray and self.allocations.regions is None and owner.flags.owndata:
            return None
        return (
            self.allocations.add(owner, array) if self.allocations.meeting(owner, array) else None
        )

    def allocation(self, array: np.ndarray) -> Allocation:
        owner = array if type(array) is np.ndarray and array.base is None else owner_of(array)
        return self.allocations.get(id(owner)) or self.allocations.add(owner, array)

    def note_borrowed(self, array: np.ndarray, lenders: Iterable[np.ndarray]) -> None:
        """Find by its address whose memory a view lies in, where its base hides that (DLPack)."""
        owner = owner_of(array)
        for lender in () if isinstance(owner, np.ndarray) else lenders:
            if owner is not owner_of(lender) and layout.may_overlap(array, lender):
                self.allocations[id(owner)] = self.allocation(lender)
                self.borrowers.append(owner)
                return

    def node(self, value: Any) -> Node | None:
        """Where the cotangent of `value` goes, or None if it is not active."""
        if type(value) is np.ndarray:
            allocation = self.allocations.get(id(value))
            if allocation is None:
                if value.base is None and self.allocations.regions is None and value.flags.owndata:
                    return None
            elif allocation.is_simple and not (allocation.aliases or allocation.twins):
                allocation.used = True
                return allocation
        elif not (isinstance(value, np.ndarray) or IS_DEVICE[type(value)]):
            return self.slots.get(id(value))
        allocation = self.find(value)
        if allocation is None:
            return None
        value = bare(value)
        for twin in allocation.twins or ():
            twin.reached = twin.reached or layout.overlap(value, twin.original)
        for other in allocation.aliases:
            if other.active and may_share(value, other.primal):
                raise _aliased()
        if not allocation.active or (self.has_detached and is_detached(value)):
            return None
        allocation.used = True
        if value is allocation.primal and value.dtype.kind in "fc":
            allocation.is_simple = value.base is None
            return allocation
        if value.dtype is not allocation.primal.dtype or value.dtype.kind not in "fc":
            allocation.check_dtype(value)
        return Window(allocation, value)

    def detached(self, array: np.ndarray) -> np.ndarray:
        """A view of all of `array` that is not active."""
        self.has_detached = True
        return detached(array)

    def activate(self, value: Any) -> Node:
        """Make a scalar, or the allocation of an array, active."""
        if type(value) is np.ndarray and value.base is None and value.dtype.kind in "fc":
            if id(value) not in self.allocations and value.flags.owndata:
                return self.activate_new(value)
        elif not is_array(value):
            self.slots[id(value)] = slot = Slot(value)
            return slot
        allocation = self.allocation(value := bare(value))
        allocation.active = True
        return allocation if value is allocation.primal else Window(allocation, value)

    def activate_new(self, array: np.ndarray) -> Allocation:
        """The same for a plain array of floats that a call has just made, and that has no base."""
        if self.allocations.regions is None:
            allocation = self.allocations[id(array)] = Allocation(array)
        else:
            allocation = self.allocation(array)
        allocation.active = allocation.is_simple = True
        return allocation

    def hold(self, value: Any) -> Any:
        """`value`, or a copy of it, for an entry to read in its pullback."""
        if not is_array(value):
            return value
        if self.private:
            return self.snapshot(value)
        self.allocation(value).held = True
        return value

    def snapshot(self, value: np.ndarray) -> np.ndarray:
        """A copy that nothing changes, which serves until `value` is written."""
        allocation = self.allocation(value)
        allocation.held = True
        snapshots = allocation.snapshots = allocation.snapshots or {}
        if id(value) not in snapshots:
            snapshots[id(value)] = value, value.copy(order="K")
        return snapshots[id(value)][1]

    def overwritten(self, allocation: Allocation, array: np.ndarray, index: Any, old: Any) -> None:
        """Note that `array[index]` held `old`, which is needed only if the allocation is held."""
        allocation.written, allocation.snapshots = True, None
        if allocation.held and not self.private:
            self.entries.append(Write(array, index, old))

    def run_backward(self) -> None:
        """Run every entry's pullback, and leave memory as the forward pass left it."""
        undone: list[Write] = []
        try:
            with np.errstate(all="ignore"):
                for entry in reversed(self.entries):
                    if type(entry) is Write:
                        undone.append(entry)
                        entry.undo()
                    else:
                        entry()  # type: ignore[operator]
        finally:
            _redo(undone)


def _redo(undone: list[Write]) -> None:
    """Put back what was undone, however often the user interrupts that."""
    interruption = None
    while undone:
        try:
            while undone:
                undone[-1].redo()
                undone.pop()
        except KeyboardInterrupt as error:
            interruption = error
    if interruption:
        raise interruption
