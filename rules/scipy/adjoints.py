"""The adjoint of an initial value problem, integrated back along a stored forward solution.

The adjoint has error control of its own, so it is accurate even where the state is at rest.
"""

import bisect
import warnings
from typing import Any

import numpy as np
import scipy.integrate as integrate
import scipy.sparse as sparse

from adcompiler import NonFiniteError, UnsupportedError
from adcompiler.runtime.general.frames import call_site

from .jumps import moving_jump
from .solving import Layout

# One step back spans at most so many forward steps, so that it skips no pulse that those resolved.
_STEPS_SPANNED = 4
_LARGEST_DENSE = 100
_TIGHTEST = 1e-13


class Trajectory:
    """The solution of `y' = converted(leaves, t, y)`. All that it holds is constant.

    `options` are those of `solve_ivp`. `check` has times and states that the user's call gave.
    """

    refusal = (
        "solve_ivp and odeint have first derivatives in reverse mode only",
        "Use ad.grad or ad.pullback, or write the integrator's steps out.",
    )

    def __init__(
        self, converted: Any, leaves: Any, span: Any, y0: Any, options: dict[str, Any], check: Any
    ) -> None:
        self.converted, self.leaves, self.options, self.check = converted, leaves, options, check
        self.y0 = np.array(y0, complex if np.iscomplexobj(y0) else float, ndmin=1)
        self.span, self.direction = span, -1 if span[1] < span[0] else 1
        self.layout, self.count = Layout([self.y0, *leaves]), self.y0.view(float).size
        self.where, self.solution = call_site(), None

    def slope(self, t: float, y: Any) -> Any:
        return np.ravel(self.converted(self.leaves, t, y.copy())) + np.zeros_like(self.y0)

    def pull(self, times: Any, states: Any, d_states: Any, part: str) -> Any:
        """The cotangent of `times`; or those of the leaves, the first state and the first time."""
        with warnings.catch_warnings(action="ignore"):
            if part == "times":
                steps = zip(times, states, d_states, strict=True)
                return np.array([np.vdot(d, self.slope(t, y)).real for t, y, d in steps])
            size = np.abs(d_states).max(initial=0)
            if 0 < size < np.inf:
                z = size * _Adjoint(self).integrated(times, d_states / size)
            else:
                z = np.full(self.layout.size, size and np.nan)
            d_y0, *d_leaves = self.layout.split(z)
            return d_leaves, d_y0, -np.vdot(d_y0, self.slope(self.span[0], self.y0)).real

    def dense(self) -> Any:
        """The user's call kept no interpolants, so the copy of the callback is integrated again."""
        if self.solution is None:
            function = self.converted.bind(self.leaves)
            found = integrate.solve_ivp(
                function, self.span, self.y0, dense_output=True, **self.options
            )
            if not (found.success and self._agrees(found)):
                raise self.failure("a second solution of the equation differs from the first")
            place = moving_jump(self.converted, self.leaves, found.t, found.y.T)
            if place is not None:
                raise UnsupportedError(
                    f"the right side jumps near t = {place:.6g}, at a place that depends on the"
                    " state or on a differentiated value",
                    "Stop there, with a terminal event or the end of t_span, and start a new call.",
                    self.where(),
                )
            self.solution = found
        return self.solution

    def _agrees(self, found: Any) -> bool:
        times, states = self.check
        sizes = np.abs(found.y).max(axis=1)
        rtol, atol = self.options.get("rtol", 1e-3), self.options.get("atol", 1e-6)
        bound = np.maximum(0.01, 100 * np.asarray(rtol)) * sizes + 100 * np.asarray(atol)
        return not len(times) or bool(np.all(np.abs(found.sol(times).T - states) <= bound))

    def failure(self, reason: str) -> NonFiniteError:
        remedy = "Tighten rtol and atol, limit the step, or shorten the span."
        return NonFiniteError(f"the derivative did not converge: {reason}", remedy, self.where())


