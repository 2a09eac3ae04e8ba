"""Takes the entries of a tape, and returns on which inputs each output may depend, as a graph."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from adcompiler.driver import ir_interpreter
from adcompiler.driver.fallback import Stopped, attempted
from adcompiler.driver.program_entries import Evaluation, Given, Transposition
from adcompiler.matrices.elimination import of_gradient
from adcompiler.matrices.graph import Graph, joined
from adcompiler.matrices.sets import Sets
from adcompiler.matrices.traces import tracer_for
from adcompiler.ops.record import operation_of
from adcompiler.runtime import layout
from adcompiler.structures import trees
from adcompiler.structures.vectors import Layout
from adcompiler.tape.core import Tape
from adcompiler.tape.elementwise import Slopes
from adcompiler.tape.entries import Assignment, Entry, Read, Sum
from adcompiler.tape.memory import Node, Slot, root_of
from adcompiler.tape.recording import Pass
from adcompiler.tape.rule_entry import Ruled
from adcompiler.tape.structure_nodes import Parts

Nodes = Sequence[Node | None]


def graph_on_tape(runs: Sequence[tuple[Pass, Nodes]], outputs: list[Any], backend: str) -> Graph:
    """The union for several runs, each with the nodes of its results, which are like `outputs`."""
    leaves = Layout(runs[0][0].arguments.leaves)
    sets, rows = Sets(leaves.size), []
    for run, nodes in runs:
        walk = _Spread(sets, run.tape, backend)
        for node, span in zip(run.inputs, leaves.spans, strict=True):
            walk.put(
                node, np.arange(span.start + 1.0, span.stop + 1).reshape(np.shape(node.primal))
            )
        walk.follow(run.entries)
        rows.append(Layout(outputs).joined([node and walk.held(node) for node in nodes]))
    return sets.graph(sets.union(*rows))


class _Spread:
    """Keeps a set where a walk keeps a tangent. A complex number has one for each part."""

    def __init__(self, sets: Sets, tape: Tape, backend: str) -> None:
        self.sets, self.new_tape, self.backend = sets, tape.new_tape, backend
        self.values: dict[Any, Any] = {}

    def held(self, node: Node) -> Any:
        """Those of an array lie as its elements do, so that views and writes need no more."""
        if type(node) is Slot:
            return self.values.get(node, 0.0)
        if (whole := self.values.get(root := root_of(node))) is None:
            whole = self.values[root] = layout.zeros_alike(root.primal, wide=True)
        is_whole = node.primal is root.primal
        return whole if is_whole else layout.matching(node.primal, root.primal, whole)

    def peek(self, node: Node | None) -> Any:
        found = 0.0 if node is None else self.held(node)
        if type(found) is float or not np.iscomplexobj(found):
            return found
        return self.sets.union(np.real(found), np.imag(found))

    def put(self, node: Node, numbers: Any) -> None:
        if type(node) is Slot and type(node.primal) in (float, np.float64):
            self.values[node] = float(numbers)
        else:
            self.move(node, ..., numbers * (1 + 1j) if np.iscomplexobj(node.primal) else numbers)

    def move(self, node: Node, index: Any, numbers: Any) -> None:
        is_complex = np.iscomplexobj(node.primal)
        numbers = numbers if is_complex else np.real(numbers)
        if type(node) is Slot:
            self.values[node] = (complex if is_complex else float)(np.reshape(numbers, ()))
        else:
            self.held(node)[index] = numbers

    def follow(self, entries: Iterable[Any]) -> None:
        for entry in entries:
            entry = getattr(entry, "entry", entry)  # in `debug_nans`
            entry = entry.whole() if isinstance(entry, tuple) else entry  # type: ignore[attr-defined]
            if isinstance(entry, (Slopes, Sum)):
                self.put(entry.target, self.sets.union(*map(self.peek, entry.sources)))
            elif isinstance(entry, Read):
                self.move(entry.target, ..., self.held(entry.source)[entry.index])
            elif isinstance(entry, Assignment):
                numbers = np.copy(self.held(entry.source)) if entry.source else 0.0
                self.move(entry.target, entry.index, numbers)
            elif isinstance(entry, (Evaluation, Transposition)):
                self.program(entry)
            elif isinstance(entry, Entry) and not (isinstance(entry, Ruled) and self.rule(entry)):
                sources, targets = entry.ends()
                everything = self.sets.all_of(*map(self.peek, sources))
                for target in filter(None, targets):
                    self.put(target, everything)

    # Rules

    def rule(self, entry: Ruled) -> bool:
        """Whether the function has a pattern for this call."""
        if entry.is_users or (pattern := operation_of(entry.function).pattern) is None:
            return False
        args = map(self.numbered, entry.sources, entry.args)
        bound = entry.rule.signature.bind(*args, **entry.kwargs)
        for name in bound.arguments.keys() - entry.given:
            del bound.arguments[name]
        if "dtype" in bound.arguments:
            bound.arguments["dtype"] = float
        if (found := pattern(self.sets, entry.function, *bound.args, **bound.kwargs)) is None:
            return False
        nodes = entry.outputs.nodes
        parts = (
            [found] * len(nodes)
            if isinstance(found, (float, np.ndarray, np.generic))
            else trees.leaves(found)
        )
        for node, part in zip(nodes, parts, strict=True):
            shape = np.shape(node.primal)
            self.put(node, np.reshape(part, shape) if np.ndim(part) > len(shape) else part)
        return True

    def numbered(self, source: Node | Parts | None, value: Any) -> Any:
        if isinstance(source, Parts):
            items = (trees.children(value) or {}).items()
            parts = {key: self.numbered(source.nodes.get(key), item) for key, item in items}
            return trees.assemble(value, parts)
        if source is not None:
            return self.peek(source)
        return trees.rebuild(
            value, lambda x: np.zeros(np.shape(x))[()] if trees.is_float_leaf(x) else x
        )

    # Typed code

    def program(self, entry: Evaluation | Transposition) -> None:
        given, seeds = entry.given, getattr(entry, "seeds", None)
        sources = [*entry.sources.values(), *getattr(entry, "seed_sources", {}).values()]
        primals = [*(given.inputs[i] for i in entry.sources), *(seeds or {}).values()]
        numbers = [
            np.broadcast_to(self.peek(n), np.shape(x))
            for n, x in zip(sources, primals, strict=True)
        ]
        graph = None
        if self.backend != "numpy" and not any(map(np.iscomplexobj, primals)):
            graph = attempted(_traced, given, [*entry.sources], seeds, [*entry.targets])
        if graph is None or isinstance(graph, Stopped):
            found = self.interpreted(given, [*entry.sources], seeds, [*entry.targets], numbers)
        else:
            shapes = [np.zeros(np.shape(node.primal)) for node in entry.targets.values()]
            found = Layout(shapes).split(self.sets.through(graph, Layout(numbers).joined(numbers)))
        for node, part in zip(entry.targets.values(), found, strict=True):
            self.put(node, part)

    def interpreted(
        self, given: Given, sources: list[int], seeds: Any, targets: list[int], numbers: list[Any]
    ) -> list[Any]:
        tape = self.new_tape()
        starts, ends = ir_interpreter.recorded(
            tape, given.program.function, given.inputs, sources, seeds
        )
        for node, part in zip(starts, numbers, strict=True):
            self.put(node, part)
        self.follow(tape.entries)
        return [self.peek(ends[position]) for position in targets]


def _traced(given: Given, sources: list[int], seeds: Any, targets: list[int]) -> Graph:
    """From the inputs at `sources`, and any `seeds` for outputs, to the outputs or cotangents."""
    sizes = [np.size(given.inputs[position]) for position in sources]
    *starts, count = [0, *itertools.accumulate(sizes)]
    firsts = dict(zip(sources, starts, strict=True))
    tracer = tracer_for(given.program, given.inputs, 1 if seeds is None else 2)
    trace = tracer.trace(given.inputs, firsts, count)
    rows = joined((), *(np.ravel(trace.results[position]) for position in seeds or targets)) - 1
    graph = trace.graph.giving(rows)
    if seeds is None:
        return graph
    whole = of_gradient(graph, trace.bends, None, "native")
    # The seeds become inputs too, after the others.
    numbers = np.arange(whole.nodes, dtype=np.int32)
    numbers[count : graph.nodes] += len(rows)
    numbers[graph.nodes : graph.nodes + len(rows)] = np.arange(count, count + len(rows))
    whole = whole._replace(
        inputs=count + len(rows), targets=numbers[whole.targets], sources=numbers[whole.sources]
    )
    wanted = (firsts[i] + np.arange(np.size(given.inputs[i])) for i in targets)
    return whole.giving(joined((), *wanted) + (whole.nodes - count))
