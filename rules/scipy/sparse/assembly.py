"""The formats `lil` and `dok`, which are filled entry by entry."""

import bisect
from typing import Any

import numpy as np

from adcompiler import composition_rule

from .entries import adopted, entries, methods, on_copies, store, uncovered


def inside(matrix: Any, row: Any, column: Any) -> tuple[int, int]:
    for name, index, length in zip(("row", "column"), (row, column), matrix.shape, strict=True):
        if not -length <= index < length:
            raise IndexError(f"{name} index ({index}) out of bounds")
    return int(row) % matrix.shape[0], int(column) % matrix.shape[1]


@composition_rule(*methods("_get_intXint", "lil"), writes=True)
def _(self: Any, row: Any, col: Any) -> Any:
    row, column = inside(self, row, col)
    place = bisect.bisect_left(self.rows[row], column)
    is_stored = self.rows[row][place : place + 1] == [column]
    return self.dtype.type(self.data[row][place] if is_stored else 0)


@composition_rule(
    *methods("_set_intXint", "dok", "lil"), *methods("_set_arrayXarray", "dok", "lil"), writes=True
)
def _(self: Any, row: Any, col: Any, x: Any) -> None:
    values = np.ravel(np.asarray(x, self.dtype))
    for i, j, value in zip(np.ravel(row).tolist(), np.ravel(col).tolist(), values, strict=True):
        store(self, *inside(self, i, j), value)


REFUSED = [
    *methods("_set_int", "dok"),
    *methods("_set_array", "dok"),
    *methods("__setitem__", "coo"),
]


@composition_rule(*REFUSED, writes=True)
def _(self: Any, key: Any, x: Any) -> None:
    raise uncovered("assignment to a coo_array, or to a dok_array with one axis")


def _scaling_rule(method: Any) -> None:
    @composition_rule(method, writes=True)
    def _(self: Any, other: Any) -> Any:
        rows, columns, values = entries(self)
        return adopted(on_copies(method, self, other), rows, columns, values * other)


for _method in methods("_mul_scalar", "lil"):
    _scaling_rule(_method)
