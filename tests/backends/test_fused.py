"""Array code outside loops, which must run as kernels and keep Python's and NumPy's behaviour."""

import concurrent.futures
import itertools
import math
import os
import signal
import threading

import numpy as np
import pytest
from fuzz.judge import everything_fused
from typed.paths import differences

import adcompiler as ad
from adcompiler.driver import running, tiers
from adcompiler.driver.kernels import COUNTS


def draw(*shape, dtype=np.float64):
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape).astype(dtype)


def natively(function, *args, kernels=1):
    before = COUNTS.runs
    found = ad.value_and_grad(function, backend="native")(*args)
    assert COUNTS.runs == before + kernels
    return found


def layers(w, x):
    hidden = np.tanh(x @ w + w[0])
    hidden = (hidden - hidden.mean(axis=0)) / hidden.std(axis=0, keepdims=True)
    scores = hidden @ w.T[:, ::-1]
    top = scores.max(axis=1, keepdims=True)
    return np.sum(top[:, 0] + np.log(np.exp(scores - top).sum(axis=1))) + w[:, 1] @ w @ (w[1] @ w)


def stencil(u, x):
    down, across = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
    return np.sum((down**2 + across**2 + 0.1) ** 1.5) + np.sum((u[2:] - u[:-2] ** 3) ** 2 * u[0])


def pairs(p, x):
    d = p[:, None, :3] - x[None, :, :3]
    return np.sum(p[:, 4, None] / np.sqrt(np.sum(d * d, axis=-1) + 0.1)) + np.var(d, (0, 1)).sum()


def written_between_uses(w, x):
    a = w * x[:6]
    b = a + 1
    first = np.sum(b * b)
    a[1:] += b[:-1]
    return first + np.sum(a * b) + np.sum(np.where(a > 2, a, b**2)[[0, 3, 3]])


def around_a_loop(w, x):
    state = np.exp(-w[0])
    for row in x[:4]:
        state = np.tanh(w @ state + row)
    return np.sum(np.log1p(state**2) * w[1])


def sorted_between(w, x):
    y = np.sin(w) * w + 1
    z = np.sort(y, axis=0) * y.shape[0]
    return np.sum(np.exp(-z) * x[:6]) + np.zeros(y.shape).sum()


def composed(w, x):
    return np.sum(np.sin(w * w + 1) * np.ptp(np.cos(w) * x[0] + 2, axis=0) * w)


def on_one_side(w, x):
    y, z = np.sin(w) * w, np.cos(w)
    total = np.sum(y * z) if x[0, 0] > w[0, 0] else np.sum(z**3)
    return total + (np.sum(y) if x[0, 0] <= w[0, 0] else 0.0)


def short_operand_of_a_long_loop(w, x):
    a = x[0] + 1.0
    a[1::2] += np.array([w[0, 0], w[1, 1], 2.0])
    return np.sum(np.sin(a) * a)


def views_that_become_active_later(w, x):
    a = np.cos(x[0]) * 2 + 1
    grid = a.reshape(2, 3)
    grid[:] = np.sort(w[0] * w[1] + a)[:3]
    return a @ x[1] + np.sum(grid[0] * np.sin(grid[1]))


PROGRAMS = [
    layers, stencil, pairs, written_between_uses, around_a_loop, sorted_between, composed,
    on_one_side, short_operand_of_a_long_loop, views_that_become_active_later,
]  # fmt: skip


@pytest.mark.parametrize("function", PROGRAMS)
def test_gradient_of_short_arrays(function):
    w, x, before = draw(6, 6) - 1, draw(7, 6), COUNTS.runs
    with everything_fused():
        value, gradient = ad.value_and_grad(function, backend="native")(w, x)
        pulled = ad.pullback(function, w, x, argnums=0, backend="native")[1](1.0)[0]
    ad.clear_cache()
    assert COUNTS.runs >= before + 2
    assert value == pytest.approx(function(w, x), rel=1e-12)
    np.testing.assert_allclose([gradient, pulled], [differences(function, w, x)] * 2, 1e-6, 1e-6)


def products(w, x):
    hidden = np.tanh(x @ w[::-1])
    return np.sum((hidden.T @ x) ** 2) + x[0] @ w @ (w.T @ x[1])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_products_by_blas_of_any_size(dtype):
    tolerance = 1e-6 if dtype is np.float64 else 1e-4
    for rows, inner, columns in ((50, 6, 5), (40, 9, 7)):
        w, x = draw(inner, columns, dtype=dtype) - 1, draw(rows, inner, dtype=dtype) - 1
        value, gradient = natively(products, w, x)
        assert value.dtype == gradient.dtype == dtype
        assert value == pytest.approx(products(w, x), rel=tolerance)
        wanted = differences(products, w, x)
        np.testing.assert_allclose(gradient, wanted, atol=tolerance * abs(wanted).max())


def test_zero_cancels_infinity_in_a_product():
    def f(w, x):
        y = x @ w
        return np.sum(np.where(np.isfinite(y), y, 0.0))

    w, x = draw(6, 5), draw(7, 6)
    x[2, 3] = np.inf
    with everything_fused():
        natively(f, w, x, kernels=3)  # the second with careful products, and the third a probe
        gradient = natively(f, w, x)[1]
    np.testing.assert_allclose(gradient.T, [np.delete(x, 2, 0).sum(axis=0)] * 5)


