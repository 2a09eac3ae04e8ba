"""Decorators that turn a program of four numbers into a test of its gradient."""

import harness
import numpy as np
import pytest

import adcompiler as ad

POINT = (0.6, 1.7, 0.9, 1.3)


def by_pullback(function):
    def value_and_grad(x):
        value, back = ad.pullback(function, x, backend="numpy")
        back(2.0)
        return value, back(1.0)[0]

    return value_and_grad


def modes(function):
    """`grad` rewinds the program's own arrays, and `pullback` keeps copies."""
    return ad.value_and_grad(function, backend="numpy"), by_pullback(function)


def check(function, expect=None):
    wanted = None if expect is None else np.array(expect, float)
    case = harness.Case(function, lambda rng: (np.array(POINT),), function, wanted, False, 1e-6)
    for differentiated in modes(function):
        args = case.args()
        assert harness.fault(case, *differentiated(*args), args) is None


def right(function):
    """The gradient agrees with finite differences."""
    return gives()(function)


def gives(*gradient):
    """The gradient is this, where a convention sets it apart from finite differences."""

    def decorate(function):
        def test():
            check(function, gradient or None)

        return test

    return decorate


def refused(words=""):
    """The plain call runs, and the gradient is an error that names a line of the test's file."""

    def decorate(function):
        def test():
            function(np.array(POINT))
            for differentiated in modes(function):
                with pytest.raises(ad.ADError, match=words or None) as caught:
                    differentiated(np.array(POINT))
                assert caught.value.filename == function.__code__.co_filename

        return test

    return decorate
