"""Orthogonal polynomials, Legendre's functions and spherical harmonics.

A degree keeps its type, since SciPy has a stabler method for integers.
"""

from typing import Any

import numpy as np
import scipy.special as sp

from adcompiler import MissingRuleError, composition_rule, elementwise_rule

from ...helpers import PUBLIC_PATHS, chain
from .declaring import Function, Numbers, slopes_rule, ufunc
from .stencil import in_real


def _signed(n: Numbers) -> Numbers:
    return np.multiply(n, np.int64(1))


def _lower(polynomials: Function, n: Numbers, *args: Numbers) -> Numbers:
    """That of the degree below `n`, which is zero below the first."""
    if np.issubdtype(np.result_type(n), np.inexact):
        return polynomials(n - 1, *args)
    return np.where(n > 0, polynomials(np.maximum(n, 1) - 1, *args), 0)


def _legendre_slope(n: Numbers, x: Numbers) -> Numbers:
    return _lower(sp.eval_gegenbauer, np.where(n < -0.5, -1 - n, n), 1.5, x)


def _first_kind_slope(n: Numbers, x: Numbers) -> Numbers:
    return abs(n) * _lower(sp.eval_chebyu, abs(n), x)


def _second_kind_slope(n: Numbers, x: Numbers) -> Numbers:
    return 2.0 * np.sign(n + 1) * _lower(sp.eval_gegenbauer, abs(n + 1) - 1, 2.0, x)


def _jacobi_slope(n: Numbers, a: Numbers, b: Numbers, x: Numbers) -> Numbers:
    return (n + 1.0 + a + b) / 2 * _lower(sp.eval_jacobi, n, a + 1.0, b + 1.0, x)


def _shifted_jacobi_slope(n: Numbers, p: Numbers, q: Numbers, x: Numbers) -> Numbers:
    return 2 * _jacobi_slope(n, 1.0 * p - q, q - 1.0, 2 * x - 1) / sp.binom(2.0 * n + p - 1, n)


def _family(polynomials: np.ufunc, slope: Function) -> None:
    parameters = [in_real(polynomials, k) for k in range(polynomials.nin - 1)]
    elementwise_rule(polynomials, *parameters, lambda y, n, *rest: slope(_signed(n), *rest))


_family(sp.eval_legendre, _legendre_slope)
_family(sp.eval_chebyt, _first_kind_slope)
_family(sp.eval_chebyu, _second_kind_slope)
_family(sp.eval_chebyc, lambda n, x: _first_kind_slope(n, x / 2))
_family(sp.eval_chebys, lambda n, x: _second_kind_slope(n, x / 2) / 2)
_family(sp.eval_sh_legendre, lambda n, x: 2 * _legendre_slope(n, 2 * x - 1))
_family(sp.eval_sh_chebyt, lambda n, x: 2 * _first_kind_slope(n, 2 * x - 1))
_family(sp.eval_sh_chebyu, lambda n, x: 2 * _second_kind_slope(n, 2 * x - 1))
_family(sp.eval_gegenbauer, lambda n, a, x: 2.0 * a * _lower(sp.eval_gegenbauer, n, a + 1.0, x))
_family(sp.eval_jacobi, _jacobi_slope)
_family(sp.eval_sh_jacobi, _shifted_jacobi_slope)
_family(sp.eval_laguerre, lambda n, x: -_lower(sp.eval_genlaguerre, n, 1.0, x))
_family(sp.eval_genlaguerre, lambda n, a, x: -_lower(sp.eval_genlaguerre, n, a + 1.0, x))
elementwise_rule(sp.eval_hermite, None, lambda y, n, x: 2.0 * n * _lower(sp.eval_hermite, n, x))
elementwise_rule(sp.eval_hermitenorm, None, lambda y, n, x: n * _lower(sp.eval_hermitenorm, n, x))


