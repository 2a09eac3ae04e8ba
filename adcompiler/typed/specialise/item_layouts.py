"""The layout of a list's items: where they have numbers and arrays, and of which types.

A layout is a Scalar, an Array or a Lent one, TEXT, a Structure, a Fixed constant, a Blank, or
Columns or Ragged for a list in a list.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from types import CellType
from typing import Any

from adcompiler.ir.nodes import Const, Declined, Value, operand_key
from adcompiler.ir.types import INT, TEXT, Array, Scalar, array_of, is_either, join, type_of
from adcompiler.runtime.speculation import NUMBER_TYPES
from adcompiler.structures import trees
from adcompiler.typed.specialise.state import State
from adcompiler.typed.specialise.values import (
    Abstract,
    Columns,
    Group,
    Held,
    Local,
    NeedsConstant,
    Outside,
    Shared,
    described,
    is_none,
    is_reference,
    is_row,
    is_stand_in,
    is_text,
)

Layout = Any
CODED = [type_of(cls()) for cls in NUMBER_TYPES]
_DEEPEST = 4


@dataclass(frozen=True)
class Structure:
    """A tuple or a short list; or, with `keys`, a dict, an object or a reference."""

    kind: Any
    keys: tuple[Any, ...] | None
    parts: tuple[Layout, ...]
    sites: frozenset[Any] = field(default=frozenset(), compare=False)


@dataclass(frozen=True)
class Fixed:
    key: Any
    constant: Const = field(compare=False)


@dataclass(frozen=True)
class Blank:
    """An item of a list that starts as `[None] * n`. A flag says whether it has been set."""

    item: Layout


@dataclass(frozen=True)
class Lent:
    """An array that is written through the lists made at `sites`. It is read as a view."""

    array: Array
    sites: frozenset[Any]


@dataclass(frozen=True)
class Ragged:
    """A list from outside, as where it starts and stops in columns that all such lists share."""

    kind: Columns
    arrays: tuple[Value, ...]


def parts_of(s: State, value: Abstract) -> tuple[tuple[Any, ...] | None, tuple[Abstract, ...]]:
    """The keys of a structure, if it has any, and what it holds."""
    if (items := s.elements(value)) is not None:
        return None, items
    if is_reference(value):
        return ("place",), value.items
    if isinstance(value, Local) and value.kind is not CellType and not is_stand_in(value.kind):
        return s.store[value].kind, s.store[value].items
    if getattr(value, "kind", None) is dict:
        return (*s.entries(value),), (*s.entries(value).values(),)
    if isinstance(value, Outside) and trees.is_record(value.kind) and value.kind.__dictoffset__:
        names = s.static(s.world.part(value, "tuple({0}.__dict__)", fixed=True))
        is_whole = not trees.slot_names(value.kind) and all(
            slot[1] in names for slot in s.store if isinstance(slot, tuple) and slot[0] is value
        )
        if is_whole:
            return names, tuple(s.field(value, name) for name in names)
    raise NeedsConstant(f"a list of unknown length holds a {described(value)}")


def layout_of(s: State, value: Abstract, depth: int = 0) -> Layout:
    if isinstance(value, (Value, Const)) and isinstance(kind := value.type, (Scalar, Array)):
        if kind.device:
            raise NeedsConstant("a list of unknown length holds arrays of CuPy's")
        return array_of(kind) if isinstance(kind, Array) else _checked(kind)
    if isinstance(value, Const):
        return Fixed(operand_key(value), value)
    if is_text(value):
        return TEXT
    if depth > _DEEPEST:
        raise NeedsConstant("the items of a list of unknown length are nested too deeply")
    if isinstance(value, Local) and value.limit is not None:
        raise NeedsConstant("a list of unknown length holds a deque")
    if isinstance(value, Local) and value.kind is tuple:
        raise NeedsConstant("a list of unknown length holds a tuple of unknown length")
    sites = origins(getattr(value, "sites", ()))
    if isinstance(value, Local) and isinstance(s.store[value].kind, Columns):
        return replace(s.store[value].kind, sites=sites)
    keys, parts = parts_of(s, value)
    inner = tuple(layout_of(s, part, depth + 1) for part in parts)
    return Structure(value.kind, keys, inner, sites)


def inner_layouts(layout: Layout) -> Iterator[Layout]:
    yield layout
    for part in (
        [layout.item] if isinstance(layout, (Columns, Blank)) else getattr(layout, "parts", ())
    ):
        yield from inner_layouts(part)


def origins(sites: Iterable[Any]) -> frozenset[Any]:
    """Where some lists, or those that they are copies of, were made."""
    return frozenset(site.site if isinstance(site, Held) else site for site in sites) - {None}


def layouts_in(s: State, contents: Group) -> tuple[Layout, ...]:
    """Those that a list's contents show at little cost, as a first guess."""
    if isinstance(contents.kind, Columns):
        return (contents.kind.item,)
    try:
        return tuple(layout_of(s, item) for item in contents.items[-1:])
    except Declined:
        return ()


