"""Takes the differentiated arguments apart into leaves, and puts gradients together alike.

The function is called on rebuilt arguments in which each leaf is a new object. So only uses
through the argument count, even where the same array is also reached by another route.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Sequence, Set
from typing import Any

import numpy as np

from adcompiler.errors import MutationError, UnsupportedError
from adcompiler.locations import Location
from adcompiler.runtime import links, trees
from adcompiler.runtime.annotations import annotations_of
from adcompiler.runtime.device import is_array


@dataclasses.dataclass(eq=False, slots=True)
class _Branch:
    """A structure as it was at entry. A part is a leaf's position, a _Branch or a _Fixed."""

    original: Any
    contents: dict[Any, Any]
    parts: dict[Any, Any]
    varies: bool = False


@dataclasses.dataclass(eq=False, slots=True)
class _Fixed:
    """A part that is no float. With `linked`, it is, or refers to, a structure that is rebuilt."""

    value: Any
    around: dict[int, _Branch] | None = None  # the structures that it lies in, if it may be linked
    linked: bool = False


def _is_integer(value: Any) -> bool:
    if is_array(value) or isinstance(value, np.generic):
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
        self.branches: dict[int, _Branch] = {}  # by the identity of the original, first come
        self.repeats = 0
        self.loose: list[_Fixed] = []
        self.relinked: dict[int, tuple[Any, Any]] = {}
        for position in dict.fromkeys(argnums):
            value, start = args[position], len(self.leaves)
            flat = type(value) in (list, tuple) and all(
                _is_integer(item) or trees.is_float_leaf(item) for item in value
            )
            numbers = flat and not any(is_array(item) for item in value)
            if is_array(value) and _is_integer(value):
                self.converted.append((start, value))
            self.shapes[position] = self._flatten(_as_float(value), {}, numbers)
            if len(self.leaves) == start and not (flat or isinstance(value, dict)):
                raise TypeError(
                    f"argument {position} is of type {type(value).__name__}, and holds no float to"
                    " differentiate. Choose another with argnums=."
                )
        if self.branches:
            self._link()

    def _flatten(self, value: Any, enclosing: dict[int, _Branch], numbers: bool = False) -> Any:
        if trees.is_float_leaf(value):
            self.leaves.append(value)
            return len(self.leaves) - 1
        parts = None if id(value) in enclosing else trees.children(value)
        if parts is None:
            fixed = _Fixed(value)
            if id(value) in enclosing or type(value) in (*links.LINKS, set, frozenset):
                fixed.around = dict(enclosing)
                self.loose.append(fixed)
            return fixed
        extra = trees.extra_attributes(value)
        if extra and any(map(trees.is_float_leaf, trees.leaves(extra, {id(value)}))):
            raise UnsupportedError(
                f"a differentiated {type(value).__name__} holds floats in its attributes",
                "Keep them among its items.",
            )
        floats = parts if numbers else _float_fields(type(value))
        enclosing[id(value)] = branch = _Branch(value, parts, {})
        if (
            not isinstance(value, tuple)
            and self.branches.setdefault(id(value), branch) is not branch
        ):
            self._count_repeat(value)
        for key, item in parts.items():
            branch.parts[key] = part = self._flatten(
                _as_float(item) if key in floats else item, enclosing
            )
            if type(part) is int or (type(part) is _Branch and part.varies):
                branch.varies = True
        del enclosing[id(value)]
        return branch

    def _count_repeat(self, value: Any) -> None:
        """Each path to a part is a variable of its own, and a graph has too many paths."""
        self.repeats += 1
        if self.repeats > _MOST_PATHS * (len(self.branches) + 500):
            raise UnsupportedError(
                f"a differentiated {type(value).__name__} is reached by very many paths, and each"
                " counts as a variable of its own",
                "Keep the parts of a graph in one list, and refer to them by index.",
            )

    def _varies(self, value: Any) -> bool:
        return id(value) in self.branches and self.branches[id(value)].varies

    def _link(self) -> None:
        """Rebuild also whatever refers to a rebuilt structure, and refuse what hashes one."""
        while due := [
            fixed
            for fixed in self.loose
            if not fixed.linked and any(map(self._varies, links.targets(fixed.value)))
        ]:
            for fixed in due:
                fixed.linked = True
                for branch in (fixed.around or {}).values():
                    branch.varies = True
        holders: list[Any] = [fixed.value for fixed in self.loose if isinstance(fixed.value, Set)]
        holders += [b.original for b in self.branches.values() if isinstance(b.original, dict)]
        for holder in holders:
            for key in self.branches.keys() & map(id, holder):
                if self.branches[key].varies:
                    raise UnsupportedError(
                        f"a differentiated {type(self.branches[key].original).__name__} is also a"
                        f" key of a {type(holder).__name__} in the arguments",
                        "Key it by a name or an index.",
                    )

    def with_leaves(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments, rebuilt around other leaves."""
        self.rebuilt, self.relinked = [], {}
        args, made = list(self.args), dict[Any, Any]()
        for position, shape in self.shapes.items():
            args[position] = self._build(shape, leaves, made, primal=True)
        return tuple(args)

    def gradient(self, position: int, cotangents: Sequence[Any]) -> Any:
        """One argument's structure, with cotangents for its floats and None for all else."""
        return self._build(self.shapes[position], cotangents, {}, primal=False)

    def _build(self, shape: Any, leaves: Sequence[Any], made: dict[Any, Any], primal: bool) -> Any:
        if type(shape) is int:
            return leaves[shape]
        if type(shape) is _Fixed:
            if not (primal and shape.linked):
                return shape.value if primal else None
            linked = links.relinked(shape.value, lambda target: self._copy_of(target, shape, made))
            self.relinked[id(linked)] = linked, shape.value
            return linked
        original = shape.original
        if primal and not shape.varies:
            return original
        if not isinstance(original, tuple) and shape not in made:
            made[shape] = [] if type(original) is list else trees.blank(original)
        parts = {key: self._build(part, leaves, made, primal) for key, part in shape.parts.items()}
        result = (
            trees.fill(made[shape], parts) if shape in made else trees.assemble(original, parts)
        )
        if primal:
            self.rebuilt.append((shape, result, parts))
        return result

    def _copy_of(self, value: Any, link: _Fixed, made: dict[Any, Any]) -> Any:
        """The structure that stands for `value` in the call, which may not be filled yet."""
        if not self._varies(value):
            return value
        branch = (link.around or {}).get(id(value)) or self.branches[id(value)]
        if branch not in made:
            made[branch] = trees.blank(value)
        return made[branch]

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
        originals.update({key: value for key, (_, value) in self.relinked.items()})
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


@trees.by_class
def _float_fields(cls: type) -> Any:
    if cls in (tuple, list, dict):
        return ()
    notes = (item for base in cls.__mro__ for item in annotations_of(base).items())
    names = {name for name, note in notes if getattr(note, "__forward_arg__", note) in _FLOAT}
    fields = getattr(cls, "_fields", None)
    return names if fields is None else {i for i, name in enumerate(fields) if name in names}


_MOST_PATHS = 20  # to each part on average; a small argument may have more
_FLOAT = (float, "float")
