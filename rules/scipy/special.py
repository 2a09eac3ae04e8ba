"""`scipy.special`."""

import math
from typing import Any

import numpy as np
import scipy.special as sp

from adcompiler import elementwise_rule, nondifferentiable, pullback_rule

from ..helpers import (
    Quotient,
    chain,
    in_cuda,
    is_device,
    is_narrow,
    loop_form,
    require,
    scipy_namespace,
    to_device,
    unbroadcast,
)
from ..numpy.norms import kept
from ..numpy.products import conj
from ..numpy.reductions import summed
from ..partials import in_double

_ROOT_PI, _ROOT_2PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2 * math.pi), math.sqrt(2)


def _polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


# Gamma and beta functions

# The Bernoulli numbers B2 to B14, highest first.
_BERNOULLI = (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)
_GAUSS = 0.5 - math.sqrt(1 / 12)


def _right_trigamma(z: Any) -> Any:
    """In the right half plane, by its recurrence and then its asymptotic series."""
    near, w = sum([1 / (z + k) ** 2 for k in tuple(range(12))]), 1 / (z + 12)
    return near + w + w * w / 2 + w**3 * _polynomial(_BERNOULLI, w * w)


def trigamma(x: Any) -> Any:
    """The derivative of digamma. SciPy has it only for real arguments."""
    if not np.iscomplexobj(x):
        return scipy_namespace(x).special.polygamma(to_device(1) if is_device(x) else 1, x)
    reflected = np.real(x) < 0.5
    z = np.where(reflected, 1 - x, x)
    total = _right_trigamma(z)
    # (pi / sin(pi x))², in a form that does not overflow far from the real axis.
    offset = x - np.rint(np.real(x))
    turn = 2j * np.pi * np.where(np.imag(x) < 0, -offset, offset)
    return np.where(reflected, -4 * np.pi**2 * np.exp(turn) / np.expm1(turn) ** 2 - total, total)


def digamma_fall(a: Any, b: Any) -> Any:
    """`digamma(a) - digamma(a + b)`, or where those cancel, Gauss's rule for the integral."""
    a, b = in_double(a), in_double(b)
    difference, is_close = sp.digamma(a) - sp.digamma(a + b), np.less(abs(b), 3e-3 * a)
    if not is_device(is_close) and not (np.any(is_close) if np.ndim(is_close) else is_close):
        return difference
    nodes = _right_trigamma(a + _GAUSS * b) + _right_trigamma(a + (1 - _GAUSS) * b)
    return np.where(is_close, -0.5 * b * nodes, difference)


nondifferentiable(sp.gammasgn)
elementwise_rule(sp.gamma, lambda y, x: Quotient(y, 1 / sp.digamma(x)))
elementwise_rule(sp.gammaln, lambda y, x: sp.digamma(x))
elementwise_rule(sp.loggamma, lambda y, x: sp.digamma(x))
elementwise_rule(sp.digamma, lambda y, x: trigamma(x))
elementwise_rule(
    sp.polygamma, None, lambda y, n, x: scipy_namespace(n, x).special.polygamma(n + 1, x)
)
elementwise_rule(
    sp.betaln,
    lambda y, a, b: digamma_fall(a, b),
    lambda y, a, b: digamma_fall(b, a),
)
elementwise_rule(
    sp.beta,
    lambda y, a, b: Quotient(y, 1 / digamma_fall(a, b)),
    lambda y, a, b: Quotient(y, 1 / digamma_fall(b, a)),
)

# Error functions and the normal distribution


def erfcx_slope(y: Any, x: Any) -> Any:
    """`2xy - 2/√π`, or far out, where those terms cancel, the asymptotic series."""
    if is_narrow(np.result_type(y)):
        x = in_double(x)
        y = sp.erfcx(x)
    w = np.divide(0.5, x) / x
    series = 1 - 3 * w * (1 - 5 * w * (1 - 7 * w * (1 - 9 * w * (1 - 11 * w * (1 - 13 * w)))))
    is_far = np.greater(abs(x), 25) & np.greater(np.real(x), -0.5 * abs(np.imag(x)))
    return np.where(is_far, -w * series, x * y * _ROOT_PI - 1) * (2 / _ROOT_PI)


