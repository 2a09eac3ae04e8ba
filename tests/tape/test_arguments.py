import collections
import dataclasses
import functools
import gc
import itertools
import operator
import types
import weakref

import numpy as np
import pytest
import scipy.spatial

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


# One object in several places


class Node:
    def __init__(self, height):
        self.height, self.neighbours = height, []


def chain(count):
    nodes = [Node(float(i) ** 2) for i in range(count)]
    for a, b in itertools.pairwise(nodes):
        a.neighbours.append(b), b.neighbours.append(a)
    return nodes


def tension(nodes):
    """Each bond counts once, from its first end."""
    seen, total = set(), 0.0
    for node in nodes:
        seen.add(node)
        total += sum((node.height - b.height) ** 2 for b in node.neighbours if b not in seen) / 2
    return total


LAPLACIAN = np.array([[1.0, -1, 0], [-1, 2, -1], [0, -1, 1]])


def test_derivatives_of_a_graph_agree():
    nodes = chain(3)
    heights, unflatten = ad.flatten(nodes)
    value, found = ad.value_and_grad(tension)(nodes)
    assert (value, heights.tolist()) == (tension(nodes), [0, 1, 4])
    assert found[0].neighbours[0] is found[1]
    assert ad.flatten(found)[0].tolist() == (LAPLACIAN @ heights).tolist()
    v = np.array([1.0, 5.0, -2.0])
    assert ad.jvp(tension, (nodes,), (unflatten(v),))[1] == v @ LAPLACIAN @ heights
    for product in (
        ad.hvp(tension)(nodes, unflatten(v)),
        ad.pullback(ad.grad(tension), nodes)[1](unflatten(v))[0],
    ):
        assert ad.flatten(product)[0].tolist() == (LAPLACIAN @ v).tolist()
    assert ad.flatten(ad.hessian(tension)(nodes)[1].height)[0].tolist() == [-1, 2, -1]
    stepped = ad.tree_map(lambda p, g: p - 0.5 * g, nodes, found)
    assert stepped[2].neighbours[0] is stepped[1]
    assert [node.height for node in stepped] == (heights - 0.5 * LAPLACIAN @ heights).tolist()
    ad.check(tension, nodes, order=2)


def test_long_chain():
    nodes = chain(1500)
    found = ad.grad(lambda n: n[700].neighbours[1].height ** 2)(nodes)
    assert found[701].height == 2 * 701**2
    assert ad.tree_map(operator.sub, nodes, found)[701].height == -(701**2)


def test_shared_object_is_changed_once():
    def lift(bars):
        bars[0][1].height *= 3
        bars[0][1].neighbours = [(bars[1][1],)]
        return bars[1][0].height

    joint, end = Node(2.0), Node(4.0)
    value, found = ad.value_and_grad(lift)([(Node(1.0), joint), (joint, end)])
    assert (value, found[1][0].height, joint.height) == (6, 3, 6)
    assert joint.neighbours[0][0] is end


@pytest.mark.parametrize("w", [2.0, np.array([2.0])])
def test_repeated_calls_notice_sharing(w):
    def f(p):
        return np.sum(p[0]["w"] * p[1]["w"] ** 2)

    gradient, layer = ad.grad(f), {"w": w}
    apart, shared = ([layer, dict(layer)], [4, 8], [8, 16]), ([layer, layer], [12], [24])
    for params, first, second in [apart, shared] * 2:
        for _ in range(4):
            assert ad.flatten(gradient(params))[0].tolist() == first
        assert ad.flatten(ad.pullback(f, params)[1](1.0))[0].tolist() == first
        assert ad.flatten(ad.hvp(f)(params, params))[0].tolist() == second
        assert ad.jvp(f, (params,), (params,))[1] == 24


def test_tangents_of_one_object():
    layer = {"w": 2.0}

    def slope(*tangents):
        return ad.jvp(lambda p: p[0]["w"] * p[1]["w"], ([layer, layer],), (tangents,))[1]

    assert slope({"w": 1.0}, {"w": 1.0}) == slope(None, {"w": 1.0}) == 4
    with pytest.raises(ValueError, match="differs"):
        slope({"w": 1.0}, {"w": 0.0})


def test_shared_object_through_a_rule_and_a_hook():
    def product(p):
        return p[0]["w"] * p[1]["w"]

    def ruled(p):
        return product(p)

    ad.pullback_rule(ruled)(lambda p: (product(p), lambda d: ad.pullback(product, p)[1](d)))
    params = [{"w": 3.0}] * 2
    assert ad.grad(ruled)(params) == [{"w": 6}] * 2
    assert ad.jvp(ruled, (params,), (params,))[1] == 18
    negated = functools.partial(ad.tree_map, operator.neg)
    assert ad.grad(lambda p: product(ad.hook(p, negated)))(params) == [{"w": -6}] * 2


