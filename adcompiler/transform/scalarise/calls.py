"""Lowers each call of typed IR, and decides which results are stored and which are fused."""

from __future__ import annotations

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.analysis import effects
from adcompiler.analysis.facts import Facts
from adcompiler.analysis.inference import result_type
from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    Operand,
    Pack,
    Untyped,
    Value,
    calls,
    operands,
    values_in,
)
from adcompiler.ir.types import INT, Array, Scalar
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.speculation import require, require_apart
from adcompiler.transform.scalarise import library, selection
from adcompiler.transform.scalarise.compositions import without_compositions
from adcompiler.transform.scalarise.fusion import Fusion
from adcompiler.transform.scalarise.scalars import LENGTH_BITS, constant
from adcompiler.transform.scalarise.tensors import (
    Index,
    Lazy,
    Strided,
    Tensor,
    Tensors,
    is_small,
)

_ARITHMETIC = {
    operator.add, operator.sub, operator.mul, operator.neg, operator.lt, operator.le, operator.gt,
    operator.ge, abs, np.add, np.subtract, np.multiply, np.absolute, np.square,
}  # fmt: skip
_MOST_REPEATED, _MOST_NESTED = 3, 100  # the cost of a recipe that has several loops, and of any
INDEX_BITS = LENGTH_BITS + 8


