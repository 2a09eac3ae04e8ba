"""Takes the differentiated arguments apart into leaves, and puts gradients together alike.

The function is called on rebuilt arguments in which each leaf is a new object. So only uses
through the argument count, even where the same array is also reached by another route. A list,
dict or object that is in one argument twice is rebuilt once, and so is its gradient.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.device import is_array
from adcompiler.structures import foreign, links, parameters, stand_ins, trees
from adcompiler.structures.parameters import holds_floats

_WORDS = {str, bool, type(None)}


class Guides(NamedTuple):
    """Trees beside the arguments, by position, which have a say in whether an int is a leaf.

    `takes` gets the position, the int, whether `grad` would take it, and their matching parts.
    """

    trees: Mapping[int, Sequence[Any]]
    takes: Callable[[int, Any, bool, Sequence[Any]], bool]


@dataclasses.dataclass(eq=False, slots=True)
class Branch:
    """A structure as it was at entry. A part is a leaf's position, or one of these classes."""

    original: Any
    contents: dict[Any, Any]
    cached: dict[str, dict[str, Any]]
    parts: dict[Any, Any] = dataclasses.field(default_factory=dict)
    varies: bool = False


@dataclasses.dataclass(eq=False, slots=True)
class _Fixed:
    """A part that is no float. With `linked`, it refers to a structure that is rebuilt."""

    original: Any
    argument: int
    linked: bool = False


class _Foreign(NamedTuple):
    """Another library's object, whose floats are the leaf at `position`."""

    original: Any
    like: Any
    position: int


