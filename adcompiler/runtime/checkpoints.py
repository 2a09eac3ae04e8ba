"""`ad.checkpoint` and `ad.checkpointed`, which mark code to be run again in the pullback.

In a plain call they only pass calls and items on. The tape has handlers for them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from types import MethodType
from typing import Any, Generic, TypeVar

from adcompiler.runtime.pickling import PicklableWrapper

T = TypeVar("T")


class checkpoint(PicklableWrapper):
    """`f`, run again in the pullback instead of saving its intermediates."""

    __wrapped__: Callable[..., Any]

    def __init__(self, f: Callable[..., Any]) -> None:
        if isinstance(f, (staticmethod, classmethod, property)):
            raise TypeError(f"put @checkpoint below @{type(f).__name__}, next to the function")
        if not callable(f):
            raise TypeError(
                f"expected a function to checkpoint, not {type(f).__name__}. For a loop, write"
                " `for i in ad.checkpointed(range(n))`."
            )
        # The attributes of a callable object may be parameters, which must not be held twice.
        functools.update_wrapper(self, f, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return MethodType(self, instance) if binds else self

    def __repr__(self) -> str:
        return f"<checkpoint {self.__wrapped__!r}>"


class checkpointed(Generic[T]):
    """`items`, for a loop that keeps about √n states and recomputes between them."""

    def __init__(self, items: Iterable[T]) -> None:
        if not hasattr(type(items), "__iter__") and not hasattr(type(items), "__getitem__"):
            raise TypeError(
                f"expected something to loop over, not {type(items).__name__}. Write"
                " `for i in ad.checkpointed(range(n))`, or ad.checkpoint(f) for a function."
            )
        self.items: Any = items

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __reversed__(self) -> Iterator[T]:
        return reversed(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        return f"checkpointed({self.items!r})"
