"""Probes leave no trace, and are made only where an edge is not a usual one."""

import io
import itertools
import logging
import random
import warnings
from unittest import mock

import numpy as np
import pytest
from scipy.optimize import minimize

import adcompiler as ad
from adcompiler.driver.watching import Watch

LOG = logging.getLogger("probed")
CALLS = 0


def identity(x):
    return np.sum(np.sign(x) * np.abs(x))


def test_a_probe_starts_from_a_zero_of_the_same_sign():
    def f(x):
        return identity(x[:1]) + np.copysign(2.0, x[1]) * x[2]

    x = np.array([0.0, -0.0, 3.0])
    value, gradient = ad.value_and_grad(f)(x)
    assert value == -6.0 and gradient[2] == -2.0


def with_effects(x, state, rng, history, large):
    global CALLS
    CALLS += 1
    print("at", len(history))
    LOG.warning("logged")
    warnings.warn("warned", stacklevel=1)
    state["scale"] *= 2
    state["buffer"][0] += 1
    large[5] += 1
    history.append(1)
    return (
        identity(x) * state["scale"] * large[5] * rng.normal() * np.random.rand() * random.random()
    )


class Simulation:
    def __init__(self):
        self.time, self.rng, self.field, self.times = (
            1.0,
            np.random.default_rng(0),
            np.ones(10_000),
            [],
        )

    def __call__(self, x):
        self.time += 1
        self.field[3] *= 3
        self.times.append(self.time)
        print("step")
        return identity(x) * self.time * self.field[3] * self.rng.normal()


WAYS = {
    "grad": lambda f, *args: ad.grad(f)(*args),
    "pullback": lambda f, *args: ad.pullback(f, *args, argnums=0)[1](1.0)[0],
    "jvp": lambda f, x, *rest: ad.jvp(f, (x, *rest), (np.ones(1), *[None] * len(rest)))[1],
    "jacobian": lambda f, *args: ad.jacobian(f)(*args),
    "inner": lambda f, x, *rest: ad.value_and_grad(lambda c: c * ad.grad(f)(x, *rest)[0])(1.0)[1],
}


@pytest.mark.parametrize("way", WAYS)
def test_each_effect_happens_once(way, capsys, caplog):
    def outcome(call):
        np.random.seed(0), random.seed(0), caplog.clear()
        args = {"scale": 1.0, "buffer": np.zeros(2)}, np.random.default_rng(1), [], np.ones(20_000)
        before = CALLS
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = call(*args)
        state, rng, history, large = args
        return result, (
            *(state["scale"], state["buffer"].tolist(), history, large.sum(), CALLS - before),
            *(rng.random(), np.random.rand(), random.random()),
            *(capsys.readouterr().out, len(caplog.records), len(caught)),
        )

    slope, plain = outcome(lambda *args: with_effects(np.ones(1), *args))
    for _ in range(3):
        found, left = outcome(lambda *args: WAYS[way](with_effects, np.zeros(1), *args))
        assert left == plain
        assert found == pytest.approx(slope)


@pytest.mark.parametrize("way", WAYS)
def test_an_object_ends_as_the_plain_calls_leave_it(way, capsys):
    plain, probed = Simulation(), Simulation()
    for x in (1.0, 1.0, 0.0, 0.0):
        assert WAYS[way](probed, np.full(1, x)) == pytest.approx(plain(np.ones(1)))
    assert (probed.times, probed.field.sum()) == (plain.times, plain.field.sum())
    assert probed.rng.random() == plain.rng.random()
    assert capsys.readouterr().out == "step\n" * 8


@pytest.mark.parametrize("is_typed", [True, False])
def test_an_argument_that_is_written(is_typed):
    def doubling(x):
        x += 1
        return identity(x - 1) * (1 if is_typed else len(frozenset([0])))

    x = np.zeros(20_000)
    assert ad.grad(doubling)(x) == pytest.approx(1)
    assert set(x) == {1}


@pytest.mark.parametrize("is_typed", [True, False])
def test_fresh_entropy_is_the_same_in_each_probe(is_typed):
    def noisy(x):
        noise = np.random.default_rng().normal()
        return (1 + identity(x)) * noise * (1 if is_typed else len(frozenset([0])))

    value, gradient = ad.value_and_grad(noisy)(np.zeros(2))
    assert gradient == pytest.approx([value, value])


def test_files_are_written_once_and_iterators_advance_once(tmp_path):
    batches, whole = itertools.count(2.0), (float(n) for n in range(3))

    def loss(x):
        batch = next(batches) + sum(whole)
        with open(tmp_path / "log", "a") as file:
            file.write("called\n")
        return batch * (1 + identity(x))

    assert ad.grad(loss)(np.zeros(1)) == pytest.approx(5)
    assert (next(batches), (tmp_path / "log").read_text()) == (3, "called\n")


