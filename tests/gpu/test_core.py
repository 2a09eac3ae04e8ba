"""What the engine does with CuPy's arrays: memory, writes, transfers, nesting and refusals."""

import copy
import dataclasses
import math
import pickle

import numpy as np
import pytest
from library import counting, cupy

import adcompiler as ad

X = np.array([0.3, -1.2, 0.7, 2.0])


def on_device(values=X):
    return cupy.asarray(np.asarray(values))


def taped(f):
    def on_the_tape(*args):
        with np.errstate(all="ignore", call=None):  # `call` keeps it on the general path
            return f(*args)

    return on_the_tape


@pytest.fixture(params=["typed", "general"])
def path(request):
    return taped if request.param == "general" else lambda f: f


def assert_on_device(found, expected, dtype=np.float64):
    assert type(found) is cupy.ndarray
    assert found.dtype == dtype
    np.testing.assert_allclose(found.get(), expected, 1e-5 if dtype == np.float32 else 1e-12)


def traffic(f, *args):
    """Synchronisations and uploads of a call that has nothing left to compile."""
    f(*copy.deepcopy(args))
    args = copy.deepcopy(args)
    with counting() as counts:
        f(*args)
    if counts.syncs is None:
        pytest.skip("this library does not count")
    return counts.syncs, counts.uploads


# Programs, each judged by finite differences of its plain call


def recurrence(x):
    y = cupy.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = x[0] * y[i - 1] + np.sin(x[i])
    return cupy.sum(y**2)


def swap_of_views(x):
    y = x * x
    y[0], y[1] = y[1], y[0]  # both become y[1], since an element is a view
    return (y * x).sum()


def element_sees_later_write(x):
    y = cupy.exp(x)
    first = y[0]
    y[0] = x[1] * x[2]
    return first * x[3]


def total_is_updated_in_place(x):
    total = x.sum()
    before = total
    total += x[0] ** 2
    return total * before


def accumulation(x):
    total = 0.0
    for value in x:
        total += value * value * x[0]
    return total


def stencil(x):
    u = x.copy()
    for _ in range(9):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) * u[1:-1]
        u[0] = u[1]
    return cupy.sum(u * u)


def strided_views(x):
    a = cupy.outer(x, x)
    a.T[::-1, 1:3] *= x[:2]
    a.reshape(-1)[::5] = x
    return cupy.sum(a[::2] ** 2)


def overwritten_constant(x):
    weights = cupy.ones(4)
    y = weights * x**2
    weights[:] = 3.0
    return cupy.sum(y * weights)


def gather_and_scatter(x):
    places = cupy.arange(6) % 3
    y = x[places] * cupy.arange(6)
    out = cupy.zeros(4)
    cupy.add.at(out, places, y * y)
    out[places[:2]] = x[2:] ** 3
    return cupy.sum(out * x)


def wrapped_indices(x):
    return cupy.sum(x[cupy.arange(-6, 9, 2)] ** 3)


def broadcast_view(x):
    rows = cupy.broadcast_to(x, (3, 4))
    return cupy.sum(rows[1:] ** 3) + rows[0, 2]


def windows(x):
    y = x * x
    view = cupy.lib.stride_tricks.sliding_window_view(y, 2)
    y[1] = x[0] * x[3]
    return cupy.sum(view[:, 0] * view[:, 1] ** 2)


def complex_parts(x):
    z = cupy.zeros(4, complex)
    z.real = x
    z.imag[1:] = x[:-1] ** 2
    return cupy.sum(abs(z[cupy.arange(5) % 4] * (1 + 2j) + 1) ** 2)


def into_destination(x):
    y = cupy.empty(4)
    cupy.multiply(x, x, out=y)
    np.sin(y, y)
    return cupy.sum(y * x)


def agnostic(x):
    xp = cupy.get_array_module(x)
    return xp.sum(xp.tanh(xp.asarray(x)) * xp.arange(4))


def elements_into_an_array(x):
    return cupy.sum(cupy.array([x[0] * x[1], cupy.sin(x[2])]) ** 2)


def copied(x):
    y = copy.deepcopy({"x": x})["x"]
    y[0] = 0
    return cupy.sum(y * copy.copy(x) ** 2)


