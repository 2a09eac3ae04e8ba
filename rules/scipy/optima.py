"""A minimum under bounds and constraints, as a stationary point of its Lagrangian.

`converted(leaves, x)` gives `Terms`. Unknowns at an active bound follow that bound. The others, and
a multiplier for each active constraint, make up the vector `z`, in which the Lagrangian has no
slope. Newton's method takes the solver's result on to that point once a derivative is asked for.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse.linalg as sla

from adcompiler import (
    NonFiniteError,
    grad,
    hvp,
    jacobian,
    jvp,
    jvp_rule,
    nondifferentiable,
    pullback,
    pullback_rule,
)

from ..helpers import call_site

_LARGEST_DENSE = 300  # unknowns
_NEAR = 1e-3  # to a limit, which is then tried as active; all are relative to numbers above one
_FARTHEST = 1e-2  # from the solver's result to the minimum
_SETTLED, _NOISY, _NOISIEST = 1e-10, 1e-6, 1e-4  # lengths of a last Newton step
_FLAT = 1e-11  # a curvature that counts as none, as a share of the largest
_MOST_STEPS, _MOST_SETS = 7, 12


class Terms(NamedTuple):
    """The limits are pairs of arrays, the lower and the upper."""

    objective: Any
    bounds: Any
    constraints: Any
    limits: Any


class Sides(NamedTuple):
    """For each unknown and each constraint: -1 at its lower limit, 1 at its upper, or else 0."""

    bounds: Any
    constraints: Any


def _at(sides: Any, limits: Any) -> Any:
    return np.where(sides < 0, limits[0], np.where(sides > 0, limits[1], 0.0))


class Problem:
    """`start` is the solver's result, and `message` what it said."""

    def __init__(self, converted: Any, bounded: Any, leaves: Any, start: Any, message: Any) -> None:
        self.converted, self.bounded, self.leaves = converted, bounded, leaves
        self.start, self.message, self.where = np.ravel(start).astype(float), message, call_site()
        self.scale = np.maximum(np.abs(self.start), 1)
        self.settings = {"backend": converted.options.backend}
        self.found: Optimum | None = None

    def refusal(self, cause: str, remedy: str) -> NonFiniteError:
        return NonFiniteError(cause, remedy, self.where())

    def not_converged(self, reason: str) -> NonFiniteError:
        said = f" (it said: {' '.join(str(self.message).split())})" if self.message else ""
        return self.refusal(
            f"the solver did not converge to a smooth minimum, so that has no derivative: {reason}"
            + said,
            "Tighten its tolerance or allow it more steps. State a kink or a wall as a constraint,"
            " or smooth it.",
        )


class Lagrangian:
    def __init__(self, problem: Problem, sides: Sides) -> None:
        self.converted, self.bounded, self.sides = problem.converted, problem.bounded, sides
        self.free, self.held = np.flatnonzero(sides.bounds == 0), np.flatnonzero(sides.constraints)

    def point(self, z: Any, leaves: Any) -> Any:
        if len(self.free) == len(self.sides.bounds):
            return z[: len(self.free)] * 1.0
        x = _at(self.sides.bounds, self.bounded(leaves))
        x[self.free] = z[: len(self.free)]
        return x

    def at_point(self, x: Any, multipliers: Any, leaves: Any) -> Any:
        terms = self.converted(leaves, x)
        if not len(self.held):
            return terms.objective
        excess = terms.constraints - _at(self.sides.constraints, terms.limits)
        return terms.objective + multipliers @ excess[self.held]

    def __call__(self, z: Any, leaves: Any) -> Any:
        return self.at_point(self.point(z, leaves), z[len(self.free) :], leaves)


