"""What is known about each library function: its rule, and the decorators that register one."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np

from adcompiler.locations import is_library
from adcompiler.runtime.annotations import signature_of

F = TypeVar("F", bound=Callable[..., Any])
RULES_PACKAGE = "adcompiler.rules"
_DISPATCHER: Any = type(np.sum)


@dataclass(frozen=True)
class Elementwise:
    """One partial derivative `(y, *args)` per argument, or None where it is zero."""

    partials: tuple[Callable[..., Any] | None, ...]
    otherwise: Composition | None = None  # for calls with other arguments than those


@dataclass(frozen=True)
class _Written:
    """A rule that is a function of the call's arguments."""

    function: Callable[..., Any]

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return signature_of(self.function)

    @functools.cached_property
    def shapes(self) -> dict[Any, Any]:
        """How the calls that the tape has met fit the signature."""
        return {}

    @functools.cached_property
    def may_overwrite(self) -> bool:
        """Whether a parameter can ask for a write, as some of SciPy's do."""
        return any(name.startswith(("overwrite_", "output")) for name in self.signature.parameters)


@dataclass(frozen=True)
class Pullback(_Written):
    """`function` returns `(y, back)`."""

    otherwise: Composition | None = None  # for calls that its signature does not take


@dataclass(frozen=True)
class Composition(_Written):
    """`function` computes the same in terms of other functions, and is differentiated instead.

    With `writes`, it changes an argument, so the library's own function does not run as well.
    """

    writes: bool = False


@dataclass(frozen=True)
class View:
    """The result holds elements of the first argument: in its memory, or else in a copy."""


@dataclass(frozen=True)
class Constant:
    """The result has no derivative, and the call changes no array."""


@dataclass(frozen=True)
class Tangents:
    """For typed code, a function `(t, y, *args)` per argument: its term in the tangent of `y`.

    A function gives None for a call that it does not cover. With `off_zero`, they hold only where
    `y` is not zero.
    """

    terms: tuple[Callable[..., Any] | None, ...]
    off_zero: bool = False


Rule = Elementwise | Pullback | Composition | View | Constant


class Wrapper:
    """A callable that stands for `__wrapped__`, and is differentiated as that."""

    __wrapped__: Callable[..., Any]
    backend: str | None
    mutation: str | None
    memory: float | None


class _Registry:
    def __init__(self) -> None:
        self.rules: dict[Any, Rule] = {}
        self.users: set[Any] = set()
        self.forward: dict[Any, Callable[..., Any]] = {}  # the rules of `jvp_rule`
        self.typed_forms: dict[Any, Callable[..., Any]] = {}
        self.tables: dict[type, frozenset[str]] = {}  # with their methods that only compute
        self.compiled: dict[type, Callable[[Any], Any]] = {}  # what gives an instance's source
        self.dispatchers: dict[Any, Any] = {}  # NumPy's functions, by their implementations
        self.without_numbers: tuple[type, ...] = ()
        self.computing: tuple[str, ...] = ()  # modules, each with a dot
        self.tangents: dict[Any, Tangents] = {}
        self.squares: dict[Any, Callable[..., Any]] = {}
        self.originals: dict[Any, Any] = {}  # the function that each of CuPy's mirrors
        self.mirrors: dict[Any, Any] = {}  # the other way round
        self.epoch = 0  # changes whenever compiled code may have inlined a replaced rule
        self.lock = threading.RLock()
        self.loading = False
        self.modules_seen = 0
        self.unloaded: list[str] | None = None


REGISTRY = _Registry()


def register(targets: tuple[Any, ...], rule: Rule) -> None:
    for target in targets:
        if not callable(target):
            raise TypeError(f"a rule is for a function, not for {target!r}")
    with REGISTRY.lock:
        ours = REGISTRY.loading or _called_from_rules()
        for target in targets:
            target = target.__wrapped__ if isinstance(target, Wrapper) else target
            if not ours:
                REGISTRY.users.add(target)
                REGISTRY.epoch += 1
            if type(target) is _DISPATCHER:
                REGISTRY.dispatchers[cast(Any, target)._implementation] = target
            if not ours or target not in REGISTRY.users:
                REGISTRY.rules[target] = rule


