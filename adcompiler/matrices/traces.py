"""Runs the two kernels that trace a typed program: one for its edges, and one for their weights."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adcompiler.driver import modules
from adcompiler.driver.kernels import GEOMETRY, Kernel, Layouts, elementary
from adcompiler.driver.machines import Lowered
from adcompiler.driver.marshalling import Prepared, Signature
from adcompiler.driver.programs import Program
from adcompiler.driver.tangent_programs import derived
from adcompiler.ir.nodes import Declined, Function, Value, calls
from adcompiler.ir.types import FLOAT, Array, is_complex, is_either
from adcompiler.locations import Location
from adcompiler.loops.array_calls import why_not_lowered
from adcompiler.loops.compositions import without_compositions
from adcompiler.loops.forms import with_traced_forms
from adcompiler.loops.orders import shows_order
from adcompiler.loops.outline import fits_one_kernel
from adcompiler.loops.pair import Choices
from adcompiler.loops.steps import moving_in, why_no_step
from adcompiler.loops.traced_pair import traced_pair
from adcompiler.loops.tracing import HALF, NODE
from adcompiler.matrices.elimination import Curvatures
from adcompiler.matrices.graph import Graph, Numbers
from adcompiler.ops import effects
from adcompiler.ops.pointwise import VECTORISED
from adcompiler.runtime import layout
from adcompiler.runtime.speculation import Abandoned, Refused, require
from adcompiler.typed.edge_counts import without_idle_ties
from adcompiler.typed.facts import Facts, analyse
from adcompiler.typed.hoisting import with_views_hoisted
from adcompiler.typed.searches import with_comparisons_followed

_MOST_PLACES = 1 << 30
_COPIES = 4  # of the edges, while they are tidied
_UNUSED = np.zeros(1)


@dataclass
class Trace:
    """`results` are the program's, with the number of a node plus one for each active float.

    The graph has no outputs yet. Its weights are `constants`, and then a stream of that `length`.
    """

    graph: Graph
    bends: Curvatures
    results: list[Any]
    constants: np.ndarray
    length: int
    choices: np.ndarray
    fixed: list[Any]

    def has_edges_of(self, other: Trace) -> bool:
        is_alike = self.length == other.length and self.graph.equals(other.graph)
        return is_alike and all(map(np.array_equal, self.bends, other.bends))


class Tracer(Kernel):
    """Without `wants_value`, the weights come with no results, nor the work that those need."""

    def __init__(
        self,
        program: Program,
        composed: set[Location],
        order: int,
        wants_value: bool,
        careful: bool,
        memory: float,
    ) -> None:
        function, facts = _prepared(program, composed, order, wants_value)
        every = list(calls(without_compositions(function).body.ops))
        for op in every:
            reason = why_not_lowered(op, facts)
            if reason and (moving_in(op, facts) or why_no_step(op, facts)):
                raise Declined(reason, op.at)
        if not fits_one_kernel(every):
            raise Declined("the function is too long to be traced")
        # One argument must give one result, and a value on numbers is Python's to the bit.
        theirs = [
            op
            for op in every
            if why_not_lowered(op, facts) or (wants_value and not effects.is_array_pass(op))
        ]
        ours = tuple(sorted({*VECTORISED, "logaddexp"} - elementary(theirs)))
        seen = replace(function.body, yields=function.body.yields if wants_value else [])
        choices = Choices(careful, False, shows_order(replace(function, body=seen), facts), ours)
        super().__init__(function, facts, choices, None, program.memory)
        self.memory = min(program.memory / _COPIES, memory)
        self.key = modules.key_of(function, self.key, order, wants_value)
        self.order, self.wants_value, self.written = order, wants_value, program.written
        self.changing = [i for i in program.arrays if i in (*program.written, *program.active)]
        body = function.body
        kinds = [_of_nodes(item) if facts.is_active(item) else item for item in body.yields]
        self.of_edges, self.signature = (
            Signature(replace(function, body=replace(body, yields=[*own])), Facts({}, set(), set()))
            for own in ([*kinds, Value(_COUNT)], body.yields if wants_value else [])
        )

    def lowered(self, layouts: Layouts, logged: Sequence[int]) -> Lowered:
        pair = traced_pair(
            self.loop, self.facts, self.choices, layouts, self.order, self.wants_value
        )
        arrays = [position for position in pair.followed if position in self.signature.arrays]
        notes = [number.hex() for number in pair.constants], pair.fixed, pair.followed
        functions, shadowed = [pair.weights, pair.edges], [-1, -1, -1, *arrays]
        return Lowered(functions, shadowed, pair.counted, notes, [pair.edges.name])

    def geometry(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        return (*[GEOMETRY(inputs[position]) for position in self.signature.arrays],)

    def prepared_for(self, inputs: Sequence[Any]) -> Prepared:
        if (prepared := self.prepared.get(geometry := self.geometry(inputs))) is None:
            prepared = self.prepare([inputs[position] for position in self.signature.arrays], ())
            self.prepared = {geometry: prepared}
        return prepared

    def copied(self, inputs: Sequence[Any]) -> list[Any]:
        """With copies of those that are written, and of active ones whose elements share memory."""
        given = list(inputs)
        for position in self.changing:
            if position in self.written or layout.overlaps_itself(given[position]):
                given[position] = layout.private_copy(given[position])
        return given

    def fixed(self, prepared: Prepared, inputs: Sequence[Any]) -> list[Any]:
        """What decides the edges, besides lengths and the choices that the kernel checks."""
        return [
            x.tobytes() if type(x := inputs[position]) is np.ndarray else x
            for position in prepared.code.notes[1]
        ]

    def trace(self, inputs: Sequence[Any], firsts: dict[int, int], count: int) -> Trace:
        """The elements of the input at each position in `firsts` are the nodes from there on."""
        given = self.copied(inputs)
        prepared = self.prepared_for(given)
        constants, _, followed = prepared.code.notes
        arrays = [given[position] for position in self.signature.arrays]
        numbers = [firsts.get(i, -1) + 1 for i in followed if i not in self.signature.arrays]
        nodes = [_nodes_like(given[i], firsts.get(i)) for i in prepared.code.shadowed[3:]]
        extra = [_UNUSED, _UNUSED, np.array([count + 1, *numbers], NODE), *nodes]
        fixed = self.fixed(prepared, given)
        with np.errstate(all="ignore"):
            held = self.of_edges.launch(prepared.code.pullback, prepared, given, arrays, extra)
        *results, length = (_plain(x) for x in self.of_edges.results_of(held))
        records = held[0].blocks.on_tape().view(np.int64).reshape(-1, 2)
        require(length < _MOST_PLACES and len(records) < _MOST_PLACES)
        table = np.array([1.0, 0.0, *map(float.fromhex, constants[1:])])
        graph, bends = _parted(records, count, len(table))
        choices = records[records[:, 0] == 0, 1]
        return Trace(graph, bends, results, table, int(length), choices, fixed)

    def weigh(
        self, prepared: Prepared, given: list[Any], trace: Trace, numbers: np.ndarray
    ) -> list[Any]:
        """Fill the stream. Raises Abandoned if a choice is not the trace's."""
        arrays = [given[position] for position in self.signature.arrays]
        extra = [numbers[len(trace.constants) :], trace.choices]
        extra += [_UNUSED] * (len(prepared.code.shadowed) - 2)
        run = self.signature.run
        run = np.errstate(all="ignore")(run) if prepared.code.has_steps else run
        return [*map(_unwrapped, run(prepared, given, arrays, extra)[1:])]


