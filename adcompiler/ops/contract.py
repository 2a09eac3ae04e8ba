"""Products of vectors, matrices and tensors, as one contraction."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Sequence
from typing import Any, cast

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Operand, Pack
from adcompiler.ir.types import Scalar
from adcompiler.ops import access
from adcompiler.ops.record import Operation, Result, declare, lowers, named
from adcompiler.ops.reduce import total
from adcompiler.ops.scalars import constant
from adcompiler.ops.tensors import (
    ONE,
    ZERO,
    Dtype,
    Index,
    Lazy,
    Strided,
    Table,
    Tensor,
    Tensors,
    fixed,
    is_small,
    number,
    reads_of,
)
from adcompiler.runtime.support import chain, chain_matmul

LARGEST_PRODUCT = 24**3  # multiplications, above which BLAS is ahead despite the interpreter
Labels = Sequence[Hashable]
_BILINEAR: dict[str, Any] = {"result": Result.NEW, "linear": [0, 1]}


def contract(
    s: Tensors,
    dtype: Dtype,
    operands: Sequence[Any],
    inputs: Sequence[Labels],
    output: Labels,
    careful: bool = False,
) -> Tensor:
    """The product of `operands`, summed over the labels of their axes that `output` lacks.

    With `careful`, zero cancels infinity.
    """
    sides = [s.converted(operand, dtype) for operand in operands]
    lengths: dict[Hashable, Operand] = {}
    for side, labels in zip(sides, inputs, strict=True):
        for label, length in zip(labels, side.shape, strict=True):
            lengths[label] = s.equal(lengths.get(label, length), length)
    summed, shape = (
        [label for label in lengths if label not in output],
        (*map(lengths.get, output),),
    )
    # An operand that lacks a label is read again at each of its values.
    sides = [
        s.computed(side) if set(labels) < set(lengths) else side
        for side, labels in zip(sides, inputs, strict=True)
    ]
    if len(sides) > 1 and summed and output and not any(is_small(side.shape) for side in sides):
        if dtype.kind == "f" and (order := _as_matrices(inputs, output)):
            left, right = (s.in_memory(s.permuted(sides[i], axes)) for i, axes in order)
            return _by_blas(s, left, right, lengths[summed[0]], careful)
        if len(output) > 1:
            s.prefer_numpy_above(LARGEST_PRODUCT, [*lengths.values()])

    def element(index: Index) -> Operand:
        def term(inner: Index) -> Operand:
            at = dict(zip((*output, *summed), (*index, *inner), strict=True))
            pairs = zip(sides, inputs, strict=True)
            factors = [s.get(side, tuple(at[label] for label in labels)) for side, labels in pairs]
            times = functools.partial(s.op, chain if careful else operator.mul, Scalar(dtype))
            return functools.reduce(times, factors)

        return (
            total(s, dtype, tuple(lengths[label] for label in summed), term) if summed else term(())
        )

    recipe = Lazy(dtype, cast(Index, shape), element, reads_of(*sides), cost=1)
    return s.computed(recipe) if summed else recipe


def _as_matrices(inputs: Sequence[Labels], output: Labels) -> list[tuple[int, list[int]]] | None:
    """For a plain product of matrices or vectors, its left and right operand, with their axes."""
    inner = {label for labels in inputs for label in labels} - set(output)
    if len(inputs) != 2 or len(inner) != 1 or sum(map(len, inputs)) != len(output) + 2:
        return None
    if not all(len(labels) <= 2 and len(inner.intersection(labels)) == 1 for labels in inputs):
        return None
    (label,), first = inner, int(len(output) == 2 and output[0] not in inputs[0])
    left, right = inputs[first], inputs[1 - first]
    return [
        (first, sorted(range(len(left)), key=lambda axis: left[axis] == label)),
        (1 - first, sorted(range(len(right)), key=lambda axis: right[axis] != label)),
    ]


def _by_blas(s: Tensors, left: Strided, right: Strided, inner: Operand, careful: bool) -> Strided:
    """A vector is taken as a matrix of one row on the left, and of one column on the right."""

    def matrix(array: Strided, strides: Index) -> Pack:
        return Pack(tuple, (s.data(array.buffer), array.offset, *strides))

    result = s.allocate(left.dtype, (*left.shape[:-1], *right.shape[1:]))
    lengths = Pack(tuple, ((ONE, *left.shape)[-2], inner, (*right.shape, ONE)[1]))
    sides = matrix(left, (ZERO, *left.strides)[-2:]), matrix(right, (*right.strides, ZERO)[:2])
    s.do(access.multiply, result.buffer, *sides, lengths, careful)
    return result


def _rank(s: Tensors, operand: Any) -> int:
    return (
        1 + _rank(s, operand[0])
        if isinstance(operand, (tuple, list))
        else len(s.tensor(operand).shape)
    )


def _product(careful: bool, s: Tensors, result: Dtype, a: Any, b: Any, /) -> Tensor:
    ranks = _rank(s, a), _rank(s, b)
    if not all(rank in (1, 2) for rank in ranks):
        raise Declined("only products of vectors and matrices are compiled")
    left, right = "ik"[2 - ranks[0] :], "kj"[: ranks[1]]
    return contract(s, result, (a, b), (left, right), (left + right).replace("k", ""), careful)


lowers(*named("matmul dot"), operator.matmul, **_BILINEAR)(functools.partial(_product, False))
lowers(chain_matmul, **_BILINEAR)(functools.partial(_product, True))


@lowers(np.outer, **_BILINEAR)
def _outer(s: Tensors, result: Dtype, a: Any, b: Any) -> Tensor:
    if _rank(s, a) != 1 or _rank(s, b) != 1:
        raise Declined("only the outer product of vectors is compiled")
    return contract(s, result, [s.widened(s.converted(x, result)) for x in (a, b)], "ij", "ij")


@lowers(*named("trace"), result=Result.NEW, linear=[0])
def _trace(s: Tensors, result: Dtype, a: Any) -> Tensor:
    if _rank(s, a) != 2:
        raise Declined("only the trace of a matrix is compiled")
    matrix = s.converted(a, result)
    count = s.integer(np.minimum, *matrix.shape)
    return contract(s, result, [s.rearranged(matrix, (count, count), tuple)], ["ii"], "")


@lowers(np.tensordot, linear=[0, 1], only_in_loops=True)
def _tensordot(s: Tensors, result: Dtype, a: Any, b: Any, axes: Any = Const(2)) -> Tensor:  # noqa: B008
    count, chosen = _rank(s, a), fixed(axes)
    left, right = list(range(count)), list(range(count, count + _rank(s, b)))
    pairs = chosen if isinstance(chosen, tuple) else (range(-chosen, 0), range(chosen))
    for ours, theirs in zip(*map(np.atleast_1d, pairs), strict=True):
        right[theirs] = left[ours]
    output = [label for label in (*left, *right) if (label in left) != (label in right)]
    return contract(s, result, (a, b), (left, right), output)


@lowers(np.einsum, linear=range(1, 64), only_in_loops=True)
def _einsum(s: Tensors, result: Dtype, subscripts: Any, /, *operands: Any) -> Tensor:
    text = constant(subscripts)
    if not isinstance(text, str) or "." in text:
        raise Declined("only an einsum that names all its axes is compiled")
    given, arrow, output = text.replace(" ", "").partition("->")
    inputs = given.split(",")
    if not arrow:
        output = "".join(sorted(c for c in given.replace(",", "") if given.count(c) == 1))
    if len(inputs) == 1 and set(output) == set(given):
        raise Declined("this einsum gives a view")
    return contract(s, result, operands, inputs, output)


def expansion(s: Tensors, kind: Scalar, rows: list[list[Operand]]) -> Operand:
    """The determinant of a matrix of order two at most."""
    if len(rows) < 2:
        return rows[0][0] if rows else number(kind.dtype, 1)
    (a, b), (c, d) = rows
    return s.op(operator.sub, kind, s.op(operator.mul, kind, a, d), s.op(operator.mul, kind, b, c))


@lowers(np.cross)
def _cross(s: Tensors, result: Dtype, a: Any, b: Any) -> Tensor:
    sides = [s.computed(s.converted(side, result)) for side in (a, b)]
    for side in sides:
        if len(side.shape) != 1:
            raise Declined("only the cross product of vectors is compiled")
        s.equal(side.shape[0], Const(3))
    u, v = ([s.get(side, (Const(i),)) for i in range(3)] for side in sides)
    rows = [[[u[j], u[k]], [v[j], v[k]]] for j, k in ((1, 2), (2, 0), (0, 1))]
    items = {(i,): expansion(s, Scalar(result), row) for i, row in enumerate(rows)}
    return Table(result, (Const(3),), items)  # type: ignore[arg-type]


declare(named("vdot convolve correlate"), Operation(linear=[0, 1]))
_TRANSFORMS = [f"{kind}fft{axes}" for kind in ("", "i", "r", "ir") for axes in ("", "2", "n")]
declare(named(" ".join(_TRANSFORMS), np.fft), Operation(linear=[0]))
