"""Sparse and flat Jacobians and Hessians: their values, and patterns that are never stale."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from allocation import warm_peak

import adcompiler as ad
from adcompiler.api import jacobians
from adcompiler.matrices import elimination, planners, plans

both = pytest.mark.parametrize("backend", ["numpy", "native"])
X = np.random.default_rng(0).uniform(0.5, 1.5, 12)


@pytest.fixture
def made(monkeypatch):
    """The plans that typed code makes. The general path is an error."""
    found = []
    monkeypatch.setattr(planners, "Plan", lambda *a: found.append(plans.Plan(*a)) or found[-1])
    monkeypatch.setattr(jacobians, "on_general_path", None)
    return found


def differences(f, x, *rest):
    steps = 1e-6 * np.eye(len(x))
    return np.stack([(f(x + h, *rest) - f(x - h, *rest)) / 2e-6 for h in steps], -1)


def chain(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = np.sin(x[i]) * x[i - 1] + 2 * x[i]
    y[0] = np.sum(x**2)
    return y


def energy(x):
    return np.sum(chain(x)[1:] ** 2 * x[0])


@both
def test_values_and_patterns(backend):
    wanted = differences(chain, X)
    y, matrix = ad.value_and_jacobian(chain, sparse=True, backend=backend)(X)
    assert type(matrix) is scipy.sparse.csr_array and matrix.nnz == np.count_nonzero(wanted)
    np.testing.assert_allclose(y, chain(X), 1e-14)
    np.testing.assert_allclose(matrix.toarray(), wanted, atol=1e-8)
    wanted = differences(ad.grad(energy, backend="numpy"), X)
    curvature = ad.hessian(energy, sparse=True, backend=backend)(X)
    np.testing.assert_allclose(curvature.toarray(), wanted, atol=1e-7)
    pattern = ad.sparsity(energy, X, order=2, backend=backend)
    assert pattern.dtype == bool and np.array_equal(pattern.toarray(), wanted != 0)


def heat(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) * np.tanh(u[1:-1])
    return np.concatenate([u * u[0], [np.sum(u**2)]])


@pytest.mark.parametrize("way", ["rows", "both ends", "lanes"])
@pytest.mark.parametrize("sparse", [False, True])
def test_each_way_through_the_graph(way, sparse, made, monkeypatch):
    monkeypatch.setattr(elimination, "_SHALLOW", 0 if way == "both ends" else 100)
    monkeypatch.setattr(plans, "_MOST_STEPS", -100 if way == "lanes" else 100)
    u = np.random.default_rng(1).normal(size=70 + len(way))
    found = ad.jacobian(heat, flat=True, sparse=sparse, backend="native")(u, 2)
    np.testing.assert_allclose(found @ np.eye(len(u)), differences(heat, u, 2), atol=1e-6)
    assert len(made[0].sweeps) == (way == "lanes") * (1 + sparse)


def gathered(x, index, shift):
    y = x[index] * x[(index + shift) % len(x)]
    if x[0] > 1:
        y[0] = x[5]
    y[1] += x[int(x[1] * 5)]
    return y


@both
def test_a_pattern_is_found_again(backend):
    jacobian, x, index = ad.jacobian(gathered, sparse=True, backend=backend), X.copy(), np.arange(6)

    def check(shift):
        found, wanted = jacobian(x, index, shift), differences(gathered, x, index, shift)
        np.testing.assert_allclose(found.toarray(), wanted, atol=1e-8)
        assert found.nnz == np.count_nonzero(wanted)

    check(1)
    index[2] = 9
    check(1)
    check(3)
    x[0] = 2 - x[0]
    check(3)
    x[1] += 0.4
    check(3)
    index[3] = 12
    with pytest.raises(IndexError):
        jacobian(x, index, 3)


def choices(x, weights):
    return np.where(x > 1, np.roll(x, 1), 0) * weights + np.maximum(x, x[::-1]) + x[:3].max()


@both
def test_a_pattern_covers_both_sides_and_zeros(backend):
    jacobian = ad.jacobian(choices, sparse=True, backend=backend)
    first = jacobian(X, X)
    for x in (2 - X, np.zeros(12), np.ones(12)):
        other = jacobian(x, np.zeros(12))
        assert np.array_equal(other.indices, first.indices)
        assert np.array_equal(other.toarray(), ad.jacobian(choices, backend="numpy")(x, 0 * X))


def test_other_floats_and_idle_integers_keep_the_plan(made):
    def f(x, count):
        return np.array([max(x[i], 0.9) * x[i + 1] ** count for i in range(len(x) - 1)])

    jacobian = ad.jacobian(f, sparse=True, backend="native")
    for count, x in enumerate([X, 2 - X, X + 1]):
        wanted = differences(f, x, count)
        np.testing.assert_allclose(jacobian(x, count).toarray(), wanted, atol=1e-8)
    assert len(made) == 1


def test_each_matrix_is_new():
    jacobian = ad.jacobian(chain, sparse=True, backend="native")
    first, wanted = jacobian(X), jacobian(X).toarray()
    first.data[:3] = 0
    first.eliminate_zeros()
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(pickle.loads(pickle.dumps(jacobian)), [X] * 20):
            assert np.array_equal(found.toarray(), wanted)


@both
def test_zero_cancels_infinity(backend):
    def f(x):
        roots = np.sqrt(x - 1).copy()
        return np.where(x > 1, roots[::-1][::-1], 0) * 2

    with np.errstate(invalid="ignore"):
        found = ad.jacobian(f, sparse=True, backend=backend)(X)
    np.testing.assert_allclose(found.diagonal(), np.where(X > 1, abs(X - 1) ** -0.5, 0))


@both
def test_a_slope_that_a_short_cut_hides_is_in_the_pattern(backend):
    def f(x):
        y = 2 * x
        if x[0] != 0:
            y[1] += x[0] * x[2]
        return y

    found = ad.jacobian(f, sparse=True, backend=backend)(np.array([0.0, 1.0, 3.0]))
    np.testing.assert_allclose(found.toarray(), [[2, 0, 0], [3, 2, 0], [0, 0, 2]], atol=1e-6)


def structured(p, scale, count):
    p["v"][0] *= 2
    return {"a": [p["v"] * scale, 3, 1.5], "b": [p["s"] * x for x in p["v"][:count]]}, "note"


@both
@pytest.mark.parametrize("form", [{"flat": True}, {"sparse": True}])
def test_structures_are_in_the_order_of_flatten(backend, form):
    p = {"s": 2.0, "v": np.array([1.0, 3.0], np.float32)}
    jacobian = ad.value_and_jacobian(structured, (1, 0), has_aux=True, backend=backend, **form)
    (y, aux), found = jacobian(p, 5.0, 2)
    assert aux == "note" and p["v"].tolist() == [2, 3]
    assert ad.flatten(y)[0].tolist() == [10, 15, 1.5, 4, 6]
    wanted = [[2, 0, 10, 0], [3, 0, 0, 5], [0, 0, 0, 0], [0, 2, 4, 0], [0, 3, 0, 2]]
    assert (found @ np.eye(4)).tolist() == wanted


@pytest.mark.parametrize("form", [{"flat": True}, {"sparse": True}])
def test_a_complex_result_has_two_rows(form):
    found = ad.jacobian(lambda x: x * (2 + 3j), **form)(np.ones(2, np.float32))
    assert found.dtype == np.float32
    assert (found @ np.eye(2)).tolist() == [[2, 0], [3, 0], [0, 2], [0, 3]]


@pytest.mark.parametrize("form", [{"flat": True}, {"sparse": True}])
def test_a_matrix_is_differentiated_again(form):
    def f(x):
        return np.sum((ad.jacobian(chain, **form)(x) @ X[:4]) ** 2)

    np.testing.assert_allclose(ad.grad(f)(X[:4]), differences(f, X[:4]), 1e-6)


def cubes(x):
    return np.frombuffer((x**3).tobytes()).copy()


@ad.pullback_rule(cubes)
def _(x):
    return cubes(x), lambda dy: (np.frombuffer((3 * x**2 * dy).tobytes()),)


@both
def test_a_users_rule_is_dense_and_its_neighbours_are_not(backend, capsys):
    def f(x):
        print("once")
        return np.concatenate([cubes(x[:3]), chain(x)[1:]])

    found = ad.jacobian(f, sparse=True, backend=backend)(X)
    assert capsys.readouterr().out == "once\n" and found.nnz == 9 + 22
    np.testing.assert_allclose(found.toarray(), differences(f, X), atol=1e-8)


def test_a_dense_row_and_column_cost_their_entries():
    def arrow(x):
        return np.concatenate([[np.cumsum(x**2)[-1]], x[1:] * x[0]])

    jacobian, sizes = ad.jacobian(arrow, sparse=True, backend="native"), iter(range(10_000, 10_009))
    assert warm_peak(lambda: jacobian(np.linspace(1, 2, next(sizes)))) < 20e6


def test_too_many_entries_are_refused():
    with pytest.raises(MemoryError, match="10000 by 10000 matrix has about"):
        ad.jacobian(lambda x: x / np.sum(x), sparse=True, memory=1e8)(np.linspace(1, 2, 10_000))


def test_misuse(monkeypatch):
    with pytest.raises(TypeError, match="real arguments"):
        ad.jacobian(chain, sparse=True)(X * 1j)
    with pytest.raises(ValueError, match="name each argument once"):
        ad.jacobian(chain, (0, 0), flat=True)(X)
    with pytest.raises(TypeError, match="real scalar"):
        ad.hessian(chain, sparse=True, backend="native")(X)
    with pytest.raises(ValueError, match="order is 3"):
        ad.sparsity(chain, X, order=3)
    with pytest.raises(TypeError, match="sparse is True or False"):
        ad.jacobian(chain, sparse=np.eye(2))
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    with pytest.raises(ImportError, match="pip install scipy"):
        ad.jacobian(chain, sparse=True)


class Counted:
    calls = 0

    def residual(self, x, rng):
        self.calls += 1
        print("once")
        return chain(x) * rng.uniform(1, 2) + (np.maximum(x, 1) - np.minimum(x, 1))


@pytest.mark.parametrize("x", [X, np.ones(12)], ids=["typed", "at a tie"])
def test_effects_happen_once(x, capsys):
    model, rng = Counted(), np.random.default_rng(0)
    found = ad.jacobian(model.residual, sparse=True, backend="native")(x, rng)
    first, second = np.random.default_rng(0).uniform(1, 2, 2)
    assert (model.calls, capsys.readouterr().out, rng.uniform(1, 2)) == (1, "once\n", second)
    wanted = differences(chain, x) * first + np.diag(np.sign(x - 1))
    np.testing.assert_allclose(found.toarray(), wanted, atol=1e-8)


def test_complex_numbers_on_the_way(made):
    def power(x):
        voltage = x[:6] * np.exp(1j * x[6:])
        current = (1 - 2j) * (voltage - np.roll(voltage, 1))
        current[0] = x[0]
        return np.concatenate([(voltage * np.conj(current)).imag, abs(current / voltage)])

    def loss(x):
        return np.sum(power(x) ** 2)

    found = ad.jacobian(power, sparse=True, backend="native")(X)
    np.testing.assert_allclose(found.toarray(), differences(power, X), atol=1e-7)
    found = ad.hessian(loss, sparse=True, backend="native")(X)
    wanted = differences(ad.grad(loss, backend="numpy"), X)
    np.testing.assert_allclose(found.toarray(), wanted, atol=1e-6)


MATRIX = np.random.default_rng(2).normal(size=(20, 20)) + 8 * np.eye(20)


def stiffened(x):
    return MATRIX + np.diag(np.tile(x[:10], 2)) - np.diag(np.repeat(x[10:], 9), -2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.linalg.solve(stiffened(x), np.pad(x, 4)),
        lambda x: scipy.linalg.solve(stiffened(x), MATRIX[:, :2] * x[0]).sum(axis=1),
        lambda x: np.linalg.solve(x.reshape(3, 2, 2) + np.eye(2), x[:6].reshape(3, 2, 1)).ravel(),
        lambda x: np.convolve(np.tile(x, 2), x[:11] ** 2, "same"),
        lambda x: np.correlate(x**2, MATRIX[0, :10]),
    ],
)
def test_a_call_that_kernels_leave_to_the_library_is_traced(f, made):
    def loss(x):
        return np.sum(np.sin(f(x)))

    y, found = ad.value_and_jacobian(f, backend="native")(X)
    np.testing.assert_allclose(y, f(X), 1e-13)
    np.testing.assert_allclose(found, differences(f, X), atol=1e-7)
    wanted = differences(ad.grad(loss, backend="numpy"), X)
    np.testing.assert_allclose(ad.hessian(loss, backend="native")(X), wanted, 1e-6, 1e-6)


def test_a_singular_system_raises():
    with pytest.raises(np.linalg.LinAlgError):
        ad.jacobian(lambda x: np.linalg.solve(np.outer(x, x * 0), x), backend="native")(X)


def scaled(p, t, gain):
    return {"y": p["a"] * np.abs(t - p["b"][0]) if p["a"] != 0 else 0 * t}, gain * p["b"][1]


@pytest.mark.parametrize("form", [{}, {"flat": True}])
def test_later_calls_take_a_short_cut_to_the_same(form, monkeypatch):
    ours, plain = (
        ad.value_and_jacobian(scaled, (2, 0), has_aux=True, backend=backend, **form)
        for backend in ("native", "numpy")
    )

    def check(a, t, gain=2.0):
        args = {"a": a, "b": np.array([0.3, a])}, t, gain
        wanted = plain(*args)
        with monkeypatch.context() as patch:
            if a > 3:
                patch.setattr(jacobians, "Arguments", None)
            found = ours(*args)
        assert repr(ad.tree_map(np.shape, found)) == repr(ad.tree_map(np.shape, wanted))
        np.testing.assert_allclose(ad.flatten(found)[0], ad.flatten(wanted)[0], 1e-6)

    for a in (1.0, 2.0, 4.0, 0.0, 5.0):
        check(a, X)
    check(6.0, X[:7])
    check(1.0, X.astype(np.float32), np.float32(2))
