"""The conventions of `grad`, `value_and_grad` and `pullback`, on the typed and the general path."""

import collections
import concurrent.futures
import dataclasses
import functools
import math
import pickle
import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adcompiler as ad

X = np.array([1.0, 2.0, 3.0])
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    bias: float
    name: str = "layer"


@pytest.fixture(params=["typed", "general"])
def via(request):
    """Gives a function as it is, or inside one that cannot be typed."""

    def general(f):
        def call(*args, **kwargs):
            try:
                return f(*args, **kwargs)
            except StopIteration:
                return None

        return call

    return general if request.param == "general" else lambda f: f


def polynomial(a, x, power=2):
    return a * np.sum(x**power)


def test_argnums(via):
    f = via(polynomial)
    assert ad.grad(f)(2.0, X) == 14
    assert_allclose(ad.grad(f, -1)(2.0, X), 4 * X)
    assert ad.grad(f, (0,))(2.0, X) == (14,)
    d_x, d_a, d_x_again = ad.grad(f, (1, 0, 1))(2.0, X)
    assert d_a == 14 and list(d_x) == list(d_x_again) == [4, 8, 12]
    assert not np.shares_memory(d_x, d_x_again)


def test_keywords_are_passed_on(via):
    assert ad.value_and_grad(via(polynomial))(2.0, x=X, power=3) == (72, 36)
    assert ad.pullback(via(polynomial), 2.0, kwargs={"x": X, "power": 3})[1](1.0) == (36,)


def test_has_aux(via):
    f = via(lambda x: (x**3, {"square": x**2, "note": "hello"}))
    aux = {"square": 4, "note": "hello"}
    assert ad.grad(f, has_aux=True)(2.0) == (12, aux)
    assert ad.value_and_grad(f, has_aux=True)(2.0) == ((8, aux), 12)
    y, back, found = ad.pullback(f, 2.0, has_aux=True)
    assert (y, back(1.0), found) == (8, (12,), aux)


def test_integers_are_taken_as_floats(via):
    f = via(lambda x: np.sum(np.asarray(x) ** -1))
    assert ad.grad(f)(2) == -0.25
    assert_array_equal(ad.grad(f)(np.array([1, 2])), np.array([-1, -0.25]), strict=True)
    assert ad.grad(f)([1, 2]) == [-1, -0.25]
    assert ad.grad(via(lambda layer: layer.bias**2))(Layer(X, 3)).bias == 6


def test_a_gradient_has_the_structure_of_its_argument(via):
    def f(p):
        return np.sum(p["layer"].weights) * p["point"].x + p["list"][0] ** p["list"][1]

    layer = Layer(X.astype(np.float32), 0.5)
    d = ad.grad(via(f))({"layer": layer, "point": Point(2.0, 5.0), "list": [3.0, 2, None]})
    assert list(d) == ["layer", "point", "list"]
    assert type(d["point"]) is Point and d["point"] == (6, 0) and d["list"] == [6, None, None]
    assert type(d["layer"]) is Layer and (d["layer"].bias, d["layer"].name) == (0, None)
    assert_array_equal(d["layer"].weights, np.full(3, 2, np.float32), strict=True)


def test_gradients_share_no_memory(via):
    weights = X.copy()
    gradient = ad.grad(via(lambda a, b: (a + b) @ weights), (0, 1))
    arrays = [*gradient(X, X), *gradient(X, X), weights]
    for number, array in enumerate(arrays):
        array += number
    assert [array[0] for array in arrays] == [1, 2, 3, 4, 5]


def test_a_constant_result_has_gradient_zero(via):
    assert_array_equal(ad.grad(via(lambda x: len(x)))(X), np.zeros(3), strict=True)


def test_the_complex_gradient_descends(via):
    assert ad.grad(via(lambda z: abs(z) ** 2))(3 + 4j) == pytest.approx(6 + 8j)


