"""A constant sparse matrix times a vector, in typed code and in machine code."""

from typing import Any

import numpy as np
import scipy.sparse as sparse

from adcompiler import pullback_rule

from ...helpers import (
    Operation,
    constant,
    declare,
    loop_form,
    pattern_rule,
    require,
    typed_form,
)
from ...patterns import as_sets
from .entries import methods

_FORMATS = ("csr", "csc", "coo", "dia")
_FEWEST_BY_SCIPY = 5000  # entries; for fewer, making a matrix takes longer than NumPy's product


def _entries(form: str, first: Any, second: Any, data: Any, shape: tuple[int, ...]) -> Any:
    """The row, the column and the value of each, in the order in which SciPy adds them."""
    if form == "dia":
        columns = np.broadcast_to(np.arange(data.shape[1]), data.shape)
        rows = columns - first[:, None]
        inside = (rows >= 0) & (rows < shape[0]) & (columns < shape[1])
        return rows[inside], columns[inside], data[inside]
    major = first if form == "coo" else np.repeat(np.arange(len(first) - 1), np.diff(first))
    return *(major, second[: len(major)])[:: -1 if form == "csc" else 1], data[: len(major)]


def _product(x: Any, form: str, first: Any, second: Any, data: Any, length: int, order: int) -> Any:
    """With an `order` of -1, by the transpose."""
    shape = (length, len(x))[::order]
    if data.size < _FEWEST_BY_SCIPY:
        *ends, values = _entries(form, first, second, data, shape)
        targets, sources = ends[::order]
        with np.errstate(all="ignore"):
            return np.bincount(targets, values * x[sources], length).astype(float, copy=False)
    parts = {"coo": (data, (first, second)), "dia": (data, first)}.get(form, (data, second, first))
    matrix = getattr(sparse, f"{form}_array")(parts, shape=shape)
    return matrix @ x if order == 1 else x @ matrix


def stored_product(x: Any, form: str, first: Any, second: Any, data: Any, rows: int) -> Any:
    """`first` and `second` are the starts and the indices, the coordinates, or the offsets."""
    return _product(x, form, first, second, data, rows, 1)


def transposed_product(y: Any, form: str, first: Any, second: Any, data: Any, columns: int) -> Any:
    return _product(y, form, first, second, data, columns, -1)


declare([stored_product, transposed_product], Operation(linear=[0], flows=slice(1)))


@pullback_rule(stored_product)
def _(x: Any, form: str, first: Any, second: Any, data: Any, rows: int) -> Any:
    y = stored_product(x, form, first, second, data, rows)
    return y, lambda dy: (transposed_product(dy, form, first, second, data, len(x)),)


@pullback_rule(transposed_product)
def _(y: Any, form: str, first: Any, second: Any, data: Any, columns: int) -> Any:
    x = transposed_product(y, form, first, second, data, columns)
    return x, lambda dx: (stored_product(dx, form, first, second, data, len(y)),)


@loop_form(stored_product)
def _(x: Any, form: str, first: Any, second: Any, data: Any, rows: int) -> Any:
    y = np.zeros(rows)
    if form == "csr":
        for row in range(rows):
            total = np.float64(0)
            for k in range(first[row], first[row + 1]):
                total += data[k] * x[second[k]]
            y[row] = total
    elif form == "csc":
        for column in range(len(x)):
            for k in range(first[column], first[column + 1]):
                y[second[k]] += data[k] * x[column]
    elif form == "coo":
        for k in range(len(data)):
            y[first[k]] += data[k] * x[second[k]]
    else:
        for k in range(len(first)):
            offset = int(first[k])
            for column in range(max(offset, 0), min(rows + offset, len(x), data.shape[1])):
                y[column - offset] += data[k, column] * x[column]
    return y


@pattern_rule(stored_product, transposed_product)
def _(sets: Any, function: Any, x: Any, form: str, *stored: Any) -> Any:
    (first, second, data, length), order = stored, 1 if function is stored_product else -1
    targets, sources = _entries(form, first, second, data, (length, len(x))[::order])[:2][::order]
    return sets.linked(length, targets, as_sets(x)[sources])


@typed_form(*methods("__matmul__", *_FORMATS), *methods("dot", *_FORMATS))
def _(self: Any, other: Any) -> Any:
    """Typed code follows no property of a library's, so this reads what those give."""
    form, is_vector = self._format, isinstance(other, np.ndarray) and other.ndim == 1
    if not is_vector or form not in _FORMATS or len(self._shape) != 2:
        return NotImplemented
    if other.dtype != np.float64 or self.data.dtype not in (np.float64, np.int64):
        return NotImplemented
    require(self._shape[1] == len(other))
    if form == "coo":
        first, second = self.coords
    else:
        first, second = (self.offsets,) * 2 if form == "dia" else (self.indptr, self.indices)
    return stored_product(other, form, first, second, constant(self.data), self._shape[0])
