"""The arithmetic of cotangents, shared by generated code, the tape and the rules."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adcompiler.runtime import device_indexing, device_products, layout
from adcompiler.runtime.device import (
    IS_DEVICE,
    beside,
    holds_device,
    is_array,
    is_device,
    namespace,
)
from adcompiler.runtime.precision import (
    FEW_PRODUCTS,
    FEW_TERMS,
    at_least_double,
    at_least_single,
    is_narrow,
    loses_digits,
)

_LONGEST_UNTHREADED_DOT = 4096  # beyond this, BLAS may stop to wake its threads
_vdot = inspect.unwrap(np.vdot)  # without the search for overrides, which takes half of its time


def chain(a: Any, b: Any) -> Any:
    """The product in the chain rule: `a * b`, in which zero cancels infinity and NaN."""
    if IS_DEVICE[type(a)] or IS_DEVICE[type(b)]:
        return device_products.chain(a, b)
    product = a * b
    if not isinstance(product, np.ndarray):
        return type(product)(0) if product != product and (a == 0 or b == 0) else product
    if may_have_nan(product):
        product[np.equal(a, 0) | np.equal(b, 0)] = 0
    return product


class Quotient(NamedTuple):
    """A slope that is never formed, since it may be out of range where its product is not.

    A cotangent is multiplied and then divided, and a tangent is divided and then multiplied. For
    `a / b` and negative powers, the step between is then the derivative in `log(y)` or of `log(b)`.
    """

    numerator: Any
    denominator: Any

    def __rmul__(self, d: Any) -> Any:
        return d * self.numerator / self.denominator


Quotient.__array_ufunc__ = None  # type: ignore[attr-defined]  # so NumPy defers to `__rmul__`


def chain_divide(a: Any, b: Any) -> Any:
    """`a / b`, in which a zero `a` or an infinite `b` cancels infinity and NaN."""
    try:
        quotient = a / b
    except ZeroDivisionError:
        quotient = np.divide(a, b)
    return cancelled(quotient, a, b) if may_have_nan(quotient) else quotient


def cancelled(quotient: Any, a: Any, b: Any) -> Any:
    """The same from the plain quotient, in operations that every back end has."""
    return chain(quotient, (quotient == quotient) | ((a != 0) & (abs(b) != math.inf)))


def is_hasty(varying: Any) -> bool:
    """Whether a slope may take a short cut that gives NaN where it fails, as machine code's first
    pullback may. That is never so if `varying` is a constant that machine code has a formula for.
    """
    return False


def pick(condition: Any, a: Any, b: Any) -> Any:
    """`np.where`, which for a condition that is one constant gives a side as it is."""
    return np.where(condition, a, b) if is_array(condition) else a if condition else b


def cancelling(product: Callable[..., Any], *factors: Any) -> Any:
    """`product(*factors)`, a sum of products, without the terms in which a factor is zero."""
    if holds_device(factors):
        return device_products.cancelling(product, *factors)
    y = product(*factors)
    if not may_have_nan(y):
        return y
    # The same product on indicators counts terms, and so finds those that are truly not finite.
    nonzero = [np.not_equal(factor, 0) * 1.0 for factor in factors]
    finite = [np.where(np.isfinite(factor), factor, 0) for factor in factors]
    spoilt = product(*nonzero) - product(*[np.not_equal(factor, 0) * 1.0 for factor in finite])
    return np.where(spoilt > 0.5, y, product(*finite))[()]


def chain_matmul(a: Any, b: Any) -> Any:
    """`a @ b`, in which zero cancels infinity and NaN."""
    if is_device(a) or is_device(b):
        return device_products.chain_matmul(a, b)
    return cancelling(long_matmul, _dense(a), _dense(b))


def long_matmul(a: Any, b: Any) -> Any:
    """`a @ b`. In single precision, a long sum is taken in pieces that are added in double."""
    if (length := a.shape[-1]) <= FEW_PRODUCTS or not is_narrow(dtype := np.result_type(a, b)):
        return a @ b
    pieces = (slice(start, start + FEW_PRODUCTS) for start in range(0, length, FEW_PRODUCTS))
    products = (a[..., piece] @ (b[piece] if b.ndim == 1 else b[..., piece, :]) for piece in pieces)
    return sum(products, at_least_double(dtype).type(0)).astype(dtype)


def _dense(a: Any) -> Any:
    """BLAS cannot read a broadcast matrix, such as the cotangent of a sum."""
    a = np.asarray(a)
    return np.ascontiguousarray(a) if 0 in a.strides[-2:] else a


def may_have_nan(x: Any) -> bool:
    """False if `x` holds no NaN. A complex array may hold only infinity, and CuPy's is not read."""
    if isinstance(x, np.ndarray) and x.size <= _LONGEST_UNTHREADED_DOT:
        x = _vdot(x, x)
    elif isinstance(x, np.ndarray):
        x = np.minimum.reduce(x, None) if x.dtype.kind == "f" else np.isnan(x).any() and np.nan
    return IS_DEVICE[type(x)] or bool(x != x)