class _Curvature:
    """Solves with the Hessian of the Lagrangian. It has no solution along a flat direction."""

    def __init__(self, problem: Problem, lagrangian: Lagrangian, z: Any) -> None:
        self.z, self.falls, self.vectors, self.may_be_flat = z, 0, None, True
        self.is_soft = False
        product = hvp(lagrangian, **problem.settings)
        self.product: Callable[[Any], Any] = lambda v: product(z, v, problem.leaves)
        if not 0 < len(z) <= _LARGEST_DENSE:
            return
        slope = grad(lagrangian, **problem.settings)
        matrix = jacobian(slope, mode="reverse", **problem.settings)(z, problem.leaves)
        if not np.isfinite(matrix).all():
            raise problem.not_converged("the curvature there is not finite")
        # Unknowns have units of their own, which must not decide what is flat.
        self.units = np.ones(len(z))
        for _ in range(8):
            sizes = np.abs(self.units[:, None] * matrix * self.units).max(axis=1)
            self.units /= np.sqrt(np.where(sizes > 0, sizes, 1))
        values, vectors = np.linalg.eigh(self.units[:, None] * matrix * self.units)
        is_curved = np.abs(values) > _FLAT * np.abs(values).max()
        self.values, self.vectors = values[is_curved], vectors[:, is_curved]
        self.may_be_flat, self.is_soft = not is_curved.all(), np.abs(values).min() < 1e-5
        self.flat, self.falls = vectors[:, ~is_curved], int(np.sum(values < -1e-6))

    def solve(self, b: Any) -> tuple[Any, float]:
        """A solution, and the share of `b` that it leaves unsolved."""
        if not (size := np.linalg.norm(b)):
            return np.zeros_like(b), 0.0
        if self.vectors is not None:
            b = self.units * b
            x = self.units * (self.vectors @ (b @ self.vectors / self.values))
            return x, float(np.linalg.norm(b @ self.flat) / np.linalg.norm(b))
        operator = sla.LinearOperator((len(b),) * 2, self.product, dtype=float)
        x = size * sla.minres(operator, b / size, rtol=1e-13)[0]
        return x, float(np.linalg.norm(self.product(x) - b) / size)


