"""Loops that threads share: the right derivative, and the same bits from any number of threads."""

import concurrent.futures
import multiprocessing
import os

import numpy as np
import pytest
import scipy.special
from fuzz.judge import everything_fused, in_small_pieces

import adcompiler as ad
from adcompiler.backends.llvm import machine, pool
from adcompiler.runtime.threads import thread_count

RNG = np.random.default_rng(0)
LONG, WIDE, DEEP = RNG.normal(size=5000), RNG.normal(size=(70, 50)), RNG.normal(size=(40, 33, 34))


@pytest.fixture(autouse=True)
def threads():
    """The pool, whose `serial` counts the loops that have been shared."""
    shared = machine.thread_pool()[1]
    with everything_fused(), in_small_pieces():
        yield shared
    shared.resize(thread_count())


def shared_so_far(threads):
    return threads.words[4]


def stencil(x):
    return np.sum(np.sin(x[2:] - 2 * x[1:-1] + x[:-2]) * x[::-1][2:])


def softmax(x):
    return np.log(np.sum(np.exp(x - np.max(x)))) + np.mean(np.abs(x) * scipy.special.erf(x))


def far_apart(x):
    return np.sum(np.tanh(x[:2000] * x[3000:] + x[:4000:2]))


def broadcast(a):
    return np.sum(np.tanh(a * a[0] + a[:, :1]) * np.sum(np.exp(-a * a), axis=0))


def pairs(a):
    gaps = a[:, None, :] - a[None, :, :]
    return np.sum(np.exp(-0.01 * np.sum(gaps * gaps, axis=2)))


def transposed(a):
    square = a[:50]
    return np.sum(np.cos(square * square.T + square[::-1]))


def gathered(x):
    return np.sum(np.sin(x[(np.arange(5000) * 7) % 100] * x))


def in_time(u):
    old, new = u * 1, u * 0
    for _ in range(3):
        new[1:-1, 1:-1] = np.tanh(old[2:, 1:-1] + old[1:-1, :-2] - old[:-2, 2:])
        new[1:] += 0.1 * new[:-1]
        old, new = new, old
    return np.sum(old * u)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        *((f, LONG) for f in (stencil, softmax, far_apart, gathered)),
        *((f, WIDE) for f in (broadcast, pairs, transposed, in_time)),
        (in_time, DEEP),
        (broadcast, WIDE.astype(np.float32)),
        (broadcast, np.asfortranarray(WIDE)),
    ],
)
def test_the_number_of_threads_changes_no_bit(threads, f, x):
    native, before, found = ad.value_and_grad(f, backend="native"), shared_so_far(threads), []
    for count in (1, 2, 5, 5, 5):
        threads.resize(count)
        found.append(ad.flatten(native(x))[0].tobytes())
    assert len(set(found)) == 1 and shared_so_far(threads) > before
    wanted = ad.flatten(ad.value_and_grad(f, backend="numpy")(x))[0]
    slack = 1000 * np.finfo(x.dtype).eps
    np.testing.assert_allclose(ad.flatten(native(x))[0], wanted, slack, slack * np.max(wanted[1:]))


def test_an_error_in_a_piece_is_raised():
    def f(x, places):
        return np.sum(np.sin(x[places]) * x + x)

    places = np.arange(5000)
    places[4000] = 5000
    with pytest.raises(IndexError):
        ad.grad(f, backend="native")(LONG, places)


def test_an_edge_in_a_piece_is_noticed():
    def f(x):
        return np.sum(np.where(x >= 0, 1 / (1 + np.exp(-abs(x))), 1 - 1 / (1 + np.exp(-abs(x)))))

    x = LONG.copy()
    x[4000] = 0
    assert ad.grad(f, backend="native")(x)[4000] == pytest.approx(0.25, 1e-5)


def test_callers_on_several_threads_share_one_pool():
    gradient = ad.grad(stencil, backend="native")
    points = [LONG * scale for scale in np.linspace(1, 2, 200)]
    wanted = [*map(gradient, points)]
    with concurrent.futures.ThreadPoolExecutor(4) as callers:
        assert np.array_equal([*callers.map(gradient, points)], wanted)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_pool_survives_a_fork():
    gradient = ad.grad(stencil, backend="native")
    wanted = gradient(LONG)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(not np.array_equal(gradient(LONG), wanted))
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "x86_64-pc-windows-msvc"])
def test_the_pool_compiles_for_other_machines(triple):
    binding = pytest.importorskip("llvmlite.binding")
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    assert b"share" in machine.object_file(pool.TEXT, machine.Target(triple))


@pytest.mark.parametrize(
    ("ours", "openmp", "wanted"), [("3", "2", 3), ("", "4,2", 4), ("1000", "", 64)]
)
def test_the_environment_sets_the_threads(monkeypatch, ours, openmp, wanted):
    monkeypatch.setenv("ADCOMPILER_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert thread_count() == wanted


@pytest.mark.parametrize("text", ["0", "-1", "many", "1.5"])
def test_a_wrong_number_of_threads_is_refused(text):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ValueError, match="THREADS is"):
        patch.setenv("ADCOMPILER_THREADS", text)
        ad.grad(stencil)
