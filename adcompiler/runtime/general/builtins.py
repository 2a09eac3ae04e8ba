"""Built-ins that only move references, iterate, or make text. Any that is not here is opaque."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Iterator
from types import GeneratorType
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.general import arrays, opaque
from adcompiler.runtime.general.operators import check_key, python_method
from adcompiler.runtime.general.tape import HANDLERS, Tape, handles

_CONTAINERS = (list, tuple, dict, set, frozenset, str, range, collections.deque)


@handles(iter)
def iterate(tape: Tape, items: Any) -> Iterator[Any]:
    """An iterator whose items are recorded as they are made."""
    if type(items) in _CONTAINERS:
        return iter(items)
    if method := python_method(items, "__iter__"):
        items = tape.call(method, items)
    elif isinstance(items, np.ndarray):
        iter(items)
        return map(functools.partial(arrays.read, tape, items), range(len(items)))
    elif not hasattr(type(items), "__iter__") and python_method(items, "__getitem__"):
        return _by_index(tape, items)
    if method := python_method(items, "__next__"):
        return _by_next(tape, method, items)
    if isinstance(items, np.flatiter) or (
        type(items) is GeneratorType and "tape" not in items.gi_code.co_varnames[:1]
    ):
        if opaque.reaches_active(tape, [items]):
            cause = "an iterator that was made outside differentiated code reads an active value"
            raise UnsupportedError(cause, "Loop over the array itself, or over its .ravel().")
    return iter(items)


def _by_index(tape: Tape, items: Any) -> Iterator[Any]:
    for position in itertools.count():
        try:
            item = tape.call(operator.getitem, items, position)
        except IndexError:
            return
        yield item


def _by_next(tape: Tape, method: Any, items: Any) -> Iterator[Any]:
    while True:
        try:
            item = tape.call(method, items)
        except StopIteration:
            return
        yield item


@handles(next)
def _next(tape: Tape, items: Any, *default: Any) -> Any:
    return next(iterate(tape, items), *default)


@handles(reversed)
def _reversed(tape: Tape, items: Any) -> Any:
    if method := python_method(items, "__reversed__"):
        return tape.call(method, items)
    if type(items) in _CONTAINERS or hasattr(items, "__reversed__"):
        return reversed(items)
    positions = reversed(range(tape.call(len, items)))
    return map(functools.partial(tape.call, operator.getitem, items), positions)


def moves(*functions: Any, iterates: slice = slice(0), calls: int | None = None) -> None:
    """Declare built-ins that store and return references without computing with them.

    They may iterate over the arguments at `iterates`, and call the one at `calls` and `key=`.
    """

    def handler(function: Any, tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
        given = list(args)
        given[iterates] = [_iterable(tape, arg) for arg in args[iterates]]
        if calls is not None and calls < len(args) and args[calls] is not None:
            given[calls] = functools.partial(tape.call, args[calls])
        if callable(kwargs.get("key")) and function is not dict:
            kwargs["key"] = functools.partial(tape.call, kwargs["key"])
        return function(*given, **kwargs)

    for function in functions:
        HANDLERS[function] = functools.partial(handler, function)


def _iterable(tape: Tape, items: Any) -> Any:
    keep = type(items) in _CONTAINERS or hasattr(items, "keys")
    return items if keep else iterate(tape, items)


def _methods(cls: type, names: str) -> list[Any]:
    return [getattr(cls, name) for name in names.split()]


FIRST, SECOND, ALL = slice(1), slice(1, 2), slice(None)
moves(isinstance, issubclass, type, id, callable, super, range, slice, delattr, vars, hash)
moves(functools.partial, object.__new__, object.__init__, BaseException.__init__)
moves(Exception.__init__)
moves(list, tuple, set, frozenset, dict, enumerate, sorted, any, all, iterates=FIRST)
moves(zip, itertools.chain, itertools.product, iterates=ALL)
moves(map, filter, iterates=slice(1, None), calls=0)
moves(functools.reduce, iterates=SECOND, calls=0)
moves(*_methods(list, "append pop insert reverse sort copy clear index count __setitem__"))
moves(*_methods(list, "extend __iadd__"), set.update, dict.update, iterates=SECOND)
moves(*_methods(dict, "keys values items copy clear popitem __setitem__"), set.add)
moves(list.__getitem__, tuple.__getitem__, str.__getitem__, range.__getitem__)


def _by_key(function: Any, tape: Tape, mapping: Any, key: Any, *rest: Any) -> Any:
    check_key(tape, mapping, key)
    return function(mapping, key, *rest)


for _method in (dict.get, dict.pop, dict.setdefault):
    HANDLERS[_method] = functools.partial(_by_key, _method)


def _extreme(function: Any, tape: Tape, *args: Any, key: Any = None, **default: Any) -> Any:
    items = iterate(tape, args[0] if len(args) == 1 else args)
    return function(items, key=key and functools.partial(tape.call, key), **default)


HANDLERS[min], HANDLERS[max] = functools.partial(_extreme, min), functools.partial(_extreme, max)


@handles(sum)
def _sum(tape: Tape, items: Any, /, start: Any = 0) -> Any:
    return functools.reduce(functools.partial(tape.call, operator.add), iterate(tape, items), start)


def _shows(function: Any, tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
    tape.printed = tape.printed or opaque.reaches_active(tape, (*args, *kwargs.values()))
    return function(*args, **kwargs)


for _function in (print, str, repr, ascii, format, str.format):
    HANDLERS[_function] = functools.partial(_shows, _function)
