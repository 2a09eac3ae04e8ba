"""What users may pickle. Run by a release, this writes the file that later ones must open."""

import pickle
import sys

import numpy as np

import adcompiler as ad


def cubes(x):
    return x**3


def energy(x):
    return np.sum(cubes(x))


def residual(x, p):
    return x * x - p


def things():
    x = np.array([1.0, 2.0])
    used = ad.grad(energy, backend="numpy")
    for _ in range(3):
        used(x)
    return {
        "grad": used,
        "value_and_grad": ad.value_and_grad(energy),
        "elementwise_grad": ad.elementwise_grad(cubes),
        "jacobian": ad.jacobian(cubes),
        "hessian": ad.hessian(energy),
        "differentiable": ad.differentiable(energy, backend="numpy"),
        "checkpoint": ad.checkpoint(energy),
        "implicit": ad.implicit(residual, np.sqrt),
        "unflatten": ad.flatten({"a": x, "b": 1.0})[1],
        "source": ad.source(energy, x, backend="numpy"),
        "cache_info": ad.cache_info(),
        "names": {name: getattr(ad, name) for name in ad.__all__ if name != "__version__"},
    }


if __name__ == "__main__":
    import pickled  # so that the file names this module, and not __main__

    pickle.dump(pickled.things(), sys.stdout.buffer, protocol=4)
