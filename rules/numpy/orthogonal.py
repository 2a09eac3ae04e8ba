"""The QR decomposition."""

from typing import Any

import numpy as np

from adcompiler import MissingRuleError, NonFiniteError, pullback_rule

from ..helpers import call_site, is_device
from .degeneracy import GAP, epsilon, phase_slopes, refuse_basis, refuse_phase, used
from .matrices import adjoint, diagonal, hermitian_from, identity_like, transposed


@pullback_rule(np.linalg.qr)
def _(a: Any, mode: Any = "reduced") -> Any:
    y, site = np.linalg.qr(a, mode), call_site()
    if mode not in ("reduced", "complete", "r"):
        cause = f"the rule for numpy.linalg.qr does not cover mode={mode!r}"
        raise MissingRuleError(cause, "Use mode='reduced', 'complete' or 'r'.")
    if mode == "r":
        return y, lambda dr: (_triangle_cotangent(a, y, dr, site),)
    q, r = y
    return y, lambda dy: (qr_cotangent(q, r, dy[0], dy[1], site),)


def _triangle_cotangent(a: Any, r: Any, dr: Any, site: Any) -> Any:
    q = np.linalg.qr(a)[0]
    return qr_cotangent(q, r, np.zeros_like(q), dr, site)


def qr_cotangent(q: Any, r: Any, dq: Any, dr: Any, site: Any) -> Any:
    k = min(r.shape[-2:])
    extra, d_extra = q[..., k:], dq[..., k:]
    q, dq, r, dr = q[..., :k], dq[..., :k], r[..., :k, :], np.triu(dr[..., :k, :])
    if extra.size:
        if np.any(d_extra != 0):
            cause = "a column of Q is used that only completes the basis, which A does not fix"
            refuse_basis(extra, d_extra, cause, site)
        dq = dq - extra @ (adjoint(d_extra) @ q)
    if is_device(q) and q.dtype.kind == "c":
        _refuse_turns(q, transposed(r), dq, transposed(dr), site)
    if r.shape[-1] == k:
        return _square_cotangent(q, r, dq, dr, site)
    # The first k columns determine Q, and the rest of R is Q's adjoint times the rest of A.
    dq = dq + q @ r[..., k:] @ adjoint(dr[..., k:])
    first = _square_cotangent(q, r[..., :k], dq, dr[..., :k], site)
    return np.concatenate([first, q @ dr[..., k:]], axis=-1)


def _refuse_turns(q: Any, rows: Any, dq: Any, d_rows: Any, site: Any) -> None:
    """LAPACK makes the diagonal of R real. Without that, Q's columns may turn against R's rows."""
    both = np.concatenate([dq, d_rows * np.linalg.norm(rows, axis=-2, keepdims=True)], axis=-2)
    refuse_phase(phase_slopes(q, dq) - phase_slopes(rows, d_rows), both, True, site)


def _square_cotangent(q: Any, r: Any, dq: Any, dr: Any, site: Any) -> Any:
    dependent = np.abs(diagonal(r)) <= GAP * epsilon(r) * np.linalg.norm(r, axis=-2)
    if dependent.any():
        # From a dependent column on, the factors are arbitrary, but for the rows of R above it.
        spoilt = np.cumsum(dependent, axis=-1) > 0
        if np.any(spoilt & (used(dq) | used(transposed(dr)))):
            cause = "the columns of the matrix are dependent, so its QR factors have no derivative"
            raise NonFiniteError(cause, "Drop the dependent columns, or perturb them.", site())
        invertible = np.where(spoilt[..., None] | spoilt[..., None, :], identity_like(r), r)
        later = np.where(spoilt[..., None, :], dr, 0)
        dq = dq + q @ r @ adjoint(later)
        return _square_cotangent(q, invertible, dq, dr - later, site) + q @ later
    middle = hermitian_from(r @ adjoint(dr) - adjoint(dq) @ q, True)
    return adjoint(np.linalg.solve(r, adjoint(dq + q @ middle)))
