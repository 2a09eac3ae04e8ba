"""The adjoint and the tangent equation of an initial value problem, along its stored solution.

Each has error control of its own, so it is accurate even where the state is at rest. Its unknown
`z` is a real vector that starts at size one, whatever the units of the state.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.integrate as integrate
import scipy.sparse as sparse

from adcompiler import jvp

AUTOMATIC = ("LSODA", integrate.LSODA)
# One step spans at most so many of the state's, so that it skips no pulse that those resolved.
_STEPS_SPANNED = 4
_LARGEST_DENSE = 100
_MOST_ROWS = 12  # for so few states, a pullback for each is faster than forward mode
_TIGHTEST = 1e-13
_LEAST = 1e-100  # as atol; the solvers divide by it, and square the quotient
_DILUTION = 4  # the most by which the states' error may exceed the mean that is bounded


class _Linear:
    """`scales` are the sizes that the entries of `z` are expected to reach."""

    def __init__(self, path: Any, scales: Any, segments: Any) -> None:
        self.path, self.count, self.dtype, options = path, path.count, path.y0.dtype, path.options
        first = path.converted(path.leaves, path.span[0], path.y0.copy())
        self.is_broadcast = np.size(first) != len(path.y0)
        rtol = np.min(options.get("rtol", 1e-3))
        atol = min(np.min(options.get("atol", 1e-6)), 1e-3 * rtol)
        # The solver bounds a mean over all of `z`, in which a few states would count for little.
        share = min(_DILUTION * np.sqrt(self.count / len(scales)), 1)
        self.rtol, self.atol = max(rtol * share, _TIGHTEST), max(atol * share, _LEAST) * scales
        self.loosest = np.maximum(self.atol, _TIGHTEST * scales)
        # A method of high order gains only where its long steps are not cut short.
        is_smooth = rtol <= 1e-6 and 2 * segments < len(path.knots)
        self.method = integrate.DOP853 if is_smooth else integrate.RK45
        if path.steps.is_stiff:
            self.method = integrate.Radau
        # LSODA sees no stiffness in a state at rest. An explicit method then takes too many steps.
        is_automatic = options["method"] in AUTOMATIC
        self.patience = 20 * len(path.knots) + 1000 if is_automatic else np.inf
        self.matrix: Any = None
        self.is_starting, self.step = True, 0.0

    def rate(self, t: float, z: Any) -> Any:
        raise NotImplementedError

    def block(self, t: float) -> Any:
        """The rate's Jacobian in the first `count` entries of `z`."""
        raise NotImplementedError

    def tolerances(self, z: Any) -> Any:
        return self.atol

    def pulled(self, t: float, weights: Any) -> Any:
        """The cotangents of the state and of the leaves, for a cotangent of the right side."""
        weights = weights.view(self.dtype)
        weights = weights.sum(keepdims=True) if self.is_broadcast else weights
        return self.path.converted.gradient(weights, t := float(t), self.path.state(t))

    def rows(self, t: float, width: int) -> Any:
        """The right side's Jacobian, in the first `width` of the state and the leaves."""
        given = self.path.options.get("jac")
        if given is not None and width == self.count and self.dtype.kind != "c":
            return sparse.csr_array(given(t, self.path.state(t)) if callable(given) else given)
        units = (np.eye(1, self.count, k)[0] for k in range(self.count))
        return np.array([self.pulled(t, unit)[:width] for unit in units])

    def _jacobian(self, t: float, z: Any) -> Any:
        """Only Newton's iteration reads it, so a new start can do with the last one."""
        if self.matrix is None or not self.is_starting:
            self.matrix = sparse.csc_array(self.block(t))
            self.matrix.resize((len(z), len(z)))
        self.is_starting = False
        return self.matrix.toarray() if len(z) <= _LARGEST_DENSE else self.matrix

    def steps(self, start: float, z: Any, end: float) -> Iterator[Any]:
        """The solver, after each of its steps."""
        is_stiff, self.is_starting = self.method is integrate.Radau, True
        options: dict[str, Any] = {"first_step": min(self.step, abs(end - start)) or None}
        options = {"jac": self._jacobian} if is_stiff else options
        solver = self.method(self.rate, start, z, end, rtol=self.rtol, atol=self.atol, **options)
        if not np.isfinite(solver.f).all():
            raise self.path.failure(f"the right side has no finite slope at t = {start:.6g}")
        self.patience += 10
        while solver.status == "running":
            if self.patience < 0 and not is_stiff:
                self.method = integrate.Radau
                yield from self.steps(solver.t, solver.y, end)
                return
            solver.max_step = self._longest_step(solver.t, solver.direction * self.path.direction)
            solver.atol = self.tolerances(solver.y)
            self.step, self.patience = solver.h_abs, self.patience - 1
            solver.step()
            if solver.status == "failed" and self.atol is not self.loosest:
                # An entry that jumps away from zero needs a step too short for the clock.
                self.atol, self.step = self.loosest, 0.0
                yield from self.steps(solver.t, solver.y, end)
                return
            if solver.status == "failed":
                raise self.path.failure(f"its equation cannot be solved past t = {solver.t:.6g}")
            yield solver
        self.step = max(self.step, solver.h_abs)  # the last step was cut short

    def _longest_step(self, t: float, sign: float) -> float:
        path, longest = self.path, self.path.options.get("max_step", np.inf)
        farthest = path.step_at(t) + (_STEPS_SPANNED if sign > 0 else 1 - _STEPS_SPANNED)
        longest = min(longest, path.to_next_mark(t, sign))
        if not 0 < farthest < len(path.knots) - 1:
            return longest
        return min(longest, abs(path.direction * t - path.knots[farthest]))


