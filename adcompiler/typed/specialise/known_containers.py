"""Operations on containers in typed code, which takes them apart while compiling."""

from __future__ import annotations

import functools
import operator
from collections import deque
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined
from adcompiler.ir.types import INT, Scalar
from adcompiler.runtime import intrinsics, typed_only
from adcompiler.typed.specialise import columns, known_dicts
from adcompiler.typed.specialise.calls import HANDLERS, Specialiser, handles, trusted
from adcompiler.typed.specialise.item_layouts import Blank, layouts_in
from adcompiler.typed.specialise.iterators import NONE, fold, iterate, listed
from adcompiler.typed.specialise.objects import special_method
from adcompiler.typed.specialise.outside_tables import (
    FEW,
    LONGEST_UNROLLED,
    table_of,
)
from adcompiler.typed.specialise.state import SEQUENCES
from adcompiler.typed.specialise.values import (
    Abstract,
    Group,
    Grows,
    Local,
    NeedsConstant,
    Outside,
    Restart,
    class_in,
    described,
    is_integer,
    is_none,
    is_reference,
    is_row,
    is_set,
    is_stand_in,
    is_text,
)

HANDLERS[intrinsics.new_tuple] = lambda s, *items: Group(tuple, items)
HANDLERS[intrinsics.new_list] = lambda s, *items: s.new_list(items)


@handles(intrinsics.chained)
def _chained(s: Specialiser, *parts: Abstract) -> Abstract:
    filled = [part for part in parts if isinstance(part, Local) or part.items]
    if len(filled) == 1:
        return filled[0]
    return Group(tuple, sum((s.elements(part) or () for part in filled), ()))


@handles(intrinsics.apply)
def _apply(s: Specialiser, function: Abstract, args: Abstract, kwargs: Local) -> Abstract:
    contents: Any = columns.contents_of(s, args)
    layout = contents and contents.kind.item
    is_zip = isinstance(function, Const) and function.value is zip
    if is_zip and getattr(layout, "kind", None) is tuple and set(s.entries(kwargs)) <= {"strict"}:
        s.require(s.run(operator.gt, s.run(len, args), 0))
        return iterate(s, columns.transposed(s, contents))
    return s.invoke(function, list(s.elements(args) or ()), s.entries(kwargs))


@handles(slice)
def _slice(s: Specialiser, first: Abstract, *rest: Abstract) -> Abstract:
    return Group(slice, (first, *rest, NONE)[:3] if rest else (NONE, first, NONE))


@handles(range)
def _range(s: Specialiser, first: Abstract, *rest: Abstract) -> Abstract:
    bounds = (first, *rest, Const(1))[:3] if rest else (Const(0), first, Const(1))
    for bound in bounds:
        if len(rest) > 2 or not is_integer(bound):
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
    if contents := columns.contents_of(s, value):
        return columns.length(s, contents)
    if (isinstance(value, Local) or is_reference(value)) and is_stand_in(class_in(value)):
        return special_method(s, "__len__", value)
    is_long = (
        isinstance(value, Outside) and value.kind is dict and len(value.actual) > LONGEST_UNROLLED
    )
    if is_set(value) or is_long:
        return s.world.part(value, "len({0})")
    items = s.elements(value)
    items = s.keys(value) if items is None else items
    return NotImplemented if items is None else Const(len(items))