def test_a_logger_that_is_in_no_registry_logs_once():
    logger, stream = logging.Logger("own"), io.StringIO()
    logger.addHandler(logging.StreamHandler(stream))

    def loss(x):
        logger.warning("called")
        return identity(x)

    assert ad.grad(loss)(np.zeros(1)) == pytest.approx(1)
    assert stream.getvalue() == "called\n"


def test_an_open_file_is_read_once():
    def loss(x, file):
        return float(file.readline()) * (1 + identity(x))

    file = io.StringIO("2\n3\n")
    assert ad.grad(loss)(np.zeros(1), file) == pytest.approx(2)
    assert file.read() == "3\n"


def test_a_call_that_cannot_be_repeated_is_refused_at_the_edge():
    def endless(x):
        return x if x != 0 else 0.0

    def counting(x):
        history.append(0)
        return (1 + endless(x)) * len(history) * len(frozenset([0]))

    history = [0] * 1000  # too long to be noted before each call
    with pytest.raises(ad.UnsupportedError, match="x != 0"):
        ad.grad(counting)(0.0)
    assert len(history) == 1001


def test_a_hook_sees_one_cotangent():
    seen = []

    def hooked(x):
        return identity(ad.hook(x, lambda d: seen.append(d.copy()) or d))

    assert ad.grad(hooked)(np.zeros(1)) == pytest.approx(1)
    assert ad.pullback(hooked, np.zeros(1))[1](1.0)[0] == pytest.approx(1)
    assert len(seen) == 2


class Calculator:
    """It remembers its last point."""

    positions = None

    def energy(self, positions):
        if self.positions is None or not np.array_equal(positions, self.positions):
            self.positions, self.result = positions.copy(), np.sum((positions - [1, 2]) ** 2)
        return self.result


def test_a_minimiser_is_not_misled_by_a_cache():
    energy = Calculator().energy
    assert minimize(energy, np.array([5.0, 5.0]), jac=ad.grad(energy)).x == pytest.approx([1, 2])


def pairs(points):
    total = 0.0
    for i in range(len(points)):
        for j in range(len(points)):
            distance = np.linalg.norm(points[i] - points[j])
            if distance > 0:
                total += 1 / distance
    return total


def padded(w):
    return np.sum(np.maximum(np.vstack([np.eye(2), np.zeros((3, 2))]) @ w[0], 0))


def from_rest(w):
    speed = 0.0 * w[0, 0]
    for _ in range(20):
        speed += 0.1 * (w[0, 1] - abs(speed) * speed)
    return speed


def test_our_own_pivoting_is_no_edge():
    def solving(a):
        total = 0.0
        for i in range(9):
            total += np.linalg.solve(a + i * np.eye(2), np.ones(2))[0]
        return total

    with mock.patch.object(Watch, "unseen", side_effect=AssertionError):
        assert ad.grad(solving, backend="native")(np.eye(2))[0, 1] < 0


def relaxed(target):
    """Its entries converge alike, so at each pass their errors tie."""
    state, errors = np.zeros(len(target)), np.ones(1)
    while errors[0] > 1e-3:
        state += 0.5 * (target - state)
        errors[0] = np.max(target - state)
    return np.sum(state)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_tie_in_a_maximum_that_is_only_compared_is_no_edge(backend):
    with mock.patch.object(Watch, "unseen", side_effect=AssertionError):
        assert ad.grad(relaxed, backend=backend)(np.ones(40)) == pytest.approx(1 - 0.5**10)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_tie_in_a_maximum_that_reaches_the_result_through_memory_is_an_edge(backend):
    def extremes(x):
        found = np.zeros(2)
        for i in range(2):
            found[i] = np.max((1 - 2 * i) * x)
        return found[0] + found[1]

    with mock.patch.object(Watch, "unseen", autospec=True, side_effect=Watch.unseen) as probes:
        assert ad.grad(extremes, backend=backend)(np.ones(2)) == pytest.approx(0)
    assert probes.called


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("f", [pairs, padded, from_rest, lambda w: pairs(w) * len(frozenset([0]))])
def test_usual_edges_are_probed_once(f, backend):
    rng = np.random.default_rng(0)
    gradient, product = ad.grad(f, backend=backend), ad.hvp(f, backend="numpy")

    def both():
        gradient(w := rng.normal(size=(5, 2)))
        product(w, w)

    with mock.patch.object(Watch, "unseen", autospec=True, side_effect=Watch.unseen) as probes:
        both()
        first = probes.call_count
        for _ in range(5):
            both()
    assert probes.call_count == first <= 4
