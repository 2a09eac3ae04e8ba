"""Iterators in typed code, and the built-ins that use them up."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from adcompiler.ir.nodes import Const, Declined, Effect, Operand, Value, calls
from adcompiler.ir.types import INT, Array, Flavour, Scalar
from adcompiler.runtime import intrinsics
from adcompiler.runtime.speculation import require_type
from adcompiler.typed.specialise import columns, summation
from adcompiler.typed.specialise.calls import HANDLERS, Specialiser, handles, trusted
from adcompiler.typed.specialise.objects import special_method
from adcompiler.typed.specialise.outside_tables import LONGEST_UNROLLED
from adcompiler.typed.specialise.state import Mode
from adcompiler.typed.specialise.values import (
    Abstract,
    Generator,
    Group,
    Items,
    Local,
    Outside,
    described,
    identical,
    is_none,
    is_row,
    is_set,
    is_text,
)

NONE = Const(None)


def _over(s: Specialiser, container: Abstract, items: Any) -> Items:
    """An iterator over a container's items, which must stay as they are while it is in use."""
    items, contents, region = tuple(items), s.store.get(container), s.region

    def check() -> None:
        if s.store.get(container) is not contents:
            raise Declined(f"a {described(container)} changes while it is iterated")

    def item(index: Operand) -> Abstract:
        if isinstance(index, Const) or not s.plan.may_roll:
            return items[s.static(index)]
        with s.inside(region):
            stacked = columns.relaid(s, Group(tuple, items))
        return columns.item_at(s, stacked, index)

    return Items(Const(len(items)), item, region, checks=(check,), is_known=True)


def _over_columns(s: Specialiser, sequence: Abstract, first: Group) -> Items:
    def present() -> Group:
        contents = columns.contents_of(s, sequence)
        if not (contents and all(map(identical, contents.items[:2], first.items[:2]))):
            raise Declined("a list changes its length while it is iterated")
        return contents

    def item(index: Operand) -> Abstract:
        position = s.run(operator.add, first.items[0], index)
        return columns.item_at(s, present(), position, sequence)

    return Items(columns.length(s, first), item, s.region, checks=(present,))  # type: ignore[arg-type]


def _over_row(s: Specialiser, row: Group) -> Items:
    def check() -> None:
        s.require(s.run(operator.eq, s.run(len, row), count))

    count = s.run(len, row)
    return Items(count, functools.partial(s.run, operator.getitem, row), s.region, checks=(check,))


def _long_dict(s: Specialiser, mapping: Abstract, view: str) -> Abstract:
    """An iterator over a view of a dict from outside that is too long to take apart; or None."""
    if isinstance(mapping, Outside) and mapping.kind is dict and s.plan.may_roll:
        items = len(mapping.actual) > LONGEST_UNROLLED and s.world.part(
            mapping, f"[*{{0}}.{view}()]"
        )
        if items and (contents := columns.contents_of(s, items)):
            return _over_columns(s, items, contents)
    return None


@handles(dict.keys)
def _keys(s: Specialiser, mapping: Abstract, /) -> Abstract:
    return _long_dict(s, mapping, "keys") or _over(s, mapping, map(trusted, s.entries(mapping)))


@handles(dict.values)
def _values(s: Specialiser, mapping: Abstract, /) -> Abstract:
    return _long_dict(s, mapping, "values") or _over(s, mapping, s.entries(mapping).values())


@handles(dict.items)
def _items(s: Specialiser, mapping: Abstract, /) -> Abstract:
    if long := _long_dict(s, mapping, "items"):
        return long
    pairs = (Group(tuple, (trusted(key), value)) for key, value in s.entries(mapping).items())
    return _over(s, mapping, pairs)


@handles(iter)
def iterate(s: Specialiser, value: Abstract) -> Abstract:
    if isinstance(value, (Items, Generator)):
        return value
    if isinstance(value, Group) and value.kind is range:
        start, _, step = value.items

        def number(i: Operand) -> Abstract:
            return s.run(operator.add, s.run(int, start), s.run(operator.mul, i, s.run(int, step)))

        return Items(s.run(len, value), number, s.region, value.items)
    if isinstance(value, Value) and isinstance(value.type, Array) and value.type.ndim:
        return Items(s.run(len, value), functools.partial(s.run, operator.getitem, value), s.region)
    if is_row(value):
        return _over_row(s, value)
    if is_set(value):
        return iterate(s, s.world.part(value, "list({0})"))
    if (own := special_method(s, "__iter__", value)) is not NotImplemented:
        return own if isinstance(own, (Items, Generator)) else NotImplemented
    if long := _long_dict(s, value, "keys"):
        return long
    if isinstance(value, Const) and is_text(value) and len(value.value) > LONGEST_UNROLLED:
        return Items(
            Const(len(value.value)), functools.partial(s.run, operator.getitem, value), s.region
        )
    if (keys := s.keys(value)) is not None:
        return _over(s, value, map(trusted, keys))
    if contents := columns.contents_of(s, value):
        return _over_columns(s, value, contents)
    items = map(Const, s.static(value)) if is_text(value) else s.elements(value)
    if items is None:
        raise Declined(f"a {described(value)} is iterated only at run time")
    return _over(s, value, items)


