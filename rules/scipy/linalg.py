"""`scipy.linalg`: Cholesky factors, determinants, norms and constructors. Siblings have the rest.

No rule here or there writes. The tape makes the writes that `overwrite_*` permits.
"""

from typing import Any

import numpy as np
import scipy
import scipy.linalg as la

from adcompiler import composition_rule, nondifferentiable, pullback_rule

from ..helpers import (
    RESULT,
    Tie,
    chain,
    edges_of,
    is_device,
    loop_form,
    namespace,
    require,
    scipy_namespace,
    square_rule,
    unbroadcast,
)
from ..numpy.matrices import cholesky_cotangent, determinant_cotangent, triangle
from ..numpy.norms import kept, norm_slope
from ..numpy.small_matrices import LARGEST, is_double, substitute
from ..numpy.tangents import squared_norm
from . import bands, lu, matrix_functions, riccati, spectra, sylvester, systems  # noqa: F401
from .systems import product

# Whether `toeplitz` takes stacks of vectors. Before, it flattened them, as CuPy's does.
_STACKS = np.lib.NumpyVersion(scipy.__version__) >= "1.17.0"

nondifferentiable(la.bandwidth, la.issymmetric, la.ishermitian)


@pullback_rule(la.cholesky)
def _(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    y = la.cholesky(a, lower, False, check_finite)
    return y, lambda dy: (cholesky_cotangent(y, dy, lower, product).reshape(np.shape(a)),)


@pullback_rule(la.cho_factor)
def _(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    y = la.cho_factor(a, lower, False, check_finite)

    def back(dy: Any) -> Any:
        # LAPACK leaves the other triangle as it found it.
        untouched = triangle(np.where(y[0] == a, dy[0], 0), not lower, strict=True)
        return ((cholesky_cotangent(y[0], dy[0], lower, product) + untouched).reshape(np.shape(a)),)

    return y, back


@pullback_rule(la.det)
def _(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    # Near a singular matrix, the determinant and the inverse must share their rounding errors.
    y = la.det(a, False, check_finite)
    return y, lambda dy: (determinant_cotangent(dy, a, np.linalg.det(a)),)


@pullback_rule(la.norm)
def _(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    y = la.norm(a, ord, axis, keepdims, check_finite)

    def back(dy: Any) -> Any:
        slope = norm_slope(np.asarray(a), kept(y, axis, keepdims), ord, axis)
        return (chain(kept(dy, axis, keepdims), slope),)

    return y, back


edges_of([la.norm], Tie(RESULT))


@square_rule(la.norm)
def _(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return squared_norm(a, ord, axis, keepdims)


@pullback_rule(la.block_diag)
def _(*arrs: Any) -> Any:
    def back(dy: Any) -> Any:
        entries, top, left = [], 0, 0
        for block in arrs:
            height, width = (1, 1, *np.shape(block))[-2:]
            d = dy[..., top : top + height, left : left + width]
            entries.append(unbroadcast(d, np.shape(block)))
            top, left = top + height, left + width
        return entries

    return scipy_namespace(arrs).linalg.block_diag(*arrs), back


@composition_rule(la.toeplitz)
def _(c: Any, r: Any = None) -> Any:
    xp, as_vectors = namespace(c), np.atleast_1d if _STACKS and not is_device(c) else np.ravel
    column = as_vectors(c)
    row = np.conj(column) if r is None else as_vectors(r)
    m, n = column.shape[-1], row.shape[-1]
    stack = np.broadcast_shapes(column.shape[:-1], row.shape[:-1])
    column, row = np.broadcast_to(column, (*stack, m)), np.broadcast_to(row, (*stack, n))
    diagonals = np.concatenate([row[..., :0:-1], column], axis=-1)
    return diagonals[..., xp.arange(m)[:, None] - xp.arange(n) + n - 1]


@loop_form(la.solve_triangular, only_in_loops=True)
def _(a: Any, b: Any, *, lower: bool = False) -> Any:
    if np.ndim(a) != 2 or np.ndim(b) > 2 or not is_double(a, b):
        return NotImplemented
    if len(a) > LARGEST:
        return la.solve_triangular(a, b, lower=lower)
    require(np.isfinite(a).all() and np.isfinite(b).all())
    x = np.array(b if b.ndim == 2 else b[:, None], np.result_type(a, b))
    substitute(a, x, lower)
    return x if b.ndim == 2 else x[:, 0].copy()


@loop_form(la.expm, only_in_loops=True)
def _(A: Any) -> Any:
    """Taylor's series of a matrix that is scaled to a norm of a quarter, squared back."""
    if np.ndim(A) != 2 or not is_double(A):
        return NotImplemented
    norm = np.max(np.sum(np.abs(A), 0))
    if len(A) > LARGEST or not norm <= 8:
        return la.expm(A)
    require(len(A) == np.shape(A)[1])
    squarings = 0
    while norm > 0.25 * 2.0**squarings:
        squarings += 1
    scaled, identity = np.asarray(A) / 2.0**squarings, np.eye(len(A)).astype(np.asarray(A).dtype)
    series = identity * 1.0
    for order in range(12, 0, -1):
        series = identity + scaled @ series * (1.0 / order)
    for _ in range(squarings):
        series = series @ series
    return series
