"""Reads the objects that exist before a call, and writes the guard that reads them again.

Each number or array that is reached becomes an input of the typed function. Each fact that is used
becomes a test. The guard is one Python function, which returns the inputs, or None if a test fails.
"""

from __future__ import annotations

import enum
import warnings
import weakref
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Value
from adcompiler.ir.types import Array, Handle, is_inexact, type_of
from adcompiler.locations import is_ours
from adcompiler.runtime.declared import is_declared
from adcompiler.runtime.descriptors import lookup
from adcompiler.runtime.device import is_array
from adcompiler.runtime.intrinsics import LAZY_IMPORT, Missing
from adcompiler.runtime.naming import PUBLIC_PATHS
from adcompiler.runtime.registry import (
    REGISTRY,
    computing_methods,
    find_rule,
    find_typed_form,
    is_users_rule,
    only_computes,
)
from adcompiler.runtime.text_table import Texts
from adcompiler.structures.stand_ins import STAND_INS
from adcompiler.structures.trees import is_subclassed
from adcompiler.tape.memory import Memory
from adcompiler.tape.once import Effects, Frames
from adcompiler.tape.reach import reaches_active
from adcompiler.tape.text import spells_fraction
from adcompiler.typed.specialise.values import Abstract, Group, Outside

Guard = Callable[[Any, Callable[[Any], Any]], tuple[list[Any], list[Any]] | None]
_BY_IDENTITY = (
    type(None), type(...), bool, type, enum.Enum, np.ufunc, type(np.sum), type(list.append),
    CodeType,
)  # fmt: skip
_LONGEST_TUPLE = 256
_PROTOCOLS = (
    "iter", "reversed", "len", "bool", "contains", "getitem", "getattribute", "eq", "ne", "lt",
    "le", "gt", "ge", "float", "array", "array_ufunc", "array_function",
)  # fmt: skip


