"""`scipy.linalg`: the exponential and the square root of a matrix."""

from typing import Any

import numpy as np
import scipy.linalg as la

from adcompiler import MissingRuleError, NonFiniteError, pullback_rule, stop_gradient

from ..helpers import call_site, is_device, namespace, scipy_namespace
from ..numpy.degeneracy import slack
from ..numpy.matrices import adjoint
from .sylvester import sylvester

_TERMS = 13  # of the series, which reach double precision for a norm up to 1/4
_MOST_SQUARINGS = 40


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