class Adjoint(_Linear):
    """`z` holds the cotangents of the state and of the leaves."""

    def __init__(self, path: Any, times: Any, d_states: Any) -> None:
        self.times, self.d_states = times, d_states
        sizes = np.abs(path.layout.joined([path.y0, *path.leaves]))
        scales = min(path.largest or 1, 1) / np.maximum(sizes, 1)
        scales[: path.count] = 1
        super().__init__(path, scales, np.count_nonzero(d_states.any(axis=1)))
        self.weights = np.maximum(sizes, 1) * (np.arange(len(sizes)) >= path.count)
        self.units = self.weights / np.maximum(sizes, 1) ** 2

    def tolerances(self, z: Any) -> Any:
        """The leaves' entries are sums that may cancel, so each is measured by the largest."""
        return self.atol + self.rtol * np.abs(z * self.weights).max() * self.units

    def rate(self, t: float, z: Any) -> Any:
        return self.pulled(t, -z[: self.count])

    def block(self, t: float) -> Any:
        # Nothing depends on the leaves' entries, so their rows only save Newton one iteration.
        size = self.path.layout.size
        return -self.rows(t, size if size <= _LARGEST_DENSE else self.count).T

    def integrated(self) -> Any:
        path, times, d_states = self.path, self.times, self.d_states
        z = np.zeros(path.layout.size)
        order = [k for k in np.argsort(-path.direction * times) if d_states[k].any()]
        for k, end in zip(order, [*times[order[1:]], path.span[0]], strict=True):
            z[: self.count] += np.array(d_states[k], self.dtype).view(float)
            for solver in self.steps(times[k], z, end) if end != times[k] else ():
                z = solver.y
        return z


class Tangent(_Linear):
    """`z` holds the state's tangent. `moved` has that at the start, and those of the leaves."""

    def __init__(self, path: Any, moved: Any) -> None:
        leaves = np.abs(path.layout.joined([0 * path.y0, *path.leaves]))
        scale = min(path.largest or 1, 1) / max(leaves[moved != 0].max(), 1)
        super().__init__(path, np.full(path.count, scale), 1)
        self.moved, self.d_leaves = moved, path.layout.split(moved)[1:]

    def rate(self, t: float, z: Any) -> Any:
        path = self.path
        if self.count <= _MOST_ROWS and len(self.moved) > self.count:
            return self.rows(t, len(self.moved)) @ np.concatenate([z, self.moved[self.count :]])
        primals = path.converted, path.leaves, float(t), path.state(t)
        tangents = None, self.d_leaves or None, None, z.view(self.dtype)
        d = jvp(_right_side, primals, tangents, backend=path.converted.options.backend)[1]
        return (np.zeros_like(path.y0) + (0 if d is None else d)).view(float)

    def block(self, t: float) -> Any:
        return self.rows(t, self.count)

    def integrated(self, times: Any) -> Any:
        path, start = self.path, self.moved[: self.count]
        found, order = np.tile(start, (len(times), 1)), np.argsort(path.direction * times)
        due, done, end = path.direction * times[order], 0, times[order[-1]]
        for solver in self.steps(path.span[0], start, end) if end != path.span[0] else ():
            reached = order[
                done : (done := np.searchsorted(due, path.direction * solver.t, "right"))
            ]
            if len(reached):
                found[reached] = solver.dense_output()(times[reached]).T
        return found.view(self.dtype)


def _right_side(converted: Any, leaves: Any, t: float, y: Any) -> Any:
    return np.ravel(converted(leaves, t, y))
