"""Has typed IR follow each comparison that ends a loop, steers a search or tests a key.

An iteration that starts at its answer takes no step, and a bisection moves only by comparing. In
both, the result lacks the slope of what was found.
"""

from __future__ import annotations

import collections
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Region,
    Value,
    calls,
    map_regions,
    regions,
    values_in,
)
from adcompiler.ir.simplify import simplify
from adcompiler.ir.types import BOOL, Array, Scalar, is_complex, is_inexact
from adcompiler.ops import effects
from adcompiler.ops.record import named
from adcompiler.runtime import edges
from adcompiler.runtime.edges import EDGES, SEARCH, SMALL, START, ZONE, count_edges
from adcompiler.runtime.support import same_value
from adcompiler.structures.trees import stop_gradient
from adcompiler.typed.facts import Facts
from adcompiler.typed.specialise.calls import Specialiser
from adcompiler.typed.specialise.outside import World
from adcompiler.typed.specialise.state import Mode

# All that a bracket's next end is made by, and the most values that this takes.
_BRACKETING = {
    *named("add sub mul truediv neg pow getitem", operator), float, abs, same_value,
    *named("sqrt log exp", np, math), *named("where copy add subtract multiply divide absolute"),
}  # fmt: skip
_SIMPLEST = 60
_FEWEST_PASSES = 15  # of a loop that was written out


def with_comparisons_followed(function: Function, facts: Facts, is_whole: bool = False) -> Function:
    """The same function if it has no such comparison. One that `is_whole` will be one kernel."""
    facts = facts.in_either_mode()
    tests = [op for op in calls(function.body.ops) if _may_matter(op, facts)]
    chosen: dict[Op, list[tuple[str, Any, list[Operand]]]] = {
        op: [(ZONE, edges.is_same_key, [op.result, Const(op.function not in edges.UNEQUAL)])]
        for op in _of_keys(function, facts)
    }
    if not (tests or chosen):
        return function
    flow = _Flow(function, facts)
    copies = collections.Counter(op.at.location for op in tests)
    ending = flow.deciders(flow.guards)
    steering = {test for value in flow.choices for test in flow.steering(value)}
    for op in tests:
        if EDGES[op.function].tolerates:
            chosen[op] = [(START, edges.holds_at_once, [op.result])]
            continue
        value, other = sorted(op.args, key=facts.is_active, reverse=True)
        is_repeated = copies[op.at.location] >= _FEWEST_PASSES and not flow.loops[op]
        is_bound = isinstance(other.type, Scalar) and 0 < getattr(other, "value", SMALL) <= SMALL
        is_short_cut = isinstance(value.type, Scalar) and not flow.loops[op]
        if is_bound and is_inexact(other.type) and (op in ending or is_short_cut):
            chosen[op] = [(START, edges.is_met_at_once, [value, other])]
        if op in steering or (is_repeated and isinstance(value.type, Scalar)):
            chosen.setdefault(op, []).append((SEARCH, edges.closes_in, [value, other]))
    return _followed(function, chosen, flow, is_whole) if chosen else function


def _of_keys(function: Function, facts: Facts) -> Iterator[Call]:
    """The tests for equality of what a fine rounding has made of an active value."""
    keys = set[Value]()
    for op in calls(function.body.ops):
        edge, has_key = EDGES.get(op.function), not keys.isdisjoint(values_in(op.args))
        digits = getattr((*op.args[1:], *op.kwargs.values(), None)[0], "value", None)
        if has_key or (
            edge and edge.rounds and edges.is_fine(digits) and facts.is_active(*op.args)
        ):
            keys.update(
                value for value in (*op.results, *effects.written(op)) if is_inexact(value.type)
            )
        if has_key and edge and edge.equates and op.results:
            yield op


def _may_matter(op: Call, facts: Facts) -> bool:
    edge = EDGES.get(op.function)
    if edge is None or not op.results or not facts.is_active(*op.args):
        return False
    are_real = all(arg.type and not is_complex(arg.type) for arg in op.args)
    is_order = edge.orders and are_real and len(op.args) == 2
    return is_order or (edge.tolerates and isinstance(op.result.type, Scalar))


