"""Library calls in a kernel's loop: the plain call's value, its gradient, and what computes it."""

import numpy as np
import pytest
from fuzz.judge import everything_fused, imported, watched
from typed.paths import differences

import adcompiler as ad
from adcompiler.driver.step_calls import _Step

PROGRAM = """\
import math

import numpy as np
import scipy.linalg as la
from scipy import special, stats

KNOTS = np.array([-2.0, -0.5, 0.0, 0.4, 3.0])


def f(x):
    total = 0.0
    for i in range(len(x)):
        v, u, s = x[i, :3] * 1.0, x[i] * 1.0, x[i, 0]
        a = np.outer(v, x[i, 3:6]) + 2 * np.eye(3)[::-1]
        m = np.outer(v, v) + np.eye(3)
        y = np.atleast_1d({expression}).ravel()
        for k in range(len(y)):
            total += math.cos(k + i) * (y[k].real + 0.5 * y[k].imag)
    return total
"""
NATIVE = """
    np.interp(u, KNOTS, u[:5]) ; np.interp(s, KNOTS, u[:5] ** 2, left=0.0) ; np.polyval(v, s)
    s * np.searchsorted(KNOTS, u) ; np.triu(a, 1) + np.tril(a) ; np.cov(u[:4], u[4:])
    np.cov(a, ddof=0) ; np.average(v, weights=u[3:6] ** 2) ; np.kron(a, m) ; np.kron(v, u)
    np.angle(v + 1j * u[3:6]) ; np.vdot(v * 1j + 1, u[3:6]) ; s * np.count_nonzero(u > 0)
    s * np.isclose(v, s) ; np.bincount(np.array([2, 0, 2]), v) ; np.repeat(v, 2) * np.tile(v, 2)
    np.pad(a, ((1, 0), (0, 2)), constant_values=1.5) ; np.pad(v, 2, "reflect")
    np.pad(v, (1, 2), "symmetric") ; np.pad(a, 1, mode="wrap") ; np.pad(v, 1, "edge")
    np.convolve(u, v) ; np.convolve(u, u[:4], "same") ; np.convolve(u, v, mode="valid")
    np.correlate(u, v) ; np.correlate(u, u[:4], "same") ; np.column_stack([v, a])
    np.dstack([a, m]) ; np.diag(v, 1) + np.diag(u[:2], k=-2) ; np.diag(a, -1) * np.diag(a[:2], 1)
    np.dstack([v, v]) ; np.roll(a, (1, -1), (0, 1)) ; np.roll(a, 2) ; a.ravel("F") ; a.flatten("F")
    np.reshape(u, (2, 4), order="F") ; np.split(u, 2)[1] ; np.split(a, [1], 1)[1] ; np.nan_to_num(v)
    np.array_split(u, 3)[1] ; np.hsplit(a, [1])[1] ; np.vsplit(a, 3)[2] ; a[:, None].squeeze(1)
    np.diff(u, prepend=s) ; np.gradient(a, 0.1, axis=1) ; np.polynomial.polynomial.polyval(u, v)
    np.einsum("...j,j->...", a, v) ; np.einsum("i...,...i", a, np.stack([a, m]))
    u[np.argsort(u)] ; np.append(v, s) ; np.gradient(u) ; np.trapezoid(u, dx=0.1) ; np.diff(u, 2)
    np.cross(v, u[3:6]) ; np.take(u, [1, 1, 7]) ; np.r_[v, s] ; a[np.ix_([0, 2], [1, 1])]
    np.sort(u) ; np.median(u) ; np.median(np.array([s, v[1], s]))
    np.linalg.det(a) ; np.linalg.inv(a + 1j * m) ; np.linalg.cholesky(m) ; np.linalg.slogdet(a)[1]
    np.linalg.solve(a, v) ; np.linalg.solve(a + 1j * m, m) ; np.linalg.det(np.stack([a, m]))
    np.stack([a, m]) @ a ; np.linalg.norm(v, 1) + np.linalg.norm(v, np.inf)
    la.solve_triangular(m, v, lower=True) ; np.fft.fft(u) ; np.fft.ifft2(a, norm="ortho")
    np.fft.rfft(u[:7]) ; np.fft.irfft(v + 1j * u[3:6]) ; np.fft.fftshift(u[:5])
    la.expm(0.3 * a) ; la.expm(1j * m)
    special.logsumexp(a, axis=0) ; special.logsumexp(np.array([s, s])) ; special.softmax(a, axis=1)
    special.log_softmax(v) ; special.j0(v) ; stats.norm.logpdf(v, s, 1 + s * s)
    stats.t(4 + s, 0.0, 2.0).logpdf(v[1]) ; stats.poisson.logpmf(3, 2 + s)
    stats.gamma.logpdf(2 + v, 3 + s) ; stats.multivariate_normal.logpdf(v, u[3:6], m)
"""
STEPS = """
    np.linalg.eigvalsh(a) ; np.quantile(u, 0.3) ; np.linalg.svd(a)[1] ; np.linalg.pinv(a[:2])
    np.sort(np.tile(u, 5)) ; np.polynomial.legendre.legval(s, v) ; stats.skew(u)
"""


def rows(text):
    return [row for line in text.strip().splitlines() for row in line.strip().split(" ; ")]


@pytest.mark.parametrize("expression", [*rows(NATIVE), *rows(STEPS)])
def test_a_call_does_not_end_the_kernel(expression, monkeypatch):
    steps, call = [], _Step.call
    monkeypatch.setattr(_Step, "call", lambda *args: steps.append(1) or call(*args))
    x = np.random.default_rng(0).uniform(-1, 1, (2, 8))
    with imported(PROGRAM.format(expression=expression)) as f, everything_fused():
        with watched() as (runs, _):
            value, gradient = ad.value_and_grad(f, backend="native")(x)
        assert runs[-1].code.kernels
        assert value == pytest.approx(f(x), 1e-13, 1e-13)
        np.testing.assert_allclose(gradient, differences(f, x), 1e-6, 1e-6)
        source = ad.source(f, x, backend="native")
    assert source.dynamic_lines == source.numpy_loops == []
    assert bool(steps) == (expression in rows(STEPS))


def test_a_singular_matrix_raises_as_in_the_plain_call():
    text = PROGRAM.format(expression="np.linalg.inv(a * 0)")
    with imported(text) as f, pytest.raises(np.linalg.LinAlgError):
        ad.grad(f, backend="native")(np.ones((2, 8)))


def test_a_write_through_a_reshape_of_a_composed_result_is_kept():
    def f(x):
        signs = np.sign(x)
        for i in range(len(x) // 3):
            signs.reshape(3, 2)[:, i][:] = x[i] ** 2
        return np.sum(signs * x)

    x = np.linspace(-1, 2, 6) + 0.1
    with everything_fused():
        gradient = ad.grad(f, backend="native")(x)
    np.testing.assert_allclose(gradient, differences(f, x), 1e-6)


def test_a_variable_that_may_be_in_half_precision():
    def f(x):
        r = True
        for i in range(len(x)):
            r += np.sin(r)
            x[i] *= 2.0
        return r * x[0]

    value, gradient = ad.value_and_grad(f, backend="native")(np.ones(9))
    assert value == gradient[0] == f(np.ones(9))