def _checked(kind: Scalar) -> Scalar:
    """A number of several types is stored in the widest, which must give each back."""
    if is_either(kind):
        is_mixed = kind.dtype.kind == "c" and any(k.dtype != kind.dtype for k in kind.alternatives)
        if is_mixed or not set(kind.alternatives) <= set(CODED):
            raise NeedsConstant(f"a list of unknown length holds numbers of type {kind}")
    return kind


def joined(layouts: Iterable[Layout]) -> Layout:
    """One that covers them all. None stands for that of no item."""
    return functools.reduce(_either, layouts, None)


def _either(a: Layout, b: Layout) -> Layout:
    if a is None or b is None or a == b:
        return a or b
    if isinstance(a, Scalar) and isinstance(b, Scalar) and isinstance(both := join(a, b), Scalar):
        return _checked(both)
    if isinstance(a, Blank) or isinstance(b, Blank):
        given = (x.item if isinstance(x, Blank) else x for x in (a, b))
        item = joined(x for x in given if not is_none(getattr(x, "constant", None)))
        if all(isinstance(kind, Scalar) and depth == 1 for kind, depth in leaves(item)):
            return Blank(item)
    if getattr(a, "array", a) == b or getattr(b, "array", b) == a:
        return a if isinstance(a, Lent) else b
    if all(side == TEXT or is_text(getattr(side, "constant", None)) for side in (a, b)):
        return TEXT
    if isinstance(a, Columns) and isinstance(b, Columns):
        return Columns(_either(a.item, b.item), a.sites | b.sites)
    are_structures = isinstance(a, Structure) and isinstance(b, Structure)
    if are_structures and (a.kind, a.keys, len(a.parts)) == (b.kind, b.keys, len(b.parts)):
        return replace(a, parts=tuple(map(_either, a.parts, b.parts)), sites=a.sites | b.sites)
    reason = "a list of unknown length holds items of different types"
    if is_row(a) or is_row(b):
        raise Shared(reason, sites_of(a) | sites_of(b))
    raise NeedsConstant(reason)


def sites_of(layout: Layout) -> frozenset[Any]:
    if is_row(layout):
        return frozenset(layout.kind.fixed[0][1].constant.value.sites)
    return getattr(layout, "sites", frozenset())


def leaves(layout: Layout, depth: int = 1) -> Iterator[tuple[Scalar | Array, int]]:
    """Each number or array in an item, with the number of lists that lie around it."""
    if isinstance(layout, (Scalar, Array)):
        yield layout, depth
    elif isinstance(layout, Blank):
        yield from [(INT, depth), *leaves(layout.item, depth)]
    elif isinstance(layout, Lent):
        yield layout.array, depth
    elif layout == TEXT or isinstance(layout, Ragged):
        yield from [(INT, depth)] * (1 if layout == TEXT else 2)
    elif isinstance(layout, Columns):
        yield from leaves(layout.item, depth + 1)
    elif isinstance(layout, Structure):
        for part in layout.parts:
            yield from leaves(part, depth)
