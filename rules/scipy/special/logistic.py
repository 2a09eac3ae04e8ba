"""Logistic functions, entropies, losses, and variants of the elementary functions."""

import math

import numpy as np
import scipy.special as sp

from adcompiler import elementwise_rule, nondifferentiable

from ...helpers import Quotient, chain, in_cuda, other_forms, typed_form, vectorised
from ...partials import in_double, power_base, ratio
from .declaring import Numbers, polynomial, slopes_rule, ufunc

_EXPREL_SERIES = tuple((k + 1) / math.factorial(k + 2) for k in reversed(range(9)))


def _exprel_slope(y: Numbers, x: Numbers) -> Quotient:
    is_near = np.less(abs(x), 0.1)
    rise = np.where(is_near, polynomial(_EXPREL_SERIES, x), np.exp(x) - y)
    return Quotient(rise, np.where(is_near, 1, x))


def _log_ratio(p: Numbers, q: Numbers) -> Numbers:
    """`log(p / q)`, where that quotient is close to one, or out of range."""
    rise = np.divide(p - q, q)
    size = np.log(np.divide(p, q))
    size = np.where(abs(size) < 80, size, np.log(p) - np.log(q))
    return np.where(abs(rise) < 0.5, np.log1p(rise), size)


def _shortfall(y: Numbers, p: Numbers, q: Numbers) -> Quotient:
    """`1 - p / q`, which is one wherever `p` is zero."""
    q = q + ((p == 0) & (q == 0))
    return Quotient(q - p, q)


vectorised(sp.expit, sp.log_expit, sp.xlogy, sp.xlog1py)
elementwise_rule(sp.expit, lambda y, x: y * sp.expit(-x))
in_cuda(sp.expit, "1 / (1 + exp(-{0}))")
elementwise_rule(sp.log_expit, lambda y, x: sp.expit(-x))
elementwise_rule(sp.exprel, _exprel_slope)
elementwise_rule(sp.logit, lambda y, x: Quotient(1, x * (1 - x)))
elementwise_rule(sp.expm1, lambda y, x: np.exp(x))
elementwise_rule(sp.log1p, lambda y, x: 1 / (1 + x))
elementwise_rule(sp.entr, lambda y, x: -1 - np.log(x))
elementwise_rule(
    sp.rel_entr, lambda y, p, q: 1 + _log_ratio(p, q), lambda y, p, q: Quotient(-1.0 * p, q)
)
elementwise_rule(sp.kl_div, lambda y, p, q: _log_ratio(p, q), _shortfall)
# `a**0` is a one that makes the logarithm complex if `a` is.
elementwise_rule(sp.xlogy, lambda y, a, x: sp.xlogy(a**0, x), lambda y, a, x: Quotient(a, x))
elementwise_rule(
    sp.xlog1py, lambda y, a, x: sp.xlog1py(a**0, x), lambda y, a, x: Quotient(a, 1 + x)
)

slopes_rule(ufunc("_log1mexp"), lambda y, x: -1 / np.expm1(-x))


def _power_slope(y: Numbers, log: Numbers, power: Numbers) -> Numbers:
    """That of `y = expm1(power * log) / power` in the power."""
    t = in_double(log) * power
    near = log * log * polynomial(_EXPREL_SERIES, t)
    return np.where(abs(t) < 0.1, near, (chain(np.exp(t), log) - y) / power)


slopes_rule(
    sp.boxcox,
    lambda y, x, power: np.power(x, power - 1.0),
    lambda y, x, power: _power_slope(y, np.log(in_double(x)), power),
)
slopes_rule(
    sp.boxcox1p,
    lambda y, x, power: np.exp(sp.xlog1py(power - 1.0, x)),
    lambda y, x, power: _power_slope(y, np.log1p(in_double(x)), power),
)
elementwise_rule(
    sp.inv_boxcox,
    lambda y, x, power: np.power(y, 1.0 - power),
    lambda y, x, power: -chain(np.power(y, 1.0 - power), _power_slope(x, _log(x, power), power)),
)
elementwise_rule(
    sp.inv_boxcox1p,
    lambda y, x, power: _growth(x, power),
    lambda y, x, power: -chain(_growth(x, power), _power_slope(x, _log(x, power), power)),
)


