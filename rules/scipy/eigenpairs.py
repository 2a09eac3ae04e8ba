"""A few eigenpairs of `A x = w M x`, for Hermitian matrices, differentiated through that equation.

Eigenvalues cost one product with each matrix. Each vector that is used also costs a solve with
`A - w M`, outside the span of those that were found. No matrix is made dense.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg as la
import scipy.sparse as sparse
import scipy.sparse.linalg as sla

from adcompiler import NonFiniteError, nondifferentiable, pullback, pullback_rule, stop_gradient

from ..helpers import call_site, split_in_force
from ..numpy.degeneracy import (
    inverse_gaps,
    phase_slopes,
    refuse_phase,
    refuse_values,
    refuse_vectors,
    repeats,
    slack,
    suspect_vectors,
    used,
)
from ..numpy.matrices import adjoint
from ..numpy.splits import pairs_apart
from ..own import with_value
from .solving import require_converged

_LARGEST_FACTORED = 2000  # unknowns, unless the caller says that factors are cheap
_REFINEMENTS = 6


class Pencil:
    """`converted(leaves, v)` is `(A @ v, M @ v)`. `matrices` are the two, or None for operators.

    `w` and `x` are the solver's pairs, made orthonormal. `is_kept` says that they were already.
    """

    def __init__(
        self, converted: Any, leaves: Any, matrices: Any, w: Any, x: Any, is_factored: bool
    ) -> None:
        self.converted, self.leaves, self.matrices = converted, leaves, matrices
        self.is_factored = matrices is not None and (is_factored or len(x) <= _LARGEST_FACTORED)
        self.where, self.eps = call_site(), np.finfo(x.dtype).eps
        a_x, m_x = converted(leaves, x)
        sizes, turn = np.linalg.eigh(adjoint(x) @ m_x)
        self.is_kept = bool(np.all(np.abs(sizes - 1) < self.eps**0.4))
        require_converged(np.all(sizes > 1e-8 * sizes.max(initial=0)), "its vectors are dependent")
        # A random vector shows the size of the whole spectrum.
        a_v, m_v = converted(leaves, np.random.default_rng(0).normal(size=(len(x), 1)))
        self.scale = max(np.linalg.norm(a_v) / np.linalg.norm(m_v), np.abs(w).max(initial=0)) or 1
        misses = np.linalg.norm(a_x - m_x * w, axis=0) / np.linalg.norm(m_x, axis=0)
        require_converged(
            np.all(misses <= 1e-2 * np.abs(w) + self.eps**0.25 * self.scale),
            "its result does not solve the equation, as happens if the matrix is not Hermitian",
        )
        x = x if self.is_kept else x @ (turn / np.sqrt(sizes)) @ adjoint(turn)
        self.found, (self.w, self.x) = w, pairs_apart(split_in_force(), w, x)
        self.is_split = self.w is not w

    def solve(self, top: Any, bottom: Any) -> tuple[Any, Any]:
        """The inverse of `_bordered`, for the pencil's own pairs."""
        w, x = self.w, self.x
        z, along = x @ bottom, adjoint(x) @ top
        if len(w) < len(x) and np.any(top):
            with self.converted.surroundings.unseen():
                product = self.converted.bind(self.leaves)
                rest = _Rest(self, product, product(x)[1])
                for k in np.flatnonzero(used(top)):
                    z[:, k] += rest.solve(w[k], top[:, k])
        return z, along - (w[:, None] - w) * bottom


class _Rest:
    """The pencil outside the span of its pairs."""

    def __init__(self, pencil: Pencil, product: Any, m_x: Any) -> None:
        self.pencil, self.product, self.x, self.m_x = pencil, product, pencil.x, m_x

    def _load(self, r: Any) -> Any:
        return r - self.m_x @ (adjoint(self.x) @ r)

    def _outside(self, z: Any) -> Any:
        return z - self.x @ (adjoint(self.m_x) @ z)

    def _shifted(self, w: float, z: Any) -> Any:
        a_z, m_z = self.product(self._outside(z)[:, None])
        return self._load((a_z - w * m_z)[:, 0])

    def solve(self, w: float, b: Any) -> Any:
        pencil, size, b = self.pencil, np.linalg.norm(b), self._load(b)
        if not np.isfinite(size):
            return np.full_like(b, np.nan)
        methods = [] if pencil.is_factored else [self._by_iteration]
        for method in methods + [self._by_factors] * (pencil.matrices is not None):
            inverse, z, r = method(w), np.zeros_like(b), b
            for _ in range(_REFINEMENTS):
                z = z + self._outside(inverse(r))
                r, m_z = b - self._shifted(w, z), self.product(z[:, None])[1]
                rounding = pencil.eps * pencil.scale * np.linalg.norm(m_z)
                if not rounding <= 1e-3 * size:
                    break
                if np.linalg.norm(r) <= pencil.eps**0.6 * size + 10 * rounding:
                    return z
        raise NonFiniteError(
            "an eigenvector is used whose eigenvalue is repeated, or all but, by one that the"
            " solver did not return",
            "Ask for enough pairs to hold all the vectors of that value.",
            pencil.where(),
        )

    def _by_factors(self, w: float) -> Callable[[Any], Any]:
        """A little beside the eigenvalue, the matrix is not singular."""
        a, m = self.pencil.matrices
        shift, n = w + 16 * self.pencil.eps * self.pencil.scale, len(self.x)
        if not sparse.issparse(a):
            factors = la.lu_factor(a - shift * (np.eye(n) if m is None else m @ np.eye(n)))
            return lambda r: la.lu_solve(factors, r)
        shifted = a - shift * (sparse.eye_array(n) if m is None else sparse.csc_array(m))
        solve: Callable[[Any], Any] = sla.splu(sparse.csc_array(shifted, dtype=self.x.dtype)).solve
        return solve

    def _by_iteration(self, w: float) -> Callable[[Any], Any]:
        """MINRES takes a complex vector as a real one of twice the length."""
        dtype, real = self.x.dtype, self.x.real.dtype
        size = len(self.x) * (1 + np.iscomplexobj(self.x))

        def apply(z: Any) -> Any:
            return self._shifted(w, np.ravel(z).view(dtype)).astype(dtype).view(real)

        operator = sla.LinearOperator((size, size), apply, dtype=real)

        def inverse(r: Any) -> Any:
            length = np.linalg.norm(r) or 1
            b = (r / length).astype(dtype).view(real)
            return length * sla.minres(operator, b, rtol=self.pencil.eps**0.8)[0].view(dtype)

        return inverse


