"""What a whole Jacobian or Hessian differentiates, where a kernel would call the library."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler import stop_gradient

from ..helpers import require, traced_form
from .in_loops import filtered

_LONGEST_FILTER = 64  # with more taps, the library's own pass for each column is faster


def by_newton(solve: Callable[..., Any], order: int, a: Any, b: Any) -> Any:
    """The library's solution. Each step leaves its value as it is, and gains one order."""
    if np.ndim(b) != np.ndim(a) and (np.ndim(a), np.ndim(b)) != (2, 1):
        return NotImplemented
    a, b = np.asarray(a), np.asarray(b)
    x, inverse = solve(stop_gradient(a), stop_gradient(b)), np.linalg.inv(stop_gradient(a))
    for _ in range(order):
        step = inverse @ (b - a @ x)
        x = x - (stop_gradient(step) - step)
    return x


@traced_form(np.linalg.solve)
def _(order: int, a: Any, b: Any) -> Any:
    return by_newton(np.linalg.solve, order, a, b)


def _filter(a: Any, v: Any, mode: Any) -> Any:
    if np.iscomplexobj(a) or np.iscomplexobj(v) or mode not in ("full", "same", "valid"):
        return NotImplemented
    require(len(v) <= _LONGEST_FILTER)
    return filtered(a, v, mode)


@traced_form(np.convolve)
def _(order: int, a: Any, v: Any, mode: Any = "full") -> Any:
    return _filter(np.asarray(a), np.asarray(v)[::-1], mode)


@traced_form(np.correlate)
def _(order: int, a: Any, v: Any, mode: Any = "valid") -> Any:
    return _filter(np.asarray(a), np.asarray(v), mode)
