"""The general transform: each call goes through a tape, which resolves it when it runs.

Loops are also set apart as functions of their own. The transformed code offers each to the compiler
first, which may run it as typed code, since the types are then known, or in checkpointed parts.
"""

from __future__ import annotations

import collections
import functools
import operator
from dataclasses import replace

from adcompiler.frontend.variables import binding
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
    calls,
    definitions,
    free_values,
    map_regions,
    regions,
    uses,
    values_in,
    walk,
)
from adcompiler.runtime import intrinsics
from adcompiler.tape.core import Tape

_PASSIVE = (slice, operator.not_)
_SUSPENDS = (intrinsics.yield_value, intrinsics.yield_all)
# Typed code and checkpoints see through these, so a loop takes along the calls in its header.
_ITERATORS = ("enumerate", "zip", "reversed", "checkpointed")


def record(function: Function) -> tuple[Function, list[Function]]:
    """The function with a tape as its first parameter, and the loops that it offers."""
    recorder = _Recorder(function)
    body = recorder.transform(function.body)
    recorded = recorder.finished(function, [recorder.tape, *body.params], body.ops)
    return recorded, [recorder.loops[key] for key in recorder.numbers]


def resumable(offered: Function) -> Function:
    """A loop as a function of its iterator, its carried values, and the others that it reads."""
    loop = offered.body.ops[-1]
    assert isinstance(loop, Loop)
    inits = [Value(name=value.name) for value in loop.carried]
    ops: list[Op] = [replace(loop, source=(items := Value(name="items")), inits=[*inits])]
    others = [value for value in free_values(ops) if value is not items and value not in inits]
    return replace(offered, body=Region([items, *inits, *others], ops, [*loop.results]))


def record_part(function: Function, part: Function) -> Function:
    """The general form of a resumable loop of `function`. It takes a tape and `function` first."""
    recorder, owner = _Recorder(function), Value(name="function")
    recorder.owner, (loop,) = owner, part.body.ops
    assert isinstance(loop, Loop)
    whole = next(op for op in walk(function.body.ops) if _key(op) is _key(loop))
    at_hand = {*part.body.params, *definitions([whole])}
    loop = replace(loop, body=_with_bindings_of(at_hand, regions(whole)[0]))
    params = [recorder.tape, owner, *part.body.params]
    return recorder.finished(part, params, [recorder.through_tape(loop)])


