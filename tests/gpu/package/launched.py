"""Runs fused code on the stand-in, and prints as JSON each kernel that it launched, and on what."""

import json
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
sys.path[:0] = [str(ROOT / "tests/gpu"), str(ROOT / "benchmarks")]


def workloads(cupy):
    import numpy as np
    import workloads

    def ones(*shape):
        return cupy.ones(shape)

    layers = [(ones(3, 4), ones(4)), (ones(4, 1).astype(np.float32), ones(1))]
    yield workloads.mlp, (layers, ones(2, 3), ones(2, 1))
    yield workloads.rosenbrock, (ones(5),)
    yield workloads.mixture, ((ones(2), ones(2, 3), ones(2, 3)), ones(4, 3))
    yield workloads.heat, (ones(3, 3), ones(5, 5), 2)


def main():
    import fused_operations
    from library import cupy

    import adcompiler as ad
    from adcompiler.runtime.support import chain, chain_matmul

    found, kernels = {}, {}
    make, call = cupy.ElementwiseKernel.__init__, cupy.ElementwiseKernel.__call__

    def made(self, *args, **kwargs):
        make(self, *args, **kwargs)
        self.made_from = args, kwargs

    def called(self, *args):
        ranks = [arg.ndim if isinstance(arg, cupy.ndarray) else None for arg in args]
        kernels.setdefault(id(self), [*self.made_from, ranks])
        return call(self, *args)

    def note(group):
        found[group] = list(kernels.values())
        kernels.clear()

    cupy.ElementwiseKernel.__init__, cupy.ElementwiseKernel.__call__ = made, called
    for group in fused_operations.GROUPS:
        list(fused_operations.compared(group))
    note("operations")
    for left, right in map(str.split, ["f8 f8", "f4 ?", "f4 f8", "c8 f4", "c16 c8", "c16 i8"]):
        a, b = cupy.ones((2, 3, 3), left), cupy.ones((3, 3), right)
        chain(a, b), chain(a, 2), chain_matmul(a, b)
    note("products")
    sources = []
    for function, args in workloads(cupy):
        ad.grad(function)(*args)
        sources.append(ad.source(function, *args).native)
    note("workloads")
    print(json.dumps({"kernels": found, "sources": sources}))


if __name__ == "__main__":
    main()
