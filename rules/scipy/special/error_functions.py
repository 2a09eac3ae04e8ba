"""Error functions, the normal distribution, and the Faddeeva function with its relatives."""

import math

import numpy as np
import scipy.special as sp

from adcompiler import elementwise_rule

from ...helpers import chain, in_cuda, is_narrow, vectorised
from ...partials import in_double
from .declaring import Numbers, inverse_rule, polynomial, several_rule, slopes_rule

_ROOT_PI, _ROOT_2PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2 * math.pi), math.sqrt(2)


def erfcx_slope(y: Numbers, x: Numbers) -> Numbers:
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
slopes_rule(sp.log_ndtr, lambda y, x: 2 / _ROOT_2PI / sp.erfcx(-x / _ROOT_2))
elementwise_rule(sp.ndtri, lambda y, x: _ROOT_2PI * np.exp(0.5 * y * y))
vectorised(sp.erf, sp.erfc, sp.ndtr)
in_cuda(sp.erf, "erf({0})")
in_cuda(sp.erfc, "erfc({0})")
in_cuda(sp.ndtr, "normcdf({0})")

inverse_rule(sp.ndtri_exp, "p", sp.log_ndtr, "y")
elementwise_rule(sp.erfi, lambda y, x: 2 / _ROOT_PI * np.exp(x * x))
elementwise_rule(
    sp.owens_t,
    lambda y, h, a: -0.5 / _ROOT_2PI * np.exp(-0.5 * h * h) * sp.erf(chain(a, h) / _ROOT_2),
    lambda y, h, a: np.exp(-0.5 * h * h * (1.0 + a * a)) / (2 * np.pi * (1.0 + a * a)),
)
elementwise_rule(
    sp.nrdtrimn,
    lambda y, p, std, x: -_ROOT_2PI * std * np.exp(0.5 * sp.ndtri(p) ** 2),
    lambda y, p, std, x: -sp.ndtri(p),
    lambda y, p, std, x: 1,
)
elementwise_rule(
    sp.nrdtrisd,
    lambda y, mean, p, x: -1 / sp.ndtri(p),
    lambda y, mean, p, x: -_ROOT_2PI * y / sp.ndtri(p) * np.exp(0.5 * sp.ndtri(p) ** 2),
    lambda y, mean, p, x: 1 / sp.ndtri(p),
)

# The Faddeeva function w has w' = 2i/√π - 2zw, whose terms cancel far out. There its derivatives
# are these series in 1 / (2 z²), plus those of a Gaussian that counts only on the real axis.
_FIRST = tuple(float(math.prod(range(1, 2 * k + 2, 2))) for k in reversed(range(18)))
_SECOND = tuple(2 * (len(_FIRST) - k) * term for k, term in enumerate(_FIRST))


def _is_far(z: Numbers) -> Numbers:
    return np.greater(abs(z), 8) & np.greater(np.imag(z), -0.3 * abs(np.real(z)))


def _gaussian_part(z: Numbers) -> Numbers:
    return np.where(abs(np.imag(z)) < 1, np.exp(-z * z), 0)


def _wofz_slope(y: Numbers, z: Numbers) -> Numbers:
    z = in_double(z) + 0j
    w = 0.5 / z / z
    far = -2j / _ROOT_PI * w * polynomial(_FIRST, w) - 2 * chain(z, _gaussian_part(z))
    return np.where(_is_far(z), far, 2j / _ROOT_PI - 2 * z * _in_full(sp.wofz, y, z))


def _dawsn_slope(y: Numbers, x: Numbers) -> Numbers:
    x = in_double(x)
    w, is_far = 0.5 / x / x, _is_far(x) & _is_far(-x)
    return np.where(is_far, -w * polynomial(_FIRST, w), 1 - 2 * x * _in_full(sp.dawsn, y, x))


def _in_full(function: np.ufunc, y: Numbers, x: Numbers) -> Numbers:
    return function(x) if is_narrow(np.result_type(y)) else y


elementwise_rule(sp.wofz, _wofz_slope)
elementwise_rule(sp.dawsn, _dawsn_slope)


def _voigt_slope(x: Numbers, sigma: Numbers, gamma: Numbers, order: int) -> Numbers:
    """A derivative, in `x + i gamma`, of the analytic function whose real part is the profile."""
    u, width = in_double(x) + 1j * in_double(gamma), _ROOT_2 * in_double(sigma)
    is_far = _is_far(u / np.where(width == 0, 1e-9 * abs(u), width))
    z, s = u / width, 0.5 * (width / u) ** 2
    w = np.where(is_far, _gaussian_part(z), sp.wofz(z))
    first = np.where(is_far, 0, 2j / _ROOT_PI) - 2 * chain(z, w)
    if order == 1:
        near, far = first, -1j * polynomial(_FIRST, s) / u / u
    else:
        near, far = -2 * (w + chain(z, first)), 1j * polynomial(_SECOND, s) / u / u / u
    near = chain(np.where(width == 0, 0, near), _ROOT_PI / width ** (order + 1))
    return (near + np.where(is_far, far, 0)) / np.pi


elementwise_rule(
    sp.voigt_profile,
    lambda y, x, sigma, gamma: np.real(_voigt_slope(x, sigma, gamma, 1)),
    lambda y, x, sigma, gamma: sigma * np.real(_voigt_slope(x, sigma, gamma, 2)),  # as heat spreads
    lambda y, x, sigma, gamma: -np.imag(_voigt_slope(x, sigma, gamma, 1)),
)


def _fresnel_slopes(y: Numbers, x: Numbers) -> tuple[Numbers, Numbers]:
    angle = np.pi / 2 * in_double(x) * x
    return np.sin(angle), np.cos(angle)


def _modified_fresnel(function: np.ufunc, i: complex) -> None:
    turn = np.exp(-i * np.pi / 4).item() / _ROOT_PI
    several_rule(function, lambda y, x: (-np.exp(i * x * x), -2 * i * x * y[1] - turn))


several_rule(sp.fresnel, _fresnel_slopes)
_modified_fresnel(sp.modfresnelp, 1j)
_modified_fresnel(sp.modfresnelm, -1j)
