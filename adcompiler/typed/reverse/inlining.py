"""Inlines rules: an elementwise rule's partials, and any other rule's forward part and `back`."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    Effect,
    Op,
    Operand,
    Pack,
    Region,
    Try,
    Value,
    calls,
    substitute,
    values_in,
)
from adcompiler.ir.types import Array, Flavour, Type, is_complex, is_inexact, is_on_device
from adcompiler.ops import effects
from adcompiler.ops.pointwise import over
from adcompiler.runtime.device import to_device
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.precision import at_least_single, is_narrow
from adcompiler.runtime.registry import Elementwise, Pullback, find_rule, rule_of
from adcompiler.runtime.speculation import require
from adcompiler.runtime.support import (
    Quotient,
    chain,
    chain_divide,
    chain_matmul,
    force,
    long_matmul,
    received,
    same_value,
    unbroadcast,
)
from adcompiler.tape.one_call import on_tape
from adcompiler.typed.reverse.cotangents import Cotangents, promoted
from adcompiler.typed.specialise.values import Abstract, Closure, Group, is_none

# A longer rule, such as a decomposition's, is called: inlined, it is slow to compile and to read.
_LONGEST_INLINED = 1200
_MAKE_ARRAYS = (np.zeros, np.matmul, operator.matmul, chain_matmul, long_matmul)


@dataclass
class Back:
    """A rule's `back`, from the results' cotangents to a cotangent for each of `targets`."""

    region: Region
    targets: list[Operand]


# Elementwise rules


def pull_elementwise(out: Cotangents, op: Call, rule: Elementwise, d: Operand) -> None:
    y = op.result
    narrow, precise = out.unspread(d), [_as_precise(out, x, y) for x in (y, *op.args)]
    if narrow.type is None or narrow.type.ndim:
        narrow = d
    if is_on_device(y.type) and not any(is_on_device(arg.type) for arg in op.args):
        # CuPy's function of numbers alone: a partial may not mix them with its result.
        precise[1:] = (out.run(to_device, x) if isinstance(x, Value) else x for x in precise[1:])
    for arg, partial in zip(op.args, rule.partials, strict=True):
        if partial is None or not out.facts.is_active(arg):
            continue
        slope = out.invoke(Const(partial), precise, {})
        is_quotient = isinstance(slope, Group) and slope.kind is Quotient
        factors = [_factor(out, op, part) for part in (slope.items if is_quotient else [slope])]
        share = _times(out, narrow, factors[0])
        if is_quotient:
            share = _over(out, share, factors[1])
        fresh = share is not narrow
        if narrow is not d and not any(out.has_shape_of(factor, y) for factor in factors):
            kind = promoted(share, d)
            share, fresh = out.call(np.broadcast_to, share, out.shape(y), kind=kind), False
        out.send_broadcast(arg, share, out.has_shape_of(arg, y), fresh)


def _factor(out: Cotangents, op: Call, part: Abstract) -> Operand:
    """A slope, or a side of a Quotient, typed and conjugated."""
    factor = out.operand(part)
    if isinstance(factor, Value) and factor.type is None:
        factor.type = promoted(op.result, *op.args)
        if not is_complex(factor.type):  # a partial may go by way of complex numbers
            factor = out.call(np.real, factor, kind=factor.type)
    return out.operand(out.run(np.conj, factor)) if is_complex(factor.type) else factor


def _as_precise(out: Cotangents, arg: Operand, y: Value) -> Operand:
    """An operand for the partials: as precise as `y`, and in single precision at least.

    A number that is a truth value on some paths is made a float, which has a sign and an opposite.
    """
    kind, wanted = arg.type, y.type
    if not is_inexact(kind) or getattr(kind, "flavour", None) is Flavour.PYTHON:
        return arg
    assert kind is not None and wanted is not None
    least = at_least_single(np.finfo(wanted.dtype).dtype)
    may_be_truth = any(own.dtype.kind == "b" for own in getattr(kind, "alternatives", ()))
    if np.finfo(kind.dtype).bits >= np.finfo(least).bits and not may_be_truth:
        return arg
    return out.run(np.multiply, arg, Const(least.type(1.0)))


def _times(out: Cotangents, d: Operand, slope: Operand) -> Operand:
    """The chain rule's product, written as a person would."""
    if isinstance(slope, Const) and slope.value in (1, -1):
        return d if slope.value == 1 else _negated(out, d)
    if inner := _parts(out, slope, operator.neg):
        return _negated(out, _times(out, d, inner[0]))
    if isinstance(d.type, Array) and (inner := out.made_by(d, operator.neg)):
        return _negated(out, _times(out, inner[0], slope))
    kind = promoted(d, slope)
    if isinstance(slope, Const) and 0 < abs(slope.value) < np.inf:
        return out.call(operator.mul, slope, d, kind=kind)
    if out.careful:
        return out.call(chain, d, slope, kind=kind)
    if (parts := _parts(out, slope, operator.truediv)) and _is_moderate(parts[0]):
        quotient = over if _shares_reciprocals(out, kind) else operator.truediv
        return out.call(quotient, _times(out, d, parts[0]), parts[1], kind=kind)
    if (parts := _parts(out, slope, operator.mul)) and _is_moderate(parts[0]):
        return _times(out, _times(out, d, parts[0]), parts[1])
    return out.call(operator.mul, d, slope, kind=kind)


