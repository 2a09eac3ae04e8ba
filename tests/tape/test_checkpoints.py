"""Checkpoints: the gradient of the code as written, each effect once, and less memory."""

import collections
import functools
import io
import itertools
import logging
import pickle
import random
import sys
import time
import warnings
from dataclasses import dataclass

import harness
import numpy as np
import pytest
from allocation import warm_peak
from tape.verdicts import POINT

import adcompiler as ad
from adcompiler import checkpoint, checkpointed
from adcompiler.driver import kernels, tiers
from adcompiler.tape.replay import Replay

X = np.array(POINT)


@pytest.fixture
def replays(monkeypatch):
    """A list that grows each time a checkpoint runs again."""
    runs, run = [], Replay._run
    monkeypatch.setattr(Replay, "_run", lambda *args: runs.append(1) or run(*args))
    return runs


def modes(function):
    """A gradient, which rewinds the program's arrays, and a pullback, which keeps copies."""

    def pulled_twice(x):
        value, back = ad.pullback(function, x, backend="numpy")
        back(2.0)
        return value, back(1.0)[0]

    return ad.value_and_grad(function, backend="numpy"), pulled_twice


def check(function):
    case = harness.Case(function, lambda rng: (X.copy(),), function, None, False, 1e-6)
    for differentiated in modes(function):
        args = case.args()
        assert harness.fault(case, *differentiated(*args), args) is None


def refused(words):
    def decorate(function):
        def test():
            for differentiated in modes(function):
                with pytest.raises(ad.UnsupportedError, match=words) as caught:
                    differentiated(X.copy())
                assert caught.value.filename == __file__

        return test

    return decorate


def replayed(function):
    """The gradient agrees with finite differences, and some of the program ran again for it."""

    def test(replays):
        check(function)
        assert replays

    return test


def kept(function):
    """The gradient agrees with finite differences, though nothing could run again."""

    def test(replays):
        check(function)
        assert not replays

    return test


def step(u, x):
    return u + 0.1 * np.sin(u * x)


# Calls


@replayed
def test_a_structure_of_results_and_keywords(x):
    def parts(a, *, scale):
        y = np.sin(a) * scale
        return {"all": y, "tail": y[1:], "same": a, "pair": (y.sum(), 3, "text")}

    out = checkpoint(parts)(x, scale=x[0])
    out["tail"] *= out["pair"][0]
    return np.sum(out["all"] * out["same"])


@replayed
def test_arguments_that_are_written_before_inside_and_after(x):
    u, weights, out = x.copy(), np.ones(4), np.zeros((300, 4))

    @checkpoint
    def advance(i):
        u[1:] += weights[1:] * np.sin(u[:-1])
        weights[:] *= 0.7
        out[i] = u

    for i in range(3):
        advance(i)
        u[0] *= x[i]
        weights[i] = 2.0
    return np.sum(out**2)


@replayed
def test_a_constant_array_that_is_differentiated_only_later(x):
    table = np.arange(4.0)
    y = checkpoint(lambda: x * np.array(list(table.tobytes()[6::8])) / 99)()
    table += x
    return y @ table


@dataclass
class Body:
    position: np.ndarray
    speed: float
    drag = 0.9

    @checkpoint
    def move(self, force):
        self.speed = Body.drag * self.speed + force[0] * self.position[1]
        self.position = self.position + 0.1 * self.speed
        Body.drag *= 0.9


@replayed
def test_a_method_that_sets_attributes_of_its_object_and_class(x):
    Body.drag, body = 0.9, Body(x, 0.0)
    for _ in range(3):
        body.move(x)
    return np.sum(body.position**2)


LEVEL = 0.0


class Slotted:
    __slots__ = ("extra", "value")


@replayed
def test_globals_cells_slots_and_containers(x):
    global LEVEL
    LEVEL, gain, box = 1.0, x[0], Slotted()
    box.value, recent, table = x[1], collections.deque([x[2]], 2), collections.OrderedDict(a=x[3])

    @checkpoint
    def change():
        global LEVEL
        nonlocal gain
        LEVEL, gain = np.sin(LEVEL * gain), gain * box.value + getattr(box, "extra", 0.5)
        box.value, box.extra = recent[0] * table.pop(next(iter(table))), LEVEL
        recent.append(np.cos(gain))
        table[len(recent), id(box)] = np.tanh(gain)

    for _ in range(3):
        change()
    return LEVEL + gain + box.value + sum(recent)


@replayed
def test_a_closure_that_is_returned(x):
    def make(a):
        y = np.exp(a)
        return lambda b: y @ b

    return checkpoint(make)(x)(x)


@replayed
def test_a_result_that_is_partly_unset(x):
    def inner(a):
        out = np.empty(200)
        out[:4] = np.sin(a)
        return out

    return np.sum(checkpoint(inner)(x)[:4] ** 2)


