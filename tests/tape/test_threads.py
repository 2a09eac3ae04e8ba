"""Threads that were running before the call."""

import contextlib
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import adcompiler as ad


@contextlib.contextmanager
def serving(job):
    """Gives a function that has another thread do `job`, and returns its result."""
    requests, replies, started = queue.Queue(), queue.Queue(), threading.Event()

    def work():
        started.set()
        while requests.get():
            replies.put(job())

    def ask():
        requests.put(True)
        return replies.get(timeout=10)

    (thread := threading.Thread(target=work)).start()
    started.wait()
    try:
        yield ask
    finally:
        requests.put(False)
        thread.join()


def square_into(shared):
    shared["out"][0] = shared["x"][0] ** 2


def square_in_place(shared):
    shared["x"] **= 2


@pytest.mark.parametrize(
    "job, answer",
    [
        (lambda s: s.update(y=s["x"] ** 2), lambda s, reply: s["y"][0]),
        (lambda s: float(s["x"][0]) ** 2, lambda s, reply: reply),
        (square_into, lambda s, reply: s["out"][0]),
        (square_in_place, lambda s, reply: s["x"][0]),
    ],
)
def test_thread_that_computes_with_a_shared_value(job, answer):
    def f(x):
        shared["x"] = x * 1
        return answer(shared, ask())

    for derivative in ad.grad(f), lambda x: ad.jvp(f, (x,), (x,)):
        shared = {"out": np.zeros(1)}
        with serving(lambda: job(shared)) as ask:  # noqa: B023
            with pytest.raises(ad.UnsupportedError, match="thread") as caught:
                derivative(np.array([3.0]))
            assert caught.value.filename == __file__


def test_thread_that_polls():
    shared, started = {}, threading.Event()

    def work():
        started.set()
        while "x" not in shared:
            time.sleep(0.001)
        shared["y"] = shared["x"] ** 2

    def f(x):
        shared["x"] = x
        while "y" not in shared:
            time.sleep(0.001)
        return shared["y"]

    threading.Thread(target=work, daemon=True).start()
    started.wait()
    with pytest.raises(ad.UnsupportedError, match="thread"):
        ad.grad(f)(3.0)


def test_thread_that_only_watches():
    shared, history = {"rate": 1.5}, []

    def f(x):
        shared["loss"] = loss = x * x
        ask()
        return loss * shared["rate"]

    with serving(lambda: history.append(shared["loss"] / 2)) as ask:
        assert ad.grad(f)(3.0) == 9
    assert history == [4.5]


class Trainer:
    def __init__(self):
        self.batches, self.weight = queue.Queue(1), None
        threading.Thread(target=self.load, daemon=True).start()

    def load(self):
        for size in range(1, 4):
            self.batches.put(np.ones(size))

    def loss(self, weight):
        self.weight = weight
        return np.sum(self.batches.get() * self.weight)


def test_thread_that_loads_data():
    gradient = ad.grad(Trainer().loss)
    assert [gradient(2.0) for _ in range(3)] == [1, 2, 3]


def test_gradients_in_several_threads():
    shared, lock = {}, threading.Lock()

    def f(x):
        with lock:
            shared["x"], shared["scale"] = x, 2.0 * len(shared) ** 0
            time.sleep(0.001)
            return shared["x"] ** 2 * shared["scale"]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(ad.grad(f), [1.0, 2.0, 3.0])) == [4, 8, 12]


@pytest.mark.parametrize("delay", [0, 10**6], ids=["at once", "when it is done"])
@pytest.mark.parametrize("job", [lambda s: s.update(out=[s["x"][0] ** 2]), square_into])
def test_a_loop_that_spins_until_a_thread_has_computed(job, delay):
    shared, started = {"out": np.zeros(1), "done": False}, threading.Event()

    def work():
        started.set()
        while "x" not in shared:
            pass
        job(shared)
        shared["done"] = True

    def f(x):
        shared["x"] = x * 1
        turns = sum(range(delay))
        while not shared["done"]:
            turns += 1
        return shared["out"][0]

    threading.Thread(target=work, daemon=True).start()
    started.wait()
    with pytest.raises(ad.UnsupportedError, match="another thread"):
        ad.grad(f)(np.array([3.0]))
