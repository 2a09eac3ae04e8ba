"""Recursion, memory and long lines at their limits. What may crash has a process of its own."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import adcompiler as ad
from adcompiler.locations import Location
from adcompiler.runtime import workspace
from adcompiler.tape.core import Tape

RECURSION = """
import sys
import adcompiler as ad

def chain(x, n):
    return x if n == 0 else chain(x, n - 1) + x

sys.setrecursionlimit(100_000)
assert ad.grad(chain)(1.0, 3000) == 3001
try:
    assert ad.grad(chain)(1.0, 20_000) == 20_001
except RecursionError:
    pass
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the stack must have 8 MB")
def test_deep_recursion_under_a_raised_limit_does_not_crash(tmp_path):
    (script := tmp_path / "deep.py").write_text(RECURSION)
    subprocess.run([sys.executable, script], check=True, timeout=100)


def out_of_memory(*_):
    raise MemoryError


def test_a_kernel_without_memory_raises_and_tries_no_slower_path(monkeypatch):
    def f(x):
        a = x[0]
        for i in range(len(x)):
            a = np.sin(a) * x[i]
        return a

    monkeypatch.setattr(workspace, "_block", out_of_memory)
    monkeypatch.setattr(workspace, "_grown", out_of_memory)
    with pytest.raises(MemoryError):
        ad.grad(f, backend="native")(np.ones(1000))


def test_the_users_handler_of_a_memory_error_runs():
    def f(x, n):
        try:
            return x * np.zeros(n)[0]
        except MemoryError:
            return 2 * x

    assert ad.grad(f)(1.0, 2**58) == 2.0


def test_the_tape_is_emptied_by_a_memory_error(monkeypatch):
    tapes, start = [], Tape.__init__
    monkeypatch.setattr(Tape, "__init__", lambda self, *a: tapes.append(self) or start(self, *a))
    with pytest.raises(MemoryError):
        ad.grad(lambda x: out_of_memory(np.sin(x) * len(frozenset([1]))))(1.0)
    assert tapes and not tapes[-1].entries


def test_classes_that_are_made_for_each_call_are_freed():
    def once():
        class Model:
            def __call__(self, x):
                return x * x

        assert ad.grad(Model())(3.0) == 6.0
        return weakref.ref(Model)

    classes = [once() for _ in range(100)]
    gc.collect()
    assert sum(cls() is not None for cls in classes) < 20


def test_the_excerpt_of_a_long_line_is_the_marked_part(tmp_path):
    (path := tmp_path / "long.py").write_text("y = " + "x + " * 900 + "bad" + " + x" * 900 + "\n")
    place = Location(str(path), "f", 1)._replace(end_lineno=1, column=3604, end_column=3607)
    line, marks = place.excerpt()
    assert len(line) < 220 and line[marks.index("^") :].startswith("bad") and marks.count("^") == 3
