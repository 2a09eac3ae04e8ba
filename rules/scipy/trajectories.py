"""A solved initial value problem, and the linear equations that give its derivatives."""

import bisect
import functools
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate as integrate

from adcompiler import NonFiniteError, UnsupportedError, jvp, stop_gradient

from ..helpers import Layout, call_site
from .courses import NEGLIGIBLE, Course
from .jumps import moving_jump, sharp_places
from .pulses import quiet_pulses
from .replays import History, replayed
from .sensitivities import Adjoint, Tangent
from .solving import unseen

_POWERS = np.arange(8.0)  # as many as DOP853 has; higher orders come with far shorter steps
_NODES = np.cos(np.pi * _POWERS / _POWERS[-1])
_FIT = np.linalg.inv(_NODES[:, None] ** _POWERS)


class Steps(NamedTuple):
    """A dense solution, in a form that is several times faster to evaluate than SciPy's."""

    times: Any
    coefficients: Any  # for each step, of a polynomial on [-1, 1]
    is_stiff: bool

    @classmethod
    def of(cls, found: Any) -> "Steps":
        times = found.sol.ts
        nodes = (times[1:, None] * (1 + _NODES) + times[:-1, None] * (1 - _NODES)) / 2
        values = [piece(t).T for piece, t in zip(found.sol.interpolants, nodes, strict=True)]
        return cls(times, _FIT @ np.array(values), bool(found.njev or found.nlu))

    def at(self, times: Any) -> Any:
        sign = np.sign(self.times[-1] - self.times[0])
        k = np.searchsorted(sign * self.times[1:-1], sign * times)
        start, end = self.times[k], self.times[k + 1]
        x = (2 * times - start - end) / np.where(end == start, 1, end - start)
        return sum(x[:, None] ** n * self.coefficients[k, int(n)] for n in _POWERS)


class Run(NamedTuple):
    """What the user's call has shown."""

    outputs: tuple[Any, Any]  # the times, and the state at each
    steps: Steps | None
    called: Any  # the times at which it called the right side
    history: History


def right_side(leaves: Any, t: Any, y: Any, converted: Any) -> Any:
    return np.zeros_like(y) + np.ravel(converted(leaves, t, y))