_COUNT = replace(FLOAT, dtype=np.dtype(np.int64))


def tracer_for(
    program: Program,
    inputs: Sequence[Any],
    order: int,
    wants_value: bool = False,
    careful: bool = False,
    memory: float = math.inf,
) -> Tracer:
    """One that has compiled for such inputs. Raises Declined if the program cannot be traced."""

    def make() -> Tracer:
        composed: set[Location] = set()
        while True:
            tracer = Tracer(program, composed, order, wants_value, careful, memory)
            try:
                tracer.prepared_for(tracer.copied(inputs))
                return tracer
            except Refused as refusal:
                if composed.issuperset(refusal.args[0]):
                    raise Declined(refusal.args[1]) from None
                composed.update(refusal.args[0])
            except Abandoned:
                return tracer  # these inputs are the cause, or LLVM is

    made: Tracer = derived(program, (Tracer, order, wants_value, careful, memory), make)
    return made


def _prepared(
    program: Program, composed: set[Location], order: int, wants_value: bool
) -> tuple[Function, Facts]:
    """A call that has no machine code gives way to its composition, as do those at `composed`."""
    if program.on_device:
        raise Declined("a program on the device is not traced")

    def known(function: Function) -> Facts:
        facts = analyse(function, program.typed.active, moving=program.typed.moving)
        for storage in () if wants_value else facts.storage.values():
            storage.exposed = False
        return facts

    function, facts = program.function, known(program.function)
    active = [op for op in calls(function.body.ops) if facts.is_active(*op.results)]
    replaced = {op for op in active if op.at.location in composed or why_not_lowered(op, facts)}
    function = without_compositions(function, (), replaced)
    function = with_traced_forms(function, known(function), order)
    function = with_comparisons_followed(function, known(function), is_whole=True)
    facts = known(function)
    return with_views_hoisted(without_idle_ties(function, facts), facts), facts


