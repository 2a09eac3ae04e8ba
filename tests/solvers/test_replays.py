"""Gradients from Runge-Kutta steps in machine code, and where the adjoint takes over."""

import numpy as np
import pytest
from adcompiler.rules.scipy import replays, trajectories
from scipy.integrate import odeint, solve_ivp
from solvers.outcomes import assert_refused

import adcompiler as ad

TIMES = np.array([0.0, 0.5, 0.5, 2.0])


def natively(f):
    return ad.grad(f, backend="native")


def logistic(t, y, rate):
    return [rate * y[0] * (1 - y[0])]


def exact(p, t):
    return np.sum(1 / (1 + (1 / p[1] - 1) * np.exp(-p[0] * t)))


@pytest.fixture
def no_adjoint(monkeypatch):
    monkeypatch.setattr(trajectories, "Adjoint", None)


@pytest.mark.parametrize("sign", [1, pytest.param(-1, marks=pytest.mark.slow)])
def test_a_smooth_problem_needs_no_adjoint(sign, no_adjoint):
    def by_odeint(p):
        return np.sum(odeint(logistic, p[1:], sign * TIMES, (p[0],), tfirst=True))

    def by_solve_ivp(p):
        return solve_ivp(logistic, (0, sign * 2), p[1:], args=(p[0],), rtol=1e-7).y[0, -1]

    p = np.array([1.3, 0.2])
    np.testing.assert_allclose(natively(by_odeint)(p), ad.grad(exact)(p, sign * TIMES), 2e-8)
    np.testing.assert_allclose(natively(by_solve_ivp)(p), ad.grad(exact)(p, sign * 2), 1e-7)


def test_a_state_at_rest_has_steps_that_are_too_long():
    def f(y0):
        return solve_ivp(logistic, (0, 9), [y0], args=(-3.0,), rtol=1e-8, atol=1e-20).y[0, -1]

    assert np.isclose(natively(f)(0.0), np.exp(-27), 1e-6, 0)


@pytest.mark.slow
def test_a_steep_step_is_still_refused():
    def f(when):
        return solve_ivp(lambda t, y: [1e3 + np.tanh((t - when) * 1e7)], (0, 2), [0]).y[0, -1]

    assert_refused(f, 0.7, "jumps near", "solve_ivp", natively)


def test_misses_make_replays_ever_rarer():
    history, attempts = replays.History(spent=1.0), []
    for call in range(16):
        if history.is_due("auto"):
            history.tried(lambda: attempts.append(call))  # noqa: B023
        history.timed(list)
    assert attempts == [0, 1, 4, 11]
