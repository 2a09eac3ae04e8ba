"""Inside `ignore_derivatives`: calls run untouched, and their writes are logged as constants."""

from __future__ import annotations

import functools
import operator
from collections import deque
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.runtime import blocks, intrinsics
from adcompiler.runtime.device import is_array, is_device
from adcompiler.runtime.frames import as_user
from adcompiler.runtime.registry import find_rule, is_users_rule
from adcompiler.structures import trees
from adcompiler.tape import arrays, frozen, opaque
from adcompiler.tape.attributes import is_plain
from adcompiler.tape.core import HANDLERS, Tape, handles
from adcompiler.tape.destinations import out_by_name
from adcompiler.tape.iteration import CONTAINERS, Steps
from adcompiler.tape.reach import reachable
from adcompiler.tape.rule_calls import may_write
from adcompiler.tape.special import ATOMS

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or")
_UPDATES = [getattr(operator, f"__i{name}__") for name in _ARITHMETIC]
_OTHERS = ("neg", "eq", "ne", "lt", "le", "gt", "ge", "getitem")
_READERS = [len, operator.truth, *(getattr(operator, f"__{n}__") for n in _ARITHMETIC + _OTHERS)]
_INDICES = ATOMS | {slice, tuple, type(...)}
_CONTROL = (blocks.begin, blocks.end, blocks.leaving, intrinsics.apply)


@handles(blocks.ignore_derivatives.__enter__)
def _enter_indirectly(tape: Tape, manager: Any) -> None:
    cause = "ad.ignore_derivatives() is entered by other means than a `with` statement"
    raise UnsupportedError(cause, "Write `with ad.ignore_derivatives():` around the block.")


@handles(blocks.begin)
def _begin(tape: Tape, manager: Any, suspends: bool) -> bool:
    if not isinstance(manager, blocks.ignore_derivatives):
        return False
    if suspends:
        cause = "a `yield` inside ad.ignore_derivatives() would extend the block to its caller"
        raise UnsupportedError(cause, "Compute the value inside the block, and yield it after.")
    tape.ignoring += 1
    vars(tape)["call"] = functools.partial(_call_ignored, tape)
    return True


@handles(blocks.end)
def _end(tape: Tape) -> None:
    tape.ignoring -= 1
    if not tape.ignoring:
        del vars(tape)["call"]
        tape.forget_classes()


@handles(blocks.leaving)
def _leaving(tape: Tape, before: Any, value: Any) -> Any:
    return value if value is before else _constant(tape, value, arrays_too=True)


def _constant(tape: Tape, value: Any, arrays_too: bool = False) -> Any:
    """`value`, or an equal object that is not active. An array keeps its memory."""
    if is_array(value):
        return tape.detached(value) if arrays_too and tape.node(value) else value
    if not isinstance(value, tuple) or (parts := trees.children(value)) is None:
        return trees.fresh(value) if id(value) in tape.slots else value
    made = {key: _constant(tape, item, arrays_too) for key, item in parts.items()}
    return value if all(map(operator.is_, made.values(), value)) else trees.assemble(value, made)


def _call_ignored(tape: Tape, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if any(function is control for control in _CONTROL):
        return HANDLERS[function](tape, *args)
    if function is operator.is_ or function is operator.is_not:
        return HANDLERS[function](tape, *args)
    args = tuple(_constant(tape, arg) for arg in args)
    kwargs = {name: _constant(tape, arg) for name, arg in kwargs.items()}
    if args and is_array(array := args[0]):
        # A write that is seen here counts even where it leaves the same numbers.
        if function is operator.setitem:
            return arrays.write(tape, array, args[1], trees.stop_gradient(args[2]))
        if any(function is update for update in _UPDATES):
            arrays.write(tape, array, ..., function(array.copy(), args[1]))
            return array
    if function is iter and len(args) == 1:
        direct = type(args[0]) in CONTAINERS or type(args[0]) is np.ndarray or is_device(args[0])
        items = iter(_constant(tape, args[0], arrays_too=True))
        return items if direct else Steps(tape, items)
    if args and _writes_no_array(tape, function, args):
        result = as_user(function, args, kwargs)
        return _constant(tape, result, arrays_too=is_array(args[0]))
    existing: dict[int, Any] = {}
    found = list(reachable((function, *args, *kwargs.values()), existing))
    if _only_reads(function, args, kwargs):
        found = [item for item in found if not is_device(item)]  # watching one waits for the device
    result = opaque.run_untouched(tape, function, args, kwargs, found)
    frozen.distrust_memos(tape, found, existing)
    if is_array(out := kwargs.get("out")) and "where" not in kwargs:
        arrays.write(tape, out, ..., out.copy())
    return _severed(tape, result, existing)


def _only_reads(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call is of a library's function that is known to change no array."""
    if is_device(owner := getattr(function, "__self__", None)):
        function, args = getattr(type(owner), function.__name__), (owner, *args)
    if any(function is reader for reader in (getattr, str, repr, format, print, *_READERS)):
        return bool(args) and all(type(arg) in _INDICES or is_device(arg) for arg in args)
    if (rule := find_rule(function)) is None or is_users_rule(function):
        return False
    args, kwargs = out_by_name(function, args, kwargs)
    return kwargs.get("out") is None and not may_write(rule, args, kwargs)


def _writes_no_array(tape: Tape, function: Any, args: tuple[Any, ...]) -> bool:
    """Whether a call is so simple that it need not be watched for writes."""
    if function is getattr or function is setattr:
        return not is_array(args[0]) and is_plain(tape, type(args[0]), args[1])
    if function is operator.getitem or function is operator.setitem:
        if type(args[0]) in (list, tuple, dict):
            return type(args[1]) in ATOMS
    elif type(function) is BuiltinFunctionType and type(function.__self__) in (list, deque):
        return function.__name__ == "append"
    elif function is len and type(args[0]) in CONTAINERS:
        return True
    plain = all(type(arg) in ATOMS or type(arg) is np.ndarray for arg in args)
    return plain and any(function is reader for reader in _READERS)


def _severed(tape: Tape, value: Any, existing: dict[int, Any]) -> Any:
    """A call's result, with constants in every structure that the call made."""
    if id(value) in existing:
        return _constant(tape, value)
    parts = trees.children(value)
    if parts is None:
        return _constant(tape, value, arrays_too=True)
    existing[id(value)] = value
    made = {
        key: _constant(tape, _severed(tape, item, existing), arrays_too=True)
        for key, item in parts.items()
    }
    if all(made[key] is item for key, item in parts.items()):
        return value
    return trees.assemble(value, made) if isinstance(value, tuple) else trees.fill(value, made)
