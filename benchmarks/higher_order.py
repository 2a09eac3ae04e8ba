"""The cost of `jvp` and `hvp`, in gradients.

python benchmarks/higher_order.py [NAME ...] [--backend NAME] [--seconds S]

Times are the least of calls taken in turns, after compilation. The exit status is 1 if `jvp` costs
more than 1.5 gradients, or `hvp` more than 4.
"""

import argparse
import sys

import numpy as np
from measuring import least_seconds
from workloads import WORKLOADS

import adcompiler as ad

LIMITS = np.array([1.5, 4.0])


def least_times(name, backend, duration):
    _, f, make = WORKLOADS[name]
    rng = np.random.default_rng(0)
    x, *rest = make(rng)
    v = ad.tree_map(lambda leaf: rng.normal(size=leaf.shape), x)
    gradient, product = ad.grad(f, backend=backend), ad.hvp(f, backend=backend)
    calls = (
        lambda: gradient(x, *rest),
        lambda: ad.jvp(f, (x, *rest), (v, *[None] * len(rest)), backend=backend),
        lambda: product(x, v, *rest),
    )
    for compiling in calls:
        compiling()
    return least_seconds(calls, 3, duration)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=["rosenbrock", "volatility", "ode_fit"])
    parser.add_argument("--backend", default="native", choices=["numpy", "native", "auto"])
    parser.add_argument("--seconds", type=float, default=2.0, help="to time each workload for")
    options = parser.parse_args()
    print(f"{'':<15}{'gradient, ms':>13}{'jvp':>7}{'hvp':>7}")
    is_within = True
    for name in options.names:
        gradient, *others = least_times(name, options.backend, options.seconds)
        ratios = np.array(others) / gradient
        is_within &= all(ratios <= LIMITS)
        print(f"{name:<15}{1e3 * gradient:>13.3f}{ratios[0]:>7.2f}{ratios[1]:>7.2f}", flush=True)
    return int(not is_within)


if __name__ == "__main__":
    sys.exit(main())
