"""Every way of taking a derivative, inside every other."""

import itertools
import math

import numpy as np
import pytest
import scipy.linalg

import adcompiler as ad
from adcompiler.driver import kernels

X = np.array([0.6, 1.7, 0.9])
U, V = np.array([0.3, -0.8, 0.5]), np.array([-0.4, 0.2, 0.7])


def by_pullback(f, v):
    return lambda x: ad.pullback(f, x)[1](1.0)[0] @ v


# Each turns a scalar function into its slope along a vector.
WAYS = {
    "grad": lambda f, v: lambda x: ad.grad(f)(x) @ v,
    "pullback": by_pullback,
    "jvp": lambda f, v: lambda x: ad.jvp(f, (x,), (v,))[1],
    "forward": lambda f, v: lambda x: ad.jacobian(f, mode="forward")(x) @ v,
    "reverse": lambda f, v: lambda x: ad.jacobian(f, mode="reverse")(x) @ v,
}


def typed_loop(x):
    y = x.copy()
    for i in range(9):
        y[i % 3] += 0.3 * math.sin(y[(i + 1) % 3]) * y[i % 3]
    return y @ y


def loop_among_objects(x):
    state = {"u": np.exp(-x), "log": []}
    try:
        u = state["u"][::-1]
    finally:
        state["log"].append(x[0] * x[1])
    for i in range(9):
        u[1:] *= np.cos(u[:-1] * x[i % 3])
    return np.sum(np.sin(state["u"])) * state["log"][0]


def writes_everywhere(x):
    with np.errstate(all="ignore", call=None):
        a = np.zeros((2, 3))
        a[0] = x
        windows = np.lib.stride_tricks.sliding_window_view(a[0], 2)
        total = np.sum(np.sin(windows) * windows[::-1])
        np.add.at(a, ([1, 1, 0], [0, 0, 2]), x * x)
        a[[0, 0], [1, 1]] = a[1, :1] * x[1:]
        a.T[::2] *= np.sort(x)[1:]
        return total * np.linalg.slogdet(a @ a.T + np.eye(2))[1] + math.fsum(v**3 for v in x)


def through_complex_numbers(x):
    z = np.fft.fft(x * np.exp(1j * x))
    return np.sum(np.abs(z) ** 3) / 9 + np.imag(z[1] * np.conj(z[2]))


PROGRAMS = [typed_loop, loop_among_objects, writes_everywhere, through_complex_numbers]


def differenced(f, v, step):
    def slope(x):
        near, far = (f(x + h * v) - f(x - h * v) for h in (step, 2 * step))
        return (8 * near - far) / (12 * step)

    return slope


@pytest.fixture(autouse=True)
def on_numpy(monkeypatch):
    monkeypatch.setenv("ADCOMPILER_BACKEND", "numpy")


@pytest.mark.parametrize("f", PROGRAMS)
def test_second_derivative_by_each_pair_of_ways(f):
    wanted = differenced(differenced(f, U, 1e-3), V, 1e-3)(X)
    for inner, outer in itertools.product(WAYS, WAYS):
        found = WAYS[outer](WAYS[inner](f, U), V)(X.copy())
        assert found == pytest.approx(wanted, 1e-6), (outer, inner)
    assert ad.hvp(f)(X, U) @ V == pytest.approx(wanted, 1e-6)
    assert V @ ad.hessian(f)(X) @ U == pytest.approx(wanted, 1e-6)


@pytest.mark.parametrize("f", PROGRAMS)
def test_third_derivative_in_each_order_of_modes(f):
    wanted = differenced(lambda x: ad.hvp(f)(x, U) @ V, U + V, 1e-3)(X)
    for ways in itertools.product(("pullback", "jvp"), ("grad", "jvp"), ("grad", "jvp")):
        outer, middle, inner = (WAYS[name] for name in ways)
        assert outer(middle(inner(f, U), V), U + V)(X) == pytest.approx(wanted, 1e-6), ways


@pytest.mark.parametrize("inner", WAYS)
@pytest.mark.parametrize("outer", ["grad", "pullback", "jvp"])
def test_inner_function_writes_to_its_argument_and_has_an_active_direction(outer, inner):
    def damped(u):
        for _ in range(8):
            u[1:] *= np.cos(u[:-1])
        return u @ u

    def loss(x, slope_along):
        u = 0.5 * x
        return slope_along(damped, np.sin(x))(u) * np.sum(u)

    def plainly(f, v):
        def slope(u):
            found = differenced(lambda w: f(w.copy()), v, 1e-3)(u)
            f(u)
            return found

        return slope

    wanted = differenced(lambda x: loss(x, plainly), V, 1e-3)(X)
    assert WAYS[outer](lambda x: loss(x, WAYS[inner]), V)(X) == pytest.approx(wanted, 1e-6)


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(WAYS, WAYS)))
def test_perturbations_stay_apart(outer, inner):
    def f(x):
        return x[0] * WAYS[inner](lambda y: np.sum(x * y * y + x), U)(x)

    wanted = differenced(lambda x: x[0] * (2 * x * x) @ U, V, 1e-3)(X)
    assert WAYS[outer](f, V)(X) == pytest.approx(wanted)


