"""The cost of a write: a gradient that fills an array in a loop, at one length and at ten times it.

python benchmarks/writes.py [--length N] [--repeats N]

A write that costs its own size gives ratios near 10, and one that copies the array, near 100. Times
are the least of N runs, taken in turns, after compilation. Memory is the peak that tracemalloc
sees, with NumPy's arrays and those of kernels. The exit status is 1 if a ratio is above 15.
"""

import argparse
import functools
import sys

import numpy as np
from measuring import least_seconds, peak_bytes

import adcompiler as ad

LIMIT = 15


def fill(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] * x[i] + x[i]
    return np.sum(y**2)


def fill_rows(x):
    table = np.ones((len(x), 4))
    for i in range(1, len(x)):
        table[i] = 0.5 * table[i - 1] * x[i] + 1
    return np.sum(table**2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--length", type=int, default=5000, help="the shorter length")
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    inputs = [np.linspace(0.1, 1, options.length * factor) for factor in (1, 10)]
    print(f"lengths {len(inputs[0])} and {len(inputs[1])}")
    print(f"{'':<18}{'milliseconds':>20}{'ratio':>7}{'peak kilobytes':>22}{'ratio':>7}")
    ratios = []
    for function in (fill, fill_rows):
        for backend in ("numpy", "native"):
            gradient = ad.grad(function, backend=backend)
            gradient(inputs[0])
            calls = [functools.partial(gradient, x) for x in inputs]
            short, long = 1e3 * least_seconds(calls, options.repeats)
            small, large = (peak_bytes(call) / 1e3 for call in calls)
            ratios += [long / short, large / small]
            times = f"{short:>10.2f}{long:>10.2f}{long / short:>7.1f}"
            memory = f"{small:>11.0f}{large:>11.0f}{large / small:>7.1f}"
            print(f"{function.__name__:<11}{backend:<7}{times}{memory}", flush=True)
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
