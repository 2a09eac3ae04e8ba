"""Operations that take another form in a kernel when an axis is too long to be written out."""

import numpy as np
import pytest
from fuzz.judge import everything_fused, imported
from typed.paths import differences

import adcompiler as ad
from adcompiler.driver.kernels import COUNTS

PROGRAM = """\
import numpy as np


def f(a):
    total = 0.0
    for k in range(-1, 12, 6):
        y = {expression}
        total += np.sum(np.sin(y + k) * np.arange(1, y.size + 1).reshape(y.shape))
    return total
"""
EXPRESSIONS = """
    np.roll(a, k, 1) * np.roll(a, -k, 0) + np.roll(a[0], 7) + np.roll(a[:, ::-1], 2, -1)
    np.concatenate([a, a * a, a[:1]]) + np.hstack([a[0, :3], a[0, 3:] * 2])
    np.pad(a, ((1, 0), (2, 3)), "edge") * np.pad(a, ((0, 1), (4, 1)), "wrap")
    np.pad(a, 2, "reflect") * np.pad(a, 2, "symmetric")
    np.gradient(a, 0.3, axis=0) * np.gradient(a, a[0, 0])[1] + np.gradient(a[:2], axis=0)[0]
    np.cumsum(a, 0) * np.cumprod(a * a, axis=0) + np.sum(np.cumsum(a[:0], 0))
    a @ a[0] + a[1] @ a.T + (2 * a.copy()) @ a[2] + (a.T * 3).T @ a[3] + a[:, ::2] @ a[0, ::2]
    a[:, 0] @ a + np.sin(a.T) @ a[:, 1] + np.einsum("ji,j->i", a, a[:, 2]) + a[:0].T @ a[:0, 0]
    abs(np.exp((0.3 + 1j) * a) * np.cos(a + 1j) + np.sin(a + 1j) ** 2) + np.sin(a) * np.cos(a)
""".strip().splitlines()
A = np.random.default_rng(0).uniform(0.2, 1, (6, 7))


@pytest.mark.parametrize("expression", [line.strip() for line in EXPRESSIONS])
def test_value_and_gradient(expression):
    with imported(PROGRAM.format(expression=expression)) as f, everything_fused():
        before = COUNTS.runs
        value, gradient = ad.value_and_grad(f, backend="native")(A)
        assert COUNTS.runs > before
        assert value == pytest.approx(f(A), rel=1e-12)
        wanted = differences(f, A)
        np.testing.assert_allclose(gradient, wanted, 1e-6, 1e-7 * abs(wanted).max())


def by_vectors(x, a):
    return np.sum(np.tanh(a @ x) @ a * x)


@pytest.mark.parametrize("a", [A, np.asfortranarray(A), A[::-1, ::-1], A.astype(np.float32)])
def test_a_matrix_of_any_layout_by_a_vector(a):
    x = np.linspace(-1, 1, 7, dtype=a.dtype)
    with everything_fused():
        found = ad.grad(by_vectors, (0, 1), backend="native")(x, a)
    y, slope = np.tanh(a @ x), 1 / np.cosh(a @ x) ** 2
    wanted = (y + slope * (a @ x)) @ a, np.outer(y + slope * (a @ x), x)
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.dtype == a.dtype
        np.testing.assert_allclose(ours, theirs, atol=20 * np.finfo(a.dtype).eps)
