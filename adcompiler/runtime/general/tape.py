"""The tape, and the one decision made at every call: what is it that is being called?"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, Protocol, TypeVar

import numpy as np

from adcompiler.errors import ADError
from adcompiler.runtime.device import is_array
from adcompiler.runtime.general import conversions, functions, opaque, scalars, squares, unseen
from adcompiler.runtime.general.debugging import DEBUGGING, CheckedEntries
from adcompiler.runtime.general.entries import Sum
from adcompiler.runtime.general.memory import Allocations, Memory
from adcompiler.runtime.general.routes import Doubles
from adcompiler.runtime.general.special import special_method
from adcompiler.runtime.general.walks import Walk
from adcompiler.runtime.mirrors import is_mirror, original_of
from adcompiler.runtime.registry import Constant, Elementwise, Wrapper, find_rule, is_users_rule

F = TypeVar("F", bound=Callable[..., Any])
Callee = Callable[..., Any]

# Built-ins and special methods that the general path knows, each as `handler(tape, *args)`.
HANDLERS: dict[Any, Callee] = {}
_DISPATCHER = type(np.sum)
_HASHED_BY_IDENTITY = {
    BuiltinFunctionType, FunctionType, type, MethodDescriptorType, WrapperDescriptorType,
    np.ufunc, _DISPATCHER,
}  # fmt: skip
_MOST_RESOLVED = 2000  # closures made in a loop are not kept alive without end


def handles(*callees: Any) -> Callable[[F], F]:
    def decorate(handler: F) -> F:
        HANDLERS.update(dict.fromkeys(callees, handler))
        return handler

    return decorate


def handles_each(*callees: Any) -> Callable[[F], F]:
    """The same for a handler that takes the function first: `handler(function, tape, *args)`."""

    def decorate(handler: F) -> F:
        HANDLERS.update({callee: MethodType(handler, callee) for callee in callees})
        return handler

    return decorate


class Compiler(Protocol):
    """The hook through which the runtime reaches the compiler."""

    rejects_writes: bool

    def transformed(self, function: FunctionType) -> Callee:
        """The general form of a function, which takes `(tape, function, *parameters)`."""

    def typed_loop(self, tape: Tape, function: FunctionType, number: int, args: Any) -> Any:
        """The results of one of a function's loops, run as typed code; or None if it cannot be."""


