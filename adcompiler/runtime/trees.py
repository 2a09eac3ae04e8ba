"""Structures of parameters: tuples, lists, dicts and objects, with floats and arrays as leaves."""

from __future__ import annotations

import collections
import enum
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from adcompiler.locations import is_library
from adcompiler.runtime.device import IS_DEVICE, is_array

T = TypeVar("T")

_ATOMS = (
    str, bytes, int, float, complex, type(None), np.generic, np.ndarray, type, enum.Enum,
    types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType,
)  # fmt: skip
_HEAP_TYPE = 1 << 9
_SEQUENCES = (tuple, list, collections.deque)
_CONTAINERS = (*_SEQUENCES, collections.OrderedDict, dict)


def by_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """Remember a function's result for the classes that it met last."""
    return functools.lru_cache(maxsize=1024)(function)


def is_float_leaf(value: Any) -> bool:
    """Whether `value` is a number or an array that can have a cotangent."""
    if isinstance(value, (np.ndarray, np.generic)) or IS_DEVICE[type(value)]:
        return value.dtype.kind in "fc"
    return isinstance(value, (float, complex)) and not isinstance(value, enum.Enum)


@by_class
def slot_names(cls: type) -> tuple[str, ...]:
    members = (item for base in cls.__mro__[:-1] for item in vars(base).items())
    return tuple(name for name, member in members if type(member) is types.MemberDescriptorType)


@by_class
def is_record(cls: type) -> bool:
    """Whether instances are just their attributes, so that one can be built without `__init__`."""
    if cls is types.SimpleNamespace:
        return True
    if cls is object or issubclass(cls, _ATOMS) or _is_machinery(cls) or is_compilers(cls):
        return False
    return all(map(_is_written_in_python, cls.__mro__[:-1])) and not IS_DEVICE[cls]


def _is_written_in_python(cls: type) -> bool:
    if "__vectorcalloffset__" in vars(cls):  # a function of Cython's, which has no `__new__`
        return False
    compiled_new = type(vars(cls).get("__new__")) is types.BuiltinFunctionType
    return bool(cls.__flags__ & _HEAP_TYPE) and not compiled_new


@by_class
def is_compilers(cls: type) -> bool:
    """Whether instances are compiled code or what describes it, and so hold no data."""
    return str(cls.__module__).startswith("adcompiler.compiler.")


def _is_machinery(cls: type) -> bool:
    """A class of the standard library, such as a logger or a lock, holds no parameters."""
    home = str(cls.__module__).partition(".")[0]
    filename = getattr(sys.modules.get(home), "__file__", None) or "<frozen"
    holder = home in ("argparse", "collections", "types")
    return home in sys.stdlib_module_names and is_library(filename) and not holder


def attributes(value: Any) -> dict[str, Any]:
    """The attributes that an object holds itself."""
    found = dict(vars(value)) if type(value).__dictoffset__ else {}
    for name in slot_names(type(value)):
        try:
            found[name] = object.__getattribute__(value, name)
        except AttributeError:
            continue
    found.pop("__dict__", None)
    return found


def set_attribute(value: Any, name: str, item: Any) -> None:
    """Set an attribute past any property or `__setattr__`."""
    if name in slot_names(type(value)):
        object.__setattr__(value, name, item)
    else:
        vars(value)[name] = item


@by_class
def _builtin(cls: type) -> Any:
    """The container that a class derives from, whose methods go past any that it overrides."""
    return next(base for base in _CONTAINERS if issubclass(cls, base))


def children(value: Any) -> dict[Any, Any] | None:
    """The parts of a structure by key, position or attribute name; None for a leaf."""
    if isinstance(value, _ATOMS):
        return None
    if isinstance(value, _SEQUENCES):
        if hasattr(type(value), "n_sequence_fields"):
            return None  # a compiled record, such as a `struct_time`, cannot be rebuilt
        return dict(enumerate(_builtin(type(value)).__iter__(value)))
    if isinstance(value, dict):
        return dict(_builtin(type(value)).items(value))
    return attributes(value) if is_record(type(value)) else None


def child(value: Any, key: Any, like: Any) -> Any:
    """The part of `value` that lies where `key` lies in `like`."""
    by_key = isinstance(like, (*_SEQUENCES, dict)) or isinstance(value, dict)
    return value[key] if by_key else getattr(value, key)


