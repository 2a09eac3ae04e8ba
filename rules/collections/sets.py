"""Sets, as dicts and sorted lists. A set that typed code made has no order, so none is iterated."""

import bisect
from typing import Any

from ..helpers import place_among, require, typed_form
from .tables import are_equal


class Members:
    """`_gone` says of each key that has ever been removed whether it still is."""

    stands_for = set

    def __init__(self, keys: Any) -> None:
        self._held: dict[Any, bool] = {}
        self._gone: dict[Any, bool] = {}
        self._missing = 0
        self.update(keys)

    def __contains__(self, key: Any) -> bool:
        return key in self._held and not self._is_gone(key)

    def __len__(self) -> int:
        return len(self._held) - self._missing

    def _is_gone(self, key: Any) -> bool:
        return len(self._gone) > 0 and self._gone.get(key, False)

    def add(self, key: Any, /) -> None:
        self._held[key] = True
        if self._is_gone(key):
            self._gone[key] = False
            self._missing -= 1

    def update(self, keys: Any, /) -> None:
        for key in keys:
            self.add(key)

    def discard(self, key: Any, /) -> None:
        if key in self:
            self._gone[key] = True
            self._missing += 1

    def remove(self, key: Any, /) -> None:
        require(key in self)
        self.discard(key)


@typed_form(set)
def _(keys: Any = (), /) -> Any:
    return Members(keys)


@typed_form(place_among)
def _(ordered: list[Any], key: Any) -> int:
    if not ordered:
        return -1
    place = bisect.bisect_left(ordered, key)
    return place if place < len(ordered) and are_equal(ordered[place], key) else -1


@typed_form(set.add)
def _(members: Any, key: Any, /) -> None:
    """As a comprehension calls it."""
    members.update((key,))
