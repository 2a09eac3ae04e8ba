"""The entry that stands for a checkpoint: it records the body again, and pulls that."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.errors import ADError, UnsupportedError
from adcompiler.locations import Location
from adcompiler.runtime.device import holds_device, is_array, to_host
from adcompiler.runtime.frames import HEADROOM, call_site
from adcompiler.tape import rewinding
from adcompiler.tape.contents import Held, restored
from adcompiler.tape.core import Tape
from adcompiler.tape.heap import Heap, survivors
from adcompiler.tape.journal import Diverged, Journal
from adcompiler.tape.marks import Mark, Output
from adcompiler.tape.memory import Allocation
from adcompiler.tape.muting import muted

Body = Callable[[Tape], Any]
_FLAGS = (
    "printed",
    "keyed",
    "has_detached",
    "walking",
    "doubles",
    "encoder",
    "is_hashed",
    "has_stopped",
)


class Replay:
    """It is made before the body runs, and is pulled with logged arrays as they were then."""

    def __init__(self, tape: Tape, log: Journal, body: Body, heap: Heap) -> None:
        self.body, self.where = body, call_site()
        # There is one of these for each state, so they are lists, which take the least memory.
        self.objects, self.held = list(heap.seen.values()), list[Held]()
        self.compiler, self.private = tape.compiler, tape.private
        self.slots, self.allocations = tape.slots, tape.allocations
        self.records, self.position = log.records, log.position
        self.flags = {name: getattr(tape, name) for name in _FLAGS}
        self.context = contextvars.copy_context()  # which holds `np.errstate`
        arrays = [leaf for leaf in heap.leaves if is_array(leaf)]
        self.copies = rewinding.hold(tape, arrays, log.blocks)
        self.reached = list(dict.fromkeys(map(tape.allocation, arrays)))
        self.active = bytes(allocation.active for allocation in self.reached)
        self.outputs: list[Output] = []
        self.changed: list[Allocation] = []
        self.results: list[Any] = []  # what `outputs` and `changed` held, to compare a replay with

    def expect(
        self,
        tape: Tape,
        outputs: list[Output],
        written: list[Allocation],
        is_exact: bool,
        is_opaque: bool,
    ) -> None:
        """`is_opaque` says whether the body ran code that was not followed."""
        self.outputs, self.changed = outputs, [target for target in written if target.active]
        primals = [node.primal for node in (*outputs, *self.changed)]
        # A comparison waits for the device, so there it is made only where it can fail.
        if is_exact and (is_opaque or not holds_device(primals)):
            self.results = [tape.hold(node.primal) for node in outputs]
            if is_opaque:  # these copies double the memory of a state that is written in place
                self.results += [node.primal.copy() for node in self.changed]

    def __call__(self) -> None:
        if all(node.d is None for node in (*self.outputs, *self.changed)):
            return
        tape = Tape(self.compiler, self.private)
        # The older nodes are shared, so cotangents reach them directly.
        tape.slots, tape.allocations = self.slots, self.allocations
        vars(tape).update(self.flags, journal=Journal(self.records, self.position))
        mark = Mark(tape)
        try:
            with rewinding.as_before(self.reached, self.active, self.copies):
                outputs = self.context.copy().run(self._run, tape, mark)
            for first, again in zip(self.outputs, outputs, strict=True):
                if (d := first.take()) is not None:
                    again.add(d)
            tape.run_backward()
        finally:
            for writes in mark.older_writes().values():
                for write in reversed(writes):
                    write.undo()
            mark.forget()
            # The tape's callees refer to it, so its arrays would otherwise await a collection.
            tape.entries.clear()
            tape.close()

    def _run(self, tape: Tape, mark: Mark) -> list[Output]:
        older, tape.is_ordinary = set(map(id, self.objects)), False
        with restored(self.held), vars(tape)["journal"].opened(older), HEADROOM, muted():
            try:
                result = self.body(tape)
            except ADError:
                raise
            except (Diverged, Exception) as error:
                raise _differs(self.where()) from error
            outputs = mark.outputs(survivors(result, self.held, older).leaves)
        if list(map(_form, outputs)) != list(map(_form, self.outputs)):
            raise _differs(self.where())
        pairs = zip((*self.outputs, *self.changed), (*outputs, *self.changed), strict=True)
        for (first, again), held in zip(pairs, self.results, strict=False):
            if first.d is not None and not _agrees(held, again.primal, first.d):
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


def _agrees(first: Any, again: Any, d: Any) -> bool:
    """Whether the numbers that matter are equal to rounding. Others may come from `np.empty`."""
    first, again = to_host(first), to_host(again)
    if type(first) is type(again) and np.array_equal(first, again):
        return True
    first, again, used = np.asarray(first), np.asarray(again), np.asarray(to_host(d)) != 0
    if first.dtype.kind not in "fc":
        return True  # bytes, in which numbers lie at strides that only their views know
    first, again = first[used], again[used]
    slack = np.sqrt(np.finfo(first.dtype).eps) * np.max(abs(first[np.isfinite(first)]), initial=0)
    return bool(np.allclose(first, again, rtol=0, atol=slack, equal_nan=True))
