"""Checks of a function's derivatives, and of which path gave them."""

import copy
import warnings

import numpy as np
from fuzz.judge import watched

import adcompiler as ad

POINT = (0.6, 1.7, -0.9, 1.3)


def differences(function, x, *rest):
    """The gradient in the array `x`, by central differences in double precision."""
    x = x.astype(np.result_type(x, np.float64))

    def slope(step):
        ahead, behind = (function(x + s, *copy.deepcopy(rest)) for s in (step, -step))
        return (ahead - behind) / 2e-6

    steps = 1e-6 * np.eye(x.size).reshape(x.size, *x.shape)
    parts = [slope(h) + 1j * slope(1j * h) if x.dtype.kind == "c" else slope(h) for h in steps]
    return np.reshape(parts, x.shape)


def by_grad(function, *args):
    return ad.value_and_grad(function, backend="numpy")(*args)


def by_pullback(function, *args):
    value, back = ad.pullback(function, *args, argnums=0, backend="numpy")
    back(2.0)
    return value, back(1.0)[0]


def check(function, *args, typed=True, gradient=None):
    """Both entries give the plain call's value and arguments, and the gradient in the first.

    `typed` says whether typed code must have finished; None allows either.
    """
    args = args or (np.array(POINT),)
    with warnings.catch_warnings(action="ignore"):
        after = copy.deepcopy(args)
        value = function(*after)
        wanted = differences(function, *args) if gradient is None else gradient
        tolerance = 1e-4 if np.finfo(args[0].dtype).bits < 64 else 1e-6
        for way in (by_grad, by_pullback):
            given = copy.deepcopy(args)
            with watched() as (runs, crashes):
                found, slopes = way(function, *given)
            assert (type(found), found) == (type(value), value)
            assert slopes.dtype == args[0].dtype
            np.testing.assert_allclose(slopes, wanted, tolerance, tolerance)
            np.testing.assert_equal(given, after)
            assert typed is None or (bool(runs), crashes) == (typed, [])


def typed(function):
    """Make a test of a function of four numbers, which must run as typed code."""
    return lambda: check(function)


def right(function):
    """The same, for a function that typed code may decline or abandon."""
    return lambda: check(function, typed=None)
