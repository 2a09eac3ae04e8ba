"""A loop that would save more than `memory` is run again in parts, to the same effect."""

import math
import pickle

import numpy as np
import pytest
from allocation import warm_peak
from fuzz.judge import watched

import adcompiler as ad
from adcompiler.driver import recomputing

X = np.linspace(0.1, 0.9, 200)
SMALL = 60_000  # bytes


def wave(c, steps):
    before, now = np.sin(9 * c), np.sin(9 * c)
    for _ in range(steps):
        after = 2 * now - before
        after[1:-1] += 0.3 * c[1:-1] * (now[2:] - 2 * now[1:-1] + now[:-2])
        before, now = now, after
    return now @ now


def in_place(c, steps):
    u, total = c * c, 0
    for step in range(steps, 0, -2):
        u[1:] = np.tanh(u[:-1] + c[1:])
        total += u[step % 7]
    u[::2] = 0.0
    return total + np.sum(u * c)


def seldom(c, steps):
    """Most parts leave `gain` as it is, and so keep no copy of it."""
    u, gain = c * c, c + 1
    for step in range(steps):
        u = np.sin(u * gain + c)
        if step in (2, steps // 3, steps // 2):
            gain[::2] *= 0.8
    total = u @ gain
    gain[:] = 0.0
    return total


def swapped(c, steps):
    old, new, same = c * 1, np.zeros_like(c), c
    for _ in range(steps):
        new[:] = np.sin(old * same + c)
        old, new, same = new, old, new
    return old @ new


def until(c, steps):
    u, time = c, 0.0
    while time < 0.3 * steps:
        u = np.cos(u * c)
        time += 0.5 * u[3]
    return time * np.sum(u)


def numbers(c, steps):
    z, rate, n = c[0], c[1] * 0.1, 0
    for k in range(100 * steps):
        z, n = z * (1 - 1e-3 * rate) + 1e-3j * math.sin(abs(z)), n + k % 3
        if k > 90 * steps:
            break
    return abs(z) * n


def views(c, steps):
    whole, part = c, c[1:]
    for _ in range(steps):
        whole = np.sin(whole + c * part[0])
        part = whole[1:]
    return whole[5] * part[7]


def recorded(c, steps):
    u, trace = c, []
    for _ in range(steps):
        u = np.sin(u + c)
        trace.append(u[9])
    return np.sum(np.square(trace))


def shots(c, steps):
    return sum(wave(c * (1 - 0.1 * shot), steps) for shot in range(steps // 100))


def gradient(f, memory, *args):
    with watched() as (runs, _):
        found = ad.value_and_grad(f, backend="native", memory=memory)(X, *args)
    return found, any(type(kernel) is recomputing.Recomputing for kernel in runs[-1].code.kernels)


@pytest.mark.parametrize(
    "f", [wave, in_place, seldom, swapped, until, numbers, views, recorded, shots]
)
def test_the_gradient_is_that_of_an_unbounded_run(f):
    (value, slopes), is_bounded = gradient(f, SMALL, 300)
    (_, wanted), is_needless = gradient(f, math.inf, 300)
    assert is_bounded and not is_needless
    assert value == pytest.approx(f(X, 300), 1e-12)
    np.testing.assert_allclose(slopes, wanted, 1e-10, 1e-12 * np.max(np.abs(wanted)))


def test_effects_happen_once_and_draws_repeat(capsys):
    def f(c, rng):
        u = c
        for step in range(300):
            u = np.sin(u + c * rng.normal())
            if step % 100 == 0:
                print(step)
        return np.sum(u) * rng.random()

    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    (_, slopes), is_bounded = gradient(f, SMALL, ours)
    assert is_bounded and capsys.readouterr().out == "0\n100\n200\n"
    np.testing.assert_allclose(slopes, gradient(f, math.inf, theirs)[0][1], 1e-10)
    assert ours.random() == theirs.random()


def test_an_argument_ends_as_the_plain_call_leaves_it():
    def f(c, u):
        for _ in range(300):
            u[:] = np.sin(u + c)
        return np.sum(u)

    ours, plain = np.zeros(200), np.zeros(200)
    assert gradient(f, SMALL, ours)[1] and f(X, plain)
    np.testing.assert_allclose(ours, plain, 1e-13)


def second_order(**options):
    return ad.hvp(wave, **options)(X, X, 300)


def twice_pulled(**options):
    back = ad.pullback(wave, X, 300, **options)[1]
    return back(1.0)[0] + back(2.0)[0]


def decorated(**options):
    return ad.grad(ad.differentiable(**options)(wave))(X, 300)


def unpickled(**options):
    return pickle.loads(pickle.dumps(ad.grad(wave, **options)))(X, 300)


@pytest.mark.parametrize("way", [second_order, twice_pulled, decorated, unpickled])
def test_every_derivative_takes_the_bound(way):
    with watched() as (runs, _):
        found = way(backend="native", memory=SMALL)
    assert any(type(k) is recomputing.Recomputing for run in runs for k in run.code.kernels)
    np.testing.assert_allclose(found, way(backend="native"), 1e-9, 1e-9)


def test_the_peak_hardly_grows_with_the_steps():
    slopes = ad.grad(wave, backend="native", memory=200_000)
    assert warm_peak(slopes, X, 3000) < 500_000  # unbounded, this saves over 5 MB


@pytest.mark.parametrize(
    ("memory", "error"),
    [("2GB", TypeError), (True, TypeError), (2, ValueError), (math.nan, ValueError)],
)
def test_a_bound_that_is_no_number_of_bytes_is_refused(memory, error):
    with pytest.raises(error, match="number of bytes"):
        ad.grad(wave, memory=memory)
