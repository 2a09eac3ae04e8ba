"""Repeated eigenvalues and singular values: right where the derivative exists, else an error."""

import warnings

import numpy as np
import pytest
import scipy.linalg

import adcompiler as ad

RNG = np.random.default_rng(0)
ROTATION, OTHER = (np.linalg.qr(RNG.normal(size=(3, 3)))[0] for _ in range(2))
WEIGHTS = RNG.normal(size=(3, 3))
REPEATED = [np.diag([1.0, 1.0, 2.5]), ROTATION @ np.diag([1.0, 1.0, 2.5]) @ ROTATION.T]
RANK_TWO = [np.diag([3.0, 1.0, 0.0]), ROTATION @ np.diag([3.0, 1.0, 0.0]) @ OTHER]


def matrix_logarithm(a):
    values, vectors = np.linalg.eigh(a)
    return np.sum(WEIGHTS * ((vectors * np.log(values)) @ vectors.T))


def matrix_root_by_eig(a):
    values, vectors = np.linalg.eig(a)
    return np.sum(WEIGHTS * ((vectors * np.sqrt(values)) @ np.linalg.inv(vectors))).real


def rebuilt(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.sum(WEIGHTS[:, : len(s)] * ((u * s) @ vh))


UNDEFINED = [
    matrix_logarithm,
    matrix_root_by_eig,
    rebuilt,
    lambda a: np.linalg.eigh(a).eigenvectors[2, 0],
    lambda a: np.linalg.eigvalsh(a)[0],
    lambda a: np.linalg.svdvals(a)[2],
    lambda a: np.linalg.svd(a, hermitian=True).U[0, 1],
    lambda a: scipy.linalg.eigh(a, subset_by_index=[0, 0])[1][0, 0],
    lambda a: scipy.linalg.eigvalsh(a, subset_by_index=[1, 2])[0],
    lambda a: scipy.linalg.eigh(a, 2 * np.eye(3))[1][0, 0],
]
DEFINED = [
    lambda a: np.sum(np.log(np.linalg.eigvalsh(a))),
    lambda a: np.sum(np.exp(np.linalg.eigh(a).eigenvalues)),
    lambda a: np.sum((np.linalg.eigvalsh(a)[:2] - 1) ** 2),
    lambda a: (np.linalg.eigh(a).eigenvectors[:, 2] @ WEIGHTS[0]) ** 2,
    lambda a: np.sum(np.linalg.eigvals(a) ** 3).real,
    lambda a: np.sum(np.linalg.svd(a).S ** 3),
    lambda a: np.linalg.svd(a).U[:, 0] @ WEIGHTS @ np.linalg.svd(a).Vh[0],
    lambda a: (scipy.linalg.eigh(a, subset_by_index=[2, 2])[1][:, 0] @ WEIGHTS[0]) ** 2,
    lambda a: np.sum(WEIGHTS * np.linalg.pinv(a)),
    lambda a: np.sum(WEIGHTS * np.linalg.pinv(a, 0.5)),
    lambda a: np.sum(WEIGHTS * (scipy.linalg.sqrtm(a) + scipy.linalg.expm(a))),
    lambda a: np.linalg.norm(a, "nuc") + np.linalg.norm(a, 2),
]


@pytest.mark.parametrize("a", REPEATED, ids=["exactly", "to rounding"])
@pytest.mark.parametrize("f", UNDEFINED)
def test_undefined_derivative_names_the_line(f, a):
    with pytest.raises(ad.NonFiniteError) as caught:
        ad.grad(f)(a)
    assert caught.value.filename == __file__
    assert caught.value.lineno - f.__code__.co_firstlineno in (0, 1)


@pytest.mark.parametrize("a", REPEATED, ids=["exactly", "to rounding"])
@pytest.mark.parametrize("f", DEFINED)
def test_defined_derivative_is_right(f, a):
    ad.check(f, a, atol=1e-7)


def test_only_the_used_matrices_of_a_stack_count():
    stack = np.stack([REPEATED[0], np.diag([1.0, 2.0, 4.0]) + 0.1])
    ad.check(lambda a: np.linalg.eigh(a).eigenvectors[1] ** 2, stack)


def test_small_gap_is_no_repeat():
    a = np.diag([1.0, 1.0 + 1e-9])
    gradient = ad.grad(lambda a: np.linalg.eigh(a).eigenvectors[0, 1])(a)
    np.testing.assert_allclose(gradient, [[0, 0], [1e9, 0]], rtol=1e-6)


@pytest.mark.parametrize("basis", [np.eye(3), ROTATION])
def test_defective_matrix(basis):
    a = basis @ np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 3]]) @ basis.T
    with pytest.raises(ad.NonFiniteError, match=r"defective|repeated"):
        ad.grad(lambda a: np.sum(np.linalg.eigvals(a) ** 2).real)(a)
    largest = ad.grad(lambda a: np.max(np.linalg.eigvals(a).real))(a)
    np.testing.assert_allclose(largest, np.outer(basis[:, 2], basis[:, 2]), atol=1e-7)


