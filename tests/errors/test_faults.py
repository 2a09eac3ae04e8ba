"""After threads, interrupts and exhausted memory, the next call is right."""

import concurrent.futures
import functools
import inspect
import itertools
import os
import sys
import threading
import traceback
import types
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adcompiler as ad
from adcompiler.driver.modules import LOCK
from adcompiler.runtime.frames import HEADROOM

X = np.array([0.5, 1.0, 1.5])
PATHS = [(False, "numpy"), (False, "native"), (True, "numpy")]
every_path = pytest.mark.parametrize(("general", "backend"), PATHS)


def advance(x, state, general):
    """Overwrites `state`, whose old contents the pullback reads."""
    total = sorted({0.0})[0] if general else 0.0
    for step in range(2):
        for i in range(len(x)):
            total += state[i] * x[i] ** 2
            state[i] = step + 2.0
    return total


def uncompiled(function):
    return types.FunctionType(function.__code__.replace(), function.__globals__)


def check(gradient, general, x=X):
    state = np.ones(3)
    assert_allclose(gradient(x, state, general), 6 * x)
    assert_array_equal(state, [3, 3, 3])


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ADCOMPILER_CACHE_DIR", str(tmp_path / "cache"))


@every_path
def test_eight_threads_call_one_new_gradient(general, backend, empty_cache):
    gradient, start = ad.grad(uncompiled(advance), backend=backend), threading.Barrier(8)
    before = list(warnings.filters), sys.getrecursionlimit(), sys.getswitchinterval()

    def work(number):
        start.wait()
        for repeat in range(30):
            check(gradient, general, X + number + repeat)

    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(before[2])
    assert sys.getrecursionlimit() == before[1]
    assert [entry for entry in warnings.filters if entry not in before[0] and not entry[1]] == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_another_thread_compiles():
    holding = threading.Event()

    def compile_slowly():
        with LOCK:
            holding.set()
            threading.Event().wait(0.2)

    (thread := threading.Thread(target=compile_slowly)).start()
    holding.wait()
    if not (child := os.fork()):
        os._exit(0 if LOCK.acquire(blocking=False) else 1)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def is_cleaning_up(frame):
    """Python swallows what a finaliser raises, and cannot guard an `__exit__`."""
    names = (outer.f_code.co_name for outer, _ in itertools.islice(traceback.walk_stack(frame), 4))
    return frame.f_code.co_flags & inspect.CO_GENERATOR or {"__del__", "__exit__"} & set(names)


def failing_at(count, error, call):
    """Make `call`, and raise `error` as its function number `count` starts. Say if it got there."""
    calls, before = itertools.count(), sys.gettrace()

    def trace(frame, event, _):
        if not is_cleaning_up(frame) and next(calls) == count:
            raise error

    sys.settrace(trace)
    try:
        call()
    except error:
        pass
    finally:
        sys.settrace(before)
    return next(calls) > count


# What the plain call leaves in `state` if it stops after any of its writes.
STAGES = [[s + 1] * done + [s] * (3 - done) for s in (1, 2) for done in range(4)]


@pytest.mark.filterwarnings("ignore:.*_Blocks.__del__")  # of one whose making was cut short
@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@every_path
def test_a_failure_at_any_point_of_either_pass(general, backend, error):
    gradient, reached = ad.grad(advance, backend=backend), []
    check(gradient, general)
    for count in itertools.count(step=3 if general else 1):
        state = np.ones(3)
        if not failing_at(count, error, functools.partial(gradient, X, state, general)):
            break
        reached.append(STAGES.index(list(state)))
        check(gradient, general)
    # A later failure never leaves an earlier state, as a pullback that had undone writes would.
    assert len(reached) > 20
    assert error is MemoryError or reached == sorted(reached)


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_a_failure_in_the_pullback_leaves_the_writes_of_the_forward_pass(error):
    def fail(cotangent):
        raise error

    def f(x, state):
        return advance(ad.hook(x, fail), state, True)

    with pytest.raises(error):
        ad.grad(f)(X, state := np.ones(3))
    assert_array_equal(state, [3, 3, 3])


@pytest.mark.parametrize("general", [False, True])
def test_an_interrupt_while_compiling(general, empty_cache):
    limit = sys.getrecursionlimit()
    for count in (40 * 2**k for k in itertools.count()):
        ad.clear_cache()
        gradient = ad.grad(uncompiled(advance), backend="numpy")
        call = functools.partial(gradient, X, np.ones(3), general)
        if not failing_at(count, KeyboardInterrupt, call):
            break
        check(gradient, general)
        assert sys.getrecursionlimit() == limit
    assert count > 5000


def test_the_next_call_restores_a_recursion_limit_that_an_interrupt_left_raised():
    limit = sys.getrecursionlimit()
    (lambda: HEADROOM.__enter__())()
    assert sys.getrecursionlimit() > limit
    check(ad.grad(advance, backend="numpy"), general=True)
    assert sys.getrecursionlimit() == limit
