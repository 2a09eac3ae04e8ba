"""NumPy's ufuncs and other functions of each element. The operators' are in `operator.py`."""

import math
from typing import Any

import numpy as np

from adcompiler import composition_rule, elementwise_rule, pullback_rule

from .. import partials
from ..helpers import Quotient, chain, is_device, namespace, other_forms, unbroadcast
from ..partials import ratio, share_of_larger

LOG_2, LOG_10 = math.log(2), math.log(10)


def log_odds(a: Any, b: Any) -> Any:
    """`a - b` for logarithms of weights. Equal infinities are a tie."""
    return np.where(np.isinf(a) & (a == b), 0, a - b)


def sinc_slope(y: Any, x: Any) -> Any:
    # Near zero, the closed form cancels.
    t = math.pi * x
    s = t * t
    series = -math.pi * t / 3 * (1 - s / 10 * (1 - s / 28 * (1 - s / 54 * (1 - s / 88))))
    return np.where(np.abs(x) < 0.1, series, ratio(np.cos(t) - ratio(np.sin(t), t), x))


# The midpoint rule on a quarter turn, which is exact to rounding wherever `np.i0` is finite.
_COSINES = tuple(math.cos((k + 0.5) * math.pi / 128) for k in range(64))


def bessel_i1(x: Any) -> Any:
    """The derivative of `np.i0`, by a sum whose terms all have one sign."""
    if is_device(x):  # Bessel's integral, since the length of the series depends on the values
        return sum([np.sinh(c * x) * (c / len(_COSINES)) for c in _COSINES])
    term = total = x / 2
    k = 0
    while k < 2 or np.any(np.abs(term) > 1e-17 * np.abs(total)):
        k += 1
        term = term * (x * x / (4 * k * (k + 1)))
        total = total + term
    return total


elementwise_rule(np.sin, lambda y, x: np.cos(x))
elementwise_rule(np.cos, lambda y, x: -np.sin(x))
elementwise_rule(np.tan, partials.tan_slope)
elementwise_rule(np.arcsin, partials.arcsin_slope)
elementwise_rule(np.arccos, partials.arccos_slope)
elementwise_rule(np.arctan, partials.arctan_slope)
elementwise_rule(np.sinh, lambda y, x: np.cosh(x))
elementwise_rule(np.cosh, lambda y, x: np.sinh(x))
elementwise_rule(np.tanh, partials.tanh_slope)
elementwise_rule(np.arcsinh, partials.arcsinh_slope)
elementwise_rule(np.arccosh, partials.arccosh_slope)
elementwise_rule(np.arctanh, partials.arctanh_slope)
elementwise_rule(np.sinc, sinc_slope)
elementwise_rule(np.i0, lambda y, x: bessel_i1(x))
elementwise_rule(np.arctan2, partials.arctan2_opposite, partials.arctan2_adjacent)
for to_degrees in (np.degrees, np.rad2deg):
    elementwise_rule(to_degrees, lambda y, x: 180 / math.pi)
for to_radians in (np.radians, np.deg2rad):
    elementwise_rule(to_radians, lambda y, x: math.pi / 180)

elementwise_rule(np.exp, lambda y, x: y)
elementwise_rule(np.exp2, lambda y, x: LOG_2 * y)
elementwise_rule(np.expm1, lambda y, x: np.exp(x))
elementwise_rule(np.log, lambda y, x: Quotient(1, x))
elementwise_rule(np.log2, lambda y, x: Quotient(1 / LOG_2, x))
elementwise_rule(np.log10, lambda y, x: Quotient(1 / LOG_10, x))
elementwise_rule(np.log1p, lambda y, x: 1 / (1 + x))
elementwise_rule(np.sqrt, lambda y, x: 0.5 / y)
elementwise_rule(np.cbrt, lambda y, x: 1 / (3 * y * y))
elementwise_rule(np.square, lambda y, x: 2 * x)
elementwise_rule(np.reciprocal, lambda y, x: Quotient(-y, x))
elementwise_rule(np.hypot, lambda y, a, b: ratio(a, y), lambda y, a, b: ratio(b, y))
elementwise_rule(
    np.logaddexp,
    lambda y, a, b: 1 / (1 + np.exp(log_odds(b, a))),
    lambda y, a, b: 1 / (1 + np.exp(log_odds(a, b))),
)
elementwise_rule(
    np.logaddexp2,
    lambda y, a, b: 1 / (1 + np.exp2(log_odds(b, a))),
    lambda y, a, b: 1 / (1 + np.exp2(log_odds(a, b))),
)

