"""`scipy.integrate.quad`, by Leibniz's rule. The integrand's slope gets a quadrature of its own."""

import functools
import itertools
from typing import Any

import numpy as np
import scipy.integrate as integrate

from adcompiler import (
    MissingRuleError,
    NonFiniteError,
    UnsupportedError,
    call_opaque,
    closure_convert,
    composition_rule,
    jvp,
    jvp_rule,
    nondifferentiable,
    pullback_rule,
    stop_gradient,
)

from ..helpers import Layout, call_site, is_device, show_switches, to_host
from .courses import NEGLIGIBLE, Course, defined
from .jumps import moving_jump, sharp_places
from .solving import (
    arguments_of,
    as_tuple,
    derived,
    gradient_of,
    require_converged,
    require_repeatable,
    unseen,
)

# Up to so many slopes are integrated one by one, with extrapolation. More share their subintervals.
_MOST_SEPARATE = 8
_MOST_SUBINTERVALS = 2000
_PASSED_ON = ("epsabs", "epsrel", "points", "weight", "wvar", "maxp1", "limlst")
_COARSEST = 1e-4
_NODES = 21  # in each of QUADPACK's subintervals


def _fetched(number: Any) -> Any:
    """QUADPACK takes one of CuPy's numbers by converting it to a float."""
    return to_host(number) if is_device(number) else number


def _integrand(function: Any, extra: Any, t: Any) -> Any:
    return _fetched(function(t, *extra))


def _sampled_quad(given: dict[str, Any], integrand: Any) -> tuple[Any, Any, Any]:
    """The library's result with its report, where it called the integrand, and the last value."""
    samples: list[float] = []
    last = [0.0]

    def noted(t: float) -> Any:
        samples.append(t)
        last[0] = integrand(t)
        return last[0]

    result = integrate.quad(**(given | {"func": noted, "args": (), "full_output": True}))
    return result, np.array(samples), np.array(last[0])


def _complaint(result: Any, is_complex: bool) -> Any:
    reports = result[2].values() if is_complex else [result[2:]]
    return next((report[1] for report in reports if isinstance(report, tuple) and report[1:]), None)


def _height(inputs: Any, converted: Any) -> Any:
    return converted(*inputs)


def _slope(converted: Any, leaves: Any, d_leaves: Any, t: Any) -> Any:
    moved = jvp(converted, (leaves, t), (d_leaves, None))[1]
    return 0.0 if moved is None else moved


@nondifferentiable
def _size(layout: Layout, parts: Any) -> float:
    return float(np.abs(layout.joined(parts)).max()) or 1.0


