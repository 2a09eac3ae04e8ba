"""Kernels that are given as CUDA C.

`unwrap(x)` is the NumPy array that a device array holds, which may be written, or a scalar as it
is; it refuses anything else. `wrap(array)` makes a new NumPy array a device array, with no upload.
`count("launches")` counts a launch.
"""

from cupy._array import unwrap, wrap
from cupy._memory import count

__all__ = ["ElementwiseKernel", "count", "unwrap", "wrap"]


class ElementwiseKernel:
    def __init__(self, in_params, out_params, operation, name="kernel", **kwargs):
        self.name = name

    def __call__(self, *args, **kwargs):
        raise NotImplementedError(f"the stand-in cannot run the kernel {self.name}")
