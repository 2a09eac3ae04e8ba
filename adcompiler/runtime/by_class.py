"""Tables that hold something for each class, and keep few of those alive that a program drops."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_MOST_NAMED, _MOST_NAMELESS = 1024, 32
_HEAP_TYPE = 1 << 9


class ByClass(dict[type, T]):
    """The results of `function`. A class that no module names may have been made for one call.

    Such a one is held weakly, and by its result, which may refer to it, only for a while.
    """

    def __init__(self, function: Callable[[type], T]) -> None:
        self.function, self.nameless = function, weakref.WeakKeyDictionary[type, T]()

    def __missing__(self, cls: type) -> T:
        if (known := self.nameless.get(cls, self)) is not self:
            return known  # type: ignore[return-value]
        scope = getattr(sys.modules.get(str(cls.__module__)), "__dict__", {})
        is_named = not cls.__flags__ & _HEAP_TYPE or scope.get(cls.__qualname__) is cls
        table, most = (self, _MOST_NAMED) if is_named else (self.nameless, _MOST_NAMELESS)
        if len(table) >= most:
            table.clear()
        found = table[cls] = self.function(cls)
        return found


def by_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return ByClass(function).__getitem__
