"""Python in installed packages, and functions that libraries make as they run."""

import importlib
import sys

import numpy as np
import pytest
from tape.verdicts import POINT, check

import adcompiler as ad
from adcompiler.tape import reach

PACKAGE = """
import functools

REGISTRY = {}

class Unit:
    registry = REGISTRY

    def __init__(self, name):
        self.name = name

    def __hash__(self):
        self.code = hash(self.name)
        return self.code

    def __eq__(self, other):
        return self.name == other.name

def factor(name):
    return {Unit("km"): REGISTRY.get("km", 1e3)}[Unit(name)]

def convert(value, name):
    return value * factor(name)

@functools.cache
def cube(value):
    return value**3

exec("def hidden(v): return v * v")

def through_hidden(value):
    return hidden(value)

def twice(f, value):
    return f(value) + f(value)
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "installed_units.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("installed_units")
    del sys.modules["installed_units"]


def test_work_does_not_grow_with_the_heap(package, monkeypatch):
    def f(x):
        return package.convert(x, "km") * package.factor("km") * len(set([x // 1]))

    package.REGISTRY.update({i: [float(i)] for i in range(100_000)})
    gradient, visited, parts = ad.grad(f), [], reach._parts
    gradient(1.5)
    monkeypatch.setattr(reach, "_parts", lambda *args: visited.append(args) or parts(*args))
    assert gradient(1.5) == 1e6
    assert len(visited) < 500


def test_value_that_a_package_keeps_is_still_found(package):
    def f(x, is_kept):
        package.REGISTRY["km"] = x[0] if is_kept else 3.0
        return package.factor("km") * x[1]

    for is_kept in (False, False, True, False, True):
        check(lambda x, is_kept=is_kept: f(x, is_kept))


def test_cache_of_a_package_is_passed_by(package):
    assert package.cube(2.0) == 8
    assert ad.grad(lambda x: package.cube(x) * package.cube(2.0))(2.0) == 96


def test_missing_source_in_a_package(package):
    with pytest.raises(ad.SourceError, match="cannot be found") as caught:
        ad.grad(lambda x: package.through_hidden(x))(1.0)
    assert caught.value.filename == __file__
    assert "installed_units on your line" in caught.value.remedy


def inner(x, power=2, *, scale=1.0):
    return scale * np.sum(x**power)


WRAPPERS = [
    "def made(x, power=3): return target(x, power=power)",
    "def made(*args, **kwargs):\n    'Text.'\n    return target(*args, **kwargs)",
    "def made(x, /, *rest, scale=2.0, **more): return box.target(x, *rest, scale=scale, **more)",
    "made = lambda x: target(x, 3, scale=0.5)",
    "def outer(call):\n    def made(x): return call(x)\n    return made\nmade = outer(target)",
]


@pytest.mark.parametrize("text", WRAPPERS)
@pytest.mark.parametrize("filename", ["<string>", __file__])
def test_wrapper_made_by_exec(text, filename):
    exec(compile(text, filename, "exec"), scope := {"target": inner, "box": sys.modules[__name__]})
    check(lambda x: scope["made"](x))


target = inner


def test_source_that_is_kept_in_an_attribute():
    exec(text := "def made(x):\n    y = x * x\n    return y[0] * x[1]", scope := {})
    scope["made"].__source__ = text
    check(lambda x: scope["made"](x))


@pytest.mark.parametrize("name", ["inner", "absent"])
def test_missing_source_is_not_blamed_on_an_edit(name):
    exec(compile(f"def {name}(x): return x * x", __file__, "exec"), scope := {})
    with pytest.raises(ad.SourceError, match="cannot be found") as caught:
        ad.grad(lambda x: scope[name](x))(1.0)
    assert "edit" not in str(caught.value)


def test_code_that_is_replaced_by_its_first_call():
    def lazy(*args, **kwargs):
        function = args[0]
        function.__code__, function.__defaults__ = compiled.__code__, None
        return function(*args, **kwargs)

    def compiled(function, x):
        return np.sum(x**2) if compiled else None

    def f(x):
        return lazy(lazy, x) * lazy(lazy, 2 * x)

    x = np.array(POINT)
    np.testing.assert_allclose(ad.grad(f)(x), 16 * np.sum(x**2) * x)


def test_a_callback_on_constants_does_not_repeat_what_typed_code_has_shown(package, capsys):
    def announced(a):
        print("once")
        y = np.tanh(a)
        y.T.reshape(-1)[:] += 1  # typed code finds only here that this is a copy
        return np.sum(y)

    found = ad.grad(lambda x, a: x * package.twice(announced, a))(1.0, np.ones((2, 3)))
    assert found == pytest.approx(12 * np.tanh(1))
    assert capsys.readouterr().out.split() == ["once"] * 2
