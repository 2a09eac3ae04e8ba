"""Partial derivatives that Python's operators, `math`, `cmath` and NumPy have in common.

Each is a plain expression, so that it serves for arrays and compiles for scalars.
"""

from typing import Any

import numpy as np

from .helpers import Quotient, chain, is_device, is_hasty, pick


def ratio(part: Any, length: Any) -> Any:
    """`part / length` for a part of a vector of that length, with 0 / 0 taken as 0."""
    return part / (length + (length == 0))


def in_double(x: Any) -> Any:
    """For a formula that needs more digits, or more range, than its operands have."""
    return np.multiply(x, np.float64(1))


def divide_numerator(y: Any, a: Any, b: Any) -> Quotient:
    return Quotient(1, b)


def divide_denominator(y: Any, a: Any, b: Any) -> Quotient:
    return Quotient(-y, b)


def power_base(y: Any, a: Any, b: Any) -> Quotient:
    """`b * a**(b - 1)`. Only for a negative `b` is that power further out of range than `y`."""
    if is_hasty(b) and not np.iscomplexobj(y):
        return Quotient(_by_the_power(y, a, b), 1)
    may_wrap = isinstance(b, (np.ndarray, np.integer)) or is_device(b)
    one = 1.0 if may_wrap else 1
    rises = b.real >= 0
    return Quotient(chain(b, a ** (b * one - rises)), pick(rises, 1, a))


def _by_the_power(y: Any, a: Any, b: Any) -> Any:
    """`b * y / a`, which spares a second power. It is NaN where a step has lost its digits."""
    quotient = y / a
    is_ordinary = (y * 1e-17 != 0) & (quotient * 1e-17 != 0) & (abs(quotient) < np.inf)
    return b * np.where(is_ordinary, quotient, np.where((a == 0) & (b > 1), y, y * np.nan))


def power_exponent(y: Any, a: Any, b: Any) -> Any:
    # NumPy takes the logarithm of a small integer type in half precision.
    return chain(y, np.log(_complex(a) if np.iscomplexobj(y) else a * 1.0))


def minus_quotient(y: Any, a: Any, b: Any) -> Any:
    """For a remainder `y`, the multiple of `b` that was added to `a`."""
    return np.rint((y - a) / b)


def ldexp_slope(y: Any, x: Any, n: Any) -> Quotient:
    half = n // 2
    return Quotient(np.exp2(half * 1.0), np.exp2(half - n * 1.0))


def tanh_slope(y: Any, x: Any) -> Any:
    """`1 - y * y` is all rounding once `y` nears one."""
    if np.iscomplexobj(y):
        fall = np.exp(-2 * np.where(np.real(x) < 0, -x, x))
        return np.where(abs(np.real(x)) < 1, 1 - y * y, 4 * fall / (1 + fall) ** 2)
    # 1 / (1 + sinh(x)**2), through exp, which vectorises, and `y`, which has the digits near zero.
    growth = np.exp(x)
    return 4 / (4 + (y * (growth + 1 / growth)) ** 2)


def tan_slope(y: Any, x: Any) -> Any:
    return tanh_slope(1j * y, 1j * x) if np.iscomplexobj(y) else 1 + y * y


def arctan_slope(y: Any, x: Any) -> Any:
    return arctanh_slope(y, 1j * x) if np.iscomplexobj(y) else 1 / (1 + x * x)


def arctanh_slope(y: Any, x: Any) -> Quotient:
    return Quotient(1 / (1 - x), 1 + x)


# On a branch cut, the sign of a zero tells the side. Adding a number to it would lose that sign, so
# these only subtract.


def _complex(x: Any) -> Any:
    return x if np.iscomplexobj(x) else x + 0j


def arcsin_slope(y: Any, x: Any) -> Any:
    if not np.iscomplexobj(y):
        return 1 / np.sqrt((1 - x) * (1 + x))
    return 1 / (np.sqrt(-(_complex(x) - 1)) * np.sqrt(_complex(x) - (-1)))


def arccos_slope(y: Any, x: Any) -> Any:
    return -arcsin_slope(y, x)


def arccosh_slope(y: Any, x: Any) -> Any:
    x = _complex(x) if np.iscomplexobj(y) else x
    return 1 / (np.sqrt(x - 1) * np.sqrt(x - (-1)))


def arcsinh_slope(y: Any, x: Any) -> Any:
    if not np.iscomplexobj(y):
        return 1 / np.hypot(1.0, x)
    # `cosh(y)` cancels near the branch points, and the product under the root overflows far away.
    return 1 / np.where(abs(x) < 2, np.sqrt((x - 1j) * (x - (0 - 1j))), np.cosh(y))


def arctan2_opposite(y: Any, a: Any, b: Any) -> Quotient:
    """`b / (a**2 + b**2)`, without overflow, and 0 at the origin."""
    length = np.hypot(a * 1.0, b * 1.0)
    divisor = length + (length == 0)
    return Quotient(b / divisor, divisor)


def arctan2_adjacent(y: Any, a: Any, b: Any) -> Quotient:
    return arctan2_opposite(y, b, -1.0 * a)


def angle_slope(y: Any, z: Any) -> Quotient:
    return Quotient(-1j * (z != 0), z + (z == 0))


def copysign_slope(y: Any, a: Any, b: Any) -> Any:
    return np.sign(a) * np.sign(y)


def share_of_larger(a: Any, b: Any) -> Any:
    """The slope in `a` of the larger of `a` and `b`, which is NaN if either is."""
    return np.where(np.equal(a, b), 0.5, np.logical_not(np.less(a, b)))
