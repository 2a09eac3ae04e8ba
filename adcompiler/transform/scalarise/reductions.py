"""Sums, extremes and their like, as scalar loops."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.analysis.effects import signature
from adcompiler.ir.nodes import Const, Operand, Pack, Untyped
from adcompiler.ir.types import BOOL, FLOAT, INT, Scalar
from adcompiler.runtime.support import same_value
from adcompiler.runtime.trees import stop_gradient
from adcompiler.transform.scalarise.library import (
    LIBRARY,
    NONE,
    Dtype,
    converted,
    fixed,
    lowers,
    zero_of,
)
from adcompiler.transform.scalarise.scalars import constant
from adcompiler.transform.scalarise.tensors import (
    ONE,
    ZERO,
    Index,
    Lazy,
    Tensor,
    Tensors,
    reads_of,
)

Getter = Callable[[Index], Operand]
FALSE = Const(False)


def total(s: Tensors, dtype: Dtype, shape: Index, term: Getter) -> Operand:
    """A sum. Single precision is added up in double, as it has no pairwise order to save it."""
    if dtype.kind == "b":
        raise Untyped("a product of masks is not compiled")
    kind = Scalar(np.result_type(dtype, np.float64) if dtype.kind in "fc" else dtype)

    def step(index: Index, so_far: Operand) -> list[Operand]:
        value = s.cast(term(index), kind.dtype)
        return [value if constant(so_far) == 0 else s.op(operator.add, kind, so_far, value)]

    return s.cast(s.each(shape, step, [zero_of(kind.dtype)], unordered=True)[0], dtype)


def _reduction(reduce: Callable[..., Operand], passes: int = 1) -> Callable[..., Tensor]:
    """A lowering that calls `reduce(s, dtype, shape, get)` for each element of the result."""

    def lowering(
        s: Tensors, result: Dtype, a: Any, axis: Any = NONE, *, keepdims: Any = FALSE, **more: Any
    ) -> Tensor:
        is_cast = more.pop("dtype", None) is not None or isinstance(a, (tuple, list))
        source = converted(s, a, result) if is_cast else s.tensor(a)
        source = s.computed(source) if passes > 1 else source
        ndim, chosen = len(source.shape), fixed(axis)
        if source.dtype.kind == "c" and passes > 1:
            raise Untyped("this reduction of complex numbers is not compiled")
        axes = range(ndim) if chosen is None else np.atleast_1d(chosen) % max(ndim, 1)
        reduced = [i for i in range(ndim) if i in axes]
        others = [i for i in range(ndim) if i not in reduced or fixed(keepdims)]
        try:
            reducing = functools.partial(reduce, s, result, **more)
            signature(reduce).bind(s, result, (), None, **more)
        except TypeError:
            raise Untyped("a keyword of this reduction is not compiled") from None

        def element(index: Index) -> Operand:
            def get(inner: Index) -> Operand:
                at = dict(zip(others, index, strict=True)) | dict(zip(reduced, inner, strict=True))
                return s.get(source, tuple(at[i] for i in range(ndim)))

            return reducing(tuple(source.shape[i] for i in reduced), get)

        shape = tuple(ONE if i in reduced else source.shape[i] for i in others)
        return s.computed(Lazy(result, shape, element, reads_of(source)))

    return lowering


def _mean(s: Tensors, dtype: Dtype, shape: Index, get: Getter) -> Operand:
    return s.op(operator.truediv, Scalar(dtype), total(s, dtype, shape, get), s.product(shape))


def _fold(
    function: Any, start: int, s: Tensors, dtype: Dtype, shape: Index, get: Getter
) -> Operand:
    def step(index: Index, so_far: Operand) -> list[Operand]:
        return [s.op(function, Scalar(dtype), so_far, s.cast(get(index), dtype))]

    return s.each(shape, step, [zero_of(dtype, start)])[0]


def _extreme(function: Any, s: Tensors, dtype: Dtype, shape: Index, get: Getter) -> Operand:
    """Written as the mean of the elements that attain it, so that ties share it evenly."""
    kind = Scalar(dtype)
    s.require(s.compare(operator.gt, s.product(shape), 0))

    def stopped(index: Index) -> Operand:
        return s.op(stop_gradient, kind, get(index))

    first = stopped((ZERO,) * len(shape))
    (best,) = s.each(shape, lambda i, so_far: [s.op(function, kind, so_far, stopped(i))], [first])
    if dtype.kind != "f":
        return best

    def tally(index: Index, tied: Operand, count: Operand) -> list[Operand]:
        value = get(index)
        attains = s.op(
            np.logical_or, BOOL, s.op(np.equal, BOOL, value, best), s.op(np.isnan, BOOL, value)
        )
        share = s.select(attains, value, zero_of(dtype), kind)
        return [s.op(operator.add, kind, tied, share), s.op(operator.add, INT, count, attains)]

    tied, count = s.each(shape, tally, [zero_of(dtype), ZERO])
    return s.op(same_value, kind, best, s.op(operator.truediv, kind, tied, count))


def place_of(beats: Any, s: Tensors, dtype: Dtype, shape: Index, get: Getter) -> Operand:
    s.require(s.compare(operator.gt, s.product(shape), 0))
    first, strides = get((ZERO,) * len(shape)), s.dense_strides(shape)
    assert first.type is not None
    kind = Scalar(first.type.dtype)

    def step(index: Index, best: Operand, place: Operand) -> list[Operand]:
        value = s.op(stop_gradient, kind, get(index))
        s.require(s.op(operator.eq, BOOL, value, value))
        wins = s.op(beats, BOOL, value, best)
        flat = functools.reduce(s.plus, [ZERO, *map(s.times, index, strides)])
        return [s.select(wins, value, best, kind), s.select(wins, flat, place, INT)]

    return s.each(shape, step, [s.op(stop_gradient, kind, first), ZERO])[1]


def _squares(s: Tensors, dtype: Dtype, shape: Index, get: Getter) -> Operand:
    def square(index: Index) -> Operand:
        return s.op(np.square, Scalar(dtype), s.cast(get(index), dtype))

    return total(s, dtype, shape, square)


def _variance(s: Tensors, dtype: Dtype, shape: Index, get: Getter, ddof: Any = ZERO) -> Operand:
    kind, mean = Scalar(dtype), _mean(s, dtype, shape, get)
    squares = _squares(s, dtype, shape, lambda index: s.op(operator.sub, kind, get(index), mean))
    count = s.op(operator.sub, FLOAT, s.product(shape), ddof)
    s.require(s.op(operator.gt, BOOL, count, 0))
    return s.op(operator.truediv, kind, squares, count)


def _deviation(s: Tensors, dtype: Dtype, shape: Index, get: Getter, ddof: Any = ZERO) -> Operand:
    return s.op(np.sqrt, Scalar(dtype), _variance(s, dtype, shape, get, ddof))


def _length(s: Tensors, dtype: Dtype, shape: Index, get: Getter) -> Operand:
    return s.op(np.sqrt, Scalar(dtype), _squares(s, dtype, shape, get))


lowers("sum")(_reduction(total))
lowers("mean")(_reduction(_mean))
lowers("prod")(_reduction(functools.partial(_fold, operator.mul, 1)))
lowers("any")(_reduction(functools.partial(_fold, operator.or_, 0)))
lowers("all")(_reduction(functools.partial(_fold, operator.and_, 1)))
lowers("max amax")(_reduction(functools.partial(_extreme, np.maximum), passes=2))
lowers("min amin")(_reduction(functools.partial(_extreme, np.minimum), passes=2))
lowers("argmax")(_reduction(functools.partial(place_of, operator.gt), passes=2))
lowers("argmin")(_reduction(functools.partial(place_of, operator.lt), passes=2))
lowers("var")(_reduction(_variance, passes=2))
lowers("std")(_reduction(_deviation, passes=2))


@lowers("", np.linalg.norm)
def _norm(s: Tensors, result: Dtype, x: Any, *, axis: Any = NONE, keepdims: Any = FALSE) -> Tensor:
    return _reduction(_length, passes=2)(s, result, x, axis, keepdims=keepdims)


def _running(function: Any, s: Tensors, result: Dtype, a: Any, axis: Any = NONE) -> Tensor:
    source = converted(s, a, result)
    if fixed(axis) is None and len(source.shape) != 1:
        source = LIBRARY[np.ravel](s, result, source)
    shape, along = source.shape, (fixed(axis) or 0) % len(source.shape)
    array = s.allocate(result, shape)

    def line(others: Index) -> None:
        def step(position: Operand, so_far: Operand) -> list[Operand]:
            index = (*others[:along], position, *others[along:])
            so_far = s.op(function, Scalar(result), so_far, s.get(source, index))
            s.put(array, index, so_far, first=True)
            return [so_far]

        s.repeat(shape[along], step, [zero_of(result, int(function is operator.mul))])

    s.each((*shape[:along], *shape[along + 1 :]), line)
    return array


lowers("cumsum")(functools.partial(_running, operator.add))
lowers("cumprod")(functools.partial(_running, operator.mul))


@lowers("diff")
def _diff(s: Tensors, result: Dtype, a: Any) -> Tensor:
    if result.kind == "b":
        raise Untyped("differences of a mask are not compiled")
    source = s.computed(converted(s, a, result))
    ends = ((ONE, NONE, NONE), (NONE, Const(-1), NONE))
    later, earlier = (s.indexed(source, [Const(...), Pack(slice, end)]) for end in ends)
    return s.elementwise(
        result, functools.partial(s.op, operator.sub, Scalar(result)), later, earlier
    )
