"""`scipy.linalg`: factorisations, and functions of a matrix. Its siblings have the rest.

The `overwrite_*` keywords only permit a write, and no rule here makes one.
"""

from typing import Any

import numpy as np
import scipy.linalg as la

from adcompiler import (
    MissingRuleError,
    NonFiniteError,
    UnsupportedError,
    composition_rule,
    nondifferentiable,
    pullback_rule,
)
from adcompiler.runtime.general.opaque import call_site
from adcompiler.runtime.registry import square_rule
from adcompiler.runtime.support import chain, unbroadcast

from ..numpy.degeneracy import slack
from ..numpy.matrices import adjoint, cholesky_cotangent, cofactors, per_matrix, triangle
from ..numpy.norms import kept, norm_slope
from ..numpy.tangents import squared_norm
from . import riccati, spectra, systems  # noqa: F401

nondifferentiable(la.bandwidth, la.issymmetric, la.ishermitian)


@pullback_rule(la.cholesky)
def _(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    y = la.cholesky(a, lower, False, check_finite)
    return y, lambda dy: (cholesky_cotangent(y, dy, lower).reshape(np.shape(a)),)


@pullback_rule(la.cho_factor)
def _(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    y = la.cho_factor(a, lower, False, check_finite)

    def back(dy: Any) -> Any:
        # LAPACK leaves the other triangle as it found it.
        untouched = triangle(np.where(y[0] == a, dy[0], 0), not lower, strict=True)
        return ((cholesky_cotangent(y[0], dy[0], lower) + untouched).reshape(np.shape(a)),)

    return y, back


@pullback_rule(la.det)
def _(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    # Near a singular matrix, the determinant and the inverse must share their rounding errors.
    y = la.det(a, False, check_finite)
    return y, lambda dy: (chain(per_matrix(dy), np.conj(cofactors(a, np.linalg.det(a)))),)


@pullback_rule(la.norm)
def _(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    y = la.norm(a, ord, axis, keepdims, check_finite)

    def back(dy: Any) -> Any:
        slope = norm_slope(np.asarray(a), kept(y, axis, keepdims), ord, axis)
        return (chain(kept(dy, axis, keepdims), slope),)

    return y, back


@square_rule(la.norm)
def _(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return squared_norm(a, ord, axis, keepdims)


@pullback_rule(la.expm)
def _(A: Any) -> Any:
    y = la.expm(A)

    def back(dy: Any) -> Any:
        if not y.size:
            return (dy,)
        a_h = adjoint(np.reshape(A, y.shape))
        d = la.expm_frechet(a_h, dy, compute_expm=False, check_finite=False)
        return (d.reshape(np.shape(A)),)

    return y, back


@pullback_rule(la.sqrtm)
def _(A: Any) -> Any:
    y, site = la.sqrtm(A), call_site()
    if np.ndim(A) < 2:
        raise MissingRuleError("the rule for scipy.linalg.sqrtm needs a matrix", "Use np.sqrt.")
    return y, lambda dy: (_root_cotangent(y, dy, site),)


def _root_cotangent(root: Any, d_root: Any, site: Any) -> Any:
    d = np.zeros_like(root)
    for index in np.ndindex(root.shape[:-2]) if root.size else ():
        values = np.linalg.eigvals(root[index]) if np.isfinite(root[index]).all() else np.zeros(1)
        if np.all(np.abs(values[:, None] + values) > slack(values)):
            d[index] = _sylvester(adjoint(root[index]), adjoint(root[index]), d_root[index])
        elif np.any(d_root[index] != 0):
            cause = "the square root of a singular matrix has no derivative"
            raise NonFiniteError(cause, "Add a small multiple of the identity first.", site())
    return d


def _sylvester(a: Any, b: Any, q: Any) -> Any:
    return _solved(lambda q: la.solve_sylvester(a.astype(q.dtype), b.astype(q.dtype), q), q)


def _solved(solve: Any, q: Any) -> Any:
    """SciPy's matrix equations refuse a right side that is not finite, and a cotangent may be."""
    finite = np.isfinite(q).all(axis=(-2, -1), keepdims=True)
    return np.where(finite, solve(np.where(finite, q, 0)), np.nan)


def _refuse_unsolved(x: Any, coefficients: Any, terms: Any) -> None:
    """With real coefficients and a complex solution, SciPy can return what solves nothing.

    `terms()` gives matrices that sum to zero if `x` is the solution.
    """
    if np.iscomplexobj(x) and not all(map(np.iscomplexobj, coefficients)):
        parts = np.broadcast_arrays(*terms())
        allowed = np.sqrt(np.finfo(x.dtype).eps) * np.linalg.norm(parts)
        if np.linalg.norm(np.sum(parts, axis=0)) > allowed:
            cause = "SciPy's result does not solve this equation, which mixes real and complex"
            raise UnsupportedError(cause, "Make all of its matrices complex.")


@pullback_rule(la.solve_sylvester)
def _(a: Any, b: Any, q: Any) -> Any:
    x = la.solve_sylvester(a, b, q)
    _refuse_unsolved(x, (a, b), lambda: (a @ x, x @ b, np.negative(q)))

    def back(dx: Any) -> Any:
        z = _sylvester(adjoint(a), adjoint(b), dx)
        return (
            lambda: unbroadcast(-z @ adjoint(x), np.shape(a)),
            lambda: unbroadcast(-adjoint(x) @ z, np.shape(b)),
            unbroadcast(z, np.shape(q)),
        )

    return x, back


@pullback_rule(la.solve_continuous_lyapunov)
def _(a: Any, q: Any) -> Any:
    x, square = la.solve_continuous_lyapunov(a, q), np.atleast_2d(a)
    _refuse_unsolved(x, (a,), lambda: (square @ x, x @ adjoint(square), np.negative(q)))

    def back(dx: Any) -> Any:
        a_h = adjoint(square).astype(dx.dtype)
        z = _solved(lambda q: la.solve_continuous_lyapunov(a_h, q), dx)
        return (
            lambda: unbroadcast(-z @ adjoint(x) - adjoint(z) @ x, np.shape(a)),
            unbroadcast(z, np.shape(q)),
        )

    return x, back


@pullback_rule(la.solve_discrete_lyapunov)
def _(a: Any, q: Any, method: Any = None) -> Any:
    x = la.solve_discrete_lyapunov(a, q, method)
    _refuse_unsolved(x, (a,), lambda: (a @ x @ adjoint(a), -x, q))

    def back(dx: Any) -> Any:
        a_h = adjoint(a).astype(dx.dtype)
        z = _solved(lambda q: la.solve_discrete_lyapunov(a_h, q, method), dx)
        return (
            lambda: unbroadcast(z @ a @ adjoint(x) + adjoint(z) @ a @ x, np.shape(a)),
            unbroadcast(z, np.shape(q)),
        )

    return x, back


@pullback_rule(la.block_diag)
def _(*arrs: Any) -> Any:
    def back(dy: Any) -> Any:
        entries, top, left = [], 0, 0
        for block in arrs:
            height, width = (1, 1, *np.shape(block))[-2:]
            d = dy[..., top : top + height, left : left + width]
            entries.append(unbroadcast(d, np.shape(block)))
            top, left = top + height, left + width
        return entries

    return la.block_diag(*arrs), back


@composition_rule(la.toeplitz)
def _(c: Any, r: Any = None) -> Any:
    column = np.atleast_1d(c)
    row = np.conj(column) if r is None else np.atleast_1d(r)
    m, n = column.shape[-1], row.shape[-1]
    stack = np.broadcast_shapes(column.shape[:-1], row.shape[:-1])
    column, row = np.broadcast_to(column, (*stack, m)), np.broadcast_to(row, (*stack, n))
    diagonals = np.concatenate([row[..., :0:-1], column], axis=-1)
    return diagonals[..., np.arange(m)[:, None] - np.arange(n) + n - 1]
