"""Rewrites the arrays that are written, and their views, as Buffers. All others stay values."""

from __future__ import annotations

import operator
from dataclasses import replace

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
    Region,
    Value,
    calls,
    map_call,
    map_operand,
    values_in,
)
from adcompiler.ir.types import Array, Buffered, Scalar, Type, is_complex, is_inexact, is_on_device
from adcompiler.ops import effects
from adcompiler.ops.effects import KernelCall
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.speculation import require_apart, require_read_first
from adcompiler.typed.facts import Facts


def introduce_buffers(function: Function, facts: Facts) -> Function:
    """`facts` is extended to the new values."""
    return replace(function, body=_Rewriter(function, facts).function(function.body))


class _Rewriter(Builder):
    def __init__(self, function: Function, facts: Facts) -> None:
        super().__init__(function.at)
        self.facts = facts
        self.buffers: dict[Value, Value] = {}
        self.slices: set[Value] = set()  # views of Buffers that also exist as plain arrays
        kernels = [op for op in calls(function.body.ops) if isinstance(op.function, KernelCall)]
        self.shadowed = {v for op in kernels for v in values_in(op.args) if v in facts.active}

    def function(self, body: Region) -> Region:
        with self.inside(Region(body.params)) as region:
            for param in body.params:
                self.adopt(param, param)
            self.rewrite(body.ops)
            region.yields = [map_operand(item, self.plain) for item in body.yields]
        return region

    def new_buffer(self, array: Value) -> Value:
        assert array.type is not None
        buffer = Value(Buffered(array.type.dtype, array.type.ndim, array.type.device), array.name)
        self.buffers[array] = self.facts.inherit(buffer, array)
        return buffer

    def plain(self, value: Value) -> Value:
        """The array, read from its Buffer if it has one."""
        if not self.facts.is_written(value) or value in self.slices:
            return value
        data = self.call(getattr, self.buffers[value], "data", kind=value.type)
        return self.facts.inherit(data, value)

    def held(self, operand: Operand) -> Operand:
        """The Buffer of a written array, and anything else as it is."""
        return self.buffers[operand] if self.facts.is_written(operand) else operand  # type: ignore[index]

    def adopt(self, array: Value, made: Value) -> None:
        """Give `array` a Buffer over the new array `made`, if it needs one."""
        wanted = self.facts.is_written(array) or array in self.shadowed
        if wanted and isinstance(array.type, Array):
            make = Buffer.adopt if array in self.facts.active else Buffer.constant
            self.add(Call([self.new_buffer(array)], Const(make), (made,), {}, self.at, Effect.NONE))

    def passed(self, values: list[Value]) -> list[Value]:
        """The results or parameters of a branch or a loop."""
        return [self.new_buffer(v) if self.facts.is_written(v) else v for v in values]

    def adopt_passed(self, values: list[Value]) -> None:
        for value in values:
            if not self.facts.is_written(value):
                self.adopt(value, value)

    def nested(self, region: Region) -> Region:
        with self.inside(Region(self.passed(region.params))) as result:
            self.adopt_passed(region.params)
            self.rewrite(region.ops)
            result.yields = list(map(self.held, region.yields))
        return result

    def rewrite(self, ops: list[Op]) -> None:
        for op in ops:
            self.at = op.at
            if isinstance(op, Call):
                self.rewrite_call(op)
                continue
            if isinstance(op, If):
                condition = map_operand(op.condition, self.plain)
                sides = self.nested(op.then), self.nested(op.orelse)
                self.add(If(self.passed(op.results), condition, *sides, op.at))
            elif isinstance(op, Loop):
                inits, body = list(map(self.held, op.inits)), self.nested(op.body)
                self.add(replace(op, results=self.passed(op.results), inits=inits, body=body))
            self.adopt_passed(op.results)

    def rewrite_call(self, op: Call) -> None:
        base = effects.viewed(op)
        if isinstance(op.function, KernelCall):
            self.rewrite_kernel(op)
        elif targets := effects.written(op):
            self.rewrite_write(op, self.buffers[targets[0]])
        elif base is not None and self.facts.is_written(base):
            self.rewrite_view(op, self.buffers[base])
        elif op.function is not require_apart or any(map(self.facts.is_written, op.args)):
            made = [
                self.facts.inherit(Value(v.type), v) if self.facts.is_written(v) else v
                for v in op.results
            ]
            self.add(replace(map_call(op, self.plain), results=made))
            for result, array in zip(op.results, made, strict=True):
                self.adopt(result, array)

    def rewrite_write(self, op: Call, target: Value) -> None:
        rest = [map_operand(arg, self.plain) for arg in op.args[1:]]
        if op.function is operator.setitem:
            array, _, value = op.args
            storage = self.facts.storage
            may_overlap = isinstance(value, Value) and storage.get(value) is storage[target]
            if may_overlap and is_on_device(value.type):
                # The device may read and write in any order.
                copy = self.call(np.ndarray.copy, rest[1], kind=value.type)
                self.facts.active.update([copy] * self.facts.is_active(value))
                rest[1] = copy
            elif may_overlap:
                data = map_operand(array, self.plain)
                self.do(require_read_first, data, *rest, effect=Effect.RAISES)
            self.do(Buffer.write, target, *rest)
        elif op.function is operator.iadd:
            self.do(Buffer.add, target, *rest)
        elif _has_opposite(op.args[1].type, op.args[0].type):
            opposite = self.call(operator.neg, *rest, kind=rest[0].type)
            if isinstance(rest[0], Value) and rest[0] in self.facts.active:
                self.facts.active.add(opposite)
            self.do(Buffer.add, target, opposite)
        else:
            array = map_operand(op.args[0], self.plain)
            difference = self.call(operator.sub, array, *rest, kind=array.type)
            if any(map(self.facts.is_active, (array, *rest))):
                self.facts.active.add(difference)
            self.do(Buffer.write, target, ..., difference)

    def rewrite_view(self, op: Call, base: Value) -> None:
        plain = map_call(replace(op, args=op.args[1:]), self.plain)
        view = self.new_buffer(op.result)
        if op.function is operator.getitem:
            self.add(replace(plain, results=[view], args=(base, *plain.args), effect=Effect.NONE))
            self.add(map_call(op, self.plain))
            self.slices.add(op.result)
        else:
            args = (base, op.callee, *plain.args)
            self.add(replace(plain, results=[view], callee=Const(Buffer.view), args=args))

    def rewrite_kernel(self, op: Call) -> None:
        args = tuple(self.buffers.get(arg, arg) for arg in values_in(op.args))
        arrays = [result for result in op.results if isinstance(result.type, Array)]
        results = [self.new_buffer(r) if r in arrays else r for r in op.results]
        self.add(replace(op, results=results, args=args))
        for array in arrays:
            if not self.facts.is_written(array):
                data = (self.buffers[array], Const("data"))
                self.add(Call([array], Const(getattr), data, {}, self.at, Effect.NONE))


def _has_opposite(term: Type | None, array: Type | None) -> bool:
    """Whether adding the negated term subtracts it exactly.

    An integer may have no opposite, and neither its zero nor a missing imaginary part has a sign.
    """
    kinds = term.alternatives if isinstance(term, Scalar) else (term,)
    return all(is_inexact(kind) and is_complex(kind) == is_complex(array) for kind in kinds)
