"""The order in which NumPy would lay out each array that a kernel makes, found by sampling.

A new array mostly follows its operands. That shows where it is returned, or where a reshape of it
is written to, which is a view in one order and a copy in another.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    Function,
    Operand,
    Pack,
    Value,
    calls,
    values_in,
)
from adcompiler.ir.types import Array
from adcompiler.ops import effects
from adcompiler.ops.record import Result
from adcompiler.ops.scalars import constant
from adcompiler.typed.facts import Facts

# The axes that are longer than one, the slowest first; empty for row by row, and None if unknown.
Order = tuple[int, ...] | None
ROWS = frozenset[Order]([()])
UNKNOWN = frozenset[Order]([None])
_MOST_SAMPLES, _LENGTH = 16, 3


def shows_order(function: Function, facts: Facts) -> bool:
    """Whether anyone could tell in what order the arrays that a function makes are laid out."""
    made = set(values_in(function.body.yields)).difference(function.body.params)
    return any(map(has_order, made)) or any(_asks(op, facts) for op in calls(function.body.ops))


def _asks(op: Call, facts: Facts) -> bool:
    options = (arg.value for arg in (*op.args, *op.kwargs.values()) if isinstance(arg, Const))
    if any(isinstance(option, str) and option.upper() in ("K", "A") for option in options):
        return True
    source = effects.viewed(op) if effects.gives(op.function, Result.RESHAPE) else None
    return bool(source and has_order(source) and facts.is_pinned(source))


def has_order(value: Operand) -> bool:
    return isinstance(value.type, Array) and value.type.ndim > 1


def order_of(array: np.ndarray) -> Order:
    if array.flags.c_contiguous:
        return ()
    steps = {axis: abs(array.strides[axis]) for axis, n in enumerate(array.shape) if n > 1}
    order = sorted(steps, key=lambda axis: -steps[axis])
    return None if 0 in steps.values() else () if order == [*steps] else tuple(order)


def all_axes(orders: frozenset[Order], ndim: int) -> list[int]:
    """The one order that an array has on every path, with its axes of length one in front."""
    order, *others = orders
    if order is None or others:
        raise Declined("the order in which NumPy lays out this array is known only at run time")
    return [*(axis for axis in range(ndim) if axis not in order), *order]


def result_orders(
    op: Call, orders: Mapping[Value, frozenset[Order]], lowered: Mapping[Value, Any]
) -> frozenset[Order]:
    """`orders` has those of each operand that is not laid out row by row."""
    arrays = list(dict.fromkeys(filter(has_order, values_in((*op.args, *op.kwargs.values())))))
    choices = [orders.get(array, ROWS) for array in arrays]
    moves_axes = effects.gives(op.function, Result.RESTRIDE, Result.INDEXED)
    if not moves_axes and all(choice == ROWS for choice in choices):
        return ROWS
    is_unknown = any(None in choice for choice in choices)
    if is_unknown or math.prod(map(len, choices)) > _MOST_SAMPLES:
        return UNKNOWN
    if effects.gives(op.function, Result.RESHAPE):
        return UNKNOWN
    trials = (dict(zip(arrays, trial, strict=True)) for trial in itertools.product(*choices))
    return frozenset(_sampled(op, trial, lowered) for trial in trials)


def _sampled(op: Call, orders: Mapping[Value, Order], lowered: Mapping[Value, Any]) -> Order:
    def sample(operand: Operand, is_index: bool = False) -> Any:
        if isinstance(operand, Pack):
            if operand.kind is slice:
                return slice(None)
            items = [sample(item, is_index) for item in operand.items]
            is_places = is_index and operand.kind is list
            return items[:1] * (_LENGTH if items[1:] else 1) if is_places else operand.built(items)
        if isinstance(operand, Const) and not (is_index and operand.type):
            return operand.value
        if not isinstance(kind := operand.type, Array):
            return 0 if is_index else 1
        assert isinstance(operand, Value)
        lengths = [1 if constant(n) == 1 else _LENGTH for n in lowered[operand].shape]
        axes = all_axes(frozenset([orders.get(operand, ())]), kind.ndim)
        value = kind.dtype.kind == "b" or not is_index
        return np.full([lengths[i] for i in axes], value, kind.dtype).transpose(np.argsort(axes))

    args = [sample(arg, arg is effects.index_of(op)) for arg in op.args]
    try:
        with np.errstate(all="ignore"):
            return order_of(op.function(*args, **{k: sample(v) for k, v in op.kwargs.items()}))
    except (ValueError, IndexError, TypeError):
        return None  # the samples do not suit the call
