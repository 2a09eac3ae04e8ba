"""Special methods are found on the type and bound as Python binds them, whatever they are."""

import contextlib
import functools
import math
import operator
import types

import numpy as np
import pytest
from tape.verdicts import check, right
from typed.paths import typed

import adcompiler as ad


class Callable:
    def __init__(self, body):
        self.body = body

    def __call__(self, *args, **kwargs):
        return self.body(*args)

    def method(self, *args, **kwargs):
        return self.body(*args)


class Descriptor:
    def __init__(self, body):
        self.body = body

    def __get__(self, instance, owner):
        return functools.partial(self.body, instance, owner)


DESCRIPTORS = {
    "function": lambda body: body,
    "staticmethod": staticmethod,
    "classmethod": classmethod,
    "partialmethod": lambda body: functools.partialmethod(body, "first", "second"),
    "callable object": Callable,
    "bound method": lambda body: Callable(body).method,
    "property": lambda body: property(lambda self: body),
    "descriptor": Descriptor,
    "decorated": ad.differentiable,
}


def entered(subject):
    with subject:
        pass


def swallowed(subject):
    with subject:
        raise KeyError


def assign(subject):
    subject.name = 2


def update(subject):
    subject += 2


def holder(subject):
    return type("Holder", (), {"name": subject})()


def missing(subject):
    return type("Table", (dict,), {"__missing__": vars(type(subject))["__missing__"]})()[2]


OTHERS = {
    "__enter__": lambda self: None,
    "__exit__": lambda self, *error: True,
    "__iter__": lambda self: self,
}
# A method, what calls it, and what it returns; `...` stands for a differentiated number.
USES = [
    ("__enter__", entered, ...),
    ("__exit__", entered, None),
    ("__exit__", swallowed, True),
    ("__call__", lambda s: s(2), ...),
    ("__new__", lambda s: type(s)(2), ...),
    ("__missing__", missing, ...),
    ("__init__", lambda s: type(s)(2), None),
    ("__getitem__", lambda s: s[2], ...),
    ("__setitem__", lambda s: operator.setitem(s, 1, 2), None),
    ("__delitem__", lambda s: operator.delitem(s, 1), None),
    ("__class_getitem__", lambda s: type(s)[2], ...),
    ("__contains__", lambda s: 2 in s, True),
    ("__len__", len, 2),
    ("__len__", bool, 2),
    ("__bool__", bool, True),
    ("__iter__", list, iter(())),
    ("__next__", next, ...),
    ("__reversed__", reversed, iter(())),
    ("__add__", lambda s: s + 2, ...),
    ("__rmul__", lambda s: 2.0 * s, ...),
    ("__iadd__", update, ...),
    ("__lt__", lambda s: s < 2, True),
    ("__eq__", lambda s: s != 2, True),
    ("__neg__", operator.neg, ...),
    ("__abs__", abs, ...),
    ("__round__", lambda s: round(s, 2), ...),
    ("__rdivmod__", lambda s: divmod(2, s), ...),
    ("__array__", np.sum, np.ones(2)),
    ("__array_ufunc__", np.sin, ...),
    ("__array_function__", np.sum, ...),
    ("__float__", float, 2.5),
    ("__index__", lambda s: [1, 2][s], 1),
    ("__getattr__", lambda s: s.name, ...),
    ("__getattribute__", lambda s: s.name, ...),
    ("__setattr__", assign, None),
    ("__delattr__", lambda s: delattr(s, "name"), None),
    ("__get__", lambda s: holder(s).name, ...),
    ("__set__", lambda s: assign(holder(s)), None),
]


@pytest.mark.parametrize("kind", DESCRIPTORS)
@pytest.mark.parametrize(("name", "use", "returned"), USES, ids=[row[0] for row in USES])
def test_each_method_as_each_descriptor(name, use, returned, kind):
    state = types.SimpleNamespace(given=1.0, made=0.0)

    def body(*args, **kwargs):
        state.made = state.given**2 * (1 + len(args))
        return state.made if returned is ... else returned

    subject = object.__new__(type("Subject", (), {**OTHERS, name: DESCRIPTORS[kind](body)}))

    def program(x):
        state.given, state.made = x[0], 0.0
        try:
            result = use(subject)
        except TypeError:  # Python itself cannot call it
            return x[1]
        return state.made * x[1] + (result if isinstance(result, float) else 0.0)

    check(program)


