"""`numpy.linalg`: inverses, determinants and linear systems. Its siblings have the rest."""

import math
from typing import Any

import numpy as np

from adcompiler import MissingRuleError, composition_rule, nondifferentiable, pullback_rule

from ..helpers import chain, is_device, view_rule
from . import eigenvalues, least_squares, norms, orthogonal, singular  # noqa: F401
from .matrices import (
    adjoint,
    as_columns,
    cholesky_cotangent,
    determinant_cotangent,
    inverse_or_infinite,
    per_matrix,
    solve_by_shape,
    solve_cotangents,
    unless_unused,
)
from .products import as_array, chain_matmul

nondifferentiable(np.linalg.matrix_rank)


@pullback_rule(np.linalg.inv)
def _(a: Any) -> Any:
    y = np.linalg.inv(a)
    return y, lambda dy: (-chain_matmul(chain_matmul(adjoint(y), dy), adjoint(y)),)


@pullback_rule(np.linalg.det)
def _(a: Any) -> Any:
    y = np.linalg.det(a)
    return y, lambda dy: (determinant_cotangent(dy, a, y),)


@pullback_rule(np.linalg.slogdet)
def _(a: Any) -> Any:
    y = np.linalg.slogdet(a)

    def back(dy: Any) -> Any:
        d_log = dy[1] + 1j * np.imag(np.conj(y[0]) * dy[0]) if np.iscomplexobj(a) else dy[1]
        return (chain(per_matrix(d_log), adjoint(inverse_or_infinite(a))),)

    return y, back


def _solve_back(a: Any, b: Any, x: Any) -> Any:
    def back(dx: Any) -> Any:
        # NumPy does not hand out its LU factors, so the adjoint system is factored afresh.
        columns = as_columns(dx, np.ndim(b) == 1)
        z = unless_unused(solve_by_shape(adjoint(a), columns), columns)
        return solve_cotangents(z, x, np.shape(a), np.shape(b), np.ndim(b) == 1)

    return back


@pullback_rule(np.linalg.solve)
def _(a: Any, b: Any) -> Any:
    x = np.linalg.solve(a, b)
    return x, _solve_back(a, b, x)


@pullback_rule(solve_by_shape)
def _(a: Any, columns: Any) -> Any:
    x = solve_by_shape(a, columns)
    return x, _solve_back(a, columns, x)


@pullback_rule(np.linalg.cholesky)
def _(a: Any, /, *, upper: bool = False) -> Any:
    options = {} if is_device(a) and not upper else {"upper": upper}  # CuPy has no such option
    y = np.linalg.cholesky(a, **options)
    return y, lambda dy: (cholesky_cotangent(y, dy, not upper),)


@composition_rule(np.linalg.tensorinv)
def _(a: Any, ind: int = 2) -> Any:
    shape = np.shape(a)
    matrix = np.reshape(a, (math.prod(shape[ind:]), -1))
    return np.linalg.inv(matrix).reshape(shape[ind:] + shape[:ind])


@composition_rule(np.linalg.tensorsolve)
def _(a: Any, b: Any, axes: Any = None) -> Any:
    a = as_array(a) if axes is None else np.moveaxis(a, axes, range(-len(axes), 0))
    size = np.size(b)
    return np.linalg.solve(a.reshape(size, size), np.ravel(b)).reshape(a.shape[np.ndim(b) :])


@pullback_rule(np.linalg.matrix_power)
def _(a: Any, n: int) -> Any:
    return np.linalg.matrix_power(a, n), lambda dy: (power_cotangent(as_array(a), n, dy),)


def power_cotangent(a: Any, n: int, dy: Any) -> Any:
    if n < 0:
        inverse = np.linalg.inv(a)
        return -adjoint(inverse) @ power_cotangent(inverse, -n, dy) @ adjoint(inverse)
    if n == 0:
        return np.zeros_like(dy)
    # The cotangent is the derivative of the same power of the adjoint, in the direction `dy`.
    base = power = adjoint(a)
    d = dy
    for bit in bin(n)[3:]:
        power, d = power @ power, d @ power + power @ d
        if bit == "1":
            power, d = power @ base, d @ base + power @ dy
    return unless_unused(d, dy)


@pullback_rule(np.linalg.multi_dot)
def _(arrays: Any) -> Any:
    return np.linalg.multi_dot(arrays), lambda dy: (_factor_cotangents(arrays, dy),)


def _factor_cotangents(arrays: Any, dy: Any) -> Any:
    if any(np.ndim(a) not in (1, 2) for a in arrays):
        cause = "the rule for numpy.linalg.multi_dot covers only vectors and matrices"
        raise MissingRuleError(cause, "Use np.dot.")
    factors = [np.atleast_2d(arrays[0]), *map(np.asarray, arrays[1:])]
    factors[-1] = as_columns(factors[-1], factors[-1].ndim == 1)
    dy = np.reshape(dy, (factors[0].shape[0], factors[-1].shape[1]))
    adjoints = [adjoint(factor) for factor in factors]
    return [
        np.linalg.multi_dot([*adjoints[:i][::-1], dy, *adjoints[:i:-1]]).reshape(np.shape(a))
        for i, a in enumerate(arrays)
    ]


# The array API's names for functions of NumPy's main namespace

view_rule(np.linalg.diagonal, np.linalg.matrix_transpose)


@composition_rule(np.linalg.matmul)
def _(x1: Any, x2: Any, /) -> Any:
    return np.matmul(x1, x2)


@composition_rule(np.linalg.outer)
def _(x1: Any, x2: Any, /) -> Any:
    return np.outer(x1, x2)


@composition_rule(np.linalg.trace)
def _(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return np.trace(x, offset, -2, -1, dtype)


@composition_rule(np.linalg.cross)
def _(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    return np.cross(x1, x2, axis=axis)


@composition_rule(np.linalg.tensordot)
def _(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    return np.tensordot(x1, x2, axes)


@composition_rule(np.linalg.vecdot)
def _(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    return np.vecdot(np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1))
