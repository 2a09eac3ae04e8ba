"""Matrix arithmetic that the rules of NumPy's and SciPy's linear algebra share.

Every function takes stacks of matrices, in the last two axes.
"""

from typing import Any

import numpy as np

from ..helpers import chain, is_device, may_have_nan, namespace, unbroadcast
from .products import adjoint, as_array, chain_matmul

_BLOCK = 64  # the width of a panel in the pullback of a Cholesky factor


def transposed(a: Any) -> Any:
    return np.swapaxes(a, -1, -2)


def diagonal(a: Any) -> Any:
    return np.diagonal(a, 0, -2, -1)


def identity_like(a: Any) -> Any:
    return namespace(a).eye(a.shape[-2], a.shape[-1], dtype=a.dtype)


def diagonal_mask(values: Any) -> Any:
    """A mask of the pairs in which a position of the last axis meets itself."""
    return namespace(values).eye(values.shape[-1], dtype=bool)


def per_matrix(numbers: Any) -> Any:
    """One number for each matrix of a stack, shaped to broadcast against it."""
    return as_array(numbers)[..., None, None]


def triangle(a: Any, lower: bool, strict: bool = False) -> Any:
    return np.tril(a, -int(strict)) if lower else np.triu(a, int(strict))


def hermitian_from(a: Any, lower: bool) -> Any:
    """The Hermitian matrix that a routine sees, if it reads one triangle of `a`."""
    a = as_array(a)
    part = triangle(a, lower, strict=True)
    return part + adjoint(part) + identity_like(a) * diagonal(a).real[..., None]


def into_triangle(d: Any, lower: bool) -> Any:
    """The cotangent of `a`, given that of `hermitian_from(a, lower)`."""
    folded = triangle(d + adjoint(d), lower)
    steps = namespace(d).arange(d.shape[-1])
    folded[..., steps, steps] *= 0.5
    return folded


def unless_unused(d: Any, dy: Any) -> Any:
    """`d`, in which a matrix whose cotangent `dy` is all zero has its NaNs cancelled."""
    if not may_have_nan(d):
        return d
    return chain(d, np.any(dy != 0, axis=(-2, -1), keepdims=True))


def as_columns(x: Any, is_vector: bool) -> Any:
    return x[..., None] if is_vector else x


def solve_cotangents(z: Any, x: Any, a_shape: Any, b_shape: Any, is_vector: bool) -> Any:
    """The cotangents of `a` and `b` in `a @ x = b`. `z` solves the adjoint system, in columns."""
    return (
        lambda: unbroadcast(chain_matmul(-z, adjoint(as_columns(x, is_vector))), a_shape),
        lambda: unbroadcast(z[..., 0] if is_vector else z, b_shape),
    )


def solve_by_shape(a: Any, columns: Any) -> Any:
    """`np.linalg.solve`, in n² operations for a large triangle, such as a Cholesky factor."""
    n = np.shape(a)[-1]
    if is_device(a) or np.ndim(a) != 2 or np.ndim(columns) != 2 or n <= 2 * _BLOCK:
        return np.linalg.solve(a, columns)
    blocks = [slice(start, start + _BLOCK) for start in range(0, n, _BLOCK)]
    if not any(a[here, here.stop :].any() for here in blocks):
        steps = [(here, slice(here.start)) for here in blocks]
    elif not any(a[here, : here.start].any() for here in blocks):
        steps = [(here, slice(here.stop, n)) for here in reversed(blocks)]
    else:
        return np.linalg.solve(a, columns)
    x = np.zeros(columns.shape, np.result_type(a, columns))
    for here, known in steps:
        x[here] = np.linalg.solve(a[here, here], columns[here] - a[here, known] @ x[known])
    return x


def _inverse(a: Any) -> Any:
    """For a singular matrix NumPy raises. CuPy may leave any numbers, and those become NaN."""
    inverse = np.linalg.inv(a)
    if not is_device(a):
        return inverse
    ones = np.sum(inverse * transposed(a), axis=-1, keepdims=True)
    return np.where(np.abs(ones - 1) < 0.5, inverse, np.nan)


