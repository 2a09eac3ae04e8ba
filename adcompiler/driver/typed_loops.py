"""A loop of a function on the general path, which runs as typed code where that pays."""

from __future__ import annotations

from typing import Any

import numpy as np

from adcompiler.driver import program_on_tape
from adcompiler.driver.options import Options
from adcompiler.driver.programs import Variants
from adcompiler.ir.nodes import Call, Function, Loop, Op, regions
from adcompiler.runtime.device import is_array
from adcompiler.tape.core import Tape
from adcompiler.tape.journal import open_journal
from adcompiler.typed.specialise import Typed, specialise_loop
from adcompiler.typed.specialise.outside import World

_FEWEST_ITERATIONS = 8
_ASSUMED_WHILE_ITERATIONS = 64
# Typed code copies the arrays that it writes, and makes cotangents of the size of its inputs. One
# iteration on the general path takes about as long as copying this many elements.
_ELEMENTS_PER_ITERATION = 4000
_ITEMS_PER_ITERATION = 50  # of a list or a dict, which the guard turns into arrays
_DEVICE_SPEED = 1000  # a guess at how many times more that is on the device


class TypedLoop:
    """`function` ends with the loop, and returns its results."""

    def __init__(self, function: Function) -> None:
        self.function, self.variants = function, Variants(returns_written=True)
        self.depth, self.fewest = _depth(function.body.ops), _FEWEST_ITERATIONS

    def run_counted(self, tape: Tape, args: tuple[Any, ...], options: Options, count: int) -> Any:
        """The results of `count` iterations, or None if they are left to the general path."""
        # A guess, which takes inner loops to be as long as this one.
        iterations = count * max(count, _FEWEST_ITERATIONS) ** (self.depth - 1)
        if iterations < self.fewest:
            return None
        journal = open_journal(tape)
        if journal and journal.is_replay:
            # The tiers round differently, so a replay takes that of the first run.
            tier = journal.read(self)
            return tier and self._attempt(tape, args, options._replace(backend=tier), iterations)[0]
        if journal:
            position = len(journal.records)
            journal.write(self, None)
        done, tier = self._attempt(tape, args, options, iterations)
        if journal:
            journal.inexact += tier == "auto"
            journal.amend(position, tier)
        return done

    def _attempt(
        self, tape: Tape, args: tuple[Any, ...], options: Options, iterations: int
    ) -> tuple[Any, str | None]:
        """The results, and the back end that gave them: "auto" where that is not known."""

        def specialise(world: World) -> Typed:
            try:
                return specialise_loop(world, self.function, args)
            finally:
                self.fewest = max(
                    self.fewest, sum(world.flattened.values()) // _ITEMS_PER_ITERATION
                )

        selected = self.variants.select(args, tape.node, options, specialise)
        if selected is None:
            return None, None
        program, inputs, _ = selected
        copied = program.arrays if tape.private else {*program.written, *program.active}
        speed = _DEVICE_SPEED if program.on_device else 1
        if sum(np.size(inputs[i]) for i in copied) > iterations * speed * _ELEMENTS_PER_ITERATION:
            return None, None
        tier, was_due = options.backend, program.meter.remaining() < 0
        done = program_on_tape.record(tape, *selected, tier)
        if tier == "auto" and not tape.depth and was_due == (program.meter.remaining() < 0):
            tier = "native" if was_due else "numpy"
        return (done[0], tier) if done else (None, None)


class OfferedLoop(TypedLoop):
    """A whole loop, after the calls in its header."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        *header, loop = function.body.ops
        assert isinstance(loop, Loop)
        source = loop.source
        for op in reversed(header):
            if isinstance(op, Call) and source in op.results and op.args:
                source = op.args[0]
        self.is_while = loop.source is None
        params = function.body.params
        self.source = params.index(source) if source in params else None

    def run(self, tape: Tape, args: tuple[Any, ...], options: Options) -> Any:
        source = None if self.source is None else args[self.source]
        if self.is_while:
            return self.run_counted(tape, args, options, _ASSUMED_WHILE_ITERATIONS)
        if type(source) is range or (is_array(source) and source.ndim):
            return self.run_counted(tape, args, options, len(source[: 1 << 40]))
        return None


def _depth(ops: list[Op]) -> int:
    inner = (isinstance(op, Loop) + _depth(part.ops) for op in ops for part in regions(op))
    return max(inner, default=0)