class World:
    def __init__(self, is_active: Callable[[Any], Any]) -> None:
        self.is_active = is_active
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {"lookup": lookup}
        self.inputs: dict[Value, tuple[str, Any]] = {}
        self.active: list[Value] = []
        self.seen: dict[int, tuple[str, Abstract, Any]] = {}
        self.roots: dict[int, Outside] = {}
        self.exported: list[Outside] = []
        self.is_changed = False  # whether the code sets attributes or cells of outside objects
        self.count = 0
        self.sizes: list[str] = []  # the tests of what `fix` has made constant
        self.handles: dict[str, Value] = {}
        self.early: dict[Any, Abstract] = {}  # the results of the calls that the guard makes
        self.reads_early = False  # whether one of those may read memory
        self.sites: list[Frames] = []
        self.enclosing: set[tuple[str, str]] = set()
        self.effects: Outside | None = None
        self.known_texts = Texts()
        self.table: Outside | None = None
        self.flattened: dict[Outside, int] = {}  # the containers that the guard goes through
        self.copied: set[type] = set()  # the classes of their items

    def constant(self, value: Any) -> str:
        """A name for an object in the guard. No text of the user's becomes part of its code."""
        name = f"k{len(self.constants)}"
        self.constants[name] = value
        return name

    def root(self, actual: Any) -> Outside:
        """An object that is the same on every call, such as a class."""
        if id(actual) not in self.roots:
            self.roots[id(actual)] = Outside(actual, self.constant(actual))
        return self.roots[id(actual)]

    def test(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return None")

    def part(self, owner: Outside, form: str, key: Any = None, **options: Any) -> Abstract:
        """What the expression `form` gives, where {0} stands for `owner` and {1} for `key`."""
        if (form, key) not in owner.parts:
            expression = form.format(owner.name, self.constant(key))
            given = {"active": self.is_active, "texts": Texts()}
            try:
                actual = eval(
                    expression,
                    {**self.constants, **given, owner.name: owner.actual},
                )
            except (LookupError, AttributeError, ValueError):
                self._fails(expression)
                raise Declined(f"{key!r} does not exist before the call") from None
            owner.parts[form, key] = self.enter(expression, actual, **options)
        return owner.parts[form, key]

    def enter(
        self, expression: str, actual: Any, hint: str | None = None, fixed: bool = False
    ) -> Abstract:
        """Describe an object. With `fixed`, a constant number is compiled in, and not an input."""
        self.count += 1
        name = f"v{self.count}"
        self.lines.append(f"{name} = {expression}")
        if id(actual) in self.seen:
            self.test(f"{name} is {self.seen[id(actual)][0]}")
            return self.seen[id(actual)][1]
        if type(actual) is CodeType:
            # A guard is kept for as long as its code lives, so it must not keep that alive.
            self.test(f"{name} is {self.constant(weakref.ref(actual))}()")
            return Const(actual)
        if _is_constant(actual):
            self.test(f"{name} is {self.constant(actual)}")
            return Const(actual)
        self.test(f"type({name}) is {self.constant(type(actual))}")
        if type(actual) is LAZY_IMPORT:
            raise Declined(f"{hint} is imported lazily, and has not been used yet")
        kind = type_of(actual)
        if is_array(actual):
            self.test(f"{name}.dtype == {self.constant(actual.dtype)}")
            self.test(f"{name}.ndim == {actual.ndim}")
        if isinstance(kind, Array) and kind.device:
            self.test(f"{'not ' * (not kind.declared)}{self.constant(is_declared)}({name})")
        active = is_inexact(kind) and bool(self.is_active(actual))
        if is_inexact(kind):
            self.test(f"{'not ' * (not active)}active({name})")
        if type(actual) is str or isinstance(actual, np.dtype):
            self.test(f"{name} == {self.constant(actual)}")
            if type(actual) is str and spells_fraction(actual):
                raise Declined("a text spells a number, which may be a differentiated one")
            return Const(actual)
        if kind is not None and fixed and not active and not isinstance(kind, Array):
            # Zeros have a sign, and NaN equals nothing.
            same = self.constant(actual)
            self.test(f"{name} is {same} or repr({name}) == repr({same})")
            return Const(actual)
        result: Abstract
        if kind is not None:
            self.inputs[result := Value(kind, hint)] = name, actual
            self.active += [result] * active
            if not isinstance(kind, Array):
                return result
        elif isinstance(actual, tuple) and _is_plain_tuple(actual):
            self.test(f"len({name}) == {len(actual)}")
            hints = getattr(actual, "_fields", [hint] * len(actual))
            items = (self.enter(f"{name}[{i}]", x, hints[i], fixed) for i, x in enumerate(actual))
            return Group(type(actual), tuple(items))
        elif type(actual) in (slice, range):
            ends = ("start", "stop", "step")
            bounds = [self.enter(f"{name}.{e}", getattr(actual, e), e, e == "step") for e in ends]
            return Group(type(actual), tuple(bounds))
        else:
            if type(actual) in STAND_INS:
                raise Declined(f"a {actual.__class__.__name__} is followed only at run time")
            if is_subclassed(actual):
                raise Declined(f"a {type(actual).__name__} is followed only at run time")
            if computing_methods(type(actual)) is not None:
                is_constant = _is_constant_table(self.is_active, actual)
                check = f"{self.constant(_is_constant_table)}(active, {name})"
                self.test(check if is_constant else f"not {check}")
                if not is_constant:
                    raise Declined("a table holds differentiated values")
            result = Outside(actual, name)
            if type(actual) is FunctionType and REGISTRY.users:
                self.test(f"{name} not in {self.constant(REGISTRY.users)}")
        self.seen[id(actual)] = name, result, actual
        return result

    def fix(self, value: Value, form: str = "{}", largest: int | None = None) -> Const | None:
        """An input, or the expression `form` of it, as a constant that the guard checks."""
        if value not in self.inputs or (form == "{}" and is_inexact(value.type)):
            return None
        name, actual = self.inputs[value]
        found = eval(form.format("x"), {"x": actual})
        if largest is not None and found > largest:
            self.sizes.append(f"{form.format(name)} > {largest}")
            return None
        self.sizes.append(f"{form.format(name)} == {self.constant(found)}")
        return Const(found)

    def handle(self, owner: Outside, hint: str | None = None) -> Value:
        """An object as an input."""
        if owner.name not in self.handles:
            self.handles[owner.name] = value = Value(Handle(owner.kind), hint)
            self.inputs[value] = owner.name, owner.actual
        return self.handles[owner.name]

    def journal(self) -> Value:
        """The input through which the code has its effects. The guard makes one for each call."""
        if self.effects is None:
            given = ", ".join(map(self.constant, (self.sites, self.enclosing)))
            self.lines.append(f"effects = {self.constant(Effects)}({given})")
            self.effects = Outside(Effects(self.sites, self.enclosing), "effects")
        return self.handle(self.effects, "effects")

    def texts(self) -> Outside:
        """The codes of texts. The guard makes them for each call, from those that are known."""
        if self.table is None:
            self.lines.append(
                f"texts = {self.constant(Texts)}({self.constant(self.known_texts.known)})"
            )
            self.table = Outside(Texts(), "texts")
        return self.table

    def called(self, key: Any, call: Callable[[], tuple[str, Callable[[], Any]]]) -> Abstract:
        """The result of a call that the guard makes. `call` gives its text, and what makes it."""
        if key not in self.early:
            expression, make = call()
            try:
                with warnings.catch_warnings(action="error"):
                    actual = make()
            except Exception as error:  # the library's own, which the tape then raises
                if not isinstance(error, Warning):
                    self._fails(expression)
                raise Declined(f"this call of a library gives {error!r}") from None
            self.early[key] = self.enter(expression, actual)
        return self.early[key]

    def _fails(self, expression: str) -> None:
        self.lines += [f"try: {expression}", "except Exception: pass", "else: return None"]

    def export(self, owner: Outside) -> int:
        """The position at which the guard will return an object."""
        if owner not in self.exported:
            self.exported.append(owner)
        return self.exported.index(owner)

    def guard(self) -> Guard:
        """The function `guard(roots, active)`, which returns the inputs and the exports."""
        lines = [*self.lines, *(f"if not ({x}): return None" for x in dict.fromkeys(self.sizes))]
        objects = [name for name, item, _ in self.seen.values() if isinstance(item, Outside)]
        if self.is_changed:
            identities = ", ".join(f"id({name})" for name in objects)
            lines.append(f"if len({{{identities}}}) != {len(objects)}: return None")
        inputs = ", ".join(name for name, _ in self.inputs.values())
        lines.append(f"return [{inputs}], [{', '.join(item.name for item in self.exported)}]")
        body = "".join(f"        {line}\n" for line in lines)
        text = f"def guard(roots, active):\n    try:\n{body}    except Exception:\n        return\n"
        namespace = dict(self.constants)
        exec(compile(text, "<adcompiler guard>", "exec"), namespace)
        guard: Guard = namespace["guard"]
        return guard


def _is_constant_table(is_active: Any, table: Any) -> bool:
    """Only code on a tape can have put active values in one."""
    tape = getattr(is_active, "__self__", None)
    return not (isinstance(tape, Memory) and reaches_active(tape, [table]))


def _is_constant(actual: Any) -> bool:
    if isinstance(actual, (*_BY_IDENTITY, Missing)) or id(actual) in PUBLIC_PATHS:
        return True
    if callable(actual) and not hasattr(actual, "__self__") and find_typed_form(actual):
        return True
    if type(actual) is BuiltinFunctionType:
        return isinstance(actual.__self__, ModuleType | None)
    if type(actual) is FunctionType:
        ruled = find_rule(actual) is not None or is_users_rule(actual) or only_computes(actual)
        # The cells of one of ours may hold differentiated values, or change.
        return ruled or (is_ours(actual.__code__.co_filename) and not actual.__closure__)
    return False


def _is_plain_tuple(actual: tuple[Any, ...]) -> bool:
    plain = type(actual) is tuple or is_plain_named_tuple(type(actual))
    return plain and len(actual) <= _LONGEST_TUPLE


def is_plain_named_tuple(cls: type) -> bool:
    """Whether instances are iterated, compared and converted as tuples are."""
    if not issubclass(cls, tuple) or not hasattr(cls, "_make") or cls.__dictoffset__:
        return False
    return all(lookup(cls, f"__{name}__") is lookup(tuple, f"__{name}__") for name in _PROTOCOLS)
