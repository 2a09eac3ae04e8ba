"""Attributes of modules, classes and objects in typed code, and the making of objects."""

from __future__ import annotations

import abc
import collections
import dataclasses
import enum
import inspect
import operator
import typing
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Value
from adcompiler.locations import is_library
from adcompiler.ops.inference import sample_of
from adcompiler.runtime import intrinsics, typed_only
from adcompiler.runtime.annotations import signature_of
from adcompiler.runtime.descriptors import lookup
from adcompiler.runtime.mirrors import original_of
from adcompiler.runtime.naming import PUBLIC_PATHS
from adcompiler.runtime.registry import Wrapper, computing_methods, find_typed_form
from adcompiler.structures import trees
from adcompiler.tape.special import is_customised
from adcompiler.typed.specialise import references
from adcompiler.typed.specialise.calls import FALLBACKS, Kwargs, Specialiser, handles, trusted
from adcompiler.typed.specialise.outside import is_plain_named_tuple
from adcompiler.typed.specialise.state import SEQUENCES
from adcompiler.typed.specialise.values import (
    SERIALS,
    Abstract,
    Group,
    Local,
    Outside,
    class_in,
    described,
    is_member,
    is_none,
    is_reference,
    is_stand_in,
    is_text,
    type_in,
)

_UNCHANGING = (np.dtype, np.ufunc, np.finfo, np.iinfo, ModuleType)
_BOUNDS = ("start", "stop", "step")
_BY_TYPE = (type.__instancecheck__, abc.ABCMeta.__instancecheck__)


def class_attribute(s: Specialiser, cls: type, name: str) -> Abstract:
    """An attribute as a class stores it, or the constant None."""
    return s.world.part(s.world.root(cls), "lookup({0}, {1})", name, hint=name)


def is_object(value: Abstract) -> bool:
    if isinstance(value, Group):
        is_named = value.is_tuple and value.kind is not tuple
        return is_named or (is_reference(value) and not is_member(value))
    if not isinstance(value, (Local, Outside)):
        return False
    return trees.is_record(value.kind) and computing_methods(value.kind) is None


def attribute(s: Specialiser, owner: Abstract, name: str) -> Abstract:
    if isinstance(owner, Outside) and isinstance(owner.actual, ModuleType):
        fixed = is_library(vars(owner.actual).get("__file__") or "<frozen")
        return s.world.part(owner, "getattr({0}, {1})", name, hint=name, fixed=fixed)
    if isinstance(owner, Const) and _is_unchanging(owner.value):
        return trusted(getattr(owner.value, name)) if hasattr(owner.value, name) else NotImplemented
    if isinstance(owner, Const) and isinstance(owner.value, enum.EnumType):
        members: Any = owner.value.__members__
        return Const(members[name]) if name in members else NotImplemented
    if isinstance(owner, Const) and isinstance(owner.value, enum.Enum):
        if name in ("name", "value") and lookup(type(owner.value), name) is vars(enum.Enum)[name]:
            return s.world.part(s.world.root(owner.value), f"{{0}}._{name}_", fixed=True)
        return NotImplemented
    if isinstance(owner, Const) and type(owner.value) in (type, abc.ABCMeta):
        if lookup(owner.value, name) is None:
            return NotImplemented
        return bound(s, class_attribute(s, owner.value, name), None, owner.value)
    if getattr(owner, "kind", None) in (*SEQUENCES, dict) and callable(
        getattr(owner.kind, name, 0)
    ):
        return Group(MethodType, (Const(getattr(owner.kind, name)), owner))
    if is_text(owner) and callable(method := getattr(str, name, None)):
        return Group(MethodType, (Const(method), owner))
    if method := _with_typed_form(s, owner, name):
        return Group(MethodType, (method, owner))
    if isinstance(owner, Group) and owner.kind in (slice, range) and name in _BOUNDS:
        return owner.items[_BOUNDS.index(name)]
    if not is_object(owner):
        return NotImplemented
    cls = class_in(owner)
    if getattr(owner, "is_tuple", False) and name in cls._fields:
        return owner.items[cls._fields.index(name)]
    if name == "_replace" and _is_generated(lookup(cls, name)) and is_plain_named_tuple(cls):
        return Group(MethodType, (Const(_replace), owner))
    if is_customised(cls, "__getattribute__"):
        return NotImplemented
    found = class_attribute(s, cls, name)
    kind = getattr(found, "kind", None)
    if kind is MemberDescriptorType or (not hasattr(kind, "__set__") and holds(s, owner, name)):
        return references.field(s, owner, name) if is_reference(owner) else s.field(owner, name)
    return NotImplemented if lookup(cls, name) is None else bound(s, found, owner, cls)


def _is_generated(method: Any) -> bool:
    """Whether it is one that `namedtuple` wrote."""
    return type(method) is FunctionType and method.__globals__ is vars(collections)


