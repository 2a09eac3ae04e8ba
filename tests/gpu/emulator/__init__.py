"""Run the real CuPy wheel on the CPU, on a mock device.

Call `install()` before `import cupy`, or put tests/gpu on PYTHONPATH and run
`python -m emulator script.py` or `python -m emulator -m pytest ...`. It needs x86-64 Linux, g++,
binutils, SciPy and `cupy-cuda12x` 14, but no part of CUDA.

CuPy's Python and Cython layers run unchanged, and the CUDA C of each kernel is compiled for the
host. NumPy and SciPy stand behind cuBLAS, cuSOLVER, cuFFT, cuRAND and Thrust. A run says nothing
about speed, about streams, or about a GPU's rounding, and CUB's reductions are never used.

What a GPU leaves undefined comes out unlike NumPy: threads run in descending order, and fresh
memory and the target of an overlapping memcpy are filled with NaN.
"""

import os
import sys

from . import device, kernels, precompiled, vendor


def install():
    """Make CuPy compute on the mock device, and define `cupy._emulated_counts()`."""
    if "cupy" in sys.modules:
        if hasattr(sys.modules["cupy"], "_emulated_counts"):
            return
        raise RuntimeError("The emulator must be installed before cupy is imported.")
    os.environ["CUPY_ACCELERATORS"] = ""
    device.install()
    vendor.install()
    import cupy

    kernels.install()
    precompiled.install()
    cupy._emulated_counts = device.counts
