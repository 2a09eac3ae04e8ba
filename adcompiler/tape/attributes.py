"""Reading, setting and deleting attributes, with whatever part of that is Python code recorded."""

from __future__ import annotations

import collections
import functools
import gc
import inspect
import types
import weakref
from types import FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.by_class import by_class
from adcompiler.runtime.descriptors import bound_to, lookup
from adcompiler.runtime.device import IS_DEVICE, cupy, is_array, is_device
from adcompiler.runtime.registry import Wrapper
from adcompiler.structures.links import CACHE, referent
from adcompiler.structures.trees import is_subclassed
from adcompiler.tape import arrays, flat, kept_zeros, opaque, unknown_calls
from adcompiler.tape.core import HANDLERS, Tape, handles, handles_each
from adcompiler.tape.elementwise import NUMERIC, is_numeric
from adcompiler.tape.special import call_bound, is_customised, python_method, special_method

_ABSENT: Any = object()
# Compiled descriptors that fetch or bind, and compute nothing.
_PLAIN_DESCRIPTORS = {
    FunctionType, staticmethod, types.MemberDescriptorType, types.GetSetDescriptorType,
    types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType,
    types.MethodType, functools.partial, type(np.sum), CACHE,
    type(vars(collections.namedtuple("Pair", "first"))["first"]),
}  # fmt: skip
_RAW_MEMORY = ("data", "ctypes", "__array_interface__", "__array_struct__")
_RAW_ON_DEVICE = ("data", "cstruct", "__cuda_array_interface__")
_OF_NUMBERS = ("real", "imag", "flat", *_RAW_MEMORY)
_HOOKS = ("__getattribute__", "__getattr__", "__setattr__")
_FORWARDERS: tuple[Any, ...] = (type, super, ModuleType, *weakref.ProxyTypes)


def _runs_code(descriptor: Any) -> bool:
    kind = type(descriptor)
    if kind is classmethod:
        return _runs_code(descriptor.__func__)
    if kind in _PLAIN_DESCRIPTORS or isinstance(descriptor, Wrapper):
        return False
    return bool(lookup(kind, "__get__") or lookup(kind, "__set__") or lookup(kind, "__delete__"))


def is_plain(tape: Tape, kind: type, name: str) -> bool:
    """Whether an attribute of instances of `kind` is got and set with no code run."""
    if kind not in tape.plain_attributes:
        if issubclass(kind, _FORWARDERS) or any(is_customised(kind, hook) for hook in _HOOKS):
            return False
        tape.plain_attributes[kind] = set()
    if IS_DEVICE[kind] and name in _RAW_ON_DEVICE:
        return False
    if issubclass(kind, NUMERIC) and name in _OF_NUMBERS and not _has_own_code(kind, name):
        return False
    if _has_own_code(kind, name):
        return False
    if kept_zeros.is_storage(kind, name) or (tape.sealed and _is_sealed_field(tape, kind, name)):
        return False
    tape.plain_attributes[kind].add(name)
    return True


def _is_sealed_field(tape: Tape, kind: type, name: str) -> bool:
    is_field = inspect.isdatadescriptor(found := lookup(kind, name)) and not _runs_code(found)
    return is_field and kind in map(type, tape.sealed.values())


def _has_own_code(kind: type, name: str) -> bool:
    """Whether the attribute runs code, other than what CuPy's array has for NumPy's."""
    found = lookup(kind, name)
    return _runs_code(found) and not (IS_DEVICE[kind] and found is lookup(cupy().ndarray, name))


@handles(getattr)
def _getattr(tape: Tape, owner: Any, name: str, default: Any = _ABSENT) -> Any:
    kind = type(owner)
    try:
        if name in tape.plain_attributes.get(kind, ()):
            return getattr(owner, name)
        if kind is ModuleType and name in owner.__dict__:
            return getattr(owner, name)  # which also carries out a lazy import
        getter = tape.getters.get((kind, name))
        if getter is None:
            if is_plain(tape, kind, name):
                return getattr(owner, name)
            getter = tape.getters[kind, name] = _getter(tape, kind, name)
        return getter(tape, owner, name)
    except AttributeError:
        if default is _ABSENT:
            raise
        return default


