"""Other solutions of second-order equations: Airy's, Kelvin's, Struve's, Weber's and Mathieu's."""

import cmath
import math
from typing import Any

import numpy as np
import scipy.special as sp

from adcompiler import elementwise_rule, pullback_rule

from ...helpers import chain
from ...numpy.products import conj
from ...partials import in_double
from .declaring import Function, Numbers, pulled, several_rule
from .stencil import in_real


def _airy_slopes(y: Any, z: Numbers) -> tuple[Numbers, ...]:
    return y[1], z * y[0], y[3], z * y[2]


several_rule(sp.airy, _airy_slopes)


@pullback_rule(sp.airye)
def _(z: Numbers, /) -> Any:
    y = sp.airye(z)

    def back(dy: Any) -> Any:
        x = in_double(z)
        full = sp.airye(x)
        ai, aip, bi, bip = _airy_slopes(full, x)
        root = np.sqrt(x if np.iscomplexobj(x) else np.maximum(x, 0))
        d = pulled(dy, (ai + root * full[0], aip + root * full[1], bi, bip), z)
        # The factor of Bi is real, and so not analytic.
        size = np.real(chain(dy[2], conj(full[2])) + chain(dy[3], conj(full[3])))
        return (d - size * np.sign(np.real(x * root)) * conj(root),)

    return y, back


_EIGHTH_TURN = cmath.exp(0.25j * math.pi)


def _be_curvature(x: Numbers) -> Numbers:
    """The second derivative of `ber + i bei`, which is I0 along the diagonal."""
    return 0.5j * (sp.iv(0.0, x * _EIGHTH_TURN) + sp.iv(2.0, x * _EIGHTH_TURN))


elementwise_rule(sp.ber, lambda y, x: sp.berp(x))
elementwise_rule(sp.bei, lambda y, x: sp.beip(x))
elementwise_rule(sp.ker, lambda y, x: sp.kerp(x))
elementwise_rule(sp.kei, lambda y, x: sp.keip(x))
elementwise_rule(sp.berp, lambda y, x: np.real(_be_curvature(x)))
elementwise_rule(sp.beip, lambda y, x: np.imag(_be_curvature(x)))
elementwise_rule(sp.kerp, lambda y, x: -sp.kei(x) - y / x)
elementwise_rule(sp.keip, lambda y, x: sp.ker(x) - y / x)
several_rule(sp.kelvin, lambda y, x: (y[2], y[3], _be_curvature(x), 1j * y[1] - y[3] / x))


def _struve(function: Function, sign: int) -> None:
    def slope(y: Numbers, v: Numbers, x: Numbers) -> Numbers:
        source = chain(np.power(x / 2, v), sp.rgamma(v + 1.5)) / math.sqrt(math.pi)
        below = np.where(np.equal(x, 0) & np.equal(v, 0), source, function(v - 1.0, x))
        return 0.5 * (below + sign * function(v + 1.0, x) + source)

    elementwise_rule(function, in_real(function, 0), slope)


_struve(sp.struve, -1)
_struve(sp.modstruve, 1)

# Each of these gives a solution of y'' = factor * y, and its derivative.
several_rule(sp.pbdv, in_real(sp.pbdv, 0), lambda y, v, x: (y[1], (x * x / 4 - v - 0.5) * y[0]))
several_rule(sp.pbvv, in_real(sp.pbvv, 0), lambda y, v, x: (y[1], (x * x / 4 - v - 0.5) * y[0]))
several_rule(sp.pbwa, in_real(sp.pbwa, 0), lambda y, a, x: (y[1], (a - x * x / 4) * y[0]))


def _mathieu(value: Function, angular: Function, *radial: Function) -> None:
    """An angular function takes degrees, and gives its derivative in radians."""
    degree = math.pi / 180

    def in_angle(y: Any, m: Numbers, q: Numbers, x: Numbers) -> tuple[Numbers, Numbers]:
        return degree * y[1], degree * (2 * q * sp.cosdg(2.0 * x) - value(m, q)) * y[0]

    def in_radius(y: Any, m: Numbers, q: Numbers, x: Numbers) -> tuple[Numbers, Numbers]:
        return y[1], (value(m, q) - 2 * q * np.cosh(2.0 * x)) * y[0]

    elementwise_rule(value, None, in_real(value, 1))
    several_rule(angular, None, in_real(angular, 1), in_angle)
    for function in radial:
        several_rule(function, None, in_real(function, 1), in_radius)


_mathieu(sp.mathieu_a, sp.mathieu_cem, sp.mathieu_modcem1, sp.mathieu_modcem2)
_mathieu(sp.mathieu_b, sp.mathieu_sem, sp.mathieu_modsem1, sp.mathieu_modsem2)
