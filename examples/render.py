"""Recover the spots in a noisy image, by rendering into a Buffer and comparing.

Under `mutation="reject"` only a Buffer may be written to, so any other write would be an error.
"""

import math

import numpy as np
from scipy.optimize import minimize

import adcompiler as ad

SIDE = 32
# Each spot's row, column, width and brightness.
TRUE = np.array([[8.0, 9.0, 2.5, 1.0], [11.0, 22.0, 3.5, 0.7], [23.0, 14.0, 3.0, 0.9]])
GUESS = np.array([[10.0, 6.0, 4.0, 0.5], [8.0, 25.0, 4.0, 0.5], [26.0, 18.0, 4.0, 0.5]])


def render(spots):
    image = ad.Buffer(spots, (SIDE, SIDE))
    for row, column, width, brightness in spots:
        for i in range(SIDE):
            for j in range(SIDE):
                distance = (i - row) ** 2 + (j - column) ** 2
                image[i, j] += brightness * math.exp(-distance / (2 * width**2))
    return image.copy()


@ad.differentiable(mutation="reject")
def misfit(flat, photograph):
    return np.sum((render(flat.reshape(-1, 4)) - photograph) ** 2)


def photograph(noise=0.1):
    return render(TRUE) + noise * np.random.default_rng(0).normal(size=(SIDE, SIDE))


def fit(image, report=None):
    objective = ad.value_and_grad(misfit)
    found = minimize(objective, GUESS.ravel(), (image,), "L-BFGS-B", jac=True, callback=report)
    return found.x.reshape(-1, 4)


def main():
    from plots import saved

    image = photograph()
    spots = fit(image, lambda intermediate_result: print(f"misfit {intermediate_result.fun:9.4f}"))
    print("row, column, width and brightness:", spots.round(2), sep="\n")
    with saved("render", "photograph", "first guess", "recovered") as panels:
        for panel, shown in zip(panels, (image, render(GUESS), render(spots)), strict=True):
            panel.imshow(shown, vmin=0, vmax=1)


if __name__ == "__main__":
    main()