def item(s: Specialiser, container: Abstract, index: Abstract) -> Abstract:
    if getattr(container, "kind", None) is dict:
        return known_dicts.value_for(s, container, index, None)
    if isinstance(container, Const) and isinstance(container.value, (dict, list, str)):
        return trusted(_picked(container.value, s.static(index)))
    if getattr(container, "kind", None) is range and is_integer(index):
        count = length(s, container)
        position = columns.place(s, Group(range, (Const(0), count)), index)
        return iterate(s, container).item(position)
    is_slice = getattr(index, "kind", None) is slice
    if is_slice and getattr(container, "kind", None) is deque:
        return NotImplemented
    if contents := columns.contents_of(s, container):
        if is_slice and container.kind is list:
            return s.new(list, columns.sliced(s, contents, index))
        return _from_columns(s, container, contents, index)
    items = s.elements(container)
    if items is None:
        return NotImplemented
    try:
        position = s.static(index)
    except NeedsConstant as failure:
        kinds = {getattr(part, "type", None) for part in items}
        kind = kinds.pop() if len(kinds) == 1 else None
        if not isinstance(kind, Scalar) or len(items) > FEW or not is_integer(index):
            return _looked_up(s, container, index, failure)
        # A short table of numbers is looked up as an array, so that the loop stays a loop.
        found = s.run(operator.getitem, s.run(np.array, container), index)
        return found if found.type == kind else s.run(type(kind.dtype.type(0).item()), found)
    picked = _picked(items, position)
    if not isinstance(position, slice):
        return picked
    return Group(tuple, picked) if isinstance(container, Group) else s.new_list(picked)


def _from_columns(s: Specialiser, owner: Abstract, contents: Group, index: Abstract) -> Abstract:
    if not is_integer(index):
        raise NeedsConstant(f"a list of unknown length is indexed by a {described(index)}")
    return columns.item_at(s, contents, columns.place(s, contents, index), owner)


def _looked_up(s: Specialiser, owner: Abstract, index: Abstract, failure: Declined) -> Abstract:
    """The item of a known list or tuple at an index that is not known."""
    if isinstance(owner, Local):
        raise _grows(s, owner, failure.reason)
    if (site := tuple(s.calls)) not in s.plan.columns:
        raise Grows(failure.reason, [site])
    if isinstance(owner, Outside) and (contents := table_of(s, owner, is_needed=True)):
        return _from_columns(s, owner, contents, index)
    if isinstance(owner, Group) or s.world.is_changed:
        return _from_columns(s, owner, columns.relaid(s, owner), index)
    return _from_columns(s, owner, s.at_head(owner, lambda: columns.relaid(s, owner)), index)


def _grows(s: Specialiser, owner: Local, reason: str, *items: Abstract) -> Grows:
    given = Group(list, items) if items else s.store[owner]
    return Grows(reason, owner.sites, layouts_in(s, given))


def _picked(container: Any, key: Any) -> Any:
    try:
        return container[key]
    except (LookupError, TypeError) as error:
        raise Declined(f"this raises {error!r}") from None


def set_item(s: Specialiser, container: Abstract, index: Abstract, value: Abstract) -> Abstract:
    if getattr(container, "kind", None) is dict:
        put = lambda key: s.change(container, Group.of({**s.entries(container), key: value}))  # noqa: E731
        known_dicts.by_key(s, container, index, lambda key: put(key) or NONE)
    elif isinstance(container, Local) and columns.is_columns(s, container) and is_integer(index):
        columns.put_at(s, container, columns.place(s, s.store[container], index), value)
    elif getattr(container, "kind", None) in SEQUENCES and is_integer(index):
        try:
            items, position = list(s.elements(container) or ()), s.static(index)
        except NeedsConstant as failure:
            if not isinstance(container, Local):
                raise
            raise _grows(s, container, failure.reason) from None
        _picked(items, position)
        items[position] = value
        s.change(container, Group(list, tuple(items)))
    elif getattr(container, "kind", None) is list and _is_whole(index):
        items = s.run(list, value)
        _clear(s, container)
        extend(s, container, items)
    else:
        return NotImplemented
    return NONE


def _is_whole(index: Abstract) -> bool:
    return getattr(index, "kind", None) is slice and all(map(is_none, index.items))