class Arguments:
    """`leaves` are the floats and float arrays in the arguments at `argnums`, in order.

    `converted` describes those that are arrays, and copies of what the caller has. Without
    `guides`, each of the arguments must hold a leaf.
    """

    def __init__(
        self, args: tuple[Any, ...], argnums: Sequence[int], guides: Guides | None = None
    ) -> None:
        self.args, self.guides = args, guides
        self.leaves: list[Any] = []
        self.sources: list[Any] = []  # each leaf as the caller has it
        self.converted: dict[int, str] = {}
        self.has_stand_ins = False
        self.takes_all: dict[int, bool] = {}  # whether each int of an argument is a leaf
        self.shapes: dict[int, Any] = {}
        self.spans: dict[int, slice] = {}  # where the leaves of each argument lie
        self.branches: dict[int, dict[int, Branch]] = {}  # by position, and identity
        # The branches do not hold these, since cycles would keep the caller's arrays alive.
        self.loose: list[tuple[_Fixed, Branch]] = []
        self.owners: dict[Branch, list[Branch]] = collections.defaultdict(list)
        self.rebuilt: list[tuple[Branch, Any, dict[Any, Any]]] = []
        self.replaced: dict[int, tuple[Any, Any]] = {}  # links and stand-ins, and their originals
        for position in dict.fromkeys(argnums):
            value, start = args[position], len(self.leaves)
            self.shapes[position] = self._flatten(position, value)
            self.spans[position] = slice(start, len(self.leaves))
            if len(self.leaves) > start or guides:
                continue
            if not (isinstance(value, dict) or parameters.is_flat(value)):
                raise TypeError(
                    f"argument {position} is of type {type(value).__name__}, and holds no float to"
                    " differentiate. Choose another with argnums=."
                )
        if self.branches:
            self._link()

    @property
    def is_tree(self) -> bool:
        """Whether each structure that holds a leaf is reached in one way only."""
        is_shared = any(branch.varies and owners[1:] for branch, owners in self.owners.items())
        return not (is_shared or any(fixed.linked for fixed, _ in self.loose))

    def _add(self, leaf: Any, source: Any) -> int:
        if leaf is not source and is_array(leaf):
            self.converted[len(self.leaves)] = "an integer array"
        self.leaves.append(leaf)
        self.sources.append(source)
        return len(self.leaves) - 1

    def _flatten(self, position: int, value: Any) -> Any:
        """The shape of one argument. A mesh is too deep for recursion."""
        if trees.is_float_leaf(value) and not trees.is_subclassed(value):
            return self._add(value, value)
        known = self.branches[position] = {}
        top = Branch((), {0: value}, {})
        beside = [[tree] for tree in self.guides.trees[position]] if self.guides else []
        stack = [(top, iter(top.contents.items()), beside)]
        while stack:
            branch, items, beside = stack[-1]
            for key, item in items:
                if key in branch.cached:
                    continue
                if type(item) in _WORDS:
                    branch.parts[key] = _Fixed(item, position)
                    continue
                if trees.is_float_leaf(item) and not trees.is_subclassed(item):
                    branch.parts[key] = self._add(item, item)
                    self._vary(branch)
                    continue
                others = beside and [_part(tree, key, branch.original) for tree in beside]
                if (leaf := self._converted(position, branch, key, others)) is not None:
                    branch.parts[key] = leaf
                    self._vary(branch)
                elif (inner := known.get(id(item))) is not None:
                    branch.parts[key] = inner
                    self.owners[inner].append(branch)
                    if inner.varies:
                        self._vary(branch)
                elif (inner := self._branch(item, known)) is not None:
                    branch.parts[key] = inner
                    self.owners[inner].append(branch)
                    stack.append((inner, iter(inner.contents.items()), others))
                    break
                else:
                    branch.parts[key] = self._fixed(item, branch, position)
            else:
                stack.pop()
        return top.parts[0]

    def _takes(self, position: int, owner: Branch, key: Any, others: list[Any]) -> bool:
        """Whether the int at `key` is taken as float64."""
        if position not in self.takes_all:
            value = self.args[position]
            self.takes_all[position] = parameters.is_flat(value) or not holds_floats(value)
        is_taken = self.takes_all[position] or key in parameters.float_fields(type(owner.original))
        if self.guides is None:
            return is_taken
        return self.guides.takes(position, owner.contents[key], is_taken, others)

    def _converted(self, position: int, owner: Branch, key: Any, others: list[Any]) -> Any:
        """The shape of an int or of another library's object, if that is a leaf."""
        if type(value := owner.contents[key]) in (tuple, list, dict):
            return None
        if trees.is_subclassed(value) and trees.is_float_leaf(value):
            self.converted[len(self.leaves)] = f"a {type(value).__name__}"
            return _Foreign(value, value, self._add(numbers := trees.bare(value), numbers))
        is_foreign = type(value) not in stand_ins.STAND_INS and foreign.is_foreign(value)
        is_integer = foreign.is_integer(value) if is_foreign else parameters.is_integer(value)
        if is_integer and not self._takes(position, owner, key, others):
            return None
        if type(value) in stand_ins.STAND_INS:
            like, numbers = stand_ins.taken_apart(value)
        elif is_foreign:
            like, numbers = foreign.taken_apart(value)
        elif is_integer:
            return self._add(float(value) if type(value) is int else value.astype(float), value)
        else:
            return None
        if numbers is None:
            return None
        self.has_stand_ins = True
        self.converted[len(self.leaves)] = f"a {type(like).__name__}"
        return _Foreign(value, like, self._add(numbers, numbers))

    def _branch(self, value: Any, known: dict[int, Branch]) -> Branch | None:
        parts = trees.children(value)
        if parts is None:
            return None
        extra = trees.extra_attributes(value)
        if extra and any(map(trees.is_float_leaf, trees.leaves(extra, {id(value)}))):
            raise UnsupportedError(
                f"a differentiated {type(value).__name__} holds floats in its attributes",
                "Keep them among its items.",
            )
        branch = Branch(value, parts, parameters.cached_in(value, parts))
        if not isinstance(value, tuple):  # equal tuples are often one object by accident
            known[id(value)] = branch
        return branch

    def _fixed(self, value: Any, owner: Branch, position: int) -> _Fixed:
        fixed = _Fixed(value, position)
        if type(value) in links.LINKS or isinstance(value, Set):
            self.loose.append((fixed, owner))
        else:
            foreign.check_holds_no_float(value)
        return fixed

    def _vary(self, branch: Branch) -> None:
        pending = [] if branch.varies else [branch]
        while pending:
            if not (branch := pending.pop()).varies:
                branch.varies = True
                pending += self.owners[branch]

    def _target(self, value: Any, link: _Fixed) -> Branch | None:
        """The structure that is rebuilt for `value`, in the link's argument or else in any."""
        tables = (self.branches[link.argument], *self.branches.values())
        return next((b for known in tables if (b := known.get(id(value))) and b.varies), None)

    def _link(self) -> None:
        """Rebuild also whatever refers to a rebuilt structure, and refuse what cannot be."""
        while due := [
            (fixed, owner)
            for fixed, owner in self.loose
            if not fixed.linked
            and any(self._target(target, fixed) for target in links.targets(fixed.original))
        ]:
            for fixed, owner in due:
                fixed.linked = True
                self._vary(owner)
        branches = [branch for known in self.branches.values() for branch in known.values()]
        varying = {id(branch.original): branch.original for branch in branches if branch.varies}
        sets = [fixed.original for fixed, _ in self.loose if isinstance(fixed.original, Set)]
        for holder in sets + [b.original for b in branches if isinstance(b.original, dict)]:
            for key in varying.keys() & map(id, holder):
                raise UnsupportedError(
                    f"a differentiated {type(varying[key]).__name__} is also a key of a"
                    f" {type(holder).__name__} in the arguments",
                    "Key it by a name or an index.",
                )
        for holder in sets:
            foreign.check_holds_no_float(holder)
        for cls in set(map(type, varying.values())):
            if hasattr(cls, "__del__"):
                raise UnsupportedError(
                    f"a differentiated {cls.__name__} has a __del__, which would also run for the"
                    " copy that the function gets, and for the gradient",
                    "Keep the floats in an object of their own, and differentiate that.",
                )

    def with_leaves(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments around other leaves, with stand-ins for other libraries' objects."""
        self.replaced, args = {}, list(self.args)

        def other(shape: _Fixed | _Foreign, builder: _Builder) -> Any:
            if isinstance(shape, _Foreign):
                made = stand_ins.stand_in(shape.like, leaves[shape.position])
            elif (made := self._relinked(shape, builder)) is shape.original:
                return made
            self.replaced[id(made)] = made, shape.original
            return made

        builder = _Builder(leaves, other, copies_all=False)
        for position, shape in self.shapes.items():
            args[position] = builder.build(shape)
        self.rebuilt = builder.finish()
        return tuple(args)

    def _relinked(self, fixed: _Fixed, builder: _Builder) -> Any:
        def copy_of(target: Any) -> Any:
            branch = self._target(target, fixed)
            return target if branch is None else builder.build(branch)

        return links.relinked(fixed.original, copy_of) if fixed.linked else fixed.original

    def gradient(self, position: int, cotangents: Sequence[Any], is_recorded: bool = False) -> Any:
        """One argument's structure, with cotangents for its floats and None for all else.

        With `is_recorded`, the cotangents may be active.
        """
        if type(shape := self.shapes[position]) is int:
            return cotangents[shape]

        def other(shape: _Fixed | _Foreign, builder: _Builder) -> Any:
            if isinstance(shape, _Fixed):
                return None
            d, leaf = cotangents[shape.position], self.leaves[shape.position]
            return stand_ins.derivative(shape.like, d, leaf.shape, is_recorded)

        return _Builder(cotangents, other, copies_all=True).whole(shape)

    def mapped(self, position: int, values: Sequence[Any], is_recorded: bool) -> Any:
        """A copy of one argument, with anything at all for its leaves."""

        def other(shape: _Fixed | _Foreign, builder: _Builder) -> Any:
            if isinstance(shape, _Fixed):
                return self._relinked(shape, builder)
            value, leaf = values[shape.position], self.leaves[shape.position]
            if not (isinstance(value, (np.ndarray, np.generic)) and value.shape == leaf.shape):
                return value
            if is_recorded:
                return stand_ins.stand_in(shape.like, value)
            return foreign.holding(shape.like, np.asarray(value))

        return _Builder(values, other, copies_all=True).whole(self.shapes[position])

    def outside(self, value: Any) -> Any:
        """A result as the caller of the outermost derivative gets it."""
        return stand_ins.realised(value) if self.has_stand_ins else value

    def copies(self) -> Iterator[tuple[Any, Any]]:
        """Each structure that `with_leaves` rebuilt, with its copy."""
        return ((b.original, copy) for b, copy, _ in self.rebuilt)


class _Builder:
    """Puts structures together. A mutable one is made empty at first, since it may hold itself."""

    def __init__(self, leaves: Sequence[Any], other: Callable[..., Any], copies_all: bool):
        self.leaves, self.other, self.copies_all = leaves, other, copies_all
        self.made: dict[Branch, Any] = {}
        self.pending: list[Branch] = []
        self.done: list[tuple[Branch, Any, dict[Any, Any]]] = []

    def build(self, shape: Any) -> Any:
        if type(shape) is int:
            return self.leaves[shape]
        if type(shape) is not Branch:
            return self.other(shape, self)
        original = shape.original
        if not (shape.varies or self.copies_all):
            return original
        if isinstance(original, tuple):
            parts = self._parts(shape)
            self.done.append((shape, result := trees.assemble(original, parts), parts))
            return result
        if shape not in self.made:
            self.made[shape] = [] if type(original) is list else trees.blank(original)
            self.pending.append(shape)
        return self.made[shape]

    def whole(self, shape: Any) -> Any:
        result = self.build(shape)
        self.finish()
        return result

    def _parts(self, branch: Branch) -> dict[Any, Any]:
        parts = {key: self.build(part) for key, part in branch.parts.items()}
        for empty in branch.cached.values():
            parts |= {name: None if value is None else {} for name, value in empty.items()}
        return parts

    def finish(self) -> list[tuple[Branch, Any, dict[Any, Any]]]:
        """Fill the structures, and give each with its branch and its parts."""
        while self.pending:
            parts = self._parts(branch := self.pending.pop())
            self.done.append((branch, trees.fill(self.made[branch], parts), parts))
        return self.done


def _part(tree: Any, key: Any, like: Any) -> Any:
    """What lies at `key`, or None. Whoever matches the trees reports a difference."""
    try:
        return trees.child(tree, key, like)
    except (LookupError, AttributeError, TypeError):
        return None
