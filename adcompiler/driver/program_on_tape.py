"""Runs a typed program as one entry on the general path's tape."""

from __future__ import annotations

import functools
from typing import Any

from adcompiler.driver import running, tangent_programs
from adcompiler.driver.fallback import Stopped, attempted
from adcompiler.driver.float_warnings import may_ignore_errors
from adcompiler.driver.program_entries import Evaluation, Given
from adcompiler.driver.programs import Program
from adcompiler.driver.tangent_programs import (
    conformed,
    restricted,
    tangent_positions,
    tangent_program,
)
from adcompiler.runtime import layout
from adcompiler.runtime.device import is_array
from adcompiler.structures import trees
from adcompiler.tape import arrays, journal
from adcompiler.tape.core import Tape
from adcompiler.tape.memory import Node


def record(
    tape: Tape, program: Program, inputs: list[Any], exports: list[Any], backend: str
) -> tuple[Any] | None:
    """Run the program as one entry of a tape, and return its result; or None if it cannot run."""
    usable = tangent_programs.for_order(program, tape.depth + 1, tape.depth + tape.is_walked)
    walk, on_copies = tape.stream, tape.private or tape.depth > 0
    copied = program.arrays if on_copies and not walk else program.written
    if not running.can_write(program, inputs) or any(
        layout.overlaps_itself(inputs[i]) for i in copied
    ):
        return None
    if usable is None or (walk and not may_ignore_errors()):
        return None
    sources = {position: tape.node(inputs[position]) for position in program.active}

    def forward() -> running.Run:
        if not walk:
            return running.Run(usable, inputs, copied, usable.varying, True, backend)
        given = conformed(usable, inputs, {i: walk.peek(node) for i, node in sources.items()})
        beside = restricted(tangent_program(usable, usable.active), ())
        return tangent_programs.run(beside, given, (), True, backend)

    effects = None if program.effects is None else inputs[program.effects]
    if effects:
        effects.through = functools.partial(journal.run_for_typed, tape)
    if isinstance(run := attempted(forward), Stopped):
        if effects:
            journal.take_over(tape, effects)
        if run.gave_way:
            program.note_abandoned()
        return None
    outputs, views = run.exported()
    values = [*outputs, *(run.given[i] for i in program.written)]
    targets: dict[int, Node] = {}
    for position in program.varying:
        # A view shares its input's derivative. A variable may still hold the integer it began as.
        if trees.is_float_leaf(value := values[position]) and not any(views[position:][:1]):
            values[position] = value if is_array(value) else trees.fresh(value)
            targets[position] = tape.activate(values[position])
    if walk:
        places = tangent_positions(usable, usable.active)
        for position, target in targets.items():
            walk.put(target, run.outputs[places[position]])
    elif targets:
        # The forward pass is repeated on these, unless its one pullback is all that is asked for.
        is_held = (on_copies or i not in copied for i in range(len(inputs)))
        held = [tape.hold(x) if keep else x for x, keep in zip(inputs, is_held, strict=True)]
        unchecked = None if tape.depth or tape.is_walked else tape.new_tape
        given_inputs = Given(usable, backend, held, unchecked)
        tape.entries.append(Evaluation(given_inputs, sources, targets, run))
    for position, final in zip(program.written, values[program.count :], strict=True):
        arrays.write(tape, inputs[position], ..., final)
    tape.has_stopped |= program.stops
    tape.printed = tape.printed or any(type(value) is str for value in outputs)
    return (program.typed.results.finish(values[: program.count], exports, tape.call),)
