"""The derivative at repeated eigenvalues, as its limit where the rules move them apart.

It exists if the value is continuous, and two unrelated ways to split them lead to one limit.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from adcompiler.driver import side_limits
from adcompiler.driver.probes import WINDOW, Sample, outcome_of
from adcompiler.driver.side_limits import Limit
from adcompiler.driver.tape_calls import at_run_time
from adcompiler.runtime.repeats import Doubts, Split, split_in_force

# Powers of the precision. The second step is for higher derivatives, in which rounding is divided
# by a power of the gap, and the last for a function whose own scale is small.
_STEPS = (0.3, 0.22, 0.42)
_GOOD, _TOLERABLE = 0.5, 0.36
_DOUBT = 10

# A rule that asks is not inlined, since typed code would decompose the matrix as it was given.
at_run_time(split_in_force)(lambda tape: split_in_force())


def settled(
    doubts: Doubts, ran: Sample, take: Callable[[Split], Sample], eps: float, reach: float
) -> np.ndarray | None:
    """The derivative, or None if the one that `ran` stands.

    Rounding is that of a derivative of the size of the value over `reach`.
    """
    least, found = eps**_TOLERABLE, None
    for step in (eps**power for power in _STEPS):
        first = _side(ran.value, take, Split(step, 0), eps)
        second = first and _side(ran.value, take, Split(step, 1), eps)
        if not (first and second):
            continue
        error = _largest(first.error + second.error) / 2
        size = max(_largest(first.value), _largest(first.change) / step / 100)
        noise = _DOUBT * eps / step * (size + _DOUBT * _largest(ran.value) / reach)
        if (share := error / size if error > noise else 0) > least:
            continue
        slack, limit = max(2 * _DOUBT * error, noise), (first.value + second.value) / 2
        if _largest(first.value - second.value) > slack:
            found = None  # a kink
            break
        if not doubts.refusal and np.all(np.abs(limit - ran.slope) <= slack):
            return None
        least, found = share, limit
        if least <= eps**_GOOD:
            break
    if found is None and doubts.refusal:
        raise doubts.refusal.error()
    return found


def _largest(vector: np.ndarray) -> float:
    return float(np.max(np.abs(vector), initial=0, where=~np.isnan(vector)))


def _side(
    value: np.ndarray, take: Callable[[Split], Sample], split: Split, eps: float
) -> Limit | None:
    """None unless the values beside the point tend to the one at it."""
    window = []
    for times in WINDOW:
        found = outcome_of(take, split._replace(step=times * split.step))
        if isinstance(found, Exception) or found.value.shape != value.shape:
            return None
        if not np.isfinite(found.slope).all():
            return None
        window.append(found)
    values, slopes = (side_limits.extrapolated(part, eps) for part in zip(*window, strict=True))
    return slopes if side_limits.is_continuous(values, value, eps) else None
