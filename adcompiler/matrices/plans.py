"""Takes a trace and the nodes of its rows, and returns what makes the matrix from its weights.

A shallow graph is multiplied out, so that each entry is a few products. Any other is swept with
lanes: from whichever side has fewer, or for a sparse matrix in colours.
"""

from __future__ import annotations

import numpy as np

from adcompiler.driver.large_arrays import may_have_nan
from adcompiler.matrices.colouring import Colouring
from adcompiler.matrices.elimination import Entries, Terms, entries_of, of_gradient
from adcompiler.matrices.graph import Graph, Numbers
from adcompiler.matrices.lane_loops import MANY
from adcompiler.matrices.lanes import Lanes
from adcompiler.matrices.sums import Sums
from adcompiler.matrices.traces import Trace

_MOST_STEPS = 16  # of multiplying out, for each edge


def graph_of(trace: Trace, rows: Numbers, order: int, terms: Terms | None) -> Graph:
    graph = trace.graph.giving(rows)
    graph = of_gradient(graph, trace.bends, terms, "native") if order == 2 else graph
    return graph.tidy("native")


class Plan:
    """`pattern` has the entries that it gives, and is None if it gives all, row by row."""

    def __init__(
        self, trace: Trace, rows: Numbers, order: int, is_sparse: bool, memory: float
    ) -> None:
        self.rows, before = rows, Terms(len(trace.constants) + trace.length)
        graph = graph_of(trace, rows, order, before)
        self.shape = height, width = graph.outputs, graph.inputs
        groups = 2 * -(-min(self.shape) // MANY)
        most = len(graph.targets) * (_MOST_STEPS if is_sparse else min(groups, _MOST_STEPS))
        self.pattern = entries_of(graph, terms := before.copy(), "native", memory, most)
        self.sweeps: list[Lanes] = []
        self.positions: np.ndarray | None = None  # of the entries among the sweeps' products
        if self.pattern:
            del graph, before  # which lowers the peak of memory
            self.pattern = self.pattern.in_order(width)
            self.sums = Sums(terms, self.pattern.places, trace.constants, trace.length)
            return
        # The sums then give only the weights that the stream does not have.
        self.made = np.unique(graph.places[graph.places >= len(trace.constants) + trace.length])
        self.sums = Sums(before, self.made, trace.constants, trace.length, before.free)
        self.is_transposed = height < width and not is_sparse
        if not is_sparse:
            graph = graph.transposed().tidy("native") if self.is_transposed else graph
            self.sweeps = [Lanes(graph, np.arange(graph.inputs))]
            return
        self.pattern = pattern_of(graph, "native", memory)
        colouring = Colouring(self.pattern, width, "auto", "native")
        self.positions = colouring.positions(height)
        if colouring.counts[0]:
            self.sweeps.append(Lanes(graph, colouring.of_columns))
        if colouring.counts[1]:
            self.sweeps.append(Lanes(graph.transposed().tidy("native"), colouring.of_rows))

    def entries(self, numbers: np.ndarray, careful: bool) -> np.ndarray | None:
        """None if one is NaN."""
        found = self.sums.entries(numbers, careful)
        if found is None or not self.sweeps:
            return found
        numbers[self.made] = found
        products = [sweep.product(numbers, careful) for sweep in self.sweeps]
        found = products[0]
        if self.positions is not None:
            found = np.concatenate([product.ravel() for product in products])[self.positions]
        return None if may_have_nan(found) else found.T if self.is_transposed else found


def pattern_of(graph: Graph, backend: str, memory: float) -> Entries:
    found = entries_of(graph, None, backend, memory)
    assert found is not None
    return found.in_order(graph.inputs)
