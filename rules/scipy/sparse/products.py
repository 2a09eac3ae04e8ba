"""Sums and products of sparse matrices."""

import operator
from typing import Any

import numpy as np
import scipy.sparse as sparse

from adcompiler import composition_rule, nondifferentiable, pullback_rule

from ...helpers import FEW_PRODUCTS
from ...partials import in_double
from .entries import (
    adopted,
    adopted_dense,
    entries,
    matrix_of,
    methods,
    on_copies,
    pattern_of,
    sampled_outer,
    summed,
    uncovered,
)


def times(pattern: Any, data: Any, x: Any, transposed: bool) -> Any:
    matrix = matrix_of(pattern, data)
    return (matrix.T if transposed else matrix) @ x


@pullback_rule(times)
def _(pattern: Any, data: Any, x: Any, transposed: bool) -> Any:
    def back(dy: Any) -> Any:
        def d_data() -> Any:
            sides = (np.conj(x), dy) if transposed else (dy, np.conj(x))
            return sampled_outer(pattern, data, *sides)

        def d_x() -> Any:
            d = in_double(dy) if len(dy) > FEW_PRODUCTS else dy  # SciPy adds a column one by one
            return np.conj(times(pattern, data, np.conj(d), not transposed))

        return None, d_data, d_x

    return times(pattern, data, x, transposed), back


def _product(matrix: Any, other: Any, on_left: bool) -> Any:
    """`matrix @ other`, or with `on_left`, `other @ matrix`."""
    operands, ndim = (other, matrix) if on_left else (matrix, other), matrix.ndim
    if sparse.issparse(other):
        return _sparse_product(*operands)
    x = np.asarray(other)
    if ndim == 2 and x.ndim in (1, 2):
        matrix = matrix.tocsr() if matrix.format in ("dok", "lil") else matrix
        y = times(pattern_of(matrix), matrix.data, x.T if on_left else x, on_left)
        return y.T if on_left else y
    plain = on_copies(operator.matmul, *operands)
    if ndim == 1:
        return adopted_dense(plain, x @ matrix.toarray() if on_left else matrix.toarray() @ x)
    if ndim > 2:
        raise uncovered("arrays with more than two axes")
    axis = -1 if on_left else -2
    stacked = np.moveaxis(x, axis, 0)
    y = _product(matrix.T if on_left else matrix, np.reshape(stacked, (len(stacked), -1)), False)
    return adopted_dense(plain, np.moveaxis(np.reshape(y, (-1, *stacked.shape[1:])), 0, axis))


def _matches(left: Any, right: Any) -> tuple[Any, Any]:
    """Every pair of positions at which two arrays of integers are equal."""
    order = np.argsort(right, kind="stable")
    first, last = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    counts = last - first
    in_left = np.repeat(np.arange(len(left)), counts)
    return in_left, order[np.arange(len(in_left)) + (last - np.cumsum(counts))[in_left]]


def _sparse_product(a: Any, b: Any) -> Any:
    plain = on_copies(operator.matmul, a, b)
    if a.ndim != 2 or b.ndim != 2:
        raise uncovered("a product of two sparse arrays that are not both matrices")
    (rows, inner, left), (other_inner, columns, right) = entries(a), entries(b)
    i, j = _matches(inner, other_inner)
    return adopted(plain, rows[i], columns[j], left[i] * right[j])


def _parts_if_usual(matrix: Any, other: Any) -> Any:
    """The pattern and the data for a product with a vector, which loops repeat, or else None."""
    is_vector = type(other) is np.ndarray and other.ndim == 1
    is_usual = is_vector and matrix.ndim == 2 and matrix.format not in ("dok", "lil")
    return (pattern_of(matrix), matrix.data) if is_usual else None


nondifferentiable(_matches, _parts_if_usual)


def _product_rule(method: Any, on_left: bool, scales: bool) -> None:
    @composition_rule(method, writes=True)
    def _(self: Any, other: Any) -> Any:
        if parts := _parts_if_usual(self, other):
            return times(parts[0], parts[1], other, on_left)
        if sparse.issparse(other) or np.ndim(other):
            return _product(self, other, on_left)
        return self.multiply(other) if scales else on_copies(method, self, other)  # which raises


for _method in methods("__matmul__"):
    _product_rule(_method, on_left=False, scales=False)
for _method in methods("__rmatmul__"):
    _product_rule(_method, on_left=True, scales=False)
_product_rule(sparse.csr_array.dot, on_left=False, scales=True)
_product_rule(sparse.csr_matrix.__mul__, on_left=False, scales=True)
_product_rule(sparse.csr_matrix.__rmul__, on_left=True, scales=True)


def _elementwise_rule(method: Any) -> None:
    @composition_rule(method, writes=True)
    def _(self: Any, other: Any, op: str) -> Any:
        plain = on_copies(method, self, other, op)
        if plain.dtype == bool:
            return plain
        (rows, columns, left), (other_rows, other_columns, right) = entries(self), entries(other)
        if op == "_elmul_":
            width = np.int64(self.shape[-1])
            i, j = _matches(rows * width + columns, other_rows * width + other_columns)
            return adopted(plain, rows[i], columns[i], left[i] * right[j])
        if op not in ("_plus_", "_minus_"):
            raise uncovered("the quotient, maximum and minimum of two sparse matrices")
        values = np.concatenate([left, right if op == "_plus_" else -right])
        return adopted(plain, np.r_[rows, other_rows], np.r_[columns, other_columns], values)


def _dense_sum_rule(method: Any) -> None:
    @composition_rule(method, writes=True)
    def _(self: Any, other: Any) -> Any:
        return adopted_dense(on_copies(method, self, other), self.toarray() + other)


def _total_rule(method: Any) -> None:
    @composition_rule(method, writes=True)
    def _(self: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        if out is not None:
            raise uncovered("out=")
        plain, (rows, columns, values) = on_copies(method, self, axis, dtype), entries(self)
        if axis is None or self.ndim == 1 or np.size(axis) == 2:
            return adopted_dense(plain, np.sum(values))
        return adopted_dense(
            plain, summed(rows if np.sum(axis) % 2 else columns, values, plain.size)
        )


for _method in methods("_binopt", "csr", "bsr"):
    _elementwise_rule(_method)
for _method in methods("_add_dense", "coo", "csr"):
    _dense_sum_rule(_method)
for _method in methods("sum"):
    _total_rule(_method)