def combined(s: Specialiser, function: Any, a: Abstract, b: Abstract) -> Abstract:
    """`+` and `*` on tuples and lists."""
    if function is operator.mul and is_integer(a):
        a, b = b, a
    kinds = getattr(a, "kind", None), getattr(b, "kind", None)
    if deque in kinds:
        raise Declined("an operator of a deque is followed only at run time")
    if (
        function is operator.add
        and kinds == (list, list)
        and any(columns.is_columns(s, x) for x in (a, b))
    ):
        columns.note_made(s, joined := s.new_list(()), tuple(s.calls))
        extend(s, joined, a), extend(s, joined, b)
        return joined
    left, right = s.elements(a), s.elements(b)
    if function is operator.mul and left is not None and is_integer(b):
        is_number = len(left) == 1 and isinstance(getattr(left[0], "type", None), Scalar)
        try:
            count = s.static(b, LONGEST_UNROLLED)
            is_blank = count > FEW and kinds[0] is list and len(left) == 1 and is_none(left[0])
            if ((count > LONGEST_UNROLLED and is_number) or is_blank) and s.plan.may_roll:
                raise NeedsConstant("a list is too long to be taken apart")
        except NeedsConstant:
            if not (len(left) == 1 and kinds[0] is list and s.plan.may_roll):
                raise
            if not is_number:
                return _repeated(s, left[0], b)
            return s.new(list, columns.repeated(s, left[0], b))
        items = left * count
    elif function is operator.add and left is not None and right is not None:
        if isinstance(a, Group) != isinstance(b, Group):
            raise Declined("a tuple is added to a list")
        items = left + right
    else:
        return NotImplemented
    return Group(tuple, items) if isinstance(a, Group) else s.new_list(items)


def _repeated(s: Specialiser, item: Abstract, count: Abstract) -> Local:
    if is_none(item) and tuple(s.calls) not in s.plan.columns:
        raise Restart("a list starts as None", [tuple(s.calls)], [Blank(None)])
    columns.note_made(s, made := s.new_list(()), tuple(s.calls))
    fold(s, s.run(range, count), NONE, lambda _, __: _append(s, made, item))
    return made


@handles(deque)
def _deque(s: Specialiser, iterable: Abstract = None, maxlen: Abstract = NONE) -> Abstract:
    if not (is_none(maxlen) or is_integer(maxlen)):
        return NotImplemented
    made = s.new(deque, Group(list, ()))
    if not is_none(maxlen):
        s.require(s.run(operator.ge, maxlen, 0))
        made.limit = s.run(int, maxlen)
    columns.note_made(s, made, tuple(s.calls))
    if iterable is not None:
        extend(s, made, iterable)
    return made


def _tail(s: Specialiser, target: Abstract, item: Abstract) -> Local:
    """What is appended to a list from outside is kept apart, until the call has finished."""
    if isinstance(target, Local):
        return target
    if not isinstance(target, Outside) or target.kind is not list:
        raise Declined(f"it changes a {described(target)} that was made before the call")
    if target not in s.tails:
        s.plan.tails[target] = None
        sites = [target] * bool(s.loop_depth)
        raise Restart(
            "it changes a list that was made before the call",
            sites,
            layouts_in(s, Group(list, (item,))),
        )
    return s.tails[target]


def _bounded(s: Specialiser, target: Local, items: tuple[Abstract, ...], is_left: bool) -> None:
    """Give a known list or deque these items, less those that a deque has no room for."""
    try:
        room = len(items) if target.limit is None else s.static(target.limit, FEW)
    except NeedsConstant as failure:
        raise _grows(s, target, failure.reason, *items) from None
    s.change(target, Group(list, items[:room] if is_left else items[max(len(items) - room, 0) :]))


@handles(list.append, deque.append)
def _append(s: Specialiser, target: Abstract, value: Abstract, /) -> Abstract:
    if is_row(target):
        return special_method(s, "append", target, value)
    if columns.is_columns(s, target := _tail(s, target, value)):
        columns.append(s, target, value)
    else:
        _bounded(s, target, (*s.store[target].items, value), is_left=False)
    return NONE


