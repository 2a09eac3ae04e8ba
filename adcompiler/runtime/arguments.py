"""Takes the differentiated arguments apart into leaves, and puts gradients together alike.

The function is called on rebuilt arguments in which each leaf is a new object. So only uses
through the argument count, even where the same array is also reached by another route.
"""

from __future__ import annotations

import collections
import dataclasses
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adcompiler.errors import Location, MutationError
from adcompiler.runtime import trees


@dataclasses.dataclass(eq=False, slots=True)
class _Branch:
    """A structure as it was at entry. A part is a leaf's position, a _Branch or a _Fixed."""

    original: Any
    contents: dict[Any, Any]
    parts: dict[Any, Any]
    varies: bool = False


@dataclasses.dataclass(eq=False, slots=True)
class _Fixed:
    """A part that is no float. `owner` is the enclosing structure that it is, or is a method of."""

    value: Any
    owner: _Branch | None = None


def _is_integer(value: Any) -> bool:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "iu"
    return type(value) is int


def _as_float(value: Any) -> Any:
    if not _is_integer(value):
        return value
    return float(value) if type(value) is int else value.astype(np.float64)


class Arguments:
    """`leaves` are the floats and float arrays in the arguments at `argnums`, in order."""

    def __init__(self, args: tuple[Any, ...], argnums: Sequence[int]) -> None:
        self.args = args
        self.leaves: list[Any] = []
        self.converted: list[tuple[int, np.ndarray]] = []
        self.shapes: dict[int, Any] = {}
        self.rebuilt: list[tuple[_Branch, Any, dict[Any, Any]]] = []
        for position in dict.fromkeys(argnums):
            value, start = args[position], len(self.leaves)
            flat = type(value) in (list, tuple) and all(
                _is_integer(item) or trees.is_float_leaf(item) for item in value
            )
            numbers = flat and not any(isinstance(item, np.ndarray) for item in value)
            if isinstance(value, np.ndarray) and _is_integer(value):
                self.converted.append((start, value))
            self.shapes[position] = self._flatten(_as_float(value), {}, numbers)
            if len(self.leaves) == start and not (flat or isinstance(value, dict)):
                raise TypeError(
                    f"argument {position} is of type {type(value).__name__}, and holds no float to"
                    " differentiate. Choose another with argnums=."
                )

    def _flatten(self, value: Any, enclosing: dict[int, _Branch], numbers: bool = False) -> Any:
        if trees.is_float_leaf(value):
            self.leaves.append(value)
            return len(self.leaves) - 1
        owner = enclosing.get(id(value.__self__ if type(value) is types.MethodType else value))
        parts = None if owner else trees.children(value)
        if parts is None:
            return _Fixed(value, owner)
        floats = parts if numbers else _float_fields(type(value))
        enclosing[id(value)] = branch = _Branch(value, parts, {})
        for key, item in parts.items():
            branch.parts[key] = part = self._flatten(
                _as_float(item) if key in floats else item, enclosing
            )
            if type(part) is int or (part.varies if type(part) is _Branch else part.owner):
                branch.varies = True
        del enclosing[id(value)]
        return branch

    def with_leaves(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments, rebuilt around other leaves."""
        self.rebuilt = []
        args = list(self.args)
        for position, shape in self.shapes.items():
            args[position] = self._build(shape, leaves, {}, primal=True)
        return tuple(args)

    def gradient(self, position: int, cotangents: Sequence[Any]) -> Any:
        """One argument's structure, with cotangents for its floats and None for all else."""
        return self._build(self.shapes[position], cotangents, {}, primal=False)

    def _build(self, shape: Any, leaves: Sequence[Any], made: dict[Any, Any], primal: bool) -> Any:
        if type(shape) is int:
            return leaves[shape]
        if type(shape) is _Fixed:
            if not primal or shape.owner not in made:
                return shape.value if primal else None
            owner = made[shape.owner]
            is_method = type(shape.value) is types.MethodType
            return types.MethodType(shape.value.__func__, owner) if is_method else owner
        original = shape.original
        if primal and not shape.varies:
            return original
        if not isinstance(original, tuple):
            made[shape] = [] if type(original) is list else trees.blank(original)
        parts = {key: self._build(part, leaves, made, primal) for key, part in shape.parts.items()}
        result = (
            trees.fill(made[shape], parts) if shape in made else trees.assemble(original, parts)
        )
        if primal:
            self.rebuilt.append((shape, result, parts))
        return result

    def restore_structures(self, leaves: Sequence[Any], where: Callable[[], Location]) -> None:
        """Repeat in the caller's structures what the call did to the rebuilt ones."""
        changed = []
        for shape, copy, parts in self.rebuilt:
            if isinstance(copy, tuple):
                continue
            if _differ(trees.children(shape.original) or {}, shape.contents):
                raise MutationError(
                    f"a {type(copy).__name__} in the differentiated arguments was changed by"
                    " another route than the argument, such as a global",
                    "Change it through the argument, or pass a copy.",
                    [where()],
                )
            if _differ(now := trees.children(copy) or {}, parts):
                changed.append((shape.original, now))
        if not changed:
            return
        originals = {id(copy): shape.original for shape, copy, _ in self.rebuilt}
        originals.update(zip(map(id, leaves), self.leaves, strict=True))
        counts = collections.Counter(id(shape.original) for shape, _, _ in self.rebuilt)
        for original, now in changed:
            if counts[id(original)] > 1:
                raise MutationError(
                    f"a {type(original).__name__} that is in the differentiated arguments twice"
                    " was changed, and each place counts as a variable of its own",
                    "Pass it once, or change a copy.",
                    [where()],
                )
            trees.fill(original, {key: originals.get(id(v), v) for key, v in now.items()})


def _differ(now: dict[Any, Any], before: dict[Any, Any]) -> bool:
    return list(now) != list(before) or any(now[key] is not item for key, item in before.items())


def _float_fields(cls: type) -> Any:
    if cls in (tuple, list, dict):
        return ()
    notes = (item for base in cls.__mro__ for item in getattr(base, "__annotations__", {}).items())
    names = {name for name, note in notes if getattr(note, "__forward_arg__", note) in _FLOAT}
    fields = getattr(cls, "_fields", None)
    return names if fields is None else {i for i, name in enumerate(fields) if name in names}


_FLOAT = (float, "float")
