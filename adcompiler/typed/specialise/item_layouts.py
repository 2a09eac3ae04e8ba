"""The layout of a list's items: where they have numbers and arrays, and of which types.

A layout is a Scalar, an Array, a Structure, a Fixed constant, or Columns for a list in a list.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from types import CellType
from typing import Any

from adcompiler.ir.nodes import Const, Declined, Value, operand_key
from adcompiler.ir.types import Array, Scalar, array_of, is_either, join, type_of
from adcompiler.runtime.speculation import NUMBER_TYPES
from adcompiler.structures import trees
from adcompiler.typed.specialise.state import State
from adcompiler.typed.specialise.values import (
    Abstract,
    Columns,
    Group,
    Local,
    NeedsConstant,
    Outside,
    described,
    is_stand_in,
)

Layout = Any
CODED = [type_of(cls()) for cls in NUMBER_TYPES]
_DEEPEST = 4


@dataclass(frozen=True)
class Structure:
    """A tuple or a short list; or, with `keys`, a dict or an object."""

    kind: type
    keys: tuple[Any, ...] | None
    parts: tuple[Layout, ...]


@dataclass(frozen=True)
class Fixed:
    key: Any
    constant: Const = field(compare=False)


def parts_of(s: State, value: Abstract) -> tuple[tuple[Any, ...] | None, tuple[Abstract, ...]]:
    """The keys of a structure, if it has any, and what it holds."""
    if (items := s.elements(value)) is not None:
        return None, items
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
    if depth > _DEEPEST:
        raise NeedsConstant("the items of a list of unknown length are nested too deeply")
    if isinstance(value, Local) and value.limit is not None:
        raise NeedsConstant("a list of unknown length holds a deque")
    if isinstance(value, Local) and isinstance(s.store[value].kind, Columns):
        return s.store[value].kind
    keys, parts = parts_of(s, value)
    return Structure(value.kind, keys, tuple(layout_of(s, part, depth + 1) for part in parts))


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
    if isinstance(a, Columns) and isinstance(b, Columns):
        return Columns(_either(a.item, b.item))
    are_structures = isinstance(a, Structure) and isinstance(b, Structure)
    if are_structures and (a.kind, a.keys, len(a.parts)) == (b.kind, b.keys, len(b.parts)):
        return replace(a, parts=tuple(map(_either, a.parts, b.parts)))
    raise NeedsConstant("a list of unknown length holds items of different types")


def leaves(layout: Layout, depth: int = 1) -> Iterator[tuple[Scalar | Array, int]]:
    """Each number or array in an item, with the number of lists that lie around it."""
    if isinstance(layout, (Scalar, Array)):
        yield layout, depth
    elif isinstance(layout, Columns):
        yield from leaves(layout.item, depth + 1)
    elif isinstance(layout, Structure):
        for part in layout.parts:
            yield from leaves(part, depth)
