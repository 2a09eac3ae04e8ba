"""What finite differences cannot judge: conventions, aliasing, refusals and second derivatives."""

import math

import numpy as np
import pytest
from adcompiler.rules.numpy import writes
from adcompiler.rules.numpy.convolution import chain_convolve
from adcompiler.rules.numpy.einsum import chain_einsum
from adcompiler.rules.numpy.products import chain_matmul

import adcompiler as ad
from adcompiler.runtime.registry import REGISTRY, Elementwise, find_rule

INF, NAN = np.inf, np.nan

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def on_the_tape(f, x):
    return ad.pullback(f, x)[1](1.0)[0]


def through_grad(f, x):
    return ad.grad(f, backend="numpy")(x)


@pytest.fixture(params=[on_the_tape, through_grad])
def gradient(request):
    return request.param


def line_of(value):
    return str(value.__code__.co_firstlineno) if callable(value) else ""


def highest_after_at(x):
    a = x[:1].copy()
    np.maximum.at(a, [0, 0, 0], x[1:])
    return a[0]


TIES = [
    (lambda x: np.max(x), [2, 2, 1, 2], [1 / 3, 1 / 3, 0, 1 / 3]),
    (lambda x: np.min(x, initial=1.0), [1, 2], [0.5, 0]),
    (lambda x: np.nanmax(x), [2, NAN, 2], [0.5, 0, 0.5]),
    (lambda x: np.maximum(x[0], x[1]) + np.fmin(x[0], 1), [1, 1], [1, 0.5]),
    (lambda x: np.sum(np.clip(x, 0, 1)), [-1, 0, 0.5, 1], [0, 0.5, 1, 0.5]),
    (lambda x: np.sort(x)[-1], [2, 2, 1, 2], [1 / 3, 1 / 3, 0, 1 / 3]),
    (lambda x: np.median(x), [1, 0, 1, 1, 5], [1 / 3, 0, 1 / 3, 1 / 3, 0]),
    (lambda x: np.unique(x)[0], [1, 2, 1], [0.5, 0, 0.5]),
    (lambda x: np.maximum.accumulate(x)[-1], [2, 2, 1, 2], [1 / 3, 1 / 3, 0, 1 / 3]),
    (highest_after_at, [2, 2, 1, 2], [1 / 3, 1 / 3, 0, 1 / 3]),
]
ZERO_SLOPES = [
    (lambda x: np.sum(np.abs(x) + np.fabs(x) + np.abs(1j * x)), [0, 0], [0, 0]),
    (lambda x: np.hypot(x[0], x[1]) + math.hypot(x[0], x[1], x[0]), [0, 0], [0, 0]),
    (lambda x: math.dist(x, [1, 2]), [1, 2], [0, 0]),
    (lambda x: np.std(x) + np.nanstd(x), [0.1, 0.1, 0.1], [0, 0, 0]),
    (lambda x: np.angle(x[0] + 1j * x[1]) + np.arctan2(x[0], x[1]), [0, 0], [0, 0]),
    (lambda x: np.sum(np.abs(np.sign(1j * x))), [0, 0], [0, 0]),
    (lambda x: x[0] ** 0 + 0.0 ** x[1] + math.pow(x[0], 0), [0, 2], [0, 0]),
    (lambda x: math.cos(math.sqrt(x[0])), [0], [-0.5]),
]
NOT_FINITE = [
    (lambda x: math.sqrt(x[0]) + math.cbrt(x[1]) + math.asin(x[2]), [0, 0, 1], [INF] * 3),
    (lambda x: float(x[0]) ** 0.5 + math.pow(x[1], 0.5), [0, 0], [INF, INF]),
    (lambda x: np.sum(np.sqrt(x)), [-1, 4], [NAN, 0.25]),
    (lambda x: np.max(x * x), [1, NAN], [0, NAN]),
    (lambda x: np.sum(np.array([[NAN, 1], [2, 3]]) @ x), [1, 1], [NAN, 4]),
    (lambda x: (np.array([[NAN, INF], [2, 3]]) @ x)[1], [1, 1], [2, 3]),
    (lambda x: np.sum(np.sqrt(np.eye(2) @ x)), [0, 4], [INF, 0.25]),
    (lambda x: np.einsum("i,i,i", x, [0, 1], [INF, 2]), [1, 1], [0, 2]),
    (lambda x: np.cumprod(x)[1], [2, 3, INF, NAN], [3, 2, 0, 0]),
    (lambda x: np.prod(x), [1e-200, 1e-200, 3], [3e-200, 3e-200, 0]),
    (lambda x: np.cumprod(x)[2], [1e-200, 1e-200, 3], [3e-200, 3e-200, 0]),
    (lambda x: np.var(np.stack([x, x * NAN]), 1)[0], [1, 3], [-1, 1]),
    (lambda x: np.logaddexp(x[0], x[1]) + np.logaddexp2(x[0], x[1]), [1, -INF], [2, 0]),
    (lambda x: np.logaddexp(x[0], x[1]), [INF, 1], [1, 0]),
    (lambda x: np.exp(np.logaddexp.reduce(x)), [-INF, -INF], [0, 0]),
    (
        lambda x: np.interp(x[0], [0, 1, 2], [0, 2, NAN]) + np.interp(x[1], [0, 1], x),
        [0.5, INF],
        [2, 1],
    ),
]


