"""Runs a typed program as one entry on the general path's tape."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adcompiler.compiler import tangents
from adcompiler.compiler.programs import Program
from adcompiler.compiler.running import Run, can_write
from adcompiler.compiler.tangents import conformed, tangent_position, tangent_program, typed_as
from adcompiler.errors import UnsupportedError
from adcompiler.ir.nodes import Untyped
from adcompiler.runtime import layout, trees
from adcompiler.runtime.general import arrays
from adcompiler.runtime.general.entries import Ends, Entry, Sum
from adcompiler.runtime.general.memory import Node
from adcompiler.runtime.general.tape import Tape
from adcompiler.runtime.general.walks import Outermost, Walk
from adcompiler.runtime.speculation import Abandoned


def record(
    tape: Tape, program: Program, inputs: list[Any], exports: list[Any], backend: str
) -> tuple[Any] | None:
    """Run the program as one entry of a tape, and return its result; or None if it cannot run."""
    usable = tangents.for_order(program, tape.depth + 1, tape.depth + tape.is_walked)
    walk, on_copies = tape.stream, tape.private or tape.depth > 0
    copied = program.arrays if on_copies and not walk else program.written
    if not can_write(program, inputs) or any(layout.overlaps_itself(inputs[i]) for i in copied):
        return None
    if usable is None or (walk and not tangents.may_ignore_errors()):
        return None
    sources = [tape.node(inputs[i]) for i in program.active]
    try:
        if walk:
            given = conformed(usable, inputs, list(map(walk.peek, sources)))
            beside = tangent_program(usable, "none")
            run = tangents.run(beside, given, (), True, backend)
        else:
            run = Run(usable, inputs, copied, usable.varying, True, backend)
    except Exception:
        return None  # the general path meets the same fault at the user's line, if it is one
    outputs, views = run.exported()
    values = [*outputs, *(run.given[i] for i in program.written)]
    targets: dict[int, Node] = {}
    for position in program.varying:
        # A view shares its input's derivative. A variable may still hold the integer it began as.
        if trees.is_float_leaf(value := values[position]) and not any(views[position:][:1]):
            values[position] = value if isinstance(value, np.ndarray) else trees.fresh(value)
            targets[position] = tape.activate(values[position])
    if walk:
        for position, target in targets.items():
            walk.put(target, run.outputs[tangent_position(usable, position)])
    elif targets:
        # The forward pass is repeated on these, unless its one pullback is all that is asked for.
        is_held = (on_copies or i not in copied for i in range(len(inputs)))
        held = [tape.hold(x) if keep else x for x, keep in zip(inputs, is_held, strict=True)]

        tape.entries.append(Evaluation(usable, backend, held, sources, targets, values, run))
    for position, final in zip(program.written, values[program.count :], strict=True):
        arrays.write(tape, inputs[position], ..., final)
    return (program.typed.results.finish(values[: program.count], exports),)


@dataclass(eq=False, slots=True)
class Evaluation(Entry):
    """A program's run on `inputs`. `targets` has the nodes of some `outputs`, by position."""

    program: Program
    backend: str
    inputs: list[Any]
    sources: Sequence[Node | None]
    targets: dict[int, Node]
    outputs: Sequence[Any]
    run: Run | None  # until its pullback has used it up

    def ends(self) -> Ends:
        return self.sources, self.targets.values()

    def pull(self, walk: Outermost) -> None:
        seeds = {position: walk.take(node) for position, node in self.targets.items()}
        if any(d is not None for d in seeds.values()):
            run, self.run = self.run, None
            seeds = {position: seeds.get(position) for position in self.program.varying}
            found = transpose(
                walk.tape, self.program, self.backend, self.inputs, seeds, run, self.outputs
            )
            _send(walk, self.sources, found)

    def push(self, walk: Walk) -> None:
        moved = list(map(walk.peek, self.sources))
        if any(t is not None for t in moved):
            found = evaluate(walk.tape, self.program, self.backend, self.inputs, moved)
            for position, node in self.targets.items():
                walk.put(node, found[position])