def same_keys(value: Any, parts: dict[Any, Any]) -> bool:
    """Whether `value` is a structure with just the keys of `parts`."""
    return (children(value) or {}).keys() == parts.keys()


def blank(value: Any) -> Any:
    """A mutable structure of the same kind, for `fill`."""
    kind: Any = type(value)
    if not isinstance(value, _CONTAINERS):
        return kind() if kind is types.SimpleNamespace else object.__new__(kind)
    result = _builtin(kind).__new__(kind)
    if isinstance(value, collections.deque):
        collections.deque.__init__(result, (), value.maxlen)
    return _with_attributes(result, value)


def _with_attributes(container: Any, like: Any) -> Any:
    if type(like).__dictoffset__ and vars(like) is like:
        container.__dict__ = container  # a dict whose keys are also attributes
    for name, item in extra_attributes(like).items():
        set_attribute(container, name, item)
    return container


def extra_attributes(value: Any) -> dict[str, Any]:
    """What a subclass of a container holds besides its items. These are not among its children."""
    if type(value) in _CONTAINERS or not isinstance(value, _CONTAINERS):
        return {}
    return {} if type(value).__dictoffset__ and vars(value) is value else attributes(value)


def fill(target: Any, parts: dict[Any, Any]) -> Any:
    """Make `parts` the whole contents of a mutable structure."""
    if isinstance(target, _CONTAINERS):
        base = _builtin(type(target))
        base.clear(target)
        if base is dict:
            dict.update(target, parts)  # type: ignore[arg-type]
        elif base is collections.OrderedDict:
            for key, item in parts.items():
                base.__setitem__(target, key, item)  # type: ignore[index]
        else:
            base.extend(target, parts.values())
    else:
        for name in attributes(target).keys() - parts.keys():
            object.__delattr__(target, name)
        for name, item in parts.items():
            set_attribute(target, name, item)
    return target


def assemble(like: Any, parts: dict[Any, Any]) -> Any:
    """A structure of the same kind as `like` that holds `parts`."""
    if not isinstance(like, tuple):
        return fill(blank(like), parts)
    if type(like) is tuple:
        return tuple(parts.values())
    return _with_attributes(tuple.__new__(type(like), parts.values()), like)


def rebuild(value: Any, leaf: Callable[[Any], Any], made: dict[int, Any] | None = None) -> Any:
    """A copy of a structure with `leaf` applied to each leaf. Shared parts stay shared."""
    parts = children(value)
    if parts is None:
        return leaf(value)
    made = {} if made is None else made
    if isinstance(value, tuple):
        return assemble(value, {key: rebuild(item, leaf, made) for key, item in parts.items()})
    if id(value) not in made:
        made[id(value)] = result = blank(value)
        fill(result, {key: rebuild(item, leaf, made) for key, item in parts.items()})
    return made[id(value)]


def leaves(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    parts = children(value)
    if parts is None:
        yield value
        return
    seen = set() if seen is None else seen
    if isinstance(value, tuple) or id(value) not in seen:
        seen.add(id(value))
        for item in parts.values():
            yield from leaves(item, seen)


def fresh(leaf: Any) -> Any:
    """A float leaf as an equal object that shares nothing with it; any other leaf as it is."""
    if not is_float_leaf(leaf):
        return leaf
    return leaf.copy(order="K") if is_array(leaf) else -(-leaf)  # noqa: B002


def stop_gradient(x: Any) -> Any:
    """A copy of `x`, which may be any structure, through which no derivative passes."""
    return rebuild(x, fresh)


def hook(x: Any, fn: Callable[[Any], Any]) -> Any:
    """A copy of `x`, whose cotangent becomes `fn(cotangent)`. Forward mode passes it by."""
    if not callable(fn):
        raise TypeError(f"ad.hook takes a function of the cotangent, not {type(fn).__name__}")
    return rebuild(x, fresh)


def tree_map(fn: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """Apply `fn` to each float leaf of `tree`, and to the matching leaves of `rest`.

    The result has the structure of `tree`, and keeps its other leaves.
    """
    if is_float_leaf(tree):
        return fn(tree, *rest)
    parts = children(tree)
    if parts is None:
        return tree
    for other in rest:
        if not same_keys(other, parts):
            raise ValueError(f"the trees differ in structure: {tree!r} and {other!r}")
    mapped = {
        key: tree_map(fn, item, *[child(other, key, tree) for other in rest])
        for key, item in parts.items()
    }
    return assemble(tree, mapped)
