"""Reshapes loops of independent passes, and their pullbacks, so that they can be vectorised.

What such a loop's pullback loads is data, or the cotangent of its own result, to which it never
adds before it has taken it. So its additions may be made in any order, unless it has temporaries.
"""

from __future__ import annotations

import collections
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
    substitute,
    walk,
)
from adcompiler.ir.simplify import remove_dead_code
from adcompiler.ir.types import Pointer, Scalar
from adcompiler.loops import instructions as ir
from adcompiler.loops.footprints import Unknown, Words
from adcompiler.loops.instructions import WORD, Freedom, bounds, dtype_of, instruction_of, word
from adcompiler.loops.numbers import Numbers

_ON_TAPE = (ir.Pop, ir.Release, ir.Undo)
_DEAR = ("div", "sqrt")


def vectorisable(forward: Function, pullback: Function) -> tuple[Function, Function]:
    innermost = {op.at.step for op in walk(forward.body.ops) if _is_innermost(op)}

    def saving(loop: Loop) -> list[Op]:
        if loop.at.step not in innermost:
            return [loop]
        out = Numbers(loop.at, ())
        loop = _pushed_as_columns(out, _logged_as_runs(out, loop))
        return [*out.region.ops, loop]

    def pulling(loop: Loop) -> list[Op]:
        is_innermost = loop.at.step in innermost
        if not is_innermost and any(isinstance(op.function, _ON_TAPE) for op in calls([loop])):
            return [loop]
        out = Numbers(loop.at, ())
        ascending = word(0), out.words("add", bounds(loop)[0], 1), word(1)
        loop = replace(loop, source=Pack(range, ascending))
        if is_innermost:
            loop = _undone_as_runs(out, _popped_as_columns(out, loop))
        if not is_innermost or not all(map(_is_flat, loop.body.ops)):
            return [*out.region.ops, loop]
        loop, after = _with_running_sums(out, _merged(loop))
        return [*out.region.ops, *_distributed(loop), *after]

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
    return all(isinstance(inner, Call) for inner in op.body.ops) and all(
        isinstance(item.type, Scalar) for push in _of_kind(op, ir.Push) for item in push.args
    )


def _logged_as_runs(out: Numbers, loop: Loop) -> Loop:
    """Such a loop writes at offsets that are evenly spaced, so the first two give them all."""
    made = {op.result: op for op in calls(loop.body.ops) if op.results}

    def at_turn(operand: Operand, turn: int) -> Operand:
        if operand is loop.body.params[0]:
            return word(turn)
        if not isinstance(operand, Value) or operand not in made:
            return operand
        op = made[operand]
        assert op.function.name in ("add", "sub", "mul")
        return out.value(op.function, WORD, *(at_turn(arg, turn) for arg in op.args))

    for log in (logs := _of_kind(loop, ir.Log)):
        (pointer, index), count = log.args, _count(loop)
        start = out.value(ir.Offset(), pointer.type, pointer, first := at_turn(index, 0))
        stride = out.words("sub", at_turn(index, 1), first)
        out.emit(ir.Reserve(), count, into=[column := ir.new_pointer(dtype_of(start), "column")])
        _copy(out, count, (column, word(1)), (start, stride))
        out.emit(ir.Push(), start, stride)
    return _with_ops(loop, [op for op in loop.body.ops if op not in logs])


def _undone_as_runs(out: Numbers, loop: Loop) -> Loop:
    for undo in (undos := _of_kind(loop, ir.Undo)):
        kind: Pointer = undo.function.pointer
        out.emit(ir.Pop(), into=[start := Value(kind), stride := Value(WORD)])
        out.emit(ir.Release(), _count(loop), into=[column := ir.new_pointer(kind.dtype, "column")])
        _copy(out, _count(loop), (start, stride), (column, word(1)))
    return _with_ops(loop, [op for op in loop.body.ops if op not in undos])


def _copy(out: Numbers, count: Operand, target: tuple[Any, Any], source: tuple[Any, Any]) -> None:
    """Each side is a pointer and a stride."""

    def move(k: Value) -> None:
        value = out.load(source[0], out.words("mul", k, source[1]))
        out.emit(ir.Store(), target[0], out.words("mul", k, target[1]), value)

    out.each(count, move)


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


def _is_flat(op: Op) -> bool:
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


def _distributed(loop: Loop) -> list[Loop]:
    """Several loops, none of which adds to one shadow twice, as a stencil's pullback would.

    In one loop, each pass would wait for the stores of the one before.
    """
    additions, takes = _of_kind(loop, ir.Accumulate), _of_kind(loop, ir.Store)
    rest = [op for op in calls(loop.body.ops) if op not in additions]
    # Where a write may have read its own target, those additions must follow the taking.
    taken = {op.args[0] for op in takes if not op.at.is_first_write}
    rounds: dict[int, list[Call]] = collections.defaultdict(list)
    counts = collections.Counter[Operand]()
    for op in additions:
        if op.args[0] not in taken:
            rounds[counts[op.args[0]]].append(op)
            counts[op.args[0]] += 1
    if len(rounds) < 2 or not all(map(_is_cheap, rest)):
        return [loop]
    peeking, (first, *others) = [op for op in rest if op not in takes], rounds.values()
    late = [op for op in additions if op.args[0] in taken]
    earlier = (_renewed(_with_ops(loop, [*peeking, *each])) for each in others)
    return [*earlier, _with_ops(loop, [*rest, *first, *late])]


def _is_cheap(op: Call) -> bool:
    if isinstance(op.function, ir.Arithmetic):
        return op.function.name not in _DEAR
    return isinstance(op.function, (ir.Load, ir.Store))


def _renewed(loop: Loop) -> Loop:
    """A copy of a loop of calls, with values of its own."""
    body = loop.body
    defined = [*loop.results, *body.params, *(result for op in body.ops for result in op.results)]
    new = {value: Value(value.type, value.name) for value in defined}
    copy = substitute(body, new)
    ops: list[Op] = [replace(op, results=[new[r] for r in op.results]) for op in calls(copy.ops)]
    body = Region([new[param] for param in body.params], ops, copy.yields)
    return replace(loop, results=[new[result] for result in loop.results], body=body)