class Calls(Tensors):
    def __init__(self, function: Function, facts: Facts, may_decline: bool) -> None:
        super().__init__(function.at, may_decline)
        self.facts, self.body = facts, without_compositions(function).body
        self.copied_views = {op.result for op in calls(self.body.ops) if _is_copied_view(op)}
        self.lowered: dict[Value, Any] = {}
        self.pending: list[Value] = []  # recipes that their last use has not yet taken
        self.fusion = Fusion(self.body)

    def read(self, operand: Operand) -> Any:
        if isinstance(operand, Value):
            return self.lowered[operand]
        if isinstance(operand, Const):
            return operand
        items = tuple(map(self.read, operand.items))
        return operand.kind(items) if operand.kind in (tuple, list) else Pack(operand.kind, items)

    def bind(self, value: Value, result: Any) -> None:
        if isinstance(value.type, Scalar):
            result = self.get(result, ()) if isinstance(result, Tensor) else result
            if isinstance(result, Value):
                result.name = result.name or value.name
        elif isinstance(value.type, Array):
            if self.facts.is_pinned(value):
                if not isinstance(result, Strided):
                    result = self.copied(result)
            elif isinstance(result, Lazy) and self._may_wait(value, result):
                self.pending.append(value)
            else:
                result = self.computed(result)
            if isinstance(result, Strided):
                result.buffer.name = result.buffer.name or value.name
                result = replace(result, storage=self.facts.storage[value])
        self.lowered[value] = result

    def _may_wait(self, value: Value, recipe: Lazy) -> bool:
        """Whether a result is fused into its use, rather than stored.

        A variable computed from memory that changes is stored. Keeping it for the pullback costs
        less than undoing the writes in order to compute it again.
        """
        changing = any(array.storage and array.storage.writes for array, _ in recipe.reads)
        if is_small(recipe.shape) or (value.name and changing):
            return False
        return recipe.cost <= (_MOST_NESTED if value in self.fusion.single else _MOST_REPEATED)

    def settle(self, taken: Any = ()) -> None:
        """Compute the recipes that still wait, since memory may change or a region begin."""
        waiting, self.pending = self.pending, []
        for value in waiting:
            if value not in taken and value in self.fusion.last_use:
                self.lowered[value] = self.computed(self.lowered[value])

    def lower_call(self, op: Call) -> None:
        function = op.function
        if effects.is_shape_query(op):
            self._query(op, self.read(op.args[0]))
            return
        is_copy = function is require_apart and op.args[0] in self.copied_views
        if is_copy and any(map(self.facts.is_written, op.args)):
            raise Untyped("a part of an array that is written is a view of it")
        if function in effects.CHECKS:
            # Any other lowering gives a result of the predicted type, in memory of its own.
            return
        taken = {v for v in values_in(operands(op)) if self.fusion.last_use[v] is op}
        if effects.written(op):
            self.settle(taken)
            self._write(op, list(map(self.read, op.args)))
            return
        args = list(map(self.read, op.args))
        self.pending = [value for value in self.pending if value not in taken]
        if function is require:
            self.require(args[0])
        elif op.unpack or not op.results:
            raise Untyped(f"{dotted_name(function)} is not compiled to machine code")
        elif function is operator.getitem:
            self.bind(op.result, self._item(op, *args))
        else:
            self.bind(op.result, self._function(op, args))

    def _query(self, op: Call, subject: Any) -> None:
        if isinstance(subject, Pack):
            self.lowered[op.result] = self.turns(*self.bounds(subject))
        elif op.result.type is None:
            self.lowered[op.result] = subject.shape
        else:
            size = subject.shape[0] if op.function is len else self.product(subject.shape)
            self.lowered[op.result] = self.length(size)

    def _item(self, op: Call, container: Any, index: Any) -> Any:
        if isinstance(container, tuple):
            return container[constant(index)]
        parts = list(index) if isinstance(index, tuple) else [index]
        if effects.is_basic_index(op.args[1]):
            return self.indexed(container, parts)
        return selection.gathered(self, container, parts)

    def _function(self, op: Call, args: list[Any]) -> Any:
        function, kind = op.function, op.result.type
        assert kind is not None
        base = effects.viewed_in_part(op)
        if base and (self.facts.is_written(base) or self.facts.is_pinned(op.result)):
            raise Untyped(f"{dotted_name(function)} gives a view of an array that may be written")
        if lowering := library.LIBRARY.get(function):
            kwargs = {name: self.read(arg) for name, arg in op.kwargs.items()}
            try:
                effects.signature(lowering).bind(self, kind.dtype, *args, **kwargs)
            except TypeError:
                raise Untyped(f"this form of {dotted_name(function)} is not compiled") from None
            return lowering(self, kind.dtype, *args, **kwargs)
        arrays = [arg for arg in args if isinstance(arg, Tensor)]
        if op.kwargs or not effects.is_elementwise(function, bool(arrays)):
            raise Untyped(f"{dotted_name(function)} is not compiled to machine code")
        tensors = list(map(self.tensor, args))
        if isinstance(kind, Scalar):
            return self.apply(function, kind, [self.get(tensor, ()) for tensor in tensors])
        each = Scalar(kind.dtype)
        result = self.elementwise(kind.dtype, lambda *xs: self.apply(function, each, xs), *tensors)
        is_square = function is operator.pow and constant(args[1]) == 2
        if function in _ARITHMETIC or is_square:
            return result
        return replace(result, cost=result.cost + _MOST_REPEATED)

    def _write(self, op: Call, args: list[Any]) -> None:
        target, value = args[0], self.tensor(args[-1])
        if op.function is not operator.setitem:
            function = operator.add if op.function is operator.iadd else operator.sub
            kind: Any = result_type(function, op.args, {})
            combine = functools.partial(self.op, function, Scalar(kind.dtype))
            value = self.broadcast(value, target.shape)
            self.assign(target, self.elementwise(kind.dtype, combine, target, value))
            return
        parts = list(args[1]) if isinstance(args[1], tuple) else [args[1]]
        if effects.is_basic_index(op.args[1]):
            place = self.indexed(target, parts)
            assert isinstance(place, Strided)
            self.assign(place, value)
            return
        selection.scatter(self, target, parts, value)

    # Ranges

    def bounds(self, source: Pack) -> Index:
        bounds = tuple(map(self.as_index, source.items))
        self.require(self.compare(operator.ne, bounds[2], 0))
        for bound in bounds:
            if self.magnitude(bound) > INDEX_BITS:
                self.require_small(bound, 2.0**INDEX_BITS)
        return bounds

    def turns(self, start: Operand, stop: Operand, step: Operand) -> Operand:
        sign = self.select(self.compare(operator.gt, step, 0), 1, -1, INT)
        span = self.plus(self.minus(stop, start), self.minus(step, sign))
        count = self.integer(operator.floordiv, span, step)
        return self.length(self.integer(np.maximum, count, 0))


def _is_copied_view(op: Call) -> bool:
    """Whether NumPy gives a view where the lowering gives a copy."""
    is_diagonal = op.function is np.diag and getattr(op.args[0].type, "ndim", 0) == 2
    return is_diagonal or op.function in (np.real, np.imag)
