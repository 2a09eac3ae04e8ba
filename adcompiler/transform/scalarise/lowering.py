"""Lowers each operation of typed IR, and carries arrays through branches and loops."""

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
    Effect,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Pack,
    Region,
    Untyped,
    Value,
    calls,
    map_regions,
    operands,
    values_in,
)
from adcompiler.ir.types import INT, Array, Buffered, Scalar
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import Elementwise, find_rule
from adcompiler.runtime.speculation import require, require_apart
from adcompiler.runtime.support import same_value
from adcompiler.transform.scalarise import library, selection
from adcompiler.transform.scalarise.fusion import Fusion
from adcompiler.transform.scalarise.scalars import LENGTH_BITS, constant, same
from adcompiler.transform.scalarise.tensors import (
    Index,
    Lazy,
    Strided,
    Table,
    Tensor,
    Tensors,
    is_small,
    positions,
)
from adcompiler.transform.simplify import simplify

_ARITHMETIC = {
    operator.add, operator.sub, operator.mul, operator.neg, operator.lt, operator.le, operator.gt,
    operator.ge, abs, np.add, np.subtract, np.multiply, np.absolute, np.square,
}  # fmt: skip
_MOST_REPEATED, _MOST_NESTED = 3, 100  # the cost of a recipe that has several loops, and of any
_INDEX_BITS = LENGTH_BITS + 8
# What is known of an array on every path: its lengths, and then its offset and strides, each an
# operand or None; and whether it is carried as scalars.
Form = tuple[tuple[Operand | None, ...], bool]


