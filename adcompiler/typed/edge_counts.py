"""Takes a forward pass, and returns it with a count beside each operation that has an edge."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.builder import Builder
from adcompiler.ir.nodes import Call, Const, Function, If, Op, Operand, Region, Value, map_regions
from adcompiler.ir.simplify import remove_dead_code
from adcompiler.ir.types import BOOL, Array, Scalar, is_complex, is_inexact, is_on_device
from adcompiler.runtime.edges import (
    EDGES,
    RESULT,
    SMALL,
    TIE,
    ZONE,
    Edge,
    count_edges,
    under_bound,
)
from adcompiler.runtime.speculation import require
from adcompiler.typed.facts import Facts


def with_edges_counted(forward: Function, facts: Facts) -> Function:
    facts = facts.in_either_mode()

    def visit(region: Region) -> Region:
        out = _Counter(forward, facts)
        for op in region.ops:
            out.at = op.at
            out.operation(map_regions(op, visit))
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
    def __init__(self, function: Function, facts: Facts) -> None:
        super().__init__(function.at)
        self.is_active = facts.is_active

    def operation(self, op: Op) -> None:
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
            if (edge := EDGES.get(op.function)) and op.results and self.is_active(*op.args):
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
        self.tie(value, other)
        if not edge.has_bounds or self.is_active(other) or not is_inexact(other.type):
            return
        if isinstance(other, Const):
            if 0 < abs(other.value) <= SMALL:
                self.do(count_edges, ZONE, self.test(operator.eq, value, Const(0)))
        elif isinstance(value.type, Array) or isinstance(other.type, Array):
            self.do(count_edges, ZONE, self.call(under_bound, value, other))
        elif not is_complex(other.type):
            assert other.type is not None
            size = self.call(np.fabs, other, kind=Scalar(other.type.dtype))
            tests = (operator.le, size, Const(SMALL)), (operator.ne, other, Const(0))
            is_small = self.test(operator.and_, *(self.test(*test) for test in tests))
            is_zero = self.test(operator.eq, value, Const(0))
            self.do(count_edges, ZONE, self.test(operator.and_, is_zero, is_small))