def _taken(s: Specialiser, value: Abstract) -> Items:
    return s.take(iterate(s, value))


@handles(enumerate)
def _enumerate(s: Specialiser, iterable: Abstract, start: Abstract = Const(0)) -> Abstract:  # noqa: B008
    if isinstance(iterable, Generator):
        return s.inline(Const(_enumerated), [iterable, start], {})
    inner = _taken(s, iterable)

    def pair(i: Operand) -> Abstract:
        is_zero = isinstance(start, Const) and start.value == 0
        return Group(tuple, (i if is_zero else s.run(operator.add, i, start), inner.item(i)))

    return Items(inner.length, pair, s.region, checks=inner.checks, is_known=inner.is_known)


def _enumerated(items: Any, count: int) -> Any:
    for item in items:
        yield count, item
        count += 1


@handles(zip)
def _zip(s: Specialiser, first: Abstract, /, *rest: Abstract, strict: Abstract = NONE) -> Abstract:
    parts = [_taken(s, iterable) for iterable in (first, *rest)]
    fixed = [part.length for part in parts if part.is_known]
    shortest = functools.reduce(functools.partial(s.run, min), fixed or [p.length for p in parts])
    for part in parts:
        if s.static(strict) or (fixed and not part.is_known):
            fits = operator.eq if s.static(strict) else operator.ge
            s.require(s.run(fits, part.length, shortest))

    def row(i: Operand) -> Abstract:
        return Group(tuple, tuple(part.item(i) for part in parts))

    checks = sum((part.checks for part in parts), ())
    return Items(shortest, row, s.region, checks=checks, is_known=bool(fixed))


@handles(reversed)
def _reversed(s: Specialiser, sequence: Abstract) -> Abstract:
    if isinstance(sequence, Items):
        return NotImplemented
    inner = _taken(s, sequence)
    last = s.run(operator.sub, inner.length, 1)

    def mirrored(i: Operand) -> Abstract:
        return inner.item(s.run(operator.sub, last, i))

    return Items(inner.length, mirrored, s.region, checks=inner.checks, is_known=inner.is_known)


@handles(intrinsics.unpacked)
def _unpacked(s: Specialiser, iterator: Abstract, count: Const, star: Const) -> Abstract:
    if star.value is None and not isinstance(iterator, Generator):
        items = s.take(iterator)
        s.require(s.run(operator.eq, items.length, count))
        if isinstance(items.length, Const) and items.length.value != count.value:
            raise Declined("the number of values does not match")
        return Group(tuple, tuple(items.item(Const(i)) for i in range(count.value)))
    try:
        parts = intrinsics.unpacked(iter(listed(s, iterator)), count.value, star.value)
    except ValueError as error:
        raise Declined(str(error)) from None
    return Group(tuple, tuple(s.new_list(p) if isinstance(p, list) else p for p in parts))


def fold(s: Specialiser, value: Abstract, start: Abstract, step: Callable[..., Any]) -> Abstract:
    """`start = step(start, item)` for each item of an iterable or a generator."""
    if not isinstance(value, Generator):
        key = (tuple(s.calls), getattr(step, "func", step).__code__)
        items = _taken(s, value)
        return s.loop(items, [start], None, lambda x, done: [step(done[0], x)], [None], key)[0]
    return s.consume(value, [start], lambda x, done: [step(done[0], x)])[0]


def listed(s: Specialiser, value: Abstract) -> tuple[Abstract, ...]:
    if (items := s.elements(value)) is not None:
        return items
    whole = fold(s, value, Group(tuple, ()), lambda done, x: Group(tuple, (*done.items, x)))
    return tuple(whole.items)


@handles(intrinsics.yield_all)
def _yield_all(s: Specialiser, items: Abstract) -> Abstract:
    return fold(s, items, NONE, lambda _, item: s.run(intrinsics.yield_value, item))


@handles(tuple)
def _tuple(s: Specialiser, iterable: Abstract = None, /) -> Abstract:
    if isinstance(iterable, Local) and (contents := columns.contents_of(s, iterable)):
        return columns.as_tuple(s, contents)
    return Group(tuple, () if iterable is None else listed(s, iterable))


@handles(list)
def _list(s: Specialiser, iterable: Abstract = None, /) -> Abstract:
    if contents := columns.contents_of(s, iterable):
        return s.new(list, columns.sliced(s, contents, Group(slice, (NONE,) * 3)))
    if iterable is None or s.elements(iterable) is not None:
        return s.new_list(_tuple(s, iterable).items)
    columns.note_made(s, made := s.new_list(()), tuple(s.calls))
    s.run(list.extend, made, iterable)
    return made


