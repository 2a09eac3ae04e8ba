import numpy as np
import pytest
from scipy.integrate import dblquad, quad
from solvers.outcomes import NESTINGS, assert_gradient, assert_refused

import adcompiler as ad

KNOTS = np.linspace(0, 1, 41)
# A function of one number, the point, and the derivative there.
INTEGRALS = {
    "infinite": (lambda p: quad(lambda t: np.exp(-p * t), 0, np.inf)[0], 2.0, -1 / 4),
    "singular": (lambda p: quad(lambda t: t**-p, 0, 1)[0], 0.5, 4),
    "falling": (lambda p: quad(lambda t, a: a * t, 2 * p, p, p)[0], 1.0, -4.5),
    "empty": (lambda p: quad(np.cos, 1, p)[0], 1.0, np.cos(1)),
    "zero": (lambda p: quad(lambda t: p * np.sin(30 * t), 0, 1)[0], 0.0, (1 - np.cos(30)) / 30),
    "kink": (lambda p: quad(lambda t: abs(t - p), 0, 1, points=[p])[0], 0.3, -0.4),
    "fixed jump": (lambda p: quad(lambda t: p * (t < 0.3), 0, 1)[0], 2.0, 0.3),
    "weight": (lambda p: quad(lambda t: p * p, 0, 1, weight="cos", wvar=2)[0], 1.0, np.sin(2)),
    "report": (lambda p: quad(lambda t: p * t, 0, 1, full_output=True)[0], 1.0, 0.5),
    "complex": (
        lambda p: quad(lambda t: np.exp(1j * p * t), 0, p, complex_func=True)[0].imag,
        1.0,
        2 * np.sin(1) + np.cos(1) - 1,
    ),
    "double": (lambda p: dblquad(lambda y, x: p * y, 0, p, 0, lambda x: x)[0], 1.0, 4 / 6),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_integral(name):
    assert_gradient(*INTEGRALS[name])


def test_slopes_that_are_narrow_where_the_integrand_is_smooth():
    def f(heights):
        return quad(lambda t: np.interp(t, KNOTS, heights), 0, 1, epsabs=1e-5)[0]

    np.testing.assert_allclose(ad.grad(f)(np.ones(41)), np.r_[0.5, np.ones(39), 0.5] / 40, 0, 1e-5)


REFUSED = [
    ("jumps at 0.3", lambda p: quad(lambda t: 1.0 * (t < p), 0, 1)[0]),
    ("singular or jumps at a limit", lambda p: quad(lambda t: (0.3 - t) ** -0.5, 0, p)[0]),
    ("solver did not converge", lambda p: quad(lambda t: p / t, 0, 1)[0]),
    ("given a weight", lambda p: quad(np.exp, 0, p, weight="sin", wvar=2)[0]),
    ("no cotangent", lambda p: quad(np.exp, 0, 1, weight="sin", wvar=p)[0]),
    ("computed inside", lambda p: quad(np.exp, 0, p)[1]),
]


@pytest.mark.parametrize(("words", "f"), REFUSED)
def test_refusals(words, f):
    assert_refused(f, 0.3, words, "quad")


@pytest.mark.parametrize(("inner", "outer"), NESTINGS)
def test_second_derivatives(inner, outer):
    """In the integrand and both limits."""

    def f(p):
        return quad(lambda t: np.cos(p[0] * t), p[1], p[2])[0] ** 2

    p = np.array([0.7, 0.1, 1.4])
    wanted = ad.hessian(lambda p: ((np.sin(p[0] * p[2]) - np.sin(p[0] * p[1])) / p[0]) ** 2)(p)
    found = ad.jacobian(ad.jacobian(f, mode=inner), mode=outer)(p)
    np.testing.assert_allclose(found, wanted, atol=1e-9)


@pytest.mark.slow
def test_higher_derivatives_of_infinite_and_empty_integrals():
    assert np.isclose(ad.hessian(lambda a: quad(lambda t: np.exp(-a * t), 0, np.inf)[0])(2.0), 0.25)
    assert np.isclose(ad.hessian(lambda a: quad(lambda t: a * t, 1, a)[0])(1.0), 3)
    waves = ad.hessian(lambda a: quad(lambda t: (a * t) ** 2, 0, np.pi, weight="sin", wvar=1)[0])
    assert np.isclose(waves(1.0), 2 * (np.pi**2 - 4))
    third = ad.grad(ad.grad(ad.grad(lambda a: quad(lambda t: (a * t) ** 3, 0, a)[0])))
    assert np.isclose(third(1.0), 7 * 6 * 5 / 4)


@pytest.mark.slow
@pytest.mark.parametrize("ramp", [lambda x: x if x > 0 else 0.0, np.abs])
def test_a_kink_that_moves_has_no_second_derivative(ramp):
    def f(a):
        return quad(lambda t: ramp(t - a), 0, 1)[0]

    assert_refused(f, 0.3, "jumps", "", ad.hessian)