class _Integral:
    def __init__(self, converted: Any, leaves: Any, given: dict[str, Any], samples: Any) -> None:
        self.converted, self.leaves, self.layout = converted, leaves, Layout(leaves)
        self.limits, self.samples = (given["a"], given["b"]), np.unique(samples)
        self.options = {name: given[name] for name in _PASSED_ON}
        self.units = (1.0, 1j)[: 1 + bool(given["complex_func"])]
        self.where = call_site()
        self.gradients: Any = None
        self.weight_moves = False  # whether its parameters, or the limits, are differentiated

    def height(self, end: int) -> Any:
        """The integrand at the first limit or at the second."""
        limit, other = self.limits[end], self.limits[1 - end]
        if np.isinf(limit):
            return 0.0
        if self.options["weight"] is not None:
            cause = "the rule for scipy.integrate.quad does not cover the limits, given a weight"
            raise MissingRuleError(cause, "Put the weight into the integrand.", self.where())
        function, span = self.converted.bind(self.leaves), np.clip(other - limit, -1, 1)
        hair = 16 * np.finfo(float).eps * np.sign(span) * max(abs(limit), abs(span))
        steps = 0, hair, 64 * hair, 1e-9 * span, 1e-3 * span
        height, inside, nearest, near, far = (defined(function, float(limit + d)) for d in steps)
        if not abs(height - near) <= 0.1 * max(abs(near), abs(far)):
            raise NonFiniteError(
                "the integrand is singular or jumps at a limit that is being differentiated",
                "Integrate over u in [0, 1] instead, with t = a + (b - a) * u.",
                self.where(),
            )
        # A small jump at the limit itself leaves the value inside as the one that counts.
        return inside if abs(height - inside) > 2 * abs(inside - nearest) else height

    def cotangents(self, limits: Any, dy: Any) -> list[Any]:
        parts = [np.real(dy), np.imag(dy)]
        return self.layout.split(np.array(parts[: len(self.units)]) @ self.slopes())

    def tangent(self, d_leaves: Any) -> Any:
        moved = self.layout.joined(d_leaves)
        return np.array(self.units) @ self.slopes() @ moved if moved.any() else 0.0

    def along(self, inputs: Any, directions: Any) -> Any:
        """The tangent, as an integral that can be differentiated."""
        (leaves, limits), (d_leaves, d_limits) = inputs, directions
        if self.weight_moves:
            cause = "the rule for scipy.integrate.quad covers no limit or wvar, given a weight"
            raise MissingRuleError(cause, "Put the weight into the integrand.", self.where())
        limits = limits if self.options["weight"] is None else stop_gradient(limits)
        total = self.at_limits(leaves, limits, d_limits)
        if not leaves:
            return total
        size = _size(self.layout, d_leaves)
        slope = functools.partial(_slope, self.converted, leaves, [d / size for d in d_leaves])
        options = self.options | {"complex_func": len(self.units) > 1, "limit": _MOST_SUBINTERVALS}
        return total + size * integrate.quad(slope, limits[0], limits[1], **options)[0]

    def at_limits(self, leaves: Any, limits: Any, d_limits: Any) -> Any:
        ends = np.flatnonzero(stop_gradient(d_limits)).tolist()
        return sum((self.signed_height(leaves, limits, end) * d_limits[end] for end in ends), 0.0)

    def signed_height(self, leaves: Any, limits: Any, end: int) -> Any:
        height = unseen(self, "height", end)
        if not np.isinf(self.limits[end]):
            height = derived(height, _height, (leaves, limits[end]), self.converted)
        return height if end else -height

    def slopes(self) -> Any:
        """The gradient of the real part, and of any imaginary part, as rows."""
        with np.errstate(all="ignore"):
            self.gradients = self._slopes() if self.gradients is None else self.gradients
        return self.gradients

    def _slopes(self) -> Any:
        if len(self.samples) < 2:
            return np.zeros((len(self.units), self.layout.size))
        course = Course(self.converted, self.leaves, self.samples, None, NEGLIGIBLE)
        if (place := moving_jump(course, course, sharp_places(course))) is not None:
            raise UnsupportedError(
                f"the integrand jumps at {place:.6g}, or all but jumps, and that place is being"
                " differentiated",
                "Split the integral there, so that the place is a limit.",
                self.where(),
            )
        # In small units, `epsabs` alone would pass any result, even for a slope that diverges.
        times = self.samples[:: len(self.samples) // _NODES or 1]
        area = np.diff(times) @ np.nan_to_num([np.max(abs(course.value(t))) for t in times[1:]])
        scale = area / (np.abs(self.layout.joined(self.leaves)).max(initial=0) or 1)
        self.options["epsabs"] = min(self.options["epsabs"], _COARSEST * scale or np.inf)
        return np.array([self._integrated(unit) for unit in self.units])

    def _edges(self, more: Any = ()) -> list[float]:
        """The limits, and the places between them at which the integral is split.

        Where a singular point moves, its two sides diverge, which their sum would not show.
        """
        low, high = sorted(map(float, self.limits))
        inner = [*more, *(() if self.options["points"] is None else self.options["points"])]
        if str(self.options["weight"]).startswith("alg"):  # that weight is tied to the limits
            inner = []
        return [low, *sorted({float(t) for t in inner if low < t < high}), high]

    def _integrated(self, unit: complex) -> Any:
        @functools.cache
        def slopes(t: float) -> Any:
            return self.converted.gradient(unit, t)

        # A slope may be confined to where the integrand is steep, and the solver closed in on it.
        edges, close = self._edges(), self._edges(self.samples[_NODES:-_NODES:_NODES])
        is_refined = len(self.samples) > 3 * _NODES * (len(edges) - 1)
        total, failed = self._quadrature(slopes, close if is_refined else edges)
        if failed and is_refined:  # extrapolation to a singular point needs more room
            rough, (total, failed) = total, self._quadrature(slopes, edges)
            failed |= not np.allclose(rough, total, 0, 1e-3 * np.abs(total).max())
        if failed or not np.isfinite(total).all():
            raise NonFiniteError(
                "the integral of the integrand's derivative did not converge",
                "Remove its singularities by a change of variable, or loosen the tolerances.",
                self.where(),
            )
        return total if self.limits[0] < self.limits[1] else -total

    def _quadrature(self, slopes: Any, edges: list[float]) -> tuple[Any, bool]:
        """The integral of each slope, and whether one did not converge."""
        options = self.options
        if self.layout.size > _MOST_SEPARATE and options["weight"] is None:
            shared = {name: options[name] for name in ("epsabs", "epsrel")}
            total, _, report = integrate.quad_vec(
                slopes, edges[0], edges[-1], norm="max", points=edges, full_output=True, **shared
            )
            failed = report.status not in (0, 2)
        else:
            options = options | {"limit": _MOST_SUBINTERVALS, "full_output": True, "points": None}
            results = [
                integrate.quad(lambda t, k: slopes(t)[k], a, b, (k,), **options)
                for a, b in itertools.pairwise(edges)
                for k in range(self.layout.size)
            ]
            total = np.reshape([result[0] for result in results], (len(edges) - 1, -1)).sum(axis=0)
            # A slope that cancels cannot meet a relative tolerance, and QUADPACK reports roundoff.
            floor = max(options["epsabs"], options["epsrel"] * np.abs(total).max())
            failed = any(
                result[3:]
                and ("occurrence of roundoff" not in result[3] or result[1] > 100 * floor)
                for result in results
            )
        return total, failed


nondifferentiable(_Integral, _complaint)


def integral(problem: _Integral, leaves: Any, a: Any, b: Any, wvar: Any, known: Any) -> Any:
    return stop_gradient(known)


@pullback_rule(integral)
def _(problem: _Integral, leaves: Any, a: Any, b: Any, wvar: Any, known: Any) -> Any:
    def back(dy: Any) -> Any:
        limits = np.array([a, b], float)

        def d_limit(end: int) -> Any:
            return np.real(dy * np.conj(problem.signed_height(leaves, limits, end)))

        return (
            None,
            lambda: gradient_of(problem, leaves, limits, dy),
            lambda: d_limit(0),
            lambda: d_limit(1),
        )

    return integral(problem, leaves, a, b, wvar, known), back


@jvp_rule(integral)
def _(primals: Any, tangents: Any) -> Any:
    (problem, leaves, a, b, _, _), (_, d_leaves, da, db, d_wvar, _) = primals, tangents
    if np.any(d_wvar):
        cause = "the rule for scipy.integrate.quad has no derivative in wvar"
        raise MissingRuleError(cause, "Put the weight into the integrand.", problem.where())
    limits, d_limits = (
        np.array([a, b], float),
        np.array([0.0 if d is None else d for d in (da, db)]),
    )
    inside = derived(
        unseen(problem, "tangent", d_leaves), _inside, (leaves, limits, d_leaves), problem
    )
    return integral(*primals), inside + problem.at_limits(leaves, limits, d_limits)


def _inside(inputs: Any, problem: _Integral) -> Any:
    return problem.along(inputs[:2], (inputs[2], np.zeros(2)))


@composition_rule(integrate.quad, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(integrate.quad, args, kwargs)
    given["a"], given["b"] = _fetched(given["a"]), _fetched(given["b"])
    func, extra, is_complex = given.pop("func"), as_tuple(given.pop("args")), given["complex_func"]
    if not callable(func) or (is_complex and given["b"] < given["a"]):
        cause = "the rule for scipy.integrate.quad does not cover this integrand or these limits"
        raise MissingRuleError(cause, "Pass a Python function, and complex ones rising limits.")

    integrand = functools.partial(_integrand, func, extra)
    converted, leaves = closure_convert(integrand)
    result, samples, last = call_opaque(_sampled_quad, given, integrand)
    complaint, samples = _complaint(result, is_complex), stop_gradient(samples)
    require_converged(complaint is None, complaint)
    constants = stop_gradient(leaves)
    if len(samples):
        require_repeatable(converted, constants, [((float(samples[-1]),), stop_gradient(last))])
        show_switches(converted, leaves, float(samples[0]))
    ends, wvar = (given["a"], given["b"]), given["wvar"]
    problem = _Integral(converted, constants, stop_gradient(given), samples)
    if given["weight"] is not None:
        problem.weight_moves = bool(closure_convert(lambda: (ends, wvar))[1])
    y = integral(problem, leaves, *ends, wvar, stop_gradient(result[0]))
    return (y, *result[1 : None if given["full_output"] else 2])
