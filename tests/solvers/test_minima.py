"""Minima and fits, in the data of their problems. Each is judged by a formula."""

import numpy as np
import pytest
import scipy.optimize as opt
from solvers.outcomes import assert_gradient, assert_refused

import adcompiler as ad

P = np.array([2.0, 0.5])
T = np.linspace(0, 1, 6)
Y = np.array([0.9, 1.3, 1.2, 1.9, 2.1, 2.8])
DESIGN = np.stack([np.ones(6), T], axis=1)


def bowl(x, p):
    """Its minimum is at log(p)."""
    return np.sum(np.exp(x) - p * x)


@pytest.mark.parametrize("method", ["BFGS", "Nelder-Mead", "SLSQP"])
def test_a_loose_solver_gives_the_exact_slope(method):
    assert_gradient(lambda p: opt.minimize(bowl, [0, 0], (p,), method).x @ [1, 3], P, [1, 3] / P)


def test_the_least_value_and_its_curvature():
    def least(p):
        return opt.minimize(lambda x: (bowl(x, p), np.exp(x) - p), [0, 0], jac=True).fun

    assert_gradient(least, P, -np.log(P))
    np.testing.assert_allclose(ad.hessian(least)(P), np.diag(-1 / P), atol=1e-9)


def test_higher_derivatives_of_the_point():
    def best(a):
        return opt.minimize_scalar(bowl, args=(a,)).x

    assert np.isclose(ad.hessian(best)(2.0), -1 / 4)
    assert np.isclose(ad.grad(ad.grad(best))(2.0), -1 / 4)


@pytest.mark.parametrize("method", ["L-BFGS-B", "trust-constr"])
def test_an_active_bound_that_moves(method):
    def f(p):
        found = opt.minimize(bowl, [0, 0], (p,), method, bounds=[(None, p[1] / 2), (-5, 5)])
        return found.x @ [1, 3] + found.fun

    at_bound = 0.5 * (1 + np.exp(0.25) - 2)
    assert_gradient(f, P, [-0.25, at_bound + 3 / 0.5 - np.log(0.5)])


def test_bounds_of_one_unknown():
    def f(p):
        inside = opt.fminbound(bowl, -3, 3, (p[0],))
        return inside + opt.minimize_scalar(bowl, bounds=(p[1], 3), args=(1.0,)).x

    assert_gradient(f, P, [0.5, 1])


def test_a_minimum_just_inside_a_bound():
    def f(a):
        return opt.minimize(lambda x: (x - a) ** 2, 1, bounds=opt.Bounds(0, 2 * a + 2)).x[0]

    assert_gradient(f, 1e-4, 1)
    assert_gradient(f, -1e-4, 0)


def test_a_bound_that_the_method_ignores():
    with pytest.warns(RuntimeWarning, match="cannot handle"):
        assert_gradient(lambda a: opt.minimize(bowl, 0, (a,), "CG", bounds=[(2, 3)]).x[0], 2.0, 0.5)


def test_constraints():
    def on_disc(p):
        """The second constraint is slack."""
        limits = [
            {"type": "ineq", "fun": lambda x, r: r**2 - x @ x, "args": (p[1],)},
            {"type": "ineq", "fun": lambda x: x[0] + 5},
        ]
        return opt.minimize(lambda x: -p[0] * x[0] - x[1], [0, 0], constraints=limits).x[1]

    def on_line(p):
        line = opt.LinearConstraint([[p[0], 1]], p[1], p[1])
        disc = opt.NonlinearConstraint(lambda x: x @ x * p[0], 0, 9)
        return opt.minimize(lambda x: x @ x, [0.1, 0], constraints=[line, disc]).fun

    assert_gradient(on_disc, P, ad.grad(lambda p: p[1] / np.hypot(p[0], 1))(P))
    assert_gradient(on_line, P, ad.grad(lambda p: p[1] ** 2 / (p[0] ** 2 + 1))(P))


