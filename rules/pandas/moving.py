"""Kernels that move elements, or take their differences.

The same call on the elements' positions tells where each went.
"""

from typing import Any

import numpy as np

from ..helpers import UNCOVERED, followed_as
from .kernels import are_floats, as_library_gives, present, starting_with


def _positions(values: Any) -> Any:
    return np.arange(values.size, dtype=float).reshape(values.shape)


def _move(values: Any, moved: Any, out: Any) -> None:
    is_set = ~np.isnan(moved)
    out[is_set] = np.ravel(values)[moved[is_set].astype(np.intp)]


def _taken(values: Any, indexer: Any, axis: int, out: Any, fill_value: Any) -> Any:
    if not (are_floats(out) and values.size):
        return UNCOVERED
    out[...] = np.take(values, indexer, axis)
    if np.any(indexer == -1):
        np.swapaxes(out, 0, axis)[indexer == -1] = fill_value
    return None


@followed_as(*starting_with("_libs.algos", "take_1d_", "take_2d_axis0_"))
def _(kernel: Any, values: Any, indexer: Any, out: Any, fill_value: Any = np.nan, **_: Any) -> Any:
    return _taken(values, indexer, 0, out, fill_value)


@followed_as(*starting_with("_libs.algos", "take_2d_axis1_"))
def _(kernel: Any, values: Any, indexer: Any, out: Any, fill_value: Any = np.nan, **_: Any) -> Any:
    return _taken(values, indexer, 1, out, fill_value)


@followed_as(*starting_with("_libs.algos", "take_2d_multi_"))
def _(kernel: Any, values: Any, indexer: Any, out: Any, fill_value: Any = np.nan) -> Any:
    rows = np.empty((len(out), values.shape[1]), out.dtype)
    if _taken(values, indexer[0], 0, rows, fill_value) is UNCOVERED:
        return UNCOVERED
    return _taken(rows, indexer[1], 1, out, fill_value)


_FILLING = "pad_inplace pad_2d_inplace backfill_inplace backfill_2d_inplace"


@followed_as(*present("_libs.algos", _FILLING))
def _(kernel: Any, values: Any, mask: Any, limit: Any = None) -> Any:
    if not are_floats(values):
        return UNCOVERED
    kernel(moved := _positions(values), mask, limit=limit)
    _move(values, moved, values)
    return None


@followed_as(*present("_libs.reshape", "unstack"))
def _(kernel: Any, values: Any, mask: Any, stride: int, length: int, width: int, *outs: Any) -> Any:
    if not are_floats(values):
        return UNCOVERED
    moved = np.full(outs[0].shape, np.nan)
    kernel(_positions(values), mask, stride, length, width, moved, *outs[1:])
    _move(values, moved, outs[0])
    return None


@followed_as(*present("_libs.algos", "diff_2d"))
def _(kernel: Any, values: Any, out: Any, periods: int, axis: int, **_: Any) -> None:
    rows, target = np.swapaxes(values, 0, axis), np.swapaxes(out, 0, axis)
    kept = max(len(rows) - abs(periods), 0)
    later, earlier = slice(len(rows) - kept, None), slice(kept)
    if periods >= 0:
        target[later] = rows[later] - rows[earlier]
    else:
        target[earlier] = rows[earlier] - rows[later]


@followed_as(*present("_libs.algos", "nancorr"))
def _(kernel: Any, table: Any, cov: bool = False, minp: Any = None) -> Any:
    """Each pair of columns has the rows that both have."""
    has = np.isfinite(table) * 1.0
    x = np.where(has > 0, table, 0)
    x = (x - np.sum(x, 0) / np.maximum(np.sum(has, 0), 1)) * has
    counts, sums = np.maximum(has.T @ has, 2), x.T @ has
    products, squares = x.T @ x - sums * sums.T / counts, (x * x).T @ has - sums * sums / counts
    with np.errstate(all="ignore"):
        followed = products / (counts - 1 if cov else np.sqrt(squares * squares.T))
    return as_library_gives(kernel, (table, cov, minp), {}, followed)


@followed_as(*present("_libs.algos", "kth_smallest"))
def _(kernel: Any, values: Any, k: int) -> Any:
    """The kernel also reorders `values`, which its callers have copied for that."""
    return np.sort(values)[k]


@followed_as(*present("_libs.algos", "scalar_fillna_inplace scalar_fillna_2d_inplace"))
def _(kernel: Any, values: Any, fill: Any, **options: Any) -> Any:
    if not are_floats(values):
        return UNCOVERED
    marks = np.where(np.isnan(values), np.nan, 0.0)
    count = kernel(marks, 1.0, **options)
    values[marks == 1] = fill
    return count
