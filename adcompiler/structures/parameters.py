"""Which parts of an argument are parameters: its floats and some ints, but not what it caches."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np

from adcompiler.runtime.annotations import annotations_of
from adcompiler.runtime.by_class import by_class
from adcompiler.runtime.device import is_array
from adcompiler.structures import foreign, memos, trees
from adcompiler.structures.stand_ins import STAND_INS

_FLOAT = (float, "float")
_BUILT_IN = (tuple, list, dict)


def is_integer(value: Any) -> bool:
    if is_array(value) or isinstance(value, np.generic):
        return value.dtype.kind in "iu"
    return type(value) is int


def is_flat(value: Any) -> bool:
    """Whether `value` is a list or a tuple of numbers."""
    return type(value) in (list, tuple) and all(
        (is_integer(item) or trees.is_float_leaf(item)) and not is_array(item) for item in value
    )


@by_class
def float_fields(cls: type) -> Container[Any]:
    """The keys of the parts that are annotated `float`."""
    if cls in _BUILT_IN:
        return ()
    notes = (item for base in cls.__mro__ for item in annotations_of(base).items())
    names = {name for name, note in notes if getattr(note, "__forward_arg__", note) in _FLOAT}
    fields = getattr(cls, "_fields", None)
    return names if fields is None else {i for i, name in enumerate(fields) if name in names}


def holds_floats(value: Any) -> bool:
    """An int in a field that is annotated `float` counts as one."""
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if trees.is_float_leaf(item) or type(item) in STAND_INS:
            return True
        if foreign.is_foreign(item):
            if foreign.float_columns(item):
                return True
        elif id(item) not in seen and (parts := trees.children(item)):
            seen.add(id(item))
            fields, cached = float_fields(type(item)), cached_in(item, parts)
            if fields and any(key in fields and is_integer(x) for key, x in parts.items()):
                return True
            pending += (part for key, part in parts.items() if key not in cached)
    return False


def cached_in(value: Any, parts: dict[Any, Any]) -> dict[str, dict[str, Any]]:
    """The attributes that an object has computed from its others.

    With each come the attributes that the object has in its place before that.
    """
    cls = type(value)
    if not may_be_cached(cls):
        return {}
    found: dict[str, Any] = {name: {} for name in memos.cached_properties(cls) if name in parts}
    for name, lazy in memos.lazy_attributes(cls).items():
        if not _has_floats(parts.get(name)) or not _reads_parameters(cls, parts, name):
            continue
        if lazy.starts_as_none:
            found[name] = {name: None}
        elif lazy.is_table and type(parts[name]) is dict:
            found[name] = {name: {}}
        elif not lazy.is_table:
            found[name] = {}
    return found


def _has_floats(value: Any) -> bool:
    return any(map(trees.is_float_leaf, trees.leaves(value)))


def _reads_parameters(cls: type, parts: dict[Any, Any], name: str) -> bool:
    lazy = memos.lazy_attributes(cls)
    others = {key: part for key, part in parts.items() if key not in lazy}
    names = [other for other in lazy[name].getter.__code__.co_names if other != name]
    if any(memos.function_of(getattr(cls, other, None)) for other in names):
        return True
    read = [other for other in names if other in others]
    if any(other in float_fields(cls) or _has_floats(others[other]) for other in read):
        return True
    return any(is_integer(others[other]) for other in read) and not _has_floats(others)


@by_class
def may_be_cached(cls: type) -> frozenset[str]:
    """The attributes that one object of a class may have, and another lack."""
    if not trees.is_record(cls):
        return frozenset()
    return frozenset([*memos.cached_properties(cls), *memos.lazy_attributes(cls)])
