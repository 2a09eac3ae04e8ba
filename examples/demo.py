"""Recover the parameters of a simulation from noisy measurements of its final state.

A population spreads along a river: it diffuses, drifts with the current and grows. The simulation
is plain NumPy, with loops that write in place, and is differentiated as it is written.
"""

import time

import numpy as np
from scipy.optimize import minimize

import adcompiler as ad

NAMES = ("diffusion", "drift", "growth")
TRUTH = np.array([0.8, 0.5, 0.12])
GUESS = np.array([0.2, 0.0, 0.02])
BOUNDS = [(0.1, 2.0), (-1.0, 1.0), (0.0, 1.0)]  # within these the explicit steps are stable
STEPS, DT = 200, 0.1


def simulate(diffusion, drift, growth, start):
    u = start.copy()
    change = np.zeros(len(u))
    for _ in range(STEPS):
        for i in range(1, len(u) - 1):
            spread = diffusion * (u[i - 1] - 2 * u[i] + u[i + 1])
            carried = drift * (u[i - 1] - u[i + 1]) / 2
            change[i] = spread + carried + growth * u[i] * (1 - u[i])
        u += DT * change
    return u


@ad.differentiable
def misfit(parameters, start, measured):
    u = simulate(parameters[0], parameters[1], parameters[2], start)
    return np.sum((u - measured) ** 2)


def measure(noise=0.005):
    """The first state, and the last one as noisy instruments see it."""
    start = 0.5 * np.exp(-(((np.arange(64) - 20) / 4) ** 2))
    errors = noise * np.random.default_rng(0).normal(size=len(start))
    return start, simulate(*TRUTH, start) + errors


def fit(start, measured, callback=None):
    objective, data = misfit.value_and_grad, (start, measured)
    return minimize(objective, GUESS, data, "L-BFGS-B", jac=True, bounds=BOUNDS, callback=callback)


def show(label, parameters, note=""):
    print(f"{label:<10}", *(f"{value:>10.4f}" for value in parameters), note, flush=True)


def show_step(intermediate_result):
    show("", intermediate_result.x, f"   misfit {intermediate_result.fun:.3e}")


def main():
    from plots import saved

    start, measured = measure()
    print("The pullback that adcompiler generates for misfit and simulate:\n")
    print(ad.source(misfit, GUESS, start, measured, backend="numpy").pullback)
    print(f"{'':<10}", *(f"{name:>10}" for name in NAMES))
    show("guess", GUESS)
    began = time.perf_counter()
    result = fit(start, measured, show_step)
    seconds = time.perf_counter() - began
    show("recovered", result.x)
    show("true", TRUTH)
    print(f"\n{result.nfev} gradients in {seconds:.1f} s, compilation included")
    with saved("demo", "population along the river") as (panel,):
        panel.plot(measured, ".", label="measured")
        panel.plot(simulate(*GUESS, start), ":", label="guess")
        panel.plot(simulate(*result.x, start), label="recovered")


if __name__ == "__main__":
    main()
