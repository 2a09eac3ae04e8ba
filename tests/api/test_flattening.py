import dataclasses
import pickle

import numpy as np
import pytest

import adcompiler as ad


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    gain: float
    width: int


def parameters():
    layer = Layer(np.arange(4, dtype=np.float32).reshape(2, 2).T, 2, 7)
    return {"layer": layer, "poles": [np.array([1 + 2j, 3 + 4j]), 5 + 6j], "name": "filter"}


def loss(p):
    layer, (poles, zero) = p["layer"], p["poles"]
    return np.sum(layer.weights**2) * layer.gain + np.sum(np.abs(poles * zero)) * layer.width


def test_there_and_back():
    vector, unflatten = ad.flatten(parameters())
    np.testing.assert_array_equal(vector, [0, 2, 1, 3, 2, 1, 2, 3, 4, 5, 6])
    again = pickle.loads(pickle.dumps(unflatten))(2 * vector)
    np.testing.assert_array_equal(
        again["layer"].weights, 2 * parameters()["layer"].weights, strict=True
    )
    assert (again["layer"].gain, again["layer"].width, again["name"]) == (4.0, 7, "filter")
    assert (list(again["poles"][0]), again["poles"][1]) == ([2 + 4j, 6 + 8j], 10 + 12j)


def test_nothing_shares_memory():
    vector, unflatten = ad.flatten(x := np.ones(3))
    assert not np.shares_memory(vector, x) and not np.shares_memory(vector, unflatten(vector))


def test_gradient_flattens_in_the_order_of_its_argument():
    vector, unflatten = ad.flatten(parameters())
    gradient = ad.flatten(ad.grad(loss)(parameters()))[0]
    np.testing.assert_allclose(ad.grad(lambda v: loss(unflatten(v)))(vector), gradient, 1e-6)


def test_both_ways_are_differentiable():
    def mixed(p):
        vector, unflatten = ad.flatten(p)
        return unflatten(np.sin(vector) * vector[::-1])

    ad.check(mixed, (np.array([0.3, 1j]), {"a": 0.7}), order=2)


@pytest.mark.parametrize("vector", [np.ones(2), np.ones((3, 1)), np.ones(3) * 1j])
def test_vector_that_does_not_fit(vector):
    with pytest.raises(ValueError, match="a vector of 3 real numbers"):
        ad.flatten([1.0, np.ones(2)])[1](vector)
