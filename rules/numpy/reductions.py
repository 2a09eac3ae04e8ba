"""Sums, means, extremes and their like, over all axes or some."""

from typing import Any

import numpy as np

from adcompiler import pullback_rule


def spread(dy: Any, shape: Any, axis: Any, keepdims: bool) -> Any:
    """A reduction's cotangent, repeated along the axes that were reduced."""
    return np.broadcast_to(dy if axis is None or keepdims else np.expand_dims(dy, axis), shape)


@pullback_rule(np.sum, np.ndarray.sum)
def _(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    y = np.sum(a, axis, dtype, keepdims=keepdims)
    return y, lambda dy: (spread(dy, np.shape(a), axis, keepdims),)