@pytest.mark.parametrize(("f", "x", "expected"), [*TIES, *ZERO_SLOPES, *NOT_FINITE], ids=line_of)
def test_convention(gradient, f, x, expected):
    scale = max([abs(slope) for slope in expected if 0 < abs(slope) < INF], default=1)
    np.testing.assert_allclose(gradient(f, np.array(x, float)), expected, 0, 1e-14 * scale)


@pytest.mark.parametrize(
    "constant",
    [
        lambda x: np.argmax(x) + x.argmin() + np.argsort(x)[0] + np.searchsorted(x, x[1]),
        lambda x: np.sum(np.floor(x) + np.round(x, 1) + x.round() + np.sign(x) + x // 2),
        lambda x: np.sum(np.isfinite(x) + np.isclose(x, 1) + np.greater.outer(x, x)) + x.any(),
        lambda x: np.sum(np.ones_like(x) + np.full_like(x, 2) + np.eye(np.size(x))),
        lambda x: np.finfo(np.result_type(x)).eps + np.count_nonzero(x) + np.where(x)[0][1],
        lambda x: x[0].is_integer() + math.floor(x[1]) + round(x[1], 1) + np.int64(x[1]),
        lambda x: x[0].round() + x[1].astype(int) + math.isclose(x[0], 1) + x[0].argmax(),
    ],
    ids=line_of,
)
def test_result_without_a_derivative_is_a_constant(gradient, constant):
    x = np.array([0.3, 1.7, 2.2])
    np.testing.assert_allclose(gradient(lambda x: x[0] * constant(x), x), [constant(x), 0, 0])


@pytest.mark.parametrize(
    "derive",
    [
        np.asarray,
        np.array,
        np.real,
        np.conj,
        np.atleast_3d,
        np.real_if_close,
        np.ascontiguousarray,
        np.asfortranarray,
        np.float64,
        lambda a: np.ascontiguousarray(a[::2]),
        lambda a: np.array(a, copy=None, ndmin=3),
        lambda a: np.astype(a, float, copy=False),
        lambda a: a.conj(),
        lambda a: np.diff(a, 0),
        lambda a: np.einsum("ij->ji", a),
        lambda a: np.einsum("ii->i", a[::2, ::2]),
        lambda a: np.split(a, [1])[1],
        lambda a: np.broadcast_arrays(a, 1.0)[0],
        lambda a: np.meshgrid(a[0], a[1], copy=False, sparse=True)[1],
        lambda a: np.trim_zeros(a[0]),
        lambda a: np.nan_to_num(a, copy=False),
        lambda a: np.apply_over_axes(lambda v, axis: v, a, 0),
        lambda a: np.take(a, 1, axis=0),
        lambda a: np.tile(a, 1),
        lambda a: np.block([a]),
        lambda a: a.flatten(),
        lambda a: a.T.reshape(-1),
    ],
    ids=lambda f: getattr(f, "__name__", "")[:20],
)
def test_result_shares_memory_just_when_the_librarys_does(derive):
    def f(x):
        a = x * x
        b = derive(a)
        before = np.sum(np.cos(b))
        b *= x[0, 1]
        a[1] += x[2]
        return before + np.sum(np.sin(a)) + 2 * np.sum(np.sin(b))

    x, step = np.random.default_rng(0).normal(size=(2, 3, 3))
    slope = (f(x + 1e-6 * step) - f(x - 1e-6 * step)) / 2e-6
    for gradient in (on_the_tape, through_grad):
        assert np.sum(gradient(f, x) * step) == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(np.exp(x, where=x > 0, out=None)),
        lambda x: np.sum(np.pad(x, 1, lambda vector, widths, axis, options: None)),
        lambda x: np.sum(np.subtract.reduce(x)),
    ],
    ids=line_of,
)
def test_call_that_no_rule_covers_is_refused(gradient, f):
    with pytest.raises(ad.ADError) as refusal:
        gradient(f, np.array([1.0, 2.0]))
    assert refusal.value.filename == __file__


