"""`pullback`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adcompiler.api.conventions import (
    Argnums,
    checked_argnums,
    options_for,
    positions_in,
    split_aux,
    undecorated,
)
from adcompiler.compiler.taped import record_call
from adcompiler.runtime import trees
from adcompiler.runtime.arguments import Arguments


def pullback(
    f: Callable[..., Any],
    *args: Any,
    argnums: Argnums | None = None,
    has_aux: bool = False,
    kwargs: dict[str, Any] | None = None,
    backend: str | None = None,
    mutation: str | None = None,
) -> tuple[Any, ...]:
    """Call `f`, and return `(y, back)`, or with `has_aux`, `(y, back, aux)`.

    `back(dy)` takes one cotangent with the structure of `y`, and returns a tuple with an entry
    for each argument: None for those that are not differentiated. By default, all that hold
    floats are.
    """
    options = options_for(f, backend, mutation)
    if argnums is None:
        argnums = [
            i for i, arg in enumerate(args) if any(map(trees.is_float_leaf, trees.leaves(arg)))
        ]
        if not argnums:
            raise TypeError("no argument holds a float. Pass floats, or name one with argnums=.")
    positions = positions_in(args, checked_argnums(argnums))
    arguments = Arguments(args, positions)
    recording = record_call(undecorated(f), arguments, kwargs or {}, options)
    y, *aux = split_aux(recording.result) if has_aux else (recording.result,)
    # The structure is copied, since the caller may change the result.
    like = trees.rebuild(y, lambda leaf: leaf)
    nodes = recording.nodes([leaf for leaf, _ in _paired(like, None, "y")])
    lock = threading.Lock()

    def back(*cotangent: Any) -> tuple[Any, ...]:
        if len(cotangent) != 1:
            raise TypeError("back takes one cotangent with the structure of y: back(dy), no *")
        seeds = [d for _, d in _paired(like, cotangent[0], "y")]
        with lock:
            cotangents = recording.pull(nodes, seeds)
        return tuple(
            arguments.gradient(i, cotangents) if i in positions else None for i in range(len(args))
        )

    return y, back, *aux


def _paired(y: Any, dy: Any, path: str, enclosing: tuple[int, ...] = ()) -> Iterator[Any]:
    """Each float leaf of `y` with its cotangent, or with None where that is zero."""
    if trees.is_float_leaf(y):
        if dy is not None:
            dy = np.array(dy)
            if dy.dtype.kind not in "biufc":
                raise TypeError(f"the cotangent of {path} must be a number or an array")
            if dy.shape != np.shape(y):
                shapes = f"has shape {dy.shape}, but {path} has shape {np.shape(y)}"
                raise ValueError(f"the cotangent of {path} {shapes}. Give it the same.")
        yield y, dy
        return
    parts = trees.children(y)
    if id(y) in enclosing or not parts or not any(map(trees.is_float_leaf, trees.leaves(y))):
        return
    if dy is not None and not trees.same_keys(dy, parts):
        is_rows = isinstance(dy, np.ndarray) and dy.ndim and list(parts) == list(range(len(dy)))
        if not is_rows:
            raise ValueError(
                f"the cotangent of {path} must have its structure: a {type(y).__name__} with the"
                f" parts {list(parts)}. Use None for a part whose cotangent is zero."
            )
    for key, item in parts.items():
        d_item = None if dy is None else trees.child(dy, key, y)
        yield from _paired(item, d_item, f"{path}[{key!r}]", (*enclosing, id(y)))
