"""Takes a function out of SSA: decides which values are nested expressions, and names the rest.

Values that flow into one another share a variable wherever their lives do not overlap, so most
results of branches and loops need no copy.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Iterator

from adcompiler.backends.spelling import is_name
from adcompiler.ir.nodes import (
    Call,
    Effect,
    Function,
    If,
    Loop,
    Operand,
    Region,
    Value,
    definitions,
    operands,
    regions,
    uses,
    values_in,
)

_LARGEST_EXPRESSION = 14


def nested_calls(function: Function) -> dict[Value, Call]:
    """The nameless values that are written inside the one statement that uses them."""
    counts = collections.Counter([*uses(function.body.ops), *values_in(function.body.yields)])
    nested: dict[Value, Call] = {}

    def visit(region: Region) -> None:
        waiting: dict[Value, tuple[Call, int]] = {}

        def consume(items: Iterable[Operand], statement: int | None) -> int:
            size = 1
            for value in values_in(items):
                call, inner = waiting.pop(value, (None, 0))
                fits = size + inner <= _LARGEST_EXPRESSION
                if call and fits and statement in (None, call.at.statement):
                    nested[value], size = call, size + inner
            return size

        for op in region.ops:
            size = consume(operands(op), op.at.statement)
            if not isinstance(op, Call) or op.effect is Effect.WRITES:
                waiting.clear()
            elif op.results and not op.unpack and counts[op.result] == 1 and not op.result.name:
                waiting[op.result] = op, size
            for inner in regions(op):
                visit(inner)
        consume(region.yields, None)

    visit(function.body)
    return nested


class Allocation:
    """Gives each value that is not nested a variable."""

    def __init__(self, function: Function, nested: dict[Value, Call]) -> None:
        self.function, self.nested = function, nested
        self.conflicts: dict[Value, set[Value]] = collections.defaultdict(set)
        self.leader: dict[Value, Value] = {}
        self.copies: list[tuple[Value, Value]] = []
        self.same: list[tuple[Value, Value]] = []
        live = set(self.leaves(function.body.yields))
        self.scan(function.body, live)
        self.define(function.body.params, live)
        for a, b in self.same:
            self.merge(a, b)
        for a, b in self.copies:
            # A parameter's name would mislead on a variable that the user calls something else.
            renames = b in function.body.params and a.name not in (None, b.name)
            if not renames and self.find(b) not in self.conflicts[self.find(a)]:
                self.merge(a, b)

    def leaves(self, items: Iterable[Operand]) -> Iterator[Value]:
        for value in values_in(items):
            if value in self.nested:
                yield from self.leaves(operands(self.nested[value]))
            else:
                yield value

    def find(self, value: Value) -> Value:
        while value in self.leader:
            value = self.leader[value]
        return value

    def merge(self, a: Value, b: Value) -> None:
        a, b = self.find(a), self.find(b)
        if a is not b:
            self.leader[b] = a
            for other in self.conflicts.pop(b, ()):
                self.conflicts[other].discard(b)
                self.conflicts[other].add(a)
                self.conflicts[a].add(other)

    def define(self, values: list[Value], live: set[Value]) -> None:
        live.update(values)
        for value in values:
            self.conflicts[value] |= live - {value}
            for other in live - {value}:
                self.conflicts[other].add(value)
        live.difference_update(values)

    def copy(self, targets: list[Value], sources: list[Operand], live: set[Value]) -> None:
        self.define(targets, live)
        live.update(self.leaves(sources))
        for target, source in zip(targets, sources, strict=True):
            if isinstance(source, Value) and source not in self.nested:
                self.copies.append((target, source))

    def outer_uses(self, region: Region) -> set[Value]:
        inside = {*region.params, *definitions(region.ops)}
        return {*uses(region.ops), *values_in(region.yields)} - inside

    def scan(self, region: Region, live: set[Value]) -> None:
        """Turn the values live after `region`'s operations into those live before them."""
        for op in reversed(region.ops):
            if isinstance(op, Call):
                if not (op.results and op.result in self.nested):
                    self.define(op.results, live)
                    live.update(self.leaves(operands(op)))
            elif isinstance(op, If):
                sides = [set(live), set(live)]
                for side, inner in zip(sides, regions(op), strict=True):
                    self.copy(op.results, inner.yields, side)
                    self.scan(inner, side)
                live.clear()
                live.update(*sides, self.leaves([op.condition]))
            elif isinstance(op, Loop):
                self.same += zip(op.carried, op.results, strict=True)
                live.difference_update(op.results)
                live |= self.outer_uses(op.body)
                inside = set(live)
                self.copy(op.carried, op.body.yields, inside)
                self.scan(op.body, inside)
                self.define(op.body.params, inside)
                live.update(self.leaves([op.source] if op.source else []))
                self.copy(op.carried, op.inits, live)
            else:
                live.update(*map(self.outer_uses, regions(op)))
                for inner in regions(op):
                    self.scan(inner, inside := set(live))
                    self.define(inner.params, inside)

    def names(self, reserved: Iterable[str], reuse: bool) -> dict[Value, str]:
        """A name for each value. With `reuse`, variables that never meet may share theirs."""
        body = self.function.body
        values = [v for v in (*body.params, *definitions(body.ops)) if v not in self.nested]
        hints: dict[Value, str] = {}
        for value in values:
            if is_name(value.name):
                hints.setdefault(self.find(value), str(value.name))
        holders: dict[str, set[Value] | None] = dict.fromkeys(reserved)
        counters: dict[str, Iterator[int]] = collections.defaultdict(lambda: itertools.count(2))
        counters["t"] = itertools.count(1)
        chosen: dict[Value, str] = {}
        for group in dict.fromkeys(map(self.find, values)):
            name = hints.get(group)
            while name is None or not self._is_free(name, group, holders, reuse):
                stem = hints.get(group)
                name = f"{stem}_{next(counters[stem])}" if stem else f"t{next(counters['t'])}"
            chosen[group] = name
            holders[name] = (holders.get(name) or set()) | {group}
        return {value: chosen[self.find(value)] for value in values}

    def _is_free(
        self, name: str, group: Value, holders: dict[str, set[Value] | None], reuse: bool
    ) -> bool:
        if name not in holders:
            return True
        others = holders[name]
        return reuse and others is not None and others.isdisjoint(self.conflicts[group])
