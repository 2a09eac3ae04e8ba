"""Finds special methods, and runs compiled code that compares or hashes by calling them."""

from __future__ import annotations

import collections
import dis
import functools
import operator
from collections.abc import Collection, Set
from types import CodeType, FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

import numpy as np

from adcompiler.runtime.by_class import by_class
from adcompiler.runtime.descriptors import bound_to, lookup
from adcompiler.runtime.device import is_device
from adcompiler.structures import trees
from adcompiler.structures.links import CACHE
from adcompiler.tape import opaque
from adcompiler.tape.core import Tape
from adcompiler.tape.libraries import is_installed, is_stateless
from adcompiler.tape.reach import floats_in_key, holds_active

ATOMS = {str, int, float, bool, complex, bytes, type(None), np.float64, np.float32, np.int64}
_UNCOMPARED = ATOMS | {type, slice, range}
_COLLECTIONS: tuple[Any, ...] = (tuple, list, set, frozenset, collections.deque)
_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__hash__")
_HARMLESS = {"isinstance", "type", "hash", "id", "abs", "len", "NotImplemented", "__class__"}
_STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF")
_DEEPEST = 4
_COMPILED = {type(None), WrapperDescriptorType, MethodDescriptorType}
_TAKES_SELF_FLAG = 1 << 17  # of a type whose objects bind as functions do, such as Cython's
_FOLLOWED = {FunctionType, CACHE, type(np.sum)}


def is_customised(cls: type, name: str) -> bool:
    """Whether a class has a special method, other than as compiled code of that name.

    It may then be a function, any other descriptor, or a callable that does not bind at all.
    """
    return _is_custom(lookup(cls, name), name)


def _is_custom(method: Any, name: str) -> bool:
    if method is None:
        return False
    is_compiled = type(method).__flags__ & _TAKES_SELF_FLAG and type(method) not in _FOLLOWED
    return not (is_compiled and method.__name__ == name)


def python_method(value: Any, name: str) -> Any:
    """A special method of `value`, which takes `value` first, if its class customises it."""
    method = lookup(type(value), name)
    if method is None:
        return None
    if type(method) is FunctionType:
        return None if is_device(value) and is_stateless(method.__module__) else method
    return functools.partial(call_bound, method) if _is_custom(method, name) else None


def special_method(value: Any, name: str) -> Any:
    """The same, however it is written; None if there is none."""
    return python_method(value, name) or lookup(type(value), name)


def call_bound(method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return bound_to(owner, method)(*args, **kwargs)


def compare(
    tape: Tape, subjects: Collection[Any], function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Run a function that compares or hashes `subjects`, and otherwise moves references."""
    if tape.doubles.groups:
        tape.doubles.check_comparison(args)
    if _may_store(subjects, 0) and _needs_watch(tape, subjects):
        return opaque.watch(tape, function, args, kwargs)
    return function(*args, **kwargs)


def _needs_watch(tape: Tape, values: Collection[Any]) -> bool:
    """An installed package's object needs none, unless it holds an active value itself."""
    for value in values:
        if type(value) in _COLLECTIONS:
            if _needs_watch(tape, value):
                return True
        elif type(value) not in ATOMS and (
            not is_installed(type(value)) or holds_active(tape, floats_in_key(value))
        ):
            return True
    return False


def _may_store(values: Collection[Any], depth: int) -> bool:
    """Whether comparing or hashing `values` may do more than read attributes."""
    for kind in set(map(type, values)) - _UNCOMPARED:
        names = _names_read(kind)
        if names is None or depth > _DEEPEST:
            return True
        if not names and not issubclass(kind, (*_COLLECTIONS, dict)):
            continue
        parts: list[Any] = []
        for value in (value for value in values if type(value) is kind):
            held = trees.attributes(value) if names else {}
            if not names <= held.keys():
                return True
            parts += (held[name] for name in names)
            if isinstance(value, dict):
                parts += dict.values(value)
            elif isinstance(value, _COLLECTIONS):
                parts += _stored_items(value)
        if _may_store(parts, depth + 1):
            return True
    return False


def _stored_items(value: Any) -> Any:
    """The items of a collection, past any `__iter__` of a subclass."""
    return next(kind for kind in _COLLECTIONS if isinstance(value, kind)).__iter__(value)


def operands_compared(function: Any, a: Any, b: Any) -> tuple[Any, ...]:
    """Which operands' items a compiled operator may compare, without a look at each of many."""
    if function is operator.add:
        return ()
    if type(a) is type(b) and type(a) in _COLLECTIONS:
        return (min(a, b, key=len),) if isinstance(a, Set) or not (a and b) else (a, b)
    return a, b


@by_class
def _names_read(cls: type) -> frozenset[str] | None:
    """The names that a class's comparisons use, or None if one of them stores something."""
    names: set[str] = set()
    for method in (lookup(cls, name) for name in _COMPARISONS):
        if type(method) in _COMPILED:
            continue
        if type(method) is not FunctionType:
            return None
        home = method.__globals__.get("__name__", "")
        if home != "functools" and is_stateless(home):
            continue
        if _stores(method.__code__):
            return None
        names.update(method.__code__.co_names)
    return frozenset(names - _HARMLESS - {base.__name__ for base in cls.__mro__})


def _stores(code: CodeType) -> bool:
    nested = any(isinstance(constant, CodeType) for constant in code.co_consts)
    return nested or any(step.opname in _STORES for step in dis.get_instructions(code))