elementwise_rule(np.fabs, lambda y, x: np.sign(x))
elementwise_rule(np.copysign, partials.copysign_slope, None)
elementwise_rule(np.fmod, lambda y, a, b: 1, partials.minus_quotient)
elementwise_rule(np.heaviside, None, lambda y, x, at_zero: x == 0)
elementwise_rule(np.ldexp, partials.ldexp_slope, None)
elementwise_rule(np.nextafter, lambda y, x, towards: 1, None)
elementwise_rule(np.where, None, lambda y, c, a, b: c != 0, lambda y, c, a, b: c == 0)
elementwise_rule(
    np.maximum, lambda y, a, b: share_of_larger(a, b), lambda y, a, b: share_of_larger(b, a)
)
elementwise_rule(
    np.minimum, lambda y, a, b: share_of_larger(b, a), lambda y, a, b: share_of_larger(a, b)
)
for extreme in (np.fmax, np.fmin):
    elementwise_rule(
        extreme,
        lambda y, a, b: np.where(a == b, 0.5, a == y),
        lambda y, a, b: np.where(a == b, 0.5, b == y),
    )

elementwise_rule(np.real, lambda y, z: 1)
elementwise_rule(np.imag, lambda y, z: -1j)
elementwise_rule(np.angle, partials.angle_slope)
for real_type in (np.float16, np.float32, np.float64, np.longdouble):
    elementwise_rule(real_type, lambda y, x: 1)
for complex_type in (np.complex64, np.complex128, np.clongdouble):
    elementwise_rule(complex_type, lambda y, x: 1)


@other_forms(np.complex64, np.complex128, np.clongdouble)
def _(real: Any, imag: Any, /) -> Any:
    return complex(real, imag)


@other_forms(np.where)
def _(condition: Any, /) -> Any:
    if is_device(condition):  # indices have no derivative, and finding them again would wait
        return (namespace(condition).zeros(0, np.intp),) * condition.ndim
    return np.nonzero(condition)


@other_forms(np.angle)
def _(z: Any, deg: bool = False) -> Any:
    return np.degrees(np.angle(z)) if deg else np.angle(z)


@pullback_rule(np.conjugate)
def _(x: Any, /) -> Any:
    return np.conj(x), lambda dy: (np.conj(dy),)


@pullback_rule(np.ndarray.conj, np.ndarray.conjugate)
def _(a: Any, /) -> Any:
    return a.conjugate(), lambda dy: (np.conj(dy),)


@composition_rule(np.sign)
def _(x: Any, /) -> Any:
    return chain(x != 0, ratio(x, np.abs(x))) if np.iscomplexobj(x) else np.zeros_like(x)


@pullback_rule(np.frexp)
def _(x: Any, /) -> Any:
    y = np.frexp(x)
    return y, lambda dy: (np.ldexp(dy[0], -y[1]),)


@pullback_rule(np.modf)
def _(x: Any, /) -> Any:
    return np.modf(x), lambda dy: (dy[0],)


@pullback_rule(np.clip)
def _clip(a: Any, a_min: Any, a_max: Any, /) -> Any:
    def back(dy: Any) -> Any:
        raised = a if a_min is None else np.maximum(a, a_min)
        d_raised = dy if a_max is None else chain(dy, share_of_larger(a_max, raised))
        d_a = d_raised if a_min is None else chain(d_raised, share_of_larger(a, a_min))
        return (
            unbroadcast(d_a, np.shape(a)),
            lambda: unbroadcast(chain(d_raised, share_of_larger(a_min, a)), np.shape(a_min)),
            lambda: unbroadcast(chain(dy, share_of_larger(raised, a_max)), np.shape(a_max)),
        )

    return np.clip(a, a_min, a_max), back


@pullback_rule(np.ndarray.clip)
def _(a: Any, min: Any = None, max: Any = None) -> Any:
    return _clip(a, min, max)


@other_forms(np.clip)
def _(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
    casting: Any = None,
) -> Any:
    return np.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


@composition_rule(np.real_if_close)
def _(a: Any, tol: float = 100) -> Any:
    return namespace(a).asarray(a)
