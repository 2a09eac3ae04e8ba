"""A search that moves only by comparing is refused, and other loops that compare are not."""

import math

import numpy as np
import pytest

import adcompiler as ad


def bisected(a):
    low, high = 0.0, 10.0
    for _ in range(60):
        middle = (low + high) / 2
        if middle * middle < a:
            low = middle
        else:
            high = middle
    return low


def to_a_tolerance(a):
    low, high = 0.0, 1 + a
    while high - low > 1e-6:
        middle = 0.5 * (low + high)
        if (math.exp(middle) - a) * (math.exp(low) - a) <= 0:
            high = middle
        else:
            low = middle
    return 0.5 * (low + high)


def on_arrays(a):
    low, high, squares = np.zeros(4), np.full(4, 10.0), a * np.arange(1, 5)
    for _ in range(50):
        middle = (low + high) / 2
        is_below = middle**2 < squares
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return np.sum(low)


def in_place(a):
    low, high, squares = np.zeros(4), np.full(4, 10.0), a * np.arange(1, 5)
    for _ in range(50):
        middle = (low + high) / 2
        is_below = middle**2 < squares
        low[is_below], high[~is_below] = middle[is_below], middle[~is_below]
    return np.sum(low)


def in_turns(a):
    low, high = np.zeros(40), np.full(40, 20.0)
    for _ in range(24):
        for i in range(len(low)):
            middle = (low[i] + high[i]) / 2
            if middle * middle < a * (i + 1):
                low[i] = middle
            else:
                high[i] = middle
    return np.sum(low)


def by_halved_steps(a):
    x, step = 0.0, 4.0
    for _ in range(45):
        x += step if x * x * x < a else -step
        step /= 2
    return x


def returning_early(a):
    low, high = 0.0, 6.0
    for _ in range(50):
        middle = (low + high) / 2
        if middle == a:
            return middle
        low, high = (middle, high) if middle < a else (low, middle)
    return low


def golden_section(a):
    low, high, share = 0.0, 10.0, (math.sqrt(5) - 1) / 2
    while high - low > 1e-8:
        left, right = high - share * (high - low), low + share * (high - low)
        if (left - a) ** 2 + a < (right - a) ** 2 + a:
            high = right
        else:
            low = left
    return (low + high) / 2


def untyped(f):
    return lambda a: f(a) * len(frozenset([0]))


SEARCHES = [
    bisected, to_a_tolerance, on_arrays, in_place, by_halved_steps, returning_early, golden_section,
    in_turns,
]  # fmt: skip
WAYS = {
    "grad": lambda f: ad.grad(f, backend="numpy"),
    "native": lambda f: ad.grad(f, backend="native"),
    "tape": lambda f: ad.grad(untyped(f)),
    "jvp": lambda f: lambda a: ad.jvp(f, (a,), (1.0,)),
    "pullback": lambda f: lambda a: ad.pullback(f, a),
    "hvp": lambda f: lambda a: ad.hvp(f)(a, 1.0),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("f", SEARCHES)
def test_a_search_is_refused_at_its_loop(f, way):
    with pytest.raises(ad.UnsupportedError, match=r"ad\.implicit") as caught:
        WAYS[way](f)(3.0)
    assert caught.value.where[0].function == f.__name__


def polished(a):
    x = bisected(a)
    return x - (x * x - a) / (2 * x)


def least_value(a):
    return (golden_section(a) - a) ** 2 + a


def held_constant(a):
    return a * bisected(ad.stop_gradient(a))


def counting(a):
    count, x = 0.0, 1.0
    while x < 100 * a:
        x, count = x * 1.1, count + 1
    return a * count


def backtracking(a):
    x = 0.0
    for _ in range(40):
        step, slope = 1.0, 3 * (x - a)
        while 1.5 * (x - step * slope - a) ** 2 > 1.5 * (x - a) ** 2 - 0.1 * step * slope**2:
            step *= 0.5
        x -= step * slope
    return x


def adaptive(a):
    t, y, step = 0.0, 1.0, 0.5
    while t < 1:
        step = min(step, 1 - t)
        coarse = y - step * a * y
        fine = y - step * a * (y + coarse) / 2
        if abs(fine - coarse) > 1e-6:
            step /= 2
        else:
            t, y, step = t + step, fine, step * 1.2
    return y


@pytest.mark.parametrize("way", ["grad", "native", "tape"])
@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (polished, 0.5 / math.sqrt(3)),
        (least_value, 1),
        (held_constant, math.sqrt(3)),
        (counting, 60),
        (backtracking, 1),
        (adaptive, -math.exp(-3)),
    ],
)
def test_other_loops_that_compare_keep_their_slopes(f, slope, way):
    assert WAYS[way](f)(3.0) == pytest.approx(slope, 1e-4)
