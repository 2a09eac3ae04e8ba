"""Special functions, distributions, splines, rotations and draws.

Their rows are slow, so here each has its first derivatives checked. Then come their hard points.
"""

import re
import warnings
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
import rows_scipy_objects
import rows_scipy_special
import scipy.interpolate as si
import scipy.special as sp
import scipy.stats as st
from scipy.spatial.transform import Rotation
from special_points import SINCE, of_floats, points, roughness
from table import is_too_new

import adcompiler as ad
from adcompiler.driver import kernels
from adcompiler.runtime.registry import find_rule

HAS_ROTATIONS = pytest.mark.skipif(is_too_new("scipy 1.17"), reason="the class is compiled")


def on_the_tape(function):
    def taped(*args):
        with np.errstate(all="ignore", call=None):
            return function(*args)

    return taped


def assert_slope(function, args, tolerance, step):
    """Both modes, along one direction, against a fourth-order difference."""
    rng = np.random.default_rng(0)
    x, unflatten = ad.flatten(args)
    v = rng.uniform(0.5, 1, len(x))

    def flat(x):
        return ad.flatten(function(*unflatten(x)))[0]

    with warnings.catch_warnings(action="ignore"):
        near, far = (flat(x + k * step * v) - flat(x - k * step * v) for k in (1, 2))
        wanted = (8 * near - far) / (12 * step)
        y, back = ad.pullback(on_the_tape(flat), x)
        weights, bound = rng.normal(size=len(y)), tolerance * max(np.abs(wanted).sum(), 0.01)
        np.testing.assert_array_equal(y, flat(x))
        np.testing.assert_allclose(back(weights)[0] @ v, weights @ wanted, 0, bound)
        np.testing.assert_allclose(ad.jvp(on_the_tape(flat), (x,), (v,))[1], wanted, 0, bound)


@pytest.mark.parametrize("point", list(points()), ids=lambda point: point[0])
def test_special_function(point):
    name, function, args, turned = point
    if is_too_new(SINCE.get(name, "2.0")):
        pytest.skip("it needs a later SciPy")
    if turned is not None:
        args = [x + 0.3j if k == turned else x for k, x in enumerate(args)]
    call, floats = of_floats(function, args)
    assert_slope(call, [floats], roughness(name), 5e-4)


DRAWS = [row for row in rows_scipy_special.DRAWS if "RandomState" not in str(row)]
OTHERS = [*rows_scipy_objects.ROWS, *DRAWS, *rows_scipy_special.COMMON]


@pytest.mark.parametrize("row", [row for row in OTHERS if not row.is_too_new], ids=str)
def test_first_derivative_of_a_slow_row(row):
    assert_slope(row.call, next(row.cases())[1], 1e-7 * row.slack, 1e-5)


def test_the_docs_list_the_ufuncs_that_have_no_rule():
    page = (Path(__file__).parents[2] / "docs/special_functions.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"`((?:obl|pro)_\w+)`", page))
    ufuncs = {name: f for name, f in vars(sp).items() if isinstance(f, np.ufunc) and name[0] != "_"}
    assert {name for name, f in ufuncs.items() if not find_rule(f)} == listed


def lower_gamma(a, x):
    """The smaller tail, with the sign of the lower one."""
    is_low = x < a
    return (2 * is_low - 1) * mp.gammainc(a, *((0, x) if is_low else (x,)), regularized=True)


def lower_beta(a, b, x):
    if x < a / (a + b):
        return mp.betainc(a, b, 0, x, regularized=True)
    return -mp.betainc(b, a, 0, 1 - x, regularized=True)


def student(df, t):
    return -mp.sign(t) * mp.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2


def voigt(x, sigma, gamma):
    z = mp.mpc(x, gamma) / (sigma * mp.sqrt(2))
    return mp.re(mp.exp(-z * z) * mp.erfc(-1j * z)) / (sigma * mp.sqrt(2 * mp.pi))


HARD = {
    sp.gammainc: (lower_gamma, "1e-7 2; .01 1e-250; 2.5 1e-60; 2.5 600; 4000.5 4100; 300.5 40"),
    sp.betainc: (lower_beta, "1e-5 3e-5 .3; 2.5 900 1e-40; 2.5 900 .5; 400 700 .37; 80 .01 .999"),
    sp.stdtr: (student, ".05 -1e40; 3.5 1e5; 200 -12; 30 .4"),
    sp.voigt_profile: (voigt, "900 .1 .2; 3 .2 1e-9; .1 1e-6 2; .5 1 1e-3; 11 1 .3"),
    sp.dawsn: (lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), "7.9; 8.1; -1e4"),
    sp.hyp2f1: (mp.hyp2f1, "2.2 2.2 3.2 -40; -3 1.5 2.5 .8; 1.25 .5 -1.999 .3; .5 .5 1 .99"),
    sp.hyp1f1: (mp.hyp1f1, "-7 2.5 12; 30.5 .001 -40; 1.5 2.5 300"),
    sp.ive: (lambda v, x: mp.besseli(v, x) * mp.exp(-x), "1.5 1e-90; 40 900; 30 1e5"),
    sp.kve: (lambda v, x: mp.besselk(v, x) * mp.exp(x), "1.5 1e-90; 30.5 1e5"),
    sp.yv: (mp.bessely, "-2.25 1e-30; 7.5 300"),
    sp.k1e: (lambda x: mp.besselk(1, x) * mp.exp(x), "1e-100; 1e9"),
    sp.rgamma: (mp.rgamma, "-40; -2.999999; 1e-30; 150"),
    sp.poch: (mp.rf, "1e9 .5; -2 3.5; -7.5 2"),
    sp.binom: (mp.binomial, "1e6 3; 3 7; 4.5 -2"),
    sp.ellipkinc: (mp.ellipf, "1e-5 .5; 1.5707963267948966 1e-12; 40 -900; 1.5 .999999"),
    sp.elliprd: (mp.elliprd, "1e-9 2 3; 1.001 5 1"),
    sp.boxcox: (lambda x, p: mp.expm1(p * mp.log(x)) / p, "3 1e-12; 1e9 -2"),
    sp.zeta: (mp.zeta, "1.000001 2.5; 25 .5"),
}


