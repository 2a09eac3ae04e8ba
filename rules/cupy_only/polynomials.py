"""Products and fits of polynomials."""

import functools
from typing import Any

import cupy
import numpy as np

from adcompiler import composition_rule, nondifferentiable, stop_gradient

from ..numpy.operands import placed
from ..numpy.polynomials import fitted
from ..own import with_value


@composition_rule(cupy.polymul, writes=True)
def _(a1: Any, a2: Any, /) -> Any:
    y = cupy.polymul(*stop_gradient((a1, a2)))  # it waits, to drop leading zeros
    a1, a2 = np.atleast_1d(placed(a1, cupy), placed(a2, cupy))
    return with_value(y, np.convolve(a1, a2)[-len(y) :]) if a1.size and a2.size else y


@nondifferentiable
@functools.cache
def _weighs_in_place() -> bool:
    """Whether `polyfit` multiplies its `y` by `w`, as that of CuPy 14.2 does."""
    y = cupy.ones(2)
    cupy.polyfit(cupy.arange(2.0), y, 0, w=2 * y)
    return bool(y[0] != 1)


def _in_double(a: Any) -> Any:
    return a.astype(complex if np.iscomplexobj(a) else float, copy=False)


@composition_rule(cupy.polyfit, writes=True)
def _(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    plain = cupy.polyfit(*stop_gradient((x, y.copy(), deg, rcond, full, w, cov)))
    y = _in_double(y)
    followed = fitted(_in_double(x), y, deg, rcond, full, w, cov)
    if w is not None and _weighs_in_place():
        y *= w if y.ndim == 1 else w[:, None]
    if not isinstance(plain, tuple):
        return with_value(plain, followed)
    return tuple([with_value(*pair) for pair in zip(plain, followed, strict=True)])
