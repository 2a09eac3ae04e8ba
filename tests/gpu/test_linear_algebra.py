"""Linear algebra on the device, at the points and under the conventions that rows cannot show."""

import numpy as np
import pytest
from library import IS_REAL, counting, cupy

import adcompiler as ad

RNG = np.random.default_rng(0)
A = RNG.normal(size=(3, 3)) * 0.3 + np.diag([2.0, 3.0, 5.0])
Z = A + 0.3j * RNG.normal(size=(3, 3))
ROTATION = np.linalg.qr(RNG.normal(size=(3, 3)))[0]
REPEATED = ROTATION @ np.diag([1.0, 1.0, 2.5]) @ ROTATION.T
SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])


def gradient(f, a):
    found = ad.grad(f)(cupy.asarray(a))
    assert type(found) is cupy.ndarray
    assert found.dtype == a.dtype
    return found.get()


def slope(f, a, direction):
    return ad.jvp(f, (cupy.asarray(a),), (cupy.asarray(direction),))[1].get()


def central_difference(f, a, direction):
    ahead, behind = (f(cupy.asarray(a + step * direction)).get() for step in (1e-6, -1e-6))
    return (ahead - behind) / 2e-6


def assert_right(f, a):
    """In both modes, along one direction that has a part in every entry."""
    direction = np.random.default_rng(1).normal(size=(*a.shape, 2)) @ [1, 1j]
    direction = direction if np.iscomplexobj(a) else direction.real.copy()
    expected = central_difference(f, a, direction)
    np.testing.assert_allclose(np.vdot(gradient(f, a), direction).real, expected, 1e-6, 1e-7)
    np.testing.assert_allclose(slope(f, a, direction), expected, 1e-6, 1e-7)
    return direction


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("gap", [0, 1e-15, 1e-7, 1e-4])
def test_determinant_near_a_singular_matrix(dtype, gap):
    a = np.stack([A[0], A[1], 0.3 * A[0] - 0.7 * A[1] + gap * A[2]]).astype(dtype)
    cofactors, bound = np.cross(a[[1, 2, 0]], a[[2, 0, 1]]), 200 * np.finfo(dtype).eps
    np.testing.assert_allclose(gradient(np.linalg.det, a), cofactors, atol=bound)
    found = gradient(lambda a: np.linalg.det(a).sum(), np.stack([a, a]))
    np.testing.assert_allclose(found, [cofactors] * 2, atol=bound)


def test_a_failed_cholesky_factor_has_no_gradient():
    indefinite = np.array([[1.0, 2.0], [2.0, 0.5]])
    found = gradient(lambda a: np.trace(np.linalg.cholesky(a)), indefinite)
    assert np.isnan(found[np.tril_indices(2)]).all()


def test_log_determinant_of_a_singular_matrix():
    assert not np.isfinite(gradient(lambda a: np.linalg.slogdet(a)[1], SINGULAR)).any()


@pytest.mark.skipif(not IS_REAL, reason="the stand-in spoils a whole stack")
def test_a_singular_matrix_leaves_its_neighbours_alone():
    stack = np.stack([SINGULAR, A[:2, :2]])
    found = gradient(lambda a: np.linalg.slogdet(a)[1][1], stack)
    np.testing.assert_allclose(found, [np.zeros((2, 2)), np.linalg.inv(stack[1]).T])
    assert not np.isfinite(gradient(lambda a: np.linalg.slogdet(a)[1].sum(), stack)[0]).any()


@pytest.mark.parametrize(
    "f",
    [
        np.linalg.inv,
        np.linalg.det,
        lambda a: np.linalg.norm(a, axis=(1, 2)),
        lambda a: np.linalg.solve(a, cupy.ones(3)),
        lambda a: np.linalg.slogdet(a)[1],
        lambda a: np.linalg.matrix_power(a, 3),
        lambda a: a @ a,
        lambda a: np.einsum("nij,nkj->nik", a, a),
    ],
)
def test_unused_nan_does_no_harm_and_used_nan_stays(f):
    stack = np.stack([A, A * np.nan])
    alone = gradient(lambda a: f(a).sum(), A[None])[0]
    np.testing.assert_allclose(gradient(lambda a: f(a)[0].sum(), stack), [alone, np.zeros((3, 3))])
    assert np.isnan(gradient(lambda a: f(a).sum(), stack)[1]).all()


@pytest.mark.parametrize(
    "f",
    [
        lambda x, b: (b @ x)[0],
        lambda x, b: np.tensordot(x, b, (0, 1))[0],
        lambda x, b: np.einsum("ij,j", b, x)[0],
        lambda x, b: np.outer(x, b)[[0, 1], [0, 1]].sum(),
        lambda x, b: np.convolve(b.ravel(), x[::-1], "valid")[0],
    ],
)
def test_zero_cancels_infinity(f):
    b = cupy.asarray([[2.0, 3.0], [5.0, np.inf]])
    np.testing.assert_array_equal(gradient(lambda x: f(x, b), np.ones(2)), [2, 3])


