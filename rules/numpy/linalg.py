"""`numpy.linalg`: inverses, determinants and linear systems. Its siblings have the rest."""

from typing import Any

import numpy as np

from adcompiler import nondifferentiable, pullback_rule
from adcompiler.runtime.support import chain

from . import norms  # noqa: F401
from .matrices import (
    adjoint,
    as_columns,
    cholesky_cotangent,
    cofactors,
    inverse_or_infinite,
    per_matrix,
    solve_cotangents,
    unless_unused,
)

nondifferentiable(np.linalg.matrix_rank)


@pullback_rule(np.linalg.inv)
def _(a: Any) -> Any:
    y = np.linalg.inv(a)
    return y, lambda dy: (unless_unused(-(adjoint(y) @ dy @ adjoint(y)), dy),)


@pullback_rule(np.linalg.det)
def _(a: Any) -> Any:
    y = np.linalg.det(a)
    return y, lambda dy: (chain(per_matrix(dy), np.conj(cofactors(a, y))),)


@pullback_rule(np.linalg.slogdet)
def _(a: Any) -> Any:
    y = np.linalg.slogdet(a)

    def back(dy: Any) -> Any:
        d_log = dy[1] + 1j * np.imag(np.conj(y[0]) * dy[0]) if np.iscomplexobj(a) else dy[1]
        return (chain(per_matrix(d_log), adjoint(inverse_or_infinite(a))),)

    return y, back


@pullback_rule(np.linalg.solve)
def _(a: Any, b: Any) -> Any:
    x = np.linalg.solve(a, b)

    def back(dx: Any) -> Any:
        # NumPy does not hand out its LU factors, so the adjoint system is factored afresh.
        columns = as_columns(dx, np.ndim(b) == 1)
        z = unless_unused(np.linalg.solve(adjoint(a), columns), columns)
        return solve_cotangents(z, x, np.shape(a), np.shape(b), np.ndim(b) == 1)

    return x, back


@pullback_rule(np.linalg.cholesky)
def _(a: Any, /, *, upper: bool = False) -> Any:
    y = np.linalg.cholesky(a, upper=upper)
    return y, lambda dy: (cholesky_cotangent(y, dy, not upper),)
