"""A differentiated argument that is also reached by another route, such as a global."""

from __future__ import annotations

import collections
import dis
import functools
import weakref
from collections.abc import Hashable, Iterable
from types import CodeType, FunctionType
from typing import Any

from adcompiler.errors import UnsupportedError
from adcompiler.locations import Location
from adcompiler.runtime.by_code import per_code
from adcompiler.structures import trees
from adcompiler.structures.arguments import Arguments
from adcompiler.tape.reach import reachable

_LONGEST_KEY = 8
# By function as well as by code, since hashing code takes longer than a small gradient.
_UNREAD: weakref.WeakKeyDictionary[FunctionType, frozenset[int]] = weakref.WeakKeyDictionary()


def other_route(where: Location) -> UnsupportedError:
    return UnsupportedError(
        "a differentiated value is used only by another route than the argument, such as a"
        " global or an attribute, and there it is a constant",
        "Use the argument, or differentiate the object that holds it.",
        [where],
    )


class Doubles:
    """The structures that were rebuilt for a call. Each is its original in the plain call."""

    def __init__(self) -> None:
        self.groups: dict[int, list[Any]] = {}  # for each of them, the original and its copies

    def add(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        for original, copy in pairs:
            self.groups[id(copy)] = group = self.groups.setdefault(id(original), [original])
            group.append(copy)

    def remove(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        for _, copy in pairs:
            if group := self.groups.pop(id(copy), None):
                group[:] = [member for member in group if member is not copy]
                if len(group) == 1:
                    del self.groups[id(group[0])]

    def original(self, value: Any) -> Any:
        return self.groups[id(value)][0] if id(value) in self.groups else value

    def check_comparison(self, operands: tuple[Any, ...]) -> None:
        """Refuse compiled code that would compare an object with its double, by identity."""
        for operand in operands if self.groups else ():
            is_key = type(operand) is tuple and len(operand) <= _LONGEST_KEY
            parts = operand if is_key else [operand]
            found = [p for p in parts if id(p) in self.groups and type(p).__eq__ is object.__eq__]
            if found and any(self._meets(operand, found[0], other) for other in operands):
                raise UnsupportedError(
                    f"a differentiated {type(found[0]).__name__} is compared with itself, reached"
                    " by another route than the argument, where it is another object",
                    "Compare with `is`, or go by names or indices.",
                )

    def _meets(self, key: Any, part: Any, other: Any) -> bool:
        doubles = [double for double in self.groups[id(part)] if double is not part]
        if isinstance(other, (dict, set, frozenset)) and isinstance(part, Hashable):
            keys = doubles if key is part else [tuple(map(self.original, key))]
            base: Any = next(kind for kind in (dict, set, frozenset) if isinstance(other, kind))
            has = functools.partial(base.__contains__, other)
            return any(map(has, keys)) and not has(key)
        items = other if type(other) in (list, tuple, collections.deque) else [other]
        return other is not key and any(item is double for item in items for double in doubles)


def check_parameters(function: Any, arguments: Arguments) -> None:
    """Refuse a function that never reads its differentiated parameters, and sees one's value.

    That covers floats and structures, whose uses are not tracked as an array's are. A bare float
    counts only as an attribute, since equal literals are often one object.
    """
    if type(function) is not FunctionType:
        return
    unread = _unread(function)
    if not unread or not unread.issuperset(arguments.shapes):
        return
    seen: dict[int, Any] = {}
    list(reachable([function], seen))
    records = (item for item in seen.values() if trees.is_record(type(item)))
    held = {id(value) for item in records for value in trees.attributes(item).values()}
    for value in (arguments.args[position] for position in arguments.shapes):
        if id(value) in (held if trees.is_float_leaf(value) else seen):
            raise other_route(Location.of_code(function.__code__))


def _unread(function: FunctionType) -> frozenset[int]:
    if (known := _UNREAD.get(function)) is None:
        known = _UNREAD[function] = unnamed_parameters(function.__code__)
    return known


@per_code
def unnamed_parameters(code: CodeType) -> frozenset[int]:
    """The positions of the parameters that no instruction names."""
    named = {
        name
        for step in dis.get_instructions(code)
        if step.opcode in dis.haslocal or step.opcode in dis.hasfree
        for name in (step.argval if isinstance(step.argval, tuple) else [step.argval])
    }
    if "locals" in code.co_names or "vars" in code.co_names:
        return frozenset()
    return frozenset(at for at in range(code.co_argcount) if code.co_varnames[at] not in named)
