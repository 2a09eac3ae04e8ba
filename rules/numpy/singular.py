"""The singular value decomposition."""

from typing import Any

import numpy as np

from adcompiler import pullback_rule

from ..helpers import call_site, put_off, split_in_force
from .degeneracy import (
    denoised,
    exceeds_rounding,
    inverse_gaps,
    phase_slopes,
    quotient,
    refuse_basis,
    refuse_phase,
    refuse_values,
    refuse_vectors,
    repeats,
    slack,
    suspect_vectors,
    used,
    with_phase_fixed,
)
from .eigenvalues import hermitian_cotangent
from .matrices import (
    adjoint,
    diagonal_mask,
    hermitian_from,
    identity_like,
    into_triangle,
    transposed,
)
from .splits import hermitian_apart, singular_apart

_REPEATED = "a singular vector of a repeated singular value is used"
_NULL = "a singular vector is used that lies in a null space of more than one dimension"


@pullback_rule(np.linalg.svd)
def _(a: Any, full_matrices: bool = True, compute_uv: Any = True, hermitian: bool = False) -> Any:
    options = {"hermitian": hermitian} if hermitian else {}  # CuPy has no such option
    a = (
        hermitian_apart(split_in_force(), a, True, by_size=True)
        if hermitian
        else singular_apart(split_in_force(), a)
    )
    y, site = np.linalg.svd(a, full_matrices, compute_uv, **options), call_site()
    u, s, vh = y if compute_uv else (None, y, None)

    def back(dy: Any) -> Any:
        if not compute_uv:
            d = singular_value_cotangent(hermitian_from(a, True) if hermitian else a, dy, site)
        elif hermitian:
            d = _hermitian_svd_cotangent(u, s, vh, dy[0], dy[1], dy[2], site)
        else:
            d = svd_cotangent(u, s, vh, dy[0], dy[1], dy[2], site)
        return (into_triangle(d, True) if hermitian else d,)

    return y, back


@pullback_rule(np.linalg.svdvals)
def _(x: Any, /) -> Any:
    x, site = singular_apart(split_in_force(), x), call_site()
    return np.linalg.svdvals(x), lambda ds: (singular_value_cotangent(x, ds, site),)


def singular_value_cotangent(a: Any, ds: Any, site: Any) -> Any:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return through_values(u, s, vh, ds, site)


def through_values(u: Any, s: Any, vh: Any, ds: Any, site: Any) -> Any:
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
    is_regular = not np.any(repeated.any(-1) | zero)
    if not is_regular:
        refuse_vectors(repeated.any(-1) & (used(du) | used(dv)), _REPEATED, site)
        refuse_vectors(zero & used(du) & (m > n), _NULL, site)
        refuse_values(s, ds, repeated, "singular value", site)
        _refuse_zero(s, ds, zero & (repeated.any(-1) | (m > n or u.dtype.kind == "c")), site)
    suspect_vectors(s, _REPEATED, site, du, dv)
    inverse = 1 / np.where(zero, np.inf, s)
    on_diagonal = ds
    if u.dtype.kind == "c":
        turn = denoised(phase_slopes(u, du), du, s * inverse[..., :1])
        if not is_regular:
            refuse_phase(turn, du, zero, site)
        # The reduction to bidiagonal form leaves the first row of a real basis as it is.
        dv, on_diagonal = with_phase_fixed(v, dv, 0, site, turn, du), ds + 1j * turn * inverse
    along, right = adjoint(u) @ du, vh @ dv
    left, right = along - adjoint(along), right - adjoint(right)
    odd = quotient(left - right, s[..., None, :] + s[..., :, None], repeated | diagonal_mask(s))
    inner = 0.5 * ((left + right) * inverse_gaps(s, repeated) + odd)
    inner = inner + identity_like(v) * on_diagonal[..., None, :]
    if m == n:
        return u @ inner @ vh
    rows = u @ (inner - along * inverse[..., None, :]) + du * inverse[..., None, :]
    if extra.size and not is_regular:
        refuse_vectors(used(d_extra) & zero.any(-1, keepdims=True), _NULL, site)
    if extra.shape[-1] == 1 and u.dtype.kind == "c":
        refuse_phase(phase_slopes(extra, d_extra), d_extra, True, site)
    if extra.shape[-1] > 1 and np.any(d_extra != 0):
        refuse_basis(extra, d_extra, _NULL, site)
    if extra.size:
        rows = rows - extra @ (adjoint(d_extra) @ u * inverse[..., None, :])
    return rows @ vh


def _refuse_zero(s: Any, ds: Any, at_kink: Any, site: Any) -> None:
    # The product of the three factors is smooth here, but the zero hides its vectors' cotangents.
    if np.any(at_kink & exceeds_rounding(ds, s, ds)):
        cause = "a singular value is zero, and has no derivative"
        remedy = "Leave it out, or use np.linalg.svdvals, which takes its slope to be zero."
        put_off(cause, remedy, site)


def _hermitian_svd_cotangent(u: Any, s: Any, vh: Any, du: Any, ds: Any, dvh: Any, site: Any) -> Any:
    repeated = repeats(s, slack(s)[..., None])
    refuse_vectors(repeated.any(-1) & (used(du) | used(adjoint(dvh))), _REPEATED, site)
    refuse_values(s, ds, repeated, "singular value", site)
    signs = np.sign(np.sum(u * transposed(vh), axis=-2).real)
    d_vectors = du + adjoint(dvh) * signs[..., None, :]
    return hermitian_cotangent(s * signs, u, ds * signs, d_vectors, True, site)
