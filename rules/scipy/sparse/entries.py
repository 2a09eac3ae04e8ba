"""A sparse matrix as rows, columns and values, and the way back to the library's own result."""

import bisect
import copy
from typing import Any

import numpy as np
import scipy.sparse as sparse

from adcompiler import MissingRuleError, nondifferentiable, pullback_rule, stop_gradient

from ...helpers import chain, note_kept_zeros
from ...own import with_value

FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")


def methods(name: str, *formats: str) -> list[Any]:
    """The functions that are the method `name` of these formats, in the installed SciPy."""
    kinds = [f"{f}_{kind}" for f in formats or FORMATS for kind in ("array", "matrix")]
    found = [getattr(getattr(sparse, kind), name, None) for kind in kinds]
    return list(dict.fromkeys(filter(None, found)))


def uncovered(what: str) -> MissingRuleError:
    cause = f"the rules for scipy.sparse do not cover {what}"
    return MissingRuleError(cause, "Use a dense array here, or wrap it in ad.stop_gradient.")


def on_copies(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The library's own result, which shares no memory with the arguments."""
    return function(*copy.deepcopy(args), **kwargs)


def changed(method: Any, matrix: Any) -> Any:
    """A copy of `matrix`, after a method has changed it in place."""
    method(matrix := copy.deepcopy(matrix))
    return matrix


def coordinates(matrix: Any) -> tuple[Any, Any, Any]:
    """The row and the column of each stored entry, and its place in the flattened data."""
    if matrix.ndim > 2:
        raise uncovered("arrays with more than two axes")
    if matrix.format == "dia":
        columns = np.broadcast_to(np.arange(matrix.data.shape[1]), matrix.data.shape)
        rows = columns - matrix.offsets[:, None]
        inside = (rows >= 0) & (rows < matrix.shape[0]) & (columns < matrix.shape[1])
        return rows[inside], columns[inside], np.flatnonzero(inside)
    triplets = matrix.tocoo(copy=False)
    return triplets.row.copy(), triplets.col.copy(), np.arange(triplets.nnz)


def _listed(matrix: Any) -> tuple[Any, Any, list[Any]]:
    """The entries of a `dok` or `lil` matrix. The values are the same objects, and stay active."""
    if matrix.format == "dok":
        rows, columns = np.array(list(matrix.keys()), int).reshape(-1, 2).T
        return rows, columns, list(matrix.values())
    rows = np.repeat(np.arange(matrix.shape[0]), list(map(len, matrix.rows)))
    columns = np.array([column for row in matrix.rows for column in row], int)
    return rows, columns, [value for row in matrix.data for value in row]


def entries(matrix: Any) -> tuple[Any, Any, Any]:
    """Rows, columns and values. Values at one place add up."""
    if matrix.format in ("dok", "lil"):
        if matrix.ndim != 2:
            raise uncovered("a dok_array with one axis")
        rows, columns, numbers = _listed(matrix)
        return rows, columns, np.array(numbers, matrix.dtype)
    rows, columns, places = coordinates(matrix)
    values = np.ravel(matrix.data)
    return rows, columns, values if len(places) == len(values) else values[places]


def places_of(matrix: Any, rows: Any, columns: Any) -> Any:
    """Where the flattened data holds each of these entries, or -1."""
    own_rows, own_columns, places = coordinates(matrix)
    if not len(places):
        return np.full(len(rows), -1)
    steps = (1, matrix.shape[0]) if matrix.format == "csc" else (matrix.shape[-1], 1)
    own, sought = (
        r * np.int64(steps[0]) + c * np.int64(steps[1])
        for r, c in ((own_rows, own_columns), (rows, columns))
    )
    order = np.argsort(own, kind="stable")
    found = order[np.minimum(np.searchsorted(own[order], sought), len(own) - 1)]
    return np.where(own[found] == sought, places[found], -1)


def _with_zeros(matrix: Any, rows: Any, columns: Any) -> Any:
    own_rows, own_columns, values = entries(matrix)
    where = (np.r_[own_rows, rows], np.r_[own_columns, columns])[-matrix.ndim :]
    values = np.r_[values, np.zeros(len(rows), values.dtype)]
    triplets = sparse.coo_array((values, where), shape=matrix.shape)
    triplets.sum_duplicates()
    return type(matrix)(triplets)


def summed(places: Any, values: Any, size: int) -> Any:
    """A vector in which each value has been added at its place."""
    total = np.zeros(size, values.dtype)
    np.add.at(total, places, values)
    return total


@pullback_rule(summed)
def _(places: Any, values: Any, size: int) -> Any:
    return summed(places, values, size), lambda dy: (None, dy[places])


def adopted(plain: Any, rows: Any, columns: Any, values: Any) -> Any:
    """The library's own result, with the derivative of the equal sum of these entries."""
    if not sparse.issparse(plain):
        width = np.shape(plain)[-1]
        dense = summed(rows * np.int64(width) + columns, values, plain.size)
        return adopted_dense(plain, dense)
    if plain.format in ("dok", "lil"):
        return _as_lists(plain, adopted(on_copies(sparse.csr_array, plain), rows, columns, values))
    places = places_of(plain, rows, columns)
    if np.any(dropped := places < 0):
        note_kept_zeros()
        plain = _with_zeros(plain, rows[dropped], columns[dropped])
        places = places_of(plain, rows, columns)
    plain.data = adopted_dense(plain.data, summed(places, values, plain.data.size))
    return plain


def adopted_dense(plain: Any, followed: Any) -> Any:
    if isinstance(plain, np.matrix):
        return _as_matrix(adopted_dense(plain.A, followed))
    # A number may be the very object that a matrix of lists holds.
    plain = plain if isinstance(plain, np.ndarray) else stop_gradient(plain)
    return with_value(plain, np.reshape(followed, np.shape(plain))[()])


def _as_matrix(array: Any) -> Any:
    """A view, and so as differentiated as `array`."""
    return array.view(np.matrix)


def _as_lists(plain: Any, compressed: Any) -> Any:
    rows, columns, values = entries(compressed)
    result = type(plain)(plain.shape, dtype=plain.dtype)
    for row, column, value in zip(rows.tolist(), columns.tolist(), values, strict=True):
        store(result, row, column, value)
    return result


def store(matrix: Any, row: int, column: int, value: Any) -> None:
    """Set an entry of a matrix in one of the formats that are made of Python's containers."""
    if not value:
        note_kept_zeros()
    if matrix.format == "dok":
        matrix._dict[row, column] = value
        return
    columns, values = matrix.rows[row], matrix.data[row]
    place = bisect.bisect_left(columns, column)
    if columns[place : place + 1] == [column]:
        values[place] = value
    else:
        columns.insert(place, column)
        values.insert(place, value)


def pattern_of(matrix: Any) -> dict[str, Any]:
    """All of a matrix but its data. A rule holds the arrays in a dict against later writes."""
    return vars(matrix) | {"data": None, "kind": type(matrix)}


def matrix_of(pattern: dict[str, Any], data: Any) -> Any:
    matrix = object.__new__(pattern["kind"])
    vars(matrix).update(pattern, data=data)
    return matrix


def _pattern_coordinates(pattern: dict[str, Any], data: Any) -> tuple[Any, Any, Any]:
    return coordinates(matrix_of(pattern, data))


def sampled_outer(pattern: dict[str, Any], data: Any, left: Any, right: Any) -> Any:
    """The entries of `left @ right.T` that the pattern stores, in the shape of its data."""
    rows, columns, places = _pattern_coordinates(pattern, data)
    terms = chain(left[rows], right[columns])
    terms = terms if terms.ndim == 1 else np.sum(terms, axis=1)
    return np.reshape(
        terms if len(places) == data.size else summed(places, terms, data.size), data.shape
    )


nondifferentiable(on_copies, changed, coordinates, _listed, places_of, _with_zeros)
nondifferentiable(_as_matrix, pattern_of, _pattern_coordinates)
