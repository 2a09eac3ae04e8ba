"""Derivatives plug into SciPy's optimisers and integrators as they are."""

import numpy as np
import pytest
from scipy import integrate, optimize

import adcompiler as ad

TIMES = np.linspace(0, 2, 9)
TRUE = np.array([2.0, 0.7])


def residuals(p, measured):
    out = np.empty(len(TIMES))
    for i, t in enumerate(TIMES):
        out[i] = p[0] * np.exp(-p[1] * t) - measured[i]
    return out


def cost(p, measured):
    return np.sum(residuals(p, measured) ** 2)


MEASURED = residuals(TRUE, np.zeros(9))


@pytest.mark.parametrize(
    ("method", "curvature"),
    [
        ("BFGS", {}),
        ("trust-exact", {"hess": ad.hessian(cost)}),
        ("Newton-CG", {"hessp": ad.hvp(cost)}),
        ("trust-constr", {"hessp": ad.hvp(cost)}),
    ],
)
def test_minimize(method, curvature):
    objective = ad.value_and_grad(cost)
    fit = optimize.minimize(objective, [1, 1], (MEASURED,), method, True, tol=1e-9, **curvature)
    np.testing.assert_allclose(fit.x, TRUE, 1e-5)


@pytest.mark.parametrize("method", ["trf", "lm"])
def test_least_squares(method):
    jacobian = ad.jacobian(residuals)
    fit = optimize.least_squares(residuals, [1, 1], jacobian, method=method, args=(MEASURED,))
    np.testing.assert_allclose(fit.x, TRUE)


@pytest.mark.parametrize("method", ["hybr", "lm"])
def test_root_of_equations_in_a_list(method):
    def equations(v, level):
        return [v[0] ** 3 + v[1] - level, np.sinh(v[1]) - v[0]]

    for f, jac in ((equations, ad.jacobian(equations)), (ad.value_and_jacobian(equations), True)):
        found = optimize.root(f, [1, 1], (3.0,), method, jac)
        np.testing.assert_allclose(equations(found.x, 3.0), 0, atol=1e-9)


@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
def test_stiff_solver(method):
    def rates(t, y, k):
        return [-k * y[0], k * y[0] - y[1]]

    jac, options = ad.jacobian(rates, argnums=1), {"args": (1e4,), "rtol": 1e-6, "atol": 1e-9}
    found = integrate.solve_ivp(rates, (0, 1), [1, 0], method, jac=jac, **options)
    assert found.njev and found.y[1, -1] == pytest.approx(np.exp(-1) / (1 - 1e-4), 1e-4)
