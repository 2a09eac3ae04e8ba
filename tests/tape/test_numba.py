"""Functions that Numba compiles are differentiated from their Python source."""

import numpy as np
import pytest
from tape.verdicts import check, refused

import adcompiler as ad

numba = pytest.importorskip("numba")
pytestmark = pytest.mark.slow


@numba.njit
def square(v):
    return v * v


@numba.njit(parallel=False)
def smoothed(x, out):
    for i in numba.prange(1, len(x)):
        out[i] = square(x[i]) - out[i - 1] * x[i - 1]


@numba.vectorize(["float64(float64, float64)"])
def softened(a, b):
    return a * b if a > 1 else a**2


@numba.njit
def noisy(x):
    np.random.seed(0)
    return np.sum(x) * np.random.random()


def in_place(x):
    smoothed(x, out := np.ones(len(x)))
    return np.sum(out**2) * square(3.0)


def test_njit():
    check(in_place)
    assert ad.source(in_place, np.ones(4)).dynamic_lines == []
    assert ad.grad(square)(3.0) == 6


def test_vectorize():
    check(lambda x: np.sum(softened(x[:, None], x[:2]) ** 2) * softened(x[1], 2.0))
    check(lambda x: np.sum(softened(x, 2.0, out=np.empty(4)) ** 2))


def test_draws_from_numbas_own_generator():
    refused("compiled code")(lambda x: noisy(x))()
