"""Walks the objects that some code can reach, and notes what each of them holds now."""

from __future__ import annotations

import dis
import functools
import gc
import sys
import threading
import weakref
from collections.abc import Container, Iterable
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from adcompiler.runtime.by_class import by_class
from adcompiler.runtime.by_code import per_code
from adcompiler.runtime.device import is_device
from adcompiler.runtime.intrinsics import UNBOUND
from adcompiler.runtime.registry import REGISTRY
from adcompiler.structures import trees
from adcompiler.structures.links import CACHE, referent
from adcompiler.tape import contents
from adcompiler.tape.contents import Access, Contents, Held, changed
from adcompiler.tape.libraries import is_users
from adcompiler.tape.memory import Allocation, Memory, Slot
from adcompiler.tape.reach import names_in

# The objects of these packages hold data, and their functions compute. Those of other libraries,
# such as a logger, a figure or a lock, are tied to state that cannot be put back.
COMPUTING = frozenset(
    """
    __future__ abc adcompiler argparse array bisect builtins cmath collections contextlib copy
    copyreg dataclasses decimal enum fractions functools heapq inspect itertools json math mpmath
    numbers numpy operator pandas random re reprlib scipy sklearn statistics string struct sympy
    textwrap types typing weakref weakrefset
    """.split()  # noqa: SIM905
)
_INERT = {str, bytes, int, bool, type(None), range, CodeType, FrameType, type(UNBOUND)}
_FLOATS = {float, complex, np.float64, np.float32}
_READS_GLOBALS = frozenset(("globals", "eval", "exec"))
_READS_MODULES = frozenset(("getattr", "setattr", "vars", "__dict__", "modules"))


@functools.lru_cache(maxsize=4096)
def package_of(module: Any) -> str:
    """`operator` for `_operator`, and `scipy` for `scipy.linalg`."""
    return str(module).partition(".")[0].removeprefix("_").replace("collections_abc", "collections")


