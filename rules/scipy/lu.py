"""`scipy.linalg`: LU factors, and the systems that are solved with them."""

from typing import Any

import numpy as np
import scipy.linalg as la

from adcompiler import NonFiniteError, pullback_rule

from ..helpers import call_site, is_device, namespace, scipy_namespace, unbroadcast
from ..numpy.matrices import adjoint, as_columns, diagonal, identity_like
from .systems import adjoint_solution, minus_outer


def _row_order(pivots: Any, m: int) -> Any:
    """Which row of the matrix each row of `L @ U` is, as a column."""
    if is_device(pivots):
        return _composed_swaps(pivots, m)[:, None]
    pivots = np.asarray(pivots)
    order = np.tile(np.arange(m), (*pivots.shape[:-1], 1))
    for index in np.ndindex(pivots.shape[:-1]):
        rows = order[index]
        for i, j in enumerate(pivots[index].tolist()):
            rows[i], rows[j] = rows[j], rows[i]
    return order[..., None]


def _composed_swaps(pivots: Any, m: int) -> Any:
    """Each swap is an order of the rows, and these are composed in pairs, with no look at any."""
    xp = namespace(pivots)
    rows, here, there = xp.arange(m), xp.arange(len(pivots))[:, None], pivots[:, None]
    orders = np.where(rows == here, there, np.where(rows == there, here, rows))
    while len(orders) > 1:
        paired = len(orders) // 2 * 2
        products = np.take_along_axis(orders[:paired:2], orders[1:paired:2], 1)
        orders = np.concatenate([products, orders[paired:]])
    return orders[0] if len(orders) else rows


def _permuted(rows: Any, order: Any) -> Any:
    return np.take_along_axis(rows, np.broadcast_to(order, (*rows.shape[:-1], 1)), axis=-2)


@pullback_rule(la.lu_factor)
def _(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    y, site = scipy_namespace(a).linalg.lu_factor(a, False, check_finite), call_site()

    def back(dy: Any) -> Any:
        lu, d_lu = y[0], dy[0]
        if lu.ndim > y[1].ndim + 1:  # before SciPy 1.16, a stack counts as one wide matrix
            lu, d_lu = (np.reshape(part, (len(lu), -1), order="F") for part in (lu, d_lu))
        # On the device, the plain call has warned of that, and the division gives no number.
        if not is_device(a) and np.any(diagonal(lu) == 0):
            cause = "the LU factors of a singular matrix have no derivative"
            raise NonFiniteError(cause, "For its determinant, use np.linalg.det.", site())
        order = np.argsort(_row_order(y[1], lu.shape[-2]), axis=-2)
        return (np.reshape(_permuted(_lu_cotangent(lu, d_lu), order), y[0].shape, order="F"),)

    return y, back


def _lu_cotangent(lu: Any, d_lu: Any) -> Any:
    """The cotangent of `L @ U`. What lies beyond the leading square was solved for with it."""
    k = min(lu.shape[-2:])
    square, d = lu[..., :k, :k], d_lu[..., :k, :k]
    solve = scipy_namespace(lu).linalg.solve_triangular

    def by_lower(right: Any) -> Any:
        return solve(square, right, 2, True, True, check_finite=False)

    def by_upper(left: Any) -> Any:
        return adjoint(solve(square, adjoint(left), check_finite=False))

    wide, tall = by_lower(d_lu[..., :k, k:]), by_upper(d_lu[..., k:, :k])
    d_lower = np.tril(d - wide @ adjoint(lu[..., :k, k:]), -1)
    d_upper = np.triu(d - adjoint(lu[..., k:, :k]) @ tall)
    lower, upper = np.tril(square, -1) + identity_like(square), np.triu(square)
    middle = np.tril(adjoint(lower) @ d_lower, -1) + np.triu(d_upper @ adjoint(upper))
    first = by_upper(by_lower(middle))
    return np.concatenate([first, wide], -1) if wide.size else np.concatenate([first, tall], -2)


def _substituted(lu: Any, pivots: Any, b: Any, trans: int) -> Any:
    """`lu_solve`, for `trans` 0 or 2. CuPy's own would wait for a status."""
    if not is_device(lu):
        return la.lu_solve((lu, pivots), b, trans, False, False)
    solve, order = scipy_namespace(lu).linalg.solve_triangular, _row_order(pivots, len(lu))
    if trans == 0:
        return solve(lu, solve(lu, _permuted(b, order), 0, True, True))
    return _permuted(solve(lu, solve(lu, b, 2), 2, True, True), np.argsort(order, axis=-2))


@pullback_rule(la.lu_solve)
def _(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    x = scipy_namespace(lu_and_piv, b).linalg.lu_solve(lu_and_piv, b, trans, False, check_finite)
    lu, pivots = lu_and_piv

    def solve(right: Any, trans: int) -> Any:
        return _substituted(lu, pivots, right, trans)

    def back(dx: Any) -> Any:
        is_vector = np.ndim(b) == 1
        z, p, q = adjoint_solution(
            solve, as_columns(x, is_vector), as_columns(dx, is_vector), trans
        )

        def d_factors() -> Any:
            rows = _permuted(p, _row_order(pivots, p.shape[-2]))
            d_lower = minus_outer(rows, np.triu(lu) @ q)
            d_upper = minus_outer(rows + adjoint(np.tril(lu, -1)) @ rows, q)
            return unbroadcast(np.tril(d_lower, -1) + np.triu(d_upper), np.shape(lu)), None

        return d_factors, unbroadcast(z[..., 0] if is_vector else z, np.shape(b))

    return x, back