def reordered_copy(x):
    return cupy.sum(cupy.outer(x, x**2).T.ravel("F")[:7] * cupy.arange(7))


def declared_buffer(x):
    out = ad.Buffer(x, (2, 4))
    out[0] = x * x
    out[1, 1:] = out[0, :-1] * ad.bufferfrom(x)[1:]
    return cupy.sum(out.copy() ** 2)


PROGRAMS = [
    recurrence, swap_of_views, element_sees_later_write, total_is_updated_in_place, accumulation,
    stencil, strided_views, overwritten_constant, gather_and_scatter, wrapped_indices,
    broadcast_view, windows, complex_parts, into_destination, agnostic, elements_into_an_array,
    copied, reordered_copy, declared_buffer,
]  # fmt: skip


@pytest.mark.parametrize("f", PROGRAMS)
def test_derivatives_agree_with_finite_differences(f, path):
    ad.check(path(f), on_device())


@pytest.mark.parametrize("f", PROGRAMS)
def test_second_derivative(f):
    x, v, gradient = on_device(), on_device([1.0, 0.5, -0.3, 0.2]), ad.grad(f)
    expected = (gradient(x + 1e-6 * v) - gradient(x - 1e-6 * v)).get() / 2e-6
    np.testing.assert_allclose(ad.hvp(f)(x, v).get(), expected, 1e-6, 1e-6)


@pytest.mark.parametrize("f", PROGRAMS)
def test_nothing_waits_that_the_plain_call_does_not(f, path):
    x, f = on_device(), path(f)
    plain = traffic(f, x)
    assert traffic(ad.grad(f), x) == plain
    assert traffic(lambda x: ad.pullback(f, x)[1](1.0), x) == plain
    assert traffic(lambda x: ad.jvp(f, (x,), (x,)), x) == plain
    assert traffic(ad.hvp(f), x, x) == plain


@pytest.mark.parametrize(
    "f", [recurrence, swap_of_views, accumulation, stencil, agnostic, declared_buffer]
)
def test_is_typed(f):
    source = ad.source(f, on_device())
    assert source.dynamic_lines == []
    assert "import cupy as cp" in str(source)


# Writes


