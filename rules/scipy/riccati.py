"""`scipy.linalg`: algebraic Riccati equations.

Near its solution, such an equation is a Lyapunov equation in the closed loop. The residual is
solved with that, so its Jacobian is the identity, and no large system is left for `implicit`.
"""

from typing import Any

import numpy as np
import scipy.linalg as la

from adcompiler import call_opaque, composition_rule, implicit, stop_gradient

from ..numpy.matrices import adjoint


def _continuous(x: Any, a: Any, b: Any, q: Any, r: Any, e: Any, s: Any) -> tuple[Any, Any]:
    """The residual, and the gain."""
    gain = np.linalg.solve(r, adjoint(b) @ x @ e + adjoint(s))
    return adjoint(a) @ x @ e + adjoint(e) @ x @ a - (adjoint(e) @ x @ b + s) @ gain + q, gain


def _discrete(x: Any, a: Any, b: Any, q: Any, r: Any, e: Any, s: Any) -> tuple[Any, Any]:
    gain = np.linalg.solve(r + adjoint(b) @ x @ b, adjoint(b) @ x @ a + adjoint(s))
    return adjoint(a) @ x @ a - adjoint(e) @ x @ e - (adjoint(a) @ x @ b + s) @ gain + q, gain


def _rule(function: Any, equation: Any, solve_lyapunov: Any) -> None:
    @composition_rule(function, writes=True)
    def _(
        a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: Any = True
    ) -> Any:
        found = stop_gradient(call_opaque(function, a, b, q, r, e, s, balanced))
        e = np.eye(found.shape[-1]) if e is None else e
        s = np.zeros(np.atleast_2d(b).shape) if s is None else s
        given = [np.atleast_2d(matrix) for matrix in (a, b, q, r, e, s)]
        fixed = stop_gradient(given)
        undo = np.linalg.inv(fixed[4])
        loop = (fixed[0] - fixed[1] @ equation(found, *fixed)[1]) @ undo

        def residual(x: Any) -> Any:
            return solve_lyapunov(adjoint(loop), adjoint(undo) @ equation(x, *given)[0] @ undo)

        x = implicit(residual, lambda: found)()
        return (x + adjoint(x)) / 2


_rule(la.solve_continuous_are, _continuous, la.solve_continuous_lyapunov)
_rule(la.solve_discrete_are, _discrete, la.solve_discrete_lyapunov)