@replayed
def test_checkpoints_inside_checkpoints(x):
    def halves(u, count):
        if count == 1:
            u += 0.1 * np.sin(u * x)
            return u
        return checkpoint(halves)(checkpoint(halves)(u, count // 2), count // 2)

    return np.sum(halves(x.copy(), 8) ** 2)


@kept
def test_an_exception_that_leaves_the_checkpoint(x):
    u = x.copy()

    def fail():
        u[:] = np.sin(u)
        raise ValueError(u[0] * u[1])

    try:
        checkpoint(fail)()
    except ValueError as error:
        return error.args[0] * u[2]


@kept
def test_a_generator_of_the_differentiated_code(x):
    powers = (x**n for n in range(5))
    take = checkpoint(lambda: np.sin(next(powers)))
    return take() @ take() + take()[0]


@kept
def test_a_cache_of_the_differentiated_code(x):
    term = functools.cache(lambda n: np.sin(n * x))
    return checkpoint(lambda: term(1) * term(2))() @ term(1)


@replayed
def test_derivatives_inside_and_around(x):
    def energy(q):
        for _ in checkpointed(range(3)):
            q = checkpoint(step)(q, x)
        return q @ q

    u = x
    for _ in checkpointed(range(4)):
        u = u - 0.1 * ad.grad(energy)(u)
    return u @ u


def test_a_large_heap_beside_a_small_body_is_not_walked_at_each_call(replays):
    def run(x):
        history = [x[0]] * 3000
        extend = checkpoint(lambda: history.append(np.sin(history[-1]) * x[1]))
        for _ in range(30):
            extend()
        return history[-1]

    check(run)
    assert not replays


# Loops


@replayed
def test_jumps(x):
    u, total = np.ones(4), 0
    for i in checkpointed(range(10**12)):
        if i % 3 == 0:
            continue
        u = step(u, x)
        total += u[0]
        if i == 100:
            break
    else:
        total = 0
    for j in checkpointed(range(5)):
        total *= u[j % 4] / 3
    else:
        for k in checkpointed(range(30, 0, -2)):
            u = step(u, x * x)
            if k < 9:
                return total + u[1] * i * j


@replayed
def test_sources(x):
    total, table = 0.0, np.outer(np.linspace(0, 1, 70), x)
    for i, (row, k) in enumerate(zip(checkpointed(table), range(3, 99), strict=False), 2):
        total = np.sin(total + row[k % 4]) / i
    for i, value in checkpointed(enumerate([x[0], x[1] ** 2, 3.0, x[2]], start=1)):
        total += i * value * total
    for row in reversed(checkpointed(table[:9])):
        total = np.cos(total) + row[1]
    for key, value in checkpointed({1: x[0], 2: x[1], 3: x[3]}.items()):
        total = np.sin(key * total * value)
    for _ in checkpointed([]):
        total = 0.0
    return total


@replayed
def test_a_source_that_the_loop_changes(x):
    u, work = np.tile(x, 3), [x[0]]
    for i, value in enumerate(checkpointed(u)):
        u[(i + 1) % 12] += np.sin(value)
    for value in checkpointed(work):
        if len(work) < 12:
            work.append(np.cos(value) * u[len(work)])
    return work[-1] + u[0]


@replayed
def test_a_generator_as_the_source(x):
    u = x.copy()

    def forcing():
        for n in itertools.count():
            yield np.cos(n * u)

    for force in checkpointed(forcing()):
        u += 0.3 * force * x
        if force[0] < 0:
            break
    return u @ u


@replayed
def test_nested_loops_a_comprehension_and_a_handler(x):
    u = np.ones(4)
    for i in checkpointed(range(6)):
        for _ in checkpointed(range(5)):
            u = step(u, x)
        try:
            with np.errstate(divide="raise"):
                u = u + 0.1 * x / np.float64(i % 2)
        except FloatingPointError:
            u = 0.9 * u
    return sum([np.sin(n * u) @ x for n in checkpointed(range(7))])


def test_a_loop_in_a_generator_is_a_plain_one():
    check(lambda x: sum(np.sin(n * x[0]) for n in checkpointed(range(7))))


def heat(rate, steps, mark=checkpointed):
    u = np.linspace(0, 1, 2000) ** 2
    for _ in mark(range(steps)):
        u[1:-1] += rate * np.tanh(u[2:] - 2 * u[1:-1] + u[:-2])
    return u @ u


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_memory_grows_as_the_root_of_the_length(backend):
    slope = ad.grad(heat, backend=backend)
    wanted = ad.grad(heat, backend="numpy")(0.2, 100, lambda items: items)
    assert slope(0.2, 100) == pytest.approx(wanted, rel=1e-9)
    assert warm_peak(slope, 0.2, 1600) < 6 * warm_peak(slope, 0.2, 100)


def test_the_tier_may_change_during_a_chaotic_loop(monkeypatch, replays):
    def chaos(rate, steps):
        u = np.linspace(0.1, 0.8, 50)
        for i, _ in enumerate(checkpointed(range(steps))):
            u[:] = rate * u * (1 - u) + 1e-3 * np.sin(u * i)
        return u @ u

    remaining = iter([1.0] * 12)
    monkeypatch.setattr(tiers.Meter, "remaining", lambda meter: next(remaining, -1.0))
    runs = kernels.COUNTS.runs
    # Each part of the loop magnifies rounding far enough to tell the tiers apart.
    ad.grad(chaos, backend="auto")(3.9, 10_000)
    assert 0 < kernels.COUNTS.runs - runs < 2 * len(replays)


def test_forward_mode():
    tangent = ad.jvp(lambda rate: heat(rate, 9), (0.2,), (1.0,))[1]
    assert tangent == pytest.approx(ad.grad(heat)(0.2, 9, lambda items: items), rel=1e-9)


def test_a_second_derivative():
    slopes = [ad.grad(heat)(0.2 + shift, 9) for shift in (1e-4, -1e-4)]
    assert ad.hessian(heat)(0.2, 9) == pytest.approx((slopes[0] - slopes[1]) / 2e-4, rel=1e-6)


def test_a_pullback_keeps_one_copy_of_a_table_that_is_filled_by_rows():
    def fill(x):
        table = np.full((400, 1000), x)
        for i in checkpointed(range(1, 400)):
            table[i] = np.sin(table[i - 1])
        return table[-1, 0]

    def slope():
        return ad.pullback(fill, 1.0, backend="numpy")[1](1.0)[0]

    sines = list(itertools.accumulate(range(398), lambda u, _: np.sin(u), initial=1.0))
    assert slope() == pytest.approx(np.prod(np.cos(sines)))
    assert warm_peak(slope) < 10 * 400 * 1000 * 8  # half of a copy for each of the 20 states


def test_rejected_writes_are_rejected_inside():
    with pytest.raises(ad.MutationError) as caught:
        ad.grad(heat, mutation="reject")(0.2, 100)
    assert caught.value.lineno == heat.__code__.co_firstlineno + 3


# Random draws and other effects


@replayed
def test_random_draws(x):
    rng, legacy, standard = np.random.default_rng(1), np.random.RandomState(2), random.Random(3)
    np.random.seed(4)
    random.seed(5)
    u, order = x, np.arange(4)
    for _ in checkpointed(range(6)):
        rng.shuffle(order)
        noise = rng.normal(0, x) + legacy.rand(4) * standard.gauss() + np.random.rand(4)
        u = np.sin(u[order] + noise * random.random())
    return u @ rng.random(4) + np.random.rand() * x[0]


def test_generators_end_as_the_plain_call_leaves_them():
    def noisy(x, rng):
        for _ in checkpointed(range(5)):
            x = x * rng.random() * np.random.rand()
        return x

    following = []
    for function in (noisy, ad.grad(noisy)):
        np.random.seed(0)
        function(1.0, rng := np.random.default_rng(0))
        following.append((rng.random(), np.random.rand()))
    assert following[0] == following[1]


def test_fresh_entropy_and_the_clock_are_taken_once(replays):
    scaled = checkpoint(lambda x: x * np.random.default_rng().random() * (time.time() % 1 + 1))
    value, gradient = ad.value_and_grad(scaled)(2.0)
    assert gradient == pytest.approx(value / 2)
    assert replays


def test_printing_logging_and_warning_happen_once(capsys, caplog, replays):
    history, seen = [], []

    def report(i, u):
        seen.append(u[0])
        print("report", i)

    def run(x):
        u = x
        for i in checkpointed(range(5)):
            u = step(u, x)
            history.append(i)
            print(f"step {i}: {u[0]:.3f}")
            sys.stdout.writelines(["a line\n"])
            logging.getLogger(__name__).warning("at %d", i)
            warnings.warn(f"at {i}", stacklevel=1)
            with ad.ignore_derivatives():
                report(i, u)
        return u @ u

    def effects(function):
        history.clear(), seen.clear(), caplog.clear()
        with warnings.catch_warnings(record=True, action="always") as caught:
            function(X.copy())
        return capsys.readouterr().out, caplog.messages, len(caught), history[:], seen[:]

    wanted = effects(run)
    assert [effects(mode) for mode in modes(run)] == [wanted] * 2
    assert replays


def test_a_hook_on_a_rule_runs_once_and_its_effect_stays():
    pulled = []

    def traced(a):
        return a

    @ad.pullback_rule(traced)
    def _(a):
        return a, lambda d: (pulled.append(d) or d,)

    assert ad.grad(checkpoint(lambda x: 3 * traced(x)))(1.0) == 3
    assert pulled == [3]


STREAM, COUNTER = io.StringIO(), itertools.count()


@refused("write has an effect that a checkpoint could not replay")
def test_a_write_to_a_stream(x):
    for i in checkpointed(range(3)):
        STREAM.write(f"{i}\n")
    return x[0]


@refused("print has an effect")
def test_printing_to_a_stream_in_a_helper(x):
    def report():
        print("done", file=STREAM)

    for _ in checkpointed(range(3)):
        with ad.ignore_derivatives():
            report()
    return x[0]


@refused("next has an effect")
def test_an_outside_iterator(x):
    return checkpoint(lambda: x[0] * next(COUNTER))()


def test_state_that_cannot_be_put_back_is_noticed(tmp_path):
    path = tmp_path / "forcing.npy"
    np.save(path, X)
    _, back = ad.pullback(checkpoint(lambda x: x * np.load(str(path))), X)
    np.testing.assert_array_equal(back(np.ones(4))[0], X)
    np.save(path, 2 * X)
    with pytest.raises(ad.UnsupportedError, match="other results when it ran again"):
        back(np.ones(4))


def test_a_value_that_leaves_unseen_is_no_constant(monkeypatch):
    monkeypatch.setattr(np, "smuggled", None, raising=False)

    def run(x):
        checkpoint(lambda: setattr(np, "smuggled", np.sin(x)))()
        return np.sum(np.smuggled * x)

    with pytest.raises(ad.UnsupportedError, match="left checkpointed code"):
        ad.grad(run)(X)


# The other ways in


def test_back_ignores_later_changes_and_leaves_them():
    options, weights, state = {"rate": 0.3}, np.ones(4), np.zeros(4)

    def run(x, mark):
        state[:] = x
        for _ in mark(range(70)):
            state[:] += options["rate"] * np.sin(state * weights * x)
        return state * 1

    wanted = ad.pullback(run, X, lambda items: items)[1](X)[0]
    _, back = ad.pullback(run, X, checkpointed)
    options["rate"], weights[:], state[:] = 9.0, 2.0, -1.0
    state.flags.writeable = False
    for _ in range(2):
        np.testing.assert_allclose(back(X)[0], wanted, rtol=1e-12)
    assert (options, list(weights), list(state)) == ({"rate": 9.0}, [2.0] * 4, [-1.0] * 4)
    assert not state.flags.writeable


@checkpoint
def cube(x):
    """The third power."""
    return x**3


def test_plain_calls_names_and_pickles():
    assert (cube(2), cube.__name__, cube.__doc__) == (8, "cube", "The third power.")
    assert pickle.loads(pickle.dumps(cube)) is cube
    assert pickle.loads(pickle.dumps(checkpoint(step)))(0.0, 1.0) == 0
    assert ad.grad(cube)(2.0) == 12
    steps = checkpointed(range(3))
    assert (list(steps), list(steps), len(steps)) == ([0, 1, 2], [0, 1, 2], 3)


def test_misuse_says_what_to_write():
    with pytest.raises(TypeError, match=r"checkpointed\(range\(n\)\)"):
        checkpointed(10)
    with pytest.raises(TypeError, match="For a loop"):
        checkpoint(range(10))


def test_source_names_the_checkpoint():
    reasons = [line.reason for line in ad.source(heat, 0.2, 100).dynamic_lines]
    assert reasons == ["a checkpoint is followed only at run time"]


def from_npy(path):
    return np.load(path / "table.npy")


def from_npz(path):
    with np.load(str(path / "table.npz")) as tables:
        return tables["table"]


def from_bytes(path):
    with open(path / "table.bin", "rb") as file:
        return np.frombuffer(file.read())


def from_a_map(path):
    return np.array(np.load(path / "table.npy", mmap_mode="r"))


def from_a_helper(path):
    with ad.ignore_derivatives():
        return from_npy(path)


@pytest.mark.parametrize(
    "read, level",
    [(from_npy, 0.0), (from_npz, 0.0), (from_bytes, 0.0), (from_a_map, 1.0), (from_a_helper, 1.0)],
)
def test_file_that_changes_in_one_place(tmp_path, read, level):
    def save(table):
        np.save(tmp_path / "table.npy", table)
        np.savez(tmp_path / "table.npz", table=table)
        table.tofile(tmp_path / "table.bin")

    save(table := np.linspace(1, 2, 50_000))
    ones = np.ones(50_000)
    _, back = ad.pullback(checkpoint(lambda x: np.sin(x) * read(tmp_path)), level * ones)
    np.testing.assert_allclose(back(ones)[0], np.cos(level) * table)
    changed = table.copy()
    changed[7] = 100
    save(changed)
    try:
        np.testing.assert_allclose(back(ones)[0], np.cos(level) * table)
    except ad.UnsupportedError as error:
        assert "other results" in str(error)
