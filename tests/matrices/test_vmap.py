"""`vmap` means a Python loop."""

import collections
import dataclasses
import pickle
import runpy

import numpy as np
import pytest

import adcompiler as ad
from adcompiler.driver import kernels

both = pytest.mark.parametrize("backend", ["numpy", "native"])
X = np.random.default_rng(0).uniform(0.5, 1.5, (12, 5))
W = X[0] - 1


def loss(w, x):
    return np.tanh(w @ x) ** 2


def root(a):
    z, steps = 1.0, 0
    while abs(z * z - a) > 1e-12:
        z, steps = (z + a / z) / 2, steps + 1
    return z, {"steps": steps, "pair": np.array([z, a])}


@both
def test_loops_of_differing_length_and_structures(backend):
    before = kernels.COUNTS.runs
    z, rest = ad.vmap(root, out_axes=(0, {"steps": 0, "pair": -1}), backend=backend)(X[:, 0] ** 9)
    wanted = list(map(root, X[:, 0] ** 9))
    assert z.tolist() == rest["pair"][0].tolist() == [value for value, _ in wanted]
    assert rest["steps"].tolist() == [own["steps"] for _, own in wanted]
    assert (kernels.COUNTS.runs > before) == (backend == "native")


@dataclasses.dataclass(frozen=True)
class Layer:
    w: np.ndarray
    scale: float
    name: str = "layer"


Pair = collections.namedtuple("Pair", "left right")


@both
def test_axes(backend):
    def f(layer, pair, *, shift):
        return layer.scale * (layer.w @ pair.left) + pair.right + shift, layer.scale

    mapped = ad.vmap(f, (None, (1, None)), (0, None), backend=backend)
    found, scale = mapped(Layer(W, 2.0), Pair(X.T, 3), shift=X[:, 1])
    np.testing.assert_allclose(found, 2 * X @ W + 3 + X[:, 1])
    assert scale == 2


@both
def test_effects_happen_once_and_in_order(backend, capsys):
    def f(x, total, log):
        print(len(log))
        total += x
        x[0] = total[0]
        log.append(x[1])
        return total[2]

    x, total, log = X.copy(), np.zeros(5), []
    found = ad.vmap(f, (0, None, None), backend=backend)(x, total, log)
    assert capsys.readouterr().out.split() == [*map(str, range(12))] and log == X[:, 1].tolist()
    assert np.array_equal([x[:, 0], found], np.cumsum(X, 0).T[[0, 2]])


def test_an_exception_is_that_of_the_first_call_that_raises():
    def f(x):
        if x > 1.2:
            raise KeyError(float(x))
        return x

    with pytest.raises(KeyError, match=str(X[:, 0][X[:, 0] > 1.2][0])):
        ad.vmap(f, backend="native")(X[:, 0])


def weighted(layer, x):
    return layer.scale * loss(layer.w, x), x[0]


@both
def test_a_gradient_for_each_call(backend):
    gradient = ad.value_and_grad(weighted, (0, 1), has_aux=True, backend=backend)
    mapped = pickle.loads(pickle.dumps(ad.vmap(gradient, (None, 0))))
    (values, aux), (d_layer, d_x) = mapped(Layer(W, 2.0), X)
    t = np.tanh(X @ W)[:, None]
    np.testing.assert_allclose(
        [values, d_layer.scale, aux], [2 * t[:, 0] ** 2, t[:, 0] ** 2, X[:, 0]]
    )
    np.testing.assert_allclose([d_layer.w, d_x], [4 * t * (1 - t * t) * v for v in (X, W)])
    assert d_layer.name is None


@pytest.mark.parametrize("kind", [ad.jacobian, ad.hessian])
def test_a_matrix_for_each_call(kind):
    derivative = kind(loss, (0, 1), backend="numpy")
    found = ad.vmap(derivative, (None, 0))(W, X)
    np.testing.assert_allclose(
        np.moveaxis(found, 1 + (kind is ad.hessian), 0), [derivative(W, x) for x in X]
    )


