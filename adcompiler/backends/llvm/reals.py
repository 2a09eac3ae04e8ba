"""Floats that write LLVM instructions as they are computed with."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from adcompiler.backends.llvm.assembly import Assembly, literal


class Real:
    """A float being computed. A sum takes in the `factors` of a product, and rounds once."""

    def __init__(self, out: Assembly, kind: str, value: str, factors: Sequence[str] = ()) -> None:
        self.out, self.kind, self.value, self.factors = out, kind, value, factors
        self.width = 64 if kind == "double" else 32
        self.info = np.finfo(f"float{self.width}")

    def let(self, text: str, factors: Sequence[str] = ()) -> Real:
        return Real(self.out, self.kind, self.out.let(text), factors)

    def like(self, other: Real | float) -> Real:
        is_real = isinstance(other, Real)
        return other if is_real else Real(self.out, self.kind, literal(other, self.kind))  # type: ignore[return-value]

    def __add__(self, other: Real | float) -> Real:
        a, b = (self, self.like(other)) if self.factors else (self.like(other), self)
        if not a.factors:
            return self.let(f"fadd {self.kind} {a.value}, {b.value}")
        total = self.out.intrinsic("fmuladd", self.kind, *a.factors, b.value)
        return Real(self.out, self.kind, total)

    def __neg__(self) -> Real:
        first = [self.out.let(f"fneg {self.kind} {factor}") for factor in self.factors[:1]]
        return self.let(f"fneg {self.kind} {self.value}", [*first, *self.factors[1:]])

    def __sub__(self, other: Real | float) -> Real:
        return self + -other

    def __mul__(self, other: Real | float) -> Real:
        factors = self.value, self.like(other).value
        return self.let(f"fmul {self.kind} {', '.join(factors)}", factors)

    def __truediv__(self, other: Real | float) -> Real:
        return self.let(f"fdiv {self.kind} {self.value}, {self.like(other).value}")

    def __abs__(self) -> Real:
        return Real(self.out, self.kind, self.out.intrinsic("fabs", self.kind, self.value))

    def test(self, comparison: str, other: Real | float) -> str:
        """False if either side is NaN."""
        name = {"<": "olt", ">": "ogt", "==": "oeq"}[comparison]
        return self.out.let(f"fcmp {name} {self.kind} {self.value}, {self.like(other).value}")

    def unless(self, condition: str, other: Real | float) -> Real:
        kind = self.kind
        return self.let(
            f"select i1 {condition}, {kind} {self.like(other).value}, {kind} {self.value}"
        )

    def clamped(self, low: float, high: float) -> Real:
        return self.unless(self.test("<", low), low).unless(self.test(">", high), high)

    def on_bits(self, name: str, a: str, b: str | int) -> str:
        return self.out.let(f"{name} i{self.width} {a}, {b}")

    @property
    def bits(self) -> str:
        return self.out.let(f"bitcast {self.kind} {self.value} to i{self.width}")

    def of_bits(self, bits: str) -> Real:
        return self.let(f"bitcast i{self.width} {bits} to {self.kind}")

    def flipped(self, bits: str) -> Real:
        """The opposite, where the top bit of `bits` is set."""
        sign = self.on_bits("and", bits, -(2 ** (self.width - 1)))
        return self.of_bits(self.on_bits("xor", self.bits, sign))

    def rounded(self) -> tuple[Real, str]:
        """The nearest whole number, also as an integer. AVX2 has no conversion for 64 bits."""
        shift = self.like(1.5 * 2.0**self.info.nmant)
        shifted = self + shift
        return shifted - shift, self.on_bits("sub", shifted.bits, shift.bits)

    def power_of_two(self, biased: str) -> Real:
        return self.of_bits(self.on_bits("shl", biased, self.info.nmant))

    def polynomial(self, coefficients: Sequence[float]) -> Real:
        """The even and the odd terms are summed apart, which halves the wait for the result."""
        square, halves = self * self, []
        for part in (coefficients[::2], coefficients[1::2]):
            total = self.like(part[-1])
            for coefficient in part[-2::-1]:
                total = total * square + coefficient
            halves.append(total)
        return halves[1] * self + halves[0]

    def fma(self, factor: Real | float, term: Real) -> Real:
        """Rounded once on every processor."""
        made = self.out.intrinsic("fma", self.kind, self.value, self.like(factor).value, term.value)
        return Real(self.out, self.kind, made)

    def in_double(self, function: Callable[[Real], Real]) -> Real:
        if self.width == 64:
            return function(self)
        wide = Real(self.out, "double", self.out.let(f"fpext float {self.value} to double"))
        return self.let(f"fptrunc double {function(wide).value} to float")
