"""The calls with which a typed form says what plain Python cannot. The specialiser knows each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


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


def new_table() -> dict[Any, Any]:
    """A dict whose keys are known only at run time. Its typed form gives what stands for it."""
    return {}


def made(kind: type, function: Callable[..., Any], /, *args: Any) -> Any:
    """A call that makes a new instance of `kind` from numbers, and has no other effect."""
    return function(*args)


def drawn(method: Callable[..., Any], generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call that changes only the generator, and whose operands are constants."""
    return method(generator, *args, **kwargs)
