"""Runs a typed program: for a gradient, or as one entry on the general path's tape.

A program writes only to private copies of its inputs, and nothing is copied back until it has
finished. So it may be abandoned at any point, and the user's arrays are never left half restored.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adcompiler.compiler import tiers
from adcompiler.compiler.programs import Code, Program
from adcompiler.runtime import layout, trees
from adcompiler.runtime.general import arrays
from adcompiler.runtime.general.tape import Tape
from adcompiler.runtime.speculation import Abandoned
from adcompiler.runtime.support import has_nan


def can_write(program: Program, inputs: list[Any], others: Sequence[Any] = ()) -> bool:
    """Whether each written input is memory of its own, as the program assumes."""
    for position in program.written:
        target = inputs[position]
        rest = [inputs[i] for i in program.arrays if i != position]
        rest += [other for other in others if other is not target]
        if not target.flags.writeable or layout.overlaps_itself(target):
            return False
        if any(layout.overlap(target, other) for other in rest):
            return False
    return True


class Run:
    """One forward pass. `copied` are the positions of the inputs that it gets copies of."""

    def __init__(
        self,
        program: Program,
        inputs: list[Any],
        copied: list[int],
        seeded: tuple[int, ...],
        careful: bool,
        backend: str,
    ) -> None:
        self.program, self.inputs, self.copied = program, inputs, copied
        self.seeded, self.careful = seeded, careful
        tier = self._tier(backend)
        if tier != "native":
            try:
                self._forward(tier)
                return
            except tiers.OutOfTime:
                pass
        try:
            self._forward("native")
        except Abandoned:
            if not self.code.kernels:
                raise
            self._forward("numpy")

    def _tier(self, backend: str) -> str:
        if backend == "numpy" or not self.program.has_loops or not tiers.may_run_natively():
            return "numpy"
        return "native" if backend == "native" or self.program.meter.remaining() < 0 else "metered"

    def _forward(self, tier: str) -> None:
        self.code: Code = self.program.code(self.seeded, self.careful, tier)
        self.given = given = list(self.inputs)
        for position in self.copied:
            given[position] = layout.private_copy(given[position])
        if tier == "metered":
            clock = self.program.meter.start()
            try:
                result, self.saved = self.code.forward(clock, *given)
            finally:
                clock.stop()
        else:
            result, self.saved = self.code.forward(*given)
        self.outputs = [result] if len(self.program.function.body.yields) == 1 else list(result)

    def exported(self) -> tuple[list[Any], list[bool]]:
        """The program's own outputs, safe from its pullback, and which are views of inputs."""
        outputs = self.outputs[: self.program.count]
        views, fresh = [False] * len(outputs), []
        for position, output in enumerate(outputs):
            if not isinstance(output, np.ndarray):
                continue
            for i in self.program.arrays:
                if output is self.given[i] or layout.overlap(output, self.given[i]):
                    views[position] = True
                    if i in self.copied:
                        outputs[position] = layout.moved(output, self.given[i], self.inputs[i])
                    break
            else:
                fresh.append(position)
        if fresh:
            distinct = {id(outputs[position]): outputs[position] for position in fresh}
            copies = dict(zip(distinct, layout.copies_alike([*distinct.values()]), strict=True))
            for position in fresh:
                outputs[position] = copies[id(outputs[position])]
        return outputs, views

    def pull(self, *seeds: Any) -> Sequence[Any]:
        """The cotangent of each active input. This uses up the forward pass."""
        saved, self.saved, self.outputs = self.saved, None, []
        with np.errstate(all="ignore"):
            result = self.code.pullback(saved, *seeds)
        return (result,) if len(self.program.active) == 1 else result or ()


