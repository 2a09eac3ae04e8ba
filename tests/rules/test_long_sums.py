"""Cotangents and counts keep their digits in single and half precision, however many the terms."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special as sp
from extremes import forms

import adcompiler as ad

N = 100_000
TURNS = np.arange(2 * N) % 2
DESIGN = scipy.sparse.csr_array(np.ones((N, 2), np.float32))
TOLERANCE = {np.float32: 2e-5, np.float16: 2e-3}


def tenth(a):
    """A sum whose cotangent is in the precision of `a`, and is not a power of two."""
    return np.sum(a * np.full(a.shape, 0.1, a.dtype), dtype=np.float64)


def ones(like, *shape):
    return np.ones(shape, like.dtype)


def written(x):
    table = ones(x, N, 2)
    table[:] = x
    return tenth(table)


def in_a_large_table(x):
    return tenth(np.concatenate([x, ones(x, 4 * N)])[TURNS])


# Each reads both elements of its argument N times.
READS = {
    "broadcast": lambda x: tenth(ones(x, N, 2) * x),
    "stretched": lambda x: tenth(ones(x, N, 2, 1) * x[None, :, None]),
    "numbers": lambda x: tenth(ones(x, 2, N)[:, ::2].T * x[0] + ones(x, N // 2, 2) * x[1]),
    "broadcast_to": lambda x: tenth(np.broadcast_to(x, (N, 2))),
    "full": lambda x: tenth(np.full((N, 2), x)),
    "assignment": written,
    "index": lambda x: tenth(x[TURNS]),
    "rows": lambda x: tenth(x[None][TURNS[::2]]),
    "large table": in_a_large_table,
    "take": lambda x: tenth(np.take(x, TURNS)),
    "repeat": lambda x: tenth(np.repeat(x, N)),
    "tile": lambda x: tenth(np.tile(x, N)),
    "resize": lambda x: tenth(np.resize(x, 2 * N)),
    "pad": lambda x: tenth(np.pad(x, N - 1, "edge")),
    "meshgrid": lambda x: tenth(np.meshgrid(x, ones(x, N))[0]),
    "cumsum": lambda x: tenth(np.cumsum(np.pad(x[None], ((0, N - 1), (0, 0))), 0)),
    "einsum": lambda x: tenth(np.einsum("ij,j->ij", ones(x, N, 2), x)),
    "outer": lambda x: tenth(np.outer(ones(x, N), x)),
    "kron": lambda x: tenth(np.kron(ones(x, N), x)),
    "sparse": lambda x: tenth((DESIGN @ x).astype(x.dtype)),
    "matmul": lambda x: tenth(ones(x, N, 2) @ x),
}


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("name", READS)
def test_many_reads(name, dtype):
    x, wanted = np.array([0.5, 0.25], dtype), N * float(dtype(0.1))
    tolerance = max(TOLERANCE[dtype], 1e-4 * (name in ("matmul", "outer")))  # BLAS's own order
    for form in forms(READS[name], 1).values():
        for found in (
            ad.grad(form, backend="numpy")(x),
            ad.pullback(form, x, backend="numpy")[1](1.0)[0],
        ):
            assert found.dtype == dtype
            np.testing.assert_allclose(found, wanted, tolerance)


def mean_of_a_copy(a):
    copy = np.zeros_like(a)
    copy += a
    return np.mean(copy)


# Each gives a constant row's level, so its slope in that is one.
LEVELS = {
    "mean": np.mean,
    "written": mean_of_a_copy,
    "nanmean": np.nanmean,
    "max": np.max,
    "min": lambda a: np.min(a[:, None], 0)[0],
    "nanmax": np.nanmax,
    "median": np.median,
    "sort": lambda a: np.sort(a)[7],
    "unique": lambda a: np.unique(a)[0],
    "running maximum": lambda a: np.maximum.accumulate(a)[-1],
    "norm": lambda a: np.linalg.norm(a, np.inf),
    "logaddexp": lambda a: np.logaddexp.reduce(a),
    "logsumexp": lambda a: sp.logsumexp(a.astype(np.float32)),
}


@pytest.mark.parametrize("name", LEVELS)
def test_counts_beyond_half_precision(name):
    def level(x):
        return LEVELS[name](x * ones(x, 70_000))

    x = np.float16(0.5)
    for form in forms(level, 1).values():
        assert ad.grad(form, backend="numpy")(x) == pytest.approx(1, 2e-3)
        assert ad.jvp(form, (x,), (np.float16(1),), backend="numpy")[1] == pytest.approx(1, 2e-3)


# Each reads an array, or a part of it, on the tape.
USES = {
    "whole": lambda x, c: np.sum(x * c),
    "element": lambda x, c: x[0, 1] * c,
    "view": lambda x, c: np.sum(x.T[::-1][0] * c),
    "index": lambda x, c: np.sum(x[[0], [1]] * c),
}


def summed_on_the_tape(use, dtype):
    """The first term of the pullback is so large that each other one alone would round away."""
    eps = float(np.finfo(dtype).eps)
    weights = [dtype(eps / 4)] * 400 + [dtype(1)]

    def loss(x):
        total = 0.0
        for c in weights:
            with np.errstate(all="ignore", call=None):
                total += float(use(x, c))
        return total

    return loss, pytest.approx(1 + 100 * eps, abs=40 * eps)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("name", USES)
def test_an_array_read_in_a_long_loop(name, dtype):
    loss, wanted = summed_on_the_tape(USES[name], dtype)
    found = ad.grad(loss)(np.ones((2, 2), dtype, "F" if name == "element" else "C"))
    assert (found.dtype, found[0, 1]) == (dtype, wanted)


@pytest.mark.parametrize("name, dtype", [("whole", np.float32), ("element", np.float16)])
def test_a_long_loop_in_an_inner_derivative(name, dtype):
    loss, wanted = summed_on_the_tape(USES[name], dtype)
    inner = ad.jvp(ad.grad(loss), (np.ones((2, 2), dtype),), (np.ones((2, 2), dtype),))[0]
    assert (inner.dtype, inner[0, 1]) == (dtype, wanted)


@pytest.mark.parametrize("kind", [np.float32, np.float16, float])
def test_a_number_read_in_a_long_loop(kind):
    loss, wanted = summed_on_the_tape(
        lambda x, c: (1.0 * x) * c, np.float32 if kind is float else kind
    )
    found = ad.grad(loss)(kind(1))
    assert (type(found), found) == (kind, wanted)


def test_a_complex_array_read_through_its_parts():
    loss, wanted = summed_on_the_tape(lambda z, c: z.imag[1] * c, np.float32)
    assert list(ad.grad(loss)(np.ones(2, np.complex64)) / 1j) == [0, wanted]
