import runpy

import numpy as np
import pytest

import adcompiler as ad


def define(tmp_path, body):
    path = tmp_path / "program.py"
    path.write_text("def f(x):\n" + "".join(f"    {line}\n" for line in body))
    return runpy.run_path(str(path))["f"]


@pytest.mark.parametrize("first", ["pass", "sorted([])"], ids=["typed", "general"])
@pytest.mark.parametrize("taken", ["y = x * {}", "return x * {}"])
def test_long_chain_of_elifs(tmp_path, first, taken):
    links = [f"{'el' * (k > 0)}if x < {k}: {taken.format(k + 1)}" for k in range(200)]
    f = define(tmp_path, [first, *links, "else: y = -x", "return y"])
    gradient = ad.grad(f, backend="numpy")
    assert [gradient(x) for x in (-0.5, 10.5, 11.5, 150.5, 300.0)] == [1, 12, 13, 152, -1]


def test_nesting_beyond_what_python_compiles_is_refused(tmp_path):
    tests = " and ".join(f"x[{k}] > 0" for k in range(120))
    f = define(tmp_path, ["sorted([])", f"return x[0] if {tests} else x[1]"])
    with pytest.raises(ad.UnsupportedError, match=r"nested too deeply.*\n  program\.py:1"):
        ad.grad(f)(np.ones(120))
