"""Functions that make an array from values."""

from typing import Any

import numpy as np

from adcompiler import nondifferentiable, pullback_rule

nondifferentiable(np.zeros, np.ones, np.empty, np.zeros_like, np.ones_like, np.empty_like)
nondifferentiable(np.shape, np.ndim, np.size)


@pullback_rule(np.array)
def _(object: Any, dtype: Any = None) -> Any:
    return np.array(object, dtype), lambda dy: (dy,)


@pullback_rule(np.asarray)
def _(a: Any, dtype: Any = None) -> Any:
    return np.asarray(a, dtype), lambda dy: (dy,)


@pullback_rule(np.ndarray.copy)
def _(a: Any, order: Any = "C") -> Any:
    return a.copy(order), lambda dy: (dy,)