class Optimum:
    """The stationary point beside the solver's result, with the limits that are active there."""

    def __init__(self, problem: Problem) -> None:
        self.problem, x, leaves = problem, problem.start, problem.leaves
        self.terms = terms = problem.converted(leaves, x.copy())
        self.slope = grad(_objective, **problem.settings)(x, problem.converted, leaves)
        self.normals = np.zeros((0, len(x)))
        if len(terms.constraints):
            self.normals = jacobian(_constraints, **problem.settings)(x, problem.converted, leaves)
        self.reach = np.abs(self.normals * problem.scale).max(axis=1, initial=0)
        sides = Sides(
            _near(x, terms.bounds, problem.scale),
            _near(terms.constraints, terms.limits, self.reach),
        )
        if not len(terms.constraints):
            sides.bounds[(sides.bounds * self.slope > 0) & _is_wide(terms.bounds)] = 0
        for _ in range(_MOST_SETS):
            if (better := self._tried(sides)) is None:
                return
            sides = better
        raise problem.not_converged("it is not clear which of its limits are active")

    def _tried(self, sides: Sides) -> Sides | None:
        """Find the stationary point for these sides, or give others that suit better."""
        problem, self.lagrangian = self.problem, Lagrangian(self.problem, sides)
        free, held, leaves = self.lagrangian.free, self.lagrangian.held, problem.leaves
        multipliers = np.linalg.lstsq(self.normals[held][:, free].T, -self.slope[free])[0]
        self.z = np.concatenate([problem.start[free], multipliers])
        slope_at, lengths = grad(self.lagrangian, **problem.settings), list[float]()
        self.curvature = _Curvature(problem, self.lagrangian, self.z)
        while len(lengths) < _MOST_STEPS and not (lengths and lengths[-1] <= _SETTLED):
            if len(lengths) > 1 and lengths[-1] > max(lengths[-2] / 100, _NOISY / 100):
                self.curvature = _Curvature(problem, self.lagrangian, self.z)
            slope = slope_at(self.z, leaves)
            step, unsolved = self.curvature.solve(slope)
            self.z = self.z - step
            if (crossed := self._crossed(sides)) is not None:
                return crossed
            lengths.append(self._length(step))
            moved = self.lagrangian.point(self.z, leaves) - problem.start
            if not np.all(np.abs(moved) <= _FARTHEST * problem.scale):
                return self._released(sides, "Newton's method leads far from its result")
        level = np.abs(self.slope).max(initial=0) + abs(self.terms.objective) / problem.scale.max()
        if unsolved > 1e-3 and np.abs(slope).max() > 1e-9 * level + 1e-3 * self._first(free):
            return self._released(sides, "the objective still has a slope there, and no curvature")
        if not lengths[-1] <= max(_NOISY, min(_NOISIEST, lengths[0] / 20)):
            return self._released(sides, "it has a kink there, or is flat to second order")
        if (released := self._released(sides, None)) is not None:
            return released
        # Along a curved valley, the curvature is zero only at the very bottom.
        if self._length(self.z - self.curvature.z) > (0 if self.curvature.is_soft else 1e-8):
            self.curvature = _Curvature(problem, self.lagrangian, self.z)
        if self._is_on_a_kink(slope_at):
            raise problem.not_converged("it has a kink there")
        if self.curvature.falls > len(held):
            raise problem.not_converged("it has stopped on a saddle or a maximum")
        return None

    def _is_on_a_kink(self, slope_at: Any) -> bool:
        """A solver that starts on one may stay there, and its slope then counts as zero."""
        free, nudge = self.lagrangian.free, np.zeros(len(self.z))
        x = self.z[: len(free)]
        nudge[: len(free)] = _SETTLED * np.where(x == 0, 1, x)
        step = self.curvature.solve(np.nan_to_num(slope_at(self.z + nudge, self.problem.leaves)))[0]
        return self._length(step) > 10 * _NOISIEST

    def _first(self, free: Any) -> float:
        """The slope at the solver's result."""
        return float(np.abs(self.slope[free]).max(initial=0))

    def _length(self, step: Any) -> float:
        free = self.lagrangian.free
        return float(np.max(np.abs(step[: len(free)]) / self.problem.scale[free], initial=0))

    def _crossed(self, sides: Sides) -> Sides | None:
        """With the limits that the point has passed. The function may be undefined beyond one."""
        problem, terms = self.problem, self.terms
        x = self.lagrangian.point(self.z, problem.leaves)
        bounds = _passed(x, terms.bounds, problem.start, problem.scale, sides.bounds)
        if bounds is not sides.bounds or not len(terms.constraints):
            return None if bounds is sides.bounds else sides._replace(bounds=bounds)
        values = problem.converted(problem.leaves, x).constraints
        found = _passed(values, terms.limits, terms.constraints, self.reach, sides.constraints)
        return None if found is sides.constraints else sides._replace(constraints=found)

    def _released(self, sides: Sides, failure: str | None) -> Sides | None:
        """Without the limits that pull on the point, where they can only push."""
        problem, lagrangian = self.problem, self.lagrangian
        if sides.bounds.any() or sides.constraints.any():
            multipliers = self.z[len(lagrangian.free) :]
            x = problem.start if failure else lagrangian.point(self.z, problem.leaves)
            slope = grad(lagrangian.at_point, **problem.settings)(x, multipliers, problem.leaves)
            forces = np.zeros(len(sides.constraints))
            forces[lagrangian.held] = multipliers * self.reach[lagrangian.held]
            pulls = sides.bounds * slope * problem.scale, -sides.constraints * forces
            slack = 1e-9 * np.abs(self.slope * problem.scale).max()
            limits = self.terms.bounds, self.terms.limits
            loose = [
                (own != 0) & ~(pull <= slack) & _is_wide(limit)
                for own, pull, limit in zip(sides, pulls, limits, strict=True)
            ]
            if any(map(np.any, loose)):
                return Sides(*(own * ~gone for own, gone in zip(sides, loose, strict=True)))
        if failure:
            raise problem.not_converged(failure)
        return None

    def solve(self, b: Any) -> Any:
        x, unsolved = self.curvature.solve(b)
        if unsolved > 1e-6:
            raise self.problem.refusal(
                "the objective is flat along some direction, or all but flat, and the result"
                " depends on where along it the solver stops",
                "Fix redundant unknowns, centre the data, add a small penalty, or use only the"
                " least value.",
            )
        return x


def _objective(x: Any, converted: Any, leaves: Any) -> Any:
    return converted(leaves, x).objective


def _constraints(x: Any, converted: Any, leaves: Any) -> Any:
    return converted(leaves, x).constraints


def _is_wide(limits: Any) -> Any:
    return limits[0] < limits[1]


def _near(values: Any, limits: Any, scale: Any) -> Any:
    above, below = values - limits[0], limits[1] - values
    is_near = np.minimum(above, below) <= _NEAR * np.minimum(scale, limits[1] - limits[0])
    return np.where(is_near | ~_is_wide(limits), np.where(above <= below, -1, 1), 0)


