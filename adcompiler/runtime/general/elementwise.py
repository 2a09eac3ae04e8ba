"""Applies an elementwise rule to numbers and arrays, and records its pullback."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from adcompiler.runtime import trees
from adcompiler.runtime.general import arrays
from adcompiler.runtime.general.frames import as_user
from adcompiler.runtime.general.memory import Slot
from adcompiler.runtime.registry import Elementwise, is_users_rule
from adcompiler.runtime.support import chain

if TYPE_CHECKING:
    from adcompiler.runtime.general.tape import Tape

REALS = {float, int, bool, np.float64, np.float32, np.int64, np.bool_}
_PYTHON = (int, float, complex)
NUMERIC = (np.ndarray, np.generic, float, int, complex)


def elementwise(tape: Tape, function: Any, rule: Elementwise, args: tuple[Any, ...]) -> Any:
    y = as_user(function, args, {})
    for arg in args:
        if type(arg) not in REALS:
            break
    else:
        if type(y) in REALS:
            return _scalar(tape, rule, y, args)
    nodes = [partial and tape.node(arg) for partial, arg in zip(rule.partials, args, strict=True)]
    if not any(nodes):
        return y
    for value in (y, *args):
        arrays.check_plain(value)
    if not trees.is_float_leaf(y):
        return y
    if isinstance(y, np.ndarray) and (allocation := tape.find(y)):
        if not is_users_rule(function) and any(map(tape.node, args)) and allocation.active:
            return y  # a view, such as the real part
        y = y.copy()
    elif any(y is arg for arg in args) or is_users_rule(function):
        y = trees.fresh(y)
    out, held = tape.activate(y), [tape.hold(value) for value in (y, *args)]

    def pullback() -> None:
        if (d := out.take()) is not None:
            values = [_as_precise(value, y) for value in held]
            for partial, node in zip(rule.partials, nodes, strict=True):
                if node:
                    slope = _slope(partial, *values)
                    if np.iscomplexobj(slope):
                        slope = np.conj(slope)
                    arrays.send(node, d if type(slope) is int and slope == 1 else chain(d, slope))

    tape.entries.append(pullback)
    return y


def _scalar(tape: Tape, rule: Elementwise, y: Any, args: tuple[Any, ...]) -> Any:
    slots = tape.slots
    flows = []
    for partial, arg in zip(rule.partials, args, strict=True):
        if y is arg:
            y = trees.fresh(y)
        if partial and (slot := slots.get(id(arg))):
            flows.append((partial, slot))
    if not flows or not isinstance(y, (float, np.floating)):
        return y
    slots[id(y)] = out = Slot(y)
    if np.float32 in map(type, args):
        args = tuple(_as_precise(arg, y) for arg in args)

    def pullback() -> None:
        d, out.d = out.d, None
        if d is not None:
            for partial, slot in flows:
                share = chain(d, _slope(partial, y, *args).real)
                slot.d = share if slot.d is None else slot.d + share

    tape.entries.append(pullback)
    return y


def _as_precise(operand: Any, y: Any) -> Any:
    """An operand in the precision of the result, so that a slope is no less exact than that."""
    dtype = getattr(operand, "dtype", None)
    if dtype is None or dtype.kind not in "fc" or dtype is getattr(y, "dtype", None):
        return operand
    return operand.astype(np.promote_types(dtype, np.result_type(y.real)), copy=False)


def _slope(partial: Any, *values: Any) -> Any:
    """A partial derivative, which may be infinite where Python's arithmetic would raise."""
    try:
        return partial(*values)
    except ArithmeticError:
        return partial(*(np.asarray(v)[()] if type(v) in _PYTHON else v for v in values))
