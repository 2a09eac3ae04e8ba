"""A constant sparse matrix times a vector keeps its loop typed."""

import numpy as np
import pytest
import scipy.sparse

import adcompiler as ad


def stepped(u, matrix):
    for _ in range(3):
        u = np.append(np.tanh(matrix @ u), u[0])
    return np.sum(matrix.dot(u) ** 2)


@pytest.mark.parametrize(("backend", "n"), [("numpy", 6), ("numpy", 2000), ("native", 6)])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia"])
def test_each_format(form, backend, n):
    matrix = scipy.sparse.diags_array([0.3, -0.7, 0.2], offsets=[-1, 0, 2], shape=(n, n + 1))
    matrix, u = matrix.asformat(form), np.cos(np.arange(n + 1))
    assert not ad.source(stepped, u, matrix).dynamic_lines
    value, gradient = ad.value_and_grad(stepped, backend=backend)(u, matrix)
    step = 1e-6 * np.sin(np.arange(n + 1))
    change = (stepped(u + step, matrix) - stepped(u - step, matrix)) / 2
    assert value == pytest.approx(stepped(u, matrix), 1e-14)
    assert gradient @ step == pytest.approx(change, 1e-6)


def test_differentiated_entries_and_a_mismatch():
    def f(values):
        return np.sum(scipy.sparse.csr_array((values, [0, 1], [0, 1, 2])) @ np.array([2.0, 3.0]))

    assert ad.grad(f)(np.ones(2)).tolist() == [2, 3]
    with pytest.raises(ValueError, match="mismatch"):
        ad.grad(stepped)(np.ones(3), scipy.sparse.eye_array(2).tocsr())
