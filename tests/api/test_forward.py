"""`jvp`, and the rules and hooks that it meets."""

import dataclasses

import numpy as np
import pytest
from allocation import warm_peak

import adcompiler as ad

X, V = np.array([0.6, 1.7, 0.9]), np.array([0.3, -0.8, 0.5])


def on_the_tape(f):
    def untyped(*args):
        with np.errstate():
            return f(*args)

    return untyped


either_path = pytest.mark.parametrize("path", [lambda f: f, on_the_tape], ids=["typed", "general"])


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    scale: float
    steps: int


@either_path
def test_structures_none_and_keywords(path):
    def f(model, shift, power=1):
        return {"y": model.weights * model.scale + shift, "n": model.steps, "c": (2.0, shift)}

    y, dy = ad.jvp(path(f), (Model(X, 2.0, 3), 1.0), (Model(V, None, None), 0.5))
    np.testing.assert_allclose(dy["y"], 2 * V + 0.5)
    assert (y["n"], dy["n"], dy["c"]) == (3, None, (0.0, 0.5))
    assert ad.jvp(lambda x, p=1: x**p, (2.0,), (1,), kwargs={"p": 3}) == (8.0, 12.0)


@either_path
def test_tangent_has_the_type_of_the_result_and_memory_of_its_own(path):
    single = X.astype(np.float32)
    y, dy = ad.jvp(path(lambda x, s: (x * s, x, x[1:], x + 0j)), (single, 2.0), (V, 1.0))
    assert [t.dtype for t in dy] == [part.dtype for part in y]
    assert not any(np.shares_memory(a, b) for a in dy for b in (V, *y, *dy) if a is not b)
    np.testing.assert_allclose(dy[0], 2 * V + X, 1e-6)


@either_path
def test_written_argument_ends_as_in_the_plain_call_and_its_tangent_is_kept(path):
    def f(x, out):
        x *= x
        out[:] = x[::-1]
        return out[0]

    x, v, out = X.copy(), V.copy(), np.zeros(3)
    assert ad.jvp(path(f), (x, out), (v, None))[1] == pytest.approx(2 * X[2] * V[2])
    np.testing.assert_array_equal([x, v, out[::-1]], [X * X, V, X * X])


@either_path
def test_constant_broadcasts_the_tangent(path):
    dy = ad.jvp(path(lambda x, c: np.sum(x + c)), (X, np.ones((4, 1))), (V + 1, None))[1]
    assert dy == pytest.approx(4 * np.sum(V + 1))


@either_path
def test_zero_cancels_infinity(path):
    x, v = np.array([0.0, 4.0]), np.array([0.0, 1.0])
    assert ad.jvp(path(lambda x: np.sum(np.sqrt(x))), (x,), (v,))[1] == 0.25


@either_path
def test_determinant_and_product_at_zero(path):
    singular = np.array([[1.0, 2.0], [2.0, 4.0]])
    assert ad.jvp(path(lambda a: np.linalg.det(a)), (singular,), (np.eye(2),))[1] == pytest.approx(
        5
    )
    assert ad.jvp(path(lambda x: np.prod(x)), (X * [0, 1, 1],), (V,))[1] == pytest.approx(
        V[0] * X[1] * X[2]
    )


def test_repeated_eigenvalues_are_refused_only_where_they_matter():
    a, da = np.diag([1.0, 1.0, 3.0]), np.arange(9.0).reshape(3, 3)
    assert ad.jvp(lambda a: np.sum(np.linalg.eigh(a)[0] ** 2), (a,), (da,))[1] == pytest.approx(56)
    for part in (lambda e: e[0][0], lambda e: e[1][0, 0] ** 2):
        with pytest.raises(ad.NonFiniteError):
            ad.jvp(lambda a: part(np.linalg.eigh(a)), (a,), (da,))  # noqa: B023
        with pytest.raises(ad.NonFiniteError):
            ad.jacobian(lambda a: part(np.linalg.eigh(a)), mode="forward")(a)  # noqa: B023


@either_path
def test_no_tape_is_kept(path):
    def f(u):
        for _ in [0] * 400 if path is on_the_tape else range(400):
            u = np.sin(u) * u[0]
        return u

    function, u = path(f), np.ones(10_000)
    # A tape would hold 64 MB.
    assert warm_peak(lambda: ad.jvp(function, (u,), (u,), backend="numpy")) < 8e6


@pytest.mark.parametrize(
    ("primals", "tangents", "error", "words"),
    [
        (X, V, TypeError, r"jvp\(f, \(x,\), \(dx,\)\)"),
        ((X,), (V, V), ValueError, "1 arguments and 2 tangents"),
        ((X,), (V[1:],), ValueError, r"shape \(2,\), but argument 0 has shape \(3,\)"),
        (([X, X],), ([V],), ValueError, "must have its structure"),
        ((X,), (1j * V,), TypeError, "real where its tangent is complex"),
        ((3,), (None,), TypeError, "no argument holds a float"),
    ],
)
def test_misuse(primals, tangents, error, words):
    with pytest.raises(error, match=words):
        ad.jvp(np.sum, primals, tangents)


