import abc
import collections
import contextlib
import dataclasses
import enum
import functools
import heapq
import math
import typing
import weakref
from unittest import mock

import numpy as np
import pytest
from general.verdicts import refused, right

import adcompiler as ad


class Positive:
    """A data descriptor that stores a logarithm."""

    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner=None):
        return self if instance is None else math.exp(getattr(instance, self.name))

    def __set__(self, instance, value):
        setattr(instance, self.name, math.log(value) * 2)

    def __delete__(self, instance):
        instance.last = self.__get__(instance) ** 2


class Spring:
    stiffness = Positive()

    def __init__(self, stiffness, mass):
        self.stiffness, self.__mass = stiffness, mass

    @functools.cached_property
    def frequency(self):
        return math.sqrt(self.stiffness / self.__mass)

    def scaled(self, by, shift):
        return self.frequency * by + shift

    doubled = functools.partialmethod(scaled, 2.0)

    def __lt__(self, other):
        return self.frequency < other.frequency

    def __repr__(self):
        return f"Spring({self.frequency})"


@right
def test_descriptors(x):
    spring = Spring(x[0], x[1])
    first = spring.frequency
    spring.stiffness = x[2]
    del spring.stiffness
    return first * spring.doubled(x[3]) + spring.last + vars(spring)["_stiffness"]


@right
def test_less_than_fills_a_cache_on_the_tape(x):
    return min(Spring(x[0], x[1]), Spring(x[2], x[3])).frequency


@refused("computed inside sorted")
def test_sorting_fills_a_cache_off_the_tape(x):
    return sorted([Spring(x[0], x[1]), Spring(x[2], x[3])])[0].frequency


@refused("computed inside")
def test_repr_fills_a_cache_off_the_tape(x):
    spring = Spring(x[0], x[1])
    return len(repr([spring])) * 0 + spring.frequency


@right
def test_unused_cache_does_no_harm(x):
    return sorted([Spring(x[0], x[1]), Spring(x[2], x[3])])[0].stiffness


class Registry(type):
    def __call__(cls, value):
        return super().__call__(value * cls.gain)

    @property
    def twice(cls):
        return 2 * cls.gain


class OfClass:
    def __get__(self, instance, owner):
        return owner.gain**2


class Gauge(metaclass=Registry):
    gain = 1.0
    squared = OfClass()

    def __new__(cls, value):
        self = super().__new__(cls)
        self.root = math.sqrt(value)
        return self

    def __init__(self, value):
        self.value = value


@right
def test_metaclass_and_class_attributes(x):
    Gauge.gain = x[0]
    gauge = Gauge(x[1])
    return gauge.root * gauge.value + Gauge.twice * Gauge.squared + gauge.squared


class Dynamic:
    def __init__(self, **values):
        object.__setattr__(self, "values", values)

    def __getattr__(self, name):
        try:
            return self.values[name] * 2
        except KeyError:
            raise AttributeError(name) from None

    def __setattr__(self, name, value):
        self.values[name] = value**2


class Scaled:
    def __getattribute__(self, name):
        found = super().__getattribute__(name)
        return found * 3 if name == "c" else found


@right
def test_attribute_hooks(x):
    dynamic, scaled = Dynamic(a=x[0]), Scaled()
    dynamic.b = scaled.c = x[1]
    return dynamic.a * dynamic.b + getattr(dynamic, "z", x[2]) * hasattr(dynamic, "a") + scaled.c


class Shape(abc.ABC):
    @property
    def size(self):
        return self._size**2

    @size.setter
    def size(self, value):
        self._size = value * 3

    @classmethod
    def unit(cls, value):
        made = cls()
        made.size = value
        return made

    @abc.abstractmethod
    def area(self): ...


class Disc(Shape):
    @property
    def size(self):
        return super().size + 1

    @size.setter
    def size(self, value):
        Shape.size.__set__(self, math.sin(value))

    @classmethod
    def unit(cls, value):
        return super().unit(value * 2)

    def area(self):
        return self.size * Shape.size.fget(self)


@right
def test_super_with_properties_and_class_methods(x):
    disc = Disc.unit(x[0])
    return disc.area() * weakref.ref(disc)().size + weakref.proxy(disc).size


@dataclasses.dataclass(order=True)
class Body:
    mass: float
    scale: dataclasses.InitVar[float] = 2.0
    history: list = dataclasses.field(default_factory=list, compare=False)
    energy: float = dataclasses.field(init=False, default=0.0)
    kind: typing.ClassVar[str] = "body"

    def __post_init__(self, scale):
        self.energy = self.mass * scale


@dataclasses.dataclass(order=True)
class Charged(Body):
    charge: float = dataclasses.field(default=1.0, kw_only=True)


class Heavy(Charged):
    def __init__(self, mass, charge):
        super().__init__(10 * mass, mass, charge=charge)


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    u: float
    v: float = 0.5

    def __post_init__(self):
        object.__setattr__(self, "v", self.v * self.u)


@right
def test_dataclasses(x):
    bodies = [Heavy(x[0], x[1]), Heavy(x[2], x[3])]
    heap = []
    for body in bodies:
        heapq.heappush(heap, body)
    lightest = heapq.heappop(heap)
    point = dataclasses.replace(Point(x[0]), u=x[1])
    with contextlib.suppress(dataclasses.FrozenInstanceError):
        point.u = 0.0
    named = dataclasses.asdict(Body(x[3], x[2]))
    total = lightest.energy * lightest.charge + (bodies[0] < bodies[1]) + (point == Point(x[1]))
    return total + math.prod(dataclasses.astuple(point)) + named["energy"] * {point: x[2]}[point]


class Pair(typing.NamedTuple):
    left: float
    right: float = 2.0

    def product(self):
        return self.left * self.right


class Polar(collections.namedtuple("Polar", "radius angle")):
    def __new__(cls, u, v):
        return super().__new__(cls, math.hypot(u, v), math.atan2(v, u))


class Planet(enum.Enum):
    EARTH = (1.0, 9.8)
    MARS = (0.1, 3.7)

    def weight(self, mass):
        return mass * self.value[1]


class Order(enum.IntEnum):
    SQUARE = 2


@right
def test_named_tuples_and_enums(x):
    pair = Pair._make(x[:2])._replace(right=x[2])
    polar = Polar(*x[2:])
    weights = {planet: planet.weight(x[0]) for planet in Planet}
    total = pair.product() + Pair(x[3]).product() + polar.radius * polar[1] + np.sum(pair) ** 2
    return total + weights[Planet["MARS"]] * x[1] ** Order.SQUARE * (Order(2) * x[0])


@right
def test_class_defined_inside(x):
    scale = x[0] * 2

    @dataclasses.dataclass
    class Layer:
        bias: float = 0.25
        gain = scale

        def __call__(self, v):
            return math.tanh(self.gain * v + self.bias * x[1])

    class Twice(Layer):
        def __call__(self, v):
            return super().__call__(super().__call__(v))

    Local = collections.namedtuple("Local", "a")
    made = type("Made", (), {"k": x[3]})
    return Twice()(x[2]) + Layer(x[3])(1.0) * Local(made().k).a


@refused("computed inside")
def test_class_body_computes_with_an_active_value(x):
    class Config:
        gain = 2 * x[0]

    return Config.gain * x[1]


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
