"""SciPy's rules at extreme points, the calls that they refuse, and when they load."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg as la
import scipy.ndimage as ndi
import scipy.signal as sg
import scipy.sparse as sparse
import scipy.spatial.distance as distance
import scipy.special as sp
import scipy.stats as st

import adcompiler as ad

X = np.random.default_rng(0).normal(size=(3, 3))


def test_scipy_is_not_imported_unless_the_user_does(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import sys, numpy as np, adcompiler as ad\n"
        "def loss(a): return np.sum(np.linalg.cholesky(a)) + np.fft.fft(a)[0, 0].real\n"
        "ad.grad(loss, backend='numpy')(np.eye(2))\n"
        "assert 'scipy' not in sys.modules\n"
        "import scipy.special\n"
        "before = set(sys.modules)\n"
        "assert ad.grad(scipy.special.expit, backend='numpy')(0.0) == 0.25\n"
        "assert not [name for name in set(sys.modules) - before if name.startswith('scipy')]\n"
    )
    subprocess.run([sys.executable, program], check=True)


@pytest.mark.parametrize(
    ("a", "expected"),
    [
        ([0.0, -np.inf], [1, 0]),
        ([-np.inf, -np.inf], [0.5, 0.5]),
        ([np.inf, 1.0], [1, 0]),
        ([1e18, 1e18], [0.5, 0.5]),
        ([np.nan, 1.0], [np.nan, np.nan]),
    ],
)
def test_logsumexp_at_extremes(a, expected):
    np.testing.assert_array_equal(ad.grad(sp.logsumexp)(np.array(a)), expected)


def test_zero_weight_cancels_a_huge_exponent():
    gradient = ad.grad(lambda a: sp.logsumexp(a, b=[0, 2]))(np.array([1e4, 1.0]))
    np.testing.assert_array_equal(gradient, [0, 1])


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (sp.expit, 50.0, np.exp(-50)),
        (sp.log_expit, -800.0, 1),
        (sp.log_ndtr, -1e9, 1e9),
        (sp.log_ndtr, 50.0, 0),
        (sp.erfcx, 1e9, -1e-18 / np.sqrt(np.pi)),
        (sp.erfcx, 26.0, 52 * sp.erfcx(26) - 2 / np.sqrt(np.pi)),
        (sp.i1, 0.0, 0.5),
        (sp.j1, 0.0, 0.5),
        (sp.logit, 0.0, np.inf),
        (lambda y: sp.xlogy(0.0, y), 0.0, 0),
        (lambda y: sp.xlog1py(0.0, y), -1.0, 0),
        (lambda q: sp.rel_entr(0.0, q), 0.0, 0),
        (lambda mu: st.poisson.logpmf(0, mu), 0.0, -1),
        (lambda x: st.gamma.logpdf(x, 1), 0.0, -1),
        (lambda a: st.gamma.logpdf(-1.0, a), 2.0, 0),
        (lambda x: np.exp(st.norm.logcdf(np.inf, x)), 0.0, 0),
        (lambda scale: st.norm.cdf(np.inf, 0, scale), 1.0, 0),
        (lambda v: sp.iv(v, 0.0), 1.0, 0),
    ],
)
def test_slopes_where_the_textbook_formula_fails(f, x, expected):
    np.testing.assert_allclose(ad.grad(f)(x), expected, rtol=1e-10)


@pytest.mark.parametrize("x", [1e-8, 0.3, 5.0, 80.0])
def test_derivative_in_a_bessel_order(x):
    np.testing.assert_allclose(ad.grad(sp.iv)(0.0, x), -sp.k0(x), 1e-9, 1e-11 * sp.i0(x))
    np.testing.assert_allclose(ad.grad(sp.jv)(0.0, x), np.pi / 2 * sp.y0(x), 1e-9)
    np.testing.assert_allclose(ad.grad(sp.kv)(1.0, x), sp.k0(x) / x, 1e-9)


def test_distances_between_close_points_far_from_the_origin():
    a = np.array([[1e8, 0.0], [0.0, 1e8], [np.nextafter(1e8, 2e8), 0.0]])
    gradient = ad.grad(lambda a: distance.pdist(a)[1])(a)
    np.testing.assert_allclose(gradient, [[-1, 0], [0, 0], [1, 0]])


@pytest.mark.parametrize("metric", ["euclidean", "minkowski", "cityblock", "chebyshev", "canberra"])
def test_coincident_points(metric):
    assert not ad.grad(lambda a: np.sum(distance.pdist(a, metric)))(np.zeros((3, 2))).any()


@pytest.mark.parametrize(
    "filtered",
    [
        lambda x, k: sg.convolve(x, k, "same", "direct"),
        lambda x, k: sg.correlate2d(x, k, "same", "symm"),
        ndi.correlate,
    ],
)
def test_results_that_missing_samples_spoil_may_be_left_out(filtered):
    image = np.tile(X, (2, 2))
    image[1, 1] = np.nan
    ad.check(lambda k: np.nansum(filtered(image, k) ** 2), X)


def test_frozen_distributions():
    ad.check(lambda p: np.sum(st.norm(p[0], scale=p[1]).logpdf(X)), np.array([0.3, 1.2]))
    ad.check(st.multivariate_normal(X[0], np.eye(3)).logpdf, X)
    ad.check(lambda m, c: st.multivariate_normal(m, c @ c.T).logpdf(X), X[0], X + 2 * np.eye(3))
    covariance = st.Covariance.from_diagonal([1.0, 2.0, 3.0])
    ad.check(lambda x: st.multivariate_normal.logpdf(x, X[0], covariance), X)


def test_sparse_matrix_that_changes_after_use():
    def loss(x):
        matrix = sparse.csr_array(X)
        total = np.sum(matrix @ x)
        matrix.data[:] = 0
        return total

    np.testing.assert_allclose(ad.grad(loss)(np.ones(3)), X.sum(0))


def test_filter_writes_over_a_constant_that_an_earlier_step_read():
    def loss(x):
        weights = np.ones(3)
        total = np.sum(weights * x)
        ndi.uniform_filter(X[0], output=weights)
        return total

    np.testing.assert_array_equal(ad.grad(loss)(np.ones(3)), 1)


@pytest.mark.parametrize(
    "solve", [la.solve_continuous_lyapunov, lambda a, q: la.solve_sylvester(a, a, q)]
)
def test_real_coefficients_with_a_complex_right_side_are_right_or_refused(solve):
    with contextlib.suppress(ad.UnsupportedError):
        ad.check(solve, np.array([[-1.0, 3.0], [-2.0, -1.0]]), X[:2, :2] + 1j)
    ad.check(solve, np.array([[-1.0, 3.0], [0.0, -2.0]]), X[:2, :2] + 1j, argnums=1)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: ndi.gaussian_filter(x, 1.0, output=np.zeros((3, 3))),
        lambda x: ndi.correlate(x, X, output=np.zeros((3, 3))),
        lambda x: ndi.correlate(x, np.ones((25, 1))),
        lambda x: ndi.generic_filter(x, np.std, 2),
        lambda x: ndi.grey_erosion(x, structure=np.eye(2)),
        lambda x: ndi.median_filter(x * np.nan, 2),
        lambda x: sg.filtfilt([1, 0.5], [1, 0.2], x.ravel(), method="gust"),
        lambda x: sg.stft(x.ravel(), nperseg=4, detrend=np.sin)[2],
        lambda x: distance.pdist(x, lambda u, v: u @ v),
        lambda x: np.fft.fftn(x, axes=(0, 0)),
        lambda x: st.multivariate_normal.logpdf(x, cov=np.ones((3, 3)), allow_singular=True),
    ],
)
def test_refusals_name_the_line(f):
    with pytest.raises(ad.ADError) as caught:
        ad.grad(lambda x: np.sum(np.abs(f(x))))(X)
    assert caught.value.filename == __file__