def _joint_rates(converted: Any, leaves: Any, d_leaves: Any, t: Any, z: Any) -> Any:
    y, dy = z[: len(z) // 2] * 1, z[len(z) // 2 :]
    primals, tangents = (leaves, t, y, converted), (d_leaves or None, None, dy, None)
    return np.concatenate(jvp(right_side, primals, tangents, backend=converted.options.backend))


class Trajectory:
    """The solution of `y' = converted(leaves, t, y)`. All that it holds is constant.

    `options` are those of `solve_ivp`.
    """

    def __init__(
        self, converted: Any, leaves: Any, span: Any, y0: Any, options: Any, run: Run
    ) -> None:
        self.converted, self.leaves, self.options = converted, leaves, options
        self.outputs, self.known, self.called, self.history = run
        self.y0 = np.array(y0, complex if np.iscomplexobj(y0) else float, ndmin=1)
        self.span, self.direction = span, -1 if span[1] < span[0] else 1
        self.layout, self.count = Layout([self.y0, *leaves]), self.y0.view(float).size
        self.where = call_site()
        self.knots: list[float] = []

    def slopes(self, times: Any, states: Any) -> Any:
        function, slopes = self.converted.bind(self.leaves), np.zeros_like(states, self.y0.dtype)
        for k, t in enumerate(times):
            slopes[k] = np.ravel(function(float(t), np.array(states[k], self.y0.dtype)))
        return slopes

    def cotangents(self, times: Any, d_states: Any) -> list[Any]:
        """Those of the first time, of the first state and of the leaves."""
        size = np.abs(d_states).max(initial=0)
        z = np.full(self.layout.size, size and np.nan)
        if 0 < size < np.inf:
            with np.errstate(all="ignore"):
                z = size * self._gradient(times, d_states / size)
        d_y0, *d_leaves = self.layout.split(z)
        return [-np.vdot(d_y0, self._first_slope()).real, d_y0, *d_leaves]

    def _gradient(self, times: Any, d_states: Any) -> Any:
        found, history = None, self.history
        if history.is_due(self.converted.options.backend):
            found = history.tried(lambda: replayed(self, times, d_states))
        if found is None:
            found = history.timed(lambda: Adjoint(self._solved(), times, d_states).integrated())
        return found

    def tangents(self, times: Any, d_t0: Any, d_y0: Any, *d_leaves: Any) -> Any:
        """Those of the states at fixed `times`."""
        start = d_y0 - d_t0 * self._first_slope() if d_t0 else d_y0 + 0 * self.y0
        z = self.layout.joined([start, *d_leaves])
        if not 0 < (size := np.abs(z).max()) < np.inf:
            return np.full((len(times), len(self.y0)), size and np.nan)
        with np.errstate(all="ignore"):
            return size * Tangent(self._solved(), z / size).integrated(times)

    def along(self, inputs: Any, directions: Any) -> Any:
        """The states' tangents, from one problem for both that can be differentiated."""
        ((t0, y0, *leaves), times), ((d_t0, d_y0, *d_leaves), d_times) = inputs, directions
        size, options = unseen(self, "joint_options", d_t0, d_y0, d_leaves)
        moved, count = [d / size for d in d_leaves], len(self.y0)
        start = (d_y0 - d_t0 * right_side(leaves, t0, y0 * 1, self.converted)) / size
        rates = functools.partial(_joint_rates, self.converted, leaves, moved)
        if self.span[0] == self.span[1]:
            both = np.concatenate([y0, start]) + np.zeros((len(times), 1))
        else:
            found = integrate.solve_ivp(rates, (t0, self.span[1]), np.r_[y0, start], **options)
            both = found.sol(times).T
        tangents = size * both[:, count:]
        for k in np.flatnonzero(stop_gradient(d_times)):
            slope = right_side(leaves, times[k], both[k, :count] * 1, self.converted)
            tangents[k] += d_times[k] * slope
        return tangents

    def joint_options(self, d_t0: Any, d_y0: Any, d_leaves: Any) -> tuple[float, dict[str, Any]]:
        """A unit in which the tangent is as large as the state, and the options of `solve_ivp`."""
        self._solved()
        moved = np.abs(self.layout.joined([d_y0 - d_t0 * self._first_slope(), *d_leaves]))
        sizes = np.abs(self.layout.joined([self.y0, *self.leaves]))
        sizes[: self.count] = self.largest
        size = np.max(moved / np.where(sizes > 0, sizes, 1)) or 1.0
        rtol, atol = np.min(self.options.get("rtol", 1e-3)), self.options.get("atol", 1e-6)
        ones = np.ones(len(self.y0))
        own = 1e-3 * rtol * min(self.largest or 1, 1)
        method = "DOP853" if rtol <= 1e-6 else "RK45"
        return float(size), {
            "method": self.options["method"] if self.steps.is_stiff else method,
            "rtol": max(rtol, 1e-13),
            "atol": np.r_[atol * ones, own * ones],
            "max_step": self.options.get("max_step", np.inf),
            "dense_output": True,
        }

    def _first_slope(self) -> Any:
        return self.slopes(self.span[:1], self.y0[None])[0]

    def _solved(self) -> "Trajectory":
        if self.knots:
            return self
        steps = self.known or self._solved_again()
        states = np.vstack([self.y0, steps.coefficients.sum(axis=1)])
        fine, coarse = self._courses(steps, states)
        sharp = sharp_places(coarse)
        if (place := moving_jump(fine, coarse, sharp)) is not None:
            raise UnsupportedError(
                f"the right side jumps near t = {place:.6g}, or changes faster than the steps"
                " resolve, at a place that depends on the state or on a differentiated value",
                "Stop there, with a terminal event or the end of t_span, and start a new call. If"
                " it is smooth, tighten rtol or set max_step.",
                self.where(),
            )
        self.steps, self.largest = steps, np.abs(states).max()
        marks = np.r_[quiet_pulses(fine, coarse, fine.times), [place.time for place in sharp]]
        self.marks = [-np.inf, *sorted(self.direction * marks), np.inf]
        self.knots = (self.direction * steps.times).tolist()
        return self

    def _courses(self, steps: Steps, states: Any) -> tuple[Course, Course]:
        """The right side along all the solver's calls, and along the ends of its steps."""
        knots, places = np.unique(steps.times, return_index=True)
        times = np.union1d(knots, self.called[(knots[0] < self.called) & (self.called < knots[-1])])
        tolerance = max(np.min(self.options.get("rtol", 1e-3)) / 10, NEGLIGIBLE)
        course = functools.partial(Course, self.converted, self.leaves, tolerance=tolerance)
        return course(times, steps.at(times)), course(knots, states[places])

    def _solved_again(self) -> Steps:
        function, (times, states) = self.converted.bind(self.leaves), self.outputs
        times, states = times[times != self.span[0]], states[times != self.span[0]]
        found = integrate.solve_ivp(function, self.span, self.y0, dense_output=True, **self.options)
        rtol, atol = self.options.get("rtol", 1e-3), self.options.get("atol", 1e-6)
        share = np.maximum(0.01, 100 * np.asarray(rtol))
        bound = share * np.abs(found.y).max(axis=1) + 100 * np.asarray(atol)
        if not found.success or (len(times) and np.any(abs(found.sol(times).T - states) > bound)):
            raise self.failure("a second solution of the equation differs from the first")
        return Steps.of(found)

    def step_at(self, t: float) -> int:
        """The number of the step that covers a time."""
        return bisect.bisect_left(self.knots, self.direction * t, 1, len(self.knots) - 1) - 1

    def to_next_mark(self, t: float, sign: float) -> float:
        """How far on, along the solution or against it, a slope is that no step may skip."""
        past = self.direction * t + sign * 1e-9 * (self.knots[-1] - self.knots[0])
        return abs(self.marks[bisect.bisect(self.marks, past) - (sign < 0)] - self.direction * t)

    def state(self, t: float) -> Any:
        start, end = self.knots[(k := self.step_at(t))], self.knots[k + 1]
        x = (2 * self.direction * t - start - end) / (end - start or 1.0)
        return np.dot(x**_POWERS, self.steps.coefficients[k])

    def failure(self, reason: str) -> NonFiniteError:
        remedy = "Tighten rtol and atol, limit the step, or shorten the span."
        return NonFiniteError(f"the derivative did not converge: {reason}", remedy, self.where())
