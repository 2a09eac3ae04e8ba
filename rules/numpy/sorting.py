"""Sorting, and what is read from sorted values. Equal elements share their cotangents evenly."""

from typing import Any

import numpy as np

from adcompiler import composition_rule, pullback_rule, stop_gradient

from ..helpers import is_device, namespace, other_forms
from .reductions import shared
from .writes import added


def _shared_by_rank(d: Any, tied: Any) -> Any:
    """The same without the number of runs, which the host would have to wait for."""
    xp = namespace(d)
    starts = xp.ones(d.shape, bool)
    starts[..., 1:] = ~tied
    runs = np.cumsum(starts) - 1
    totals = added(xp.zeros(d.size, d.dtype), runs, np.ravel(d))
    lengths = np.searchsorted(runs, runs, "right") - np.searchsorted(runs, runs)
    return np.reshape(shared(totals[runs], lengths), d.shape)


def shared_among_ties(d: Any, ordered: Any) -> Any:
    """`d`, averaged over each run of equal elements in the last axis of `ordered`."""
    tied = ordered[..., 1:] == ordered[..., :-1]
    if is_device(d):
        return _shared_by_rank(d, tied)
    if not np.any(tied):
        return d
    starts = np.flatnonzero(np.concatenate([np.ones_like(tied[..., :1]), ~tied], -1))
    lengths = np.diff(starts, append=d.size)
    means = shared(np.add.reduceat(np.ravel(d), starts), lengths)
    return np.reshape(np.repeat(means, lengths), d.shape)


def unsorted(d: Any, rows: Any) -> Any:
    """Values that go with the sorted `rows`, put back in the order of the rows as they are."""
    result = namespace(d).empty(rows.shape, d.dtype)
    np.put_along_axis(result, np.argsort(rows), d, -1)
    return result


@pullback_rule(np.sort)
def _(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    is_short = is_device(a) and order is None and stable is None  # CuPy's has neither
    y = np.sort(a, axis, kind) if is_short else np.sort(a, axis, kind, order, stable=stable)

    def back(dy: Any) -> Any:
        along = -1 if axis is None else axis
        d = shared_among_ties(np.moveaxis(dy, along, -1), np.moveaxis(y, along, -1))
        d = unsorted(d, np.moveaxis(np.reshape(a, y.shape), along, -1))
        return (np.reshape(np.moveaxis(d, -1, along), np.shape(a)),)

    return y, back


def _arranged_as(arranged: Any, a: Any, axis: Any) -> Any:
    """The elements of `a` along an axis, in the order that their constant copies have."""
    along = -1 if axis is None else axis
    ranks = np.argsort(np.argsort(arranged, along), along)
    return np.take_along_axis(np.sort(a, axis), ranks, along)


@other_forms(np.sort)
def _(a: Any, axis: Any = -1, *args: Any, **options: Any) -> Any:
    """With `descending`, which NumPy has from 2.5."""
    return _arranged_as(np.sort(stop_gradient(a), axis, *args, **options), a, axis)


@composition_rule(np.sort_complex)
def _(a: Any) -> Any:
    return np.sort(a)


@composition_rule(np.partition)
def _(a: Any, kth: Any, axis: Any = -1, *args: Any, **options: Any) -> Any:
    # `np.argpartition` may arrange the elements otherwise than `np.partition` does.
    return _arranged_as(np.partition(stop_gradient(a), kth, axis, *args, **options), a, axis)


@composition_rule(np.unique)
def _(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    values = stop_gradient(np.asarray(ar))
    ordered, groups, counts = np.unique(values, False, True, True, axis, equal_nan=equal_nan)
    items = np.ravel(ar) if axis is None else np.moveaxis(ar, axis, 0)
    totals = np.zeros((len(counts), *items.shape[1:]), np.result_type(items, np.float64))
    np.add.at(totals, np.ravel(groups), items)
    y = np.moveaxis((totals.T / counts).T, 0, axis or 0)
    extras = sum([bool(return_index), bool(return_inverse), bool(return_counts)])
    if not (sorted or extras or axis is not None):
        y = y[np.searchsorted(ordered, np.unique(values, equal_nan=equal_nan, sorted=False))]
    return (y, *[None] * extras) if extras else y
