"""Matches a tangent or a cotangent that the user gives to the float leaves of its value."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from adcompiler.runtime import trees
from adcompiler.runtime.arguments import Arguments
from adcompiler.runtime.device import is_array, is_device, namespace
from adcompiler.runtime.general.cotangents import part_of
from adcompiler.runtime.general.tape import Tape
from adcompiler.runtime.general.walks import caller_on


def float_leaves(value: Any) -> list[Any]:
    return [leaf for leaf, _ in paired(None, value, None, "", "")]


def paired(
    tape: Tape | None, y: Any, dy: Any, kind: str, path: str, enclosing: tuple[int, ...] = ()
) -> Iterator[tuple[Any, Any]]:
    """Each float leaf of `y` with its part of `dy`, or with None where that is zero.

    `kind` and `path` say in a message what `dy` and `y` are.
    """
    if trees.is_float_leaf(y):
        if dy is not None:
            dy = (
                dy
                if type(dy) is np.ndarray or is_device(dy)
                else caller_on(tape)(namespace(dy).array, dy)
            )
            if dy.dtype.kind not in "biufc":
                raise TypeError(f"the {kind} of {path} must be a number or an array")
            if dy.shape != np.shape(y):
                shapes = f"has shape {dy.shape}, but {path} has shape {np.shape(y)}"
                raise ValueError(f"the {kind} of {path} {shapes}. Give it the same.")
        yield y, dy
        return
    parts = trees.children(y)
    if id(y) in enclosing or not parts or not any(map(trees.is_float_leaf, trees.leaves(y))):
        return
    if dy is not None and not trees.same_keys(dy, parts):
        is_rows = is_array(dy) and dy.ndim and list(parts) == list(range(len(dy)))
        if not is_rows:
            raise ValueError(
                f"the {kind} of {path} must have its structure: a {type(y).__name__} with the"
                f" parts {list(parts)}. Use None for a part whose {kind} is zero."
            )
    for key, item in parts.items():
        d_item = part_of(caller_on(tape), dy, key, y)
        yield from paired(tape, item, d_item, kind, f"{path}[{key!r}]", (*enclosing, id(y)))


def tangents_of(tape: Tape | None, arguments: Arguments, given: Any) -> list[Any]:
    """The tangent of each leaf of `arguments`, from `given[position]` for each of them."""
    seeds = []
    for position in arguments.shapes:
        like = arguments.gradient(position, arguments.leaves)
        for leaf, t in paired(tape, like, given[position], "tangent", f"argument {position}"):
            if t is not None and t.dtype.kind == "c" and not np.iscomplexobj(leaf):
                raise TypeError(f"argument {position} is real where its tangent is complex")
            seeds.append(t)
    return seeds


def with_floats(y: Any, leaves: list[Any], enclosing: tuple[int, ...] = ()) -> Any:
    """The structure of `y`, with None for each leaf but the floats, which use up `leaves`."""
    if trees.is_float_leaf(y):
        return leaves.pop(0)
    parts = None if id(y) in enclosing else trees.children(y)
    if parts is None:
        return None
    inside = (*enclosing, id(y))
    return trees.assemble(
        y, {key: with_floats(item, leaves, inside) for key, item in parts.items()}
    )


def holding_floats(
    args: tuple[Any, ...], otherwise: str = ", or name one with argnums="
) -> list[int]:
    """The positions of the arguments that are differentiated by default."""
    positions = [
        i for i, arg in enumerate(args) if any(map(trees.is_float_leaf, trees.leaves(arg)))
    ]
    if not positions:
        raise TypeError(f"no argument holds a float. Pass floats{otherwise}.")
    return positions
