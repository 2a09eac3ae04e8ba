"""`flatten`: a structure of parameters as one vector, and the way back."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.api.nesting import inner_form_of, outermost
from adcompiler.runtime.arguments import Arguments
from adcompiler.runtime.general.tape import Tape
from adcompiler.runtime.general.walks import Walk


def flatten(tree: Any) -> tuple[np.ndarray, Callable[[Any], Any]]:
    """`(vector, unflatten)`: the floats of `tree` in one real vector, and what puts one back.

    Both ways are differentiable. A gradient flattens in the order of its argument, and a complex
    number takes two entries: its real part, and then its imaginary part.
    """
    found: tuple[np.ndarray, Callable[[Any], Any]] = outermost(_flatten, tree)
    return found


@inner_form_of(flatten)
def _flatten(tape: Tape | None, /, tree: Any) -> tuple[np.ndarray, Unflatten]:
    call, parts = Walk(tape).call, []
    arguments = Arguments((tree,), [0])
    for leaf in arguments.leaves:
        if np.iscomplexobj(leaf):
            leaf = call(np.stack, [call(np.real, leaf), call(np.imag, leaf)], -1)
        parts.append(call(np.ravel, leaf))
    # The shapes alone are kept, in arrays that take no memory.
    blanks = [
        np.broadcast_to(x.dtype.type(0), x.shape) if isinstance(x, np.ndarray) else type(x)(0)
        for x in arguments.leaves
    ]
    vector = call(np.concatenate, parts) if parts else np.zeros(0)
    return vector, Unflatten(arguments.with_leaves(blanks)[0])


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
    vector, call = walk.call(np.asarray, vector), walk.call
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
    return arguments.with_leaves(leaves)[0]