def test_zero_cancels_infinity(via):
    f = via(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0.0)))
    assert_array_equal(ad.grad(f)(np.array([0.0, 4.0])), [0, 0.25])


def test_arguments_end_as_the_plain_call_leaves_them(via):
    def f(x, out):
        x[0] *= x[1]
        out[:] = x**2
        return np.sum(out)

    x, out = X.copy(), np.zeros(3)
    assert_allclose(ad.grad(via(f))(x, out), [8, 8, 6])
    assert (list(x), list(out)) == ([2, 2, 3], [4, 4, 9])


def test_back_takes_the_structure_of_the_result(via):
    y, back = ad.pullback(via(lambda a, n, x: {"scaled": a * x, "rest": (a**n, n)}), 2.0, 3, X)
    d_a, d_n, d_x = back({"scaled": np.ones(3), "rest": (1.0, "ignored")})
    assert (d_a, d_n, list(d_x)) == (18, None, [2, 2, 2])
    assert back({"scaled": None, "rest": (1.0, None)})[0] == 12
    assert back(None)[0] == 0
    assert back(y)[0] == 28 + 96


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_back_repeats_and_is_unaffected_by_later_writes(via, backend):
    def products(x, scale):
        y = x * scale
        for i in range(1, len(y)):
            y[i] *= y[i - 1]
        return y

    x, scale = X.copy(), np.ones(3)
    y, back = ad.pullback(via(products), x, scale, argnums=0, backend=backend)
    x[:] = scale[:] = y[:] = 0
    for seed, row in zip(np.eye(3), [[1, 0, 0], [2, 1, 0], [6, 3, 2]], strict=True):
        assert_allclose(back(seed)[0], row)
        assert seed.sum() == 1
    assert not y.any() and not x.any()


def test_buffers_may_be_written_under_reject(via):
    def f(x):
        table, row = ad.Buffer(x, (2, 3)), ad.bufferfrom(x)
        table[:] = x
        row[0] = x[1] * x[2]
        table[1] = row
        return np.sum(table.copy() ** 2)

    assert_allclose(ad.grad(via(f), mutation="reject")(X), [2, 44, 36])


def test_a_buffer_in_a_plain_call():
    assert ad.Buffer(np.arange(3)).dtype == np.float64
    buffer = ad.Buffer(np.ones(2, np.float32), shape=(4, 2))
    assert (buffer.shape, buffer.ndim, len(buffer), buffer.dtype) == ((4, 2), 2, 4, np.float32)
    assert type(buffer.copy()) is np.ndarray and not buffer.any()
    assert not np.shares_memory(ad.bufferfrom(X), X)


def test_reject_allows_writes_of_constants_and_writes_that_do_not_run(via):
    def f(x, write):
        weights, y = np.ones(3), x * 2
        weights[0] = 5.0
        if write:
            y[0] = 0.0
        return y @ weights

    gradient = ad.grad(via(f), mutation="reject")
    assert_allclose(gradient(X, False), [10, 2, 2])
    with pytest.raises(ad.MutationError, match=r"y\[0\] = 0.0"):
        gradient(X, True)


def test_stop_gradient(via):
    def f(p):
        fixed = ad.stop_gradient(p)
        return p["a"] * fixed["a"] + p["x"] @ fixed["x"]

    d = ad.grad(via(f))({"a": 5.0, "x": X})
    assert d["a"] == 5 and list(d["x"]) == [1, 2, 3]


def test_tree_map_takes_a_step_and_keeps_other_leaves(via):
    layer = Layer(X, 1.0)
    d = ad.grad(via(lambda layer: np.sum(layer.weights) * layer.bias))(layer)
    moved = ad.tree_map(lambda p, g: p - 0.5 * g, layer, d)
    assert (list(moved.weights), moved.bias, moved.name) == ([0.5, 1.5, 2.5], -2, "layer")
    doubled = via(lambda p: sum(ad.tree_map(lambda v: v * v, p)))
    assert ad.grad(doubled)((2.0, 3.0)) == (4, 6)


