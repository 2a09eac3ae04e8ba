"""A list whose length is known only at run time, as one array for each number in its items.

So it needs no operation of its own, and is differentiated and compiled as arrays are. A number of
several types has a second column, which says which it had. An array is copied on its way in and
out, and `listed` marks both, so that `preconditions` can tell whether anyone could notice. One that
is written is lent instead, which `loans` checks.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Effect, Value
from adcompiler.ir.types import INT, TEXT, Array, Flavour, Scalar, is_either, is_inexact
from adcompiler.runtime.speculation import type_code
from adcompiler.typed import loans
from adcompiler.typed.preconditions import listed
from adcompiler.typed.specialise.item_layouts import (
    CODED,
    Blank,
    Fixed,
    Layout,
    Lent,
    Ragged,
    Structure,
    inner_layouts,
    joined,
    layout_of,
    leaves,
    parts_of,
)
from adcompiler.typed.specialise.outside_tables import FEW, table_of
from adcompiler.typed.specialise.state import State
from adcompiler.typed.specialise.text_codes import code_of, spelled
from adcompiler.typed.specialise.values import (
    Abstract,
    Columns,
    Group,
    Grows,
    Held,
    Local,
    NeedsConstant,
    Outside,
    Shared,
    Unreachable,
    is_none,
    is_reference,
)

ZERO, NONE = Const(0), Const(None)
_CODE = np.dtype(np.int64)


def contents_of(s: State, value: Abstract) -> Group | None:
    """Those of a list that is columns, or of a long one from outside that holds only constants."""
    if isinstance(value, Local):
        return s.store[value] if isinstance(s.store[value].kind, Columns) else None
    is_sequence = isinstance(value, Outside) and value.kind in (list, tuple)
    return table_of(s, value) if is_sequence else None


def is_columns(s: State, value: Abstract) -> bool:
    return contents_of(s, value) is not None


def length(s: State, contents: Group) -> Abstract:
    start, stop = contents.items[:2]
    return stop if _is_zero(start) else s.run(operator.sub, stop, start)


def _is_zero(value: Abstract) -> bool:
    return isinstance(value, Const) and value.value == 0


def _span(start: Abstract, stop: Abstract) -> Group:
    return Group(slice, (NONE if _is_zero(start) else start, stop, NONE))


def column_types(layout: Layout) -> Iterator[Array]:
    for kind, depth in leaves(layout):
        yield Array(kind.dtype, kind.ndim + depth)
        yield from [Array(_CODE, depth)] * is_either(kind)


def in_use(s: State, contents: Group) -> list[Abstract]:
    """Views of the columns, without their spare room."""
    start, stop, *arrays = contents.items
    with s.composing():
        return [s.run(operator.getitem, array, _span(start, stop)) for array in arrays]


# Making


def note_made(s: State, made: Local, site: Any) -> None:
    """Give a new list the form that the plan has for its site."""
    made.sites = frozenset([site])
    if site in s.plan.columns:
        s.store[made] = relaid(s, made, s.plan.columns[site])


def relaid(s: State, sequence: Abstract, layout: Layout = None) -> Group:
    """The contents of any list or tuple as columns, for its own items and those of `layout`."""
    s.plan.has_rolled, contents = True, contents_of(s, sequence)
    items = () if contents else s.elements(sequence) or ()
    own = [contents.kind.item] if contents else [layout_of(s, item) for item in items]
    layout = joined([layout, *own])
    if items:
        _check_storable(s, layout)
    with s.composing():
        if contents and contents.kind.item is not None:
            _check_unlent(Columns(layout))
            arrays = _widened(s, contents.kind.item, layout, iter(contents.items[2:]))
            return Group(Columns(layout), (*contents.items[:2], *arrays))
        rows = [list(_cells(s, item, layout)) for item in items]
        arrays = [
            _stacked(s, kind, [row[position] for row in rows])
            for position, kind in enumerate(column_types(layout))
        ]
    _note_given(s, layout, *items)
    return Group(Columns(layout), (ZERO, Const(len(items)), *arrays))


def _check_storable(s: State, layout: Layout) -> None:
    """Lists in a list are better references, where their lengths may differ."""
    for inner in inner_layouts(layout) if s.plan.may_box else ():
        is_empty = isinstance(inner, Structure) and inner.kind is list and not inner.parts
        if (is_empty or isinstance(inner, Columns)) and inner.sites:
            raise Shared("a list of unknown length holds lists", inner.sites)
    if not any(leaves(layout)):
        raise NeedsConstant("a list of unknown length holds no numbers")


def _stacked(s: State, kind: Array, cells: list[Abstract]) -> Abstract:
    if not cells:
        return s.run(np.zeros, Group(tuple, (ZERO,) * kind.ndim), Const(kind.dtype))
    if kind.ndim == 1:
        return s.run(np.array, Group(tuple, (*cells,)), Const(kind.dtype))
    return s.run(np.stack, Group(tuple, (*cells,)))


def _widened(s: State, old: Layout, new: Layout, arrays: Iterator[Abstract]) -> list[Abstract]:
    found = []
    if len([*leaves(old)]) != len([*leaves(new)]):
        raise NeedsConstant("a list of unknown length holds lists that are empty")
    for (was, _), (kind, _) in zip(leaves(old), leaves(new), strict=True):
        found.append(array := next(arrays))
        if was.dtype != kind.dtype:
            found[-1] = s.run(np.array, array, Const(kind.dtype))
        if is_either(was):
            found.append(next(arrays))
        elif is_either(kind):
            found.append(s.run(np.full, s.run(np.shape, array), CODED.index(was)))
    return found


def _cells(s: State, item: Abstract, layout: Layout) -> Iterator[Abstract]:
    """What goes into each column. A container that is copied so must not change afterwards."""
    if isinstance(layout, (Scalar, Array)):
        yield item
        if isinstance(layout, Array):
            s.do(listed, item, True, effect=Effect.RAISES)
        elif is_either(layout):
            is_open = is_either(item.type)
            yield s.call(type_code, item, kind=INT) if is_open else Const(CODED.index(item.type))
            if is_inexact(layout) and not all(map(is_inexact, item.type.alternatives)):
                s.require(s.run(operator.lt, s.run(abs, item), 2.0**53))
    elif isinstance(layout, Blank):
        yield Const(int(not is_none(item)))
        zeros = (Const(kind.dtype.type(0)) for kind in column_types(layout.item))
        yield from zeros if is_none(item) else _cells(s, item, layout.item)
    elif isinstance(layout, Lent):
        yield from _cells(s, item, layout.array)
    elif layout == TEXT:
        yield code_of(s, item)
    elif isinstance(layout, Columns):
        item.frozen = True
        _check_unlent(layout)
        yield from in_use(s, relaid(s, item, layout.item))
    elif isinstance(layout, Structure):
        if not isinstance(item, Group):
            item.frozen, s.world.is_changed = True, s.world.is_changed or type(item) is Outside
        for part, inner in zip(parts_of(s, item)[1], layout.parts, strict=True):
            yield from _cells(s, part, inner)


def _check_unlent(kind: Columns) -> None:
    if isinstance(kind.item, Lent):
        raise Declined("a list is copied, and its arrays are written")


def _note_given(s: State, layout: Layout, *items: Abstract) -> None:
    for item in items if isinstance(layout, Lent) else ():
        s.do(loans.given, item, Const(layout), effect=Effect.RAISES)


def repeated(s: State, item: Abstract, count: Abstract) -> Group:
    """The contents of `[item] * count`, for a number."""
    s.plan.has_rolled, layout = True, layout_of(s, item)
    with s.composing():
        count = s.run(max, s.run(int, count), 0)
        pairs = zip(_cells(s, item, layout), column_types(layout), strict=True)
        arrays = [s.run(np.full, count, cell, Const(kind.dtype)) for cell, kind in pairs]
    return Group(Columns(layout), (ZERO, count, *arrays))


# Reading


def place(s: State, contents: Group, index: Abstract) -> Abstract:
    """Where the item at a user's index lies."""
    start, stop = contents.items[:2]
    with s.composing():
        index = s.run(int, index)
        from_end = s.run(operator.truth, s.run(operator.lt, index, 0))
        [first] = s.branch(from_end, lambda: [stop], lambda: [start])
        found = index if _is_zero(first) else s.run(operator.add, first, index)
        s.require(s.run(operator.le, start, found))
        s.require(s.run(operator.lt, found, stop))
    return found


