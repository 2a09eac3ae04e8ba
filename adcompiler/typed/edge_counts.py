"""Takes a forward pass, and returns it with a count beside each operation that has an edge."""

from __future__ import annotations

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.builder import Builder
from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Op,
    Operand,
    Region,
    Value,
    calls,
    map_regions,
    marked,
)
from adcompiler.ir.simplify import remove_dead_code
from adcompiler.ir.types import BOOL, FLOAT, Array, Scalar, is_complex, is_inexact, is_on_device
from adcompiler.runtime.edges import (
    EDGES,
    RESULT,
    ROUNDING,
    SMALL,
    TIE,
    ZONE,
    Edge,
    count_edges,
    is_guard,
    is_guarded,
)
from adcompiler.runtime.speculation import require
from adcompiler.typed.facts import Facts, useful


def without_idle_ties(function: Function, facts: Facts) -> Function:
    """Mark each extreme that is only compared or shown, as the error of an iteration is.

    Near convergence it often ties by rounding, and that would have each call probed.
    """
    picking = [
        op
        for op in calls(function.body.ops)
        if op.results and (edge := EDGES.get(op.function)) and edge.picks
    ]
    needed = useful(function, facts) if picking else set()
    idle = {op for op in picking if op.result not in needed}
    return marked(function, idle, is_edgeless=True)


def with_edges_counted(forward: Function, facts: Facts) -> Function:
    facts = facts.in_either_mode()

    def visit(region: Region, is_flat: bool = False) -> Region:
        out = _Counter(forward, facts, is_flat)
        for op in region.ops:
            out.at = op.at
            out.operation(
                map_regions(op, functools.partial(visit, is_flat=getattr(op, "unordered", is_flat)))
            )
        # On the device, a count would cut a fused kernel in two.
        return Region(region.params, sorted(out.region.ops, key=_sums_on_device), region.yields)

    return remove_dead_code(replace(forward, body=visit(forward.body)))


def _sums_on_device(op: Op) -> bool:
    return isinstance(op, Call) and op.function is count_edges and is_on_device(op.args[1].type)


def _is_number(operand: Operand) -> bool:
    return isinstance(operand.type, (Scalar, Array))


def _is_whole(exponent: Operand) -> bool:
    if isinstance(exponent, Const):
        return not is_complex(exponent.type) and exponent.value % 1 == 0
    return not is_inexact(exponent.type)


class _Counter(Builder):
    def __init__(self, function: Function, facts: Facts, is_flat: bool) -> None:
        super().__init__(function.at)
        self.is_flat = is_flat  # whether a branch would keep the loop from being vectorised
        self.is_active = facts.is_active

    def operation(self, op: Op) -> None:
        if op.at.is_edgeless:
            self.region.ops += [op] * (getattr(op, "function", None) is not count_edges)
            return
        if isinstance(op, If) or (isinstance(op, Call) and op.function is require):
            condition = op.condition if isinstance(op, If) else op.args[0]
            if self.is_active(condition):
                self.tie(condition, Const(0))
        if not isinstance(op, Call):
            self.add(op)
        elif op.function is count_edges and len(op.args) > 2:
            # A lowering counts its own ties, and gives the value that they are of.
            self.region.ops += [replace(op, args=op.args[:2])] * self.is_active(op.args[2])
        else:
            self.add(op)
            edge = EDGES.get(op.function) if op.results else None
            if edge and self.is_active(*op.args):
                self.edges(op, edge)

    def edges(self, op: Call, edge: Edge) -> None:
        given, y = (*op.args, *op.kwargs.values()), op.result
        if edge.exponent is not None and _is_whole(given[edge.exponent]):
            return
        for position, other, number in edge.ties:
            if position == RESULT:
                self.tie(y, Const(number))
            elif other is None and position < len(given) and self.is_active(given[position]):
                self.tie(given[position], Const(number))
            elif other is not None and other < len(given):
                sides = sorted((given[position], given[other]), key=self.is_active, reverse=True)
                self.compared(edge, *sides)
        if edge.counter and self.is_active(given[0]) and isinstance(given[0].type, Array):
            self.do(count_edges, TIE, self.call(edge.counter, y, *op.args, kwargs=op.kwargs))
        if edge.tolerates and (isinstance(y.type, Array) or is_on_device(y.type)):
            self.do(count_edges, ZONE, self.test(operator.ne, y, Const(0)))

    def test(self, function: Any, a: Operand, b: Operand) -> Value:
        kinds = [kind for kind in (a.type, b.type) if isinstance(kind, Array)]
        if not kinds:
            return self.call(function, a, b, kind=BOOL)
        kind = Array(BOOL.dtype, max(kind.ndim for kind in kinds))
        return self.call(function, a, b, kind=replace(kind, device=any(map(is_on_device, kinds))))

    def tie(self, a: Operand, b: Operand) -> None:
        if a is not b and _is_number(a) and _is_number(b):
            self.do(count_edges, TIE, self.test(operator.eq, a, b))

    def compared(self, edge: Edge, value: Operand, other: Operand) -> None:
        if not (self.is_active(value) and _is_number(value) and _is_number(other)):
            return
        are_real = is_inexact(other.type) and not any(is_complex(x.type) for x in (value, other))
        may_guard = edge.has_bounds and are_real and not self.is_active(other)
        if may_guard and isinstance(other, Const):
            may_guard = np.isfinite(other.value) and is_guard(other.value)
        if may_guard and isinstance(value.type, Scalar) and isinstance(other.type, Scalar):
            self.against_bound(value, other)
            return
        self.tie(value, other)
        if may_guard:
            self.do(count_edges, ZONE, self.call(is_guarded, value, other))

    def number(self, function: Any, *args: Any) -> Value:
        return self.call(function, *args, kind=FLOAT)

    def against_bound(self, value: Operand, other: Operand) -> None:
        """Count a tie, and what `is_guarded` gives. Python's floats give no warning at infinity."""
        x, bound = self.number(float, value), self.number(float, other)
        whole = self.number(float, self.number(np.rint, bound))
        margin = self.number(abs, self.number(operator.sub, bound, whole))
        is_small = self.test(operator.le, margin, Const(SMALL))
        reach = self.number(operator.mul, self.number(operator.mul, margin, is_small), 2.0)
        with self.inside() as counts:
            self.tie(value, other)
            apart = self.number(abs, self.number(operator.sub, x, whole))
            rounding = self.number(operator.mul, ROUNDING, self.number(abs, whole))
            is_off = self.test(operator.and_, is_small, self.test(operator.gt, margin, Const(0)))
            is_at = self.test(operator.le, apart, rounding)
            self.do(count_edges, ZONE, self.test(operator.and_, is_off, is_at))
        # A bound of Python's is rounded to meet a narrower number.
        if self.is_flat or value.type.dtype != FLOAT.dtype:  # type: ignore[union-attr]
            self.region.ops += counts.ops
        else:
            gap = self.number(abs, self.number(operator.sub, x, bound))
            self.add(If([], self.test(operator.le, gap, reach), counts, Region(), self.at))
