"""Views: other strides, another shape, or a diagonal."""

from __future__ import annotations

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Operand, Pack
from adcompiler.ir.types import Scalar
from adcompiler.ops.record import Operation, Result, declare, lowers, named
from adcompiler.ops.scalars import constant
from adcompiler.ops.tensors import (
    NONE,
    ONE,
    ZERO,
    Dtype,
    Index,
    Lazy,
    Strided,
    Tensor,
    Tensors,
    fixed,
    number,
    reads_of,
)


@lowers(*named("transpose"), result=Result.RESTRIDE)
def _transpose(s: Tensors, result: Dtype, a: Any, *axes: Any) -> Tensor:
    order = fixed(axes[0] if len(axes) == 1 and isinstance(axes[0], (tuple, list)) else axes)
    a = s.tensor(a)
    return s.permuted(a, range(len(a.shape))[::-1] if order in ((), (None,)) else order)


@lowers(*named("swapaxes"), result=Result.RESTRIDE)
def _swapaxes(s: Tensors, result: Dtype, a: Any, axis1: Any, axis2: Any) -> Tensor:
    a = s.tensor(a)
    order, i, j = list(range(len(a.shape))), fixed(axis1), fixed(axis2)
    order[i], order[j] = order[j], order[i]
    return s.permuted(a, order)


@lowers(np.expand_dims, result=Result.RESTRIDE)
def expand_dims(s: Tensors, result: Dtype, a: Any, axis: Any) -> Tensor:
    tensor = s.tensor(a)
    axes: list[Any] = [(i, length, ONE) for i, length in enumerate(tensor.shape)]
    if not isinstance(fixed(axis), int):
        raise Declined("this form of np.expand_dims is not compiled")
    axes.insert(fixed(axis) % (len(axes) + 1), (None, ONE, ZERO))
    return s.restrided(tensor, (ZERO,) * len(tensor.shape), axes)


@lowers(*named("reshape ravel"), result=Result.RESHAPE)
def reshape(s: Tensors, result: Dtype, a: Any, *shape: Any) -> Tensor:
    a = s.tensor(a)
    given = shape[0] if len(shape) == 1 and isinstance(shape[0], (tuple, list)) else shape
    lengths = [s.as_index(length) for length in (given if shape else (Const(-1),))]
    size, unknown = s.product(a.shape), [i for i, n in enumerate(lengths) if constant(n) == -1]
    rest = s.product(s.lengths([n for i, n in enumerate(lengths) if i not in unknown[:1]]))
    if unknown:
        s.require(s.compare(operator.gt, rest, 0))
        lengths[unknown[0]] = s.integer(operator.floordiv, size, s.integer(np.maximum, rest, 1))
    s.equal(s.product(lengths), size)
    if isinstance(a, Strided) and a.storage and a.storage.is_pinned:
        # Whether NumPy gives a view depends on the layout, so only a dense array is taken.
        for stride, dense in zip(a.strides, s.dense_strides(a.shape), strict=True):
            s.equal(stride, dense)
        array = a
    elif isinstance(a, Strided) and s.is_flat(a) and not (a.storage and a.storage.writes):
        array = a
    else:
        array = s.copied(a)
    strides = s.dense_strides(tuple(lengths))
    return replace(array, shape=tuple(lengths), strides=strides, wide=None)


@lowers(np.flip, result=Result.RESTRIDE)
def _flip(s: Tensors, result: Dtype, m: Any, axis: Any = NONE) -> Tensor:
    m = s.tensor(m)
    ndim, chosen = len(m.shape), fixed(axis)
    axes = range(ndim) if chosen is None else np.atleast_1d(chosen) % ndim
    return s.indexed(
        m, [Pack(slice, (NONE, NONE, Const(-1 if i in axes else 1))) for i in range(ndim)]
    )


@lowers(np.broadcast_to)
def _broadcast_to(s: Tensors, result: Dtype, array: Any, shape: Any) -> Tensor:
    return s.elementwise(
        result, lambda x: x, s.broadcast(s.converted(array, result), s.lengths(shape))
    )


@lowers(*named("diagonal"))
def _diagonal(s: Tensors, result: Dtype, a: Any) -> Tensor:
    if len(s.tensor(a).shape) != 2:
        raise Declined("only the diagonal of a matrix is compiled")
    return _diag(s, result, a)


@lowers(np.diag, result=Result.DIAGONAL, linear=[0])
def _diag(s: Tensors, result: Dtype, v: Any, k: Any = ZERO) -> Tensor:
    source, shift = s.computed(s.converted(v, result)), int(fixed(k))
    starts = max(-shift, 0), max(shift, 0)
    if len(source.shape) == 2:
        length = s.integer(np.minimum, *map(s.minus, source.shape, starts))
        length = s.length(s.integer(np.maximum, length, 0))
        return s.rearranged(source, (length,), lambda at: tuple(s.plus(at[0], n) for n in starts))
    last = s.minus(source.shape[0], 1)
    if shift:
        s.require(s.compare(operator.ge, last, 0))

    def element(index: Index) -> Operand:
        on = s.compare(operator.eq, *map(s.minus, index, starts))
        at = s.integer(np.minimum, index[shift < 0], last) if shift else index[0]
        return s.select(on, s.get(source, (at,)), number(result, 0), Scalar(result))

    shape = (s.length(s.plus(source.shape[0], abs(shift))),) * 2
    return Lazy(result, shape, element, reads_of(source))


@lowers(np.moveaxis, result=Result.RESTRIDE)
def _moveaxis(s: Tensors, result: Dtype, a: Any, source: Any, destination: Any) -> Tensor:
    a = s.tensor(a)
    sample = np.broadcast_to(0, range(len(a.shape)))
    return s.permuted(a, np.moveaxis(sample, fixed(source), fixed(destination)).shape)


@lowers(np.matrix_transpose, result=Result.RESTRIDE)
def _matrix_transpose(s: Tensors, result: Dtype, a: Any, /) -> Tensor:
    return _swapaxes(s, result, a, Const(-1), Const(-2))


lowers(np.flipud, result=Result.RESTRIDE)(functools.partial(_flip, axis=ZERO))
lowers(np.fliplr, result=Result.RESTRIDE)(functools.partial(_flip, axis=ONE))
declare([np.lib.stride_tricks.sliding_window_view], Operation(Result.WINDOWS))
