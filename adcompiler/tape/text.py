"""Keeps a differentiated value from coming back as a constant by way of text or a file."""

from __future__ import annotations

import numbers
import os
import re
import sys
from types import CodeType
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.edges import TIE, count_edges
from adcompiler.runtime.frames import caller
from adcompiler.runtime.naming import dotted_name
from adcompiler.structures import trees
from adcompiler.tape.core import Tape
from adcompiler.tape.reach import BUFFERS, held_by, reachable

_NUMBER = re.compile(r"(?<!\w)\d")  # not the digits of a name, such as "float64"
_BYTES = (bytes, memoryview, *BUFFERS)
_RUNS_TEXT = (eval, exec, compile)


def unless_parsed(tape: Tape, function: Any, args: Any, kwargs: Any, result: Any) -> Any:
    """The result of a call, unless it may hold numbers read from an active value's text."""
    if tape.printed and (any(function is f for f in _RUNS_TEXT) or _holds_numbers(result)):
        given = (*args, *kwargs.values())
        if tape.encoder and any(isinstance(arg, _BYTES) for arg in given):
            raise tape.encoder()
        check_source(dotted_name(function), given)
        if tape.spelt and any(map(_is_float_array, held_by([result]))):
            arrays = (x for x in held_by(given) if isinstance(x, np.ndarray) and x.dtype == object)
            texts = (item for array in arrays for item in array.flat if type(item) is str)
            check_source(dotted_name(function), [*filter(tape.spelt.__contains__, texts)])
    elif tape.printed and type(result) is int:  # a float may be spelt so, if it is a whole one
        count_edges(TIE, any(type(arg) is str and str(result) in arg for arg in args))
    return result


def _is_float_array(item: Any) -> bool:
    return isinstance(item, np.ndarray) and trees.is_float_leaf(item)


def check_source(reader: str, source: Any) -> None:
    if _may_spell_numbers(source, caller(sys._getframe(1)).f_code):
        raise UnsupportedError(
            f"{reader} reads a number from text, and a differentiated value was turned into text"
            " earlier in the call",
            "Pass the number itself, or parse the text beforehand or in ad.ignore_derivatives().",
        )


def spells_fraction(text: str) -> bool:
    """Whether `text` holds a number with a decimal point, and is not a literal of the caller's."""
    literals = caller(sys._getframe(1)).f_code.co_consts
    return bool(re.search(r"\d\.\d", text)) and not _is_literal(text, literals)


def _holds_numbers(result: Any) -> bool:
    if isinstance(result, numbers.Number) and not isinstance(result, numbers.Integral):
        return True
    if isinstance(result, np.lib.npyio.NpzFile):
        return True
    return any(
        trees.is_float_leaf(item) or (isinstance(item, np.ndarray) and item.dtype.names)
        for item in reachable([result])
    )


def _may_spell_numbers(value: Any, code: CodeType) -> bool:
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSUT":
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        return any(_may_spell_numbers(item, code) for item in value)
    if isinstance(value, (bytes, bytearray)):
        value = value.decode("latin-1")
    if isinstance(value, str):
        spelt = _NUMBER.search(value) and not _is_literal(value, code.co_consts)
        return bool(spelt) or os.path.isfile(value)
    return hasattr(type(value), "read") or isinstance(value, os.PathLike)


def _is_literal(text: str, constants: tuple[Any, ...]) -> bool:
    return any(
        _is_literal(text, constant) if type(constant) is tuple else constant is text
        for constant in constants
    )
