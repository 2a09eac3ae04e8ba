"""Partial derivatives that Python's operators, `math`, `cmath` and NumPy have in common.

Each is a plain expression, so that it serves for arrays and compiles for scalars.
"""

from typing import Any

import numpy as np

from adcompiler.runtime.device import is_device
from adcompiler.runtime.support import chain


def ratio(part: Any, length: Any) -> Any:
    """`part / length` for a part of a vector of that length, with 0 / 0 taken as 0."""
    return part / (length + (length == 0))


def power_base(y: Any, a: Any, b: Any) -> Any:
    may_wrap = isinstance(b, (np.ndarray, np.integer)) or is_device(b)
    one = 1.0 if may_wrap else 1
    return chain(b, a ** (b - one))


def power_exponent(y: Any, a: Any, b: Any) -> Any:
    # NumPy takes the logarithm of a small integer type in half precision.
    return chain(y, np.log(a + 0j if np.iscomplexobj(y) else a * 1.0))


def minus_quotient(y: Any, a: Any, b: Any) -> Any:
    """For a remainder `y`, the multiple of `b` that was added to `a`."""
    return np.rint((y - a) / b)


def arcsin_slope(y: Any, x: Any) -> Any:
    return 1 / (np.sqrt(1 - x) * np.sqrt(1 + x))


def arccosh_slope(y: Any, x: Any) -> Any:
    return 1 / (np.sqrt(x - 1) * np.sqrt(x + 1))


def over_squared_length(a: Any, b: Any) -> Any:
    """`a / (a**2 + b**2)`, without overflow, and 0 at the origin."""
    length = np.hypot(a * 1.0, b * 1.0)
    return ratio(ratio(a, length), length)


def angle_slope(y: Any, z: Any) -> Any:
    return -1j * (z != 0) / (z + (z == 0))


def copysign_slope(y: Any, a: Any, b: Any) -> Any:
    return np.sign(a) * np.sign(y)


def share_of_larger(a: Any, b: Any) -> Any:
    """The slope in `a` of the larger of `a` and `b`, which is NaN if either is."""
    return np.where(np.equal(a, b), 0.5, np.logical_not(np.less(a, b)))
