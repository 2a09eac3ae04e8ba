"""The gradient of a smooth initial value problem, from Runge-Kutta steps in machine code.

The steps lie where the solver's own calls did, and are halved until the gradient settles. That is
many times faster than an adjoint that steps in Python, which takes over wherever this is unsure.
"""

import functools
import math
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate as integrate

from ..helpers import Watcher
from .courses import NEGLIGIBLE, Course
from .jumps import sharp_places
from .pulses import quiet_pulses


class _Method(NamedTuple):
    """The last row of the `weights` gives the step. One step spans so many of the fifth order's."""

    weights: Any
    nodes: Any
    reach: int


_FIFTH = _Method(
    np.vstack([np.c_[integrate.RK45.A, np.zeros(6)], integrate.RK45.B]), integrate.RK45.C, 1
)
_EIGHTH = _Method(np.vstack([integrate.DOP853.A, integrate.DOP853.B]), integrate.DOP853.C, 4)
_TIGHT = 1e-6  # an `rtol` below which the higher order takes fewer calls
_CALLS_PER_STEP = {"RK23": 4, "RK45": 4, "DOP853": 3, "LSODA": 2}
_MOST_PARTS = 8  # of each step of the fifth order
_GAIN = 8  # in accuracy that halving is taken to bring; in the limit it is 32
_MOST_NUMBERS = 1 << 20  # in the states along one run
_COMPILING_SECONDS = 0.2


@dataclass
class History:
    """What the adjoints of one right side have cost, in seconds, and how replays have fared."""

    spent: float = 0.0
    last: float = math.inf
    replays: int = 0
    misses: int = 0
    pause: int = 0

    def is_due(self, backend: str) -> bool:
        if backend != "auto":
            return backend == "native"
        return self.spent > _COMPILING_SECONDS and not self.pause

    def needs_steps(self, backend: str) -> bool:
        """Whether the adjoint is likely to run, along the solver's own steps."""
        return not (backend == "auto" and self.is_due(backend) and self.replays and not self.misses)

    def timed(self, adjoint: Callable[[], Any]) -> Any:
        started = time.perf_counter()
        found = adjoint()
        self.last = time.perf_counter() - started
        self.spent, self.pause = self.spent + self.last, max(self.pause - 1, 0)
        return found

    def tried(self, replay: Callable[[], Any]) -> Any:
        """After each miss in a row, the pause is twice as long. The first replay compiles."""
        started = time.perf_counter()
        found = replay()
        is_slow = self.replays > 0 and time.perf_counter() - started > self.last
        self.replays, self.misses = self.replays + 1, (self.misses + 1) * (found is None or is_slow)
        self.pause = (1 << self.misses) - 1
        return found


_HISTORIES: weakref.WeakKeyDictionary[Any, History] = weakref.WeakKeyDictionary()


def history_of(function: Any) -> History:
    while isinstance(function, functools.partial):
        function = function.func
    return _HISTORIES.setdefault(getattr(function, "__code__", type(function)), History())


def _stepped(weights: Any, nodes: Any, times: Any, function: Any, y0: Any) -> Any:
    states, slopes = np.zeros((len(times), len(y0))), np.zeros((len(nodes), len(y0)))
    states[0] = y = y0 * 1.0
    for i in range(1, len(times)):
        step = times[i] - times[i - 1]
        for k in range(len(nodes)):
            stage = y + step * (weights[k, :k] @ slopes[:k])
            slopes[k] = np.asarray(function(float(times[i - 1] + nodes[k] * step), stage)).ravel()
        y = y + step * (weights[-1] @ slopes)
        states[i] = y
    return states


def _sampled(points: Any, function: Any) -> Any:
    values = np.zeros((len(points), points.shape[1] - 1))
    for i in range(len(points)):
        values[i] = np.asarray(function(float(points[i, 0]), points[i, 1:] * 1.0)).ravel()
    return values