class Lowering(Tensors):
    def __init__(self, function: Function, facts: Facts, may_decline: bool) -> None:
        super().__init__(function.at, may_decline)
        self.facts, self.body = facts, _without_compositions(function).body
        self.parts = {op.result for op in calls(self.body.ops) if _is_part(op)}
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

    def lower(self, ops: list[Op]) -> None:
        for op in ops:
            self.at = op.at
            try:
                if isinstance(op, Call):
                    self._call(op)
                else:
                    self.settle()
                    self._branch(op) if isinstance(op, If) else self._loop(op)
            except Untyped as failure:
                failure.at = failure.at or op.at
                raise
        self.settle()

    # Calls

    def _call(self, op: Call) -> None:
        function = op.function
        if effects.is_shape_query(op):
            self._query(op, self.read(op.args[0]))
            return
        is_part = function is require_apart and op.args[0] in self.parts
        if is_part and any(map(self.facts.is_written, op.args)):
            raise Untyped("a part of an array that is written is a view of it")
        if function in effects.CHECKS:
            # Any other lowering gives a result of the predicted type, in memory of its own.
            return
        taken = {v for v in values_in(operands(op)) if self.fusion.last_use[v] is op}
        if effects.written(op):
            self.settle(taken)
        args = [self.read(arg) for arg in op.args]
        if effects.written(op):
            self._write(op, args)
            return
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
            self.lowered[op.result] = self._count(*self._bounds(subject))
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
            kind = result_type(function, op.args, {})
            combine = functools.partial(self.op, function, Scalar(kind.dtype))  # type: ignore[union-attr]
            value = self.broadcast(value, target.shape)
            self.assign(target, self.elementwise(kind.dtype, combine, target, value))  # type: ignore[union-attr]
            return
        parts = list(args[1]) if isinstance(args[1], tuple) else [args[1]]
        if effects.is_basic_index(op.args[1]):
            place = self.indexed(target, parts)
            assert isinstance(place, Strided)
            self.assign(place, value)
            return
        selection.scatter(self, target, parts, value)

    # Arrays on several paths

    def _form(self, value: Value, tensor: Any) -> Form | None:
        if not isinstance(value.type, Array):
            return None
        if is_small(tensor.shape) and not self.facts.is_pinned(value):
            return tensor.shape, True
        if isinstance(tensor, Strided):
            return (*tensor.shape, tensor.offset, *tensor.strides), False
        return (*tensor.shape, *[None] * (len(tensor.shape) + 1)), False

    def _met(self, a: Form | None, b: Form | None, ndim: int) -> Form | None:
        if a is None or b is None:
            return None
        if a[1] and b[1] and all(map(same, a[0], b[0])):  # type: ignore[arg-type]
            return a
        sides = [(*fields, *[None] * (ndim + 1)) if small else fields for fields, small in (a, b)]
        pairs = zip(*sides, strict=True)
        return tuple(
            x if x is not None and y is not None and same(x, y) else None for x, y in pairs
        ), False

    def _parts(self, form: Form | None, item: Any) -> list[Operand]:
        """The scalars and the Buffer in which `item` is passed on."""
        if form is None:
            return [item]
        if form[1]:
            return [self.table(item).items[at] for at in positions(item.shape)]
        array = self.in_memory(item)
        fields = zip(form[0], (*array.shape, array.offset, *array.strides), strict=True)
        return [array.buffer, *(actual for known, actual in fields if known is None)]

    def _received(self, value: Value, form: Form | None, made: list[Value]) -> None:
        def new(kind: Any, name: str | None = None) -> Value:
            made.append(Value(kind, name))
            return made[-1]

        assert value.type is not None
        dtype, ndim = value.type.dtype, value.type.ndim
        if form is None:
            self.lowered[value] = new(value.type, value.name)
        elif form[1]:
            shape: Any = form[0]
            items = {at: new(Scalar(dtype), value.name) for at in positions(shape)}
            self.lowered[value] = Table(dtype, shape, items)  # type: ignore[arg-type]
        else:
            buffer = new(Buffered(dtype, 1), value.name)
            fields = [known or new(INT) for known in form[0]]
            shape, storage = tuple(map(self.length, fields[:ndim])), self.facts.storage[value]
            strides = tuple(fields[ndim + 1 :])
            self.lowered[value] = Strided(dtype, shape, buffer, fields[ndim], strides, storage)

    def _all_parts(self, forms: list[Form | None], items: list[Any]) -> list[Operand]:
        return [part for pair in zip(forms, items, strict=True) for part in self._parts(*pair)]

    def _meet(self, values: list[Value], forms: list[Form | None], items: list[Any]) -> list[Any]:
        return [
            self._met(form, self._form(value, item), value.type.ndim)  # type: ignore[union-attr]
            for value, form, item in zip(values, forms, items, strict=True)
        ]

    def _branch(self, op: If) -> None:
        sides = []
        for side in (op.then, op.orelse):
            with self.inside() as region:
                self.lower(side.ops)
            sides.append((region, [self.read(item) for item in side.yields]))
        forms = self._meet(op.results, list(map(self._form, op.results, sides[0][1])), sides[1][1])
        for region, items in sides:
            with self.inside(region):
                region.yields = self._all_parts(forms, items)
        results: list[Value] = []
        for value, form in zip(op.results, forms, strict=True):
            self._received(value, form, results)
        condition = self.get(self.tensor(self.read(op.condition)), ())
        self.add(If(results, condition, sides[0][0], sides[1][0], op.at))

    def _bounds(self, source: Pack) -> Index:
        bounds = tuple(map(self.as_index, source.items))
        self.require(self.compare(operator.ne, bounds[2], 0))
        for bound in bounds:
            if self.magnitude(bound) > _INDEX_BITS:
                self.require_small(bound, 2.0**_INDEX_BITS)
        return bounds

    def _count(self, start: Operand, stop: Operand, step: Operand) -> Operand:
        sign = self.select(self.compare(operator.gt, step, 0), 1, -1, INT)
        span = self.plus(self.minus(stop, start), self.minus(step, sign))
        count = self.integer(operator.floordiv, span, step)
        return self.length(self.integer(np.maximum, count, 0))

    def _loop(self, op: Op) -> None:
        assert isinstance(op, Loop)
        bounds = None if op.source is None else self._bounds(self.read(op.source))
        counted = bounds
        if bounds and not constant(bounds[2]):
            counted = Const(0), self._count(*bounds), Const(1)
        inits = [self.read(init) for init in op.inits]
        forms: list[Any] = list(map(self._form, op.carried, inits))
        while True:
            with self.inside(Region()) as body:
                if bounds and counted:
                    body.params.append(self._index(op.body.params[0], bounds, counted))
                for value, form in zip(op.carried, forms, strict=True):
                    self._received(value, form, body.params)
                self.lower(op.body.ops)
                following = [self.read(item) for item in op.body.yields]
                earlier, forms = forms, self._meet(op.carried, forms, following)
                if list(map(_outline, earlier)) == list(map(_outline, forms)):
                    body.yields = self._all_parts(forms, following)
                    break
        starts, results, guard = self._all_parts(forms, inits), list[Value](), None
        for position, (value, form) in enumerate(zip(op.results, forms, strict=True)):
            guard = len(results) if position == op.guard else guard
            self._received(value, form, results)
        self.add(Loop(results, counted and Pack(range, counted), starts, body, guard, op.at))  # type: ignore[arg-type]

    def _index(self, original: Value, bounds: Index, counted: Index) -> Value:
        """The parameter of a loop over `counted`, from which the index over `bounds` follows."""
        start, stop, step = counted
        self.lowered[original] = index = Value(INT, original.name)
        least = self.lower_bound(start) if constant(step) > 0 else self.lower_bound(stop) + 1
        if np.isfinite(least):
            self.least[index] = int(least)
        if counted is not bounds:
            self.lowered[original] = self.plus(bounds[0], self.times(index, bounds[2]))
        self.bits[self.lowered[original]] = _INDEX_BITS
        return index


def _is_part(op: Call) -> bool:
    """Whether NumPy gives a view where the lowering gives a copy."""
    is_diagonal = op.function is np.diag and getattr(op.args[0].type, "ndim", 0) == 2
    return is_diagonal or op.function in (np.real, np.imag)


def _outline(form: Form | None) -> Any:
    return form and ([field is None for field in form[0]], form[1])


def _without_compositions(function: Function) -> Function:
    """Keep one of the two forms of each call that has a composition.

    A function that has a lowering is differentiated through that. The rare forms of an elementwise
    function, such as `math.log(x, base)`, are computed by their composition.
    """
    every = list(calls(function.body.ops))
    pairs = [op for op in every if op.function is same_value]
    plain = {op.args[0] for op in pairs}
    rare = {
        op.result: op
        for op in every
        if op.results and op.result in plain and isinstance(find_rule(op.function), Elementwise)
    }
    changed: dict[Op, Op] = {op: replace(op, effect=Effect.NONE) for op in rare.values()}
    for op in every:
        if op in pairs:
            changed[op] = replace(op, args=op.args[1:] if op.args[0] in rare else op.args[:1])
        elif op.function in effects.CHECKS and op.args[0] in rare:
            changed[op] = replace(op, effect=Effect.NONE)

    def visit(region: Region) -> Region:
        ops = [changed.get(op) or map_regions(op, visit) for op in region.ops]
        return Region(region.params, ops, region.yields)

    return simplify(replace(function, body=visit(function.body))) if pairs else function
