"""The state that some code can reach, as it is now, and how to bring that state back for a while.

Objects are put back in place, so identities and aliases are those of the time. The numbers in
arrays are left to the caller, which has the tape's log.
"""

from __future__ import annotations

import array
import collections
import contextlib
import dis
import functools
import gc
import operator
import pickle
import random
import sys
import threading
import weakref
from collections.abc import Callable, Container, Iterable, Iterator
from types import BuiltinFunctionType, CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from adcompiler.runtime import trees
from adcompiler.runtime.device import is_device
from adcompiler.runtime.general.libraries import is_stateless
from adcompiler.runtime.general.memory import Allocation, Memory, Slot
from adcompiler.runtime.intrinsics import UNBOUND, load_cell, store_cell
from adcompiler.runtime.links import referent
from adcompiler.runtime.registry import REGISTRY

Contents = tuple[Any, ...]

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
_WRITEABLE_BIT = 0x400  # reading `flags.writeable` warns for what `broadcast_arrays` gives
_CACHE = type(functools.cache(abs))
_READS_GLOBALS = frozenset(("globals", "eval", "exec"))
_READS_MODULES = frozenset(("getattr", "setattr", "vars", "__dict__", "modules"))


class Access(NamedTuple):
    """How one kind of object is read and filled. With `by_value`, contents are not objects."""

    read: Callable[[Any], Contents]
    write: Callable[[Any, Contents], Any]
    by_value: bool = False

    def same(self, a: Contents, b: Contents) -> bool:
        return a == b if self.by_value else len(a) == len(b) and all(map(operator.is_, a, b))


def _collection(base: Any, extend: Any) -> Access:
    def write(target: Any, contents: Contents) -> None:
        base.clear(target)
        extend(target, contents)

    return Access(lambda target: tuple(base.__iter__(target)), write)


def _mapping(pairs: Any, store: Any, delete: Any) -> Access:
    """Only what differs is written, since another thread may be reading the rest."""

    def write(target: Any, contents: Contents) -> None:
        present, wanted = list(pairs(target)), list(zip(contents[::2], contents[1::2], strict=True))
        shared = 0
        for (key, old), (other, new) in zip(present, wanted, strict=False):
            if key is not other:
                break
            if old is not new:
                store(target, key, new)
            shared += 1
        for key, _ in present[shared:]:
            delete(target, key)
        for key, value in wanted[shared:]:
            store(target, key, value)

    return Access(lambda target: tuple([part for pair in pairs(target) for part in pair]), write)


def _write_class(cls: type, contents: Contents) -> None:
    count = len(contents) // 2
    wanted = dict(zip(contents[:count], contents[count:], strict=True))
    for name in vars(cls).keys() - wanted.keys():
        type.__delattr__(cls, name)
    for name, value in wanted.items():
        if vars(cls).get(name, UNBOUND) is not value:
            type.__setattr__(cls, name, value)


def _write_variables(target: tuple[dict[str, Any], tuple[str, ...]], contents: Contents) -> None:
    scope, names = target
    for name, value in zip(names, contents, strict=True):
        if value is not UNBOUND:
            scope[name] = value
        elif not isinstance(scope.get(name), ModuleType):  # importing again would not bind it
            scope.pop(name, None)


def _write_slots(target: Any, contents: Contents) -> None:
    pairs = zip(trees.slot_names(type(target)), _read_slots(target), contents, strict=True)
    for name, old, new in pairs:
        if new is not old and new is UNBOUND:
            object.__delattr__(target, name)
        elif new is not old:
            object.__setattr__(target, name, new)


def _read_slots(target: Any) -> Contents:
    held = trees.attributes(target)
    return tuple(held.get(name, UNBOUND) for name in trees.slot_names(type(target)))


def _write_objects(target: np.ndarray, contents: Contents) -> None:
    for index, item in zip(np.ndindex(target.shape), contents, strict=True):
        target[index] = item


def _write_buffer(target: Any, contents: Contents) -> None:
    target[:] = contents[0]


def _write_flag(target: np.ndarray, contents: Contents) -> None:
    with contextlib.suppress(ValueError):  # a view of an array that is read-only by now
        target.flags.writeable = contents[0]


def _state(get: Callable[[Any], Any], put: Callable[[Any, Any], Any]) -> Access:
    def write(target: Any, contents: Contents) -> None:
        put(target, pickle.loads(contents[0]))

    return Access(lambda target: (pickle.dumps(get(target)),), write, by_value=True)


_ORDERED = collections.OrderedDict
_CONTAINERS: dict[type, Access] = {
    list: _collection(list, list.extend),
    collections.deque: _collection(collections.deque, collections.deque.extend),
    set: _collection(set, set.update),
    _ORDERED: _mapping(_ORDERED.items, _ORDERED.__setitem__, _ORDERED.__delitem__),
    dict: _mapping(dict.items, dict.__setitem__, dict.__delitem__),
    CellType: Access(lambda cell: (load_cell(cell),), lambda cell, held: store_cell(cell, *held)),
    bytearray: Access(lambda target: (target[:],), _write_buffer, by_value=True),
    array.array: Access(lambda target: (target[:],), _write_buffer, by_value=True),
}
_CLASS = Access(lambda cls: (*vars(cls), *vars(cls).values()), _write_class)
_VARIABLES = Access(
    lambda at: tuple([at[0].get(name, UNBOUND) for name in at[1]]), _write_variables
)
_SLOTS = Access(_read_slots, _write_slots)
_OBJECTS = Access(lambda target: tuple(target.flat), _write_objects)
_WRITEABLE = Access(lambda target: (bool(target.flags.num & _WRITEABLE_BIT),), _write_flag)
_BITS = _state(lambda bits: bits.state, lambda bits, state: setattr(bits, "state", state))
_LEGACY = _state(lambda rng: rng.get_state(legacy=False), lambda rng, state: rng.set_state(state))
_TWISTER: Any = random.Random.__base__  # the rest of the state is in attributes
_STANDARD = _state(_TWISTER.getstate, _TWISTER.setstate)

