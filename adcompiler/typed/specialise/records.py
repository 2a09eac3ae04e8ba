"""Our own questions about objects that are just their attributes."""

from __future__ import annotations

from adcompiler.structures import trees
from adcompiler.typed.specialise import objects
from adcompiler.typed.specialise.calls import Specialiser, handles
from adcompiler.typed.specialise.item_layouts import parts_of
from adcompiler.typed.specialise.values import Abstract, Group, is_reference


@handles(trees.children)
def _children(s: Specialiser, value: Abstract, /) -> Abstract:
    if not objects.is_object(value) or is_reference(value):
        return NotImplemented
    keys, parts = parts_of(s, value)
    return NotImplemented if keys is None else s.new(dict, Group(keys, parts))


@handles(trees.assemble)
def _assemble(s: Specialiser, like: Abstract, parts: Abstract, /) -> Abstract:
    if not objects.is_object(like) or is_reference(like) or getattr(like, "is_tuple", False):
        return NotImplemented
    [cls], entries = objects.types_of(like), s.entries(parts)
    return s.new(cls, Group((*entries,), (*entries.values(),)))
