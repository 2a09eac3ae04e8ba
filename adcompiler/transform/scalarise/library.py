"""NumPy's array functions as scalar loops. This knows how to run them, and nothing of derivatives.

Each takes the builder, the dtype of the result, and the call's arguments.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from adcompiler.ir.nodes import Const, Operand, Pack, Untyped
from adcompiler.ir.types import INT, Scalar
from adcompiler.runtime.declared import DeclaredBuffer
from adcompiler.runtime.trees import stop_gradient
from adcompiler.transform.scalarise.scalars import constant, is_none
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

F = TypeVar("F", bound=Callable[..., Any])
Dtype = np.dtype[Any]
LIBRARY: dict[Any, Callable[..., Tensor]] = {}
NONE = Const(None)


def lowers(names: str = "", *functions: Any) -> Callable[[F], F]:
    """Register the lowering of NumPy's functions and array methods of these names."""
    found = (getattr(home, name, None) for name in names.split() for home in (np, np.ndarray))

    def decorate(lowering: F) -> F:
        LIBRARY.update(dict.fromkeys([*filter(callable, found), *functions], lowering))
        return lowering

    return decorate


def fixed(value: Any) -> Any:
    """A keyword's value, which must be a constant."""
    if isinstance(value, (tuple, list)):
        return tuple(map(fixed, value))
    if not isinstance(value, Const):
        raise Untyped("an axis or an option is known only at run time")
    return value.value


def number(dtype: Dtype, value: int) -> Const:
    return Const(dtype.type(value))


def converted(s: Tensors, value: Any, dtype: Dtype) -> Tensor:
    """A number, an array or nested lists of them, as one array."""
    if isinstance(value, (tuple, list)):
        return _stacked(s, dtype, value)
    tensor = s.tensor(value)
    if tensor.dtype == dtype:
        return tensor
    return s.elementwise(dtype, lambda x: s.cast(x, dtype), tensor)


# Making arrays


def _shape(s: Tensors, shape: Any) -> Index:
    lengths = tuple(map(s.as_index, shape if isinstance(shape, (tuple, list)) else (shape,)))
    for length in lengths:
        if s.lower_bound(length) < 0:
            s.require(s.compare(operator.ge, length, 0))
    if len(lengths) > 1:
        # The size must not wrap, or the allocation would be too small.
        functools.reduce(lambda a, b: s.apply(operator.mul, INT, (a, b)), lengths)
    return lengths


def _filled(fill: int, s: Tensors, result: Dtype, shape: Any, dtype: Any = None) -> Tensor:
    return Lazy(result, _shape(s, shape), lambda _: number(result, fill))


def _filled_like(fill: int, s: Tensors, result: Dtype, a: Any, dtype: Any = None) -> Tensor:
    return Lazy(result, s.tensor(a).shape, lambda _: number(result, fill))


for _fill, _name in ((0, "zeros"), (0, "empty"), (1, "ones")):
    lowers(_name)(functools.partial(_filled, _fill))
    lowers(f"{_name}_like")(functools.partial(_filled_like, _fill))


@lowers("", DeclaredBuffer)
def _buffer(s: Tensors, result: Dtype, like: Any, shape: Any = NONE, dtype: Any = None) -> Tensor:
    return _filled_like(0, s, result, like) if is_none(shape) else _filled(0, s, result, shape)


