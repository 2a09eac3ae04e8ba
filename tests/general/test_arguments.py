import collections
import functools
import weakref

import numpy as np
import pytest

import adcompiler as ad


def gradient(function, argument):
    return ad.pullback(function, argument)[1](1.0)[0]


class Model:
    def __init__(self, w):
        self.w = w

    def loss(self):
        return np.sum(self.w**2)


@pytest.mark.parametrize("w", [np.ones(2), 1.5])
def test_argument_used_only_by_another_route(w):
    model = Model(w)
    for argument in (model.w, model):
        with pytest.raises(ad.UnsupportedError, match="another route"):
            ad.pullback(lambda _: model.loss(), argument)


def test_other_route_is_constant():
    model = Model(np.ones(2))
    assert gradient(lambda w: model.loss() * w[0], model.w).tolist() == [2.0, 0.0]


def test_unused_argument_that_is_the_same_literal_as_a_constant():
    level = 2.0
    assert gradient(lambda x: level * 3, 2.0) == 0


def test_untouched_write_to_the_argument_by_another_route():
    model, rng = Model(np.ones(2)), np.random.default_rng(0)
    with pytest.raises(ad.MutationError, match="shares"):
        ad.pullback(lambda w: (rng.random(out=model.w), w[0])[1], model.w)


def test_structure_changed_by_another_route():
    params = {"a": 1.0}

    def f(p):
        params["a"] = 5.0
        return p["a"] ** 2

    with pytest.raises(ad.MutationError, match="another route"):
        ad.pullback(f, params)


class Wired:
    def __init__(self):
        inner = Model(3.0)
        self.steps = [inner.loss, lambda: self.gain**2, functools.partial(Model.loss, inner)]
        self.gain, self.inner, self.calls = 2.0, inner, 0
        inner.parent = self

    def run(self):
        self.calls += 1
        self.steps.reverse()
        return sum(step() for step in self.steps) + self.inner.parent.gain


def test_callables_in_an_argument_refer_to_the_differentiated_parts():
    wired = Wired()
    steps = wired.steps[::-1]
    found = gradient(Wired.run, wired)
    assert (found.gain, found.inner.w) == (5.0, 12.0)
    assert wired.calls == 1 and wired.steps == steps and wired.inner.parent is wired


def test_one_object_as_two_arguments():
    wired = Wired()
    _, back = ad.pullback(lambda a, b: a.steps[1]() + 3 * b.steps[1](), wired, wired)
    assert [found.gain for found in back(1.0)] == [4.0, 12.0]


def test_differentiated_object_as_a_key():
    model = Model(1.0)
    with pytest.raises(ad.UnsupportedError, match="key"):
        ad.pullback(lambda p: p[1].get(p[0], 0) * p[0].w, (model, {model: 2}))


class Namespace(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Doubling(collections.OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, 2 * value)


class Labelled(tuple):
    def total(self):
        return sum(self) * len(self.label)


def test_subclasses_of_containers_keep_their_behaviour():
    labelled = Labelled([1.0, 2.0])
    labelled.label = "ab"
    parts = Namespace(a=3.0), Doubling(b=1.0), labelled, collections.deque([1.0], maxlen=1)
    parts += (collections.defaultdict(lambda: 5.0, c=1.0), collections.Counter(d=2.0))

    def f(p):
        total = p[0].a ** 2 + p[1]["b"] ** 2 + p[2].total() + p[3][0] * p[3].maxlen
        return total + p[4]["c"] * p[4]["new"] + p[5].total()

    found = gradient(f, parts)
    assert found == (
        {"a": 6.0},
        {"b": 4.0},
        (2.0, 2.0),
        collections.deque([1.0]),
        {"c": 5.0},
        {"d": 1.0},
    )
    assert list(map(type, found)) == list(map(type, parts))


def test_floats_beside_the_items_of_a_container():
    labelled = Labelled([1.0])
    labelled.scale = 2.0
    with pytest.raises(ad.UnsupportedError, match="attributes"):
        ad.pullback(lambda p: p[0] * p.scale, labelled)


def test_weak_reference_to_the_argument():
    model = Model(2.0)
    model.proxy, model.ref = weakref.proxy(model), weakref.ref(model)
    assert gradient(lambda m: m.proxy.w * m.ref().w, model).w == 4.0


def test_cache_or_generator_over_the_argument():
    model = Model(2.0)
    for kept in functools.cache(lambda: model.w), (model.w for _ in range(2)):
        model.kept = kept
        with pytest.raises(ad.UnsupportedError, match="keeps state"):
            ad.pullback(Model.loss, model)


def test_graph_with_too_many_paths():
    nodes = [Model(1.0) for _ in range(12)]
    for node in nodes:
        node.neighbours = list(nodes)
    with pytest.raises(ad.UnsupportedError, match="by index"):
        ad.pullback(lambda graph: graph[0].w, nodes)
