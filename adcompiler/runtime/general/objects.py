"""Attributes and the making of objects, with whatever part of them is Python code transformed."""

from __future__ import annotations

import dataclasses
import inspect
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.general import arrays, opaque
from adcompiler.runtime.general.operators import python_method
from adcompiler.runtime.general.rules import NUMERIC
from adcompiler.runtime.general.tape import Tape, handles, lookup


@handles(getattr)
def _getattr(tape: Tape, owner: Any, name: str, *default: Any) -> Any:
    if type(owner) is ModuleType:
        return getattr(owner, name, *default)
    try:
        return _attribute(tape, owner, name)
    except AttributeError:
        if default:
            return default[0]
        raise


@handles(hasattr)
def _hasattr(tape: Tape, owner: Any, name: str) -> bool:
    return _getattr(tape, owner, name, tape) is not tape


def _attribute(tape: Tape, owner: Any, name: str) -> Any:
    if isinstance(owner, NUMERIC) and name in ("real", "imag") and tape.node(owner):
        return tape.call(getattr(np, name), owner)
    try:
        if method := python_method(owner, "__getattribute__"):
            return tape.call(method, owner, name)
        return _stored_attribute(tape, owner, name)
    except AttributeError:
        if method := python_method(owner, "__getattr__"):
            return tape.call(method, owner, name)
        raise


@handles(object.__getattribute__)
def _stored_attribute(tape: Tape, owner: Any, name: str) -> Any:
    if type(owner) is super:
        instance, order = owner.__self__, owner.__self_class__.__mro__  # type: ignore[attr-defined]
        later = order[order.index(owner.__thisclass__) + 1 :]  # type: ignore[attr-defined]
        found = next((vars(base)[name] for base in later if name in vars(base)), None)
    else:
        instance, found = owner, lookup(type(owner), name)
    if isinstance(found, property) and found.fget is not None:
        return tape.call(found.fget, instance)
    if found is not None and (get := python_method(found, "__get__")):
        if hasattr(type(found), "__set__") or name not in getattr(instance, "__dict__", ()):
            return tape.call(get, found, instance, type(instance))
    inherited = lookup(type(owner), "__getattribute__")
    return (object.__getattribute__ if type(inherited) is FunctionType else inherited)(owner, name)


@handles(setattr)
def _setattr(tape: Tape, owner: Any, name: str, value: Any) -> None:
    if method := python_method(owner, "__setattr__"):
        tape.call(method, owner, name, value)
    elif isinstance(owner, np.ndarray) and name in ("real", "imag"):
        arrays.write(tape, getattr(owner, name), ..., value)
    elif isinstance(owner, np.ndarray) and (tape.find(owner) or tape.node(value)):
        cause = f"assigning to an array's .{name} cannot be differentiated"
        raise UnsupportedError(cause, "Use reshape, or assign to its elements.")
    else:
        _store_attribute(tape, owner, name, value, setattr)


@handles(object.__setattr__)
def _store_attribute(
    tape: Tape, owner: Any, name: str, value: Any, store: Any = object.__setattr__
) -> None:
    found = lookup(type(owner), name)
    if isinstance(found, property) and found.fset is not None:
        tape.call(found.fset, owner, value)
    elif found is not None and (method := python_method(found, "__set__")):
        tape.call(method, found, owner, value)
    else:
        store(owner, name, value)


@handles(vars(type)["__call__"])
def _instantiate(tape: Tape, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    new, init = cls.__new__, lookup(cls, "__init__")
    if issubclass(cls, tuple) and "_make" in dir(cls) and new.__code__.co_name == "<lambda>":
        return cls(*args, **kwargs)
    if type(new) is FunctionType:
        instance = tape.call(new, cls, *args, **kwargs)
    elif issubclass(cls, BaseException) or type(init) is FunctionType:
        holds_nothing = new is object.__new__ or issubclass(cls, (list, dict, set))
        if not (holds_nothing or issubclass(cls, BaseException)):
            return opaque.call(tape, cls, args, kwargs)
        instance = new(cls) if holds_nothing else new(cls, *args, **kwargs)
    else:
        return opaque.call(tape, cls, args, kwargs)
    if not isinstance(instance, cls):
        return instance
    if type(init) is not FunctionType:
        if init is not object.__init__:
            tape.call(init, instance, *args, **kwargs)
    elif dataclasses.is_dataclass(cls) and init.__code__.co_filename == "<string>":
        _init_dataclass(tape, instance, init, args, kwargs)
    else:
        tape.call(init, instance, *args, **kwargs)
    return instance


def _init_dataclass(tape: Tape, instance: Any, init: Any, args: Any, kwargs: Any) -> None:
    """What a dataclass's generated `__init__` does, which has no source."""
    given = inspect.signature(init).bind(instance, *args, **kwargs).arguments
    frozen, stored = instance.__dataclass_params__.frozen, dataclasses.fields(instance)
    for field in stored:
        if field.name in given:
            value = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            value = tape.call(field.default_factory)
        elif field.default is not dataclasses.MISSING:
            value = field.default
        else:
            continue
        tape.call(object.__setattr__ if frozen else setattr, instance, field.name, value)
    if method := python_method(instance, "__post_init__"):
        parameters = inspect.signature(init).parameters
        extra = [f for f in instance.__dataclass_fields__.values() if f not in stored]
        tape.call(
            method, instance, *[given.get(f.name, f.default) for f in extra if f.name in parameters]
        )
