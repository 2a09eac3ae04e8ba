"""Lowers each call of typed IR to scalar loops, by its function's record."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from adcompiler.ir.nodes import Call, Const, Declined, Operand, Pack, Value, operands, values_in
from adcompiler.ir.types import BOOL, INT, Handle, Scalar, is_either
from adcompiler.loops import alternatives, orders
from adcompiler.loops.environment import MOST_REPEATED, Environment
from adcompiler.loops.numbers import has_machine_type
from adcompiler.ops import effects, gather, wording
from adcompiler.ops.inference import result_type, result_with
from adcompiler.ops.record import Cost, Write, named, operation_of
from adcompiler.ops.scalars import UNROLLED, constant
from adcompiler.ops.tensors import Strided, Tensor
from adcompiler.runtime.edges import count_edges
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import View, find_rule
from adcompiler.runtime.speculation import leave_to_tape, require, require_type
from adcompiler.runtime.support import same_value
from adcompiler.typed.facts import Facts

_LANES = 8
_FOLDED = named("add sub mul lt le gt ge eq ne not_", operator)


def why_not_lowered(op: Call, facts: Facts) -> str | None:
    """What shows from a call alone. Its lowering may still decline the operands that it meets."""
    function, record = op.function, operation_of(op.function)
    if wording.literal_in(op) is not None or wording.compares_texts(op):
        return None
    for value in (*op.results, *values_in(operands(op))):
        for kind in getattr(value.type, "alternatives", [value.type]):
            is_drawn_from = isinstance(kind, Handle) and record.has_effects
            if kind and not (is_drawn_from or has_machine_type(kind.dtype)):
                return f"{kind.dtype} has no machine code"
    if effects.is_shape_query(op) or effects.is_check(op) or effects.index_of(op):
        return None
    if record.write or function in (require, leave_to_tape, same_value, count_edges):
        return None
    is_unseen_view = isinstance(find_rule(function), View) and not effects.viewed(op)
    base = op.args[0] if is_unseen_view and op.results else effects.viewed_in_part(op)
    if base and (facts.is_written(base) or facts.is_pinned(op.result)):
        return f"{dotted_name(function)} gives a view of an array that may be written"
    if record.form and effects.binds(record.form, *op.args, **op.kwargs):
        return None
    return _why_not_direct(op)


def _why_not_direct(op: Call) -> str | None:
    function, record = op.function, operation_of(op.function)
    if op.unpack or not op.results or not (record.loops or record.pointwise):
        return f"{dotted_name(function)} is not compiled to machine code"
    if record.loops:
        fits = effects.binds(record.loops, None, None, *op.args, **op.kwargs)
    else:
        on_arrays = not all(isinstance(arg.type, Scalar) for arg in op.args)
        fits = not op.kwargs and effects.is_elementwise(function, on_arrays)
    return None if fits else f"this form of {dotted_name(function)} is not compiled"


def lower_call(b: Environment, op: Call) -> None:
    if reason := why_not_lowered(op, b.facts):
        raise Declined(reason)
    if effects.is_shape_query(op):
        b.lowered[op.result] = _answer(b, op, b.read(op.args[0]))
        return
    if (text := wording.literal_in(op)) is not None:
        b.lowered[op.result] = Const(wording.word_for(text))
        return
    if wording.compares_texts(op):
        sides = (
            Const(wording.word_for(x.value)) if type(x) is Const else b.read(x) for x in op.args
        )
        b.bind(op.result, b.s.compare(op.function, *sides))
        return
    if effects.is_check(op):
        # A lowering gives a result in memory of its own, of a type that was found for it.
        if op.function is require_type:
            alternatives.require_dtype(b.s, op, b.lowered)
        return
    taken = {v for v in values_in(operands(op)) if b.fusion.last_use[v] is op}
    if effects.written(op):
        b.settle(taken)
        _write(b, op, list(map(b.read, op.args)))
        return
    b.pending = [value for value in b.pending if value not in taken]
    if op.function in (require, leave_to_tape):
        b.s.require(b.read(op.args[0]) if op.function is require else Const(False))
        return
    if op.function is count_edges:
        b.s.do(count_edges, op.args[0], b.read(op.args[1]))
        return
    if not effects.index_of(op) and (reason := _why_not_direct(op)):
        raise Declined(reason)
    result = _item(b, op) if effects.index_of(op) else _typed_result(b, op)
    if b.orders is not None and orders.has_order(op.result):
        b.orders[op.result] = orders.result_orders(op, b.orders, b.lowered)
    b.bind(op.result, result, is_view=effects.viewed(op) is not None)


def _answer(b: Environment, op: Call, subject: Any) -> Any:
    s = b.s
    if isinstance(subject, Pack):
        return s.turns(*s.bounds(subject.items))
    if op.result.type is None:
        return subject.shape
    return s.length(subject.shape[0] if op.function is len else s.product(subject.shape))


def _parts(index: Any) -> list[Any]:
    return list(index) if isinstance(index, tuple) else [index]


def _item(b: Environment, op: Call) -> Any:
    s, (container, index) = b.s, map(b.read, op.args)
    if isinstance(container, tuple):
        return container[constant(index)]
    if effects.is_basic_index(op.args[1]):
        part = s.indexed(container, _parts(index))
    else:
        is_summed = b.facts.is_active(op.args[0]) and not b.depth
        part = gather.gathered(s, s.widened(container) if is_summed else container, _parts(index))
    return s.get(part, ()) if isinstance(op.result.type, Scalar) else part


def _typed_result(b: Environment, op: Call) -> Any:
    lower = functools.partial(_result, b, op)
    if tagged := alternatives.tagged_in(op, b.lowered):
        return alternatives.by_types(b.s, op, tagged, lower)
    kind = op.result.type
    if is_either(kind):  # it had tagged operands, until they were found to be constants
        kind = result_with(op.function, op.args, op.kwargs, {}) or kind.alternatives[0]  # type: ignore[assignment,union-attr]
    return lower({}, kind)


def _result(b: Environment, op: Call, instead: Mapping[Value, Operand], kind: Any) -> Any:
    s, record = b.s, operation_of(op.function)
    args = [b.read(arg, instead) for arg in op.args]
    if record.pointwise and _are_known_integers(args, kind) and op.function in _FOLDED:
        return Const(kind.dtype.type(op.function(*map(constant, args))).item())
    if record.loops:
        kwargs = {name: b.read(arg, instead) for name, arg in op.kwargs.items()}
        array = record.loops(s, kind.dtype, *args, **kwargs)
        return alternatives.converted(s, s.get(array, ()), kind) if type(kind) is Scalar else array
    assert record.pointwise is not None
    tensors = list(map(s.tensor, args))
    # An operator on arrays is its ufunc, which may round otherwise than it does on numbers.
    on_arrays = any(isinstance(arg, Tensor) for arg in args)
    function = (on_arrays and record.pointwise.ufunc) or op.function
    if isinstance(kind, Scalar):
        return s.apply(function, kind, [s.get(tensor, ()) for tensor in tensors])
    each = Scalar(kind.dtype)
    is_spread = bool(record.pointwise.vectorised) and _has_ragged_rows(tensors)
    if is_spread and not s.is_flat(tensors[0]):
        tensors = [s.copied(tensors[0])]
    result = s.elementwise(kind.dtype, lambda *xs: s.apply(function, each, xs), *tensors)
    if is_spread:
        return s.copied(result)
    is_square = op.function is operator.pow and constant(args[1]) == 2
    if record.pointwise.cost is Cost.LESS or record.pointwise.instruction == "abs" or is_square:
        return result
    return replace(result, cost=result.cost + MOST_REPEATED)


def _has_ragged_rows(tensors: list[Tensor]) -> bool:
    """Whether one array's rows fill so few vectors that a dear function should take them as one."""
    shape = tensors[0].shape
    length = constant(shape[-1]) if len(tensors) == 1 and len(shape) > 1 else None
    return length is not None and length > UNROLLED and length % _LANES != 0


def _are_known_integers(args: list[Any], kind: Any) -> bool:
    """Lengths are often known only now, and a branch on them need not stay."""
    return kind in (BOOL, INT) and all(
        abs(x.value) < 1 << 30 if type(x) is Const and x.type in (BOOL, INT) else False
        for x in args
    )


def _write(b: Environment, op: Call, args: list[Any]) -> None:
    s, target, value = b.s, args[0], b.s.tensor(args[-1])
    if operation_of(op.function).write is Write.UPDATE:
        function = operator.add if op.function is operator.iadd else operator.sub
        kind: Any = result_type(function, op.args, {})
        each = Scalar(kind.dtype)
        value = s.broadcast(value, target.shape)
        total = s.elementwise(kind.dtype, lambda *xs: s.apply(function, each, xs), target, value)
        s.assign(target, total)
    elif effects.is_basic_index(op.args[1]):
        place = s.indexed(target, _parts(args[1]))
        assert isinstance(place, Strided)
        s.assign(place, value)
    else:
        gather.scatter(s, target, _parts(args[1]), value)
