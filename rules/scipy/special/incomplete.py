"""The incomplete gamma and beta functions, and their inverses.

The slope in a shape is a difference of the smaller tail, so it keeps that tail's digits.
"""

import numpy as np
import scipy.special as sp

from ...partials import in_double
from .declaring import (
    Numbers,
    inverse_rule,
    opposite_rule,
    polynomial,
    same_rule,
    slopes_rule,
    ufunc,
)
from .stencil import difference

_STIRLING = (-1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


def _log_gamma_density(a: Numbers, x: Numbers) -> Numbers:
    """Around the mode of a large shape, the usual terms cancel, and Stirling's series does not."""
    offset = (x - a) / a
    rest = 0.5 * np.log(2 * np.pi * a) + polynomial(_STIRLING, 1 / (a * a)) / a
    around = (a - 1) * np.log1p(offset) - (x - a) - rest
    usual = np.where(x == np.inf, -np.inf, sp.xlogy(a - 1, x) - x - sp.gammaln(a))
    return np.where((a > 30) & (abs(offset) < 0.5), around, usual)


def gamma_density(a: Numbers, x: Numbers) -> Numbers:
    return np.exp(_log_gamma_density(in_double(a), in_double(x)))


def beta_density(a: Numbers, b: Numbers, x: Numbers, rest: Numbers) -> Numbers:
    """`rest` is `1 - x`. This is that of two gamma variables, given their sum."""
    a, b = in_double(a), in_double(b)
    n = a + b
    both = _log_gamma_density(a, n * x) + _log_gamma_density(b, n * rest)
    return n * np.exp(both - _log_gamma_density(n, n))


def _gamma_tail(a: Numbers, low: Numbers, high: Numbers) -> Numbers:
    return sp.gammainc(a, low) - sp.gammaincc(a, high)


def gamma_in_shape(a: Numbers, x: Numbers) -> Numbers:
    """The slope of `gammainc` in `a`."""
    a, x = in_double(a), in_double(x)
    is_inside = (x > 0) & (x < np.inf)
    rate = abs(np.log(np.where(is_inside, x, a)) - np.log(a + 1)) + 1 / np.sqrt(a) + 0.25 / a
    # The other tail is taken at its own end, where it is zero and costs nothing.
    is_low = np.where(a < 0.5, np.power(x, a) < 0.5, x < a)
    low, high = np.where(is_low, x, 0.0), np.where(is_low, np.inf, x)
    return difference(_gamma_tail, 0, 0.05 / rate, a, low, high)


def _beta_tail(a: Numbers, b: Numbers, low: Numbers, high: Numbers) -> Numbers:
    return sp.betainc(a, b, low) - sp.betaincc(a, b, high)


def beta_in_shape(position: int, a: Numbers, b: Numbers, x: Numbers) -> Numbers:
    """The slope of `betainc` in `a` or in `b`."""
    a, b, x = in_double(a), in_double(b), in_double(x)
    own, other, log = (b, a, np.log1p(-x)) if position else (a, b, np.log(x))
    tilt = np.where((x > 0) & (x < 1), log + np.log1p(other / (own + 1)), 0)
    rate = abs(tilt) + np.sqrt(other / (a + b) / own) + 2 / own
    is_low = sp.betainc(a, b, x) < 0.5
    low, high = np.where(is_low, x, 0.0), np.where(is_low, 1.0, x)
    return difference(_beta_tail, position, 0.05 / rate, a, b, low, high)


slopes_rule(sp.gammainc, lambda y, a, x: gamma_in_shape(a, x), lambda y, a, x: gamma_density(a, x))
slopes_rule(
    sp.betainc,
    lambda y, a, b, x: beta_in_shape(0, a, b, x),
    lambda y, a, b, x: beta_in_shape(1, a, b, x),
    lambda y, a, b, x: beta_density(a, b, x, 1 - in_double(x)),
)
opposite_rule(sp.gammaincc, sp.gammainc)
opposite_rule(sp.betaincc, sp.betainc)
inverse_rule(sp.gammaincinv, "a p", sp.gammainc, "a y")
inverse_rule(sp.gammainccinv, "a p", sp.gammaincc, "a y")
inverse_rule(sp.betaincinv, "a b p", sp.betainc, "a b y")
inverse_rule(sp.betainccinv, "a b p", sp.betaincc, "a b y")
inverse_rule(sp.btdtria, "p b x", sp.betainc, "y b x")
inverse_rule(sp.btdtrib, "a p x", sp.betainc, "a y x")
inverse_rule(ufunc("_beta_ppf"), "p a b", sp.betainc, "a b y")
same_rule(ufunc("btdtr"), sp.betainc)  # until SciPy 1.14
same_rule(ufunc("btdtri"), sp.betaincinv)
