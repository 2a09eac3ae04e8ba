"""Reshapes the loops of array operations, and their pullbacks, so that LLVM can vectorise them.

What such a loop's pullback loads is data, or the cotangent of its own result, to which it never
adds before it has taken it. So its additions may be made in any order, unless it has temporaries.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from adcompiler.ir.builder import Builder
from adcompiler.ir.nodes import (
    Call,
    Const,
    Effect,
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
    values_in,
    walk,
)
from adcompiler.ir.types import BOOL, INT, Array, Scalar, is_inexact
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.support import add_into, chain, take_cotangent
from adcompiler.transform.simplify import remove_dead_code

_ADDRESSING = (operator.add, operator.sub, operator.mul, getattr)
_ARITHMETIC = (*_ADDRESSING, operator.neg, operator.getitem, np.square, np.where, abs, chain)


def reserve(count: int) -> Any:
    """Put on the tape a column of `count` elements for each result."""
    raise NotImplementedError("compiled as an intrinsic")


def release(count: int) -> Any:
    """Take those columns off the tape."""
    raise NotImplementedError("compiled as an intrinsic")


def log_run(buffer: Buffer, first: int, stride: int, count: int) -> None:
    """Note the elements that a loop is about to overwrite."""
    raise NotImplementedError("compiled as an intrinsic")


def undo_run(buffer: Buffer) -> None:
    raise NotImplementedError("compiled as an intrinsic")


_ON_TAPE = (list.append, list.pop, Buffer.write, Buffer.undo, reserve, release, log_run, undo_run)
_TAKES = (Buffer.take, take_cotangent)


def vectorisable(forward: Function, pullback: Function) -> tuple[Function, Function]:
    innermost = {op.at.step for op in walk(forward.body.ops) if _is_innermost(op)}

    def saving(loop: Loop) -> list[Op]:
        if loop.at.step not in innermost:
            return [loop]
        logs, loop = _logged_as_runs(loop)
        return [*logs, *_pushed_as_columns(loop)]

    def pulling(loop: Loop) -> list[Op]:
        assert isinstance(loop.source, Pack)
        ascending = replace(loop, source=loop.source.items[0])
        if loop.at.step not in innermost:
            return [loop if any(op.function in _ON_TAPE for op in calls([loop])) else ascending]
        before, ascending = _popped_as_columns(ascending)
        undos = [op for op in calls([ascending]) if op.function is Buffer.undo]
        before += (replace(op, callee=Const(undo_run)) for op in undos)
        ascending = _with_ops(ascending, [op for op in ascending.body.ops if op not in undos])
        if not all(map(_is_flat, loop.body.ops)):
            return [*before, ascending]
        hoisted, summing, after = _with_running_sums(_merged(ascending))
        return [*before, *hoisted, *_distributed(summing), *after]

    return _each_loop(forward, saving), remove_dead_code(_each_loop(pullback, pulling))


def _each_loop(function: Function, change: Callable[[Loop], list[Op]]) -> Function:
    def visit(region: Region) -> Region:
        ops: list[Op] = []
        for op in region.ops:
            op = map_regions(op, visit)
            ops += change(op) if isinstance(op, Loop) and op.unordered else [op]
        return Region(region.params, ops, region.yields)

    return replace(function, body=visit(function.body))


def _count(loop: Loop) -> Operand:
    """An unordered loop counts up from zero."""
    assert isinstance(loop.source, Pack)
    return loop.source.items[1]


def _with_ops(loop: Loop, ops: list[Any]) -> Loop:
    return replace(loop, body=replace(loop.body, ops=ops))


# Saved values. With a column for each, no iteration has to check that the tape has room.


def _is_innermost(op: Op) -> bool:
    if not isinstance(op, Loop) or not op.unordered:
        return False
    pushes = (call for call in calls(op.body.ops) if call.function is list.append)
    return all(isinstance(inner, Call) for inner in op.body.ops) and all(
        isinstance(item.type, Scalar) for push in pushes for item in _pushed(push)
    )


def _logged_as_runs(loop: Loop) -> tuple[list[Op], Loop]:
    """Such a loop writes at offsets that are evenly spaced, so the first two give them all."""
    out, ops = Builder(loop.at), list[Op]()
    made = {op.result: op for op in calls(loop.body.ops) if op.results}

    def at_turn(operand: Operand, turn: int) -> Operand:
        if operand is loop.body.params[0]:
            return Const(turn)
        if not isinstance(operand, Value) or operand not in made:
            return operand
        op = made[operand]
        assert op.function in _ADDRESSING
        return out.call(op.callee, *(at_turn(arg, turn) for arg in op.args), kind=INT)

    for op in calls(loop.body.ops):
        if op.function is Buffer.write:
            buffer, first, second = op.args[0], at_turn(op.args[1], 0), at_turn(op.args[1], 1)
            stride = out.call(operator.sub, second, first, kind=INT)
            out.do(log_run, buffer, first, stride, _count(loop))
            data = _pointer(buffer)
            ops.append(
                Call([data], Const(getattr), (buffer, Const("data")), {}, op.at, Effect.NONE)
            )
            op = replace(op, callee=Const(operator.setitem), args=(data, *op.args[1:]))
        ops.append(op)
    return out.region.ops, _with_ops(loop, ops)


def _pushed(push: Call) -> tuple[Operand, ...]:
    return push.args[1].items if isinstance(push.args[1], Pack) else push.args[1:]


def _pointer(like: Any) -> Value:
    """A new value for flat memory, whose elements have the dtype of `like`."""
    return Value(Array(like.type.dtype, 1), "column")


def _pushed_as_columns(loop: Loop) -> list[Op]:
    if not any(op.function is list.append for op in calls([loop])):
        return [loop]
    *ops, push = calls(loop.body.ops)
    columns, index = list(map(_pointer, _pushed(push))), loop.body.params[0]
    stores = (
        Call([], Const(operator.setitem), (column, index, item), {}, push.at)
        for column, item in zip(columns, _pushed(push), strict=True)
    )
    room = Call(columns, Const(reserve), (_count(loop),), {}, loop.at, unpack=True)
    return [room, _with_ops(loop, [*ops, *stores])]


def _popped_as_columns(loop: Loop) -> tuple[list[Op], Loop]:
    if not any(op.function is list.pop for op in calls([loop])):
        return [], loop
    pop, *ops = cast(list[Call], loop.body.ops)
    columns, index = list(map(_pointer, pop.results)), loop.body.params[0]
    loads = (
        Call([item], Const(operator.getitem), (column, index), {}, pop.at, Effect.NONE)
        for column, item in zip(columns, pop.results, strict=True)
    )
    found = Call(columns, Const(release), (_count(loop),), {}, loop.at, unpack=True)
    return [found], _with_ops(loop, [*loads, *ops])


# Additions to cotangents


def _targets(loop: Loop) -> dict[Call, Operand]:
    """The Buffer or array to which each addition goes."""
    body = list(calls(loop.body.ops))
    buffers: dict[Operand, Operand] = {o.result: o.args[0] for o in body if o.function is getattr}
    return {op: buffers.get(op.args[0], op.args[0]) for op in body if op.function is add_into}


def _is_flat(op: Op) -> bool:
    """A temporary within the loop has a cotangent that is read after it was added to."""
    return isinstance(op, Call) and op.function is not np.zeros


def _merged(loop: Loop) -> Loop:
    """One addition for each element, after all else."""
    targets, out = _targets(loop), Builder(loop.at)
    out.region.ops = [op for op in loop.body.ops if op not in targets]
    additions: dict[Any, Call] = {}
    for op, target in targets.items():
        place = target, operand_key(op.args[1])
        if earlier := additions.get(place):
            out.at, kind = op.at, Scalar(op.args[0].type.dtype)  # type: ignore[union-attr]
            total = out.call(operator.add, earlier.args[2], op.args[2], kind=kind)
            op = replace(op, args=(*op.args[:2], total))
        additions[place] = op
    return _with_ops(loop, [*out.region.ops, *additions.values()])


def _with_running_sums(loop: Loop) -> tuple[list[Op], Loop, list[Op]]:
    """Sum in a variable what every iteration adds to one element, as of a broadcast operand."""
    varying, hoisted, ops = set(loop.body.params), list[Op](), list[Op]()
    body, last = Region([*loop.body.params], ops, [*loop.body.yields]), Region()
    results, inits = [*loop.results], [*loop.inits]
    for op in calls(loop.body.ops):
        if op.function is add_into and varying.isdisjoint(values_in(op.args[:2])):
            kind = Scalar(np.result_type(op.args[0].type.dtype, np.float64))  # type: ignore[union-attr]
            so_far, following, total = (Value(kind, "total") for _ in range(3))
            terms = (so_far, op.args[2])
            ops.append(Call([following], Const(operator.add), terms, {}, op.at, Effect.NONE))
            body.params.append(so_far)
            body.yields.append(following)
            results.append(total)
            inits.append(Const(0.0))
            last.ops.append(replace(op, args=(*op.args[:2], total)))
        elif op.function in _ADDRESSING and varying.isdisjoint(values_in(op.args)):
            hoisted.append(op)
        else:
            ops.append(op)
            varying.update(op.results)
    if not last.ops:
        return [], loop, []
    # The element need not exist if the loop is empty.
    after = Builder(loop.at)
    after.add(If([], after.call(operator.gt, _count(loop), 0, kind=BOOL), last, Region(), loop.at))
    return hoisted, replace(loop, results=results, inits=inits, body=body), after.region.ops


def _distributed(loop: Loop) -> list[Loop]:
    """Several loops, none of which adds to one shadow twice, as a stencil's pullback would.

    In one loop, each iteration would wait for the stores of the one before.
    """
    targets = _targets(loop)
    rest = [op for op in calls(loop.body.ops) if op not in targets]
    takes = [op for op in rest if op.function in _TAKES]
    # Where a write may have read its own target, those additions must follow the taking.
    taken = {op.args[0] for op in takes if not op.at.is_first_write}
    late = [op for op, target in targets.items() if target in taken]
    rounds: dict[int, list[Call]] = collections.defaultdict(list)
    counts = collections.Counter[Operand]()
    for op, target in targets.items():
        if target not in taken:
            rounds[counts[target]].append(op)
            counts[target] += 1
    if len(rounds) < 2 or not all(op in takes or _is_cheap(op) for op in rest):
        return [loop]
    peeking = [part for op in rest for part in (_as_load(op) if op in takes else [op])]
    first, *others = rounds.values()
    earlier = (_renewed(_with_ops(loop, [*peeking, *additions])) for additions in others)
    return [*earlier, _with_ops(loop, [*rest, *first, *late])]


def _as_load(take: Call) -> list[Call]:
    load = replace(take, callee=Const(operator.getitem), effect=Effect.NONE)
    if take.function is take_cotangent:
        return [load]
    shadow = _pointer(take.result)
    found = Call(
        [shadow], Const(getattr), (take.args[0], Const("shadow")), {}, take.at, Effect.NONE
    )
    return [found, replace(load, args=(shadow, take.args[1]))]


def _is_cheap(op: Call) -> bool:
    if op.function is operator.pow:
        return isinstance(op.args[1], Const) and op.args[1].value in range(9)
    function = op.function
    return function in _ARITHMETIC or isinstance(function, type) or not is_inexact(op.result.type)


def _renewed(loop: Loop) -> Loop:
    """A copy of a loop of calls, with values of its own."""
    body = loop.body
    defined = [*loop.results, *body.params, *(result for op in body.ops for result in op.results)]
    new = {value: Value(value.type, value.name) for value in defined}
    copy = substitute(body, new)
    ops: list[Op] = [replace(op, results=[new[r] for r in op.results]) for op in calls(copy.ops)]
    body = Region([new[param] for param in body.params], ops, copy.yields)
    return replace(loop, results=[new[result] for result in loop.results], body=body)
