import functools
import math
from unittest import mock

import numpy as np
import pytest
from tape.verdicts import refused, right

import adcompiler as ad


class Number:
    def __init__(self, value):
        self.value = value

    def __float__(self):
        return float(self.value**2)

    def __rsub__(self, other):
        return Number(other - self.value)

    def __rmul__(self, other):
        return Number(other * self.value)

    def __ipow__(self, other):
        self.value = self.value**other
        return self

    def __round__(self, digits=None):
        return self.value * digits

    def __divmod__(self, other):
        return self.value, other * self.value

    def __bool__(self):
        self.tested = self.value * 3
        return True


@right
def test_special_methods(x):
    number = x[0] * (1.0 - Number(x[1]))
    number **= 2
    assert any([number])
    total = math.sin(number) + float(number) + math.fsum([number]) + math.hypot(number, x[2])
    return total + round(number, 3) * divmod(number, x[3])[1] + number.tested


class Field:
    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return self.data**2


class Rows:
    def __init__(self, data):
        self.data = data

    def __len__(self):
        return 2

    def __getitem__(self, k):
        return self.data[:2][k] * self.data[2]

    def __rmul__(self, other):
        raise AssertionError("NumPy takes this for an array")


class Quantity:
    def __init__(self, data):
        self.data = data

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        plain = [2 * v.data if isinstance(v, Quantity) else v for v in inputs]
        return Quantity(getattr(ufunc, method)(*plain, **kwargs))

    def __array_function__(self, function, types, args, kwargs):
        return function(args[0].data) * 5


@right
def test_array_protocols(x):
    field, rows = Field(x), Rows(x)
    total = np.sum(np.sin(field)) + (x * field)[1] + np.dot(x, field) + np.array([field])[0, 2]
    filled = np.zeros(4)
    filled[:] = field
    total += np.sum(x[3] * rows) + np.sum(rows) + sum(rows) * next(reversed(rows)) + filled[3]
    return total + np.mean(x * np.exp(Quantity(x)))


@right
def test_constant_array_like_changed_after_use(x):
    field = Field(np.arange(4.0))
    total = np.dot(x, field) + np.sum(x * field)
    field.data += 1
    return total


@refused("Number")
def test_object_converted_by_compiled_code(x):
    return np.array([Number(x[0])], dtype=float)[0]


class Countdown:
    def __init__(self, value):
        self.value, self.left = value, 3

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left, self.value = self.left - 1, math.sin(self.value) * 2
        return self.value


@right
def test_iterator_class(x):
    steps = iter(Countdown(x[0]))
    steps.left = 4
    first = next(steps) * steps.value
    return first + sum(a * b for a, b in zip(steps, x, strict=False)) + next(steps, x[3])


class Meters(float):
    def __mul__(self, other):
        return float(self) * other * 100


@right
def test_constant_of_a_float_subclass(x):
    return Meters(2.0) * x[0] + float(x[1]) * Meters(3.0) + x[2] / Meters(4.0)


def test_argument_of_a_float_subclass():
    with pytest.raises(ad.UnsupportedError, match="Meters"):
        ad.pullback(lambda m: m * 2, Meters(1.0))


class Decorated:
    @functools.singledispatchmethod
    def __init__(self, value):
        self.value = value**2

    @functools.singledispatchmethod
    def __add__(self, other):
        return self.value + other

    def scaled(self, by, other):
        return self.value * by * other

    __mul__ = functools.partialmethod(scaled, 2)
    __call__ = functools.partialmethod(scaled, 3)
    __getitem__ = staticmethod(math.sin)

    def __eq__(self, other):
        self.gap = self.value - other.value
        return self.gap == 0


@right
def test_special_methods_that_are_not_plain_functions(x):
    first = Decorated(x[0])
    differs = first != Decorated(x[3])
    return (first + x[1]) * (first * x[2]) + first(x[3]) * first[x[1]] + differs * first.gap


class Twice(list):
    def __iter__(self):
        return (2 * item for item in super().__iter__())


class Squared(tuple):
    def __array__(self, dtype=None, copy=None):
        return np.array(list(self)).__array__() ** 2


@right
def test_sequence_subclasses_that_numpy_converts(x):
    filled = np.zeros(4)
    filled[:] = Twice(x)
    return np.sum(Twice(x)) * np.dot(Squared(x), filled) + math.dist(Countdown(x[0]), x[1:])


class Plain:
    gain = 1.0


@right
def test_class_patched_by_untouched_code(x):
    plain = Plain()
    plain.level, before = x[0], plain.gain
    with mock.patch.object(Plain, "gain", property(lambda self: 3 * self.level)):
        return before * plain.gain


@right
def test_exception_class_raised_without_a_call(x):
    class Overflow(Exception):
        def __init__(self):
            self.size = 2 * x[0]

    try:
        raise Overflow
    except Overflow as error:
        return error.size
