"""A stand-in for CuPy 14 that computes with NumPy, and refuses what CuPy refuses.

Where CuPy's result is undefined, this one's is unlike NumPy's, or an error.
"""

import numpy as _numpy

from cupy import _names, cuda
from cupy._array import ndarray
from cupy._elementwise import ElementwiseKernel
from cupy._indexing import flatiter
from cupy._memory import totals as _counts
from cupy._ufuncs import matmul, ufunc

__version__ = "14.2.0"

_names.define(globals())
_names.define_methods(ndarray)

from cupy import fft, lib, linalg, random


def size(a, axis=None):
    return a.size if axis is None else a.shape[axis]


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(order=order, out=out) if isinstance(a, ndarray) else _numpy.asarray(a, order=order)


def get_array_module(*args):
    import cupy

    return cupy if [a for a in args if isinstance(a, ndarray)] else _numpy


def is_available():
    return True
