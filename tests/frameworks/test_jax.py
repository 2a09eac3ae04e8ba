"""`ad.to_jax`, by JAX's own checks."""

import pickle

import numpy as np
import pytest
from frameworks.programs import Spring, diffuse, misfit, noisy, power, structured, waves

import adcompiler as ad

jax = pytest.importorskip("jax")
jnp = jax.numpy
check_grads = pytest.importorskip("jax.test_util").check_grads


@pytest.fixture(autouse=True, scope="module")
def double_precision():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


U, Z = np.array([0.3, 1.1, -0.4, 0.8]), np.array([0.3 + 0.5j, -0.7 + 0.2j])
CALLS = [(diffuse, (0.2, U)), (misfit, (0.2, U)), (waves, (Z, 0.7)), (power, (Z,))]


@pytest.mark.parametrize(("f", "args"), CALLS)
def test_check_grads(f, args):
    check_grads(jax.jit(ad.to_jax(f)), tuple(map(jnp.asarray, args)), order=2)


def test_without_jit():
    u = jnp.asarray(U)
    np.testing.assert_array_equal(ad.to_jax(diffuse)(0.2, u), diffuse(0.2, U.copy()))
    np.testing.assert_array_equal(u, U)
    found = jax.grad(lambda rate: jnp.sum(ad.to_jax(diffuse)(rate, u) ** 3))(0.2)
    assert np.isclose(found, ad.grad(misfit)(0.2, U.copy()))


def test_complex_convention():
    np.testing.assert_allclose(jax.grad(ad.to_jax(power))(Z), np.conj(ad.grad(power)(Z)))


def test_vmap_nests_both_ways():
    u, batch = jnp.asarray(U), jnp.stack([U, -U], 1)
    wanted = ad.jacobian(diffuse, 1)(0.2, U.copy())
    for jacobian in (jax.jacrev, jax.jacfwd):
        np.testing.assert_allclose(jacobian(ad.to_jax(diffuse), 1)(0.2, u), wanted)
    found = jax.jit(jax.hessian(ad.to_jax(misfit), 1))(0.2, u)
    np.testing.assert_allclose(found, ad.hessian(misfit, 1)(0.2, U.copy()))
    wanted = [ad.grad(misfit)(0.2, sign * U) for sign in (1, -1)]
    np.testing.assert_allclose(jax.vmap(jax.grad(ad.to_jax(misfit)), (None, 1))(0.2, batch), wanted)
    each = jax.vmap(ad.to_jax(diffuse), (None, 1))
    assert np.isclose(jax.grad(lambda rate: jnp.sum(each(rate, batch) ** 3))(0.2), sum(wanted))


def test_structures_keywords_and_integers():
    def f(stiffness, x, scale):
        params = {"spring": Spring(stiffness, "steel"), "state": (x, 0.5)}
        found = ad.to_jax(structured)(params, jnp.array([2, 0]), scale=scale)
        assert found["name"] == "steel"
        return found["force"] * found["largest"]

    check_grads(jax.jit(f), (2.0, jnp.asarray(U), 1.5), order=1)


def test_single_precision_and_a_large_array():
    x = jnp.linspace(0, 1, 300_000, dtype=jnp.float32)
    found = jax.jit(jax.grad(lambda x: jnp.sum(ad.to_jax(np.sin)(x))))(x)
    assert found.dtype == jnp.float32
    np.testing.assert_allclose(found, np.cos(x), 1e-6)


def test_shapes_can_be_stated():
    def large_only(x):
        if x[0] < 5:
            raise ValueError("too small")
        return x**2, len(x)

    x = jnp.array([6.0, 7.0])
    with pytest.raises(ValueError, match="too small") as caught:
        jax.jit(ad.to_jax(large_only))(x)
    assert "like=" in "".join(caught.value.__notes__)
    stated = ad.to_jax(large_only, like=(np.zeros(2), 0))
    assert list(jax.jit(jax.grad(lambda x: stated(x)[0].sum()))(x)) == [12, 14]
    with pytest.raises(ValueError, match="JAX expects"):
        jax.grad(lambda x: stated(x)[0].sum())(jnp.full(3, 6.0))


def test_a_function_that_draws_is_refused():
    with pytest.raises(ad.UnsupportedError, match="another value"):
        jax.jacrev(ad.to_jax(noisy))(U)


def test_pickling():
    again = pickle.loads(pickle.dumps(ad.to_jax(power)))
    assert (again.__name__, again(jnp.asarray(Z))) == ("power", power(Z))
