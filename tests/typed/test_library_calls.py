"""Common built-ins and NumPy calls keep a function on the typed path."""

import functools

import numpy as np
import pytest
from typed.paths import check, right, typed

import adcompiler as ad

MATRIX = np.sin(np.arange(12.0)).reshape(3, 4)
PLACES = np.array([2, -1, 0, 2])
CALLS = {
    "pad": lambda x: np.pad(x, ((1, 2), (0, 3))),
    "pad_edge": lambda x: np.pad(x, 2, mode="edge"),
    "pad_reflect": lambda x: np.pad(x, (5, 7), "reflect"),
    "pad_wrap": lambda x: np.pad(x, ((0, 0), (9, 1)), "wrap"),
    "repeat": lambda x: np.repeat(x, 2, axis=-1),
    "take": lambda x: np.take(x, PLACES, axis=1),
    "diff": lambda x: np.diff(x, axis=0),
    "second_diff": lambda x: np.diff(x, 2),
    "mean": lambda x: np.mean(x, axis=(0, 1)) * x.mean(-1) + x.mean(),
    "max": lambda x: np.max(x, axis=0) * x.min(1, keepdims=True) + x.max(),
    "matmul": lambda x: np.tanh(x @ x.T + 1) @ x,
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", CALLS)
def test_call_is_typed(name, dtype):
    ad.clear_cache()  # one function has only so many variants
    call = CALLS[name]

    def f(x):
        y = np.ravel(call(x))
        return np.sum(np.sin(y + np.arange(len(y))))

    check(f, MATRIX.astype(dtype))


def test_ties_and_nan_share_an_extreme():
    x = np.array([[1.0, 3.0, 3.0], [np.nan, 0.0, 1.0], [2.0, 0.0, 1.0]])
    gradient = ad.grad(lambda x: np.sum(np.max(x, axis=1)))
    np.testing.assert_equal(gradient(x), [[0, 0.5, 0.5], [1, 0, 0], [1, 0, 0]])
    # The tie makes up for the row in which nothing equals the result.
    np.testing.assert_equal(gradient(x[:2]), [[0, 0.5, 0.5], [1, 0, 0]])


def test_zero_cancels_infinity_in_a_matrix_product():
    data = np.array([[1.0, 2.0], [np.inf, 3.0]])
    gradient = ad.grad(lambda w: 2 * (data @ w)[0])(np.ones(2))
    np.testing.assert_equal(gradient, [2, 4])


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_long_slabs_are_gathered_with_repeats(axis):
    rng = np.random.default_rng(0)
    x, places = np.zeros((3, 3, 600)), rng.integers(-3, 3, (2, 300 if axis == 2 else 2))
    weights, wanted = rng.normal(size=np.take(x, places, axis).shape), np.zeros(x.shape)
    np.add.at(wanted, (slice(None),) * axis + (places,), weights)
    found = ad.grad(lambda x: np.sum(weights * np.take(x, places, axis)))(x)
    np.testing.assert_allclose(found, wanted)


def test_gradients_share_no_memory():
    def f(a, b, c, w):
        return np.vdot(w, np.sin(a + b + c.T))

    args = [np.ones((2, 2)) for _ in range(4)]
    gradient = ad.grad(f, (0, 1, 2))
    arrays = [*gradient(*args), *gradient(*args), *args]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


@typed
def test_map_is_summed(x):
    return sum(map(np.sin, x)) * sum(map(lambda v: v * x[0], map(np.cos, [x[1], x[2]])))


@right
def test_map_is_lazy(x):
    y = x.copy()
    sines = map(np.sin, y)
    y[0] = x[1] * x[2]
    return sum(sines) + sum(sines)


@typed
def test_generator_is_unpacked(x):
    a, b = (np.sin(k * x) for k in (1, 2))
    return a @ b


@typed
def test_reduce(x):
    def step(total, v):
        return total * np.sin(v) + v

    return functools.reduce(step, [x[0], x[1], x[2]]) * functools.reduce(step, x, 0.5)


def test_list_follows_the_length_of_a_view():
    def f(x):
        m, n = x.shape
        columns = list(map(np.sin, np.moveaxis(x.reshape(m, 1, n), 2, 0)))
        return np.sum(columns[0] * columns[-1]) * len(columns)

    for x in (MATRIX, MATRIX.T, MATRIX[:, :2]):
        check(f, x)


@pytest.mark.parametrize("count", [4, 0])
def test_sum_of_single_precision_terms(count):
    def f(x):
        powers = np.array([sum(v**2 for v in x[1:]), sum(v for v in x[1:])])
        return np.sum(powers * x[0])

    check(f, np.linspace(1, 2, count + 1, dtype=np.float32), typed=bool(count) or None)
