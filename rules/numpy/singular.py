"""The singular value decomposition, and what rests on it: pseudo-inverses and least squares."""

from typing import Any

import numpy as np

from adcompiler import NonFiniteError, pullback_rule
from adcompiler.runtime.general.opaque import call_site

from .degeneracy import (
    denoised,
    exceeds_rounding,
    gaps,
    inverse_gaps,
    phase_slopes,
    refuse_phase,
    refuse_values,
    refuse_vectors,
    repeats,
    slack,
    used,
    with_phase_fixed,
)
from .eigenvalues import hermitian_cotangent
from .matrices import adjoint, as_columns, hermitian_from, identity_like, into_triangle, transposed

_REPEATED = "a singular vector of a repeated singular value is used"
_NULL = "a singular vector is used that lies in a null space of more than one dimension"


@pullback_rule(np.linalg.svd)
def _(a: Any, full_matrices: bool = True, compute_uv: Any = True, hermitian: bool = False) -> Any:
    y, site = np.linalg.svd(a, full_matrices, compute_uv, hermitian), call_site()

    def back(dy: Any) -> Any:
        if not compute_uv:
            d = singular_value_cotangent(hermitian_from(a, True) if hermitian else a, dy, site)
        elif hermitian:
            d = _hermitian_svd_cotangent(y[0], y[1], y[2], dy[0], dy[1], dy[2], site)
        else:
            d = svd_cotangent(y[0], y[1], y[2], dy[0], dy[1], dy[2], site)
        return (into_triangle(d, True) if hermitian else d,)

    return y, back


@pullback_rule(np.linalg.svdvals)
def _(x: Any, /) -> Any:
    site = call_site()
    return np.linalg.svdvals(x), lambda ds: (singular_value_cotangent(x, ds, site),)


def singular_value_cotangent(a: Any, ds: Any, site: Any) -> Any:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return _through_values(u, s, vh, ds, site)


def _through_values(u: Any, s: Any, vh: Any, ds: Any, site: Any) -> Any:
    refuse_values(s, ds, repeats(s, slack(s)[..., None]), "singular value", site)
    return (u * np.where(s == 0, 0, ds)[..., None, :]) @ vh  # at zero, the slope is that of abs


def svd_cotangent(u: Any, s: Any, vh: Any, du: Any, ds: Any, dvh: Any, site: Any) -> Any:
    m, n = u.shape[-2], vh.shape[-1]
    if m < n:
        flipped = svd_cotangent(adjoint(vh), s, adjoint(u), adjoint(dvh), ds, adjoint(du), site)
        return adjoint(flipped)
    u, extra, du, d_extra = u[..., :n], u[..., n:], du[..., :n], du[..., n:]
    v, dv = adjoint(vh), adjoint(dvh)
    repeated, zero = repeats(s, slack(s)[..., None]), s <= slack(s)
    if repeated.any() or zero.any():
        refuse_vectors(repeated.any(-1) & (used(du) | used(dv)), _REPEATED, site)
        refuse_vectors(zero & used(du) & (m > n), _NULL, site)
        refuse_values(s, ds, repeated, "singular value", site)
        _refuse_zero(s, ds, zero & (repeated.any(-1) | (m > n or u.dtype.kind == "c")), site)
    inverse = 1 / np.where(zero, np.inf, s)
    on_diagonal = ds
    if u.dtype.kind == "c":
        turn = denoised(phase_slopes(u, du), du, s * inverse[..., :1])
        refuse_phase(turn, du, zero, site)
        # The reduction to bidiagonal form leaves the first row of a real basis as it is.
        dv, on_diagonal = with_phase_fixed(v, dv, 0, site, turn, du), ds + 1j * turn * inverse
    along, right = adjoint(u) @ du, vh @ dv
    left, right = along - adjoint(along), right - adjoint(right)
    sums = s[..., None, :] + s[..., :, None]
    sums = np.where(repeated | np.eye(n, dtype=bool), np.inf, sums)
    inner = 0.5 * ((left + right) * inverse_gaps(s, repeated) + (left - right) / sums)
    inner = inner + identity_like(v) * on_diagonal[..., None, :]
    if m == n:
        return u @ inner @ vh
    rows = u @ (inner - along * inverse[..., None, :]) + du * inverse[..., None, :]
    if extra.size:
        refuse_vectors(used(d_extra) & (zero.any(-1, keepdims=True) | (m > n + 1)), _NULL, site)
    if extra.shape[-1] == 1:
        refuse_phase(phase_slopes(extra, d_extra), d_extra, True, site)
        rows = rows - extra @ (adjoint(d_extra) @ u * inverse[..., None, :])
    return rows @ vh


