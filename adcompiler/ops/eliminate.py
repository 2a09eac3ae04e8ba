"""Small linear systems, determinants and inverses."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Operand
from adcompiler.ir.types import BOOL, INT, Scalar
from adcompiler.ops.contract import LARGEST_PRODUCT, expansion
from adcompiler.ops.make import eye
from adcompiler.ops.record import Result, lowers
from adcompiler.ops.reduce import place_of
from adcompiler.ops.scalars import constant
from adcompiler.ops.tensors import (
    NONE,
    ZERO,
    Dtype,
    Lazy,
    Table,
    Tensor,
    Tensors,
    number,
)


def _square_matrix(s: Tensors, result: Dtype, a: Any) -> tuple[Tensor, Operand]:
    matrix = s.computed(s.converted(a, result))
    if len(matrix.shape) != 2 or result.kind != "f":
        raise Declined("only one real matrix at a time is factored natively")
    order = s.equal(*matrix.shape)
    s.prefer_numpy_above(LARGEST_PRODUCT // 8, (order,) * 3)
    return matrix, order


def _eliminated(s: Tensors, matrix: Tensor, right: Tensor) -> tuple[Tensor, Operand]:
    """The solution for the columns of `right`, and the determinant, by Gauss-Jordan elimination."""
    dtype, kind, order = matrix.dtype, Scalar(matrix.dtype), matrix.shape[0]
    work = s.in_memory(s.joined(dtype, [matrix, right], 1))
    width = work.shape[1]

    def size(row: Operand, k: Operand) -> Operand:
        below = s.op(operator.ge, BOOL, row, k)
        return s.select(below, s.op(abs, kind, s.get(work, (row, k))), number(dtype, -1), kind)

    def eliminate(k: Operand, determinant: Operand) -> list[Operand]:
        chosen = place_of(operator.gt, s, INT.dtype, (order,), lambda row: size(row[0], k))
        pivot = s.get(work, (chosen, k))
        s.require(s.op(operator.ne, BOOL, pivot, 0))

        def exchange(j: Operand) -> None:
            moved, scaled = s.get(work, (k, j)), s.get(work, (chosen, j))
            s.put(work, (chosen, j), moved)
            s.put(work, (k, j), s.op(operator.truediv, kind, scaled, pivot))

        def clear(other: Operand) -> None:
            row = s.plus(other, s.cast(s.op(operator.ge, BOOL, other, k), INT.dtype))
            factor = s.get(work, (row, k))

            def subtract(j: Operand) -> None:
                part = s.op(operator.mul, kind, factor, s.get(work, (k, j)))
                s.put(work, (row, j), s.op(operator.sub, kind, s.get(work, (row, j)), part))

            s.repeat(width, subtract, rolled=True)

        s.repeat(width, exchange, rolled=True)
        s.repeat(s.minus(order, 1), clear, rolled=True)
        sign = s.select(s.op(operator.eq, BOOL, chosen, k), 1.0, -1.0, kind)
        return [s.op(operator.mul, kind, determinant, s.op(operator.mul, kind, sign, pivot))]

    (determinant,) = s.repeat(order, eliminate, [number(dtype, 1)], rolled=True)
    solution = s.rearranged(work, right.shape, lambda at: (at[0], s.plus(order, at[1])))
    return s.computed(solution), determinant


def _entries(s: Tensors, matrix: Tensor) -> list[list[Operand]]:
    return [[s.get(matrix, (Const(i), Const(j))) for j in range(2)] for i in range(2)]


@lowers(np.linalg.det, result=Result.NEW, only_in_loops=True)
def _det(s: Tensors, result: Dtype, a: Any) -> Tensor:
    matrix, order = _square_matrix(s, result, a)
    if constant(order) == 2:
        return s.tensor(expansion(s, Scalar(result), _entries(s, matrix)))
    return s.tensor(_eliminated(s, matrix, Lazy(result, (order, ZERO), lambda _: ZERO))[1])


@lowers(np.linalg.inv, result=Result.NEW, only_in_loops=True)
def _inv(s: Tensors, result: Dtype, a: Any) -> Tensor:
    (matrix, order), kind = _square_matrix(s, result, a), Scalar(result)
    if constant(order) != 2:
        return _eliminated(s, matrix, eye(s, result, order))[0]
    (p, q), (r, t) = rows = _entries(s, matrix)
    determinant = expansion(s, kind, rows)
    # The closed form is left to NumPy where it would overflow, underflow or cancel.
    scale = s.op(abs, kind, s.op(operator.mul, kind, q, r))
    least = s.op(
        operator.add, kind, s.op(operator.mul, kind, scale, 1e-6), np.finfo(result).tiny ** 0.5
    )
    s.require(s.op(operator.gt, BOOL, s.op(abs, kind, determinant), least))
    s.require(s.op(np.isfinite, BOOL, determinant))
    adjugate = {
        (0, 0): t,
        (0, 1): s.op(operator.neg, kind, q),
        (1, 0): s.op(operator.neg, kind, r),
        (1, 1): p,
    }
    items = {at: s.op(operator.truediv, kind, x, determinant) for at, x in adjugate.items()}
    return Table(result, (order, order), items)  # type: ignore[arg-type]


@lowers(np.linalg.solve, result=Result.NEW, only_in_loops=True)
def _solve(s: Tensors, result: Dtype, a: Any, b: Any) -> Tensor:
    matrix, right = _square_matrix(s, result, a)[0], s.converted(b, result)
    if len(right.shape) == 2:
        return _eliminated(s, matrix, right)[0]
    if len(right.shape) != 1:
        raise Declined("only one system at a time is solved natively")
    column = _eliminated(s, matrix, s.indexed(right, [Const(...), NONE]))[0]
    return s.computed(s.rearranged(column, right.shape, lambda at: (*at, ZERO)))
