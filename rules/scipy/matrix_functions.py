"""`scipy.linalg`: functions of a matrix, and its polar factors. All hold at repeated values."""

from typing import Any

import numpy as np
import scipy.linalg as la

from adcompiler import (
    MissingRuleError,
    NonFiniteError,
    call_opaque,
    closure_convert,
    composition_rule,
    nondifferentiable,
    pullback_rule,
    stop_gradient,
)

from ..helpers import call_site, is_device, namespace, scipy_namespace
from ..numpy.degeneracy import slack
from ..numpy.matrices import adjoint
from ..own import with_value
from .sylvester import sylvester

_TERMS = 13  # of the series, which reach double precision for a norm up to 1/4
_MOST_SQUARINGS = 40
# Padé's approximant of the logarithm, which has double precision within 1/4 of the identity.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


def _exponential_slope(a: Any, direction: Any) -> Any:
    """`expm_frechet`, which CuPy lacks. Past a norm of 2**38, it is NaN.

    The number of squarings stays on the device, so all are made, and the spare ones dropped.
    """
    norm = stop_gradient(np.max(np.sum(np.abs(a), 0)))
    squarings = np.ceil(np.log2(np.maximum(4 * norm, 1)))
    a, direction = a / 2**squarings, direction / 2**squarings
    eye = namespace(a).eye(len(a), dtype=a.dtype)
    y, slope = eye, np.zeros_like(eye)
    for k in range(_TERMS, 0, -1):
        y, slope = eye + a @ y / k, (direction @ y + a @ slope) / k
    for k in range(_MOST_SQUARINGS):
        is_due = k < squarings
        y, slope = np.where(is_due, y @ y, y), np.where(is_due, y @ slope + slope @ y, slope)
    return np.where(squarings <= _MOST_SQUARINGS, slope, np.nan)


@pullback_rule(la.expm)
def _(A: Any) -> Any:
    y = scipy_namespace(A).linalg.expm(A)

    def back(dy: Any) -> Any:
        if not y.size:
            return (dy,)
        a_h = adjoint(np.reshape(A, y.shape))
        if is_device(y):
            return (_exponential_slope(a_h, dy),)
        d = np.zeros_like(dy)
        for index in np.ndindex(y.shape[:-2]):  # unlike `expm`, it takes no stack before SciPy 1.16
            d[index] = la.expm_frechet(
                a_h[index], dy[index], compute_expm=False, check_finite=False
            )
        return (d.reshape(np.shape(A)),)

    return y, back


@pullback_rule(la.sqrtm)
def _(A: Any, *rest: Any, **options: Any) -> Any:
    y, site = la.sqrtm(A, *rest, **options), call_site()
    if np.ndim(A) < 2:
        raise MissingRuleError("the rule for scipy.linalg.sqrtm needs a matrix", "Use np.sqrt.")
    if isinstance(y, tuple):  # with `disp=False`, the rounding error comes second
        return y, lambda dy: (_root_cotangent(y[0], dy[0], site),)
    return y, lambda dy: (_root_cotangent(y, dy, site),)


def _root_cotangent(root: Any, d_root: Any, site: Any) -> Any:
    if root.dtype == np.clongdouble:  # as SciPy 1.13 returns it, and LAPACK does not take it
        root, d_root = root.astype(complex), d_root.astype(complex)
    d = np.zeros_like(root)
    for index in np.ndindex(root.shape[:-2]) if root.size else ():
        values = np.linalg.eigvals(root[index]) if np.isfinite(root[index]).all() else np.zeros(1)
        if np.all(np.abs(values[:, None] + values) > slack(values)):
            d[index] = sylvester(adjoint(root[index]), adjoint(root[index]), d_root[index])
        elif np.any(d_root[index] != 0):
            cause = "the square root of a singular matrix has no derivative"
            raise NonFiniteError(cause, "Add a small multiple of the identity first.", site())
    return d


@nondifferentiable
def _regular(a: Any, name: str) -> None:
    if np.ndim(a) < 2:
        raise MissingRuleError(
            f"the rule for a matrix's {name} needs two axes", "Use np.atleast_2d."
        )
    values = np.linalg.eigvals(a)
    if np.any(np.abs(values) <= slack(values) / 16):
        cause = f"the {name} of a singular matrix has no derivative"
        raise NonFiniteError(cause, "Add a small multiple of the identity first.")


def _double(a: Any) -> Any:
    return np.asarray(a, complex if np.iscomplexobj(a) else float)


@nondifferentiable
def _is_far(step: Any) -> bool:
    return bool(np.max(np.sum(np.abs(step), -2), initial=0) > 0.25)