def _over(out: Cotangents, d: Operand, divisor: Operand) -> Operand:
    if isinstance(divisor, Const) and divisor.value == 1:
        return d
    if inner := _parts(out, d, operator.neg):
        return _negated(out, _over(out, inner[0], divisor))
    if _shares_reciprocals(out, kind := promoted(d, divisor)):
        return out.call(over, d, divisor, kind=kind)
    share = out.operand(out.run(chain_divide, d, divisor))
    if isinstance(share, Value):
        share.type = kind
    return share


def _shares_reciprocals(out: Cotangents, kind: Type) -> bool:
    return out.is_hasty and not is_complex(kind)


def _parts(out: Cotangents, slope: Operand, function: Any) -> tuple[Operand, ...] | None:
    """The operands from which `function` made `slope`, if they can stand in for it.

    An array that the forward pass made the slope from may have been written since, and an
    unsigned integer wraps when it is negated.
    """
    parts = out.made_by(slope, function) or ()
    is_rules = bool(parts) and out.definitions[slope].at.step == out.at.step  # type: ignore[index]
    usable = (
        isinstance(part, Const)
        or (is_inexact(part.type) and (is_rules or not out.facts.is_written(part)))
        for part in parts
    )
    return parts if all(usable) else None


def _negated(out: Cotangents, d: Operand) -> Operand:
    return out.call(operator.neg, d, kind=d.type)


# Other rules


def push_rule(out: Cotangents, op: Call, rule: Pullback) -> Back:
    """Emit the forward part of a call that has a rule."""
    bound = effects.signature(rule.function).bind(*op.args, **op.kwargs)
    bound.apply_defaults()
    if out.facts.is_active(*bound.kwargs.values()):
        raise Declined(f"the rule for {dotted_name(op.function)} does not cover this keyword")
    targets = [arg if isinstance(arg, (Value, Pack)) else Const(None) for arg in bound.args]
    try:
        with out.tentatively(), out.within(_LONGEST_INLINED):
            return _inlined(out, op, rule, targets)
    except Declined:
        pass
    y, back = Value(), Value(name="back")
    found = out.call(rule_of, op.callee)
    out.add(Call([y, back], found, op.args, op.kwargs, out.at, Effect.RAISES, unpack=True))
    out.add(replace(op, callee=Const(tuple if op.unpack else same_value), args=(y,), kwargs={}))
    return _back(out, op, back, tuple, targets)


def push_on_tape(out: Cotangents, op: Call) -> Back:
    """Emit a call whose derivative typed code cannot take, as one step on a tape of its own."""
    leaves = [leaf for arg in (*op.args, *op.kwargs.values()) for leaf in _leaves(arg)]
    flowing = set(values_in(effects.differentiable_operands(op))) & out.facts.active
    y, back = Value(), Value(name="back")
    args = op.callee, Const(tuple(leaf in flowing for leaf in leaves)), *op.args
    out.add(Call([y, back], Const(on_tape), args, op.kwargs, out.at, Effect.RAISES, unpack=True))
    out.add(replace(op, callee=Const(tuple if op.unpack else same_value), args=(y,), kwargs={}))
    targets: list[Operand] = [leaf for leaf in leaves if leaf in flowing]
    with out.inside(Region([Value(out.type_for(result.type)) for result in op.results])) as region:
        found = [Value(out.type_for(target.type)) for target in targets]
        out.unpack(found, back, *region.params, effect=Effect.NONE)
        region.yields = [*found]
    return Back(region, targets)


def _leaves(operand: Operand) -> list[Operand]:
    if isinstance(operand, Pack) and operand.kind in (tuple, list):
        return [leaf for item in operand.items for leaf in _leaves(item)]
    if isinstance(operand, Value) and operand.type is None:
        raise Declined("a whole shape is passed to a call that is followed only at run time")
    return [operand]


def _inlined(out: Cotangents, op: Call, rule: Pullback, targets: list[Operand]) -> Back:
    with out.inside() as forward:
        args = [_abstract(out, arg) for arg in op.args]
        kwargs = {name: _abstract(out, arg) for name, arg in op.kwargs.items()}
        returned = out.inline(Const(rule.function), args, kwargs)
    if not isinstance(returned, Group):
        raise Declined("the rule refuses this call")
    y, back = returned.items
    ys = out.elements(y) or (y,)
    definer = next((inner for inner in forward.ops if inner.results == list(ys)), None)
    if definer is None or len(ys) != len(op.results):
        raise Declined("the rule's result is not made by one operation")
    for value, result in zip(ys, op.results, strict=True):
        value.type = result.type
    made = _back(out, op, back, getattr(y, "kind", tuple), targets)
    if any(c.function is require and type(c.args[0]) is Const for c in calls(made.region.ops)):
        raise Declined("`back` may raise, when it is too late to abandon the call")
    renamed = dict(zip(ys, op.results, strict=True))
    for before, after in zip(forward.ops, substitute(forward, renamed).ops, strict=True):
        out.add(_as_primal(after, op) if before is definer else after)
    return Back(substitute(made.region, renamed), made.targets)


