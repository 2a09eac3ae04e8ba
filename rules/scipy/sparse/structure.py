"""Conversions, indexing and stacking: calls that only move a sparse matrix's entries."""

import copy
from types import FunctionType
from typing import Any

import numpy as np
import scipy.sparse as sparse

from adcompiler import composition_rule, nondifferentiable

from ...helpers import note_kept_zeros
from .assembly import inside
from .entries import adopted, adopted_dense, changed, entries, methods, on_copies, summed, uncovered


def _conversion_rule(method: Any) -> None:
    @composition_rule(method, writes=True)
    def _(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("out") is not None or any(isinstance(arg, np.ndarray) for arg in args):
            raise uncovered("out=")
        plain, (rows, columns, values) = on_copies(method, self, *args, **kwargs), entries(self)
        if method.__name__ == "transpose":
            return adopted(plain, columns, rows, values)
        return adopted(plain, rows, columns, values)


CONVERSIONS = [
    *methods("toarray"),
    *methods("todense"),
    *methods("tocsr", "bsr", "coo", "csc", "dia", "lil"),
    *methods("tocsc", "coo", "csr", "dia"),
    *methods("tocoo", "dia", "dok"),
    *methods("tobsr", "csr"),
    *methods("tolil", "csr"),
    *methods("copy", "lil"),
    *methods("transpose", "bsr"),
]
for _method in CONVERSIONS:
    _conversion_rule(_method)


def _sum_duplicates_rule(method: Any) -> None:
    @composition_rule(method, writes=True)
    def _(self: Any) -> None:
        if not self.has_canonical_format:
            vars(self).update(vars(adopted(changed(method, self), *entries(self))))


def _labelled(matrix: Any) -> Any:
    """A copy whose data are their own places."""
    matrix = copy.copy(matrix)
    matrix.data = np.arange(matrix.data.size).reshape(matrix.data.shape)
    return matrix


def _sort_rule(method: Any) -> None:
    @composition_rule(method, writes=True)
    def _(self: Any) -> None:
        if not self.has_sorted_indices:
            ordered = changed(method, _labelled(self))
            vars(self).update(vars(ordered) | {"data": np.ravel(self.data)[ordered.data]})


for _method in methods("sum_duplicates", "bsr", "csr"):
    _sum_duplicates_rule(_method)
for _method in methods("sort_indices", "bsr", "csr"):
    _sort_rule(_method)


@composition_rule(*methods("eliminate_zeros"), writes=True)
def _(self: Any) -> None:
    if not np.all(self.data):
        note_kept_zeros()


def _compression_rule(method: Any) -> None:
    @composition_rule(method, writes=True)
    def _(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        starts, indices, places, shape = on_copies(method, _labelled(self), *args, **kwargs)
        return starts, indices, self.data[places], shape


for _method in methods("_coo_to_compressed"):
    _compression_rule(_method)

_INIT = sparse.coo_array.__init__
_unruled_init = FunctionType(_INIT.__code__, _INIT.__globals__, None, _INIT.__defaults__)
_unruled_init.__kwdefaults__ = _INIT.__kwdefaults__


@composition_rule(_INIT, writes=True)
def _(self: Any, arg1: Any, *args: Any, **kwargs: Any) -> None:
    _unruled_init(self, arg1, *args, **kwargs)
    if not (isinstance(arg1, tuple) or sparse.issparse(arg1)) and not np.all(arg1):
        note_kept_zeros()
        self.coords = tuple(np.indices(self.shape, self.coords[0].dtype).reshape(self.ndim, -1))
        self.data = np.ravel(arg1).astype(self.dtype)


def _numbered(matrix: Any, rows: Any, columns: Any, start: int) -> tuple[Any, Any]:
    """A matrix of that form in which no entry is zero or repeated, and each entry's number."""
    width = np.int64(matrix.shape[-1])
    keys, numbers = np.unique(rows * width + columns, return_inverse=True)
    where = np.divmod(keys, width)[-matrix.ndim :]
    labels = sparse.coo_array((start + np.arange(len(keys)), where), shape=matrix.shape)
    return type(matrix)(labels), start + numbers


nondifferentiable(_labelled, _numbered)


def _moved(function: Any, blocks: Any, depth: int, args: Any, kwargs: Any) -> Any:
    """Run a function on numbered entries as well, which shows where it puts each.

    Its first argument has matrices inside `depth` levels of lists.
    """
    plain = on_copies(function, blocks, *args, **kwargs)
    numbers, values = [np.zeros(1, int)], [np.zeros(1)]  # number 0 is no entry

    def numbered(block: Any, depth: int) -> Any:
        if depth or block is None:
            return block and [numbered(part, depth - 1) for part in block]
        block = block if sparse.issparse(block) else sparse.coo_matrix(block)
        rows, columns, own_values = entries(block)
        labels, own = _numbered(block, rows, columns, sum(map(len, numbers)))
        numbers.append(own)
        values.append(own_values)
        return labels

    labels = on_copies(function, numbered(blocks, depth), *args, **kwargs)
    sources = summed(np.concatenate(numbers), np.concatenate(values), sum(map(len, numbers)))
    if not sparse.issparse(labels):
        return adopted_dense(plain, sources[np.asarray(labels, int)])
    rows, columns, found = entries(labels)
    stored = found != 0
    return adopted(plain, rows[stored], columns[stored], sources[found[stored].astype(int)])


def _selection_rule(method: Any) -> None:
    @composition_rule(method, writes=True)
    def _(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        key = args[0] if args and self.format == "dok" and self.ndim == 2 else None
        if type(key) is tuple and len(key) == 2 and all(map(np.isscalar, key)):
            return self._get_intXint(*inside(self, *key))  # in constant time, for assembly
        return _moved(method, self, 0, args, kwargs)


def _stacking_rule(function: Any, depth: int) -> None:
    @composition_rule(function, writes=True)
    def _(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
        stacked = _moved(function, blocks, depth, (), {"format": format})
        return stacked if dtype is None else stacked.astype(dtype, copy=False)


SELECTIONS = [*methods("__getitem__", "coo", "csr"), *methods("diagonal", "bsr", "csr")]
for _method in SELECTIONS:
    _selection_rule(_method)
for _name, _depth in {"hstack": 1, "vstack": 1, "bmat": 2, "block_array": 2}.items():
    _stacking_rule(getattr(sparse, _name), _depth)
