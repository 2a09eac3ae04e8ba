"""The calls with which a typed form says what plain Python cannot. The specialiser knows each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn


def once(kind: type | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A call that shows something or reads a clock, and gives an instance of `kind`.

    It must change nothing that the code computes with.
    """
    return function(*args, **kwargs)


def beforehand(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A call that only computes, on objects that exist before the call. The guard makes it."""
    return function(*args, **kwargs)


def constant(value: Any) -> Any:
    """Numbers in which the form has no derivative. For one that is active, the tape takes over."""
    return value


def fixed(value: Any) -> Any:
    """An integer that is compiled in, if the guard can check it."""
    return value


def decline(reason: str) -> NoReturn:
    """Where a form that gets here does not cover its operands."""
    raise NotImplementedError(reason)


def new_table() -> dict[Any, Any]:
    """A dict whose keys are known only at run time. Its typed form gives what stands for it."""
    return {}


def as_object(container: Any, family: Any) -> Any:
    """A list or dict that is shared and changed. Its typed form gives what stands for it."""
    return container


def place_among(ordered: list[Any], key: Any) -> int:
    """Where a sorted list holds a key, or -1."""
    raise NotImplementedError("known by its typed form")


def taken_out(items: list[Any], index: int) -> Any:
    """`items.pop(index)`, for any index."""
    raise NotImplementedError("known by its typed form")


def copied(original: Any, is_deep: bool, /) -> Any:
    """What the module `copy` gives."""
    raise NotImplementedError("known to the specialiser")


def replaced(original: Any, /, **changes: Any) -> Any:
    """What `dataclasses.replace` gives."""
    raise NotImplementedError("known to the specialiser")


def cells_of(family: Any, /) -> list[Any]:
    """The one list that holds the items of all the lists of a family."""
    raise NotImplementedError("known to the specialiser")


def made(kind: type, function: Callable[..., Any], /, *args: Any) -> Any:
    """A call that makes a new instance of `kind` from numbers, and has no other effect."""
    return function(*args)


def drawn(method: Callable[..., Any], generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call that changes only the generator, and whose operands are constants."""
    return method(generator, *args, **kwargs)
