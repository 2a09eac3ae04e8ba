"""What code that is not transformed could get at, from the objects that it is given."""

from __future__ import annotations

import array
import collections
import ctypes
import functools
import gc
import logging
import mmap
import sys
import weakref
from collections.abc import Iterable, Iterator
from inspect import getattr_static
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from adcompiler.runtime import layout
from adcompiler.runtime.by_class import ByClass, by_class
from adcompiler.runtime.by_code import per_code
from adcompiler.runtime.device import IS_DEVICE, is_array
from adcompiler.runtime.registry import REGISTRY, python_source
from adcompiler.structures.links import referent
from adcompiler.structures.memos import function_of
from adcompiler.structures.trees import attributes, is_compilers, is_float_leaf, is_record
from adcompiler.tape.libraries import CYTHONS, is_installed, is_users, module_of
from adcompiler.tape.memory import Memory

_INERT = {str, bytes, int, bool, type(None), range, CodeType, FrameType}
_SCALARS = {float, complex, np.float64, np.float32}
BUFFERS = (bytearray, array.array, mmap.mmap)
_LEAVES = (float, complex, np.generic, Memory, *BUFFERS)
_YIELDED = (*_LEAVES, np.ndarray)
_SIZED: tuple[Any, ...] = (dict, list, tuple, set, frozenset, collections.deque)
_NEAR, _DENSITY = 60, 4  # objects; and the items of a container that count as one
_POINTING = (ctypes.Array, ctypes.Structure, ctypes._Pointer, ctypes.c_double, ctypes.c_float)
# A function that names one of these can read a variable that it does not name.
REFLECTION = frozenset(("globals", "getattr", "vars", "eval", "exec", "__dict__"))


_KEYS: dict[int, tuple[Any, list[Any]]] = {}
_SIZED_BASE = ByClass(lambda cls: next((base for base in _SIZED if issubclass(cls, base)), None))
_IS_INSTALLED = ByClass(is_installed)


def reachable(roots: Iterable[Any], seen: dict[int, Any] | None = None) -> Iterator[Any]:
    """The numbers, arrays, buffers and tapes that code could reach from `roots`.

    The objects on the way are put in `seen`, by identity.
    """
    pending, seen = list(roots), {} if seen is None else seen
    while pending:
        item = pending.pop()
        kind = type(item)
        if kind in _SCALARS:
            yield item
        elif kind not in _INERT and id(item) not in seen:
            seen[id(item)] = item
            if issubclass(kind, _YIELDED) or IS_DEVICE[kind]:
                yield item
            pending += _parts(item, kind)


def held_by(
    roots: Iterable[Any], seen: dict[int, Any] | None = None, is_glance: bool = False
) -> Iterator[Any]:
    """The same without the variables of installed packages, from which most of the heap is reached.

    It serves where that code does not run. A glance, for code that compares or spells a value,
    also goes only a little way into the objects of such packages.
    """
    pending, seen = list(roots), {} if seen is None else seen
    while pending:
        item = pending.pop()
        kind = type(item)
        if kind in _SCALARS:
            yield item
        elif kind not in _INERT and id(item) not in seen:
            seen[id(item)] = item
            if issubclass(kind, _YIELDED) or IS_DEVICE[kind]:
                yield item
            if kind is FunctionType and is_installed(item):
                pending.append(item.__closure__)
            elif (is_glance or issubclass(kind, np.ndarray)) and _IS_INSTALLED[kind]:
                near = (x for batch in nearby([item], skips_code=True) for x in batch)
                yield from (x for x in near if isinstance(x, _YIELDED) and x is not item)
            elif not (issubclass(kind, (type, ModuleType)) and is_installed(item)):
                pending += _parts(item, kind)


def reached_by(function: Any, given: Iterable[Any], seen: dict[int, Any]) -> Iterator[Any]:
    """What a call could reach. A package's variables count if its own code is what is called."""
    roots = (function, *given)
    is_code = (callable(root) and not isinstance(root, type) for root in roots[1:])
    is_whole = is_users(module_of(function)) or any(is_code) or type(function) is MethodType
    return (reachable if is_whole else held_by)(roots, seen)