def test_row_that_is_returned_twice():
    def rows(x):
        return [[x * x]] * 2

    assert ad.elementwise_grad(rows)(3.0) == 12
    assert ad.pullback(rows, 3.0)[1]([[1.0], [2.0]]) == (18,)


def test_object_met_again_by_another_route():
    nodes = chain(3)

    def pull(node, is_same):
        return sum(1 / (node.height - b.height) for b in nodes if not is_same(node, b))

    assert ad.grad(pull)(nodes[0], lambda a, b: a is b).height == -1 - 1 / 16
    for is_same in (
        lambda a, b: a == b,
        lambda a, b: a in [b],
        lambda a, b: {b: True}.get(a),
        lambda a, b: (a, 1) in {(b, 1)},
    ):
        with pytest.raises(ad.UnsupportedError, match="compared with itself"):
            ad.grad(pull)(nodes[0], is_same)


def test_arguments_are_not_left_to_the_garbage_collector():
    params = {"w": np.ones(3), "inner": [Model(np.ones(2)), "name"]}
    link = weakref.ref(params["w"])
    gc.disable()
    try:
        ad.flatten(params), ad.tree_map(np.negative, params)
        del params
        assert link() is None
    finally:
        gc.enable()


# Ints


@dataclasses.dataclass
class Line:
    slope: float
    points: int


@pytest.mark.parametrize(
    "params, f, wanted",
    [
        ({"k": 3, "x": [np.array([2])]}, lambda p: p["k"] * p["x"][0][0] ** 2, [4, 12]),
        (Model(3), Model.loss, [6]),
        (Line(3, 2), lambda line: sum(line.slope**2 for _ in range(line.points)), [12]),
        ({"k": 3.0, "n": 2}, lambda p: sum(p["k"] ** 2 for _ in range(p["n"])), [12]),
        ((3.0, 2), lambda p: p[0] * p[1] ** 2, [4, 12]),
    ],
)
def test_all_take_the_same_ints(params, f, wanted):
    found, start = ad.grad(f)(params), ad.flatten(params)[0]
    assert ad.flatten(found)[0].tolist() == wanted
    assert ad.flatten(ad.tree_map(operator.sub, params, found))[0].tolist() == [*start - wanted]
    ones = ad.tree_map(np.ones_like, params)
    assert ad.jvp(f, (params,), (ones,))[1] == sum(wanted)
    rows = [ad.flatten(row)[0] for row in [ad.hvp(f)(params, ones), ad.hessian(f)(params)]]
    assert rows[0].tolist() == rows[1].reshape(len(wanted), -1).sum(1).tolist()
    ad.check(f, params, argnums=0)


def test_int_that_is_given_a_tangent():
    def f(x, p):
        return sum(x * p["k"] * p["w"] for _ in range(p["n"]))

    args = 3, {"k": 5, "w": 2.0, "n": 1}
    assert ad.jvp(f, args, (1, None))[1] == 10
    assert ad.jvp(f, args, (0, {"k": 1.0, "w": 0.0, "n": 0}))[1] == 6
    assert ad.jvp(f, args, (None, {"k": 1, "w": 0, "n": None}))[1] == 6
    assert ad.jvp(lambda a, b: (a * a, b * b), (3, 2), (1, 0))[1] == (6, 0)
    assert ad.jvp(lambda x, n: sum([x] * n), (3.0, 4), (1.0, 0))[1] == 4
    assert ad.hvp(lambda p: p["k"] * p["w"])({"k": 5, "w": 2.0}, {"k": 1.0, "w": 0.0})["w"] == 1


def test_tree_map_goes_by_the_gradient():
    args = 3, np.ones(1)
    found = ad.grad(lambda a, b: a * b[0], (0, 1))(*args)
    assert ad.tree_map(operator.sub, args, found)[0] == 2
    assert ad.tree_map(operator.sub, [4, 5], [None, None]) == [4, 5]


def test_ints_stay_in_a_changed_argument():
    def f(line):
        line.points += 1
        return line.slope**2

    assert ad.grad(f)(line := Line(3, 0)).slope == 6
    assert (type(line.slope), line.points) == (int, 1)


@pytest.mark.parametrize(
    "leaf",
    [
        {1.5},
        scipy.spatial.KDTree(np.eye(2)),
        np.array([1.5], object),
        np.zeros(1, [("a", float)]),
        types.MappingProxyType({"a": 1.5}),
    ],
)
def test_floats_that_can_have_no_gradient(leaf):
    with pytest.raises(ad.UnsupportedError, match="can have no gradient") as caught:
        ad.grad(lambda p: p[0])([1.0, leaf])
    assert caught.value.filename == __file__
