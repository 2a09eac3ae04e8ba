"""Takes a graph, and finds its dense blocks: neighbouring nodes that have the same sources.

A tile is ROWS of those. It loads each source once for all of them, as a product of matrices does.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from adcompiler.matrices.graph import Graph, Numbers, run

ROWS = 6
FEWEST_EDGES = 8  # to a node, from which it may be in a tile


class Tiles(NamedTuple):
    """Each begins at one of the nodes `firsts`, and has ROWS `places` for each of its `sources`.

    `is_left` says which edges of the graph are in none.
    """

    firsts: Numbers
    starts: np.ndarray
    sources: Numbers
    places: Numbers
    is_left: np.ndarray


def tiled(graph: Graph) -> tuple[Numbers, Graph, Tiles]:
    """A new number for each node of a tidy graph, the graph in that order, and its tiles.

    Nodes with the same sources are brought together, so an output may come before another node.
    """
    starts, numbers = graph.starts(), np.arange(graph.nodes, dtype=np.int32)
    if np.count_nonzero(is_full := np.diff(starts) >= FEWEST_EDGES) < ROWS:
        none, every = numbers[:0], np.ones(len(graph.sources), bool)
        return numbers, graph, Tiles(none, np.zeros(1, np.int64), none, none, every)
    layers = run("native", _layers, starts, graph.sources, is_full)
    middles = graph.sources.take((starts[:-1] + starts[1:]) // 2, mode="clip")
    numbers[np.lexsort((middles, layers))] = numbers.copy()
    order = np.argsort(targets := numbers[graph.targets], kind="stable")
    graph = Graph(*graph[:3], targets[order], numbers[graph.sources[order]], graph.places[order])
    *parts, is_left = run("native", _tiles, graph.starts(), graph.sources, graph.places, layers)
    return numbers, graph, Tiles(*parts, is_left)  # type: ignore[call-arg]


def _layers(starts: np.ndarray, sources: Numbers, is_full: np.ndarray) -> Numbers:
    """For each node, the first of a run of full ones in which none is the source of another."""
    layers = np.zeros(len(is_full), np.int32)
    first = 0
    for node in range(1, len(is_full)):
        if not (is_full[node] and is_full[node - 1]):
            first = node
        for edge in range(starts[node], starts[node + 1]):
            if sources[edge] >= first:
                first = node
        layers[node] = first
    return layers


def _tiles(
    starts: np.ndarray, sources: Numbers, places: Numbers, layers: Numbers
) -> tuple[Numbers, np.ndarray, Numbers, Numbers, np.ndarray]:
    nodes, edges = len(layers), len(sources)
    firsts, ends = np.empty(nodes // ROWS, np.int32), np.zeros(nodes // ROWS + 1, np.int64)
    shared, weights = np.empty(edges // ROWS, np.int32), np.full(edges, -1, np.int32)
    is_left = np.ones(edges, np.bool_)
    # A source's mark rises by one for each row in turn that has it.
    marks, positions = np.zeros(nodes, np.int64), np.zeros(nodes, np.int64)
    count = total = free = 0
    for first in range(nodes - ROWS + 1):
        if first < free or layers[first] != layers[first + ROWS - 1]:
            continue
        base, common = first * ROWS, 0
        for row in range(ROWS):
            for edge in range(starts[first + row], starts[first + row + 1]):
                source = sources[edge]
                if row == 0 or marks[source] == base + row:
                    marks[source] = base + row + 1
                    if row == ROWS - 1:
                        positions[source], shared[total + common] = total + common, source
                        common += 1
        if 2 * ROWS * common < starts[first + ROWS] - starts[first]:
            continue
        for row in range(ROWS):
            for edge in range(starts[first + row], starts[first + row + 1]):
                at = ROWS * positions[sources[edge]] + row
                if marks[sources[edge]] == base + ROWS and weights[at] < 0:
                    weights[at], is_left[edge] = places[edge], False
        firsts[count], ends[count + 1] = first, total + common
        count, total, free = count + 1, total + common, first + ROWS
    return firsts[:count], ends[: count + 1], shared[:total], weights[: ROWS * total], is_left
