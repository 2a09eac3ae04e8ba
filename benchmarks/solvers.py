"""What a gradient through a solver costs, in plain calls.

python benchmarks/solvers.py [--size N] [--repeats N]

Times are the least of N runs, taken in turns, after compilation. Memory is how far one call raises
the peak resident size of a new process, since tracemalloc does not see SuperLU's factors. The exit
status is 1 if a ratio is above its limit.
"""

import argparse
import functools
import multiprocessing
import resource
import sys

import numpy as np
import scipy.sparse as sparse
from measuring import least_seconds
from scipy.integrate import odeint, solve_ivp
from scipy.sparse.linalg import spsolve

import adcompiler as ad

SPECIES = 14
TIMES = np.linspace(0, 20, 41)
TOLERANCES = {"rtol": 1e-6, "atol": 1e-9}


def poisson(k):
    """The energy of -div(k grad u) = 1, with a coefficient for each cell and u = 0 outside."""
    n, padded = len(k), np.pad(k, 1, mode="edge")
    across, down = padded[1:-1, 1:] + padded[1:-1, :-1], padded[1:, 1:-1] + padded[:-1, 1:-1]
    centre = across[:, 1:] + across[:, :-1] + down[1:] + down[:-1]
    beside = -(across[:, 1:] * (np.arange(n) < n - 1)).ravel()[:-1]
    below = -down[1:-1].ravel()
    bands = [below, beside, centre.ravel(), beside, below]
    matrix = sparse.diags_array(bands, offsets=[-n, -1, 0, 1, n], format="csc")
    return np.mean(spsolve(matrix, np.full(n * n, 2 / n**2)) ** 2)


def competition(t, y, growth, interaction):
    return y * (growth + interaction @ y)


def fit_by_solve_ivp(p, data):
    given = p[:SPECIES], p[SPECIES:].reshape(SPECIES, SPECIES)
    found = solve_ivp(competition, TIMES[[0, -1]], data[0], t_eval=TIMES, args=given, **TOLERANCES)
    return np.mean((found.y.T - data) ** 2)


def fit_by_odeint(p, data):
    given = p[:SPECIES], p[SPECIES:].reshape(SPECIES, SPECIES)
    return np.mean((odeint(competition, data[0], TIMES, given, tfirst=True) - data) ** 2)


def ecosystem():
    """Predators and prey that oscillate about a population of one, and noisy counts of them."""
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(SPECIES, SPECIES))
    interaction = 0.3 * (mixing - mixing.T) - 0.05 * np.eye(SPECIES)
    p = np.concatenate([-interaction.sum(axis=1), interaction.ravel()])
    return p, rng.uniform(0.7, 1.3, (len(TIMES), SPECIES))


def field(size):
    return np.random.default_rng(0).uniform(1, 2, (size, size))


def seconds(f, args, repeats, warmings=1):
    """The plain call's time, and the gradient's."""
    calls = [functools.partial(function, *args) for function in (f, ad.grad(f))]
    for compiling in calls * warmings:
        compiling()
    return least_seconds(calls, repeats)


def megabytes(is_gradient, size):
    call = ad.grad(poisson) if is_gradient else poisson
    call(field(4))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    call(field(size))
    unit = 1 if sys.platform == "darwin" else 1024
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * unit / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    size, (p, data) = options.size, ecosystem()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        memory = [pool.apply(megabytes, (is_gradient, size)) for is_gradient in (False, True)]
    name, fit = f"Poisson, {size} by {size}", f"ODE fit, {len(p)} parameters"
    warmed = (p, data), 5 * options.repeats, 20  # a right side is compiled once that repays
    rows = [
        (name, "s", seconds(poisson, [field(size)], options.repeats), 2),
        (name, "MB", memory, 2),
        (f"{fit}, solve_ivp", "s", seconds(fit_by_solve_ivp, *warmed), 4),
        (f"{fit}, odeint", "s", seconds(fit_by_odeint, *warmed), 15),
    ]
    print(f"{'':40}{'plain':>12}{'gradient':>12}{'ratio':>8}{'limit':>7}")
    for title, unit, (plain, gradient), limit in rows:
        figures = f"{plain:9.3g} {unit:2}{gradient:9.3g} {unit:2}{gradient / plain:8.2f}"
        print(f"{title:40}{figures}{limit or '':>7}")
    return any(limit and gradient > limit * plain for _, _, (plain, gradient), limit in rows)


if __name__ == "__main__":
    sys.exit(main())
