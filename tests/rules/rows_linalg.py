"""Rows for `numpy.linalg`."""

import numpy as np
from adcompiler.rules.numpy.matrices import solve_by_shape
from numpy import linalg as la
from table import Row, given, normal, uniform


def regular(*shape):
    """Square matrices far from singular ones. Either triangle gives a positive definite matrix."""
    return normal(*shape, then=lambda a: 0.3 * a + 2 * np.eye(shape[-1]))


def spectral(*shape):
    """Matrices whose eigenvalues and singular values lie well apart."""
    return normal(
        *shape, then=lambda a: 0.2 * a + np.eye(*shape[-2:]) * np.arange(1, shape[-1] + 1)
    )


def both(call, *arguments, **options):
    return Row(call, *arguments, complex=True, **options)


def vector_norms(x):
    return np.stack([la.norm(x, ord, 1) for ord in (None, 0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)])


def matrix_norms(x):
    orders = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
    return np.stack([la.norm(x, ord, (2, 0), keepdims=True) for ord in orders])


def condition_numbers(x):
    return np.stack([la.cond(x, p) for p in (None, 2, -2, 1, -np.inf, "fro", "nuc")])


def square_part_of_full_svd(a):
    u, s, vh = la.svd(a)
    return u[:, :2], s, vh


def null_vector(a):
    return np.abs(la.svd(a).Vh[-1]) ** 2


def projectors(vectors):
    """What is left of columns without their phases."""
    return vectors[..., None, :, :] * vectors[..., :, None, :].conj()


def without_phases(decompose):
    def call(a):
        values, vectors = decompose(a)
        return values, projectors(vectors)

    return call


def terms_of_svd(a):
    u, s, vh = la.svd(a, False)
    return s, u[..., None] * vh[..., None, :, :]


def terms_of_qr(a):
    q, r = la.qr(a)
    return projectors(q), q[..., None] * r[..., None, :, :]


def leading_columns_of_complete_qr(a):
    q, r = la.qr(a, "complete")
    return q[:, :2], r


def wide_cholesky(x):
    """Large enough to be pulled back in panels, and with few arguments."""
    waves = np.sin(np.outer(np.arange(150), np.arange(150) ** 2))
    a = 30 * np.eye(150) + waves * x[0] + waves.T * x[1]
    return la.cholesky(a)[::7, ::5] + la.cholesky(a, upper=True)[::7, ::5]


