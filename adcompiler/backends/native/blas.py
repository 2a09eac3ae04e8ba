"""Finds the C loop of `np.matmul`, through which kernels reach the BLAS that NumPy itself uses."""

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


def product_loop(code: str) -> int:
    """The address of the loop for the dtype with this character. It does not need the GIL."""
    ufunc = _Ufunc.from_address(id(np.matmul))
    if (ufunc.nin, ufunc.nout, ufunc.ntypes) != (2, 1, np.matmul.ntypes):
        raise RuntimeError("this version of NumPy lays its ufuncs out in an unknown way")
    return int(ufunc.functions[np.matmul.types.index(f"{code}{code}->{code}")])
