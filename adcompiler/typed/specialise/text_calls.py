"""Texts in typed code. One that is made at run time is shown or compared, and never parsed."""

from __future__ import annotations

import io
import logging
import operator
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Effect, Operand, Pack, Value, values_in
from adcompiler.ir.types import BOOL, INT, TEXT, Handle, type_of
from adcompiler.ops.inference import sample_of
from adcompiler.runtime import intrinsics
from adcompiler.runtime.naming import dotted_name
from adcompiler.typed.specialise.calls import FIRST, Kwargs, Specialiser
from adcompiler.typed.specialise.text_codes import code_of, letter
from adcompiler.typed.specialise.values import (
    Abstract,
    Group,
    Local,
    Outside,
    described,
    is_text,
    known,
)

_SPELLING = (format, str, repr, ascii, intrinsics.joined_text)  # whether they raise goes by types
_OPERATORS = (
    operator.add, operator.mul, operator.mod, operator.eq, operator.ne, operator.lt, operator.gt,
    operator.contains, operator.getitem, len,
)  # fmt: skip
_INDICES = (INT, type_of(np.int64(0)))
_LITERALS = (str, bytes, type(None))
_CHANNELS = (io.IOBase, logging.Logger)


def shown(s: Specialiser, value: Abstract) -> Operand:
    """An operand that is spelled as `value` is, for a call that neither keeps nor changes it."""
    if isinstance(value, Value) or (isinstance(value, Const) and value.type):
        return value
    if isinstance(value, Const):
        is_literal = type(value.value) in _LITERALS
        return value if is_literal else s.world.handle(s.world.root(value.value))
    kind = getattr(value, "kind", None)
    if isinstance(value, Outside) and (isinstance(value.actual, _CHANNELS)):
        return s.world.handle(value, kind.__name__.lower())  # type: ignore[union-attr]
    if kind in (tuple, list, slice, range):
        items = value.items if isinstance(value, Group) else s.elements(value)
        if items is not None:
            return Pack(kind, tuple(shown(s, item) for item in items))
    if kind is dict:
        pairs = [shown(s, x) for key, item in s.entries(value).items() for x in (known(key), item)]
        return s.call(intrinsics.new_dict, *pairs, kind=Handle(dict))
    raise Declined(f"a {described(value)} is turned into text only at run time")


def _text_call(s: Specialiser, function: Any, args: list[Abstract], kwargs: Kwargs) -> Abstract:
    is_method = getattr(function, "__objclass__", None) is str
    on_text = bool(args) and is_text(args[0]) and any(function is f for f in _OPERATORS)
    if not (is_method or on_text or any(function is f for f in _SPELLING)):
        return NotImplemented
    is_coded = [arg in s.codes or (isinstance(arg, Const) and is_text(arg)) for arg in args]
    if function in (operator.eq, operator.ne) and all(is_coded) and s.codes.keys() & args:
        return s.run(function, *(code_of(s, arg) for arg in args))
    is_read = function is operator.getitem and [*map(type, args)] == [Const, Value]
    if is_read and args[1].type in _INDICES:
        return letter(s, args[0].value, args[1])
    given = [shown(s, _listed(s, arg) if function is str.join else arg) for arg in args]
    named = {name: shown(s, arg) for name, arg in kwargs.items()}
    variables = list(values_in((*given, *named.values())))
    if any(isinstance(v.type, Handle) and v.type.cls not in (str, dict) for v in variables):
        raise Declined(f"{dotted_name(function)} is given an object that is followed at run time")
    try:
        result = function(*map(_sample, given), **{k: _sample(v) for k, v in named.items()})
    except Exception as error:  # the call's own
        raise Declined(f"{dotted_name(function)} raises {error!r}") from None
    if not variables:
        return s.new_list(map(known, result)) if type(result) is list else known(result)
    kind = TEXT if type(result) is str else type_of(result)
    if kind not in (TEXT, BOOL, INT):
        raise Declined(f"{dotted_name(function)} takes apart a text that is made at run time")
    effect = Effect.NONE if any(function is f for f in _SPELLING) else Effect.RAISES
    made = s.call(function, *given, kwargs=named, kind=kind, effect=effect)
    if not named and all(v.type in (TEXT, INT) for v in variables):
        s.offsets[made] = function, tuple(given)  # as a key, it may yet be made a constant
    return made


FIRST.append(_text_call)


def _listed(s: Specialiser, value: Abstract) -> Abstract:
    return value if is_text(value) or isinstance(value, (Local, Group)) else s.run(list, value)


def _sample(operand: Operand) -> Any:
    if isinstance(operand, Pack):
        return operand.built(list(map(_sample, operand.items)))
    if isinstance(operand, Value) and isinstance(operand.type, Handle):
        return operand.type.cls()
    return operand.value if isinstance(operand, Const) else sample_of(operand)
