"""`scipy.sparse.linalg`: linear systems, differentiated through `A @ x == b`."""

import functools
import warnings
from typing import Any

import numpy as np
import scipy.sparse as sparse
import scipy.sparse.linalg as sla

from adcompiler import (
    MissingRuleError,
    call_opaque,
    composition_rule,
    implicit,
    nondifferentiable,
    pullback_rule,
    stop_gradient,
)

from ...helpers import call_site
from ..solving import arguments_of, constant_copy, require_converged
from . import eigensolvers, propagation  # noqa: F401
from .entries import on_copies, pattern_of, sampled_outer, uncovered
from .factors import Direct, Iterative, first_solution, without_zeros

nondifferentiable(Direct, Iterative, first_solution, without_zeros, call_site)


def solution(solver: Any, pattern: Any, data: Any, b: Any, transposed: bool, known: Any) -> Any:
    """`solver` solves with the matrix of `pattern` and `data`. `known` may be the result."""
    return solver.solve(b, transposed) if known is None else known.copy()


@pullback_rule(solution)
def _(solver: Any, pattern: Any, data: Any, b: Any, transposed: bool, known: Any) -> Any:
    x = solution(solver, pattern, data, b, transposed, known)

    def back(dx: Any) -> Any:
        z = np.conj(solution(solver, pattern, data, np.conj(dx), not transposed, None))
        sides = (np.conj(x), -z) if transposed else (-z, np.conj(x))
        return None, None, lambda: sampled_outer(pattern, data, *sides), z

    return x, back


def _compressed(matrix: Any, formats: tuple[str, ...], complaint: str) -> Any:
    if not (sparse.issparse(matrix) and matrix.format in formats):
        matrix = sparse.csc_array(matrix)
        warnings.warn(complaint, sparse.SparseEfficiencyWarning, stacklevel=2)
    matrix.sum_duplicates()
    return matrix


@composition_rule(sla.spsolve, writes=True)
def _(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    A = _compressed(A, ("csc", "csr"), "spsolve requires A be CSC or CSR matrix format")
    if sparse.issparse(b) and b.shape[1:] not in ((), (1,)):
        raise uncovered("a sparse right side of several columns")
    b = b.toarray() if sparse.issparse(b) else np.asarray(b)
    if A.shape != (len(b), len(b)):
        return on_copies(sla.spsolve, A, b)  # which raises
    dtype = np.result_type(A.dtype, b.dtype, np.float32)
    A, b = A.astype(dtype, copy=False), np.asarray(b[:, 0] if b.shape[1:] == (1,) else b, dtype)
    solver, x = first_solution(A, b, {"permc_spec": permc_spec})
    return solution(solver, pattern_of(A), A.data, b, False, x)


class Factors:
    """Stands for the `SuperLU` of a differentiated matrix, which has no room for its entries."""

    def __init__(self, solver: Direct, matrix: Any) -> None:
        self.solver, self.pattern, self.data = solver, pattern_of(matrix), matrix.data
        for name in ("shape", "nnz", "perm_c", "perm_r"):
            setattr(self, name, getattr(solver.factors, name))

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        rhs = np.asarray(rhs)
        x = on_copies(self.solver.factors.solve, rhs, trans)
        if trans.upper() != "H":
            return solution(self.solver, self.pattern, self.data, rhs, trans.upper() == "T", x)
        return np.conj(solution(self.solver, self.pattern, self.data, np.conj(rhs), True, x.conj()))

    @property
    def L(self) -> Any:
        cause = "no derivative is known for the sparse factors L and U"
        raise MissingRuleError(cause, "Use the factors' solve, or factor ad.stop_gradient(A).")

    U = L


@composition_rule(sla.splu, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    options = arguments_of(sla.splu, args, kwargs)
    matrix = _compressed(options.pop("A"), ("csc",), "splu converted its input to CSC format")
    return Factors(Direct(without_zeros(matrix), options), matrix.copy())


@pullback_rule(sla.SuperLU.solve)
def _(self: Any, rhs: Any, trans: str = "N") -> Any:
    def back(dx: Any) -> Any:
        if trans == "T":
            return None, np.conj(self.solve(np.conj(dx)))
        return None, self.solve(dx, "H" if trans == "N" else "N")

    return self.solve(rhs, trans), back


class Preconditioner:
    """Stands for incomplete factors, which may steer an iteration and have no derivative."""

    def __init__(self, factors: Any, data: Any) -> None:
        self.factors, self.data = factors, data
        self.shape, self.nnz = factors.shape, factors.nnz

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        return call_opaque(lambda: self.factors.solve(rhs, trans))


@composition_rule(sla.spilu, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    options = arguments_of(sla.spilu, args, kwargs)
    matrix = _compressed(options.pop("A"), ("csc",), "spilu converted its input to CSC format")
    return Preconditioner(sla.spilu(without_zeros(matrix), **options), matrix.data)


def _applied(operator: Any, name: str, v: Any) -> Any:
    return getattr(sla.aslinearoperator(operator), name)(v)


def _preconditioner(given: Any, A: Any, b: Any) -> Any:
    """A constant copy of `M`, which may hold callbacks."""
    if given is None or sparse.issparse(given) or isinstance(given, np.ndarray):
        return stop_gradient(given)
    apply = constant_copy(functools.partial(_applied, given))
    forms = [functools.partial(apply, name) for name in ("matvec", "rmatvec")]
    return sla.LinearOperator(A.shape, *forms, dtype=np.result_type(A.dtype, b))


def _iteration_rule(method: Any) -> None:
    @composition_rule(method, writes=True)
    def _(*args: Any, **kwargs: Any) -> Any:
        given = arguments_of(method, args, kwargs)
        A, b = given["A"], np.ravel(given["b"])
        is_matrix = sparse.issparse(A) or isinstance(A, np.ndarray)
        inverse = _preconditioner(given["M"], A, b) if is_matrix else None
        x, info = stop_gradient(call_opaque(method, **given))
        require_converged(info == 0, f"{method.__name__} returned info={info}")
        if not is_matrix:
            return implicit(lambda v: A.matvec(v) - b, lambda: x)(), info
        A = A.tocsr() if sparse.issparse(A) else sparse.csr_array(A)
        options = {"M": inverse} | {name: given[name] for name in given.keys() & {"restart"}}
        options["rtol"] = min(max(given["rtol"], 1e-13), 1e-5)
        solver = Iterative(method, A, options, call_site())
        return solution(solver, pattern_of(A), A.data, b, False, x), info


for _name in ("bicgstab", "cg", "gmres"):
    _iteration_rule(getattr(sla, _name))
