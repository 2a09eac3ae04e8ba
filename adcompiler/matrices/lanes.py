"""Multiplies a graph by many vectors at once, several in each instruction and on every core."""

from __future__ import annotations

import numpy as np

from adcompiler.matrices.graph import Graph, Numbers, run
from adcompiler.matrices.sweeping import sweep
from adcompiler.runtime.threads import thread_count

FEW, MANY = 8, 32  # lanes
_MOST_WORK_BYTES = 1 << 26  # of one thread, with many lanes
_LEAST_SHARED, _MOST_AT_ONCE = 20_000, 1 << 27  # visits of an edge; the latter between signals


class Lanes:
    """Column `k` of the product is the sum of the columns of the inputs whose colour is `k`."""

    def __init__(self, graph: Graph, colours: Numbers) -> None:
        self.graph, self.starts = graph, graph.starts()
        self.width = int(colours.max(initial=-1)) + 1
        slots = run("native", _slots, self.starts, graph.sources, graph.inputs)
        count = int(slots.max(initial=0)) + 1
        self.lanes = MANY if self.width > 2 * FEW and 8 * MANY * count <= _MOST_WORK_BYTES else FEW
        self.seeds = (self.width // MANY + 3) * MANY
        self.homes = self.seeds + slots * self.lanes
        # One that has no colour reads the zeros after any place that the one can have.
        self.homes[: graph.inputs] = self.width - colours
        self.sources = self.homes[graph.sources].astype(np.int32)
        self.size = self.seeds + count * self.lanes

    def product(self, numbers: np.ndarray, careful: bool) -> np.ndarray:
        graph, groups = self.graph, -(-self.width // self.lanes)
        edges = len(graph.targets) + graph.nodes
        pieces = max(1, min(thread_count(), groups, groups * edges // _LEAST_SHARED))
        block = np.empty(pieces * self.size + FEW)
        start = -block.ctypes.data % (8 * FEW) // 8
        work = block[start : start + pieces * self.size].reshape(pieces, -1)
        work[:, : self.seeds], matrix = 0, np.empty((graph.outputs, self.width))
        ends = graph.inputs, graph.nodes - graph.outputs, graph.nodes
        arrays = [self.starts, self.homes, self.sources, graph.places, numbers, work, matrix]
        batch = pieces * max(1, _MOST_AT_ONCE // edges)
        for first in range(0, groups, batch):
            sizes = pieces, first, min(first + batch, groups), self.width, self.size
            sweep(self.lanes, careful, (*sizes, *ends), arrays)
        return matrix


def _slots(starts: np.ndarray, sources: Numbers, inputs: int) -> np.ndarray:
    """Where each node's lanes lie. A slot is used again once its node is no longer needed."""
    nodes = len(starts) - 1
    last_uses = np.full(nodes, -1, np.int64)
    for edge in range(len(sources)):
        last_uses[sources[edge]] = edge
    slots, spare = np.zeros(nodes, np.int64), np.empty(nodes, np.int64)
    spares, count = 0, 1  # the outputs all pass through the first
    for node in range(inputs, nodes):
        for edge in range(starts[node], starts[node + 1]):
            if last_uses[sources[edge]] == edge and sources[edge] >= inputs:
                spare[spares] = slots[sources[edge]]
                spares += 1
        if last_uses[node] >= 0 and spares:
            spares -= 1
            slots[node] = spare[spares]
        elif last_uses[node] >= 0:
            slots[node] = count
            count += 1
    return slots