def test_the_derivative_is_that_of_the_value_which_a_repeated_index_kept(path):
    def f(x):
        y = cupy.zeros((2, 2))
        y[:, cupy.arange(4) // 3] = x
        return cupy.sum(y**2), y

    gradient, y = ad.grad(path(f), has_aux=True)(on_device())
    assert_on_device(gradient, 2 * X * np.sum(y.get().reshape(4, 1) == X, 0))
    (value, _), (slope, _) = ad.jvp(path(f), (on_device(),), (on_device(),))
    assert_on_device(slope, 2 * value.get())


def test_an_overlapping_source_is_read_first(path):
    def f(x):
        y = x * 1
        y[1:] = y[:-1]
        return cupy.sum(y * cupy.arange(4) ** 2)

    value, gradient = ad.value_and_grad(path(f))(on_device())
    assert_on_device(value, X[:3] @ [1, 4, 9])
    assert_on_device(gradient, [1, 4, 9, 0])
    assert_on_device(ad.jvp(path(f), (on_device(),), (on_device(),))[1], X[:3] @ [1, 4, 9])


def test_an_argument_is_left_as_the_plain_call_leaves_it(path):
    def f(x, state):
        state[:2] *= x[:2]
        x[3] = 1.0
        return cupy.sum(state * x)

    x, state = on_device(), on_device([1.0, 2, 3, 4])
    assert_on_device(ad.grad(path(f))(x, state), [0.6, -4.8, 3, 0])
    assert_on_device(state, [0.3, -2.4, 3, 4])
    assert_on_device(x, [0.3, -1.2, 0.7, 1])


def test_a_mask_is_counted_once_as_in_the_plain_call():
    def f(x):
        y = cupy.outer(x, x)
        y[..., x > 0] = x[x > 0] ** 2
        return cupy.sum(y[y < 1] ** 2)

    ad.check(f, on_device())
    assert traffic(ad.grad(f), on_device()) == traffic(f, on_device())


def test_a_host_index_is_sent_once_as_in_the_plain_call():
    def f(x):
        return cupy.sum(x[[0, 0, 3]] * x[np.array([1, 2, 2])])

    assert_on_device(ad.grad(f)(on_device()), [-0.5, 0.3, 2.3, 0.7])
    assert traffic(ad.grad(f), on_device()) == traffic(f, on_device())


def test_a_view_made_from_a_pointer_shares_its_memory(path):
    memory = cupy.zeros(4)
    window = cupy.lib.stride_tricks.as_strided(memory[1:], (2, 2), (8, 8))

    def f(x):
        before = cupy.sum(window * x[0])
        memory[:] = x**2
        return before + cupy.sum(window)

    assert_on_device(ad.grad(path(f))(on_device()), 2 * X * [0, 1, 2, 1])


def test_a_kernel_may_overwrite_a_constant():
    double = cupy.ElementwiseKernel("float64 a", "float64 b", "b = a + a", "double_it")

    def f(x):
        weights = cupy.ones(4)
        y = weights * x**2
        double(weights, weights)
        return cupy.sum(y * weights)

    assert_on_device(ad.grad(f)(on_device()), 4 * X)
    assert traffic(ad.grad(f), on_device()) == (0, 0)


def test_reject_allows_only_buffers(path):
    def f(x, out):
        out[1:] = x[1:] ** 2
        return cupy.sum(out)

    gradient = ad.grad(path(f), mutation="reject")
    assert_on_device(gradient(on_device(), ad.Buffer(on_device())), 2 * X * [0, 1, 1, 1])
    with pytest.raises(ad.MutationError):
        gradient(on_device(), cupy.zeros(4))


# Host and device together


def test_each_gradient_has_its_leafs_library_and_precision(path):
    @dataclasses.dataclass
    class Model:
        rate: float
        shifts: np.ndarray
        weights: object

    def f(model):
        return cupy.sum(cupy.exp(model.rate * model.weights) + model.shifts[1] ** 2)

    weights = X.astype(np.float32)
    gradient = ad.grad(path(f))(Model(0.5, np.array([1, 2], np.float32), on_device(weights)))
    assert type(gradient.rate) is float
    assert gradient.rate == pytest.approx(np.sum(X * np.exp(0.5 * X)), 1e-6)
    np.testing.assert_array_equal(gradient.shifts, np.array([0, 16], np.float32), strict=True)
    assert_on_device(gradient.weights, 0.5 * np.exp(0.5 * X), np.float32)


def test_a_number_is_fetched_once_however_often_it_is_used(path):
    def f(rate, x):
        for step in range(5):
            x = x + math.sin(rate * step) * x * x / 9
        return cupy.sum(x)

    ad.check(path(f), 0.4, on_device())
    assert traffic(ad.grad(path(f), (0, 1)), 0.4, on_device()) == (1, 0)


def test_a_condition_waits_once(path):
    def f(x):
        for _ in range(3):
            x = cupy.sin(x) if x.sum() > 0 else x * x
        return cupy.sum(x)

    ad.check(path(f), on_device())
    assert traffic(ad.grad(path(f)), on_device()) == traffic(f, on_device()) == (3, 0)


def test_the_tangent_of_a_product_does_not_wait():
    def tangent(x):
        return ad.jvp(lambda x: cupy.outer(x, x).astype(np.float32) @ x, (x,), (x,))[1]

    np.testing.assert_allclose(tangent(on_device()).get(), 3 * X * (X @ X), 1e-6)
    assert traffic(tangent, on_device()) == (0, 0)


def test_a_function_of_cupys_on_numbers_alone(path):
    def f(a, b):
        return cupy.fmax(a, b) * cupy.sinc(a)

    assert ad.grad(path(f), (0, 1))(0.5, 2.0) == pytest.approx((-8 / np.pi, 2 / np.pi))
    assert float(ad.jvp(path(f), (0.5, 2.0), (1.0, 1.0))[1]) == pytest.approx(-6 / np.pi)


def uploaded(p):
    return float(cupy.sum(cupy.asarray(p) ** 3 * p[0]))


def downloaded(p):
    y = cupy.sin(cupy.array(p, ndmin=2))
    return np.sum(y.get() ** 2 * cupy.asnumpy(y[0] * p[1])) + y[0, 0].item() + sum(y[0].tolist())


def made_from_numbers(p):
    grid = cupy.linspace(p[0], p[1], 5) * cupy.full(5, p[2]) + cupy.sin(p[3])
    return math.exp(cupy.sum(grid * cupy.array([p[0], 1, 2, 3, p[1]])) / 9)


def elements_cross_over(p):
    on_gpu, on_cpu = cupy.ones(2), np.ones(2)
    on_gpu[0] = p[0] * p[1]
    on_cpu[1] = float(on_gpu[0] * p[2])
    on_gpu.set(on_cpu * p[:2])
    return cupy.sum(on_gpu**2)


@pytest.mark.parametrize("f", [uploaded, downloaded, made_from_numbers, elements_cross_over])
def test_transfers_are_differentiated(f, path):
    assert type(ad.grad(path(f))(X)) is np.ndarray
    ad.check(path(f), X, order=2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: cupy.sum(x * np.ones(4)),
        lambda x: np.ones(4) @ x,
        lambda x: np.asarray(x).sum(),
        lambda x: np.full(3, x[0]).sum(),
        lambda x: cupy.concatenate([x, np.ones(2)]).sum(),
        lambda x: x.__setitem__(slice(2), np.ones(2)),
        lambda x: np.ones(4).__setitem__(slice(None), x),
        lambda x: np.ones(4)[x.argsort()].sum(),
    ],
)
def test_mixed_operands_fail_as_in_the_plain_call(f, path):
    with pytest.raises((TypeError, ValueError)) as plain:
        f(on_device())
    with pytest.raises(plain.type):
        ad.grad(path(f))(on_device())


