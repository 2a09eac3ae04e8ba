"""What a user waits for besides the arithmetic: importing, compiling, each call, and "auto".

python benchmarks/latency.py [NAME ...] [--calls N]

Each figure in the table comes from a new process, which has imported NumPy and adcompiler.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from workloads import WORKLOADS

IMPORT = """
import time, numpy
start = time.perf_counter()
import adcompiler
print(time.perf_counter() - start)
"""


def in_new_process(cache, *arguments):
    # Like an installed package, it has its bytecode compiled.
    environment = {**os.environ, "ADCOMPILER_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=environment))


def time_calls(name, backend, calls, limit):
    """Seconds for the first call, and for all of them or as many as fit in `limit`."""
    import adcompiler as ad

    _, function, build = WORKLOADS[name]
    args, taken = build(np.random.default_rng(0)), []
    start = time.perf_counter()
    gradient = ad.value_and_grad(function, backend=backend)
    while len(taken) < calls and (len(taken) < 2 or taken[-1] < limit):
        gradient(*args)
        taken.append(time.perf_counter() - start)
    last = taken[-1] - taken[-2] if calls > 1 else 0
    return {"first": taken[0], "compiling": taken[0] - last, "all": taken[-1]}


def scalar(x):
    return x * math.sin(x) + x**2


def seconds_per_call():
    import adcompiler as ad

    gradient = ad.grad(scalar)
    return min(timeit.repeat(lambda: gradient(0.5), number=1000, repeat=50)) / 1000


def row(name, folder, calls):
    def run(backend, count, limit=math.inf):
        spec = json.dumps([name, backend, count, limit])
        return in_new_process(folder / f"{name}_{backend}", __file__, "--child", spec)

    native = run("native", calls)
    # NumPy is stopped once it has lost to machine code.
    numpy, auto, warm = run("numpy", calls, native["all"]), run("auto", calls), run("native", 1)
    ratios = (auto[part] / min(numpy[part], native[part]) for part in ("first", "all"))
    return numpy["compiling"], native["compiling"], warm["first"], *ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(time_calls(*options.child)))
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["ADCOMPILER_CACHE_DIR"] = str(folder / "own")
        importing = min(in_new_process(folder, "-c", IMPORT) for _ in range(4))
        print(f"import adcompiler, after NumPy: {importing:.3f} s")
        print(f"A cached gradient of a scalar function: {seconds_per_call() * 1e6:.1f} µs\n")
        print(
            "| Workload | Compiling for NumPy, s | Compiling natively, s | Warm first call, s "
            f"| `auto` / better, 1 call | `auto` / better, {options.calls} calls |"
        )
        print("| --- " * 6 + "|")
        for name in options.names:
            figures = " | ".join(f"{figure:.2f}" for figure in row(name, folder, options.calls))
            print(f"| `{name}` | {figures} |", flush=True)


if __name__ == "__main__":
    main()
