"""Running sums and products, and differences of neighbours."""

from __future__ import annotations

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Operand, Pack
from adcompiler.ir.types import Scalar
from adcompiler.ops.record import Result, lowers, named
from adcompiler.ops.tensors import (
    NONE,
    ONE,
    ZERO,
    Dtype,
    Index,
    Tensor,
    Tensors,
    fixed,
    is_small,
)
from adcompiler.ops.view import reshape


def _running(
    function: Any, start: float, s: Tensors, result: Dtype, a: Any, axis: Any = NONE
) -> Tensor:
    source = s.converted(a, result)
    if fixed(axis) is None and len(source.shape) != 1:
        source = reshape(s, result, source)
    shape, along = source.shape, (fixed(axis) or 0) % len(source.shape)
    first = Const(np.array(start).astype(result)[()])
    if along == 0 and len(shape) > 1 and not is_small(shape[-1:]):
        return _by_rows(function, first, s, source)
    array = s.allocate(result, shape)

    def line(others: Index) -> None:
        def step(position: Operand, so_far: Operand) -> list[Operand]:
            index = (*others[:along], position, *others[along:])
            so_far = s.op(function, Scalar(result), so_far, s.get(source, index))
            s.put(array, index, so_far, first=True)
            return [so_far]

        s.repeat(shape[along], step, [first])

    s.each((*shape[:along], *shape[along + 1 :]), line)
    return array


def _by_rows(function: Any, first: Const, s: Tensors, source: Tensor) -> Tensor:
    """Each row from the one before, so that memory is read in order."""
    count, *rest = source.shape
    rows = s.allocate(source.dtype, (s.plus(count, 1), *rest))
    s.each(rest, lambda at: s.put(rows, (ZERO, *at), first, first=True), unordered=True)

    def row(i: Operand) -> None:
        def element(at: Index) -> None:
            terms = s.get(rows, (i, *at)), s.get(source, (i, *at))
            s.put(rows, (s.plus(i, 1), *at), s.op(function, Scalar(rows.dtype), *terms), first=True)

        s.each(rest, element, unordered=True)

    s.repeat(count, row)
    return replace(rows, shape=source.shape, offset=rows.strides[0])


lowers(*named("cumsum"), result=Result.NEW, linear=[0])(
    functools.partial(_running, operator.add, -0.0)
)
lowers(*named("cumprod"), result=Result.NEW)(functools.partial(_running, operator.mul, 1.0))


@lowers(np.diff)
def _diff(s: Tensors, result: Dtype, a: Any) -> Tensor:
    if result.kind == "b":
        raise Declined("differences of a mask are not compiled")
    source = s.computed(s.converted(a, result))
    ends = ((ONE, NONE, NONE), (NONE, Const(-1), NONE))
    later, earlier = (s.indexed(source, [Const(...), Pack(slice, end)]) for end in ends)
    return s.elementwise(
        result, functools.partial(s.op, operator.sub, Scalar(result)), later, earlier
    )