def test_a_flat_direction_matters_only_if_it_is_used():
    def relaxed(a):
        return opt.minimize(lambda x: bowl(x[1] - x[0], a), [0.0, 1.0])

    assert_gradient(lambda a: relaxed(a).fun, 2.0, -np.log(2))
    assert_gradient(lambda a: np.diff(relaxed(a).x)[0], 2.0, 0.5)
    assert_refused(lambda a: relaxed(a).x[0], 2.0, "flat along", "minimize")
    with pytest.raises(ad.NonFiniteError, match="flat along"):
        ad.jvp(lambda a: relaxed(a).x[0], (2.0,), (1.0,))


def test_a_curved_valley():
    def on_ring(a):
        return opt.minimize(lambda x: (x @ x - a) ** 2, [1.0, 0.5]).x

    assert_gradient(lambda a: np.sum(on_ring(a) ** 2), 2.0, 1)
    assert_refused(lambda a: on_ring(a)[0], 2.0, "flat along", "minimize")


def test_many_unknowns():
    p = np.linspace(0.5, 2, 400)

    def f(p):
        slope, bounds = (lambda x, p: np.exp(x) - p), opt.Bounds(0, np.inf)
        return opt.minimize(bowl, 0 * p, (p,), jac=slope, bounds=bounds, tol=1e-12).x.sum()

    np.testing.assert_allclose(ad.grad(f)(p + 1e-3), (p + 1e-3 > 1) / (p + 1e-3), atol=1e-8)


@pytest.mark.parametrize(
    ("words", "f"),
    [
        ("far from", lambda a: opt.minimize(bowl, 9, (a,), options={"maxiter": 1}).fun),
        ("far from", lambda a: opt.minimize(bowl, a, (99,), options={"maxiter": 1}).x[0]),
        ("converge", lambda a: opt.minimize_scalar(lambda x: abs(x - a) + 0.1 * x**2).fun),
        ("no curvature", lambda a: opt.minimize_scalar(lambda x: abs(x - a / 3)).x),
        ("saddle", lambda a: opt.fmin_bfgs(lambda x: x[0] ** 4 - a * x[0] ** 2, 0.0, disp=0)[0]),
        ("kink", lambda a: opt.fmin_powell(lambda x: abs(x) + (x - a + 2) ** 2, 0.0, disp=0)[0]),
        ("a solver", lambda a: opt.minimize(bowl, 0, (a,)).hess_inv[0, 0]),
    ],
)
def test_refusals(words, f):
    assert_refused(f, 2.0, words, "opt.")


def line(t, a, b):
    return a + b * t


def test_a_fit_and_its_covariance():
    def fitted(data):
        best, covariance = opt.curve_fit(line, data[0], data[1], sigma=data[2])
        return best[1] + covariance[0, 1]

    def by_formula(data):
        design = np.stack([np.ones(6), data[0]], axis=1) / data[2][:, None]
        best, squares = np.linalg.lstsq(design, data[1] / data[2])[:2]
        return best[1] + np.linalg.inv(design.T @ design)[0, 1] * squares[0] / 4

    data = np.stack([T, Y, 1 + T])
    assert_gradient(fitted, data, ad.grad(by_formula)(data))


def test_least_squares_at_a_bound():
    def f(y):
        found = opt.least_squares(lambda x: DESIGN @ x - y, [0, 0], bounds=(-np.inf, [9, 1]))
        return found.x[0] + found.cost + found.fun[0]

    assert_gradient(f, Y, ad.grad(lambda y: 2 * np.mean(y - T) + 3 * np.var(y - T) - y[0])(Y))


def test_a_robust_loss():
    """The outlier has no say."""

    def centre(y):
        return opt.least_squares(lambda x: x - y, 0, loss="huber").x[0]

    assert_gradient(centre, np.array([0.1, -0.2, 0.3, 9.0]), np.array([1, 1, 1, 0]) / 3)


def test_an_active_bound_under_implicit_is_named():
    def solve(a):
        return opt.minimize_scalar(bowl, bounds=(1.5, 3), args=(a,)).x

    best = ad.implicit(ad.grad(bowl), solve)
    assert_refused(lambda a: best(a), 2.0, r"rests at 1\.5.*a bound is active", "best(a)")
    bounded = ad.implicit(lambda x, a: x - np.clip(x - ad.grad(bowl)(x, a), 1.5, 3), solve)
    assert ad.grad(bounded)(2.0) == 0
