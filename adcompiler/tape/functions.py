"""Calls of Python functions: transformed, rebuilt if they are generated, or run untouched."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import functools
import inspect
import re
import sys
import weakref
from collections.abc import Callable
from time import thread_time
from types import CodeType, FunctionType, GeneratorType
from typing import Any, NoReturn

from adcompiler.errors import SourceError, UnsupportedError
from adcompiler.locations import is_library
from adcompiler.runtime.by_class import by_class
from adcompiler.runtime.by_code import per_code
from adcompiler.runtime.edges import EDGES
from adcompiler.runtime.frames import caller, check_depth, is_limit_unsafe
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.signatures import bind, parameter_names, positional_count
from adcompiler.tape import opaque, origins, special
from adcompiler.tape.core import FOLLOWED, HANDLERS, Followed, Tape
from adcompiler.tape.heap import package_of
from adcompiler.tape.libraries import Refusal, Treatment, is_users, treatment_of
from adcompiler.tape.reach import constants_near, is_near_active, names_in

Callee = Callable[..., Any]
# A function of only these instructions packs its arguments, and so needs no source.
_MOVES = re.compile("RESUME|RETURN_(VALUE|CONST)|LOAD_(FAST|CONST|SMALL_INT)|BUILD_(TUPLE|LIST)")
_LOOKS_AT_FRAMES = frozenset(("eval", "exec", "globals", "currentframe", "_getframe", "f_back"))


def callee(tape: Tape, function: FunctionType) -> Callee:
    """The user's functions are always transformed; a library's, unless they meet only constants."""
    code = function.__code__
    if code.co_filename == "<string>" and (rebuilt := _generated(tape, function)):
        return rebuilt
    if not is_library(code.co_filename):
        return _transformed(tape, function)
    treatment = treatment_of(function)
    if treatment is Treatment.SHOWS:
        return lambda *args, **kwargs: opaque.show(tape, function, args, kwargs)
    if treatment is Treatment.INSPECTS:
        return functools.partial(_inspect, tape, function, opaque.runner(tape, function))
    if isinstance(treatment, Refusal):
        return _unless_active(tape, function, functools.partial(_refuse, tape, function, treatment))
    if treatment is Treatment.ALWAYS or code.co_flags & inspect.CO_GENERATOR:
        _always_follow(tape, function)
        return _transformed(tape, function)
    if not names_in(code).isdisjoint(_LOOKS_AT_FRAMES):
        return _unless_active(tape, function, _when_called(tape, function))
    if is_users(function.__globals__.get("__name__")):
        return _of_package(tape, function)
    return _of_stateless(tape, function)


def _inspect(tape: Tape, function: FunctionType, run: Callee, /, *args: Any, **kwargs: Any) -> Any:
    if (found := constants_near(tape, (*args, *kwargs.values()), False)) is None:
        return opaque.watch(tape, function, args, kwargs)
    return run(args, kwargs, found)


def _when_called(tape: Tape, function: FunctionType) -> Callee:
    """The transformed function, which is compiled at its first call."""
    made: list[Callee] = []

    def call(*args: Any, **kwargs: Any) -> Any:
        if not made:
            made.append(_transformed(tape, function))
        return made[0](*args, **kwargs)

    return call


def _unless_active(tape: Tape, function: FunctionType, otherwise: Callee) -> Callee:
    def call(*args: Any, **kwargs: Any) -> Any:
        found = opaque.constants_within(tape, function, args, kwargs)
        if found is None:
            return otherwise(*args, **kwargs)
        return opaque.run_on_constants(tape, function, args, kwargs, found)

    return call


def _of_stateless(tape: Tape, function: FunctionType) -> Callee:
    """Following a call is always right, so the search for an active value may be given up.

    A function without a loop that has been followed once is no longer searched.
    """
    follow, run = _when_called(tape, function), opaque.runner(tape, function)
    is_numerical = package_of(function.__module__) not in sys.stdlib_module_names

    def call(*args: Any, **kwargs: Any) -> Any:
        if tape.owed.pending and tape.owed.may_lie_in(function.__code__):
            return follow(*args, **kwargs)
        if not tape.is_ordinary or tape.sealed_packages:
            return _unless_active(tape, function, follow)(*args, **kwargs)
        found = constants_near(tape, (*args, *kwargs.values(), function), is_numerical)
        if found is not None:
            return run(args, kwargs, found)
        if not (is_numerical and _has_loop(function.__code__)):
            _always_follow(tape, function)
        return follow(*args, **kwargs)

    return call


@per_code
def _has_loop(code: CodeType) -> bool:
    return any(step.opname == "FOR_ITER" for step in dis.get_instructions(code))


def _of_package(tape: Tape, function: FunctionType) -> Callee:
    """From a package's globals, most of the heap may be reached.

    So only a call from the user's own code is searched, and only for as long as that takes less
    time than the call itself, as where that reads a file or builds a registry.
    """
    follow = _when_called(tape, function)

    def call(*args: Any, **kwargs: Any) -> Any:
        if tape.owed.pending and tape.owed.may_lie_in(function.__code__):
            return follow(*args, **kwargs)
        if not tape.is_ordinary:
            return _unless_active(tape, function, follow)(*args, **kwargs)
        started, found = thread_time(), None
        is_inner = is_library(caller(sys._getframe()).f_code.co_filename)
        if not (is_inner or FOLLOWED.get(function.__code__)):
            is_near = is_near_active(tape, (*args, *kwargs.values()))
            found = None if is_near else opaque.constants_within(tape, function, args, kwargs)
        if found is None:
            _always_follow(tape, function)
            return follow(*args, **kwargs)
        searched = thread_time()
        result = opaque.run_on_constants(tape, function, args, kwargs, found)
        if searched - started > thread_time() - searched:
            _always_follow(tape, function)
        return result

    return call


def _always_follow(tape: Tape, function: FunctionType) -> None:
    code = function.__code__
    if FOLLOWED.get(code) is None and function not in HANDLERS and function not in EDGES:
        with contextlib.suppress(SourceError, UnsupportedError):  # it is searched at each call
            FOLLOWED.put(code, Followed(code, tape.compiler.transformed(function)))
            tape.resolved.pop(id(function), None)


def _refuse(
    tape: Tape, function: FunctionType, refusal: Refusal, /, *args: Any, **kwargs: Any
) -> NoReturn:
    depends = origins.dependence(tape, function, args, kwargs)()
    raise refusal.error(refusal.cause.format(dotted_name(function)), f"{depends}\n{refusal.remedy}")


def _without_source(tape: Tape, function: FunctionType, /, *args: Any, **kwargs: Any) -> NoReturn:
    """Raise the refusal of a function's source again, from the line that calls it."""
    try:
        tape.compiler.transformed(function)
    except SourceError as error:
        depends, remedy = (
            origins.dependence(tape, function, args, kwargs)(),
            origins.library_remedy(),
        )
        where = None if remedy else error.where
        raise SourceError(error.cause, f"{depends}\n{remedy or error.remedy}", where) from None
    raise SourceError(f"the source of {dotted_name(function)} changed during the call")


def _transformed(tape: Tape, function: FunctionType) -> Callee:
    try:
        run = tape.compiler.transformed(function)
    except (SourceError, UnsupportedError):
        if all(_MOVES.match(step.opname) for step in dis.get_instructions(function)):
            return function
        return _unless_active(tape, function, functools.partial(_without_source, tape, function))
    code, alive = function.__code__, weakref.ref(function)
    for leaf, refusal in tape.frozen.pop(code, ()) if tape.frozen else ():
        opaque.distrust_with(tape, leaf, refusal)
    count = positional_count(code)

    may_overflow = is_limit_unsafe()

    def call(*args: Any, **kwargs: Any) -> Any:
        called: Any = alive()
        if called.__code__ is not code:  # a library may compile a function at its first call
            return callee(tape, called)(*args, **kwargs)
        if may_overflow:
            check_depth()
        if kwargs or len(args) != count:
            args = bind(called, args, kwargs)
        return run(tape, called, *args)

    def start(*args: Any, **kwargs: Any) -> Any:
        if type(generator := call(*args, **kwargs)) is GeneratorType:
            tape.generators.add(generator)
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
