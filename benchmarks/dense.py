"""Dense Jacobians, a Hessian and gradients by example, beside jitted JAX: dense.py [NAME ...].

Each function is written once for both, with `xp` for NumPy or JAX's.
"""

import functools
import statistics
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from measuring import least_seconds

import adcompiler as ad

jax.config.update("jax_enable_x64", True)


def integral_equation(xp):
    """Chandrasekhar's H-equation."""

    def residual(h, kernel):
        return h - 1 / (1 - kernel @ h)

    return residual


def peak(xp):
    def model(p, t):
        return p[0] * xp.exp(-0.5 * ((t - p[1]) / p[2]) ** 2) + p[3] + p[4] * t

    return model


def moments(xp):
    def statistics_of(x):
        centred = x - xp.mean(x)
        spread = xp.sqrt(xp.mean(centred**2))
        skew, tails = xp.mean(centred**3) / spread**3, xp.mean(centred**4) / spread**4
        return xp.array([xp.mean(x), spread, skew, tails, xp.log(xp.sum(xp.exp(x)))])

    return statistics_of


def logistic(xp):
    def loss(w, x, y):
        return xp.sum(xp.log1p(xp.exp(-y * (x @ w)))) + 0.1 * xp.sum(w**2)

    return loss


def network(xp):
    def loss(p, x, y):
        return (xp.tanh(x @ p["weights"] + p["bias"]) @ p["output"] - y) ** 2

    return loss


def problems(rng):
    mu = (np.arange(500) + 0.5) / 500
    kernel = 0.9 / 1000 * mu[:, None] / (mu[:, None] + mu)
    layers = {"weights": rng.normal(size=(20, 16)), "bias": rng.normal(size=16)}
    layers["output"] = rng.normal(size=16)
    labels = rng.choice([-1.0, 1.0], 1000)
    each = (None, 0, 0)
    return {
        "500 x 500": (integral_equation, ad.jacobian, [jax.jacfwd, jax.jacrev], (1 + mu, kernel)),
        "10,000 x 5": (
            peak,
            ad.jacobian,
            [jax.jacfwd],
            (np.array([2.0, 0.4, 0.1, 0.3, 0.2]), np.linspace(0, 1, 10_000)),
        ),
        "5 x 10,000": (moments, ad.jacobian, [jax.jacrev], (rng.normal(size=10_000),)),
        "Hessian of 200": (
            logistic,
            ad.hessian,
            [jax.hessian],
            (0.1 * rng.normal(size=200), rng.normal(size=(1000, 200)), labels),
        ),
        "10,000 gradients": (
            network,
            lambda f, **options: ad.vmap(ad.grad(f, **options), each),
            [lambda f: jax.vmap(jax.grad(f), each)],
            (layers, rng.normal(size=(10_000, 20)), rng.normal(size=10_000)),
        ),
    }


def main():
    ratios = []
    print(f"{'':18}{'first s':>9}{'JAX ms':>9}{'ours ms':>9}{'JAX / ours':>12}")
    for name, (make, ours, theirs, args) in problems(np.random.default_rng(0)).items():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        derivative, started = ours(make(np), backend="native"), time.perf_counter()
        found = derivative(*args)
        first, given = time.perf_counter() - started, jax.tree.map(jnp.asarray, args)
        peers = [jax.jit(way(make(jnp))) for way in theirs]
        for a, b in zip(*map(jax.tree.leaves, (found, peers[0](*given))), strict=True):
            np.testing.assert_allclose(a, b, 1e-8, 1e-10 * np.abs(b).max())
        calls = [functools.partial(derivative, *args)]
        calls += [lambda f=f, given=given: jax.block_until_ready(f(*given)) for f in peers]
        taken, *others = (least_seconds([call], 5, 1.0)[0] for call in calls)
        peer = min(others)
        ratios.append(peer / taken)
        print(f"{name:18}{first:9.2f}{peer * 1e3:9.3f}{taken * 1e3:9.3f}{ratios[-1]:12.2f}")
    mean = statistics.geometric_mean(ratios)
    print(f"JAX / ours, geometric mean: {mean:.2f} (worst {min(ratios):.2f})")


if __name__ == "__main__":
    main()
