"""Elliptic integrals and functions. Slopes are in Carlson's forms, which do not cancel at m = 0."""

from typing import Any

import numpy as np
import scipy.special as sp

from adcompiler import elementwise_rule

from ...helpers import chain
from ...partials import in_double
from .declaring import Numbers, several_rule
from .stencil import difference


def _rf_slope(x: Numbers, y: Numbers, z: Numbers) -> Numbers:
    """That of the symmetric integral RF in its last argument."""
    return sp.elliprd(x, y, z) / -6


def _rg_slope(x: Numbers, y: Numbers, z: Numbers) -> Numbers:
    x, y, z = in_double(x), in_double(y), in_double(z)
    # This is 3 RF - z RD(x, y, z), which would cancel where z is large.
    return (chain(x, sp.elliprd(y, z, x)) + chain(y, sp.elliprd(z, x, y))) / 12


def _divided(function: np.ufunc, x: Numbers, *rest: Numbers) -> Numbers:
    """The slope of RD or RJ in `x`: a divided difference, unless `x` is near the last argument."""
    x, value = in_double(x), function(in_double(x), *rest)
    gap = x - rest[-1]
    apart = (sp.elliprd(rest[0], rest[1], x) - value) / (2 * gap)
    close = difference(function, 0, abs(x) / 64, x, *rest)
    return np.where(abs(gap) < 0.01 * abs(x), close, apart)


def _rd_last(value: Numbers, x: Numbers, y: Numbers, z: Numbers) -> Numbers:
    """By Euler's identity, since the function is homogeneous."""
    others = chain(x, _divided(sp.elliprd, x, y, z)) + chain(y, _divided(sp.elliprd, y, x, z))
    return -(1.5 * value + others) / z


def _rj_last(value: Numbers, x: Numbers, y: Numbers, z: Numbers, p: Numbers) -> Numbers:
    turns = (x, y, z), (y, z, x), (z, x, y)
    return -(1.5 * value + sum([chain(t[0], _divided(sp.elliprj, *t, p)) for t in turns])) / p


def _rc_slopes(value: Numbers, x: Numbers, y: Numbers) -> tuple[Numbers, Numbers]:
    """For a negative `y` it is a principal value, which RD does not have."""
    is_principal = (np.real(y) < 0) & (np.imag(y) == 0)
    in_x = (1 / np.sqrt(x * 1.0) - value) / (2.0 * x - 2.0 * y)
    in_y = (value - np.sqrt(x * 1.0) / y) / (2.0 * x - 2.0 * y)
    return (
        np.where(is_principal, in_x, _rf_slope(y, y, x)),
        np.where(is_principal, in_y, 2 * _rf_slope(x, y, y)),
    )


elementwise_rule(
    sp.elliprf,
    lambda _, x, y, z: _rf_slope(y, z, x),
    lambda _, x, y, z: _rf_slope(z, x, y),
    lambda _, x, y, z: _rf_slope(x, y, z),
)
elementwise_rule(
    sp.elliprg,
    lambda _, x, y, z: _rg_slope(y, z, x),
    lambda _, x, y, z: _rg_slope(z, x, y),
    lambda _, x, y, z: _rg_slope(x, y, z),
)
elementwise_rule(
    sp.elliprd,
    lambda _, x, y, z: _divided(sp.elliprd, x, y, z),
    lambda _, x, y, z: _divided(sp.elliprd, y, x, z),
    _rd_last,
)
elementwise_rule(
    sp.elliprj,
    lambda _, x, y, z, p: _divided(sp.elliprj, x, y, z, p),
    lambda _, x, y, z, p: _divided(sp.elliprj, y, z, x, p),
    lambda _, x, y, z, p: _divided(sp.elliprj, z, x, y, p),
    _rj_last,
)
elementwise_rule(
    sp.elliprc,
    lambda value, x, y: _rc_slopes(value, x, y)[0],
    lambda value, x, y: _rc_slopes(value, x, y)[1],
)


def _mean_slope(y: Numbers, a: Numbers, b: Numbers) -> Numbers:
    a, b = in_double(a) / y, in_double(b) / y
    return 2 / (3 * np.pi) * a * sp.elliprd(0.0, b * b, a * a)


elementwise_rule(sp.agm, _mean_slope, lambda y, a, b: _mean_slope(y, b, a))
elementwise_rule(sp.ellipk, lambda y, m: -_rf_slope(0.0, 1.0, 1 - m))
elementwise_rule(sp.ellipkm1, lambda y, p: _rf_slope(0.0, 1.0, p))
elementwise_rule(sp.ellipe, lambda y, m: _rf_slope(0.0, 1 - m, 1.0))


def _radicand(phi: Numbers, m: Numbers) -> Numbers:
    """`1 - m sin²(phi)`, as a sum that does not cancel for m up to one."""
    return np.cos(in_double(phi)) ** 2 + (1.0 - m) * np.sin(in_double(phi)) ** 2


def _reduced(phi: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """The number of half turns, and of the rest the cubed sine and the squared cosine."""
    phi = in_double(phi)
    turns = np.rint(phi / np.pi)
    sine, cosine = np.sin(phi), np.cos(phi)
    # At a quarter turn, rounding may have taken the other side.
    sign = 1 - 2 * (turns - 2 * np.floor(turns / 2))
    turns = np.where(sign * cosine < 0, turns + np.sign(sign * sine), turns)
    return turns, np.sign(cosine) * sine**3, cosine**2


def _first_kind_slope(y: Numbers, phi: Numbers, m: Numbers) -> Numbers:
    turns, cube, square = _reduced(phi)
    complete = _rf_slope(0.0, 1.0, np.where(turns == 0, 1.0, 1.0 - m))
    return -cube * _rf_slope(square, 1.0, _radicand(phi, m)) - 2 * turns * complete


def _second_kind_slope(y: Numbers, phi: Numbers, m: Numbers) -> Numbers:
    turns, cube, square = _reduced(phi)
    complete = _rf_slope(0.0, np.where(turns == 0, 1.0, 1.0 - m), 1.0)
    return cube * _rf_slope(square, _radicand(phi, m), 1.0) + 2 * turns * complete


elementwise_rule(sp.ellipkinc, lambda y, phi, m: 1 / np.sqrt(_radicand(phi, m)), _first_kind_slope)
elementwise_rule(sp.ellipeinc, lambda y, phi, m: np.sqrt(_radicand(phi, m)), _second_kind_slope)


def _jacobi_in_parameter(y: Any, u: Numbers, m: Numbers) -> tuple[Numbers, ...]:
    sn, cn, dn, phi = y
    turn = -dn * _first_kind_slope(u, phi, m)
    return cn * turn, -sn * turn, -sn * (sn / 2 + m * cn * turn) / dn, turn


several_rule(
    sp.ellipj,
    lambda y, u, m: (y[1] * y[2], -y[0] * y[2], -1.0 * m * y[0] * y[1], y[2]),
    _jacobi_in_parameter,
)
