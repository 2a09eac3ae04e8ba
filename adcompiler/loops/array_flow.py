"""Lowers the regions of typed IR, and carries arrays through their branches and loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    If,
    Loop,
    Op,
    Operand,
    Pack,
    Region,
    Value,
    calls,
    free_values,
    operand_key,
)
from adcompiler.ir.types import INT, Array, Buffered, Scalar, is_either
from adcompiler.loops.alternatives import Tagged, holder
from adcompiler.loops.array_calls import lower_call
from adcompiler.loops.environment import Environment
from adcompiler.loops.forms import form_of
from adcompiler.loops.orders import Order, has_order, result_orders
from adcompiler.loops.steps import lower_step, why_no_step
from adcompiler.ops import effects
from adcompiler.ops.record import operation_of
from adcompiler.ops.scalars import INDEX_BITS, constant, same
from adcompiler.ops.tensors import Index, Strided, Table, is_small, positions


class Form(NamedTuple):
    """What is known of an array on every path.

    `fields` are its lengths; and unless it `is_table`, its offset and strides, or None for each.
    """

    fields: tuple[Any, ...]
    is_table: bool
    orders: frozenset[Order]

    @property
    def pattern(self) -> tuple[Any, ...]:
        """Which fields are known, whatever they are known to be."""
        return [field is None for field in self.fields], self.is_table, self.orders


Forms = Sequence[Form | None]


def lower(b: Environment, ops: list[Op]) -> None:
    for op in ops:
        b.s.at, b.s.is_traced = op.at, b.is_traced and b.facts.is_active(*op.results)
        try:
            if isinstance(op, Call):
                _call(b, op)
                continue
            b.settle()
            if isinstance(op, If):
                _branch(b, op)
            else:
                assert isinstance(op, Loop)
                _loop(b, op)
        except Declined as failure:
            failure.at = failure.at or op.at
            raise
    b.settle()


def _call(b: Environment, op: Call) -> None:
    """By its lowering, or else its loop form. In a loop, what has neither is a step."""
    pending, has_form = b.pending, operation_of(op.function).form and op not in b.stepped
    for way in () if op in b.stepped else (lower_call, _by_form) if has_form else (lower_call,):
        try:
            way(b, op)
            return
        except Declined:
            b.pending, b.s.at = pending, op.at
            is_step = b.may_step and op in b.numbers and not why_no_step(op, b.facts)
            if not (is_step or (has_form and way is lower_call)):
                raise
    if op not in b.numbers:
        raise Declined("a large operand is left to the library")
    b.pending = [value for value in b.pending if b.fusion.last_use.get(value) is not op]
    lower_step(b, op, b.numbers[op])


def _by_form(b: Environment, op: Call) -> None:
    form = form_of(op, b.facts)
    for inner in calls(form.ops):
        if (
            inner.function == op.function
            and inner.args
            and operand_key(inner.args[0]) == operand_key(op.args[0])
        ):
            if b.may_step and op in b.numbers and not why_no_step(op, b.facts):
                b.numbers[inner] = b.numbers[op]
            b.stepped.add(inner)
    b.settle()
    b.fusion.add(form)
    with b.s.inside() as region:  # so that nothing stays of a form that is declined
        lower(b, form.ops)
    b.s.region.ops += region.ops
    for result, item in zip(op.results, form.yields, strict=True):
        assert result.type is not None
        found = b.s.converted(b.read(item), result.type.dtype)
        if b.orders is not None and has_order(result):
            b.orders[result] = result_orders(op, b.orders, b.lowered)
        is_shared = any(b.facts.storage.get(p, 0) is b.facts.storage.get(item) for p in form.params)  # type: ignore[arg-type]
        found = b.s.copied(found) if is_shared else found
        b.bind(result, found if isinstance(result.type, Array) else b.s.get(found, ()))


# Values on several paths


def _forms(b: Environment, values: list[Value], items: list[Operand]) -> list[Form | None]:
    return [
        _form(b, value, item) if isinstance(value.type, Array) else None
        for value, item in zip(values, items, strict=True)
    ]


def _form(b: Environment, value: Value, item: Operand) -> Form:
    tensor, orders = b.read(item), b.orders_of(item)
    if is_small(tensor.shape) and not b.facts.is_pinned(value):
        return Form(tensor.shape, True, orders)
    if isinstance(tensor, Strided):
        return Form((*tensor.shape, tensor.offset, *tensor.strides), False, orders)
    return Form((*tensor.shape, *[None] * (len(tensor.shape) + 1)), False, orders)


def _met(a: Form | None, b: Form | None) -> Form | None:
    """What is known where two paths meet."""
    if a is None or b is None:
        return None
    if a.is_table and b.is_table and all(map(same, a.fields, b.fields)):
        return a._replace(orders=a.orders | b.orders)
    sides = [(*f.fields, *[None] * (len(f.fields) + 1) * f.is_table) for f in (a, b)]
    known = (x if x and y and same(x, y) else None for x, y in zip(*sides, strict=True))
    return Form(tuple(known), False, a.orders | b.orders)


def _passed(
    b: Environment, values: list[Value], forms: Forms, items: list[Operand]
) -> list[Operand]:
    """The scalars and the Buffers in which `items` are passed on, to become `values`."""
    parts: list[Operand] = []
    for value, form, item in zip(values, forms, items, strict=True):
        found = b.flowing(item, value)
        if form is None:
            parts += found if isinstance(found, Tagged) else [found]
        elif form.is_table:
            parts += map(b.s.table(found).items.get, positions(found.shape))  # type: ignore[arg-type]
        else:
            array = b.s.in_memory(found)
            fields = zip(form.fields, (*array.shape, array.offset, *array.strides), strict=True)
            parts += [array.buffer, *(actual for known, actual in fields if known is None)]
    return parts


def _receive(b: Environment, value: Value, form: Form | None, made: list[Value]) -> None:
    """Bind `value` to new values, added to `made`, that take the parts of its form."""

    def new(kind: Any, name: str | None = None) -> Value:
        made.append(Value(kind, name))
        return made[-1]

    assert value.type is not None
    dtype, ndim = value.type.dtype, value.type.ndim
    if form is None:
        number = new(holder(value.type), value.name)
        b.lowered[value] = Tagged(number, new(INT, "tag")) if is_either(value.type) else number
        return
    if b.orders is not None:
        b.orders[value] = form.orders
    if form.is_table:
        items: Any = {at: new(Scalar(dtype), value.name) for at in positions(form.fields)}
        b.lowered[value] = Table(dtype, form.fields, items)
    else:
        buffer = new(Buffered(dtype, 1), value.name)
        fields = [known or new(INT) for known in form.fields]
        shape, storage = tuple(map(b.s.length, fields[:ndim])), b.facts.storage[value]
        strides = tuple(fields[ndim + 1 :])
        b.lowered[value] = Strided(dtype, shape, buffer, fields[ndim], strides, storage)


# Branches and loops


def _branch(b: Environment, op: If) -> None:
    s, sides = b.s, (op.then, op.orelse)
    if isinstance(condition := s.get(s.tensor(b.read(op.condition)), ()), Const):
        lower(b, (side := sides[not condition.value]).ops)
        for value, item in zip(op.results, side.yields, strict=True):
            b.lowered[value] = b.flowing(item, value)
            if b.orders is not None and has_order(value):
                b.orders[value] = b.orders_of(item)
        return
    regions = Region(), Region()
    for side, region in zip(sides, regions, strict=True):
        with s.inside(region):
            lower(b, side.ops)
    forms = list(map(_met, *(_forms(b, op.results, side.yields) for side in sides)))
    for side, region in zip(sides, regions, strict=True):
        with s.inside(region):
            region.yields = _passed(b, op.results, forms, side.yields)
    results: list[Value] = []
    for value, form in zip(op.results, forms, strict=True):
        _receive(b, value, form, results)
    s.add(If(results, condition, *regions, op.at))


def _loop(b: Environment, op: Loop) -> None:
    s = b.s
    counted = bounds = None if op.source is None else s.bounds(b.read(op.source).items)
    if bounds and not constant(bounds[2]):
        counted = Const(0), s.turns(*bounds), Const(1)
    forms, narrow = _forms(b, op.carried, op.inits), _widen(b, op)
    b.depth += 1
    while True:
        with s.inside(Region()) as body:
            if bounds and counted:
                body.params.append(_index(b, op.body.params[0], bounds, counted))
            for value, form in zip(op.carried, forms, strict=True):
                _receive(b, value, form, body.params)
            lower(b, op.body.ops)
            earlier, forms = forms, list(map(_met, forms, _forms(b, op.carried, op.body.yields)))
            if all(x.pattern == y.pattern for x, y in zip(earlier, forms, strict=True) if x and y):
                body.yields = _passed(b, op.carried, forms, op.body.yields)
                break
    b.depth -= 1
    b.lowered.update(narrow)
    starts, results, guard = _passed(b, op.carried, forms, op.inits), list[Value](), None
    for position, (value, form) in enumerate(zip(op.results, forms, strict=True)):
        guard = len(results) if position == op.guard else guard
        _receive(b, value, form, results)
    s.add(Loop(results, counted and Pack(range, counted), starts, body, guard, op.at))  # type: ignore[arg-type]


def _widen(b: Environment, op: Loop) -> dict[Value, Any]:
    """Have a loop read in double precision what it only reads. Returns the arrays as they were.

    That takes a copy, so in an inner loop it is done only for what the loop around it has made.
    """
    narrow = {}
    changed = {b.facts.storage[v] for call in calls([op]) for v in effects.written(call)}
    for value in free_values([replace(op, inits=[])]):
        array = b.lowered[value]
        is_due = b.depths.get(value, 0) == b.depth and b.facts.storage.get(value) not in changed
        if is_due and value in b.facts.active and isinstance(array, (Strided, Table)):
            narrow[value] = array
            if isinstance(array, Strided):
                b.lowered[value] = b.s.widened(array)
            elif array.backing:
                b.lowered[value] = replace(array, backing=b.s.widened(array.backing))  # type: ignore[arg-type]
    return narrow


def _index(b: Environment, original: Value, bounds: Index, counted: Index) -> Value:
    """The parameter of a loop over `counted`, from which the index over `bounds` follows."""
    s, (start, stop, step) = b.s, counted
    b.lowered[original] = index = Value(INT, original.name)
    least = s.lower_bound(start) if constant(step) > 0 else s.lower_bound(stop) + 1
    if math.isfinite(least):
        s.least[index] = int(least)
    if counted is not bounds:
        b.lowered[original] = s.plus(bounds[0], s.times(index, bounds[2]))
    s.bits[b.lowered[original]] = INDEX_BITS
    return index
