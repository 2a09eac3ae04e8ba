"""`scipy.sparse.linalg`: eigenvalues and singular values, through their equations."""

import functools
from typing import Any

import numpy as np
import scipy.sparse as sparse
import scipy.sparse.linalg as sla

from adcompiler import (
    MissingRuleError,
    NonFiniteError,
    call_opaque,
    closure_convert,
    composition_rule,
    implicit,
    nondifferentiable,
    pullback_rule,
    stop_gradient,
)

from ...helpers import call_site
from ...numpy.degeneracy import phase_slopes, refuse_phase
from ...numpy.matrices import adjoint
from ...own import with_value
from ..eigenpairs import Pencil, eigenpairs, with_pairs
from ..solving import arguments_of, require_converged


def _is_matrix(a: Any) -> bool:
    return sparse.issparse(a) or isinstance(a, np.ndarray)


def _times(a: Any, v: Any) -> Any:
    if a is None:
        return v
    if _is_matrix(a):
        return a @ v
    if not isinstance(a, sla.LinearOperator):
        return a(v)  # as `lobpcg` takes
    return np.stack([a.matvec(v[:, k]) for k in range(v.shape[1])], axis=1)


def _products(a: Any, m: Any, v: Any) -> tuple[Any, Any]:
    return _times(a, v), _times(m, v)


@nondifferentiable
def _matrices(a: Any, m: Any) -> Any:
    """Constant copies, unless one is an operator."""
    if _is_matrix(a) and (m is None or _is_matrix(m)):
        return a.copy(), None if m is None else m.copy()
    return None


def _again(function: Any, given: dict[str, Any], /, **changed: Any) -> Any:
    """The call once more, with a start of its own, so that it draws nothing of the user's."""
    seeds = {name: 0 for name in ("rng", "random_state") if given.get(name) is not None}
    if given["v0"] is None and function is not sla.svds:
        seeds["v0"] = np.random.default_rng(0).uniform(-1, 1, given["A"].shape[0])
    return function(**given | seeds | changed)


def _second_run(function: Any, given: dict[str, Any], **changed: Any) -> Any:
    """To be made before the call itself, whose operators may keep state."""
    converted, leaves = closure_convert(functools.partial(_again, function, given, **changed))
    return stop_gradient(call_opaque(converted, stop_gradient(leaves)))


