"""Walks over recorded entries, backward or forward, from some nodes to others.

Each takes the tape on which its own arithmetic is recorded, or None.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.device import cupy, is_device
from adcompiler.tape.core import Tape
from adcompiler.tape.entries import Entry
from adcompiler.tape.memory import Node, Write, root_of
from adcompiler.tape.walks import OUTERMOST, Walk

Nodes = Sequence[Node | None]
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly over the fractions


def pulled(
    tape: Tape | None, entries: Iterable[Any], inputs: Nodes, outputs: Nodes, seeds: Sequence[Any]
) -> list[Any]:
    """The cotangent of each input, or None where it is zero."""
    walk = Walk(tape)
    walk.wanted, needed = _between(entries, inputs, outputs)
    with walking(tape):
        for node, d in zip(outputs, seeds, strict=True):
            if node and d is not None:
                walk.send(node, d)
        for entry in reversed(needed):
            entry.pull(walk)
        return [node and walk.take(node) for node in inputs]


def pushed(
    tape: Tape | None, entries: Iterable[Any], inputs: Nodes, outputs: Nodes, seeds: Sequence[Any]
) -> list[Any]:
    """The tangent of each output, or None where it is zero."""
    walk = Walk(tape)
    walk.wanted, needed = _between(entries, inputs, outputs)
    with walking(tape):
        for node, t in zip(inputs, seeds, strict=True):
            if node:
                walk.put(node, t)
        for entry in needed:
            entry.push(walk)
        if walk.is_in_doubt:
            confirm(needed, outputs)
        return list(map(walk.peek, outputs))


def confirm(entries: Sequence[Any], outputs: Nodes) -> None:
    """Raise what the pullback of `outputs` would, which alone can tell how a value is used."""
    walk, rng = Walk(None), np.random.default_rng(0)
    with walking(None):
        for node in filter(None, outputs):
            walk.send(node, generic(node.primal, rng))
        for entry in reversed(entries):
            entry.pull(walk)


def generic(primal: Any, rng: np.random.Generator) -> Any:
    """A cotangent in which no entry is zero, and no two are equal."""
    shape = 2, *np.shape(primal)
    if is_device(primal):  # drawn numbers would have to be sent there
        steps = cupy().arange(math.prod(shape)).reshape(shape)
        real, imaginary = (steps * _GOLDEN + rng.uniform()) % 1 + 0.5
    else:
        real, imaginary = rng.uniform(0.5, 1.5, shape)
    return OUTERMOST.like(real + 1j * imaginary, primal)


@contextlib.contextmanager
def walking(tape: Tape | None) -> Iterator[None]:
    if tape is not None:
        tape.walking += 1
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        if tape is not None:
            tape.walking -= 1


def _between(entries: Iterable[Any], inputs: Nodes, outputs: Nodes) -> tuple[set[Any], list[Entry]]:
    """All that depends on `inputs`, and the entries on the way from them to `outputs`."""
    reached, used, following, needed = _roots(inputs), _roots(outputs), [], []
    for entry in _linear_maps(entries):
        sources, targets = map(_roots, entry.ends())
        if not sources or not reached.isdisjoint(sources):
            reached |= targets
            following.append((entry, sources, targets))
    for entry, sources, targets in reversed(following):
        if not used.isdisjoint(targets):
            used |= sources
            needed.append(entry)
    return reached, needed[::-1]


def _roots(nodes: Iterable[Node | None]) -> set[Any]:
    return {root_of(node) for node in nodes if node}


def _linear_maps(entries: Iterable[Any]) -> list[Entry]:
    found = [entry for entry in entries if type(entry) is not Write]
    if not all(isinstance(entry, Entry) for entry in found):
        raise UnsupportedError(
            "this `back` replays a checkpoint, and was made outside the differentiated function",
            "Call ad.pullback inside that function.",
        )
    return found