def _over_sine(m: Numbers, v: Numbers, x: Numbers) -> Numbers:
    """`lpmv(m, v, x) / sqrt(1 - x²)` for `m >= 0`, by a recurrence that holds at the ends too."""
    below = (v + m - 1) * (v + m) * sp.lpmv(abs(m - 1), v - 1, x)
    plain = sp.lpmv(m, v, x) / np.sqrt((1 - x) * (1 + x))
    return np.where(m == 0, plain, (sp.lpmv(m + 1, v - 1, x) + below) / (-2 * m))


def _lpmv_slope(y: Numbers, order: Numbers, v: Numbers, x: Numbers) -> Numbers:
    m, v = abs(order * 1.0), np.where(v < -0.5, -1.0 - v, v)
    above, below = _over_sine(m + 1, v, x), _over_sine(abs(m - 1), v, x)
    slope = np.where(m == 0, -above, (chain((v + m) * (v - m + 1), below) - above) / 2)
    factor = np.power(-1.0, m) / sp.poch(v - m + 1, 2 * m)
    return chain(slope, np.where(order < 0, factor, 1))


elementwise_rule(sp.lpmv, None, in_real(sp.lpmv, 1), _lpmv_slope)


def _polar_slope(harmonic: Function, n: Numbers, m: Numbers, azimuth: Numbers) -> Numbers:
    """By the ladder operators. `harmonic` takes the order."""
    up = np.sqrt(np.maximum((1.0 * n - m) * (n + 1.0 + m), 0)) * np.exp(-1j * azimuth)
    down = np.sqrt(np.maximum((1.0 * n + m) * (n + 1.0 - m), 0)) * np.exp(1j * azimuth)
    return (chain(up, harmonic(m + 1)) - chain(down, harmonic(m - 1))) / 2


_HARMONIC = ufunc("sph_harm")  # until SciPy 1.17
slopes_rule(
    _HARMONIC,
    None,
    None,
    lambda y, m, n, azimuth, polar: 1j * m * y,
    lambda y, m, n, azimuth, polar: _polar_slope(
        lambda order: _HARMONIC(order, n, azimuth, polar), n, m, azimuth
    ),
)

if hasattr(sp, "sph_harm_y"):  # since SciPy 1.15
    for _name in ("sph_harm_y", "sph_legendre_p", "legendre_p", "assoc_legendre_p"):
        PUBLIC_PATHS[id(getattr(sp, _name))] = "scipy.special", _name

    elementwise_rule(
        sp.sph_harm_y,
        None,
        None,
        lambda y, n, m, polar, azimuth: _polar_slope(
            lambda order: sp.sph_harm_y(n, order, polar, azimuth), n, m, azimuth
        ),
        lambda y, n, m, polar, azimuth: 1j * m * y,
    )

    # These three have a first axis for derivatives, of which the rules cover none but the value.

    @composition_rule(sp.sph_legendre_p)
    def _(n: Numbers, m: Numbers, theta: Numbers, /) -> Any:
        return np.expand_dims(np.real(sp.sph_harm_y(n, m, theta, 0.0)), 0)

    @composition_rule(sp.legendre_p)
    def _(n: Numbers, z: Numbers, /) -> Any:
        return np.expand_dims(sp.eval_legendre(n, z), 0)

    @composition_rule(sp.assoc_legendre_p)
    def _(n: Numbers, m: Numbers, z: Numbers, /, *, norm: bool = False) -> Any:
        if np.iscomplexobj(z) or np.any(np.abs(z) > 1):
            cause = "the rule for assoc_legendre_p covers only real arguments from -1 to 1"
            raise MissingRuleError(cause, "Write it with scipy.special.hyp2f1.")
        n, m = np.asarray(n), np.asarray(m)
        factor = np.sqrt((n + 0.5) / sp.poch(n - m + 1, 2 * m)) if norm else 1
        return np.expand_dims(np.where(abs(m) > n, 0, factor * sp.lpmv(m, n, z)), 0)
