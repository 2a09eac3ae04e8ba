"""The general transform: each call goes through a tape, which resolves it when it runs.

Loops are also set apart as functions of their own. The transformed code offers each to the typed
path first, where the types of its operands are then known.
"""

from __future__ import annotations

import collections
import operator
from dataclasses import replace

from adcompiler.ir.builder import Builder
from adcompiler.ir.nodes import (
    Call,
    Const,
    Effect,
    Function,
    If,
    Loop,
    Op,
    Region,
    Try,
    Value,
    free_values,
    map_regions,
    uses,
    values_in,
    walk,
)
from adcompiler.runtime import intrinsics
from adcompiler.runtime.general.tape import Tape

_PASSIVE = (slice, operator.is_, operator.is_not, operator.not_)
_SUSPENDS = (intrinsics.yield_value, intrinsics.yield_all)
# The typed path sees through these, so a loop takes along the calls of them in its header.
_ITERATORS = ("enumerate", "zip", "reversed")


def record(function: Function) -> tuple[Function, list[Function]]:
    """The function with a tape as its first parameter, and the loops that it offers."""
    tape, loops = Value(name="tape"), list[Function]()
    counts = collections.Counter([*uses(function.body.ops), *values_in(function.body.yields)])

    def transform(region: Region) -> Region:
        ops = list(region.ops)
        headers = {op: _header(op, ops, counts) for op in ops if _may_be_typed(op)}
        moved = {call for header in headers.values() for call in header}
        out: list[Op] = []
        for op in ops:
            if isinstance(op, Loop) and op in headers:
                out += offer(op, headers[op])
            elif op not in moved:
                out.append(through_tape(op))
        return Region(region.params, out, region.yields)

    def through_tape(op: Op) -> Op:
        if not isinstance(op, Call):
            return map_regions(op, transform)
        if _is_passive(op):
            return op
        return replace(op, callee=Const(Tape.call), args=(tape, op.callee, *op.args))

    def offer(loop: Loop, header: list[Call]) -> list[Op]:
        ops: list[Op] = [*header, loop]
        params, number = free_values(ops), len(loops)
        body = Region(params, ops, [*loop.results])
        loops.append(Function(f"{function.name}_loop", body, loop.at))
        out, owner = Builder(loop.at), function.body.params[0]
        done = out.call(Tape.typed_loop, tape, owner, number, *params, effect=Effect.WRITES)
        untyped = out.call(operator.is_, done, None)
        inner, typed = ([Value(name=result.name) for result in loop.results] for _ in range(2))
        general = [*map(through_tape, header), through_tape(replace(loop, results=inner))]
        with out.inside() as finished:
            finished.yields = [*typed]
            if typed:
                out.unpack(typed, tuple, done)
        out.add(If(loop.results, untyped, Region([], general, [*inner]), finished, loop.at))
        return out.region.ops

    body = transform(function.body)
    return replace(function, body=Region([tape, *body.params], body.ops, body.yields)), loops


def _is_passive(op: Call) -> bool:
    function = op.function
    ours = getattr(function, "__module__", None) == intrinsics.__name__
    return (ours and function is not intrinsics.apply) or any(function is f for f in _PASSIVE)


def _may_be_typed(op: Op) -> bool:
    return isinstance(op, Loop) and not any(
        isinstance(inner, Try) or (isinstance(inner, Call) and inner.function in _SUSPENDS)
        for inner in walk([op])
    )


def _header(loop: Op, ops: list[Op], counts: dict[Value, int]) -> list[Call]:
    """The calls that make a loop's iterator, and that nothing else uses."""
    assert isinstance(loop, Loop)
    made = {
        op.result: op
        for op in ops
        if isinstance(op, Call) and op.results and op.at.statement == loop.at.statement
    }

    def is_iterator(op: Call) -> bool:
        load = made.get(op.callee) if isinstance(op.callee, Value) else None
        if load is None or load.function is not intrinsics.load_global:
            return op.function is iter
        return isinstance(load.args[1], Const) and load.args[1].value in _ITERATORS

    def collect(value: Value) -> list[Call]:
        op = made.get(value)
        if op is None or counts[value] != 1 or value.name or not is_iterator(op):
            return []
        return [*(call for arg in values_in(op.args) for call in collect(arg)), op]

    return collect(loop.source) if isinstance(loop.source, Value) else []