def test_badly_scaled_matrix_is_not_taken_for_defective():
    gradient = ad.grad(lambda a: np.max(np.linalg.eigvals(a).real))(np.array([[0, 1e9], [1e-9, 0]]))
    np.testing.assert_allclose(gradient, [[0.5, 0.5e-9], [0.5e9, 0.5]])


@pytest.mark.parametrize("a", RANK_TWO)
def test_one_zero_singular_value(a):
    np.testing.assert_allclose(ad.grad(rebuilt)(a), WEIGHTS, atol=1e-12)
    ad.check(lambda a: (np.linalg.svd(a).Vh[-1] @ WEIGHTS[0]) ** 2, a)
    ad.check(lambda a: np.abs(np.linalg.svd(a).Vh[-1] @ WEIGHTS[0]) ** 2, a * (1 + 1j))
    ad.check(lambda a: (np.linalg.svd(a).Vh[-1] @ WEIGHTS[0]) ** 2, np.vstack([a, a]))


def test_zero_singular_value_of_a_tall_matrix_hides_a_term():
    with pytest.raises(ad.NonFiniteError, match="zero"):
        ad.grad(rebuilt)(np.eye(3, 2) * [1.0, 0.0])


def test_null_space_has_no_chosen_basis():
    with pytest.raises(ad.NonFiniteError, match="null space"):
        ad.grad(lambda a: np.linalg.svd(a).U[0, 2])(WEIGHTS[:, :1])
    with pytest.raises(ad.NonFiniteError, match="completes the basis"):
        ad.grad(lambda a: np.linalg.qr(a, "complete").Q[0, 2])(WEIGHTS[:, :1])


def test_arbitrary_phase():
    a = np.diag([1.0, 2.0, 4.0]) + 0j
    with pytest.raises(ad.NonFiniteError, match="phase"):
        ad.grad(lambda a: np.linalg.eigh(a).eigenvectors[1, 1].imag)(a)
    ad.check(lambda a: np.abs(np.linalg.eigh(a).eigenvectors[:, 1] @ (WEIGHTS[0] + 1j)) ** 2, a)


def test_dependent_columns():
    a = WEIGHTS @ np.array([[1.0, 2, 0], [0, 0, 0], [0, 0, 1]])
    with pytest.raises(ad.NonFiniteError, match="dependent"):
        ad.grad(lambda a: np.linalg.qr(a).Q[0, 1])(a)
    ad.check(lambda a: np.sum(np.linalg.qr(a).R[0] ** 2) + np.linalg.qr(a).Q[1, 0] ** 2, a)


def test_singular_factorisations():
    with pytest.raises(ad.NonFiniteError), pytest.warns(scipy.linalg.LinAlgWarning):
        ad.grad(lambda a: scipy.linalg.lu_factor(a)[0][0, 0])(RANK_TWO[0])
    with warnings.catch_warnings(record=True, action="always") as plain:
        scipy.linalg.sqrtm(RANK_TWO[0])
    with (
        warnings.catch_warnings(record=True, action="always") as differentiated,
        pytest.raises(ad.NonFiniteError),
    ):
        ad.grad(lambda a: np.trace(scipy.linalg.sqrtm(a)))(RANK_TWO[0])
    assert {w.category for w in differentiated} == {w.category for w in plain}


def test_a_later_back_is_refused_too():
    y, back = ad.pullback(lambda a: np.linalg.eig(a), REPEATED[0])
    with pytest.raises(ad.NonFiniteError, match="repeated"):
        back(y)
