"""A linear map as a graph: each node is a weighted sum of earlier ones.

A weight is known by its place in one array of numbers, which a later call fills anew. The loops of
this package are plain Python, which our own compiler turns into machine code for large graphs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from adcompiler.driver.options import Options
from adcompiler.driver.undifferentiated import compiled_call

T = TypeVar("T")
Numbers = np.ndarray  # of int32
ONE = 0  # the place of that weight
_FEWEST_COMPILED = 3000  # elements of a loop's arrays; with fewer, Python is done before LLVM


def run(backend: str, loop: Callable[..., T], *args: Any) -> T:
    size = sum(arg.size for arg in args if isinstance(arg, np.ndarray))
    tier = "numpy" if backend == "numpy" or size < _FEWEST_COMPILED else "native"
    return compiled_call(Options(tier, "rewrite", math.inf), loop, *args)


def joined(*parts: Any) -> Numbers:
    return np.concatenate(parts, dtype=np.int32, casting="unsafe")


class Graph(NamedTuple):
    """The first nodes are the inputs, and the last are the outputs, from which no edge leads.

    All the edges to a node come before those from it. In a tidy graph they are sorted by their
    targets, and each lies on a way from an input to an output.
    """

    inputs: int
    outputs: int
    nodes: int
    targets: Numbers
    sources: Numbers
    places: Numbers

    def giving(self, rows: Numbers) -> Graph:
        """With new outputs, which equal the nodes `rows`, or are zero where that is negative."""
        own = np.flatnonzero(rows >= 0)
        return self.extended(len(rows), own, rows[own], np.full(len(own), ONE))

    def extended(self, count: int, rows: Numbers, sources: Numbers, places: Numbers) -> Graph:
        """With `count` new outputs, and edges to those at `rows`."""
        edges = zip(self[3:], (rows + self.nodes, sources, places), strict=True)
        return Graph(self.inputs, count, self.nodes + count, *(joined(*pair) for pair in edges))

    def within(self, kept: np.ndarray) -> Graph:
        """With only the edges of a mask."""
        return Graph(*self[:3], *(part[kept] for part in self[3:]))

    def mirrored(self) -> Numbers:
        """The number of each node in the transposed graph."""
        numbers = np.arange(self.nodes - 1, -1, -1, dtype=np.int32)
        for block in (numbers[: self.inputs], numbers[self.nodes - self.outputs :]):
            block.sort()
        return numbers

    def transposed(self) -> Graph:
        numbers = self.mirrored()
        ends = numbers[self.sources[::-1]], numbers[self.targets[::-1]]
        return Graph(self.outputs, self.inputs, self.nodes, *ends, self.places[::-1].copy())

    def tidy(self, backend: str) -> Graph:
        return Graph(self.inputs, self.outputs, *run(backend, _tidied, *self))

    def starts(self) -> np.ndarray:
        """Where the edges to each node of a tidy graph begin, and where the last end."""
        return np.concatenate([[0], np.cumsum(np.bincount(self.targets, minlength=self.nodes))])

    def equals(self, other: Graph) -> bool:
        return self[:3] == other[:3] and all(map(np.array_equal, self[3:], other[3:]))


def _tidied(
    inputs: int, outputs: int, nodes: int, targets: Numbers, sources: Numbers, places: Numbers
) -> tuple[int, Numbers, Numbers, Numbers]:
    """A node that only copies another gives way to that. One that is only added to another, as
    each partial sum is, gives that one its edges.
    """
    # Each node's equal is -1 while it is zero, and the node itself once it is more than a copy.
    equals = np.full(nodes, -1, np.int32)
    equals[:inputs] = np.arange(inputs)
    for edge in range(len(targets)):
        target, source = targets[edge], equals[sources[edge]]
        if source >= 0:
            is_copy = equals[target] < 0 and places[edge] == ONE and target < nodes - outputs
            equals[target] = source if is_copy else target
    uses = np.zeros(nodes, np.int32)
    uses[nodes - outputs :] = 1
    for edge in range(len(targets) - 1, -1, -1):
        if uses[targets[edge]] and equals[sources[edge]] >= 0:
            uses[equals[sources[edge]]] += 1

    homes = np.full(nodes, -1, np.int32)
    counts = np.zeros(nodes, np.int32)
    for edge in range(len(targets) - 1, -1, -1):
        target, source = targets[edge], equals[sources[edge]]
        if uses[target] and source >= 0:
            home = target if homes[target] < 0 else homes[target]
            if places[edge] == ONE and uses[source] == 1 and source >= inputs:
                homes[source] = home
            else:
                counts[home] += 1

    numbers = np.zeros(nodes, np.int32)
    kept = total = 0
    for node in range(nodes):
        if node < inputs or node >= nodes - outputs or counts[node]:
            numbers[node] = kept
            kept += 1
        count = int(counts[node])
        counts[node] = total
        total += count

    new_targets, new_sources = np.empty(total, np.int32), np.empty(total, np.int32)
    new_places = np.empty(total, np.int32)
    for edge in range(len(targets)):
        target, source = targets[edge], equals[sources[edge]]
        if uses[target] and source >= 0 and homes[source] < 0:
            home = target if homes[target] < 0 else homes[target]
            at = counts[home]
            counts[home] += 1
            new_targets[at], new_sources[at] = numbers[home], numbers[source]
            new_places[at] = places[edge]
    return kept, new_targets, new_sources, new_places