def _log(x: Numbers, power: Numbers) -> Numbers:
    """The logarithm of the number whose transform is `x`."""
    t = in_double(x) * power
    return np.where(abs(t) < 1e-4, x * (1 - t * (1 / 2 - t * (1 / 3 - t / 4))), np.log1p(t) / power)


def _growth(x: Numbers, power: Numbers) -> Numbers:
    return np.exp(chain(1.0 - power, _log(x, power)))


def _quantile_rate(p: Numbers, power: Numbers) -> Numbers:
    return np.power(p, power - 1.0) + np.power(1 - p, power - 1.0)


def _tukey_in_shape(p: Numbers, x: Numbers, power: Numbers) -> Numbers:
    low = _power_slope(sp.boxcox(p, power), np.log(p), power)
    high = _power_slope(sp.boxcox1p(-p, power), np.log1p(-p), power)
    return np.where((p == 0) | (p == 1), 0, (high - low) / _quantile_rate(p, power))


elementwise_rule(
    sp.tklmbda,
    lambda p, x, power: np.where(abs(x) * power > 1, 0, 1 / _quantile_rate(p, power)),
    _tukey_in_shape,
)
elementwise_rule(
    sp.powm1,
    lambda y, x, n: power_base(y, x * 1.0, n),
    lambda y, x, n: chain(np.power(x * 1.0, n), np.log(x * 1.0)),
)


def _overshoot(delta: Numbers, r: Numbers) -> Numbers:
    """`hypot(delta, r) - delta`, squared and over that length."""
    length = np.hypot(delta * 1.0, r * 1.0)
    excess = r * ratio(r, length + delta)
    return excess * ratio(excess, length)


elementwise_rule(
    sp.huber,
    lambda y, delta, r: np.maximum(abs(r) * 1.0 - delta, 0),
    lambda y, delta, r: np.minimum(np.maximum(r, -1.0 * delta), delta),
)
elementwise_rule(
    sp.pseudo_huber,
    lambda y, delta, r: _overshoot(delta, r),
    lambda y, delta, r: delta * ratio(r, np.hypot(delta * 1.0, r * 1.0)),
)

_DEGREE = math.pi / 180

nondifferentiable(sp.round)
elementwise_rule(sp.cbrt, lambda y, x: 1 / (3 * y * y))
elementwise_rule(sp.exp2, lambda y, x: math.log(2) * y)
elementwise_rule(sp.exp10, lambda y, x: math.log(10) * y)
elementwise_rule(sp.cosm1, lambda y, x: -np.sin(x))
elementwise_rule(sp.sindg, lambda y, x: _DEGREE * sp.cosdg(x))
elementwise_rule(sp.cosdg, lambda y, x: -_DEGREE * sp.sindg(x))
elementwise_rule(sp.tandg, lambda y, x: _DEGREE * (1 + y * y))
elementwise_rule(sp.cotdg, lambda y, x: -_DEGREE * (1 + y * y))
elementwise_rule(
    sp.radian,
    lambda y, d, m, s: _DEGREE,
    lambda y, d, m, s: _DEGREE / 60,
    lambda y, d, m, s: _DEGREE / 3600,
)


def _lambert_slope(y: Numbers, z: Numbers) -> Quotient:
    is_small = abs(y) < 1
    return Quotient(np.where(is_small, np.exp(-y), y) / (1 + y), np.where(is_small, 1, z))


_LAMBERT = ufunc("_lambertw")

elementwise_rule(sp.wrightomega, lambda y, x: np.where(np.isinf(y), 1, y / (1 + y)))
elementwise_rule(_LAMBERT, lambda y, z, k, tol: _lambert_slope(y, z), None, None)
elementwise_rule(sp.lambertw, _lambert_slope)


@other_forms(sp.lambertw)
def _(z: Numbers, k: Numbers = 0, tol: float = 1e-8) -> Numbers:
    return _LAMBERT(z, np.asarray(k, np.long), tol)


@typed_form(sp.lambertw)
def _(z: Numbers, k: Numbers = 0, tol: float = 1e-8) -> Numbers:
    """Machine code can call the ufunc."""
    return _LAMBERT(z, np.long(k), tol) if isinstance(k, int) else NotImplemented
