"""Calls that ask about an object's class or attributes, or that copy it, in typed code."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Effect, Value
from adcompiler.ir.types import Array, Scalar
from adcompiler.runtime import typed_only
from adcompiler.runtime.descriptors import lookup
from adcompiler.runtime.speculation import require_apart
from adcompiler.structures import trees
from adcompiler.tape.special import is_customised
from adcompiler.typed.specialise import columns, duck_typing, objects, references  # noqa: F401
from adcompiler.typed.specialise.calls import HANDLERS, Specialiser, handles
from adcompiler.typed.specialise.item_layouts import parts_of
from adcompiler.typed.specialise.state import Mode
from adcompiler.typed.specialise.values import (
    SERIALS,
    Abstract,
    Closure,
    Group,
    Outside,
    class_in,
    described,
    is_reference,
    is_stand_in,
    is_text,
)

_COPYING = """
    __copy__ __deepcopy__ __reduce__ __reduce_ex__ __getnewargs__ __getnewargs_ex__ __getstate__
    __setstate__ __getattr__ __getattribute__ __new__ __del__
""".split()  # noqa: SIM905


@handles(type)
def _type(s: Specialiser, value: Abstract, /) -> Abstract:
    return _one_of(s, value, lambda cls: cls)


def _one_of(s: Specialiser, value: Abstract, answer: Callable[[type], Any]) -> Abstract:
    """The answer for a value's class, if its alternatives agree. A rule asks as it runs."""
    kinds = () if s.mode is Mode.RULE else objects.types_of(value)
    answers = set() if any(map(is_stand_in, kinds)) else {*map(answer, kinds)}
    return Const(answers.pop()) if len(answers) == 1 else NotImplemented


def _defines(name: str, cls: type) -> bool:
    return any(name in vars(base) for base in cls.__mro__)


@handles(callable)
def _callable(s: Specialiser, value: Abstract, /) -> Abstract:
    if isinstance(value, Closure):
        return Const(True)
    return _one_of(s, value, functools.partial(_defines, "__call__"))


@handles(hasattr)
def _hasattr(s: Specialiser, owner: Abstract, name: Abstract, /) -> Abstract:
    """A descriptor that runs code may yet raise AttributeError, so it is not asked about."""
    key, kind = s.static(name), getattr(owner, "kind", None)
    if kind is ModuleType:
        return s.world.part(owner, "hasattr({0}, {1})", key)
    if isinstance(getattr(owner, "type", None), (Array, Scalar)) or kind in (list, tuple, dict):
        return _one_of(s, owner, functools.partial(_defines, key))
    if not objects.is_object(owner) or is_stand_in(cls := class_in(owner)):
        return NotImplemented
    objects.class_attribute(s, cls, key)  # guarded, even where there is none
    is_computed = hasattr(type(found := lookup(cls, key)), "__get__") and not callable(found)
    if is_computed or any(is_customised(cls, x) for x in ("__getattr__", "__getattribute__")):
        return NotImplemented
    return Const(objects.holds(s, owner, key) or _defines(key, cls))


def _is_number(value: Abstract) -> bool:
    return isinstance(getattr(value, "type", None), Scalar)


def _identity(function: Any, s: Specialiser, a: Abstract, b: Abstract, /) -> Abstract:
    """`==` and `!=` of objects that leave those to `object`."""
    for side in (a, b):
        if not objects.is_object(side) or is_stand_in(cls := class_in(side)):
            return NotImplemented
        if any(lookup(cls, name) is not vars(object)[name] for name in ("__eq__", "__ne__")):
            return NotImplemented
        objects.class_attribute(s, cls, "__eq__")
    return s.run(function, a, b)


HANDLERS[operator.eq] = lambda s, a, b, /: _identity(operator.is_, s, a, b)
HANDLERS[operator.ne] = lambda s, a, b, /: _identity(operator.is_not, s, a, b)


@handles(typed_only.fixed)
def _fixed(s: Specialiser, value: Abstract, /) -> Abstract:
    return (isinstance(value, Value) and s.world.fix(value)) or value


@handles(typed_only.replaced)
def _replaced(s: Specialiser, original: Abstract, /, **changes: Abstract) -> Abstract:
    [cls] = objects.types_of(original)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    if not fields or len(fields) != len(vars(cls).get("__dataclass_fields__", ())):
        return NotImplemented
    if not all(field.init for field in fields):
        return NotImplemented
    kept = {f.name: s.run(getattr, original, f.name) for f in fields if f.name not in changes}
    return s.invoke(Const(cls), [], kept | changes)


@handles(typed_only.copied)
def _copied(s: Specialiser, original: Abstract, is_deep: Const, /) -> Abstract:
    return _Copying(s, is_deep.value).copy(original, ())


