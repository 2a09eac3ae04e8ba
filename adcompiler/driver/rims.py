"""Finds where a guard ends, and tells from the step there whether it stands in for a slope.

That needs no limit, so it serves where the function bends too fast for one to be taken.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

_THICKNESS = 1e-10  # of a rim, as a share of its distance
_SLACK = 0.3  # in the step that the slopes foretell
_NOTICED = 1e-3  # the least share by which a slope changes


def rim(
    held: Callable[[float], float], inside: float, outside: float
) -> tuple[float, float] | None:
    """Two close steps, at the first of which guards hold more values than at the second."""
    if not (most := held(inside)) > held(outside):
        return None
    while outside / inside > 1 + _THICKNESS:
        middle = inside * math.sqrt(outside / inside)
        inside, outside = (middle, outside) if held(middle) >= most else (inside, middle)
    return inside, outside


def changes(inner: np.ndarray, outer: np.ndarray) -> bool:
    return bool(np.any(np.abs(outer - inner) > _NOTICED * (np.abs(outer) + np.abs(inner))))


def meets_centre(step: np.ndarray, foretold: np.ndarray, noise: np.ndarray) -> bool:
    """Whether the branch outside, drawn straight back, has the guarded value at the centre.

    A floor, as in `max(norm, tiny)`, makes no step, and a pole makes one of the other sign.
    """
    return bool(np.any((np.abs(step) > noise) & (np.abs(step - foretold) < _SLACK * np.abs(step))))
