"""The memory and time of a long checkpointed loop, beside the short loop that saves everything.

python benchmarks/checkpoints.py [--steps N] [--repeats N] [--backend NAME]

The program is the `heat` workload. Memory is the peak that tracemalloc sees, with NumPy's arrays
and those of kernels, less that of the plain call. Times are the least of N runs, taken in turns,
after compilation. The exit status is 1 if the memory is above 200 MB, or a step takes more than
twice as long as one of the short gradient.
"""

import argparse
import sys

import numpy as np
from measuring import peak_bytes, seconds
from workloads import WORKLOADS, heat

import adcompiler as ad

MOST_MEGABYTES, MOST_RATIO = 200, 2
SHORT_RUNS = 10  # for each long one


def checkpointed_heat(conductivity, start, steps):
    u = start.copy()
    for _ in ad.checkpointed(range(steps)):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += conductivity * laplacian
    return np.sum(u**2)


def measure(backend, steps, repeats):
    """Megabytes above the plain call, and microseconds a step of the short and long gradients."""
    conductivity, start, few = WORKLOADS["heat"][2](np.random.default_rng(0))
    saving, replaying = (ad.grad(f, backend=backend) for f in (heat, checkpointed_heat))

    def short(x):
        return saving(x, start, few)

    def long(x):
        return replaying(x, start, steps)

    np.testing.assert_allclose(replaying(conductivity, start, few), short(conductivity), atol=1e-9)
    short_times, long_times = [], []
    for _ in range(repeats):
        short_times += [seconds(short, conductivity) for _ in range(SHORT_RUNS)]
        long_times.append(seconds(long, conductivity))
    plain = peak_bytes(checkpointed_heat, conductivity, start, steps)
    megabytes = (peak_bytes(long, conductivity) - plain) / 1e6
    return megabytes, 1e6 * min(short_times) / few, 1e6 * min(long_times) / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--backend", choices=("numpy", "native", "auto"), action="append")
    options = parser.parse_args()
    print(f"heat, {options.steps} steps")
    print(f"{'':<8}{'peak MB':>9}{'short µs/step':>15}{'long µs/step':>14}{'ratio':>7}")
    failed = False
    for backend in options.backend or ("numpy", "native"):
        megabytes, short, long = measure(backend, options.steps, options.repeats)
        print(f"{backend:<8}{megabytes:>9.1f}{short:>15.1f}{long:>14.1f}{long / short:>7.2f}")
        failed |= megabytes > MOST_MEGABYTES or long > MOST_RATIO * short
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