def with_a_typed_tangent(x):
    return np.array([typed_loop(x), x[0] * x[1], np.linalg.det(np.diag(x))])


def with_a_zero_factor(x):
    return x * np.prod(x - X * [1, 0, 0])


def with_no_typed_tangent(x):
    a = np.diag(x) + 0.1
    while a[0, 0] < 2:
        a[0] += (
            np.linalg.cholesky(a)[2]
            if a[0, 0] < 1
            else np.sum(np.stack([x, x]), 0).clip(0.5, 9) + np.linalg.outer(x, x)[0]
        )
    return a[0]


@pytest.mark.parametrize("f", [with_a_typed_tangent, with_a_zero_factor, with_no_typed_tangent])
def test_back_that_was_made_beforehand_is_linear_in_its_cotangent(f):
    assert not ad.source(lambda x: f(x)[0], X).dynamic_lines
    back, wanted = ad.pullback(f, X)[1], ad.jacobian(f)(X) @ U

    def slope(w):
        return back(w * w)[0] @ U

    for outer in WAYS.values():
        assert outer(slope, V)(X) == pytest.approx((2 * X * V) @ wanted)
    np.testing.assert_allclose(ad.hessian(slope)(X), 2 * np.diag(wanted), atol=1e-14)


def test_methods_of_the_decorator_nest():
    class Spring:
        @ad.differentiable
        def energy(self, x):
            return self.stiffness * x**4

    def force_at_two(stiffness):
        spring = Spring()
        spring.stiffness = stiffness**2
        return spring.energy.grad(2.0) + spring.energy.pullback(1.0)[1](stiffness)[0]

    assert ad.grad(force_at_two)(3.0) == 32 * 6 + 12 * 9


def test_inner_derivative_of_a_buffer_is_not_rejected():
    def f(x):
        out = ad.Buffer(x)
        for i in range(3):
            out[i] = x[i] * x[i - 1] ** 2
        return np.max(out.copy()) * np.sum(out[::2])

    found = ad.grad(lambda x: ad.grad(f)(x) @ U, mutation="reject")(X)
    np.testing.assert_allclose(found, ad.hvp(f)(X, U))
    with pytest.raises(ad.MutationError):
        ad.grad(lambda x: ad.grad(typed_loop, mutation="reject")(x) @ U)(X)


@pytest.mark.parametrize(
    ("square", "curvature"),
    [
        (lambda r: np.sum(np.abs(r) ** 2), 2 * np.eye(3)),
        (lambda r: sum(abs(v) * abs(v) for v in r[:2]), np.diag([2.0, 2, 0])),
        (lambda r: np.sum(np.square(np.abs(r * (1 + 1j)))), 4 * np.eye(3)),
        (lambda r: (np.linalg.norm(r) / 2) ** 2, np.eye(3) / 2),
        (lambda r: 0.5 * (n := np.linalg.norm(r)) * n, np.eye(3)),
        (lambda r: np.hypot(r[0], r[1]) ** 2, np.diag([2.0, 2, 0])),
        (lambda r: scipy.linalg.norm(r) ** 2 + math.dist(r, [0, 0, 0]) ** 2, 4 * np.eye(3)),
        (lambda r: np.nanstd(r) ** 2, 2 * (np.eye(3) - 1 / 3) / 3),
        (lambda r: np.std(r) ** 2, 2 * (np.eye(3) - 1 / 3) / 3),
    ],
)
def test_square_of_a_root_is_smooth_at_zero(square, curvature):
    np.testing.assert_allclose(ad.hessian(square)(np.zeros(3)), curvature, atol=1e-15)
    np.testing.assert_allclose(ad.hvp(square)(np.zeros(3), U), curvature @ U, atol=1e-15)


def test_nested_loop_runs_natively():
    wanted, before = ad.hvp(loop_among_objects)(X, U), kernels.COUNTS.runs
    found = ad.grad(lambda x: ad.grad(loop_among_objects)(x) @ U, backend="native")(X)
    np.testing.assert_allclose(found, wanted)
    assert kernels.COUNTS.runs >= before + 2


def test_side_effects_happen_once():
    calls = []

    def f(x):
        calls.append(1)
        return np.sum(np.sin(x) ** 2)

    ad.hessian(f)(X)
    ad.grad(lambda x: np.sum(ad.hessian(f)(x)))(X)
    assert calls == [1, 1]


def test_refusal_inside_an_inner_function_names_its_line():
    def inner(v):
        return np.sum(np.frombuffer(v.tobytes()))

    with pytest.raises(ad.MissingRuleError) as caught:
        ad.grad(lambda x: np.sum(ad.grad(inner)(x)))(X)
    assert caught.value.lineno == inner.__code__.co_firstlineno + 1