@lowers("full")
def _full(s: Tensors, result: Dtype, shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return _array(s, result, s.broadcast(converted(s, fill_value, result), _shape(s, shape)))


@lowers("full_like")
def _full_like(s: Tensors, result: Dtype, a: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return _full(s, result, s.tensor(a).shape, fill_value)


@lowers("eye")
def _eye(s: Tensors, result: Dtype, n: Any, /, *, dtype: Any = None) -> Tensor:
    def element(index: Index) -> Operand:
        diagonal = s.compare(operator.eq, *index)
        return s.select(diagonal, number(result, 1), number(result, 0), Scalar(result))

    return Lazy(result, _shape(s, (n, n)), element)


lowers("identity")(_eye)


@lowers("arange")
def _arange(s: Tensors, result: Dtype, first: Any, last: Any = None, /) -> Tensor:
    if result != INT.dtype:
        raise Untyped("np.arange is given floats")
    start, stop = map(s.as_index, (ZERO, first) if last is None else (first, last))
    length = s.integer(np.maximum, s.apply(operator.sub, INT, (stop, start)), 0)
    return Lazy(result, (length,), lambda index: s.plus(start, index[0]))


@lowers("linspace")
def _linspace(s: Tensors, result: Dtype, start: Any, stop: Any, num: Any) -> Tensor:
    if isinstance(start, Tensor) or isinstance(stop, Tensor) or result != np.float64:
        raise Untyped("this form of np.linspace is not compiled")
    kind, last = Scalar(result), s.minus(s.as_index(num), 1)
    s.require(s.compare(operator.gt, last, 0))
    step = s.op(operator.truediv, kind, s.op(operator.sub, kind, stop, start), last)

    def element(index: Index) -> Operand:
        inner = s.op(operator.add, kind, s.op(operator.mul, kind, index[0], step), start)
        return s.select(s.compare(operator.eq, index[0], last), stop, inner, kind)

    return Lazy(result, (s.as_index(num),), element)


@lowers("array copy astype")
def _array(s: Tensors, result: Dtype, a: Any, dtype: Any = None) -> Tensor:
    return s.elementwise(result, lambda x: x, converted(s, a, result))


@lowers("", stop_gradient)
def _stopped(s: Tensors, result: Dtype, a: Any) -> Tensor:
    return s.elementwise(result, lambda x: s.op(stop_gradient, Scalar(result), x), s.tensor(a))


@lowers("clip")
def _clip(s: Tensors, result: Dtype, a: Any, low: Any, high: Any, /) -> Tensor:
    tensor = converted(s, a, result)
    for function, bound in ((np.maximum, low), (np.minimum, high)):
        if not is_none(bound):
            limited = functools.partial(s.op, function, Scalar(result))
            tensor = s.elementwise(result, limited, tensor, s.tensor(bound))
    return _array(s, result, tensor)


@lowers("round around")
def _round(s: Tensors, result: Dtype, a: Any) -> Tensor:
    if result.kind != "f":
        raise Untyped("only real floats are rounded natively")
    return s.elementwise(result, lambda x: s.op(np.rint, Scalar(result), x), s.tensor(a))


# Joining


@lowers("concatenate")
def _concatenate(s: Tensors, result: Dtype, arrays: Any, axis: Any = ZERO) -> Tensor:
    if not isinstance(arrays, (tuple, list)) or not arrays or fixed(axis) is None:
        raise Untyped("this form of joining is not compiled")
    parts = [converted(s, array, result) for array in arrays]
    along, shape = fixed(axis) % len(parts[0].shape), list(parts[0].shape)
    starts: list[Operand] = [ZERO]
    for part in parts:
        starts.append(s.plus(starts[-1], part.shape[along]))
        shape = [n if i == along else s.equal(n, part.shape[i]) for i, n in enumerate(shape)]
    shape[along] = s.length(starts[-1])
    items: dict[tuple[int, ...], Operand] = {}
    array = None if is_small(tuple(shape)) else s.allocate(result, tuple(shape))

    def move(part: Tensor, start: Operand, index: Index) -> None:
        place = (*index[:along], s.plus(start, index[along]), *index[along + 1 :])
        if array is None:
            items[tuple(map(constant, place))] = s.get(part, index)
        else:
            s.put(array, place, s.get(part, index), first=True)

    for part, start in zip(parts, starts, strict=False):
        own = tuple(part.shape[i] if i == along else n for i, n in enumerate(shape))
        s.each(own, functools.partial(move, part, start))
    return array or Table(result, tuple(shape), items)


@lowers("stack")
def _stacked(s: Tensors, result: Dtype, arrays: Any, axis: Any = ZERO) -> Tensor:
    if not isinstance(arrays, (tuple, list)):
        raise Untyped("this form of joining is not compiled")
    parts = [_expand_dims(s, result, converted(s, array, result), axis) for array in arrays]
    return _concatenate(s, result, parts, axis)


@lowers("hstack")
def _hstack(s: Tensors, result: Dtype, arrays: Any) -> Tensor:
    parts = _at_least(s, result, arrays, 1)
    return _concatenate(s, result, parts, ZERO if len(parts[0].shape) == 1 else ONE)


@lowers("vstack")
def _vstack(s: Tensors, result: Dtype, arrays: Any) -> Tensor:
    return _concatenate(s, result, _at_least(s, result, arrays, 2))


def _at_least(s: Tensors, result: Dtype, arrays: Any, ndim: int) -> list[Tensor]:
    if not isinstance(arrays, (tuple, list)) or not arrays:
        raise Untyped("this form of joining is not compiled")
    parts = (converted(s, array, result) for array in arrays)
    return [s.indexed(part, [NONE] * max(ndim - len(part.shape), 0)) for part in parts]


@lowers("roll")
def _roll(s: Tensors, result: Dtype, a: Any, shift: Any, axis: Any = NONE) -> Tensor:
    source = s.computed(s.tensor(a))
    along = 0 if fixed(axis) is None and len(source.shape) == 1 else fixed(axis)
    if not isinstance(along, int) or not isinstance(getattr(shift, "type", None), Scalar):
        raise Untyped("this form of np.roll is not compiled")
    along %= len(source.shape)
    length = s.integer(np.maximum, source.shape[along], 1)
    back = s.integer(operator.mod, s.as_index(shift), length)

    def where(index: Index) -> Index:
        moved = s.position(s.minus(index[along], back), length)
        return (*index[:along], moved, *index[along + 1 :])

    return s.rearranged(source, source.shape, where)


# Views


def permuted(s: Tensors, tensor: Tensor, order: Any) -> Tensor:
    axes: list[Any] = [(axis % len(order), tensor.shape[axis], ONE) for axis in order]
    return s.restrided(tensor, (ZERO,) * len(order), axes)


@lowers("transpose")
def _transpose(s: Tensors, result: Dtype, a: Any, *axes: Any) -> Tensor:
    order = fixed(axes[0] if len(axes) == 1 and isinstance(axes[0], (tuple, list)) else axes)
    a = s.tensor(a)
    return permuted(s, a, range(len(a.shape))[::-1] if order in ((), (None,)) else order)


@lowers("swapaxes")
def _swapaxes(s: Tensors, result: Dtype, a: Any, axis1: Any, axis2: Any) -> Tensor:
    a = s.tensor(a)
    order, i, j = list(range(len(a.shape))), fixed(axis1), fixed(axis2)
    order[i], order[j] = order[j], order[i]
    return permuted(s, a, order)


@lowers("expand_dims")
def _expand_dims(s: Tensors, result: Dtype, a: Any, axis: Any) -> Tensor:
    tensor = s.tensor(a)
    axes: list[Any] = [(i, length, ONE) for i, length in enumerate(tensor.shape)]
    if not isinstance(fixed(axis), int):
        raise Untyped("this form of np.expand_dims is not compiled")
    axes.insert(fixed(axis) % (len(axes) + 1), (None, ONE, ZERO))
    return s.restrided(tensor, (ZERO,) * len(tensor.shape), axes)


@lowers("reshape ravel")
def _reshape(s: Tensors, result: Dtype, a: Any, *shape: Any) -> Tensor:
    a = s.tensor(a)
    given = shape[0] if len(shape) == 1 and isinstance(shape[0], (tuple, list)) else shape
    lengths = [s.as_index(length) for length in (given if shape else (Const(-1),))]
    size, unknown = s.product(a.shape), [i for i, n in enumerate(lengths) if constant(n) == -1]
    rest = s.product(_shape(s, [n for i, n in enumerate(lengths) if i not in unknown[:1]]))
    if unknown:
        s.require(s.compare(operator.gt, rest, 0))
        lengths[unknown[0]] = s.integer(operator.floordiv, size, s.integer(np.maximum, rest, 1))
    s.equal(s.product(lengths), size)
    if isinstance(a, Strided) and a.storage and a.storage.is_pinned:
        # Whether NumPy gives a view depends on the layout, so only a dense array is taken.
        for stride, dense in zip(a.strides, s.dense_strides(a.shape), strict=True):
            s.equal(stride, dense)
        array = a
    else:
        array = s.copied(a)
    return replace(array, shape=tuple(lengths), strides=s.dense_strides(tuple(lengths)))


@lowers("flip")
def _flip(s: Tensors, result: Dtype, m: Any, axis: Any = NONE) -> Tensor:
    m = s.tensor(m)
    ndim, chosen = len(m.shape), fixed(axis)
    axes = range(ndim) if chosen is None else np.atleast_1d(chosen) % ndim
    return s.indexed(
        m, [Pack(slice, (NONE, NONE, Const(-1 if i in axes else 1))) for i in range(ndim)]
    )


@lowers("diag")
def _diag(s: Tensors, result: Dtype, v: Any) -> Tensor:
    source = s.computed(converted(s, v, result))
    if len(source.shape) == 1:

        def element(index: Index) -> Operand:
            on = s.compare(operator.eq, *index)
            return s.select(on, s.get(source, index[:1]), number(result, 0), Scalar(result))

        return Lazy(result, source.shape * 2, element, reads_of(source))
    return s.rearranged(source, (s.integer(np.minimum, *source.shape),), lambda index: index * 2)