class Builtins:
    __call__, __getitem__, __add__, __enter__ = np.hypot, math.sin, float, list

    def __exit__(self, *error):
        pass


@right
def test_compiled_callables_do_not_bind(x):
    tool = Builtins()
    with tool as items:
        items.append(tool(x[0], x[1]))
    return items[0] * tool[x[2]] * (tool + x[3])


class Record(dict):
    __getattr__, __setattr__, __call__ = dict.__getitem__, dict.__setitem__, dict.get

    def __missing__(self, key):
        return self["rate"] ** 2


class Stack(list):
    __neg__, __lshift__ = list.pop, list.append


@right
def test_compiled_methods_under_other_names(x):
    record, stack = Record(), Stack()
    record.rate = x[0]
    stack << x[1]
    return record.square * record("rate") * -stack


class Slotted:
    __slots__ = ("__call__", "__getitem__")


@right
def test_methods_in_slots(x):
    tool = Slotted()
    tool.__call__, tool.__getitem__ = (lambda v: v * x[0]), list(x).__getitem__
    return tool(x[1]) * tool[2]


class Scope(type):
    def __enter__(cls):
        return cls.gain**2

    def __exit__(cls, *error):
        cls.gain = 1.0


@right
def test_a_metaclass_manages_its_classes_and_not_their_instances(x):
    settings = Scope("Settings", (), {})
    settings.gain = x[0]
    with settings as square, contextlib.suppress(TypeError), settings():
        square = 0.0
    return square * x[1]


class NoIteration:
    __iter__ = None

    def __getitem__(self, position):
        return [1.0][position]


@right
def test_a_method_that_is_turned_off(x):
    try:
        return x[0] * sum(NoIteration())
    except TypeError:
        return x[1]


class Kernel:
    gain = 3.0
    __getitem__ = staticmethod(lambda v: v**3)
    __add__ = classmethod(lambda cls, v: cls.gain * v)
    __mul__ = np.sin
    __sub__ = Callable(np.cos).method
    __neg__ = property(lambda self: lambda: self.gain)


KERNEL = Kernel()


@typed
def test_typed_code_binds_as_python_does(x):
    return KERNEL[x[0]] * (KERNEL + x[1]) * (KERNEL * x[2]) * -KERNEL


class Doubling:
    __setattr__ = functools.partialmethod(lambda self, by, k, v: vars(self).update({k: by * v}), 2)


class Tripling:
    level = 1.0
    __getattribute__ = classmethod(lambda cls, name: 3.0 if name == "level" else cls)


class Factory(type):
    __call__ = staticmethod(lambda v: types.SimpleNamespace(level=v * v))


class Product(metaclass=Factory):
    def __init__(self, level):
        self.level = level


class Sign(type):
    def __instancecheck__(cls, value):
        return value > 0


Positive = Sign("Positive", (), {})
DOUBLING, TRIPLING = Doubling(), Tripling()


def stores(x):
    DOUBLING.level = x[0]
    return DOUBLING.level


@pytest.mark.parametrize(
    "program",
    [
        stores,
        lambda x: TRIPLING.level * x[0],
        lambda x: Product(x[0]).level,
        lambda x: x[0] if isinstance(x[0], (str, Positive)) else x[1],
        lambda x: (KERNEL - x[0]) * x[1],
    ],
)
def test_typed_code_passes_over_no_hook(program):
    check(program)


@pytest.mark.parametrize("call", [staticmethod(lambda x: x**3), classmethod(lambda cls, x: x**3)])
def test_such_an_object_is_itself_differentiated(call):
    cube = type("Cube", (), {"__call__": call})()
    assert ad.grad(cube)(2.0) == 12.0
    assert "pow" in ad.source(cube, 2.0).ir
