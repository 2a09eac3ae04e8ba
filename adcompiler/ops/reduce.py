"""Sums, extremes and their like."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Operand
from adcompiler.ir.types import BOOL, FLOAT, INT, Scalar
from adcompiler.ops import access
from adcompiler.ops.effects import binds
from adcompiler.ops.record import Result, lowers, named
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
    is_small,
    number,
    reads_of,
)
from adcompiler.runtime.edges import TIE, count_edges
from adcompiler.runtime.support import same_value
from adcompiler.structures.trees import stop_gradient

Getter = Callable[[Index], Operand]
FALSE = Const(False)


def total(s: Tensors, dtype: Dtype, shape: Index, term: Getter) -> Operand:
    """A sum. Single precision is added up in double, as it has no pairwise order to save it."""
    if dtype.kind == "b":
        raise Declined("a product of masks is not compiled")
    kind = Scalar(np.result_type(dtype, np.float64) if dtype.kind in "fc" else dtype)

    def step(index: Index, so_far: Operand) -> list[Operand]:
        value = s.cast(term(index), kind.dtype)
        return [value if constant(so_far) == 0 else s.op(operator.add, kind, so_far, value)]

    return s.cast(s.each(shape, step, [number(kind.dtype, 0)], unordered=True)[0], dtype)


def _lowering(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`reduce(s, dtype, source, axes)` gives the result with its reduced axes, of length one."""

    def lowering(
        s: Tensors, result: Dtype, a: Any, axis: Any = NONE, *, keepdims: Any = FALSE, **more: Any
    ) -> Tensor:
        is_cast = more.pop("dtype", None) is not None or isinstance(a, (tuple, list))
        source = s.converted(a, result) if is_cast else s.tensor(a)
        ndim, chosen = len(source.shape), fixed(axis)
        given = range(ndim) if chosen is None else np.atleast_1d(chosen) % max(ndim, 1)
        axes = [i for i in range(ndim) if i in given]
        if not binds(reduce, s, result, source, axes, **more):
            raise Declined("a keyword of this reduction is not compiled")
        reduced = reduce(s, result, source, axes, **more)
        others = [i for i in range(ndim) if i not in axes or fixed(keepdims)]
        if isinstance(reduced, Lazy) and is_small(terms := tuple(source.shape[i] for i in axes)):
            # Its few terms are written out, so it can be fused as an elementwise result is.
            def where(index: Index) -> Index:
                return tuple(index[others.index(i)] if i in others else ZERO for i in range(ndim))

            recipe = s.rearranged(reduced, tuple(reduced.shape[i] for i in others), where)
            cost = constant(s.product(terms)) * (1 + getattr(source, "cost", 0))
            return replace(recipe, cost=cost + reduced.cost)
        reduced = s.computed(reduced)
        if not isinstance(reduced, Strided):
            return s.restrided(
                reduced, (ZERO,) * ndim, [(i, reduced.shape[i], ONE) for i in others]
            )
        shape = tuple(reduced.shape[i] for i in others)
        return replace(reduced, shape=shape, strides=s.dense_strides(shape), wide=None)

    return lowering


def _kept_shape(source: Tensor, axes: list[int]) -> Index:
    return tuple(ONE if i in axes else length for i, length in enumerate(source.shape))


def _by_element(
    reduce: Callable[..., Operand], s: Tensors, dtype: Dtype, source: Tensor, axes: list[int]
) -> Lazy:
    """Calls `reduce(s, dtype, shape, get)` for each element of the result."""

    def element(index: Index) -> Operand:
        def get(inner: Index) -> Operand:
            at = dict(zip(axes, inner, strict=True))
            return s.get(source, tuple(at.get(i, own) for i, own in enumerate(index)))

        return reduce(s, dtype, tuple(source.shape[i] for i in axes), get)

    return Lazy(dtype, _kept_shape(source, axes), element, reads_of(source))


