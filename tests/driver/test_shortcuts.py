"""A gradient function that is called again and again still sees all that has changed."""

import copy
import math
import pickle
from unittest import mock

import numpy as np
import pytest

import adcompiler as ad
from adcompiler.api import gradient as module

SCALE = 2.0


def scaled(x):
    return SCALE * x * x


def repeated(function, *args, **options):
    """A gradient function whose next call with such arguments takes a shortcut."""
    gradient = ad.grad(function, **options)
    gradient(*args), gradient(*args)
    with mock.patch.object(module, "value_and_cotangents", side_effect=AssertionError):
        gradient(*args)
    return gradient


def test_globals_and_types_are_read_at_each_call(monkeypatch):
    gradient = repeated(scaled, 1.0)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    for x in (3.0, 3, np.float32(3), np.float64(3), np.array(3.0)) * 3:
        found = gradient(x)
        assert (found, type(found)) == (30, float if type(x) is int else type(x))


def test_a_new_rule_and_a_cleared_cache_count():
    def inner(x):
        return x * x

    gradient = repeated(lambda x: inner(x), 3.0)
    ad.clear_cache()
    before = ad.cache_info().compiled
    assert [gradient(3.0), gradient(3.0), ad.cache_info().compiled] == [6, 6, before + 1]
    ad.pullback_rule(inner)(lambda x: (x * x, lambda dy: (7 * dy,)))
    assert gradient(3.0) == 7


def test_structures_keep_their_order_and_their_keys():
    def f(scale, p):
        return p["b"][1] * np.sum(p["a"] ** 2) * scale + p["b"][0][0]

    a = np.arange(3.0)
    gradient = repeated(f, 1.0, {"a": a, "b": [(1.0,), 2.0]}, argnums=(-1, 0))
    for p in [{"a": a, "b": [(4.0,), 3.0]}, {"b": ([4.0], 3.0), "a": a}] * 3:
        d_p, d_scale = gradient(2.0, p)
        assert (list(d_p), type(d_p["b"]), type(d_p["b"][0])) == (
            list(p),
            *map(type, (p["b"], p["b"][0])),
        )
        assert (d_scale, d_p["b"][0][0], d_p["b"][1], list(d_p["a"])) == (15, 1, 10, [0, 12, 24])
    assert gradient(2.0, {"a": a, "b": [(4.0,), 3.0, 9.0]})[0]["b"] == [(1,), 10, 0]


def test_the_same_object_by_another_route_is_constant():
    x, number = np.arange(3.0), 1.5
    gradient = repeated(lambda v, w: v @ w, x, x + 1)
    np.testing.assert_array_equal(gradient(x, x), x)
    assert repeated(lambda v, w: v * w, 1.0, 2.0)(number, number) == number


def test_gradients_share_no_memory():
    x = np.ones(3)
    gradient = repeated(lambda a, b: np.sum((a + b) ** 2), x, x, argnums=(0, 1))
    first, second = gradient(x, x)
    first[:] = 0
    assert list(second) == list(gradient(x, x)[0]) == [4, 4, 4]


def test_errors_warnings_and_infinities_are_those_of_a_first_call():
    assert repeated(lambda x, y: x * np.where(y > 0, 1.0, 2.0)[()], 1.0, 1.0)(math.inf, -1.0) == 2
    assert repeated(lambda x: np.sqrt(x * x) ** 2, 1.0)(0.0) == 0
    with pytest.raises(ValueError, match=r"domain|positive"):
        repeated(lambda x: math.log(x), 1.0)(-1.0)
    with pytest.warns(RuntimeWarning, match="divide by zero") as caught:
        assert repeated(lambda x: np.log(x), 1.0)(0.0) == math.inf
    assert len(caught) == 1
    gradient = repeated(lambda x: np.log(x), 1.0)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        gradient(0.0)
    with pytest.raises(TypeError, match="real scalar"):
        repeated(lambda x, y: x * y, 1.0, 1.0)(1.0, np.ones(2))


def test_debug_nans_is_heeded():
    gradient = repeated(lambda x: np.sum(np.sqrt(x)), np.ones(2))
    with ad.debug_nans(), pytest.raises(ad.NonFiniteError):
        gradient(np.zeros(2))


def test_it_can_still_be_pickled_and_copied():
    gradient = repeated(scaled, 1.0)
    assert pickle.loads(pickle.dumps(gradient))(3.0) == copy.deepcopy(gradient)(3.0) == 12
