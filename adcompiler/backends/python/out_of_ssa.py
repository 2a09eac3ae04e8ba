"""Takes a function out of SSA: decides which values are nested expressions, and names the rest.

Values that flow into one another share a variable wherever their lives do not overlap, so most
results of branches and loops need no copy.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator

from adcompiler.backends.python.spelling import is_name
from adcompiler.ir.nodes import (
    Call,
    Effect,
    Function,
    If,
    Loop,
    Operand,
    Origin,
    Region,
    Value,
    definitions,
    operands,
    regions,
    uses,
    values_in,
)

_LARGEST_EXPRESSION = 14
Group = tuple[int, int]  # some values, and those that are live where one of them is defined


def nested_calls(function: Function) -> dict[Value, Call]:
    """The nameless values that are written inside the one statement that uses them."""
    counts = collections.Counter([*uses(function.body.ops), *values_in(function.body.yields)])
    nested: dict[Value, Call] = {}

    def visit(region: Region) -> None:
        waiting: dict[Value, tuple[Call, int]] = {}

        def consume(items: Iterable[Operand], at: Origin | None) -> int:
            size = 1
            for value in values_in(items):
                call, inner = waiting.pop(value, (None, 0))
                fits = size + inner <= _LARGEST_EXPRESSION
                if call and fits and _may_move(call.at, at):
                    nested[value], size = call, size + inner
            return size

        for op in region.ops:
            size = consume(operands(op), op.at)
            if not isinstance(op, Call) or op.effect is Effect.WRITES:
                waiting.clear()
            elif op.results and not op.unpack and counts[op.result] == 1 and not op.result.name:
                waiting[op.result] = op, size
            for inner in regions(op):
                visit(inner)
        consume(region.yields, None)

    visit(function.body)
    return nested


def _may_move(origin: Origin, into: Origin | None) -> bool:
    """Whether a call may be written inside another operation, or else as a region's result."""
    if into is None:
        return not origin.ignored
    return (origin.statement, origin.ignored) == (into.statement, into.ignored)


class Allocation:
    """Gives each value that is not nested a variable."""

    def __init__(self, function: Function, nested: dict[Value, Call]) -> None:
        self.function, self.nested = function, nested
        # Sets of values are masks, since a long function has thousands that are live at once.
        self.bits: dict[Value, int] = collections.defaultdict(lambda: 1 << len(self.bits))
        self.members: dict[Value, int] = {}
        self.live_beside: dict[Value, int] = collections.defaultdict(int)  # where it is defined
        self.leader: dict[Value, Value] = {}
        self.copies: list[tuple[Value, Value]] = []
        self.same: list[tuple[Value, Value]] = []
        body = function.body
        self.define(body.params, self.scan(body, self.leaves(body.yields)))
        for a, b in self.same:
            self.merge(a, b)
        for a, b in self.copies:
            # A parameter's name would mislead on a variable that the user calls something else.
            renames = b in function.body.params and a.name not in (None, b.name)
            if not renames and not _conflict(self.group(a), self.group(b)):
                self.merge(a, b)

    def mask(self, values: Iterable[Value]) -> int:
        return functools.reduce(operator.or_, (self.bits[value] for value in values), 0)

    def leaves(self, items: Iterable[Operand]) -> int:
        found = 0
        for value in values_in(items):
            inner = self.nested.get(value)
            found |= self.leaves(operands(inner)) if inner else self.bits[value]
        return found

    def find(self, value: Value) -> Value:
        while value in self.leader:
            value = self.leader[value]
        return value

    def group(self, value: Value) -> Group:
        leader = self.find(value)
        return self.members.get(leader) or self.bits[leader], self.live_beside[leader]

    def merge(self, a: Value, b: Value) -> None:
        a, b = self.find(a), self.find(b)
        if a is not b:
            if self.group(a)[0].bit_count() < self.group(b)[0].bit_count():
                a, b = b, a
            self.members[a], self.live_beside[a] = _union(self.group(a), self.group(b))
            self.leader[b] = a

    def define(self, values: list[Value], live: int) -> int:
        defined = self.mask(values)
        for value in values:
            self.live_beside[value] |= live | defined
        return live & ~defined

    def copy(self, targets: list[Value], sources: list[Operand], live: int) -> int:
        for target, source in zip(targets, sources, strict=True):
            if isinstance(source, Value) and source not in self.nested:
                self.copies.append((target, source))
        return self.define(targets, live) | self.leaves(sources)

    def outer_uses(self, region: Region) -> int:
        inside = {*region.params, *definitions(region.ops)}
        return self.mask({*uses(region.ops), *values_in(region.yields)} - inside)

    def scan(self, region: Region, live: int) -> int:
        """The values live before `region`'s operations, given those live after them."""
        for op in reversed(region.ops):
            if isinstance(op, Call):
                if not (op.results and op.result in self.nested):
                    live = self.define(op.results, live) | self.leaves(operands(op))
            elif isinstance(op, If):
                after, live = live, self.leaves([op.condition])
                for inner in regions(op):
                    live |= self.scan(inner, self.copy(op.results, inner.yields, after))
            elif isinstance(op, Loop):
                self.same += zip(op.carried, op.results, strict=True)
                live = live & ~self.mask(op.results) | self.outer_uses(op.body)
                inside = self.scan(op.body, self.copy(op.carried, op.body.yields, live))
                self.define(op.body.params, inside)
                live |= self.leaves([op.source] if op.source else [])
                live = self.copy(op.carried, op.inits, live)
            else:
                for inner in regions(op):
                    live |= self.outer_uses(inner)
                for inner in regions(op):
                    self.define(inner.params, self.scan(inner, live))
        return live

    def names(self, reserved: Iterable[str]) -> dict[Value, str]:
        """A name for each value. Variables that never meet may share theirs."""
        body = self.function.body
        values = [v for v in (*body.params, *definitions(body.ops)) if v not in self.nested]
        hints: dict[Value, str] = {}
        for value in values:
            if is_name(value.name):
                hints.setdefault(self.find(value), str(value.name))
        holders: dict[str, Group | None] = dict.fromkeys(reserved)
        counters: dict[str, Iterator[int]] = collections.defaultdict(lambda: itertools.count(2))
        counters["t"] = itertools.count(1)
        chosen: dict[Value, str] = {}
        for group in dict.fromkeys(map(self.find, values)):
            name = hints.get(group)
            while name is None or not self._is_free(name, group, holders):
                stem = hints.get(group)
                name = f"{stem}_{next(counters[stem])}" if stem else f"t{next(counters['t'])}"
            chosen[group] = name
            holders[name] = _union(holders.get(name) or (0, 0), self.group(group))
        return {value: chosen[self.find(value)] for value in values}

    def _is_free(self, name: str, group: Value, holders: dict[str, Group | None]) -> bool:
        if name not in holders:
            return True
        others = holders[name]
        return others is not None and not _conflict(others, self.group(group))


def _union(a: Group, b: Group) -> Group:
    return a[0] | b[0], a[1] | b[1]


def _conflict(a: Group, b: Group) -> bool:
    return bool(a[0] & b[1] or b[0] & a[1])
