"""`cupyx.scipy`: forms that the shared rows do not reach on the device, and what is refused."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.special
import scipy.stats
from library import IS_REAL, PATHS, cupy, cupyx
from rows import check
from rows_linalg import regular
from rows_scipy_filters import MODES, stable
from table import Row, given, normal, number, uniform
from verdicts import RIGHT, verdict

import adcompiler as ad

fft, la, ndi = cupyx.scipy.fft, cupyx.scipy.linalg, cupyx.scipy.ndimage
sg, sp = cupyx.scipy.signal, cupyx.scipy.special
EDGES = ("reflect", "constant", "nearest", "mirror", "wrap")
X = np.array([0.3, -1.2, 0.8, 2.0])

needs_real = pytest.mark.skipif(not IS_REAL, reason="the stand-in does as SciPy does, or lacks it")


def joined(parts):
    return cupy.concatenate([part.ravel() for part in parts])


def trigonometric(x):
    forms = [(kind, norm) for kind in (2, 3) for norm in (None, "ortho", "forward")]
    transforms = (fft.dct, fft.idct, fft.dst, fft.idst)
    return joined([f(x, kind, 5, 0, norm) for f in transforms for kind, norm in forms])


def edges(function):
    return lambda x, w, cval: joined([function(x, w, mode=mode, cval=cval) for mode in EDGES])


def in_the_plane(function):
    forms = [(mode, edge) for mode in MODES for edge in ("fill", "wrap", "symm")]
    return lambda a, b: joined([function(a, b, mode, edge) for mode, edge in forms])


def without_state(rows, x):
    ones = cupy.ones((len(rows), 1), rows.dtype)
    return sg.sosfilt(cupy.concatenate([rows[:, :3], ones, 0.2 * rows[:, 3:]], axis=1), x, 0)


def pivoted_systems(a, b):
    factors = la.lu_factor(a)
    return cupy.stack([la.lu_solve(factors, b, trans) for trans in (0, 1, 2)])


def shuffled(n):
    return normal(n, n, then=lambda a: 0.3 * a + 3 * np.roll(np.eye(n), 2, 0))


ROWS = {
    "cosines": Row(trigonometric, (4, 2)),
    "polygamma": Row(lambda x: sp.polygamma(cupy.arange(3), x), uniform(0.5, 3, 3)),
    "correlate": Row(edges(ndi.correlate), (3, 4), (2, 3), number(real=True)),
    "far margins": Row(edges(ndi.convolve1d), (2, 3), (14,), number(real=True)),
    "gaussian": Row(lambda x, s: ndi.gaussian_filter(x, s, (1, 0)), (3, 4), number(0.66, 0.85)),
    "convolve2d": Row(in_the_plane(sg.convolve2d), (3, 4), (2, 3), complex=True),
    "correlate2d": Row(in_the_plane(sg.correlate2d), (2, 2), (4, 3), complex=True),
    "fill": Row(lambda a, b, c: sg.convolve2d(a, b, "same", "fill", c), (3, 3), (2, 3), number()),
    "lfilter": Row(lambda b, a, x: sg.lfilter(b, a, x, 0), (10,), stable(2), (4, 2)),
    "sosfilt": Row(without_state, (2, 5), (5, 2)),
    "detrend": Row(lambda x: sg.detrend(x, 0, bp=2), (6, 2)),
    "pivots": Row(pivoted_systems, shuffled(5), (5, 2), complex=True),
    "stiff expm": Row(la.expm, given([[-900, 30], [2, -1]]), single=False),
}
# In these CuPy means another thing than SciPy.
ROWS_OF_CUPY = {
    "stack of vectors": Row(la.solve_triangular, regular(2, 2, 2), (2, 2), complex=True),
    "flattened toeplitz": Row(la.toeplitz, (2, 2), (1, 3)),
    "skipped axis": Row(lambda x: ndi.gaussian_filter(x, (0.1, 1.0), 1), (3, 4)),
    "far reflection": Row(ndi.correlate, (2, 2), (11, 1)),
    "dropped imaginary part": Row(
        lambda a, b: la.solve_triangular(a, b * (1 + 2j)), regular(2, 2), (2,)
    ),
}


@pytest.mark.parametrize(
    "row",
    [pytest.param(row, id=name) for name, row in ROWS.items()]
    + [pytest.param(row, id=name, marks=needs_real) for name, row in ROWS_OF_CUPY.items()],
)
def test_row(row):
    cases = list(row.cases())
    steps = ("value_and_grad", "jvp", "hvp") if IS_REAL else ()
    for variant, args in cases if IS_REAL else cases[:1]:
        word, _, error = verdict(check, row, row.call, variant, args, steps)
        if word != RIGHT:
            raise error


def generic(x):
    library = cupyx.scipy.get_array_module(x)
    return library.special.logsumexp(x)


@pytest.mark.parametrize("xp", [cupy, np], ids=["device", "host"])
def test_get_array_module(xp):
    expected = scipy.special.softmax(X)
    np.testing.assert_allclose(cupy.asnumpy(ad.grad(generic)(xp.asarray(X))), expected)
    _, back = ad.pullback(generic, xp.asarray(X))
    np.testing.assert_allclose(cupy.asnumpy(back(xp.ones(()))[0]), expected)


def test_typed_code_calls_cupyx():
    def energy(x):
        return cupy.sum(abs(cupyx.scipy.get_array_module(x).fft.fft(x)) ** 2)

    assert "from cupyx.scipy.fft import fft, ifft" in str(ad.source(energy, cupy.asarray(X)))
    np.testing.assert_allclose(ad.grad(energy)(cupy.asarray(X)).get(), 2 * len(X) * X)


def refusal(function, x=X):
    """The error's text, which names the line of `function`."""
    function(cupy.asarray(x))
    with pytest.raises(ad.ADError) as caught:
        ad.grad(function)(cupy.asarray(x))
    assert f"test_scipy.py:{function.__code__.co_firstlineno}" in str(caught.value)
    return str(caught.value)


