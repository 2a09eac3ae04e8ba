"""Pseudo-inverses and least squares."""

from typing import Any

import numpy as np

from adcompiler import NonFiniteError, pullback_rule

from ..helpers import beside, call_site, is_device, namespace
from .degeneracy import gaps, quotient
from .matrices import adjoint, as_columns, hermitian_from, into_triangle, per_matrix, transposed
from .products import as_array
from .singular import through_values

_RCOND = 1e-15  # the default of both libraries


@pullback_rule(np.linalg.pinv)
def _(a: Any, rcond: Any = None, hermitian: bool = False, **tolerance: Any) -> Any:
    if is_device(a) and not hermitian:  # CuPy has no such option, and takes no None
        y = np.linalg.pinv(a, _RCOND if rcond is None else rcond, **tolerance)
    else:
        y = np.linalg.pinv(a, rcond, hermitian, **tolerance)
    site = call_site()

    def back(dy: Any) -> Any:
        cut = tolerance.get("rtol", _RCOND) if rcond is None else rcond
        cut = max(y.shape[-2:]) * np.finfo(y.dtype).eps if cut is None else cut
        if hermitian:
            return (into_triangle(pinv_cotangent(hermitian_from(a, True), y, dy, cut, site), True),)
        return (pinv_cotangent(as_array(a), y, dy, cut, site),)

    return y, back


def pinv_cotangent(a: Any, y: Any, dy: Any, cut: Any, site: Any) -> Any:
    """The cotangent of `a`, whose singular values up to `cut` times the largest were dropped."""
    m, n = a.shape[-2:]
    if m < n:
        return adjoint(pinv_cotangent(adjoint(a), adjoint(y), adjoint(dy), cut, site))
    is_full = np.abs(np.sum(y * transposed(a), axis=(-2, -1)) - n) < 0.01
    if not is_device(a) and np.all(is_full):
        return _full_rank_cotangent(a, y, dy)
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    kept = s > np.expand_dims(beside(cut, s), -1) * s[..., :1]
    d = _truncated_inverse_cotangent(u, s, vh, kept, adjoint(dy), site)
    # Unlike the decomposition, the short formula has a derivative at repeated singular values.
    return np.where(per_matrix(is_full), _full_rank_cotangent(a, y, dy), d) if is_device(a) else d


def _full_rank_cotangent(a: Any, y: Any, dy: Any) -> Any:
    y_h = adjoint(y)
    d = -y_h @ (dy @ y_h)
    return d if a.shape == y.shape else d + (adjoint(dy) - a @ (y @ adjoint(dy))) @ (y @ y_h)


def _truncated_inverse_cotangent(u: Any, s: Any, vh: Any, kept: Any, d: Any, site: Any) -> Any:
    """The cotangent of `(u * s) @ vh`, given that of `(u / s) @ vh` over the kept values."""
    inverse = 1 / np.where(kept, s, np.inf)
    astride = kept[..., None, :] != kept[..., :, None]
    # CuPy cuts by value, in this same decomposition, so it cannot part equal ones.
    if not is_device(s) and np.any(astride & (gaps(s) == 0)):
        cause = "the cut-off for small singular values falls among repeated ones"
        raise NonFiniteError(cause, "Choose another cut-off.", site())
    across, down = inverse[..., None, :], inverse[..., :, None]
    # The divided differences of 1 / s, written so that equal singular values do no harm.
    even = np.where(astride, gaps(inverse) / np.where(astride, gaps(s), 1), -across * down)
    sums = np.where(astride, s[..., None, :] + s[..., :, None], 1)
    odd = np.where(astride, (across + down) / sums, across * down)
    rows, columns = adjoint(u) @ d, d @ adjoint(vh)
    core = rows @ adjoint(vh)
    inner = 0.5 * (even * (core + adjoint(core)) + odd * (core - adjoint(core)))
    result = u @ inner @ vh
    if u.shape[-2] > vh.shape[-1]:
        return result + ((columns - u @ core) * across**2) @ vh
    return result + u @ (down**2 * (rows - core @ vh))


@pullback_rule(np.linalg.lstsq)
def _(a: Any, b: Any, rcond: Any = None) -> Any:
    y, site = np.linalg.lstsq(a, b, rcond), call_site()
    return y, lambda dy: lstsq_cotangents(as_array(a), as_array(b), y, dy, site)


def lstsq_cotangents(a: Any, b: Any, y: Any, dy: Any, site: Any) -> Any:
    """The cotangents of `a` and `b`, from one decomposition: LAPACK keeps none of its own."""
    is_vector = b.ndim == 1
    b, x, dx = as_columns(b, is_vector), as_columns(y[0], is_vector), as_columns(dy[0], is_vector)
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    kept = namespace(s).arange(len(s)) < y[2]
    d_residual = 2 * (b - a @ x) * dy[1] if np.size(y[1]) else np.zeros_like(b)

    def d_a() -> Any:
        d = _truncated_inverse_cotangent(u, s, vh, kept, b @ adjoint(dx), site)
        return d - d_residual @ adjoint(x) + through_values(u, s, vh, dy[3], site)

    d_b = u @ quotient(vh @ dx, s[:, None], ~kept[:, None]) + d_residual
    return d_a, d_b[:, 0] if is_vector else d_b
