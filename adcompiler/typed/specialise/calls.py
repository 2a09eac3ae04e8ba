"""Resolves each call: to a handler here, to an operation of the typed IR, or to inlined source."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeVar

import numpy as np

from adcompiler.errors import ADError
from adcompiler.frontend.lowered import lowered
from adcompiler.ir.nodes import Const, Declined, Origin, Value
from adcompiler.ir.types import is_on_device
from adcompiler.locations import is_library, is_ours
from adcompiler.ops.effects import is_pure, signature
from adcompiler.runtime import intrinsics
from adcompiler.runtime.descriptors import lookup
from adcompiler.runtime.device import namespace
from adcompiler.runtime.intrinsics import UNBOUND
from adcompiler.runtime.mirrors import dispatches, original_of, ruled_on_device
from adcompiler.runtime.naming import dotted_name, import_path
from adcompiler.runtime.registry import (
    Wrapper,
    find_rule,
    find_typed_form,
    is_users_rule,
    python_source,
)
from adcompiler.runtime.signatures import bind_with
from adcompiler.typed.specialise.control import Control
from adcompiler.typed.specialise.looping import Looping
from adcompiler.typed.specialise.outside import World
from adcompiler.typed.specialise.state import CONTENTS, Mode
from adcompiler.typed.specialise.values import (
    MAYBE,
    Abstract,
    Closure,
    Generator,
    Group,
    Grows,
    Local,
    Outside,
    TooLarge,
    class_in,
    described,
    is_missing,
    is_reference,
    known,
)

F = TypeVar("F", bound=Callable[..., Any])
Kwargs = dict[str, Abstract]

# What typed code does with a built-in, each as `handler(specialiser, *args)`. A handler that
# returns NotImplemented leaves the call to FALLBACKS, which are tried in order. So are those in
# FIRST, before the handler.
HANDLERS: dict[Any, Callable[..., Abstract]] = {}
FIRST: list[Callable[[Specialiser, Any, list[Abstract], Kwargs], Abstract]] = []
FALLBACKS: list[Callable[[Specialiser, Any, list[Abstract], Kwargs], Abstract]] = []
_DEEPEST_INLINING = 24
# Code in these packages is full of checks and dispatch, which are cheaper to run than to inline.
_NOT_INLINED = ("numpy", "scipy", "cupy", "cupyx", *sys.stdlib_module_names)


def handles(*functions: Any) -> Callable[[F], F]:
    def decorate(handler: F) -> F:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return decorate


def trusted(value: Any) -> Abstract:
    """A part of a rule or of a library, which is taken never to change."""
    if isinstance(value, np.ndarray):
        raise Declined("a rule reads an array of its own")
    return known(value)


def _handler_for(function: Any, args: list[Abstract]) -> Any:
    """On its own arrays, one of CuPy's functions has the handler of its original."""
    original = original_of(function)
    on_device = bool(args) and is_on_device(getattr(args[0], "type", None))
    if on_device and function in (np.asarray, np.asanyarray):
        return None  # these refuse such an array
    return HANDLERS.get(original if on_device or original is namespace else function)


def _why_untyped(function: Any, args: list[Abstract]) -> str:
    is_access = function is getattr or function is setattr
    if is_access and len(args) > 1 and isinstance(args[1], Const):
        attribute = f"the attribute {args[1].value!r} of {described(args[0])}"
        return f"{attribute} is {'read' if function is getattr else 'set'} only at run time"
    name = dotted_name(function).removeprefix("_")  # `_functools` and the like are not public
    return f"this call of {name} is followed only at run time"


