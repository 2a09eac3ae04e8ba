"""The user's names never collide with generated ones, and the user's text never becomes code."""

import keyword
import re
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adcompiler as ad

X = np.array([0.5, 1.0, 1.5])
PATHS = [("pass", "numpy"), ("pass", "native"), ("sorted(set())", "numpy")]
every_path = pytest.mark.parametrize(("first", "backend"), PATHS)
PROGRAM = """\
from numpy import sin as _sin, zeros_like as _zeros
_range, _len = range, len
def _f(x):
    {first}
    y = _zeros(x)
    total = 0.0
    for i in _range(1, _len(x)):
{steps}
        y[i] = total * y[i - 1] + x[i]
    return (y * y).sum()
"""


def loaded(path, text, name="_f"):
    path.write_text(text, encoding="utf-8")
    return runpy.run_path(str(path))[name]


def differences(f):
    return [(f(X + step) - f(X - step)) / 2e-6 for step in 1e-6 * np.eye(len(X))]


def program(first, names):
    steps = [f"{name} = _sin(x[i] + {k})" for k, name in enumerate(names)]
    steps += [f"total += {name} * x[0] / {len(names)}" for name in names]
    return PROGRAM.format(first=first, steps="\n".join(" " * 8 + step for step in steps))


@every_path
def test_every_name_in_generated_code_can_be_a_variable(tmp_path, first, backend):
    plain = loaded(tmp_path / "plain.py", program(first, ["u", "v"]))
    source = ad.source(plain, X, backend=backend)
    code = re.sub("#.*", "", source.native or str(source))
    words = {*re.findall(r"(?<![.\w'])[a-zA-Z]\w*", code), "d_x", "saved", "np", "Buffer", "len"}
    names = sorted(words - {*keyword.kwlist, "x", "y", "i", "total"})
    names = [name for name in names if not re.search(r"[3-9]$|\d\d$", name)]
    f = loaded(tmp_path / "clashing.py", program(first, names))
    assert_allclose(ad.grad(f, backend=backend)(X), differences(f), rtol=1e-6)
    assert bool(ad.source(f, X).dynamic_lines) == (first != "pass")


SHADOWING = """\
import math as np, numpy as math
def len(v): return 2
def range(n): return (0, 2)
Buffer, saved, operator, float = 3.0, 5.0, 7.0, 11.0
def {name}(d_x, tape=2.0, function=3.0):
    {first}
    x = math.zeros(3)
    for slice in range(len(d_x)):
        x[slice:] += np.sin(d_x[slice]) * Buffer * len(x)
    return math.sum(x * x) * saved / operator / float * tape * function
"""


@pytest.mark.parametrize("first", ["pass", "sorted(set())"])
@pytest.mark.parametrize("name", ["f", "kernel", "_", "größe", "f_forward", "load_global"])
def test_shadowed_globals_and_odd_function_names(tmp_path, first, name):
    f = loaded(tmp_path / "model.py", SHADOWING.format(first=first, name=name), name)
    assert_allclose(ad.grad(f, backend="numpy")(X), differences(f), rtol=1e-6)


TEXT = "'\"'''\"\"\"\\\n\r\x0c\u2028{0}\nraise SystemExit\n# sha256: \n# description: coding: hex"
QUOTING = """\
def _f(x, table, **named):
    {first}
    total = 0.0  # \x0c raise SystemExit \u2028 raise SystemExit \\
    for i in range(len(x)):
        total += table[{text!r}] * x[i] * len('''
raise SystemExit
''') * named[{text!r}]
    return total
"""


@every_path
def test_strings_comments_and_file_names_stay_text(tmp_path, first, backend):
    path = tmp_path / "coding=hex\nraise SystemExit\r'''.py"
    f = loaded(path, QUOTING.format(first=first, text=TEXT))
    f.__name__ = f.__qualname__ = TEXT
    gradient = ad.grad(f, backend=backend)(X, {TEXT: 2.0}, **{TEXT: 3.0})
    assert list(gradient) == [2 * 18 * 3] * 3
    source = ad.source(f, X, {TEXT: 2.0}, kwargs={TEXT: 3.0}, backend=backend)
    exec(str(source).encode(), {})
    code = [line for line in (source.native or "").splitlines() if line.strip()[:1] != "#"]
    assert "SystemExit" not in "".join(code)
