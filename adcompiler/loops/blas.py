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
    uses,
)
from adcompiler.ir.types import BOOL, Buffered, Scalar
from adcompiler.ops import access
from adcompiler.ops.scalars import Scalars, constant, same
from adcompiler.runtime.support import add_into, chain


def blas_product(out: Any, left: Any, right: Any, lengths: Any) -> None:
    """Fill a dense matrix with the product of two that are each data, an offset and strides."""
    raise NotImplementedError("compiled as an intrinsic")


def add_run(target: Any, offset: int, source: Any, count: int) -> None:
    raise NotImplementedError("compiled as an intrinsic")


def with_products_expanded(function: Function, unshadowed: set[Value]) -> Function:
    """The Buffers that this allocates join the `unshadowed`."""
    out = _Products(function.at, unshadowed)

    def visit(region: Region) -> Region:
        with out.inside(Region(region.params, [], region.yields)) as result:
            untouched: set[Value] = set()  # cotangents that are still all zeros
            for op in region.ops:
                out.at, function = op.at, getattr(op, "function", None)
                if isinstance(op, Call) and function is access.multiply:
                    out.multiply(out.data(op.args[0]), *op.args[1:])
                elif isinstance(op, Call) and function is access.add_product:
                    out.add_product(untouched, *op.args)
                else:
                    out.add(map_regions(op, visit))
                untouched.difference_update(uses([op]) if untouched else ())
                untouched.update(op.results if function is np.zeros else ())
        return result

    return replace(function, body=visit(function.body))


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

    def multiply(self, data: Any, left: Any, right: Any, lengths: Any, careful: Any) -> Pack:
        rows, inner, columns = lengths.items
        kind = Scalar(data.type.dtype)
        self.do(blas_product, data, left, right, lengths)
        result = Pack(tuple, (data, Const(0), columns, Const(1)))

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
        return result

    def add_product(
        self, zeros: set[Value], target: Any, left: Any, right: Any, lengths: Any, careful: Any
    ) -> None:
        rows, inner, columns = lengths.items
        if not _is_dense(target, rows, columns) and constant(target.items[2]) == 1:
            target, left, right = map(access.transposed, (target, right, left))
            rows, columns = columns, rows
        (data, offset, *_), lengths = target.items, Pack(tuple, (rows, inner, columns))
        is_dense, product = _is_dense(target, rows, columns), None
        if constant(inner) != 1:
            if is_dense and data in zeros and constant(offset) == 0:
                self.multiply(data, left, right, lengths, careful)
                return
            size, kind = self.times(rows, columns), Buffered(data.type.dtype, 1)
            buffer = self.call(access.allocate, kind.dtype.type, size, kind=kind)
            self.temporaries.add(buffer)
            product = self.multiply(self.data(buffer), left, right, lengths, careful)
            if is_dense:
                self.do(add_run, data, offset, product.items[0], size)
                return

        def add(index: tuple[Operand, ...]) -> None:
            if product is None:
                term = self._term(left, right, (index[0], Const(0), index[1]), careful)
            else:
                term = self._element(product, *index)
            self.do(add_into, data, self._offset(target, *index), term)

        self._each(rows, columns, add)

    def _each(self, rows: Operand, columns: Operand, body: Any) -> None:
        def row(i: Operand) -> None:
            self.repeat(columns, lambda j: body((i, j)), rolled=constant(columns) != 1)

        self.repeat(rows, row, rolled=constant(rows) != 1)