def test_long_sums_in_single_precision_stay_accurate():
    def f(scale, x):
        return np.sum((x * scale) ** 2)

    x = draw(2_000_000, dtype=np.float32)
    value, gradient = natively(f, np.float32(0.5), x)
    squares = np.sum(x.astype(np.float64) ** 2)
    assert (type(value), type(gradient)) == (np.float32, np.float32)
    np.testing.assert_allclose([value, gradient], [squares / 4, squares], rtol=3e-7)


def risky(x, other, index, divisor, shift, count):
    y = x * other + x[index]
    y[1:] += y[:-1]
    return np.sum(y**2) * (1.0 / divisor) + math.log(shift) + x[0] * (count * count)


USUAL = {"other": draw(300), "index": 3, "divisor": 2.0, "shift": 2.0, "count": 3}


@pytest.mark.parametrize(
    ("change", "error", "line"),
    [
        ({"index": 300}, IndexError, 1),
        ({"index": -301}, IndexError, 1),
        ({"other": draw(299)}, ValueError, 1),
        ({"divisor": 0.0}, ZeroDivisionError, 3),
        ({"shift": -1.0}, ValueError, 3),
    ],
)
def test_exceptions_are_those_of_the_plain_call(change, error, line):
    x = draw(300) - 1
    natively(risky, x, *USUAL.values())
    with pytest.raises(error) as caught:
        ad.grad(risky, backend="native")(x, *(USUAL | change).values())
    lines = [entry.lineno + 1 for entry in caught.traceback if entry.name == "risky"]
    assert lines == [risky.__code__.co_firstlineno + line]


@pytest.mark.parametrize("index", [3, -1, -300])
def test_negative_indices_and_overlapping_operands(index):
    x, rest = draw(300) - 1, (USUAL | {"index": index}).values()
    value, gradient = natively(risky, x, *rest)
    assert value == pytest.approx(risky(x, *rest), rel=1e-12)
    np.testing.assert_allclose(gradient, differences(risky, x, *rest), 1e-6, 1e-6)


def test_a_large_integer_does_not_wrap():
    gradient = natively(risky, draw(300), *(USUAL | {"count": 2**40}).values(), kernels=0)[1]
    assert gradient[0] == pytest.approx(2.0**80)


def test_auto_compiles_array_code_once_that_has_taken_long_enough(monkeypatch):
    def f(x):
        return np.sum(np.exp(x) * x + x)

    now = itertools.count(step=0.02)
    for module in (running, tiers):
        monkeypatch.setattr(module, "perf_counter", lambda: next(now))
    gradient, x, counts = ad.grad(f), draw(10), [COUNTS.runs]
    for _ in range(40):
        np.testing.assert_allclose(gradient(x), np.exp(x) * (x + 1) + 1)
        counts.append(COUNTS.runs)
    assert counts[0] == counts[3] < counts[-2] < counts[-1]


def test_a_few_elements_are_not_worth_a_kernel():
    natively(stencil, draw(6, 6), draw(2), kernels=0)


def test_threads_and_a_forked_child_have_memory_of_their_own():
    rest, gradient = USUAL.values(), ad.grad(risky, backend="native")
    points = [draw(300) * scale for scale in range(1, 9)]
    wanted = [ad.grad(risky, backend="numpy")(x, *rest) for x in points]

    def agrees(i):
        return all(np.allclose(gradient(points[i], *rest), wanted[i]) for _ in range(50))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(8)))
    if hasattr(os, "fork"):
        if not (child := os.fork()):
            os._exit(not agrees(0))
        assert os.waitpid(child, 0)[1] == 0


def test_a_result_outlives_the_next_run():
    def f(x):
        y = np.exp(x) * x + 1
        return np.sum(y), y

    gradient, x = ad.grad(f, has_aux=True, backend="native"), draw(300)
    first, back = ad.pullback(f, x, backend="native")
    kept = [gradient(x * scale)[1] for scale in (1, 2, 3)]
    np.testing.assert_allclose([first[1], *kept], [f(x * scale)[1] for scale in (1, 1, 2, 3)])
    np.testing.assert_allclose(back((1.0, None))[0], np.exp(x) * (x + 1))


def test_ctrl_c_stops_a_long_loop():
    def f(x, n):
        total = 0.0
        for i in range(n):
            total += x * (i % 3)
        return total

    natively(f, 1.0, 10)
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    before = COUNTS.runs
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            ad.grad(f, backend="native")(1.0, 2 * 10**10)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, earlier)
    assert COUNTS.runs == before  # it did not run to its end first


UNUSUAL_OPERANDS = {
    "a list as a bound": lambda a: np.clip(a, [1.0] * 6, 9.0),
    "a list to roll": lambda a: a * np.roll([a[0], 1.0], 1)[1],
    "a list to transpose": lambda a: np.transpose([a, a * a])[:, 1],
    "a list as a model": lambda a: a + np.zeros_like([a[0]]),
    "an array as a shape": lambda a: a + np.ones(np.array([6])),
    "an array as a stop": lambda a: a * np.arange(np.array(6)),
}


@pytest.mark.parametrize("kind", UNUSUAL_OPERANDS)
def test_an_operand_that_has_no_lowering_is_left_to_numpy(kind):
    step = UNUSUAL_OPERANDS[kind]

    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += np.sum(np.sin(step(x * x + i)))
        return total

    x = draw(6)
    with everything_fused():
        gradient = ad.grad(f, backend="native")(x)
    np.testing.assert_allclose(gradient, differences(f, x), 1e-6, 1e-6)
