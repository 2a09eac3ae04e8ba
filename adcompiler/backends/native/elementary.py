"""Elementary functions as LLVM instructions without branches or calls, so that loops vectorise.

Each is within a few units in the last place, and gives NumPy's infinities and NaN.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

# Constants as sums of parts, short enough that their product with a quotient is exact.
_LOG_2 = {64: (0.6931471803691238, 1.9082149292705877e-10), 32: (0.693359375, -2.12194440e-4)}
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)
LARGEST_ANGLE = 1e6


class Real:
    """A number being computed. Its operations may be contracted, but never reassociated."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.width = 64 if value.type == ir.DoubleType() else 32
        self.info = np.finfo(f"float{self.width}")

    def like(self, other: Real | float) -> Real:
        if isinstance(other, Real):
            return other
        return Real(self.builder, ir.Constant(self.value.type, float(other)))

    def _binary(self, name: str, other: Real | float) -> Real:
        emit = getattr(self.builder, name)
        return Real(self.builder, emit(self.value, self.like(other).value, flags=("contract",)))

    def __add__(self, other: Real | float) -> Real:
        return self._binary("fadd", other)

    def __sub__(self, other: Real | float) -> Real:
        return self._binary("fsub", other)

    def __mul__(self, other: Real | float) -> Real:
        return self._binary("fmul", other)

    def __truediv__(self, other: Real | float) -> Real:
        return self._binary("fdiv", other)

    def __abs__(self) -> Real:
        return self.of_bits(self.builder.and_(self.bits, self.integer(2 ** (self.width - 1) - 1)))

    def test(self, comparison: str, other: Real | float) -> Any:
        """False if either side is NaN."""
        return self.builder.fcmp_ordered(comparison, self.value, self.like(other).value)

    def unless(self, condition: Any, other: Real | float) -> Real:
        chosen = self.builder.select(condition, self.like(other).value, self.value)
        return Real(self.builder, chosen)

    def clamped(self, low: float, high: float) -> Real:
        return self.unless(self.test("<", low), low).unless(self.test(">", high), high)

    def integer(self, value: int) -> Any:
        return ir.Constant(ir.IntType(self.width), value)

    @property
    def bits(self) -> Any:
        return self.builder.bitcast(self.value, ir.IntType(self.width))

    def of_bits(self, bits: Any) -> Real:
        return Real(self.builder, self.builder.bitcast(bits, self.value.type))

    def flipped(self, bits: Any) -> Real:
        """The opposite, where the top bit of `bits` is set."""
        sign = self.builder.and_(bits, self.integer(-(2 ** (self.width - 1))))
        return self.of_bits(self.builder.xor(self.bits, sign))

    def rounded(self) -> tuple[Real, Any]:
        """The nearest whole number, also as an integer. AVX2 has no conversion for 64 bits."""
        shift = self.like(1.5 * 2.0**self.info.nmant)
        shifted = self + shift
        return shifted - shift, self.builder.sub(shifted.bits, shift.bits)

    def power_of_two(self, biased: Any) -> Real:
        return self.of_bits(self.builder.shl(biased, self.integer(self.info.nmant)))

    def polynomial(self, coefficients: Sequence[float]) -> Real:
        """The even and the odd terms are summed apart, which halves the wait for the result."""
        square, halves = self * self, []
        for part in (coefficients[::2], coefficients[1::2]):
            total = self.like(part[-1])
            for coefficient in part[-2::-1]:
                total = total * square + coefficient
            halves.append(total)
        return halves[1] * self + halves[0]


def _reduced(x: Real) -> tuple[Real, Any]:
    """`q` and `n` such that `exp(x) = (1 + q) * 2**n`."""
    whole, n = (x * (1 / math.log(2))).rounded()
    high, low = _LOG_2[x.width]
    r = x - whole * high - whole * low
    terms = [1 / math.factorial(k) for k in range(2, 14 if x.width == 64 else 8)]
    return r * r * r.polynomial(terms) + r, n


