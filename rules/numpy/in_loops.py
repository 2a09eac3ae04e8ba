"""Loop forms of NumPy's functions: what machine code computes in their place."""

from typing import Any

import numpy as np

from adcompiler import stop_gradient

from ..helpers import composition_of, loop_form, named, require
from .selection import along

LONGEST_RANKED = 32  # up to which each element is compared with all others

# The compositions of these are NumPy's own arithmetic, but for the order of a sum.
_AS_COMPOSED = """
    append diff ediff1d gradient inner polyval select trapezoid
    vecdot
"""
for _function in (*named(_AS_COMPOSED, np), np.add.outer, np.subtract.outer, np.multiply.outer):
    if (_composition := composition_of(_function)) is not None:
        loop_form(_function)(_composition)


def _each(function: Any, x: Any, dtype: Any) -> Any:
    if np.ndim(x) == 0:
        return function(x)
    flat = np.asarray(x).ravel()
    found = np.zeros(len(flat), dtype)
    for i in range(len(flat)):
        found[i] = function(flat[i])
    return found if np.ndim(x) == 1 else found.reshape(np.shape(x))


def _count_below(a: Any, v: Any, is_inclusive: bool) -> int:
    require(v == v)
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) // 2
        is_below = int(a[middle] <= v if is_inclusive else a[middle] < v)
        low, high = low + is_below * (middle + 1 - low), middle + is_below * (high - middle)
    return low


def _is_double(*operands: Any) -> bool:
    return all([np.asarray(x).dtype in (np.float64, np.int64) for x in operands])


@loop_form(*named("searchsorted"), only_in_loops=True)
def _(a: Any, v: Any, side: str = "left") -> Any:
    if not _is_double(a, v):
        return NotImplemented
    a = np.asarray(a)
    return _each(lambda x: np.intp(_count_below(a, x, side == "right")), v, np.intp)


