"""The tape's pattern for each kind of function is that of its dense Jacobian at a usual point."""

import numpy as np
import pytest
import scipy.fft
import scipy.ndimage
import scipy.signal
import scipy.sparse

import adcompiler as ad

A = np.random.default_rng(0).uniform(0.5, 1.5, (4, 5))
BAND = scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(4, 4)).tocsr()
GROUPS = np.array([0, 2, 2, 1, 0])


def scattered(a):
    total = a[0].copy()
    np.add.at(total, GROUPS, a[1] ** 2)
    return total


def through_parts(a):
    z = np.zeros(5, complex)
    z.real, z.imag = a[0], a[1]
    return z


ROWS = {
    "join": lambda a: np.concatenate([a[0], [1, 2], np.stack([a[1], a[2]], dtype="f4").ravel()]),
    "list": lambda a: np.array([a[0, 0], 3, a[1, 1]]) * np.array(a.tolist())[2, :3],
    "move": lambda a: np.pad(np.roll(np.triu(a), 1, 1), 1, "wrap") + np.full(7, a[0, 0]),
    "pad": lambda a: np.tile(np.pad(a[0], 2, constant_values=3), 2),
    "diag": lambda a: np.diag(a[0]) + np.trace(a, 1),
    "sum": lambda a: a.sum(0) * np.std(a[:2], axis=1, keepdims=True),
    "norm": lambda a: np.linalg.norm(a, 3.0, axis=1),
    "cumsum": lambda a: np.cumsum(a, 1) + np.cumprod(a[0]),
    "clip": lambda a: np.clip(a, 0, 2),
    "matmul": lambda a: (A.T @ a)[:4] + a @ A.T @ A,
    "vector": lambda a: a[:, :4] @ A[:, 0] + np.dot(A[0], a.T),
    "stacks": lambda a: a.reshape(2, 2, 5) @ A.T,
    "einsum": lambda a: np.einsum("ii,ij->ji", a[:, :4], a) + np.einsum("...i->...", a),
    "tensordot": lambda a: np.tensordot(a, A, (0, 0)) + np.outer(a[0], a[1]),
    "convolve": lambda a: np.convolve(a[0], [1, 2], "same") + np.correlate(A[0, :3], a[1], "same"),
    "taps": lambda a: np.convolve(a[0], a[1, :2], "valid"),
    "filter": lambda a: scipy.ndimage.convolve(a, A[:2, :3], mode="constant", cval=1),
    "laplace": lambda a: scipy.ndimage.laplace(a),
    "plane": lambda a: scipy.signal.convolve2d(a, A[:2, :2], "same", "wrap"),
    "dct": lambda a: scipy.fft.dct(a, axis=0),
    "fft": lambda a: abs(np.fft.fftshift(np.fft.fft(a), 0)),
    "solve": lambda a: np.linalg.solve(a[:, :4].reshape(4, 2, 2), a[:, 3:, None]),
    "det": lambda a: np.linalg.det(a[:, :4].reshape(4, 2, 2)),
    "bincount": lambda a: np.bincount(GROUPS, a[0], 4),
    "add.at": scattered,
    "sparse": lambda a: BAND @ a + (a[:, 0] @ BAND)[:, None],
    "sparse data": lambda a: scipy.sparse.diags_array(a[0]).tocsr() @ a[1],
    "complex": through_parts,
    "index": lambda a: np.repeat(a[[0, 2]][:, GROUPS], 2) * np.take(a, 3),
}


@pytest.mark.parametrize("name", ROWS)
def test_row(name, monkeypatch):
    monkeypatch.setattr("adcompiler.tape.core.Tape.may_be_typed", False)
    dense = ad.jacobian(ROWS[name], flat=True, backend="numpy")(A)
    sparse = ad.jacobian(ROWS[name], sparse=True, backend="numpy")(A)
    np.testing.assert_allclose(sparse.toarray(), dense, atol=1e-12)
    assert sparse.nnz == np.count_nonzero(dense)
