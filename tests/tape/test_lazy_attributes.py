"""Attributes that are computed when they are first read."""

import dataclasses
import functools
import math

import numpy as np
import pytest

import adcompiler as ad


class Base:
    def __init__(self, rate):
        self.rate = rate


class Cached(Base):
    @functools.cached_property
    def square(self):
        return self.rate**2


class lazy:
    def __init__(self, function):
        self.function = function

    def __get__(self, owner, cls):
        setattr(owner, self.function.__name__, value := self.function(owner))
        return value


class Described(Base):
    @lazy
    def square(self):
        return self.rate**2


class IfNone:
    def __init__(self, rate):
        self.rate, self.name = rate, "decay"
        self._square = None

    @property
    def square(self):
        if self._square is None:
            self._square = np.full(2, self.rate) ** 2
        return self._square[0]


@dataclasses.dataclass
class EarlyReturn:
    rate: float
    _square: float | None = None

    @property
    def square(self):
        if self._square is not None:
            return self._square
        self._fill()
        return self._square

    def _fill(self):
        self._square = self.rate**2


class IfAbsent(Base):
    @property
    def square(self):
        if not hasattr(self, "_square"):
            self._square = self.rate**2
        return self._square


class Caught(Base):
    @property
    def square(self):
        try:
            return self._square
        except AttributeError:
            self._square = self.rate**2
            return self._square


class Table:
    def __init__(self, rate):
        self.rate, self._powers = rate, {}

    def power(self, n):
        found = self._powers.get(n)
        if found is None:
            found = self._powers[n] = self.rate**n
        return found

    @property
    def square(self):
        return self.power(2)


class Missing(Base):
    def __getattr__(self, name):
        if name == "square":
            self.square = self.rate**2
            return self.square
        raise AttributeError(name)


class Public(Base):
    kept = None

    @property
    def square(self):
        if self.kept is None:
            self.kept = self.rate**2
        return self.kept


class Dirty(Base):
    stale = True

    @property
    def square(self):
        if self.stale:
            self.value, self.stale = self.rate**2, False
        return self.value


LAZY = [Cached, Described, IfNone, EarlyReturn, IfAbsent, Caught, Table, Missing, Public]


@pytest.mark.parametrize("cls", LAZY)
def test_filled_before_the_call(cls):
    def f(model):
        return 2 * model.square

    model, gradient = cls(3.0), ad.grad(f)
    assert [gradient(model).rate for _ in range(3)] == [12] * 3
    assert ad.flatten(model)[0].tolist() == [3] and ad.flatten(gradient(model))[0].tolist() == [12]
    assert ad.jvp(f, (model,), (model,)) == (18, 36)
    assert ad.hessian(f)(model).rate.rate == 4
    assert ad.tree_map(lambda p, g: p - g / 12, model, gradient(model)).square == 4
    ad.check(f, model)
    assert model.square == 9


def test_cache_survives_a_call_that_does_not_read_it():
    model = Cached(3.0)
    before = model.square
    assert ad.grad(lambda m: math.fsum([m.rate]))(model).rate == 1
    assert vars(model)["square"] is before


def test_cached_property_through_a_rule():
    def square(model):
        return model.square

    def ruled(model):
        return square(model)

    def f(rate):
        model = Cached(rate)
        return model.square + ruled(model)

    ad.pullback_rule(ruled)(lambda model: ad.pullback(square, model))
    assert ad.grad(f)(3.0) == 12


def test_stale_attribute():
    model = IfNone(3.0)
    assert model.square == 9
    model.rate = 4.0
    with pytest.raises(ad.UnsupportedError, match="filled before the call"):
        ad.grad(lambda m: m.square)(model)


class Stepper(IfNone):
    def step(self):
        self.rate = self.square
        self._square = None


def test_attribute_that_is_emptied_in_the_call():
    model = Stepper(3.0)
    assert model.square == 9
    assert ad.grad(lambda m: (m.step(), m.square)[1])(model).rate == 4 * 3**3
    assert model.square == 81


class Recurrent:
    def __init__(self, gain, table=None):
        self.gain, self._state, self._table = gain, None, table

    def step(self):
        if self._state is None:
            self._state = 1.0
        self._state = self._state * self.gain
        return self._state

    def table(self):
        if self._table is None:
            self._table = 2 * self.gain
        return self._table


def test_state_and_given_values_are_parameters():
    model = Recurrent(3.0, table=5.0)
    model.step()
    found = ad.grad(lambda m: m.step() + m.table())(model)
    assert (found.gain, found._state, found._table) == (3, 3, 1)


# Filled while derivatives are ignored


def look(model):
    return model.square > 0


@ad.nondifferentiable
def log(model):
    return model.square > 0


def looked_at(cls, rate):
    model = cls(rate)
    with ad.ignore_derivatives():
        look(model)
    return sum(model.square for _ in range(10))


def logged(cls, rate):
    log(model := cls(rate))
    total = 0.0
    for _ in range(10):
        total += model.square
    return total


@pytest.mark.parametrize("cls", [*LAZY, Dirty])
@pytest.mark.parametrize("program", [looked_at, logged])
def test_filled_by_code_that_only_looks(program, cls):
    f = functools.partial(program, cls)
    for derivative in ad.grad(f), lambda x: ad.jvp(f, (x,), (1.0,)):
        with pytest.raises(ad.UnsupportedError, match="derivatives are ignored") as caught:
            derivative(3.0)
        assert caught.value.where[0].function == program.__name__


def in_a_closure(x):
    kept = None

    def square():
        nonlocal kept
        if kept is None:
            kept = x * x
        return kept

    return square


@pytest.mark.parametrize("make", [in_a_closure, lambda x: functools.cache(lambda: x * x)])
def test_memo_filled_by_code_that_only_looks(make):
    def f(x):
        square = make(x)
        with ad.ignore_derivatives():
            square()
        return square()

    with pytest.raises(ad.UnsupportedError, match="derivatives are ignored"):
        ad.grad(f)(3.0)


@pytest.mark.parametrize("cls", [*LAZY, Dirty])
def test_lazy_attribute_as_a_constant_or_read_first(cls):
    def constant(rate):
        model = cls(rate)
        with ad.ignore_derivatives():
            scale = model.square
        return scale * rate

    def read_first(rate):
        first = (model := cls(rate)).square
        with ad.ignore_derivatives():
            look(model)
        return first + model.square

    assert (ad.grad(constant)(3.0), ad.grad(read_first)(3.0)) == (9, 12)


class Normaliser(Base):
    mean, peak, scale, count = None, 0.0, None, 4

    def update(self):
        self.mean = self.rate * 1 if self.mean is None else (self.mean + self.rate) / 2
        if self.rate > self.peak:
            self.peak = self.rate * 1

    def calibrate(self):
        if self.scale is None:
            self.scale = self.rate * 2

    @functools.cached_property
    def grid(self):
        return np.arange(float(self.count))


def test_what_is_constant_on_purpose_or_in_fact():
    def f(rate):
        model, burnt_in = Normaliser(rate), Recurrent(rate)
        with ad.ignore_derivatives():
            model.update(), model.calibrate(), burnt_in.step()
            assert len(model.grid) == 4
        return rate * (model.mean + model.peak + model.scale + model.grid.sum()) + burnt_in.step()

    assert ad.grad(f)(3.0) == 3 + 3 + 6 + 6 + 3