@loop_form(np.interp)
def _(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if not _is_double(x, xp, fp):
        return NotImplemented
    xp, fp = np.asarray(xp, float), np.asarray(fp, float)
    last = len(xp) - 1
    require(last > 0 and len(fp) == len(xp))
    density = last / (xp[last] - xp[0])

    def at(given: Any) -> Any:
        point = np.float64(given)
        if point > xp[last]:
            return fp[last] if right is None else np.float64(right)
        if point < xp[0]:
            return fp[0] if left is None else np.float64(left)
        low = min(int((point - xp[0]) * density), last - 1)  # where it would lie on an even grid
        if point < xp[low] or point >= xp[low + 1]:
            low = min(_count_below(xp, point, True), last) - 1
        slope = (fp[low + 1] - fp[low]) / (xp[low + 1] - xp[low])
        start = last if point == xp[last] else low
        y = slope * (point - xp[start]) + fp[start]
        require(np.isfinite(y))
        return y

    return _each(at, x, np.float64)


def _triangle(keeps: Any) -> Any:
    def form(m: Any, k: Any = 0) -> Any:
        m = np.asarray(m)
        if m.ndim < 2:
            return NotImplemented
        rows, columns = np.arange(m.shape[-2])[:, None], np.arange(m.shape[-1])
        return np.where(keeps(columns, rows + k), m, m.dtype.type(0))

    return form


loop_form(np.triu)(_triangle(np.greater_equal))
loop_form(np.tril)(_triangle(np.less_equal))


@loop_form(np.cov)
def _(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    if (
        not _is_double(m)
        or np.ndim(m) != (2 if y is None else 1)
        or (y is not None and np.ndim(y) != 1)
    ):
        return NotImplemented
    rows = np.asarray(m if rowvar else np.transpose(m)) if y is None else np.stack([m, y])
    count = rows.shape[1] - (int(not bias) if ddof is None else ddof)
    require(len(rows) > 1 and rows.shape[1] > 1 and count > 0)
    centred = rows - np.mean(rows, 1, keepdims=True)
    return centred @ centred.T * (1 / count)


@loop_form(np.average)
def _(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis)
    if np.ndim(weights) != np.ndim(a) or not _is_double(a, weights):
        return NotImplemented
    total = np.sum(weights, axis)
    require(np.shape(a)[0] == np.shape(weights)[0] and np.size(a) == np.size(weights))
    require(np.all(total != 0))
    return np.sum(np.multiply(a, weights), axis) / total


@loop_form(np.kron)
def _(a: Any, b: Any) -> Any:
    if np.ndim(a) != np.ndim(b) or np.ndim(a) not in (1, 2):
        return NotImplemented
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim == 1:
        return (a[:, None] * b).reshape(len(a) * len(b))
    blocks = a[:, None, :, None] * b[None, :, None, :]
    return blocks.reshape(len(a) * len(b), a.shape[1] * b.shape[1])


@loop_form(np.angle)
def _(z: Any) -> Any:
    return np.arctan2(np.imag(z), np.real(z)) if np.iscomplexobj(z) else NotImplemented


@loop_form(np.vdot)
def _(a: Any, b: Any, /) -> Any:
    require(np.size(a) == np.size(b))
    return np.sum(np.conj(np.ravel(a)) * np.ravel(b))


@loop_form(np.count_nonzero)
def _(a: Any, axis: Any = None) -> Any:
    return np.sum(np.asarray(a) != 0, axis)


@loop_form(np.isclose)
def _is_close(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    if not _is_double(a, b):
        return NotImplemented
    a, b = np.multiply(a, 1.0), np.multiply(b, 1.0)
    return (np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b) | (a == b)


@loop_form(np.allclose)
def _(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return np.all(_is_close(a, b, rtol, atol)) if _is_double(a, b) else NotImplemented


@loop_form(np.bincount)
def _(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    require(len(x) > 0 and x.min() >= 0 and (weights is None or len(weights) == len(x)))
    totals = np.zeros(max(int(x.max()) + 1, minlength), np.intp if weights is None else float)
    for i in range(len(x)):
        totals[x[i]] += 1 if weights is None else weights[i]
    return totals


@loop_form(np.repeat, np.ndarray.repeat)
def _(a: Any, repeats: Any) -> Any:
    if np.ndim(repeats):
        return NotImplemented
    require(repeats > 0)
    return np.ravel(a)[np.arange(np.size(a) * repeats) // repeats]


@loop_form(np.tile)
def _(A: Any, reps: Any) -> Any:
    if np.ndim(reps) or np.ndim(A) != 1:
        return NotImplemented
    require(reps > 0 and len(A) > 0)
    return np.asarray(A)[np.arange(len(A) * reps) % len(A)]


def _sources(steps: Any, length: int, mode: str) -> Any:
    """For places beyond the ends of an axis, those that they copy."""
    if mode == "edge":
        return np.clip(steps, 0, length - 1)
    if mode == "wrap":
        return steps % length
    turn = int(mode == "symmetric")
    return np.where(steps < 0, -steps - turn, np.minimum(steps, 2 * length - 2 + turn - steps))


@loop_form(np.pad)
def _(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    a, is_nested = np.asarray(array), np.ndim(pad_width) == 2
    pair = (pad_width, pad_width) if np.ndim(pad_width) == 0 else pad_width
    widths = pad_width if is_nested else (pair,) * a.ndim
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or np.ndim(constant_values):
        return NotImplemented
    axes = [(n, before, after) for n, (before, after) in zip(a.shape, widths, strict=True)]
    require(all([min(axis) >= 0 and axis[0] > 0 for axis in axes]))
    if mode != "constant":
        for axis, (n, before, after) in enumerate(axes):
            require(mode == "edge" or (before < n and after < n))
            ends = np.arange(-before, 0), np.arange(n, n + after)
            low, high = [along(a, _sources(steps, n, mode), axis) for steps in ends]
            a = np.concatenate([low, a, high], axis)
        return a
    padded = np.full(tuple([sum(axis) for axis in axes]), constant_values, a.dtype)
    padded[tuple([slice(before, before + n) for n, before, _ in axes])] = a
    return padded


def filtered(a: Any, v: Any, mode: str) -> Any:
    """The correlation of real vectors, of which the first is no shorter."""
    require(0 < len(v) <= len(a))
    before = len(v) - 1 if mode == "full" else len(v) // 2 if mode == "same" else 0
    after = len(v) - 1 if mode == "full" else (len(v) - 1) // 2 if mode == "same" else 0
    y = np.zeros(len(a) - len(v) + 1 + before + after, np.result_type(a, v))
    for k in range(len(v)):
        first, stop = max(before - k, 0), min(len(a) + before - k, len(y))
        y[first:stop] += v[k] * a[first + k - before : stop + k - before]
    return y


@loop_form(np.convolve, only_in_loops=True)
def _(a: Any, v: Any, mode: Any = "full") -> Any:
    if not _is_double(a, v) or mode not in ("full", "same", "valid"):
        return NotImplemented
    if len(v) > min(len(a), 9):
        return np.convolve(a, v, mode)
    return filtered(np.asarray(a), np.asarray(v)[::-1], mode)


@loop_form(np.correlate, only_in_loops=True)
def _(a: Any, v: Any, mode: Any = "valid") -> Any:
    if not _is_double(a, v) or mode not in ("full", "same", "valid"):
        return NotImplemented
    if len(v) > min(len(a), 9):
        return np.correlate(a, v, mode)
    return filtered(np.asarray(a), np.asarray(v), mode)


@loop_form(np.argsort, np.ndarray.argsort, only_in_loops=True)
def _(a: Any, *, stable: Any = None) -> Any:
    if np.ndim(a) != 1 or not _is_double(a):
        return NotImplemented
    if len(a) > LONGEST_RANKED:
        return np.argsort(a, stable=stable)
    order = np.zeros(len(a), np.intp)
    for i in range(len(a)):
        require(a[i] == a[i])
        order[np.sum(a < a[i]) + np.sum(a[:i] == a[i])] = i
        require(stable or np.sum(a == a[i]) == 1)  # NumPy's own order of ties is not known
    return order


def in_order(row: Any) -> Any:
    """A short row, sorted. Ties share their cotangents evenly."""
    values, moves = np.zeros(len(row)), np.zeros(len(row))
    for item in row:
        require(np.isfinite(item))
        below, equal, value = np.sum(row < item), np.sum(row == item), stop_gradient(item)
        for place in range(below, below + equal):
            values[place] = value
            moves[place] += (value - item) / equal
    return values - moves


@loop_form(np.sort, only_in_loops=True)
def _(a: Any) -> Any:
    if np.ndim(a) != 1 or np.asarray(a).dtype != np.float64:
        return NotImplemented
    return np.sort(a) if len(a) > LONGEST_RANKED else in_order(np.asarray(a))
