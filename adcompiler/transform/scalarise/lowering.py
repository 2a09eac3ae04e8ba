"""Lowers the regions of typed IR, and carries arrays through their branches and loops."""

from __future__ import annotations

from typing import Any

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    If,
    Loop,
    Op,
    Operand,
    Pack,
    Region,
    Untyped,
    Value,
)
from adcompiler.ir.types import INT, Array, Buffered, Scalar
from adcompiler.transform.scalarise.calls import INDEX_BITS, Calls
from adcompiler.transform.scalarise.scalars import constant, same
from adcompiler.transform.scalarise.tensors import (
    Index,
    Strided,
    Table,
    is_small,
    positions,
)

# What is known of an array on every path: its lengths, and then its offset and strides, each an
# operand or None; and whether it is carried as scalars.
Form = tuple[tuple[Operand | None, ...], bool]


class Lowering(Calls):
    def lower(self, ops: list[Op]) -> None:
        for op in ops:
            self.at = op.at
            try:
                if isinstance(op, Call):
                    self.lower_call(op)
                    continue
                self.settle()
                if isinstance(op, If):
                    self._branch(op)
                else:
                    assert isinstance(op, Loop)
                    self._loop(op)
            except Untyped as failure:
                failure.at = failure.at or op.at
                raise
        self.settle()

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
        """What is known where two paths meet."""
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
        """Bind `value` to new values, added to `made`, that take the parts of its form."""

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

    # Branches and loops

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

    def _loop(self, op: Loop) -> None:
        bounds = None if op.source is None else self.bounds(self.read(op.source))
        counted = bounds
        if bounds and not constant(bounds[2]):
            counted = Const(0), self.turns(*bounds), Const(1)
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
                if list(map(_pattern, earlier)) == list(map(_pattern, forms)):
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
        self.bits[self.lowered[original]] = INDEX_BITS
        return index


def _pattern(form: Form | None) -> Any:
    """Which fields are known, whatever they are known to be."""
    return form and ([field is None for field in form[0]], form[1])
