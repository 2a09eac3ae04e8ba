"""Takes a graph, and returns the entries of its matrix, each as sums of products of weights.

A node's row is found from the inputs, or its column from the outputs, whichever is the shorter. So
a running sum over all the inputs costs no more than its terms.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from adcompiler.matrices.graph import ONE, Graph, Numbers, joined, run

_SHALLOW = 8  # steps for each edge, within which the sizes of rows and columns need no estimate
_SKETCHES = 2  # of four lanes each
_BYTES_PER_ENTRY = 64  # while the entries are found and sorted
_DONE, _NO_ROOM, _TOO_LONG = range(3)


class Terms:
    """Additions `numbers[d] += numbers[a] * numbers[b]`, in order. Places from `free` are new."""

    def __init__(self, free: int) -> None:
        self.free, self.parts = free, [np.zeros((0, 3), np.int32)]

    def copy(self) -> Terms:
        other = Terms(self.free)
        other.parts = [*self.parts]
        return other

    def products(self, a: Numbers, b: Numbers) -> Numbers:
        """The place of each product of two numbers."""
        places, is_new = np.where(a == ONE, b, a), (a != ONE) & (b != ONE)
        pairs, which = np.unique(a[is_new].astype(np.int64) << 32 | b[is_new], return_inverse=True)
        own = np.arange(self.free, self.free + len(pairs))
        self.parts.append(np.stack([own, pairs >> 32, pairs & 0xFFFFFFFF], 1).astype(np.int32))
        places[is_new], self.free = own[which], self.free + len(pairs)
        return places


class Entries(NamedTuple):
    """Row by row, as in the CSR format, with the place of each entry's value."""

    starts: np.ndarray
    columns: Numbers
    places: Numbers

    @property
    def rows(self) -> Numbers:
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))

    def in_order(self, width: int) -> Entries:
        order = np.argsort(self.rows * np.int64(width) + self.columns, kind="stable")
        return Entries(self.starts, self.columns[order], self.places[order])


def entries_of(
    graph: Graph, terms: Terms | None, backend: str, memory: float, most_steps: float = math.inf
) -> Entries | None:
    """Those of a tidy graph; None if that would take more steps, besides two for each entry.

    Without `terms` only the pattern is found.
    """
    shallow = min(_SHALLOW * len(graph.targets), most_steps)
    if found := rows_of(graph, terms, backend, shallow):
        return found
    ahead, behind = (_reach(part, backend) for part in (graph, graph.transposed()))
    behind, first_output = behind[graph.mirrored()], graph.nodes - graph.outputs
    is_early = ahead <= 2 * behind
    is_early[: graph.inputs], is_early[first_output:] = True, False
    from_early = is_early[graph.sources]
    border = np.unique(graph.targets[from_early & ~is_early[graph.targets]])
    steps = np.where(from_early, ahead[graph.sources], behind[graph.targets]).sum(dtype=float)
    steps += ahead[border].astype(float) @ behind[border]
    count = ahead[first_output:].sum(dtype=float)
    if terms and (steps > most_steps + 2 * count or steps * _BYTES_PER_ENTRY > memory):
        return None
    if count * _BYTES_PER_ENTRY > memory:
        raise MemoryError(
            f"this {graph.outputs} by {graph.inputs} matrix has about {count:.1e} entries that can"
            f" be other than zero, and finding them would take more than {memory:.1e} bytes. Use"
            " ad.jvp or ad.hvp for its products with vectors, or allow more with memory=."
        )
    late = graph.within(~from_early).transposed().giving(graph.mirrored()[border])
    ends = rows_of(late.tidy(backend), terms, backend)
    assert ends is not None
    early = graph.within(from_early)
    early = early.extended(graph.outputs, ends.columns, border[ends.rows], ends.places)
    return rows_of(early.tidy(backend), terms, backend)


def rows_of(
    graph: Graph, terms: Terms | None, backend: str, most: float = math.inf
) -> Entries | None:
    """From the inputs on. None if that takes more than so many steps."""
    given = graph.starts(), graph.sources, graph.places, graph.inputs, graph.outputs
    room, outcome = graph.nodes + len(graph.targets), _NO_ROOM
    while outcome == _NO_ROOM:
        room, first = 2 * room, terms.free if terms else -1
        outcome, free, *entries, made = run(backend, _rows, *given, first, room, float(most))
    if outcome == _TOO_LONG:
        return None
    if terms:
        terms.free, terms.parts = free, [*terms.parts, made.reshape(-1, 3)]
    return Entries(*entries)


