"""How a gradient grows with ten times the work, and compiling with ten times the source.

python benchmarks/scaling.py [NAME ...]

Each figure is the larger case over the smaller, so 10 is in step. Times are the least of several
runs. Memory is the peak that tracemalloc sees, with NumPy's arrays and those of kernels.
"""

import argparse
import functools
import os
import runpy
import tempfile
from pathlib import Path

import numpy as np
import workloads as w
from measuring import least_seconds, peak_bytes, seconds

import adcompiler as ad


def _mixture(r, k):
    params, x = w._mixture_args(r)
    return params, x[: 200 * k]


def _kalman(r, k):
    transition, sensor, readings = w._kalman_args(r)
    return transition, sensor, readings[: 50 * k]


# name: arguments for which the plain call does `k` units of work
SIZED = {
    "mlp_large": lambda r, k: w._mlp_args(r, 100 * k, [128, 128, 128, 10]),
    "logsumexp": lambda r, k: (r.normal(size=100_000 * k),),
    "rosenbrock": lambda r, k: (r.normal(size=100_000 * k),),
    "mixture": _mixture,
    "ode_fit": lambda r, k: (1 + r.random(4), r.random((200 * k, 2)), 0.005),
    "heat": lambda r, k: (0.2 * r.random((126, 126)), r.random((128, 128)), 10 * k),
    "cholesky": lambda r, k: (w._positive_definite(r, round(56 * k ** (1 / 3))),),
    "kalman": _kalman,
    "lennard_jones": lambda r, k: (w._lattice(r, 6)[: round(68 * k**0.5)], 2.5),
    "gauss_seidel": lambda r, k: (r.normal(size=(64, 64)), k),
    "volatility": lambda r, k: (np.array([0.1, 0.1, 0.8]), r.normal(size=2000 * k)),
}
STATEMENTS = {
    "arithmetic": "y = np.sin(y) * x + {i} / 1000",
    "writes": "a[{i} % 7] = np.sin(a[({i} + 3) % 7]) * x",
    "branches": "y = np.sin(y) * x if y > {i} / 2000 else y + x",
}


def least_time(call):
    return least_seconds([call], repeats=3, duration=0.1)[0]


def growth(name):
    function = w.WORKLOADS[name][1]
    cases = [SIZED[name](np.random.default_rng(0), k) for k in (1, 10)]

    def ratio(measure, f):
        small, large = (measure(functools.partial(f, *args)) for args in cases)
        return large / small

    yield ratio(least_time, function)
    for backend in ("numpy", "native"):
        gradient = ad.grad(function, backend=backend)
        yield ratio(least_time, gradient)
        yield ratio(peak_bytes, gradient)


def compiling_seconds(folder, kind, count):
    body = "".join(f"    {STATEMENTS[kind].format(i=i)}\n" for i in range(count))
    start = "import numpy as np\n\ndef f(x):\n    y, a = x, np.full(7, x)\n"
    (path := folder / f"{kind}_{count}.py").write_text(f"{start}{body}    return y + a.sum()\n")
    gradient = ad.grad(runpy.run_path(str(path))["f"], backend="numpy")
    return seconds(gradient, 0.5)


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=[*SIZED, *STATEMENTS])
    names = parser.parse_args().names
    print("| Workload | Plain time | NumPy time | NumPy memory | Native time | Native memory |")
    print("| --- " * 6 + "|")
    for name in filter(SIZED.__contains__, names):
        print(f"| `{name}` |", " | ".join(f"{r:.1f}" for r in growth(name)), "|", flush=True)
    print("\n| Statements | 200, s | 2,000, s | Ratio |\n" + "| --- " * 4 + "|")
    for kind in filter(STATEMENTS.__contains__, names):
        _, short, long = (compiling_seconds(folder, kind, count) for count in (2, 200, 2000))
        print(f"| {kind.title()} | {short:.2f} | {long:.2f} | {long / short:.1f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["ADCOMPILER_CACHE_DIR"] = os.path.join(temporary, "cache")
        main(Path(temporary))
