"""Tuples, lists and dicts in typed code: taken apart while compiling."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined
from adcompiler.ir.types import INT, Scalar
from adcompiler.runtime import intrinsics
from adcompiler.typed.specialise.calls import HANDLERS, Specialiser, handles, trusted
from adcompiler.typed.specialise.iterators import NONE, listed
from adcompiler.typed.specialise.values import Abstract, Group, NeedsConstant, described

_LONGEST_TABLE = 16

HANDLERS[intrinsics.new_tuple] = lambda s, *items: Group(tuple, items)
HANDLERS[intrinsics.new_list] = lambda s, *items: s.new_list(items)
HANDLERS[intrinsics.chained] = lambda s, *parts: Group(tuple, sum((p.items for p in parts), ()))


@handles(intrinsics.new_dict)
def _new_dict(s: Specialiser, *parts: Abstract) -> Abstract:
    return s.new(dict, Group.of(dict(zip(map(s.static, parts[::2]), parts[1::2], strict=True))))


@handles(intrinsics.merged_keywords)
def _merged_keywords(s: Specialiser, *groups: Abstract) -> Abstract:
    pairs = [pair for group in groups for pair in s.entries(group).items()]
    return s.new(dict, Group.of(dict(pairs))) if len(dict(pairs)) == len(pairs) else NotImplemented


@handles(slice)
def _slice(s: Specialiser, first: Abstract, *rest: Abstract) -> Abstract:
    return Group(slice, (first, *rest, NONE)[:3] if rest else (NONE, first, NONE))


@handles(range)
def _range(s: Specialiser, first: Abstract, *rest: Abstract) -> Abstract:
    bounds = (first, *rest, Const(1))[:3] if rest else (Const(0), first, Const(1))
    for bound in bounds:
        kind = getattr(bound, "type", None)
        if len(rest) > 2 or not (isinstance(kind, Scalar) and kind.dtype.kind in "iu"):
            raise Declined(f"range is given a {described(bound)}")
    return Group(range, bounds)


# Reading and changing


def length(s: Specialiser, value: Abstract) -> Abstract:
    if isinstance(value, Group) and value.kind is range:
        if all(isinstance(bound, Const) for bound in value.items):
            return Const(len(s.static(value)))
        return s.call(len, s.operand(value), kind=INT)
    if isinstance(value, Const) and isinstance(value.value, str):
        return Const(len(value.value))
    items = s.elements(value)
    items = s.keys(value) if items is None else items
    return NotImplemented if items is None else Const(len(items))


def item(s: Specialiser, container: Abstract, index: Abstract) -> Abstract:
    if getattr(container, "kind", None) is dict:
        return s.entry(container, s.static(index))
    if isinstance(container, Const) and isinstance(container.value, (dict, list, str)):
        return trusted(_picked(container.value, s.static(index)))
    items = s.elements(container)
    if items is None:
        return NotImplemented
    try:
        position = s.static(index)
    except NeedsConstant:
        kinds = {getattr(part, "type", None) for part in items}
        kind = kinds.pop() if len(kinds) == 1 else None
        if not isinstance(kind, Scalar) or len(items) > _LONGEST_TABLE or not _is_integer(index):
            raise
        # A short table of numbers is looked up as an array, so that the loop stays a loop.
        found = s.run(operator.getitem, s.run(np.array, container), index)
        return found if found.type == kind else s.run(type(kind.dtype.type(0).item()), found)
    picked = _picked(items, position)
    if not isinstance(position, slice):
        return picked
    return Group(tuple, picked) if isinstance(container, Group) else s.new_list(picked)


def _is_integer(value: Abstract) -> bool:
    kind = getattr(value, "type", None)
    return isinstance(kind, Scalar) and kind.dtype.kind in "iu"


def _picked(container: Any, key: Any) -> Any:
    try:
        return container[key]
    except (LookupError, TypeError) as error:
        raise Declined(f"this raises {error!r}") from None


def set_item(s: Specialiser, container: Abstract, index: Abstract, value: Abstract) -> Abstract:
    if getattr(container, "kind", None) is dict:
        s.change(container, Group.of({**s.entries(container), s.static(index): value}))
    elif getattr(container, "kind", None) is list and _is_integer(index):
        items, position = list(s.elements(container) or ()), s.static(index)
        _picked(items, position)
        items[position] = value
        s.change(container, Group(list, tuple(items)))
    else:
        return NotImplemented
    return NONE


def combined(s: Specialiser, function: Any, a: Abstract, b: Abstract) -> Abstract:
    """`+` and `*` on tuples and lists."""
    if function is operator.mul and _is_integer(a):
        a, b = b, a
    left, right = s.elements(a), s.elements(b)
    if function is operator.mul and left is not None and _is_integer(b):
        items = left * s.static(b, _LONGEST_TABLE * 4)
    elif function is operator.add and left is not None and right is not None:
        if isinstance(a, Group) != isinstance(b, Group):
            raise Declined("a tuple is added to a list")
        items = left + right
    else:
        return NotImplemented
    return Group(tuple, items) if isinstance(a, Group) else s.new_list(items)


@handles(list.append)
def _append(s: Specialiser, target: Abstract, value: Abstract) -> Abstract:
    return extend(s, target, Group(tuple, (value,)))


@handles(list.extend)
def extend(s: Specialiser, target: Abstract, more: Abstract) -> Abstract:
    added = listed(s, more)
    s.change(target, Group(list, (*(s.store[target].items if target in s.store else ()), *added)))
    return NONE


@handles(operator.contains)
def _contains(s: Specialiser, container: Abstract, value: Abstract) -> Abstract:
    keys = s.keys(container)
    if keys is None:
        keys = tuple(map(s.static, listed(s, container)))
    return Const(s.static(value) in keys)


@handles(dict)
def _dict(s: Specialiser, source: Abstract = None, /, **more: Abstract) -> Abstract:
    if source is None or s.keys(source) is not None:
        parts = {} if source is None else s.entries(source)
    else:
        parts = {s.static(k): v for k, v in (listed(s, pair) for pair in listed(s, source))}
    return s.new(dict, Group.of(parts | more))


@handles(dict.update)
def _update(s: Specialiser, target: Abstract, source: Abstract) -> Abstract:
    s.change(target, Group.of(s.entries(target) | s.entries(source)))
    return NONE


@handles(dict.get)
def _get(s: Specialiser, mapping: Abstract, key: Abstract, default: Abstract = NONE) -> Abstract:
    return s.entry(mapping, s.static(key)) if _contains(s, mapping, key).value else default
