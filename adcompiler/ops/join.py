"""Arrays that are put together from others, or from the parts of one."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Operand
from adcompiler.ir.types import Scalar
from adcompiler.ops.record import Operation, Result, declare, lowers, named
from adcompiler.ops.scalars import wrapped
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
from adcompiler.ops.view import expand_dims, reshape

_DOTS = Const(...)


@lowers(np.concatenate, result=Result.NEW, linear=[0])
def _concatenate(s: Tensors, result: Dtype, arrays: Any, axis: Any = ZERO) -> Tensor:
    if fixed(axis) is None:
        return s.joined(result, [reshape(s, result, x) for x in _parts(s, result, arrays)], 0)
    return s.joined(result, _parts(s, result, arrays), fixed(axis))


@lowers(np.stack, result=Result.NEW, linear=[0])
def _stack(s: Tensors, result: Dtype, arrays: Any, axis: Any = ZERO) -> Tensor:
    parts = [expand_dims(s, result, part, axis) for part in _parts(s, result, arrays)]
    return s.joined(result, parts, fixed(axis))


@lowers(np.hstack, linear=[0])
def _hstack(s: Tensors, result: Dtype, arrays: Any) -> Tensor:
    parts = _parts(s, result, arrays, 1)
    return s.joined(result, parts, int(len(parts[0].shape) > 1))


@lowers(np.vstack, linear=[0])
def _vstack(s: Tensors, result: Dtype, arrays: Any) -> Tensor:
    return s.joined(result, _parts(s, result, arrays, 2), 0)


@lowers(np.column_stack, linear=[0])
def _column_stack(s: Tensors, result: Dtype, arrays: Any) -> Tensor:
    parts = _parts(s, result, arrays, 1)
    return s.joined(result, [x if x.shape[1:] else s.indexed(x, [_DOTS, NONE]) for x in parts], 1)


@lowers(np.dstack, linear=[0])
def _dstack(s: Tensors, result: Dtype, arrays: Any) -> Tensor:
    parts = _parts(s, result, arrays, 2)
    return s.joined(result, [x if x.shape[2:] else s.indexed(x, [_DOTS, NONE]) for x in parts], 2)


def _parts(s: Tensors, result: Dtype, arrays: Any, ndim: int = 0) -> list[Tensor]:
    """Each array in the dtype of the result, and with at least `ndim` axes."""
    if not isinstance(arrays, (tuple, list)) or not arrays:
        raise Declined("this form of joining is not compiled")
    parts = [s.converted(array, result) for array in arrays]
    return [s.indexed(x, [NONE] * n) if (n := ndim - len(x.shape)) > 0 else x for x in parts]


@lowers(np.roll, result=Result.NEW, linear=[0])
def _roll(s: Tensors, result: Dtype, a: Any, shift: Any, axis: Any = NONE) -> Tensor:
    source = s.computed(s.tensor(a))
    if isinstance(axis, tuple) and isinstance(shift, tuple) and len(axis) == len(shift):
        for pair in zip(shift, axis, strict=True):
            source = _roll(s, result, source, *pair)
        return source
    if fixed(axis) is None and len(source.shape) > 1:
        return reshape(s, result, _roll(s, result, reshape(s, result, source), shift), source.shape)
    along = 0 if fixed(axis) is None and len(source.shape) == 1 else fixed(axis)
    if not isinstance(along, int) or not isinstance(getattr(shift, "type", None), Scalar):
        raise Declined("this form of np.roll is not compiled")
    along %= len(source.shape)
    length = s.integer(np.maximum, source.shape[along], 1)
    back = s.integer(operator.mod, s.as_index(shift), length)

    def stretch(start: Operand, count: Operand) -> Tensor:
        whole: list[Any] = [(i, n, ONE) for i, n in enumerate(source.shape[:-1])]
        return s.restrided(source, (*[ZERO] * along, start), [*whole, (along, count, ONE)])

    # An index that wraps in the innermost loop would keep that from being vectorised.
    if along == len(source.shape) - 1 and not is_small(source.shape[-1:]):
        rest = s.length(s.minus(source.shape[-1], back))
        rolled = s.joined(result, [stretch(rest, s.length(back)), stretch(ZERO, rest)], along)
        return replace(rolled, shape=source.shape)

    def where(index: Index) -> Index:
        moved = s.integer(wrapped, s.minus(index[along], back), length)
        return (*index[:along], moved, *index[along + 1 :])

    return s.rearranged(source, source.shape, where)


declare(named("tile tril triu"), Operation(linear=[0]))
declare(named("fftshift ifftshift", np.fft), Operation(linear=[0]))
