"""`scipy.linalg`: linear systems. A pullback solves with the factors that it was given."""

from typing import Any

import numpy as np
import scipy.linalg as la

from adcompiler import composition_rule, pullback_rule

from ..helpers import (
    UNTHREADED_PRODUCT,
    cancelling,
    chain,
    is_device,
    is_narrow,
    scipy_namespace,
    traced_form,
    unbroadcast,
)
from ..numpy.matrices import (
    adjoint,
    as_columns,
    identity_like,
    into_triangle,
    transposed,
    triangle,
)
from ..numpy.products import chain_matmul
from ..numpy.traced_forms import by_newton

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


def _gemm(a: Any, b: Any) -> Any:
    return la.get_blas_funcs("gemm", (a, b))(1, b.T, a.T).T


def _by_scipy(a: Any, b: Any) -> Any:
    return cancelling(_gemm, a, b)


composition_rule(_by_scipy)(lambda a, b: chain_matmul(a, b))


def product(a: Any, b: Any) -> Any:
    """A large one is SciPy's. NumPy's BLAS has other threads, which would fight for the cores."""
    is_plain = np.ndim(a) == np.ndim(b) == 2 and not (is_device(a) or is_narrow(a.dtype))
    is_large = is_plain and a.size * b.shape[1] > UNTHREADED_PRODUCT
    return _by_scipy(a, b) if is_large else chain_matmul(a, b)


def minus_outer(p: Any, q: Any) -> Any:
    return product(-p, adjoint(q))


@pullback_rule(la.inv)
def _(a: Any, overwrite_a: bool = False, check_finite: bool = True, **structure: Any) -> Any:
    y = la.inv(a, False, check_finite, **structure)

    def back(dy: Any) -> Any:
        if structure.get("assume_a") == "diagonal":  # SciPy leaves the other entries as they were
            return (dy * np.where(identity_like(y) != 0, -np.conj(y * y), y == a),)
        d = minus_outer(chain_matmul(adjoint(y), dy), y)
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
            lambda: unbroadcast(_where_read(minus_outer(p, q), assume_a, lower), np.shape(a)),
            _d_b(z, b),
        )

    return x, back


def adjoint_solution(solve: Any, x: Any, dx: Any, trans: Any) -> Any:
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
    *check: Any,  # the default of `check_finite` is the library's own
    **options: Any,
) -> Any:
    function = scipy_namespace(a, b).linalg.solve_triangular
    x = function(a, b, trans, lower, unit_diagonal, False, *check, **options)

    def solve(right: Any, trans: int) -> Any:
        return function(a, right, trans, lower, unit_diagonal, False, False)

    def back(dx: Any) -> Any:
        is_vector = x.ndim < np.ndim(a)  # CuPy also takes a stack of them
        z, p, q = adjoint_solution(
            solve, as_columns(x, is_vector), as_columns(dx, is_vector), trans
        )
        return (
            lambda: unbroadcast(triangle(minus_outer(p, q), lower, unit_diagonal), np.shape(a)),
            unbroadcast(z[..., 0] if is_vector else z, np.shape(b)),
        )

    return x, back


@traced_form(la.solve)
def _(order: int, a: Any, b: Any) -> Any:
    return by_newton(la.solve, order, a, b)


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
    d = np.tril(minus_outer(both, product(factor_h, swapped)))
    return unbroadcast(d if lower else adjoint(d), np.shape(c))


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
