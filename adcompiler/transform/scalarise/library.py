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

from adcompiler.ir.nodes import Const, Operand, Untyped
from adcompiler.ir.types import BOOL, INT, Scalar
from adcompiler.runtime.declared import DeclaredBuffer
from adcompiler.runtime.trees import stop_gradient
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


def zero_of(dtype: Dtype, value: int = 0) -> Const:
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
    return Lazy(result, _shape(s, shape), lambda _: zero_of(result, fill))


def _filled_like(fill: int, s: Tensors, result: Dtype, a: Any, dtype: Any = None) -> Tensor:
    return Lazy(result, s.tensor(a).shape, lambda _: zero_of(result, fill))


for _fill, _name in ((0, "zeros"), (0, "empty"), (1, "ones")):
    lowers(_name)(functools.partial(_filled, _fill))
    lowers(f"{_name}_like")(functools.partial(_filled_like, _fill))


@lowers("", DeclaredBuffer)
def _buffer(s: Tensors, result: Dtype, like: Any, shape: Any = NONE, dtype: Any = None) -> Tensor:
    is_alike = isinstance(shape, Const) and shape.value is None
    return _filled_like(0, s, result, like) if is_alike else _filled(0, s, result, shape)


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
        return s.select(diagonal, zero_of(result, 1), zero_of(result), Scalar(result))

    return Lazy(result, _shape(s, (n, n)), element)


lowers("identity")(_eye)


@lowers("arange")
def _arange(s: Tensors, result: Dtype, first: Any, last: Any = None, /) -> Tensor:
    if result != INT.dtype:
        raise Untyped("np.arange is given floats")
    start, stop = (ZERO, first) if last is None else (s.as_index(first), last)
    length = s.integer(np.maximum, s.apply(operator.sub, INT, (stop, start)), 0)
    return Lazy(result, (length,), lambda index: s.plus(start, index[0]))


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
        if not (isinstance(bound, Const) and bound.value is None):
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
    return permuted(s, a, range(len(a.shape))[::-1] if order in ((), (None,)) else order)


@lowers("swapaxes")
def _swapaxes(s: Tensors, result: Dtype, a: Any, axis1: Any, axis2: Any) -> Tensor:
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
    given = shape[0] if len(shape) == 1 and isinstance(shape[0], (tuple, list)) else shape
    lengths = [s.as_index(length) for length in (given if shape else (Const(-1),))]
    size, unknown = s.product(a.shape), [i for i, n in enumerate(lengths) if constant(n) == -1]
    rest = s.product(_shape(s, [n for i, n in enumerate(lengths) if i not in unknown[:1]]))
    if unknown:
        s.require(s.compare(operator.gt, rest, 0))
        lengths[unknown[0]] = s.integer(operator.floordiv, size, s.integer(np.maximum, rest, 1))
    s.equal(s.product(lengths), size)
    if isinstance(a, Strided) and a.storage and a.storage.writes:
        # Whether NumPy gives a view depends on the layout, so only a dense array is taken.
        for stride, dense in zip(a.strides, s.dense_strides(a.shape), strict=True):
            s.equal(stride, dense)
        array = a
    else:
        array = s.copied(a)
    return replace(array, shape=tuple(lengths), strides=s.dense_strides(tuple(lengths)))


def gathered(s: Tensors, source: Tensor, parts: list[Any]) -> Tensor:
    """`source[parts]` for integers and arrays of them, followed by whole axes."""
    array, indices = s.in_memory(source), index_arrays(s, parts)
    shape = indices[0].shape

    def element(index: Index) -> Operand:
        return s.get(array, picked(s, array, indices, index))

    whole = (*shape, *array.shape[len(parts) :])
    # It is computed at once, so that each index is checked whether or not its element is used.
    return s.computed(Lazy(array.dtype, whole, element, reads_of(array, *indices)))


def index_arrays(s: Tensors, parts: list[Any]) -> list[Tensor]:
    for part in parts:
        kind = getattr(part, "dtype", None) or getattr(getattr(part, "type", None), "dtype", None)
        if not isinstance(part, list) and (kind is None or kind.kind not in "iu"):
            raise Untyped("an index with a mask, or with slices beside arrays, is not compiled")
        if isinstance(part, list) and any(getattr(i, "type", None) == BOOL for i in part):
            raise Untyped("an index with a mask is not compiled")
    tensors = [converted(s, part, INT.dtype) for part in parts]
    shape = s.common_shape(tensors)
    return [s.broadcast(tensor, shape) for tensor in tensors]


def picked(s: Tensors, array: Strided, indices: list[Tensor], index: Index) -> Index:
    """The index into `array` of one element of `array[indices]`."""
    count = len(indices[0].shape)
    pairs = zip(indices, array.shape, strict=False)
    return (*(s.position(s.get(i, index[:count]), n) for i, n in pairs), *index[count:])
