"""Finds the places at which a differentiated comparison changes side, and the callback jumps."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.optimize as optimize

from .courses import Course, components

_EPS = np.finfo(float).eps
_STRIDE, _FEWEST_LOOKS = 6, 32  # a look takes as long as about six pullbacks of typed code
# A place in the code that has had only kinks so often is examined ever more rarely.
_KINKS_BEFORE_THINNING = 32
_BESIDE = 64  # widths of a jump, over which the function changes less than it does at the jump
_CLOSE, _SHARE_OF_A_GUARD = 3e-4, 1e-3  # of the span; and of the terms of two jumps that close


def switching_jump(course: Course) -> float | None:
    """A time at which there is such a jump, which moves and matters; or None."""
    kinks = collections.Counter[Any]()
    for (start, before), (end, after) in _suspect_gaps(course):
        for key in filter(after.__contains__, before):
            if before[key].side.shape != after[key].side.shape:
                continue
            for index in np.flatnonzero(before[key].side != after[key].side).tolist():
                kinks[key[0]] += 1
                if kinks[key[0]] > _KINKS_BEFORE_THINNING and kinks[key[0]].bit_count() > 1:
                    continue
                flip = _Flip(course, key, index, {start: before[key], end: after[key]})
                if (place := flip.jump()) is not None:
                    return place
    return None


def _suspect_gaps(course: Course) -> Iterator[Any]:
    """Pairs of neighbouring times with their switches, but for runs in which nothing comes near."""
    times = course.times.tolist()
    stride = min(_STRIDE, len(times) // _FEWEST_LOOKS or 1)
    earlier = before = course.switches(times[0])
    if course.watcher.is_straight:
        return
    for first, last in itertools.pairwise([*range(0, len(times) - 1, stride), len(times) - 1]):
        after = course.switches(times[last])
        if before.keys() != after.keys() or any(
            _may_flip(earlier.get(key, switch), switch, after[key])
            for key, switch in before.items()
        ):
            inner = [course.switches(t) for t in times[first + 1 : last]]
            looks = zip(times[first : last + 1], [before, *inner, after], strict=True)
            yield from itertools.pairwise(looks)
        earlier, before = before, after


def _may_flip(earlier: Any, before: Any, after: Any) -> bool:
    """Whether the side changes, or the level moves fast enough to reach zero and come back."""
    if not np.array_equal(before.side, after.side):
        return True
    if not earlier.level.shape == before.level.shape == after.level.shape:
        return True
    pace = np.maximum(abs(after.level - before.level), abs(before.level - earlier.level))
    return bool(np.any(abs(before.level) + abs(after.level) < 2 * pace))


class _Flip:
    """One element of one switch, which is on different sides at the two times in `known`."""

    def __init__(self, course: Course, key: Any, index: int, known: dict[float, Any]) -> None:
        self.course, self.key, self.index, self.known = course, key, index, known
        (self.start, self.first), (self.end, last) = known.items()
        self.left, self.right = self.start, self.end
        self.is_aligned = self.first.level.shape == self.first.side.shape
        size = self.first.level.size
        self.weights = np.random.default_rng(0).normal(size=size)
        if self.is_aligned:
            self.weights = np.eye(1, size, index)[0]
        self.levels = self._level(self.first), self._level(last)
        is_rising = self.levels[1] > self.levels[0]
        self.edge = np.floor(self.levels[0]) + is_rising if self.first.is_whole else 0.0

    def _level(self, switch: Any) -> float:
        if switch.level.shape != self.first.level.shape:
            return np.nan
        level = switch.level.ravel()
        return level[self.index] if self.is_aligned else self.weights @ level

    def _distance(self, t: float) -> float:
        """From the edge: positive on the first side, and negative on any other."""
        switch = self.known.get(t) or self.course.switches(t).get(self.key)
        if switch is None or switch.side.shape != self.first.side.shape:
            self.right = min(self.right, t)
            return -1.0
        size = abs(self._level(switch) - self.edge) if self.is_aligned else 1.0
        size = max(size, 1e-300) if np.isfinite(size) else 1.0
        if switch.side.flat[self.index] == self.first.side.flat[self.index]:
            self.left = max(self.left, t)
            return size
        self.right = min(self.right, t)
        return -size

    def jump(self) -> float | None:
        """Where the flip is, if the callback jumps there."""
        course, width = self.course, 8 * _EPS * max(abs(self.start), abs(self.end))
        optimize.brentq(self._distance, self.start, self.end, xtol=width, maxiter=200, disp=False)
        # The margin passes over a side that only one point is on.
        left, right = self.left - width, self.right + width
        reach = _BESIDE * (right - left)
        times = left - reach, left, right, right + reach
        far_left, low, high, far_right = np.broadcast_arrays(*map(course.value, times))
        beside = np.abs(low - far_left) + np.abs(far_right - high)
        speeds = None
        for weights, size in components(np.where(abs(high - low) > 2 * beside, high - low, 0)):
            if course.is_rounding(left, weights, size) or course.is_rounding(right, weights, size):
                continue
            speeds = self._speeds(reach) if speeds is None else speeds
            share = _SHARE_OF_A_GUARD if self._is_undone(weights, size) else 1
            if course.matters(left, weights, share * size * speeds):
                return left
        return None

    def _is_undone(self, weights: Any, size: float) -> bool:
        """Whether a second jump close by takes it back, as around a removable singularity."""
        radius = _CLOSE * (self.course.times[-1] - self.course.times[0])
        values = [self.course.value(self.left + k * radius) for k in (-2, -1, 1, 2)]
        rest = np.dot(
            [1, -2, 2, -1], np.broadcast_arrays(weights, *values)[1:]
        )  # no line or parabola
        return bool(abs(np.vdot(weights, rest)) < size / 4)

    def _speeds(self, least: float) -> Any:
        """How fast the place moves with each input. A move of `least` in all is no move."""
        course = self.course
        shape = course.switches(self.left)[self.key].level.shape
        slopes = course.watcher.slopes(self.key, np.resize(self.weights, shape))
        rate = abs(self.levels[1] - self.levels[0]) / (self.end - self.start)
        speeds = np.nan_to_num(np.abs(course.layout.joined(slopes)) / rate, nan=0.0)
        sizes = np.abs(course.layout.joined([*course.arguments(self.left)[1:], *course.leaves]))
        return np.where(speeds * np.maximum(sizes, 1) > least, speeds, 0)
