"""Determinants and inverses of order two, in closed form. The others have loop forms."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Operand
from adcompiler.ir.types import BOOL, Scalar
from adcompiler.ops.record import Operation, Result, declare, lowers
from adcompiler.ops.scalars import constant
from adcompiler.ops.tensors import Dtype, Table, Tensor, Tensors


def _entries(s: Tensors, result: Dtype, a: Any) -> list[Operand]:
    matrix = s.converted(a, result)
    if [*map(constant, matrix.shape)] != [2, 2] or result.kind != "f":
        raise Declined("only a real matrix of order two has a closed form")
    return [s.get(matrix, (Const(i), Const(j))) for i in range(2) for j in range(2)]


def _determinant(
    s: Tensors, kind: Scalar, p: Operand, q: Operand, r: Operand, t: Operand
) -> Operand:
    return s.op(operator.sub, kind, s.op(operator.mul, kind, p, t), s.op(operator.mul, kind, q, r))


@lowers(np.linalg.det, result=Result.NEW, only_in_loops=True)
def _det(s: Tensors, result: Dtype, a: Any) -> Tensor:
    return s.tensor(_determinant(s, Scalar(result), *_entries(s, result, a)))


@lowers(np.linalg.inv, result=Result.NEW, only_in_loops=True)
def _inv(s: Tensors, result: Dtype, a: Any) -> Tensor:
    (p, q, r, t), kind = _entries(s, result, a), Scalar(result)
    determinant = _determinant(s, kind, p, q, r, t)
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
    return Table(result, (Const(2),) * 2, items)  # type: ignore[arg-type]


declare([np.linalg.solve], Operation(Result.NEW))
