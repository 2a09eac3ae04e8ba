"""Takes scalar IR, and writes each matrix product as a call of BLAS and the loops around it."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.analysis import effects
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
from adcompiler.ir.types import BOOL, Array, Buffered, Scalar
from adcompiler.runtime.support import add_into, chain
from adcompiler.transform.scalarise.scalars import Scalars, constant


def blas_product(out: Any, left: Any, right: Any, lengths: Any) -> None:
    """Fill a dense matrix with the product of two that are each data, an offset and strides."""
    raise NotImplementedError("compiled as an intrinsic")


def with_products_expanded(function: Function, unshadowed: set[Value]) -> Function:
    """The Buffers that this allocates join the `unshadowed`."""
    out = _Products(function.at, unshadowed)

    def visit(region: Region) -> Region:
        with out.inside(Region(region.params, [], region.yields)) as result:
            for op in region.ops:
                out.at = op.at
                if isinstance(op, Call) and op.function is effects.multiply:
                    out.multiply(*op.args)
                elif isinstance(op, Call) and op.function is effects.add_product:
                    out.add_product(*op.args)
                else:
                    out.add(map_regions(op, visit))
        return result

    return replace(function, body=visit(function.body))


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

    def multiply(self, buffer: Any, left: Any, right: Any, lengths: Any, careful: Any) -> Pack:
        rows, inner, columns = lengths.items
        kind = Scalar(buffer.type.dtype)
        data = self.call(getattr, buffer, "data", kind=Array(kind.dtype, 1))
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

    def add_product(self, target: Any, left: Any, right: Any, lengths: Any, careful: Any) -> None:
        rows, inner, columns = lengths.items
        product = None
        if constant(inner) != 1:
            dtype = target.items[0].type.dtype
            size, kind = self.times(rows, columns), Buffered(dtype, 1)
            self.temporaries.add(buffer := self.call(effects.allocate, dtype.type, size, kind=kind))
            product = self.multiply(buffer, left, right, lengths, careful)

        def add(index: tuple[Operand, ...]) -> None:
            if product is None:
                term = self._term(left, right, (index[0], Const(0), index[1]), careful)
            else:
                term = self._element(product, *index)
            self.do(add_into, target.items[0], self._offset(target, *index), term)

        if constant(target.items[2]) == 1:
            self._each(columns, rows, lambda index: add(index[::-1]))
        else:
            self._each(rows, columns, add)

    def _each(self, rows: Operand, columns: Operand, body: Any) -> None:
        def row(i: Operand) -> None:
            self.repeat(columns, lambda j: body((i, j)), rolled=constant(columns) != 1)

        self.repeat(rows, row, rolled=constant(rows) != 1)
