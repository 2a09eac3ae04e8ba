"""What is compiled for a function goes when its code does."""

import gc
import runpy
import weakref

import numpy as np
import pytest

import adcompiler as ad

PROGRAM = """
def f(x, *, scale=2.0):
    {first}
    total = 0.0
    for i in range(len(x)):
        total += scale * x[i] ** 2
    return total
"""


@pytest.mark.parametrize("first", ["pass", "sorted(set())"], ids=["typed", "general"])
def test_a_differentiated_function_is_not_kept_alive(tmp_path, first):
    (path := tmp_path / "model.py").write_text(PROGRAM.format(first=first))
    f, x = runpy.run_path(str(path))["f"], np.arange(20.0)
    gradient, code = ad.grad(f, backend="numpy"), weakref.ref(f.__code__)
    for _ in range(4):
        np.testing.assert_allclose(gradient(x), 4 * x)
    del f, gradient
    gc.collect()
    assert code() is None