def test_state_that_passes_between_calls_is_constant_in_each():
    last = [1.0]

    def f(x):
        y, last[0] = x * last[0], x
        return y

    assert ad.vmap(ad.grad(f))(np.array([2.0, 3.0, 4.0])).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "inner", [loss, ad.grad(loss, 1), lambda w, x: ad.jvp(loss, (w, x), (x, None))[1]]
)
def test_derivatives_of_a_mapped_function(inner):
    ad.check(lambda w: ad.vmap(inner, (None, 0))(w, X[:3]) ** 2, W, order=2)


def test_a_mapped_function_stays_typed():
    distances = ad.vmap(ad.vmap(lambda a, b: np.sum((a - b) ** 2), (None, 1)), (0, None))
    assert not ad.source(lambda x: np.sum(distances(x, X.T)), X).dynamic_lines
    np.testing.assert_allclose(distances(X, X.T), np.sum((X[:, None] - X) ** 2, -1))


@pytest.mark.parametrize(
    ("axes", "args", "words"),
    [
        ((0,), (X, X[:3]), "unequal lengths: 12, 3"),
        ((0,), (X, 2.0), "cannot map the number 2.0"),
        ((None,), (X, X), "no array to map"),
        ((2,), (X, X), "axis 2 for an array that has 2 axes"),
        (((0,),), (X, X), "in_axes has 1 entries"),
        ((0,), (X[:0], X[:0]), "length 0"),
        ((0, None), (X, X), "differs from call to call"),
    ],
)
def test_misuse(axes, args, words):
    with pytest.raises(ValueError, match=words):
        ad.vmap(loss, *axes)(*args)


def test_axes_in_a_variable_are_compiled_in():
    def total(w, x, axes):
        return np.sum(ad.vmap(loss, axes)(w, x))

    gradient, t = ad.grad(total, backend="native"), np.tanh(X @ W)
    for x, axis in ((X, 0), (X.T, 1), (X.T, -1)):
        np.testing.assert_allclose(gradient(W, x, (None, axis)), 2 * t * (1 - t * t) @ X)
        assert ad.source(total, W, x, (None, axis)).numpy_loops == []


class Scaled:
    def __init__(self):
        self.w, self.apply = 2.0, self.times

    def times(self, x):
        return self.w * x


@both
def test_an_object_that_is_reached_twice_stays_one(backend):
    def tied(p, x):
        return p["a"][0] * x + p["b"][0] ** 2

    def bound(model, x):
        return model.apply(x) + model.w**2

    x, shared = X[:, 0], [2.0]
    found = ad.vmap(ad.grad(tied, backend=backend), (None, 0))({"a": shared, "b": shared}, x)
    np.testing.assert_allclose([found["a"][0], found["b"][0]], [x + 4] * 2)
    found = ad.vmap(ad.jacobian(tied, backend=backend), (None, 0))({"a": shared, "b": shared}, x)
    np.testing.assert_allclose(found["a"][0], x + 4)
    found = ad.vmap(ad.grad(bound, backend=backend), (None, 0))(Scaled(), x)
    np.testing.assert_allclose(found.w, x + 4)


def test_each_of_many_functions_is_compiled(tmp_path):
    lines = (f"    lambda x: x[0] * {n}," for n in range(12))
    (path := tmp_path / "many.py").write_text("\n".join(["functions = [", *lines, "]"]))
    for n, f in enumerate(runpy.run_path(str(path))["functions"]):
        before = kernels.COUNTS.runs
        assert np.array_equal(ad.vmap(f, backend="native")(X), n * X[:, 0])
        assert kernels.COUNTS.runs > before


@both
def test_a_gradient_of_several_results_is_refused(backend):
    with pytest.raises(TypeError, match="has_aux"):
        ad.vmap(ad.grad(lambda x: (x[0], x), backend=backend))(X)


def announced(x):
    print("once")
    y = np.tanh(x)
    y.T.reshape(-1)[:] += 1  # typed code finds only here that this is a copy
    return np.sum(y)


@pytest.mark.parametrize("is_inside", [False, True])
def test_an_effect_is_not_repeated_when_typed_code_gives_way(is_inside, capsys):
    def total(scale, x):
        return scale * np.sum(ad.vmap(announced, backend="native")(x))

    x = X.reshape(3, 4, 5)
    found = (ad.grad(total) if is_inside else total)(1.0, x)
    assert found == pytest.approx(np.sum(np.tanh(x)))
    assert capsys.readouterr().out.split() == ["once"] * 3
