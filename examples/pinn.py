"""Solve the heat equation with a physics-informed network, whose loss holds its own derivatives.

    u_t = 0.1 u_xx  for 0 < x, t < 1,    u(x, 0) = sin(pi x),    u(0, t) = u(1, t) = 0

The loss is the squared residual at 10,000 points. After 60 steps of L-BFGS the network is within
0.002 of the exact solution, whose largest value is 1.
"""

import numpy as np
from scipy.optimize import minimize

import adcompiler as ad

DIFFUSIVITY = 0.1


def solution(params, x, t):
    """A network of one hidden layer, in a form that meets the boundary conditions."""
    hidden = np.tanh(x[:, None] * params["by_x"] + t[:, None] * params["by_t"] + params["bias"])
    return np.sin(np.pi * x) + t * x * (1 - x) * (hidden @ params["out"])


u_t = ad.elementwise_grad(solution, argnums=2)
u_xx = ad.elementwise_grad(ad.elementwise_grad(solution, argnums=1), argnums=1)


def loss(params, x, t):
    return np.mean((u_t(params, x, t) - DIFFUSIVITY * u_xx(params, x, t)) ** 2)


def grid(side):
    x, t = np.meshgrid(*[np.linspace(0, 1, side)] * 2)
    return x.ravel(), t.ravel()


def train(x, t, steps=60, width=8, report=None):
    rng = np.random.default_rng(0)
    start, unflatten = ad.flatten(
        {name: rng.normal(size=width) for name in ("by_x", "by_t", "bias", "out")}
    )
    objective = ad.value_and_grad(lambda vector: loss(unflatten(vector), x, t))
    options = {"maxiter": steps, "maxcor": 30, "ftol": 0}
    return unflatten(
        minimize(objective, start, method="L-BFGS-B", jac=True, callback=report, options=options).x
    )


def errors(params, x, t):
    return solution(params, x, t) - np.sin(np.pi * x) * np.exp(-DIFFUSIVITY * np.pi**2 * t)


def main():
    from plots import saved

    losses = []

    def report(intermediate_result):
        losses.append(intermediate_result.fun)
        if len(losses) % 10 == 0:
            print(f"step {len(losses):3}  mean squared residual {losses[-1]:.2e}")

    x, t = grid(100)
    params = train(x, t, report=report)
    print(f"largest error at {len(x)} points: {np.max(np.abs(errors(params, x, t))):.1e}")
    with saved("pinn", "mean squared residual", "solution", "error") as (history, *maps):
        history.semilogy(losses)
        for panel, field in zip(maps, (solution(params, x, t), errors(params, x, t)), strict=True):
            panel.figure.colorbar(
                panel.imshow(field.reshape(100, 100), origin="lower", extent=(0, 1, 0, 1))
            )
            panel.set(xlabel="x", ylabel="t")


if __name__ == "__main__":
    main()
