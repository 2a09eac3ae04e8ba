"""The gamma, beta and zeta functions."""

import math

import numpy as np
import scipy.special as sp

from adcompiler import elementwise_rule, nondifferentiable

from ...helpers import Quotient, chain, is_device, scipy_namespace, to_device
from ...partials import in_double
from .declaring import Numbers, polynomial, slopes_rule, ufunc
from .stencil import searched

# The Bernoulli numbers B2 to B14, highest first.
_BERNOULLI = (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)
_GAUSS = 0.5 - math.sqrt(1 / 12)


def _right_trigamma(z: Numbers) -> Numbers:
    """In the right half plane, by its recurrence and then its asymptotic series."""
    near, w = sum([1 / (z + k) ** 2 for k in tuple(range(12))]), 1 / (z + 12)
    return near + w + w * w / 2 + w**3 * polynomial(_BERNOULLI, w * w)


def trigamma(x: Numbers) -> Numbers:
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


def digamma_fall(a: Numbers, b: Numbers) -> Numbers:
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


# Near a pole of digamma, the functions below are zero. So they take it by reflection.


def _half_turns(x: Numbers) -> tuple[Numbers, Numbers]:
    """The sine and cosine of `pi * x`."""
    whole = np.rint(np.real(x))
    sign, rest = 1 - 2 * (whole - 2 * np.floor(whole / 2)), np.pi * (x - whole)
    return sign * np.sin(rest), sign * np.cos(rest)


def _times_digamma(y: Numbers, x: Numbers, cofactor: Numbers) -> Numbers:
    """`y * digamma(x)`, where `y` is `cofactor * sin(pi * x) / pi`."""
    is_left = np.real(x) < 0.5
    pole = np.where(is_left, _half_turns(x)[1] * cofactor, 0)
    return chain(y, sp.digamma(np.where(is_left, 1 - x, x))) - pole


def _poch_in_start(y: Numbers, z: Numbers, m: Numbers) -> Numbers:
    z, m = in_double(z), in_double(m)
    end = z + m
    between = np.pi * chain(_half_turns(m)[0], 1 / (_half_turns(z)[0] * _half_turns(end)[0]))
    both_left = y * (digamma_fall(1 - end, m) + between)
    across = y * sp.digamma(end) - _times_digamma(y, z, sp.gamma(end) * sp.gamma(1 - z))
    return np.where(z > 0, -y * digamma_fall(z, m), np.where(end > 0, across, both_left))


def _binom_in_top(y: Numbers, n: Numbers, k: Numbers) -> Numbers:
    rest = in_double(n) - k + 1
    left = y * sp.digamma(n + 1.0) - _times_digamma(y, rest, sp.beta(n + 1.0, 1 - rest))
    return np.where(rest > 0, -y * digamma_fall(rest, k), left)


def _binom_in_bottom(y: Numbers, n: Numbers, k: Numbers) -> Numbers:
    n, k = in_double(n), in_double(k)
    rest = _times_digamma(y, n - k + 1, sp.beta(n + 1, k - n))
    return rest - _times_digamma(y, k + 1, sp.beta(n + 1, -k))


elementwise_rule(sp.rgamma, lambda y, x: -_times_digamma(y, x, sp.gamma(1 - x)))
elementwise_rule(sp.poch, _poch_in_start, lambda y, z, m: y * sp.digamma(in_double(z) + m))
elementwise_rule(sp.binom, _binom_in_top, _binom_in_bottom)
slopes_rule(ufunc("_factorial"), lambda y, n: y * sp.digamma(n + 1))

_RIEMANN, _HURWITZ = ufunc("_riemann_zeta"), ufunc("_zeta")


def _zeta_slope(y: Numbers, x: Numbers) -> Numbers:
    """`zetac` keeps the digits of the terms after the first."""
    return searched(_RIEMANN if np.iscomplexobj(x) else sp.zetac, 0, np.minimum(abs(x - 1), 1), x)


elementwise_rule(sp.zetac, _zeta_slope)
elementwise_rule(_RIEMANN, _zeta_slope)
elementwise_rule(
    _HURWITZ,
    lambda y, x, q: searched(_HURWITZ, 0, np.minimum(abs(x - 1), 1), x, q),
    lambda y, x, q: -1.0 * x * _HURWITZ(x + 1.0, q),
)
