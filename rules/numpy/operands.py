"""Operands that may be numbers or lists, beside arrays of either library."""

from typing import Any

import numpy as np

from ..helpers import holds_device, is_device, to_device


def placed(value: Any, xp: Any) -> Any:
    """`value` as the functions of `xp` take it: CuPy's want arrays. A number needs no transfer."""
    if xp is np or is_device(value):
        return value
    return to_device(value) if np.isscalar(value) else xp.asarray(value)


def shape_of(value: Any) -> Any:
    """`np.shape`, which does not take lists of CuPy's arrays."""
    if holds_device(value) and not is_device(value):
        return (len(value), *shape_of(value[0]))
    return np.shape(value)
