"""Finds in this process what a kernel calls."""

from __future__ import annotations

import ctypes
import functools
import importlib
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adcompiler.loops.instructions import Symbol
from adcompiler.runtime.speculation import Abandoned, require

_PYTHON_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (bool, int, float, complex)}
_FORMATS = {"f": "d", "c": "dd"}


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's C interface."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("ntypes", ctypes.c_int),
    )


def addresses(symbol: Symbol) -> tuple[int, int]:
    """A function, and the data that it is to be given. Raises Abandoned if there is none."""
    if symbol.kind == "ufunc":
        return _loop(_named(symbol), [np.dtype(name) for name in symbol.types])
    library = ctypes.pythonapi if symbol.kind == "api" else _c_library(symbol.module)
    require(function := getattr(library, symbol.name, None))
    return ctypes.cast(function, ctypes.c_void_p).value or 0, 0  # type: ignore[arg-type]


@functools.cache
def _c_library(module: str) -> ctypes.CDLL:
    if module:
        return ctypes.CDLL(importlib.import_module(module).__file__)
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


def _named(symbol: Symbol) -> Any:
    return functools.reduce(getattr, symbol.name.split("."), importlib.import_module(symbol.module))


def _loop(function: np.ufunc, dtypes: Sequence[np.dtype[Any]]) -> tuple[int, int]:
    """Such a loop does not need the GIL."""
    ufunc = _Ufunc.from_address(id(function))
    require((ufunc.nin, ufunc.nout, ufunc.ntypes) == (function.nin, 1, function.ntypes))
    for position, codes in enumerate(function.types):
        if [*map(np.dtype, codes.replace("->", ""))] == dtypes and ufunc.functions[position]:
            return ufunc.functions[position], (ufunc.data and ufunc.data[position]) or 0
    raise Abandoned


def number_format(dtype: np.dtype[Any]) -> str:
    """How a number lies in the words that a kernel takes and gives, in the terms of `struct`."""
    return _FORMATS.get(dtype.kind, "q")


def callback(symbol: Symbol) -> Callable[[Any], None]:
    """What calls a Python function on the numbers in a run's exchange, where its result goes."""
    function = _named(symbol)
    *given, result = [_PYTHON_TYPES.get(name) or np.dtype(name).type for name in symbol.types]
    formats = [number_format(np.dtype(kind)) for kind in given]
    taken, returned = struct.Struct("=" + "".join(formats)), number_format(np.dtype(result))

    def call(run: Any) -> None:
        numbers = iter(taken.unpack_from(words := run.exchange))
        args = [
            kind(complex(next(numbers), next(numbers)) if form == "dd" else next(numbers))
            for kind, form in zip(given, formats, strict=True)
        ]
        try:
            found = function(*args)
            require(type(found) is result)
            struct.pack_into("=" + returned, words, 0, *(found.real, found.imag)[: len(returned)])
        except (ArithmeticError, ValueError, struct.error):
            raise Abandoned from None  # on NumPy it raises at the user's line, or has no limit

    return call
