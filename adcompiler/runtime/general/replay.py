"""Runs a body on the tape, drops what it recorded, and records it again when it is pulled.

The first run is an ordinary one, so activity and refusals are exact, and a body that could not be
run again simply keeps its entries.
"""

from __future__ import annotations

import contextlib
import contextvars
import gc
import io
import itertools
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from adcompiler.errors import ADError, Location, UnsupportedError
from adcompiler.runtime.checkpoints import checkpoint, checkpointed
from adcompiler.runtime.general import iteration, journal, rewinding
from adcompiler.runtime.general.entries import Distrusted
from adcompiler.runtime.general.frames import HEADROOM, call_site
from adcompiler.runtime.general.heap import Heap, global_generators
from adcompiler.runtime.general.journal import Diverged, Journal
from adcompiler.runtime.general.memory import Allocation, Slot, Write
from adcompiler.runtime.general.tape import Tape, handles, handles_each
from adcompiler.runtime.registry import REGISTRY, Constant

Body = Callable[[Tape], Any]
Output = Slot | Allocation
_MOST_SAMPLED = 512  # elements of an array, by which a replay is compared with the first run
_SMALL_HEAP, _OBJECTS_PER_RUN = 2000, 50
_RESPITE_BYTES = 50 * _OBJECTS_PER_RUN  # about what a heap takes to keep that many objects
_ENTRY_BYTES = 250
_MOST_GARBAGE_BYTES = 1 << 20
_FLAGS = ("printed", "keyed", "has_detached", "walking")


@handles(checkpoint.__call__)
def _call(tape: Tape, marked: checkpoint, /, *args: Any, **kwargs: Any) -> Any:
    function = marked.__wrapped__
    roots = function, *args, *kwargs.values()
    key = getattr(function, "__code__", type(function))
    return run_checkpointed(tape, lambda on: on.call(function, *args, **kwargs), roots, key)