def unbroadcast(d: Any, shape: tuple[int, ...]) -> Any:
    """Sum a cotangent over the axes along which an operand of `shape` was broadcast."""
    given = d.shape if type(d) is np.ndarray else np.shape(d)
    if given == shape:
        return d
    if shape and given[1:] == shape:
        return _reduced(d, 0, given[0])
    extra = len(given) - len(shape)
    if extra < 0:  # an assignment may drop leading axes of length one
        return unbroadcast(np.reshape(d, (1,) * -extra + given), shape)
    stretched = [extra + i for i, n in enumerate(shape) if n == 1 and given[extra + i] != 1]
    terms = math.prod(given) // max(math.prod(shape), 1)
    return _reduced(d, (*range(extra), *stretched), terms).reshape(shape)


def _reduced(d: Any, axis: int | tuple[int, ...], terms: int) -> Any:
    """NumPy sums in pairs only along memory, and adds rows one by one."""
    if not is_array(d) or not loses_digits(d.dtype, terms):
        return np.add.reduce(d, axis)
    return np.add.reduce(d, axis, at_least_double(d.dtype)).astype(at_least_single(d.dtype))


def unbroadcast_number(d: Any, given: tuple[int, ...], shape: tuple[int, ...]) -> Any:
    """The same for a cotangent of the shape `given` whose elements are all `d`, as one number."""
    if given == shape:
        return d
    return chain(d, math.prod(given) // max(math.prod(shape), 1))


def add_into(target: Any, index: Any, value: Any) -> None:
    """`target[index] += value`, for an index that repeats no element."""
    target[index] += value


def add_at(target: Any, index: Any, value: Any) -> None:
    """`target[index] += value`, once for each time that the index names an element."""
    if is_basic(index) or is_mask(index):
        target[index] += value
    elif is_narrow(target.dtype) and loses_digits(target.dtype, _most_repeats(target, index)):
        _add_in_double(target, index, value)
    elif is_device(target):
        device_indexing.add_at(target, index, value)
    elif (rows := _whole_rows(target, index)) is not None:
        _add_rows(target, rows, value)
    elif (shape := _long_slabs(target, index)) is not None:
        for slab, part in zip(target, np.broadcast_to(value, shape), strict=True):
            add_at(slab, index[1:], part)
    else:
        np.add.at(target, index, value)


def _most_repeats(target: Any, index: Any) -> int:
    """About the most times that the index may name one element."""
    parts = [part for part in (index if type(index) is tuple else (index,)) if not is_basic(part)]
    arrays = [part if is_array(part) else np.asarray(part) for part in parts]
    places = [part for part in arrays if part.dtype != bool]
    count = math.prod(np.broadcast_shapes(*(part.shape for part in places)))
    if not FEW_TERMS < count < target.size or is_device(target):
        return count
    # Places that share their last bits are counted together, so this costs what the index does.
    longest = max(places, key=np.size).astype(np.intp).ravel()
    buckets = np.bincount(longest & ((1 << longest.size.bit_length()) - 1))
    return count // longest.size * int(buckets.max())


def _add_in_double(target: Any, index: Any, value: Any) -> None:
    """Unwritten pages cost nothing, so this takes time in proportion to the index."""
    xp, dtype = namespace(target), at_least_double(target.dtype)
    is_dense = target.size <= np.size(value)
    touched = ... if is_dense else index
    totals = xp.empty(target.shape, dtype)
    totals[touched] = target[touched]
    add_at(totals, index, value.astype(dtype) if is_array(value) else value)
    target[touched] = totals[touched]


_BATCH = 16384  # elements; so many flat indices stay in the cache
_WORTH_A_CALL = 512  # elements; `np.add.at` takes longer over so many than a loop takes for a turn


def _long_slabs(target: Any, index: Any) -> tuple[int, ...] | None:
    """The shape of `target[:, ..., :, places]`, if that is the index and its slabs are long."""
    if type(index) is not tuple or not 1 < len(index) <= target.ndim:
        return None
    *before, places = index
    if not isinstance(places, np.ndarray) or places.dtype.kind not in "iu":
        return None
    if not all(type(part) is slice and part == slice(None) for part in before):
        return None
    shape = target.shape[: len(before)] + places.shape + target.shape[len(index) :]
    return shape if math.prod(shape[1:]) >= _WORTH_A_CALL else None


def _whole_rows(target: Any, index: Any) -> Any:
    """The row numbers, if `index` picks many whole rows of a contiguous array; or else None."""
    rows, *rest = index if type(index) is tuple and index else (index,)
    if not isinstance(rows, np.ndarray) or rows.dtype.kind not in "iu" or target.ndim < 2:
        return None
    whole = all(part is ... or (type(part) is slice and part == slice(None)) for part in rest)
    many = rows.size * target.size > 1024 * len(target)
    return rows if whole and many and target.flags.c_contiguous else None


def _add_rows(target: Any, rows: Any, value: Any) -> None:
    """`np.add.at` is several times faster on one axis than on rows."""
    flat, width = target.reshape(-1), target.size // len(target)
    values = np.broadcast_to(value, rows.shape + target.shape[1:]).reshape(-1, width)
    if width >= _WORTH_A_CALL:
        whole = flat.reshape(-1, width)
        for row, part in zip(rows.ravel().tolist(), values, strict=True):
            whole[row] += part
        return
    starts, columns = rows.reshape(-1, 1).astype(np.intp) * width, np.arange(width)
    count = max(_BATCH // width, 1)
    for i in range(0, len(starts), count):
        np.add.at(flat, (starts[i : i + count] + columns).ravel(), values[i : i + count].ravel())


def is_basic(index: Any) -> bool:
    """Whether indexing gives a view or an element, and so names nothing twice."""
    if type(index) is tuple:
        return all(type(part) is not tuple and is_basic(part) for part in index)
    if isinstance(index, (int, np.integer)):
        return type(index) is not bool
    return type(index) is slice or index is None or index is Ellipsis


def is_mask(index: Any) -> bool:
    return is_array(index) and index.dtype == bool


def take_cotangent(shadow: Any, index: Any) -> Any:
    """The cotangent of what was assigned to `[index]`, which is zeroed in the shadow.

    Where an index names an element twice, only the last value was kept.
    """
    if type(shadow) is not np.ndarray and is_device(shadow) and not is_basic(index):
        return device_indexing.take_cotangent(shadow, index)
    taken = shadow[index]
    if type(taken) is np.float64 or not is_array(taken):
        shadow[index] = 0.0
        return taken
    if is_basic(index):
        taken = taken.copy()
    elif not is_mask(index):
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
    """`d` as a new object, with the dtype of `primal` and of its kind: a scalar, or whose array."""
    dtype = np.result_type(primal)
    if dtype.kind != "c":
        d = np.real(d)
    d = beside(d, primal)
    if is_array(primal):
        return namespace(primal).array(np.broadcast_to(d, primal.shape), dtype, order="K")
    return type(primal)(d)


def handed_over(cotangents: list[Any], leaves: list[Any]) -> list[Any]:
    """Each cotangent like its leaf. An array that a finished pullback made needs no copy."""
    gradients, taken = [], set()
    for d, leaf in zip(cotangents, leaves, strict=True):
        if type(d) is np.ndarray:
            is_own, memory = d.base is None and isinstance(leaf, np.ndarray), d
        elif is_device(d):
            is_own, memory = is_device(leaf) and layout.fills_its_memory(d), d.data.mem
        else:
            is_own, memory = False, d
        fits = is_own and id(memory) not in taken and d.shape == leaf.shape
        gradients.append(d if fits and d.dtype == leaf.dtype else cotangent_like(d, leaf))
        taken.add(id(memory))
    return gradients


def received(entry: Any, real: bool = True) -> Any:
    """An entry that came from a rule's `back`, as a number or an array."""
    d = force(entry)
    d = namespace(d).asarray(d)
    if d.dtype.kind not in "biufc":
        raise TypeError("the rule gave no cotangent for an argument that needs one")
    return (d.real if real else d)[()]


def same_value(value: Any, followed: Any = None) -> Any:
    """`value`, with the derivative of the equal value `followed`, or else with its own."""
    return value


def part_of_view(array: Any, index: Any, view: Any, /, *args: Any, **kwargs: Any) -> Any:
    return view(array, *args, **kwargs)[index]


def scattered(d: Any, shape: tuple[int, ...], move: Any, *args: Any, **kwargs: Any) -> Any:
    """The cotangent of an array of `shape` whose elements `move` picks and rearranges."""
    size = int(np.prod(shape))
    xp = namespace(d)
    positions = move(xp.arange(size).reshape(shape), *args, **kwargs)
    pairs = zip(positions, d, strict=True) if isinstance(d, tuple) else [(positions, d)]
    total = xp.zeros(size, np.result_type(*d) if isinstance(d, tuple) else np.result_type(d))
    for where, part in pairs:
        add_at(total, where, part)
    return total.reshape(shape)
