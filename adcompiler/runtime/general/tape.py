"""The tape, and the one decision made at every call: what is it that is being called?"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, Protocol, TypeVar

import numpy as np

from adcompiler.runtime.binding import bind
from adcompiler.runtime.general import opaque, rules
from adcompiler.runtime.general.memory import Memory
from adcompiler.runtime.registry import Wrapper, find_rule

F = TypeVar("F", bound=Callable[..., Any])

# Built-ins and special methods that the general path knows, each as `handler(tape, *args)`.
HANDLERS: dict[Any, Callable[..., Any]] = {}
_HASHED_BY_IDENTITY = {
    BuiltinFunctionType, FunctionType, type, type(list.append), type(list.__len__),
}  # fmt: skip
_DISPATCHER = type(np.sum)


def handles(*functions: Any) -> Callable[[F], F]:
    def decorate(handler: F) -> F:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return decorate


class Compiler(Protocol):
    """The hook through which the runtime reaches the compiler."""

    rejects_writes: bool

    def transformed(self, function: FunctionType) -> Callable[..., Any]:
        """The general form of a function, which takes `(tape, function, *parameters)`."""

    def typed_loop(self, tape: Tape, function: FunctionType, number: int, args: Any) -> Any:
        """The results of one of a function's loops, run as typed code; or None if it cannot be."""


class Tape(Memory):
    def __init__(self, compiler: Compiler, private: bool) -> None:
        super().__init__(private)
        self.compiler = compiler
        self.printed = False  # whether an active value has been turned into text

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Do what `function(*args, **kwargs)` does, and record its pullback."""
        kind = type(function)
        if kind in _HASHED_BY_IDENTITY and (handler := HANDLERS.get(function)):
            return handler(self, *args, **kwargs)
        if rule := find_rule(function):
            return rules.apply(self, function, rule, args, kwargs)
        if kind is FunctionType:
            if opaque.needs_transform(self, function, args, kwargs):
                code = self.compiler.transformed(function)
                return code(self, function, *bind(function, args, kwargs))
        elif kind is MethodType:
            return self.call(function.__func__, function.__self__, *args, **kwargs)
        elif kind is BuiltinFunctionType or kind is MethodWrapperType:
            if method := _unbound(function):
                return self.call(method, function.__self__, *args, **kwargs)
        elif kind is functools.partial:
            return self.call(function.func, *function.args, *args, **(function.keywords | kwargs))
        elif kind is _DISPATCHER and type(function._implementation) is FunctionType:
            return self.call(function._implementation, *args, **kwargs)
        elif isinstance(function, Wrapper):
            return self.call(function.__wrapped__, *args, **kwargs)
        elif type(method := lookup(kind, "__call__")) is FunctionType:
            return self.call(method, function, *args, **kwargs)
        elif method in HANDLERS:
            return HANDLERS[method](self, function, *args, **kwargs)
        return opaque.call(self, function, args, kwargs)

    def typed_loop(self, function: FunctionType, number: int, *args: Any) -> Any:
        return self.compiler.typed_loop(self, function, number, args)

    def close(self) -> None:
        """End the forward pass. Transformed generators that outlive it find nothing active."""
        self.slots, self.allocations = {}, {}


def lookup(cls: type, name: str) -> Any:
    """An attribute of a class as it is stored, without binding it; None if there is none."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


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
        found = base.__dict__.get(name)
        if getattr(found, "__objclass__", None) is base and found.__get__(owner) == method:
            return found
    return None
