"""New arrays: filled, counted, or copied element by element."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Operand
from adcompiler.ir.types import INT, Scalar, type_of
from adcompiler.ops import access
from adcompiler.ops.record import Cost, Operation, Pointwise, Reads, Result, declare, lowers, named
from adcompiler.ops.scalars import is_none
from adcompiler.ops.tensors import (
    NONE,
    ZERO,
    Dtype,
    Index,
    Lazy,
    Tensor,
    Tensors,
    fixed,
    number,
)
from adcompiler.runtime.declared import DeclaredBuffer
from adcompiler.runtime.speculation import NUMBER_TYPES, has_type, type_code
from adcompiler.structures.trees import stop_gradient


def _filled(fill: int, s: Tensors, result: Dtype, shape: Any, dtype: Any = None) -> Tensor:
    return Lazy(result, s.lengths(shape), lambda _: number(result, fill), is_flat=True)


def _filled_like(fill: int, s: Tensors, result: Dtype, a: Any, dtype: Any = None) -> Tensor:
    return Lazy(result, s.tensor(a).shape, lambda _: number(result, fill), is_flat=True)


for _fill, _name in ((0, "zeros"), (0, "empty"), (1, "ones")):
    lowers(*named(_name), result=Result.NEW, takes_shape=True)(functools.partial(_filled, _fill))
    _like = lowers(*named(f"{_name}_like"), result=Result.NEW, reads=Reads.LIKE)
    _like(functools.partial(_filled_like, _fill))


@lowers(DeclaredBuffer, result=Result.NEW)
def _buffer(s: Tensors, result: Dtype, like: Any, shape: Any = NONE, dtype: Any = None) -> Tensor:
    return _filled_like(0, s, result, like) if is_none(shape) else _filled(0, s, result, shape)


@lowers(np.full, result=Result.NEW, takes_shape=True, linear=[1])
def _full(s: Tensors, result: Dtype, shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return _array(s, result, s.broadcast(s.converted(fill_value, result), s.lengths(shape)))


@lowers(np.full_like, result=Result.NEW, reads=Reads.LIKE)
def _full_like(s: Tensors, result: Dtype, a: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return _full(s, result, s.tensor(a).shape, fill_value)


@lowers(np.eye, np.identity, result=Result.NEW)
def eye(s: Tensors, result: Dtype, n: Any, /, *, dtype: Any = None) -> Tensor:
    def element(index: Index) -> Operand:
        diagonal = s.compare(operator.eq, *index)
        return s.select(diagonal, number(result, 1), number(result, 0), Scalar(result))

    return Lazy(result, s.lengths((n, n)), element)


@lowers(np.arange, result=Result.NEW)
def _arange(s: Tensors, result: Dtype, first: Any, last: Any = None, /) -> Tensor:
    if result != INT.dtype:
        raise Declined("np.arange is given floats")
    start, stop = map(s.as_index, (ZERO, first) if last is None else (first, last))
    length = s.integer(np.maximum, s.apply(operator.sub, INT, (stop, start)), 0)
    return Lazy(result, (length,), lambda index: s.plus(start, index[0]))


@lowers(np.linspace, result=Result.NEW)
def _linspace(s: Tensors, result: Dtype, start: Any, stop: Any, num: Any) -> Tensor:
    if isinstance(start, Tensor) or isinstance(stop, Tensor) or result != np.float64:
        raise Declined("this form of np.linspace is not compiled")
    kind, last = Scalar(result), s.minus(s.as_index(num), 1)
    s.require(s.compare(operator.gt, last, 0))
    step = s.op(operator.truediv, kind, s.op(operator.sub, kind, stop, start), last)

    def element(index: Index) -> Operand:
        inner = s.op(operator.add, kind, s.op(operator.mul, kind, index[0], step), start)
        return s.select(s.compare(operator.eq, index[0], last), stop, inner, kind)

    return Lazy(result, (s.as_index(num),), element)


@lowers(*named("array copy"), result=Result.NEW, reads=Reads.COPY, linear=[0])
@lowers(*named("astype"), linear=[0])
def _array(s: Tensors, result: Dtype, a: Any, dtype: Any = None) -> Tensor:
    return s.elementwise(result, lambda x: x, s.converted(a, result))


@lowers(stop_gradient, pointwise=Pointwise(instruction="cast", cost=Cost.MORE))
def _stopped(s: Tensors, result: Dtype, a: Any) -> Tensor:
    return s.elementwise(result, lambda x: s.op(stop_gradient, Scalar(result), x), s.tensor(a))


@lowers(*named("clip"), result=Result.NEW)
def _clip(s: Tensors, result: Dtype, a: Any, low: Any, high: Any, /) -> Tensor:
    tensor = s.converted(a, result)
    for function, bound in ((np.maximum, low), (np.minimum, high)):
        if not is_none(bound):
            limited = functools.partial(s.op, function, Scalar(result))
            tensor = s.elementwise(result, limited, tensor, s.tensor(bound))
    return _array(s, result, tensor)


@lowers(*named("round around"), result=Result.NEW)
def _round(s: Tensors, result: Dtype, a: Any) -> Tensor:
    if result.kind != "f":
        raise Declined("only real floats are rounded natively")
    return s.elementwise(result, lambda x: s.op(np.rint, Scalar(result), x), s.tensor(a))


@lowers(has_type, result=Result.NEW, reads=Reads.TYPE, flows=access.NONE)
def _has_type(s: Tensors, result: Dtype, value: Any, kind: Any) -> Tensor:
    return s.tensor(Const(value.type == type_of(fixed(kind)())))


@lowers(type_code, result=Result.NEW, reads=Reads.TYPE, flows=access.NONE)
def _type_code(s: Tensors, result: Dtype, value: Any) -> Tensor:
    return s.tensor(Const([type_of(cls()) for cls in NUMBER_TYPES].index(value.type)))


declare(named("flatten"), Operation(Result.NEW))
declare(named("asarray asanyarray ascontiguousarray asfortranarray"), Operation(linear=[0]))
