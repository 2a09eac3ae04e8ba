"""Elementary functions as LLVM instructions without branches or calls, so that loops vectorise.

Each is within four units in the last place, and gives NumPy's infinities and NaN. Nothing in them
is left to the optimiser's choice, so one argument gives one result wherever they are inlined.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from adcompiler.backends.llvm.assembly import Assembly
from adcompiler.backends.llvm.reals import Real

# A sum of parts, short enough that their product with a quotient is exact.
_LOG_2 = {64: (0.6931471803691238, 1.9082149292705877e-10), 32: (0.693359375, -2.12194440e-4)}
# This has all the digits in each part, for products that are not rounded.
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
# `(1 + 2 * x) * exp(x * x) * erfc(x) - 1` in powers of `(x - 4) / (x + 4)`, for `x` from 0 to 27.3,
# as mpmath's `chebyfit` gives it.
_ERFC = (
    0.2329951186255525, -0.13962111684056253, 0.015379652102619584,
    0.06809705425469356, -0.10103906603629606, 0.09373283499831789,
    -0.0663303658123792, 0.037167515537983954, -0.016197734056285586,
    0.005031969973698179, -0.0007577732960297468, -0.00019925667239225933,
    0.0001506216953068026, -2.439928758861139e-05, -1.1222056567542861e-05,
    5.70988261845246e-06, 2.9383252186026087e-07, -8.256003068577494e-07,
    7.460780257001613e-08, 1.1014538107239169e-07, -1.7887124945071396e-08,
    -1.4098981967735139e-08, 1.8232502650683418e-09, 1.2495096223529886e-09,
)  # fmt: skip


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
    """The sine of a double and so many quarter turns, up to the loop IR's LARGEST_ANGLE."""
    whole, n = (x * (2 / math.pi)).rounded()
    r, n = x, x.on_bits("add", n, quarters)
    for part in _HALF_PI:
        r = whole.fma(-part, r)
    square = r * r
    odd, even = (
        square.polynomial([(-1) ** k / math.factorial(2 * k + extra) for k in range(1, 9)])
        for extra in (1, 0)
    )
    is_cosine = x.on_bits("icmp slt", x.on_bits("shl", n, 63), 0)
    y = (r * square * odd + r).unless(is_cosine, square * even + 1)
    return y.flipped(x.on_bits("shl", n, 62))


def sin(x: Real) -> Real:
    return x.in_double(lambda x: _sine(x, 0)).unless(x.test("==", 0), x)


def cos(x: Real) -> Real:
    return x.in_double(lambda x: _sine(x, 1))


# SciPy's


def expit(x: Real) -> Real:
    return x.like(1) / (exp(x * -1) + 1)


def log_expit(x: Real) -> Real:
    rest = log1p(exp(abs(x) * -1))
    return (-rest).unless(x.test("<", 0), x - rest)


def _times(a: Real, b: Real, logarithm: Real) -> Real:
    is_zero = a.out.let(f"and i1 {a.test('==', 0)}, {b.test('==', b)}")
    return (a * logarithm).unless(is_zero, 0)


def xlogy(a: Real, b: Real) -> Real:
    return _times(a, b, log(b))


def xlog1py(a: Real, b: Real) -> Real:
    return _times(a, b, log1p(b))


def _near_zero(x: Real, terms: int) -> Real:
    """Taylor's series for `erf`."""
    scale, square = 2 / math.sqrt(math.pi), x * x
    rest = [scale * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(1, terms)]
    return x * (square * square.polynomial(rest) + (scale - 1)) + x


def _tail(x: Real) -> Real:
    """`erfc(abs(x))`, which is zero from where SciPy's is."""
    size = abs(x).clamped(0, 27)
    square = size.fma(size, x.like(0))
    scaled = (((size - 4) / (size + 4)).polynomial(_ERFC) + 1) / (size * 2 + 1)
    exact = scaled * -size.fma(size, -square) + scaled
    return (exact * exp(-square)).unless(square.test(">", math.log(x.info.max)), 0)


def _erfc(x: Real) -> Real:
    tail = _tail(x)
    return tail.unless(x.test("<", 0), -tail + 2).unless(
        abs(x).test("<", 0.5), -_near_zero(x, 13) + 1
    )


def erfc(x: Real) -> Real:
    return x.in_double(_erfc)


def erf(x: Real) -> Real:
    return x.in_double(
        lambda x: (-_tail(x) + 1).flipped(x.bits).unless(abs(x).test("<", 1), _near_zero(x, 19))
    )


def ndtr(x: Real) -> Real:
    return x.in_double(lambda x: _erfc(x * -math.sqrt(0.5)) * 0.5)


_FUNCTIONS: dict[str, Callable[..., Real]] = {
    function.__name__: function
    for function in (
        *(exp, expm1, tanh, log, log1p, logaddexp, sin, cos),
        *(expit, log_expit, xlogy, xlog1py, erf, erfc, ndtr),
    )
}
