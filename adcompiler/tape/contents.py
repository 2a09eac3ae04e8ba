"""The contents of Python's mutable objects: how each kind is read, and put back for a while.

Objects are put back in place, so identities and aliases are those of the time. The numbers in
arrays are left to the caller, which has the tape's log.
"""

from __future__ import annotations

import array
import collections
import contextlib
import operator
import pickle
import random
from collections.abc import Callable, Iterator
from types import CellType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from adcompiler.runtime.intrinsics import UNBOUND, load_cell, store_cell
from adcompiler.structures import trees

Contents = tuple[Any, ...]
_WRITEABLE_BIT = 0x400  # reading `flags.writeable` warns for what `broadcast_arrays` gives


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
CONTAINERS: dict[type, Access] = {
    list: _collection(list, list.extend),
    collections.deque: _collection(collections.deque, collections.deque.extend),
    set: _collection(set, set.update),
    _ORDERED: _mapping(_ORDERED.items, _ORDERED.__setitem__, _ORDERED.__delitem__),
    dict: _mapping(dict.items, dict.__setitem__, dict.__delitem__),
    CellType: Access(lambda cell: (load_cell(cell),), lambda cell, held: store_cell(cell, *held)),
    bytearray: Access(lambda target: (target[:],), _write_buffer, by_value=True),
    array.array: Access(lambda target: (target[:],), _write_buffer, by_value=True),
}
CLASS = Access(lambda cls: (*vars(cls), *vars(cls).values()), _write_class)
VARIABLES = Access(lambda at: tuple([at[0].get(name, UNBOUND) for name in at[1]]), _write_variables)
_SLOTS = Access(_read_slots, _write_slots)
OBJECTS = Access(lambda target: tuple(target.flat), _write_objects)
WRITEABLE = Access(lambda target: (bool(target.flags.num & _WRITEABLE_BIT),), _write_flag)
_BITS = _state(lambda bits: bits.state, lambda bits, state: setattr(bits, "state", state))
_LEGACY = _state(lambda rng: rng.get_state(legacy=False), lambda rng, state: rng.set_state(state))
_TWISTER: Any = random.Random.__base__  # the rest of the state is in attributes
_STANDARD = _state(_TWISTER.getstate, _TWISTER.setstate)

Held = tuple[Access, Any, Contents]


def global_generators() -> list[Held]:
    """The states behind `np.random.rand` and `random.random`, which any library may draw from."""
    legacy, standard = vars(np.random.mtrand)["_rand"], vars(random)["_inst"]
    found = (_LEGACY, legacy), (_STANDARD, standard), (CONTAINERS[dict], vars(standard))
    return [(access, target, access.read(target)) for access, target in found]


def accesses_to(cls: type, has_slots: bool) -> list[Access]:
    """The state that instances have besides their `__dict__`."""
    accesses = [access for base, access in CONTAINERS.items() if issubclass(cls, base)][:1]
    generators = {np.random.BitGenerator: _BITS, np.random.RandomState: _LEGACY}
    accesses += [access for base, access in generators.items() if issubclass(cls, base)]
    if issubclass(cls, random.Random) and not issubclass(cls, random.SystemRandom):
        accesses.append(_STANDARD)
    return accesses + [_SLOTS] * has_slots


def is_generator(held: Held) -> bool:
    return held[0] in (_BITS, _LEGACY, _STANDARD)


def changed(held: list[Held]) -> list[Any]:
    """The present contents of whatever has changed since it was held."""
    return [
        () if access.by_value else frozenset(now) if isinstance(target, set) else now
        for access, target, contents in held
        if not access.same(now := access.read(target), contents)
    ]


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
        put_back(held)
        yield
    finally:
        put_back(present)


def put_back(held: list[Held]) -> None:
    for access, target, contents in held:
        if not access.same(access.read(target), contents):
            access.write(target, contents)
