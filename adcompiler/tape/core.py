"""The tape: the entries of one differentiated call, and all that is known while it runs."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import weakref
from collections.abc import Callable, Iterator
from types import (
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from adcompiler.errors import ADError
from adcompiler.runtime.by_code import ByCode
from adcompiler.runtime.device import is_array
from adcompiler.runtime.frames import is_limit_unsafe
from adcompiler.runtime.registry import REGISTRY
from adcompiler.runtime.signatures import echo_of, positional_count
from adcompiler.tape.debugging import DEBUGGING, CheckedEntries
from adcompiler.tape.entries import Sum
from adcompiler.tape.memory import Allocations, Memory
from adcompiler.tape.once import Outcomes
from adcompiler.tape.routes import Doubles
from adcompiler.tape.walks import Outermost, Walk

F = TypeVar("F", bound=Callable[..., Any])
Callee = Callable[..., Any]
_PLAINLY_TRUE = {type(None), int, str, tuple, list, dict, set, frozenset}

# Built-ins and special methods that the general path knows, each as `handler(tape, *args)`.
HANDLERS: dict[Any, Callee] = {}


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


class Followed:
    """A library's function that is transformed whatever it meets. No tape need resolve it."""

    __slots__ = ("count", "echo", "is_generator", "run")

    def __init__(self, code: CodeType, run: Callee) -> None:
        self.run, self.count = run, positional_count(code)
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self.echo: Any = None

    def bind(self, function: FunctionType, args: Any, kwargs: dict[str, Any]) -> Any:
        echo, named = self.echo, function.__kwdefaults__
        if not (
            echo and echo.__defaults__ is function.__defaults__ and echo.__kwdefaults__ is named
        ):
            echo = echo_of(function.__code__, function.__defaults__, named)
            self.echo = None if "<locals>" in function.__code__.co_qualname else echo
        return echo(*args, **kwargs)


FOLLOWED: ByCode[Followed] = ByCode()
_RULES = REGISTRY.rules


class Root(NamedTuple):
    """`value` is `scale` times the square root of `square`, and came from the call `origin`."""

    value: Any
    square: Any
    scale: Any
    origin: tuple[Any, ...]