@nondifferentiable
def _scale(a: Any) -> Any:
    """The geometric mean of the eigenvalues' sizes. Dividing by it spares roots."""
    return np.exp(np.linalg.slogdet(a)[1] / a.shape[-1])[..., None, None]


def _logarithm(a: Any) -> Any:
    """SciPy's own draws from the global generator, so it is not called a second time."""
    identity, scale = np.eye(a.shape[-1]), _scale(a)
    root, factor = a / scale, 1.0
    while _is_far(root - identity):
        root, factor = _double(la.sqrtm(root)), 2 * factor
    step = (root - identity)[..., None, :, :]
    terms = np.linalg.solve(identity + (1 + _NODES[:, None, None]) / 2 * step, step)
    return factor / 2 * np.sum(_WEIGHTS[:, None, None] * terms, -3) + np.log(scale) * identity


def _with_estimate(y: Any, rest: Any, options: Any) -> Any:
    """With `disp=False`, the rounding error comes second."""
    return y if (*rest, options.get("disp", True))[0] else (y, 0.0)


@composition_rule(la.logm)
def _(A: Any, *rest: Any, **options: Any) -> Any:
    _regular(A, "logarithm")
    return _with_estimate(_logarithm(_double(A)), rest, options)


@composition_rule(la.fractional_matrix_power)
def _(A: Any, t: Any) -> Any:
    if isinstance(t, (int, np.integer)):
        return np.linalg.matrix_power(_double(A), t)
    _regular(A, "fractional power")
    return la.expm(t * _logarithm(_double(A)))


@composition_rule(la.signm)
def _(A: Any, *rest: Any, **options: Any) -> Any:
    _regular(A, "sign")
    a = _double(A)
    return _with_estimate(np.linalg.solve(_double(la.sqrtm(a @ a)), a), rest, options)


@nondifferentiable
def _is_near(a: Any, b: Any) -> bool:
    return bool(np.max(np.abs(a - b)) <= 1e-3 * np.max(np.abs(b)))


@composition_rule(la.funm, writes=True)
def _(A: Any, func: Any, disp: bool = True) -> Any:
    converted, leaves = closure_convert(func)
    plain = stop_gradient(call_opaque(la.funm, A, func, disp))
    w, v = np.linalg.eig(A)
    followed = (v * converted(leaves, w.astype(complex))[..., None, :]) @ np.linalg.inv(v)
    if not _is_near(followed, plain if disp else plain[0]):
        cause = "scipy.linalg.funm is not accurate at a defective matrix, nor is its derivative"
        raise NonFiniteError(cause, "Use a function of its own, such as expm, logm or sinm.")
    return with_value(plain, followed) if disp else (with_value(plain[0], followed), plain[1])


@pullback_rule(la.polar)
def _(a: Any, side: str = "right") -> Any:
    y, site = la.polar(a, side), call_site()
    u = y[0]

    def back(dy: Any) -> Any:
        if side == "right":
            return (_polar_cotangent(np.asarray(a), u, dy[0], dy[1], site),)
        flipped = _polar_cotangent(adjoint(np.asarray(a)), adjoint(u), adjoint(dy[0]), dy[1], site)
        return (adjoint(flipped),)

    return y, back


def _polar_cotangent(a: Any, u: Any, du: Any, dp: Any, site: Any) -> Any:
    """For `a = u @ p`, in which `p` is the Hermitian matrix `adjoint(u) @ a`."""
    dp = (dp + adjoint(dp)) / 2
    du, d = du + a @ dp, u @ dp
    for index in np.ndindex(a.shape[:-2]) if a.size else ():
        if a.shape[-2] < a.shape[-1]:
            parts = adjoint(a[index]), adjoint(u[index]), adjoint(du[index])
            d[index] += adjoint(_unitary_cotangent(*parts, site))
        else:
            d[index] += _unitary_cotangent(a[index], u[index], du[index], site)
    return d


def _unitary_cotangent(a: Any, u: Any, du: Any, site: Any) -> Any:
    """`a` is no wider than it is tall."""
    p, along = adjoint(u) @ a, adjoint(u) @ du
    if _is_singular(p):
        if np.any(du != 0):
            cause = "the polar factors of a matrix below full rank have no derivative"
            raise NonFiniteError(cause, "Perturb the matrix, or drop its null space.", site())
        return du
    turn = u @ sylvester(p, p, along - adjoint(along))
    return turn + adjoint(np.linalg.solve(p, adjoint(du - u @ along)))


@nondifferentiable
def _is_singular(p: Any) -> bool:
    values = np.linalg.eigvalsh(p)
    return bool(values[0] <= slack(values)[0])
