"""Eigenvalues and eigenvectors, of Hermitian matrices and of any.

A `back` holds the parts of a decomposition, not their tuple, so a second derivative reuses them.
"""

from typing import Any

import numpy as np

from adcompiler import NonFiniteError, pullback_rule

from ..helpers import call_site, is_device, put_off, split_in_force
from .degeneracy import (
    GAP,
    epsilon,
    inverse_gaps,
    phase_slopes,
    refuse_phase,
    refuse_values,
    refuse_vectors,
    repeats,
    slack,
    suspect_vectors,
    used,
    with_phase_fixed,
)
from .matrices import adjoint, identity_like, into_triangle, inverse_or_infinite, transposed
from .products import as_array
from .splits import general_apart, hermitian_apart

_REPEATED = "an eigenvector of a repeated eigenvalue is used"


@pullback_rule(np.linalg.eigh)
def _(a: Any, UPLO: Any = "L") -> Any:
    lower, site = UPLO.upper() == "L", call_site()
    w, v = y = np.linalg.eigh(hermitian_apart(split_in_force(), a, lower), UPLO)

    def back(dy: Any) -> Any:
        return (into_triangle(hermitian_cotangent(w, v, dy[0], dy[1], lower, site), lower),)

    return y, back


@pullback_rule(np.linalg.eigvalsh)
def _(a: Any, UPLO: Any = "L") -> Any:
    lower, site = UPLO.upper() == "L", call_site()
    a = hermitian_apart(split_in_force(), a, lower)

    def back(dw: Any) -> Any:
        w, v = np.linalg.eigh(a, UPLO)
        return (into_triangle(hermitian_cotangent(w, v, dw, None, lower, site), lower),)

    return np.linalg.eigvalsh(a, UPLO), back


@pullback_rule(np.linalg.eig)
def _(a: Any) -> Any:
    a = general_apart(split_in_force(), a)
    y, site = np.linalg.eig(a), call_site()
    w, v = y
    return y, lambda dy: (general_cotangent(as_array(a), w, v, dy[0], dy[1], site),)


@pullback_rule(np.linalg.eigvals)
def _(a: Any) -> Any:
    a = general_apart(split_in_force(), a)
    w, site = np.linalg.eigvals(a), call_site()
    return w, lambda dw: (eigenvalue_cotangent(as_array(a), w, dw, site),)


def hermitian_cotangent(w: Any, v: Any, dw: Any, dv: Any, lower: bool, site: Any) -> Any:
    """A matrix whose Hermitian part is the cotangent. `dv` is None if the vectors are unused."""
    repeated = repeats(w, slack(w)[..., None])
    if dv is None:
        refuse_values(w, dw, repeated, "eigenvalue", site)
        return (v * dw[..., None, :]) @ adjoint(v)
    if repeated.any():
        refuse_vectors(repeated.any(-1) & used(dv), _REPEATED, site)
        refuse_values(w, dw, repeated, "eigenvalue", site)
    suspect_vectors(w, _REPEATED, site, dv)
    if v.dtype.kind == "c":
        # The reduction to tridiagonal form leaves this row of a real basis as it is.
        dv = with_phase_fixed(v, dv, 0 if lower else w.shape[-1] - 1, site)
    inner = (adjoint(v) @ dv) * inverse_gaps(w, repeated) + identity_like(v) * dw[..., None, :]
    return v @ inner @ adjoint(v)


def eigenvalue_cotangent(a: Any, values: Any, d_values: Any, site: Any) -> Any:
    if not a.size:
        return np.zeros_like(a)
    refuse_values(values, d_values, repeats(values, slack(values)[..., None]), "eigenvalue", site)
    w, v = np.linalg.eig(a)
    # LAPACK may find the eigenvalues in another order when it is asked for vectors too.
    distances = np.abs(w[..., :, None] - values[..., None, :])
    nearest = np.argmin(distances - identity_like(distances) * slack(w)[..., None], axis=-1)
    return general_cotangent(a, w, v, np.take_along_axis(d_values, nearest, -1), None, site)


def general_cotangent(a: Any, w: Any, v: Any, dw: Any, dv: Any, site: Any) -> Any:
    if not a.size:
        return np.zeros_like(a)
    left = inverse_or_infinite(v)
    # Rounding moves an eigenvalue in proportion to its condition number.
    moved = GAP * epsilon(w) * np.sum((np.abs(left) @ np.abs(a)) * transposed(np.abs(v)), -1)
    within = np.fmax(np.minimum(moved[..., None, :], moved[..., :, None]), slack(w)[..., None])
    repeated = repeats(w, within)
    sound = _sound_rows(a, w, left, repeated)
    is_unit = np.abs(np.linalg.norm(v, axis=-2) - 1) < np.sqrt(epsilon(w)) if is_device(v) else True
    is_regular = not np.any(repeated.any(-1) | ~(sound & is_unit))
    inner = identity_like(v) * dw[..., None, :]
    if dv is not None:
        if not is_regular:
            refuse_vectors(repeated.any(-1) & used(dv), _REPEATED, site)
            _refuse_lengths(np.logical_not(is_unit) & used(dv), site)
        suspect_vectors(w, _REPEATED, site, dv)
        dv = _before_normalising(a, w, v, dv, site)
        inner = inner + (adjoint(v) @ dv) * np.conj(inverse_gaps(w, repeated))
    if not is_regular:
        refuse_values(w, dw, repeated, "eigenvalue", site)
    if not is_regular and np.any(~sound & np.any(inner != 0, axis=-1)):
        cause = "the matrix is defective: a repeated eigenvalue has too few eigenvectors"
        remedy = "Its eigenvalues have no derivative. Use its trace, powers or determinant instead."
        put_off(cause, remedy, site)
    return adjoint(np.where(sound[..., None], left, 0)) @ inner @ adjoint(v)


def _refuse_lengths(unknown: Any, site: Any) -> None:
    """CuPy does not promise unit vectors."""
    if np.any(unknown):
        cause = "an eigenvector is used whose length is not one, so that its scaling is unknown"
        raise NonFiniteError(cause, "Decompose a copy on the host, with NumPy.", site())


def _before_normalising(a: Any, w: Any, v: Any, dv: Any, site: Any) -> Any:
    """The cotangent of eigenvectors of any length and phase."""
    if is_device(v):
        # CuPy builds the vector of a real matrix's real eigenvalue from real numbers.
        refuse_phase(phase_slopes(v, dv), dv, (w.imag != 0) | (a.dtype.kind == "c"), site)
    elif v.dtype.kind == "c":
        rows = np.argmax(np.abs(v) * (v.imag == 0), axis=-2, keepdims=True)
        dv = with_phase_fixed(v, dv, rows, site)
    return dv - v * np.sum(np.conj(v) * dv, axis=-2, keepdims=True).real


def _sound_rows(a: Any, w: Any, left: Any, repeated: Any) -> Any:
    """The rows of `left` that no lack of independent eigenvectors has spoilt."""
    lengths, eps = np.linalg.norm(left, axis=-1), epsilon(w)
    residuals = np.linalg.norm(left @ a - w[..., None] * left, axis=-1)
    accurate = residuals <= np.sqrt(eps) * lengths * np.linalg.norm(a, axis=(-2, -1))[..., None]
    return accurate & np.isfinite(lengths) & ~(repeated.any(-1) & (lengths > eps**-0.25))
