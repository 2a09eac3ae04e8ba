"""Reshapes loops of independent passes, and their pullbacks, so that they can be vectorised.

What such a loop's pullback loads is data, or the cotangent of its own result, to which it never
adds before it has taken it. So its additions may be made in any order, unless it has temporaries.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Pack,
    Region,
    Value,
    calls,
    map_regions,
    operand_key,
    walk,
)
from adcompiler.ir.simplify import remove_dead_code
from adcompiler.ir.types import Scalar
from adcompiler.loops import instructions as ir
from adcompiler.loops.footprints import Unknown, Words
from adcompiler.loops.instructions import WORD, Freedom, bounds, dtype_of, instruction_of, word
from adcompiler.loops.numbers import Numbers
from adcompiler.ops.scalars import constant

_ON_TAPE = (ir.Pop, ir.Release, ir.Undo)


def vectorisable(forward: Function, pullback: Function) -> tuple[Function, Function]:
    innermost = {op.at.step for op in walk(forward.body.ops) if _is_innermost(op)}

    def saving(loop: Loop) -> list[Op]:
        if loop.at.step not in innermost:
            return [loop]
        out = Numbers(loop.at, ())
        loop = _pushed_as_columns(out, loop)
        return [*out.region.ops, loop]

    def pulling(loop: Loop) -> list[Op]:
        if constant(bounds(loop)[2]) == 1:  # it copies back what was overwritten
            return [loop]
        is_innermost = loop.at.step in innermost
        if not is_innermost and any(isinstance(op.function, _ON_TAPE) for op in calls([loop])):
            return [loop]
        out = Numbers(loop.at, ())
        ascending = word(0), out.words("add", bounds(loop)[0], 1), word(1)
        loop = replace(loop, source=Pack(range, ascending))
        if is_innermost:
            loop = _popped_as_columns(out, loop)
        if not is_innermost or not all(map(is_plain_call, loop.body.ops)):
            return [*out.region.ops, loop]
        loop, after = _with_running_sums(out, _merged(loop))
        return [*out.region.ops, loop, *after]

    return with_wide_columns(
        each_loop(forward, saving), remove_dead_code(each_loop(pullback, pulling))
    )


def with_wide_columns(forward: Function, pullback: Function) -> tuple[Function, Function]:
    """Give a nest one Reserve in place of one for each row, so that its rows need no order."""
    while True:
        loops = (
            {op.at.step: op for op in walk(f.body.ops) if _widened(op)} for f in (forward, pullback)
        )
        if not (steps := next(loops).keys() & next(loops).keys()):
            return forward, pullback
        forward, pullback = (
            each_loop(f, lambda loop: (loop.at.step in steps and _widened(loop)) or [loop])
            for f in (forward, pullback)
        )


def _widened(loop: Op) -> list[Op] | None:
    if not (isinstance(loop, Loop) and loop.unordered):
        return None
    on_tape = _of_kind(loop, (*_ON_TAPE, ir.Push, ir.Log, ir.Reserve))
    if len(on_tape) != 1 or (op := on_tape[0]) not in loop.body.ops:
        return None
    if not isinstance(op.function, (ir.Reserve, ir.Release)):
        return None
    out, is_forward = Words(loop), isinstance(op.function, ir.Reserve)
    count = _count(loop) if is_forward else out("add", bounds(loop)[0], 1)
    try:
        length = out.outside(op.args[0])
    except Unknown:
        return None
    whole = [Value(column.type, column.name) for column in op.results]
    out.emit(op.function, out("mul", count, length), into=whole)
    with out.inside() as rows:
        start = out.words("mul", loop.body.params[0], length)
        for column, own in zip(whole, op.results, strict=True):
            out.emit(ir.Offset(), column, start, into=[own])
    loop = _with_ops(loop, [*rows.ops, *(other for other in loop.body.ops if other is not op)])
    return [*out.region.ops, replace(loop, source=Pack(range, (word(0), count, word(1))))]


def each_loop(function: Function, change: Callable[[Loop], list[Op]]) -> Function:
    """Replace each loop of independent passes, the inner ones first."""

    def visit(region: Region) -> Region:
        ops: list[Op] = []
        for op in region.ops:
            op = map_regions(op, visit)
            ops += change(op) if isinstance(op, Loop) and op.unordered else [op]
        return Region(region.params, ops, region.yields)

    return replace(function, body=visit(function.body))


def _count(loop: Loop) -> Operand:
    """A loop of independent passes counts up from zero."""
    return bounds(loop)[1]


def _with_ops(loop: Loop, ops: Sequence[Op]) -> Loop:
    return replace(loop, body=replace(loop.body, ops=[*ops]))


def _of_kind(loop: Loop, kind: Any) -> list[Call]:
    return [op for op in calls(loop.body.ops) if isinstance(op.function, kind)]


def is_addressing(op: Op) -> bool:
    return isinstance(instruction_of(op), ir.Arithmetic) and op.results[0].type == WORD


# Saved values. With a column for each, no pass has to check that the tape has room.


def _is_innermost(op: Op) -> bool:
    if not isinstance(op, Loop) or not op.unordered:
        return False
    is_plain = all(isinstance(inner, Call) for inner in op.body.ops) and not _of_kind(op, ir.Log)
    return is_plain and all(
        isinstance(item.type, Scalar) for push in _of_kind(op, ir.Push) for item in push.args
    )


def _pushed_as_columns(out: Numbers, loop: Loop) -> Loop:
    if not _of_kind(loop, ir.Push):
        return loop
    *ops, push = calls(loop.body.ops)
    columns = [ir.new_pointer(dtype_of(item), "column", "column") for item in push.args]
    out.emit(ir.Reserve(), _count(loop), into=columns)
    with out.inside() as stores:
        for column, item in zip(columns, push.args, strict=True):
            out.emit(ir.Store(), column, loop.body.params[0], item)
    return _with_ops(loop, [*ops, *stores.ops])


def _popped_as_columns(out: Numbers, loop: Loop) -> Loop:
    if not _of_kind(loop, ir.Pop):
        return loop
    pop, *ops = cast(list[Call], loop.body.ops)
    columns = [ir.new_pointer(dtype_of(item), "column", "column") for item in pop.results]
    out.emit(ir.Release(), _count(loop), into=columns)
    with out.inside() as loads:
        for column, item in zip(columns, pop.results, strict=True):
            out.emit(ir.Load(), column, loop.body.params[0], into=[item])
    return _with_ops(loop, [*loads.ops, *ops])


# Additions to cotangents


def is_plain_call(op: Op) -> bool:
    """A temporary within the loop has a cotangent that is read after it was added to."""
    return isinstance(op, Call) and not isinstance(op.function, ir.Allocate)


def _merged(loop: Loop) -> Loop:
    """One addition for each element, after all else."""
    out, every = Numbers(loop.at, ()), _of_kind(loop, ir.Accumulate)
    out.region.ops = [op for op in loop.body.ops if op not in every]
    out.freedom = Freedom.CONTRACT
    additions: dict[Any, Call] = {}
    for op in every:
        place = op.args[0], operand_key(op.args[1])
        if earlier := additions.get(place):
            out.at, kind = op.at, Scalar(dtype_of(op.args[0]))
            op = replace(op, args=(*op.args[:2], out.op(np.add, kind, earlier.args[2], op.args[2])))
        additions[place] = op
    return _with_ops(loop, [*out.region.ops, *additions.values()])


def _with_running_sums(out: Numbers, loop: Loop) -> tuple[Loop, list[Op]]:
    """Sum in a variable what every pass adds to one element, as of a broadcast operand.

    Returns the loop, and what follows it.
    """
    varying, last = set[Operand](loop.body.params), Region()
    results, inits, out.freedom = [*loop.results], [*loop.inits], Freedom.REORDER
    before = out.region
    with out.inside(Region([*loop.body.params], [], [*loop.body.yields])) as body:
        for op in calls(loop.body.ops):
            if isinstance(op.function, ir.Accumulate) and varying.isdisjoint(op.args[:2]):
                kind = Scalar(np.result_type(dtype := dtype_of(op.args[0]), np.float64))
                body.params.append(so_far := Value(kind, "total"))
                body.yields.append(out.op(np.add, kind, so_far, op.args[2]))
                results.append(Value(kind, "total"))
                inits.append(Const(kind.dtype.type(0)))
                with out.inside(last):
                    out.emit(ir.Accumulate(), *op.args[:2], out.cast(results[-1], dtype))
            elif is_addressing(op) and varying.isdisjoint(op.args):
                before.ops.append(op)
            else:
                body.ops.append(op)
                varying.update(op.results)
    loop = replace(loop, results=results, inits=inits, body=body)
    # The element need not exist if the loop is empty.
    return loop, [If([], out.words("gt", _count(loop), 0), last, Region(), loop.at)] * bool(
        last.ops
    )