def determinant_cotangent(dy: Any, a: Any, determinant: Any) -> Any:
    """`dy` times the cofactors, which a singular matrix has too."""
    a, dy = as_array(a), per_matrix(dy)
    try:
        inverse = transposed(_inverse(a))
    except np.linalg.LinAlgError:
        return chain(dy, np.conj(_cofactors_by_svd(a)))
    # A cofactor may be out of range where its product with `dy` is not.
    result = chain(dy * np.conj(per_matrix(determinant)), np.conj(inverse))
    # This condition number of the determinant does not grow when rows or columns are scaled.
    condition = np.abs(a * inverse).sum(axis=(-2, -1))
    size = np.abs(determinant)
    # NumPy works in double precision whatever it is given, and CuPy does not.
    worst = np.finfo(size.dtype).eps ** -0.5 if is_device(a) else 1e8
    trusted = (condition < worst) & (size >= np.finfo(size.dtype).tiny) & (size < np.inf)
    if not is_device(a) and trusted.all():
        return result
    return np.where(per_matrix(trusted), result, chain(dy, np.conj(_cofactors_by_svd(a))))


def _cofactors_by_svd(a: Any) -> Any:
    finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(finite, a, 0))
    others = np.prod(np.where(diagonal_mask(s), 1, s[..., None, :]), axis=-1)
    phase = np.linalg.det(u) * np.linalg.det(vh)
    return np.where(finite, per_matrix(phase) * np.conj((u * others[..., None, :]) @ vh), np.nan)


def inverse_or_infinite(a: Any) -> Any:
    """The inverse, which is not finite for those matrices of a stack that are singular."""
    a = as_array(a)
    try:
        return _inverse(a)
    except np.linalg.LinAlgError:
        singular = per_matrix(np.linalg.slogdet(a)[0] == 0)
        regular = np.linalg.inv(np.where(singular, identity_like(a), a))
        return np.where(singular, transposed(_cofactors_by_svd(a)) * np.inf, regular)


def cholesky_cotangent(factor: Any, d_factor: Any, lower: bool, times: Any = np.matmul) -> Any:
    """The cotangent of the triangle that was factored. The other triangles are not read.

    `times` takes the large products.
    """
    if not lower:
        return adjoint(cholesky_cotangent(adjoint(factor), adjoint(d_factor), True, times))
    if is_device(factor):  # CuPy does not raise, and what a failure leaves need not be NaN
        factor = np.where(per_matrix(np.all(diagonal(factor).real > 0, axis=-1)), factor, np.nan)
    if factor.shape[-1] > _BLOCK:
        return unless_unused(_cholesky_by_panels(factor, d_factor, times), d_factor)
    # Elimination finds nothing to do in an upper triangle, so `solve` only substitutes.
    upper = adjoint(np.tril(factor))
    middle = hermitian_from(upper @ np.tril(d_factor), True) * 0.5
    d = np.linalg.solve(upper, adjoint(np.linalg.solve(upper, middle)))
    return unless_unused(into_triangle(d, True), d_factor)


def _cholesky_by_panels(factor: Any, d_factor: Any, times: Any) -> Any:
    """Undo the factorisation panel by panel, in 2n³/3 operations where the formula takes 6n³."""
    n = factor.shape[-1]
    # `d` holds twice the Hermitian cotangent of the trailing block, in both triangles.
    d = namespace(factor).empty(factor.shape, np.result_type(factor, d_factor))
    starts = range(0, n, _BLOCK)
    for start in reversed(starts):
        here, below = slice(start, start + _BLOCK), slice(start + _BLOCK, n)
        corner, panel = np.tril(factor[..., here, here]), factor[..., below, here]
        inverse = np.linalg.inv(adjoint(corner))
        pulled = d_factor[..., below, here] - times(d[..., below, below], panel)
        d_panel = times(pulled, adjoint(inverse))
        d_corner = np.tril(d_factor[..., here, here] - times(adjoint(d_panel), panel))
        middle = hermitian_from(adjoint(corner) @ d_corner, True) * 0.5
        block = inverse @ middle @ adjoint(inverse)
        d[..., here, here] = block + adjoint(block)
        d[..., below, here], d[..., here, below] = d_panel, adjoint(d_panel)
    for start in starts:
        here = slice(start, start + _BLOCK)
        d[..., here, here] = into_triangle(d[..., here, here] * 0.5, True)
        d[..., here, start + _BLOCK :] = 0
    return d
