"""Rows for roots, Riccati equations and interpolation."""

import numpy as np
import scipy.interpolate as interpolate
import scipy.linalg as la
import scipy.optimize as optimize
from adcompiler.rules.scipy.interpolate import polynomials
from scipy.sparse.linalg import spsolve
from table import Row, real, uniform

from adcompiler.api import implicit

PAIR = real(2, low=1.0, high=2.0)
KNOTS = np.array([0.0, 0.7, 1.1, 2.0, 3.0])
GRID = (KNOTS, np.array([3.0, 2.0, 0.5, 0.0]))


def row(call, *arguments, **options):
    return Row(call, *arguments, single=False, **options)


def gap(t, p):
    return t * np.exp(p[0] * t) - p[1]


def bracketed(p):
    solvers = optimize.bisect, optimize.brenth, optimize.brentq, optimize.ridder, optimize.toms748
    return np.array([solver(gap, 0, 3, args=(p,), xtol=1e-15) for solver in solvers])


def by_each_scalar_method(p):
    def with_slope(t):
        return gap(t, p), (1 + p[0] * t) * np.exp(p[0] * t)

    bracket = optimize.root_scalar(gap, (p,), bracket=(0, 3), xtol=1e-15)
    return bracket.root * optimize.root_scalar(with_slope, x0=0.5, fprime=True, xtol=1e-14).root


def coupled(v, p):
    return [v[0] ** 3 + v[1] - p[0], np.sinh(v[1]) - p[1] * v[0]]


def systems(p):
    found = optimize.root(coupled, [1, 1], (p,), "lm", tol=1e-14).x
    return found + optimize.fsolve(coupled, [1, 1], p, xtol=1e-14, full_output=True)[0]


def hermitian(a):
    return a @ a.conj().T + np.eye(len(a))


def regulators(a, b):
    weights = hermitian(a), hermitian(b.T)
    return la.solve_continuous_are(a, b, *weights) + la.solve_discrete_are(a, b, *weights)


def general_regulators(a, b, e):
    given = a, b, 9 * np.eye(2), 2.0, np.eye(2) + 0.2 * e, 0.3 * b[::-1]
    return la.solve_continuous_are(*given) + la.solve_discrete_are(*given)


def splines(y, x):
    ends = "not-a-knot", "natural", ((1, y[0]), (2, y[1]))
    knots = KNOTS + 0.02 * x[0]
    return np.stack([interpolate.CubicSpline(knots, y, bc_type=kind)(x) for kind in ends])


def periodic(y, x):
    spline = interpolate.CubicSpline(KNOTS, y[:, [0, 1, 2, 3, 0]], 1, "periodic")
    return spline(3 * x, 1) + spline.integrate(x[0, 0] - 4, x[0, 1] + 5)[:, None, None]


def integrated(y, x):
    spline = interpolate.PchipInterpolator(KNOTS, y, extrapolate=False)
    return np.nan_to_num(spline.antiderivative(2)(x) + spline.derivative()(x))


def on_grid(values, points, **options):
    return interpolate.RegularGridInterpolator(GRID, values, bounds_error=False, **options)(points)


def cubic_on_grid(values, points):
    return on_grid(values, (points[:, 0], points[0, 1]), method="cubic", solver=spsolve)


ROWS = [
    row(bracketed, PAIR, covers=[implicit.newton_step, implicit.solved]),
    row(by_each_scalar_method, PAIR),
    row(lambda p: optimize.newton(gap, 0.5, args=(p,), tol=1e-14, full_output=True)[0], PAIR),
    row(
        lambda c: optimize.newton(lambda z: z**3 - c, 1 + 0 * c, lambda z: 3 * z**2, tol=1e-14),
        uniform(1, 2, 3),
        complex=True,
    ),
    row(systems, PAIR),
    row(lambda p: optimize.fixed_point(lambda x: np.cos(p * x[::-1] / 3), p, xtol=1e-14), PAIR),
    row(regulators, (2, 2), (2, 1), complex=True, slack=10),
    row(general_regulators, (2, 2), (2, 1), (2, 2), slack=10),
    row(splines, (5,), real(3, low=-1, high=4), covers=[interpolate.PPoly.__call__, polynomials]),
    row(periodic, (2, 4), real(1, 2), complex=True, covers=[interpolate.PPoly.integrate]),
    row(integrated, (5,), real(6, low=-1, high=3), covers=[interpolate.PPoly.antiderivative]),
    row(
        lambda v, x: on_grid(v, x, fill_value=v[0, 0, 0]) + on_grid(v, x, fill_value=None),
        (5, 4, 2),
        real(4, 2, low=-0.5, high=3),
        complex=True,
        covers=[interpolate.RegularGridInterpolator.__call__],
    ),
    row(lambda v, x: interpolate.interpn(GRID, v, x, "nearest"), (5, 4), real(2, low=0, high=3)),
    row(
        cubic_on_grid,
        (5, 4),
        real(3, 2, low=0, high=3),
        covers=[interpolate.RegularGridInterpolator._construct_spline],
    ),
]