def nearby(
    roots: Iterable[Any], data_is_free: bool = False, skips_code: bool = False
) -> Iterator[list[Any]]:
    """The objects within reach, nearest first, in batches. The last is empty if that was all.

    It gives up after a fixed number, so its time does not depend on the heap. With `data_is_free`,
    the count starts only at code that may keep differentiated values. With `skips_code`, such
    code is not entered.
    """
    level, seen, left = roots, set[int](), _NEAR
    while batch := [x for x in level if type(x) not in _INERT]:
        yield batch
        level = parts = list[Any]()
        for item in batch:
            if (kind := type(item)) in _SCALARS or id(item) in seen:
                continue
            seen.add(id(item))
            if kind is FunctionType:
                has_state = is_users(item.__globals__.get("__name__"))
                if not (has_state or item.__closure__):
                    continue
            elif kind is ModuleType:
                if not (has_state := is_users(vars(item).get("__name__"))):
                    continue
            elif (has_state := issubclass(kind, type)) and not _bases_with_state(item):
                continue
            if has_state and skips_code:
                continue
            data_is_free = data_is_free and not has_state
            if not data_is_free and (left := left - 1 - _length(item, kind) // _DENSITY) < 0:
                return
            parts += _parts(item, kind)
    yield []


def constants_near(tape: Memory, roots: Iterable[Any], data_is_free: bool) -> list[Any] | None:
    """What `reachable` gives; or None if some of it is active, or it is too much to search."""
    found: list[Any] = []
    for batch in nearby(roots, data_is_free):
        if not batch:
            return found
        for item in batch:
            if issubclass(kind := type(item), _YIELDED) or IS_DEVICE[kind]:
                if is_active(tape, item):
                    return None
                found.append(item)
            elif id(item) in tape.sealed:
                return None
    return None


def is_near_active(tape: Memory, roots: Iterable[Any]) -> bool:
    """Whether an active value lies within a few steps. If none does, one may still lie further."""
    return any(holds_active(tape, batch) for batch in nearby(roots, skips_code=True))


def floats_in_key(key: Any) -> list[Any]:
    """Those near an installed package's object, which may refer to a registry, as a unit does.

    What is hashed does not change, so the answer is kept for as long as the object lives.
    """
    if (known := _KEYS.get(id(key))) is not None:
        return known[1]
    near = (part for batch in nearby([key], skips_code=True) for part in batch)
    found = list(filter(is_float_leaf, near))
    if type(key).__weakrefoffset__ and type(key).__hash__ not in (None, object.__hash__):
        _KEYS[id(key)] = weakref.ref(key, functools.partial(_KEYS.pop, id(key))), found
    return found


def _length(item: Any, kind: type) -> int:
    if issubclass(kind, np.ndarray):
        return np.asarray(item).size if item.dtype.hasobject else 0
    base = _SIZED_BASE[kind]
    return 0 if base is None else int(base.__len__(item))


def _parts(item: Any, kind: type) -> Iterable[Any]:
    if kind is np.ndarray and not item.dtype.hasobject:
        return ()
    if issubclass(kind, _LEAVES) or IS_DEVICE[kind]:
        return ()
    if not issubclass(kind, np.ndarray):
        return _referents(item, kind)
    objects = np.asarray(item).ravel().tolist() if item.dtype.hasobject else ()
    return objects if kind is np.ndarray else [*objects, *getattr(item, "__dict__", {}).values()]


def reaches_active(tape: Memory, roots: Iterable[Any]) -> bool:
    others = []
    for item in roots:
        if (kind := type(item)) in _SCALARS or (kind is np.ndarray and not item.dtype.hasobject):
            if tape.node(item) is not None:
                return True
        elif kind not in _INERT:
            others.append(item)
    if not others:
        return False
    seen: dict[int, Any] = {}
    for item in (reachable if any(map(callable, others)) else held_by)(others, seen):
        if is_active(tape, item):
            return True
    return bool(tape.sealed) and not tape.sealed.keys().isdisjoint(seen.keys())


def is_active(tape: Memory, item: Any) -> bool:
    """Whether something that `reachable` gave is active. Transformed code holds the tape."""
    if isinstance(item, BUFFERS):
        return id(item) in tape.allocations and tape.allocations[id(item)].active
    return item is tape or tape.node(item) is not None


def holds_active(tape: Memory, found: Iterable[Any]) -> bool:
    """Whether any of what `reachable` gave is active. Unlike `is_active`, this counts as no use."""
    for item in found:
        allocation = tape.find(item) if is_array(item) else None
        if item is tape or id(item) in tape.slots or (allocation and allocation.active):
            return True
    return False


def named_by(code: CodeType, scope: dict[str, Any], given: list[Any]) -> list[Any]:
    """What code may use of its globals and of `given`: of an object, the attributes it names."""
    names = frozenset[str]().union(*map(names_in, codes_run_by(code, scope, given)))
    found: list[Any] = []
    for value in (*given, *(scope[name] for name in names if name in scope)):
        if is_record(type(value)) and _bases_with_state(type(value)) and not names & REFLECTION:
            held = {n: getattr_static(value, n, None) for n in names} | attributes(value)
            found += (held[name] for name in names)
        else:
            found.append(value)
    return found


def codes_run_by(code: CodeType, scope: dict[str, Any], given: list[Any]) -> list[CodeType]:
    """`code`, and that of the global functions and of the methods of `given` that it leads to."""
    bases = (base for value in given for base in _bases_with_state(type(value)))
    holders, codes = [scope, *map(vars, bases)], [code]
    for known in codes:
        names = names_in(known) | {"__call__", "__getitem__", "__setitem__"}
        members = (holder[name] for holder in holders for name in names if name in holder)
        for function in filter(None, map(function_of, members)):
            if function.__code__ not in codes and is_users(function.__module__):
                codes.append(function.__code__)
    return codes


def _referents(item: Any, kind: type) -> Iterable[Any]:
    if kind is tuple or kind is list:
        return item
    if kind is FunctionType:
        return _seen_by(item)
    if kind is dict or kind is CellType:
        return gc.get_referents(item)
    if is_compilers(kind) or issubclass(kind, REGISTRY.without_numbers):
        return ()
    if kind.__name__ in CYTHONS and not is_users(module_of(item)):
        return ()
    if kind is np.ufunc:  # that of `frompyfunc` calls a function
        return gc.get_referents(item) if item.ntypes == 1 else ()
    if REGISTRY.compiled and (source := python_source(item)):
        return [source]
    if kind is np.flatiter:
        return [item.base]
    if kind is np.broadcast:
        return item.iters
    if kind is np.nditer:
        try:
            return item.operands
        except ValueError:  # it is closed
            return ()
    if _is_raw(kind):
        return [*_bytes_under(item), *gc.get_referents(item)]
    if kind in weakref.ProxyTypes:
        return [referent(item)]
    if issubclass(kind, weakref.ref):
        return [weakref.ref.__call__(item)]
    if issubclass(kind, type):
        return [value for base in _bases_with_state(item) for value in vars(base).values()]
    if issubclass(kind, ModuleType):
        return _variables(vars(item)) if is_users(vars(item).get("__name__")) else ()
    return _own_handlers(item) if issubclass(kind, logging.Logger) else gc.get_referents(item)


@by_class
def _is_raw(cls: type) -> bool:
    """Whether instances may lie in an array's memory without referring to that array."""
    return issubclass(cls, _POINTING) or (hasattr(cls, "__dlpack__") and not is_record(cls))


def _bytes_under(item: Any) -> list[np.ndarray]:
    try:
        if isinstance(item, ctypes._Pointer):
            item = item.contents
        view = np.from_dlpack(item) if hasattr(item, "__dlpack__") else np.frombuffer(item, "u1")
    except (BufferError, RuntimeError, TypeError, ValueError):
        return []  # it points nowhere, or to no memory that NumPy can use
    low, high = layout.bounds(view)
    return [layout.array_at(view, low, np.uint8, (high - low,), None)]


@by_class
def _bases_with_state(cls: type) -> list[type]:
    return [base for base in (*cls.__mro__, *type(cls).__mro__) if is_users(base.__module__)]


def _own_handlers(logger: Any) -> Iterator[Any]:
    """The user's code that a logger calls. Through its other parts, all loggers are reachable."""
    while logger is not None:
        own = vars(logger)  # it may be half made
        yield from (item for item in own.get("handlers", ()) if _bases_with_state(type(item)))
        yield from own.get("filters", ())
        logger = own.get("parent")


def _variables(scope: dict[str, Any]) -> list[Any]:
    return [value for name, value in scope.items() if not name.startswith("__")]


def _seen_by(function: FunctionType) -> list[Any]:
    found = [function.__closure__, function.__defaults__, function.__kwdefaults__]
    found += vars(function).values()
    if not is_users(function.__globals__.get("__name__")):
        return found
    names = names_in(function.__code__)
    if not names.isdisjoint(REFLECTION):
        return [*found, *_variables(function.__globals__)]
    # Of a module, only the variables that the function names count. It may import one itself.
    scopes, visited = [function.__globals__, sys.modules], set()
    while scopes:
        scope = scopes.pop()
        for value in (scope[name] for name in names if name in scope):
            if type(value) is not ModuleType:
                found.append(value)
            elif value not in visited and is_users(value.__name__):
                visited.add(value)
                scopes.append(vars(value))
    return found


@per_code
def names_in(code: CodeType) -> frozenset[str]:
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*inner)