@pytest.mark.parametrize("a", [A, Z, np.stack([A, A.T]), np.stack([Z, Z.T])])
@pytest.mark.parametrize(
    ("f", "unread"),
    [
        (np.linalg.cholesky, np.triu),
        (np.linalg.eigvalsh, np.triu),
        (lambda a: np.linalg.eigh(a, "U")[1], np.tril),
    ],
)
def test_one_triangle_is_read(f, unread, a):
    def loss(a):
        return np.sum(np.sin(np.abs(f(a)) ** 2))

    assert_right(loss, a)
    assert not unread(gradient(loss, a) * (1 - np.eye(3))).any()


def test_cholesky_by_panels():
    waves = np.sin(np.outer(np.arange(70), np.arange(70) ** 2))
    assert_right(lambda a: np.sum(np.sin(np.linalg.cholesky(a))), 30 * np.eye(70) + waves)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.linalg.eigh(a)[1][2, 0],
        lambda a: np.linalg.eigvalsh(a)[0],
        lambda a: np.linalg.svd(a)[0][0, 2],
        lambda a: np.linalg.svd(a, compute_uv=False)[2],
        lambda a: np.sum(np.abs(np.linalg.eig(a)[1])),
    ],
)
def test_repeated_values_are_refused_at_the_line(f, dtype):
    with pytest.raises(ad.NonFiniteError, match="repeated") as caught:
        gradient(f, REPEATED.astype(dtype))
    assert (caught.value.filename, caught.value.lineno) == (__file__, f.__code__.co_firstlineno)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.sum(np.log(np.linalg.eigvalsh(a))),
        lambda a: np.linalg.eigh(a)[1][0, 2] ** 2,
        lambda a: np.sum(np.linalg.svd(a)[1] ** 3),
        lambda a: np.sum(np.sin(np.linalg.pinv(a, 0.5))),
    ],
)
def test_what_repeated_values_leave_defined(f):
    assert_right(f, REPEATED)


def test_dependent_columns():
    a = A @ np.array([[1.0, 2, 0], [0, 0, 0], [0, 0, 1]])
    with pytest.raises(ad.NonFiniteError, match="dependent"):
        gradient(lambda a: np.linalg.qr(a)[0][0, 1], a)
    assert_right(lambda a: np.sum(np.linalg.qr(a)[1][0] ** 2), a)


VECTORS = [
    lambda a: np.linalg.eigh(a)[1],
    lambda a: np.linalg.eig(a)[1],
    lambda a: np.linalg.svd(a)[0],
    lambda a: np.linalg.svd(a)[2],
    lambda a: np.linalg.qr(a)[0],
    lambda a: np.linalg.qr(a, "r"),
]


@pytest.mark.parametrize("vectors", VECTORS)
def test_a_phase_is_refused_and_a_size_is_right(vectors):
    def phase(a):
        return np.sum(vectors(a).real + vectors(a).imag)

    with pytest.raises(ad.NonFiniteError, match="phase"):
        gradient(phase, Z)
    with pytest.raises(ad.NonFiniteError, match="phase"):
        slope(phase, Z, Z.T)
    assert_right(lambda a: np.sum(np.abs(vectors(a)) ** 4), Z)


def test_a_real_eigenvector_has_no_phase():
    assert_right(lambda a: np.sum((np.linalg.eig(a)[1] * (1 + 2j)).real), A)


@pytest.mark.parametrize(
    ("f", "waits"),
    [
        (np.linalg.det, 0),
        (lambda a: np.linalg.pinv(a[:2]), 0),
        (lambda a: np.linalg.norm(a, "nuc"), 0),
        (np.linalg.eigvalsh, 1),
        (lambda a: np.linalg.lstsq(a, a[0])[0], 1),
        *zip(VECTORS, [1, 2, 1, 1, 1, 1], strict=True),  # a real matrix's `eig` has phases too
    ],
)
def test_waits_for_a_regular_real_matrix(f, waits):
    def loss(a):
        return np.sum(np.abs(f(a)))

    a, differentiated = cupy.asarray(A), ad.grad(loss)
    differentiated(a)
    with counting() as plain:
        loss(a)
    with counting() as ours:
        differentiated(a)
    if plain.syncs is None:
        pytest.skip("this library does not count")
    assert (ours.syncs, ours.uploads) == (plain.syncs + waits, plain.uploads)


@pytest.mark.skipif(not IS_REAL, reason="the stand-in does not imitate this")
@pytest.mark.parametrize(("s", "axes"), [((3, 4), (1, 0)), ((2, -1), (0, 1)), ((-1, 4), (1, 0))])
def test_lengths_that_cupy_reads_in_its_own_way(s, axes):
    assert_right(lambda x: np.sum(np.sin(np.fft.rfftn(x, s, axes)).real), RNG.random((3, 4)) / 4)


def test_einsum_uploads_a_host_operand_once():
    def loss(x):
        return np.einsum("ij,j->", A, x)

    x, differentiated = cupy.ones(3), ad.grad(loss)
    differentiated(x)
    with counting() as counts:
        found = differentiated(x)
    np.testing.assert_allclose(found.get(), A.sum(0))
    assert counts.uploads in (1, None)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: cupy.multiply.outer(x, A[0]),
        lambda x: cupy.cross(A[0], x),
        lambda x: cupy.kron(2.0, x),
    ],
)
def test_an_operand_that_cupy_takes_from_the_host(f):
    assert_right(lambda x: np.sum(np.sin(f(x))), A[1])
