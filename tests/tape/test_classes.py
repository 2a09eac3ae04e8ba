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

import numpy as np
from tape.verdicts import refused, right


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
