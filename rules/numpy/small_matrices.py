"""Loop forms of linear algebra: small matrices, real or complex, alone or in a stack.

For a larger one the kernel calls the library.
"""

from typing import Any

import numpy as np

from ..helpers import loop_form, require
from .products import conj

LARGEST = 12


def is_double(*matrices: Any) -> bool:
    return all([np.asarray(a).dtype in (np.float64, np.complex128) for a in matrices])


def _is_alone(call: Any) -> bool:
    """For a stack, the library makes a call of LAPACK for each matrix."""
    return bool(getattr(call.args[0].type, "ndim", 0) < 3)


def _in_double(a: Any) -> Any:
    """NumPy gives LAPACK doubles whatever it is given itself."""
    return np.asarray(a, complex if np.iscomplexobj(a) else float)


def _factored(a: Any) -> tuple[Any, Any, int]:
    """Both triangles of the LU factors of a copy, the order of its rows, and that order's sign."""
    n, lu, sign = len(a), np.array(a), 1
    require(a.shape[1] == n)
    order = np.arange(n)
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            if abs(lu[i, k]) > abs(lu[best, k]):
                best = i
        if best != k:
            order[k], order[best], sign = order[best], order[k], -sign
            for j in range(n):
                lu[k, j], lu[best, j] = lu[best, j], lu[k, j]
        require(0 < abs(lu[k, k]) < np.inf)
        for i in range(k + 1, n):
            lu[i, k] = factor = lu[i, k] / lu[k, k]
            for j in range(k + 1, n):
                lu[i, j] -= factor * lu[k, j]
    return lu, order, sign


def substitute(triangle: Any, x: Any, is_lower: bool, is_unit: bool = False) -> None:
    """Overwrite the columns `x` with the solution of a triangular system."""
    n = len(triangle)
    require(len(x) == n and triangle.shape[1] == n)
    for step in range(n):
        i = step if is_lower else n - 1 - step
        require(is_unit or triangle[i, i] != 0)
        for column in range(x.shape[1]):
            rest = x[i, column]
            for k in range(i) if is_lower else range(i + 1, n):
                rest -= triangle[i, k] * x[k, column]
            x[i, column] = rest if is_unit else rest / triangle[i, i]


def _solved(a: Any, b: Any) -> Any:
    lu, order, _ = _factored(a)
    require(len(b) == len(a))
    x = np.array((b if b.ndim == 2 else b[:, None])[order], np.result_type(a, b))
    substitute(lu, x, True, True)
    substitute(lu, x, False)
    return x if b.ndim == 2 else x[:, 0].copy()


def _determinant(a: Any) -> Any:
    lu, _, sign = _factored(a)
    product = a.dtype.type(sign)
    for k in range(len(a)):
        product *= lu[k, k]
    require(1e-290 < abs(product) < 1e290)
    return product


def cholesky_factor(a: Any) -> Any:
    n = len(a)
    require(a.shape[1] == n)
    factor = np.zeros((n, n), a.dtype)
    for i in range(n):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= factor[i, k] * conj(factor[j, k])
            if j == i:
                require(rest.real > 0)
                factor[i, i] = np.sqrt(rest.real)
            else:
                factor[i, j] = rest / factor[j, j]
    return factor


def _by_matrix(function: Any, shape: Any, dtype: Any, first: Any, *others: Any) -> Any:
    """`function` of each matrix of some stacks of one length. `shape` is that of all results."""
    if first.ndim == 2:
        return function(first, *others)
    require(all([len(stack) == len(first) for stack in others]))
    found = np.zeros(shape, dtype)
    for i in range(len(first)):
        found[i] = _by_matrix(function, shape[1:], dtype, first[i], *[x[i] for x in others])
    return found


def _square_form(function: Any, small: Any, ranks_lost: int) -> None:
    @loop_form(function, only_in_loops=_is_alone)
    def _(a: Any, /) -> Any:
        if np.shape(a)[-1] > LARGEST:
            return function(a)
        a = _in_double(a)
        return _by_matrix(small, a.shape[: a.ndim - ranks_lost], a.dtype, a)


_square_form(np.linalg.det, _determinant, 2)
_square_form(np.linalg.inv, lambda a: _solved(a, np.eye(len(a))), 0)
_square_form(np.linalg.cholesky, cholesky_factor, 0)


def _sign_and_logarithm(a: Any) -> tuple[Any, Any]:
    lu, _, parity = _factored(a)
    sign, size = np.float64(parity), np.float64(0)
    for k in range(len(lu)):
        sign, size = -sign if lu[k, k] < 0 else sign, size + np.log(abs(lu[k, k]))
    return sign, size


@loop_form(np.linalg.slogdet, only_in_loops=_is_alone)
def _(a: Any) -> Any:
    if np.iscomplexobj(a):
        return NotImplemented
    if np.shape(a)[-1] > LARGEST:
        sign, size = np.linalg.slogdet(a)
        return sign, size
    a = _in_double(a)
    if a.ndim == 2:
        return _sign_and_logarithm(a)
    both = _by_matrix(lambda m: np.array(_sign_and_logarithm(m)), (*a.shape[:-2], 2), float, a)
    return both[..., 0].copy(), both[..., 1].copy()


@loop_form(np.linalg.solve, only_in_loops=_is_alone)
def _(a: Any, b: Any) -> Any:
    if np.ndim(b) != np.ndim(a) and (np.ndim(a), np.ndim(b)) != (2, 1):
        return NotImplemented
    if np.shape(a)[-1] > LARGEST:
        return np.linalg.solve(a, b)
    a, b = _in_double(a), _in_double(b)
    return _by_matrix(_solved, b.shape, np.result_type(a, b), a, b)


@loop_form(np.linalg.norm)
def _(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    """The others than the plain norm of real numbers, which has a lowering."""
    is_vector = np.ndim(x) == 1 if axis is None else np.ndim(axis) == 0
    if not is_double(x):
        return NotImplemented
    if ord is None or ord == (2 if is_vector else "fro"):
        squares = np.real(x) ** 2 + np.imag(x) ** 2 if np.iscomplexobj(x) else np.square(x)
        return np.sqrt(np.sum(squares, axis, keepdims=keepdims))
    if is_vector and ord == 1:
        return np.sum(np.abs(x), axis, keepdims=keepdims)
    if is_vector and ord == np.inf:
        return np.max(np.abs(x), axis, keepdims=keepdims)
    return NotImplemented
