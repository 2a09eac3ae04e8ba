"""A helper that is called several times is one function in generated code."""

import numpy as np
import pytest

import adcompiler as ad


def relax(u, rate):
    for i in range(1, len(u)):
        if u[i] > 0:
            u[i] += rate * np.sin(u[i - 1])
    return np.tanh(u * rate) / np.sqrt(u @ u)


def thrice(rate, x):
    a = relax(x * rate, rate)
    b = relax(a * x, rate)
    c = relax(b * x, rate)
    return np.sum(relax(c * x, rate) * a)


def test_a_helper_with_a_loop_a_branch_and_writes():
    args = 0.7, np.array([0.5, -1.0, 2.0, 0.3])
    source = ad.source(thrice, *args, backend="numpy")
    assert (
        source.forward.count("relax_forward(") > 3 and source.pullback.count("relax_pullback(") > 2
    )
    wanted = (thrice(0.7 + 1e-6, args[1]) - thrice(0.7 - 1e-6, args[1])) / 2e-6
    assert ad.grad(thrice, backend="numpy")(*args) == pytest.approx(wanted, 1e-7)
    exec(ad.export(thrice, *args), module := {})
    assert module["grad"](*args) == pytest.approx(wanted, 1e-7)
