"""Rules for NumPy. Those of `linalg`, `fft` and `random` load when that module is imported."""

from . import (  # noqa: F401
    constants,
    creation,
    einsum,
    elementwise,
    joining,
    products,
    reductions,
    scans,
    selection,
    shapes,
    sorting,
    writes,
)