class Specialiser(Control):
    def __init__(self, at: Origin, world: World, mode: Mode = Mode.USER) -> None:
        super().__init__(at, world, mode)
        self.consumers: list[Callable[[Abstract], None]] = []
        self.inlining = 0

    def loop(self, *parts: Any) -> list[Abstract]:
        return Looping(self, *parts).results()

    def invoke(self, callee: Abstract, args: list[Abstract], kwargs: Kwargs) -> Abstract:
        if isinstance(callee, Const):
            return self._invoke_known(callee.value, args, kwargs)
        if isinstance(callee, Group) and callee.kind is MethodType:
            return self.invoke(callee.items[0], [callee.items[1], *args], kwargs)
        if isinstance(callee, Closure):
            return self.inline(callee, args, kwargs)
        if isinstance(callee, Outside):
            part = functools.partial(self.world.part, callee)
            if callee.kind is FunctionType:
                return self.inline(callee, args, kwargs)
            if method := self._bound_method(callee):
                return self.invoke(method, [part("{0}.__self__"), *args], kwargs)
            if callee.kind is MethodType:
                return self.invoke(part("{0}.__func__"), [part("{0}.__self__"), *args], kwargs)
            if callee.kind is functools.partial:
                keywords = self.entries(part("{0}.keywords")) | kwargs
                return self.invoke(part("{0}.func"), [*part("{0}.args").items, *args], keywords)
            if isinstance(callee.actual, Wrapper):
                return self.invoke(part("{0}.__wrapped__"), args, kwargs)
            if find_rule(callee.actual) is None and python_source(callee.actual):
                return self.invoke(part("{1}({0})", python_source), args, kwargs)
            if find_rule(callee.actual) is not None:
                self.world.test(f"{callee.name} is {self.world.constant(callee.actual)}")
                raise Declined(
                    f"{dotted_name(callee.actual)} has a rule that is applied at run time"
                )
        if isinstance(callee, Value) and callee.type is None:
            return self.by_reference(callee, args, kwargs)
        is_object = isinstance(callee, (Local, Outside)) or is_reference(callee)
        kind = class_in(callee) if is_object else object
        if type(inspect.getattr_static(kind, "__call__", None)) is FunctionType:
            method = self.world.part(self.world.root(kind), "lookup({0}, {1})", "__call__")
            return self.invoke(method, [callee, *args], kwargs)
        name = dotted_name(callee.actual) if isinstance(callee, Outside) else described(callee)
        raise Declined(f"a call of {name} is followed only at run time")

    def _bound_method(self, callee: Outside) -> Const | None:
        """The method that has a typed form, if `callee` is such a one, bound to an object."""
        owner, name = (getattr(callee.actual, key, None) for key in ("__self__", "__name__"))
        method: Any = lookup(type(owner), name) if isinstance(name, str) else None
        if not find_typed_form(method) or callee.actual != method.__get__(owner):
            return None
        self.world.test(
            f"{callee.name} == {self.world.constant(method)}.__get__({callee.name}.__self__)"
        )
        return Const(method)

    def _by_form(self, function: Any, form: Any, args: list[Abstract], kwargs: Kwargs) -> Abstract:
        """What a typed form gives, or NotImplemented where the function's rule may serve."""
        try:
            with self.tentatively(), self.composing():
                result = self.inline(Const(form), args, kwargs)
                if isinstance(result, Const) and result.value is NotImplemented:
                    raise Declined(_why_untyped(function, args))
                return result
        except Declined as failure:
            if isinstance(failure, (Grows, TooLarge)) or not is_pure(function):
                raise
        return NotImplemented

    def _invoke_known(self, function: Any, args: list[Abstract], kwargs: Kwargs) -> Abstract:
        if not callable(function):
            raise Declined(f"a {type(function).__name__} is called")
        if dispatches(function) and any(map(self._holds_device, (*args, *kwargs.values()))):
            function = ruled_on_device(function)
        if find_rule(function) is not None and is_users_rule(function):
            raise Declined(f"{dotted_name(function)} has a rule that is applied at run time")
        for first in FIRST:
            if (result := first(self, function, args, kwargs)) is not NotImplemented:
                return result
        form = None if self.mode is Mode.RULE else find_typed_form(function)
        is_formed = form and not any(map(self._holds_device, (*args, *kwargs.values())))
        if (
            is_formed
            and (result := self._by_form(function, form, args, kwargs)) is not NotImplemented
        ):
            return result
        if handler := _handler_for(function, args):
            try:
                signature(handler).bind(self, *args, **kwargs)
            except TypeError:
                pass
            else:
                if (result := handler(self, *args, **kwargs)) is not NotImplemented:
                    return result
        for fallback in FALLBACKS:
            if (result := fallback(self, function, args, kwargs)) is not NotImplemented:
                return result
        try:
            with self.tentatively():
                if type(function) is FunctionType and is_ours(function.__code__.co_filename):
                    return self.inline(Const(function), args, kwargs)
                raise Declined(_why_untyped(function, args))
        except Declined:
            if self.mode is not Mode.RULE or import_path(function) is None:
                raise
        return self.by_reference(Const(function), args, kwargs)

    def _holds_device(self, value: Abstract) -> bool:
        if isinstance(value, (Group, Local)):
            contents = self.store[value] if isinstance(value, Local) else value
            is_sequence = contents.kind is list or contents.is_tuple
            return is_sequence and any(map(self._holds_device, contents.items))
        return is_on_device(getattr(value, "type", None))

    def by_reference(self, callee: Const | Value, args: list[Abstract], kwargs: Kwargs) -> Value:
        """In a rule, a call that is left as it is, and whose result has no type."""
        if self.mode is not Mode.RULE or (self.calls and not self.calls[-1].results):
            raise Declined("a rule calls a function for its effect")
        named = {name: self.compact(arg) for name, arg in kwargs.items()}
        if "out" in named:
            raise Declined("a rule works in place")
        return self.call(callee, *map(self.compact, args), kwargs=named)

    def inline(self, function: Abstract, args: list[Abstract], kwargs: Kwargs) -> Abstract:
        code, home = self._code_of(function)
        defaults, keyword_defaults = self._defaults_of(function, code, len(args))
        try:
            body = lowered(home, code).body
            values = list(bind_with(code, defaults, keyword_defaults, tuple(args), kwargs))
        except (ADError, TypeError) as error:
            raise Declined(getattr(error, "cause", str(error))) from None
        for position, value in enumerate(values):
            if isinstance(value, tuple):
                values[position] = Group(tuple, value)
            elif isinstance(value, dict):
                values[position] = self.new(dict, Group.of(value))

        def evaluate() -> Abstract:
            if self.inlining >= _DEEPEST_INLINING:
                raise TooLarge(f"{code.co_name} is recursive, or is called too deeply to inline")
            at, self.inlining = self.at, self.inlining + 1
            try:
                return self.evaluate(body, [function, *values], {})[0]
            finally:
                self.at, self.inlining = at, self.inlining - 1

        def generate(consumer: Callable[[Abstract], None]) -> None:
            self.consumers.append(consumer)
            try:
                evaluate()
            finally:
                self.consumers.pop()

        is_generator = code.co_flags & inspect.CO_GENERATOR
        return Generator(generate, self.region) if is_generator else evaluate()

    def _code_of(self, function: Abstract) -> tuple[CodeType, FunctionType]:
        home = function.home if isinstance(function, Closure) else function
        actual = home.value if isinstance(home, Const) else home.actual
        if isinstance(function, Closure):
            return function.code, actual
        if isinstance(function, Outside):
            self.world.part(function, "{0}.__code__")
            package = (actual.__module__ or "").partition(".")[0]
            if package in _NOT_INLINED and is_library(actual.__code__.co_filename):
                raise Declined(f"{dotted_name(actual)} is library code without a rule")
        return actual.__code__, actual

    def _defaults_of(self, function: Abstract, code: CodeType, given: int) -> tuple[Any, Any]:
        if isinstance(function, Closure):
            return function.defaults, function.keyword_defaults
        if isinstance(function, Const):
            keywords = (function.value.__kwdefaults__ or {}).items()
            defaults = tuple(map(trusted, function.value.__defaults__ or ()))
            return defaults, {name: trusted(value) for name, value in keywords}
        # A lambda or a nested function may be made afresh, with `k=k` for each value of k.
        positional, named, fixed = (), {}, "<" not in code.co_qualname
        if given < code.co_argcount:
            positional = self.world.part(function, "{0}.__defaults__ or ()", fixed=fixed).items
        if code.co_kwonlyargcount:
            names = self.world.part(function, "tuple({0}.__kwdefaults__ or ())")
            form = "{0}.__kwdefaults__[{1}]"
            named = {n: self.world.part(function, form, n, fixed=fixed) for n in self.static(names)}
        return positional, named