def _called_from_rules() -> bool:
    """Whether a file of rules is registering, as it does when generated code imports a helper."""
    frame = sys._getframe(1)
    while frame.f_globals is globals() and frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith(RULES_PACKAGE + ".")


def find_rule(function: Any) -> Rule | None:
    if REGISTRY.modules_seen != len(sys.modules):
        load_rules()
    try:
        return REGISTRY.rules.get(function)
    except TypeError:  # a callable object that cannot be hashed
        return None


def is_users_rule(function: Any) -> bool:
    return function in REGISTRY.users


def rule_of(function: Any) -> Callable[..., Any]:
    """The `(y, back)` rule of a function, for generated code that does not inline it."""
    rule = find_rule(function)
    assert isinstance(rule, Pullback)
    return rule.function


def composition_of(function: Any) -> Callable[..., Any] | None:
    rule = REGISTRY.rules.get(function)
    return rule.function if isinstance(rule, Composition) else None


def load_rules() -> None:
    """Import each file of rules whose library has been imported."""
    with REGISTRY.lock:
        if REGISTRY.loading:
            return
        REGISTRY.loading = True
        try:
            if REGISTRY.unloaded is None:
                REGISTRY.unloaded = _children(RULES_PACKAGE)
            while due := [
                n for n in REGISTRY.unloaded if n[len(RULES_PACKAGE) + 1 :] in sys.modules
            ]:
                REGISTRY.unloaded += _children(due[0])
                REGISTRY.unloaded.remove(due[0])
            REGISTRY.modules_seen = len(sys.modules)
        finally:
            REGISTRY.loading = False


def _children(name: str) -> list[str]:
    path = getattr(importlib.import_module(name), "__path__", [])
    return [f"{name}.{module.name}" for module in pkgutil.iter_modules(path)]