def item_at(s: State, contents: Group, position: Abstract, owner: Abstract = None) -> Abstract:
    if contents.kind.item is None:
        raise Unreachable("an item is taken from a list that has none")
    with s.composing():
        cells = [s.run(operator.getitem, array, position) for array in contents.items[2:]]
        if isinstance(layout := contents.kind.item, Lent):
            s.do(loans.lent, cells[0], Const(layout), effect=Effect.RAISES)
            s.loans[cells[0]] = layout, position
            return cells[0]
        item = _assembled(s, layout, iter(cells))
    if isinstance(layout, Array) and isinstance(owner, Local):
        s.rows[item] = cells[0], owner, contents
        _note_copied(s, item, item)
    return item


def part_of_item(s: State, item: Value, index: Abstract) -> Abstract:
    """`item[index]` straight from its column, if that is unchanged, so that it costs its size."""
    row, owner, contents = s.rows[item]
    if s.store.get(owner) is not contents:
        return None
    part = s.run(operator.getitem, row, index)
    return _note_copied(s, _copied(s, part), item) if isinstance(part.type, Array) else part


def _note_copied(s: State, copy: Abstract, item: Value) -> Abstract:
    """If this copy of an item, or of a part of it, is written, the next attempt lends."""
    _, owner, contents = s.rows[item]
    if s.plan.may_box:
        s.do(loans.copied, copy, Const(Lent(contents.kind.item, owner.sites)), effect=Effect.RAISES)
    return copy


