"""Multiplies a graph by many vectors at once, several in each instruction and on every core."""

from __future__ import annotations

import numpy as np

from adcompiler.loops.pieces import MOST_PIECES
from adcompiler.matrices.graph import ONE, Graph, Numbers, joined, run
from adcompiler.matrices.lane_loops import BITS, FEW, MANY, sweep
from adcompiler.matrices.tiles import FEWEST_EDGES, ROWS, tiled
from adcompiler.runtime.threads import thread_count

_WIDEST_FOR_FEW = 2 * FEW
_MOST_WORK_BYTES = 1 << 26  # of one thread, with many lanes
_LEAST_SHARED, _MOST_AT_ONCE = 50_000, 1 << 27  # visits of an edge; the latter between signals


class Lanes:
    """Column `k` of the product is the sum of the columns of the inputs whose colour is `k`.

    `lane_loops.py` says what each of the `tables` holds.
    """

    def __init__(self, graph: Graph, colours: Numbers) -> None:
        self.shape = graph.outputs, int(colours.max(initial=-1)) + 1
        self.inputs, self.nodes = graph.inputs, graph.nodes
        self.visits = len(graph.targets) + graph.nodes
        if self.shape[1] <= _WIDEST_FOR_FEW or not self._with_many(graph, colours):
            self.lanes, outputs = FEW, np.arange(graph.nodes - graph.outputs, graph.nodes)
            homes = self._homes(_slots_and_groups(graph, colours)[0], colours)
            self.tables = _of_edges(graph, homes[graph.sources], homes, outputs)
            self.packed = 0

    def _with_many(self, graph: Graph, colours: Numbers) -> bool:
        """False if that would take too much memory."""
        self.lanes, groups = MANY, -(-self.shape[1] // MANY)
        is_seed = graph.sources < graph.inputs
        counts = np.bincount(graph.targets[is_seed], minlength=graph.nodes)
        is_fan = counts >= max(FEWEST_EDGES, groups)
        is_seed &= is_fan[graph.targets]
        seeds = graph.within(is_seed)
        seeds = seeds.within(colours[seeds.sources] >= 0)
        numbers, graph, tiles = tiled(graph.within(~is_seed))
        fans, own = numbers[is_fan], colours[seeds.sources]
        reached = np.zeros(graph.nodes, np.int64)
        np.bitwise_or.at(reached, numbers[seeds.targets], _bits(own))
        slots, reached = _slots_and_groups(graph, colours, reached)
        homes = self._homes(slots, colours)
        if 8 * self.size > _MOST_WORK_BYTES:
            return False

        # What a tile or a fan has added up is one more source of its nodes.
        members = (tiles.firsts[:, None] + np.arange(ROWS)).ravel()
        spares = self.first_spare + MANY * joined(np.arange(len(members)) % ROWS, 0 * fans + ROWS)
        rest = graph.within(tiles.is_left)
        order = np.argsort(targets := joined(members, fans, rest.targets), kind="stable")
        places = joined(np.full(len(spares), ONE), rest.places)[order]
        self.tables = _of_edges(
            rest._replace(targets=targets[order], places=places),
            joined(spares, homes[rest.sources])[order],
            homes,
            numbers[graph.nodes - graph.outputs :],
        )
        tile_at, fan_at = (_positions(own, graph.nodes) for own in (tiles.firsts, fans))
        buckets = fan_at[numbers[seeds.targets]] * np.int64(groups) + own // MANY
        order = np.argsort(buckets, kind="stable")
        sizes = np.bincount(buckets, minlength=len(fans) * groups)
        self.tables += [reached, tiles.starts, np.concatenate([[0], np.cumsum(sizes)])]
        self.tables += [tile_at, homes[tiles.sources], tiles.places]
        self.tables += [fan_at, joined(own[order] % MANY), seeds.places[order]]
        self.packed = len(tiles.places)
        return True

    def _homes(self, slots: np.ndarray, colours: Numbers) -> Numbers:
        self.first_spare = (self.shape[1] // MANY + 3) * MANY
        first = self.first_spare + (ROWS + 1) * MANY
        self.size = first + (int(slots.max(initial=0)) + 1) * self.lanes
        homes = first + slots * self.lanes
        # One that has no colour reads the zeros after any place that the one can have.
        homes[: self.inputs] = self.shape[1] - colours
        return joined(homes)

    def product(self, numbers: np.ndarray, careful: bool) -> np.ndarray:
        groups = -(-self.shape[1] // self.lanes)
        worth = groups * self.visits // _LEAST_SHARED
        pieces = max(1, min(thread_count(), MOST_PIECES, groups, worth))
        block = np.empty(pieces * self.size + self.packed + FEW)
        start = -block.ctypes.data % (8 * FEW) // 8
        work, matrix = block[start : start + pieces * self.size], np.empty(self.shape)
        work.reshape(pieces, -1)[:, : self.first_spare] = 0
        arrays = [numbers, work, block[start + len(work) :], matrix, *self.tables]
        sizes = self.shape[1], self.size, self.first_spare, self.inputs, self.nodes
        batch = pieces * max(1, _MOST_AT_ONCE // self.visits)
        for first in range(0, groups, batch):
            turn = pieces, first, min(batch, groups - first), 0 if first else self.packed
            sweep(self.lanes, careful, (*turn, *sizes), arrays)
        return matrix


def _of_edges(graph: Graph, sources: Numbers, homes: Numbers, outputs: Numbers) -> list[np.ndarray]:
    return [graph.starts(), sources, graph.places, homes, _positions(outputs, graph.nodes)]


def _positions(nodes: Numbers, count: int) -> Numbers:
    """That of each node among these, or -1."""
    positions = np.full(count, -1, np.int32)
    positions[nodes] = np.arange(len(nodes))
    return positions


def _bits(colours: Numbers) -> np.ndarray:
    """That of each one's group of columns."""
    return (colours >= 0).astype(np.int64) << (colours // MANY % BITS)


def _slots_and_groups(
    graph: Graph, colours: Numbers, reached: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    reached = np.zeros(graph.nodes, np.int64) if reached is None else reached
    reached[: graph.inputs] = _bits(colours)
    return run("native", _slots, graph.starts(), graph.sources, graph.inputs, reached), reached


def _slots(starts: np.ndarray, sources: Numbers, inputs: int, reached: np.ndarray) -> np.ndarray:
    """Where each node's lanes lie. A slot is used again once its node is no longer needed.

    On the way, each node takes in the groups that have `reached` its sources.
    """
    nodes = len(starts) - 1
    last_uses = np.full(nodes, -1, np.int64)
    for edge in range(len(sources)):
        last_uses[sources[edge]] = edge
    slots, spare = np.zeros(nodes, np.int64), np.empty(nodes, np.int64)
    spares, count = 0, 1  # the outputs all pass through the first
    for node in range(inputs, nodes):
        for edge in range(starts[node], starts[node + 1]):
            reached[node] |= reached[sources[edge]]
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