def _passed(values: Any, limits: Any, start: Any, scale: Any, sides: Any) -> Any:
    """`sides` itself, unless a value has passed a limit that it was near to at the start."""
    slack, reach = _SETTLED * scale, _FARTHEST * scale
    is_below = (values < limits[0] - slack) & (start < limits[0] + reach) & (sides == 0)
    is_above = (values > limits[1] + slack) & (start > limits[1] - reach) & (sides == 0)
    return sides - is_below + is_above if np.any(is_below | is_above) else sides


@nondifferentiable
def optimum_of(problem: Problem) -> Optimum:
    if problem.found is None:
        with problem.converted.surroundings.unseen(), np.errstate(all="ignore"):
            problem.found = Optimum(problem)
    return problem.found


nondifferentiable(Problem)


def stationary(problem: Problem, leaves: Any) -> Any:
    """`z`, as a function of the leaves."""
    return optimum_of(problem).z.copy()


@pullback_rule(stationary)
def _(problem: Problem, leaves: Any) -> Any:
    z = stationary(problem, leaves)

    def back(dz: Any) -> Any:
        u = uncurved(problem, leaves, z, dz)
        return None, grad(_slope_along, 1, **problem.settings)(z, leaves, problem, -u)

    return z, back


@jvp_rule(stationary)
def _(primals: Any, tangents: Any) -> Any:
    (problem, leaves), z = primals, stationary(*primals)
    slope = grad(optimum_of(problem).lagrangian, **problem.settings)
    moved = jvp(slope, (z, leaves), (None, tangents[1]), **problem.settings)[1]
    return z, uncurved(problem, leaves, z, -moved)


def _slope_along(z: Any, leaves: Any, problem: Problem, u: Any) -> Any:
    return u @ grad(optimum_of(problem).lagrangian, **problem.settings)(z, leaves)


def _curvature_along(z: Any, leaves: Any, problem: Problem, u: Any, v: Any) -> Any:
    return v @ grad(_slope_along, **problem.settings)(z, leaves, problem, u)


def uncurved(problem: Problem, leaves: Any, z: Any, b: Any) -> Any:
    """`b`, divided by the Hessian of the Lagrangian."""
    with problem.converted.surroundings.unseen():
        return optimum_of(problem).solve(b)


@pullback_rule(uncurved)
def _(problem: Problem, leaves: Any, z: Any, b: Any) -> Any:
    u = uncurved(problem, leaves, z, b)

    def back(du: Any) -> Any:
        v = uncurved(problem, leaves, z, du)
        dz, d_leaves = grad(_curvature_along, (0, 1), **problem.settings)(z, leaves, problem, u, -v)
        return None, d_leaves, dz, v

    return u, back


def minimiser(leaves: Any, problem: Problem) -> Any:
    return optimum_of(problem).lagrangian.point(stationary(problem, leaves), leaves)


def determined(problem: Problem, x: Any) -> Any:
    """A copy of the point. Its tangent along a flat direction is arbitrary, and may not be used."""
    return x * 1.0


@pullback_rule(determined)
def _(problem: Problem, x: Any) -> Any:
    def back(dx: Any) -> Any:
        _require_determined(problem, dx)
        return None, dx

    return determined(problem, x), back


@nondifferentiable
def _require_determined(problem: Problem, dx: Any) -> None:
    optimum = optimum_of(problem)
    if optimum.curvature.may_be_flat:
        free, held = optimum.lagrangian.free, optimum.lagrangian.held
        uncurved(problem, None, None, np.append(np.ravel(dx)[free], np.zeros(len(held))))


def least(problem: Problem, leaves: Any, known: Any) -> Any:
    """The least value. Its slope is the Lagrangian's, and needs none of the point."""
    return known * 1.0


@pullback_rule(least)
def _(problem: Problem, leaves: Any, known: Any) -> Any:
    def back(dy: Any) -> Any:
        lagrangian, z = optimum_of(problem).lagrangian, stationary(problem, leaves)
        return None, pullback(lagrangian, z, leaves, argnums=1, **problem.settings)[1](np.sum(dy))[
            1
        ]

    return least(problem, leaves, known), back


@jvp_rule(least)
def _(primals: Any, tangents: Any) -> Any:
    problem, leaves, known = primals
    given = stationary(problem, leaves), leaves
    moved = jvp(optimum_of(problem).lagrangian, given, (None, tangents[1]), **problem.settings)[1]
    return least(*primals), moved + np.zeros_like(known)[()]