@needs_real
def test_a_filters_state_is_refused():
    b, a, state = cupy.ones(2), cupy.ones(1), cupy.ones(1)
    assert "without `zi`" in refusal(lambda x: sg.lfilter(b, a, x, zi=state)[0].sum())
    assert "pullback_rule" in refusal(lambda x: sg.lfilter_zi(x[:2], x[2:]).sum())


def test_an_output_array_is_refused():
    out = cupy.zeros(4)
    assert "Assign the result" in refusal(lambda x: ndi.laplace(x, out).sum())


def test_a_convolution_that_may_truncate_is_refused():
    taps = cupy.arange(2)
    assert "astype" in refusal(lambda x: sg.convolve(x, taps).sum(), X.astype(np.float32))


@needs_real
def test_functions_without_rules_are_refused():
    scipy, grid = cupyx.scipy, cupy.arange(4.0)
    assert "pullback_rule" in refusal(lambda x: ndi.median_filter(x, 3).sum())
    assert "pullback_rule" in refusal(lambda x: sp.gammainc(2.0, x * x).sum())
    assert "pullback_rule" in refusal(lambda x: scipy.stats.zscore(x)[0])
    assert "pullback_rule" in refusal(lambda x: scipy.interpolate.interpn((grid,), x, grid).sum())
    assert "pullback_rule" in refusal(lambda x: scipy.sparse.diags(x).data.sum())
    assert "one mode" in refusal(lambda x: ndi.correlate(x, grid, mode=["wrap"]).sum())


def test_scipys_own_functions_still_refuse_the_device():
    for function in (scipy.special.logsumexp, scipy.stats.norm.logpdf, scipy.integrate.simpson):
        with pytest.raises(TypeError):
            ad.grad(lambda x, f=function: f(x).sum())(cupy.asarray(X))


def root(p):
    return scipy.optimize.brentq(lambda t: t**3 - float(cupy.sum(p * p)), 0, 9, xtol=1e-14)


def integral(p):
    return scipy.integrate.quad(lambda t: float(cupy.sum(p * p)) * t, 0, 2)[0]


def integral_of_arrays(p):
    return scipy.integrate.quad(lambda t: cupy.sum(p * p) * t, 0, p[3])[0] - (X @ X) * p[3] ** 2 / 2


def decay(p):
    def rate(t, y):
        return -cupy.asnumpy(cupy.sum(p * p) * cupy.asarray(y))

    return scipy.integrate.solve_ivp(rate, (0, 0.1), [1.0], rtol=1e-8, atol=1e-10).y[0, -1]


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (root, (X @ X) ** (-2 / 3) / 3),
        (integral, 2),
        (integral_of_arrays, 2),
        (decay, -0.1 * np.exp(-0.1 * X @ X)),
    ],
)
def test_solvers_whose_callbacks_use_the_device(function, slope):
    gradient = ad.grad(function)(cupy.asarray(X))
    np.testing.assert_allclose(gradient.get(), 2 * X * slope, 1e-6)


def test_a_special_function_of_a_number():
    special = cupyx.scipy.special
    slope = ad.grad(lambda x: special.digamma(x) + special.erfcx(x - 1))(1.0)
    assert slope == pytest.approx(np.pi**2 / 6 - 2 / np.sqrt(np.pi))


def test_without_scipy_its_mirrors_have_no_rules(tmp_path):
    program = f"""
        import sys
        sys.path[:0], sys.modules["scipy"] = {PATHS}, None
        import cupy, cupyx.scipy.special, cupyx.scipy.fft, adcompiler as ad
        from adcompiler.runtime.registry import find_rule
        assert find_rule(cupy.sin) and not find_rule(cupyx.scipy.special.erf)
        assert ad.grad(lambda x: x * x)(3.0) == 6
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    subprocess.run([sys.executable, tmp_path / "program.py"], check=True, timeout=60)