def _decorator(targets: tuple[Any, ...], make: Callable[[Any], Rule]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        register(targets, make(function))
        return function

    return decorate


def pullback_rule(function: Callable[..., Any], *others: Callable[..., Any]) -> Callable[[F], F]:
    """Register the decorated function as the rule of `function`, and of any `others`.

    The rule receives the call's arguments and returns `(y, back)`. `back(dy)` returns a cotangent
    for each positional parameter of the rule, and may leave off trailing ones. An entry may be a
    function of no arguments, which is called only if that cotangent is needed.
    """
    return _decorator((function, *others), Pullback)


def elementwise_rule(function: F, *partials: Callable[..., Any] | None) -> F:
    """Register the partial derivatives `(y, *args)` of a function that acts on each element.

    Broadcasting, dtypes and conjugation are taken care of. None stands for a zero derivative.
    """
    if not partials or not all(partial is None or callable(partial) for partial in partials):
        raise TypeError("give one function (y, *args) for each argument, or None for a constant")
    register((function,), Elementwise(partials))
    return function


def nondifferentiable(function: F, *others: Callable[..., Any]) -> F:
    """Declare that the results of `function`, and of any `others`, are constants."""
    register((function, *others), Constant())
    return function


def composition_rule(*functions: Callable[..., Any], writes: bool = False) -> Callable[[F], F]:
    """Differentiate the decorated function in place of `functions`."""
    return _decorator(functions, lambda function: Composition(function, writes))


def other_forms(*functions: Callable[..., Any]) -> Callable[[F], F]:
    """Add a composition for the calls that the present rule of `functions` does not take.

    That keeps rare keywords out of the rule that the usual call inlines.
    """

    def decorate(composition: F) -> F:
        for function in functions:
            rule = REGISTRY.rules[function]
            if isinstance(rule, (Elementwise, Pullback)):
                register((function,), replace(rule, otherwise=Composition(composition)))
        return composition

    return decorate


def typed_form(*functions: Callable[..., Any]) -> Callable[[F], F]:
    """Have typed code inline the decorated function, and not call `functions` at all.

    So it must give their value, type and effects. For a call that it does not cover, it returns
    NotImplemented before it has done anything, or fails a `require`.
    """

    def decorate(form: F) -> F:
        REGISTRY.typed_forms.update(dict.fromkeys(functions, form))
        return form

    return decorate


def find_typed_form(function: Any) -> Callable[..., Any] | None:
    find_rule(function)  # which loads what is due
    try:
        return None if is_users_rule(function) else REGISTRY.typed_forms.get(function)
    except TypeError:
        return None


def compiled_from(cls: type, source_of: Callable[[Any], Any]) -> None:
    """Declare that calling an instance does what the Python callable `source_of(instance)` does.

    That is differentiated in its place, unless it is None.
    """
    REGISTRY.compiled[cls] = source_of


def python_source(function: Any) -> Any:
    """What `compiled_from` gives for a callable object, or None."""
    if REGISTRY.compiled:
        for base in type(function).__mro__:
            if base in REGISTRY.compiled:
                return REGISTRY.compiled[base](function)
    return None


def without_numbers(*classes: type) -> None:
    """Declare that no code gets a number by way of these classes' instances, whatever they hold."""
    REGISTRY.without_numbers += classes


def table_classes(classes: Sequence[type], methods: str) -> None:
    """Declare classes that hold only constants, and that nothing but their methods changes.

    Reading their attributes and items, operators, and these `methods` only compute.
    """
    REGISTRY.tables.update(dict.fromkeys(classes, frozenset(methods.split())))


def computing_methods(cls: type) -> frozenset[str] | None:
    """Those of a class that `table_classes` declared, or of its library's own subclass."""
    package = str(cls.__module__).partition(".")[0]
    bases = (base for base in cls.__mro__ if str(base.__module__).partition(".")[0] == package)
    return next((REGISTRY.tables[base] for base in bases if base in REGISTRY.tables), None)


def computing_modules(*names: str) -> None:
    """Declare that the functions of these modules only compute, unless a parameter says otherwise.

    Typed code then makes a call of one that has no rule as one step, and not on the tape.
    """
    REGISTRY.computing += tuple(f"{name}." for name in names)


def only_computes(function: Any) -> bool:
    if type(function) is not FunctionType or not is_library(function.__code__.co_filename):
        return False
    name = function.__qualname__  # a method may draw, or change its object
    if not f"{function.__module__}.".startswith(REGISTRY.computing) or not name.isidentifier():
        return False
    parameters = inspect.signature(function).parameters
    return not name.startswith(("set_", "_")) and _HAVE_EFFECTS.isdisjoint(parameters)


_HAVE_EFFECTS = frozenset(["rng", "random_state", "seed", "rvs", "optimizer", "plot"])


def view_rule(*functions: Callable[..., Any]) -> None:
    """Declare that `functions` give views of their first argument, or copies of its elements."""
    register(functions, View())


def tangent_rule(
    functions: Sequence[Any], *terms: Callable[..., Any] | None, off_zero: bool = False
) -> None:
    """Give functions that run natively a tangent that does too, as a transposed `back` does not."""
    REGISTRY.tangents.update(dict.fromkeys(functions, Tangents(terms, off_zero)))


def square_rule(*functions: Callable[..., Any]) -> Callable[[F], F]:
    """The decorated function is the square of `functions`, in a form that is smooth at zero.

    It gives None for a call that has no such form.
    """

    def decorate(square: F) -> F:
        REGISTRY.squares.update(dict.fromkeys(functions, square))
        return square

    return decorate


def register_forward(
    function: Any, rule: Callable[..., Any], transposed: Callable[..., Any]
) -> None:
    """`transposed` becomes the function's `(y, back)` rule, unless it has one."""
    function = function.__wrapped__ if isinstance(function, Wrapper) else function
    with REGISTRY.lock:
        # A file of rules that is imported by name must not start loading those that import it.
        existing = REGISTRY.rules.get(function) or find_rule(function)
        if not isinstance(existing, Pullback):
            register((function,), Pullback(transposed))
        elif not str(getattr(rule, "__module__", "")).startswith(RULES_PACKAGE):
            register((function,), existing)  # as the user's, so that no typed code inlines it
        REGISTRY.forward[function] = rule
