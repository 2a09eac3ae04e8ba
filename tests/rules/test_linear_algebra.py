"""The conventions at singular points of determinants, norms and systems."""

import numpy as np
import pytest
import scipy.linalg

import adcompiler as ad

RNG = np.random.default_rng(0)
A = RNG.normal(size=(3, 3)) * 0.3 + 2 * np.eye(3)
SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])


@pytest.mark.parametrize("ord", [None, 1, 2, 3, 0.5, -1, np.inf, -np.inf])
def test_vector_norm_has_slope_zero_at_zero(ord):
    with np.errstate(divide="ignore"):
        assert not ad.grad(lambda x: np.linalg.norm(x, ord))(np.zeros(3)).any()


@pytest.mark.parametrize("ord", ["fro", "nuc", 1, 2, -2, np.inf])
def test_matrix_norm_has_slope_zero_at_zero(ord):
    assert not ad.grad(lambda x: np.linalg.norm(x, ord))(np.zeros((2, 3))).any()


def test_ties_in_norms_split_evenly():
    x = np.array([2.0, -2.0, 1.0])
    np.testing.assert_array_equal(ad.grad(np.linalg.norm)(x, np.inf), [0.5, -0.5, 0])
    rotation = np.linalg.qr(A).Q
    np.testing.assert_allclose(ad.grad(np.linalg.norm)(rotation, 2), rotation / 3)
    np.testing.assert_allclose(ad.grad(np.linalg.cond)(rotation), 0, atol=1e-14)


@pytest.mark.parametrize("det", [np.linalg.det, scipy.linalg.det])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("gap", [0, 1e-15, 1e-11, 1e-7, 1e-4])
def test_determinant_near_a_singular_matrix(det, dtype, gap):
    a = np.stack([A[0], A[1], 0.3 * A[0] - 0.7 * A[1] + gap * A[2]]).astype(dtype)
    cofactors = np.cross(a[[1, 2, 0]], a[[2, 0, 1]])
    np.testing.assert_allclose(ad.grad(det)(a), cofactors, atol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("diagonal", [(1e-200, 1e-200), (1e-100, 1e100)])
def test_determinant_of_extreme_entries(diagonal):
    np.testing.assert_allclose(ad.grad(np.linalg.det)(np.diag(diagonal)), np.diag(diagonal[::-1]))


def test_log_determinant_of_a_singular_matrix():
    stack = np.stack([SINGULAR, A[:2, :2]])
    gradient = ad.grad(lambda a: np.linalg.slogdet(a).logabsdet[1])(stack)
    np.testing.assert_allclose(gradient, [np.zeros((2, 2)), np.linalg.inv(stack[1]).T])
    assert not np.isfinite(ad.grad(lambda a: np.linalg.slogdet(a)[1])(SINGULAR)).any()


@pytest.mark.parametrize(
    "f",
    [
        np.linalg.inv,
        np.linalg.det,
        np.linalg.matrix_norm,
        lambda a: np.linalg.solve(a, np.ones(3)),
        lambda a: np.linalg.slogdet(a)[1],
        lambda a: np.linalg.matrix_power(a, 3),
    ],
)
def test_unused_nan_does_no_harm_and_used_nan_stays(f):
    stack = np.stack([A, A * np.nan])
    with np.errstate(invalid="ignore"):
        gradient = ad.grad(lambda a: np.sum(f(a)[0]))(stack)
        assert np.isnan(ad.grad(lambda a: np.sum(f(a)))(stack)[1]).all()
    np.testing.assert_allclose(gradient, [ad.grad(lambda a: np.sum(f(a)))(A), np.zeros((3, 3))])


def test_unused_right_side_may_be_nan():
    b = np.array([[1.0, np.nan]] * 3)
    gradient = ad.grad(lambda a: np.sum(np.linalg.solve(a, b)[:, 0]))(A)
    np.testing.assert_allclose(gradient, ad.grad(lambda a: np.sum(np.linalg.solve(a, b[:, 0])))(A))


@pytest.mark.parametrize(
    "f",
    [
        np.linalg.cholesky,
        np.linalg.eigvalsh,
        lambda a: scipy.linalg.cholesky(a, lower=True, check_finite=False),
        lambda a: scipy.linalg.solve_triangular(a, A, lower=True, check_finite=False),
        lambda a: scipy.linalg.cho_solve((a, True), A, check_finite=False),
        lambda a: scipy.linalg.eigvalsh(a, check_finite=False),
    ],
)
def test_the_triangle_that_is_not_read_may_hold_anything(f):
    def loss(a):
        return np.sum(np.sin(f(a)))

    gradient = ad.grad(loss)(np.where(np.tri(3) > 0, A, np.nan))
    np.testing.assert_allclose(gradient, ad.grad(loss)(A))
    assert not np.triu(gradient, 1).any()


def test_overwrite_of_a_constant_that_an_earlier_step_read():
    def loss(x):
        b = np.array([1.0, 2.0, 3.0])
        total = np.sum(b * x)
        return total + np.sum(scipy.linalg.solve_triangular(A, b, overwrite_b=True))

    np.testing.assert_array_equal(ad.grad(loss)(np.ones(3)), [1, 2, 3])


def test_raw_qr_is_refused():
    with pytest.raises(ad.MissingRuleError, match="mode='raw'"):
        ad.grad(lambda a: np.linalg.qr(a, "raw")[1][0])(A)


def test_a_long_rule_is_called_and_not_inlined():
    def loss(a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return np.sum((u * s**2) @ vh)

    source = ad.source(loss, np.ones((3, 2)), backend="numpy")
    assert not source.dynamic_lines and len(str(source).splitlines()) < 60


@pytest.mark.parametrize("keep", [np.tril, np.triu, np.copy])
def test_a_large_triangular_system_has_slopes_in_both_triangles(keep):
    rng, n = np.random.default_rng(0), 150
    a, b, step = keep(rng.normal(size=(n, n))) + 20 * np.eye(n), *rng.normal(size=(2, n, n))

    def f(a):
        return np.sum(np.linalg.solve(a, b[0]) ** 2)

    def by_hand(a):
        x = np.linalg.solve(a, b[0])
        return -2 * np.outer(np.linalg.solve(a.T, x), x)

    np.testing.assert_allclose(ad.grad(f)(a), by_hand(a), atol=1e-15)
    second = (by_hand(a + 1e-5 * step) - by_hand(a - 1e-5 * step)) / 2e-5
    found = ad.grad(lambda a: np.sum(ad.grad(f)(a) * step))(a)
    np.testing.assert_allclose(found, second, atol=1e-7 * abs(second).max())
