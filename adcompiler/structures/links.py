"""Links from one part of an argument to another: closures over `self`, methods, weak references.

When the argument is rebuilt, they must refer to the rebuilt part, or they would read constants.
"""

from __future__ import annotations

import copy
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, GeneratorType, MethodType
from typing import Any

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.intrinsics import load_cell

CACHE = type(functools.cache(abs))
_WEAK = (weakref.ref, *weakref.ProxyTypes)
LINKS = (FunctionType, MethodType, functools.partial, GeneratorType, CACHE, *_WEAK)


def referent(link: Any) -> Any:
    """The object behind a weak reference or proxy, or None if it is gone."""
    try:
        return link() if type(link) is weakref.ref else link.__repr__.__self__
    except ReferenceError:
        return None


def _held(value: Any) -> list[Any]:
    kind = type(value)
    if kind is FunctionType:
        return [*map(load_cell, value.__closure__ or ()), *(value.__defaults__ or ())]
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind is GeneratorType:
        return list(inspect.getgeneratorlocals(value).values())
    if kind in _WEAK:
        return [referent(value)]
    return [value.__self__ if kind is MethodType else value.__wrapped__]


def targets(value: Any, within: tuple[int, ...] = ()) -> Iterator[Any]:
    """What a link is bound to or closes over, also through other links."""
    if type(value) not in LINKS:
        yield value
    elif id(value) not in within:
        for item in _held(value):
            yield from targets(item, (*within, id(value)))


def relinked(value: Any, replace: Callable[[Any], Any], within: tuple[int, ...] = ()) -> Any:
    """A link with `replace` applied to each of its targets; itself, if that changes none."""
    if type(value) not in LINKS:
        return replace(value)
    if id(value) in within:
        return value
    old = _held(value)
    new = [relinked(item, replace, (*within, id(value))) for item in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    if type(value) in (GeneratorType, CACHE):
        raise UnsupportedError(
            f"{value.__qualname__}, in a differentiated argument, keeps state about that argument",
            "Make the generator or the cache inside the differentiated function.",
        )
    if type(value) in _WEAK:
        return (weakref.ref if type(value) is weakref.ref else weakref.proxy)(new[0])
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
