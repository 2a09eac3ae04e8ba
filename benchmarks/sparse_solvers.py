"""SciPy's solvers with our matrices, beside its finite differences; and a million unknowns."""

import resource
import time

import numpy as np
from measuring import least_seconds, seconds
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit
from sparse_problems import brusselator

import adcompiler as ad


def stiff():
    n = 32
    start = np.random.default_rng(0).uniform(1, 3, 2 * n * n)

    def rate(t, y):
        return brusselator(y, n)

    pattern, jacobian = ad.sparsity(rate, 0.0, start, argnums=1), ad.jacobian(rate, 1, sparse=True)
    ways = {"jac": jacobian}, {"jac_sparsity": pattern}
    return [lambda way=way: solve_ivp(rate, (0, 10), start, "BDF", **way).y[:, -1] for way in ways]


def damped(t, height, decay, pitch, phase, level):
    return height * np.exp(-decay * t) * np.cos(pitch * t + phase) + level


def fit():
    t, start = np.linspace(0, 10, 2000), [1.0, 0.2, 2.9, 0.0, 0.0]
    y = damped(t, 2, 0.3, 3, 0.4, 0.1) + 0.05 * np.random.default_rng(0).normal(size=len(t))
    jacobian = ad.jacobian(damped, (1, 2, 3, 4, 5), flat=True)
    return [lambda jac=jac: curve_fit(damped, t, y, start, jac=jac)[0] for jac in (jacobian, None)]


def arrow(x):
    """Its Jacobian has a dense row and a dense column, and so has the Hessian of its squares."""
    return np.concatenate([[np.sum(x**2)], x[1:] * x[0] + np.sin(x[:-1])])


def main():
    for name, (ours, theirs) in (("BDF", stiff()), ("curve_fit", fit())):
        np.testing.assert_allclose(ours(), theirs(), 1e-2)
        exact, differenced = least_seconds([ours, theirs], 5, 5.0)  # "auto" goes native on the way
        print(f"{name}: differences take {differenced / exact:.2f} times as long")
    x = np.random.default_rng(0).normal(size=1_000_000)
    for kind, f in ((ad.jacobian, arrow), (ad.hessian, lambda x: np.sum(arrow(x)[1:] ** 2))):
        started, matrix = time.perf_counter(), kind(f, sparse=True)
        count, first = matrix(x).nnz, time.perf_counter() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        later = seconds(lambda matrix=matrix: matrix(x))
        print(
            f"{kind.__name__}: {count} entries in {first:.1f} s, {peak:.2f} GB; then {later:.3f} s"
        )


if __name__ == "__main__":
    main()
