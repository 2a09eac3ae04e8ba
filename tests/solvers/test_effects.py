"""What a callback does besides computing happens as often as in the plain call, or is refused."""

import functools
import itertools
import logging
import os
import queue
import random
import sys
import threading
import warnings

import numpy as np
import pytest
import scipy.sparse.linalg as sla
import scipy.stats
from scipy import optimize
from scipy.integrate import odeint, quad, solve_ivp
from solvers.outcomes import assert_refused

import adcompiler as ad


def by_an_event(f):
    found = solve_ivp(lambda t, y: [1.0], (0, 9), [0], events=lambda t, y: 2 * y[0] - f(t))
    return found.t_events[0][0]


def with_a_jacobian(f):
    def jacobian(t, y):
        return [[0 * f(t)]]

    level = f(0.0)
    return solve_ivp(lambda t, y: [level], (0, 0.5), [0], "Radau", jac=jacobian).y[0, -1]


def preconditioned(f):
    inverse = sla.LinearOperator((1, 1), lambda v: v * f(0.0), dtype=float)
    return sla.cg(2 * np.eye(1), np.array([f(0.0)]), M=inverse)[0][0]


# Each gives half of `f(0)`, for a function `f` that is constant.
SOLVERS = {
    "brentq": lambda f: optimize.brentq(lambda t: 2 * t - f(t), -9, 9),
    "fsolve": lambda f: optimize.fsolve(lambda v: [2 * v[0] - f(0.0), v[1] - v[0]], [0, 0])[1],
    "implicit": lambda f: ad.implicit(lambda t: 2 * t - f(t), lambda: f(0.0) / 2)(),
    "quad": lambda f: quad(f, 0, 0.5)[0],
    "solve_ivp": lambda f: solve_ivp(lambda t, y: [f(t)], (0, 0.5), [0]).y[0, -1],
    "odeint": lambda f: odeint(lambda y, t: f(t), 0, [0, 0.5])[1, 0],
    "event": by_an_event,
    "jac": with_a_jacobian,
    "cg": preconditioned,
}
each_solver = pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)
CALLS, GAIN, HISTORY, COUNTS, BYTES = 0, 1.0, [], np.zeros(1), bytearray()


@ad.nondifferentiable
def report(x):
    HISTORY.append("report")
    print("report")


class Model:
    calls = 0
    step = 1

    def counted(self, x):
        global CALLS
        CALLS += 1
        Model.calls += 1
        COUNTS[0] += self.step
        HISTORY.append("method")
        return x * x

    def noisy(self, x):
        import logging

        logging.getLogger("model").warning("called")
        print("called")
        sys.stderr.write("called")
        warnings.warn("called", stacklevel=1)
        BYTES.append(1)
        report(x)
        return self.counted(x) + 1e-15 * (np.random.randn() + random.random())

    def scaled(self, x):
        return GAIN * COUNTS[0] * x * x


