"""Calls with effects in typed code: what typed forms are written with, and `with` blocks."""

from __future__ import annotations

from types import MethodType
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Effect, Operand, Value, values_in
from adcompiler.ir.types import Array, Handle, Scalar, type_of
from adcompiler.locations import is_ours
from adcompiler.ops.access import NONE
from adcompiler.ops.inference import result_type
from adcompiler.ops.record import Operation, declare
from adcompiler.runtime import blocks, intrinsics, typed_only
from adcompiler.runtime.descriptors import bound_to, lookup
from adcompiler.runtime.speculation import leave_to_tape, require, require_type
from adcompiler.tape.once import Effects, is_generator
from adcompiler.typed import preconditions
from adcompiler.typed.specialise import objects
from adcompiler.typed.specialise.calls import Specialiser, handles
from adcompiler.typed.specialise.text_calls import shown
from adcompiler.typed.specialise.values import Abstract, Group, Outside, described, type_in

declare([Effects.once, Effects.copy_of, leave_to_tape], Operation(has_effects=True, flows=NONE))


def _effects(s: Specialiser) -> Value:
    effects = s.world.journal()
    s.at_head(Effects.start, lambda: s.do(Effects.start, effects))
    return effects


def _type_for(cls: type | None) -> Any:
    return cls and (type_of(cls()) if cls in (int, float) else Handle(cls))


@handles(require)
def _require(s: Specialiser, condition: Abstract, /) -> Abstract:
    s.require(s.run(bool, condition))
    return Const(None)


@handles(typed_only.decline)
def _decline(s: Specialiser, reason: Const, /) -> Abstract:
    raise Declined(reason.value)


@handles(typed_only.constant)
def _constant(s: Specialiser, value: Abstract, /) -> Abstract:
    s.do(preconditions.constant, *values_in([s.operand(value)]), effect=Effect.RAISES)
    return value


@handles(typed_only.once)
def _once(s: Specialiser, kind: Const, function: Const, /, *args: Any, **kwargs: Any) -> Abstract:
    stack = [op.at.location for op in s.calls]
    places = tuple(place for place in stack if not is_ours(place.filename))
    places = places or (s.at.location,)  # a generator runs after the call that made it
    s.world.enclosing.update(place[:2] for place in stack)
    s.world.sites += [places] * (places not in s.world.sites)
    operands = [_effects(s), s.world.sites.index(places), function, *(shown(s, x) for x in args)]
    named = {name: shown(s, arg) for name, arg in kwargs.items()}
    result = s.call(
        Effects.once, *operands, kwargs=named, kind=_type_for(kind.value), effect=Effect.WRITES
    )
    s.generators[result] = False
    return result if kind.value else Const(None)


@handles(typed_only.made)
def _made(s: Specialiser, kind: Const, function: Const, /, *args: Abstract) -> Abstract:
    operands = list(map(s.operand, args))
    if not all(value.type and value.type.dtype.kind in "iu" for value in values_in(operands)):
        raise Declined(f"a {kind.value.__name__} is made from more than integers")
    result: Value = s.call(function, *operands, kind=Handle(kind.value), effect=Effect.WRITES)
    s.generators[result] = True
    return result


@handles(typed_only.drawn)
def _drawn(s: Specialiser, method: Const, rng: Abstract, /, *args: Any, **kwargs: Any) -> Abstract:
    cls = rng.kind if isinstance(rng, Outside) else type_in(rng)
    if not is_generator(cls):
        raise Declined(f"a {described(rng)} is drawn from only at run time")
    if isinstance(rng, Const):
        rng = s.world.root(rng.value)
    if not s.generators.get(rng):
        rng = _copy_of(s, rng)
    given: tuple[Operand, ...] = (rng, *map(s.operand, args))
    named = {name: s.operand(arg) for name, arg in kwargs.items()}
    if method.value.__name__ == "seed":
        s.do(method, *given)
        return Const(None)
    if not isinstance(kind := result_type(method.value, given, named), (Scalar, Array)):
        raise Declined("a draw gives more than one array")
    _constant(s, Group(tuple, (*args, *kwargs.values())))
    result = s.call(method, *given, kwargs=named, kind=kind, effect=Effect.WRITES)
    if any(isinstance(value.type, Array) for value in values_in((*given, *named.values()))):
        ndim = kind.ndim if isinstance(kind, Array) else None
        s.do(require_type, result, kind.dtype, ndim, effect=Effect.RAISES)
    return result


def _copy_of(s: Specialiser, rng: Abstract) -> Abstract:
    """What is drawn from in place of a generator that outlasts this run."""
    effects = _effects(s)

    def copy(given: Value) -> Value:
        return s.call(
            Effects.copy_of, effects, given, kind=given.type, effect=Effect.WRITES, name="rng"
        )

    if isinstance(rng, Outside):
        return s.at_head(rng, lambda: copy(s.world.handle(rng, "generator")))
    if rng in s.generators:
        return copy(rng)
    raise Declined("which generator is drawn from is known only at run time")


# `with` blocks


@handles(np.errstate)
def _errstate(s: Specialiser, **modes: Abstract) -> Abstract:
    kinds = ("divide", "over", "under", "invalid", "all")
    if not modes or any(name not in kinds or s.static(modes[name]) != "ignore" for name in modes):
        raise Declined("np.errstate is followed only at run time, unless all it does is ignore")
    return Group(np.errstate, tuple(map(Const, modes)))


def _enter_errstate(state: Any) -> None:
    raise NotImplementedError("known to the specialiser")


def _leave_errstate(state: Any, *error: Any) -> None:
    return None


@handles(_enter_errstate)
def _entered(s: Specialiser, state: Group) -> Abstract:
    s.entering = tuple(name.value for name in state.items)
    return Const(None)


@handles(intrinsics.context_method)
def _context_method(s: Specialiser, manager: Abstract, name: Const) -> Abstract:
    cls = type_in(manager) or getattr(manager, "kind", None)
    if cls is np.errstate and isinstance(manager, Group):
        return Const(_enter_errstate if name.value == "__enter__" else _leave_errstate)
    is_ours = isinstance(cls, type) and cls.__module__.startswith("adcompiler")
    if not isinstance(cls, type) or is_ours or issubclass(cls, blocks.ignore_derivatives):
        raise Declined(f"a block of {described(manager)} is followed only at run time")
    if not callable(lookup(cls, name.value)) or isinstance(lookup(cls, name.value), staticmethod):
        raise Declined(f"{name.value} of a {described(manager)} is found only at run time")
    return objects.class_attribute(s, cls, name.value)


@handles(bound_to)
def _bound_to(s: Specialiser, owner: Abstract, method: Abstract) -> Abstract:
    actual = method.value if isinstance(method, Const) else method.actual
    if type(actual) is not type(_bound_to):
        raise Declined(f"a {described(method)} is bound only at run time")
    return Group(MethodType, (method, owner))
