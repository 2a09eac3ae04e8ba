"""The two entries that typed programs put on a tape: a run, and the pullback of a run.

The derivative of either, in either mode, is again one of the two, on a tangent program. So
derivatives of any order run as typed code.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from adcompiler.driver import tangent_programs
from adcompiler.driver.ir_interpreter import followed_tangents
from adcompiler.driver.programs import Program
from adcompiler.driver.running import Run
from adcompiler.driver.tangent_programs import (
    Positions,
    conformed,
    restricted,
    tangent_positions,
    tangent_program,
    typed_as,
)
from adcompiler.runtime.speculation import Abandoned
from adcompiler.structures import trees
from adcompiler.tape.core import Tape, tape_of
from adcompiler.tape.entries import Ends, Entry, Sum
from adcompiler.tape.memory import Node
from adcompiler.tape.walks import OUTERMOST, Outermost, Walk

Values = dict[int, Any]  # by position among a program's inputs, or among its outputs
Nodes = dict[int, Node | None]


@dataclass(eq=False, slots=True)
class Given:
    """A program with its inputs. Each method records what it does on `tape`, if there is one."""

    program: Program
    backend: str
    inputs: list[Any]
    # Where the program was not checked for tangents before it ran, what makes a tape to follow it.
    new_tape: Callable[[], Tape] | None = None

    def with_tangents(self, tape: Tape | None, moved: Values) -> Given:
        """The tangent program, for the tangents of some of the active inputs."""
        inputs = conformed(self.program, self.inputs, moved)
        for position, t in enumerate(moved.values(), len(self.inputs)):
            if tape and inputs[position] is not t and (source := tape.node(t)):
                inputs[position] = trees.fresh(inputs[position])
                tape.entries.append(Sum(tape.activate(inputs[position]), [source]))
        return Given(tangent_program(self.program, list(moved)), self.backend, inputs)

    def tangents(self, tape: Tape | None, moved: Values) -> Values:
        """The tangents of the outputs that change with the inputs in `moved`."""
        if self.new_tape:
            if checked := tangent_programs.for_order(
                self.program, 1, 1 + (tape.depth + 1 if tape else 0)
            ):
                with contextlib.suppress(Abandoned):
                    return Given(checked, self.backend, self.inputs).tangents(tape, moved)
            function = self.program.function
            return followed_tangents(tape, self.new_tape(), function, self.inputs, moved)
        beside, places = self.with_tangents(tape, moved), tangent_positions(self.program, [*moved])
        outputs = beside.run(()).outputs
        found = {position: outputs[place] for position, place in places.items()}
        if tape:
            found = {position: trees.fresh(t) for position, t in found.items()}
            targets = {places[position]: tape.activate(t) for position, t in found.items()}
            sources = beside.sources(tape)
            tape.entries.append(Evaluation(beside.held(tape), sources, targets, None))
        return found

    def cotangents(
        self, tape: Tape | None, seeds: Values, wanted: Positions, run: Run | None = None
    ) -> Values:
        """The cotangents of the `wanted` inputs. Any `run` is a forward pass for those."""
        program = restricted(self.program, wanted)
        seeds = {i: seeds[i] for i in program.varying if seeds.get(i) is not None}
        if not seeds or not wanted:
            return {}
        run = run or self.run(wanted)
        yields, outputs = program.function.body.yields, run.outputs
        given = [
            typed_as(yields[i], seeds.get(i), outputs[i], program.on_device)
            for i in program.varying
        ]
        found = dict(zip(wanted, run.pull(*given), strict=True))
        if tape:
            found = {i: trees.fresh(OUTERMOST.like(d, self.inputs[i])) for i, d in found.items()}
            sources = self.sources(tape), {i: tape.node(d) for i, d in seeds.items()}
            kept = {position: tape.hold(d) for position, d in seeds.items()}
            targets = {position: tape.activate(d) for position, d in found.items()}
            tape.entries.append(Transposition(self.held(tape), kept, *sources, targets))
        return found

    def run(self, active: Positions) -> Run:
        program = restricted(self.program, active)
        return tangent_programs.run(program, self.inputs, program.varying, True, self.backend)

    def sources(self, tape: Tape) -> Nodes:
        return {position: tape.node(self.inputs[position]) for position in self.program.active}

    def held(self, tape: Tape) -> Given:
        return replace(self, inputs=list(map(tape.hold, self.inputs)))


@dataclass(eq=False, slots=True)
class Evaluation(Entry):
    given: Given
    sources: Nodes
    targets: dict[int, Node]
    run: Run | None  # until a pullback has used it up

    def ends(self) -> Ends:
        return self.sources.values(), self.targets.values()

    def pull(self, walk: Outermost) -> None:
        seeds = {position: walk.take(node) for position, node in self.targets.items()}
        wanted, run = _wanted(walk, self.sources), None
        if len(wanted) == len(self.sources) and any(d is not None for d in seeds.values()):
            run, self.run = self.run, None
        _send(walk, wanted, self.given.cotangents(tape_of(walk), seeds, list(wanted), run))

    def push(self, walk: Walk) -> None:
        if moved := _moved(walk, self.sources):
            _put(walk, self.targets, self.given.tangents(tape_of(walk), moved))


@dataclass(eq=False, slots=True)
class Transposition(Entry):
    """It is linear in `seeds`, and is the gradient of their product with the outputs."""

    given: Given
    seeds: Values
    sources: Nodes
    seed_sources: Nodes
    targets: dict[int, Node]

    def ends(self) -> Ends:
        return [*self.sources.values(), *self.seed_sources.values()], self.targets.values()

    def pull(self, walk: Outermost) -> None:
        moved = {position: walk.take(node) for position, node in self.targets.items()}
        if all(d is None for d in moved.values()):
            return
        if wanted := _wanted(walk, self.seed_sources):
            _send(walk, wanted, self.given.tangents(tape_of(walk), moved))
        if wanted := _wanted(walk, self.sources):
            _send(walk, wanted, self._curvature(walk, moved, {}, list(wanted)))

    def push(self, walk: Walk) -> None:
        seeds, wanted = _moved(walk, self.seed_sources), list(self.targets)
        if moved := _moved(walk, self.sources):
            _put(walk, self.targets, self._curvature(walk, moved, seeds, wanted))
        else:
            _put(walk, self.targets, self.given.cotangents(tape_of(walk), seeds, wanted))

    def _curvature(
        self, walk: Outermost, moved: Values, seeds: Values, wanted: Positions
    ) -> Values:
        """The change of this pullback as the inputs move, plus the pullback of `seeds`."""
        beside = self.given.with_tangents(tape_of(walk), moved)
        places = tangent_positions(self.given.program, list(moved))
        own = {places[position]: d for position, d in self.seeds.items() if position in places}
        return beside.cotangents(tape_of(walk), seeds | own, wanted)


def _wanted(walk: Outermost, nodes: Nodes) -> dict[int, Node]:
    return {position: node for position, node in nodes.items() if node and walk.wants(node)}


def _moved(walk: Walk, nodes: Nodes) -> Values:
    """The tangent of each node that any seed could reach, so that all seeds share one program."""
    moved = {position: walk.peek(node) for position, node in _wanted(walk, nodes).items()}
    return moved if any(t is not None for t in moved.values()) else {}


def _send(walk: Outermost, nodes: dict[int, Node], cotangents: Values) -> None:
    for position in sorted(nodes.keys() & cotangents.keys()):
        if cotangents[position] is not None:
            walk.send(nodes[position], cotangents[position])


def _put(walk: Walk, nodes: dict[int, Node], moved: Values) -> None:
    for position, node in nodes.items():
        walk.put(node, moved.get(position))
