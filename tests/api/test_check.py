"""`ad.check` passes right derivatives at any scale, and fails wrong ones."""

import dataclasses
import threading

import numpy as np
import pytest

import adcompiler as ad

X = np.array([0.3, -1.2, 2.0])


def cube_with(slope, value=lambda x: x**3):
    def cube(x):
        return x**3

    ad.pullback_rule(cube)(lambda x: (value(x), lambda dy: (slope(x, dy),)))
    return cube


@dataclasses.dataclass
class Model:
    weights: dict
    name: str = "model"


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.sin, 0.5),
        (np.sin, 3),
        (np.sin, 1e4),
        (np.log, 1e-7),
        (np.log, 1e12),
        (np.abs, 0.0),
        (np.sin, X.astype(np.float32)),
        (np.exp, X * (1 + 1j)),
        (np.abs, (X * (1 + 1j)).astype(np.complex64)),
        (np.cumsum, np.linspace(1, 2, 500)),
        (np.sin, np.zeros((0, 2))),
        (lambda x: np.sum(x**2), np.zeros(3)),
        (lambda x: np.sum((x - X) ** 4), X),
        (lambda x: np.sin(x) ** 2 + np.cos(x) ** 2 - 1, X),
        (lambda x: np.exp(-((x / 1e-7) ** 2)), 1e-7),
        (lambda x: 1e6 + np.sin(x), 0.5),
        (lambda x: x[0] * 2, X),
        (lambda x: x + np.array([0, -np.inf, 0]), X),
        (lambda x: {"a": x**2, "b": (np.sum(x), 3)}, X),
        (lambda m: np.sum(m.weights["w"] ** 2) * m.weights["b"], Model({"w": X, "b": 0.5})),
    ],
)
def test_right_derivatives_pass(f, x):
    assert ad.check(f, x, argnums=0) is None


@pytest.mark.parametrize(
    ("slope", "x"),
    [
        (lambda x, dy: 3.0001 * x**2 * dy, X),
        (lambda x, dy: 3.1 * x**2 * dy, X.astype(np.float32)),
        (lambda x, dy: 3.001 * x**2 * dy, X * 1e-6),
        (lambda x, dy: 3.001 * x**2 * dy, X * 1e9),
        (lambda x, dy: 3 * x**2 * dy, X * (1 + 1j)),
        (lambda x, dy: 3 * x**2 * dy[::-1], X),
        (lambda x, dy: 3 * x**2, X),
        (lambda x, dy: 0 * dy, X),
        (lambda x, dy: np.nan * dy, X),
        (lambda x, dy: 1e-3 * dy, np.zeros(2)),
        (lambda x, dy: 3 * x**2 * dy * (np.arange(500) != 77), np.linspace(1, 2, 500)),
    ],
)
def test_wrong_derivatives_fail(slope, x):
    with pytest.raises(ad.CheckError, match="but finite differences give"):
        ad.check(cube_with(slope), x)


def test_the_message_names_the_entry_and_both_slopes():
    cube = cube_with(lambda x, dy: dy * np.array([3, 3, 2]) * x**2)

    def loss(scale, model):
        return scale * np.sum(cube(model.weights["w"]))

    with pytest.raises(ad.CheckError) as caught:
        ad.check(loss, 1.0, Model({"w": X}))
    assert "args[1].weights['w'][2] is 8, but finite differences give 12" in str(caught.value)
    assert (caught.value.filename, caught.value.lineno) == (__file__, loss.__code__.co_firstlineno)
    ad.check(loss, 1.0, Model({"w": X}), argnums=0)


def test_a_wrong_value_fails():
    with pytest.raises(ad.CheckError, match="the plain call gives"):
        ad.check(cube_with(lambda x, dy: 3 * x**2 * dy, lambda x: x**3 + 1), X)


def test_tolerances_and_step():
    rough = cube_with(lambda x, dy: 3.01 * x**2 * dy)
    ad.check(rough, X, rtol=1e-2)
    ad.check(rough, X, atol=1.0)
    ad.check(np.sin, X, step=1e-3)
    with pytest.raises(ad.CheckError):
        ad.check(np.sin, X, step=10.0)


def test_what_cannot_be_checked_does_not_pass():
    with pytest.raises(ad.CheckError, match="both sides"):
        ad.check(np.sqrt, 0.0)
    with pytest.raises(ad.CheckError, match="do not settle"):
        ad.check(np.floor, 1.0)
    with pytest.raises(ad.CheckError, match="not finite"):
        ad.check(lambda x: x * np.inf, 1.0)


def test_every_call_has_fresh_arguments():
    def noisy(x, rng, log, *, scratch, lock):
        x *= x
        scratch += 1
        log.append(1)
        return np.sum(x * rng.normal(size=3) * scratch) * len(log)

    x, log, scratch = X.copy(), [], np.ones(3)
    kwargs = {"scratch": scratch, "lock": threading.Lock()}
    ad.check(noisy, x, np.random.default_rng(0), log, kwargs=kwargs, backend="numpy")
    assert (x == X).all() and not log and (scratch == 1).all()
    with pytest.raises(ad.MutationError):
        ad.check(noisy, x, np.random.default_rng(0), log, kwargs=kwargs, mutation="reject")


@pytest.mark.parametrize(
    ("error", "f", "x", "options"),
    [
        (TypeError, np.sin, 1, {}),
        (TypeError, np.argmax, X, {}),
        (TypeError, np.sin, X, {"argnums": 1}),
        (TypeError, 3.0, X, {}),
        (ValueError, np.sin, X, {"order": 0}),
        (ValueError, np.sin, X, {"step": 0}),
        (ValueError, np.sin, X, {"rtol": -1}),
        (ValueError, np.sin, X, {"backend": "fast"}),
    ],
)
def test_misuse(error, f, x, options):
    with pytest.raises(error):
        ad.check(f, x, **options)
