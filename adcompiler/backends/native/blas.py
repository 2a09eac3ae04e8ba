"""Finds the C loops of NumPy's ufuncs. Through that of `np.matmul`, kernels reach its BLAS."""

from __future__ import annotations

import ctypes

import numpy as np


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's C interface."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("ntypes", ctypes.c_int),
    )


def loop_of(function: np.ufunc, code: str) -> int:
    """The address of a binary ufunc's loop for the dtype `code`. It does not need the GIL."""
    ufunc = _Ufunc.from_address(id(function))
    if (ufunc.nin, ufunc.nout, ufunc.ntypes) != (2, 1, function.ntypes):
        raise RuntimeError("this version of NumPy lays its ufuncs out in an unknown way")
    return int(ufunc.functions[function.types.index(f"{code}{code}->{code}")])
