"""Rows for `scipy.linalg`."""

import numpy as np
import scipy.linalg as la
from adcompiler.rules.scipy.systems import _by_scipy
from rows_linalg import both, regular, spectral
from scipy.sparse.linalg import spsolve
from table import Row, given

STRUCTURES = ("gen", "diagonal", "upper triangular", "lower triangular", "sym", "her", "pos")


def structured_systems(a, b):
    forms = [(kind, lower) for kind in (*STRUCTURES, "tridiagonal", "banded") for lower in (0, 1)]
    return np.stack([la.solve(a, b, bool(lower), assume_a=kind) for kind, lower in forms])


def transposed_systems(a, b):
    kinds = (None, *STRUCTURES, "tridiagonal")
    return np.stack([la.solve(a, b, assume_a=kind, transposed=True) for kind in kinds])


def structured_inverses(a):
    forms = [(kind, lower) for kind in STRUCTURES for lower in (False, True)]
    return np.stack([la.inv(a, assume_a=kind, lower=lower) for kind, lower in forms])


def wide_system(x):
    """Large enough for SciPy's own products, and with few arguments."""
    waves = np.sin(np.outer(np.arange(200), np.arange(200) ** 2))
    factor = la.cho_factor(40 * np.eye(200) + waves * x[0] + waves.T * x[1], lower=True)
    return la.cho_solve(factor, waves[:, :8])[::23, ::3]


def triangular_systems(a, b):
    forms = [(0, True, False), ("T", False, False), ("C", True, True), (2, False, False), (1, 1, 1)]
    return np.stack([la.solve_triangular(a, b, *form) for form in forms])


def factored_systems(a, b):
    factors = la.lu_factor(a)
    return np.stack([la.lu_solve(factors, b, trans) for trans in (0, 1, 2)])


def signed(w, v):
    """SciPy's default driver flips the signs of its vectors at the least perturbation."""
    return w, v * np.sign(v[0].real)


def generalised(kind, lower):
    return both(
        lambda a, b: la.eigh(a, b, type=kind, lower=lower), spectral(3, 3), regular(3, 3), slack=3
    )


def stacked(call, *arguments):
    return both(call, *arguments, since="scipy 1.16")


