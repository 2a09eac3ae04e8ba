"""A solved initial value problem, and the linear equations that give its derivatives."""

import bisect
import warnings
from typing import Any

import numpy as np
import scipy.integrate as integrate

from adcompiler import NonFiniteError, UnsupportedError
from adcompiler.runtime.general.frames import call_site

from .jumps import moving_jump
from .sensitivities import Adjoint, Tangent
from .solving import Layout


class Trajectory:
    """The solution of `y' = converted(leaves, t, y)`. All that it holds is constant.

    `options` are those of `solve_ivp`. `check` has times and states that the user's call gave.
    """

    name = "solve_ivp and odeint"
    remedy = "For higher ones, take differences of gradients, or write the integrator's steps out."

    def __init__(
        self, converted: Any, leaves: Any, span: Any, y0: Any, options: dict[str, Any], check: Any
    ) -> None:
        self.converted, self.leaves, self.options, self.check = converted, leaves, options, check
        self.y0 = np.array(y0, complex if np.iscomplexobj(y0) else float, ndmin=1)
        self.span, self.direction = span, -1 if span[1] < span[0] else 1
        self.layout, self.count = Layout([self.y0, *leaves]), self.y0.view(float).size
        self.where = call_site()
        self.solution: Any = None

    def slopes(self, times: Any, states: Any) -> Any:
        function, slopes = self.converted.bind(self.leaves), np.zeros_like(states, self.y0.dtype)
        for k, t in enumerate(times):
            slopes[k] = np.ravel(function(float(t), np.array(states[k], self.y0.dtype)))
        return slopes

    def cotangents(self, times: Any, d_states: Any) -> tuple[list[Any], Any, Any]:
        """Those of the leaves, of the first state and of the first time."""
        size = np.abs(d_states).max(initial=0)
        z = np.full(self.layout.size, size and np.nan)
        if 0 < size < np.inf:
            with warnings.catch_warnings(action="ignore"):
                z = size * Adjoint(self._solved()).integrated(times, d_states / size)
        d_y0, *d_leaves = self.layout.split(z)
        return d_leaves, d_y0, -np.vdot(d_y0, self._first_slope()).real

    def tangents(self, times: Any, d_leaves: Any, d_y0: Any, d_t0: Any) -> Any:
        """Those of the states at fixed `times`."""
        start = d_y0 - d_t0 * self._first_slope() if d_t0 else d_y0 + 0 * self.y0
        z = self.layout.joined([start, *d_leaves[: len(self.leaves)]])
        if not 0 < (size := np.abs(z).max()) < np.inf:
            return np.full((len(times), len(self.y0)), size and np.nan)
        with warnings.catch_warnings(action="ignore"):
            return size * Tangent(self._solved(), z / size).integrated(times)

    def _first_slope(self) -> Any:
        return self.slopes(self.span[:1], self.y0[None])[0]

    def _solved(self) -> "Trajectory":
        """The user's call kept no interpolants, so the copy of the callback is integrated again."""
        if self.solution is not None:
            return self
        function = self.converted.bind(self.leaves)
        found = integrate.solve_ivp(function, self.span, self.y0, dense_output=True, **self.options)
        if not (found.success and self._agrees(found)):
            raise self.failure("a second solution of the equation differs from the first")
        if (place := moving_jump(self.converted, self.leaves, found.t, found.y.T)) is not None:
            raise UnsupportedError(
                f"the right side jumps near t = {place:.6g}, at a place that depends on the"
                " state or on a differentiated value",
                "Stop there, with a terminal event or the end of t_span, and start a new call.",
                self.where(),
            )
        self.solution, self.knots = found, (self.direction * found.sol.ts).tolist()
        self.pieces = found.sol.interpolants
        return self

    def _agrees(self, found: Any) -> bool:
        times, states = self.check
        sizes = np.abs(found.y).max(axis=1)
        rtol, atol = self.options.get("rtol", 1e-3), self.options.get("atol", 1e-6)
        bound = np.maximum(0.01, 100 * np.asarray(rtol)) * sizes + 100 * np.asarray(atol)
        return not len(times) or bool(np.all(np.abs(found.sol(times).T - states) <= bound))

    def step_at(self, t: float) -> int:
        """The number of the step that covers a time."""
        return bisect.bisect_left(self.knots, self.direction * t, 1, len(self.pieces)) - 1

    def state(self, t: float) -> Any:
        return self.pieces[self.step_at(t)](t)

    def failure(self, reason: str) -> NonFiniteError:
        remedy = "Tighten rtol and atol, limit the step, or shorten the span."
        return NonFiniteError(f"the derivative did not converge: {reason}", remedy, self.where())
