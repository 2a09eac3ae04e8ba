"""`scipy.linalg`: the equations of Sylvester and Lyapunov."""

from typing import Any

import numpy as np
import scipy.linalg as la

from adcompiler import UnsupportedError, pullback_rule

from ..helpers import unbroadcast
from ..numpy.matrices import adjoint


def sylvester(a: Any, b: Any, q: Any) -> Any:
    return _solved(lambda q: la.solve_sylvester(a.astype(q.dtype), b.astype(q.dtype), q), q)


def _solved(solve: Any, q: Any) -> Any:
    """SciPy's matrix equations refuse a right side that is not finite, and a cotangent may be."""
    finite = np.isfinite(q).all(axis=(-2, -1), keepdims=True)
    return np.where(finite, solve(np.where(finite, q, 0)), np.nan)


def _refuse_unsolved(x: Any, coefficients: Any, terms: Any) -> None:
    """With real coefficients and a complex solution, SciPy can return what solves nothing.

    `terms()` gives matrices that sum to zero if `x` is the solution.
    """
    if np.iscomplexobj(x) and not all(map(np.iscomplexobj, coefficients)):
        parts = np.broadcast_arrays(*terms())
        allowed = np.sqrt(np.finfo(x.dtype).eps) * np.linalg.norm(parts)
        if np.linalg.norm(np.sum(parts, axis=0)) > allowed:
            cause = "SciPy's result does not solve this equation, which mixes real and complex"
            raise UnsupportedError(cause, "Make all of its matrices complex.")


@pullback_rule(la.solve_sylvester)
def _(a: Any, b: Any, q: Any) -> Any:
    x = la.solve_sylvester(a, b, q)
    _refuse_unsolved(x, (a, b), lambda: (a @ x, x @ b, np.negative(q)))

    def back(dx: Any) -> Any:
        z = sylvester(adjoint(a), adjoint(b), dx)
        return (
            lambda: unbroadcast(-z @ adjoint(x), np.shape(a)),
            lambda: unbroadcast(-adjoint(x) @ z, np.shape(b)),
            unbroadcast(z, np.shape(q)),
        )

    return x, back


@pullback_rule(la.solve_continuous_lyapunov)
def _(a: Any, q: Any) -> Any:
    x, square = la.solve_continuous_lyapunov(a, q), np.atleast_2d(a)
    _refuse_unsolved(x, (a,), lambda: (square @ x, x @ adjoint(square), np.negative(q)))

    def back(dx: Any) -> Any:
        a_h = adjoint(square).astype(dx.dtype)
        z = _solved(lambda q: la.solve_continuous_lyapunov(a_h, q), dx)
        return (
            lambda: unbroadcast(-z @ adjoint(x) - adjoint(z) @ x, np.shape(a)),
            unbroadcast(z, np.shape(q)),
        )

    return x, back


@pullback_rule(la.solve_discrete_lyapunov)
def _(a: Any, q: Any, method: Any = None) -> Any:
    x = la.solve_discrete_lyapunov(a, q, method)
    _refuse_unsolved(x, (a,), lambda: (a @ x @ adjoint(a), -x, q))

    def back(dx: Any) -> Any:
        a_h = adjoint(a).astype(dx.dtype)
        z = _solved(lambda q: la.solve_discrete_lyapunov(a_h, q, method), dx)
        return (
            lambda: unbroadcast(z @ a @ adjoint(x) + adjoint(z) @ a @ x, np.shape(a)),
            unbroadcast(z, np.shape(q)),
        )

    return x, back
