"""`scipy.linalg`: linear systems. A pullback solves with the factors that it was given."""

from typing import Any

import numpy as np
import scipy.linalg as la

from adcompiler import NonFiniteError, pullback_rule
from adcompiler.runtime.general.opaque import call_site
from adcompiler.runtime.support import chain, unbroadcast

from ..numpy.matrices import (
    adjoint,
    as_columns,
    diagonal,
    identity_like,
    into_triangle,
    transposed,
    triangle,
)
from ..numpy.products import chain_matmul

_FLIPPED = {"upper triangular": "lower triangular", "lower triangular": "upper triangular"}


def _where_read(d: Any, assume_a: Any, lower: bool) -> Any:
    """The cotangent of the entries from which a routine makes a matrix of an assumed structure."""
    if assume_a in ("pos", "positive definite", "her", "hermitian"):
        return into_triangle(d, lower)
    if assume_a in ("sym", "symmetric"):
        return triangle(d, lower) + triangle(transposed(d), lower, strict=True)
    if assume_a in _FLIPPED:
        return triangle(d, assume_a == "lower triangular")
    if assume_a in ("diagonal", "tridiagonal"):
        width = int(assume_a == "tridiagonal")
        return np.triu(np.tril(d, width), -width)
    return d


def _d_b(z: Any, b: Any) -> Any:
    return unbroadcast(z[..., 0] if np.ndim(b) == 1 else z, np.shape(b))


def _minus_outer(p: Any, q: Any) -> Any:
    return chain_matmul(-p, adjoint(q))


@pullback_rule(la.inv)
def _(a: Any, overwrite_a: bool = False, check_finite: bool = True, **structure: Any) -> Any:
    y = la.inv(a, False, check_finite, **structure)

    def back(dy: Any) -> Any:
        if structure.get("assume_a") == "diagonal":  # SciPy leaves the other entries as they were
            return (dy * np.where(identity_like(y) != 0, -np.conj(y * y), y == a),)
        d = _minus_outer(chain_matmul(adjoint(y), dy), y)
        return (_where_read(d, structure.get("assume_a"), structure.get("lower", False)),)

    return y, back


