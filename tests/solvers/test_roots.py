import pickle
import warnings

import numpy as np
import pytest
from scipy import optimize
from scipy.linalg import solve_discrete_are
from solvers.outcomes import assert_gradient, assert_refused

import adcompiler as ad
from adcompiler.api import linearised


def cube_gap(x, a):
    return x**3 - a


def compiled_cube_root(a):
    return pickle.loads(pickle.dumps(np.cbrt(a)))


cube_root = ad.implicit(cube_gap, compiled_cube_root)


def test_every_order_is_right():
    assert cube_root(8.0) == 2
    f = cube_root
    for expected in (1 / 12, -1 / 144, 5 / 3456):
        f = ad.grad(f)
        assert f(8.0) == pytest.approx(expected, 1e-12)


def test_it_can_be_pickled():
    assert pickle.loads(pickle.dumps(ad.grad(cube_root)))(8.0) == pytest.approx(1 / 12)


def test_unknowns_in_a_structure_with_keywords():
    def residual(x, a, *, scale):
        return x["u"] * x["v"][0] - a, x["v"] - scale * a

    def solve(a, *, scale):
        return {"u": 1 / scale, "v": np.full(2, scale * a), "steps": 3}

    def f(p):
        x = ad.implicit(residual, solve)(p[0], scale=p[1])
        return x["u"] + x["steps"] * x["v"][1]

    assert_gradient(f, np.array([2.0, 4.0]), [12, 6 - 1 / 16])


def test_single_precision():
    gradient = ad.grad(lambda a: np.sum(cube_root(a)))(np.float32([1, 8]))
    np.testing.assert_allclose(gradient, np.float32([1 / 3, 1 / 12]), 1e-6, strict=True)


def test_a_minimum_through_its_gradient():
    def cost(x, a):
        return np.exp(x) - a * x

    def solve(a):
        return optimize.minimize_scalar(cost, args=(a,), tol=1e-12).x

    assert_gradient(ad.implicit(ad.grad(cost), solve), 2.0, 0.5)


def ring(b, coupling):
    def solve(b):
        return np.fft.ifft(np.fft.fft(b) / np.fft.fft(column)).real

    column = np.r_[1, -coupling, np.zeros(len(b) - 2)]
    x = ad.implicit(lambda x, b: x - coupling * np.roll(x, 1) - b, solve)(b)
    return x[0]


def ring_slopes(n, coupling):
    return coupling ** (-np.arange(n) % n) / (1 - coupling**n)


def test_a_large_system_is_never_made_dense(monkeypatch):
    monkeypatch.delattr(linearised.Linearised, "_invert")
    assert_gradient(lambda b: ring(b, 0.3), np.sin(np.arange(5000.0)), ring_slopes(5000, 0.3))


def test_where_the_iteration_fails(monkeypatch):
    b = np.sin(np.arange(250.0))
    np.testing.assert_allclose(ad.grad(ring)(b, 0.999), ring_slopes(250, 0.999))
    monkeypatch.setattr(linearised, "_LARGEST_DENSE", 0)
    monkeypatch.setattr(linearised, "_RESTARTS", 1)
    assert_refused(lambda b: ring(b, 0.999), b, "did not converge", "ad.implicit")


def test_many_separate_equations():
    a = np.linspace(1, 9, 10_000)
    assert_gradient(
        lambda a: np.sum(optimize.newton(cube_gap, a / 2 + 0.6, args=(a,), tol=1e-13)),
        a,
        a ** (-2 / 3) / 3,
    )


@pytest.mark.parametrize(
    ("residual", "root", "slope"),
    [
        (lambda x, a: np.exp(x) - a, 1e-17, 1),
        (lambda x, a: x * x - 2.0**-60 * a, 2.0**-30, 2.0**-31),
        (lambda x, a: x + x**1.5 + 1 - a, np.float64(0), 1),
    ],
)
def test_simple_roots_near_zero(residual, root, slope):
    assert ad.grad(ad.implicit(residual, lambda a: root))(1.0) == pytest.approx(slope)


def test_a_start_that_is_differentiated_does_not_count():
    assert ad.grad(lambda a: optimize.newton(lambda x: x * x - 4, a))(3.0) == 0


def test_reports_hold_the_differentiated_root():
    def f(a):
        x, report = optimize.brentq(cube_gap, 0, 9, (a,), 1e-15, full_output=True)
        roots = optimize.newton(cube_gap, [2.0, 2.1], args=(a,), tol=1e-13, full_output=True)
        both = optimize.root(lambda x: (x**3 - a, np.diag(3 * x**2)), [2.0], jac=True)
        return (x + report.root + roots.root[1] + both.x[0]) * report.converged

    assert_gradient(f, 8.0, 4 / 12)


def test_a_stalled_search_that_has_found_the_root_warns_and_counts():
    def f(a):
        return optimize.fsolve(lambda x: x**3 - a, 1.0, xtol=0)[0]

    with warnings.catch_warnings(record=True, action="always") as plain:
        f(5.0)
    with warnings.catch_warnings(record=True, action="always") as differentiated:
        assert ad.grad(f)(5.0) == pytest.approx(5 ** (-2 / 3) / 3)
    assert [str(w.message) for w in differentiated] == [str(w.message) for w in plain] != []


def test_the_solver_s_own_exception_is_kept():
    with pytest.raises(ValueError, match="different signs"):
        ad.grad(lambda a: optimize.brentq(cube_gap, 5, 9, (a,)))(8.0)


def test_a_riccati_equation_too_large_for_a_dense_jacobian():
    def f(a):
        return np.trace(solve_discrete_are(a * np.eye(70), *[np.eye(70)] * 3))

    # Each entry of the diagonal solves x**2 - a**2 * x - 1 = 0.
    assert ad.grad(f)(1.0) == pytest.approx(70 * (1 + 1 / np.sqrt(5)))


REFUSED = {
    "did not converge": [
        lambda a: optimize.newton(cube_gap, 9.0, args=(a,), maxiter=2, disp=False),
        lambda a: optimize.root_scalar(cube_gap, (a,), bracket=(0, 9), maxiter=2).root,
        lambda a: optimize.root(cube_gap, [9.0], (a,), options={"maxfev": 2}).x[0],
        lambda a: optimize.fsolve(cube_gap, [9.0], (a,), maxfev=2)[0],
        lambda a: optimize.brentq(lambda x: x + np.sign(x - 1) - a, 0, 3),
        lambda a: ad.implicit(cube_gap, lambda a: 1.5)(a),
    ],
    "singular": [
        lambda a: optimize.newton(lambda x: x * x + 1 - a, 1.0, lambda x: 2 * x),
        lambda a: ad.implicit(lambda x: x * x + 1 - a, lambda: 0.0)(),
        lambda a: ad.implicit(lambda x: np.ones(2) * (sum(x) - a), lambda: np.ones(2) / 2)()[0],
        lambda a: optimize.fsolve(lambda x: [x[0] ** 2 + 1 - a, x[1] - x[0]], [1e-9, 1e-9])[0],
    ],
    "3 real equations": [lambda a: optimize.root(lambda x: x - [a, a, a], [0.0], method="lm").x[0]],
    "computed inside a solver": [lambda a: optimize.root(cube_gap, [2.0], (a,)).r[0]],
}


@pytest.mark.parametrize(("words", "f"), [(words, f) for words in REFUSED for f in REFUSED[words]])
def test_refusals(words, f):
    assert_refused(f, 1.0, words, "lambda a")
