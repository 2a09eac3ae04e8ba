"""Bessel functions: of every kind, scaled and spherical."""

import math
from typing import Any

import numpy as np
import scipy.special as sp

from adcompiler import elementwise_rule, pullback_rule

from ...helpers import Quotient, chain, other_forms, tangent_rule, unbroadcast
from ...numpy.products import conj
from ...partials import in_double
from .declaring import Function, Numbers
from .stencil import difference


def _in_order(bessel: Function) -> Function:
    """These functions are entire in the order, and change at a rate that the logarithms bound."""

    def slope(y: Numbers, v: Numbers, x: Numbers) -> Numbers:
        v, x = in_double(v), in_double(x)
        step = 0.08 / (4 + np.log1p(abs(v)) + np.log1p(2 / np.where(x == 0, 1, abs(x))))
        return difference(bessel, 0, np.where(x == 0, np.minimum(step, abs(v) / 8), step), v, x)

    return slope


def over_argument(y: Numbers, x: Numbers) -> Numbers:
    """`y / x` for a function of order one, with its limit at zero."""
    return np.where(np.equal(x, 0), 0.5, y / x)


def _unless_far(v: Numbers, x: Numbers, sign: int, near: Numbers) -> Numbers:
    """The slope of a scaled I (`sign` 1) or K (-1) at a real `x >= 0`.

    `near` is a difference that cancels far out. There this is Hankel's series, term by term.
    """
    term, total = 1.0, 0.5
    for k in (1, 2, 3, 4, 5, 6):
        term = term * (((2 * k - 1) ** 2 - 4.0 * v * v) / (8 * k * sign)) / x
        total = total + (k + 0.5) * term
    factor = 1 / math.sqrt(2 * math.pi) if sign == 1 else math.sqrt(math.pi / 2)
    return np.where(x > 300 + 100.0 * v * v, -factor * total / x / np.sqrt(x), near)


def _i0e_slope(y: Numbers, x: Numbers) -> Numbers:
    size = abs(in_double(x))
    return np.sign(x) * _unless_far(0, size, 1, sp.i1e(size) - sp.i0e(size))


def _i1e_slope(y: Numbers, x: Numbers) -> Numbers:
    size = abs(in_double(x))
    y = sp.i1e(size)
    return _unless_far(1, size, 1, sp.i0e(size) - over_argument(y, size) - y)


def _k0e_slope(y: Numbers, x: Numbers) -> Numbers:
    x = in_double(x)
    return _unless_far(0, x, -1, sp.k0e(x) - sp.k1e(x))


def _k1e_slope(y: Numbers, x: Numbers) -> Quotient:
    x = in_double(x)
    y, divisor = sp.k1e(x), np.minimum(x, 1)
    return Quotient(_unless_far(1, x, -1, divisor * (y - sp.k0e(x)) - y * (divisor / x)), divisor)


def _from_below(bessel: Function, sign: int, y: Numbers, v: Numbers, x: Numbers) -> Numbers:
    """`x` times the slope of a function that is infinite at zero.

    It takes the order that is nearer to zero, since the other overflows before `y` does.
    """
    side = np.where(np.less(v, 0), -1.0, 1.0)
    neighbour = chain(x, bessel(v - side, x))
    return (-neighbour if sign < 0 else side * neighbour) - side * v * y


def _kve_slope(y: Numbers, v: Numbers, x: Numbers) -> Quotient:
    v, x = in_double(v), in_double(x)
    y = sp.kve(v, x)
    near = _from_below(sp.kve, -1, y, v, x) + x * y
    if np.iscomplexobj(x):
        return Quotient(near, x)
    is_far = x > 300 + 100 * v * v
    return Quotient(_unless_far(v, x, -1, near), np.where(is_far, 1, x))


def _second_kind(bessel: Function, turn: complex = 0) -> None:
    """One of the second kind or the third, which may be scaled by `exp(turn * x)`."""

    def slope(y: Numbers, v: Numbers, x: Numbers) -> Quotient:
        rise = _from_below(bessel, 1, y, v, x)
        return Quotient(rise + turn * x * y if turn else rise, x)

    elementwise_rule(bessel, _in_order(bessel), slope)


def _mean_slope(bessel: Function, sign: int, v: Numbers, x: Numbers) -> Numbers:
    """That of I (`sign` 1) or of J (-1), from both neighbours, so that it holds at zero."""
    return 0.5 * (bessel(v - 1.0, x) + sign * bessel(v + 1.0, x))


