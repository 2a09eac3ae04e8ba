"""Slopes by finite differences, with estimates of their own error. `check` judges by them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

_RUNGS = 10  # steps that are tried, each an eighth of the one before


class Estimate(NamedTuple):
    slope: float
    error: float


def first_step(eps: float) -> float:
    """About the step that balances rounding against the error of a fourth-order formula."""
    return eps**0.2 / 2


def estimates(
    values_at: Callable[[float], Any], weights: Any, eps: float, step: float | None
) -> Iterator[Estimate]:
    """The slope of `weights @ values_at(t)` at zero, from ever smaller steps or from just `step`.

    No one step suits every function, since its scale is unknown. A step that leaves the function's
    domain, so that it raises or is not finite, gives no estimate.
    """
    steps = [first_step(eps) / 8**k for k in range(_RUNGS)] if step is None else [step]
    for h in steps:
        try:
            pairs = [(values_at(t), values_at(-t), t) for t in (h, h / 2, h / 4)]
        except (ArithmeticError, ValueError, AssertionError):
            continue
        coarse, middle, fine = (weights @ (up - down) / (2 * t) for up, down, t in pairs)
        up, down, t = pairs[-1]
        rounding = eps * np.linalg.norm(weights * np.where(up != down, up, 0)) / t
        slope, rougher = (4 * fine - middle) / 3, (4 * middle - coarse) / 3
        if np.isfinite(slope + rougher + rounding):
            yield Estimate(float(slope), float(abs(slope - rougher) + rounding))
