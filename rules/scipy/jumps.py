"""Finds where a callback jumps at a place that depends on differentiated values.

Such a jump adds a term to the derivative of an integral, which the callback's own slope lacks.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .courses import Course, components, defined, nudge_of
from .switching import switching_jump

# For so many halvings, a place looks like a jump: if the derivative's steps could skip it, if it is
# lost between the solver's own calls, and if it is one.
_SHARP, _STEEP, _HALVINGS = 4, 7, 40
_SMALLEST = 1e-6  # of a jump that is found by values alone, relative to the function's size


class Sharp(NamedTuple):
    point: Any  # the time, and any state
    jump: Any  # its size in each component
    halvings: int
    length: float  # of the line that it lies on

    @property
    def time(self) -> float:
        return float(self.point[0].real)

    @property
    def is_steep(self) -> bool:
        return self.halvings >= _STEEP


def moving_jump(fine: Course, coarse: Course, sharp: list[Sharp]) -> float | None:
    """A time at which the callback has such a jump, or a step too steep for the solver; or None.

    `fine` has all the solver's calls. The `sharp` places of `coarse` include the jumps that a
    user's rule hides.
    """
    if (time := switching_jump(fine)) is not None:
        return time
    for place in (place for place in sharp if place.is_steep):
        if (_moves if place.halvings == _HALVINGS else _is_steep)(coarse, place):
            return place.time
    return None


def _along(function: Any) -> Callable[[Any], Any]:
    def f(point: Any) -> Any:
        state = [point[1:].copy()] if len(point) > 1 else []
        return np.array(function(float(point[0].real), *state)).ravel()

    return f


def _moves(course: Course, place: Sharp) -> bool:
    rng, sides = np.random.default_rng(0), []
    nudges = [nudge_of(rng, leaf) for leaf in course.leaves]
    shift = np.r_[0, [] if course.states is None else nudge_of(rng, abs(course.states).max(axis=0))]
    for sign in (1, -1):
        moved = [leaf + sign * nudge for leaf, nudge in zip(course.leaves, nudges, strict=True)]
        sides.append(defined(_along(course.converted.bind(moved)), place.point + sign * shift))
    # Across a jump the second difference is as large as the first, and as the jump itself.
    bend = np.abs(sides[0] + sides[1] - 2 * _along(course.function)(place.point))
    rise = np.abs(sides[0] - sides[1])
    return bool(np.any((place.jump > 0) & (bend > 0.5 * place.jump) & (bend > 0.1 * rise)))


def _is_steep(course: Course, place: Sharp) -> bool:
    """Whether a smooth step moves, and has all its slope in a small part of the solver's step."""
    t, far, width = place.time, place.length / 2, place.length / 2**place.halvings
    values = (course.value(t + d) for d in (-far, -8 * width, 8 * width, far))
    far_left, low, high, far_right = np.broadcast_arrays(*values)
    is_step = np.abs(high - low) > np.abs(low - far_left) + np.abs(far_right - high)
    for weights, _ in components(np.where(is_step, high - low, 0)):
        peak, before, after = (course.slopes(t + d, weights) for d in (0, -far, far))
        if course.matters(t, weights, np.where(peak > 8 * (before + after), peak * width, 0)):
            return True
    return False


def sharp_places(course: Course, sampled: Callable[[Any], Any] | None = None) -> list[Sharp]:
    """Where the values have a jump, a kink or a steep step.

    `sampled` is a faster way to the values at many points, which may give None.
    """
    f, points = _along(course.function), course.times[:, None]
    points = points if course.states is None else np.column_stack([points, course.states])
    # Five points on each line give its second difference, and those of its halves.
    steps = np.diff(points, axis=0)[:, None] * np.arange(4)[:, None] / 4
    fine = np.concatenate([(points[:-1, None] + steps).reshape(-1, points.shape[1]), points[-1:]])
    if (values := sampled(fine) if sampled else None) is None:
        first = f(points[0])
        values = np.empty((len(fine), len(first)), np.result_type(first, points))
        for k, point in enumerate(fine):
            values[k] = defined(f, point)
    floor = _SMALLEST * np.max(np.abs(values), 0, initial=1e-300, where=np.isfinite(values))
    scales = np.abs(_bend(values[::2])) + floor
    halves = np.nan_to_num(np.abs(_bend(values)) / np.repeat(scales, 2, axis=0)).max(axis=1)
    found, lengths = [], np.diff(course.times)
    for half in np.flatnonzero(halves > _least_share(1)):
        at = slice(2 * half, 2 * half + 3)
        point, jump, halvings = _narrowed(f, fine[at], values[at], scales[half // 2])
        if halvings >= _SHARP:
            found.append(
                Sharp(point, np.where(jump > floor, jump, 0), halvings, lengths[half // 2])
            )
    return found


def _bend(values: Any) -> Any:
    return values[:-2:2] - 2 * values[1::2] + values[2::2]


def _least_share(halvings: int) -> float:
    """Halving leaves 1/4 of a smooth second difference, 1/2 of a kink's and all of a jump's."""
    return max(0.35**halvings, 0.02)


def _narrowed(f: Callable[[Any], Any], points: Any, values: Any, scale: Any) -> Any:
    for halvings in range(2, _HALVINGS):
        between = (points[:-1] + points[1:]) / 2
        found = [np.broadcast_to(defined(f, point), scale.shape) for point in between]
        points = np.array([points[0], between[0], points[1], between[1], points[2]])
        values = np.array([values[0], found[0], values[1], found[1], values[2]])
        shares = np.nan_to_num(np.abs(_bend(values)) / scale).max(axis=1)
        if shares.max() <= _least_share(halvings):
            return points[2], 0, halvings
        at = slice(2 * shares.argmax(), 2 * shares.argmax() + 3)
        points, values = points[at], values[at]
    return points[1], np.abs(values[2] - values[0]), _HALVINGS