elementwise_rule(sp.i0, lambda y, x: sp.i1(x))
elementwise_rule(sp.i1, lambda y, x: sp.i0(x) - over_argument(y, x))
elementwise_rule(sp.i0e, _i0e_slope)
elementwise_rule(sp.i1e, _i1e_slope)
elementwise_rule(sp.j0, lambda y, x: -sp.j1(x))
elementwise_rule(sp.j1, lambda y, x: sp.j0(x) - over_argument(y, x))
elementwise_rule(sp.y0, lambda y, x: -sp.y1(x))
elementwise_rule(sp.y1, lambda y, x: Quotient(chain(x, sp.y0(x)) - y, x))
elementwise_rule(sp.k0, lambda y, x: -sp.k1(x))
elementwise_rule(sp.k1, lambda y, x: Quotient(-chain(x, sp.k0(x)) - y, x))
elementwise_rule(sp.k0e, _k0e_slope)
elementwise_rule(sp.k1e, _k1e_slope)
elementwise_rule(sp.iv, _in_order(sp.iv), lambda y, v, x: _mean_slope(sp.iv, 1, v, x))
elementwise_rule(sp.jv, _in_order(sp.jv), lambda y, v, x: _mean_slope(sp.jv, -1, v, x))
elementwise_rule(
    sp.kv, _in_order(sp.kv), lambda y, v, x: Quotient(_from_below(sp.kv, -1, y, v, x), x)
)
elementwise_rule(sp.kve, _in_order(sp.kve), _kve_slope)
# These two drop the fraction of their order.
elementwise_rule(sp.kn, None, lambda y, n, x: Quotient(_from_below(sp.kv, -1, y, whole(n), x), x))
elementwise_rule(sp.yn, None, lambda y, n, x: Quotient(_from_below(sp.yv, 1, y, whole(n), x), x))
_second_kind(sp.yv)
_second_kind(sp.hankel1)
_second_kind(sp.hankel2)
_second_kind(sp.hankel1e, -1j)
_second_kind(sp.hankel2e, 1j)


def whole(n: Numbers) -> Numbers:
    return np.trunc(n * 1.0)


def _damped(bessel: Function, real_slope: Function, analytic: Function, axis: complex) -> None:
    """A function that is scaled by `exp(-abs(part))`, for the part of `x` along `axis`.

    So it is not analytic. The slope `analytic` is that with the factor held constant.
    """
    in_order = _in_order(bessel)

    @pullback_rule(bessel)
    def _(v: Numbers, x: Numbers, /) -> Any:
        y = bessel(v, x)

        def back(dy: Numbers) -> Any:
            def d_x() -> Numbers:
                if not np.iscomplexobj(x):
                    return chain(dy, real_slope(y, v, x))
                outwards = axis * np.sign(np.real(x / axis))
                return chain(dy, conj(analytic(y, v, x))) - outwards * np.real(chain(dy, conj(y)))

            v, x = np.multiply(given[0], 1), np.multiply(given[1], 1)
            return (
                lambda: unbroadcast(chain(dy, conj(in_order(y, v, x))), np.shape(v)),
                lambda: unbroadcast(d_x(), np.shape(x)),
            )

        given = v, x
        return y, back

    tangent_rule(
        [bessel],
        lambda t, y, v, x: chain(t, in_order(y, v, x)),
        lambda t, y, v, x: None if np.iscomplexobj(x) else chain(t, real_slope(y, v, x)),
    )


def _ive_slope(y: Numbers, v: Numbers, x: Numbers) -> Numbers:
    v, size = in_double(v), abs(in_double(x))
    near = _mean_slope(sp.ive, 1, v, size) - (size > 0) * sp.ive(v, size)
    # Only a whole order has real values below zero, where it is odd or even.
    return np.where(x < 0, 4 * (v / 2 - np.floor(v / 2)) - 1, 1) * _unless_far(v, size, 1, near)


def _jve_slope(y: Numbers, v: Numbers, x: Numbers) -> Numbers:
    return _mean_slope(sp.jve, -1, v, x)


def _yve_slope(y: Numbers, v: Numbers, x: Numbers) -> Numbers:
    return _from_below(sp.yve, 1, y, v, x) / x


_damped(sp.ive, _ive_slope, lambda y, v, x: _mean_slope(sp.ive, 1, v, x), 1)
_damped(sp.jve, _jve_slope, _jve_slope, 1j)
_damped(sp.yve, _yve_slope, _yve_slope, 1j)


def _spherical(bessel: Function, below: int, above: int) -> None:
    """The slope is a weighted mean of the neighbours, which have these signs."""

    def slope(y: Numbers, n: Numbers, z: Numbers) -> Numbers:
        n = whole(n)
        lower = below * chain(n, bessel(np.maximum(n - 1, 0), z))
        return (lower + above * (n + 1) * bessel(n + 1, z)) / (2 * n + 1)

    elementwise_rule(bessel, None, slope)

    @other_forms(bessel)
    def _(n: Numbers, z: Numbers, derivative: bool = False) -> Numbers:
        return slope(None, np.asarray(n), z) if derivative else bessel(n, z)


_spherical(sp.spherical_jn, 1, -1)
_spherical(sp.spherical_yn, 1, -1)
_spherical(sp.spherical_in, 1, 1)
_spherical(sp.spherical_kn, -1, -1)