def _refuse_zero(s: Any, ds: Any, at_kink: Any, site: Any) -> None:
    # The product of the three factors is smooth here, but the zero hides its vectors' cotangents.
    if np.any(at_kink & exceeds_rounding(ds, s, ds)):
        cause = "a singular value is zero, and has no derivative"
        remedy = "Leave it out, or use np.linalg.svdvals, which takes its slope to be zero."
        raise NonFiniteError(cause, remedy, site())


def _hermitian_svd_cotangent(u: Any, s: Any, vh: Any, du: Any, ds: Any, dvh: Any, site: Any) -> Any:
    repeated = repeats(s, slack(s)[..., None])
    refuse_vectors(repeated.any(-1) & (used(du) | used(adjoint(dvh))), _REPEATED, site)
    refuse_values(s, ds, repeated, "singular value", site)
    signs = np.sign(np.sum(u * transposed(vh), axis=-2).real)
    d_vectors = du + adjoint(dvh) * signs[..., None, :]
    return hermitian_cotangent(s * signs, u, ds * signs, d_vectors, True, site)


@pullback_rule(np.linalg.pinv)
def _(a: Any, rcond: Any = None, hermitian: bool = False, **tolerance: Any) -> Any:
    y, site = np.linalg.pinv(a, rcond, hermitian, **tolerance), call_site()

    def back(dy: Any) -> Any:
        cut = tolerance.get("rtol", 1e-15) if rcond is None else rcond
        cut = max(y.shape[-2:]) * np.finfo(y.dtype).eps if cut is None else cut
        if hermitian:
            return (into_triangle(pinv_cotangent(hermitian_from(a, True), y, dy, cut, site), True),)
        return (pinv_cotangent(np.asarray(a), y, dy, cut, site),)

    return y, back


def pinv_cotangent(a: Any, y: Any, dy: Any, cut: Any, site: Any) -> Any:
    """The cotangent of `a`, whose singular values up to `cut` times the largest were dropped."""
    m, n = a.shape[-2:]
    if m < n:
        return adjoint(pinv_cotangent(adjoint(a), adjoint(y), adjoint(dy), cut, site))
    ranks = np.sum(y * transposed(a), axis=(-2, -1))
    if np.all(np.abs(ranks - n) < 0.01):
        # At full rank the inverse itself is all that is needed.
        y_h = adjoint(y)
        d = -y_h @ (dy @ y_h)
        return d if m == n else d + (adjoint(dy) - a @ (y @ adjoint(dy))) @ (y @ y_h)
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    kept = s > np.asarray(cut)[..., None] * s[..., :1]
    return _truncated_inverse_cotangent(u, s, vh, kept, adjoint(dy), site)


def _truncated_inverse_cotangent(u: Any, s: Any, vh: Any, kept: Any, d: Any, site: Any) -> Any:
    """The cotangent of `(u * s) @ vh`, given that of `(u / s) @ vh` over the kept values."""
    inverse = 1 / np.where(kept, s, np.inf)
    astride = kept[..., None, :] != kept[..., :, None]
    if np.any(astride & (gaps(s) == 0)):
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
    return y, lambda dy: lstsq_cotangents(np.asarray(a), np.asarray(b), y, dy, site)


def lstsq_cotangents(a: Any, b: Any, y: Any, dy: Any, site: Any) -> Any:
    """The cotangents of `a` and `b`, from one decomposition: LAPACK keeps none of its own."""
    is_vector = b.ndim == 1
    b, x, dx = as_columns(b, is_vector), as_columns(y[0], is_vector), as_columns(dy[0], is_vector)
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    kept = np.arange(len(s)) < y[2]
    d_residual = 2 * (b - a @ x) * dy[1] if np.size(y[1]) else np.zeros_like(b)

    def d_a() -> Any:
        d = _truncated_inverse_cotangent(u, s, vh, kept, b @ adjoint(dx), site)
        return d - d_residual @ adjoint(x) + _through_values(u, s, vh, dy[3], site)

    d_b = u @ (vh @ dx / np.where(kept, s, np.inf)[:, None]) + d_residual
    return d_a, d_b[:, 0] if is_vector else d_b