def test_any_callable():
    class Callable:
        def __call__(self, x):
            return x**2

    assert ad.grad(math.sin)(0.0) == ad.grad(np.tanh)(0.0) == 1
    assert ad.grad(Callable())(3.0) == 6
    assert ad.grad(functools.partial(polynomial, x=X, power=1))(2.0) == 6


def test_gradient_functions_and_errors_can_be_pickled():
    again = pickle.loads(pickle.dumps(ad.value_and_grad(math.hypot, (0, 1))))
    assert again(3.0, 4.0) == (5, (0.6, 0.8))
    with pytest.raises(ad.MissingRuleError) as caught:
        ad.grad(lambda x: pickle.loads(pickle.dumps(x)))(1.0)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (str(error), error.filename) == (str(caught.value), __file__)


@pytest.mark.parametrize("backend", ["numpy", "native", "auto"])
def test_threads_share_one_gradient_function(via, backend):
    def cubes(x):
        y = np.zeros(len(x))
        for i in range(len(x)):
            y[i] = x[i] ** 3
        return np.sum(y)

    gradient = ad.grad(via(cubes), backend=backend)
    points = [np.linspace(1, n, 200 + n) for n in range(24)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        for x, found in zip(points, pool.map(gradient, points), strict=True):
            assert_allclose(found, 3 * x**2)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_an_exception_keeps_its_type_and_shows_the_users_line(via, backend):
    def overrun(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * x[i + 1]
        return total

    with pytest.raises(IndexError) as caught:
        ad.grad(via(overrun), backend=backend)(np.ones(20))
    lines = [frame.line for frame in traceback.extract_tb(caught.tb)]
    assert "total += x[i] * x[i + 1]" in lines


def test_the_environment_sets_the_default_back_end(monkeypatch):
    monkeypatch.setenv("ADCOMPILER_BACKEND", "fast")
    with pytest.raises(ValueError, match="ADCOMPILER_BACKEND is 'fast'"):
        ad.grad(polynomial)
    assert ad.grad(polynomial, backend="numpy")(2.0, X) == 14


def back_of(f, *args):
    return ad.pullback(f, *args)[1]


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: ad.grad(1.0), TypeError, "expected a function"),
        (lambda: ad.grad(polynomial, "a"), TypeError, "give an int"),
        (lambda: ad.grad(polynomial, backend="gpu"), ValueError, "'numpy', 'native'"),
        (lambda: ad.grad(polynomial, 1)(2.0, x=X), TypeError, "by position"),
        (lambda: ad.grad(polynomial)("a", X), TypeError, "holds no float"),
        (lambda: ad.grad(polynomial)(2.0), TypeError, "missing 1 required"),
        (lambda: ad.grad(lambda x: x * 2)(X), TypeError, "np.sum"),
        (lambda: ad.grad(lambda x: None)(X), TypeError, "`return`"),
        (lambda: ad.grad(lambda x: (x, x))(1.0), TypeError, "has_aux=True"),
        (lambda: ad.grad(lambda x: x * 1j)(1.0), TypeError, "real part"),
        (lambda: ad.grad(lambda x: x, has_aux=True)(1.0), TypeError, r"\(value, aux\)"),
        (lambda: ad.pullback(polynomial, 2, [1, 2]), TypeError, "no argument holds a float"),
        (lambda: back_of(np.sin, X)(1.0), ValueError, r"has shape \(3,\)"),
        (lambda: back_of(lambda x: (x, x), 1.0)(1.0, 1.0), TypeError, "one cotangent"),
        (lambda: back_of(lambda x: (x, x), 1.0)(1.0), ValueError, "its structure"),
    ],
)
def test_misuse_says_what_to_do(call, error, words):
    with pytest.raises(error, match=words):
        call()