@pytest.mark.parametrize("function", HARD, ids=lambda function: function.__name__)
def test_digits_at_hard_points(function):
    exact, table = HARD[function]
    columns = np.array([entry.split() for entry in table.split(";")], float).T
    found = ad.grad(on_the_tape(lambda args: np.sum(function(*args))))(list(columns))
    for k, i in np.ndindex(columns.shape):
        with mp.workdps(60):
            point = [mp.mpf(x) for x in columns[:, i]]
            step = abs(point[k]) * mp.mpf("1e-20")
            ahead, behind = (
                exact(*point[:k], point[k] + h, *point[k + 1 :]) for h in (step, -step)
            )
            wanted = float(mp.re(ahead - behind) / (2 * step))
        assert found[k][i] == pytest.approx(wanted, rel=1e-9, abs=0), (k, columns[:, i])


def test_quantiles_keep_the_digits_of_a_far_tail():
    slope = ad.grad(lambda a: sp.gammainccinv(a, 1e-200))(2.5)
    with mp.workdps(40):
        x = mp.findroot(lambda x: mp.log(-lower_gamma(2.5, x) * mp.mpf(10) ** 200), 470)
        rates = [
            mp.diff(lambda *p: mp.log(-lower_gamma(*p)), (2.5, x), n) for n in ((1, 0), (0, 1))
        ]
    assert slope == pytest.approx(float(-rates[0] / rates[1]), rel=1e-10)


@pytest.mark.parametrize(
    ("function", "x", "wanted"),
    [
        (lambda p: st.binom.pmf(1, 5, p), 0.0, 5),
        (lambda p: st.binom.pmf(4, 5, p), 1.0, -5),
        (lambda p: st.nbinom.pmf(1, 2.5, p), 1.0, -2.5),
        (lambda p: st.bernoulli.pmf(1, p), 0.0, 1),
        (lambda mean: st.poisson.pmf(1, mean), 0.0, 1),
        (lambda mean: st.poisson.cdf(0, mean), 0.0, -1),
        (lambda a: sp.gammainc(a, 0.0) + sp.gammainc(a, np.inf) + sp.gammaincinv(a, 0.0), 2.0, 0),
        (lambda a: sp.betainc(a, 2, 0.0) + sp.betainc(2, a, 1.0), 0.5, 0),
        (lambda x: sp.betainc(3, 1, x), 1.0, 3),
        (lambda t: st.t.cdf(t, np.inf), 0.0, 1 / np.sqrt(2 * np.pi)),
        (lambda x: sp.spherical_jn(1, x), 0.0, 1 / 3),
        (lambda x: sp.sici(x)[0] + sp.struve(0, x), 0.0, 1 + 2 / np.pi),
        (lambda x: sp.ive(1, x) + sp.ive(0, x), 0.0, 0.5),
        (lambda m: sp.ellipk(m) - sp.ellipe(m), 0.0, np.pi / 4),
        (lambda x: sp.lpmv(0, 4, -x) + sp.lpmv(2, 2, x), 1.0, 4),
        (lambda x: sp.eval_legendre(np.arange(3, dtype=np.uint8), x).sum(), 1.0, 4),
        (lambda x: sp.eval_legendre(200, x), 1.0, 20100),
        (lambda x: sp.lambertw(x).real + sp.spence(1 + x), 0.0, 0),
        (lambda gamma: sp.voigt_profile(0.0, 0.0, gamma), 0.5, -4 / np.pi),
        (lambda z: sp.poch(z, 2), -3.0, -5),
    ],
)
def test_ends_of_ranges(function, x, wanted):
    assert ad.grad(on_the_tape(function))(x) == pytest.approx(wanted, rel=1e-12, abs=1e-14)


