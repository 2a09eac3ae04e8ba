"""Rules for NumPy. Those of `linalg`, `fft` and `random` load when that module is imported."""

from . import (  # noqa: F401
    calculus,
    callbacks,
    constants,
    convolution,
    creation,
    edges,
    einsum,
    elementwise,
    joining,
    padding,
    polynomials,
    products,
    quantiles,
    ranges,
    reductions,
    scans,
    selection,
    shapes,
    sorting,
    statistics,
    tangents,
    typed_forms,
    writes,
)

# These come last, since they use the rules above.
from . import in_loops, patterns, small_matrices, traced_forms  # noqa: F401  # isort: skip