def _stored_reals(s: Tensors, source: Tensor) -> Tensor:
    """The operand of a reduction that goes over it twice."""
    if source.dtype.kind == "c":
        raise Declined("this reduction of complex numbers is not compiled")
    return s.computed(source)


def _searching(
    reduce: Callable[..., Operand], s: Tensors, dtype: Dtype, source: Tensor, axes: list[int]
) -> Tensor:
    return _by_element(reduce, s, dtype, _stored_reals(s, source), axes)


def _in_one_row(s: Tensors, source: Tensor) -> Tensor:
    shape = s.as_one_row(source)
    return source if shape is source.shape else s.rearranged(source, shape, tuple)


def sum_over(s: Tensors, dtype: Dtype, source: Tensor, axes: list[int]) -> Tensor:
    """The summed axes stay, with length one."""
    if len(axes) == len(source.shape):
        source = _in_one_row(s, source)
    rolled = [i for i, length in enumerate(source.shape) if not is_small((length,))]
    if dtype.kind != "f" or not rolled or rolled[-1] in axes or not set(rolled) & set(axes):
        return _by_element(total, s, dtype, source, axes)
    # Whole rows are added up, so that memory is read in order.
    sums = s.copied(Lazy(FLOAT.dtype, _kept_shape(source, axes), lambda _: Const(0.0)))

    def add(index: Index) -> None:
        place = s.offset(sums, tuple(ZERO if i in axes else own for i, own in enumerate(index)))
        s.do(access.accumulate, sums.buffer, place, s.cast(s.get(source, index), sums.dtype))

    s.each(source.shape, add, unordered=True)
    return s.converted(sums, dtype)


def _mapped(s: Tensors, function: Any, dtype: Dtype, *operands: Any) -> Tensor:
    each = functools.partial(s.op, function, Scalar(dtype))
    return s.elementwise(dtype, each, *map(s.tensor, operands))


def _term_count(s: Tensors, source: Tensor, axes: list[int]) -> Operand:
    return s.product([source.shape[i] for i in axes])


def _mean(s: Tensors, dtype: Dtype, source: Tensor, axes: list[int]) -> Tensor:
    return _mapped(
        s, operator.truediv, dtype, sum_over(s, dtype, source, axes), _term_count(s, source, axes)
    )


def _fold(
    function: Any, start: int, s: Tensors, dtype: Dtype, shape: Index, get: Getter
) -> Operand:
    def step(index: Index, so_far: Operand) -> list[Operand]:
        return [s.op(function, Scalar(dtype), so_far, s.cast(get(index), dtype))]

    return s.each(shape, step, [number(dtype, start)])[0]


def _extreme(function: Any, s: Tensors, dtype: Dtype, shape: Index, get: Getter) -> Operand:
    """Written as the mean of the elements that attain it, so that ties share it evenly."""
    kind = Scalar(dtype)
    s.require(s.compare(operator.gt, s.product(shape), 0))

    def stopped(index: Index) -> Operand:
        return s.op(stop_gradient, kind, get(index))

    def step(index: Index, so_far: Operand) -> list[Operand]:
        return [s.op(function, kind, so_far, stopped(index))]

    (best,) = s.each(shape, step, [stopped((ZERO,) * len(shape))], unordered=True)
    if dtype.kind != "f":
        return best

    def attains(index: Index) -> Operand:
        value = stopped(index)
        is_best, is_nan = s.op(np.equal, BOOL, value, best), s.op(np.isnan, BOOL, value)
        return s.op(np.logical_or, BOOL, is_best, is_nan)

    # Only the stretch in which it is attained is differentiated, and that is mostly one element.
    start: Operand = ZERO
    lengths = shape
    if shape and constant(shape[0]) is None and not s.is_traced:

        def enclose(index: Index, first: Operand, last: Operand) -> list[Operand]:
            here = attains(index)
            return [
                s.op(np.minimum, INT, first, s.select(here, index[0], shape[0], INT)),
                s.op(np.maximum, INT, last, s.select(here, index[0], ZERO, INT)),
            ]

        start, last = s.each(shape, enclose, [shape[0], ZERO], unordered=True)
        lengths = (s.plus(s.minus(last, start), 1), *shape[1:])

    def tally(index: Index, tied: Operand, count: Operand) -> list[Operand]:
        index = (*(s.plus(start, own) for own in index[:1]), *index[1:])
        here = attains(index)
        share = s.select(here, get(index), number(dtype, 0), kind)
        return [s.op(operator.add, kind, tied, share), s.op(operator.add, INT, count, here)]

    tied, count = s.each(lengths, tally, [number(dtype, 0), ZERO], unordered=True)
    s.do(count_edges, TIE, s.compare(operator.gt, count, 1), tied)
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
        if kind.dtype.kind == "f":
            ties = s.op(operator.eq, BOOL, value, best), s.compare(operator.ne, flat, 0)
            s.do(count_edges, TIE, s.op(operator.and_, BOOL, *ties), get(index))
        return [s.select(wins, value, best, kind), s.select(wins, flat, place, INT)]

    return s.each(shape, step, [s.op(stop_gradient, kind, first), ZERO])[1]


