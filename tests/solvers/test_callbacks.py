"""How differentiated values reach a callback, and that its extra calls leave no trace."""

import dataclasses
import functools
import io
import logging

import numpy as np
import pytest
from scipy.integrate import odeint, quad, solve_ivp
from scipy.optimize import brentq
from solvers.outcomes import assert_refused

import adcompiler as ad
from adcompiler import call_opaque, closure_convert, composition_rule

LEVEL, CALLS = 0.0, 0
# Each gives half of `f(0)`, for a function `f` that is constant.
SOLVERS = {
    "brentq": lambda f: brentq(lambda t: 2 * t - f(t), -9, 9),
    "quad": lambda f: quad(f, 0, 0.5)[0],
    "solve_ivp": lambda f: solve_ivp(lambda t, y: [f(t)], (0, 0.5), [0]).y[0, -1],
    "odeint": lambda f: odeint(lambda y, t: f(t), 0, [0, 0.5])[1, 0],
}
each_solver = pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)


@dataclasses.dataclass
class Source:
    levels: np.ndarray
    calls: int = 0

    def square(self, t):
        self.calls += 1
        return self.levels[0] ** 2


def global_square(t):
    return LEVEL**2


@each_solver
def test_each_route_is_seen_as_it_was_at_the_call(solve):
    def f(x):
        global LEVEL
        LEVEL, source, local = x, Source(np.array([x])), x
        callbacks = global_square, source.square, lambda t: local**2
        total = sum(map(solve, (*callbacks, functools.partial(lambda t, c: c * c, c=x))))
        LEVEL = source.levels[0] = local = 7 * x
        return total

    assert ad.value_and_grad(f)(3.0) == pytest.approx((18, 12))


@each_solver
def test_side_effects_happen_as_often_as_in_the_plain_call(solve, capsys, caplog):
    def f(x):
        global CALLS
        CALLS, source, seen, counts, file = 0, Source(np.array([x])), [], np.zeros(1), io.StringIO()
        rng = np.random.default_rng(0)

        def noisy(t):
            global CALLS
            CALLS += 1
            counts[0] += 1
            seen.append(rng.integers(9))
            file.write("called")
            print("called")
            logging.warning("called")
            return source.square(t)

        y = solve(noisy)
        return y, (source, seen, counts, file, rng)

    def effects(source, seen, counts, file, rng):
        logged = len(caplog.records)
        caplog.clear()
        texts = file.getvalue(), capsys.readouterr().out
        return CALLS, source.calls, seen, counts[0], *texts, logged, rng.random()

    plain = effects(*f(3.0)[1])
    gradient, state = ad.grad(f, has_aux=True)(3.0)
    assert gradient == pytest.approx(3)
    assert effects(*state) == plain


@each_solver
def test_a_memo_in_the_callback_hides_nothing(solve):
    def f(x):
        memo = {}

        def remembering(t):
            if "square" not in memo:
                memo["square"] = x * x
            return memo["square"]

        return solve(remembering)

    assert ad.grad(f)(3.0) == pytest.approx(3)


@each_solver
def test_what_the_callback_leaves_behind_is_no_constant(solve):
    def f(x):
        squares = []
        solve(lambda t: squares.append(x * x) or x)
        return squares[0]

    assert_refused(f, 3.0, "computed inside a solver", "lambda f")


def test_a_work_array_may_be_written_but_not_used_afterwards():
    def f(x, reads):
        out = np.zeros(1)

        def rate(y, t):
            out[:] = x * x
            return out

        return odeint(rate, 0, [0, 1])[1, 0] + (out[0] if reads else 0)

    assert ad.grad(f)(3.0, False) == pytest.approx(6)
    assert_refused(lambda x: f(x, True), 3.0, "computed inside a solver", "odeint")


@each_solver
def test_a_value_that_hides_in_a_class_is_refused(solve):
    def f(x):
        class Settings:
            level = x

        return solve(lambda t: Settings.level)

    assert_refused(f, 3.0, "through a class", "lambda f")


def test_a_random_callback_is_refused():
    def f(x):
        rng = np.random.default_rng(0)
        return SOLVERS["solve_ivp"](lambda t: x + 1e-2 * rng.random())

    assert_refused(f, 3.0, "two values", "lambda f")


def midpoint(f):
    return np.frompyfunc(f, 1, 1)(0.5)


@composition_rule(midpoint, writes=True)
def _(f):
    converted, leaves = closure_convert(f)
    value = ad.stop_gradient(call_opaque(midpoint, f))
    followed = converted(leaves, 0.5)
    return value + (followed - ad.stop_gradient(followed))


def test_a_user_s_own_rule_reaches_a_closure():
    assert ad.value_and_grad(lambda x: midpoint(lambda t: t * x**2))(3.0) == (4.5, 3.0)