@handles(sum)
def _sum(s: Specialiser, iterable: Abstract, /, start: Abstract = Const(0)) -> Abstract:  # noqa: B008
    first = Group(tuple, (start, Const(0.0)))
    last = fold(s, iterable, first, lambda so_far, x: summation.step(s, so_far, x))
    total = summation.corrected(s, *last.items)
    kind = getattr(total, "type", None)
    if not isinstance(kind, Scalar) or kind.flavour is not Flavour.EITHER:
        return total
    if kind.dtype.char not in "fF" or s.loop_depth:
        return total
    # Only a sum without a NumPy term stays a Python number, which would promote differently.
    s.do(require_type, total, kind.dtype, None, effect=Effect.RAISES)
    return s.run(kind.dtype.type, total)


@handles(functools.reduce)
def _reduce(s: Specialiser, function: Abstract, iterable: Abstract, /, *start: Any) -> Abstract:
    def step(total: Abstract, x: Abstract) -> Abstract:
        return s.invoke(function, [total, x], {})

    if start:
        return fold(s, iterable, start[0], step) if len(start) == 1 else NotImplemented
    items = listed(s, iterable) if isinstance(iterable, (Group, Local)) else ()
    contents = s.store.get(iterable)
    total = functools.reduce(step, items) if items else NotImplemented
    if s.store.get(iterable) is not contents:
        raise Declined("a list changes while it is iterated")
    return total


@handles(map)
def _map(s: Specialiser, function: Abstract, iterable: Abstract, /, *more: Abstract) -> Abstract:
    items = _zip(s, iterable, *more) if more else iterate(s, iterable)

    def generate(consume: Callable[[Abstract], None]) -> None:
        def step(nothing: Abstract, x: Abstract) -> Abstract:
            consume(s.invoke(function, [*x.items] if more else [x], {}))
            return nothing

        fold(s, items, NONE, step)

    return Generator(generate, s.region)


def _best(beats: Any, items: Any, key: Any, *default: Any) -> Any:
    if default and not items:
        return default[0]
    best = items[0]
    rank = best if key is None else key(best)
    for place in range(1, len(items)):
        own = items[place] if key is None else key(items[place])
        if beats(own, rank):
            best, rank = items[place], own
    return best


def _extreme(
    beats: Any,
    s: Specialiser,
    first: Abstract,
    /,
    *rest: Abstract,
    key: Abstract = NONE,
    default: Abstract = None,
) -> Abstract:
    """The first of the largest or smallest items, as Python chooses it."""
    if key is not NONE or default is not None:
        if isinstance(first, Generator) and not is_none(key) and not rest:
            return NotImplemented  # the key would be called after the last item, not after each
        if rest and default is not None:
            return NotImplemented
        given = Group(tuple, (first, *rest)) if rest else _list(s, first)
        return s.run(_best, Const(beats), given, key, *[default] * (default is not None))

    def better(best: Abstract, x: Abstract) -> Abstract:
        wins = s.run(operator.truth, s.run(beats, x, best))
        return s.branch(wins, lambda: [x], lambda: [best])[0]

    if isinstance(first, Generator) and not rest:
        first = _list(s, first)
    if (isinstance(first, Value) or is_row(first) or columns.is_columns(s, first)) and not rest:
        return fold(s, first, s.run(operator.getitem, first, 0), better)
    items = (first, *rest) if rest else listed(s, first)
    lengths = all(getattr(x, "type", None) == INT for x in items)
    if s.mode is Mode.RULE and rest and lengths and any(isinstance(x, Value) for x in items):
        return s.call(max if beats is operator.gt else min, *items, kind=INT)
    return functools.reduce(better, items) if items else NotImplemented


HANDLERS[min] = functools.partial(_extreme, operator.lt)
HANDLERS[max] = functools.partial(_extreme, operator.gt)


def _quantify(stops_at: bool, s: Specialiser, iterable: Abstract, /) -> Abstract:
    """`any` and `all`. In a rule they ask about types."""
    if s.mode is Mode.RULE:
        truths = [s.static(s.run(operator.truth, x)) for x in listed(s, iterable)]
        return Const(stops_at if stops_at in truths else not stops_at)

    def step(so_far: Abstract, x: Abstract) -> Abstract:
        return s.run(operator.or_ if stops_at else operator.and_, so_far, s.run(operator.truth, x))

    start, before = len(s.region.ops), dict(s.store)
    found = fold(s, iterable, Const(not stops_at), step)
    # Python stops at the first item that decides, which shows only if the others have effects.
    writes = any(op.effect is Effect.WRITES for op in calls(s.region.ops[start:]))
    changed = (slot for slot, contents in s.store.items() if before.get(slot) is not contents)
    if writes or any(slot in before or not isinstance(slot, Local) for slot in changed):
        raise Declined("the items of `any` or `all` have effects")
    return found


HANDLERS[any] = functools.partial(_quantify, True)
HANDLERS[all] = functools.partial(_quantify, False)
