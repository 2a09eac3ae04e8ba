"""The `math` module. A partial that can leave `math`'s domain uses NumPy, which does not raise."""

import math
from typing import Any

import numpy as np

from adcompiler import (
    composition_rule,
    elementwise_rule,
    nondifferentiable,
    pullback_rule,
    stop_gradient,
)

from . import partials
from .helpers import Quotient, chain, holds_device, is_device, other_forms, to_device, typed_form
from .own import with_value
from .partials import ratio

LOG_2, LOG_10 = math.log(2), math.log(10)
ERF_SCALE = 2 / math.sqrt(math.pi)


def digamma(x: float) -> float:
    """The logarithmic derivative of the gamma function, away from its poles."""
    total = 0.0
    if x < 0:
        total = -math.pi / np.tan(math.pi * (x - np.rint(x)))
        x = 1 - x
    while x < 12:  # from there on, the asymptotic series is exact to rounding
        total -= 1 / x
        x = x + 1
    r = 1 / (x * x)
    tail = 1 / 240 - r * (1 / 132 - r * 691 / 32760)
    return total + np.log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * tail)))


elementwise_rule(math.sin, lambda y, x: math.cos(x))
elementwise_rule(math.cos, lambda y, x: -math.sin(x))
elementwise_rule(math.tan, partials.tan_slope)
elementwise_rule(math.asin, partials.arcsin_slope)
elementwise_rule(math.acos, partials.arccos_slope)
elementwise_rule(math.atan, partials.arctan_slope)
elementwise_rule(math.sinh, lambda y, x: np.cosh(x))
elementwise_rule(math.cosh, lambda y, x: np.sinh(x))
elementwise_rule(math.tanh, partials.tanh_slope)
elementwise_rule(math.asinh, lambda y, x: 1 / math.hypot(1.0, x))
elementwise_rule(math.acosh, partials.arccosh_slope)
elementwise_rule(math.atanh, partials.arctanh_slope)
elementwise_rule(math.degrees, lambda y, x: 180 / math.pi)
elementwise_rule(math.radians, lambda y, x: math.pi / 180)
elementwise_rule(math.atan2, partials.arctan2_opposite, partials.arctan2_adjacent)

elementwise_rule(math.exp, lambda y, x: y)
elementwise_rule(math.exp2, lambda y, x: LOG_2 * y)
elementwise_rule(math.expm1, lambda y, x: np.exp(x))
elementwise_rule(math.log, lambda y, x: Quotient(1, x))
elementwise_rule(math.log2, lambda y, x: Quotient(1 / LOG_2, x))
elementwise_rule(math.log10, lambda y, x: Quotient(1 / LOG_10, x))
elementwise_rule(math.log1p, lambda y, x: 1 / (1 + x))
elementwise_rule(math.sqrt, lambda y, x: 0.5 / y)
elementwise_rule(math.cbrt, lambda y, x: 1 / (3 * y * y))
elementwise_rule(math.pow, partials.power_base, partials.power_exponent)
elementwise_rule(math.hypot, lambda y, a, b: ratio(a, y), lambda y, a, b: ratio(b, y))

elementwise_rule(math.erf, lambda y, x: ERF_SCALE * math.exp(-x * x))
elementwise_rule(math.erfc, lambda y, x: -ERF_SCALE * math.exp(-x * x))
elementwise_rule(math.gamma, lambda y, x: Quotient(y, 1 / digamma(float(x))))
elementwise_rule(math.lgamma, lambda y, x: digamma(float(x)))

elementwise_rule(math.fabs, lambda y, x: np.sign(x))
elementwise_rule(math.copysign, partials.copysign_slope, None)
elementwise_rule(math.fmod, lambda y, a, b: 1, partials.minus_quotient)
elementwise_rule(math.remainder, lambda y, a, b: 1, partials.minus_quotient)
elementwise_rule(math.ldexp, partials.ldexp_slope, None)
elementwise_rule(math.nextafter, lambda y, x, towards: 1, None)

if hasattr(math, "fma"):
    elementwise_rule(math.fma, lambda y, a, b, c: b, lambda y, a, b, c: a, lambda y, a, b, c: 1)

nondifferentiable(math.floor, math.ceil, math.trunc, math.ulp)
nondifferentiable(math.isnan, math.isinf, math.isfinite, math.isclose)


@other_forms(math.log)
def _(x: Any, base: Any, /) -> Any:
    return math.log(x) / math.log(base)


@other_forms(math.hypot)
def _(*coordinates: Any) -> Any:
    length = 0.0
    for coordinate in coordinates:
        length = math.hypot(length, coordinate)
    return length


def _on_device(point: Any) -> Any:
    """Numbers reach the device one by one with no transfer, and a list of them does not."""
    return point if is_device(point) else np.stack([to_device(part) for part in point])


@pullback_rule(math.dist)
def _(p: Any, q: Any, /) -> Any:
    y = math.dist(p, q)
    if holds_device((p, q)):
        p, q = _on_device(p), _on_device(q)
    direction = ratio(np.subtract(p, q), y)
    return y, lambda dy: (chain(dy, direction), chain(-dy, direction))


@pullback_rule(math.frexp)
def _(x: Any, /) -> Any:
    y = math.frexp(x)
    return y, lambda dy: (np.ldexp(dy[0], -y[1]),)


@pullback_rule(math.modf)
def _(x: Any, /) -> Any:
    return math.modf(x), lambda dy: (dy[0],)


def exact_sum(terms: list[Any]) -> float:
    return math.fsum(terms)


@pullback_rule(exact_sum)
def _(terms: list[Any]) -> Any:
    return exact_sum(terms), lambda dy: ([dy] * len(terms),)


# These use up an iterator, so the library's own function cannot run as well.


@composition_rule(math.fsum, writes=True)
def _(seq: Any, /) -> Any:
    return exact_sum(list(seq))


def _sum_of_products(p: Any, q: Any, /) -> Any:
    p, q = list(p), list(q)
    y = vars(math)["sumprod"](*stop_gradient((p, q)))
    return with_value(y, sum([a * b for a, b in zip(p, q, strict=True)]))


if hasattr(math, "sumprod"):
    composition_rule(math.sumprod, writes=True)(_sum_of_products)


@typed_form(math.prod)
@composition_rule(math.prod, writes=True)
def _(iterable: Any, /, *, start: Any = 1) -> Any:
    product = start
    for factor in iterable:
        product = product * factor
    return product
