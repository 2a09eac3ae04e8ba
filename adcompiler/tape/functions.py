"""Calls of Python functions: transformed, rebuilt if they are generated, or run untouched."""

from __future__ import annotations

import dataclasses
import dis
import functools
import inspect
import re
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

from adcompiler.errors import SourceError, UnsupportedError
from adcompiler.locations import is_library
from adcompiler.runtime.by_class import by_class
from adcompiler.runtime.frames import check_depth, is_limit_unsafe
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.signatures import bind, parameter_names
from adcompiler.tape import opaque, special
from adcompiler.tape.core import Tape
from adcompiler.tape.libraries import Refusal, Treatment, treatment_of

Callee = Callable[..., Any]
# A function of only these instructions packs its arguments, and so needs no source.
_MOVES = re.compile("RESUME|RETURN_(VALUE|CONST)|LOAD_(FAST|CONST|SMALL_INT)|BUILD_(TUPLE|LIST)")
_IRREGULAR = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def callee(tape: Tape, function: FunctionType) -> Callee:
    """The user's functions are always transformed; a library's, if they can meet active values."""
    code = function.__code__
    if code.co_filename == "<string>" and (rebuilt := _generated(tape, function)):
        return rebuilt
    if not is_library(code.co_filename):
        return _transformed(tape, function)
    treatment = treatment_of(function)
    if treatment is Treatment.SHOWS or treatment is Treatment.INSPECTS:
        run = opaque.show if treatment is Treatment.SHOWS else opaque.watch
        return lambda *args, **kwargs: run(tape, function, args, kwargs)
    if isinstance(treatment, Refusal):
        return _unless_active(tape, function, lambda: _refuse(function, treatment))
    if treatment is Treatment.ALWAYS or code.co_flags & inspect.CO_GENERATOR:
        return _transformed(tape, function)
    return _unless_active(tape, function, functools.cache(lambda: _transformed(tape, function)))


def _unless_active(tape: Tape, function: FunctionType, otherwise: Callable[[], Callee]) -> Callee:
    def call(*args: Any, **kwargs: Any) -> Any:
        found = opaque.constants_within(tape, function, args, kwargs)
        if found is None:
            return otherwise()(*args, **kwargs)
        return opaque.run_on_constants(tape, function, args, kwargs, found)

    return call


def _refuse(function: FunctionType, refusal: Refusal) -> Callee:
    raise refusal.error(refusal.cause.format(dotted_name(function)), refusal.remedy)


def _transformed(tape: Tape, function: FunctionType) -> Callee:
    try:
        run = tape.compiler.transformed(function)
    except (SourceError, UnsupportedError):
        if all(_MOVES.match(step.opname) for step in dis.get_instructions(function)):
            return function
        # The refusal is raised again, with the caller's line, if an active value gets there.
        return _unless_active(tape, function, lambda: tape.compiler.transformed(function))
    code, alive = function.__code__, weakref.ref(function)
    for leaf, refusal in tape.frozen.pop(code, ()) if tape.frozen else ():
        opaque.distrust_with(tape, leaf, refusal)
    count = -1 if code.co_kwonlyargcount or code.co_flags & _IRREGULAR else code.co_argcount

    may_overflow = is_limit_unsafe()

    def call(*args: Any, **kwargs: Any) -> Any:
        called: Any = alive()
        if may_overflow:
            check_depth()
        if kwargs or len(args) != count:
            args = bind(called, args, kwargs)
        return run(tape, called, *args)

    def start(*args: Any, **kwargs: Any) -> Any:
        tape.generators.add(generator := call(*args, **kwargs))
        return generator

    return start if code.co_flags & inspect.CO_GENERATOR else call


def _generated(tape: Tape, function: FunctionType) -> Callee | None:
    """What stands for a method that the standard library made from text, which is now gone."""
    code = function.__code__
    if "_tuple_new" in function.__globals__:
        return function  # a named tuple's `__new__`
    if not code.co_qualname.startswith("__create_fn__."):
        return None
    if code.co_name == "__init__":
        return _dataclass_init(tape, function)
    if code.co_name in ("__repr__", "__setattr__", "__delattr__"):
        run = opaque.show if code.co_name == "__repr__" else opaque.watch
        return lambda *args: run(tape, function, args, {})
    return lambda *args: special.compare(tape, args, function, *args)


def _dataclass_init(tape: Tape, init: FunctionType) -> Callee:
    names = parameter_names(init.__code__)
    from_factory = vars(dataclasses)["_HAS_DEFAULT_FACTORY"]

    @by_class
    def plan(cls: Any) -> tuple[Any, list[Any], list[int]]:
        owner = next(base for base in cls.__mro__ if vars(base).get("__init__") is init)
        store = object.__setattr__ if owner.__dataclass_params__.frozen else setattr
        fields = {field.name: field for field in dataclasses.fields(owner)}
        steps = [
            (field, names.index(name) if field.init else None)
            for name, field in fields.items()
            if field.init
            or field.default_factory is not dataclasses.MISSING
            or (field.default is not dataclasses.MISSING and "__slots__" in vars(owner))
        ]
        passed_on = [n for n in owner.__dataclass_fields__ if n in names[1:] and n not in fields]
        return store, steps, [names.index(name) for name in passed_on]

    def call(*args: Any, **kwargs: Any) -> None:
        given = bind(init, args, kwargs)
        store, steps, passed_on = plan(type(given[0]))
        for field, position in steps:
            value = field.default if position is None else given[position]
            if value is from_factory or (position is None and value is dataclasses.MISSING):
                value = tape.call(field.default_factory)
            tape.call(store, given[0], field.name, value)
        if "__post_init__" in init.__code__.co_names:
            method = tape.call(getattr, given[0], "__post_init__")
            tape.call(method, *[given[position] for position in passed_on])

    return call
