"""Python's built-in conversions between numbers, and the methods of numbers."""

from typing import Any

import numpy as np

from adcompiler import composition_rule, elementwise_rule, nondifferentiable, pullback_rule

from .helpers import once, other_forms, typed_form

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
