"""What decides the path of scalar IR and the elements that it touches, and what no one needs."""

from __future__ import annotations

import collections
import operator
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np

from adcompiler.ir.builder import Builder
from adcompiler.ir.nodes import (
    Call,
    Effect,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Region,
    Value,
    calls,
    map_regions,
    operands,
    values_in,
    walk,
)
from adcompiler.ir.simplify import simplify
from adcompiler.ir.types import BOOL, Scalar, is_inexact
from adcompiler.ops import access, effects, exchange
from adcompiler.ops.record import operation_of
from adcompiler.runtime.edges import count_edges
from adcompiler.runtime.speculation import require
from adcompiler.typed.facts import Facts, Storage, analyse, passed_on

Item = Value | Storage  # an array stands for all the memory that it may share
_FROM_OUTSIDE = (exchange.call_step, exchange.call_method, exchange.draw)


class Dependence:
    """Which numbers and memory each is computed from, on a path that is taken as given."""

    def __init__(self, function: Function, facts: Facts) -> None:
        self.storage = facts.storage
        self.sources: dict[Item, list[Item]] = collections.defaultdict(list)
        self.users: dict[Item, list[Item]] = collections.defaultdict(list)
        self.foreign: list[Item] = []  # what steps and draws give
        for source, target in passed_on(function):
            self._link([source], [target])
        for op in calls(function.body.ops):
            if op.function is not access.allocate:
                self._link(op.args, [*op.results, *effects.written(op)])
            self.foreign += self.items(op.results if op.function in _FROM_OUTSIDE else ())

    def items(self, given: Iterable[Operand]) -> list[Item]:
        return [self.storage.get(value, value) for value in values_in(given)]

    def _link(self, sources: Iterable[Operand], targets: Iterable[Value]) -> None:
        before, after = self.items(sources), self.items(targets)
        for item in before:
            self.users[item] += after
        for item in after:
            self.sources[item] += before

    def following(self, given: Iterable[Operand]) -> set[Item]:
        """All that may change with these, or from one run to the next."""
        return _closure([*self.items(given), *self.foreign], self.users)

    def preceding(self, given: Iterable[Operand]) -> set[Item]:
        return _closure(self.items(given), self.sources)


def _closure(pending: list[Item], links: dict[Item, list[Item]]) -> set[Item]:
    reached: set[Item] = set()
    while pending:
        if (item := pending.pop()) not in reached:
            reached.add(item)
            pending += links[item]
    return reached


def controls(op: Op) -> list[Operand]:
    """What decides which side of a branch runs, or how many passes a loop makes."""
    if isinstance(op, If):
        return [op.condition]
    if not isinstance(op, Loop):
        return []
    guards = [] if op.guard is None else [op.inits[op.guard], op.body.yields[op.guard]]
    return [*guards, *([] if op.source is None else [op.source])]


class Steering:
    """Runs that agree in their lengths and in the `fixed` inputs differ only in what is `loose`.

    The `fixed` are among the `whole` inputs, which hold integers. The `others` are the rest but for
    lengths and strides, and `shapes` say where the results lie.
    """

    def __init__(
        self,
        function: Function,
        facts: Facts,
        whole: list[Value],
        others: list[Value],
        shapes: list[Operand],
    ) -> None:
        flow = Dependence(function, facts)
        by_others, deciding = flow.following(others), [*shapes, *_deciding(function, facts)]
        needed = flow.preceding(value for value in values_in(deciding) if value not in by_others)
        self.fixed = [value for value in whole if flow.items([value])[0] in needed]
        self.loose = flow.following([*others, *(v for v in whole if v not in self.fixed)])
        self.shapes = shapes


def _deciding(function: Function, facts: Facts) -> Iterator[Operand]:
    for op in walk(function.body.ops):
        yield from controls(op)
        is_access = isinstance(op, Call) and (effects.written(op) or effects.index_of(op))
        if isinstance(op, Call) and is_access and facts.is_active(op.args[0]):
            yield op.args[1]


def with_choices_flat(function: Function, facts: Facts) -> Function:
    """Take both sides of each branch on floats that only computes numbers, and choose after."""
    params = function.body.params
    loose = Dependence(function, facts).following(p for p in params if is_inexact(p.type))

    def visit(region: Region) -> Region:
        out = Builder(function.at)
        for op in region.ops:
            op, out.at = map_regions(op, visit), op.at
            if isinstance(op, If) and op.condition in loose and _only_computes(op):
                _flatten(out, op)
            else:
                out.add(op)
        return Region(region.params, out.region.ops, region.yields)

    return replace(function, body=visit(function.body))


def _only_computes(branch: If) -> bool:
    def is_harmless(op: Op) -> bool:
        if not isinstance(op, Call):
            return False
        record = operation_of(op.function).pointwise
        is_native = record and (record.ufunc or record.instruction or record.c or record.expansion)
        return bool(is_native) or op.function in (require, count_edges)

    are_numbers = all(isinstance(value.type, Scalar) for value in branch.results)
    return are_numbers and all(map(is_harmless, (*branch.then.ops, *branch.orelse.ops)))


def _flatten(out: Builder, op: If) -> None:
    holds = out.call(bool, op.condition, kind=BOOL)
    fails = out.call(operator.not_, holds, kind=BOOL)
    for side, runs, skips in ((op.then, holds, fails), (op.orelse, fails, holds)):
        for inner in calls(side.ops):
            if inner.function is require:
                either = out.call(np.logical_or, inner.args[0], skips, kind=BOOL)
                inner = replace(inner, args=(either,))
            elif inner.function is count_edges:
                both = out.call(np.logical_and, inner.args[1], runs, kind=BOOL)
                inner = replace(inner, args=(inner.args[0], both))
            out.add(inner)
    for result, *sides in zip(op.results, op.then.yields, op.orelse.yields, strict=True):
        out.call(np.where, holds, *sides)
        out.region.ops[-1].results[:] = [result]


def without_idle_work(
    function: Function, dropped: Collection[Op], kept: Collection[Value]
) -> Function:
    """Without the `dropped` calls, and the writes that nothing reads, but for those to `kept`."""

    def without(gone: Collection[Op]) -> Function:
        def visit(region: Region) -> Region:
            ops = [map_regions(op, visit) for op in region.ops if op not in gone]
            return Region(region.params, ops, region.yields)

        return simplify(replace(function, body=visit(function.body)))

    function = without(dropped)
    flow, roots = Dependence(function, analyse(function, ())), [*kept, *function.body.yields]
    writes: list[Call] = []
    for op in walk(function.body.ops):
        roots += controls(op)
        if isinstance(op, Call) and effects.written(op) and op.function in access.ELEMENT_WRITES:
            writes.append(op)
        elif isinstance(op, Call) and op.effect is not Effect.NONE:
            roots += operands(op)
    needed = flow.preceding(roots)
    return without({op for op in writes if flow.items(op.args[:1])[0] not in needed})
