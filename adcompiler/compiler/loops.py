"""A loop of a function on the general path, which runs as typed code where that pays."""

from __future__ import annotations

from typing import Any

import numpy as np

from adcompiler.compiler import recorded
from adcompiler.compiler.options import Options
from adcompiler.compiler.programs import Variants
from adcompiler.ir.nodes import Call, Function, Loop, Op, regions
from adcompiler.runtime.general.tape import Tape
from adcompiler.transform.specialise import specialise_loop

_FEWEST_ITERATIONS = 8
_ASSUMED_WHILE_ITERATIONS = 64
# Typed code copies the arrays that it writes, and makes cotangents of the size of its inputs. One
# iteration on the general path takes about as long as copying this many elements.
_ELEMENTS_PER_ITERATION = 4000


class OfferedLoop:
    def __init__(self, function: Function) -> None:
        self.function, self.variants = function, Variants(returns_written=True)
        self.depth = _depth(function.body.ops)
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
        iterations = self._iterations(args)
        if iterations < _FEWEST_ITERATIONS:
            return None
        selected = self.variants.select(
            args, tape.node, options, lambda world: specialise_loop(world, self.function, args)
        )
        if selected is None:
            return None
        program, inputs, _ = selected
        copied = program.arrays if tape.private else {*program.written, *program.active}
        if sum(np.size(inputs[i]) for i in copied) > iterations * _ELEMENTS_PER_ITERATION:
            return None
        done = recorded.record(tape, *selected, options.backend)
        return done and done[0]

    def _iterations(self, args: tuple[Any, ...]) -> int:
        """A guess, which takes inner loops to be as long as this one."""
        source = None if self.source is None else args[self.source]
        if self.is_while:
            count = _ASSUMED_WHILE_ITERATIONS
        elif type(source) is range or (isinstance(source, np.ndarray) and source.ndim):
            count = len(source[: 1 << 40])
        else:
            return 0
        return int(count * max(count, _FEWEST_ITERATIONS) ** (self.depth - 1))


def _depth(ops: list[Op]) -> int:
    inner = (isinstance(op, Loop) + _depth(part.ops) for op in ops for part in regions(op))
    return max(inner, default=0)
