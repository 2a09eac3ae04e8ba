"""Jumps and singular points that move are refused at any size, and kinks are not."""

import math

import numpy as np
import pytest
from scipy import optimize
from scipy.integrate import dblquad, odeint, quad, solve_ivp
from scipy.special import expit
from solvers.outcomes import assert_gradient, assert_refused

import adcompiler as ad

TIGHT = {"rtol": 1e-8, "atol": 1e-10}
# Each has a step that moves with `p`, near 0.7.
STEPS = {
    "comparison": lambda t, p: t < p,
    "branch": lambda t, p: 1.0 if 0.1 < t < p else 0.0,
    "where": lambda t, p: np.where(np.full(3, t) < [9, 9, 1] * np.full(3, p), 1.0, 0.0).sum(),
    "sign": lambda t, p: np.sign(p - t),
    "heaviside": lambda t, p: np.heaviside(p - t, 0.5),
    "floor": lambda t, p: math.floor(t / p),
    "remainder": lambda t, p: t % p,
    "astype": lambda t, p: np.array([t * p]).astype(int)[0],
    "searchsorted": lambda t, p: np.searchsorted([0.5, 9], t * p),
    "argmax": lambda t, p: np.argmax([p, t]),
    "sorted": lambda t, p: sorted([(p, 0.0), (t, 1.0)])[0][1],
    "angle": lambda t, p: np.angle(-1 + 1j * (t - p)),
    "window": lambda t, p: (t - p) ** 2 < 0.01,
    "force of a kink": lambda t, p: ad.grad(lambda q: abs(q - p))(t),
}


def integral(f, **options):
    return quad(f, 0, 2, **options)[0]


def final(f, y0, end=2, **options):
    return solve_ivp(f, (0, end), y0, **(TIGHT | options)).y[-1, -1]


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_small_step_on_a_large_integrand(step):
    assert_refused(lambda p: integral(lambda t: 1e9 * np.exp(-t) + step(t, p)), 0.7, "jumps", "")


REFUSED = {
    "integrand jumps": [
        lambda p: integral(lambda t: 1e8 * p[0] * t + (t < p[1])),
        lambda p: dblquad(lambda y, x: 1e8 + (x < p[1]), 0, 1, 0, 1)[0],
        lambda p: integral(lambda t: expit((p[1] - t) / 1e-7), points=[0.7]),
    ],
    "derivative did not converge": [
        lambda p: integral(lambda t: np.log(abs(t - p[1])), points=[0.7]),
        lambda p: integral(lambda t: 1e-12 * np.log((t - p[1]) ** 2), points=[0.7]),
    ],
    "right side jumps": [
        lambda p: final(lambda t, y: [1e8 + (t < p[1])], [0]),
        lambda p: final(lambda t, y: [1.0, 1e8 + (y[0] > 1.5)], p),
        lambda p: final(lambda t, y: [1e8 + 1j * (t > -p[1])], [0j], -2).imag,
        lambda p: odeint(lambda y, t: 1e-8 * (t < p[1]) - y, 1, [0, 2])[1, 0],
        lambda p: solve_ivp(lambda t, y: [expit((p[1] - t) / 1e-4)], (0, 2), [0]).y[0, -1],
    ],
    "jumps over zero": [
        lambda p: optimize.bisect(lambda t: t - p[0] + 1e-9 * np.sign(t - p[1]), 0, 2),
        lambda p: optimize.brentq(lambda t: t - p[0] + 1e-5 * (np.floor(10 * t) - 6.5), 0, 2),
        lambda p: ad.implicit(lambda t: t - p[0] + 1e-9 * np.sign(t - p[1]), lambda: 0.7)(),
        lambda p: optimize.fsolve(lambda v: v - p + 1e-5 * np.sign(v[0] - p[1]), [1.0, 1.0])[1],
        lambda p: solve_ivp(
            lambda t, y: [1], (0, 2), [0], events=lambda t, y: y[0] - p[0] + 1e-5 * np.sign(t - 0.7)
        ).t_events[0][0],
    ],
}


@pytest.mark.parametrize(("words", "f"), [(words, f) for words in REFUSED for f in REFUSED[words]])
def test_refusals(words, f):
    assert_refused(f, np.array([0.7, 0.7]), words, "")


def guarded(x, is_near):
    return 1.0 if is_near else math.expm1(x) / x