# Variables and functions


@handles(intrinsics.bound)
def _bound(s: Specialiser, value: Abstract, name: Const) -> Abstract:
    if is_missing(value, UNBOUND):
        raise Declined(f"{name.value} has no value here")
    if isinstance(value, Group) and value.kind == MAYBE:
        s.require(value.items[1])
        return value.items[0]
    return value


@handles(intrinsics.load_global)
def _load_global(s: Specialiser, function: Abstract, name: Const) -> Abstract:
    home = function.home if isinstance(function, Closure) else function
    if isinstance(home, Const):
        return trusted(intrinsics.load_global(home.value, name.value))
    scope = s.world.part(home, "{0}.__globals__")
    if s.world.part(scope, "{1} in {0}", name.value).value:
        return s.entry(scope, name.value)
    return s.world.part(home, "{0}.__builtins__[{1}]", name.value)


@handles(intrinsics.new_cell)
def _new_cell(s: Specialiser, value: Abstract) -> Abstract:
    return s.new(CellType, Group.of({CONTENTS: value}))


@handles(intrinsics.closure_cell)
def _closure_cell(s: Specialiser, function: Abstract, position: Const) -> Abstract:
    if isinstance(function, Closure):
        return function.cells[position.value]
    if isinstance(function, Const):
        return _new_cell(s, trusted(function.value.__closure__[position.value].cell_contents))
    return s.world.part(function, "{0}.__closure__[{1}]", position.value)


