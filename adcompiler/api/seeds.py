"""Matches a tangent, a cotangent or another tree that the user gives to the leaves of a value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from adcompiler.runtime.device import is_array, is_device, namespace, to_host
from adcompiler.structures import foreign, parameters, stand_ins, trees
from adcompiler.structures.arguments import Arguments
from adcompiler.structures.stand_ins import STAND_INS
from adcompiler.tape.core import Tape
from adcompiler.tape.structure_nodes import part_of
from adcompiler.tape.walks import caller_on


def float_leaves(value: Any) -> list[Any]:
    return [leaf for leaf in trees.leaves(value) if trees.is_float_leaf(leaf)]


class Pair(NamedTuple):
    """A leaf, its position among `float_leaves`, the part that it is given, and words for it."""

    leaf: Any
    position: int
    part: Any
    path: str


def matched(tape: Tape | None, y: Any, other: Any, kind: str, path: str) -> Iterator[Pair]:
    """Each float leaf of `y` with its part of `other`, or with None where that has none.

    The leaves of an object that is in `y` twice come again only if `other` has two objects there.
    `kind` and `path` say in a message what `other` and `y` are.
    """
    positions: dict[tuple[Any, ...], int] = {}  # by the nearest object, and the keys from there
    seen: dict[tuple[int, int], Any] = {}
    pending: list[tuple[Any, Any, str, tuple[Any, ...]]] = [(y, other, path, ())]
    while pending:
        y, other, path, place = pending.pop()
        if type(y) in STAND_INS:
            place, (like, y) = (id(y),), stand_ins.taken_apart(y)
            other = _numbers(other, like, f"the {kind} of {path}")
        if trees.is_float_leaf(y):
            yield Pair(y, positions.setdefault(place, len(positions)), other, path)
        elif (id(y), id(other)) not in seen and (parts := trees.children(y)):
            if not isinstance(y, tuple):
                seen[id(y), id(other)], place = other, (id(y),)
            given = _parts_of(tape, other, y, parts, kind, path)
            is_indexed, path = not trees.is_record(type(y)), _shortened(path)
            for key, item in reversed(parts.items()):
                step = f"[{key!r}]" if is_indexed else f".{key}"
                pending.append((item, given.get(key), path + step, (*place, key)))


def _shortened(path: str) -> str:
    return path if len(path) < 200 else f"{path[:80]}...{path[-80:]}"


def _parts_of(
    tape: Tape | None, other: Any, y: Any, parts: Any, kind: str, path: str
) -> dict[Any, Any]:
    if other is None:
        return {}
    given = trees.children(other) or {}
    if given.keys() == parts.keys() or given.keys() ^ parts.keys() <= parameters.may_be_cached(
        type(y)
    ):
        return given
    if is_array(other) and other.ndim and list(parts) == list(range(len(other))):
        return {key: part_of(caller_on(tape), other, key, y) for key in parts}
    if float_leaves(y):
        raise ValueError(
            f"the {kind} of {path} must have its structure: a {type(y).__name__} with the"
            f" parts {list(parts)}. Use None for a part whose {kind} is zero."
        )
    return {}


def _numbers(other: Any, like: Any, what: str) -> Any:
    """The floats of what is given for another library's object."""
    if type(other) in STAND_INS:
        other, numbers = stand_ins.taken_apart(other)
    elif foreign.is_foreign(other):
        other, numbers = foreign.taken_apart(other)
    else:
        return other
    if not foreign.have_same_labels(like, other):
        raise ValueError(f"{what} has other labels, or another order of them. Give it the same.")
    return numbers


def paired(tape: Tape | None, y: Any, dy: Any, kind: str, path: str) -> Iterator[Pair]:
    """The same for a derivative, whose parts are made arrays. Those that are zero are left out."""
    for pair in matched(tape, y, dy, kind, path):
        leaf, _, d, path = pair
        if d is None:
            continue
        if type(d) is not np.ndarray and not is_device(d):
            d = caller_on(tape)(namespace(d).array, d)
        if d.dtype.kind not in "biufc":
            raise TypeError(f"the {kind} of {path} must be a number or an array")
        if d.shape != np.shape(leaf):
            shapes = f"has shape {d.shape}, but {path} has shape {np.shape(leaf)}"
            raise ValueError(f"the {kind} of {path} {shapes}. Give it the same.")
        yield pair._replace(part=d)


def one_each(pairs: Iterator[Pair], count: int, kind: str) -> list[Any]:
    """The part for each of `count` leaves. One that is given two must be given the same."""
    parts: list[Any] = [None] * count
    for _, position, part, path in pairs:
        if (first := parts[position]) is None:
            parts[position] = part
        elif part is not None and not np.array_equal(to_host(first), to_host(part)):
            raise ValueError(
                f"{path} lies in an object that is also in an earlier place, and its {kind} differs"
                " between the two. Give it the same, or None in one of them."
            )
    return parts


def outline(arguments: Arguments, position: int) -> Any:
    """The structure of an argument, with its leaves and nothing else."""
    return arguments.gradient(position, arguments.leaves, is_recorded=True)


def tangents_of(tape: Tape | None, arguments: Arguments, given: Any) -> list[Any]:
    """The tangent of each leaf of `arguments`, from `given[position]` for each of them."""
    seeds = []
    for position in arguments.shapes:
        leaves, like = arguments.leaves[arguments.spans[position]], outline(arguments, position)
        pairs = paired(tape, like, given[position], "tangent", f"argument {position}")
        for leaf, t in zip(leaves, one_each(pairs, len(leaves), "tangent"), strict=True):
            if t is not None and t.dtype.kind == "c" and not np.iscomplexobj(leaf):
                raise TypeError(f"argument {position} is real where its tangent is complex")
            seeds.append(t)
    return seeds


def moves(integer: Any, is_taken: bool, tangent: Any) -> bool:
    """Whether an int is given a tangent. `is_taken` says that `grad` would differentiate it.

    A tangent that was made by `tree_map` has the argument's other ints, and those are none.
    """
    if parameters.holds_floats(tangent):
        return True
    if not (foreign.is_foreign(tangent) or any(map(parameters.is_integer, trees.leaves(tangent)))):
        return False
    tangent = np.asarray(to_host(tangent))
    return bool(tangent.any()) and (is_taken or not np.array_equal(tangent, to_host(integer)))


def with_floats(tape: Tape | None, y: Any, leaves: list[Any]) -> Any:
    """The structure of `y`, with `leaves` for its floats and None for its other leaves."""
    rest = iter(leaves)

    def replaced(leaf: Any) -> Any:
        if type(leaf) not in STAND_INS:
            return next(rest) if trees.is_float_leaf(leaf) else None
        if id(leaf) not in tables:
            like, numbers = stand_ins.taken_apart(leaf)
            tables[id(leaf)] = stand_ins.derivative(like, next(rest), numbers.shape, bool(tape))
        return tables[id(leaf)]

    tables: dict[int, Any] = {}
    return trees.rebuild(y, replaced, whole=STAND_INS)


def holding_floats(args: tuple[Any, ...]) -> list[int]:
    """The positions of the arguments that are differentiated by default."""
    positions = [i for i, arg in enumerate(args) if parameters.holds_floats(arg)]
    if not positions:
        raise TypeError("no argument holds a float. Pass floats, or name one with argnums=.")
    return positions
