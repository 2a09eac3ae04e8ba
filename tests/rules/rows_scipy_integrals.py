"""Rows for the adaptive integrators. Their second derivatives are slow, and in `tests/solvers`."""

import numpy as np
import scipy.integrate as integrate
from adcompiler.rules.scipy import initial_values, quadrature, solving
from table import Row, real

TIGHT = {"rtol": 1e-11, "atol": 1e-12}
PAIR = real(2, low=0.5, high=1.0)


def decay(t, y, p):
    return [y[1] * np.cos(t), -p[0] * y[0] - p[1] * y[1]]


def by_solve_ivp(p, y0, t):
    return integrate.solve_ivp(decay, (-t[0], 1), y0, "DOP853", t * [0.5, 1], args=(p,), **TIGHT).y


def by_odeint(p, y0, t):
    return integrate.odeint(decay, y0, np.cumsum(t), (p,), tfirst=True, rtol=1e-13, atol=1e-13)


SHARED = [solving.gradient_of, solving.derived]
SHARED += [initial_values.first_order_only, initial_values.final]
ROWS = [
    Row(
        by_solve_ivp, PAIR, PAIR, PAIR, single=False, twice=False, covers=[initial_values.states_at]
    ),
    Row(by_odeint, PAIR, PAIR, PAIR, single=False, twice=False, covers=SHARED),
    Row(
        lambda p, t: integrate.quad(lambda x: np.exp(-p[0] * x**2) * p[1], *t)[0],
        PAIR,
        PAIR,
        single=False,
        twice=False,
        covers=[quadrature.integral],
    ),
]