nondifferentiable(Pencil)


def _bordered(leaves: Any, w: Any, x: Any, z: Any, multipliers: Any, pencil: Pencil) -> Any:
    """For each column k, the product of `[[A - w[k] M, M x], [(M x)ᴴ, 0]]`, which is Hermitian."""
    (a_z, m_z), m_x = pencil.converted(leaves, z), pencil.converted(leaves, x)[1]
    return a_z - m_z * w + m_x @ multipliers, adjoint(x) @ m_z


def unbordered(pencil: Pencil, leaves: Any, w: Any, x: Any, top: Any, bottom: Any) -> Any:
    return pencil.solve(top, bottom)


@pullback_rule(unbordered)
def _(pencil: Pencil, leaves: Any, w: Any, x: Any, top: Any, bottom: Any) -> Any:
    z, multipliers = y = unbordered(pencil, leaves, w, x, top, bottom)

    def back(dy: Any) -> Any:
        d = unbordered(pencil, leaves, w, x, dy[0], dy[1])
        _, pull = pullback(_bordered, leaves, w, x, z, multipliers, pencil, argnums=(0, 1, 2))
        return None, *pull((-d[0], -d[1]))[:3], *d

    return y, back


def eigenpairs(pencil: Pencil, leaves: Any) -> tuple[Any, Any]:
    """The pencil's values and vectors, as functions of its leaves."""
    return pencil.w.copy(), pencil.x.copy()


@pullback_rule(eigenpairs)
def _(pencil: Pencil, leaves: Any) -> Any:
    w, x = y = eigenpairs(pencil, leaves)

    def back(dy: Any) -> Any:
        dw, dx = dy
        repeated = _repeats(pencil, w, dw, dx)
        along = adjoint(x) @ dx
        if np.iscomplexobj(x):
            refuse_phase(phase_slopes(x, dx), dx, True, pencil.where)
        outside = unbordered(pencil, leaves, w, x, dx, np.zeros_like(along))[0]
        d = x @ (along * inverse_gaps(w, repeated) + np.diag(dw)) - outside
        _, pull = pullback(pencil.converted, leaves, x, argnums=0)
        return None, pull((d, -d * w - x * np.diagonal(along).real / 2))[0]

    return y, back


@nondifferentiable
def _repeats(pencil: Pencil, w: Any, dw: Any, dx: Any) -> Any:
    repeated = repeats(w, slack(np.array([pencil.scale], w.dtype)))
    cause = "an eigenvector of a repeated eigenvalue is used"
    refuse_vectors(repeated.any(-1) & used(dx), cause, pencil.where)
    refuse_values(w, dw, repeated, "eigenvalue", pencil.where)
    suspect_vectors(w, cause, pencil.where, dx)
    return repeated


def with_pairs(result: Any, pencil: Pencil, w: Any, x: Any) -> Any:
    """A solver's values, or values and vectors. Vectors that had to be changed stay unknown."""
    if isinstance(result, tuple):
        return (
            w,
            with_value(_laid_out(x, result[1]), x) if pencil.is_kept else result[1],
            *result[2:],
        )
    # A second run found the vectors, perhaps in another order.
    plain = stop_gradient(result)
    w = w[np.argsort(pencil.found)[np.argsort(np.argsort(plain))]]
    found = np.sort(pencil.found)
    require_converged(
        np.allclose(np.sort(plain), found, 1e-3, pencil.eps**0.5 * pencil.scale),
        "a second run, for the vectors, found other values",
    )
    return w if pencil.is_split else with_value(plain, w)


@nondifferentiable
def _laid_out(x: Any, like: Any) -> Any:
    """The layout decides how later products round."""
    return x.copy("F" if like.flags.f_contiguous else "C")


@nondifferentiable
def banded_matrix(diagonals: Any) -> Any:
    """The Hermitian matrix of a main diagonal and those below it."""
    lower = sparse.diags_array(diagonals, offsets=-np.arange(len(diagonals)), format="csr")
    return lower + lower.conj().T - sparse.diags_array(diagonals[0].real)
