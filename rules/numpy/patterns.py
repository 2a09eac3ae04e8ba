"""On which elements of their operands NumPy's results depend, for sparse matrices on the tape."""

import operator
from typing import Any

import numpy as np

from ..helpers import chain_matmul, named, pattern_rule
from ..own import with_value
from ..patterns import along, as_sets, by_taps, each, moved
from .convolution import chain_convolve
from .einsum import chain_einsum, labels_of, operands_in
from .matrices import solve_by_shape
from .padding import with_margins
from .reductions import summed
from .writes import added, contested

_COPIES = (
    "array asarray asanyarray ascontiguousarray asfortranarray copy diag full roll tile tril triu"
)
_JOINS = "concatenate stack vstack hstack dstack column_stack"
pattern_rule(*named(f"{_COPIES} {_JOINS}", np), with_margins)(moved)
pattern_rule(*named("clip conj conjugate modf frexp"), with_value)(each)
pattern_rule(*named("sum mean prod max amax min amin var std"), summed)(along)
pattern_rule(*named("copy astype", np.ndarray))(lambda sets, _, a, *args, **kwargs: a)
pattern_rule(np.ndarray.tolist)(lambda sets, _, a: list(np.ravel(a)))


@pattern_rule(np.sort)
def _(sets: Any, _: Any, a: Any, axis: Any = -1, *args: Any, **kwargs: Any) -> Any:
    return sets.over(as_sets(a), axis)


@pattern_rule(np.linalg.norm, np.linalg.vector_norm)
def _(sets: Any, _: Any, x: Any, ord: Any = None, axis: Any = None, *args: Any, **kw: Any) -> Any:
    return sets.over(as_sets(x), axis)


@pattern_rule(*named("cumsum cumprod"))
def _(sets: Any, _: Any, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return sets.running(as_sets(a).ravel() if axis is None else as_sets(a), axis or 0)


# Products


def _contracted(sets: Any, operands: Any, inputs: Any, output: Any) -> Any:
    parts = []
    for operand, labels in zip(map(as_sets, operands), inputs, strict=True):
        kept = [label for label in output if label in labels]
        own = [*kept, *(label for label in dict.fromkeys(labels) if label not in output)]
        ordered = np.einsum(operand, [*map(own.index, labels)], [*range(len(own))])
        found = sets.over(ordered, np.arange(len(kept), len(own)))
        lengths = dict(zip(kept, ordered.shape, strict=False))
        parts.append(found.reshape([lengths.get(label, 1) for label in output]))
    return sets.union(*parts)


@pattern_rule(np.einsum, chain_einsum)
def _(sets: Any, _: Any, *args: Any, **options: Any) -> Any:
    subscripts, places = operands_in(args)
    operands = [args[place] for place in places]
    return _contracted(sets, operands, *labels_of(subscripts, (*map(np.ndim, operands),)))


@pattern_rule(np.matmul, operator.matmul, chain_matmul)
def _product(sets: Any, _: Any, a: Any, b: Any) -> Any:
    return sets.union(sets.over(as_sets(a), -1), sets.over(as_sets(b), -min(np.ndim(b), 2)))


@pattern_rule(np.tensordot)
def _tensordot(sets: Any, _: Any, a: Any, b: Any, axes: Any = 2) -> Any:
    left, right = [*range(np.ndim(a))], [*range(np.ndim(a), np.ndim(a) + np.ndim(b))]
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, (int, np.integer)) else axes
    for ours, theirs in zip(*map(np.atleast_1d, pairs), strict=True):
        right[theirs] = left[ours]
    output = [label for label in (*left, *right) if (label in left) != (label in right)]
    return _contracted(sets, (a, b), (left, right), output)


@pattern_rule(*named("dot"))
def _(sets: Any, function: Any, a: Any, b: Any) -> Any:
    is_scaled = not (np.ndim(a) and np.ndim(b))
    return _tensordot(sets, function, a, b, 0 if is_scaled else (-1, -min(np.ndim(b), 2)))


@pattern_rule(np.outer)
def _(sets: Any, _: Any, a: Any, b: Any) -> Any:
    return sets.union(as_sets(a).reshape(-1, 1), as_sets(b).ravel())


@pattern_rule(*named("trace"))
def _(sets: Any, _: Any, a: Any, *places: Any, dtype: Any = None, **named: Any) -> Any:
    return sets.over(np.diagonal(as_sets(a), *places[:3], **named), -1)


@pattern_rule(np.convolve, np.correlate, chain_convolve)
def _(sets: Any, function: Any, a: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
    if np.size(v) <= np.size(a):
        return by_taps(sets, function, a, v, *args, **kwargs)
    return by_taps(sets, lambda x, taps: function(taps, x, *args, **kwargs), v, a)


# Each matrix of a stack stands alone


@pattern_rule(*named("inv det slogdet cholesky matrix_power pinv", np.linalg))
def _(sets: Any, _: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    return sets.over(as_sets(a), (-2, -1))


@pattern_rule(np.linalg.solve, solve_by_shape)
def _(sets: Any, _: Any, a: Any, b: Any) -> Any:
    matrices = sets.over(as_sets(a), (-2, -1))
    if np.ndim(b) == 1:
        return sets.union(matrices[..., 0], sets.all_of(as_sets(b)))
    return sets.union(matrices, sets.over(as_sets(b), -2))


# Sums by groups


@pattern_rule(np.bincount)
def _(sets: Any, _: Any, x: Any, weights: Any = None, minlength: int = 0) -> Any:
    return sets.linked(len(np.bincount(x, minlength=minlength)), x, as_sets(weights))


@pattern_rule(added, contested)
def _(sets: Any, _: Any, *args: Any) -> Any:
    start, groups, terms = args[-3:]
    positions = np.arange(start.size).reshape(start.shape)[groups]
    return sets.union(
        as_sets(start), sets.linked(start.size, positions, as_sets(terms)).reshape(start.shape)
    )
