"""Independent calls, and their gradients, as one kernel."""

import math
import signal
import threading
import tracemalloc

import numpy as np
import pytest

import adcompiler as ad
from adcompiler.api import batching
from adcompiler.backends.llvm import machine
from adcompiler.driver import kernels
from adcompiler.structures import trees

RNG = np.random.default_rng(0)
X, W = RNG.uniform(0.5, 1.5, (300, 6)), RNG.normal(size=(6, 20)) / 3


@pytest.fixture
def only_whole(monkeypatch):
    monkeypatch.setattr(batching, "on_general_path", None)


def check(f, axes, *args, rtol=1e-10):
    """Twice, since a kernel's memory is used again."""
    count = len(args[axes.index(0)])
    rows = [
        [a if n is None else a[i] for a, n in zip(args, axes, strict=True)] for i in range(count)
    ]
    wanted = [np.array(own) for own in zip(*(trees.leaves(f(*row)) for row in rows), strict=True)]
    mapped = ad.vmap(f, axes, backend="native")
    for _ in range(2):
        for a, b in zip(trees.leaves(mapped(*args)), wanted, strict=True):
            if a is not None:
                assert (a.shape, a.dtype) == (b.shape, b.dtype)
                np.testing.assert_allclose(a, b, rtol, rtol * np.abs(b).max(initial=0))


def network(p, x):
    return np.sum(np.tanh(x @ p["w"] + p["b"]) ** 2) * p["scale"]


def simulated(w, x):
    u = x
    for _ in range(int(10 * x[0])):
        u = u + 0.1 * np.sin(w @ (u @ w))
    return u @ u


def overwriting(w, x):
    y = x * w[:, 0]
    for i in range(1, len(y)):
        y[i] = y[i] * y[i - 1] if x[i] > 1 else math.cos(y[i])
    return y[-1]


def cancelling(w, x):
    return np.sum(np.where(x > 1, np.sqrt(np.maximum(x - 1, 0) * w[0, 0] ** 2), 0))


def waves(z, x):
    return np.sum(np.abs(np.exp(1j * x) + z[0]) ** 2) + abs(z[1] * x[0])


@pytest.mark.parametrize(
    ("f", "shared"),
    [
        (network, {"w": W, "b": W[0], "scale": 2.0, "unused": W[1]}),
        (network, {"w": W, "b": np.broadcast_to(0.1, 20), "scale": np.float64(2)}),
        (simulated, np.asfortranarray(W)),
        (overwriting, W[:, ::-2]),
        (cancelling, W),
        (waves, (W[0, :6] * (1 + 2j), 3 - 1j)),
    ],
)
@pytest.mark.parametrize("argnums", [0, (0, 1)])
def test_gradients(f, shared, argnums, only_whole):
    check(ad.grad(f, argnums), (None, 0), shared, X[:40])


def test_single_precision_with_a_value_and_aux(only_whole):
    def f(w, x):
        y = np.tanh(x @ w)
        return y @ y, {"y": y, "count": np.sum(y > 0), "first": y[0]}

    gradient = ad.value_and_grad(f, has_aux=True)
    check(gradient, (None, 0), W.astype("f4"), X[:40].astype("f4"), rtol=1e-5)


def test_results_of_each_kind(only_whole):
    def f(x, n, w):
        y = np.outer(x[:n], x)[::-1].T
        return y, [y, x[0] > 1, 2.5, None], (x * 1j).sum(), n + 1, w

    for n in (2, 5, 0):
        check(f, (0, None, None), X[:9], n, W)
    first, (second, *_), *_ = ad.vmap(f, (0, None, None), backend="native")(X[:9], 2, W)
    assert not np.shares_memory(first, second)


def test_a_value_on_numbers_is_that_of_the_plain_call(only_whole):
    def f(t):
        return np.exp(-t) * math.cos(t) / (1 + t * t)

    assert ad.vmap(f, backend="native")(X.ravel()).tolist() == [*map(f, X.ravel())]


def test_results_of_differing_lengths_are_refused():
    with pytest.raises(ValueError, match="same shape"):
        ad.vmap(lambda x: x[: int(4 * x[0])] * 2, backend="native")(X)


def test_an_index_of_the_users_is_still_checked():
    with pytest.raises(IndexError):
        ad.vmap(lambda x, k: x[k], backend="native")(X, np.arange(300) // 40)


def test_a_slope_that_one_call_hides_is_found():
    def f(w, x):
        return w * x if w * x != 0 else 0.0

    found = ad.vmap(ad.grad(f, 1), (None, 0), backend="native")(3.0, np.arange(-4.0, 5))
    np.testing.assert_allclose(found, 3, 1e-6)


def test_threads_change_no_bit(only_whole):
    given, found = ({"w": W, "b": W[0], "scale": 2.0}, np.tile(X, (9, 1))), []
    mapped, pool = ad.vmap(ad.grad(network), (None, 0), backend="native"), machine.thread_pool()[1]
    try:
        for threads in (1, 2, 5):
            pool.resize(threads)
            found.append(mapped(*given)["w"])
    finally:
        pool.reset()
    assert np.array_equal(found[0], found[1]) and np.array_equal(found[0], found[2])


def test_what_is_saved_does_not_grow_with_the_batch(only_whole):
    mapped, x = ad.vmap(ad.grad(simulated, 1), (None, 0), backend="native"), np.tile(X, (20, 1))
    mapped(W, x)
    tracemalloc.start()
    try:
        mapped(W, x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * x.nbytes


def test_by_default_only_a_long_batch_is_compiled():
    def f(w, x):
        return np.sum(np.cos(x @ w)) / 7

    mapped, before = ad.vmap(ad.grad(f), (None, 0)), kernels.COUNTS.runs
    mapped(W, X[:3])
    assert kernels.COUNTS.runs == before
    x = np.tile(X, (100, 1))
    np.testing.assert_allclose(
        mapped(W, x), -x[:, :, None] * np.sin(x @ W)[:, None] / 7, atol=1e-14
    )
    assert kernels.COUNTS.runs == before + 1


def test_an_iteration_to_a_tolerance(only_whole):
    def root(a):
        z = 1.0
        while abs(z * z - a) > 1e-5:
            z = (z + a / z) / 2
        return z

    found = ad.vmap(ad.grad(root), backend="native")(X[:, 0] + 9)
    np.testing.assert_allclose(found, 0.5 / np.sqrt(X[:, 0] + 9), 1e-4)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_an_interrupt_stops_every_thread(only_whole):
    def endless(x):
        while x > 0:
            x = math.cos(x)
        return x

    mapped, before = ad.vmap(endless, backend="native"), threading.active_count()
    mapped(-X[:2, 0])
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        with pytest.raises(KeyboardInterrupt):
            mapped(np.ones(1_000_000))
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert threading.active_count() == before
