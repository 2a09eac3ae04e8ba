"""`solve_ivp` and `odeint`. Their values are the library's, and their pullback is an adjoint."""

import functools
from typing import Any

import numpy as np
import scipy.integrate as integrate

from adcompiler import (
    MissingRuleError,
    UnsupportedError,
    call_opaque,
    closure_convert,
    composition_rule,
    implicit,
    jvp_rule,
    nondifferentiable,
    pullback_rule,
    stop_gradient,
)

from ..helpers import show_switches
from ..own import with_value
from .calls import Calls, first_state, require_an_equation
from .replays import history_of
from .sensitivities import AUTOMATIC
from .solving import (
    arguments_of,
    constant_copy,
    derived,
    gradient_of,
    require_converged,
    unseen,
)
from .trajectories import Run, Steps, Trajectory, right_side

_ODEINT_TOLERANCE = 1.49012e-8

nondifferentiable(Trajectory, history_of)


def states_at(path: Trajectory, leaves: Any, y0: Any, t0: Any, times: Any, known: Any) -> Any:
    """The state at each time, as the rows of `known`."""
    return known.copy(order="K")


def _slopes(path: Trajectory, leaves: Any, times: Any, states: Any) -> Any:
    known = unseen(path, "slopes", times, states)
    return derived(known, _right_sides, (leaves, times, states), path.converted)


def _right_sides(inputs: Any, converted: Any) -> Any:
    leaves, times, states = inputs
    return np.array(
        [right_side(leaves, t, y * 1, converted) for t, y in zip(times, states, strict=True)]
    )


@pullback_rule(states_at)
def _(path: Trajectory, leaves: Any, y0: Any, t0: Any, times: Any, known: Any) -> Any:
    states = states_at(path, leaves, y0, t0, times, known)

    def back(dy: Any) -> Any:
        d_t0, d_y0, *d_leaves = gradient_of(path, [t0, y0, *leaves], times, dy)

        def d_times() -> Any:
            return np.sum(np.real(dy * np.conj(_slopes(path, leaves, times, states))), axis=1)

        return None, d_leaves, d_y0, d_t0, d_times

    return states, back


def _at_fixed_times(inputs: Any, path: Trajectory) -> Any:
    varied, times, moved = inputs
    return path.along((varied, times), (moved, np.zeros(len(times))))


@jvp_rule(states_at)
def _(primals: Any, tangents: Any) -> Any:
    (path, leaves, y0, t0, times, _), (_, d_leaves, d_y0, d_t0, d_times, _) = primals, tangents
    states, moved = states_at(*primals), [d_t0, d_y0, *d_leaves]
    known = unseen(path, "tangents", times, *moved)
    d_states = derived(known, _at_fixed_times, ([t0, y0, *leaves], times, moved), path)
    return states, d_states + _slopes(path, leaves, times, states) * d_times[:, None]


def first_order_only(crossing: Any, site: Any) -> Any:
    """A copy of an event's time and state, whose second derivatives are refused."""
    return stop_gradient(crossing)


def final(d: Any, crossing: Any, site: Any) -> Any:
    """`d` depends on `crossing`, which is passed so that an attempt to differentiate is noticed."""
    return stop_gradient(d)


@pullback_rule(first_order_only)
def _(crossing: Any, site: Any) -> Any:
    return first_order_only(crossing, site), lambda d: (final(d, crossing, site),)


@jvp_rule(first_order_only)
def _(primals: Any, tangents: Any) -> Any:
    return first_order_only(*primals), final(tangents[0], *primals)


@pullback_rule(final)
def _(d: Any, crossing: Any, site: Any) -> Any:
    raise MissingRuleError(
        "the time and the state of an event have first derivatives only",
        "For higher ones, find that time with brentq on the dense output.",
        site(),
    )


# Partials of these compile to typed code. Closures that are made in a file of rules do not.


def _time_first(function: Any, extra: Any, t: Any, y: Any) -> Any:
    return function(t, y, *extra)


def _state_first(function: Any, extra: Any, t: Any, y: Any) -> Any:
    return function(y, t, *extra)


def _vectorized(function: Any, extra: Any, t: Any, y: Any) -> Any:
    return np.ravel(function(t, y[:, None], *extra))