@dataclass(eq=False, slots=True)
class Transposition(Entry):
    """The pullback of a program's run on `inputs`, from `seeds`, which are by output position.

    It is linear in the seeds, and is the gradient in the inputs of their product with the outputs.
    """

    program: Program
    backend: str
    inputs: list[Any]
    seeds: dict[int, Any]
    sources: Sequence[Node | None]
    seed_sources: dict[int, Node | None]
    targets: list[Node]

    def ends(self) -> Ends:
        return [*self.sources, *self.seed_sources.values()], self.targets

    def pull(self, walk: Outermost) -> None:
        moved = list(map(walk.take, self.targets))
        if all(d is None for d in moved):
            return
        if wanted := {
            i: node for i, node in self.seed_sources.items() if node and walk.wants(node)
        }:
            found = evaluate(walk.tape, self.program, self.backend, self.inputs, moved)
            _send(walk, list(wanted.values()), [found[position] for position in wanted])
        _send(walk, self.sources, self._curvature(walk, moved, {}))

    def push(self, walk: Walk) -> None:
        moved = list(map(walk.peek, self.sources))
        seeds = {
            i: t for i, node in self.seed_sources.items() if (t := walk.peek(node)) is not None
        }
        if any(t is not None for t in moved):
            found = self._curvature(walk, moved, seeds)
        elif seeds:
            found = transpose(walk.tape, self.program, self.backend, self.inputs, seeds)
        else:
            return
        for node, t in zip(self.targets, found, strict=True):
            walk.put(node, t)

    def _curvature(self, walk: Outermost, moved: list[Any], seeds: dict[int, Any]) -> list[Any]:
        """The change of this pullback as the inputs move, plus the pullback of `seeds`."""
        program = self.program
        with _typed_or_refused():
            beside = tangent_program(program, "all" if walk.tape else "primals")
        seeds = seeds | {tangent_position(program, i): d for i, d in self.seeds.items()}
        given = _with_tangents(walk.tape, program, self.inputs, moved)
        return transpose(walk.tape, beside, self.backend, given, seeds)[: len(program.active)]


def evaluate(
    tape: Tape | None, program: Program, backend: str, inputs: list[Any], moved: list[Any]
) -> dict[int, Any]:
    """The tangent of each varying output, given those of the active inputs."""
    given = _with_tangents(tape, program, inputs, moved)
    with _typed_or_refused():
        beside = tangent_program(program, "all" if tape else "none")
        run = tangents.run(beside, given, beside.varying, True, backend)
    places = {position: tangent_position(program, position) for position in program.varying}
    outputs = [trees.fresh(output) for output in run.outputs] if tape else run.outputs
    if tape:
        targets = {at: tape.activate(outputs[at]) for at in places.values() if at in beside.varying}
        held, sources = _held(tape, beside, given)
        tape.entries.append(Evaluation(beside, backend, held, sources, targets, outputs, None))
    return {position: outputs[at] for position, at in places.items()}


def transpose(
    tape: Tape | None,
    program: Program,
    backend: str,
    inputs: list[Any],
    seeds: dict[int, Any],
    run: Run | None = None,
    outputs: Sequence[Any] = (),
) -> list[Any]:
    """The cotangent of each active input. Any `run` is a forward pass that gave `outputs`."""
    seeds = {position: d for position, d in sorted(seeds.items()) if position in program.varying}
    yields = program.function.body.yields
    with _typed_or_refused():
        run = run or tangents.run(program, inputs, tuple(seeds), True, backend)
        outputs = outputs or run.outputs
        found = list(run.pull(*(typed_as(yields[i], d, outputs[i]) for i, d in seeds.items())))
    if tape:
        found = [Outermost().like(d, inputs[i]) for d, i in zip(found, program.active, strict=True)]
        found = list(map(trees.fresh, found))
        kept = {position: tape.hold(d) for position, d in seeds.items() if d is not None}
        nodes = {position: tape.node(seeds[position]) for position in kept}
        held, sources = _held(tape, program, inputs)
        targets = list(map(tape.activate, found))
        tape.entries.append(Transposition(program, backend, held, kept, sources, nodes, targets))
    return found


def _with_tangents(
    tape: Tape | None, program: Program, inputs: list[Any], moved: list[Any]
) -> list[Any]:
    """The inputs of the tangent program, which have the derivatives of what they are made from."""
    given = conformed(program, inputs, moved)
    for position, t in enumerate(moved if tape else (), len(inputs)):
        assert tape is not None
        if given[position] is not t and (source := tape.node(t)):
            given[position] = (
                trees.fresh(given[position])
                if np.isscalar(given[position])
                else layout.private_copy(given[position])
            )
            tape.entries.append(Sum(tape.activate(given[position]), [source]))
    return given


def _held(tape: Tape, program: Program, inputs: list[Any]) -> tuple[list[Any], list[Node | None]]:
    held = list(map(tape.hold, inputs))
    return held, [tape.node(inputs[position]) for position in program.active]


def _send(walk: Outermost, nodes: Sequence[Node | None], cotangents: Sequence[Any]) -> None:
    for node, d in zip(nodes, cotangents, strict=True):
        if node:
            walk.send(node, d)


@contextlib.contextmanager
def _typed_or_refused() -> Iterator[None]:
    """What a derivative needs of a program is checked before it runs, as far as that is known."""
    try:
        yield
    except (Untyped, Abandoned) as failure:
        reason = getattr(failure, "reason", "it met a singular point")
        raise UnsupportedError(
            f"a pullback that was compiled beforehand cannot be differentiated again: {reason}",
            "Call ad.pullback inside the function that is being differentiated.",
        ) from None
