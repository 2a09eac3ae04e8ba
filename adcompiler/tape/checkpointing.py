"""Runs a checkpoint's body on the tape, and puts one entry in place of what it recorded.

The run is an ordinary one, so activity and refusals are exact, and a body that could not be run
again simply keeps its entries.
"""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from adcompiler.runtime.checkpoints import checkpoint, checkpointed
from adcompiler.runtime.registry import REGISTRY, Constant
from adcompiler.tape import iteration, journal, rewinding
from adcompiler.tape.call_effects import is_loud
from adcompiler.tape.contents import changed, global_generators, shared
from adcompiler.tape.core import Tape, handles, handles_each
from adcompiler.tape.entries import Distrusted
from adcompiler.tape.heap import Heap, survivors
from adcompiler.tape.journal import Journal
from adcompiler.tape.marks import Mark
from adcompiler.tape.memory import Write
from adcompiler.tape.replay import Body, Replay

_SMALL_HEAP, _OBJECTS_PER_RUN = 2000, 50
_RESPITE_BYTES = 50 * _OBJECTS_PER_RUN  # what a checkpoint must free to be worth so many objects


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


@handles_each(io.TextIOWrapper.writelines, io.StringIO.writelines)
def _write_lines(function: Any, tape: Tape, file: Any, lines: Any) -> Any:
    return journal.run(tape, function, (file, list(iteration.iterate(tape, lines))), {})


def can_replay(tape: Tape) -> bool:
    """Inner derivatives and forward mode walk the entries, so they need all of them."""
    return not (tape.depth or tape.is_walked)


def run_checkpointed(tape: Tape, body: Body, roots: Iterable[Any], key: Any) -> Any:
    """`body(tape)`, which uses only what `roots` reach. `key` is the same for the same code."""
    if not can_replay(tape):
        return body(tape)
    tape.is_ordinary = False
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
    generators, mark = global_generators(), Mark(tape)
    with rewinding.watching_writes(replay.reached) as written, log.opened(heap.seen):
        result = body(tape)
    after = survivors(result, heap.held, heap.seen)
    is_closed = after.is_ordered and not after.holds_tape and not after.iterators
    # What typed code saves is not seen here, and each of its loops leaves a record.
    pays = log.position > replay.position or mark.saved_bytes() >= _respite(heap) * _RESPITE_BYTES
    if log.unrepeatable > unrepeatable or not (is_closed and pays and mark.owns_its_arrays()):
        log.respites[key] = _respite(heap)
    else:
        held = heap.held + generators * (log.calls > calls or bool(changed(generators)))
        replay.held = log.held = shared(held, log.held)
        is_exact, is_opaque = log.inexact == inexact, log.calls > calls
        replay.expect(tape, mark.outputs(after.leaves), written, is_exact, is_opaque)
        _replace_entries(tape, log, mark, replay)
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
    return not is_loud(Heap(code), heap.seen)


def _replace_entries(tape: Tape, log: Journal, mark: Mark, replay: Replay) -> None:
    writes = mark.older_writes()
    has_pullback = any(type(entry) is not Write for entry in tape.entries[mark.entries :])
    del tape.entries[mark.entries :]
    # These caches hold values of the body.
    tape.forget_classes()
    tape.roots.clear()
    for key in log.blocks.keys() & mark.new_allocations().values():
        del log.blocks[key]
    for allocation in replay.reached:
        if known := allocation.snapshots:
            allocation.snapshots = {
                key: pair for key, pair in known.items() if not tape.find(pair[1])
            }
    # A value that is still alive got out unseen. It must not pass for a constant.
    for stray in mark.drop_nodes(set(replay.outputs)):
        tape.entries.append(Distrusted(tape.activate(stray), replay.escaped))
    tape.entries += [replay] * has_pullback
    for allocation, logged in writes.items():
        tape.entries += rewinding.merged(allocation, logged)