@handles_each(checkpoint.__init__, checkpoint.__get__, checkpointed.__init__)
def _moves(function: Any, tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


@handles(checkpointed.__iter__)
def _iterate(tape: Tape, marked: checkpointed[Any]) -> Any:
    return iteration.iterate(tape, marked.items)


def can_replay(tape: Tape) -> bool:
    """Inner derivatives and forward mode walk the entries, so they need all of them."""
    return not (tape.depth or tape.is_walked)


def run_checkpointed(tape: Tape, body: Body, roots: Iterable[Any], key: Any) -> Any:
    """`body(tape)`, which uses only what `roots` reach. `key` is the same for the same code."""
    if not can_replay(tape):
        return body(tape)
    log: Journal = vars(tape).setdefault("journal", Journal([]))
    if log.respites.get(key):
        log.respites[key] -= 1
        return body(tape)
    heap = Heap(roots)
    if not _can_restore(tape, heap):
        log.respites[key] = _respite(heap)
        return body(tape)
    replay = Replay(tape, log, body, heap)
    tape.roots.clear()  # they go by `written`, which is about to be reset
    calls, unrepeatable, inexact = log.calls, log.unrepeatable, log.inexact
    generators, mark = global_generators(), _Mark(tape)
    with rewinding.watching_writes(replay.active) as written, _opened(log, heap):
        result = body(tape)
    after = Heap((result, *heap.changed()), heap.seen)
    is_closed = after.is_ordered and not after.holds_tape and not after.iterators
    # What typed code saves is not seen here, and each of its loops leaves a record.
    pays = log.position > replay.position or mark.saved_bytes() >= _respite(heap) * _RESPITE_BYTES
    if log.unrepeatable > unrepeatable or not (is_closed and pays and mark.owns_its_arrays()):
        log.respites[key] = _respite(heap)
    else:
        heap.held += generators.held if log.calls > calls or [*generators.changed()] else ()
        replay.expect(mark.outputs(after), written, is_exact=log.inexact == inexact)
        mark.replace_entries(replay)
    return result


def _respite(heap: Heap) -> int:
    """How many runs stay plain after a walk was wasted, so that a large heap costs each little."""
    return heap.size // _OBJECTS_PER_RUN if heap.size > _SMALL_HEAP else 0


def _can_restore(tape: Tape, heap: Heap) -> bool:
    """Recorded iterators advance unseen, and the forward part of a user's rule runs unseen."""
    if heap.holds_tape:
        return False
    if any(iteration.follows(tape, it) or type(it) is np.flatiter for it in heap.iterators):
        return False
    rules = (REGISTRY.rules.get(f) for f in REGISTRY.users if id(f) in heap.seen)
    code = [getattr(rule, "function", None) for rule in rules if not isinstance(rule, Constant)]
    return not journal.is_loud(Heap(code), heap.seen)


@contextlib.contextmanager
def _opened(log: Journal, heap: Heap) -> Iterator[None]:
    log.outside.append(heap.seen)
    try:
        yield
    finally:
        log.outside.pop()


class _Mark:
    """A point in a tape's growth. Slots and allocations are kept in the order they were made."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.entries = tape, len(tape.entries)
        self.slots, self.allocations = len(tape.slots), len(tape.allocations)

    def new_slots(self) -> dict[int, Slot]:
        return _last(self.tape.slots, self.slots)

    def new_allocations(self) -> dict[int, Allocation]:
        return _last(self.tape.allocations, self.allocations)

    def owns_its_arrays(self) -> bool:
        """False if a new allocation is borrowed memory, whose lifetime cannot be seen."""
        return all(key == id(made.primal) for key, made in self.new_allocations().items())

    def saved_bytes(self) -> int:
        arrays = sum(made.primal.nbytes for made in self.new_allocations().values())
        return arrays + _ENTRY_BYTES * (len(self.tape.entries) - self.entries)

    def outputs(self, after: Heap) -> list[Output]:
        """The nodes of the new active values that `after` holds, in its order."""
        slots, allocations = self.new_slots(), set(self.new_allocations().values())
        found: dict[Output, None] = {}
        for leaf in after.leaves:
            if not isinstance(leaf, np.ndarray):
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

    def replace_entries(self, replay: Replay) -> None:
        tape, writes = self.tape, self.older_writes()
        has_pullback = any(type(entry) is not Write for entry in tape.entries[self.entries :])
        del tape.entries[self.entries :]
        # These caches hold values of the body.
        tape.forget_classes()
        tape.roots.clear()
        for allocation in replay.active:
            known = (allocation.snapshots or {}).items()
            allocation.snapshots = {key: pair for key, pair in known if not tape.find(pair[1])}
        # A value that is still alive got out unseen. It must not pass for a constant.
        for stray in self.drop_nodes(set(replay.outputs)):
            tape.entries.append(Distrusted(tape.activate(stray), replay.escaped))
        tape.entries += [replay] * has_pullback
        for allocation, logged in writes.items():
            tape.entries += rewinding.merged(allocation, logged)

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


class Replay:
    """The entry that stands for a body's. It is pulled with arrays as they were before the body."""

    def __init__(self, tape: Tape, log: Journal, body: Body, heap: Heap) -> None:
        self.body, self.heap, self.where = body, heap, call_site()
        self.compiler, self.private = tape.compiler, tape.private
        self.slots, self.allocations = tape.slots, tape.allocations
        self.records, self.position = log.records, log.position
        self.flags = {name: getattr(tape, name) for name in _FLAGS}
        self.context = contextvars.copy_context()  # which holds `np.errstate`
        arrays = [leaf for leaf in heap.leaves if isinstance(leaf, np.ndarray)]
        heap.leaves = []
        self.copies = rewinding.hold(tape, arrays, log.blocks)
        self.active = {found: found.active for found in map(tape.allocation, arrays)}
        self.outputs: list[Output] = []
        self.changed: list[Allocation] = []
        self.samples: list[Any] = []

    def expect(self, outputs: list[Output], written: list[Allocation], is_exact: bool) -> None:
        self.outputs, self.changed = outputs, [target for target in written if target.active]
        if is_exact:
            self.samples = [_sample(node.primal) for node in (*outputs, *self.changed)]

    def __call__(self) -> None:
        if all(node.d is None for node in (*self.outputs, *self.changed)):
            return
        tape = Tape(self.compiler, self.private)
        # The older nodes are shared, so cotangents reach them directly.
        tape.slots, tape.allocations = self.slots, self.allocations
        vars(tape).update(self.flags, journal=Journal(self.records, self.position))
        mark = _Mark(tape)
        try:
            with rewinding.as_before(self.active, self.copies):
                outputs = self.context.copy().run(self._run, tape, mark)
            for first, again in zip(self.outputs, outputs, strict=True):
                if (d := first.take()) is not None:
                    again.add(d)
            tape.run_backward()
        finally:
            for writes in mark.older_writes().values():
                for write in reversed(writes):
                    write.undo()
            for table, count in ((self.slots, mark.slots), (self.allocations, mark.allocations)):
                while len(table) > count:
                    table.popitem()
            # The tape's callees refer to it, so its arrays would otherwise await a collection.
            tape.entries.clear()
            tape.close()

    def _run(self, tape: Tape, mark: _Mark) -> list[Output]:
        heap, log = self.heap, vars(tape)["journal"]
        with heap.restored(), _opened(log, heap), HEADROOM, _muted():
            try:
                result = self.body(tape)
            except ADError:
                raise
            except (Diverged, Exception) as error:
                raise _differs(self.where()) from error
            outputs = mark.outputs(Heap((result, *heap.changed()), heap.seen))
        if list(map(_form, outputs)) != list(map(_form, self.outputs)):
            raise _differs(self.where())
        pairs = zip((*self.outputs, *self.changed), (*outputs, *self.changed), strict=True)
        for (first, again), sample in zip(pairs, self.samples, strict=False):
            if first.d is not None and not _agrees(sample, _sample(again.primal), _sample(first.d)):
                raise _differs(self.where())
        return outputs

    def escaped(self) -> UnsupportedError:
        return UnsupportedError(
            "a differentiated value left checkpointed code by a route that is not followed",
            "Return the value, or store it in a list or an attribute.",
            self.where(),
        )


def _differs(where: list[Location]) -> UnsupportedError:
    return UnsupportedError(
        "checkpointed code gave other results when it ran again, so it reads state that cannot be"
        " put back, such as a file or a compiled object",
        "Read that state before the checkpoint and pass it in, or remove the checkpoint.",
        where,
    )


def _form(node: Output) -> Any:
    return np.shape(node.primal), np.result_type(node.primal)


def _sample(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return value.flat[:: value.size // _MOST_SAMPLED | 1]


def _agrees(first: Any, again: Any, d: Any) -> bool:
    """Whether the numbers that matter are equal to rounding. Others may come from `np.empty`."""
    if type(first) is type(again) and np.array_equal(first, again):
        return True
    first, again, used = np.asarray(first), np.asarray(again), np.asarray(d) != 0
    if first.dtype.kind not in "fc":
        return True  # bytes, in which numbers lie at strides that only their views know
    first, again = first[used], again[used]
    slack = np.sqrt(np.finfo(first.dtype).eps) * np.max(abs(first[np.isfinite(first)]), initial=0)
    return bool(np.allclose(first, again, rtol=0, atol=slack, equal_nan=True))


class _ThisThread:
    """Stands for the pattern of a warning filter, and matches the warnings of one thread."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    """Unlike `catch_warnings`, this leaves alone other threads and the record of past warnings."""
    filters: Any = warnings.filters
    filters.insert(0, mute := ("ignore", _ThisThread(), Warning, None, 0))
    modes: Any = {kind: "ignore" for kind, mode in np.geterr().items() if mode != "raise"}
    try:
        with np.errstate(**modes):
            yield
    finally:
        filters[:] = [item for item in filters if item is not mute]


@handles_each(io.TextIOWrapper.writelines, io.StringIO.writelines)
def _write_lines(function: Any, tape: Tape, file: Any, lines: Any) -> Any:
    return journal.run(tape, function, (file, list(iteration.iterate(tape, lines))), {})
