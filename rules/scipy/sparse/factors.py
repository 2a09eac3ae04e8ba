"""What solves with one constant matrix and with its transpose: its factors, or an iteration."""

import contextlib
import weakref
from typing import Any

import numpy as np
import scipy.sparse as sparse
import scipy.sparse.linalg as sla

from adcompiler import NonFiniteError

# Entries of all the factors that wait for a pullback. Further ones are computed again instead.
_MOST_KEPT = 1 << 26
_KEPT: dict[int, int] = {}  # their sizes, by the identity of the solver
_latest: Any = None


def without_zeros(matrix: Any) -> Any:
    """A copy, without the zeros that are stored only for their derivatives."""
    matrix = matrix.copy()
    matrix.eliminate_zeros()
    return matrix


class Direct:
    def __init__(self, matrix: Any, options: dict[str, Any]) -> None:
        # SciPy solves with a matrix of rows through the factors of its transpose.
        self.is_flipped = matrix.format == "csr"
        self.matrix, self.options = matrix.T if self.is_flipped else matrix, options
        self.factors = sla.splu(self.matrix, **options)

    def solve(self, b: Any, transposed: bool) -> Any:
        factors = self.factors or sla.splu(self.matrix, **self.options)
        return factors.solve(b, "NT"[transposed != self.is_flipped])

    def is_for(self, matrix: Any, options: dict[str, Any]) -> bool:
        alike = (matrix.format == "csr", matrix.dtype, options)
        return alike == (self.is_flipped, self.matrix.dtype, self.options) and all(
            np.array_equal(getattr(matrix, name), getattr(self.matrix, name))
            for name in ("indptr", "indices", "data")
        )


def first_solution(matrix: Any, b: Any, options: dict[str, Any]) -> tuple[Direct, Any]:
    """A solver and what it gives. A loop that keeps its matrix gets the same solver each time."""
    global _latest
    matrix, solver = without_zeros(matrix), _latest and _latest()
    if not (solver and solver.factors and solver.is_for(matrix, options)):
        try:
            solver = Direct(matrix, options)
        except RuntimeError:
            raise _singular() from None
        _latest = weakref.ref(solver)
    x = solver.solve(b, False)
    if id(solver) not in _KEPT:
        if _KEPT and sum(_KEPT.copy().values()) + solver.factors.nnz > _MOST_KEPT:
            solver.factors = None
        else:
            _KEPT[id(solver)] = solver.factors.nnz
            weakref.finalize(solver, _KEPT.pop, id(solver))
    return solver, x


def _singular(where: Any = None) -> NonFiniteError:
    cause = "the matrix is singular, so the solution has no derivative"
    return NonFiniteError(cause, "Add the condition that makes the solution unique.", where)


class Iterative:
    """The user's own method and tolerance. Where they fail, the matrix is factored."""

    def __init__(self, method: Any, matrix: Any, options: dict[str, Any], where: Any) -> None:
        self.method, self.matrix, self.options = method, matrix.tocsr(copy=True), options
        self.where = where

    def solve(self, b: Any, transposed: bool) -> Any:
        matrix, options = self.matrix.T if transposed else self.matrix, dict(self.options)
        if not np.isfinite(b).all():
            return np.full_like(b, np.nan)
        if transposed and options["M"] is not None:
            options["M"] = _transposed(sla.aslinearoperator(options["M"]), b)
        size = np.abs(b).max() or 1.0  # the methods take small numbers for a breakdown
        x = self.method(matrix, b / size, **options)[0] * size
        if not self._solves(matrix, x, b):
            with contextlib.suppress(RuntimeError):
                x = sla.splu(sparse.csc_array(matrix, dtype=b.dtype)).solve(b)
            if not self._solves(matrix, x, b):
                raise _singular(self.where())
        return x

    def _solves(self, matrix: Any, x: Any, b: Any) -> bool:
        rtol = max(10 * self.options["rtol"], np.finfo(b.dtype).eps ** 0.5)
        return bool(np.linalg.norm(matrix @ x - b) <= rtol * np.linalg.norm(b))


def _transposed(preconditioner: Any, sample: Any) -> Any:
    """Without a transpose of its own, it is taken as symmetric. That can only cost time."""
    try:
        preconditioner.rmatvec(sample)
    except NotImplementedError:
        return preconditioner
    return preconditioner.T