@pytest.mark.parametrize(
    "write",
    [
        lambda a: np.put(a, 5, a[0]),
        lambda a: np.put(a, 0, a[0], mode="other"),
        lambda a: np.putmask(a, [True], a),
        lambda a: np.place(a, a > 0, []),
        lambda a: np.copyto(np.zeros(2, int), a),
        lambda a: np.fill_diagonal(a, 1.0),
        lambda a: a.fill(a),
        lambda a: np.add.at(a, [2], 1.0),
        lambda a: np.add.at(np.zeros(3), [0, 1, 2], a),
        lambda a: np.add(a, a, out=np.zeros(2, int)),
        lambda a: np.random.default_rng(0).normal(0, -a),
        lambda a: np.piecewise(a, [a > 0], [1, 2, 3]),
    ],
    ids=line_of,
)
def test_mistake_raises_what_the_plain_call_does(gradient, write):
    with pytest.raises((TypeError, ValueError, IndexError)) as plain:
        write(np.array([1.0, 2.0]))
    with pytest.raises(plain.type):
        gradient(lambda x: write(x * x), np.array([1.0, 2.0]))


@pytest.mark.parametrize(
    "apply",
    [
        lambda f, x: np.vectorize(f)(x),
        lambda f, x: np.vectorize(f, cache=True)(x),
        lambda f, x: np.vectorize(f, signature="()->()")(x),
        lambda f, x: np.apply_along_axis(f, 0, x),
        lambda f, x: np.piecewise(x, [x > 1, x > 9], [f, f, f]),
        lambda f, x: np.fromiter(map(f, x), float, count=1),
        lambda f, x: math.fsum(map(f, x)),
    ],
    ids=line_of,
)
def test_callback_runs_as_often_as_in_the_plain_call(gradient, apply):
    calls = []

    def noted(value):
        calls.append(type(value))
        return value * value

    x = np.array([1.0, 2.0])
    apply(noted, x)
    plain, calls[:] = list(calls), []
    gradient(lambda x: np.sum(apply(noted, x)), x)
    assert calls == plain


def test_draw_with_no_spread_still_has_a_slope_in_its_scale(gradient):
    found = gradient(lambda scale: np.random.default_rng(4).normal(1e9, scale), 0.0)
    assert found == np.random.default_rng(4).standard_normal()


class Signal:
    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return self.data**2


def test_object_is_read_through_its_array_method(gradient):
    found = gradient(lambda x: np.sum(Signal(x)) + np.asarray(Signal(x))[0], np.array([1.0, 2.0]))
    np.testing.assert_array_equal(found, [4, 4])


