import numpy as np
import pytest
import scipy.sparse as sparse
import scipy.sparse.linalg as sla
from adcompiler.rules.scipy.sparse import factors
from allocation import warm_peak
from solvers.outcomes import assert_gradient, assert_refused

import adcompiler as ad

X = np.array([2.0, 4.0, 5.0])


def diagonal(values):
    return sparse.diags_array(values, format="csc")


@pytest.fixture
def factorisations(monkeypatch):
    made, init = [], factors.Direct.__init__
    monkeypatch.setattr(factors.Direct, "__init__", lambda *args: made.append(init(*args)))
    monkeypatch.setattr(factors, "_latest", None)
    return made


def stepped(x):
    u = np.ones(3)
    for _ in range(3):
        u = sla.spsolve(diagonal(x), u)
    return np.sum(u) + np.sum(sla.spsolve(diagonal(2 * x), u))


def test_a_matrix_is_factored_once_for_all_its_solves_and_their_pullbacks(factorisations):
    np.testing.assert_allclose(ad.grad(stepped)(X), -3 / X**4 - 2 / X**5)
    assert len(factorisations) == 2


def test_factors_beyond_the_budget_are_not_kept(monkeypatch, factorisations):
    monkeypatch.setattr(factors, "_MOST_KEPT", 0)
    monkeypatch.setattr(factors, "_KEPT", {})
    _, back = ad.pullback(stepped, X)
    assert (len(factorisations), len(factors._KEPT)) == (2, 1)
    np.testing.assert_allclose(back(1.0)[0], -3 / X**4 - 2 / X**5)


def test_nothing_is_made_dense():
    def f(x):
        a = sparse.diags([x[1:], 3 + x, x[1:]], [-1, 0, 1])
        return sla.spsolve((a @ a.T + sparse.kron([[2]], a)).tocsr()[::-1], x)[0]

    assert warm_peak(ad.grad(f), np.ones(5000)) < 5000**2


def test_the_factors_are_those_of_the_matrix_as_it_was():
    def f(x):
        a = diagonal(x)
        solve = sla.factorized(a)
        a.data *= x
        return np.sum(solve(a @ np.ones(3)))

    assert_gradient(f, X, np.ones(3))


def test_a_matrix_shares_the_array_that_it_was_made_from():
    def f(x):
        values = x * 1
        a = sparse.csr_array((values, [0, 1, 2], [0, 1, 2, 3]))
        values *= x
        return a.sum()

    assert_gradient(f, X, 2 * X)


def test_sums_of_a_matrix_become_arrays():
    def f(x):
        a = sparse.csr_matrix(np.outer(x, [1, 2]))
        return np.asarray(a.sum(axis=1)).ravel() @ X + a.sum(axis=0).A1[1]

    assert_gradient(f, X, 3 * X + 2)


def test_the_stored_entries_can_be_read_if_no_zero_was_kept():
    assert_gradient(lambda x: np.mean((diagonal(x) @ diagonal(x)).data), X, 2 * X / 3)


def test_an_iteration_started_at_its_solution():
    assert_gradient(lambda x: np.sum(sla.cg(diagonal(x), X, np.ones(3))[0]), X, -1 / X)


REFUSED = [
    ("keeps an entry that is zero", lambda x: np.mean(diagonal(x - 2).data)),
    ("keeps an entry that is zero", lambda x: x[0] * sparse.csr_array(np.diag(x)).nnz),
    ("singular", lambda x: sla.spsolve(diagonal(x - 2), X)[1]),
    ("singular", lambda x: sla.cg(diagonal(x - 2), np.array([0, 1.0, 1.0]))[0].sum()),
    ("did not converge", lambda x: sla.cg(diagonal(x), X + 1, maxiter=1)[0][0]),
    ("L and U", lambda x: sla.splu(diagonal(x)).U.sum()),
    ("computed inside", lambda x: sla.spilu(diagonal(x)).solve(X)[0]),
    ("sparse right side", lambda x: sla.spsolve(diagonal(x), diagonal(x)).sum()),
    ("maximum", lambda x: diagonal(x).maximum(diagonal(X)).sum()),
    ("one axis", lambda x: sparse.dok_array((3,)).__setitem__(0, x[0] - 2)),
]
if hasattr(sparse.coo_array, "__setitem__"):
    REFUSED.append(("coo_array", lambda x: diagonal(x).tocoo().__setitem__(0, x - 2)))


@pytest.mark.parametrize(("words", "f"), REFUSED)
def test_refusals(words, f):
    assert_refused(f, X, words, "lambda x")