def gradient(
    program: Program, inputs: list[Any], exports: list[Any], backend: str
) -> tuple[Any, Sequence[Any]]:
    """The program's result, and the cotangent of each active input.

    Products are first taken plainly. Where zero had to cancel an infinity, that leaves NaN in the
    gradient, and the program runs again with careful products.
    """
    value, yields = program.typed.value, program.function.body.yields
    # A value whose type is complex may be real on the path that ran.
    scalar = value and value.type and not value.type.ndim
    seeded = (yields.index(value),) if value and scalar and program.facts.is_active(value) else ()

    def attempt(careful: bool) -> tuple[list[Any], list[Any], Sequence[Any] | None]:
        run = Run(program, inputs, program.written, seeded, careful, backend)
        outputs, finals = run.exported()[0], [run.given[i].copy() for i in program.written]
        try:
            cotangents = run.pull(*(1.0 for _ in seeded))
        except ArithmeticError:
            if careful:
                raise
            return outputs, finals, None
        return outputs, finals, cotangents if careful or not any(map(has_nan, cotangents)) else None

    outputs, finals, cotangents = attempt(program.careful)
    if cotangents is None:
        program.careful = True
        with np.errstate(all="ignore"):
            outputs, finals, cotangents = attempt(True)
    for position, final in zip(program.written, finals, strict=True):
        inputs[position][...] = final
    assert cotangents is not None
    return program.typed.results.finish(outputs, exports), cotangents


def record(
    tape: Tape, program: Program, inputs: list[Any], exports: list[Any], backend: str
) -> tuple[Any] | None:
    """Run the program as one entry of a tape, and return its result; or None if it cannot run."""
    copied = program.arrays if tape.private else program.written
    if not can_write(program, inputs) or any(layout.overlaps_itself(inputs[i]) for i in copied):
        return None
    if tape.private:
        # The user may call `back` again, and the forward pass is then repeated on these.
        kept = [layout.private_copy(x) if i in copied else x for i, x in enumerate(inputs)]
    try:
        runs = [Run(program, inputs, copied, program.varying, True, backend)]
    except Exception:
        return None  # the general path meets the same fault at the user's line, if it is one
    outputs, views = runs[0].exported()
    finals = [runs[0].given[i] for i in program.written]
    sources = [tape.node(inputs[i]) for i in program.active]
    for position in set(program.arrays) - set(copied):
        tape.hold(inputs[position])

    takers: list[Callable[[], Any]] = []
    for position in program.varying:
        if position >= program.count:
            takers.append(_taker(tape, finals[position - program.count]))
        elif views[position]:
            # Its cotangent reaches the input through the memory that they share.
            takers.append(_zeros_like(outputs[position]))
        else:
            if not isinstance(outputs[position], np.ndarray):
                outputs[position] = trees.fresh(outputs[position])
            takers.append(_taker(tape, outputs[position]))

    def pullback() -> None:
        run = runs.pop() if runs else Run(program, kept, copied, program.varying, True, backend)
        for source, d in zip(sources, run.pull(*(take() for take in takers)), strict=True):
            assert source is not None
            arrays.send(source, d)

    if program.varying:
        tape.entries.append(pullback)
    for position, final in zip(program.written, finals, strict=True):
        arrays.write(tape, inputs[position], ..., final)
    return (program.typed.results.finish(outputs, exports),)


def _zeros_like(value: Any) -> Callable[[], Any]:
    shape, dtype = np.shape(value), np.result_type(value, 0.0)
    return lambda: np.zeros(shape, dtype)[()]


def _taker(tape: Tape, output: Any) -> Callable[[], Any]:
    """Make an output active, and return a function that takes its cotangent."""
    zeros = _zeros_like(output)
    if not trees.is_float_leaf(output):  # a variable that still holds the integer it began as
        return zeros
    node, dtype = tape.activate(output), np.result_type(output)

    def take() -> Any:
        """Typed code relies on the dtype, and adds to a scalar's cotangent with `+=`."""
        if (d := node.take()) is None:
            return zeros()
        return np.asarray(d if dtype.kind == "c" else np.real(d), dtype)[()]

    return take
