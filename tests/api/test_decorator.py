import copy
import inspect
import pickle
import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adcompiler as ad

X = np.array([1.0, 2.0, 3.0])


@ad.differentiable
def loss(w, x, power: int = 2):
    """A weighted sum of powers."""
    return w * np.sum(x**power)


@ad.differentiable(argnums=(0, 1), mutation="reject", backend="numpy")
def writes(a, x):
    y = np.zeros(len(x))
    y[0] = a * x[1]
    return np.sum(y)


class Model:
    def __init__(self, w):
        self.w = w

    @ad.differentiable
    def loss(self, x):
        return self.w * np.sum(x**2)

    @ad.differentiable(argnums=(1, 0))
    def both(self, a, b):
        return self.w * a * b**2

    @staticmethod
    @ad.differentiable
    def cube(x):
        return x**3

    def twice(self, x):
        return 2 * self.loss(x)


def test_the_plain_call_keeps_its_name_and_signature_and_compiles_nothing():
    before = ad.cache_info()
    assert ad.differentiable(lambda x: x + 1)(1) == 2
    assert loss(2.0, X, power=1) == 12
    assert ad.cache_info() == before
    assert (loss.__name__, loss.__doc__) == ("loss", "A weighted sum of powers.")
    assert str(inspect.signature(loss)) == "(w, x, power: int = 2)"
    assert str(inspect.signature(Model(1.0).loss)) == "(x)"


def test_all_four_methods_use_argnums_and_take_keywords():
    assert loss.grad(2.0, X, power=3) == 36
    assert loss.value_and_grad(2.0, x=X) == (28, 14)
    y, back = loss.pullback(2.0, X, power=1)
    assert (y, back(1.0)) == (12, (6, None))
    second = ad.differentiable(loss, argnums=1)
    assert_allclose(second.grad(2.0, X), 4 * X)
    assert second.pullback(2.0, X)[1](1.0)[0] is None
    assert loss.source(2.0, X, power=3).pullback.endswith("return d_w\n")
    assert second.source(2.0, X).pullback.endswith("return d_x\n")


def test_keywords_may_be_named_like_options():
    f = ad.differentiable(lambda x, self, argnums, kwargs: x * self * argnums * kwargs)
    named = {"self": 2, "argnums": 3, "kwargs": 5}
    assert f(1.0, **named) == f.grad(1.0, **named) == f.pullback(1.0, **named)[0] == 30


def test_options_are_inherited_unless_others_are_given():
    for call in (writes.grad, writes.pullback, writes.source, ad.grad(writes)):
        with pytest.raises(ad.MutationError):
            call(2.0, X)
    assert ad.grad(writes, mutation="rewrite")(2.0, X) == 2


def test_a_decorated_helper_follows_the_outermost_call():
    def outer(a):
        return writes(a, X) + loss(a, X)

    assert ad.grad(outer)(2.0) == 16
    assert ad.source(outer, 2.0).dynamic_lines == []


def test_on_a_method_argnums_counts_from_after_self():
    model = Model(3.0)
    assert model.loss(X) == Model.loss(model, X) == 42
    for gradient in (model.loss.grad(X), Model.loss.grad(model, X), ad.grad(model.loss)(X)):
        assert_allclose(gradient, 6 * X)
    assert model.both.grad(1.0, 2.0) == Model.both.grad(model, 1.0, 2.0) == (12, 12)
    assert_allclose(model.loss.pullback(X)[1](1.0)[0], 6 * X)
    assert model.loss.source(X).dynamic_lines == []
    assert Model.cube.grad(2.0) == model.cube.grad(2.0) == 12


def test_the_model_is_differentiated_through_its_methods():
    assert ad.grad(Model.loss)(Model(3.0), X).w == 14
    assert ad.grad(Model.twice)(Model(3.0), X).w == 28
    assert ad.source(Model.twice, Model(3.0), X).dynamic_lines == []


def test_the_general_path_sees_through_methods_too():
    def dynamic(model):
        try:
            return model.twice(X) + model.callback(X)
        finally:
            pass

    model = Model(3.0)
    model.callback = model.loss
    assert ad.grad(dynamic)(model).w == 42


def test_an_argument_reached_only_through_a_global_is_still_refused():
    model = Model(np.ones(()))
    for w in (model.w, 2.5):
        model.w = w
        with pytest.raises(ad.UnsupportedError, match="another route"):
            ad.differentiable(lambda w: model.loss(X)).grad(w)


def square(x):
    return x**2


def test_pickling(monkeypatch):
    module = types.ModuleType(__name__)
    vars(module).update(globals())
    monkeypatch.setitem(sys.modules, __name__, module)

    def again(value):
        return pickle.loads(pickle.dumps(value))

    assert again(loss) is loss and copy.deepcopy(loss) is loss
    assert again(Model.loss) is Model.loss
    assert again(loss.grad)(2.0, X) == again(ad.grad(loss))(2.0, X) == 14
    assert again(Model(3.0).both).grad(1.0, 2.0) == (12, 12)
    assert again(ad.differentiable(square, argnums=(0,))).grad(3.0) == (6,)


def test_a_rule_applies_under_either_name():
    @ad.differentiable
    def rounded(x):
        return float(round(x))

    ad.elementwise_rule(rounded, lambda y, x: 1.0)
    assert rounded.grad(2.3) == ad.grad(lambda x: rounded(x))(2.3) == 1


@pytest.mark.parametrize(
    "decorate, error, words",
    [
        (lambda: ad.differentiable(1), TypeError, "by keyword"),
        (lambda: ad.differentiable(argnums="x"), TypeError, "argnums"),
        (lambda: ad.differentiable(backend="gpu"), ValueError, "'native'"),
        (lambda: ad.differentiable(mutation="no"), ValueError, "'reject'"),
        (lambda: ad.differentiable(staticmethod(square)), TypeError, "below @staticmethod"),
    ],
)
def test_misuse_is_reported_at_decoration(decorate, error, words):
    with pytest.raises(error, match=words):
        decorate()
