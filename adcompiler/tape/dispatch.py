"""The one decision that is made at every call on the tape: what is it that is being called?"""

from __future__ import annotations

import functools
import weakref
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, cast

import numpy as np

from adcompiler.runtime.mirrors import is_mirror, original_of
from adcompiler.runtime.registry import (
    REGISTRY,
    Constant,
    Elementwise,
    Wrapper,
    find_rule,
    find_typed_form,
    is_users_rule,
    python_source,
)
from adcompiler.structures.trees import stop_gradient

# Most of these are imported for the handlers that they register.
from adcompiler.tape import (  # noqa: F401
    array_rules,
    attributes,
    classes,
    containers,
    conversions,
    folds,
    functions,
    hooks,
    ignoring,
    items,
    iteration,
    opaque,
    operators,
    plain_calls,
    scalar_rules,
    squares,
    subclasses,
    unknown_calls,
    weak_references,
)
from adcompiler.tape.core import HANDLERS, Callee, Tape
from adcompiler.tape.libraries import CYTHONS
from adcompiler.tape.noticing import noticing
from adcompiler.tape.special import special_method

_DISPATCHER = type(np.sum)
_HASHED_BY_IDENTITY = {
    BuiltinFunctionType, FunctionType, type, MethodDescriptorType, WrapperDescriptorType,
    np.ufunc, _DISPATCHER,
}  # fmt: skip
_UNCHANGING = {str, list, tuple, dict, set, np.ndarray}  # and no method of theirs hides another
_PLAIN_FUNCTIONS = (FunctionType, BuiltinFunctionType)
_MOST_RESOLVED = 2000  # closures made in a loop are not kept alive without end


def resolve(tape: Tape, function: Any) -> Callee:
    kind = type(function)
    if kind is MethodType or kind is BuiltinFunctionType or kind is MethodWrapperType:
        method = function.__func__ if kind is MethodType else _unbound(function)
        if method and not find_rule(function):
            callee = tape.resolved.get(id(method)) or resolve(tape, method)
            return function if callee is method else MethodType(callee, function.__self__)
    tape.has_stopped |= function is stop_gradient
    callee = tape.watched(function, _callee(tape, function))
    if kind is not FunctionType and isinstance(function, type) and find_typed_form(function):
        callee = functools.partial(_unless_made, tape, function, callee)
    is_lasting = (
        kind in _HASHED_BY_IDENTITY or isinstance(function, type) or kind.__name__ in CYTHONS
    )
    if is_lasting or is_mirror(function):
        callee = noticing(tape, function, callee)
        callee = squares.watched(tape, function, callee) if tape.depth else callee
        if len(tape.kept) > _MOST_RESOLVED:
            tape.forget_classes()
        resolved, key = tape.resolved, id(function)
        resolved[key] = callee
        if kind is FunctionType:  # what a closure holds must not outlive it
            function = weakref.ref(function, lambda _: resolved.pop(key, None))
        tape.kept.append(function)
    return callee


def _unless_made(tape: Tape, cls: type, make: Callee, /, *args: Any, **kwargs: Any) -> Any:
    """Typed code that was abandoned may have made the instance, and shown that it did."""
    outcome = tape.owed.take(cls, args) if tape.owed.pending else None
    return outcome.repeated() if outcome else make(*args, **kwargs)


def _callee(tape: Tape, function: Any) -> Callee:
    kind, rule = type(function), find_rule(function)
    if rule is None and kind in _PLAIN_FUNCTIONS and function in REGISTRY.dispatchers:
        return functools.partial(conversions.implement, tape, function)
    if kind is FunctionType and not (rule or function in HANDLERS or is_mirror(function)):
        return functions.callee(tape, function)
    is_hashable = kind in _HASHED_BY_IDENTITY or function is np.dtype or kind.__name__ in CYTHONS
    handler = HANDLERS.get(function) if is_hashable else None
    if is_mirror(function):
        handler = HANDLERS.get(function) or HANDLERS.get(original_of(function))
    if rule and is_users_rule(function):
        return functools.partial(conversions.apply_rule, tape, function)
    if rule:
        by_rule = functools.partial(conversions.apply_rule, tape, function)
        general: Callee = MethodType(handler, tape) if handler else by_rule
        if isinstance(rule, Elementwise) and not is_mirror(function):
            return scalar_rules.elementwise(
                tape, function, rule, array_rules.elementwise(tape, function, rule, general)
            )
        if is_mirror(function):
            return general
        if not handler:
            general = plain_calls.callee(tape, function, rule, general)
        # A scalar shares the rules of methods, which it cannot be passed to as it is.
        is_function = isinstance(rule, Constant) and kind is not MethodDescriptorType
        return scalar_rules.constant(function, general) if is_function else general
    if handler:
        moves = getattr(handler, "__func__", None) is iteration.as_it_is and not is_mirror(function)
        return cast(Callee, function) if moves else MethodType(handler, tape)
    if kind is FunctionType:
        return functions.callee(tape, function)
    if kind is _DISPATCHER and type(function._implementation) is FunctionType:
        return functools.partial(conversions.dispatch, tape, function)
    if isinstance(function, Wrapper):
        return tape.through(function.__wrapped__)
    if source := python_source(function):
        return functools.partial(_compiled_from, tape, function, source)
    if not callable(function):
        return function  # the call raises
    method = None if kind is np.ufunc else special_method(function, "__call__")
    if method is not None and (type(method) is not WrapperDescriptorType or method in HANDLERS):
        return MethodType(tape.resolved.get(id(method)) or resolve(tape, method), function)
    return unknown_calls.callee(tape, function)


def _compiled_from(tape: Tape, function: Any, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (found := opaque.constants_within(tape, source, args, kwargs)) is None:
        return tape.call(source, *args, **kwargs)
    return opaque.run_on_constants(tape, function, args, kwargs, found)


def _unbound(method: Any) -> Any:
    """`list.append`, for `[].append`. A NumPy scalar's methods are those of arrays."""
    owner, name = method.__self__, method.__name__
    if owner is None or isinstance(owner, ModuleType):
        return None
    if type(owner) in _UNCHANGING:
        own = getattr(type(owner), name, None)
        if type(own) is MethodDescriptorType or type(own) is WrapperDescriptorType:
            return own
    if isinstance(owner, np.generic):
        shared = getattr(np.ndarray, name, None)
        if find_rule(shared):
            return shared
    for base in type(owner).__mro__:
        found: Any = base.__dict__.get(name)
        if getattr(found, "__objclass__", None) is base and found.__get__(owner) == method:
            return found
    return None
