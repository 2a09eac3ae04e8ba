"""The rules keep their digits at extreme arguments. The judge is mpmath."""

import math
import statistics
import warnings

import mpmath as mp
import numpy as np
import pytest
import scipy.linalg
import scipy.special as sp
from extreme_rows import ROWS
from extremes import check, forms, gradient_by_mpmath

import adcompiler as ad


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_elementwise_row(row):
    for dtype in row.dtypes:
        check(row, dtype)


def softmax(x):
    return [mp.exp(a) / mp.fsum(map(mp.exp, x)) for a in x]


def variance(x):
    return mp.fsum((a - mp.fsum(x) / len(x)) ** 2 for a in x) / len(x)


def running_logs(x):
    return mp.fsum(mp.log(mp.fprod(x[: i + 1])) for i in range(len(x)))


def single(*values):
    return np.array(values, np.float32)


OFFSET = single(1e4, 1e4 + 0.01, 1e4 + 0.05)
# A function of a vector, the same in mpmath, and the point.
PROGRAMS = {
    "sigmoid": (
        lambda x: np.sum(np.log(1 / (1 + np.exp(-x)))),
        lambda x: -mp.fsum(mp.log1p(mp.exp(-a)) for a in x),
        single(-2, -75, -83),
    ),
    "sigmoid by a power": (
        lambda x: np.sum(np.log((1 + np.exp(-x)) ** -1)),
        lambda x: -mp.fsum(mp.log1p(mp.exp(-a)) for a in x),
        np.array([-2.0, -700]),
    ),
    "entropy": (
        lambda p: np.sum(p * np.log(p)),
        lambda p: mp.fsum(a * mp.log(a) for a in p),
        single(0.5, 1e-40),
    ),
    "ratio of tiny numbers": (
        lambda x: np.log(x[0] / x[1]),
        lambda x: mp.log(x[0] / x[1]),
        single(1, 1e-30),
    ),
    "large constant": (
        lambda x: x[0] * (1e30 / x[1]) * 1e15,
        lambda x: x[0] * (1e30 / x[1]) * 1e15,
        single(2, 1e30),
    ),
    "softmax": (lambda x: sp.softmax(x)[0], lambda x: softmax(x)[0], single(30, 1, -2)),
    "log_softmax": (
        lambda x: sp.log_softmax(x)[0],
        lambda x: mp.log(softmax(x)[0]),
        np.array([50.0, 1, -2]),
    ),
    "logsumexp": (
        sp.logsumexp,
        lambda x: mp.log(mp.fsum(map(mp.exp, x))),
        single(1e6, 1e6 - 1, 1e6 - 60),
    ),
    "logaddexp.reduce": (
        np.logaddexp.reduce,
        lambda x: mp.log(mp.fsum(map(mp.exp, x))),
        single(-900, -901, -960),
    ),
    "logaddexp.accumulate": (
        lambda x: np.logaddexp.accumulate(x)[-1],
        lambda x: mp.log(mp.fsum(map(mp.exp, x))),
        single(0, 60, 1),
    ),
    "var": (np.var, variance, OFFSET),
    "nanvar": (np.nanvar, variance, OFFSET),
    "var in double": (lambda x: np.var(x, dtype=float), variance, np.float16([6e4, 5e4, 3e4])),
    "std": (np.std, lambda x: mp.sqrt(variance(x)), single(1e-15, 3e-15, 4e-15)),
    "pstdev": (
        lambda x: statistics.pstdev(x.tolist()),
        lambda x: mp.sqrt(variance(x)),
        np.array([1e200, 3e200, 4e200]),
    ),
    "harmonic_mean": (
        lambda x: statistics.harmonic_mean(x.tolist()),
        lambda x: 2 / (1 / x[0] + 1 / x[1]),
        np.array([1e-200, 3e-200]),
    ),
    "norm": (np.linalg.norm, mp.norm, single(1e18, -3e18, 1e-10)),
    "3-norm": (lambda x: np.linalg.norm(x, 3), lambda x: mp.norm(x, 3), single(1e-12, -3e-12)),
    "hypot": (lambda x: math.hypot(x[0], x[1], x[2]), mp.norm, np.array([1e300, 3e300, 1e100])),
    "dist": (lambda x: math.dist(x, (0, 0)), mp.norm, np.array([1e-300, 3e-300])),
    "prod": (np.prod, mp.fprod, single(1e-10, 1e-10, 1e20, 1e25)),
    "log of prod": (
        lambda x: np.log(np.prod(x)),
        lambda x: mp.log(mp.fprod(x)),
        single(1e15, 1e-25, 1e-25),
    ),
    "prod in double": (
        lambda x: np.log(np.prod(x, dtype=float)),
        lambda x: mp.log(mp.fprod(x)),
        single(1e-30, 1e-30, 1e-30),
    ),
    "nanprod in double": (
        lambda x: np.log(np.nanprod(x, dtype=float)),
        lambda x: mp.log(mp.fprod(x)),
        single(1e-30, 1e-30, 1e-30),
    ),
    "cumprod": (lambda x: np.cumprod(x)[-1], mp.fprod, single(1e15, 1e15, 1e-25, 1e-25)),
    "log of cumprod": (
        lambda x: np.sum(np.log(np.cumprod(x))),
        running_logs,
        single(1e15, 1e-25, 1e-25),
    ),
    "det": (
        lambda x: np.log(np.linalg.det(np.diag(x))),
        lambda x: mp.log(mp.fprod(x)),
        np.array([1e200, 1e200, 1e-200]),
    ),
    "SciPy's det": (
        lambda x: np.log(scipy.linalg.det(np.diag(x))),
        lambda x: mp.log(mp.fprod(x)),
        np.array([1e-200, 1e200, 1e200]),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    function, exact, x = PROGRAMS[name]
    wanted, limits = gradient_by_mpmath(exact, x), np.finfo(x.dtype)
    # A tangent of the argument's own size, whose product with the slope is in range.
    moves = np.diag(np.where(abs(x) < limits.tiny, 0, x))
    with warnings.catch_warnings(action="ignore"):
        wanted, moved = wanted.astype(x.dtype), moves @ wanted
        for form in forms(function, 1).values():
            np.testing.assert_allclose(ad.grad(form, backend="numpy")(x), wanted, 100 * limits.eps)
            tangents = [ad.jvp(form, (x,), (t,), backend="numpy")[1] for t in moves]
            np.testing.assert_allclose(tangents, moved, 100 * limits.eps)


def saturated(x):
    total = 0.0
    for i in range(len(x)):
        total += np.tanh(x[i]) * np.exp(2 * np.rint(x[i])) + np.log(x[i] ** -25)
    return total


def test_machine_code_keeps_the_digits():
    x = single(0.4, 9, 27)
    wanted = [mp.exp(2 * mp.nint(a)) * mp.sech(a) ** 2 - 25 / a for a in x.tolist()]
    np.testing.assert_allclose(ad.grad(saturated, backend="native")(x), np.float64(wanted), 1e-5)


def log_sigmoids(x):
    total = 0.0
    for i in range(len(x)):
        total += np.log(1 / (1 + np.exp(3 * x[i])))
    return total


def test_machine_code_keeps_the_order_of_a_quotient():
    np.testing.assert_allclose(ad.grad(log_sigmoids, backend="native")(single(9, 27)), -3, 1e-5)


@pytest.mark.parametrize("x", [0.0, 1e-12, -0.7, 25.0, -100.0])
@pytest.mark.parametrize("path", ["typed", "taped"])
def test_higher_derivatives_of_tanh(x, path):
    derivative = forms(np.tanh, 1)[path]
    for order in (1, 2, 3):
        derivative = ad.grad(derivative, backend="numpy")
        with mp.workprec(600):
            wanted = float(mp.diff(mp.tanh, x, order))
        assert derivative(x) == pytest.approx(wanted, rel=1e-12, abs=1e-100)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_zero_cotangent_cancels_a_quotient_by_zero(dtype):
    def f(x):
        return np.sum(np.where(x > 0, np.log(x) + 1 / x + x**-2.0, 0) + 1 / np.exp(x))

    x = np.array([0, 1, 1000], dtype)
    wanted = [-1, -2 - math.exp(-1), 1e-3 - 1e-6 - 2e-9]
    with np.errstate(all="ignore"):
        for form in forms(f, 1).values():
            np.testing.assert_allclose(ad.grad(form)(x), wanted, 1e-6)
            np.testing.assert_allclose(ad.jvp(form, (x,), (np.ones_like(x),))[1], sum(wanted), 1e-6)