# Rules are differentiable themselves.


def cotangents(arrays, dy, function, constants):
    entries = find_rule(function).function(*arrays, *constants)[1](dy)[: len(arrays)]
    return [entry() if callable(entry) else entry for entry in entries]


MATRIX = (2, 3)
PULLBACKS = [
    *[(f, [MATRIX], [1]) for f in (np.sum, np.mean, np.prod, np.max, np.var, np.std, np.sort)],
    *[(f, [MATRIX], [1]) for f in (np.cumsum, np.cumprod, np.roll, np.tile, np.diag, np.triu)],
    *[(f, [MATRIX], []) for f in (np.conj, np.array, np.trace, np.concatenate, np.stack)],
    *[(f, [(3, 2)], []) for f in (np.logaddexp.accumulate, np.maximum.accumulate, np.hstack)],
    *[(f, [MATRIX, (3, 2)], []) for f in (np.matmul, chain_matmul, np.dot, np.vdot, np.outer)],
    *[(np.matmul, shapes, []) for shapes in ([(3,), (3,)], [(2, 2, 3), (3,)], [(3,), (2, 3, 2)])],
    *[(f, [(4,), (2,)], ["same"]) for f in (np.convolve, np.correlate)],
    (chain_convolve, [(4,), (2,)], [1, 2]),
    (np.tensordot, [MATRIX, (3, 2)], [1]),
    (np.einsum, [(3, 3), [0, 0], MATRIX, [1, 0]], []),
    (chain_einsum, ["ij,j->i", MATRIX, (3,)], []),
    (np.clip, [MATRIX, (3,), (3,)], []),
    (np.add.reduceat, [(4,)], [[0, 2, 1]]),
    (np.roots, [(4,)], []),
    (math.dist, [(3,), (3,)], []),
    (writes.contested, [np.maximum, (2,), np.array([0, 1, 0]), (3,)], []),
]


@pytest.mark.parametrize(
    ("function", "operands", "constants"), PULLBACKS, ids=lambda v: getattr(v, "__name__", "")
)
def test_pullback_has_the_right_derivative(function, operands, constants):
    rng = np.random.default_rng(0)
    args = [rng.normal(size=a) if isinstance(a, tuple) else a for a in operands]
    y = function(*args, *constants)
    ad.check(cotangents, args, y + 1, function, constants, argnums=(0, 1))
    ad.check(cotangents, args, 0 * y, function, constants, argnums=1)


@pytest.mark.parametrize("function", [np.prod, np.cumprod])
def test_pullback_of_a_product_with_zeros_has_the_right_derivative(function):
    x = np.array([2.0, 0.0, 3.0, 0.0, -1.0])
    ad.check(cotangents, [x], function(x) + 1, function, [], argnums=(0, 1))


def partials(args, function):
    y = function(*args)
    return [1.0 * partial(y, *args) for partial in find_rule(function).partials if partial]


def test_partials_have_the_right_derivatives():
    find_rule(np.sin)
    for function, rule in list(REGISTRY.rules.items()):
        name = getattr(function, "__name__", "")
        ours = any(getattr(module, name, None) is function for module in (math, np))
        linear = isinstance(function, type) or name == "ldexp"
        if isinstance(rule, Elementwise) and ours and not linear:
            args = [1.7] if "cosh" in name else [0.6, 0.45, 0.2]
            ad.check(partials, args[: len(rule.partials)], function, argnums=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_mode_is_read_as_numpy_reads_it():
    def f(a):
        return np.sum(np.take(a, [-1, 7], mode="C"))

    try:
        f(np.ones(3))
    except ValueError:
        pytest.skip("this NumPy takes only the modes' full names")
    assert ad.grad(f)(np.ones(3)).tolist() == [1, 0, 1]
    assert ad.grad(lambda a: f(a[:2]))(np.ones(3)).tolist() == [1, 1, 0]
