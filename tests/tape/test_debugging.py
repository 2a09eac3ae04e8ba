"""`debug_nans`, and what a pullback on the tape does when it raises."""

import traceback

import numpy as np
import pytest

import adcompiler as ad
from adcompiler.tape.memory import Write

X = np.array([0.0, 1.0, 4.0])


def diffuse(x):
    u = x.copy()
    for _ in ad.checkpointed(range(9)):
        u[1:] = u[1:] * 0.5 + u[:-1] ** 2
    roots = np.sqrt(u)
    return np.sum(roots * 2)


DERIVATIVES = {
    "grad": lambda f: ad.grad(f)(X),
    "nested": lambda f: ad.grad(lambda x: np.sum(ad.grad(f)(x)))(X),
    "pullback": lambda f: ad.pullback(f, X)[1](1.0),
    "jvp": lambda f: ad.jvp(f, (X,), (np.ones(3),)),
    "jacobian": lambda f: ad.jacobian(f, mode="forward")(X),
    "hvp": lambda f: ad.hvp(f)(X, np.ones(3)),
}


@pytest.mark.parametrize("way", DERIVATIVES)
def test_first_infinite_derivative_names_its_line(way):
    DERIVATIVES[way](diffuse)
    with (
        ad.debug_nans(),
        pytest.raises(ad.NonFiniteError, match=r"(?s)infinite.*np.where") as error,
    ):
        DERIVATIVES[way](diffuse)
    assert error.value.lineno == diffuse.__code__.co_firstlineno + 4
    assert "roots = np.sqrt(u)" in str(error.value)
    DERIVATIVES[way](diffuse)


def test_nan_that_zero_cancels_is_not_reported():
    with ad.debug_nans():
        back = ad.pullback(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0)), X)[1]
        np.testing.assert_array_equal(back(1.0)[0], [0, 0.5, 0.25])


def test_exception_in_a_rule_shows_the_line_of_the_call():
    def double(x):
        return 2 * x

    ad.pullback_rule(double)(lambda x: (2 * x, lambda d: ({}["missing"],)))

    def loss(x):
        return np.sum(double(x))

    with pytest.raises(KeyError) as error:
        ad.grad(loss)(X)
    assert "return np.sum(double(x))" in [f.line for f in traceback.extract_tb(error.tb)]


@pytest.mark.parametrize(("step", "fault"), [("undo", MemoryError), ("redo", KeyboardInterrupt)])
@pytest.mark.parametrize("turn", range(3))
def test_fault_while_rewinding_leaves_arrays_as_the_call_did(step, fault, turn, monkeypatch):
    def loss(x, state):
        with np.errstate():
            for _ in range(3):
                state[:] = state * x + 1
        return np.sum(state)

    real, turns = getattr(Write, step), iter(range(99))

    def failing(write):
        real(write)
        if next(turns) == turn:
            raise fault

    state, plain = np.ones(3), np.ones(3)
    loss(X, plain)
    with monkeypatch.context() as patch, pytest.raises(fault):
        patch.setattr(Write, step, failing)
        ad.grad(loss)(X, state)
    np.testing.assert_array_equal(state, plain)
    np.testing.assert_array_equal(ad.grad(loss)(X, np.ones(3)), 3 * X**2 + 2 * X + 1)
