"""Takes scalar IR, and writes each matrix product as a call of BLAS and the loops around it."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Operand,
    Origin,
    Pack,
    Region,
    Value,
    map_regions,
)
from adcompiler.ir.types import BOOL, Buffered, Scalar
from adcompiler.ops import access
from adcompiler.ops.scalars import Scalars, constant, same
from adcompiler.runtime.support import add_into, chain


def blas_product(out: Any, left: Any, right: Any, lengths: Any) -> None:
    """Fill a matrix with the product of two others. Each is data, an offset and strides."""
    raise NotImplementedError("compiled as an intrinsic")


def add_run(target: Any, offset: int, source: Any, count: int) -> None:
    raise NotImplementedError("compiled as an intrinsic")


def with_products_expanded(function: Function, unshadowed: set[Value]) -> Function:
    """The Buffers that this allocates join the `unshadowed`."""
    out = _Products(function.at, unshadowed)

    def visit(region: Region) -> Region:
        with out.inside(Region(region.params, [], region.yields)) as result:
            for op in region.ops:
                out.at, function = op.at, getattr(op, "function", None)
                if isinstance(op, Call) and function is access.multiply:
                    buffer, left, right, lengths, start, careful = op.args
                    target = _dense(out.data(buffer), start, lengths)
                    out.multiply(target, left, right, lengths, careful)
                elif isinstance(op, Call) and function in (access.add_product, access.set_product):
                    out.add_product(function is access.set_product, *op.args)
                else:
                    out.add(map_regions(op, visit))
        return result

    return replace(function, body=visit(function.body))


def _dense(data: Operand, start: Operand, lengths: Any) -> Pack:
    """The matrix for a product, row by row."""
    return Pack(tuple, (data, start, lengths.items[2], Const(1)))


def _is_dense(matrix: Any, rows: Operand, columns: Operand) -> bool:
    """Whether the elements lie one after another, row by row."""
    _, _, down, across = matrix.items
    is_across = constant(columns) == 1 or constant(across) == 1
    return is_across and (constant(rows) == 1 or same(down, columns))


class _Products(Scalars):
    def __init__(self, at: Origin, temporaries: set[Value]) -> None:
        super().__init__(at, may_decline=False)
        self.temporaries = temporaries

    def _offset(self, matrix: Any, i: Operand, j: Operand) -> Operand:
        _, start, down, across = matrix.items
        return self.plus(self.plus(start, self.times(i, down)), self.times(j, across))

    def _element(self, matrix: Any, i: Operand, j: Operand) -> Operand:
        data = matrix.items[0]
        kind = Scalar(data.type.dtype)
        return self.call(operator.getitem, data, self._offset(matrix, i, j), kind=kind)

    def _term(self, left: Any, right: Any, at: tuple[Operand, ...], careful: Any) -> Operand:
        factors = self._element(left, *at[:2]), self._element(right, *at[1:])
        return self.call(chain if careful.value else operator.mul, *factors, kind=factors[0].type)

    def multiply(self, result: Any, left: Any, right: Any, lengths: Any, careful: Any) -> None:
        (rows, inner, columns), data = lengths.items, result.items[0]
        kind = Scalar(data.type.dtype)
        self.do(blas_product, result, left, right, lengths)

        def mend(index: tuple[Operand, ...]) -> None:
            def step(k: Operand, so_far: Operand) -> list[Operand]:
                term = self._term(left, right, (index[0], k, index[1]), careful)
                return [self.call(operator.add, so_far, term, kind=kind)]

            spoilt = self.call(np.isnan, self._element(result, *index), kind=BOOL)
            with self.inside() as again:
                (total,) = self.repeat(inner, step, [Const(kind.dtype.type(0))], rolled=True)
                self.do(operator.setitem, data, self._offset(result, *index), total)
            self.add(If([], spoilt, again, Region(), self.at))

        if careful.value:
            self._each(rows, columns, mend)

    def add_product(
        self, is_first: bool, target: Any, left: Any, right: Any, lengths: Any, careful: Any
    ) -> None:
        rows, inner, columns = lengths.items
        if not _is_dense(target, rows, columns) and constant(target.items[2]) == 1:
            target, left, right = map(access.transposed, (target, right, left))
            rows, columns = columns, rows
        (data, offset, *_), lengths = target.items, Pack(tuple, (rows, inner, columns))
        is_dense, product = _is_dense(target, rows, columns), None
        if constant(inner) != 1:
            if is_first and (is_dense or constant(target.items[3]) == 1):
                self.multiply(target, left, right, lengths, careful)
                return
            size, kind = self.times(rows, columns), Buffered(data.type.dtype, 1)
            buffer = self.call(access.allocate, kind.dtype.type, size, kind=kind)
            self.temporaries.add(buffer)
            product = _dense(self.data(buffer), Const(0), lengths)
            self.multiply(product, left, right, lengths, careful)
            if is_dense:
                self.do(add_run, data, offset, product.items[0], size)
                return

        def add(index: tuple[Operand, ...]) -> None:
            if product is None:
                term = self._term(left, right, (index[0], Const(0), index[1]), careful)
            else:
                term = self._element(product, *index)
            self.do(
                operator.setitem if is_first else add_into, data, self._offset(target, *index), term
            )

        self._each(rows, columns, add)

    def _each(self, rows: Operand, columns: Operand, body: Any) -> None:
        def row(i: Operand) -> None:
            self.repeat(columns, lambda j: body((i, j)), rolled=constant(columns) != 1)

        self.repeat(rows, row, rolled=constant(rows) != 1)
