"""Dicts in typed code: how they are made, and how a key is found, known or not."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from adcompiler.ir.nodes import Const
from adcompiler.runtime import intrinsics, typed_only
from adcompiler.typed.specialise.calls import HANDLERS, Specialiser, handles
from adcompiler.typed.specialise.iterators import NONE, listed
from adcompiler.typed.specialise.outside_tables import (
    LONGEST_UNROLLED,
    sorted_keys,
    sorted_values,
)
from adcompiler.typed.specialise.values import (
    Abstract,
    Group,
    Grows,
    Local,
    NeedsConstant,
    Outside,
    is_integer,
    is_text,
)


@handles(intrinsics.new_dict)
def _new_dict(s: Specialiser, *parts: Abstract) -> Abstract:
    return s.new(dict, Group.of(dict(zip(map(s.static, parts[::2]), parts[1::2], strict=True))))


@handles(intrinsics.merged_keywords)
def _merged_keywords(s: Specialiser, *groups: Abstract) -> Abstract:
    pairs = [pair for group in groups for pair in s.entries(group).items()]
    return s.new(dict, Group.of(dict(pairs))) if len(dict(pairs)) == len(pairs) else NotImplemented


@handles(dict)
def _dict(s: Specialiser, source: Abstract = None, /, **more: Abstract) -> Abstract:
    if source is None or s.keys(source) is not None:
        parts = {} if source is None else s.entries(source)
    else:
        parts = {s.static(k): v for k, v in (listed(s, pair) for pair in listed(s, source))}
    return s.new(dict, Group.of(parts | more))


HANDLERS[dict.copy] = lambda s, source, /: _dict(s, source)


@handles(dict.update)
def _update(s: Specialiser, target: Abstract, source: Abstract) -> Abstract:
    s.change(target, Group.of(s.entries(target) | s.entries(source)))
    return NONE


@handles(dict.get)
def _get(s: Specialiser, mapping: Abstract, key: Abstract, default: Abstract = NONE) -> Abstract:
    return value_for(s, mapping, key, default)


@handles(dict.pop)
def _pop(s: Specialiser, mapping: Abstract, key: Abstract, default: Abstract = None, /) -> Abstract:
    """Of a dict that the call has made, such as that of `**kwargs`."""
    if not (isinstance(mapping, Local) and isinstance(key, Const)):
        return NotImplemented
    if key.value not in (entries := dict(s.entries(mapping))):
        return NotImplemented if default is None else default
    value = entries.pop(key.value)
    s.change(mapping, Group.of(entries))
    return value


def value_for(s: Specialiser, mapping: Abstract, key: Abstract, absent: Abstract) -> Abstract:
    """`mapping[key]`, or else `absent` if that is given."""
    place = is_long_table(s, mapping, key) and mapping.actual and place_in(s, mapping, key)
    if not place:
        return by_key(s, mapping, key, functools.partial(s.entry, mapping), absent)

    def value() -> list[Abstract]:
        return [s.run(operator.getitem, sorted_values(s, mapping), place)]

    if absent is not None:
        return s.branch(is_found(s, place), value, lambda: [absent])[0]
    s.require(is_found(s, place))
    return value()[0]


def by_key(
    s: Specialiser,
    mapping: Abstract,
    key: Abstract,
    use: Callable[[Any], Abstract],
    absent: Abstract = None,
) -> Abstract:
    """`use` of a dict's key, or else `absent` if that is given.

    Where the key is known only at run time, each of the dict's is tried, or the dict is a table.
    """
    try:
        known_key = s.static(key)
    except NeedsConstant as failure:
        keys = s.keys(mapping) or ()
        if isinstance(mapping, Local) and not is_text(key):
            raise Grows(failure.reason, mapping.sites) from None
        is_alike = {type(k) for k in keys} == {str if is_text(key) else int}
        is_key = is_text(key) or is_integer(key)
        if not (is_alike and is_key) or len(keys) > LONGEST_UNROLLED:
            raise
        if (site := tuple(s.calls)) not in s.plan.columns:  # unrolling is tried first
            raise Grows(failure.reason, [site]) from None
        return _searched(s, key, keys, use, absent)
    return use(known_key) if absent is None or known_key in (s.keys(mapping) or ()) else absent


def _searched(s: Specialiser, key: Abstract, keys: Any, use: Any, absent: Abstract) -> Abstract:
    if not keys:
        return absent
    is_first = s.run(operator.truth, s.run(operator.eq, key, keys[0]))
    if absent is None and len(keys) == 1:
        s.require(is_first)
        return use(keys[0])
    return s.branch(
        is_first, lambda: [use(keys[0])], lambda: [_searched(s, key, keys[1:], use, absent)]
    )[0]


def place_in(s: Specialiser, table: Abstract, key: Abstract) -> Abstract:
    """A key's place among the sorted ones of a table from outside, or -1; None if it has none."""
    ordered = isinstance(table, Outside) and sorted_keys(s, table, key)
    return s.run(typed_only.place_among, ordered, key) if ordered else None


def is_found(s: Specialiser, place: Abstract) -> Abstract:
    return s.run(operator.truth, s.run(operator.ge, place, 0))


def is_long_table(s: Specialiser, mapping: Abstract, key: Abstract) -> bool:
    """Whether a dict is better searched than taken apart."""
    if not isinstance(mapping, Outside) or is_text(key) or not s.plan.may_roll:
        return False
    is_open = any(not isinstance(x, Const) for x in getattr(key, "items", [key]))
    return is_open and (isinstance(key, Group) or len(mapping.actual) > LONGEST_UNROLLED)