def _replace(original: Any, /, **changes: Any) -> Any:
    raise NotImplementedError("known to the specialiser")


@handles(_replace)
def _replaced(s: Specialiser, original: Group, /, **changes: Abstract) -> Abstract:
    fields = dict(zip(original.kind._fields, original.items, strict=True)) | changes
    if len(fields) != len(original.items):
        raise Declined("a field that is replaced is not there")
    return Group(original.kind, (*fields.values(),))


def _is_unchanging(value: Any) -> bool:
    """A library's object with a public name, such as a distribution, is taken never to change."""
    return isinstance(original_of(value), _UNCHANGING) or id(value) in PUBLIC_PATHS


def _with_typed_form(s: Specialiser, owner: Abstract, name: str) -> Abstract:
    """The method of a library's object, if typed code knows it; else None."""
    cls = owner.kind if isinstance(owner, Outside) else type_in(owner)
    if cls is None or not find_typed_form(lookup(cls, name)):
        return None
    has_own = isinstance(owner, Outside) and cls.__dictoffset__
    if has_own and s.world.part(owner, "{1} in {0}.__dict__", name).value:
        return None
    return class_attribute(s, cls, name)


def holds(s: Specialiser, owner: Abstract, name: str) -> bool:
    if isinstance(owner, Local):
        return name in s.store[owner].kind
    if is_reference(owner):
        return references.has_field(owner, name)
    if isinstance(owner, Group) or not owner.kind.__dictoffset__:
        return False
    return (owner, name) in s.store or s.world.part(owner, "{1} in {0}.__dict__", name).value


def bound(s: Specialiser, found: Abstract, owner: Abstract | None, cls: type) -> Abstract:
    """What a class attribute gives when it is read from `owner`, or from the class itself."""
    kind = type(found.value) if isinstance(found, Const) else getattr(found, "kind", None)
    has_form = isinstance(found, Const) and find_typed_form(found.value)
    if kind is FunctionType or has_form or isinstance(getattr(found, "actual", None), Wrapper):
        return found if owner is None else Group(MethodType, (found, owner))
    if kind in (staticmethod, classmethod):
        function = s.world.part(found, "{0}.__func__")
        return function if kind is staticmethod else Group(MethodType, (function, Const(cls)))
    if kind is property and owner is not None:
        return s.invoke(s.world.part(found, "{0}.fget"), [owner], {})
    return NotImplemented if hasattr(kind, "__get__") else found


@handles(setattr)
def _setattr(s: Specialiser, owner: Abstract, name: Abstract, value: Abstract) -> Abstract:
    if getattr(owner, "is_tuple", False) or not is_object(owner):
        return NotImplemented
    if is_customised(cls := class_in(owner), "__setattr__"):
        return NotImplemented
    key = s.static(name)
    found = class_attribute(s, cls, key)
    kind = getattr(found, "kind", None)
    if kind is property:
        return s.invoke(s.world.part(found, "{0}.fset"), [owner, value], {})
    slot = kind is MemberDescriptorType
    if not slot and (hasattr(kind, "__set__") or not cls.__dictoffset__):
        return NotImplemented
    if is_reference(owner):
        references.set_field(s, owner, key, value)
    else:
        s.set_field(owner, key, value)
    return Const(None)


def special_method(s: Specialiser, name: str, owner: Abstract, *args: Abstract) -> Abstract:
    """The result of a special method that an object's class defines, or NotImplemented."""
    if not is_object(owner):
        return NotImplemented
    method = class_attribute(s, cls := class_in(owner), name)  # guarded, even where there is none
    if lookup(cls, name) in (None, getattr(tuple, name, None)):
        return NotImplemented
    if (own := bound(s, method, owner, cls)) is NotImplemented:
        raise Declined(f"{name} is resolved only at run time")
    result = s.invoke(own, list(args), {})
    if getattr(result, "actual", getattr(result, "value", None)) is NotImplemented:
        raise Declined(f"{name} returns NotImplemented")
    return result


def _instantiate(s: Specialiser, cls: Any, args: list[Abstract], kwargs: Kwargs) -> Abstract:
    if not isinstance(cls, type) or is_customised(type(cls), "__call__"):
        return NotImplemented
    if "_fields" in vars(cls) and is_plain_named_tuple(cls):
        return Group(cls, tuple(_arguments(s, cls, args, kwargs).values()))
    init = lookup(cls, "__init__")
    if not trees.is_record(cls) or computing_methods(cls) is not None:
        return NotImplemented
    if cls.__new__ is not object.__new__ or hasattr(cls, "__del__"):
        return NotImplemented
    if type(init) is not FunctionType or inspect.isabstract(cls):
        return NotImplemented
    instance = s.new(cls, Group.of({}))
    if not (dataclasses.is_dataclass(cls) and init.__code__.co_filename == "<string>"):
        s.invoke(class_attribute(s, cls, "__init__"), [instance, *args], kwargs)
        return instance
    given = _arguments(s, cls, args, kwargs)
    if list(given) != [field.name for field in dataclasses.fields(cls)]:
        return NotImplemented
    for name, value in given.items():
        if cls.__dataclass_params__.frozen:  # type: ignore[attr-defined]
            s.set_field(instance, name, value)
        else:
            s.run(setattr, instance, name, value)
    special_method(s, "__post_init__", instance)
    return instance


