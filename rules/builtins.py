"""Python's built-in conversions between numbers, and the methods of numbers."""

from typing import Any

import numpy as np

from adcompiler import composition_rule, elementwise_rule, nondifferentiable, pullback_rule

from .helpers import once, other_forms, require, typed_form

elementwise_rule(float, lambda y, x: 1)
elementwise_rule(float.conjugate, lambda y, x: 1)
elementwise_rule(complex, lambda y, real, imag: 1, lambda y, real, imag: 1j)
nondifferentiable(int, round, float.is_integer)


@other_forms(complex)
def _(real: Any = 0.0, imag: Any = 0.0) -> Any:
    return complex(real, imag)


@pullback_rule(complex.conjugate)
def _(z: Any, /) -> Any:
    return z.conjugate(), lambda dy: (np.conj(dy),)


@composition_rule(divmod, np.divmod)
def _(a: Any, b: Any, /) -> Any:
    return np.floor_divide(a, b), np.remainder(a, b)


@typed_form(print)
def _(*args: Any, **options: Any) -> None:
    once(None, print, *args, **options)


def is_less(a: Any, b: Any) -> Any:
    """`a < b`, for numbers and for tuples of them."""
    if not isinstance(a, tuple):
        require(a == a and b == b)
        return bool(a < b)
    if not (a and b):
        return len(a) < len(b)
    return is_less(a[1:], b[1:]) if a[0] == b[0] else is_less(a[0], b[0])


@typed_form(sorted)
def _(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    """Only numbers that a double holds exactly are ranked here, and none is NaN."""
    items = list(iterable)
    keys = items if key is None else [key(item) for item in items]
    ranks = np.array(keys)
    if ranks.dtype not in (np.float64, np.int64):
        return NotImplemented
    if ranks.ndim != 1 and not (ranks.ndim == 2 and isinstance(keys[0], tuple)):
        return NotImplemented
    require((abs(ranks * 1.0) < 2**53).all())
    return [items[i] for i in _order(ranks, reverse)]


def _order(ranks: Any, reverse: bool) -> Any:
    """Rows are ranked as tuples are."""
    ranks = -ranks if reverse else ranks
    if ranks.ndim == 1:
        return np.argsort(ranks, stable=True)
    order = np.arange(len(ranks))
    for column in range(ranks.shape[1] - 1, -1, -1):
        order = order[np.argsort(ranks[order, column], stable=True)]
    return order


@typed_form(filter)
def _(function: Any, iterable: Any, /) -> Any:
    return (item for item in iterable if (item if function is None else function(item)))
