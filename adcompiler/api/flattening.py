"""`flatten` and `tree_map`, which go over the leaves that `grad` would differentiate."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adcompiler.api.nesting import inner_form_of, outermost
from adcompiler.api.seeds import matched, one_each, outline
from adcompiler.matrices.returned import as_vector
from adcompiler.runtime.device import holds_device, is_array, namespace, to_device
from adcompiler.structures.arguments import Arguments, Guides
from adcompiler.structures.parameters import holds_floats
from adcompiler.tape.core import Tape
from adcompiler.tape.walks import Walk, caller_on


def flatten(tree: Any) -> tuple[np.ndarray, Callable[[Any], Any]]:
    """`(vector, unflatten)`: the floats of `tree` in one real vector, and what puts one back.

    Both ways are differentiable. A gradient flattens in the order of its argument, and a complex
    number takes two entries: its real part, and then its imaginary part.
    """
    found: tuple[np.ndarray, Callable[[Any], Any]] = outermost(_flatten, tree)
    return found


@inner_form_of(flatten)
def _flatten(tape: Tape | None, /, tree: Any) -> tuple[np.ndarray, Unflatten]:
    call, arguments = Walk(tape).call, Arguments((tree,), [0])
    on_device = holds_device(arguments.leaves)
    vector = as_vector(call, [call(to_device, x) if on_device else x for x in arguments.leaves])
    return vector, Unflatten(arguments.with_leaves(list(map(_blank, arguments.leaves)))[0])


def _blank(leaf: Any) -> Any:
    """A leaf of the same kind and shape, which takes no memory."""
    if not is_array(leaf):
        return type(leaf)(0)
    return np.broadcast_to(namespace(leaf).zeros((), leaf.dtype), leaf.shape)


class Unflatten:
    """Gives a structure like `like`, with new floats from a vector, and its other leaves."""

    def __init__(self, like: Any) -> None:
        self._like = like

    def __call__(self, vector: Any) -> Any:
        return outermost(_unflatten, self, vector)


@inner_form_of(Unflatten.__call__)
def _unflatten(tape: Tape | None, unflatten: Unflatten, /, vector: Any) -> Any:
    walk, arguments = Walk(tape), Arguments((unflatten._like,), [0])
    sizes = [np.size(leaf) * (1 + np.iscomplexobj(leaf)) for leaf in arguments.leaves]
    vector, call = walk.call(namespace(vector).asarray, vector), walk.call
    if vector.shape != (sum(sizes),) or vector.dtype.kind not in "biuf":
        found = f"an array of {vector.dtype} with shape {vector.shape}"
        raise ValueError(f"unflatten takes a vector of {sum(sizes)} real numbers, not {found}")
    leaves, start = [], 0
    for leaf, size in zip(arguments.leaves, sizes, strict=True):
        part = call(operator.getitem, vector, slice(start, start := start + size))
        if np.iscomplexobj(leaf):
            real, imaginary = (call(operator.getitem, part, slice(i, None, 2)) for i in (0, 1))
            part = call(np.add, real, call(np.multiply, 1j, imaginary))
        leaves.append(walk.like(call(np.reshape, part, np.shape(leaf)), leaf))
    tree = arguments.with_leaves(leaves)[0]
    return tree if tape else arguments.outside(tree)


def tree_map(fn: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """Apply `fn` to each leaf of `tree` that `grad` would differentiate, and to those of `rest`.

    The result has the structure of `tree`, and keeps its other leaves.
    """
    return outermost(_tree_map, fn, tree, *rest)


@inner_form_of(tree_map)
def _tree_map(tape: Tape | None, /, fn: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    arguments = Arguments((tree,), [0], Guides({0: rest}, _is_mapped))
    like, count = outline(arguments, 0), len(arguments.leaves)
    columns = [
        one_each(matched(tape, like, other, "counterpart", "tree"), count, "counterpart")
        for other in rest
    ]
    rows = zip(arguments.leaves, *columns, strict=True)
    return arguments.mapped(0, [caller_on(tape)(fn, *row) for row in rows], bool(tape))


def _is_mapped(position: int, integer: Any, is_taken: bool, others: Sequence[Any]) -> bool:
    """A tree may be more or less than an argument was, so its gradient has the last word."""
    is_given = all(other is not None for other in others)
    return (is_taken and is_given) or any(map(holds_floats, others))