def _copied(s: State, view: Abstract) -> Abstract:
    copy = s.call(np.ndarray.copy, view, kind=view.type)
    s.do(listed, copy, False, effect=Effect.RAISES)
    return copy


def _assembled(s: State, layout: Layout, cells: Iterator[Abstract]) -> Abstract:
    if isinstance(layout, Array):
        return _copied(s, next(cells))
    if isinstance(layout, Scalar):
        number = next(cells)
        return _as_coded(s, number, next(cells) if is_either(layout) else None, layout.alternatives)
    if isinstance(layout, Fixed):
        return layout.constant
    if isinstance(layout, Blank):
        if layout.item is None:
            raise Unreachable("an item is taken from a list that holds only None")
        s.require(s.run(operator.truth, next(cells)))
        return _assembled(s, layout.item, cells)
    if layout == TEXT:
        return spelled(s, next(cells))
    if isinstance(layout, Ragged):
        ends = [s.run(int, next(cells)) for _ in range(2)]
        made = s.new(list, Group(layout.kind, (*ends, *layout.arrays)))
    elif isinstance(layout, Columns):
        arrays = [s.run(np.array, next(cells)) for _ in column_types(layout.item)]
        count = s.run(len, arrays[0]) if arrays else ZERO
        made = s.new(list, Group(layout, (ZERO, count, *arrays)))
    else:
        parts = tuple(_assembled(s, part, cells) for part in layout.parts)
        if is_reference(layout) or issubclass(layout.kind, tuple):
            return Group(layout.kind, parts)
        made = s.new(layout.kind, Group(list if layout.keys is None else layout.keys, parts))
    made.frozen, made.sites = True, frozenset([None, *map(Held, getattr(layout, "sites", ()))])
    return made


def _as_coded(s: State, number: Abstract, code: Abstract, kinds: Sequence[Scalar]) -> Abstract:
    first, *others = kinds
    if others:
        is_first = s.run(operator.truth, s.run(operator.eq, code, CODED.index(first)))
        sides = (functools.partial(_as_coded, s, number, code, own) for own in ([first], others))
        return s.branch(is_first, *(lambda side=side: [side()] for side in sides))[0]
    return number if number.type == first else s.run(class_of(first), number)


def class_of(kind: Scalar) -> type:
    return type(kind.dtype.type(0).item()) if kind.flavour is Flavour.PYTHON else kind.dtype.type


def as_array(s: State, value: Abstract) -> Value | None:
    """What `np.array` makes of a list that is columns, and None for anything else."""
    if (contents := contents_of(s, value)) is None:
        return None
    layout = contents.kind.item or Scalar(np.dtype(float))
    with s.composing():
        if contents.kind.item is None:
            return s.run(np.zeros, 0)
        if not (isinstance(layout, Scalar) and layout.dtype == float):
            s.require(s.run(operator.gt, length(s, contents), 0))  # else it has one axis of floats
        array: Value = _joined(s, layout, iter(in_use(s, contents)), 1)
        return array


def _joined(s: State, layout: Layout, arrays: Iterator[Abstract], depth: int) -> Abstract:
    if isinstance(layout, Columns) and layout.item is not None:
        array = _joined(s, layout.item, arrays, depth + 1)
        s.require(s.run(operator.gt, s.run(np.size, array), 0))
        return array
    if isinstance(layout, Structure) and layout.keys is None and layout.parts:
        parts = tuple(_joined(s, part, arrays, depth) for part in layout.parts)
        return s.run(np.stack, Group(tuple, parts), depth)
    if isinstance(layout, Blank) and layout.item is not None:
        s.require(s.run(np.all, next(arrays)))
        return _joined(s, layout.item, arrays, depth)
    layout = layout.array if isinstance(layout, Lent) else layout
    if not isinstance(layout, (Scalar, Array)):
        raise Declined("a list that holds more than numbers is passed to a library function")
    array = s.run(np.array, next(arrays))
    codes = next(arrays) if is_either(layout) else None
    if getattr(layout, "narrower", None):  # a list of nothing but integers gives integers
        s.require(s.run(np.any, s.run(operator.lt, codes, CODED.index(INT))))
    return array


# Changing


