"""NumPy functions that no tracer could follow, for both frameworks' tests."""

import dataclasses

import numpy as np


def diffuse(rate, u, steps=3):
    """It writes to its argument, and branches on a value."""
    for _ in range(steps):
        u[1:-1] += rate * np.sin(u[2:] - 2 * u[1:-1] + u[:-2])
        if u[1] > u[2]:
            u[0] = u[1] * u[-1]
    return u


def misfit(rate, u):
    return np.sum(diffuse(rate, u) ** 3)


def waves(z, gain):
    return np.exp(gain * z) * np.conj(z[::-1]), np.sum(np.abs(z) ** 3)


def power(z):
    return np.sum(np.abs(z * z[0] + 1j) ** 2)


@dataclasses.dataclass
class Spring:
    stiffness: object
    name: str


def structured(params, picks, *, scale):
    spring, (x, shift) = params["spring"], params["state"]
    force = scale * spring.stiffness * np.sin(x[picks] + shift)
    return {"force": force, "largest": np.argmax(force), "name": spring.name}


def noisy(x):
    return x * np.random.default_rng().uniform(size=x.shape)
