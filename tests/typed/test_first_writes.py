"""A write is logged unless it goes to elements that nothing has read."""

import numpy as np
import pytest
from fuzz.judge import everything_fused
from typed.paths import differences

import adcompiler as ad


def behind(x, a):
    for i in range(2, 6):
        a[i] = a[i - 1] * a[i - 2] * x[i]


def behind_when_descending(x, a):
    for i in range(4, -1, -1):
        a[i, 1:] = a[1 + i, :-1] ** 2 * x[i, 1:]


def read_after_the_write(x, a):
    for i in range(5):
        a[i + 1] = np.sin(a[i]) * x[i]
        a[i + 1, 0] ** 2


def table(x, a):
    for i in range(1, 6):
        for j in range(1, 6):
            a[i, j] = np.sin(a[i - 1, j] * a[i, j - 1] * a[i - 1, 5 - j]) + x[i, j]


def filled_afresh(x, a):
    state = x[0]
    for _ in range(3):
        new = np.zeros_like(state)
        new[1:-1] = state[2:] * state[:-2] * state[1:-1]
        state = new
    a[0] = state


def ahead(x, a):
    for i in range(5):
        a[i] = a[i + 1] ** 2 * x[i]


def ahead_when_descending(x, a):
    for i in range(5, 0, -1):
        a[i] = a[i - 1] ** 2 * x[i]


def in_place(x, a):
    for i in range(6):
        a[i] = a[i] ** 2 * x[i]


def wrapping(x, a):
    for i in range(6):
        a[i] = a[i - 1] ** 2 * x[i]


def swept_twice(x, a):
    for _ in range(2):
        for i in range(1, 6):
            a[i] = a[i - 1] ** 2 * x[i]


def along_other_axes(x, a):
    for i in range(1, 6):
        a[i] = a[:, i - 1] ** 2 * x[i]


def through_a_reversed_view(x, a):
    b = a[::-1]
    for i in range(1, 6):
        a[i] = b[i - 1] ** 2 * x[i]


def after_an_ellipsis(x, a):
    for i in range(1, 6):
        a[:, i] = a[None, i - 1][0] ** 2 * x[i]


def read_before_the_loop(x, a):
    scale = np.sum(a * x)
    for i in range(1, 6):
        a[i] = a[i - 1] * scale


def by_a_view_that_is_carried(x, a):
    row = a[3]
    for i in range(1, 6):
        a[i] = row**2 * x[i]
        row = row[::-1]


def held_by_the_rule_that_made_it(x, a):
    y = np.exp(x)
    y[1] = x[0]
    a[:] = y


def of_two_that_swap(x, a):
    old, new = x[0].copy(), x[1].copy()
    for _ in range(3):
        new[1:] = old[:-1] ** 2
        old, new = new, old
    a[0] = old


UNLOGGED = [behind, behind_when_descending, read_after_the_write, table, filled_afresh]
LOGGED = [
    ahead, ahead_when_descending, in_place, wrapping, swept_twice, along_other_axes,
    through_a_reversed_view, after_an_ellipsis, read_before_the_loop, by_a_view_that_is_carried,
    held_by_the_rule_that_made_it, of_two_that_swap,
]  # fmt: skip


@pytest.mark.parametrize("fill", UNLOGGED + LOGGED)
def test_gradient_and_log(fill):
    def f(x):
        a = x.copy()
        fill(x, a)
        return np.sum(a * a)

    x = np.random.default_rng(0).uniform(0.1, 0.4 if fill is read_before_the_loop else 1, (6, 6))
    wanted = differences(f, x)
    np.testing.assert_allclose(ad.grad(f, backend="numpy")(x), wanted, 1e-6, 1e-6)
    with everything_fused():
        np.testing.assert_allclose(ad.grad(f, backend="native")(x), wanted, 1e-6, 1e-6)
    assert (".write(" in ad.source(f, x, backend="numpy").forward) == (fill in LOGGED)