def effects_of(f, capsys, caplog):
    global CALLS
    CALLS = Model.calls = COUNTS[0] = 0
    for log in (HISTORY, BYTES, caplog):
        log.clear()
    np.random.seed(0)
    random.seed(0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        y = f(3.0)
    counts = CALLS, Model.calls, COUNTS[0], len(HISTORY), len(BYTES), len(caplog.records)
    return y, (*counts, len(caught), capsys.readouterr(), np.random.rand(), random.random())


@each_solver
@pytest.mark.parametrize("method", ["counted", "noisy"])
def test_in_methods(solve, method, capsys, caplog):
    def f(x):
        model = Model()
        # An event is copied after the solver has run, when such an array is no longer a constant.
        model.step = int(solve is not by_an_event)
        return solve(lambda t: getattr(model, method)(x))

    plain = effects_of(f, capsys, caplog)[1]
    gradient, effects = effects_of(ad.grad(f), capsys, caplog)
    assert (gradient, effects) == (pytest.approx(3), plain)


def test_in_a_solver_inside_a_solver_and_in_forward_mode(capsys, caplog):
    def f(x):
        model = Model()
        model.step = 0
        return SOLVERS["brentq"](lambda t: 2 * SOLVERS["quad"](lambda u: model.noisy(x)))

    plain = effects_of(f, capsys, caplog)[1]
    slope, effects = effects_of(lambda x: ad.jvp(f, (x,), (1.0,))[1], capsys, caplog)
    assert (slope, effects) == (pytest.approx(3), plain)


def test_a_library_that_draws(capsys, caplog):
    draw = scipy.stats.norm().rvs

    def f(x):
        return SOLVERS["quad"](lambda t: x * x + 0 * draw())

    assert effects_of(ad.grad(f), capsys, caplog)[1] == effects_of(f, capsys, caplog)[1]


@pytest.mark.parametrize("name", ["brentq", "quad", "odeint"])
def test_a_method_reads_globals_as_they_were_at_the_call(name):
    def f(x):
        global GAIN
        GAIN, COUNTS[0] = 1.0, 1.0
        y = SOLVERS[name](lambda t: Model().scaled(x))
        GAIN, COUNTS[0] = 5.0, 7.0
        return y

    assert ad.grad(f)(3.0) == pytest.approx(3)
    assert ad.pullback(f, 3.0)[1](1.0)[0] == pytest.approx(3)
    assert (GAIN, COUNTS[0]) == (5, 7)


def test_a_method_sees_what_the_callback_sets():
    def f(x):
        def integrand(t):
            global GAIN
            GAIN = COUNTS[0] = t
            return Model().scaled(x)

        return quad(integrand, 0, 1)[0]

    assert ad.grad(f)(3.0) == pytest.approx(2)


def test_a_cached_function_that_counts():
    @functools.cache
    def weight(t):
        HISTORY.append("miss")
        return t

    HISTORY.clear()
    f = ad.grad(lambda x: solve_ivp(lambda t, y: [x * weight(t)], (0, 1), [0]).y[0, -1])
    assert f(3.0) == pytest.approx(0.5)
    found = len(HISTORY)
    HISTORY.clear()
    weight.cache_clear()
    solve_ivp(lambda t, y: [3.0 * weight(t)], (0, 1), [0])
    assert found == len(HISTORY)


def append_to(path):
    with open(path, "a") as file:
        file.write("called")


class Writer:
    def note(self, path):
        path.write_text("called")


LASTING = {
    "open": append_to,
    "write_text": Writer().note,
    "savetxt": lambda path: np.savetxt(path, [1.0]),
    "mkdir": lambda path: os.makedirs(path, exist_ok=True),
    "queue": lambda path, channel=queue.Queue(): channel.put(1),  # noqa: B008
    "count": lambda path, counter=itertools.count(): next(counter),  # noqa: B008
    "declared constant": ad.nondifferentiable(lambda path: append_to(path)),
    "in an inner solver": lambda path: quad(lambda t: append_to(path) or t, 0, 1),
}


@pytest.mark.parametrize("name", ["brentq", "quad", "odeint"])
@pytest.mark.parametrize("effect", LASTING.values(), ids=LASTING)
def test_what_cannot_be_undone_is_refused(name, effect, tmp_path):
    def f(x):
        return SOLVERS[name](lambda t: (effect(tmp_path / "log"), x * x)[1])

    assert_refused(f, 3.0, "whose effect would be repeated", "")


def test_a_file_may_be_read_and_other_methods_may_write(tmp_path):
    class Table(Writer):
        def level(self):
            return np.load(tmp_path / "level.npy")[0]

    np.save(tmp_path / "level.npy", [2.0])
    table = Table()
    assert ad.grad(lambda x: SOLVERS["quad"](lambda t: x * table.level()))(3.0) == pytest.approx(1)


def test_another_thread_is_not_silenced(capsys, caplog):
    def speak():
        print("other")
        logging.warning("other")

    converted, _ = ad.closure_convert(Model().noisy)
    with converted.surroundings.unseen():
        thread = threading.Thread(target=speak)
        thread.start()
        thread.join()
        speak()
    assert (capsys.readouterr().out, len(caplog.records)) == ("other\n", 1)
