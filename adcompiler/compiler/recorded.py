"""Runs a typed program as one entry on the general path's tape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.compiler.programs import Program
from adcompiler.compiler.running import Run, can_write
from adcompiler.runtime import layout, trees
from adcompiler.runtime.general import arrays
from adcompiler.runtime.general.tape import Tape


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
