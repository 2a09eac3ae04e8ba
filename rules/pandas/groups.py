"""Reductions and scans of `groupby` and `resample`. The last axis has a group's number, or -1."""

from typing import Any

import numpy as np

from ..helpers import UNCOVERED, followed_as
from .kernels import are_floats, as_library_gives, present

_OF_EACH: dict[str, Any] = {
    "max": np.max, "min": np.min, "median": np.median, "prod": np.prod,
    "first": lambda x: x[0], "last": lambda x: x[-1],
}  # fmt: skip
_SCANS: dict[str, Any] = {
    "cumsum": np.cumsum, "cumprod": np.cumprod,
    "cummax": np.maximum.accumulate, "cummin": np.minimum.accumulate,
}  # fmt: skip
_MOMENTS = ("sum", "mean", "var", "std", "sem")


@followed_as(*present("core.groupby.ops", "WrappedCythonOp._call_cython_op"))
def _(kernel: Any, operation: Any, values: Any, **named: Any) -> Any:
    how, groups, count = operation.how, named["comp_ids"], named["ngroups"]
    if not are_floats(values) or how not in (*_MOMENTS, *_OF_EACH, *_SCANS):
        return UNCOVERED
    has = ~np.isnan(values) & (groups >= 0)
    if named.get("mask") is not None:
        has &= ~named["mask"]
    rows = []
    for row, kept in zip(values, has, strict=True):
        places = np.flatnonzero(kept)
        if how in _MOMENTS:
            rows.append(_moment(how, row[places], groups[places], count, named.get("ddof", 1)))
        else:
            rows.append(_by_group(how, row, places, groups[places], count))
    # The operation holds no float, and the kernel fills in the mask of its result.
    plain = lambda numbers: kernel(operation, numbers, **named)  # noqa: E731
    plain.__name__ = f"groupby {how}"
    return as_library_gives(plain, (values,), {}, np.stack(rows))


def _moment(how: str, x: Any, groups: Any, count: int, ddof: int) -> Any:
    sums = np.bincount(groups, x, count)
    if how == "sum":
        return sums
    sizes = np.maximum(np.bincount(groups, minlength=count), 1)
    if how == "mean":
        return sums / sizes
    squares = np.bincount(groups, (x - (sums / sizes)[groups]) ** 2, count)
    variances = squares / np.maximum(sizes - ddof, 1)
    return variances if how == "var" else np.sqrt(variances / (sizes if how == "sem" else 1))


def _by_group(how: str, row: Any, places: Any, groups: Any, count: int) -> Any:
    order = np.argsort(groups, kind="stable")
    members = np.split(places[order], np.searchsorted(groups[order], np.arange(1, count)))
    results = np.full(len(row) if how in _SCANS else count, np.nan)
    for group, own in enumerate(members):
        if how in _SCANS:
            results[own] = _SCANS[how](row[own])
        elif len(own):
            results[group] = _OF_EACH[how](row[own])
    return results