def _fitting(s: State, owner: Local, item: Abstract) -> tuple[Group, list[Abstract]]:
    """The list's contents, and the item's cells, if its columns can hold that."""
    contents = s.store[owner]
    if (layout := joined([contents.kind.item, layout_of(s, item)])) != contents.kind.item:
        raise Grows("a list of unknown length holds items of several types", owner.sites, [layout])
    _check_storable(s, layout)
    return contents, list(_cells(s, item, layout))


def _put(s: State, array: Abstract, position: Abstract, cell: Abstract) -> None:
    if array.type.ndim > 1:
        lengths = zip(s.run(np.shape, array).items[1:], s.run(np.shape, cell).items, strict=True)
        for ours, theirs in lengths:
            s.require(s.run(operator.eq, ours, theirs))
    s.run(operator.setitem, array, position, cell)


def put_at(s: State, owner: Local, position: Abstract, item: Abstract) -> None:
    with s.composing():
        layout, origin = s.loans.get(item, (False, None))
        if layout == s.store[owner].kind.item and not owner.frozen:  # as after `rows[i] += x`
            s.require(Const(True) if origin is position else s.run(operator.eq, origin, position))
            s.do(loans.used, item, effect=Effect.RAISES)
            return
        contents, cells = _fitting(s, owner, item)
        for array, cell in zip(contents.items[2:], cells, strict=True):
            _put(s, array, position, cell)
        _note_given(s, contents.kind.item, item)
    s.change(owner, Group(contents.kind, contents.items))


def append(s: State, owner: Local, item: Abstract) -> None:
    with s.composing():
        contents, cells = _fitting(s, owner, item)
        start, stop, *arrays = contents.items
        is_full = s.run(operator.truth, s.run(operator.eq, stop, s.run(len, arrays[0])))
        pairs = list(zip(arrays, cells, strict=True))
        arrays = s.branch(
            is_full, lambda: [_enlarged(s, *pair, stop) for pair in pairs], arrays.copy
        )
        for array, cell in zip(arrays, cells, strict=True):
            _put(s, array, stop, cell)
        _note_given(s, contents.kind.item, item)
        stop = s.run(operator.add, stop, 1)
        if not (owner.limit is None or owner.limit is NONE):
            start = s.run(max, start, s.run(operator.sub, stop, owner.limit))
    s.change(owner, Group(contents.kind, (start, stop, *arrays)))


def _enlarged(s: State, array: Abstract, cell: Abstract, count: Abstract) -> Abstract:
    """Twice the room, so that appending takes a constant time on average."""
    room = s.run(operator.add, s.run(operator.mul, 2, count), FEW)
    shape = Group(tuple, (room, *s.run(np.shape, cell).items))
    larger = s.run(np.zeros, shape, Const(array.type.dtype))

    def moved() -> list[Abstract]:
        lengths = zip(s.run(np.shape, array).items[1:], shape.items[1:], strict=True)
        for ours, theirs in lengths:
            s.require(s.run(operator.eq, ours, theirs))
        s.run(operator.setitem, larger, _span(ZERO, count), array)
        return []

    s.branch(Const(True) if array.type.ndim == 1 else s.run(operator.truth, count), moved, list)
    return larger


def clear(s: State, owner: Local) -> None:
    contents = s.store[owner]
    s.change(owner, Group(contents.kind, (ZERO, ZERO, *contents.items[2:])))


def pop(s: State, owner: Local, is_first: bool) -> Abstract:
    contents = s.store[owner]
    start, stop, *arrays = contents.items
    position = place(s, contents, Const(0 if is_first else -1))
    item = item_at(s, contents, position)
    ends = (s.run(operator.add, start, 1), stop) if is_first else (start, position)
    s.change(owner, Group(contents.kind, (*ends, *arrays)))
    return item


def sliced(s: State, contents: Group, index: Abstract) -> Group:
    _check_unlent(contents.kind)
    with s.composing():
        views = (s.run(operator.getitem, array, index) for array in in_use(s, contents))
        arrays = [s.run(np.array, view) for view in views]
        return Group(contents.kind, (ZERO, s.run(len, arrays[0]) if arrays else ZERO, *arrays))


def as_tuple(s: State, contents: Group) -> Local:
    """A tuple of unknown length is a copy of the columns that nothing may change."""
    made = s.new(tuple, sliced(s, contents, Group(slice, (NONE,) * 3)))
    made.frozen, made.sites = True, frozenset([None])
    return made


def transposed(s: State, contents: Group) -> Group:
    """What `zip(*rows)` gives for rows that are tuples."""
    ends, arrays, parts = contents.items[:2], iter(contents.items[2:]), []
    for layout in contents.kind.item.parts:
        if not (own := [next(arrays) for _ in column_types(layout)]):
            raise NeedsConstant("a list of unknown length holds no numbers")
        parts.append(as_tuple(s, Group(Columns(layout), (*ends, *own))))
    return Group(tuple, (*parts,))
