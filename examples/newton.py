"""Fit a reaction-diffusion simulation, written with in-place loops, by a Newton method.

SciPy's trust-region method takes exact products with the Hessian from `ad.hvp`.
"""

import numpy as np
from scipy.optimize import minimize

import adcompiler as ad

TRUE = np.array([0.2, 0.08, 1.5])  # diffusivity, growth rate and carrying capacity


def simulate(parameters, cells=60, steps=120):
    """A population that spreads from one end of a strip, as seen after each step."""
    diffusivity, growth, capacity = parameters
    u = np.exp(-np.arange(cells) / 3.0)
    seen = np.zeros((steps, cells))
    for step in range(steps):
        u[1:-1] += diffusivity * (u[2:] - 2 * u[1:-1] + u[:-2])
        u += growth * u * (1 - u / capacity)
        seen[step] = u
    return seen


def misfit(log_parameters, measured):
    return 0.5 * np.sum((simulate(np.exp(log_parameters)) - measured) ** 2)


def measure(noise=0.02):
    clean = simulate(TRUE)
    return clean + noise * np.random.default_rng(0).normal(size=clean.shape)


def fit(measured, report=None):
    """The parameters, and the relative standard error of each."""
    result = minimize(
        ad.value_and_grad(misfit),
        np.log([0.1, 0.15, 1.0]),
        args=(measured,),
        method="trust-ncg",
        jac=True,
        hessp=ad.hvp(misfit),
        callback=report,
        options={"initial_trust_radius": 0.3, "max_trust_radius": 0.5},
    )
    covariance = (
        2 * result.fun / measured.size * np.linalg.inv(ad.hessian(misfit)(result.x, measured))
    )
    return np.exp(result.x), np.sqrt(np.diag(covariance))


def main():
    from plots import saved

    measured = measure()
    found, errors = fit(
        measured, lambda intermediate_result: print(f"misfit {intermediate_result.fun:10.4f}")
    )
    names = ("diffusivity", "growth", "capacity")
    for name, true, value, error in zip(names, TRUE, found, errors, strict=True):
        print(f"{name:<12} true {true:.4f}  fitted {value:.4f} ± {value * error:.4f}")
    with saved("newton", "measured and fitted, every 30 steps") as (panel,):
        panel.plot(measured[29::30].T, ".", simulate(found)[29::30].T, "k-")


if __name__ == "__main__":
    main()
