"""`scipy.sparse`: a constant sparse matrix, times a differentiated dense array."""

from typing import Any

import numpy as np
import scipy.sparse as sparse

from adcompiler import MissingRuleError, pullback_rule


def adjoint_copy(matrix: Any, dense: Any) -> Any:
    """The adjoint, in memory of its own: the tape does not see later writes to a sparse matrix."""
    if sparse.issparse(dense) or matrix.ndim > 2 or (matrix.ndim == 1 and np.ndim(dense) > 2):
        cause = "the rules for scipy.sparse cover only a constant matrix with a dense array"
        raise MissingRuleError(cause, "Make the differentiated operand a dense array.")
    return matrix.T.conj(copy=True)


def _dense_cotangent(adjoint: Any, dy: Any, dense: Any) -> Any:
    """The cotangent of `dense` in `matrix @ dense`."""
    if adjoint.ndim == 1:
        return np.multiply.outer(adjoint.toarray(), dy)
    return np.reshape(adjoint @ dy, np.shape(dense))


# Every format inherits the methods that are named here.
@pullback_rule(sparse.csr_array.__matmul__)
def _(self: Any, other: Any) -> Any:
    adjoint = adjoint_copy(self, other)
    return self @ other, lambda dy: (None, _dense_cotangent(adjoint, dy, other))


@pullback_rule(sparse.csr_array.__rmatmul__)
def _(self: Any, other: Any) -> Any:
    adjoint = adjoint_copy(self, other)
    y = self.__rmatmul__(other)
    if adjoint.ndim == 1:
        return y, lambda dy: (None, np.multiply.outer(dy, adjoint.toarray()))
    return y, lambda dy: (None, dy @ adjoint)


@pullback_rule(sparse.csr_array.dot, sparse.csr_matrix.__mul__)
def _(self: Any, other: Any) -> Any:
    if not np.ndim(other) and not sparse.issparse(other):
        cause = "a sparse matrix that is scaled by a differentiated number is not supported"
        raise MissingRuleError(cause, "Scale the dense operand, or the product.")
    adjoint = adjoint_copy(self, other)
    return self @ other, lambda dy: (None, _dense_cotangent(adjoint, dy, other))