class _Copying:
    """A deep copy keeps what its parts share. Where that is not known, it checks or declines."""

    def __init__(self, s: Specialiser, is_deep: bool) -> None:
        self.s, self.is_deep, self.mark = s, is_deep, next(SERIALS)
        self.copies: dict[Abstract, Abstract] = {}
        self.is_in_doubt = False  # whether an object has been met that may be any of several

    def copy(self, value: Abstract, path: tuple[Any, ...]) -> Abstract:
        is_function = getattr(value, "kind", None) is FunctionType
        is_atom = isinstance(value, Const) or _is_number(value) or is_text(value) or is_function
        if is_atom or (path and not self.is_deep):
            return value
        if isinstance(value, Group) and value.kind is tuple:
            parts = (self.copy(item, (*path, i)) for i, item in enumerate(value.items))
            return Group(tuple, tuple(parts))
        if value not in self.copies:
            self.copies[value] = None
            is_array = isinstance(value, Value) and isinstance(value.type, Array)
            self.copies[value] = self._array(value) if is_array else self._object(value, path)
        if self.copies[value] is None:
            raise Declined(f"a {described(value)} that contains itself is copied")
        return self.copies[value]

    def _array(self, array: Any) -> Abstract:
        if array.type.device or array.type.declared:
            raise Declined("this array is copied only at run time")
        alike = [x for x in self.copies if x is not array and getattr(x, "type", 0) == array.type]
        if alike and self.is_in_doubt:
            raise Declined("which arrays a copy shares is known only at run time")
        if alike:
            self.s.do(require_apart, array, *alike, effect=Effect.RAISES)
        return self.s.run(np.copy, array)

    def _object(self, value: Abstract, path: tuple[Any, ...]) -> Abstract:
        s, kind = self.s, getattr(value, "kind", None)
        others = [x for x in self.copies if x is not value and not isinstance(x, Value)]
        self.is_in_doubt |= is_reference(value) or getattr(value, "frozen", False)
        if self.is_in_doubt and any(x.kind == kind or is_reference(x) for x in others):
            raise Declined("which objects a copy shares is known only at run time")
        s.world.is_changed |= isinstance(value, Outside)  # so the guard checks that they differ
        if (contents := columns.contents_of(s, value)) and kind is list:
            if self.is_deep and not isinstance(contents.kind.item, Scalar | None):
                raise Declined("a list of unknown length is copied with its items")
            return s.run(list, value)
        if kind not in (list, dict) and not _is_plainly_copied(value):
            raise Declined(f"a {described(value)} is copied only at run time")
        keys, parts = _attributes(s, value) if kind not in (list, dict) else parts_of(s, value)
        copies = tuple(self.copy(part, (*path, i)) for i, part in enumerate(parts))
        made = s.new(class_in(value), Group(list if keys is None else keys, copies))
        return s.noted(made, (*s.calls, *path), self.mark)


def _is_plainly_copied(value: Abstract) -> bool:
    if not objects.is_object(value) or getattr(value, "is_tuple", False):
        return False
    is_hooked = any(lookup(class_in(value), x) is not vars(object).get(x) for x in _COPYING)
    return not (is_hooked or is_stand_in(class_in(value)) or trees.slot_names(class_in(value)))


def _attributes(s: Specialiser, value: Abstract) -> tuple[Any, tuple[Abstract, ...]]:
    if not is_reference(value):
        return parts_of(s, value)
    names = (*value.kind.names, *dict(value.kind.fixed))
    return names, tuple(references.field(s, value, name) for name in names)


@handles(super)
def _super(s: Specialiser, cls: Abstract, instance: Abstract, /) -> Abstract:
    is_known = isinstance(cls, Const) and objects.is_object(instance)
    if not is_known or cls.value not in class_in(instance).__mro__:
        return NotImplemented
    return Group(super, (cls, instance))


def _inherited(cls: type, after: type, name: str) -> Any:
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :]
    return next((vars(base)[name] for base in bases if name in vars(base)), None)


def inherited(s: Specialiser, proxy: Group, name: str) -> Abstract:
    """An attribute of what `super` gave."""
    after, instance = proxy.items
    cls = class_in(instance)
    found = s.world.part(
        s.world.root(cls), "{1}[0]({0}, *{1}[1:])", (_inherited, after.value, name)
    )
    if isinstance(found, Outside) and found.actual is object.__init__:
        s.world.test(f"{found.name} is {s.world.constant(object.__init__)}")
        return Group(MethodType, (Const(_nothing), instance))
    is_absent = _inherited(cls, after.value, name) is None
    return NotImplemented if is_absent else objects.bound(s, found, instance, cls)


def _nothing(instance: Any) -> None:
    """What `object.__init__` does."""