@pullback_rule(la.solve)
def _(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    structure = {} if assume_a is None else {"assume_a": assume_a}
    x = la.solve(a, b, lower, check_finite=check_finite, transposed=transposed, **structure)

    def back(dx: Any) -> Any:
        columns, d_columns = as_columns(x, np.ndim(b) < 2), as_columns(dx, np.ndim(b) < 2)
        if np.size(a) == 1:  # SciPy divides by it, whatever the length of `b`
            z = d_columns / np.conj(a)
            return np.reshape(-np.sum(chain(z, np.conj(columns))), np.shape(a)), _d_b(z, b)
        if transposed:
            z = la.solve(a, d_columns, lower, check_finite=False, **structure)
        else:
            flipped = {key: _FLIPPED.get(kind, kind) for key, kind in structure.items()}
            z = la.solve(adjoint(a), d_columns, not lower, check_finite=False, **flipped)
        p, q = (columns, z) if transposed else (z, columns)
        return (
            lambda: unbroadcast(_where_read(_minus_outer(p, q), assume_a, lower), np.shape(a)),
            _d_b(z, b),
        )

    return x, back


def _adjoint_solution(solve: Any, x: Any, dx: Any, trans: Any) -> Any:
    """`z`, the cotangent of the right side, and `p` and `q`, where `-p @ qᴴ` is the matrix's.

    `solve(b, trans)` solves with the matrix (0), its transpose (1) or its adjoint (2).
    """
    if trans in (0, "N"):
        z = solve(dx, 2)
        return z, z, x
    if trans in (1, "T"):
        z = np.conj(solve(np.conj(dx), 0))
        return z, np.conj(x), np.conj(z)
    z = solve(dx, 0)
    return z, x, z


@pullback_rule(la.solve_triangular)
def _(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    x = la.solve_triangular(a, b, trans, lower, unit_diagonal, False, check_finite)

    def solve(right: Any, trans: int) -> Any:
        return la.solve_triangular(a, right, trans, lower, unit_diagonal, False, False)

    def back(dx: Any) -> Any:
        is_vector = np.ndim(b) == 1
        z, p, q = _adjoint_solution(
            solve, as_columns(x, is_vector), as_columns(dx, is_vector), trans
        )
        return (
            lambda: unbroadcast(triangle(_minus_outer(p, q), lower, unit_diagonal), np.shape(a)),
            _d_b(z, b),
        )

    return x, back


@pullback_rule(la.cho_solve)
def _(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    x, (c, lower) = la.cho_solve(c_and_lower, b, False, check_finite), c_and_lower

    def back(dx: Any) -> Any:
        columns = as_columns(x, np.ndim(b) == 1)
        z = la.cho_solve(c_and_lower, as_columns(dx, np.ndim(b) == 1), False, False)
        return lambda: (_cho_factor_cotangent(c, lower, columns, z), None), _d_b(z, b)

    return x, back


def _cho_factor_cotangent(c: Any, lower: bool, x: Any, z: Any) -> Any:
    factor_h = adjoint(np.tril(c)) if lower else np.triu(c)
    both, swapped = np.concatenate([z, x], axis=-1), np.concatenate([x, z], axis=-1)
    d = np.tril(_minus_outer(both, factor_h @ swapped))
    return unbroadcast(d if lower else adjoint(d), np.shape(c))


def _row_order(pivots: Any, m: int) -> Any:
    """Which row of the matrix each row of `L @ U` is, as a column."""
    pivots = np.asarray(pivots)
    order = np.tile(np.arange(m), (*pivots.shape[:-1], 1))
    for index in np.ndindex(pivots.shape[:-1]):
        rows = order[index]
        for i, j in enumerate(pivots[index].tolist()):
            rows[i], rows[j] = rows[j], rows[i]
    return order[..., None]


def _permuted(rows: Any, order: Any) -> Any:
    return np.take_along_axis(rows, np.broadcast_to(order, (*rows.shape[:-1], 1)), axis=-2)


@pullback_rule(la.lu_factor)
def _(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    y, site = la.lu_factor(a, False, check_finite), call_site()

    def back(dy: Any) -> Any:
        if np.any(diagonal(y[0]) == 0):
            cause = "the LU factors of a singular matrix have no derivative"
            raise NonFiniteError(cause, "For its determinant, use np.linalg.det.", site())
        order = _row_order(y[1], y[0].shape[-2])
        return (_permuted(_lu_cotangent(y[0], dy[0]), np.argsort(order, axis=-2)),)

    return y, back


def _lu_cotangent(lu: Any, d_lu: Any) -> Any:
    """The cotangent of `L @ U`. What lies beyond the leading square was solved for with it."""
    k = min(lu.shape[-2:])
    square, d = lu[..., :k, :k], d_lu[..., :k, :k]

    def by_lower(right: Any) -> Any:
        return la.solve_triangular(square, right, 2, True, True, check_finite=False)

    def by_upper(left: Any) -> Any:
        return adjoint(la.solve_triangular(square, adjoint(left), check_finite=False))

    wide, tall = by_lower(d_lu[..., :k, k:]), by_upper(d_lu[..., k:, :k])
    d_lower = np.tril(d - wide @ adjoint(lu[..., :k, k:]), -1)
    d_upper = np.triu(d - adjoint(lu[..., k:, :k]) @ tall)
    lower, upper = np.tril(square, -1) + identity_like(square), np.triu(square)
    middle = np.tril(adjoint(lower) @ d_lower, -1) + np.triu(d_upper @ adjoint(upper))
    first = by_upper(by_lower(middle))
    return np.concatenate([first, wide], -1) if wide.size else np.concatenate([first, tall], -2)


@pullback_rule(la.lu_solve)
def _(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    x, (lu, pivots) = la.lu_solve(lu_and_piv, b, trans, False, check_finite), lu_and_piv

    def solve(right: Any, trans: int) -> Any:
        return la.lu_solve(lu_and_piv, right, trans, False, False)

    def back(dx: Any) -> Any:
        is_vector = np.ndim(b) == 1
        z, p, q = _adjoint_solution(
            solve, as_columns(x, is_vector), as_columns(dx, is_vector), trans
        )

        def d_factors() -> Any:
            rows = _permuted(p, _row_order(pivots, p.shape[-2]))
            d_lower = _minus_outer(rows, np.triu(lu) @ q)
            d_upper = _minus_outer(rows + adjoint(np.tril(lu, -1)) @ rows, q)
            return unbroadcast(np.tril(d_lower, -1) + np.triu(d_upper), np.shape(lu)), None

        return d_factors, _d_b(z, b)

    return x, back


@pullback_rule(la.solve_banded)
def _(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    x, (below, above) = la.solve_banded(l_and_u, ab, b, False, False, check_finite), l_and_u

    def back(dx: Any) -> Any:
        columns, d_columns = as_columns(x, np.ndim(b) == 1), as_columns(dx, np.ndim(b) == 1)
        bands = np.asarray(ab)
        n = bands.shape[-1]
        # Band k holds the entries (j + k - above, j), for those j that give a row of the matrix.
        spans = [
            (k, slice(max(-shift, 0), n - max(shift, 0)), slice(max(shift, 0), n + min(shift, 0)))
            for k, shift in enumerate(range(-above, below + 1))
            if abs(shift) < n
        ]
        adjoint_bands = np.zeros_like(bands)
        for k, in_columns, in_rows in spans:
            adjoint_bands[..., below + above - k, in_rows] = np.conj(bands[..., k, in_columns])
        z = la.solve_banded((above, below), adjoint_bands, d_columns, check_finite=False)

        def d_bands() -> Any:
            d = np.zeros(z.shape[:-2] + bands.shape[-2:], z.dtype)
            for k, in_columns, in_rows in spans:
                products = chain(z[..., in_rows, :], np.conj(columns[..., in_columns, :]))
                d[..., k, in_columns] = -np.sum(products, axis=-1)
            return unbroadcast(d, bands.shape)

        return None, d_bands, _d_b(z, b)

    return x, back