def faded(t, y, rate):
    return [0.0 if y[0] < 1e-10 else -rate * y[0], y[0]]


# A function of one number, the point, the derivative there, and the tolerance.
RIGHT = {
    "branch": (lambda p: integral(lambda t: t - p if t > p else 0.0), 0.7, -1.3, 1e-7),
    "cusp": (lambda p: integral(lambda t: abs(t - p) ** 0.5), 0.7, 0.7**0.5 - 1.3**0.5, 1e-6),
    "small units": (lambda p: integral(lambda t: 1e-20 * abs(t - p)), 0.7, -6e-21, 1e-3),
    "steep": (lambda p: integral(lambda t: expit((p - t) / 1e-4)), 0.7, 1, 1e-7),
    "fixed singularity": (
        lambda p: integral(lambda t: p * np.log(abs(t - 1)), points=[1]),
        3.0,
        -2,
        1e-7,
    ),
    "guard": (
        lambda p: integral(lambda t: guarded(t - p, np.isclose(t, p))),
        1.0,
        2 - 2 * np.cosh(1),
        1e-4,
    ),
    "jump at its limit": (lambda p: quad(lambda t: 1e3 + (t < p), 0, p)[0], 0.7, 1001, 1e-9),
    "steep right side": (
        lambda p: solve_ivp(lambda t, y: [expit((p - t) / 0.01)], (0, 2), [0]).y[0, -1],
        0.7,
        1,
        1e-2,
    ),
    "cut off when spent": (lambda p: final(faded, [1, 0], 30, args=(p,)), 1.0, -1, 1e-6),
    "wrapped angle": (
        lambda p: final(lambda t, y: [p, np.cos(y[0] % (2 * np.pi))], [0, 0], 9, rtol=1e-6),
        1.0,
        9 * np.cos(9) - np.sin(9),
        1e-4,
    ),
    "quiet pulse": (
        lambda p: odeint(lambda y, t: p * np.exp(-(((t - 37) / 0.2) ** 2)), 0, [0, 100])[1, 0],
        0.0,
        0.2 * np.sqrt(np.pi),
        1e-5,
    ),
    "root beside a jump": (
        lambda p: optimize.brentq(lambda t: t - p + 1e-4 * np.sign(t - 0.7), 0, 2),
        0.7003,
        1,
        1e-9,
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_what_has_no_jump_that_counts(name):
    assert_gradient(*RIGHT[name])


# Writes to the state


def warmed(t, u, left):
    u[0] = left
    return [0, u[0] - u[1]]


@pytest.mark.parametrize("first", [0.0, 5.0])
@pytest.mark.parametrize("method", ["RK45", "BDF", "LSODA", "odeint"])
def test_a_boundary_value_that_the_right_side_sets(method, first):
    def f(left):
        if method == "odeint":
            return np.sum(odeint(warmed, [first, 0], [0, 1], (left,), tfirst=True, **TIGHT))
        found = solve_ivp(warmed, (0, 1), np.array([first, 0]), method, args=(left,), **TIGHT)
        return np.sum(found.y[:, [0, -1]])

    # LSODA returns the first state as it was given, and the others as it was written.
    assert_gradient(f, 5.0, 2 - 1 / np.e + (method in ("RK45", "BDF")), 1e-5)


def bounded(t, y, least):
    np.maximum(y, least, out=y)
    return -y


def test_a_bound_that_is_never_reached():
    assert_gradient(lambda y0: final(bounded, [y0], args=(0,)), 1.0, np.exp(-2), 1e-6)


@pytest.mark.parametrize(
    "f",
    [
        lambda p: final(bounded, [p], args=(0.5,)),
        lambda p: odeint(bounded, [p], [0, 2], (0.5,), tfirst=True)[1, 0],
        lambda p: final(lambda t, y: -y, np.array([p]), events=lambda t, y: bounded(t, y, 0.5)[0]),
    ],
)
def test_other_writes_to_the_state(f):
    assert_refused(f, 1.0, "writes to the solver's state", "")


def test_a_right_side_with_a_memory():
    def f(power):
        is_on = [True]

        def thermostat(t, y):
            is_on[0] = y[0] < 0.5 or (is_on[0] and y[0] < 1)
            return [power if is_on[0] else -1.0]

        return final(thermostat, [0], 1.7, max_step=0.01)

    assert_refused(f, 1.0, "two values", "")
