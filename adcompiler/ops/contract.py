"""Products of vectors, matrices and tensors, as one contraction."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Operand, Pack
from adcompiler.ir.types import Scalar
from adcompiler.ops import access
from adcompiler.ops.record import Operation, Result, declare, lowers, named
from adcompiler.ops.reduce import sum_over, total
from adcompiler.ops.scalars import constant
from adcompiler.ops.tensors import (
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
    stacked = set(output).intersection(*inputs)
    cores = (tuple(lengths[x] for x in labels if x not in stacked) for labels in inputs)
    is_large = len(sides) > 1 and not any(map(is_small, cores))
    is_product = is_large and summed and dtype.kind == "f" and _are_matrices(inputs, output)
    if is_product and sorted(map(len, inputs)) == [1, 2] and len(output) == 1:
        at = int(len(inputs[1]) == 2)
        matrix, vector, along = sides[at], sides[1 - at], inputs[at].index(summed[0])
        if (found := _by_vector(s, matrix, vector, along, careful)) is not None:
            return replace(found, shape=cast(Index, shape))
    # An operand that lacks a label is read again at each of its values.
    sides = [
        s.computed(side) if set(labels) < set(lengths) else side
        for side, labels in zip(sides, inputs, strict=True)
    ]
    if is_product and output and not s.is_traced:
        return _stacked_products(s, sides, inputs, output, lengths, careful)
    if is_large and summed and len(output) > 1:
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


def _are_matrices(inputs: Sequence[Labels], output: Labels) -> bool:
    """Whether a contraction is a product of two matrices, or of stacks, with axes grouped."""
    if len(inputs) != 2 or any(len(set(labels)) < len(labels) for labels in inputs):
        return False
    own = set(inputs[0]) ^ set(inputs[1])
    return bool(own) and own <= set(output)


def _by_vector(
    s: Tensors, matrix: Tensor, vector: Tensor, along: int, careful: bool
) -> Strided | None:
    """A product that memory bounds. Unlike BLAS, its pullback goes over the matrix only once.

    It takes the matrix in the order in which that lies, and is None if the order is not known.
    """
    stored = [array for array, alike in reads_of(matrix, aligned=True) if alike]
    steps = [constant(step) for array in stored[:1] for step in array.strides]
    if stored and 1 not in steps:
        return None
    if stored and steps[1] != 1:
        source, along = matrix, 1 - along
        matrix = s.rearranged(source, source.shape[::-1], lambda index: index[::-1])
    axes: list[Any] = [(0, vector.shape[0], ONE), (None, ONE, ZERO)]
    spread = s.restrided(vector, (ZERO,), axes[::-1] if along else axes)
    times = functools.partial(s.op, chain if careful else operator.mul, Scalar(matrix.dtype))
    terms = s.elementwise(matrix.dtype, times, matrix, spread)
    return replace(
        s.in_memory(sum_over(s, matrix.dtype, terms, [along])), strides=(ONE,), wide=None
    )


def _stacked_products(
    s: Tensors,
    sides: Sequence[Tensor],
    inputs: Sequence[Labels],
    output: Labels,
    lengths: Mapping[Hashable, Operand],
    careful: bool,
) -> Tensor:
    batch = [label for label in output if all(label in labels for labels in inputs)]
    inner = [label for label in inputs[0] if label not in output]
    rows, columns = ([x for x in own if x in output and x not in batch] for own in inputs)
    first = int(bool(rows and columns) and output.index(rows[0]) > output.index(columns[0]))
    rows, columns = (columns, rows) if first else (rows, columns)

    def stack(side: int, *groups: list[Hashable]) -> Strided:
        """The operand with one axis for each label of the batch, and for each group."""
        order = [inputs[side].index(label) for labels in (batch, *groups) for label in labels]
        source = s.in_memory(sides[side])
        array = s.in_memory(s.permuted(source, order))
        sizes = [s.product([lengths[label] for label in group]) for group in groups if group]
        if len(sizes) + len(batch) == len(order):
            return array
        shape = (*array.shape[: len(batch)], *sizes)
        runs = [[inputs[side].index(label) for label in group] for group in groups if group]
        if s.is_flat(source) and all(run == [*range(run[0], run[-1] + 1)] for run in runs):
            strides = (*array.strides[: len(batch)], *(source.strides[run[-1]] for run in runs))
            return replace(array, shape=shape, strides=strides, wide=None)
        return replace(s.copied(array), shape=shape, strides=s.dense_strides(shape))

    left, right = stack(first, rows, inner), stack(1 - first, inner, columns)
    count, labels = s.product([lengths[label] for label in inner]), [*batch, *rows, *columns]
    shape = tuple(lengths[label] for label in labels)
    whole = None
    if not batch and len(left.shape) != len(right.shape):
        matrix, vector = (left, right) if left.shape[1:] else (right, left)
        whole = _by_vector(s, matrix, vector, int(matrix is left), careful)
    whole = whole or _by_blas(s, left, right, len(batch), count, careful)
    whole = replace(whole, shape=shape, strides=s.dense_strides(shape))
    if labels == list(output):
        return whole
    return s.rearranged(
        whole,
        (*map(lengths.__getitem__, output),),
        lambda at: tuple(at[output.index(x)] for x in labels),
    )


def _by_blas(
    s: Tensors, left: Strided, right: Strided, stacked: int, inner: Operand, careful: bool
) -> Strided:
    """Both have so many `stacked` axes first.

    A vector is taken as a matrix of one row on the left, and of one column on the right.
    """
    result = s.allocate(left.dtype, (*left.shape[:-1], *right.shape[stacked + 1 :]))
    rows, columns = (ONE, *left.shape[stacked:])[-2], (*right.shape[stacked:], ONE)[1]
    strides = (ZERO, *left.strides[stacked:])[-2:], (*right.strides[stacked:], ZERO)[:2]

    def one(at: Index) -> None:
        def start(array: Strided) -> Operand:
            return s.offset(replace(array, strides=array.strides[:stacked]), at)

        pairs = zip((left, right), strides, strict=True)
        sides = [Pack(tuple, (s.data(side.buffer), start(side), *own)) for side, own in pairs]
        lengths = Pack(tuple, (rows, inner, columns))
        s.do(access.multiply, result.buffer, *sides, lengths, start(result), careful)

    s.each(left.shape[:stacked], one, unordered=True, rolled=True)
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


@lowers(np.matmul, operator.matmul, **_BILINEAR)
def _matmul(s: Tensors, result: Dtype, a: Any, b: Any, /) -> Tensor:
    """Stacks are aligned at their last axes. One that is known to have length one is broadcast."""
    sides, inputs = [s.converted(a, result), s.converted(b, result)], list[list[Hashable]]()
    batch = s.common_shape([replace(x, shape=x.shape[:-2]) for x in sides])
    for position, core in enumerate(("ik", "kj")):
        shape = sides[position].shape
        if shape[:-2]:
            sides[position] = s.broadcast(sides[position], (*batch, *shape[-2:]))
        inputs.append([*range(len(batch) if shape[:-2] else 0), *(core if shape[1:] else "k")])
    output = [*range(len(batch)), *(x for x in "ij" if any(x in labels for labels in inputs))]
    return contract(s, result, sides, inputs, output)


lowers(*named("dot"), **_BILINEAR)(functools.partial(_product, False))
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


def _is_no_product(op: Any) -> bool:
    """Outside loops, NumPy's `einsum` keeps all but products, and passes over one operand."""
    given, arrow, output = str(constant(op.args[0])).replace(" ", "").partition("->")
    inputs = given.split(",")
    is_one_pass = len(inputs) > 1 and any(set(own) == set(given) - {","} for own in inputs)
    return not (arrow and "." not in given and (is_one_pass or _are_matrices(inputs, output)))


