"""Takes scalar IR, and returns code that gives its derivative as a graph of nodes and weights.

A node is a number that is stored, or that passes from one region to another. Its edges lead from
the nodes that it was computed from. One function lists the edges, and says where in a stream the
weight of each lies. The other only fills that stream, for as long as the edges stay the same: it
checks each choice that floats have a say in against the one that the first function saw.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    Effect,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Pack,
    Region,
    Value,
    calls,
    free_values,
    operand_key,
    values_in,
)
from adcompiler.ir.types import BOOL, INT, Buffered, Scalar, is_complex
from adcompiler.loops.jets import DOUBLE, UNIT, Jet, Jets
from adcompiler.loops.steering import Steering, without_idle_work
from adcompiler.ops import access, effects
from adcompiler.ops.scalars import constant
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.edges import count_edges
from adcompiler.runtime.speculation import require
from adcompiler.typed.facts import Facts, useful

NODE = np.dtype(np.int32)
HALF = 32  # bits; a record is two words, each of two halves
_NOTHING = Const(0)  # the node of a constant
_MOST_SLOPES = {1: 12, 2: 6}  # of an operand, by the order; with more it becomes a node
_MOST_INTO_LOOPS = 3
_NUMBERS = Buffered(NODE, 1)


class Traced(NamedTuple):
    """After the original's parameters, both take the stream; the expected choices; the first free
    node and that of each active number; and an array of nodes for each active Buffer.

    `edges` gives the original's results with nodes for the active ones,
    and then the stream's length. On the tape it leaves records of `(node, source)` and `(other,
    place)`. `other` is one more than a curvature's second source. A negative place counts among
    the `constants` from -1. A record whose first word is zero has a choice for its second.
    """

    weights: Function
    edges: Function
    constants: list[float]
    followed: list[Value]  # the active parameters


@dataclass
class _Slots:
    """The weights that one run of a region gives. In a flat loop, each has a column of its own."""

    index: Operand | None
    places: dict[Value, Value] = field(default_factory=dict)
    columns: list[Value] = field(default_factory=list)


def traced(
    function: Function,
    facts: Facts,
    steering: Steering,
    wanted: Mapping[int, int],
    order: int,
    careful: bool,
    wants_value: bool,
) -> tuple[Traced, set[Value]]:
    """`wanted` has the rank of each active result, by its position.

    Also gives the numbers that are to be rounded as they are written.
    """
    out, body = _Tracer(function, facts, steering, order, careful), function.body
    followed = [param for param in body.params if param in facts.active]
    if any(is_complex(value.type) for value in (*followed, *(body.yields[at] for at in wanted))):
        raise Declined("a complex argument or result is not traced")
    arrays = [out.nodes_for(param) for param in followed if isinstance(param.type, Buffered)]
    with out.s.inside() as region:
        out.begin([param for param in followed if isinstance(param.type, Scalar)])
        slots = out.run(body.ops, None)
        out.witness(*steering.shapes)
        nodes = out.results(body.yields, wanted)
        out.claim_within(slots, out.opening)
        ends = [*map(out.s.read, nodes), out.peek(out.position)]
    every = list(calls(region.ops))
    checks = {op for op in every if op.function is require}
    expected = {op for op in checks if op.args[0] in out.expectations}
    listing = {op for op in every if op.function is list.append}
    counts = {op for op in every if op.function is count_edges}

    def made(yields: list[Operand]) -> Function:
        params = [*body.params, out.stream, out.choices, out.numbers, *arrays]
        return replace(function, body=Region(params, region.ops, yields))

    results = [*map(out.s.read, body.yields)] if wants_value else []
    written = [out.stream, *(param for param in body.params if isinstance(param.type, Buffered))]
    weights = without_idle_work(made(results), listing | out.settled, written)
    edges = without_idle_work(made(ends), expected | counts, ())
    return Traced(weights, edges, list(out.constants), followed), out.s.exact


class _Tracer:
    def __init__(
        self, function: Function, facts: Facts, steering: Steering, order: int, careful: bool
    ) -> None:
        self.s, self.facts, self.loose = Jets(function.at, order, careful), facts, steering.loose
        self.useful = useful(function, facts) & facts.active
        self.stream = Value(Buffered(np.dtype(np.float64), 1), "weights")
        self.choices, self.numbers = Value(Buffered(INT.dtype, 1), "choices"), Value(_NUMBERS)
        self.nodes: dict[Operand, Value] = {}  # for each active Buffer and its data, a Buffer
        self.constants: dict[float, int] = {1.0: 0}
        self.expectations: set[Operand] = set()
        self.settled: set[Op] = set()  # checks that cannot fail once the edges are known
        self.slots, self.branches = _Slots(None), 0
        self.loads: dict[Any, Value] = {}  # since the last write, in this region

    def nodes_for(self, buffer: Value) -> Value:
        self.nodes[buffer] = Value(_NUMBERS, buffer.name and f"nodes_{buffer.name}")
        return self.nodes[buffer]

    # Counters, which lie on the stack and so end up in registers

    def begin(self, numbers: list[Value]) -> None:
        s, kind = self.s, Buffered(INT.dtype, 1)
        cells = [s.call(access.allocate, np.int64, 1, kind=kind) for _ in range(3)]
        self.position, self.next_node, self.next_choice = cells
        for cell, start in zip(cells, (0, self.peek(self.numbers), 0), strict=True):
            s.do(Buffer.write, cell, 0, start)
        for place, number in enumerate(numbers, 1):
            s.jets[number] = s.of_node(self.peek(self.numbers, place), False)
        self.opening = len(s.region.ops)

    def peek(self, buffer: Value, index: Any = 0) -> Value:
        return self.s.call(operator.getitem, self.s.data(buffer), index, kind=INT)

    def advanced(self, cell: Value, step: Any = 1) -> Value:
        before = self.peek(cell)
        self.s.do(Buffer.write, cell, 0, self.s.plus(before, step))
        return before

    # Nodes and their weights

    def record(self, *halves: Operand) -> None:
        words = (self.s.plus(self.s.times(a, 1 << HALF), b) for a, b in (halves[:2], halves[2:]))
        self.s.do(list.append, None, Pack(tuple, (*words,)))

    def place_of(self, weight: Operand) -> Operand:
        """As the lower half of a word."""
        if isinstance(weight, Const):
            number = self.constants.setdefault(float(weight.value), len(self.constants))
            return Const((1 << HALF) - 1 - number)
        assert isinstance(weight, Value)
        if weight not in (slots := self.slots).places:
            slots.places[weight] = place = Value(INT, "place")
            if slots.index is None:
                self.s.do(Buffer.write, self.stream, place, weight)
            else:
                slots.columns.append(Value(self.stream.type, "column"))
                self.s.do(Buffer.write, slots.columns[-1], slots.index, weight)
        return slots.places[weight]

    def node_of(self, operand: Operand, is_pair: bool) -> Operand:
        """With `is_pair` it is taken as a complex number, whose imaginary part is the next node."""
        if operand not in self.s.jets:
            return _NOTHING
        if (key := (Jet, operand, is_pair)) not in self.s.known:
            self.s.known[key] = self.new_node(self.s.jets[operand], is_pair)
        found: Operand = self.s.known[key]
        return found

    def new_node(self, jet: Jet, is_pair: bool) -> Value:
        first = next(iter(jet.first))
        if jet.first == self.s.of_node(first, is_pair).first and not jet.second:
            return first
        node = self.advanced(self.next_node, 1 + is_pair)
        for offset, part in enumerate((np.real, np.imag)[: 1 + is_pair]):
            own, (slopes, curvatures) = self.s.plus(node, offset), self.s.part(part, jet)
            for source, weight in slopes.items():
                self.record(own, source, _NOTHING, self.place_of(weight))
            for (a, b), weight in curvatures.items():
                for source, other in {(a, b): 0, (b, a): 0}:
                    self.record(own, source, self.s.plus(other, 1), self.place_of(weight))
        return node

    def shorten(self, values: Sequence[Operand], most: int) -> None:
        for value in values:
            if value in self.s.jets and len(self.s.jets[value].first) > most:
                node: Any = self.node_of(value, is_pair := is_complex(value.type))
                self.s.jets[value] = self.s.of_node(node, is_pair)

    def witness(self, *given: Operand) -> None:
        s = self.s
        for value in values_in(given):
            if value in self.loose and (key := (Steering, value)) not in s.known:
                s.known[key] = choice = s.op(np.int64, INT, s.read(value))
                s.do(list.append, None, Pack(tuple, (Const(0), choice)))
                expected = self.peek(self.choices, self.advanced(self.next_choice))
                self.expectations.add(agrees := s.op(operator.eq, BOOL, choice, expected))
                s.do(require, agrees, effect=Effect.RAISES)

    def claim_within(self, slots: _Slots, at: int = 0) -> None:
        """Give the weights of the region that is being written their places, side by side."""
        with self.s.inside() as head:
            first = self.advanced(self.position, len(slots.places)) if slots.places else None
            for offset, place in enumerate(slots.places.values()):
                self.define(place, operator.add, first, offset)
        self.s.region.ops[at:at] = head.ops

    def claim_columns(self, slots: _Slots, count: Operand, body: Region) -> None:
        """Columns of some lengths would all compete for the same lines of the cache."""
        s, count = self.s, self.s.integer(np.maximum, count, 0)
        is_round = s.compare(operator.eq, s.integer(operator.and_, count, 127), 0)
        length = s.plus(count, s.select(is_round, 8, 0, INT))
        first = self.advanced(self.position, s.times(length, len(slots.columns)))
        for offset, (place, column) in enumerate(
            zip(slots.places.values(), slots.columns, strict=True)
        ):
            start = s.plus(first, s.times(length, offset))
            self.define(column, access.column, self.stream, start)
            with s.inside() as head:
                self.define(place, operator.add, start, slots.index)
            body.ops[1:1] = head.ops

    def define(self, value: Value, function: Any, *args: Any) -> None:
        self.s.call(function, *args)
        self.s.region.ops[-1].results[:] = [value]

    # Regions

    def run(self, ops: list[Op], index: Operand | None) -> _Slots:
        """The region's slots stay open, for what it yields."""
        self.slots, self.loads = (slots := _Slots(index)), {}
        for op in ops:
            self.s.at = op.at
            try:
                if isinstance(op, Call):
                    self.call(op)
                    continue
                self.branch(op) if isinstance(op, If) else self.loop(op)  # type: ignore[arg-type]
            except Declined as failure:
                failure.at = failure.at or op.at
                raise
            self.slots, self.loads = slots, {}
        return slots

    def flowing(self, values: list[Value]) -> dict[int, Value]:
        return {i: value for i, value in enumerate(values) if value in self.facts.active}

    def passed(self, item: Operand, into: Value) -> Operand:
        is_array = isinstance(item.type, Buffered)
        return self.nodes[item] if is_array else self.node_of(item, is_complex(into.type))

    def results(self, yields: list[Operand], wanted: Mapping[int, int]) -> list[Operand]:
        """An array that has proved constant is one element, with no offset and no strides."""
        found = list(yields)
        for at, ndim in wanted.items():
            if isinstance(yields[at].type, Buffered) and yields[at] not in self.nodes:
                found[at], found[at + 1] = self.cleared(Value(_NUMBERS), Const(1)), _NOTHING
                found[at + 2 + ndim : at + 2 + 2 * ndim] = [_NOTHING] * ndim
            elif isinstance(yields[at].type, Buffered):
                found[at] = self.nodes[yields[at]]
            else:
                found[at] = self.s.op(np.float64, DOUBLE, self.node_of(yields[at], False))
        return found

    def cleared(self, nodes: Value, size: Operand) -> Value:
        self.define(nodes, access.allocate, NODE.type, size)
        self.s.repeat(size, lambda k: self.s.do(access.initialise, nodes, k, 0), rolled=True)
        return nodes

    def received(self, value: Value) -> Value:
        if isinstance(value.type, Buffered):
            return self.nodes_for(value)
        return Value(INT, "node")

    def take_in(self, values: list[Value], numbers: list[Value]) -> None:
        for value, number in zip(values, numbers, strict=True):
            if not isinstance(value.type, Buffered):
                self.s.jets[value] = self.s.of_node(number, is_complex(value.type))

    def region(
        self,
        region: Region,
        flowing: dict[int, Value],
        index: Operand | None,
        last: Callable[[], None],
    ) -> _Slots:
        s, outer = self.s, self.slots
        slots = self.run(region.ops, index)
        last()
        s.region.yields = [*map(s.read, region.yields)]
        s.region.yields += [self.passed(region.yields[i], into) for i, into in flowing.items()]
        if index is None:
            self.claim_within(slots)
        self.slots = outer
        return slots

    def branch(self, op: If) -> None:
        s, flowing, sides = self.s, self.flowing(op.results), []
        if op.condition in self.loose:
            self.loose.add(holds := s.op(bool, BOOL, s.read(op.condition)))
            self.witness(holds)
        self.branches += 1
        for side in (op.then, op.orelse):
            with s.inside() as region:
                self.region(side, flowing, None, lambda: None)
            sides.append(region)
        self.branches -= 1
        self.add(If([*op.results], s.read(op.condition), sides[0], sides[1], op.at), flowing)

    def add(self, op: If | Loop, flowing: dict[int, Value]) -> None:
        """It also gives the nodes of its active results."""
        active = [op.results[i] for i in flowing]
        op.results += (numbers := [*map(self.received, active)])
        self.s.add(op)
        self.take_in(active, numbers)

    def loop(self, op: Loop) -> None:
        s, flowing = self.s, self.flowing(op.carried)
        guards = [] if op.guard is None else [op.guard]
        self.witness(*(op.inits[i] for i in guards), *([op.source] if op.source else ()))
        self.shorten(free_values([replace(op, inits=[])]), _MOST_INTO_LOOPS)
        inits = [*map(s.read, op.inits), *(self.passed(op.inits[i], flowing[i]) for i in flowing)]
        source: Any = op.source and s.read(op.source)
        is_flat = all(isinstance(inner, Call) for inner in op.body.ops) and not guards
        before = len(self.expectations)
        with s.inside(Region([*op.body.params])) as body:
            body.params += (numbers := [*map(self.received, flowing.values())])
            index = None
            if is_flat and constant(source.items[2]) == 1:
                index = s.call(operator.sub, body.params[0], source.items[0], kind=INT)
            self.take_in([*flowing.values()], numbers)
            following = [op.body.yields[i] for i in guards]
            slots = self.region(op.body, flowing, index, lambda: self.witness(*following))
        if slots.columns:
            self.claim_columns(slots, s.minus(source.items[1], source.items[0]), body)
        # Choices are checked in order.
        is_free = op.unordered and len(self.expectations) == before
        self.add(Loop([*op.results], source, inits, body, op.guard, op.at, is_free), flowing)

    # Calls

    def call(self, op: Call) -> None:
        s, subject = self.s, op.args[0] if op.args else None
        if effects.written(op):
            self.loads = {}
        if op.function is operator.getitem and subject in self.nodes:
            self.load(op)
            return
        s.copy(op)
        if op.function is require and subject not in self.loose:
            self.settled.add(s.region.ops[-1])
        elif op.function is access.allocate and op.result in self.facts.active:
            self.cleared(self.nodes_for(op.result), s.read(op.args[1]))
        elif op.function is getattr and subject in self.nodes:
            self.nodes[op.result] = self.nodes[subject]
        elif effects.written(op) and subject in self.nodes:
            self.store(op)
        elif not self.useful.isdisjoint(op.results):
            self.shorten(op.args, _MOST_SLOPES[s.order])
            s.differentiate(op, s.order)

    def untraced(self) -> None:
        """A loop form may leave large operands to the library, in a branch that is never taken."""
        if not self.branches:
            raise Declined("a call that has no machine code is not traced")
        self.s.do(require, False, effect=Effect.RAISES)

    def load(self, op: Call) -> None:
        s, nodes, index = self.s, self.nodes[op.args[0]], self.s.read(op.args[1])
        if (key := (nodes, operand_key(index))) in self.loads:
            s.renamed[op.result], s.jets[op.result] = self.loads[key], s.jets[self.loads[key]]
            return
        self.witness(op.args[1])
        s.copy(op)
        self.loads[key] = op.result
        s.jets[op.result] = s.of_node(self.peek(nodes, index), is_complex(op.result.type))

    def store(self, op: Call) -> None:
        s, (buffer, index, value, *_) = self.s, op.args
        if op.function not in access.ELEMENT_WRITES:  # a step, or a transform
            flowing = effects.differentiable_operands(op)
            if self.facts.is_active(*flowing):
                self.untraced()
            return
        self.witness(index)
        nodes, index = self.nodes[buffer], s.read(index)
        if op.function is not access.accumulate:
            s.do(Buffer.write, nodes, index, self.node_of(value, is_complex(buffer.type)))
        elif value in s.jets:
            first = {self.peek(nodes, index): UNIT, **s.jets[value].first}
            s.do(Buffer.write, nodes, index, self.new_node(Jet(first, s.jets[value].second), False))
