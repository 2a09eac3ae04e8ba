"""The sparse matrix of a recorded call: its pattern, and a tangent or cotangent for each colour."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from adcompiler.driver.edge_calls import Linearisation
from adcompiler.driver.entry import python_function
from adcompiler.driver.options import Options, default_memory
from adcompiler.errors import MissingRuleError
from adcompiler.matrices.colouring import Colouring
from adcompiler.matrices.graph import Graph
from adcompiler.matrices.plans import pattern_of
from adcompiler.matrices.returned import SparseForm, as_vector, scipy_sparse
from adcompiler.matrices.tape_patterns import graph_on_tape
from adcompiler.runtime.by_code import ByCode
from adcompiler.structures.vectors import Layout
from adcompiler.tape.core import Tape
from adcompiler.tape.walks import Walk


class Pattern:
    """Each call finds its graph anew, and the rest only if that is another."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.backend, self.shape = graph, options.backend, (graph.outputs, graph.inputs)
        memory = options.memory or default_memory()
        self.entries = pattern_of(graph.tidy(self.backend), self.backend, memory)
        self.form = SparseForm(self.entries, self.shape)
        self.colourings: dict[str, Colouring] = {}

    def colouring(self, mode: str) -> Colouring:
        if mode not in self.colourings:
            self.colourings[mode] = Colouring(self.entries, self.shape[1], mode, self.backend)
        return self.colourings[mode]


_LAST: ByCode[dict[int, Pattern]] = ByCode()


def pattern_for(run: Linearisation, subject: Any, order: int) -> Pattern:
    """At an edge it covers the sides too, whose slopes may take the place of those that ran."""
    options, function = run.call[3], python_function(subject)
    runs = [(run.run, run.nodes), *run.sides.values()]
    graph = graph_on_tape(runs, run.outputs, options.backend)
    last = function and (_LAST.get(function.__code__) or _LAST.put(function.__code__, {}))
    if last and order in last and last[order].graph.equals(graph):
        return last[order]
    pattern = Pattern(graph, options)
    if last is not None:
        last[order] = pattern
    return pattern


def sparse_matrix(tape: Tape | None, run: Linearisation, pattern: Pattern, mode: str) -> Any:
    """With the mode "auto", a call that has no forward mode takes cotangents alone."""
    call = Walk(tape).call
    try:
        entries = _entries(tape, run, pattern, mode)
    except MissingRuleError:
        if mode != "auto":
            raise
        entries = _entries(tape, run, pattern, "reverse")
    entries = call(np.asarray, entries, np.result_type(*run.arguments.leaves))
    if tape is None:
        return pattern.form(entries)
    indices = pattern.entries.columns.copy(), pattern.entries.starts.copy()
    return call(scipy_sparse().csr_array, (entries, *indices), pattern.shape)


def _entries(tape: Tape | None, run: Linearisation, pattern: Pattern, mode: str) -> Any:
    colouring, call = pattern.colouring(mode), Walk(tape).call
    xs, ys = Layout(run.arguments.leaves), Layout(run.outputs)
    products = [np.zeros(0)]
    ways = (run.push, xs, colouring.of_columns), (run.pull, ys, colouring.of_rows)
    for (derivative, given, colours), count in zip(ways, colouring.counts, strict=True):
        seeds = (given.split((colours == colour) * 1.0) for colour in range(count))
        if found := [as_vector(call, derivative(tape, seed)) for seed in seeds]:
            products.append(call(np.ravel, call(np.stack, found, 1)))
    positions = colouring.positions(pattern.shape[0])
    return call(operator.getitem, call(np.concatenate, products), positions)
