"""`scipy.sparse.linalg`: systems with a constant sparse matrix."""

from typing import Any

import numpy as np
import scipy.sparse as sparse
import scipy.sparse.linalg as sla

from adcompiler import pullback_rule

from . import adjoint_copy


@pullback_rule(sla.spsolve)
def _(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    adjoint = adjoint_copy(sparse.csc_array(A), b)
    x = sla.spsolve(A, b, permc_spec, use_umfpack)

    def back(dx: Any) -> Any:
        z = sla.spsolve(adjoint, dx, permc_spec, use_umfpack).reshape(len(dx), -1)
        d_dense = None if sparse.issparse(A) else lambda: -z @ np.conj(x.reshape(z.shape)).T
        return d_dense, z.reshape(np.shape(b))

    return x, back


@pullback_rule(sla.SuperLU.solve)
def _(self: Any, rhs: Any, trans: str = "N") -> Any:
    def back(dx: Any) -> Any:
        if trans == "T":
            return None, np.conj(self.solve(np.conj(dx)))
        return None, self.solve(dx, "H" if trans == "N" else "N")

    return self.solve(rhs, trans), back
