"""`jacobian`, `hessian`, `hvp` and `elementwise_grad`."""

import pickle

import numpy as np
import pytest
import scipy.optimize

import adcompiler as ad

X, V = np.array([0.6, 1.7, 0.9]), np.array([0.3, -0.8, 0.5])
each_mode = pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])


def rosenbrock(x, scale=100.0):
    return np.sum(scale * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@each_mode
def test_blocks_have_the_structure_of_the_result_and_then_of_the_arguments(mode):
    calls = []

    def f(p, s):
        calls.append(1)
        return {"outer": np.outer(p["w"], [1, s]), "count": 2, "total": [np.sum(p["w"]) * s]}

    found = ad.jacobian(f, (0, 1), mode=mode)({"w": X, "name": "a"}, 2.0)
    np.testing.assert_allclose(found["outer"][0]["w"], np.eye(3)[:, None] * [[1], [2]])
    np.testing.assert_allclose(found["outer"][1], np.outer(X, [0, 1]))
    np.testing.assert_allclose(found["total"][0][0]["w"], [2, 2, 2])
    assert found["total"][0][1] == pytest.approx(X.sum()) and type(found["total"][0][1]) is float
    assert (found["count"], found["outer"][0]["name"], calls) == (None, None, [1])


@each_mode
def test_precision_complex_results_and_empty_arrays(mode):
    found = ad.jacobian(lambda x: np.exp(1j * x), mode=mode)(X.astype(np.float32))
    np.testing.assert_allclose(found, np.diag(1j * np.exp(1j * X)), 1e-6)
    assert found.dtype == np.complex64
    assert ad.jacobian(lambda x: x[:0], mode=mode)(X).shape == (0, 3)
    assert ad.jacobian(lambda x: X + np.sum(x), mode=mode)(X[:0]).shape == (3, 0)
    assert ad.jacobian(lambda x: x * x, mode=mode)(3) == 6


def test_value_and_aux():
    def f(x):
        return x**2, "aux"

    (y, aux), found = ad.value_and_jacobian(f, has_aux=True)(X)
    np.testing.assert_allclose([y, np.diag(found)], [X**2, 2 * X])
    assert aux == ad.jacobian(f, has_aux=True)(X)[1] == "aux"
    found, aux = ad.hessian(lambda x: (x**3, "aux"), has_aux=True)(2.0)
    assert (found, aux) == (12, "aux")


def test_hessian_gives_every_block():
    (xx, xs), (sx, ss) = ad.hessian(lambda x, s: np.sum(x**2) * s**3, (0, 1))(X, 2.0)
    np.testing.assert_allclose(xx, 16 * np.eye(3))
    np.testing.assert_allclose([xs, sx], [24 * X, 24 * X])
    assert ss == pytest.approx(12 * X @ X)
    np.testing.assert_array_equal(ad.hessian(np.sum)(X), np.zeros((3, 3)))


def test_hessian_and_its_products_serve_scipy():
    np.testing.assert_allclose(ad.hessian(rosenbrock)(X), scipy.optimize.rosen_hess(X))
    fit = scipy.optimize.minimize(
        rosenbrock, X, (10.0,), "trust-ncg", ad.grad(rosenbrock), hessp=ad.hvp(rosenbrock)
    )
    np.testing.assert_allclose(fit.x, 1, 1e-3)


def test_product_on_a_structure_and_on_complex_numbers():
    found = ad.hvp(lambda p: p[0] ** 2 * np.sum(p[1] ** 2))((2.0, X, "a"), (1.0, None, None))
    assert (found[0], found[2]) == (pytest.approx(2 * X @ X), None)
    np.testing.assert_allclose(found[1], 8 * X)
    assert ad.hvp(lambda z: z.real**2 * z.imag)(1 + 2j, 1j) == 2
    np.testing.assert_array_equal(ad.hvp(lambda x: 2 * x[0])(X, V), np.zeros(3))


def test_elementwise_grad_nests():
    slope = ad.elementwise_grad(np.sin)
    np.testing.assert_allclose(ad.elementwise_grad(slope)(X), -np.sin(X))
    found = ad.elementwise_grad(lambda x, s: x * s, (0, 1))(X, 2.0)
    np.testing.assert_allclose([*found[0], found[1]], [2, 2, 2, X.sum()])


@pytest.mark.parametrize("derivative", [ad.jacobian, ad.hessian, ad.elementwise_grad])
def test_pickling(derivative):
    copy = pickle.loads(pickle.dumps(derivative(rosenbrock)))
    np.testing.assert_array_equal(copy(X, scale=2.0), derivative(rosenbrock)(X, 2.0))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ad.jacobian(np.sin)(1j), TypeError, "needs real arguments"),
        (lambda: ad.hessian(abs)(1j), TypeError, "needs real arguments"),
        (lambda: ad.jacobian(np.sin, mode="fwd"), ValueError, "'forward'"),
        (lambda: ad.jacobian(lambda x: None)(X), TypeError, "`return` missing"),
        (lambda: ad.hessian(np.sin)(X), TypeError, "real scalar result"),
        (lambda: ad.hvp(lambda x: x * x)(X, V), TypeError, "real scalar result"),
        (lambda: ad.hvp(rosenbrock)(X), TypeError, r"\(x, v, \*rest\)"),
        (lambda: ad.hvp(rosenbrock)(X, V[1:]), ValueError, "has shape"),
        (lambda: ad.elementwise_grad(lambda x: 1j * x)(X), TypeError, "real part"),
    ],
)
def test_misuse(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_hooks_apply_whatever_the_shape(count):
    def repeated(x):
        return np.ones(count) * np.sum(ad.hook(x, np.negative) ** 2)

    x = np.array([1.0, 3.0])
    np.testing.assert_array_equal(ad.jacobian(repeated)(x), [-2 * x] * count)
    np.testing.assert_array_equal(ad.jacobian(repeated, mode="forward")(x), [2 * x] * count)
    first = ad.grad(lambda v: repeated(v)[0])
    np.testing.assert_array_equal(ad.hessian(lambda v: repeated(v)[0])(x), -2 * np.eye(2))
    np.testing.assert_array_equal(ad.jacobian(lambda v: first(v)[0])(x), [-2, 0])