@handles(intrinsics.load_cell)
def _load_cell(s: Specialiser, cell: Abstract) -> Abstract:
    unchanged = isinstance(cell, Outside) and (cell, CONTENTS) not in s.store
    if unchanged and s.world.part(cell, "{0} == type({0})()").value:
        return Const(UNBOUND)
    return s.field(cell, CONTENTS)


@handles(intrinsics.store_cell)
def _store_cell(s: Specialiser, cell: Abstract, value: Abstract) -> None:
    s.set_field(cell, CONTENTS, value)


@handles(intrinsics.new_function)
def _new_function(
    s: Specialiser, outer: Abstract, path: Group, cells: Group, defaults: Group, keywords: Local
) -> Abstract:
    if isinstance(outer, Closure):
        code, home = outer.code, outer.home
    elif isinstance(outer, Const):
        code, home = outer.value.__code__, outer
    else:
        code, home = s.world.part(outer, "{0}.__code__").value, outer
    for position in s.static(path):
        code = code.co_consts[position]
    return Closure(code, home, cells.items, defaults.items, s.entries(keywords))


@handles(intrinsics.yield_value)
def _yield(s: Specialiser, value: Abstract) -> Abstract:
    consumer = s.consumers.pop()
    try:
        consumer(value)
    finally:
        s.consumers.append(consumer)
    return Const(None)


@handles(intrinsics.import_module)
def _import(
    s: Specialiser, function: Abstract, name: Const, names: Group, level: Const
) -> Abstract:
    if level.value:
        return NotImplemented
    modules = s.world.root(sys.modules)
    whole = s.entry(modules, name.value)
    return whole if names.items else s.entry(modules, name.value.partition(".")[0])


@handles(intrinsics.import_name)
def _import_name(s: Specialiser, module: Abstract, name: Const) -> Abstract:
    return s.run(getattr, module, name)