class Heap:
    """Walks from `roots`, in an order that depends only on their structure, and past `known`.

    `leaves` are the floats and arrays, and `held` the contents of all that can change.
    """

    def __init__(self, roots: Iterable[Any], known: Container[int] = ()) -> None:
        self.seen: dict[int, Any] = {}
        self.held: list[Held] = []
        self.leaves: list[Any] = []
        self.iterators: list[Any] = []  # compiled ones, which cannot be rewound
        self.names: set[str] = set()  # the globals and attributes that the user's code names
        self.holds_tape = False
        self.is_ordered = True  # false after a set whose order depends on addresses
        self.size = 0
        pending, seen = list(roots), self.seen
        while pending:
            item = pending.pop()
            kind = type(item)
            self.size += 1
            if kind in _FLOATS:
                self.leaves.append(item)
            elif kind not in _INERT and id(item) not in seen and id(item) not in known:
                seen[id(item)] = item
                pending += self._parts(item, kind)

    def _hold(self, access: Access, target: Any) -> Contents:
        self.held.append((access, target, parts := access.read(target)))
        return () if access.by_value else parts

    def _parts(self, item: Any, kind: type) -> Iterable[Any]:
        if kind is tuple:
            return item
        if kind is FunctionType:
            return self._seen_by(item)
        if issubclass(kind, (Memory, Slot, Allocation)):
            self.holds_tape = True
        elif issubclass(kind, type):
            bases = (*item.__mro__, *kind.__mro__)
            own = self._hold(contents.CLASS, item) if is_users(item.__module__) else ()
            return [*own, *(base for base in bases if is_users(base.__module__))]
        elif issubclass(kind, ModuleType):
            scope = vars(item)
            return self._variables(scope, scope) if is_users(scope.get("__name__")) else ()
        elif kind in weakref.ProxyTypes or kind is weakref.ref:
            return [referent(item)]
        elif issubclass(kind, threading.local):
            return [vars(item), kind]
        elif kind is CACHE:
            # Its table is tied to a list in compiled code, and is left alone.
            return [part for part in gc.get_referents(item) if callable(part)]
        elif kind is BuiltinFunctionType:
            return () if isinstance(item.__self__, ModuleType) else [item.__self__]
        else:
            return self._of_instance(item, kind)
        return ()

    def _of_instance(self, item: Any, kind: type) -> list[Any]:
        parts: list[Any] = []
        traits = _traits(kind)
        if traits.is_iterator:
            self.iterators.append(item)
        if is_device(item):
            self.leaves.append(item)
        if traits.is_foreign:
            return parts
        if issubclass(kind, np.ndarray):
            plain = np.asarray(item)
            self._hold(contents.WRITEABLE, item)
            if item.dtype.hasobject:
                parts += self._hold(contents.OBJECTS, plain)
            else:
                self.leaves.append(item)
        elif issubclass(kind, (float, complex, np.inexact)):
            self.leaves.append(item)
        elif traits.is_compiled:
            parts += gc.get_referents(item)
        for access in traits.accesses:
            parts += self._hold(access, item)
        if issubclass(kind, (set, frozenset)):
            self.is_ordered &= all(map(_is_hashed_by_value, item))
        if kind.__dictoffset__:
            parts.append(object.__getattribute__(item, "__dict__"))
        return [*parts, kind] if is_users(kind.__module__) else parts

    def _seen_by(self, function: FunctionType) -> list[Any]:
        found: list[Any] = [function.__closure__, function.__defaults__, function.__kwdefaults__]
        found.append(vars(function))
        if function in REGISTRY.users:
            found.append(getattr(REGISTRY.rules.get(function), "function", None))
        scope = function.__globals__
        if not is_users(scope.get("__name__")):
            return found
        names, imported = sorted(names_in(function.__code__)), _imported(function.__code__)
        self.names.update(names)
        found += self._variables(scope, names if _READS_GLOBALS.isdisjoint(names) else scope)
        found += map(sys.modules.get, imported)
        if "modules" in names:
            found.append(sys.modules.get(scope.get("__name__", "")))
        if not _READS_MODULES.isdisjoint(names):
            return found
        # Of a module, only the variables that the function names count.
        parts, visited = [], set[ModuleType]()
        while found:
            value = found.pop()
            if type(value) is not ModuleType or not is_users(value.__name__):
                parts.append(value)
            elif value not in visited:
                visited.add(value)
                found += self._variables(vars(value), names)
        return parts

    def _variables(self, scope: dict[str, Any], names: Iterable[str]) -> Contents:
        return self._hold(
            contents.VARIABLES, (scope, tuple(n for n in names if not n.endswith("__")))
        )


def survivors(result: Any, held: list[Held], older: Container[int]) -> Heap:
    """The new objects that some code has returned, or has left in those that are `older`."""
    return Heap((result, *changed(held)), older)


class _Traits(NamedTuple):
    accesses: list[Access]
    is_compiled: bool  # whether it has parts that only the garbage collector lists
    is_iterator: bool
    is_foreign: bool


@by_class
def _traits(cls: type) -> _Traits:
    is_record = trees.is_record(cls) and cls.__module__ != "types"
    is_compiled = cls not in contents.CONTAINERS and not is_record
    accesses = contents.accesses_to(cls, is_record and bool(trees.slot_names(cls)))
    advance = getattr(cls, "__next__", None)
    is_iterator = advance is not None and type(advance) is not FunctionType
    is_foreign = not is_users(cls.__module__) and package_of(cls.__module__) not in COMPUTING
    return _Traits(accesses, is_compiled, is_iterator, is_foreign)


def _is_hashed_by_value(item: Any) -> bool:
    if isinstance(item, (tuple, frozenset)):
        return all(map(_is_hashed_by_value, item))
    return type(item) in _INERT or isinstance(item, (float, np.generic))


@per_code
def _imported(code: CodeType) -> list[str]:
    """The modules that some code imports, at any depth."""
    found = [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
    inner = (item for item in code.co_consts if isinstance(item, CodeType))
    packages = [module.partition(".")[0] for module in found]
    return [*found, *packages, *(module for item in inner for module in _imported(item))]