def _squares(s: Tensors, dtype: Dtype, source: Tensor, axes: list[int]) -> Tensor:
    return sum_over(s, dtype, _mapped(s, np.square, dtype, s.converted(source, dtype)), axes)


def _variance(
    s: Tensors, dtype: Dtype, source: Tensor, axes: list[int], ddof: Any = ZERO
) -> Tensor:
    source = _stored_reals(s, source)
    count = s.op(operator.sub, FLOAT, _term_count(s, source, axes), ddof)
    s.require(s.op(operator.gt, BOOL, count, 0))
    centred = _mapped(s, operator.sub, dtype, source, _mean(s, dtype, source, axes))
    return _mapped(s, operator.truediv, dtype, _squares(s, dtype, centred, axes), count)


def _deviation(
    s: Tensors, dtype: Dtype, source: Tensor, axes: list[int], ddof: Any = ZERO
) -> Tensor:
    return _mapped(s, np.sqrt, dtype, _variance(s, dtype, source, axes, ddof))


def _euclidean(s: Tensors, dtype: Dtype, source: Tensor, axes: list[int]) -> Tensor:
    if source.dtype.kind == "c":
        raise Declined("the norm of complex numbers is not compiled")
    return _mapped(s, np.sqrt, dtype, _squares(s, dtype, source, axes))


for _names, _walk, _reduce in (
    ("prod", _by_element, functools.partial(_fold, operator.mul, 1)),
    ("any", _by_element, functools.partial(_fold, operator.or_, 0)),
    ("all", _by_element, functools.partial(_fold, operator.and_, 1)),
    ("max amax", _searching, functools.partial(_extreme, np.maximum)),
    ("min amin", _searching, functools.partial(_extreme, np.minimum)),
    ("argmax", _searching, functools.partial(place_of, operator.gt)),
    ("argmin", _searching, functools.partial(place_of, operator.lt)),
):
    lowers(*named(_names), result=Result.NEW)(_lowering(functools.partial(_walk, _reduce)))
lowers(*named("sum"), result=Result.NEW, linear=[0])(_lowering(sum_over))
lowers(*named("mean"), result=Result.NEW, linear=[0])(_lowering(_mean))
lowers(*named("var"), result=Result.NEW)(_lowering(_variance))
lowers(*named("std"), result=Result.NEW)(_lowering(_deviation))


@lowers(np.linalg.norm, result=Result.NEW)
def _norm(s: Tensors, result: Dtype, x: Any, *, axis: Any = NONE, keepdims: Any = FALSE) -> Tensor:
    return _lowering(_euclidean)(s, result, x, axis, keepdims=keepdims)
