"""Products of vectors and matrices, and small linear systems, as scalar loops."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from adcompiler.analysis import effects
from adcompiler.ir.nodes import Const, Operand, Pack, Untyped
from adcompiler.ir.types import BOOL, INT, Scalar
from adcompiler.runtime.support import chain, chain_matmul
from adcompiler.transform.scalarise.library import (
    LIBRARY,
    NONE,
    Dtype,
    converted,
    lowers,
    number,
)
from adcompiler.transform.scalarise.reductions import place_of, total
from adcompiler.transform.scalarise.scalars import constant
from adcompiler.transform.scalarise.tensors import (
    ONE,
    ZERO,
    Index,
    Lazy,
    Strided,
    Table,
    Tensor,
    Tensors,
    is_small,
    reads_of,
)

_LARGEST_PRODUCT = 24**3  # multiplications, above which BLAS is ahead despite the interpreter


# Products


def _product(careful: bool, s: Tensors, result: Dtype, a: Any, b: Any, /) -> Tensor:
    """With `careful`, zero cancels infinity."""
    left, right = (converted(s, side, result) for side in (a, b))
    if not all(len(side.shape) in (1, 2) for side in (left, right)):
        raise Untyped("only products of vectors and matrices are compiled")
    if len(left.shape) + len(right.shape) > 2:
        left, right = s.computed(left), s.computed(right)
    inner, rows = s.equal(left.shape[-1], right.shape[0]), len(left.shape) - 1
    shape = (*left.shape[:-1], *right.shape[1:])
    if shape and result.char in "fd" and not (is_small(left.shape) or is_small(right.shape)):
        return _by_blas(s, s.in_memory(left), s.in_memory(right), inner, careful)
    if len(shape) == 2 and not (is_small(left.shape) or is_small(right.shape)):
        s.prefer_numpy_above(_LARGEST_PRODUCT, (*shape, inner))

    def element(index: Index) -> Operand:
        def term(k: Index) -> Operand:
            factors = s.get(left, (*index[:rows], *k)), s.get(right, (*k, *index[rows:]))
            return s.op(chain if careful else operator.mul, Scalar(result), *factors)

        return total(s, result, (inner,), term)

    return s.computed(Lazy(result, shape, element, reads_of(left, right)))


lowers("matmul dot", operator.matmul)(functools.partial(_product, False))
lowers("", chain_matmul)(functools.partial(_product, True))


def _by_blas(s: Tensors, left: Strided, right: Strided, inner: Operand, careful: bool) -> Strided:
    """A vector is taken as a matrix of one row on the left, and of one column on the right."""

    def matrix(array: Strided, strides: Index) -> Pack:
        return Pack(tuple, (s.data(array.buffer), array.offset, *strides))

    result = s.allocate(left.dtype, (*left.shape[:-1], *right.shape[1:]))
    lengths = Pack(tuple, ((ONE, *left.shape)[-2], inner, (*right.shape, ONE)[1]))
    sides = matrix(left, (ZERO, *left.strides)[-2:]), matrix(right, (*right.strides, ZERO)[:2])
    s.do(effects.multiply, result.buffer, *sides, lengths, careful)
    return result


@lowers("outer")
def _outer(s: Tensors, result: Dtype, a: Any, b: Any) -> Tensor:
    left, right = (converted(s, side, result) for side in (a, b))
    if len(left.shape) != 1 or len(right.shape) != 1:
        raise Untyped("only the outer product of vectors is compiled")
    column = s.indexed(left, [Const(...), NONE])
    return s.elementwise(
        result, functools.partial(s.op, operator.mul, Scalar(result)), column, right
    )


@lowers("trace")
def _trace(s: Tensors, result: Dtype, a: Any) -> Tensor:
    matrix = converted(s, a, result)
    if len(matrix.shape) != 2:
        raise Untyped("only the trace of a matrix is compiled")
    count = s.integer(np.minimum, *matrix.shape)
    return s.tensor(total(s, result, (count,), lambda k: s.get(matrix, (*k, *k))))


@lowers("cross")
def _cross(s: Tensors, result: Dtype, a: Any, b: Any) -> Tensor:
    sides = [s.computed(converted(s, side, result)) for side in (a, b)]
    for side in sides:
        if len(side.shape) != 1:
            raise Untyped("only the cross product of vectors is compiled")
        s.equal(side.shape[0], Const(3))
    u, v = ([s.get(side, (Const(i),)) for i in range(3)] for side in sides)
    rows = [[[u[j], u[k]], [v[j], v[k]]] for j, k in ((1, 2), (2, 0), (0, 1))]
    items = {(i,): _expansion(s, Scalar(result), row) for i, row in enumerate(rows)}
    return Table(result, (Const(3),), items)  # type: ignore[arg-type]


# Linear systems


def _expansion(s: Tensors, kind: Scalar, rows: list[list[Operand]]) -> Operand:
    """The determinant of a matrix of order two at most."""
    if len(rows) < 2:
        return rows[0][0] if rows else number(kind.dtype, 1)
    (a, b), (c, d) = rows
    return s.op(operator.sub, kind, s.op(operator.mul, kind, a, d), s.op(operator.mul, kind, b, c))


def _square_matrix(s: Tensors, result: Dtype, a: Any) -> tuple[Tensor, Operand]:
    matrix = s.computed(converted(s, a, result))
    if len(matrix.shape) != 2 or result.kind != "f":
        raise Untyped("only one real matrix at a time is factored natively")
    order = s.equal(*matrix.shape)
    s.prefer_numpy_above(_LARGEST_PRODUCT // 8, (order,) * 3)
    return matrix, order


def _eliminated(s: Tensors, matrix: Tensor, right: Tensor) -> tuple[Tensor, Operand]:
    """The solution for the columns of `right`, and the determinant, by Gauss-Jordan elimination."""
    dtype, kind, order = matrix.dtype, Scalar(matrix.dtype), matrix.shape[0]
    work = s.in_memory(LIBRARY[np.concatenate](s, dtype, [matrix, right], ONE))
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


@lowers("", np.linalg.det)
def _det(s: Tensors, result: Dtype, a: Any) -> Tensor:
    matrix, order = _square_matrix(s, result, a)
    if constant(order) == 2:
        return s.tensor(_expansion(s, Scalar(result), _entries(s, matrix)))
    return s.tensor(_eliminated(s, matrix, Lazy(result, (order, ZERO), lambda _: ZERO))[1])


@lowers("", np.linalg.inv)
def _inv(s: Tensors, result: Dtype, a: Any) -> Tensor:
    (matrix, order), kind = _square_matrix(s, result, a), Scalar(result)
    if constant(order) != 2:
        return _eliminated(s, matrix, LIBRARY[np.eye](s, result, order))[0]
    (p, q), (r, t) = rows = _entries(s, matrix)
    determinant = _expansion(s, kind, rows)
    # The closed form is left to NumPy where it would overflow, underflow or cancel.
    scale = s.op(abs, kind, s.op(operator.mul, kind, q, r))
    least = s.op(
        operator.add, kind, s.op(operator.mul, kind, scale, 1e-6), np.finfo(result).tiny ** 0.5
    )
    s.require(s.op(operator.gt, BOOL, s.op(abs, kind, determinant), least))
    s.require_small(determinant, np.inf)
    adjugate = {
        (0, 0): t,
        (0, 1): s.op(operator.neg, kind, q),
        (1, 0): s.op(operator.neg, kind, r),
        (1, 1): p,
    }
    items = {at: s.op(operator.truediv, kind, x, determinant) for at, x in adjugate.items()}
    return Table(result, (order, order), items)  # type: ignore[arg-type]


@lowers("", np.linalg.solve)
def _solve(s: Tensors, result: Dtype, a: Any, b: Any) -> Tensor:
    matrix, right = _square_matrix(s, result, a)[0], converted(s, b, result)
    if len(right.shape) == 2:
        return _eliminated(s, matrix, right)[0]
    if len(right.shape) != 1:
        raise Untyped("only one system at a time is solved natively")
    column = _eliminated(s, matrix, s.indexed(right, [Const(...), NONE]))[0]
    return s.computed(s.rearranged(column, right.shape, lambda at: (*at, ZERO)))
