"""Arrays that a loop makes in each pass share a few shadows."""

import numpy as np
import pytest
from allocation import warm_peak
from typed.paths import differences

import adcompiler as ad


def wave(c, steps):
    before, now = np.sin(9 * c), np.cos(c)
    for _ in range(steps):
        before, now = now, 1.9 * now - before + 0.1 * c * now
    return now @ before


def twice_handed_on(c, steps):
    a, b, d = c * 1, c * 2, c * 3
    for _ in range(steps):
        new = np.sin(a * d + b)
        a, b, d = new, new, b
        a[0] *= c[1]
    return np.sum(a * b * d)


def sometimes_kept(c, steps):
    u = best = c * 1
    for step in range(steps):
        u = np.cos(u * c + best)
        if step % 4 == 1:
            best = u
    return u @ best


def nested(c, steps):
    u, total = c * 1, 0.0
    for step in range(steps):
        v = np.tanh(u + c)
        count = 0
        while count < step % 5:
            u, v, count = v, np.sin(u * v + c), count + 1
        total += u @ v
    return total


def shrinking(c, steps):
    u = c * 1
    for _ in range(steps):
        u = np.sin(u[1:] + u[:-1])
    return np.sum(u * u)


@pytest.mark.parametrize("f", [wave, twice_handed_on, sometimes_kept, nested, shrinking])
def test_gradient(f):
    c, gradient = np.linspace(0.1, 0.9, 19), ad.grad(f, backend="native")
    for steps in (0, 1, 2, 3, 11):
        np.testing.assert_allclose(gradient(c, steps), differences(f, c, steps), 1e-6, 1e-8)


def test_a_step_saves_one_array():
    c, steps = np.linspace(0.1, 0.9, 1000), 400
    assert warm_peak(ad.grad(wave, backend="native"), c, steps) < 1.5 * steps * c.nbytes
