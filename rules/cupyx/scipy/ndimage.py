"""`cupyx.scipy.ndimage`."""

from . import mirror_functions

mirror_functions(
    "ndimage",
    """
    convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d laplace
    uniform_filter uniform_filter1d
    """,
)
