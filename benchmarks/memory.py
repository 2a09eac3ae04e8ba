"""The peak memory and the time of a long simulation's gradient, under a bound and without one.

python benchmarks/memory.py [--cells N] [--steps N] [--memory BYTES ...]

Each bound gets a new process, which makes two calls with the default back end. The peak is that of
the whole process, and the time is that of the second call. A bound of 0 stands for the default.
"""

import argparse
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from measuring import seconds

import adcompiler as ad


def wave(speed, start, steps):
    before, now = start.copy(), start.copy()
    for _ in range(steps):
        inner = now[1:-1, 1:-1]
        laplacian = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * inner
        after = np.zeros_like(now)
        after[1:-1, 1:-1] = 2 * inner - before[1:-1, 1:-1] + speed**2 * laplacian
        before, now = now, after
    return np.sum(now**2)


def measure(cells, steps, memory):
    """Megabytes, seconds, and the size of the gradient."""
    bump = np.exp(-40 * np.linspace(-1, 1, cells) ** 2)
    args = np.full((cells - 2, cells - 2), 0.5), np.outer(bump, bump), steps
    gradient = ad.grad(wave, memory=memory or None)
    size, time = np.linalg.norm(gradient(*args)), seconds(gradient, *args)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), time, size


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cells", type=int, default=300)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--memory", type=float, nargs="+", default=[float("inf"), 150e6])
    options = parser.parse_args()
    print(f"{'memory':>10}{'peak MB':>10}{'seconds':>10}{'gradient norm':>22}")
    for memory in options.memory:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            peak, time, size = pool.submit(measure, options.cells, options.steps, memory).result()
        print(f"{memory:>10.3g}{peak:>10.0f}{time:>10.2f}{size:>22.14g}")


if __name__ == "__main__":
    main()