class _Recorder:
    def __init__(self, function: Function) -> None:
        body, self.name = function.body, function.name
        self.tape, self.owner = Value(name="tape"), body.params[0]
        self.variables = Value(name="variables")  # keeps alive what the user's variables hold
        self.counts = collections.Counter([*uses(body.ops), *values_in(body.yields)])
        self.numbers = {_key(op): n for n, op in enumerate(filter(_is_offered, walk(body.ops)))}
        self.loops: dict[Value | None, Function] = {}
        self.is_in_try = False

    def finished(self, function: Function, params: list[Value], ops: list[Op]) -> Function:
        if self.variables in uses(ops):
            opening = Call([self.variables], Const(intrinsics.new_dict), (), {}, function.at)
            ops = [opening, *ops, Call([], Const(dict.clear), (self.variables,), {}, ops[-1].at)]
        return replace(function, body=Region(params, ops, function.body.yields))

    def transform(self, region: Region) -> Region:
        ops = list(region.ops)
        headers = {op: _header(op, ops, self.counts) for op in ops if _key(op) in self.numbers}
        moved = {call for header in headers.values() for call in header}
        out: list[Op] = []
        for op in ops:
            if isinstance(op, Loop) and op in headers:
                out += self.offer(op, headers[op])
            elif op not in moved:
                out.append(self.through_tape(op))
        return Region(region.params, out, region.yields)

    def through_tape(self, op: Op) -> Op:
        if isinstance(op, Try) and _suspends(op) and not self.is_in_try:
            return self.reporting(op)
        if not isinstance(op, Call):
            return map_regions(op, self.transform)
        if op.function is binding:
            return replace(op, callee=Const(operator.setitem), args=(self.variables, *op.args))
        if _is_passive(op):
            return op
        if op.function is operator.truth:
            return replace(op, callee=Const(Tape.truth), args=(self.tape, *op.args))
        if op.function is getattr and len(op.args) == 2:
            return replace(op, callee=Const(Tape.attribute), args=(self.tape, *op.args))
        return replace(op, callee=Const(Tape.call), args=(self.tape, op.callee, *op.args))

    def reporting(self, op: Try) -> Try:
        """Python drops what an abandoned generator raises, so the tape is told of it too."""
        self.is_in_try = True
        body = Region([], [self.through_tape(op)])
        self.is_in_try = False
        out = Builder(op.at)
        out.region.params = [error := Value(name="error")]
        out.do(Tape.note_raised, self.tape, error)
        out.do(intrinsics.throw)
        return Try(body, out.region, Region(), Region(), op.at)

    def offer(self, loop: Loop, header: list[Call]) -> list[Op]:
        ops: list[Op] = [*header, replace(loop, body=_with_bindings_of(None, loop.body))]
        params, number = free_values(ops), self.numbers[_key(loop)]
        body = Region(params, ops, [*loop.results])
        self.loops[_key(loop)] = Function(f"{self.name}_loop", body, loop.at)
        out = Builder(loop.at)
        mark = Call([], Const(Tape.may_spin), (self.tape,), {}, loop.at)
        if loop.source is None:  # the other thread may have finished before the loop starts
            out.add(mark)
        done = out.call(
            Tape.typed_loop, self.tape, self.owner, number, *params, effect=Effect.WRITES
        )
        untyped = out.call(operator.is_, done, None)
        inner, typed = ([Value(name=result.name) for result in loop.results] for _ in range(2))
        general = [*map(self.through_tape, header), self.through_tape(replace(loop, results=inner))]
        with out.inside() as finished:
            finished.yields = [*typed]
            if typed:
                out.unpack(typed, tuple, done)
        out.add(If(loop.results, untyped, Region([], general, [*inner]), finished, loop.at))
        if loop.source is None:
            out.add(replace(mark))
        return out.region.ops


def _is_passive(op: Call) -> bool:
    function = op.function
    if function is operator.is_ or function is operator.is_not:
        return any(isinstance(arg, Const) for arg in op.args)
    ours = getattr(function, "__module__", None) == intrinsics.__name__
    return (ours and function is not intrinsics.apply) or any(function is f for f in _PASSIVE)


def _is_offered(op: Op) -> bool:
    return isinstance(op, Loop) and not _suspends(op)


def _suspends(op: Op) -> bool:
    return any(call.function in _SUSPENDS for call in calls([op]))


def _key(op: Op) -> Value | None:
    """What tells a loop, and its copies, from all others."""
    return op.body.params[0] if isinstance(op, Loop) else None


def _with_bindings_of(values: set[Value] | None, region: Region) -> Region:
    """A region without the marks of other values. Typed code takes none at all."""

    def is_kept(op: Op) -> bool:
        if not (isinstance(op, Call) and op.function is binding):
            return True
        return values is not None and values.issuperset(values_in(op.args))

    inside = functools.partial(_with_bindings_of, values)
    ops = [map_regions(op, inside) for op in region.ops if is_kept(op)]
    return Region(region.params, ops, region.yields)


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
        if load is None or load.function not in (intrinsics.load_global, getattr):
            return op.function is iter
        return isinstance(load.args[1], Const) and load.args[1].value in _ITERATORS

    def collect(value: Value) -> list[Call]:
        op = made.get(value)
        if op is None or counts[value] != 1 or value.name or not is_iterator(op):
            return []
        return [*(call for arg in values_in(op.args) for call in collect(arg)), op]

    return collect(loop.source) if isinstance(loop.source, Value) else []
