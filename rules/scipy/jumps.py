"""Finds where a callback jumps at a place that depends on differentiated values.

Such a jump adds a term to the derivative of an integral, which the callback's own slope lacks.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adcompiler.runtime.device import is_device, to_device, to_host

_NUDGE = 1e-7  # relative; far more than the width to which a jump is narrowed down
_HALVINGS = 40
_SMALLEST = 1e-6  # of a jump, relative to the function's size


def moving_jump(converted: Any, leaves: list[Any], times: Any, states: Any = None) -> Any:
    """A time at which `converted(leaves, t[, state])` has such a jump, or None.

    The states at `times` are joined by straight lines.
    """
    points = np.asarray(times)[:, None] if states is None else np.column_stack([times, states])

    def along(given: list[Any]) -> Callable[[Any], Any]:
        function = converted.bind(given)
        if states is None:
            return lambda point: np.array(function(float(point[0]))).ravel()
        return lambda point: np.array(function(float(point[0].real), point[1:].copy())).ravel()

    rng, f = np.random.default_rng(0), along(leaves)
    nudges = [_nudge(rng, np.abs(to_host(leaf))) for leaf in leaves]
    nudges = [to_device(d) if is_device(x) else d for d, x in zip(nudges, leaves, strict=True)]
    shift = np.r_[0, _nudge(rng, np.abs(points[:, 1:]).max(axis=0))]
    for point, jump in _jumps(f, points):
        sides = []
        for sign in (1, -1):
            moved = [leaf + sign * nudge for leaf, nudge in zip(leaves, nudges, strict=True)]
            sides.append(_defined(along(moved), point + sign * shift))
        # Across a jump the second difference is as large as the first, and as the jump itself.
        bend, rise = np.abs(sides[0] + sides[1] - 2 * f(point)), np.abs(sides[0] - sides[1])
        if np.any((jump > 0) & (bend > 0.5 * jump) & (bend > 0.1 * rise)):
            return point[0].real
    return None


def _nudge(rng: np.random.Generator, size: Any) -> Any:
    return _NUDGE * np.where(size > 0, size, 1) * rng.uniform(1, 2, np.shape(size))


def _defined(f: Callable[[Any], Any], point: Any) -> Any:
    """The solver did not ask for this point, which may lie outside the function's domain."""
    try:
        return f(point) + 0.0
    except (ArithmeticError, ValueError):
        return np.nan


def _jumps(f: Callable[[Any], Any], points: Any) -> Iterator[tuple[Any, Any]]:
    """A point beside each jump, and the size of the jump in each component."""
    # Five points on each line give its second difference, and those of its halves.
    steps = np.diff(points, axis=0)[:, None] * np.arange(4)[:, None] / 4
    fine = np.concatenate([(points[:-1, None] + steps).reshape(-1, points.shape[1]), points[-1:]])
    first = f(points[0])
    values = np.empty((len(fine), len(first)), np.result_type(first, points))
    for k, point in enumerate(fine):
        values[k] = _defined(f, point)
    floor = _SMALLEST * np.max(np.abs(values), 0, initial=1e-300, where=np.isfinite(values))
    scales = np.abs(_bend(values[::2])) + floor
    halves = np.nan_to_num(np.abs(_bend(values)) / np.repeat(scales, 2, axis=0)).max(axis=1)
    for half in np.flatnonzero(halves > _least_share(1)):
        at = slice(2 * half, 2 * half + 3)
        if found := _narrowed(f, fine[at], values[at], scales[half // 2]):
            yield found[0], np.where(found[1] > floor, found[1], 0)


def _bend(values: Any) -> Any:
    return values[:-2:2] - 2 * values[1::2] + values[2::2]


def _least_share(halvings: int) -> float:
    """Halving leaves 1/4 of a smooth second difference, 1/2 of a kink's and all of a jump's."""
    return max(0.35**halvings, 0.02)


def _narrowed(f: Callable[[Any], Any], points: Any, values: Any, scale: Any) -> Any:
    for halvings in range(2, _HALVINGS):
        between = (points[:-1] + points[1:]) / 2
        found = [np.broadcast_to(_defined(f, point), scale.shape) for point in between]
        points = np.array([points[0], between[0], points[1], between[1], points[2]])
        values = np.array([values[0], found[0], values[1], found[1], values[2]])
        shares = np.nan_to_num(np.abs(_bend(values)) / scale).max(axis=1)
        if shares.max() <= _least_share(halvings):
            return None
        at = slice(2 * shares.argmax(), 2 * shares.argmax() + 3)
        points, values = points[at], values[at]
    return points[1], np.abs(values[2] - values[0])
