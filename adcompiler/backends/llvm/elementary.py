"""Elementary functions as LLVM instructions without branches or calls, so that loops vectorise.

Each is within four units in the last place, and gives NumPy's infinities and NaN. Nothing in them
is left to the optimiser's choice, so one argument gives one result wherever they are inlined.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from adcompiler.backends.llvm.assembly import Assembly, literal

# A sum of parts, short enough that their product with a quotient is exact.
_LOG_2 = {64: (0.6931471803691238, 1.9082149292705877e-10), 32: (0.693359375, -2.12194440e-4)}
# This has all the digits in each part, for products that are not rounded.
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)


def call(out: Assembly, name: str, kind: str, args: Sequence[str], inlined: bool) -> str:
    symbol = f"@{name}.{kind}"
    if symbol not in out.module.parts:
        own, params = Assembly(out.module), ["%a", "%b"][: len(args)]
        result = _FUNCTIONS[name](*(Real(own, kind, param) for param in params))
        own.do(f"ret {kind} {result.value}")
        head = f"{kind} {symbol}({', '.join(f'{kind} {param}' for param in params)})"
        own.define(symbol, f"internal {head} nounwind memory(none)")
    given = ", ".join(f"{kind} {arg}" for arg in args)
    return out.let(f"call {kind} {symbol}({given})" + " alwaysinline" * inlined)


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


def _reduced(x: Real) -> tuple[Real, str]:
    """`q` and `n` such that `exp(x) = (1 + q) * 2**n`."""
    whole, n = (x * (1 / math.log(2))).rounded()
    high, low = _LOG_2[x.width]
    r = x - whole * high - whole * low
    terms = [1 / math.factorial(k) for k in range(2, 14 if x.width == 64 else 8)]
    return r * r * r.polynomial(terms) + r, n


def exp(x: Real) -> Real:
    info = x.info
    q, n = _reduced(x.clamped(math.log(info.smallest_subnormal) - 1, math.log(info.max) + 1))
    # The power is applied in two halves, since it may itself overflow or be subnormal.
    both = x.on_bits("add", n, 2 * (info.maxexp - 1))
    half = x.on_bits("lshr", both, 1)
    return (q + 1) * x.power_of_two(half) * x.power_of_two(x.on_bits("sub", both, half))


def expm1(x: Real) -> Real:
    q, n = _reduced(x.clamped(-50, math.log(x.info.max) + 0.1))
    half = x.power_of_two(x.on_bits("add", n, x.info.maxexp - 2))
    return ((half * q + (half - 0.5)) * 2).unless(abs(x).test("<", x.info.eps / 4), x)


def tanh(x: Real) -> Real:
    twice = abs(x) * 2
    q, n = _reduced(twice.unless(twice.test(">", 40), 40))
    power = x.power_of_two(x.on_bits("add", n, x.info.maxexp - 1))
    grown = power * q + (power - 1)
    return (grown / (grown + 2)).flipped(x.bits)


def log(x: Real) -> Real:
    info = x.info
    subnormal, root = x.test("<", float(info.tiny)), x.like(math.sqrt(0.5)).bits
    scaled = x.unless(subnormal, x * 2.0**info.nmant)
    # x is (1 + f) * 2**k, with 1 + f between the roots of a half and of two.
    bits = x.on_bits("add", scaled.bits, x.on_bits("sub", x.like(1).bits, root))
    f = x.of_bits(x.on_bits("add", x.on_bits("and", bits, 2**info.nmant - 1), root)) - 1
    exponent = x.on_bits("or", x.on_bits("lshr", bits, info.nmant), x.like(2.0**info.nmant).bits)
    bias = x.like(2.0**info.nmant + info.maxexp - 1)
    k = x.of_bits(exponent) - bias.unless(subnormal, bias + info.nmant)
    s, half_square = f / (f + 2), f * f * 0.5
    terms = [2 / (2 * i + 1) for i in range(1, 11 if x.width == 64 else 5)]
    high, low = _LOG_2[x.width]
    y = s * (half_square + s * s * (s * s).polynomial(terms)) + k * low - half_square + f + k * high
    special = x.unless(x.test("<", 0), math.nan).unless(x.test("==", 0), -math.inf)
    return special.unless(_is_positive_and_finite(x), y)


def _is_positive_and_finite(x: Real) -> str:
    return x.out.let(f"and i1 {x.test('>', 0)}, {x.test('<', math.inf)}")


def log1p(x: Real) -> Real:
    u = x + 1
    y = log(u) + x.like(0).unless(_is_positive_and_finite(u), (x - (u - 1)) / u)
    return y.unless(x.test("==", 0), x)


def logaddexp(a: Real, b: Real) -> Real:
    gap = abs(a - b).unless(a.test("==", b), 0)
    return a.unless(b.test(">", a), b) + log1p(exp(gap * -1))


def _sine(x: Real, quarters: int) -> Real:
    """The sine of `x` and so many quarter turns, for `x` up to the loop IR's LARGEST_ANGLE."""
    if x.width == 32:
        wide = Real(x.out, "double", x.out.let(f"fpext float {x.value} to double"))
        return x.let(f"fptrunc double {_sine(wide, quarters).value} to float")
    whole, n = (x * (2 / math.pi)).rounded()
    r, n = x, x.on_bits("add", n, quarters)
    for part in _HALF_PI:
        r = Real(
            x.out, x.kind, x.out.intrinsic("fma", x.kind, whole.value, x.like(-part).value, r.value)
        )
    square = r * r
    odd, even = (
        square.polynomial([(-1) ** k / math.factorial(2 * k + extra) for k in range(1, 9)])
        for extra in (1, 0)
    )
    is_cosine = x.on_bits("icmp slt", x.on_bits("shl", n, 63), 0)
    y = (r * square * odd + r).unless(is_cosine, square * even + 1)
    return y.flipped(x.on_bits("shl", n, 62))


def sin(x: Real) -> Real:
    return _sine(x, 0).unless(x.test("==", 0), x)


def cos(x: Real) -> Real:
    return _sine(x, 1)


_FUNCTIONS: dict[str, Callable[..., Real]] = {
    function.__name__: function for function in (exp, expm1, tanh, log, log1p, logaddexp, sin, cos)
}
