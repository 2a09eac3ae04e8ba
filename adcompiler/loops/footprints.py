"""Finds which memory each pass of an independent loop touches, as code that runs before it."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from adcompiler.ir.nodes import (
    Call,
    Const,
    If,
    Loop,
    Op,
    Operand,
    calls,
    definitions,
    operand_key,
)
from adcompiler.loops import instructions as ir
from adcompiler.loops.instructions import TRUTH, WORD, Instructions, bounds, word

ZERO: Operand = word(0)
ONE: Operand = word(1)
FOLDED: dict[str, Any] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "min": min, "max": max
}  # fmt: skip
# Roughly in tenths of a nanosecond, in vector code.
_COSTS = {ir.Elementary: 12, ir.Foreign: 40, ir.Load: 2, ir.Store: 2, ir.Accumulate: 4}
DEAR = ("div", "sqrt")
_DEAR_COST, _CALL_COST = 6, 1000


class Unknown(Exception):
    """A loop does something that is not known before it runs."""


class Span(NamedTuple):
    """In pass `k`, a word lies from `slope * k + low` to `slope * k + high`."""

    slope: Operand
    low: Operand
    high: Operand


class Access(NamedTuple):
    """`is_sure` tells whether each element at the ends of the span is really touched."""

    op: Call
    span: Span
    is_sure: Operand


def is_zero(value: Operand) -> bool:
    return isinstance(value, Const) and value.value == 0


def is_product(op: Call) -> bool:
    return isinstance(op.function, ir.Bulk) and op.function.symbol.name == "matmul"


def cost_of(op: Call) -> int:
    is_free = op.results and op.result.type == WORD
    is_dear = getattr(op.function, "name", None) in DEAR
    return _DEAR_COST if is_dear else _COSTS.get(type(op.function), not is_free)


class Words(Instructions):
    """Arithmetic on words, of which each result is computed once, and only if need be."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop.at)
        self.known: dict[Any, Operand] = {}
        self.inner = set(definitions([loop]))
        self.made: dict[Operand, Call] = {
            op.result: op for op in calls(loop.body.ops) if op.results
        }

    def __call__(self, name: str, a: Operand | int, b: Operand | int) -> Operand:
        x, y = (word(side) if isinstance(side, int) else side for side in (a, b))
        if isinstance(x, Const) and isinstance(y, Const) and name in FOLDED:
            return word(FOLDED[name](int(x.value), int(y.value)))
        if name == "mul" and (is_zero(x) or is_zero(y)):
            return ZERO
        neutral = {"add": 0, "sub": 0, "mul": 1, "and": True}.get(name)
        if (isinstance(y, Const) and y.value == neutral) or (name in ("min", "max") and x is y):
            return x
        if isinstance(x, Const) and x.value == neutral and name != "sub":
            return y
        return self.once(ir.Arithmetic(name), TRUTH if name in ir.TESTS else x.type, x, y)

    def once(self, instruction: ir.Instruction, kind: Any, *args: Operand) -> Operand:
        if (key := (instruction, kind, *map(operand_key, args))) not in self.known:
            self.known[key] = self.value(instruction, kind, *args)
        return self.known[key]

    def choice(self, condition: Operand, a: Operand, b: Operand) -> Operand:
        if isinstance(condition, Const):
            return a if condition.value else b
        return self.once(ir.Arithmetic("select"), a.type, condition, a, b)

    def outside(self, value: Operand) -> Operand:
        """A value that is the same in all passes, computed before the loop."""
        if value not in self.inner:
            return value
        op = self.made.get(value)
        if op is None or not isinstance(op.function, ir.Arithmetic):
            raise Unknown
        return self.once(op.function, op.result.type, *map(self.outside, op.args))