def _arguments(s: Specialiser, cls: type, args: list[Abstract], kwargs: Kwargs) -> Kwargs:
    """The fields of a named tuple or a dataclass, with their defaults."""
    signature = signature_of(cls)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise Declined(str(error)) from None
    parameters = signature.parameters.values()
    return {p.name: given.get(p.name) or _default(s, cls, p.name, p.default) for p in parameters}


def _default(s: Specialiser, cls: type, name: str, default: Any) -> Abstract:
    if isinstance(default, int | float | str | enum.Enum | None):
        return Const(default)
    field = getattr(cls, "__dataclass_fields__", {}).get(name)
    if field is None or field.default_factory is dataclasses.MISSING:
        raise Declined(f"the default of {name} is made at run time")
    mark = next(SERIALS)
    made = s.invoke(s.world.part(s.world.root(field), "{0}.default_factory"), [], {})
    return s.noted(made, (*s.calls, name), mark) if isinstance(made, Local) else made


FALLBACKS.append(_instantiate)


@handles(intrinsics.new_template, intrinsics.new_interpolation)
def _template(s: Specialiser, *parts: Abstract) -> Abstract:
    raise Declined("a template string is followed only at run time")


def types_of(value: Abstract) -> set[type]:
    if cls := type_in(value):
        return {cls}
    if isinstance(value, Value) and value.type is not None:
        kinds = getattr(value.type, "alternatives", [value.type])
        return {type(sample_of(Value(kind))) for kind in kinds}
    if is_reference(value):
        return {value.kind.seen}
    if isinstance(value, Local) and is_stand_in(value.kind) and hasattr(value.kind, "stands_for"):
        raise Declined("the type of this container is known only at run time")
    if isinstance(getattr(value, "kind", None), type):
        return {value.kind}
    raise Declined(f"the type of a {described(value)} is known only at run time")


def _inspects_instances(classes: Any) -> bool:
    """Whether `isinstance` may answer otherwise than `issubclass` does for the value's type."""
    if members := classes if isinstance(classes, tuple) else typing.get_args(classes):
        return any(map(_inspects_instances, members))
    return lookup(type(classes), "__instancecheck__") not in _BY_TYPE


@handles(isinstance)
def _isinstance(s: Specialiser, value: Abstract, classes: Abstract) -> Abstract:
    wanted = s.static(classes)
    if _inspects_instances(wanted):
        return NotImplemented
    try:
        answers = {issubclass(kind, wanted) for kind in types_of(value)}
    except TypeError:
        return NotImplemented
    return Const(answers.pop()) if len(answers) == 1 else NotImplemented


@handles(operator.is_)
def _is(s: Specialiser, a: Abstract, b: Abstract) -> Abstract:
    if any(isinstance(side, Value) and side.type is None for side in (a, b)):
        return NotImplemented
    if is_none(a) or is_none(b):
        return Const(is_none(a) and is_none(b))
    if is_reference(a) and is_reference(b):
        return s.run(operator.eq, *a.items, *b.items) if a.kind == b.kind else Const(False)
    if isinstance(a, Local) and isinstance(b, Local) and a.kind is b.kind:
        if a.frozen or b.frozen:
            raise s.shared(f"it asks which of several a {described(a)} is", a if a.frozen else b)
        return Const(a is b)
    if isinstance(a, Const) and isinstance(b, Const):
        numbers = a.type is not None and not isinstance(a.value, bool)
        return NotImplemented if numbers or isinstance(a.value, str) else Const(a.value is b.value)
    if isinstance(a, Outside) and isinstance(b, Outside) and a.kind is b.kind is ModuleType:
        s.world.test(f"{a.name} is {'not ' * (a is not b)}{b.name}")
        return Const(a is b)
    for flag, other in ((a, b), (b, a)):
        if isinstance(flag, Const) and type(flag.value) is bool and types_of(other) == {bool}:
            return other if flag.value else s.run(operator.not_, other)
    return Const(False) if types_of(a).isdisjoint(types_of(b)) else NotImplemented


@handles(operator.is_not)
def _is_not(s: Specialiser, a: Abstract, b: Abstract) -> Abstract:
    same = _is(s, a, b)
    return same if same is NotImplemented else s.run(operator.not_, same)


@handles(typed_only.cells_of)
def _cells_of(s: Specialiser, family: Const, /) -> Abstract:
    return references.pooled(s, family.value)
