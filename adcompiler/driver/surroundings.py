"""What the copy of a callback shares with the program, and how its calls leave that unchanged.

Methods, cached functions and functions with rules cannot be copied, so they use the program's own
globals and class attributes. Any library may use the global generators, the console and the logs.
"""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import dis
import operator
import threading
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from adcompiler.runtime.by_code import per_code
from adcompiler.runtime.device import is_array
from adcompiler.structures import trees
from adcompiler.tape import contents, opaque
from adcompiler.tape.call_effects import is_loud
from adcompiler.tape.copies import Copier
from adcompiler.tape.heap import Heap
from adcompiler.tape.libraries import is_installed
from adcompiler.tape.muting import muted, silenced

# A callback that keeps state in an array keeps it in a small one. Larger ones are its data.
MOST_BYTES_PER_CALL = 1 << 16
DRAWING = frozenset(("random", "rvs", "sample"))
_VALUE = contents.Access(lambda x: (x.value,), lambda x, held: setattr(x, "value", *held), True)
_OPEN: contextvars.ContextVar[tuple[Surroundings, ...]] = contextvars.ContextVar("open", default=())


class Reached(Heap):
    """It leaves out the variables of installed packages, which are many, and their own affair."""

    meets_package = False

    def _parts(self, item: Any, kind: type) -> Iterable[Any]:
        if is_installed(item):
            self.meets_package = True
            return [item.__closure__] if kind is FunctionType else ()
        return () if trees.is_compilers(kind) else super()._parts(item, kind)


class Surroundings:
    """`copy` is made by `new_copier(kept)`, where `kept` is what both it and shared code reach."""

    def __init__(self, function: Any, new_copier: Callable[[set[int]], Copier]) -> None:
        self.kept: set[int] = set()
        while True:
            copier = new_copier(self.kept)
            self.copy = copier(function)
            heap = Reached([self.copy])
            if not (split := _split(copier, heap) - self.kept):
                break
            self.kept |= split
        self.shared = {k: item for k, item in Reached([function]).seen.items() if k in heap.seen}
        own = {id(vars(module)) for module in copier.modules.values()}

        def is_shared(access: contents.Access, target: Any) -> bool:
            is_module = access is contents.VARIABLES
            return id(target[0]) not in own if is_module else id(target) in self.shared

        self.held = [record for record in heap.held if is_shared(*record[:2])]
        cells = [x for x in self.shared.values() if isinstance(x, ctypes._SimpleCData)]
        self.held += [(_VALUE, cell, _VALUE.read(cell)) for cell in cells]
        self.draws = not DRAWING.isdisjoint(heap.names)
        self.held += contents.global_generators() if self.draws else []
        arrays = (leaf for leaf in heap.leaves if is_array(leaf) and id(leaf) in self.shared)
        self.arrays = [(array, array.copy()) for array in opaque.writable(arrays)]
        self.is_loud = is_loud(heap, self.shared)
        self.speaks = self.is_loud or heap.meets_package

    def is_open(self) -> bool:
        return self in _OPEN.get()

    @contextlib.contextmanager
    def unseen(self, call: Callable[..., Any] = operator.call) -> Iterator[None]:
        """Inside, all is as it was when the copy was made, and nothing that happens there stays.

        Arrays are written through `call`. A block inside another costs less.
        """
        held, arrays, opened = self.held, self.arrays, _OPEN.get()
        if self in opened and not (held or arrays):
            yield
            return
        with contextlib.ExitStack() as stack:
            if self in opened:
                arrays = [pair for pair in arrays if pair[0].nbytes <= MOST_BYTES_PER_CALL]
            else:
                stack.callback(_OPEN.reset, _OPEN.set((*opened, self)))
                stack.enter_context(muted())
                if self.speaks:
                    stack.enter_context(silenced())
                # A library may draw unasked. So may another thread, whose draws have to stay.
                if not (self.draws or opened) and threading.active_count() == 1:
                    held = held + contents.global_generators()
            stack.enter_context(contents.restored(held))
            for array, before in arrays:
                now = call(np.copy, array) if opaque.changed_in(array, before).any() else before
                stack.callback(_put, call, array, now)
                if now is not before:
                    call(operator.setitem, array, ..., before)
            yield


def _put(call: Callable[..., Any], array: np.ndarray, wanted: np.ndarray) -> None:
    if opaque.changed_in(array, wanted).any():
        call(operator.setitem, array, ..., wanted)


def _split(copier: Copier, heap: Heap) -> set[int]:
    """The objects and modules that shared code uses too, so that a write has to be seen by both."""
    copied = (key for key, (old, new) in copier.made.items() if new is not old)
    split = {key for key in copied if key in heap.seen and type(heap.seen[key]) is not FunctionType}
    functions = [item for item in heap.seen.values() if type(item) is FunctionType]
    homes = {id(function.__globals__) for function in functions}
    for access, target, _ in heap.held:
        if access is contents.VARIABLES and (key := id(target[0])) in copier.modules:
            kind = "STORE_GLOBAL" if key in homes else "STORE_ATTR"
            stores = {(kind, name) for name in target[1]}
            if any(not stores.isdisjoint(_stores(function.__code__)) for function in functions):
                split.add(key)
    return split


@per_code
def _stores(code: CodeType) -> frozenset[tuple[str, str]]:
    """The instructions by which some code assigns to names, at any depth."""
    steps = (step for step in dis.get_instructions(code) if step.opname.startswith("STORE_"))
    inner = (_stores(item) for item in code.co_consts if isinstance(item, CodeType))
    return frozenset((step.opname, step.argval) for step in steps).union(*inner)