@lowers(np.einsum, linear=range(1, 64), only_in_loops=_is_no_product)
def _einsum(s: Tensors, result: Dtype, subscripts: Any, /, *operands: Any) -> Tensor:
    text = constant(subscripts)
    if not isinstance(text, str):
        raise Declined("only an einsum whose subscripts are a constant text is compiled")
    given, arrow, named_output = text.replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        once = (c for c in given if c.isalpha() and given.count(c) == 1)
        named_output = "." + "".join(sorted(once))
    sides = [s.converted(operand, result) for operand in operands]
    terms = zip(given.split(","), sides, strict=True)
    inputs = [_labels(term, len(side.shape) - len(term) + 1) for term, side in terms]
    unnamed = max(sum(isinstance(label, int) for label in labels) for labels in inputs)
    output = _labels(named_output, unnamed)
    if len(inputs) == 1 and set(output) == set(inputs[0]):
        raise Declined("this einsum gives a view")
    return contract(s, result, sides, inputs, output)


def _labels(term: str, unnamed: int) -> list[Hashable]:
    """The axes that a dot stands for are numbered from the right, as they broadcast."""
    return [label for c in term for label in (range(-unnamed, 0) if c == "." else c)]


declare(named("vdot convolve correlate"), Operation(linear=[0, 1]))
