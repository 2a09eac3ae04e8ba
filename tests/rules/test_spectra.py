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


def nearest_rotation(a):
    u, _, vh = scipy.linalg.svd(a)
    return np.sum(WEIGHTS * (u @ vh))


def projector(a):
    vectors = scipy.linalg.eigh(a, 2 * np.eye(3), subset_by_index=[0, 1])[1]
    return np.sum(WEIGHTS * (vectors @ vectors.T))


UNDEFINED = [
    lambda a: np.sum(np.linalg.eigh(a).eigenvectors ** 4),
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


@pytest.mark.parametrize("a", REPEATED, ids=["exactly", "to rounding"])
@pytest.mark.parametrize(
    ("f", "whole"),
    [
        (matrix_root_by_eig, lambda a: np.sum(WEIGHTS * scipy.linalg.sqrtm(a))),
        (rebuilt, lambda a: np.sum(WEIGHTS * a)),
        (nearest_rotation, lambda a: np.sum(WEIGHTS * scipy.linalg.polar(a)[0])),
    ],
)
def test_smooth_function_of_the_matrix(f, whole, a):
    wanted = ad.grad(whole)(a)
    np.testing.assert_allclose(ad.grad(f)(a), wanted, atol=1e-8)
    assert np.isclose(ad.jvp(f, (a,), (OTHER,))[1], np.sum(wanted * OTHER), 0, 1e-8)


def test_projector_on_repeated_vectors():
    ad.check(projector, REPEATED[0], atol=1e-7)


def test_vectors_that_only_look_unused():
    """At the identity their cotangents are zero, since the logarithm is."""

    def shear(a):
        values, vectors = np.linalg.eigh(a)
        return ((vectors * np.log(values)) @ vectors.T)[1, 0]

    for gradient in (ad.grad(shear), ad.jacobian(shear), ad.jacobian(shear, mode="forward")):
        np.testing.assert_allclose(gradient(np.eye(3)), np.eye(3, k=-1) * [1, 0, 0], atol=1e-8)


def logarithm_slope(a, weights=WEIGHTS):
    """For the lower triangle of `a`, by the divided differences of the logarithm."""
    w, v = np.linalg.eigh(a)
    low, gap = w[:, None], w - w[:, None]
    d = v @ (np.log1p((gap + 1e-300) / low) / (gap + 1e-300) * (v.T @ weights @ v)) @ v.T
    return np.tril(d + d.T) - np.diag(np.diag(d))


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("gap", [0, 1e-13, 1e-11])
def test_the_limit_keeps_its_digits_on_every_call(gap, backend):
    gradient = ad.grad(matrix_logarithm, backend=backend)
    for scale in (1.0, 1.0, 1.0, 1e-12, 1e9):
        a = scale * ROTATION @ np.diag([1, 1 + gap, 2.5]) @ ROTATION.T
        np.testing.assert_allclose(scale * gradient(a), scale * logarithm_slope(a), atol=2e-8)


def test_a_repeat_that_no_argument_breaks():
    """The levels of a ring come in pairs, whatever its parameters."""
    hops = np.roll(np.eye(6), 1, 0) + np.roll(np.eye(6), -1, 0)

    def bond(t):
        levels, orbitals = np.linalg.eigh(-t * hops)
        return ((orbitals * np.exp(-levels)) @ orbitals.T)[0, 1] + levels[1]

    assert np.isclose(ad.grad(bond)(0.7), (hops @ scipy.linalg.expm(0.7 * hops))[0, 1] - 1, 1e-8)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_stiffness_at_rest(mode):
    def energy(f):
        return np.sum(np.log(np.linalg.svdvals(f)) ** 2)

    eye = np.eye(3)
    wanted = np.einsum("ik,jl->ijkl", eye, eye) + np.einsum("il,jk->ijkl", eye, eye)
    np.testing.assert_allclose(ad.jacobian(ad.grad(energy), mode=mode)(eye), wanted, atol=1e-6)
    np.testing.assert_allclose(ad.hvp(energy)(eye, WEIGHTS), WEIGHTS + WEIGHTS.T, atol=1e-6)


def test_second_derivative_through_repeated_vectors():
    def squared(a):
        values, vectors = np.linalg.eigh(a + a.T)
        return np.sum(WEIGHTS * ((vectors * values**2) @ vectors.T))

    wanted = ad.hessian(lambda a: np.sum(WEIGHTS * ((a + a.T) @ (a + a.T))))(np.eye(3))
    np.testing.assert_allclose(ad.hessian(squared)(np.eye(3)), wanted, atol=1e-5)


def test_the_limit_repeats_no_effect_and_outlives_later_writes(capsys):
    calls, rng = [], np.random.default_rng(1)

    def noisy(a):
        calls.append(print("once"))
        return matrix_logarithm(a) * rng.uniform(1, 2)

    first, second = np.random.default_rng(1).uniform(1, 2, 2)
    a = REPEATED[1].copy()
    wanted = logarithm_slope(a)
    np.testing.assert_allclose(ad.grad(noisy)(a), first * wanted, atol=1e-7)
    _, back = ad.pullback(noisy, a)
    a[...] = 0
    np.testing.assert_allclose(back(1.0)[0], second * wanted, atol=1e-7)
    assert (len(calls), capsys.readouterr().out, a.any()) == (2, "once\nonce\n", False)


def test_a_hidden_slope_beside_a_repeat():
    def f(x):
        return matrix_logarithm((1 + x) * np.eye(3)) + (0.0 if x == 0 else np.expm1(x) / 2)

    assert np.isclose(ad.grad(f)(0.0), np.trace(WEIGHTS) + 0.5)
    assert np.isclose(ad.jacobian(f)(0.0), np.trace(WEIGHTS) + 0.5)


@pytest.mark.slow
def test_complex_and_single_precision():
    unitary = np.linalg.qr(ROTATION + 1j * OTHER)[0]

    def f(a):
        values, vectors = np.linalg.eigh(a)
        return np.sum(WEIGHTS * ((vectors * np.exp(1j * values)) @ vectors.conj().T)).real

    ad.check(f, unitary @ REPEATED[0] @ unitary.conj().T, atol=1e-7)
    found = ad.grad(matrix_logarithm)(np.float32(REPEATED[1]))
    np.testing.assert_allclose(found, logarithm_slope(REPEATED[1]), atol=2e-3)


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
        ad.grad(lambda a: np.min(np.linalg.eigvals(a).real))(a)
    trace = ad.grad(lambda a: np.sum(np.linalg.eigvals(a) ** 2).real)(a)
    np.testing.assert_allclose(trace, 2 * a.T, atol=1e-6)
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


def test_zero_singular_value_of_a_tall_matrix():
    a = np.eye(3, 2) * [1.0, 0.0]
    np.testing.assert_allclose(ad.grad(rebuilt)(a), WEIGHTS[:, :2], atol=1e-8)
    with pytest.raises(ad.NonFiniteError, match="zero"):
        ad.grad(lambda a: np.sum(np.linalg.svd(a).S))(a)


def test_null_space_has_no_chosen_basis():
    with pytest.raises(ad.NonFiniteError, match="null space"):
        ad.grad(lambda a: np.linalg.svd(a).U[0, 2])(WEIGHTS[:, :1])
    with pytest.raises(ad.NonFiniteError, match="completes the basis"):
        ad.grad(lambda a: np.linalg.qr(a, "complete").Q[0, 2])(WEIGHTS[:, :1])


def test_the_span_of_a_null_space():
    def onto(columns):
        return columns @ columns.conj().T

    ad.check(lambda a: onto(scipy.linalg.null_space(a)), WEIGHTS[:1], order=2)
    ad.check(lambda a: onto(np.linalg.qr(a, "complete").Q[:, 1:]), WEIGHTS[:, :1] + 0.5j)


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