def _back(out: Cotangents, op: Call, back: Abstract, kind: Any, targets: list[Operand]) -> Back:
    params = [Value(out.type_for(result.type)) for result in op.results]
    with out.inside(Region(params)) as region:
        dy = Group(tuple if kind is list else kind, (*params,)) if op.unpack else params[0]
        entries = out.invoke(back, [dy], {})
        pairs = [
            pair
            for position, target in enumerate(targets)
            if out.facts.is_active(target)
            for pair in _entry(out, target, _part(out, entries, position))
        ]
        region.yields = [d for _, d in pairs]
    return Back(region, [target for target, _ in pairs])


def _part(out: Cotangents, entries: Abstract, position: int) -> Abstract:
    return out.run(operator.getitem, entries, position)


def _entry(out: Cotangents, target: Operand, entry: Abstract) -> list[tuple[Operand, Operand]]:
    """The cotangent of each active leaf of an argument, from the rule's entry for it."""
    if isinstance(entry, Closure):
        entry = out.invoke(entry, [], {})
    if is_none(entry):
        raise Declined("the rule gives no cotangent for an argument")
    if isinstance(target, Pack):
        if isinstance(entry, Value) and entry.type is None:
            entry = out.call(force, entry)
        parts = [(i, item) for i, item in enumerate(target.items) if out.facts.is_active(item)]
        return [pair for i, item in parts for pair in _entry(out, item, _part(out, entry, i))]
    d = out.operand(entry)
    made = out.definitions.get(d) if isinstance(d, Value) else None
    if made and made.function is functools.partial:  # an entry that was put off until needed
        d = out.call(*made.args, kwargs=made.kwargs)
    assert target.type is not None
    if d.type is None or d.type.ndim != target.type.ndim:
        real: dict[str, Operand] = {"real": Const(False)} if is_complex(target.type) else {}
        d = out.call(received, d, kwargs=real, kind=out.type_for(target.type))
        if out.on_device:
            d = out.call(to_device, d, kind=d.type)
    return [(target, d)]


def _abstract(out: Cotangents, operand: Operand) -> Abstract:
    if not isinstance(operand, Pack):
        whole = out.made_by(operand, getattr)
        if whole and operand.type is None:
            return out.run(np.shape, whole[0])
        return operand
    items = tuple(map(functools.partial(_abstract, out), operand.items))
    return out.new_list(items) if operand.kind is list else Group(operand.kind, items)


def pull_rule(out: Cotangents, back: Back, cotangents: list[Operand]) -> None:
    given = dict(zip(back.region.params, cotangents, strict=True))
    region = substitute(back.region, given)
    plain = not out.careful and all(map(functools.partial(_is_dense, out), cotangents))
    for op in region.ops:
        out.add(_plain_product(op) if plain else op)
    for target, d in zip(back.targets, region.yields, strict=True):
        out.send(target, d)


def _is_dense(out: Cotangents, d: Operand) -> bool:
    """Whether a cotangent is certain not to be a broadcast view, which BLAS cannot read."""
    op = out.definitions.get(d) if isinstance(d, Value) else None
    if op is None:
        return False
    if op.function is unbroadcast or (op.function is getattr and effects.viewed(op)):
        return _is_dense(out, op.args[0])
    return op.function in _MAKE_ARRAYS or effects.is_elementwise(op.function)


def _is_moderate(factor: Operand) -> bool:
    """Whether it is a constant that a cotangent can take first, and stay in range."""
    return isinstance(factor, Const) and 1 / 64 <= abs(factor.value) <= 64


def _plain_product(op: Op) -> Op:
    """A matrix product without the care for infinities, which only a careful run takes."""
    if isinstance(op, Call) and op.function is chain_matmul and all(arg.type for arg in op.args):
        is_single = all(is_narrow(arg.type.dtype) for arg in op.args if arg.type)
        return replace(op, callee=Const(long_matmul if is_single else operator.matmul))
    return op


def _as_primal(definer: Op, op: Call) -> Op:
    """The operation that gives a rule's result: the user's own call, where it is the same."""
    if not isinstance(definer, Call):
        assert not isinstance(definer, Try)
        return replace(definer, results=op.results)
    if find_rule(definer.function) is find_rule(op.function):
        return op
    return replace(definer, results=op.results, effect=op.effect)
