"""Rows for minima and fits. Finite differences need a tight solver, or a problem that is linear."""

import numpy as np
import scipy.optimize as opt
from adcompiler.rules.scipy import optima
from table import Row, real

PAIR = real(2, low=1.0, high=2.0)
T = np.array([0.0, 1.0, 3.0])
DESIGN = np.stack([np.ones(3), T], axis=1)


def row(call, *arguments, **options):
    return Row(call, *arguments, single=False, twice=False, **options)


def bowl(x, p):
    return np.sum((x - p) ** 2 + p**3)


def constrained(p):
    found = opt.minimize(
        bowl,
        [0.0, 0.0],
        (p,),
        "SLSQP",
        lambda x, p: 2 * (x - p),
        bounds=opt.Bounds(-9, [p[1] / 4, 9]),
        constraints=[
            opt.LinearConstraint([[1, 1]], p[0] / 2, p[0] / 2),
            opt.NonlinearConstraint(lambda x: p @ x, -99, 99),
        ],
    )
    return found.x, found.fun


def least_values(p):
    quiet = {"args": (p[0],), "full_output": True, "disp": False}
    return np.array(
        [
            opt.minimize_scalar(bowl, args=(p[0],)).fun,
            opt.brent(bowl, (p[0],), full_output=True)[1],
            opt.golden(bowl, (p[0],), full_output=True)[1],
            opt.fminbound(bowl, 0, 3, **quiet)[1],
            opt.fmin(bowl, 1.0, xtol=1e-8, **quiet)[1],
            opt.fmin_bfgs(bowl, 1.0, **quiet)[1],
            opt.fmin_cg(bowl, 1.0, **quiet)[1],
            opt.fmin_powell(bowl, 1.0, **quiet)[1],
            opt.fmin_l_bfgs_b(bowl, 1.0, args=(p[0],), approx_grad=True)[1],
        ]
    )


def fits(y):
    def misfits(x):
        return DESIGN @ x - y

    return np.concatenate(
        [
            opt.least_squares(misfits, [0, 0], lambda x: DESIGN, method="lm").x,
            opt.leastsq(misfits, [0.0, 0.0], Dfun=lambda x: DESIGN)[0],
            opt.curve_fit(lambda t, a, b: a + b * t, T, y, jac=lambda *_: DESIGN)[0],
            opt.lsq_linear(DESIGN, y).x,
            opt.nnls(DESIGN, y - T)[0],
        ]
    )


HOLDERS = [kind.__init__ for kind in (opt.Bounds, opt.LinearConstraint, opt.NonlinearConstraint)]
ROWS = [
    row(constrained, PAIR, covers=[optima.stationary, optima.uncurved, optima.least, *HOLDERS]),
    row(least_values, real(1, low=1.0, high=2.0)),
    row(fits, real(3, low=1.0, high=2.0), covers=[optima.determined]),
]
