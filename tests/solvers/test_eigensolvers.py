"""Sparse eigensolvers, against the dense decomposition."""

import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sparse
import scipy.sparse.linalg as sla
from adcompiler.rules.scipy import eigenpairs
from solvers.outcomes import assert_gradient, assert_refused

import adcompiler as ad

N = 12
POTENTIAL, START = np.sin(np.arange(N)) + 1, np.cos(np.arange(N) ** 2)
HOPS = sparse.diags_array([-np.ones(N - 1)] * 2, offsets=[-1, 1], format="csr")
RING = HOPS - sparse.coo_array(([1.0, 1.0], ([0, N - 1], [N - 1, 0])))


def score(w, x):
    return w[0] * w[1] + np.arange(N) @ np.abs(x[:, 0]) ** 2


def dense(v, m=None):
    return score(*la.eigh(HOPS.toarray() + np.diag(v), m))


def test_a_mass_matrix_and_shift_invert():
    def f(v):
        m = sparse.diags_array(1 + v**2, format="csc")
        return score(*sla.eigsh((HOPS + sparse.diags_array(v)).tocsc(), 2, m, -3, v0=START))

    assert_gradient(f, POTENTIAL, ad.grad(lambda v: dense(v, np.diag(1 + v**2)))(POTENTIAL))


def test_an_operator():
    def f(v):
        operator = sla.LinearOperator((N, N), lambda x: HOPS @ x + v * x, dtype=float)
        return score(*sla.eigsh(operator, 2, which="SA", v0=START))

    assert_gradient(f, POTENTIAL, ad.grad(dense)(POTENTIAL))


def test_a_large_complex_matrix_is_not_factored(monkeypatch):
    monkeypatch.setattr(eigenpairs, "_LARGEST_FACTORED", 0)
    monkeypatch.setattr(eigenpairs._Rest, "_by_factors", None)
    turned = sparse.triu(HOPS) * 1j - sparse.tril(HOPS) * 1j

    def f(v):
        w, x = sla.eigsh(turned + sparse.diags_array(v), 2, which="SA", v0=START + 0j)
        return score(np.sort(w), x[:, np.argsort(w)])

    assert_gradient(f, POTENTIAL, ad.grad(dense)(POTENTIAL))


def test_values_alone_and_their_curvature():
    def f(v):
        matrix = HOPS + sparse.diags_array(v)
        return sla.eigsh(matrix, 2, which="SA", v0=START, return_eigenvectors=False).min()

    def lowest(v):
        return np.linalg.eigvalsh(HOPS.toarray() + np.diag(v))[0]

    assert_gradient(f, POTENTIAL, ad.grad(lowest)(POTENTIAL))
    wanted = ad.hvp(lowest)(POTENTIAL, START)
    np.testing.assert_allclose(ad.hvp(f)(POTENTIAL, START), wanted, atol=1e-9)


def ring_states(v, count):
    """The second and third share a level."""
    return sla.eigsh(RING + sparse.diags_array(v), count, sigma=-3, v0=START)


def test_the_density_of_a_closed_shell():
    def by_eigh(v):
        return np.sum(np.linalg.eigh(RING.toarray() + np.diag(v))[1][0, :3] ** 2)

    found = ad.grad(lambda v: np.sum(ring_states(v, 3)[1][0] ** 2))(np.ones(N))
    np.testing.assert_allclose(found, ad.grad(by_eigh)(np.ones(N)), atol=1e-7)


@pytest.mark.parametrize(
    ("words", "f"),
    [
        ("did not return", lambda v: ring_states(v, 2)[1][0, 1] ** 2),
        ("repeated eigenvalue", lambda v: ring_states(v, 3)[1][0, 1] ** 2),
        ("not Hermitian", lambda v: sla.eigsh(np.triu(RING.toarray()) + np.diag(v), 1)[0][0]),
    ],
)
def test_refusals(words, f):
    assert_refused(f, np.ones(N), words, "eigsh")