# Conventions and the rest of the interface


def test_zero_cancels_infinity(path):
    def f(x):
        roots = cupy.where(x > 0, cupy.sqrt(x), 0)
        return cupy.sum(roots) + (cupy.log(cupy.outer(x, x)) @ x)[1] * 0.0

    gradient = ad.grad(path(f))(on_device([0.25, -1.0, 0.0, 4.0]))
    assert_on_device(gradient, [1, 0, 0, 0.25])


def test_the_square_of_abs_is_smooth_at_zero():
    hessian = ad.hessian(lambda x: cupy.sum(cupy.abs(x) ** 2))(on_device([0.0, 1.0]))
    assert_on_device(hessian, 2 * np.eye(2))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_jacobian(mode):
    found = ad.jacobian(lambda a, x: a * x[:2] ** 2, (0, 1), mode=mode)(3.0, on_device())
    np.testing.assert_allclose(found[0], X[:2] ** 2, strict=True)
    assert_on_device(found[1], np.diag(6 * X)[:2])


def test_back_is_differentiable_after_typed_code():
    _, back = ad.pullback(recurrence, on_device())
    slope = ad.grad(lambda d: cupy.sum(back(d)[0]))(on_device(2.0))
    assert_on_device(slope, ad.grad(recurrence)(on_device()).get().sum())


def test_ignored_derivatives():
    def f(x):
        y = x * x
        with ad.ignore_derivatives():
            scale, first = cupy.max(y) + y.sum(), y[:2]
            y[3] = 1.0
        pairs = cupy.lib.stride_tricks.sliding_window_view(first, 2)
        return cupy.sum(y) * scale + cupy.sum(first) + cupy.sum(pairs) + ad.stop_gradient(y)[0]

    assert_on_device(ad.grad(f)(on_device()), 2 * X * [1, 1, 1, 0] * (4 + X @ X))
    assert traffic(ad.grad(f), on_device()) == traffic(f, on_device())


def test_checkpoints():
    def f(x, steps):
        u, total = x.copy(), 0.0
        for _ in steps:
            u[1:] += 0.01 * cupy.sin(u[:-1])
            total = total + ad.checkpoint(lambda v: cupy.sum(v * v))(u)
        return total

    expected = ad.grad(f)(on_device(), range(16)).get()
    gradient = ad.grad(lambda x: f(x, ad.checkpointed(range(16))))
    assert_on_device(gradient(on_device()), expected)
    assert traffic(gradient, on_device()) == (0, 0)
    _, back = ad.pullback(lambda x: f(x, ad.checkpointed(range(16))), on_device())
    assert_on_device(back(1.0)[0], expected)