def _rows(
    starts: np.ndarray,
    sources: Numbers,
    weights: Numbers,
    inputs: int,
    outputs: int,
    free: int,
    room: int,
    most: float,
) -> tuple[int, int, np.ndarray, Numbers, Numbers, Numbers]:
    """A product with one needs no term: the entry borrows the other's place, until it is added to.

    The rows lie one after another in `room` entries, and those that are done with are squeezed out.
    There is room for as many terms.
    """
    nodes, has_terms = len(starts) - 1, free >= 0
    last_uses = np.zeros(nodes, np.int32)
    for node in range(nodes):
        for edge in range(starts[node], starts[node + 1]):
            last_uses[sources[edge]] = node
    last_uses[nodes - outputs :] = nodes
    begins, sizes = np.zeros(nodes + 1, np.int64), np.zeros(nodes, np.int32)
    columns, places = np.empty(room, np.int32), np.empty(room, np.int32)
    terms = np.empty(3 * room if has_terms else 0, np.int32)
    where = np.zeros(inputs, np.int64)
    for node in range(inputs):
        begins[node], sizes[node], columns[node], places[node] = node, 1, node, ONE
    top, made, steps, outcome = inputs, 0, 0, _DONE
    for node in range(inputs, nodes):
        needed = 0
        for edge in range(starts[node], starts[node + 1]):
            needed += int(sizes[sources[edge]])
        steps += needed
        if top + min(needed, inputs) > room:
            top = 0
            for older in range(node):
                size = int(sizes[older]) if last_uses[older] >= node else 0
                for k in range(size):
                    columns[top + k] = columns[begins[older] + k]
                    places[top + k] = places[begins[older] + k]
                begins[older] = top
                top += size
            outcome = _NO_ROOM if 2 * (top + min(needed, inputs)) > room else outcome
        outcome = _NO_ROOM if has_terms and made + 6 * needed > len(terms) else outcome
        outcome = _TOO_LONG if steps > most else outcome
        if outcome != _DONE:
            break
        first, first_own = top, free
        for edge in range(starts[node], starts[node + 1]):
            weight, begin = weights[edge], begins[sources[edge]]
            for k in range(begin, begin + sizes[sources[edge]]):
                column, factor = columns[k], places[k]
                at = int(where[column])
                is_new = not (first <= at < top and columns[at] == column)
                if is_new:
                    at = top
                    where[column], columns[at] = at, column
                    places[at] = factor if weight == ONE else weight
                    top += 1
                if not has_terms or (is_new and (weight == ONE or factor == ONE)):
                    continue
                if is_new or places[at] < first_own:
                    if not is_new:
                        terms[made], terms[made + 1], terms[made + 2] = free, places[at], ONE
                        made += 3
                    places[at] = free
                    free += 1
                terms[made], terms[made + 1], terms[made + 2] = places[at], weight, factor
                made += 3
        begins[node], sizes[node] = first, top - first
    begins[nodes] = top
    start = int(begins[nodes - outputs]) if outcome == _DONE else top
    ends = begins[nodes - outputs :] - start
    return outcome, free, ends, columns[start:top], places[start:top], terms[:made]


def _reach(graph: Graph, backend: str) -> np.ndarray:
    """About how many inputs each node depends on, and never fewer than for one of its sources.

    The least of n exponential draws has a mean of 1 / n.
    """
    rng, total = np.random.default_rng(0), np.zeros(graph.nodes, np.float32)
    for _ in range(_SKETCHES):
        draws = rng.standard_exponential((graph.inputs, 4), np.float32)
        total += run(backend, _least, graph.targets, graph.sources, draws, graph.nodes)
    return np.clip((4 * _SKETCHES - 1) / total, 1, max(graph.inputs, 1))


def _least(targets: Numbers, sources: Numbers, draws: np.ndarray, nodes: int) -> np.ndarray:
    least = np.full((nodes, 4), 1e30, np.float32)
    least[: len(draws)] = draws
    for edge in range(len(targets)):
        least[targets[edge]] = np.minimum(least[targets[edge]], least[sources[edge]])
    return np.sum(least, axis=1)


class Curvatures(NamedTuple):
    """The second derivative of each of `nodes`, in one of its sources and another."""

    nodes: Numbers
    sources: Numbers
    others: Numbers
    places: Numbers


def of_gradient(graph: Graph, bends: Curvatures, terms: Terms | None, backend: str) -> Graph:
    """The graph of the Hessian of the sum of the outputs: the graph, and then its transpose.

    A curvature leads from the one to the other, times its node's cotangent. The transpose's inputs,
    which are the outputs' cotangents, are the nodes from `graph.nodes` on.
    """
    back, numbers = graph.transposed(), graph.mirrored()
    bent, which = np.unique(bends.nodes, return_inverse=True)
    # All the outputs have one cotangent, whose share in each node is that node's only entry.
    summed = back._replace(inputs=1, sources=np.where(back.sources < back.inputs, 0, back.sources))
    shares = rows_of(summed.giving(numbers[bent]).tidy(backend), terms, backend)
    assert shares is not None
    is_needed = (np.diff(shares.starts) > 0)[which]
    cotangents, places = shares.places[shares.starts[which[is_needed]]], bends.places[is_needed]
    return Graph(
        graph.inputs,
        graph.inputs,
        2 * graph.nodes,
        joined(
            graph.targets,
            numbers[bends.sources[is_needed]] + graph.nodes,
            back.targets + graph.nodes,
        ),
        joined(graph.sources, bends.others[is_needed], back.sources + graph.nodes),
        joined(graph.places, terms.products(cotangents, places) if terms else places, back.places),
    )