def replayed(path: Any, times: Any, d_states: Any) -> Any:
    """The cotangents of the first state and of the leaves, as one vector; or None."""
    converted, sign = path.converted, path.direction
    stride = _CALLS_PER_STEP.get(getattr(method := path.options["method"], "__name__", method))
    if stride is None or path.y0.dtype.kind == "c" or path.span[0] == path.span[1]:
        return None
    watcher = Watcher(converted.options)
    watcher.run(converted, path.leaves, path.span[0], path.y0.copy())
    if not watcher.is_straight:
        return None  # it may have kinks or jumps, at which halving gains little
    start, end = sign * path.span[0], sign * path.span[1]
    called = np.sort(sign * path.called)
    called = called[(start < called) & (called < end)]
    spaced = called[:: stride * _method(path).reach]
    knots = np.unique(np.concatenate([[start, end], spaced, sign * times]))
    if knots[0] < start or (found := _settled(path, knots, times, d_states)) is None:
        return None
    z, steps, states = found
    if not _agrees(path, sign * steps, states):
        return None
    if (marks := _marks(path, steps[::sign], states[::sign])) is None:
        return None
    if not len(marks):
        return z
    found = _settled(path, np.union1d(knots, sign * marks), times, d_states)
    return found and found[0]


def _method(path: Any) -> _Method:
    return _EIGHTH if np.min(path.options.get("rtol", 1e-3)) < _TIGHT else _FIFTH


def _settled(path: Any, knots: Any, outputs: Any, d_states: Any) -> tuple[Any, ...] | None:
    """The gradient, some times and their states, once none changes as the steps are halved.

    The knots are times with the sign of the direction, so that they rise.
    """
    d_knots = np.zeros((len(knots), path.count))
    np.add.at(d_knots, np.searchsorted(knots, path.direction * outputs), d_states)
    rtol = max(np.min(path.options.get("rtol", 1e-3)), 1e-13)
    sizes = np.maximum(np.abs(path.layout.joined([path.y0, *path.leaves])), 1)
    before, (weights, nodes, reach) = None, _method(path)
    most = min(_MOST_PARTS * reach, _MOST_NUMBERS // d_knots.size)
    for parts in (2**n for n in range(most.bit_length())):
        places = np.arange((len(knots) - 1) * parts + 1) / parts
        times = path.direction * np.interp(places, np.arange(len(knots)), knots)
        run = path.converted.compiled(functools.partial(_stepped, weights, nodes, times), path.y0)
        if run is None:
            return None
        dy = np.zeros((len(times), path.count))
        dy[::parts] = d_knots
        z, states = run[1](dy), run[0][::parts]
        if z is None:
            return None
        if before is not None:
            scales = np.abs(z) + 0.01 * np.abs(z * sizes).max() / sizes, np.abs(states).max(axis=0)
            changes = np.abs(z - before[0]), np.abs(states - before[1])
            if all(np.all(c <= _GAIN * rtol * s) for c, s in zip(changes, scales, strict=True)):
                every = max(parts // reach, 1)
                return z, times[::every], run[0][::every]
        before = z, states
    return None


def _agrees(path: Any, knots: Any, states: Any) -> bool:
    """Whether the solver's own result is this solution, to within what its tolerances allow."""
    times, rows = path.outputs
    rtol, atol = path.options.get("rtol", 1e-3), path.options.get("atol", 1e-6)
    places = np.minimum(np.searchsorted(knots, path.direction * times), len(knots) - 1)
    is_knot = knots[places] == path.direction * times
    bound = np.maximum(0.01, 100 * np.asarray(rtol)) * np.abs(states).max(axis=0)
    return bool(np.all(np.abs(states[places] - rows)[is_knot] <= bound + 100 * np.asarray(atol)))


def _marks(path: Any, knots: Any, states: Any) -> Any:
    """The times of slopes that could lie between all the stages; None if one may be a jump."""

    def sampled(points: Any) -> Any:
        run = path.converted.compiled(functools.partial(_sampled, points))
        return None if run is None else run[0]

    course = Course(path.converted, path.leaves, knots, states, NEGLIGIBLE)
    sharp = sharp_places(course, sampled)
    if any(place.is_steep for place in sharp):
        return None
    called = path.called[(knots[0] < path.called) & (path.called < knots[-1])]
    pulses = quiet_pulses(course, course, np.union1d(knots, called))
    return np.r_[pulses, [place.time for place in sharp]]
