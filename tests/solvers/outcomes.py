"""What the tests of solvers expect of a gradient."""

import linecache
import warnings

import numpy as np
import pytest

import adcompiler as ad

# The modes of a second derivative, the inner one first.
NESTINGS = [
    ("reverse", "reverse"),
    pytest.param("reverse", "forward", marks=pytest.mark.slow),
    pytest.param("forward", "reverse", marks=pytest.mark.slow),
    pytest.param("forward", "forward", marks=pytest.mark.slow),
]


def assert_gradient(f, x, expected, rtol=1e-7):
    """The value is the plain call's, and both modes give the gradient of a formula."""
    value, gradient = ad.value_and_grad(f)(x)
    assert value == f(x)
    atol = rtol * np.max(np.abs(expected))
    np.testing.assert_allclose(gradient, expected, rtol, atol)
    direction = np.cos(np.arange(np.size(x))).reshape(np.shape(x))[()]
    slope = ad.jvp(f, (x,), (direction,))[1]
    np.testing.assert_allclose(slope, np.sum(direction * expected), rtol, atol)


def assert_refused(f, x, words, call, derivative=ad.grad):
    """The error has these words, and names a line of the test that has `call` in it."""
    with warnings.catch_warnings(action="ignore"), pytest.raises(ad.ADError, match=words) as caught:
        derivative(f)(x)
    assert "test_" in caught.value.filename
    assert call in linecache.getline(caught.value.filename, caught.value.lineno)