elementwise_rule(sp.erf, lambda y, x: 2 / _ROOT_PI * np.exp(-x * x))
elementwise_rule(sp.erfc, lambda y, x: -2 / _ROOT_PI * np.exp(-x * x))
elementwise_rule(sp.erfcx, erfcx_slope)
elementwise_rule(sp.erfinv, lambda y, x: _ROOT_PI / 2 * np.exp(y * y))
elementwise_rule(sp.erfcinv, lambda y, x: -_ROOT_PI / 2 * np.exp(y * y))
elementwise_rule(sp.ndtr, lambda y, x: np.exp(-0.5 * x * x) / _ROOT_2PI)
elementwise_rule(sp.log_ndtr, lambda y, x: 2 / _ROOT_2PI / sp.erfcx(-x / _ROOT_2))
elementwise_rule(sp.ndtri, lambda y, x: _ROOT_2PI * np.exp(0.5 * y * y))
in_cuda(sp.erf, "erf({0})")
in_cuda(sp.erfc, "erfc({0})")
in_cuda(sp.ndtr, "normcdf({0})")

# Logistic functions and entropies


_EXPREL_SERIES = tuple((k + 1) / math.factorial(k + 2) for k in reversed(range(9)))


def _exprel_slope(y: Any, x: Any) -> Quotient:
    is_near = np.less(abs(x), 0.1)
    rise = np.where(is_near, _polynomial(_EXPREL_SERIES, x), np.exp(x) - y)
    return Quotient(rise, np.where(is_near, 1, x))


def _log_ratio(p: Any, q: Any) -> Any:
    """`log(p / q)`, where that quotient is close to one, or out of range."""
    rise = np.divide(p - q, q)
    size = np.log(np.divide(p, q))
    size = np.where(abs(size) < 80, size, np.log(p) - np.log(q))
    return np.where(abs(rise) < 0.5, np.log1p(rise), size)


def _shortfall(y: Any, p: Any, q: Any) -> Quotient:
    """`1 - p / q`, which is one wherever `p` is zero."""
    q = q + ((p == 0) & (q == 0))
    return Quotient(q - p, q)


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

# Bessel functions

_STENCIL = (4 / 5, -1 / 5, 4 / 105, -1 / 280)


def order_slope(bessel: Any, v: Any, x: Any) -> Any:
    """The derivative in the order, which has no closed form, by an eighth-order difference.

    These functions are entire in the order, and change at a rate that the logarithms bound.
    """
    v, x = np.asarray(v, np.float64), np.asarray(x, np.result_type(x, np.float64))
    step = 0.04 / (4 + np.log1p(np.abs(v)) + np.log1p(2 / np.where(x == 0, 1, np.abs(x))))
    step = np.where(x == 0, np.minimum(step, np.abs(v) / 8), step)
    total = 0
    for k, weight in enumerate(_STENCIL, 1):
        total = total + weight * (bessel(v + k * step, x) - bessel(v - k * step, x))
    return total / step


def _over_argument(y: Any, x: Any) -> Any:
    """`y / x` for a function of order one, with its limit at zero."""
    return np.where(np.equal(x, 0), 0.5, y / x)


def _hankel_slopes(order: int) -> tuple[float, ...]:
    """Hankel's series for `exp(-x) * iv(order, x)`, differentiated term by term. Highest first."""
    terms = [1 / _ROOT_2PI]
    for k in range(1, 7):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    return tuple(-(k + 0.5) * term for k, term in enumerate(terms))[::-1]


_I0E_SERIES, _I1E_SERIES = _hankel_slopes(0), _hankel_slopes(1)


def _unless_far(x: Any, near: Any, series: tuple[float, ...]) -> Any:
    """A scaled function's slope at `x >= 0`, which is a difference that cancels far out."""
    return np.where(x > 300, _polynomial(series, 1 / x) / x / np.sqrt(x), near)


def _i0e_slope(y: Any, x: Any) -> Any:
    size = abs(in_double(x))
    return np.sign(x) * _unless_far(size, sp.i1e(size) - sp.i0e(size), _I0E_SERIES)


def _i1e_slope(y: Any, x: Any) -> Any:
    size = abs(in_double(x))
    y = sp.i1e(size)
    return _unless_far(size, sp.i0e(size) - _over_argument(y, size) - y, _I1E_SERIES)


def _kv_slope(y: Any, v: Any, x: Any) -> Quotient:
    """From the order below, since that above overflows before `y` does."""
    order = np.where(np.less(v, 0), -1.0 * v, v)
    return Quotient(-chain(x, sp.kv(order - 1, x)) - order * y, x)


