"""`cupyx.scipy.linalg`."""

from . import mirror_functions

mirror_functions(
    "linalg",
    """
    bandwidth block_diag expm lu_factor lu_solve solve_triangular toeplitz
    """,
)