def _getter(tape: Tape, kind: type, name: str) -> Any:
    """What reads an attribute that may run code: `_get`, or a short cut for an ordinary object."""
    if is_customised(kind, "__getattribute__") or kind in map(type, tape.sealed.values()):
        return _get
    if kind is super or (issubclass(kind, type) and not lookup(kind, "__getattr__")):
        return functools.partial(_get_stored, _compiled_getter(kind))
    if issubclass(kind, _FORWARDERS) or IS_DEVICE[kind] or name in _OF_NUMBERS:
        return _get
    if kept_zeros.is_storage(kind, name):
        return _get
    found = lookup(kind, name)
    if type(found) is property and found.fget is not None:
        return functools.partial(_or_else, functools.partial(tape.call, found.fget))
    if _runs_code(found):
        return _get
    fetch = _compiled_getter(kind)
    return functools.partial(_or_else, lambda owner: fetch(owner, name))


def _or_else(fetch: Any, tape: Tape, owner: Any, name: str) -> Any:
    try:
        return fetch(owner)
    except AttributeError:
        if not (method := python_method(owner, "__getattr__")):
            raise
    return tape.call(method, owner, name)


@handles(hasattr)
def _hasattr(tape: Tape, owner: Any, name: str) -> bool:
    if is_numeric(owner):
        return hasattr(owner, name)
    return _getattr(tape, owner, name, tape) is not tape


def _get(tape: Tape, owner: Any, name: str) -> Any:
    if type(owner) in weakref.ProxyTypes and referent(owner) is not None:
        return _getattr(tape, referent(owner), name)
    if type(owner) is ModuleType and "__getattr__" in vars(owner) and not hasattr(ModuleType, name):
        return tape.call(vars(owner)["__getattr__"], name)
    is_part = issubclass(type(owner), NUMERIC) and name in _OF_NUMBERS
    if is_part and not _has_own_code(type(owner), name) and tape.node(owner):
        return _part_of_number(tape, owner, name)
    if is_device(owner) and name in _RAW_ON_DEVICE:
        return _refuse_memory(name) if tape.node(owner) else getattr(owner, name)
    if kept_zeros.is_storage(type(owner), name):
        kept_zeros.check_read(tape, owner, name)
    if id(owner) in tape.sealed and _is_sealed_field(tape, type(owner), name):
        return _sealed_field(tape, owner, name)
    try:
        if method := python_method(owner, "__getattribute__"):
            return tape.call(method, owner, name)
        return _get_stored(_compiled_getter(type(owner)), tape, owner, name)
    except AttributeError:
        if method := python_method(owner, "__getattr__"):
            return tape.call(method, owner, name)
        raise


def _sealed_field(tape: Tape, owner: Any, name: str) -> Any:
    """An object that it merely holds has been judged already."""
    value = getattr(owner, name)
    is_held = any(value is part for part in gc.get_referents(owner))
    return value if is_held else unknown_calls.call(tape, getattr, (owner, name), {})


def _refuse_memory(name: str) -> NoReturn:
    cause = f".{name} exposes the memory of a differentiated value"
    raise UnsupportedError(cause, "Use the array itself, or wrap it in ad.stop_gradient.")


def _part_of_number(tape: Tape, owner: Any, name: str) -> Any:
    part = getattr(owner, name)
    if name in _RAW_MEMORY:
        _refuse_memory(name)
    if name == "flat":
        return part if isinstance(owner, np.ndarray) else tape.call(np.array, owner).flat
    if isinstance(owner, np.ndarray) or not isinstance(owner, (complex, np.complexfloating)):
        return owner if name == "real" and np.isrealobj(owner) else part
    return tape.call(getattr(np, name), owner)


@by_class
def _compiled_getter(kind: type) -> Any:
    """The `__getattribute__` that `kind` inherits from compiled code."""
    versions = (vars(base).get("__getattribute__") for base in kind.__mro__)
    return next(version for version in versions if type(version) is types.WrapperDescriptorType)


