"""A dict whose keys are known only at run time, as the lists and the array that typed code has."""

import collections
from typing import Any

import numpy as np

from ..helpers import decline, new_table, require, typed_form


def _hash(key: Any) -> int:
    if not isinstance(key, tuple):
        if not isinstance(key, (int, np.integer)):
            decline("a set or a dict has a key that is computed, and is no integer")
        return int(key) % 1_000_003
    total = 0
    for part in key:
        total = (total * 8191 + _hash(part)) % 1_000_003_000_003
    return total


def are_equal(a: Any, b: Any) -> Any:
    if not (isinstance(a, tuple) and isinstance(b, tuple)):
        return a == b
    return len(a) == len(b) and all([are_equal(x, y) for x, y in zip(a, b, strict=True)])


class Table:
    """Its keys are integers or tuples of them. `slots` has the place of each, or -1."""

    stands_for = dict

    def __init__(self, default: Any) -> None:
        self.default, self.slots = default, np.full(16, -1)
        self.held: list[Any] = []
        self.named: list[Any] = []

    def _slot(self, key: Any) -> int:
        slot = _hash(key) % len(self.slots) * 40_503 % len(self.slots)
        while self.slots[slot] >= 0 and not are_equal(self.named[self.slots[slot]], key):
            slot = (slot + 1) % len(self.slots)
        return slot

    def __contains__(self, key: Any) -> Any:
        return bool(self.slots[self._slot(key)] >= 0)

    def __getitem__(self, key: Any) -> Any:
        if self.default is None:
            require(key in self)
        elif key not in self:
            self[key] = self.default()
        return self.held[self.slots[self._slot(key)]]

    def __setitem__(self, key: Any, value: Any) -> None:
        slot = self._slot(key)
        if self.slots[slot] < 0:
            self.slots[slot] = len(self.named)
            self.named.append(key)
            self.held.append(value)
            if 2 * len(self.named) > len(self.slots):
                self.slots = np.full(2 * len(self.slots) + 1, -1)
                for place, known in enumerate(self.named):
                    self.slots[self._slot(known)] = place
        else:
            self.held[self.slots[slot]] = value

    def __len__(self) -> int:
        return len(self.named)

    def __iter__(self) -> Any:
        return iter(self.named)

    def get(self, key: Any, default: Any = None) -> Any:
        place = self.slots[self._slot(key)]
        return self.held[place] if place >= 0 else default

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self.held[self.slots[self._slot(key)]]

    def keys(self) -> Any:
        return iter(self.named)

    def values(self) -> Any:
        return iter(self.held)

    def items(self) -> Any:
        return zip(self.named, self.held, strict=False)


@typed_form(new_table)
def _() -> Any:
    return Table(None)


@typed_form(collections.defaultdict)
def _(factory: Any, /) -> Any:
    return Table(factory) if factory in (float, int, list) else NotImplemented
