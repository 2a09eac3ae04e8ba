"""`scipy.linalg`: eigenvalues, singular values and QR, with the cotangents of NumPy's."""

from typing import Any

import numpy as np
import scipy.linalg as la

from adcompiler import MissingRuleError, pullback_rule

from ..helpers import call_site, split_in_force, unbroadcast
from ..numpy.degeneracy import phase_slopes, refuse_phase
from ..numpy.eigenvalues import eigenvalue_cotangent, general_cotangent, hermitian_cotangent
from ..numpy.matrices import adjoint, cholesky_cotangent, hermitian_from, into_triangle
from ..numpy.orthogonal import qr_cotangent
from ..numpy.singular import singular_value_cotangent, svd_cotangent
from ..numpy.splits import general_apart, hermitian_apart, pencil_apart, singular_apart


@pullback_rule(la.svd)
def _(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    a = singular_apart(split_in_force(), a)
    y, site = la.svd(a, full_matrices, compute_uv, False, check_finite, lapack_driver), call_site()
    if not compute_uv:
        return y, lambda ds: (singular_value_cotangent(a, ds, site),)
    u, s, vh = y
    return y, lambda dy: (svd_cotangent(u, s, vh, dy[0], dy[1], dy[2], site),)


@pullback_rule(la.svdvals)
def _(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = singular_apart(split_in_force(), a)
    s, site = la.svdvals(a, False, check_finite), call_site()
    return s, lambda ds: (singular_value_cotangent(a, ds, site),)


@pullback_rule(la.qr)
def _(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    workspace = {} if lwork is None else {"lwork": lwork}  # SciPy 1.18 warns of any that is given
    y = la.qr(a, mode=mode, pivoting=pivoting, check_finite=check_finite, **workspace)
    site = call_site()
    if mode in ("r", "raw"):
        cause = f"the rule for scipy.linalg.qr does not cover mode={mode!r}"
        raise MissingRuleError(cause, "Use mode='economic', or np.linalg.qr.")
    q, r, *pivots = y
    order: Any = np.argsort(pivots[0])[..., None, :] if pivoting else None

    def back(dy: Any) -> Any:
        d = qr_cotangent(q, r, dy[0], dy[1], site)
        return (np.take_along_axis(d, order, -1) if pivoting else d,)

    return y, back


@pullback_rule(la.eig)
def _(
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    return _eig(a, b, right, check_finite, left or homogeneous_eigvals)


@pullback_rule(la.eigvals)
def _(
    a: Any,
    b: Any = None,
    overwrite_a: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    return _eig(a, b, False, check_finite, homogeneous_eigvals)


def _eig(a: Any, b: Any, right: bool, check_finite: bool, asks_more: bool) -> Any:
    if asks_more:
        cause = "the rule for scipy.linalg.eig covers neither left vectors nor homogeneous values"
        raise MissingRuleError(cause, "The left vectors are the rows of the right ones' inverse.")
    a, site = general_apart(split_in_force(), a, b), call_site()
    y = la.eig(a, b, right=right, check_finite=check_finite)
    w, v = y if right else (y, y)

    def back(dy: Any) -> Any:
        if b is not None and np.any(np.linalg.matrix_rank(b) < np.shape(b)[-1]):
            cause = "the rule for scipy.linalg.eig does not cover a singular second matrix"
            raise MissingRuleError(cause, "Eliminate its null space, or swap the two.", site())
        reduced = np.asarray(a) if b is None else np.linalg.solve(b, a)
        if right and b is not None and np.iscomplexobj(v):
            arbitrary = (w.imag != 0) | np.iscomplexobj(reduced)
            refuse_phase(phase_slopes(v, dy[1]), dy[1], arbitrary, site)
        if right:
            d = general_cotangent(reduced, w, v, dy[0], dy[1], site)
        else:
            d = eigenvalue_cotangent(reduced, w, dy, site)
        if b is None:
            return (d,)
        d = np.linalg.solve(adjoint(b), d)
        return unbroadcast(d, np.shape(a)), unbroadcast(-d @ adjoint(reduced), np.shape(b))

    return y, back


@pullback_rule(la.eigh)
def _(a: Any, b: Any = None, *, eigvals_only: bool = False, **options: Any) -> Any:
    return _eigh(a, b, eigvals_only, options)


@pullback_rule(la.eigvalsh)
def _(a: Any, b: Any = None, **options: Any) -> Any:
    return _eigh(a, b, True, options)


def _eigh(a: Any, b: Any, eigvals_only: bool, options: dict[str, Any]) -> Any:
    options = options | {"overwrite_a": False, "overwrite_b": False}
    lower, kind = options.get("lower", True), options.get("type", 1)
    a = (
        hermitian_apart(split_in_force(), a, lower)
        if b is None
        else pencil_apart(split_in_force(), a, b, lower, kind)
    )
    y, site = la.eigh(a, b, eigvals_only=eigvals_only, **options), call_site()
    first = options.get("subset_by_index")

    def back(dy: Any) -> Any:
        (w, x), (dw, dx) = ((y, None), (dy, None)) if eigvals_only else (y, dy)
        if b is None:
            d = _standard_cotangent(hermitian_from(a, lower), w, x, dw, dx, first, lower, site)
            return (into_triangle(d, lower),)
        d_a, d_b = _general_cotangents(a, b, w, x, dw, dx, first, kind, lower, site)
        return unbroadcast(d_a, np.shape(a)), unbroadcast(d_b, np.shape(b))

    return y, back


def _standard_cotangent(
    a: Any, w: Any, v: Any, dw: Any, dv: Any, first: Any, lower: bool, site: Any
) -> Any:
    """The Hermitian cotangent of `a`. `w` and `v` may be a part of its spectrum, and `v` None."""
    if not w.size:
        return np.zeros_like(a)
    if v is None or w.shape[-1] < a.shape[-1]:
        w, v, dw, dv = _completed(a, w, v, dw, dv, first, lower)
    d = hermitian_cotangent(w, v, dw, dv, lower, site)
    return 0.5 * (d + adjoint(d))


def _completed(a: Any, w: Any, v: Any, dw: Any, dv: Any, first: Any, lower: bool) -> Any:
    """The whole spectrum, with zero cotangents for the part that was not asked for."""
    values, vectors = np.linalg.eigh(a, "L" if lower else "U")
    count = w.shape[-1]
    runs = np.lib.stride_tricks.sliding_window_view(values, count, axis=-1)
    start = np.argmin(np.sum(np.abs(runs - w[..., None, :]), axis=-1), axis=-1, keepdims=True)
    start = start if first is None else np.full_like(start, first[0])
    offsets = np.arange(a.shape[-1]) - start
    chosen, source = (offsets >= 0) & (offsets < count), np.clip(offsets, 0, count - 1)
    d_values = np.where(chosen, np.take_along_axis(dw, source, -1), 0)
    if v is None:
        return values, vectors, d_values, None
    chosen, source = chosen[..., None, :], source[..., None, :]
    # Two runs of LAPACK need not agree on the vectors' signs, nor on those of close values.
    vectors = np.where(chosen, np.take_along_axis(v, source, -1), vectors)
    return values, vectors, d_values, np.where(chosen, np.take_along_axis(dv, source, -1), 0)


def _general_cotangents(
    a: Any, b: Any, w: Any, x: Any, dw: Any, dx: Any, first: Any, kind: int, lower: bool, site: Any
) -> Any:
    """Follow LAPACK, which reduces the problem to a standard one by the Cholesky factor of `b`."""
    a, b = np.broadcast_arrays(hermitian_from(a, lower), hermitian_from(b, lower))
    factor = np.linalg.cholesky(b)
    inverse = adjoint(np.linalg.inv(adjoint(factor)))
    outer = inverse if kind == 1 else adjoint(factor)
    reduced = outer @ a @ adjoint(outer)
    v = dv = None
    if x is not None:
        v, dv = (
            (inverse @ x, adjoint(factor) @ dx)
            if kind == 3
            else (adjoint(factor) @ x, inverse @ dx)
        )
    d = _standard_cotangent(reduced, w, v, dw, dv, first, lower, site)
    d_factor = -2 * adjoint(inverse) @ d @ reduced if kind == 1 else 2 * a @ factor @ d
    if x is not None:
        d_factor = d_factor + (dx @ adjoint(v) if kind == 3 else -x @ adjoint(dv))
    d_b = cholesky_cotangent(factor, d_factor, True)
    return into_triangle(adjoint(outer) @ d @ outer, lower), d_b if lower else adjoint(d_b)