class Footprint:
    """`accesses` are those to each memory that the loop writes, and `cost` is that of one pass."""

    def __init__(self, out: Words, loop: Loop, written: set[str]) -> None:
        self.out, self.written = out, written
        self.spans: dict[Operand, Span] = {loop.body.params[0]: Span(ONE, ZERO, ZERO)}
        self.accesses: dict[str, list[Access]] = {}
        self.largest_product: Operand = ZERO  # in multiplications
        self.cost = self._visit(loop.body.ops, Const(True))

    def _visit(self, ops: list[Op], is_sure: Operand) -> Operand:
        out, plain, nested = self.out, 0, ZERO
        for op in ops:
            if isinstance(op, Loop):
                nested = out("add", nested, self._loop(op, is_sure))
            elif isinstance(op, If):
                try:
                    holds = out("and", is_sure, out.outside(op.condition))
                except Unknown:
                    holds = Const(False)
                nested = out("add", nested, self._visit(op.then.ops, holds))
                nested = out("add", nested, self._visit(op.orelse.ops, Const(False)))
            elif isinstance(op, Call) and is_product(op):
                nested = out("add", nested, self._product(op))
            elif isinstance(op, Call):
                plain += cost_of(op)
                self._note(op, is_sure)
        return out("add", nested, plain)

    def _loop(self, loop: Loop, is_sure: Operand) -> Operand:
        out = self.out
        if loop.source is None or loop.guard is not None:
            raise Unknown
        start, stop, step = map(out.outside, bounds(loop))
        if abs(step.value) != 1:  # type: ignore[union-attr]
            raise Unknown
        count, last = out("mul", out("sub", stop, start), step), out("sub", stop, step)
        self.spans[loop.body.params[0]] = Span(
            ZERO, out("min", start, last), out("max", start, last)
        )
        cost = self._visit(loop.body.ops, out("and", is_sure, out("gt", count, 0)))
        return out("mul", out("max", count, 0), cost)

    def _product(self, op: Call) -> Operand:
        """Notes the accesses of a product of matrices, and returns its cost."""
        out, size = self.out, ir.dtype_of(op.args[0]).itemsize
        rows, inner, columns = map(out.outside, op.args[4:7])
        shapes, steps = ((rows, inner), (inner, columns), (rows, columns)), iter(op.args[10:])
        for pointer, how, shape in zip(op.args, (ir.Load, ir.Load, ir.Store), shapes, strict=False):
            span = Span(ZERO, ZERO, ZERO)
            for length in shape:
                stride = out("floordiv", out.outside(next(steps)), size)
                span = self._sum(
                    span, self._scaled(Span(ZERO, ZERO, out("sub", length, 1)), stride)
                )
            if pointer.type.memory in self.written:  # type: ignore[union-attr]
                self._touch(Call([], Const(how()), (pointer,), {}, op.at), span, Const(False))
        work = out("mul", out("mul", rows, inner), columns)
        self.largest_product = out("max", self.largest_product, work)
        return out("add", out("floordiv", work, 2), _CALL_COST)

    def _note(self, op: Call, is_sure: Operand) -> None:
        is_access = isinstance(op.function, (ir.Load, ir.Store, ir.Accumulate))
        if is_access and op.args[0].type.memory in self.written:  # type: ignore[union-attr]
            self._touch(op, self._span(op.args[1]), is_sure)

    def _touch(self, op: Call, span: Span, is_sure: Operand) -> None:
        pointer, span = self._pointer(op.args[0], span)
        access = Access(Call([], op.callee, (pointer,), {}, op.at), span, is_sure)
        self.accesses.setdefault(op.args[0].type.memory, []).append(access)  # type: ignore[union-attr]

    def _pointer(self, pointer: Operand, span: Span) -> tuple[Operand, Span]:
        """The pointer from outside that one is an offset on, and the span on that."""
        while pointer in self.out.inner:
            op = self.out.made.get(pointer)
            if op is None or not isinstance(op.function, ir.Offset):
                raise Unknown
            pointer, span = op.args[0], self._sum(span, self._span(op.args[1]))
        return pointer, span

    def _sum(self, a: Span, b: Span) -> Span:
        return Span(*(self.out("add", x, y) for x, y in zip(a, b, strict=True)))

    def _scaled(self, span: Span, factor: Operand) -> Span:
        slope, *ends = (self.out("mul", part, factor) for part in span)
        return Span(slope, self.out("min", *ends), self.out("max", *ends))

    def _span(self, value: Operand) -> Span:
        if value not in self.spans:
            try:
                self.spans[value] = Span(ZERO, fixed := self.out.outside(value), fixed)
            except Unknown:
                self.spans[value] = self._computed(self.out.made.get(value))
        return self.spans[value]

    def _computed(self, op: Call | None) -> Span:
        name = op and isinstance(op.function, ir.Arithmetic) and op.function.name
        if op is None or name not in ("add", "sub", "mul") or op.result.type != WORD:
            raise Unknown
        a, b = map(self._span, op.args)
        if name != "mul":
            return self._sum(a, b if name == "add" else self._scaled(b, word(-1)))
        if is_zero(a.slope) and a.low is a.high:
            a, b = b, a
        if not (is_zero(b.slope) and b.low is b.high):
            raise Unknown
        return self._scaled(a, b.low)