class ThreadWatch(Protocol):
    def run(self, tape: Tape, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make an untouched call, during which another thread may act."""

    def note_waiting(self, tape: Tape) -> None:
        """Comes before and after a `while` loop, which may spin until another thread has acted."""

    def forget(self) -> None: ...


class Compiler(Protocol):
    """The context of a tape, through which it reaches the code that is built on it."""

    rejects_writes: bool

    def resolve(self, tape: Tape, function: Any) -> Callee:
        """What calls `function`, and records that on `tape`."""

    def watch_threads(self, tape: Tape) -> ThreadWatch: ...

    def transformed(self, function: FunctionType) -> Callee:
        """The general form of a function, which takes `(tape, function, *parameters)`."""

    def typed_loop(self, tape: Tape, function: FunctionType, number: int, args: Any) -> Any:
        """The results of one of a function's loops, run as typed code; or None if it cannot be."""


class Tape(Memory):
    def __init__(self, compiler: Compiler, private: bool) -> None:
        super().__init__(private)
        self.compiler = compiler
        # Whether no call has to be watched, or to be made alike in code that runs again.
        self.is_ordinary = type(self).watched is Tape.watched and not is_limit_unsafe()
        self.printed = False  # whether an active value has been turned into text
        self.spelt: set[str] = set()  # such texts, which a table may come to hold
        self.encoder: Callable[[], ADError] | None = None  # refuses a call that made bytes of one
        self.is_hashed = False  # whether one has been turned into a key of any type
        self.has_stopped = False  # whether a constant may be the copy of one
        # Each differentiated parameter: its function, its position and the nodes of its leaves.
        self.variables: list[tuple[Any, int, list[Any]]] = []
        self.owed = Outcomes()  # of the effects of typed code that was then abandoned
        self.keyed = False  # whether an active value has been made the key of a dict
        self.rounded = False  # whether one has been rounded finely, as for such a key
        self.comparisons: dict[
            Any, list[float]
        ] = {}  # what is known of the earlier ones at a place
        self.depth = 0  # how many derivatives are being taken inside the outermost one
        # In `debug_nans` each operation is an entry of its own, and no typed code runs.
        self.is_debugging = DEBUGGING.get()
        self.entries = CheckedEntries() if self.is_debugging else []
        self.is_walked = self.is_debugging  # whether entries are walked, and not just called
        self.walking = 0  # how many walks of inner derivatives are computing through this tape
        self.tangents: Walk | None = None  # in forward mode, those of the outermost derivative
        self.roots: dict[int, Root] = {}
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
        self.getters: dict[tuple[type, str], Callee] = {}  # what reads the other attributes
        # For each getter, the constants in its memo, with the refusal to depend on each.
        self.frozen: dict[CodeType, list[tuple[Any, Callable[[], ADError]]]] = {}
        self.doubles = Doubles()
        self.mortals: list[weakref.ref[Any]] = []  # objects whose `__del__` is watched
        self.dropped: ADError | None = None  # a refusal that may have reached no caller
        self.threads = compiler.watch_threads(self)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Do what `function(*args, **kwargs)` does, and record its pullback."""
        callee = self.resolved.get(id(function))
        if callee is None:
            plain: Any = function.__func__ if type(function) is MethodType else function
            known = type(plain) is FunctionType and FOLLOWED.items.get(id(plain.__code__))
            if known and self.is_ordinary and plain not in _RULES and function not in _RULES:
                args = args if plain is function else (function.__self__, *args)
                if kwargs or len(args) != known.count:
                    args = known.bind(plain, args, kwargs)
                if not known.is_generator:
                    return known.run(self, plain, *args)
                self.generators.add(generator := known.run(self, plain, *args))
                return generator
            callee = self.compiler.resolve(self, function)
        return callee(*args, **kwargs) if kwargs else callee(*args)

    def truth(self, value: Any) -> Any:
        """`call(operator.truth, value)`, which with the next makes up half of all calls."""
        if value is True or value is False:
            return value
        return bool(value) if type(value) in _PLAINLY_TRUE else self.call(operator.truth, value)

    def attribute(self, owner: Any, name: str) -> Any:
        """`call(getattr, owner, name)`."""
        if not self.ignoring:
            if name in self.plain_attributes.get(type(owner), ()):
                return getattr(owner, name)
            if type(owner) is ModuleType and name in owner.__dict__:
                return getattr(owner, name)
            if getter := self.getters.get((type(owner), name)):
                return getter(self, owner, name)
        return self.call(getattr, owner, name)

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
            return Memory.hold(self, value)
        source, copy = self.node(value), self.snapshot(value)
        if source and not self.node(copy):
            self.entries.append(Sum(self.activate(copy), [source]))
        return copy

    def through(self, function: Any) -> Callee:
        """`function` as a callback for compiled code, whose calls of it are then recorded."""
        return lambda *args, **kwargs: self.call(function, *args, **kwargs)

    @property
    def may_be_typed(self) -> bool:
        """Typed code checks no derivative or hash, and would inline the getter of a frozen memo."""
        return not (self.is_debugging or self.frozen or self.is_hashed)

    def note_encoded(self, refusal: Callable[[], ADError]) -> None:
        self.encoder, self.printed, self.is_hashed, self.rounded = refusal, True, True, True

    def note_raised(self, error: BaseException) -> None:
        if isinstance(error, ADError):
            self.dropped = error

    def may_spin(self) -> None:
        self.threads.note_waiting(self)

    def typed_loop(self, function: FunctionType, number: int, *args: Any) -> Any:
        if self.ignoring or not self.may_be_typed:
            return None
        return self.compiler.typed_loop(self, function, number, args)

    def forget_classes(self) -> None:
        """Drop what is known about functions and classes, since one may have changed."""
        self.resolved.clear()
        self.kept.clear()
        self.forget_attributes()

    def forget_attributes(self) -> None:
        self.plain_attributes.clear()
        self.getters.clear()

    def close(self) -> None:
        """End the forward pass. Transformed generators that outlive it find nothing active."""
        self.slots, self.allocations, self.printed = {}, Allocations(), False
        self.sealed, self.sealed_packages, self.encoder = {}, set(), None
        self.mortals.clear()
        self.threads.forget()
        self.forget_classes()

    def watched(self, function: Any, callee: Callee) -> Callee:
        """What is called in place of `callee`, which records calls of `function`."""
        return callee


def tape_of(walk: Outermost) -> Tape | None:
    """The tape through which a walk computes, if its derivative is taken inside another."""
    return cast("Tape | None", walk.tape)