Held = tuple[Access, Any, Contents]


def global_generators() -> list[Held]:
    """The states behind `np.random.rand` and `random.random`, which any library may draw from."""
    legacy, standard = vars(np.random.mtrand)["_rand"], vars(random)["_inst"]
    found = (_LEGACY, legacy), (_STANDARD, standard), (_CONTAINERS[dict], vars(standard))
    return [(access, target, access.read(target)) for access, target in found]


def package_of(module: Any) -> str:
    """`operator` for `_operator`, and `scipy` for `scipy.linalg`."""
    return str(module).partition(".")[0].removeprefix("_").replace("collections_abc", "collections")


def is_users(module: Any) -> bool:
    return not (isinstance(module, str) and is_stateless(module))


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
        self.held.append((access, target, contents := access.read(target)))
        return () if access.by_value else contents

    def _parts(self, item: Any, kind: type) -> Iterable[Any]:
        if kind is tuple:
            return item
        if kind is FunctionType:
            return self._seen_by(item)
        if issubclass(kind, (Memory, Slot, Allocation)):
            self.holds_tape = True
        elif issubclass(kind, type):
            bases = (*item.__mro__, *kind.__mro__)
            own = self._hold(_CLASS, item) if is_users(item.__module__) else ()
            return [*own, *(base for base in bases if is_users(base.__module__))]
        elif issubclass(kind, ModuleType):
            scope = vars(item)
            return self._variables(scope, scope) if is_users(scope.get("__name__")) else ()
        elif kind in weakref.ProxyTypes or kind is weakref.ref:
            return [referent(item)]
        elif issubclass(kind, threading.local):
            return [vars(item), kind]
        elif kind is _CACHE:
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
            self._hold(_WRITEABLE, item)
            if item.dtype.hasobject:
                parts += self._hold(_OBJECTS, plain)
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
        names, imported = _names(function.__code__)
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
        return self._hold(_VARIABLES, (scope, tuple(n for n in names if not n.endswith("__"))))


def changed(held: list[Held]) -> list[Any]:
    """The present contents of whatever has changed since it was held."""
    return [
        () if access.by_value else frozenset(now) if isinstance(target, set) else now
        for access, target, contents in held
        if not access.same(now := access.read(target), contents)
    ]


def survivors(result: Any, held: list[Held], older: Container[int]) -> Heap:
    """The new objects that some code has returned, or has left in those that are `older`."""
    return Heap((result, *changed(held)), older)


def shared(held: list[Held], earlier: list[Held]) -> list[Held]:
    """The same as `held`, in the `earlier` records where those are equal."""
    known = {id(record[1]): record for record in earlier}
    pairs = ((new, known.get(id(new[1]), new)) for new in held)
    return [old if old[0] is new[0] and new[0].same(old[2], new[2]) else new for new, old in pairs]


@contextlib.contextmanager
def restored(held: list[Held]) -> Iterator[None]:
    """Inside, all is as it was held. Afterwards it is as it is now."""
    present = [(access, target, access.read(target)) for access, target, _ in held]
    try:
        _put(held)
        yield
    finally:
        _put(present)


def _put(held: list[Held]) -> None:
    for access, target, contents in held:
        if not access.same(access.read(target), contents):
            access.write(target, contents)


class _Traits(NamedTuple):
    accesses: list[Access]
    is_compiled: bool  # whether it has parts that only the garbage collector lists
    is_iterator: bool
    is_foreign: bool


@trees.by_class
def _traits(cls: type) -> _Traits:
    accesses = [access for base, access in _CONTAINERS.items() if issubclass(cls, base)][:1]
    generators = {np.random.BitGenerator: _BITS, np.random.RandomState: _LEGACY}
    accesses += [access for base, access in generators.items() if issubclass(cls, base)]
    if issubclass(cls, random.Random) and not issubclass(cls, random.SystemRandom):
        accesses.append(_STANDARD)
    is_record = trees.is_record(cls) and cls.__module__ != "types"
    is_compiled = cls not in _CONTAINERS and not is_record
    if is_record and trees.slot_names(cls):
        accesses.append(_SLOTS)
    advance = getattr(cls, "__next__", None)
    is_iterator = advance is not None and type(advance) is not FunctionType
    is_foreign = not is_users(cls.__module__) and package_of(cls.__module__) not in COMPUTING
    return _Traits(accesses, is_compiled, is_iterator, is_foreign)


def _is_hashed_by_value(item: Any) -> bool:
    if isinstance(item, (tuple, frozenset)):
        return all(map(_is_hashed_by_value, item))
    return type(item) in _INERT or isinstance(item, (float, np.generic))


@functools.lru_cache(maxsize=4096)
def _names(code: CodeType) -> tuple[list[str], list[str]]:
    """The names in some code, at any depth, and the modules that it imports."""
    names = [*code.co_names]
    imported = [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
    imported += [module.partition(".")[0] for module in imported]
    for inner in (_names(item) for item in code.co_consts if isinstance(item, CodeType)):
        names, imported = names + inner[0], imported + inner[1]
    return list(dict.fromkeys(names)), imported