class _Adjoint:
    """One integration of `z`: the cotangents of the state and of the leaves, as a real vector."""

    def __init__(self, trajectory: Trajectory) -> None:
        self.trajectory, self.count = trajectory, trajectory.count
        forward, options = trajectory.dense(), trajectory.options
        self.knots = (trajectory.direction * forward.sol.ts).tolist()
        self.pieces, self.dtype = forward.sol.interpolants, trajectory.y0.dtype
        self.is_broadcast = np.size(trajectory.converted(trajectory.leaves, *self._start())) == 1
        self.rtol, self.atol = self._tolerances(np.abs(forward.y).max())
        self.longest = options.get("max_step", np.inf)
        self.matrix: Any = None
        self.is_new = True
        self.step: Any = None
        is_smooth = options["method"] in ("DOP853", integrate.DOP853) or self.rtol < 1e-9
        self.method = integrate.DOP853 if is_smooth else integrate.RK45
        if forward.njev or forward.nlu:
            self.method = integrate.Radau
        # LSODA sees no stiffness in a state at rest. An explicit adjoint then takes too many steps.
        is_automatic = options["method"] in ("LSODA", integrate.LSODA)
        self.patience = 20 * len(self.knots) + 1000 if is_automatic else np.inf

    def _start(self) -> tuple[float, Any]:
        return self.trajectory.span[0], self.trajectory.y0.copy()

    def _tolerances(self, largest: float) -> tuple[float, Any]:
        """The cotangent starts at size one, whatever the units of the state."""
        trajectory = self.trajectory
        rtol = np.min(trajectory.options.get("rtol", 1e-3))
        atol = max(min(np.min(trajectory.options.get("atol", 1e-6)), 1e-3 * rtol), _TIGHTEST)
        sizes = np.abs(trajectory.layout.joined([0 * trajectory.y0, *trajectory.leaves]))
        scales = min(largest or 1, 1) / np.maximum(sizes, 1)
        scales[: self.count] = 1
        # The solver bounds a mean over all of `z`, in which a few states would count for little.
        share = np.sqrt(self.count / len(scales))
        return max(rtol * share, _TIGHTEST), np.maximum(atol * share * scales, _TIGHTEST * scales)

    def _piece(self, t: float) -> int:
        return (
            bisect.bisect_left(self.knots, self.trajectory.direction * t, 1, len(self.pieces)) - 1
        )

    def rate(self, t: float, z: Any) -> Any:
        y, weights = self.pieces[self._piece(t)](t), -z[: self.count].view(self.dtype)
        weights = weights.sum(keepdims=True) if self.is_broadcast else weights
        d_leaves, (_, d_y) = self.trajectory.converted.cotangents(weights, float(t), y)
        return self.trajectory.layout.joined([d_y, *d_leaves])

    def jacobian(self, t: float, z: Any) -> Any:
        """Only Newton's iteration reads it. So the leaves' rows may be left out, or it be old."""
        if self.matrix is None or not self.is_new:
            given, count = self.trajectory.options.get("jac"), self.count
            if given is None or self.dtype.kind == "c":
                columns = (self.rate(t, np.eye(1, len(z), k)[0]) for k in range(count))
                block = np.column_stack(
                    [c if len(z) <= _LARGEST_DENSE else c[:count] for c in columns]
                )
            else:
                block = given(t, self.pieces[self._piece(t)](t)) if callable(given) else given
                block = -sparse.csr_array(block).T
            self.matrix = sparse.csc_array(block)
            self.matrix.resize((len(z), len(z)))
        self.is_new = False
        return self.matrix.toarray() if len(z) <= _LARGEST_DENSE else self.matrix

    def integrated(self, times: Any, d_states: Any) -> Any:
        z, direction = np.zeros(self.trajectory.layout.size), self.trajectory.direction
        order = [k for k in np.argsort(-direction * times) if d_states[k].any()]
        ends = [*times[order[1:]], self.trajectory.span[0]]
        for k, end in zip(order, ends, strict=True):
            z[: self.count] += np.array(d_states[k], self.dtype).view(float)
            if end != times[k]:
                z = self._segment(times[k], z, end)
        return z

    def _segment(self, start: float, z: Any, end: float) -> Any:
        is_stiff, self.is_new = self.method is integrate.Radau, True
        options = {"jac": self.jacobian} if is_stiff else {}
        first = None if is_stiff or self.step is None else min(self.step, abs(end - start))
        solver = self.method(
            self.rate, start, z, end, rtol=self.rtol, atol=self.atol, first_step=first, **options
        )
        if not np.isfinite(solver.f).all():
            raise self.trajectory.failure(f"the right side has no finite slope at t = {start:.6g}")
        self.patience += 10
        while solver.status == "running":
            if self.patience < 0 and not is_stiff:
                self.method = integrate.Radau
                return self._segment(solver.t, solver.y, end)
            solver.max_step = self._longest_step(solver.t)
            self.step, self.patience = solver.h_abs, self.patience - 1
            solver.step()
        if solver.status == "failed":
            raise self.trajectory.failure(f"the adjoint equation fails at t = {solver.t:.6g}")
        self.step = max(self.step, solver.h_abs)
        return solver.y

    def _longest_step(self, t: float) -> float:
        if (farthest := self._piece(t) - _STEPS_SPANNED + 1) <= 0:
            return self.longest
        return min(self.longest, self.trajectory.direction * t - self.knots[farthest])
