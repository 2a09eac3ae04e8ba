"""The making of objects, and of classes."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from adcompiler.structures.trees import finaliser_of
from adcompiler.tape import opaque, unknown_calls, unseen
from adcompiler.tape.core import HANDLERS, Tape, handles
from adcompiler.tape.special import lookup, special_method

_NEW, _INIT = object.__new__, object.__init__
_COMPILED = type(_NEW), type(_INIT)


@handles(vars(type)["__call__"])
def _instantiate(tape: Tape, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    new, init = cls.__new__, lookup(cls, "__init__")
    if new is _NEW:
        instance = type.__call__(cls, *args, **kwargs) if init is _INIT else _NEW(cls)
    elif (type(new), type(init)) != _COMPILED or new in HANDLERS:
        instance = tape.call(new, cls, *args, **kwargs)
        if cls not in type(instance).__mro__:
            return instance
    else:
        return unknown_calls.call(tape, cls, args, kwargs)
    if type(init) is not FunctionType or type(instance) is not cls:
        init = special_method(instance, "__init__")
    if init is not _INIT:
        tape.call(init, instance, *args, **kwargs)
    if finaliser := finaliser_of(type(instance)):
        unseen.watch_finaliser(tape, instance, finaliser)
    return instance


@handles(builtins.__build_class__)
def _build_class(tape: Tape, body: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """A class's body runs untouched. Its methods are transformed when they are called."""
    literals = list(_literals(body.__code__.co_consts))
    return opaque.watch(tape, builtins.__build_class__, (body, *args), kwargs, literals)


def _literals(constants: Any) -> Iterator[Any]:
    for constant in constants:
        if isinstance(constant, (tuple, frozenset, CodeType)):
            yield from _literals(getattr(constant, "co_consts", constant))
        else:
            yield constant
