"""What the partial evaluator knows of a Python object.

Numbers and arrays are operands of the typed IR. Containers, objects and functions exist only while
compiling, and leave no trace in it.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from adcompiler.ir.nodes import Const, Declined, Operand, Region, Value, operand_key
from adcompiler.ir.types import TEXT, Handle, Scalar
from adcompiler.runtime.intrinsics import Missing
from adcompiler.runtime.registry import RULES_PACKAGE

Abstract = Any  # a Value, a Const, or one of the classes below
SERIALS = itertools.count()
_MOST_MEMBERS = 16


class NeedsConstant(Declined):
    """Unrolling the enclosing loop may help."""


class Unstable(Declined):
    """A variable's type differs between two paths. Peeling the enclosing loop may help."""


class Unreachable(Declined):
    """This would raise if it ran, so a branch that holds it can be left to the tape."""


class Raises(Declined):
    """The call `op` raises an `error` whenever it runs."""

    def __init__(self, reason: str, error: type[Exception], op: Any) -> None:
        super().__init__(reason)
        self.error, self.op = error, op


class TooLarge(Declined):
    """Inlining or unrolling has gone past a limit."""


class Grows(NeedsConstant):
    """Unless a loop is unrolled, the lists made at `sites` must be columns for such `items`."""

    def __init__(self, reason: str, sites: Iterable[Any] = (), items: Iterable[Any] = ()) -> None:
        super().__init__(reason)
        self.sites, self.items = frozenset(sites), tuple(items)


class Restart(Grows):
    """The plan has changed, and no unrolling would help."""


class Shared(Grows):
    """Unless a loop is unrolled, what is made at `sites`, or is of such classes, needs a pool."""


@dataclass(frozen=True)
class Held:
    """The site of a list or a dict, as a copy out of columns knows it."""

    site: Any


@dataclass(eq=False)
class Family:
    """The classes, or the sites of lists or dicts, whose objects may take each other's place."""

    sites: frozenset[Any]


@dataclass(frozen=True)
class Pool:
    """The kind of a reference. `cls` has its methods, and `seen` is its class to the user's code.

    The attributes in `names` have a list each, and the `fixed` are those of every such object.
    """

    cls: type
    seen: type
    names: tuple[str, ...]
    fixed: tuple[tuple[str, Any], ...]


@dataclass(eq=False)
class Group:
    """An immutable aggregate: a tuple, a named tuple, a slice, a range or a bound method.

    With a tuple of keys as its `kind`, it is the contents of a dict or an object. With a Pool, it
    is a reference, and holds a place in that.
    """

    kind: Any
    items: tuple[Abstract, ...]
    whole: Value | None = None  # the tuple itself, where the program has it, as for a shape

    @property
    def is_tuple(self) -> bool:
        return isinstance(self.kind, type) and issubclass(self.kind, tuple)

    def as_dict(self) -> dict[Any, Abstract]:
        return dict(zip(self.kind, self.items, strict=True))

    @classmethod
    def of(cls, parts: dict[Any, Abstract]) -> Group:
        return cls(tuple(parts), tuple(parts.values()))


@dataclass(eq=False)
class Local:
    """A list, dict, cell or object made by the code. Its contents are in the evaluator's store."""

    kind: type
    serial: int = field(default_factory=SERIALS.__next__)
    frozen: bool = False  # it may be one of several objects, so it must not change
    sites: frozenset[Any] = frozenset()  # for a list, the calls that may have made it
    limit: Abstract = None  # for a deque, its `maxlen`


@dataclass(frozen=True)
class Columns:
    """The kind of the contents of a list whose length is known only at run time.

    They are the place of its first item, that after its last, and an array for each number or
    array in an `item`, which is a layout. It is None until the list has had one.
    """

    item: Any
    sites: frozenset[Any] = field(default=frozenset(), compare=False)  # of a list in a list


@dataclass(eq=False)
class Outside:
    """An object that exists before the call. `name` is its variable in the guard."""

    actual: Any
    name: str
    parts: dict[Any, Abstract] = field(default_factory=dict)
    frozen: bool = False  # its attributes have been copied, so they must not change

    @property
    def kind(self) -> type:
        return type(self.actual)