def test_a_difference_that_does_not_settle_is_not_a_number():
    """Wright's function has no values below zero in its first parameter."""
    assert np.isnan(ad.grad(on_the_tape(lambda a: sp.wright_bessel(a, 1.5, 2.0)))(0.0))


def delays(p, days):
    total = 0.0
    for day in days:
        total += sp.gammainc(p[0], p[1] * day) * sp.ive(p[0], day) + sp.stdtr(p[1], day)
        total += st.beta.sf(day / 9, p[0], p[1]) + sp.lambertw(p[0] * day).real
    return total


def test_a_loop_of_them_is_machine_code_with_no_step():
    args = np.array([2.5, 0.7]), np.arange(1.0, 5)
    assert "step" not in ad.source(delays, *args, backend="native").native
    before, found = kernels.COUNTS.runs, ad.grad(delays, backend="native")(*args)
    assert kernels.COUNTS.runs > before
    np.testing.assert_allclose(found, ad.grad(on_the_tape(delays))(*args), 1e-10)


def test_second_derivatives_in_the_shapes():
    @on_the_tape
    def loss(p):
        return sp.gammainc(p[0], p[1]) + sp.betainc(p[0], p[1], 0.3)

    def exact(a, b):
        return lower_gamma(a, b) + lower_beta(a, b, 0.3)

    orders = [[(2, 0), (1, 1)], [(1, 1), (0, 2)]]
    wanted = [[float(mp.diff(exact, (2.5, 1.5), n)) for n in row] for row in orders]
    np.testing.assert_allclose(
        ad.hessian(loss, backend="numpy")(np.array([2.5, 1.5])), wanted, 1e-8
    )


def survival(p, times):
    frozen = st.gamma(p[0], scale=p[1])
    return np.sum(frozen.logsf(times) + st.gumbel_r.cdf(times, p[0])) + frozen.ppf(0.9)


def noisy(scale):
    return np.sum(np.random.default_rng(0).gamma([0.5, 2.0], scale))


def test_distributions_and_scaled_draws_stay_typed():
    assert ad.source(survival, np.array([2.0, 3.0]), np.ones(3)).dynamic_lines == []
    assert ad.source(noisy, 2.0).dynamic_lines == []
    assert ad.value_and_grad(noisy)(2.0) == (noisy(2.0), noisy(1.0))


def locked(angle):
    rotation = Rotation.from_euler("zyx", [angle, np.pi / 2, 0.1])
    return rotation.as_euler("zyx", suppress_warnings=True)[0]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda a: np.random.default_rng(0).gamma(a), "shape of 1"),
        (lambda a: np.random.default_rng(0).chisquare(2 * a), "shape of 1"),
        (lambda a: np.random.default_rng(0).dirichlet([a / 20] * 3)[0], "these parameters"),
        (lambda a: si.UnivariateSpline(range(9), a * np.sin(range(9)), s=0.1)(2.5), "smoothing"),
        pytest.param(locked, "gimbal lock", marks=HAS_ROTATIONS),
        pytest.param(
            lambda a: Rotation.align_vectors([[a, 0, 0]] * 2, [[0, 1, 0]] * 2)[0].magnitude(),
            "not unique",
            marks=[HAS_ROTATIONS, pytest.mark.filterwarnings("ignore:Optimal rotation")],
        ),
        (lambda mean: mean * st.poisson.rvs(mean), "count"),
        (lambda p: p * np.random.binomial(5, p / 2), "binomial"),
    ],
)
def test_refusals_name_the_line(function, cause):
    with pytest.raises(ad.ADError, match=cause) as caught:
        ad.grad(function)(1.0)
    assert caught.value.filename == __file__


def test_a_constant_shape_of_one_is_not_refused():
    slope = ad.grad(on_the_tape(lambda scale: np.random.default_rng(0).gamma(1.0, scale)))(2.0)
    assert slope == np.random.default_rng(0).gamma(1.0)
