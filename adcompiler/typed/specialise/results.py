"""How the flat outputs of a typed function become its result, and its changes to objects."""

from __future__ import annotations

from collections.abc import Callable
from types import CellType
from typing import Any

from adcompiler.ir.nodes import Const, Declined, Value
from adcompiler.runtime import intrinsics
from adcompiler.structures import trees
from adcompiler.typed.specialise.state import State
from adcompiler.typed.specialise.values import MAYBE, Abstract, Group, Local, Outside, described

# Takes the outputs, the objects that the guard exported, and the objects built so far.
Recipe = Callable[[list[Any], list[Any], dict[Any, Any]], Any]


class Results:
    """`outputs` are the values that the typed function must return."""

    def __init__(self, state: State, result: Abstract) -> None:
        self.state = state
        self.outputs: list[Value] = []
        self.enclosing: list[Local] = []
        self.result = self._recipe(result)
        self.changes = [
            (state.world.export(slot[0]), slot[1], self._recipe(value))
            for slot, value in state.store.items()
            if not isinstance(slot, Local)
        ]
        self.is_first_output = isinstance(result, Value) and not self.changes
        del self.state

    def finish(self, outputs: list[Any], exports: list[Any]) -> Any:
        """Make the call's changes to outside objects, and return its result."""
        if self.is_first_output:
            return outputs[0]
        made: dict[Any, Any] = {}
        for position, name, recipe in self.changes:
            owner, value = exports[position], recipe(outputs, exports, made)
            if type(owner) is not CellType:
                trees.set_attribute(owner, name, value)
            elif value is not intrinsics.UNBOUND or intrinsics.load_cell(owner) is not value:
                intrinsics.store_cell(owner, value)
        return self.result(outputs, exports, made)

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
        if isinstance(value, Local) and not value.frozen and value.kind is not CellType:
            return self._object(value)
        if isinstance(value, Group) and (value.is_tuple or value.kind in (MAYBE, slice, range)):
            parts, kind = list(map(self._recipe, value.items)), value.kind
            return lambda *given: _grouped(kind, [part(*given) for part in parts])
        raise Declined(f"a {described(value)} leaves the typed code")

    def _object(self, value: Local) -> Recipe:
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


def _grouped(kind: Any, items: list[Any]) -> Any:
    if kind == MAYBE:
        return items[0] if items[1] else intrinsics.UNBOUND
    return kind(*items) if kind in (slice, range) else tuple.__new__(kind, items)