@handles(deque.appendleft)
def _append_left(s: Specialiser, target: Abstract, value: Abstract, /) -> Abstract:
    if not isinstance(target, Local):
        return NotImplemented
    _bounded(s, target, (value, *(s.elements(target) or ())), is_left=True)
    return NONE


@handles(list.extend, deque.extend)
def extend(s: Specialiser, target: Abstract, more: Abstract, /) -> Abstract:
    is_known = isinstance(more, (Group, Local)) and not columns.is_columns(s, more)
    if is_known and (items := s.elements(more)) is not None and len(items) <= LONGEST_UNROLLED:
        for item in items:
            _append(s, target, item)
        return NONE
    return fold(s, more, NONE, lambda _, item: _append(s, target, item))


@handles(list.pop, deque.pop)
def _pop(s: Specialiser, target: Abstract, index: Abstract = Const(-1), /) -> Abstract:  # noqa: B008
    if not isinstance(target, Local) or not is_integer(index):
        return NotImplemented
    if columns.is_columns(s, target):
        if isinstance(index, Const) and index.value in (0, -1):
            return columns.pop(s, target, not index.value)
        return s.run(typed_only.taken_out, target, index) if target.kind is list else NotImplemented
    items = list(s.store[target].items)
    _picked(items, s.static(index))
    item = items.pop(s.static(index))
    s.change(target, Group(list, (*items,)))
    return item


@handles(list.clear, deque.clear)
def _clear(s: Specialiser, target: Abstract, /) -> Abstract:
    if isinstance(target, Local) and columns.is_columns(s, target):
        columns.clear(s, target)
    else:
        s.change(target, Group(list, ()))
    return NONE


HANDLERS[deque.popleft] = lambda s, target, /: _pop(s, target, Const(0))
HANDLERS[list.copy] = lambda s, source, /: s.run(list, source)


@handles(operator.contains)
def _contains(s: Specialiser, container: Abstract, value: Abstract) -> Abstract:
    if (found := special_method(s, "__contains__", container, value)) is not NotImplemented:
        return s.run(operator.truth, found)
    if is_set(container) and (isinstance(value, Const) or is_text(value)):
        return s.world.part(container, "{1} in {0}", s.static(value))
    is_table = getattr(container, "kind", None) is dict and known_dicts.is_long_table(
        s, container, value
    )
    if (is_table or is_set(container)) and (place := known_dicts.place_in(s, container, value)):
        return known_dicts.is_found(s, place)
    keys, is_open = s.keys(container), is_integer(value) and not isinstance(value, Const)
    if is_open and keys is not None and len(keys) <= FEW and {*map(type, keys)} <= {int}:
        container = Group(tuple, tuple(map(Const, keys)))
    elif keys is not None:
        return known_dicts.by_key(s, container, value, lambda _: Const(True), Const(False))
    if is_open or (value in s.codes and not is_text(container)):
        return fold(s, container, Const(False), functools.partial(_or_equal, s, value))
    return Const(s.static(value) in tuple(map(s.static, listed(s, container))))


def _or_equal(s: Specialiser, wanted: Abstract, is_found: Abstract, item: Abstract) -> Abstract:
    if not (is_text(item) if is_text(wanted) else is_integer(item)):
        raise NeedsConstant(f"a {described(wanted)} is looked for among items of {described(item)}")
    return s.run(operator.or_, is_found, s.run(operator.truth, s.run(operator.eq, item, wanted)))


@handles(dict.setdefault)
def _setdefault(
    s: Specialiser, mapping: Abstract, key: Abstract, value: Abstract = NONE
) -> Abstract:
    def put() -> list[Abstract]:
        set_item(s, mapping, key, value)
        return []

    s.branch(_contains(s, mapping, key), list, put)
    return item(s, mapping, key)