@handles_each(object.__getattribute__, type.__getattribute__)
def _get_stored(fetch: Any, tape: Tape, owner: Any, name: str) -> Any:
    """What `object.__getattribute__` does, and its versions for classes and for `super`."""
    instance, kind = owner, type(owner)
    found = lookup(kind, name)
    if kind is super and name != "__class__":
        instance, kind = owner.__self__, owner.__self_class__
        later = kind.__mro__[kind.__mro__.index(owner.__thisclass__) + 1 :]
        found = next((vars(base)[name] for base in later if name in vars(base)), None)
        instance = None if instance is kind else instance
    elif not (lookup(type(found), "__set__") or lookup(type(found), "__delete__")):
        if issubclass(kind, type) and (own := lookup(owner, name)) is not None:
            instance, kind, found = None, owner, own
        elif kind.__dictoffset__ and name in fetch(owner, "__dict__"):
            found = None
    if not _runs_code(found) or lookup(type(found), "__get__") is None:
        return fetch(owner, name)
    if is_customised(type(found), "__get__"):  # the one special method that Python does not bind
        return tape.call(lookup(type(found), "__get__"), found, instance, kind)
    if isinstance(found, property):
        return _get_property(tape, found, instance)
    if (getter := HANDLERS.get(lookup(type(found), "__get__"))) is not None:
        return getter(tape, found, instance, kind)
    return opaque.watch(tape, fetch, (owner, name), {})


@handles(bound_to)
def _bound_to(tape: Tape, owner: Any, stored: Any) -> Any:
    if _runs_code(stored) and (get := lookup(type(stored), "__get__")):
        return tape.call(get, stored, owner, type(owner))
    return bound_to(owner, stored)


@handles(call_bound)
def _call_bound(tape: Tape, method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return tape.call(_bound_to(tape, owner, method), *args, **kwargs)


@handles(property.__get__)
def _get_property(tape: Tape, found: property, instance: Any, owner: Any = None) -> Any:
    if instance is None or found.fget is None:
        return property.__get__(found, instance, owner or object)
    return tape.call(found.fget, instance)


@handles(setattr)
def _setattr(tape: Tape, owner: Any, name: str, value: Any) -> None:
    kind = type(owner)
    if is_array(owner) and hasattr(np.ndarray, name) and not _has_own_code(kind, name):
        _set_on_array(tape, owner, name, value)
    elif name in tape.plain_attributes.get(kind, ()) or is_plain(tape, kind, name):
        setattr(owner, name, value)
    elif kind in weakref.ProxyTypes and referent(owner) is not None:
        _setattr(tape, referent(owner), name, value)
    elif method := python_method(owner, "__setattr__"):
        tape.call(method, owner, name, value)
    else:
        _change_stored(setattr, tape, owner, name, value)


def _set_on_array(tape: Tape, array: np.ndarray, name: str, value: Any) -> None:
    if name == "flat" and not is_device(array):
        flat.write(tape, array.flat, slice(None), value)
    elif name in ("real", "imag"):
        arrays.write(tape, getattr(array, name), ..., value)
    elif tape.find(array) and not (name == "shape" and is_subclassed(array)):  # never held itself
        cause = f"assigning to an array's .{name} cannot be differentiated"
        raise UnsupportedError(cause, "Use reshape, or assign to its elements.")
    else:
        setattr(array, name, value)


@handles(np.ndarray.resize)
def _resize(tape: Tape, array: np.ndarray, /, *args: Any, **kwargs: Any) -> None:
    if tape.find(array):
        cause = "an array that the derivative depends on is resized in place"
        raise UnsupportedError(cause, "Use np.resize or reshape, which give a new array.")
    array.resize(*args, **kwargs)


@handles(delattr)
def _delattr(tape: Tape, owner: Any, name: str) -> None:
    if method := python_method(owner, "__delattr__"):
        tape.call(method, owner, name)
    else:
        _change_stored(delattr, tape, owner, name)


@handles_each(object.__setattr__, type.__setattr__, object.__delattr__, type.__delattr__)
def _change_stored(change: Any, tape: Tape, owner: Any, name: str, *value: Any) -> None:
    """Set an attribute, or delete it if there is no value."""
    found = lookup(type(owner), name)
    method = _runs_code(found) and special_method(found, "__set__" if value else "__delete__")
    if method:
        tape.call(method, found, owner, *value)
        return
    change(owner, name, *value)
    if issubclass(type(owner), type) and (name.startswith("__") or any(map(_runs_code, value))):
        tape.forget_classes()


@handles_each(property.__set__, property.__delete__)
def _change_property(change: Any, tape: Tape, found: property, owner: Any, *value: Any) -> None:
    if method := found.fset if value else found.fdel:
        tape.call(method, owner, *value)
    else:
        change(found, owner, *value)  # raises