def _stepped(
    given: dict[str, Any], events: list[Any], wants_steps: bool
) -> tuple[Any, Calls, Steps | None]:
    """The result of `solve_ivp`, its calls, and its steps if keeping them changes nothing."""
    # DOP853 calls the right side for an interpolant, and an event may leave an empty step.
    is_free = given["method"] in ("RK23", "RK45", "Radau", "BDF", "LSODA") and not events
    is_free, calls = (is_free and wants_steps) or given["dense_output"], Calls()
    noted = {"fun": calls.noting(given["fun"]), "dense_output": is_free}
    noted |= {"events": list(map(calls.watching, events))} if events else {}
    noted |= {"jac": calls.watching(given["jac"])} if "jac" in given else {}
    result = integrate.solve_ivp(**(given | noted))
    steps = Steps.of(result) if is_free and result.success else None
    result.sol = result.sol if given["dense_output"] else None
    return result, calls.closed(), steps


def _by_odeint(given: dict[str, Any]) -> tuple[Any, Any, Calls]:
    calls, is_time_first = Calls(), given["tfirst"]
    noted = {"func": calls.noting(given["func"], is_time_first), "full_output": True}
    noted["Dfun"] = calls.watching(given["Dfun"], is_time_first)
    rows, report = integrate.odeint(**(given | noted))
    return rows, report, calls.closed()


class DenseSolution:
    """Stands for an `OdeSolution`. Each call of it costs one integration of the adjoint."""

    def __init__(self, plain: Any, states: Any, first: Any, last: Any) -> None:
        self.plain, self.states, self.n_segments = plain, states, plain.n_segments
        self.ts = np.concatenate([[first], plain.ts[1:-1], [last]])
        self.t_min, self.t_max = (first, last) if plain.ascending else (last, first)

    def __call__(self, t: Any) -> Any:
        known, times = self.plain(stop_gradient(t)), np.asarray(np.ravel(t), float)
        slack = 1e-12 * (self.plain.t_max - self.plain.t_min)
        fixed = stop_gradient(times)
        if np.any(fixed < self.plain.t_min - slack) or np.any(fixed > self.plain.t_max + slack):
            cause = "the dense output is differentiated outside the span that was solved"
            raise UnsupportedError(cause, "Extend t_span to the times at which it is called.")
        states = self.states(times, np.atleast_2d(known.T))
        return states.T if known.ndim == 2 else states[0]


def _ends(given: dict[str, Any], plain: Any) -> tuple[Any, Any]:
    """The span's first and last time as floats, and the times of the solver's output."""
    first, last = (float(t) for t in given["t_span"])
    if given["t_eval"] is not None:
        return (first, last), np.asarray(given["t_eval"], float)[: len(plain.t)]
    return (first, last), np.concatenate([[first], plain.t[1:-1], [last]])


def _crossing(event: Any, extra: Any, path: Trajectory, time: Any, state: Any) -> tuple[Any, Any]:
    """An event's time and state. To first order, the state moves on along its tangent."""
    slope = unseen(path, "slopes", [time], stop_gradient(state)[None])[0]
    t = implicit(lambda t: event(t, state + (t - time) * slope, *extra), lambda: time)()
    crossing: tuple[Any, Any] = first_order_only((t, state + (t - time) * slope), path.where)
    return crossing


