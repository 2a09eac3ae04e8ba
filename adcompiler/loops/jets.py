"""The chain rule on scalar IR, for the few numbers that a value was just computed from.

A jet has only the slopes that the operations can make other than zero, so the code for a pass of a
loop is what one would derive for it by hand.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    Effect,
    Op,
    Operand,
    Origin,
    Region,
    Value,
    map_call,
    map_operand,
    operand_key,
)
from adcompiler.ir.types import INT, Scalar, is_complex, is_inexact
from adcompiler.ops import effects
from adcompiler.ops.record import operation_of
from adcompiler.ops.scalars import Scalars, constant
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import Elementwise, find_rule
from adcompiler.runtime.support import Quotient, chain, same_value
from adcompiler.typed.specialise.calls import Specialiser
from adcompiler.typed.specialise.outside import World
from adcompiler.typed.specialise.state import Mode
from adcompiler.typed.specialise.values import Group

DOUBLE = Scalar(np.dtype(np.float64))
_COMPLEX = Scalar(np.dtype(np.complex128))
UNIT, _IMAGINARY = Const(np.float64(1)), Const(np.complex128(1j))


class Jet(NamedTuple):
    """Slopes by the number of each node that they are in, and curvatures by ordered pairs."""

    first: Mapping[Value, Operand]
    second: Mapping[tuple[Value, Value], Operand]


class _Slope(NamedTuple):
    """A partial derivative in `operand`: its `factors` in turn, whose product is `whole`."""

    operand: Value
    factors: list[Operand]
    whole: Operand


class Jets(Scalars):
    """With `careful`, zero cancels infinity. `exact` are the numbers that are rounded as written.

    `jets` go by the values of the original code, and `read` gives what stands for those.
    """

    def __init__(self, at: Origin, order: int, careful: bool) -> None:
        super().__init__(at, may_decline=False)
        self.order, self.careful = order, careful
        self.jets: ChainMap[Operand, Jet] = ChainMap()
        self.renamed: dict[Value, Operand] = {}
        self.exact: set[Value] = set()
        self.ranks: dict[Value, int] = {}
        self.rules = Specialiser(at, World(lambda _: False), Mode.COMPOSITION)

    @contextlib.contextmanager
    def inside(self, region: Region | None = None) -> Iterator[Region]:
        self.jets = self.jets.new_child()
        try:
            with super().inside(region) as entered:
                yield entered
        finally:
            self.jets = self.jets.parents

    def read(self, operand: Operand) -> Operand:
        return map_operand(operand, lambda value: self.renamed.get(value, value))

    def of_node(self, number: Value, is_pair: bool) -> Jet:
        """The imaginary part of a complex number is the node after its own, if it has one."""
        first: dict[Value, Operand] = {number: UNIT}
        if is_pair:
            following = self.op(operator.add, INT, number, self.op(np.minimum, INT, number, 1))
            first[following] = _IMAGINARY
        for node in first:
            self.ranks.setdefault(node, len(self.ranks))
        return Jet(first, {})

    def part(self, function: Any, jet: Jet) -> Jet:
        """The jet of a real or an imaginary part, or of a conjugate."""

        def of(terms: Mapping[Any, Operand]) -> dict[Any, Operand]:
            found = {key: self._part(function, t) for key, t in terms.items()}
            return {key: t for key, t in found.items() if t is not None}

        return Jet(of(jet.first), of(jet.second))

    def _part(self, function: Any, t: Operand) -> Operand | None:
        if not is_complex(t.type):
            return None if function is np.imag else t
        if isinstance(t, Const):
            part = function(t.value)
            return _number(_kind(Const(part)), part) if part else None
        return self.op(function, _COMPLEX if function is np.conj else DOUBLE, t)

    def copy(self, op: Call) -> None:
        """Add a call of the original code or of a rule, unless its number is at hand."""
        op = map_call(op, self.read)
        if op.function is same_value:
            op = replace(op, args=op.args[:1])
        if op.effect is Effect.NONE and op.results and operation_of(op.function).pointwise:
            assert op.result.type is not None
            key = op.function, op.result.type.dtype, *map(operand_key, op.args)
            if key in self.known:
                self.renamed[op.result] = self.known[key]
                return
            self.known[key] = op.result
        self.exact.update(op.results)
        self.add(op)

    def differentiate(self, op: Call, order: int) -> None:
        """Give its jet to the result of a call that has been copied."""
        flowing = [arg for arg in effects.differentiable_operands(op) if arg in self.jets]
        if not flowing or not any(is_inexact(result.type) for result in op.results):
            return
        record, rule = operation_of(op.function).pointwise, find_rule(op.function)
        if op.function is same_value or (record and record.instruction == "conj"):
            jet = self.jets[flowing[0]]
            self._give(op.result, jet if op.function is same_value else self.part(np.conj, jet))
            return
        if not (isinstance(rule, Elementwise) and effects.takes(rule, op.args, op.kwargs)):
            raise Declined(f"{dotted_name(op.function)} has no rule for numbers")
        steps, slopes = self._slopes(op, rule)
        first: dict[Value, Operand] = {}
        for slope in slopes:
            for node, t in self.jets[slope.operand].first.items():
                first[node] = self._sum(first.get(node), self._scaled(t, *slope.factors))
        self._give(op.result, Jet(first, {}))
        if order > 1:
            for step in _leading_to([slope.whole for slope in slopes], steps):
                self.differentiate(step, 1)
            self._give(op.result, Jet(first, self._curvatures(slopes)))

    def _give(self, result: Value, jet: Jet) -> None:
        jet = jet if is_complex(result.type) else self.part(np.real, jet)
        if jet.first:
            self.jets[result] = jet

    def _curvatures(self, slopes: list[_Slope]) -> dict[tuple[Value, Value], Operand]:
        """The sum is symmetric, though its terms are not, so one triangle of each is enough."""
        second: dict[tuple[Value, Value], Operand] = {}
        for slope in slopes:
            own = self.jets[slope.operand]
            for pair, h in own.second.items():
                second[pair] = self._sum(second.get(pair), self._scaled(h, *slope.factors))
            for b, bend in self.jets[slope.whole].first.items() if slope.whole in self.jets else ():
                for a, t in own.first.items():
                    if self.ranks[a] <= self.ranks[b]:
                        second[a, b] = self._sum(second.get((a, b)), self._scaled(t, bend))
        return second

    def _slopes(self, op: Call, rule: Elementwise) -> tuple[list[Call], list[_Slope]]:
        """The calls that compute the partials, which have been copied, and what they give."""
        s, slopes = self.rules, []
        s.at = op.at
        with s.inside() as region:
            values = [self._in_double(value) for value in (op.result, *op.args)]
            for arg, partial in zip(op.args, rule.partials, strict=True):
                if partial is None or not isinstance(arg, Value) or arg not in self.jets:
                    continue
                found = s.invoke(Const(partial), values, {})
                is_quotient = isinstance(found, Group) and found.kind is Quotient
                above, below = map(s.operand, found.items if is_quotient else (found, UNIT))
                if constant(below) == 1:
                    slopes.append(_Slope(arg, [above], above))
                    continue
                inverse = s.operand(s.run(np.divide, 1.0, below))
                whole = s.operand(s.run(chain, inverse, above))
                slopes.append(_Slope(arg, [inverse, above], whole))
        steps = list(map(self._as_step, region.ops))
        for step in steps:
            self.copy(step)
        return steps, slopes

    def _as_step(self, op: Op) -> Call:
        if not isinstance(op, Call) or op.unpack or not all(r.type for r in op.results):
            raise Declined("a rule does more than arithmetic on numbers")
        callee = Const(np.multiply) if op.function is chain and not self.careful else op.callee
        return replace(op, callee=callee, effect=Effect.NONE if op.results else op.effect)

    def _in_double(self, operand: Operand) -> Operand:
        kind = _kind(operand)
        if isinstance(operand, Const) or not is_inexact(operand.type) or operand.type == kind:
            return operand
        return self.rules.call(kind.dtype.type, operand, kind=kind)

    def _scaled(self, t: Operand, *factors: Operand) -> Operand:
        for factor in map(self.read, factors):
            assert factor.type is not None
            a, b, kind = constant(t), constant(factor), _kind(t, factor)
            if a is not None and b is not None:
                t = _number(kind, a.item() * np.asarray(b).item() if a and b else 0)
            elif b == 1:
                continue
            elif factor.type.dtype.kind == "b":
                t = self.select(factor, t, _number(kind, 0), kind)
            elif a == 1 and factor.type.dtype == kind.dtype:
                t = factor
            else:
                is_plain = not self.careful or 0 < abs(a or b or 0) < math.inf
                t = self.op(operator.mul if is_plain else chain, kind, t, factor)
        return t

    def _sum(self, a: Operand | None, b: Operand) -> Operand:
        if isinstance(a, Const) and isinstance(b, Const):
            return _number(_kind(a, b), a.value + b.value)
        return b if a is None else self.op(operator.add, _kind(a, b), a, b)


def _leading_to(results: list[Operand], steps: list[Call]) -> list[Call]:
    """Those from which a derivative flows. A call that stands beside its composition is none."""
    needed, found = set(results), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.results):
            needed.update(effects.differentiable_operands(step))
            found.append(step)
    return found[::-1]


def _kind(*operands: Operand) -> Scalar:
    return _COMPLEX if any(is_complex(operand.type) for operand in operands) else DOUBLE


def _number(kind: Scalar, value: complex) -> Const:
    """The units are known by their identity."""
    return UNIT if value == 1 else _IMAGINARY if value == 1j else Const(kind.dtype.type(value))