@composition_rule(sla.eigsh, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(sla.eigsh, args, kwargs)
    a, m = given["A"], given["M"]
    converted, leaves = closure_convert(functools.partial(_products, a, m))
    pairs = given["return_eigenvectors"] or _second_run(sla.eigsh, given, return_eigenvectors=True)
    y = call_opaque(sla.eigsh, **given)
    w, x = stop_gradient(y) if isinstance(y, tuple) else pairs
    is_factored = given["sigma"] is not None
    pencil = Pencil(converted, stop_gradient(leaves), _matrices(a, m), w, x, is_factored)
    return with_pairs(y, pencil, *eigenpairs(pencil, leaves))


@composition_rule(sla.lobpcg, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(sla.lobpcg, args, kwargs)
    if given["Y"] is not None:
        cause = "the rule for scipy.sparse.linalg.lobpcg does not cover constraints"
        raise MissingRuleError(cause, "Leave out Y, and ask for more vectors.")
    converted, leaves = closure_convert(functools.partial(_products, given["A"], given["B"]))
    y = call_opaque(sla.lobpcg, **given)
    matrices, (w, x) = _matrices(given["A"], given["B"]), stop_gradient(y[:2])
    pencil = Pencil(converted, stop_gradient(leaves), matrices, w, x, False)
    return with_pairs(y, pencil, *eigenpairs(pencil, leaves))


def _dilated(a: Any, v: Any) -> tuple[Any, Any]:
    """The eigenvalues of `[[0, A], [Aᴴ, 0]]` are the singular values of `A`."""
    left, right = v[: a.shape[0]], v[a.shape[0] :]
    if _is_matrix(a):
        return np.concatenate([a @ right, np.conj(a.T @ np.conj(left))]), v
    lower = np.stack([a.rmatvec(left[:, k]) for k in range(v.shape[1])], axis=1)
    return np.concatenate([_times(a, right), lower]), v


@nondifferentiable
def _dilation(a: Any) -> Any:
    if not sparse.issparse(a):
        return None  # for a dense matrix an iteration is cheaper
    return sparse.block_array([[None, a], [a.conj().T, None]], format="csr"), None


@composition_rule(sla.svds, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(sla.svds, args, kwargs)
    given = {name: value for name, value in given.items() if name != "random_state" or value}
    a, wanted = given["A"], given["return_singular_vectors"]
    converted, leaves = closure_convert(functools.partial(_dilated, a))
    whole: Any = wanted is True or _second_run(sla.svds, given, return_singular_vectors=True)
    y = call_opaque(sla.svds, **given)
    u, s, vh = stop_gradient(y) if wanted is True else whole
    x = np.concatenate([u, adjoint(vh)]) / np.sqrt(2, dtype=s.dtype)
    pencil = Pencil(converted, stop_gradient(leaves), _dilation(a), s, x, False)
    s, x = eigenpairs(pencil, leaves)
    if wanted is not True:  # the vectors of one side stay unknown
        s = with_pairs(y[1] if wanted else y, pencil, s, x)
        return (y[0], s, y[2]) if wanted else s
    x = x * np.sqrt(2, dtype=s.dtype)
    moved = x[: len(u)], adjoint(x[len(u) :])
    if not pencil.is_split:
        moved = with_value(u, moved[0]), with_value(vh, moved[1])
    return (moved[0], s, moved[1]) if pencil.is_kept else (y[0], s, y[2])


def of_any_phase(x: Any, arbitrary: Any) -> Any:
    """A copy of unit vectors, on whose phases the result may not depend where `arbitrary`."""
    return x.copy(order="K")


@pullback_rule(of_any_phase)
def _(x: Any, arbitrary: Any) -> Any:
    site = call_site()

    def back(dx: Any) -> Any:
        refuse_phase(phase_slopes(x, dx), dx, arbitrary, site)
        return (dx,)

    return of_any_phase(x, arbitrary), back


@nondifferentiable
def _factors(matrices: Any, w: Any, x: Any) -> Any:
    """Those of the Jacobian of `_miss`. With them the iteration in `implicit` needs one step."""
    if matrices is None:
        return None
    a, m = (sparse.csc_array(sparse.eye_array(len(x)) if m is None else m) for m in matrices)
    blocks = [[a - w * m, sparse.csc_array(-m @ x[:, None])], [x.conj()[None], None]]
    try:
        return sla.splu(sparse.block_array(blocks, format="csc", dtype=complex))
    except RuntimeError:
        cause = "an eigenvalue is repeated, so it has no derivative"
        raise NonFiniteError(cause, "Perturb the matrix, or use a dense routine.") from None


def _miss(a: Any, m: Any, known: Any, factors: Any, pair: Any) -> Any:
    a_x, m_x = _products(a, m, pair[:-1, None])
    miss = np.append(a_x - pair[-1] * m_x, np.vdot(known, pair[:-1] - known))
    return miss if factors is None else factors.solve(miss)


@composition_rule(sla.eigs, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(sla.eigs, args, kwargs)
    a, m = given["A"], given["M"]
    pairs = given["return_eigenvectors"] or _second_run(sla.eigs, given, return_eigenvectors=True)
    y = call_opaque(sla.eigs, **given)
    w, x = stop_gradient(y) if isinstance(y, tuple) else pairs
    if not isinstance(y, tuple):
        order = np.argmin(np.abs(stop_gradient(y)[:, None] - w), axis=1)
        is_alike = np.allclose(stop_gradient(y), w[order], 0, 1e-4 * np.abs(w).max())
        require_converged(is_alike, "a second run, for the vectors, found other values")
        w, x = stop_gradient(y), x[:, order]
    matrices, moved = _matrices(a, m), []
    for k in range(len(w)):
        miss = functools.partial(_miss, a, m, x[:, k], _factors(matrices, w[k], x[:, k]))
        moved.append(implicit(miss, functools.partial(np.append, x[:, k], w[k]))())
    found = np.stack(moved, axis=1)
    if not isinstance(y, tuple):
        return found[-1]
    if not np.allclose(np.linalg.norm(x, axis=0), 1):
        return found[-1], y[1]  # their scaling is unknown
    unit = found[:-1] / np.linalg.norm(found[:-1], axis=0)
    is_real = np.all(x.imag == 0, axis=0) & (
        np.result_type(a.dtype, getattr(m, "dtype", 0.0)).kind != "c"
    )
    return found[-1], of_any_phase(with_value(x, unit), ~is_real)
