"""Lengths and indices as polynomials, so that two can be compared however they were computed."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from adcompiler.ir.nodes import Call, Const, Op, Operand, Value, calls
from adcompiler.loops.instructions import WORD, Arithmetic
from adcompiler.ops.record import operation_of

Monomial = tuple[Value, ...]
_MOST_TERMS, _DEEPEST = 32, 60  # beyond which a value stands for itself


@dataclass(frozen=True)
class Polynomial:
    terms: frozenset[tuple[Monomial, int]]

    @staticmethod
    def of(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
        sums = collections.Counter[Monomial]()
        for monomial, factor in terms:
            sums[tuple(sorted(monomial, key=id))] += factor
        return Polynomial(frozenset(term for term in sums.items() if term[1]))

    def __add__(self, other: Polynomial) -> Polynomial:
        return self.of((*self.terms, *other.terms))

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        factors = [((), other)] if isinstance(other, int) else other.terms
        return self.of((a + b, m * n) for (a, m), (b, n) in itertools.product(self.terms, factors))

    @property
    def values(self) -> set[Value]:
        return {value for monomial, _ in self.terms for value in monomial}

    def split(self, index: Value) -> tuple[Polynomial, Polynomial]:
        """The `slope` and the `rest` of `slope * index + rest`. Only the slope may hold `index`."""
        slope = self.of(
            ((*m[: m.index(index)], *m[m.index(index) + 1 :]), n)
            for m, n in self.terms
            if index in m
        )
        return slope, self.of(term for term in self.terms if index not in term[0])


NOUGHT, UNIT = Polynomial.of([]), Polynomial.of([((), 1)])


class Polynomials:
    """Those of the integers that some operations make, in scalar IR or in the loop IR."""

    def __init__(self, ops: Iterable[Op]) -> None:
        self.made = {op.result: op for op in calls(ops) if len(op.results) == 1}
        self.known: dict[Value, Polynomial] = {}
        self.aliases: dict[Value, Operand] = {}
        self.equal: list[tuple[Operand, Operand]] = []

    def assume(self, pairs: Iterable[tuple[Operand, Operand]]) -> None:
        """From now on, just these pairs are known to be equal."""
        self.known, self.aliases, self.equal = {}, {}, []
        for a, b in pairs:
            for own, other in ((b, a), (a, b)):
                found = self(own)
                value = next(iter(found.values), None)
                if value and found == _alone(value) and value not in self(other).values:
                    self.known, self.aliases[value] = {}, other
                    break
            else:
                self.equal.append((a, b))

    def are_equal(self, a: Polynomial, b: Polynomial) -> bool:
        return a == b or any({a, b} == {self(x), self(y)} for x, y in self.equal)

    def __call__(self, operand: Operand, depth: int = 0) -> Polynomial:
        if isinstance(operand, Const):
            return UNIT * int(operand.value)
        assert isinstance(operand, Value)
        if operand not in self.known:
            found = self._expanded(operand, depth + 1) if depth < _DEEPEST else None
            is_short = found is not None and len(found.terms) <= _MOST_TERMS
            self.known[operand] = found if found and is_short else _alone(operand)
        return self.known[operand]

    def _expanded(self, value: Value, depth: int) -> Polynomial | None:
        if value in self.aliases:
            return self(self.aliases[value], depth)
        op = self.made.get(value)
        if op is None or (name := instruction_name(op)) not in ("add", "sub", "mul"):
            return None
        if not all(map(is_word, (value, *op.args))):
            return None
        a, b = (self(arg, depth) for arg in op.args)
        return a + b if name == "add" else a - b if name == "sub" else a * b


def instruction_name(op: Call) -> str | None:
    if isinstance(op.function, Arithmetic):
        return op.function.name
    record = operation_of(op.function).pointwise
    return record.instruction if record else None


def is_word(operand: Operand) -> bool:
    return operand.type is not None and operand.type.dtype == WORD.dtype and not operand.type.ndim


def _alone(value: Value) -> Polynomial:
    return Polynomial.of([((value,), 1)])
