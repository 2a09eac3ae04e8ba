"""The arithmetic of cotangents, shared by generated code, the tape and the rules."""

from __future__ import annotations

from typing import Any

import numpy as np


def chain(a: Any, b: Any) -> Any:
    """The product in the chain rule: `a * b`, in which zero cancels infinity and NaN."""
    product = a * b
    if not isinstance(product, np.ndarray):
        return type(product)(0) if product != product and (a == 0 or b == 0) else product
    if has_nan(product):
        product[np.equal(a, 0) | np.equal(b, 0)] = 0
    return product


def has_nan(x: Any) -> bool:
    """Whether a number or an array holds NaN; for complex arrays, or infinity."""
    if isinstance(x, np.ndarray):
        x = np.vdot(x, x) if x.flags.c_contiguous else np.isnan(x).any() and np.nan
    return bool(x != x)


def unbroadcast(d: Any, shape: tuple[int, ...]) -> Any:
    """Sum a cotangent over the axes along which an operand of `shape` was broadcast."""
    given = np.shape(d)
    if given == shape:
        return d
    extra = len(given) - len(shape)
    if extra < 0:  # an assignment may drop leading axes of length one
        return unbroadcast(np.reshape(d, (1,) * -extra + given), shape)
    stretched = [extra + i for i, n in enumerate(shape) if n == 1 and given[extra + i] != 1]
    return np.add.reduce(d, (*range(extra), *stretched)).reshape(shape)


def add_into(target: Any, index: Any, value: Any) -> None:
    """`target[index] += value`, for an index that repeats no element."""
    target[index] += value


def add_at(target: Any, index: Any, value: Any) -> None:
    """`target[index] += value`, once for each time that the index names an element."""
    if is_basic(index) or _is_mask(index):
        target[index] += value
    else:
        np.add.at(target, index, value)


def is_basic(index: Any) -> bool:
    """Whether indexing gives a view or an element, and so names nothing twice."""
    if type(index) is tuple:
        return all(type(part) is not tuple and is_basic(part) for part in index)
    if isinstance(index, (int, np.integer)):
        return type(index) is not bool
    return type(index) is slice or index is None or index is Ellipsis


def _is_mask(index: Any) -> bool:
    return isinstance(index, np.ndarray) and index.dtype == bool


def take_cotangent(shadow: Any, index: Any) -> Any:
    """The cotangent of what was assigned to `[index]`, which is zeroed in the shadow.

    Where an index names an element twice, only the last value was kept.
    """
    taken = shadow[index]
    if not isinstance(taken, np.ndarray):
        shadow[index] = 0
        return taken
    if is_basic(index):
        taken = taken.copy()
    elif not _is_mask(index):
        turns = np.arange(taken.size).reshape(taken.shape)
        # Unwritten pages cost nothing, so this takes time in proportion to the write.
        winners = np.empty(shadow.shape, np.intp)
        winners[index] = turns
        taken[winners[index] != turns] = 0
    shadow[index] = 0
    return taken


def force(entry: Any) -> Any:
    """An entry of what `back` returned, which a rule may defer in a function."""
    return entry() if callable(entry) else entry


def cotangent_like(d: Any, primal: Any) -> Any:
    """`d` as a new object, with the dtype of `primal` and of its kind: array or scalar."""
    dtype = np.result_type(primal)
    if dtype.kind != "c":
        d = np.real(d)
    if isinstance(primal, np.ndarray):
        return np.array(np.broadcast_to(d, primal.shape), dtype, order="K", subok=False)
    return type(primal)(d)
