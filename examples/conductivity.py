"""Recover a plate's conductivity from noisy temperatures, through a sparse finite-volume solver.

python examples/conductivity.py [PICTURE]
"""

import sys

import numpy as np
import scipy.sparse as sparse
from scipy.optimize import minimize
from scipy.sparse.linalg import splu

import adcompiler as ad

NOISE = 0.002  # of a thermometer; the warmest reads about 0.65
SMOOTHING = 40.0


def stiffness(conductivity):
    """Heat flows between neighbouring cells, and from the outer ones to a rim at zero."""
    cells = np.arange(conductivity.size).reshape(conductivity.shape)
    first = np.concatenate([cells[:, :-1], cells[:-1]], axis=None)
    second = np.concatenate([cells[:, 1:], cells[1:]], axis=None)
    rim = np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
    k = conductivity.ravel()
    face = 2 / (1 / k[first] + 1 / k[second])
    rows, columns = (
        np.r_[first, second, first, second, rim],
        np.r_[first, second, second, first, rim],
    )
    return sparse.csc_array((np.r_[face, face, -face, -face, 2 * k[rim]], (rows, columns)))


def temperatures(log_conductivity):
    """What a thermometer in every other cell reads, for each of nine heaters."""
    n = len(log_conductivity)
    heaters = np.zeros((n, n, 9))
    for k, (i, j) in enumerate(np.ndindex(3, 3)):
        heaters[(2 * i + 1) * n // 6, (2 * j + 1) * n // 6, k] = 1
    solution = splu(stiffness(np.exp(log_conductivity))).solve(heaters.reshape(n * n, 9))
    return solution.reshape(n, n, 9)[::2, ::2]


def misfit(log_conductivity, measured):
    errors = (temperatures(log_conductivity) - measured) / NOISE
    roughness = sum(np.sum(np.diff(log_conductivity, axis=axis) ** 2) for axis in (0, 1))
    return np.sum(errors**2) / 2 + SMOOTHING * roughness / 2


def measure(n=32):
    """A plate with one patch that conducts well and one that does not, and its readings."""
    y, x = np.mgrid[0 : 1 : n * 1j, 0 : 1 : n * 1j]
    truth = np.exp(-((x - 0.3) ** 2 + (y - 0.65) ** 2) / 0.03)
    truth -= np.exp(-((x - 0.7) ** 2 + (y - 0.3) ** 2) / 0.02)
    exact = temperatures(truth)
    return truth, exact + np.random.default_rng(0).normal(0, NOISE, exact.shape)


def recover(measured, n, iterations=100):
    objective = ad.value_and_grad(lambda flat: misfit(flat.reshape(n, n), measured))
    options = {"maxiter": iterations}
    result = minimize(objective, np.zeros(n * n), method="L-BFGS-B", jac=True, options=options)
    return result.x.reshape(n, n)


def plot(truth, found, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    panels = figure.subplots(1, 2)
    for panel, field, title in zip(panels, (truth, found), ("True", "Recovered"), strict=True):
        image = panel.imshow(field, "RdBu_r", vmin=-1, vmax=1, origin="lower")
        panel.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=panels, label="log conductivity")
    figure.savefig(path, dpi=90)


def main(path="conductivity.png", n=32, iterations=100):
    truth, measured = measure(n)
    found = recover(measured, n, iterations)
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
    print(f"{found.size} conductivities from {measured.size} readings: relative error {error:.3f}")
    plot(truth, found, path)
    print(f"wrote {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