ROWS = [
    both(la.cholesky, regular(3, 3)),
    stacked(lambda a: la.cholesky(a, True, overwrite_a=True), regular(2, 2, 2)),
    Row(wide_system, (2,), covers=[_by_scipy]),
    both(lambda a: la.cho_factor(a, lower=True)[0], regular(3, 3)),
    both(lambda a, b: la.cho_solve(la.cho_factor(a), b), regular(3, 3), (3,)),
    stacked(lambda c, b: la.cho_solve((c, True), b), regular(2, 2, 2), (2, 3)),
    both(la.det, (2, 3, 3)),
    Row(la.det, given([[1, 2, 3], [4, 5, 6], [7, 8, 9]])),
    both(la.inv, regular(2, 2)),
    stacked(la.inv, regular(2, 2, 2)),
    both(structured_inverses, regular(3, 3), since="scipy 1.17"),
    both(la.solve, regular(3, 3), (3,)),
    stacked(la.solve, regular(2, 2, 2), (1, 2, 3)),
    both(la.solve, regular(1, 1), (3,)),
    Row(la.solve, given(2 * np.eye(3)), (3,)),
    Row(la.solve, (0, 0), (0,)),
    both(lambda a, b: la.solve(a, b, True, assume_a="pos"), regular(3, 3), (3,)),
    both(structured_systems, regular(3, 3), (3,), since="scipy 1.15"),
    Row(lambda a, b: la.solve(a, b, transposed=True), regular(3, 3), (3,)),
    Row(transposed_systems, regular(3, 3), (3, 2), since="scipy 1.15"),
    both(triangular_systems, regular(3, 3), (3,)),
    stacked(la.solve_triangular, regular(2, 2, 2), (2, 3)),
    both(lambda a: la.lu_factor(a[::-1])[0], regular(3, 3)),
    both(lambda a: la.lu_factor(a)[0], (2, 3)),
    both(lambda a: la.lu_factor(a)[0], (4, 2)),
    both(lambda a: la.lu_factor(a)[0], (2, 4, 2)),
    both(lambda a, b: factored_systems(a[[1, 2, 0]], b), regular(3, 3), (3,), covers=[la.lu_solve]),
    stacked(factored_systems, regular(2, 2, 2), (2, 3)),
    both(lambda ab, b: la.solve_banded((1, 1), 0.3 * ab + [[0], [2], [0]], b), (3, 4), (4,)),
    stacked(
        lambda ab, b: la.solve_banded((2, 0), 0.3 * ab + [[2], [0], [0]], b), (2, 3, 4), (4, 2)
    ),
    both(lambda ab, b: la.solve_banded((0, 3), 0.3 * ab + [[0], [0], [0], [2]], b), (4, 2), (2,)),
    both(la.expm, (3, 3)),
    both(la.expm, (2, 2, 2)),
    Row(la.expm, given(np.zeros((2, 2)))),
    Row(la.expm, (0, 0)),
    both(la.sqrtm, regular(3, 3)),
    stacked(la.sqrtm, regular(2, 3, 3)),
    Row(la.sqrtm, given(np.eye(2))),
    Row(la.sqrtm, given([[-2, 0.3], [0.1, 1]])),
    both(
        lambda a, b, q: la.solve_sylvester(a + 0 * q[0, 0], b, q),
        regular(2, 2),
        regular(3, 3),
        (2, 3),
    ),
    Row(la.solve_sylvester, regular(2, 2, 2), regular(2, 2), (2, 2), since="scipy 1.16"),
    both(lambda a, q: la.solve_continuous_lyapunov(a + 0 * q, q), regular(3, 3), (3, 3)),
    Row(la.solve_continuous_lyapunov, regular(2, 2, 2), (2, 2), since="scipy 1.16"),
    both(la.solve_discrete_lyapunov, regular(2, 2), (2, 2)),
    stacked(la.solve_discrete_lyapunov, regular(2, 2, 2), (2, 2)),
    Row(lambda a, q: la.solve_discrete_lyapunov(a, q, "bilinear"), regular(2, 2), (2, 2)),
    both(la.block_diag, (2, 3), (2,), ()),
    stacked(la.block_diag, (2, 1, 2), (2, 2)),
    both(la.toeplitz, (3,)),
    both(la.toeplitz, (2, 3), (2,)),
    both(la.norm, (3,)),
    both(lambda a: la.norm(a, 1) + la.norm(a, np.inf, 1, True), (2, 3)),
    both(la.svd, spectral(3, 3)),
    stacked(lambda a: la.svd(a, False, lapack_driver="gesvd"), spectral(2, 2, 3)),
    both(lambda a: la.svd(a, compute_uv=False) * la.svdvals(a), spectral(3, 2)),
    both(lambda a: la.qr(a, mode="economic"), spectral(3, 2)),
    both(lambda a: la.qr(a, pivoting=True), spectral(3, 3)),
    both(lambda a: signed(*la.eigh(a)), spectral(3, 3)),
    stacked(lambda a: la.eigh(a, lower=False, driver="evd"), spectral(2, 3, 3)),
    both(lambda a: signed(*la.eigh(a, subset_by_index=[1, 2])), spectral(4, 4)),
    both(lambda a: la.eigh(a, subset_by_value=[1.5, 9], eigvals_only=True), spectral(3, 3)),
    both(
        lambda a, b: la.eigh(a, b, subset_by_index=[0, 0]),
        spectral(3, 3),
        regular(3, 3),
        single=False,
    ),
    both(la.eigvalsh, spectral(2, 2), regular(2, 2)),
    stacked(la.eigvalsh, spectral(2, 2, 2), regular(2, 2)),
    generalised(1, True),
    generalised(1, False),
    generalised(2, False),
    generalised(3, True),
    Row(lambda a: a * la.bandwidth(a)[0] * (1 + la.issymmetric(a) + la.ishermitian(a)), (2, 2)),
    both(spsolve, regular(3, 3), (3, 1)),
]