def exp(x: Real) -> Real:
    info, builder = x.info, x.builder
    q, n = _reduced(x.clamped(math.log(info.smallest_subnormal) - 1, math.log(info.max) + 1))
    # The power is applied in two halves, since it may itself overflow or be subnormal.
    both = builder.add(n, x.integer(2 * (info.maxexp - 1)))
    half = builder.lshr(both, x.integer(1))
    return (q + 1) * x.power_of_two(half) * x.power_of_two(builder.sub(both, half))


def expm1(x: Real) -> Real:
    q, n = _reduced(x.clamped(-50, math.log(x.info.max) + 0.1))
    half = x.power_of_two(x.builder.add(n, x.integer(x.info.maxexp - 2)))
    return ((half * q + (half - 0.5)) * 2).unless(abs(x).test("<", x.info.eps / 4), x)


def tanh(x: Real) -> Real:
    twice = abs(x) * 2
    q, n = _reduced(twice.unless(twice.test(">", 40), 40))
    power = x.power_of_two(x.builder.add(n, x.integer(x.info.maxexp - 1)))
    grown = power * q + (power - 1)
    return (grown / (grown + 2)).flipped(x.bits)


def log(x: Real) -> Real:
    info, builder = x.info, x.builder
    subnormal, root = x.test("<", float(info.tiny)), x.like(math.sqrt(0.5)).bits
    scaled = x.unless(subnormal, x * 2.0**info.nmant)
    # x is (1 + f) * 2**k, with 1 + f between the roots of a half and of two.
    bits = builder.add(scaled.bits, builder.sub(x.like(1).bits, root))
    f = x.of_bits(builder.add(builder.and_(bits, x.integer(2**info.nmant - 1)), root)) - 1
    exponent = builder.or_(builder.lshr(bits, x.integer(info.nmant)), x.like(2.0**info.nmant).bits)
    bias = x.like(2.0**info.nmant + info.maxexp - 1)
    k = x.of_bits(exponent) - bias.unless(subnormal, bias + info.nmant)
    s, half_square = f / (f + 2), f * f * 0.5
    terms = [2 / (2 * i + 1) for i in range(1, 11 if x.width == 64 else 5)]
    high, low = _LOG_2[x.width]
    y = s * (half_square + s * s * (s * s).polynomial(terms)) + k * low - half_square + f + k * high
    special = x.unless(x.test("<", 0), math.nan).unless(x.test("==", 0), -math.inf)
    return special.unless(_is_positive_and_finite(x), y)


def _is_positive_and_finite(x: Real) -> Any:
    return x.builder.and_(x.test(">", 0), x.test("<", math.inf))


def log1p(x: Real) -> Real:
    u = x + 1
    return log(u) + x.like(0).unless(_is_positive_and_finite(u), (x - (u - 1)) / u)


def logaddexp(a: Real, b: Real) -> Real:
    gap = abs(a - b).unless(a.test("==", b), 0)
    return a.unless(b.test(">", a), b) + log1p(exp(gap * -1))


def _sine(x: Real, quarters: int) -> Real:
    """The sine of `x` and so many quarter turns, for `x` up to LARGEST_ANGLE."""
    builder = x.builder
    if x.width == 32:
        wide = _sine(Real(builder, builder.fpext(x.value, ir.DoubleType())), quarters)
        return Real(builder, builder.fptrunc(wide.value, x.value.type))
    whole, n = (x * (2 / math.pi)).rounded()
    r, n = x, builder.add(n, x.integer(quarters))
    for part in _HALF_PI:
        r = r - whole * part
    square = r * r
    odd, even = (
        square.polynomial([(-1) ** k / math.factorial(2 * k + extra) for k in range(1, 9)])
        for extra in (1, 0)
    )
    is_cosine = builder.icmp_signed("<", builder.shl(n, x.integer(63)), x.integer(0))
    y = (r * square * odd + r).unless(is_cosine, square * even + 1)
    return y.flipped(builder.shl(n, x.integer(62)))


def sin(x: Real) -> Real:
    return _sine(x, 0)


def cos(x: Real) -> Real:
    return _sine(x, 1)