@composition_rule(integrate.solve_ivp, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(integrate.solve_ivp, args, kwargs)
    fun, extra = given["fun"], () if given["args"] is None else given["args"]
    events = [given["events"]] if callable(given["events"]) else list(given["events"] or ())
    form = _vectorized if given["vectorized"] else _time_first
    converted, leaves = closure_convert(functools.partial(form, fun, tuple(extra)))
    options = _options(given, extra)
    given_y0 = np.array(given["y0"], complex if np.iscomplexobj(given["y0"]) else float)
    history = history_of(fun)
    wants_steps = history.needs_steps(converted.options.backend)
    result, calls, steps = call_opaque(_stepped, given, events, wants_steps)
    require_converged(result.success, result.message)
    plain, calls, constants = stop_gradient((result, calls, leaves))

    (first, last), times = _ends(given, plain)
    crossings = [(k, t) for k in range(len(events)) for t in plain.t_events[k]]
    stop = None
    if plain.status == 1:
        stop = max(range(len(crossings)), key=lambda i: abs(crossings[i][1] - first))
        last = crossings[stop][1]
        times = np.concatenate([times[:-1], [last]]) if given["t_eval"] is None else times
    rows = np.reshape(np.transpose(plain.y), (len(times), len(given_y0)))
    require_an_equation(calls, converted, constants, rows, options.get("atol", 1e-6))
    y0 = first_state(calls, converted, leaves, constants, stop_gradient(first), given_y0)
    show_switches(converted, leaves, stop_gradient(first), y0.copy())
    span, start, outputs, steps = stop_gradient([(first, last), y0, (times, rows), steps])
    run = Run(outputs, steps, calls.times, history)
    path = Trajectory(converted, constants, span, start, options, run)
    states = functools.partial(states_at, path, leaves, y0, first)

    found = [np.reshape(y, (-1, len(y0))) for y in plain.y_events or ()]
    rows = states(
        np.concatenate([times, [t for _, t in crossings]]), np.concatenate([rows, *found])
    )
    moved = [
        _crossing(events[k], extra, path, t, rows[len(times) + i])
        for i, (k, t) in enumerate(crossings)
    ]
    rows = rows[: len(times)]
    if y0 is not given_y0 and given["t_eval"] is None and given["method"] in AUTOMATIC:
        rows = np.concatenate([[given_y0], rows[1:]])  # it calls the right side on a copy
    for k in {k for k, _ in crossings}:
        own = [pair for pair, crossing in zip(moved, crossings, strict=True) if crossing[0] == k]
        result.t_events[k] = np.array([t for t, _ in own])
        result.y_events[k] = np.array([y for _, y in own])
    if stop is not None:
        last = moved[stop][0]
        if given["t_eval"] is None:
            times = np.concatenate([times[:-1], [last]])
            rows = np.concatenate([rows[:-1], [moved[stop][1]]])
    if len(times):
        result["t"], result["y"] = with_value(plain.t, times), with_value(plain.y, rows.T)
    if plain.sol is not None:
        result["sol"] = DenseSolution(plain.sol, states, first, last)
    return result


def _options(given: dict[str, Any], extra: Any) -> dict[str, Any]:
    """What decides the steps."""
    others = ("fun", "t_span", "y0", "t_eval", "dense_output", "events", "vectorized", "args")
    options = {name: value for name, value in given.items() if name not in others}
    if callable(jacobian := options.get("jac")):
        options["jac"] = constant_copy(functools.partial(_time_first, jacobian, tuple(extra)))
    options.pop("first_step", None)  # it may be longer than the span up to an event
    return stop_gradient(options)


@composition_rule(integrate.odeint, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(integrate.odeint, args, kwargs)
    func, extra = given["func"], given["args"]
    form = _time_first if given["tfirst"] else _state_first
    converted, leaves = closure_convert(functools.partial(form, func, extra))
    rows, report, calls = call_opaque(_by_odeint, given)
    require_converged(report["message"].startswith(("Integration s", "Nothing")), report["message"])
    constants, rows, calls = stop_gradient((leaves, rows, calls))

    times, given_y0 = np.array(given["t"], float), np.array(given["y0"], float, ndmin=1)
    options = {"method": "LSODA", "max_step": given["hmax"] or np.inf}
    for name in ("rtol", "atol"):
        options[name] = _ODEINT_TOLERANCE if given[name] is None else given[name]
    if given["ml"] is not None or given["mu"] is not None:
        options |= {"lband": given["ml"], "uband": given["mu"]}
    fixed, options = stop_gradient([times, options])
    span = float(fixed[0]), float(fixed[-1])
    require_an_equation(calls, converted, constants, rows, options["atol"])
    y0 = first_state(calls, converted, leaves, constants, span[0], given_y0)
    show_switches(converted, leaves, span[0], y0.copy())
    run = Run((fixed, rows), None, calls.times, history_of(func))
    path = Trajectory(converted, constants, span, stop_gradient(y0), options, run)
    rows = states_at(path, leaves, y0, times[0], times, rows)
    if y0 is not given_y0:  # it calls the right side on a copy
        rows = np.concatenate([[given_y0], rows[1:]])
    return (rows, report) if given["full_output"] else rows