elementwise_rule(sp.i0, lambda y, x: sp.i1(x))
elementwise_rule(sp.i1, lambda y, x: sp.i0(x) - _over_argument(y, x))
elementwise_rule(sp.i0e, _i0e_slope)
elementwise_rule(sp.i1e, _i1e_slope)
elementwise_rule(sp.j0, lambda y, x: -sp.j1(x))
elementwise_rule(sp.j1, lambda y, x: sp.j0(x) - _over_argument(y, x))
elementwise_rule(sp.k0, lambda y, x: -sp.k1(x))
elementwise_rule(sp.k1, lambda y, x: Quotient(-chain(x, sp.k0(x)) - y, x))
elementwise_rule(
    sp.iv,
    lambda y, v, x: order_slope(sp.iv, v, x),
    lambda y, v, x: 0.5 * (sp.iv(v - 1.0, x) + sp.iv(v + 1.0, x)),
)
elementwise_rule(
    sp.jv,
    lambda y, v, x: order_slope(sp.jv, v, x),
    lambda y, v, x: 0.5 * (sp.jv(v - 1.0, x) - sp.jv(v + 1.0, x)),
)
elementwise_rule(
    sp.kv,
    lambda y, v, x: order_slope(sp.kv, v, x),
    _kv_slope,
)

# Sums in log space


def shares(a: Any, b: Any, axis: Any) -> Any:
    """`exp(a) / sum(b * exp(a))`. Where the largest terms are infinite, they split evenly."""
    counted = np.real(a) if b is None else np.where(b == 0, -np.inf, np.real(a))
    top = np.max(counted, axis, keepdims=True) if counted.size else -np.inf
    is_finite = not is_device(top) and np.isfinite(top).all()
    terms = np.exp(a - top if is_finite else np.where(a == top, 0, a - top))
    return terms / summed(terms if b is None else chain(b, terms), axis)


@pullback_rule(sp.logsumexp)
def _(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    y = scipy_namespace(a).special.logsumexp(a, axis, b, keepdims, return_sign)

    def back(dy: Any) -> Any:
        d = dy[0] if return_sign else dy
        if return_sign and np.iscomplexobj(y[1]):
            d = np.real(d) + 1j * np.imag(np.conj(y[1]) * dy[1])
        d = kept(d, axis, keepdims)
        if b is None:
            slope = np.conj(shares(np.atleast_1d(a), None, axis))
            return (unbroadcast(chain(d, slope), np.shape(a)),)
        exponents, weights = np.broadcast_arrays(np.atleast_1d(a), b)
        d_b = chain(d, np.conj(shares(exponents, weights, axis)))
        d_a = chain(d_b, np.conj(weights))
        return unbroadcast(d_a, np.shape(a)), None, unbroadcast(d_b, np.shape(b))

    return y, back


def _balanced(d: Any, weights: Any, axis: Any) -> Any:
    """`d`, less its sum shared out by `weights`.

    That cancels where a weight is nearly one. The result sums to zero, so the others give it there.
    """
    rest = d - chain(summed(d, axis), conj(weights))
    if np.iscomplexobj(weights):
        return rest
    leads = weights > 0.75
    return np.where(leads, -summed(np.where(leads, 0, rest), axis), rest)


@pullback_rule(sp.softmax)
def _(x: Any, axis: Any = None) -> Any:
    y = scipy_namespace(x).special.softmax(x, axis)

    def back(dy: Any) -> Any:
        weighted = chain(dy, conj(y))
        return (_balanced(weighted, y, axis),)

    return y, back


@pullback_rule(sp.log_softmax)
def _(x: Any, axis: Any = None) -> Any:
    y = scipy_namespace(x).special.log_softmax(x, axis)
    return y, lambda dy: (_balanced(dy, np.exp(y), axis),)


def _are_doubles(x: Any) -> bool:
    return bool(np.ndim(x)) and np.asarray(x).dtype == np.float64


def _shifted(x: Any, axis: Any) -> tuple[Any, Any, Any]:
    """The terms less their largest; that; and the sum of their exponentials, less one.

    A term that leads alone is a constant zero, so its slope is the others' and does not cancel.
    """
    top = np.max(x, axis, keepdims=True)
    require(np.isfinite(top).all())
    leaders = np.sum(x == top, axis, keepdims=True)
    shifted = np.where((x == top) & (leaders == 1), 0.0, x - top)
    rest = np.sum(np.where(x == top, shifted, np.exp(shifted)), axis, keepdims=True)
    return shifted, top, rest + (leaders - 1)


@loop_form(sp.logsumexp, only_in_loops=True)
def _(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if not _are_doubles(a):
        return NotImplemented
    _, top, rest = _shifted(np.asarray(a), axis)
    return np.log1p(rest) + top if keepdims else np.sum(np.log1p(rest) + top, axis)


@loop_form(sp.softmax)
def _(x: Any, axis: Any = None) -> Any:
    if not _are_doubles(x):
        return NotImplemented
    terms = np.exp(_shifted(np.asarray(x), axis)[0])
    return terms / np.sum(terms, axis, keepdims=True)


@loop_form(sp.log_softmax)
def _(x: Any, axis: Any = None) -> Any:
    if not _are_doubles(x):
        return NotImplemented
    shifted, _, rest = _shifted(np.asarray(x), axis)
    return shifted - np.log(1 + rest)
