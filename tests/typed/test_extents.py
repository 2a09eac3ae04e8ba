"""A pullback sums over a broadcast wherever one can happen, and compares no shapes elsewhere."""

import itertools

import numpy as np
import pytest

import adcompiler as ad


def widens_in_a_loop(a, b):
    for _ in range(3):
        a = np.sin(a) * 2 + b
    return np.sum(a * a)


def widens_in_a_branch(a, b):
    c = a * b if a[0, 0] > 0 else a
    return np.sum(np.sin(c + a) * np.zeros((1, 1)) + c * a)


def products_and_means(a, b):
    c = a.T @ a + np.eye(1) - np.mean(a, axis=0, keepdims=True)
    return np.sum(np.sin(c * a[0][:, None] * b[0, :1]) + np.sum(a * b, 1)[:1])


@pytest.mark.parametrize("f", [widens_in_a_loop, widens_in_a_branch, products_and_means])
def test_lengths_of_one(f):
    rng, grad = np.random.default_rng(0), ad.grad(f, (0, 1), backend="numpy")
    for shapes in itertools.product([(1, 1), (1, 3), (2, 1), (2, 3)], repeat=2):
        args, steps = ([rng.normal(size=shape) for shape in shapes] for _ in range(2))
        ahead, behind = (
            f(*(x + h * s for x, s in zip(args, steps, strict=True))) for h in (1e-6, -1e-6)
        )
        found = grad(*args)
        assert tuple(d.shape for d in found) == shapes
        slope = sum(map(np.vdot, found, steps))
        assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-7)


def test_no_shape_is_compared_that_cannot_differ():
    def f(a):
        state = np.array([1.0, 0.0])
        for row in a:
            state = state + np.array([state[1], row[0]]) * state
        return np.sum(state) + np.sum((a @ a.T) * np.sin(a @ a.T))

    assert "unbroadcast" not in ad.source(f, np.ones((3, 2)), backend="numpy").pullback
