"""`flatten`: a structure of parameters as one vector, and the way back."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.api.nesting import inner_form_of, outermost
from adcompiler.runtime.arguments import Arguments
from adcompiler.runtime.device import holds_device, is_array, namespace, to_device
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
    on_device = holds_device(arguments.leaves)
    for leaf in arguments.leaves:
        leaf = call(to_device, leaf) if on_device else leaf
        if np.iscomplexobj(leaf):
            leaf = call(np.stack, [call(np.real, leaf), call(np.imag, leaf)], -1)
        parts.append(call(np.ravel, leaf))
    vector = call(np.concatenate, parts) if parts else np.zeros(0)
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
    return arguments.with_leaves(leaves)[0]
