"""Tables that hold something for each code object, and do not keep it alive."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class ByCode(Generic[T]):
    """Holds something for each code object while that lives.

    Code objects from different files can be equal, so these are told apart by identity.
    """

    def __init__(self) -> None:
        self.items: dict[int, T] = {}
        self.references: dict[int, Any] = {}

    def get(self, code: CodeType) -> T | None:
        return self.items.get(id(code))

    def put(self, code: CodeType, item: T) -> T:
        key = id(code)

        def forget(_: Any) -> None:
            self.items.pop(key, None)
            self.references.pop(key, None)

        self.references[key] = weakref.ref(code, forget)
        return self.items.setdefault(key, item)

    def clear(self) -> None:
        self.items.clear()
        self.references.clear()


def per_code(function: Callable[[CodeType], T]) -> Callable[[CodeType], T]:
    """Remember the results of a function of code. They must not refer to that code."""
    table: ByCode[T] = ByCode()

    @functools.wraps(function)
    def remembering(code: CodeType) -> T:
        known = table.items.get(id(code))
        return table.put(code, function(code)) if known is None else known

    return remembering
