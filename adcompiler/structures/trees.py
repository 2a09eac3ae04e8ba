"""Structures of parameters: tuples, lists, dicts and objects, with floats and arrays as leaves."""

from __future__ import annotations

import collections
import enum
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adcompiler.locations import is_library
from adcompiler.runtime.by_class import by_class
from adcompiler.runtime.declared import DeclaredBuffer
from adcompiler.runtime.device import IS_DEVICE, is_array

_ATOMS = (
    str, bytes, int, float, complex, type(None), np.generic, np.ndarray, type, enum.Enum,
    types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType,
)  # fmt: skip
PLAIN_ON_HOST = (np.ndarray, DeclaredBuffer, np.memmap)
_TABLES = ("Series", "DataFrame", "Index", "DataArray", "Dataset", "Variable")
_HEAP_TYPE = 1 << 9
_SEQUENCES = (tuple, list, collections.deque)
_CONTAINERS = (*_SEQUENCES, collections.OrderedDict, dict)


def is_float_leaf(value: Any) -> bool:
    """Whether `value` is a number or an array that can have a cotangent."""
    if isinstance(value, (np.ndarray, np.generic)) or IS_DEVICE[type(value)]:
        return value.dtype.kind in "fc"
    return isinstance(value, (float, complex)) and not isinstance(value, enum.Enum)


def is_subclassed(value: Any) -> bool:
    """Whether `value` is of a subclass of `ndarray` that may change what its operations mean."""
    return type(value) not in PLAIN_ON_HOST and issubclass(type(value), np.ndarray)


def bare(value: Any) -> Any:
    """A plain view of such an array; anything else as it is."""
    return np.asarray(value) if type(value) is not np.ndarray and is_subclassed(value) else value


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


@by_class
def table_kind(cls: type) -> str | None:
    """The name of the labelled class of pandas or xarray that `cls` is, if any."""
    bases = (b for b in cls.__mro__ if str(b.__module__).partition(".")[0] in ("pandas", "xarray"))
    return next((base.__name__ for base in bases if base.__name__ in _TABLES), None)


@by_class
def finaliser_of(cls: type) -> types.FunctionType | None:
    """The `__del__` of a class, if the user wrote it."""
    found = getattr(cls, "__del__", None)
    is_own = type(found) is types.FunctionType and not is_library(found.__code__.co_filename)
    return found if is_own else None


def _is_written_in_python(cls: type) -> bool:
    if "__vectorcalloffset__" in vars(cls):  # a function of Cython's, which has no `__new__`
        return False
    compiled_new = type(vars(cls).get("__new__")) is types.BuiltinFunctionType
    return bool(cls.__flags__ & _HEAP_TYPE) and not compiled_new


@by_class
def is_compilers(cls: type) -> bool:
    """Whether instances are compiled code or what describes it, and so hold no data."""
    return str(cls.__module__).startswith("adcompiler.driver.")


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
    return attributes(value) if is_record(type(value)) and not table_kind(type(value)) else None


def child(value: Any, key: Any, like: Any) -> Any:
    """The part of `value` that lies where `key` lies in `like`."""
    by_key = isinstance(like, (*_SEQUENCES, dict)) or isinstance(value, dict)
    return value[key] if by_key else getattr(value, key)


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


def rebuild(
    value: Any,
    leaf: Callable[[Any], Any],
    made: dict[int, Any] | None = None,
    whole: tuple[type, ...] = (),
) -> Any:
    """A copy of a structure with `leaf` applied to each leaf. Shared parts stay shared.

    Objects of the classes in `whole` count as leaves.
    """
    if made and id(value) in made:
        return made[id(value)]
    parts = None if type(value) in whole else children(value)
    if parts is None:
        return leaf(value)
    made = {} if made is None else made
    if not isinstance(value, tuple):
        made[id(value)] = blank(value)
    parts = {key: rebuild(item, leaf, made, whole) for key, item in parts.items()}
    return assemble(value, parts) if isinstance(value, tuple) else fill(made[id(value)], parts)


def leaves(value: Any, seen: set[int] | None = None, whole: tuple[type, ...] = ()) -> Iterator[Any]:
    """The leaves, in the order in which `rebuild` meets them."""
    seen, pending = set() if seen is None else seen, [value]
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        parts = None if type(item) in whole else children(item)
        if parts is None:
            yield item
        else:
            seen.update(() if isinstance(item, tuple) else [id(item)])
            pending += reversed(parts.values())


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


def map_floats(fn: Callable[[Any], Any], tree: Any) -> Any:
    """A copy of `tree` with `fn` applied to each float leaf. Transformed code can follow this."""
    parts = children(tree)
    if parts is None:
        return fn(tree) if is_float_leaf(tree) else tree
    return assemble(tree, {key: map_floats(fn, item) for key, item in parts.items()})
