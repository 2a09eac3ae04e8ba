"""Functions that Numba compiles, which are differentiated from their Python source."""

import functools
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.dufunc import DUFunc

from .helpers import compiled_from, typed_form


def _python(function: Any) -> Any:
    """Compiled code draws from a generator of its own, which the source would not."""
    return None if "random" in function.__code__.co_names else function


def on_each_element(kernel: Any, /, *operands: Any, out: Any = None) -> Any:
    if len(operands) > kernel.__code__.co_argcount:
        return on_each_element(kernel, *operands[:-1], out=operands[-1])
    shape = np.broadcast_shapes(*[np.shape(operand) for operand in operands])
    rows = [np.ravel(np.broadcast_to(operand, shape)) for operand in operands]
    results = []
    for i in range(len(rows[0])):
        results.append(kernel(*[row[i] for row in rows]))
    if out is None:
        return np.reshape(np.array(results), shape)[()]
    out[...] = np.reshape(np.array(results), shape)
    return out


def _vectorised(compiled: Any) -> Any:
    kernel = _python(compiled._dispatcher.py_func)
    return kernel and functools.partial(on_each_element, kernel)


compiled_from(Dispatcher, lambda compiled: _python(compiled.py_func))
compiled_from(DUFunc, _vectorised)


@typed_form(numba.prange)
def _(*bounds: int) -> range:
    return range(*bounds)
