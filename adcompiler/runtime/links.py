"""Callables inside an argument that refer to a part of it, such as a closure over `self`.

When the argument is rebuilt, they must refer to the rebuilt part, or they would read constants.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MethodType
from typing import Any

from adcompiler.runtime.intrinsics import load_cell

CALLABLES = (FunctionType, MethodType, functools.partial)


def _held(value: Any) -> list[Any]:
    if type(value) is MethodType:
        return [value.__self__]
    if type(value) is FunctionType:
        return [*map(load_cell, value.__closure__ or ()), *(value.__defaults__ or ())]
    return [value.func, *value.args, *value.keywords.values()]


def targets(value: Any, within: tuple[Any, ...] = ()) -> Iterator[Any]:
    """What a callable is bound to or closes over, also through other callables."""
    if type(value) not in CALLABLES:
        yield value
    elif value not in within:
        for item in _held(value):
            yield from targets(item, (*within, value))


def relinked(value: Any, replace: Callable[[Any], Any], within: tuple[Any, ...] = ()) -> Any:
    """A callable with `replace` applied to each of its targets; itself, if that changes none."""
    if type(value) not in CALLABLES:
        return replace(value)
    if value in within:
        return value
    old = _held(value)
    new = [relinked(item, replace, (*within, value)) for item in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    if type(value) is MethodType:
        return MethodType(value.__func__, new[0])
    if type(value) is functools.partial:
        count = 1 + len(value.args)
        return functools.partial(
            new[0], *new[1:count], **dict(zip(value.keywords, new[count:], strict=True))
        )
    cells = value.__closure__ or ()
    closure = tuple(
        cell if a is b else CellType(b) for cell, a, b in zip(cells, old, new, strict=False)
    )
    defaults = tuple(new[len(cells) :]) or None
    function = FunctionType(value.__code__, value.__globals__, value.__name__, defaults, closure)
    function.__kwdefaults__, function.__dict__ = copy.copy(value.__kwdefaults__), value.__dict__
    return function