class Tape(Memory):
    def __init__(self, compiler: Compiler, private: bool) -> None:
        super().__init__(private)
        self.compiler = compiler
        self.printed = False  # whether an active value has been turned into text
        self.keyed = False  # whether an active value has been made the key of a dict
        self.depth = 0  # how many derivatives are being taken inside the outermost one
        # In `debug_nans` each operation is an entry of its own, and no typed code runs.
        self.is_debugging = DEBUGGING.get()
        self.entries = CheckedEntries() if self.is_debugging else []
        self.is_walked = self.is_debugging  # whether entries are walked, and not just called
        self.walking = 0  # how many walks of inner derivatives are computing through this tape
        self.tangents: Walk | None = None  # in forward mode, those of the outermost derivative
        self.roots: dict[int, squares.Root] = {}
        self.new_tape = functools.partial(Tape, compiler, False)
        self.hooks: list[int] = []  # the depth at which each `ad.hook` was recorded
        self.ignoring = 0  # how many blocks of `ignore_derivatives` are open
        # Generators, and compiled iterators and caches by identity, whose steps are recorded.
        self.generators: weakref.WeakSet[Any] = weakref.WeakSet()
        self.followed: dict[int, type] = {}
        # What calls each function, by its identity; and each class's attributes that run no code.
        self.resolved: dict[int, Callee] = {}
        self.kept: list[Any] = []
        self.plain_attributes: dict[type, set[str]] = {}
        # For each getter, the constants in its memo, with the refusal to depend on each.
        self.frozen: dict[CodeType, list[tuple[Any, Callable[[], ADError]]]] = {}
        self.doubles = Doubles()
        self.mortals: list[weakref.ref[Any]] = []  # objects whose `__del__` is watched
        self.dropped: ADError | None = None  # a refusal that may have reached no caller
        self.threads = unseen.Threads()

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Do what `function(*args, **kwargs)` does, and record its pullback."""
        callee = self.resolved.get(id(function)) or self._resolve(function)
        return callee(*args, **kwargs) if kwargs else callee(*args)

    @property
    def stream(self) -> Walk | None:
        """The walk that takes each entry at once, if none is kept."""
        return None

    @contextlib.contextmanager
    def level(self) -> Iterator[list[Any]]:
        """Run an inner derivative's function. The list that it gives gets the entries made."""
        entries, start = list[Any](), len(self.entries)
        self._deepen(1)
        try:
            yield entries
            entries += self.entries[start:]
        finally:
            self._deepen(-1)

    def _deepen(self, step: int) -> None:
        self.depth += step
        if self.depth == (step > 0):
            self.resolved.clear()  # squares are watched only inside

    def hold(self, value: Any) -> Any:
        """An inner derivative rewinds nothing. It holds copies, which the outer one follows."""
        if not (self.depth and is_array(value)):
            return super().hold(value)
        source, copy = self.node(value), self.snapshot(value)
        if source and not self.node(copy):
            self.entries.append(Sum(self.activate(copy), [source]))
        return copy

    def through(self, function: Any) -> Callee:
        """`function` as a callback for compiled code, whose calls of it are then recorded."""
        return lambda *args, **kwargs: self.call(function, *args, **kwargs)

    @property
    def may_be_typed(self) -> bool:
        """Typed code checks no derivative, and would inline the getter of a frozen memo."""
        return not (self.is_debugging or self.frozen)

    def note_raised(self, error: BaseException) -> None:
        if isinstance(error, ADError):
            self.dropped = error

    def typed_loop(self, function: FunctionType, number: int, *args: Any) -> Any:
        if self.ignoring or not self.may_be_typed:
            return None
        return self.compiler.typed_loop(self, function, number, args)

    def forget_classes(self) -> None:
        """Drop what is known about functions and classes, since one may have changed."""
        self.resolved.clear()
        self.kept.clear()
        self.plain_attributes.clear()

    def close(self) -> None:
        """End the forward pass. Transformed generators that outlive it find nothing active."""
        self.slots, self.allocations, self.printed = {}, Allocations(), False
        self.mortals.clear()
        self.threads.forget()
        self.forget_classes()

    def _resolve(self, function: Any) -> Callee:
        kind = type(function)
        if kind is MethodType or kind is BuiltinFunctionType or kind is MethodWrapperType:
            method = function.__func__ if kind is MethodType else _unbound(function)
            if method and not find_rule(function):
                callee = self.resolved.get(id(method)) or self._resolve(method)
                return MethodType(callee, function.__self__)
        callee = self._callee(function)
        if kind in _HASHED_BY_IDENTITY or isinstance(function, type) or is_mirror(function):
            callee = squares.watched(self, function, callee) if self.depth else callee
            if len(self.kept) > _MOST_RESOLVED:
                self.forget_classes()
            resolved, key = self.resolved, id(function)
            resolved[key] = callee
            if kind is FunctionType:  # what a closure holds must not outlive it
                function = weakref.ref(function, lambda _: resolved.pop(key, None))
            self.kept.append(function)
        return callee

    def _callee(self, function: Any) -> Callee:
        kind, rule = type(function), find_rule(function)
        handler = HANDLERS.get(function) if kind in _HASHED_BY_IDENTITY else None
        if is_mirror(function):
            handler = HANDLERS.get(function) or HANDLERS.get(original_of(function))
        if rule and is_users_rule(function):
            return functools.partial(conversions.apply_rule, self, function)
        if rule:
            by_rule = functools.partial(conversions.apply_rule, self, function)
            general = MethodType(handler, self) if handler else by_rule
            if isinstance(rule, Elementwise) and not is_mirror(function):
                return scalars.elementwise(self, function, rule, general)
            if handler and isinstance(rule, Constant):
                return scalars.constant(function, general)
            return general
        if handler:
            return MethodType(handler, self)
        if kind is FunctionType:
            return functions.callee(self, function)
        if kind is _DISPATCHER and type(function._implementation) is FunctionType:
            return functools.partial(conversions.dispatch, self, function)
        if isinstance(function, Wrapper):
            return self.through(function.__wrapped__)
        if not callable(function):
            return function  # the call raises
        method = None if kind is np.ufunc else special_method(function, "__call__")
        if method is not None and (type(method) is not WrapperDescriptorType or method in HANDLERS):
            return MethodType(self.resolved.get(id(method)) or self._resolve(method), function)
        return lambda *args, **kwargs: opaque.call(self, function, args, kwargs)


def _unbound(method: Any) -> Any:
    """`list.append`, for `[].append`. A NumPy scalar's methods are those of arrays."""
    owner, name = method.__self__, method.__name__
    if owner is None or isinstance(owner, ModuleType):
        return None
    if isinstance(owner, np.generic):
        shared = getattr(np.ndarray, name, None)
        if find_rule(shared):
            return shared
    for base in type(owner).__mro__:
        found: Any = base.__dict__.get(name)
        if getattr(found, "__objclass__", None) is base and found.__get__(owner) == method:
            return found
    return None
