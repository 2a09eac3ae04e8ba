"""Whatever typed code assumed may change between calls, and it may fail at any time."""

import dataclasses
import math
import traceback
from typing import NamedTuple

import numpy as np
import pytest
from typed.paths import POINT, check

import adcompiler as ad
from adcompiler.driver import entry, programs
from adcompiler.driver.fallback import Fault

SCALE = 2.0


def scaled(x, power=2, *, shift=0.0):
    return np.sum(SCALE * (x + shift) ** power)


def calls_scaled(x):
    return scaled(x)


@pytest.mark.parametrize("value", [3.0, 3, np.float32(3), np.arange(4.0), True])
def test_global_is_rebound(monkeypatch, value):
    check(calls_scaled)
    monkeypatch.setitem(globals(), "SCALE", value)
    check(calls_scaled)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("__defaults__", (3,)),
        ("__defaults__", (2.0,)),
        ("__kwdefaults__", {"shift": 1.0}),
        ("__code__", (lambda x, power=2, *, shift=0.0: x[0] * x[1]).__code__),
    ],
)
def test_callee_is_changed(monkeypatch, name, value):
    check(calls_scaled)
    monkeypatch.setattr(scaled, name, value)
    check(calls_scaled)


def test_built_in_is_shadowed(monkeypatch):
    def f(x):
        return abs(x[2])

    check(f)
    monkeypatch.setitem(globals(), "abs", np.sin)
    check(f)


def test_cell_is_rebound():
    def f(x):
        return np.sum(step(x)) if mode == "sum" else step(x)[0]

    for step, mode in [(np.sin, "sum"), (np.cos, "sum"), (lambda v: v * v, "first")]:  # noqa: B007
        check(f)


def test_class_is_changed():
    class Model:
        rate = 2.0

        def loss(self, x):
            return self.rate * x[0] * x[1]

    model = Model()

    def f(x):
        return model.loss(x)

    check(f)
    for owner, name, value in [
        (Model, "rate", 3.0),
        (model, "rate", 4.0),
        (Model, "rate", property(lambda self: 5.0)),
        (Model, "loss", lambda self, x: self.rate * x[2]),
        (model, "loss", lambda x: x[3] ** 2),
    ]:
        setattr(owner, name, value)
        check(f)


def test_special_method_is_added_later():
    class Total:
        def __init__(self, value):
            self.value = value

        def __add__(self, other):
            return Total(self.value + other)

    def f(x):
        total = Total(x[0])
        total += x[1]
        return total.value

    check(f)
    Total.__iadd__ = lambda self, other: Total(self.value * other)
    check(f)


def test_named_tuple_with_an_order_of_its_own():
    class Job(NamedTuple):
        cost: float
        rank: float

        def __lt__(self, other):
            return self.rank < other.rank

    def f(x):
        return min(Job(x[0], x[1]), Job(x[3], x[2])).cost

    check(f, typed=None)


def test_two_objects_become_one():
    @dataclasses.dataclass
    class Cell:
        value: float

    def f(x, first, second):
        first.value = x[0] * x[1]
        return second.value * x[2]

    check(f, np.array(POINT), Cell(1.0), Cell(2.0))
    check(f, np.array(POINT), *[Cell(1.0)] * 2)


@pytest.mark.parametrize("lengths", [(2, 3, 2), (4, 0, 1)])
def test_container_changes_size(lengths):
    def f(x, weights):
        return sum([w * x[i] for i, w in enumerate(weights)], x[0] ** 2)

    for length in lengths:
        check(f, np.array(POINT), [1.5 + i for i in range(length)])


def test_loop_does_not_launder_a_number_through_text():
    def f(x):
        text, total = str(x[0]), 0.0
        for _ in range(9):
            total += float(text)
        return total

    with pytest.raises(ad.ADError):
        ad.grad(f)(np.array(POINT))


def overruns(x, count):
    for i in range(count):
        x[i] *= 2.0
    return x[0]


def refuses(x, count):
    x[0] *= 2.0
    if count > 4:
        raise KeyError(count)
    return x[0]


@pytest.mark.parametrize("function", [overruns, refuses])
@pytest.mark.parametrize("through_grad", [True, False])
def test_exception_leaves_the_arguments_as_the_plain_call_does(function, through_grad):
    wanted, given = np.array(POINT), np.array(POINT)
    with pytest.raises(LookupError) as plain:
        function(wanted, 9)
    with pytest.raises(plain.type) as caught:
        ad.grad(function)(given, 9) if through_grad else ad.pullback(function, given, 9)
    np.testing.assert_equal(given, wanted)
    line = traceback.extract_tb(plain.tb)[-1].lineno
    assert (__file__, line) in [(f.filename, f.lineno) for f in traceback.extract_tb(caught.tb)]


@pytest.mark.parametrize(("home", "name"), [(entry, "specialise_call"), (programs, "reverse")])
def test_defect_of_the_compiler_sends_the_call_to_the_general_path(monkeypatch, home, name):
    def defective(*args, **kwargs):
        raise KeyError("a defect")

    def f(x):
        return x[0] * x[1]

    ad.clear_cache()
    monkeypatch.setattr(home, name, defective)
    with pytest.raises(Fault, match="a defect"):
        ad.grad(f)(np.array(POINT))
    monkeypatch.setattr(Fault, "strict", False)
    np.testing.assert_allclose(ad.grad(f)(np.array(POINT)), [1.7, 0.6, 0, 0])


def test_which_module_is_given_is_checked():
    def f(x, library):
        return library.sin(x) if library is np else 2 * library.cos(x)

    assert not ad.source(f, 1.0, np).dynamic_lines and not ad.source(f, 1.0, math).dynamic_lines
    slopes = [ad.grad(f)(1.0, library) for library in (np, math, np)]
    assert slopes == pytest.approx([math.cos(1), -2 * math.sin(1), math.cos(1)])
