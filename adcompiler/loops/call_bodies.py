"""Prepares a pair to run as one pass of a loop, and finds whether any thread could run that."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    If,
    Loop,
    Op,
    Operand,
    Region,
    Value,
    calls,
    definitions,
    map_operand,
    map_operands,
    map_regions,
)
from adcompiler.ir.types import Pointer
from adcompiler.loops import instructions as ir
from adcompiler.loops.footprints import FOLDED, cost_of, is_product
from adcompiler.loops.instructions import WORD, bounds, dtype_of
from adcompiler.loops.pair import Pair
from adcompiler.loops.pieces import needs_nothing
from adcompiler.ops.scalars import constant
from adcompiler.runtime.threads import UNTHREADED_PRODUCT

_FOLDED: dict[str, Any] = FOLDED | {"abs": abs, "floordiv": operator.floordiv}
_MOST_COST = 10_000_000  # of a call that does not look out for signals
_MOST_STACK_BYTES = 1 << 18
_RECORD_BYTES, _PADDING = 16, 64  # at most, of a number on the tape, and after a column


def as_one_call(pair: Pair, index: Value, seeds: Sequence[float]) -> tuple[Region, Region]:
    """What the forward pass kept goes straight to the pullback, and only loops keep new memory.

    The `index` is known to lie within each array that it indexes.
    """
    forward, pullback = pair.forward.body, pair.pullback.body
    _with_one_tape(forward, pullback)
    known: dict[Value, Operand] = {
        param: Const(np.float64(seed)) for param, seed in zip(pullback.params, seeds, strict=True)
    }

    def read(value: Value) -> Operand:
        return known.get(value, value)

    def visit(region: Region, is_repeated: bool) -> Region:
        ops: list[Op] = []
        for op in region.ops:
            op = map_operands(op, read)
            if not isinstance(op, Call):
                repeats = is_repeated or isinstance(op, Loop)
                op = map_regions(op, functools.partial(visit, is_repeated=repeats))
            elif (found := _known(op, index)) is not None:
                known[op.result] = found
                continue
            elif isinstance(op.function, ir.Allocate) and not is_repeated:
                op = replace(op, callee=Const(replace(op.function, lasts=False)))
            ops.append(op)
        return Region(region.params, ops, [map_operand(item, read) for item in region.yields])

    forward = visit(forward, False)
    push, pop = (
        next(op for op in ops if isinstance(op, Call) and isinstance(op.function, kind))
        for ops, kind in ((forward.ops[::-1], ir.Push), (pullback.ops, ir.Pop))
    )
    known.update(zip(pop.results, push.args, strict=True))
    forward.ops.remove(push)
    rest = [op for op in pullback.ops if op is not pop]
    return forward, visit(replace(pullback, ops=rest), False)


def _with_one_tape(forward: Region, pullback: Region) -> None:
    """In one function, a back end must know that what the pullback loads is what was saved."""
    for value in definitions(ops := [*forward.ops, *pullback.ops]):
        if isinstance(value.type, Pointer) and value.type.memory.startswith("column"):
            value.type = replace(value.type, memory="tape")
    saved = {v.type for op in calls(ops) if type(op.function) is ir.Push for v in op.args}
    taken = {v.type for op in calls(ops) if type(op.function) is ir.Pop for v in op.results}
    assert not any(isinstance(kind, Pointer) for kind in taken - saved)


def _known(op: Call, index: Value) -> Operand | None:
    if isinstance(op.function, (ir.Callback, ir.Draw)):
        raise Declined("a batch that calls Python is not one kernel")
    name = op.function.name if isinstance(op.function, ir.Arithmetic) else None
    if name in ("wrap", "within") and op.args[0] is index:
        return index if name == "wrap" else Const(np.True_)
    given = [*map(constant, op.args)]
    if name in _FOLDED and op.result.type == WORD and None not in given:
        found = None if name == "floordiv" and not given[1] else _FOLDED[name](*map(int, given))
        return ir.word(found) if found is not None and abs(found) < 1 << 62 else None
    return None


class _Unbounded(Exception):
    """A call needs its workspace, or may run for long."""


def bounds_of_call(ops: list[Op]) -> tuple[int | None, int]:
    """Its cost, and the most bytes that it saves. None, unless a stack is all that it needs."""
    try:
        cost, tape, stack = _needs(ops)
    except _Unbounded:
        return None, 0
    return (cost, tape) if cost <= _MOST_COST and tape + stack <= _MOST_STACK_BYTES else (None, 0)


def _needs(ops: list[Op]) -> tuple[int, int, int]:
    """The cost, and the bytes on the tape and of temporaries."""
    needs = [(0, 0, 0)]
    for op in ops:
        if isinstance(op, Loop):
            if op.source is None:
                raise _Unbounded
            passes, (cost, tape, stack) = len(range(*map(_fixed, bounds(op)))), _needs(op.body.ops)
            needs.append((passes * cost, passes * tape, stack))
        elif isinstance(op, If):
            needs += [_needs(op.then.ops), _needs(op.orelse.ops)]
        elif isinstance(op, Call):
            needs.append(_of_call(op))
    cost, tape, stack = map(sum, zip(*needs, strict=True))
    return cost, tape, stack


def _of_call(op: Call) -> tuple[int, int, int]:
    match op.function:
        case ir.Allocate(lasts=False) if 0 <= _fixed(op.args[0]) <= ir.LARGEST_IN_PIECE:
            return 0, 0, _fixed(op.args[0]) * dtype_of(op.result).itemsize
        case ir.Reserve():
            return 0, len(op.results) * (_RECORD_BYTES * _fixed(op.args[0]) + _PADDING), 0
        case ir.Push() | ir.Log():
            return len(op.args), _RECORD_BYTES * len(op.args), 0
        case ir.Pop() | ir.Release() | ir.Undo():
            return len(op.results), 0, 0
    if is_product(op):
        rows, inner, columns = map(_fixed, op.args[4:7])
        if (work := rows * inner * columns) <= UNTHREADED_PRODUCT:
            return work // 2, 0, 0
    elif needs_nothing(op):
        return cost_of(op), 0, 0
    raise _Unbounded


def _fixed(operand: Operand) -> int:
    if not isinstance(operand, Const):
        raise _Unbounded
    return int(operand.value)