def test_a_checkpoint_does_not_draw_again():
    def f(x):
        noise = []

        def step(v):
            noise.append(cupy.random.rand(4))
            return cupy.sum(v * noise[0])

        return ad.checkpoint(step)(x), noise[0]

    gradient, noise = ad.grad(f, has_aux=True)(on_device())
    assert_on_device(gradient, noise.get())


def test_forward_mode_keeps_memory_that_only_a_window_refers_to():
    def f(x):
        memory = cupy.zeros(4)
        window = cupy.lib.stride_tricks.sliding_window_view(memory, 2)
        memory[:] = x**2
        del memory
        for _ in range(4):
            x[0] * cupy.ones(100_000)  # enough for dead values to be dropped
        return cupy.sum(window)

    assert_on_device(ad.jvp(f, (on_device(),), (cupy.ones(4),))[1], 2 * X @ [1, 2, 2, 1])


def test_a_rule_for_a_kernel():
    kernel = cupy.ElementwiseKernel("float64 a", "float64 b", "b = a * a * a", "cube")

    def f(x):
        return cupy.sum(kernel(x))

    with pytest.raises(ad.MissingRuleError) as refusal:
        ad.grad(f)(on_device())
    assert refusal.value.lineno == f.__code__.co_firstlineno + 1
    ad.elementwise_rule(kernel, lambda y, a: 3 * a * a)
    assert_on_device(ad.grad(f)(on_device()), 3 * X**2)


def test_a_users_pullback_rule_and_hook():
    def cube(x):
        return x**3

    ad.pullback_rule(cube)(lambda x: (cube(x), lambda dy: (3 * x * x * dy,)))
    ad.check(lambda x: cupy.sum(cube(x) ** 2), on_device(), order=2)
    gradient = ad.grad(lambda x: cupy.sum(cube(ad.hook(x, lambda d: -d))))(on_device())
    assert_on_device(gradient, -3 * X**2)


def test_a_rule_that_writes_is_refused_at_first_and_gives_nan_later():
    def clipped(x):
        cupy.maximum(x, 0, out=x)
        return x * x

    ad.pullback_rule(clipped)(lambda x: (clipped(x), lambda dy: (2 * x * dy,)))
    both = ad.value_and_grad(lambda x: cupy.sum(clipped(x)))
    with pytest.raises(ad.MutationError):
        both(on_device())
    assert_on_device(both(on_device(abs(X)))[1], 2 * abs(X))
    assert traffic(both, on_device(abs(X))) == (0, 0)
    assert_on_device(both(on_device())[0], np.nan)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.data.ptr,
        lambda x: x.__cuda_array_interface__,
        lambda x: x.view(np.int64).sum() * 1.0,
        lambda x: pickle.loads(pickle.dumps(x)).sum(),
        lambda x: float(str(x[0])),
    ],
)
def test_a_way_round_the_tape_is_refused(f):
    with pytest.raises(ad.ADError) as refusal:
        ad.grad(f)(on_device())
    assert refusal.value.lineno == f.__code__.co_firstlineno


def test_flatten():
    vector, unflatten = ad.flatten({"rate": 0.5, "x": on_device()})
    assert_on_device(vector, [0.5, *X])

    def f(vector):
        tree = unflatten(vector)
        return tree["rate"] * cupy.sum(tree["x"] ** 2)

    assert_on_device(ad.grad(f)(vector), [X @ X, *X])
    np.testing.assert_allclose(ad.grad(f)(vector.get()), [X @ X, *X], strict=True)


def test_implicit():
    root = ad.implicit(lambda y, x: y**3 - x, cupy.cbrt)
    assert_on_device(ad.grad(lambda x: cupy.sum(root(x)))(on_device()), np.cbrt(X) / (3 * X))


def test_debug_nans_names_the_line():
    with ad.debug_nans(), pytest.raises(ad.NonFiniteError):
        ad.grad(lambda x: cupy.sum(cupy.sqrt(x)))(on_device([0.0, 1.0]))
