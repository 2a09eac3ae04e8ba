"""Reshapes the pullbacks of array operations' loops so that LLVM can vectorise them."""

from __future__ import annotations

import collections
import operator
from dataclasses import replace

from adcompiler.ir.nodes import (
    Call,
    Effect,
    Function,
    Loop,
    Op,
    Operand,
    Pack,
    Region,
    Value,
    calls,
    map_regions,
    substitute,
    values_in,
)
from adcompiler.ir.types import is_inexact
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.support import add_into
from adcompiler.transform.simplify import remove_dead_code

_READS_TAPE = (list.pop, Buffer.undo)
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.neg, operator.getitem, getattr)


def vectorisable(pullback: Function) -> Function:
    def visit(region: Region) -> Region:
        ops: list[Op] = []
        for op in region.ops:
            op = map_regions(op, visit)
            free = isinstance(op, Loop) and op.unordered
            if free and not any(call.function in _READS_TAPE for call in calls([op])):
                assert isinstance(op, Loop) and isinstance(op.source, Pack)
                ops += _distributed(replace(op, source=op.source.items[0]))
            else:
                ops.append(op)
        return Region(region.params, ops, region.yields)

    return remove_dead_code(replace(pullback, body=visit(pullback.body)))


def _distributed(loop: Loop) -> list[Loop]:
    """A loop for each addition, where several go to one shadow, as in a stencil's pullback.

    Together, each iteration would wait for the stores of the one before.
    """
    body = [op for op in loop.body.ops if isinstance(op, Call)]
    additions = [op for op in body if op.function is add_into]
    rest = [op for op in body if op.function is not add_into]
    buffers: dict[Operand, Operand] = {
        op.result: op.args[0] for op in rest if op.function is getattr
    }
    targets = collections.Counter(buffers.get(op.args[0], op.args[0]) for op in additions)
    if loop.results or len(body) < len(loop.body.ops) or max(targets.values(), default=0) < 2:
        return [loop]
    cheap = (op.function in _ARITHMETIC or not is_inexact(op.result.type) for op in rest)
    if any(op.effect is not Effect.NONE for op in rest) or not all(cheap):
        return [loop]
    # What such a loop loads is data, or the cotangent of its own result, to which it never adds.
    return [replace(loop, body=_renewed(Region(loop.body.params, [*rest, op]))) for op in additions]


def _renewed(region: Region) -> Region:
    """A copy of a region of calls, with values of its own."""
    defined = [*region.params, *(result for op in region.ops for result in op.results)]
    new = {value: Value(value.type, value.name) for value in values_in(defined)}
    copy = substitute(region, new)
    ops: list[Op] = [replace(op, results=[new[r] for r in op.results]) for op in calls(copy.ops)]
    return Region([new[param] for param in region.params], ops)
