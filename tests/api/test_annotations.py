"""From Python 3.14, an annotation may name what only a type checker imports."""

import importlib
import sys

import numpy as np
import pytest

import adcompiler as ad
from adcompiler.cli.commands import main

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="they are evaluated at once")

MODULE = """
import dataclasses
import functools

import adcompiler as ad


@dataclasses.dataclass
class Spring:
    stiffness: float
    label: Unknown = None


def same(f):
    return f


def cube(x: Unknown) -> Unknown:
    return x**3


@ad.pullback_rule(cube)
def _(x: Unknown):
    return cube(x), lambda dy: (3 * x * x * dy,)


def energy(spring: Spring, x: Unknown) -> Unknown:
    return spring.stiffness * x * x


@ad.differentiable
def built(x: Unknown):
    @same
    def inner(y: Unknown):
        return energy(Spring(y), y)

    return inner(x) + cube(x)


def dispatched(x: Unknown):
    kind = tuple

    @functools.singledispatch
    def size(value):
        return value * x

    @size.register
    def _(value: kind):
        return size(value[0]) ** 2

    return size((3.0,))
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "deferred.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("deferred")
    del sys.modules["deferred"]


def test_gradients(module):
    assert ad.grad(module.energy)(module.Spring(2), 3.0).stiffness == 9.0
    assert module.built.grad(2.0) == 24.0
    assert ad.grad(module.dispatched)(2.0) == 36.0
    assert ad.hvp(module.built)(2.0, 1.0) == 24.0
    assert ad.grad(ad.checkpoint(module.energy), 1)(module.Spring(2.0), np.float64(3)) == 12.0


def test_source(module, capsys):
    assert not ad.source(module.energy, module.Spring(2.0), 3.0).dynamic_lines
    assert main(["dump", "deferred:energy"]) == 0
    assert "def energy_pullback" in capsys.readouterr().out
