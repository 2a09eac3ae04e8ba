"""Calls of a built-in rule on nothing but numbers, words and plain arrays, with no detours."""

from __future__ import annotations

from typing import Any

import numpy as np

from adcompiler.runtime.frames import as_user
from adcompiler.runtime.registry import Composition, Constant, Pullback, Rule, View
from adcompiler.tape import rule_calls
from adcompiler.tape.core import Callee, Tape
from adcompiler.tape.destinations import most_inputs
from adcompiler.tape.views import view

_NUMBERS = {float, np.float64, np.float32, complex, np.complex128}
_WORDS = {int, bool, type(None), np.int64, np.bool_, type(np.dtype(float))}
_OBJECTS = (object, "object", "O")
# They give back an array that is already as it is asked for.
_CONVERSIONS, _DTYPE = (np.asarray, np.asanyarray), {"dtype"}


def _activity(tape: Tape, values: Any) -> bool | None:
    """Whether any of `values` is active; None if one of them is not plain."""
    is_active = False
    for value in values:
        if (kind := type(value)) is np.ndarray:
            if value.dtype.kind not in "fbic":
                return None
            is_active = tape.node(value) is not None or is_active
        elif kind in _NUMBERS:
            is_active = is_active or id(value) in tape.slots
        elif kind is tuple or kind is list:
            if not _WORDS.issuperset(map(type, value)):
                if (inner := _activity(tape, value)) is None:
                    return None
                is_active = is_active or inner
        elif kind not in _WORDS and (kind not in (str, type) or value in _OBJECTS):
            return None
    return is_active


def callee(tape: Tape, function: Any, rule: Rule, general: Callee) -> Callee:
    """What calls `function` and records it, leaving every other call to `general`."""
    is_written = isinstance(rule, (Pullback, Composition))
    if is_written and (rule.may_overwrite or getattr(rule, "writes", False)):  # type: ignore[union-attr]
        return general
    most, is_method = most_inputs(function), hasattr(function, "__objclass__")
    is_constant, is_conversion = isinstance(rule, Constant), function in _CONVERSIONS

    def call(*args: Any, **kwargs: Any) -> Any:
        if (
            not 0 < len(args) <= most
            or tape.printed
            or (is_method and type(args[0]) is not np.ndarray)
        ):
            return general(*args, **kwargs)
        if kwargs and any(name.startswith(("out", "overwrite_")) for name in kwargs):
            return general(*args, **kwargs)
        is_active = _activity(tape, (*args, *kwargs.values()) if kwargs else args)
        if is_active is None:
            return general(*args, **kwargs)
        if is_constant:
            return function(*args, **kwargs)
        if (
            is_conversion
            and type(args[0]) is np.ndarray
            and not args[2:]
            and kwargs.keys() <= _DTYPE
        ):
            dtype = args[1] if args[1:] else kwargs.get("dtype")
            if dtype is None or args[0].dtype == dtype:
                return args[0]
        if not is_active:
            return as_user(function, args, kwargs)
        if type(rule) is Pullback:
            return rule_calls.by_pullback(tape, function, rule, args, kwargs)
        if type(rule) is View:
            return view(tape, function, args, kwargs)
        if type(rule) is Composition:
            return rule_calls.by_composition(tape, function, rule, args, kwargs)
        return general(*args, **kwargs)

    return call