ROWS = [
    both(la.inv, regular(3, 3)),
    both(la.inv, regular(2, 1, 2, 2)),
    Row(la.inv, (0, 0)),
    both(la.det, regular(3, 3)),
    both(la.det, (2, 2, 2)),
    Row(la.det, (0, 0)),
    Row(la.det, given([[[1, 2], [2, 4]], [[1, 2], [3, 4]], [[0, 0], [0, 0]]]), twice=False),
    Row(la.det, given([[1, 2, 3], [4, 5, 6], [7, 8, 9]])),
    Row(lambda a: la.det(a * (1 + 2j)), given([[1, 0, 2], [2, 0, 4], [-1, 3, 1]]), twice=False),
    both(la.slogdet, (2, 3, 3)),
    both(lambda a: la.slogdet(a).logabsdet, regular(2, 2)),
    both(la.solve, regular(3, 3), (3,)),
    both(la.solve, regular(2, 2, 2), (2,)),
    both(la.solve, regular(2, 1, 2, 2), (2, 2, 3)),
    Row(la.solve, regular(2, 2), (2, 0)),
    both(solve_by_shape, regular(3, 3), (3, 2)),
    Row(lambda x: la.solve([[x[0], 1.0], [0.5, 5 + x[1]]], [x[2], 1]), uniform(1, 2, 3)),
    both(la.cholesky, regular(3, 3)),
    both(lambda a: la.cholesky(a, upper=True), regular(2, 2, 2)),
    both(wide_cholesky, normal(2, then=lambda x: 0.3 * x)),
    Row(la.cholesky, (0, 0)),
    both(lambda a: la.tensorinv(a.reshape(4, 2, 2), 1), regular(4, 4)),
    both(lambda a, b: la.tensorsolve(a.reshape(2, 2, 4), b), regular(4, 4), (2, 2)),
    both(lambda a, b: la.tensorsolve(a.reshape(2, 2, 4), b, (1, 0)), regular(4, 4), (4,)),
    both(lambda a: np.stack([la.matrix_power(a, n) for n in (0, 1, 2, 5, -3)]), regular(2, 2, 2)),
    both(lambda a: la.matrix_power(a, 6), (2, 2)),
    both(lambda a, b, c: la.multi_dot([a, b, c]), (2, 3), (3, 2), (2, 2)),
    both(lambda a, b, c: la.multi_dot((a, b, b.T, c)), (2,), (2, 3), (2,)),
    both(lambda a, b: la.multi_dot([a, b]), (2, 3), (3,)),
    # Norms
    both(la.norm, (2, 2, 2), any_shape=True),
    both(lambda x: la.norm(x, 2), (3,)),
    both(lambda x: la.norm(x, 2), spectral(2, 3)),
    both(lambda x: la.norm(x, 1, keepdims=True), (2, 3)),
    both(lambda x: la.norm(x, axis=-1, keepdims=True), (2, 3)),
    both(vector_norms, (2, 3)),
    both(matrix_norms, (2, 2, 3)),
    both(la.vector_norm, (2, 3), any_shape=True),
    both(lambda x: la.vector_norm(x, axis=(0, 2), ord=3), (2, 2, 2)),
    both(lambda x: la.vector_norm(x, keepdims=True, ord=np.inf), (2, 3)),
    both(lambda x: la.matrix_norm(x) + la.matrix_norm(x, ord=2, keepdims=True), (2, 2, 3)),
    both(condition_numbers, spectral(2, 2, 2)),
    both(la.cond, spectral(3, 2)),
    # Eigenvalues. With complex input these also hold the phase that LAPACK gives each vector.
    both(la.eigh, spectral(3, 3), single=False),  # a solver in single precision has its own signs
    both(lambda a: la.eigh(a, "U"), spectral(2, 3, 3)),
    Row(la.eigh, (0, 0)),
    both(without_phases(la.eigh), spectral(3, 3)),
    both(without_phases(la.eig), spectral(3, 3)),
    both(la.eigvalsh, spectral(2, 2, 2)),
    both(lambda a: la.eigvalsh(a, UPLO="u"), spectral(3, 3)),
    both(la.eig, spectral(2, 3, 3), single=False),
    Row(la.eig, given([[1, -3, 0.2], [1, 0.5, 0.1], [0.3, 0.1, 4]])),
    both(la.eigvals, spectral(2, 2, 2)),
    Row(la.eigvals, given([[1, -3, 0.2], [1, 0.5, 0.1], [0.3, 0.1, 4]])),
    Row(la.eigvals, (0, 0)),
    # Singular values
    both(la.svd, spectral(2, 3, 3)),
    both(lambda a: la.svd(a, full_matrices=False), spectral(2, 3, 2)),
    both(lambda a: la.svd(a, False), spectral(2, 3)),
    both(lambda a: la.svd(a, False), spectral(2, 7)),
    both(lambda a: la.svd(a, False), spectral(7, 2)),
    Row(la.svd, spectral(3, 2)),
    both(terms_of_svd, spectral(3, 2)),
    both(null_vector, spectral(2, 3), twice=False),
    both(square_part_of_full_svd, spectral(4, 2)),
    both(lambda a: la.svd(a, compute_uv=False), spectral(2, 3)),
    both(lambda a: la.svd(a - 1.7 * np.eye(3), hermitian=True), spectral(3, 3), slack=3),
    both(lambda a: la.svd(a - 1.7 * np.eye(3), False, False, True), spectral(3, 3)),
    Row(lambda a: la.svd(a, False), (0, 2)),
    both(la.svdvals, spectral(2, 3, 2)),
    both(la.pinv, spectral(2, 3, 2)),
    both(la.pinv, spectral(2, 3)),
    both(lambda a: la.pinv(a, 0.5), spectral(4, 3)),
    both(lambda a: la.pinv(a, rtol=np.array([0.5, 0.01])), spectral(2, 3, 3)),
    both(lambda a: la.pinv(a, hermitian=True, rtol=None), spectral(3, 3)),
    both(lambda a: la.pinv(a, 0.5, True), spectral(3, 3)),
    both(lambda a, b: la.pinv(a @ b, 1e-4), spectral(3, 2), spectral(2, 4), twice=False),
    Row(la.pinv, given(np.eye(3, 2))),
    Row(la.pinv, (0, 2)),
    both(la.lstsq, spectral(4, 2), (4,)),
    both(la.lstsq, spectral(3, 2), (3, 2)),
    both(la.lstsq, spectral(2, 3), (2, 2)),
    both(lambda a, b: la.lstsq(a, b, rcond=0.5), spectral(4, 3), (4,)),
    Row(lambda a, b: la.lstsq(a, b)[0], given(np.eye(3, 2)), (3,), twice=False),
    # QR
    both(la.qr, spectral(2, 3, 2)),
    both(la.qr, spectral(2, 4)),
    both(lambda a: la.qr(a, mode="r"), spectral(3, 2)),
    both(leading_columns_of_complete_qr, spectral(4, 2)),
    both(terms_of_qr, spectral(2, 3)),
    Row(la.qr, (0, 2)),
    # The array API's names
    both(la.matmul, (2, 3), (3,)),
    both(la.outer, (2,), (3,)),
    both(lambda x: la.trace(x, offset=1), (2, 2, 3)),
    both(lambda x: la.diagonal(x, offset=-1), (2, 3, 2)),
    both(la.matrix_transpose, (2, 2, 3)),
    both(lambda a, b: la.cross(a, b, axis=0), (3, 2), (3, 1)),
    both(lambda a, b: la.tensordot(a, b, axes=1), (2, 3), (3, 2)),
    both(lambda a, b: la.vecdot(a, b, axis=0), (3, 2), (3, 1)),
    Row(lambda a: a * la.matrix_rank(a), (2, 3)),
]
