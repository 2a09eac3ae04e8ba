"""Lowers a call that has no machine code as a step, which Python runs for the kernel.

So such a call costs its own time, and the loop around it stays compiled.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from adcompiler.ir.nodes import Call, Const, Effect, Operand, Value, operands, values_in
from adcompiler.ir.types import INT, Array, Scalar, is_either, is_inexact
from adcompiler.loops import orders
from adcompiler.loops.alternatives import Tagged, holder
from adcompiler.loops.environment import Environment
from adcompiler.loops.numbers import has_machine_type
from adcompiler.ops import effects, exchange
from adcompiler.ops.tensors import ONE
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import View, find_rule
from adcompiler.tape.once import is_generator
from adcompiler.typed.facts import Facts


def why_no_step(op: Call, facts: Facts) -> str | None:
    """A step works on copies, and so must neither write, nor give a view that could be told."""
    values, name = [*op.results, *values_in(operands(op))], dotted_name(op.function)
    for kind in (k for v in values for k in getattr(v.type, "alternatives", [v.type])):
        if isinstance(kind, (Scalar, Array)) and not has_machine_type(kind.dtype):
            return f"{kind.dtype} has no machine code"
    if effects.written(op) or not all(result.type for result in op.results):
        return f"this form of {name} is not compiled"
    is_view = effects.viewed(op) or effects.viewed_in_part(op)
    is_ordered = op.function is np.asfortranarray or isinstance(find_rule(op.function), View)
    if (is_view or is_ordered or "order" in op.kwargs) and any(map(facts.is_pinned, values)):
        return f"{name} may give a view of an array that is written"
    return None


def is_plain_draw(op: Call) -> bool:
    """Whether a call takes an object and real numbers, and gives one."""
    kinds: list[Any] = [operand.type for operand in (*op.args[1:], *op.results)]
    is_method = bool(op.args and op.results) and is_generator(getattr(op.args[0].type, "cls", 0))
    if not is_method or op.kwargs or op.effect is not Effect.WRITES or len(op.results) > 1:
        return False
    return all(type(k) is Scalar and k.dtype.char in "dlq" and not k.narrower for k in kinds)


def given_to(op: Call) -> list[Value]:
    """The operands that pass to Python at each call."""
    return [*dict.fromkeys(values_in(operands(op)))]


def moving_in(op: Call, facts: Facts) -> list[Value]:
    """Those among them from which a derivative flows to the results."""
    flowing = set(values_in(effects.differentiable_operands(op))) & facts.active
    is_needed = any(is_inexact(result.type) for result in op.results)
    return [value for value in given_to(op) if value in flowing and is_needed]


def lower_step(b: Environment, op: Call, number: int) -> None:
    s, moving = b.s, moving_in(op, b.facts)
    if is_plain_draw(op):
        args, kind = map(b.read, op.args), op.result.type
        b.bind(op.result, s.call(exchange.call_method, number, *args, kind=kind, effect=op.effect))
        return
    words: list[Operand] = []
    sources: list[Value] = []
    for operand in given_to(op):
        found = b.lowered[operand]
        if isinstance(operand.type, Array):
            array = s.in_memory(found)
            words += [data := s.data(array.buffer), array.offset, *array.shape, *array.strides]
            sources += [data] * (operand in moving)
        elif isinstance(found, tuple) and not isinstance(found, Tagged):
            words += found
        else:
            is_tagged = is_either(operand.type)
            words += b.flowing(operand, operand) if is_tagged else [b.read(operand)]
            if operand in moving:
                sources.append(s.data(s.copied(s.tensor(b.read(operand))).buffer))
    token, returned = Value(INT, "token"), [_returned(result) for result in op.results]
    s.unpack([token, *(x for own in returned for x in own)], exchange.call_step, number, *words)
    for position, (result, own) in enumerate(zip(op.results, returned, strict=True)):
        assert result.type is not None
        is_array, found = isinstance(result.type, Array), own[0] if own else None
        if is_array or (moving and is_inexact(result.type)):
            shape = _shape(b, op, own) if is_array else ()
            array = s.allocate(holder(result.type).dtype, shape)
            flowing = sources if is_inexact(result.type) else ()
            s.do(exchange.fetch_result, array.buffer, number, token, position, *flowing)
            found = array if is_array else s.get(array, ())
        if b.orders is not None and orders.has_order(result):
            b.orders[result] = orders.UNKNOWN
        b.bind(result, Tagged(found, own[1]) if is_either(result.type) else found)


def _returned(result: Value) -> list[Value]:
    if isinstance(result.type, Array):
        return [Value(INT) for _ in range(result.type.ndim)]
    return [Value(holder(result.type)), *[Value(INT, "tag")] * is_either(result.type)]


def _shape(b: Environment, op: Call, lengths: list[Value]) -> tuple[Operand, ...]:
    """An axis broadcasts only if it is known to have length one, as those that are kept have."""
    axes = op.kwargs.get("axis", op.args[1] if op.args[1:] else Const(None))
    kept: Any = [getattr(axis, "value", None) for axis in getattr(axes, "items", [axes])]
    if not getattr(op.kwargs.get("keepdims"), "value", False) or isinstance(axes, Value):
        kept = []
    ones = range(len(lengths)) if None in kept else [axis % len(lengths) for axis in kept]
    return tuple(b.s.equal(n, ONE) if i in ones else b.s.length(n) for i, n in enumerate(lengths))