def hidden(x):
    return np.frombuffer(np.asarray(x).tobytes()).copy()


def ruled(back):
    def cube(x):
        return hidden(x**3)

    ad.pullback_rule(cube)(lambda x: (cube(x), lambda d: (back(d, x),)))
    return cube


@pytest.mark.parametrize(
    ("back", "words"),
    [
        (lambda d, x: hidden(3 * d * x**2), "cannot be followed"),
        (lambda d, x: np.clip(d, -9, 9) * 3 * x**2, "not linear"),
    ],
)
def test_back_that_cannot_be_transposed_needs_a_jvp_rule(back, words):
    cube = ruled(back)
    with pytest.raises(ad.MissingRuleError, match=f"(?s){words}.*ad.jvp_rule"):
        ad.jvp(cube, (X,), (V,))
    np.testing.assert_allclose(ad.jacobian(cube)(X), np.diag(3 * X**2))
    ad.jvp_rule(cube)(lambda primals, tangents: (cube(*primals), 3 * primals[0] ** 2 * tangents[0]))
    np.testing.assert_allclose(ad.jvp(cube, (X,), (V,))[1], 3 * X**2 * V)
    slope = ad.grad(lambda x: np.sum(ad.jvp(cube, (x,), (V,))[1]))(X)
    np.testing.assert_allclose(slope, 6 * X * V)


def test_jvp_rule_alone_serves_both_modes_and_runs_the_function_once():
    calls = []

    def power(x, n=2):
        calls.append(n)
        return hidden(x**n)

    @ad.jvp_rule(power)
    def _(primals, tangents, n=2):
        return power(primals[0], n=n), n * primals[0] ** (n - 1) * tangents[0]

    np.testing.assert_allclose(ad.jvp(lambda x: power(x, n=3), (X,), (V,))[1], 3 * X**2 * V)
    assert calls == [3]
    ad.check(lambda x: power(x, n=3), X, order=2)


def test_check_finds_a_wrong_jvp_rule_and_a_wrong_second_derivative():
    cube = ruled(lambda d, x: 3 * d * x * ad.stop_gradient(x))
    ad.check(cube, X)
    with pytest.raises(ad.CheckError, match="derivative of order 2"):
        ad.check(cube, X, order=2)
    ad.jvp_rule(cube)(lambda primals, tangents: (cube(*primals), tangents[0]))
    with pytest.raises(ad.CheckError, match="in forward mode"):
        ad.check(cube, X)


def test_second_derivative_through_what_a_rule_keeps():
    def from_result(x):
        return hidden(np.exp(x))

    def from_own_work(x):
        return hidden(np.sin(x))

    def from_compiled_work(x):
        return hidden(np.sin(x))

    @ad.pullback_rule(from_result)
    def _(x):
        y = hidden(np.exp(x))
        return y, lambda d: (d * y,)

    @ad.pullback_rule(from_own_work)
    def _(x):
        slope = np.cos(x)
        return from_own_work(x), lambda d: (d * slope,)

    @ad.pullback_rule(from_compiled_work)
    def _(x):
        slope = hidden(np.cos(x))
        return from_compiled_work(x), lambda d: (d * slope,)

    ad.check(from_result, X, order=3)
    ad.check(from_own_work, X, order=3)
    with pytest.raises(ad.MissingRuleError, match="tobytes"):
        ad.hessian(lambda x: np.sum(from_compiled_work(x)))(X)


def test_random_rule_that_runs_again_is_refused():
    rng = np.random.default_rng(0)

    def noisy(x):
        raise NotImplementedError

    @ad.pullback_rule(noisy)
    def _(x):
        noise = rng.normal(size=3)
        return x * x * noise, lambda d: (2 * d * x * noise,)

    with pytest.raises(ad.UnsupportedError, match="gave another value"):
        ad.hessian(lambda x: np.sum(noisy(x)))(X)


def test_hook_changes_the_cotangent_alone():
    seen = []

    def clipped(d):
        seen.append(d)
        return np.clip(d, -2, 2)

    def f(x):
        return np.sum(ad.hook(x, clipped) ** 2) + np.sum(x)

    np.testing.assert_allclose(ad.grad(f)(X), np.minimum(2 * X, 2) + 1)
    assert ad.jvp(f, (X,), (V,)) == (f(X), pytest.approx((2 * X + 1) @ V))
    np.testing.assert_allclose(seen, [2 * X])
    np.testing.assert_allclose(ad.hvp(f)(X, V), 2 * V * (X < 1))


def test_hook_in_a_loop_and_on_a_structure():
    def f(x):
        for _ in range(9):
            x = ad.hook(x, np.negative)
        pair = ad.hook({"a": x[0], "b": x[1:]}, lambda d: {"a": None, "b": 2 * d["b"]})
        return pair["a"] + np.sum(pair["b"])

    np.testing.assert_array_equal(ad.grad(f, backend="native")(X), [0, -2, -2])
    with pytest.raises(ad.ADError, match="returned None"):
        ad.grad(lambda x: ad.hook(x, print))(1.0)