@dataclass(eq=False)
class Closure:
    """A function defined by the code. It has the globals of `home`."""

    code: CodeType
    home: Outside | Const
    cells: tuple[Abstract, ...]
    defaults: tuple[Abstract, ...]
    keyword_defaults: dict[str, Abstract]


@dataclass(eq=False)
class Items:
    """An iterator of known length. It can be used once, in the region that made it."""

    length: Operand
    item: Callable[[Operand], Abstract]
    region: Region | None
    bounds: tuple[Operand, ...] | None = None  # start, stop and step, if it is a plain range
    checks: tuple[Callable[[], None], ...] = ()  # that each container that it reads is unchanged
    is_known: bool = False  # whether its items are, so that a loop over it may be unrolled

    def check(self) -> None:
        for check in self.checks:
            check()


@dataclass(eq=False)
class Generator:
    """A generator that has not started. `run` hands each item to a consumer."""

    run: Callable[[Callable[[Abstract], None]], None]
    region: Region | None


class Unknown:
    """The result of a line that is not typed, in a survey of all such lines."""


UNKNOWN = Unknown()
MAYBE = "maybe"  # the kind of a Group of a variable's value, and whether it is bound


def is_missing(value: Abstract, which: Missing) -> bool:
    return isinstance(value, Const) and value.value is which


def is_none(value: Abstract) -> bool:
    return isinstance(value, Const) and value.value is None


def is_reference(value: Abstract) -> bool:
    return isinstance(getattr(value, "kind", None), Pool)


def is_row(value: Abstract) -> bool:
    """Whether it is a reference to a list."""
    return is_reference(value) and value.kind.seen is list


def is_member(value: Abstract) -> bool:
    """Whether it is a reference to one of an enumeration's members."""
    return is_reference(value) and issubclass(value.kind.cls, enum.Enum)


def as_member(value: Abstract) -> Abstract:
    """A constant member of a short enumeration as a reference, and anything else as it is."""
    cls: Any = type(value.value) if isinstance(value, Const) else object
    if not issubclass(cls, enum.Enum) or cls is Missing:
        return value
    places = [place for place, member in enumerate(cls) if member is value.value]
    if not places or len(cls) > _MOST_MEMBERS:
        return value
    return Group(Pool(cls, cls, (), ()), (Const(places[0]),))


def is_set(value: Abstract) -> bool:
    """Whether it is a set from outside."""
    return isinstance(value, Outside) and value.kind in (set, frozenset)


def class_in(value: Abstract) -> Any:
    """Where an object's methods are found."""
    return value.kind.cls if is_reference(value) else value.kind


def is_stand_in(cls: type) -> bool:
    """Whether a typed form has put an instance of this class in the place of a library's object."""
    return str(cls.__module__).startswith(RULES_PACKAGE)


def is_integer(value: Abstract) -> bool:
    kind = getattr(value, "type", None)
    return isinstance(kind, Scalar) and kind.dtype.kind in "iu"


def is_text(value: Abstract) -> bool:
    return value.type == TEXT if isinstance(value, Value) else type_in(value) is str


def type_in(value: Abstract) -> type | None:
    """The class of a constant or of a handle."""
    if isinstance(value, Const):
        return type(value.value)
    return value.type.cls if isinstance(value, Value) and isinstance(value.type, Handle) else None


def identical(a: Abstract, b: Abstract) -> bool:
    if isinstance(a, Const) and isinstance(b, Const):
        return bool(operand_key(a) == operand_key(b))
    if isinstance(a, Group) and isinstance(b, Group) and a is not b:
        alike = a.kind == b.kind and len(a.items) == len(b.items)
        return alike and all(map(identical, a.items, b.items))
    return a is b


def known(value: Any) -> Abstract:
    """A constant, with its tuples and slices taken apart."""
    if type(value) is tuple:
        return Group(tuple, tuple(map(known, value)))
    if type(value) in (slice, range):
        return Group(type(value), (Const(value.start), Const(value.stop), Const(value.step)))
    return Const(value)


def described(value: Abstract) -> str:
    if isinstance(value, (Value, Const)):
        return str(value.type or type(getattr(value, "value", value)).__name__)
    kind = value.kind.seen if is_reference(value) else getattr(value, "kind", type(value))
    if isinstance(kind, type) and is_stand_in(kind):
        kind = getattr(kind, "stands_for", kind)
    return str(getattr(kind, "__name__", "container"))
