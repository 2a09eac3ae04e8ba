"""Takes addresses on the mock device and returns NumPy views of the memory there."""

import ctypes

import numpy as np

# By cudaDataType.
DTYPES = {0: np.dtype("f"), 1: np.dtype("d"), 2: np.dtype("e"), 4: np.dtype("F"), 5: np.dtype("D")}


def vector(at, dtype, size=1):
    return np.frombuffer(
        (ctypes.c_char * (size * np.dtype(dtype).itemsize)).from_address(at), dtype
    )


def matrix(at, dtype, rows, columns, leading):
    """A matrix stored by columns."""
    if leading < rows:
        raise ValueError(f"A leading dimension of {leading} is too small for {rows} rows.")
    return vector(at, dtype, leading * columns).reshape(columns, leading).T[:rows]


def pointers(at, size):
    return vector(at, np.intp, size).tolist()


def array(x):
    """The memory of a CuPy array."""
    return np.lib.stride_tricks.as_strided(vector(x.data.ptr, x.dtype), x.shape, x.strides)
