"""Time the plain call and its gradient on a GPU: python benchmarks/gpu.py [NAME ...] [--shrink N].

The workloads are NumPy programs, which dispatch to CuPy. Each gradient is checked against finite
differences, and the clock stops only when the device has finished. If JAX sees a GPU too, its
jitted gradient is timed beside ours.
"""

import argparse
import importlib
import os
import statistics
import sys
import time

import numpy as np
import workloads

import adcompiler as ad


def _mlp(rng, n):
    return workloads._mlp_args(rng, n(4096), [n(2048), n(2048), n(2048), 10])


def _mixture(rng, n):
    params = rng.normal(size=50), rng.normal(size=(50, 20)), 0.1 * rng.normal(size=(50, 20))
    return params, rng.normal(size=(n(20_000), 20))


def _heat(rng, n):
    side = n(1024)
    return 0.2 * rng.random((side, side)), rng.random((side + 2, side + 2)), 50


# name: arguments from a seeded generator, and from a function that shrinks a size
ARGUMENTS = {
    "mlp": _mlp,
    "logsumexp": lambda rng, n: (rng.normal(size=n(5000) ** 2),),
    "rosenbrock": lambda rng, n: (rng.normal(size=n(5000) ** 2),),
    "mixture": _mixture,
    "heat": _heat,
}


def mapped(function, *trees):
    if isinstance(trees[0], (tuple, list)):
        return type(trees[0])(mapped(function, *parts) for parts in zip(*trees, strict=True))
    return trees[0] if isinstance(trees[0], int) else function(*trees)


def cupy_on_a_gpu():
    try:
        cupy = importlib.import_module("cupy")
        cupy.zeros(1).get()
    except Exception as error:
        sys.exit(f"This needs CuPy and a GPU that it can use. {type(error).__name__}: {error}")
    return cupy


def jax_on_a_gpu():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # CuPy needs memory too
    try:
        jax = importlib.import_module("jax")
        jax.devices("gpu")
    except (ImportError, RuntimeError):
        return None
    jax.config.update("jax_enable_x64", True)
    return jax


def seconds(thunk, rounds=9):
    """The median of several calls, after two that may compile."""
    times = []
    for _ in range(2 + rounds):
        start = time.perf_counter()
        thunk()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def check(function, args, gradient):
    """The slope along the gradient is the gradient's length."""
    squares = []
    mapped(lambda d: squares.append(float((d * d).sum())), gradient)
    length, step = sum(squares) ** 0.5, 1e-4

    def at(t):
        return float(
            function(mapped(lambda x, d: x + t / length * d, args[0], gradient), *args[1:])
        )

    np.testing.assert_allclose((at(step) - at(-step)) / (2 * step), length, rtol=1e-4)


def our_seconds(cupy, function, args):
    args, differentiated = mapped(cupy.asarray, args), ad.value_and_grad(function)
    check(function, args, differentiated(*args)[1])
    wait = cupy.cuda.Device().synchronize
    return [seconds(lambda f=f: (f(*args), wait())) for f in (function, differentiated)]


def jax_seconds(jax, name, args):
    port = getattr(importlib.import_module("workloads_jax"), name)
    static = [i for i, arg in enumerate(args) if isinstance(arg, int)]
    compiled = jax.jit(jax.value_and_grad(port), static_argnums=static)
    args = mapped(jax.device_put, args)
    return seconds(lambda: jax.block_until_ready(compiled(*args)))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(ARGUMENTS)}")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    options = parser.parse_args(argv)
    if unknown := set(options.names) - set(ARGUMENTS):
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    cupy, jax = cupy_on_a_gpu(), jax_on_a_gpu()
    print("| Workload | Plain call, ms | Ours, ms | Ours / plain call | JAX / ours |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name in options.names or ARGUMENTS:
        args = ARGUMENTS[name](np.random.default_rng(0), lambda n: max(n // options.shrink, 2))
        plain, ours = our_seconds(cupy, getattr(workloads, name), args)
        peer = f"{jax_seconds(jax, name, args) / ours:.2f}" if jax else "-"
        print(f"| {name} | {1e3 * plain:.2f} | {1e3 * ours:.2f} | {ours / plain:.2f} | {peer} |")


if __name__ == "__main__":
    main()