def _of_nodes(item: Any) -> Value:
    """The type in which the nodes of a result come. A number keeps its tag, which tells an int."""
    kinds = getattr(item.type, "alternatives", [item.type])
    if any(map(is_complex, kinds)) or (kinds[1:] and any(k.dtype.char in "ef" for k in kinds)):
        raise Declined("a result of this type is not traced")
    if isinstance(item.type, Array):
        return Value(Array(NODE, item.type.ndim))
    return Value(item.type if is_either(item.type) else FLOAT)


def _unwrapped(result: Any) -> Any:
    return result.data if hasattr(result, "shadow") else result


def _plain(result: Any) -> Any:
    return np.array(result.data) if hasattr(result, "shadow") else result


def _nodes_like(array: np.ndarray, first: int | None) -> np.ndarray:
    """Each element's node plus one, at the same offset as the element."""
    require(not layout.overlaps_itself(array))
    steps = [stride // array.itemsize for stride in array.strides]
    reaches = [step * max(n - 1, 0) for step, n in zip(steps, array.shape, strict=True)]
    block = np.zeros(sum(map(abs, reaches)) + 1, NODE)[-sum(min(0, n) for n in reaches) :]
    nodes = np.lib.stride_tricks.as_strided(block, array.shape, [NODE.itemsize * n for n in steps])
    if first is not None:
        nodes[...] = np.arange(first + 1, first + 1 + array.size).reshape(array.shape)
    return nodes


def _halves(words: np.ndarray) -> Iterator[Numbers]:
    return (half.astype(NODE) for half in (words >> HALF, words))


def _parted(records: np.ndarray, inputs: int, constants: int) -> tuple[Graph, Curvatures]:
    """Zero stands for a constant in the records, and so the nodes are one lower here."""
    (targets, sources), (others, places) = map(_halves, records.T)
    places = np.where(places >= 0, places + constants, np.where(places == -1, 0, -places))
    is_edge, is_bend = (sources > 0) & (others == 0), (sources > 0) & (others > 1)
    nodes = max(int(targets.max(initial=0)), inputs)
    graph = Graph(inputs, 0, nodes, targets[is_edge] - 1, sources[is_edge] - 1, places[is_edge])
    ends = targets[is_bend] - 1, sources[is_bend] - 1, others[is_bend] - 2
    return graph, Curvatures(*ends, places[is_bend])
