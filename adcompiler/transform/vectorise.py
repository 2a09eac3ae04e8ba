"""Reshapes the loops of array operations, and their pullbacks, so that LLVM can vectorise them.

What such a loop's pullback loads is data, or the cotangent of its own result, to which it never
adds. So its additions may be made in any order.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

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
from adcompiler.ir.types import BOOL, Array, Scalar, is_inexact
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.support import add_into, chain
from adcompiler.transform.simplify import remove_dead_code

_ADDRESSING = (operator.add, operator.sub, operator.mul, getattr)
_ARITHMETIC = (*_ADDRESSING, operator.neg, operator.getitem, np.square, np.where, abs, chain)


def reserve(count: int) -> Any:
    """Put on the tape a column of `count` elements for each result."""
    raise NotImplementedError("compiled as an intrinsic")


def release(count: int) -> Any:
    """Take those columns off the tape."""
    raise NotImplementedError("compiled as an intrinsic")


_ON_TAPE = (list.append, list.pop, Buffer.write, Buffer.undo, reserve, release)


def vectorisable(forward: Function, pullback: Function) -> tuple[Function, Function]:
    columned = {op.at.step for op in walk(forward.body.ops) if _only_pushes(op)}

    def saving(loop: Loop) -> list[Op]:
        return _pushed_as_columns(loop) if loop.at.step in columned else [loop]

    def pulling(loop: Loop) -> list[Op]:
        assert isinstance(loop.source, Pack)
        ascending = replace(loop, source=loop.source.items[0])
        before: list[Op] = []
        if loop.at.step in columned:
            before, ascending = _popped_as_columns(ascending)
        if any(call.function in _ON_TAPE for call in calls([ascending])):
            return [loop]
        if not all(
            op.effect is Effect.NONE or op.function is add_into for op in calls([ascending])
        ):
            return [*before, ascending]
        if not all(isinstance(op, Call) for op in loop.body.ops):
            return [ascending]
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


def _only_pushes(op: Op) -> bool:
    if not isinstance(op, Loop) or not op.unordered:
        return False
    if not all(isinstance(inner, Call) for inner in op.body.ops):
        return False
    taped = [call for call in calls(op.body.ops) if call.function in _ON_TAPE]
    if [call.function for call in taped] != [list.append]:
        return False
    return all(isinstance(item.type, Scalar) for item in _pushed(taped[0]))


def _pushed(push: Call) -> tuple[Operand, ...]:
    return push.args[1].items if isinstance(push.args[1], Pack) else push.args[1:]


def _columns(items: Any) -> list[Value]:
    return [Value(Array(item.type.dtype, 1), "column") for item in items]


def _pushed_as_columns(loop: Loop) -> list[Op]:
    *ops, push = calls(loop.body.ops)
    columns, index = _columns(_pushed(push)), loop.body.params[0]
    stores = (
        Call([], Const(operator.setitem), (column, index, item), {}, push.at)
        for column, item in zip(columns, _pushed(push), strict=True)
    )
    room = Call(columns, Const(reserve), (_count(loop),), {}, loop.at, unpack=True)
    return [room, _with_ops(loop, [*ops, *stores])]


def _popped_as_columns(loop: Loop) -> tuple[list[Op], Loop]:
    pop, *ops = calls(loop.body.ops)
    columns, index = _columns(pop.results), loop.body.params[0]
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
    rounds: dict[int, list[Call]] = collections.defaultdict(list)
    taken = collections.Counter[Operand]()
    for op, target in targets.items():
        rounds[taken[target]].append(op)
        taken[target] += 1
    if len(rounds) < 2 or not all(map(_is_cheap, rest)):
        return [loop]
    first, *others = (_with_ops(loop, [*rest, *additions]) for additions in rounds.values())
    return [first, *map(_renewed, others)]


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