def _followed(function: Function, chosen: dict[Op, Any], flow: _Flow, is_whole: bool) -> Function:
    s = Specialiser(function.at, World(lambda _: False), Mode.COMPOSITION)

    copies = collections.Counter(op.at.location for op in chosen)

    def state_for(op: Op, kind: str) -> Value:
        zeros = Array(np.dtype(float), 1)
        place = kind, op.at.location
        return s.at_head(place, lambda: s.call(np.zeros, edges.STATE_SIZE, kind=zeros, name=kind))

    def visit(region: Region) -> Region:
        with s.inside(Region(region.params, [], region.yields)) as result:
            for op in region.ops:
                s.add(map_regions(op, visit))
                for kind, follow, given in chosen.get(op, ()):
                    s.at, args = op.at, [state_for(op, kind)]
                    # A call of Python would cut a kernel.
                    if is_whole or flow.loops[op] or copies[op.at.location] == 1:
                        s.evaluated, args = 0, args + [s.run(stop_gradient, x) for x in given]
                        hits = s.inline(Const(follow), args, {})
                    else:
                        hits = s.call(follow, *args, *given, kind=BOOL)
                    s.do(count_edges, kind, hits)
        return result

    body = visit(function.body)
    return simplify(replace(function, body=replace(body, ops=[*s.head.ops, *body.ops])))


def _is_truth(value: Value) -> bool:
    return value.type is not None and value.type.dtype.kind == "b"


class _Flow:
    """What each value is made from. `choices` are the floats that a condition picks in a loop."""

    def __init__(self, function: Function, facts: Facts) -> None:
        self.facts = facts
        self.sources: dict[Value, list[Operand]] = collections.defaultdict(list)
        self.makers: dict[Value, Op] = {}
        self.loops: dict[Op, tuple[Loop, ...]] = {}
        self.guards: list[Operand] = []
        self.choices: dict[Value, list[Operand]] = collections.defaultdict(list)
        self.stored: dict[Any, list[Operand]] = collections.defaultdict(list)  # by memory
        self._visit(function.body, (), ())

    def _visit(self, region: Region, loops: tuple[Loop, ...], under: tuple[Operand, ...]) -> None:
        for op in region.ops:
            self.loops[op] = loops
            self.makers.update(dict.fromkeys(op.results, op))
            if isinstance(op, Call):
                self._call(op, under)
            elif isinstance(op, If):
                for result, *sides in zip(
                    op.results, op.then.yields, op.orelse.yields, strict=True
                ):
                    self.sources[result] += [*sides, op.condition]
                    self.choices[result].append(op.condition)
                for side in regions(op):
                    self._visit(side, loops, (*under, op.condition))
            elif isinstance(op, Loop):
                flows = zip(op.results, op.carried, op.inits, op.body.yields, strict=True)
                for position, (result, param, init, following) in enumerate(flows):
                    self.sources[result].append(param)
                    self.sources[param] += [following, *[init] * _is_truth(param)]
                    self.guards += [param] * (position == op.guard)
                self._visit(op.body, (*loops, op), ())

    def _call(self, op: Call, under: tuple[Operand, ...]) -> None:
        for result in op.results:
            self.sources[result] += op.args
        if op.function is np.where and op.results:
            self.choices[op.result].append(op.args[0])
        for target in effects.written(op) if self.loops[op] else ():
            self.stored[self.facts.storage[target]].append(op.args[-1])
            self.choices[target] += [*under, *op.args[1:-1]]

    def _reached(self, starts: Iterable[Operand], passes: Callable[[Value], Any]) -> set[Value]:
        reached, pending = set[Value](), list(values_in(starts))
        while pending:
            if (value := pending.pop()) not in reached and passes(value):
                reached.add(value)
                stored = self.stored.get(self.facts.storage.get(value), ())
                pending += values_in([*self.sources.get(value, ()), *stored])
        return reached

    def deciders(self, conditions: Iterable[Operand]) -> set[Op]:
        """The operations that make these truth values."""
        return {self.makers[v] for v in self._reached(conditions, _is_truth) if v in self.makers}

    def steering(self, value: Value) -> list[Op]:
        """The comparisons that choose `value`, if it is a bracket's end that they depend on."""
        if not is_inexact(value.type):
            return []
        deciders = self.deciders(self.choices[value])
        tests = [op for op in deciders if isinstance(op, Call) and _may_matter(op, self.facts)]
        return [op for op in tests if self.loops[op] and self._is_bracket(value, op)]

    def _is_bracket(self, value: Value, test: Call) -> bool:
        """Whether a loop makes `value` by little more than sums, and `test` depends on it."""
        outermost, budget = self.loops[test][0], iter(range(_SIMPLEST))
        is_simple = True

        def passes(source: Value) -> bool:
            nonlocal is_simple
            if not is_simple or not is_inexact(source.type):
                return False
            maker, memory = self.makers.get(source), self.facts.storage.get(source)
            if maker is not None and outermost not in self.loops[maker]:
                return memory in self.stored  # what the loop only reads is as good as a constant
            if isinstance(maker, Call):
                is_slice = effects.viewed(maker) is not None
                is_simple = maker.function in _BRACKETING and not is_slice
            is_simple &= next(budget, None) is not None
            return is_simple

        made_from = self._reached([value], passes)
        if not is_simple or made_from == {value}:
            return False
        return value in self._reached(test.args, lambda source: is_inexact(source.type))
