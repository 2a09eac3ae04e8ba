"""How the flat outputs of a typed function become its result, and its changes to objects."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator
from types import CellType
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Value
from adcompiler.ir.types import TEXT, Array, is_either
from adcompiler.runtime import intrinsics
from adcompiler.runtime.speculation import NUMBER_TYPES
from adcompiler.structures import trees
from adcompiler.typed.specialise import columns
from adcompiler.typed.specialise.item_layouts import (
    Blank,
    Fixed,
    Layout,
    Lent,
    Ragged,
    Structure,
    inner_layouts,
)
from adcompiler.typed.specialise.state import State
from adcompiler.typed.specialise.values import (
    MAYBE,
    Abstract,
    Columns,
    Group,
    Local,
    Outside,
    described,
    is_reference,
    is_stand_in,
)

# Takes the outputs, the objects that the guard exported, and the objects built so far.
Recipe = Callable[[list[Any], list[Any], dict[Any, Any]], Any]
_CALL = "call"  # among those objects, what takes an item out of an array


class Results:
    """`outputs` are the values that the typed function must return."""

    def __init__(self, state: State, result: Abstract) -> None:
        self.state = state
        self.outputs: list[Value] = []
        self.enclosing: list[Local] = []
        self.columns: list[Layout] = []  # of the items of each list that is put together from such
        self.result = self._recipe(result)
        self.changes: list[tuple[int, str | None, Recipe]] = [
            (state.world.export(slot[0]), slot[1], self._recipe(value))
            for slot, value in state.store.items()
            if not isinstance(slot, Local)
        ]
        self.changes += [
            (state.world.export(owner), None, self._recipe(tail))
            for owner, tail in state.tails.items()
        ]
        self.effects = None if (owner := state.world.effects) is None else state.world.export(owner)
        self.is_first_output = (
            isinstance(result, Value) and not self.changes and self.effects is None
        )
        del self.state

    def finish(self, outputs: list[Any], exports: list[Any], call: Any = operator.call) -> Any:
        """Make the call's changes to outside objects, and return its result.

        The items of a list that was columns are taken out of those through `call`.
        """
        if self.is_first_output:
            return outputs[0]
        made: dict[Any, Any] = {_CALL: call}
        if self.effects is not None:
            exports[self.effects].finish()
        for position, name, recipe in self.changes:
            owner, value = exports[position], recipe(outputs, exports, made)
            if name is None:
                owner.extend(value)
            elif type(owner) is not CellType:
                trees.set_attribute(owner, name, value)
            elif value is not intrinsics.UNBOUND or intrinsics.load_cell(owner) is not value:
                intrinsics.store_cell(owner, value)
        return self.result(outputs, exports, made)

    def built(self, outputs: list[Any], exports: list[Any], call: Any = operator.call) -> Any:
        """The result alone, with nothing changed."""
        return self.result(outputs, exports, {_CALL: call})

    def _recipe(self, value: Abstract) -> Recipe:
        if isinstance(value, Const):
            constant = value.value
            return lambda *_: constant
        if isinstance(value, Value):
            self.outputs += [value] * (value not in self.outputs)
            position = self.outputs.index(value)
            return lambda outputs, *_: outputs[position]
        if isinstance(value, Outside):
            export = self.state.world.export(value)
            return lambda _, exports, made: exports[export]
        if isinstance(value, Local) and not value.frozen and value.kind not in (CellType, deque):
            is_columns = columns.is_columns(self.state, value)
            return self._list(value) if is_columns else self._object(value)
        if isinstance(value, Group) and (value.is_tuple or value.kind in (MAYBE, slice, range)):
            parts, kind = list(map(self._recipe, value.items)), value.kind
            return lambda *given: _grouped(kind, [part(*given) for part in parts])
        raise Declined(f"a {described(value)} leaves the typed code")

    def _list(self, value: Local) -> Recipe:
        contents, serial = self.state.store[value], value.serial
        for layout in inner_layouts(contents.kind):
            is_copy = getattr(layout, "kind", None) in self.state.world.copied - {tuple}
            if (
                is_reference(layout)
                or is_copy
                or layout == TEXT
                or isinstance(layout, (Ragged, Blank))
            ):
                raise Declined("a list of texts or of shared objects leaves the typed code")
        with self.state.composing():
            arrays = [
                self.state.run(np.array, view) for view in columns.in_use(self.state, contents)
            ]
        parts, layout = list(map(self._recipe, arrays)), contents.kind
        self.columns.append(layout)

        def build(outputs: list[Any], exports: list[Any], made: dict[Any, Any]) -> Any:
            if serial not in made:
                found = [part(outputs, exports, made) for part in parts]
                made[serial] = found and _items(
                    layout.item, iter(found), len(found[0]), made[_CALL]
                )
            return made[serial]

        return build

    def _object(self, value: Local) -> Recipe:
        if is_stand_in(value.kind):
            raise Declined(f"a {described(value)} leaves the typed code")
        if value in self.enclosing:
            raise Declined(f"a {described(value)} that contains itself leaves the typed code")
        contents, kind, serial = self.state.store[value], value.kind, value.serial
        self.enclosing.append(value)
        parts = list(map(self._recipe, contents.items))
        self.enclosing.pop()
        keys = range(len(parts)) if kind is list else contents.kind

        def build(outputs: list[Any], exports: list[Any], made: dict[Any, Any]) -> Any:
            if serial not in made:
                items = {
                    k: part(outputs, exports, made) for k, part in zip(keys, parts, strict=True)
                }
                made[serial] = trees.fill(kind.__new__(kind), items)  # type: ignore[call-overload]
            return made[serial]

        return build


def _items(layout: Layout, arrays: Iterator[Any], count: int, call: Any) -> list[Any]:
    """The items of a list, from its columns."""
    if isinstance(layout, Structure):
        parts = [_items(part, arrays, count, call) for part in layout.parts]
        return [_structure(layout, [part[i] for part in parts]) for i in range(count)]
    if isinstance(layout, Fixed):
        return [layout.constant.value] * count
    if isinstance(layout, Columns):
        rows = zip(
            *(call(list, next(arrays)) for _ in columns.column_types(layout.item)), strict=True
        )
        return [_items(layout.item, iter(row), len(row[0]), call) for row in rows]
    cells = call(list, next(arrays))
    if isinstance(layout, (Array, Lent)):
        return [call(np.array, cell) for cell in cells]
    classes = (
        [NUMBER_TYPES[code] for code in next(arrays).tolist()]
        if is_either(layout)
        else [columns.class_of(layout)] * count
    )
    return [x if type(x) is cls else call(cls, x) for x, cls in zip(cells, classes, strict=True)]


def _structure(layout: Structure, parts: list[Any]) -> Any:
    if issubclass(layout.kind, tuple):
        return _grouped(layout.kind, parts)
    keys = range(len(parts)) if layout.keys is None else layout.keys
    return trees.fill(layout.kind.__new__(layout.kind), dict(zip(keys, parts, strict=True)))


def _grouped(kind: Any, items: list[Any]) -> Any:
    if kind == MAYBE:
        return items[0] if items[1] else intrinsics.UNBOUND
    return kind(*items) if kind in (slice, range) else tuple.__new__(kind, items)
