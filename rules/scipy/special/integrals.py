"""Functions that are integrals of others, whose slopes are their integrands."""

import math

import numpy as np
import scipy.special as sp

from adcompiler import elementwise_rule

from ...helpers import Quotient
from ...partials import in_double
from .bessel import whole
from .declaring import Numbers, polynomial, several_rule, slopes_rule, ufunc
from .stencil import in_real

# Series in x², for quotients that are smooth at zero.
_SINH = tuple(1 / math.factorial(2 * k + 1) for k in reversed(range(9)))
_I0 = tuple(1 / (2**k * math.factorial(k)) ** 2 for k in reversed(range(1, 10)))
_L0 = tuple(2 / math.pi / math.prod(range(1, 2 * k + 2, 2)) ** 2 for k in reversed(range(9)))


def _over(top: Numbers, x: Numbers, near: Numbers) -> Numbers:
    return np.where(abs(x) < 1, near, top / x)


def _expn_slope(y: Numbers, n: Numbers, x: Numbers) -> Numbers:
    n = whole(n)
    return -np.where(n < 1, y * (1 + 1 / x), sp.expn(np.maximum(n - 1, 0), x))


def _spence_slope(y: Numbers, z: Numbers) -> Numbers:
    """`log(z) / (1 - z)`, which near one is Bernoulli's series in that logarithm."""
    t = np.log(z)
    near = t / 2 - polynomial((1 / 30240, -1 / 720, 1 / 12, 1.0), t * t)
    return np.where(abs(t) < 0.05, near, t / (1 - z))


elementwise_rule(sp.exp1, lambda y, x: Quotient(-np.exp(-x), x))
elementwise_rule(sp.expi, lambda y, x: Quotient(np.exp(x), x))
elementwise_rule(sp.expn, None, _expn_slope)
elementwise_rule(sp.spence, _spence_slope)
slopes_rule(ufunc("_scaled_exp1"), lambda y, x: sp.hyperu(2.0, 1.0, x))
several_rule(sp.sici, lambda y, x: (_over(np.sin(x), x, polynomial(_SINH, -x * x)), np.cos(x) / x))
several_rule(
    sp.shichi, lambda y, x: (_over(np.sinh(x), x, polynomial(_SINH, x * x)), np.cosh(x) / x)
)


def _airy_integrands(y: Numbers, x: Numbers) -> tuple[Numbers, ...]:
    right, left = sp.airy(x), sp.airy(-x)
    return right[0], right[2], left[0], left[2]


def _j0_y0_over(y: Numbers, x: Numbers) -> tuple[Numbers, Numbers]:
    x = in_double(x)
    return _over(1 - sp.j0(x), x, x * polynomial(_I0, -x * x)), -sp.y0(x) / x


def _i0_k0_over(y: Numbers, x: Numbers) -> tuple[Numbers, Numbers]:
    x = in_double(x)
    return _over(sp.i0(x) - 1, x, x * polynomial(_I0, x * x)), -sp.k0(x) / x


several_rule(sp.itairy, _airy_integrands)
several_rule(sp.itj0y0, lambda y, x: (sp.j0(x), sp.y0(x)))
several_rule(sp.iti0k0, lambda y, x: (sp.i0(x), sp.k0(x)))
several_rule(sp.it2j0y0, _j0_y0_over)
several_rule(sp.it2i0k0, _i0_k0_over)
elementwise_rule(sp.itstruve0, lambda y, x: sp.struve(0.0, x))
elementwise_rule(sp.itmodstruve0, lambda y, x: sp.modstruve(0.0, x))
elementwise_rule(sp.it2struve0, lambda y, x: -_over(sp.struve(0.0, x), x, polynomial(_L0, -x * x)))
elementwise_rule(
    sp.besselpoly,
    lambda y, a, p, v: sp.besselpoly(a, p + 1.0, v - 1.0) - sp.besselpoly(a, p + 1.0, v + 1.0),
    in_real(sp.besselpoly, 1),
    in_real(sp.besselpoly, 2),
)
