"""The QR decomposition."""

from typing import Any

import numpy as np

from adcompiler import MissingRuleError, NonFiniteError, pullback_rule
from adcompiler.runtime.general.opaque import call_site

from .degeneracy import GAP, epsilon, used
from .matrices import adjoint, diagonal, hermitian_from, identity_like, transposed


@pullback_rule(np.linalg.qr)
def _(a: Any, mode: Any = "reduced") -> Any:
    y, site = np.linalg.qr(a, mode), call_site()
    if mode not in ("reduced", "complete", "r"):
        cause = f"the rule for numpy.linalg.qr does not cover mode={mode!r}"
        raise MissingRuleError(cause, "Use mode='reduced', 'complete' or 'r'.")

    def back(dy: Any) -> Any:
        if mode == "r":
            q = np.linalg.qr(a)[0]
            return (qr_cotangent(q, y, np.zeros_like(q), dy, site),)
        return (qr_cotangent(y[0], y[1], dy[0], dy[1], site),)

    return y, back


def qr_cotangent(q: Any, r: Any, dq: Any, dr: Any, site: Any) -> Any:
    k = min(r.shape[-2:])
    if np.any(dq[..., k:] != 0):
        cause = "a column of Q is used that only completes the basis, and that A does not determine"
        raise NonFiniteError(cause, "Use the reduced decomposition, or I - Q @ Q.T.", site())
    q, dq, r, dr = q[..., :k], dq[..., :k], r[..., :k, :], np.triu(dr[..., :k, :])
    if r.shape[-1] == k:
        return _square_cotangent(q, r, dq, dr, site)
    # The first k columns determine Q, and the rest of R is Q's adjoint times the rest of A.
    dq = dq + q @ r[..., k:] @ adjoint(dr[..., k:])
    first = _square_cotangent(q, r[..., :k], dq, dr[..., :k], site)
    return np.concatenate([first, q @ dr[..., k:]], axis=-1)


def _square_cotangent(q: Any, r: Any, dq: Any, dr: Any, site: Any) -> Any:
    dependent = np.abs(diagonal(r)) <= GAP * epsilon(r) * np.linalg.norm(r, axis=-2)
    if dependent.any():
        # From a dependent column on, the factors are arbitrary, but for the rows of R above it.
        spoilt = np.logical_or.accumulate(dependent, axis=-1)
        if np.any(spoilt & (used(dq) | used(transposed(dr)))):
            cause = "the columns of the matrix are dependent, so its QR factors have no derivative"
            raise NonFiniteError(cause, "Drop the dependent columns, or perturb them.", site())
        invertible = np.where(spoilt[..., None] | spoilt[..., None, :], identity_like(r), r)
        later = np.where(spoilt[..., None, :], dr, 0)
        dq = dq + q @ r @ adjoint(later)
        return _square_cotangent(q, invertible, dq, dr - later, site) + q @ later
    middle = hermitian_from(r @ adjoint(dr) - adjoint(dq) @ q, True)
    return adjoint(np.linalg.solve(r, adjoint(dq + q @ middle)))
