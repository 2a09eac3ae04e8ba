"""Iterators whose steps are recorded, and the built-ins that are made of them."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import sys
from collections.abc import Iterator
from types import GeneratorType, MappingProxyType, MethodType
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.runtime.device import is_array
from adcompiler.runtime.edges import NOTED
from adcompiler.runtime.intrinsics import UNBOUND, new_template
from adcompiler.tape import arrays, flat, opaque, unknown_calls
from adcompiler.tape.core import HANDLERS, Tape, handles, handles_each
from adcompiler.tape.reach import reaches_active
from adcompiler.tape.special import lookup, python_method

_MAPPINGS: list[Any] = [{}, collections.OrderedDict()]
VIEWS = [view for m in _MAPPINGS for view in (m.keys(), m.values(), m.items())]
_ORDERED: list[Any] = [[], (), collections.deque(), range(0), *_MAPPINGS, *VIEWS]
_SAMPLES: list[Any] = [
    *_ORDERED,
    "",
    "é",
    b"",
    set(),
    frozenset(),
    range(2**64),
    MappingProxyType({}),
    *([new_template()] if sys.version_info >= (3, 14) else []),
]
# Iterating over these runs no code, and gives the objects that they hold.
CONTAINERS: tuple[Any, ...] = (*dict.fromkeys(map(type, _SAMPLES)), collections.defaultdict)
_CURSORS = {type(iter(s)) for s in _SAMPLES} | {type(reversed(s)) for s in _ORDERED} - {reversed}
_DIRECT = {*CONTAINERS}
_GROUP = type(next(itertools.groupby([0]))[1])


class Steps:
    """An iterator that the tape advances: one written in Python, or made by untouched code."""

    def __init__(self, tape: Tape, items: Any) -> None:
        vars(self).update(_tape=tape, _items=items)

    def __iter__(self) -> Steps:
        return self

    def __next__(self) -> Any:
        return self._tape.call(next, self._items)

    def __getattr__(self, name: str) -> Any:
        return self._tape.call(getattr, self._items, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._tape.call(setattr, self._items, name, value)


def follows(tape: Tape, items: Any) -> bool:
    """Whether advancing an iterator runs only code that is recorded."""
    kind = type(items)
    if kind is GeneratorType:
        return items in tape.generators
    if kind is Steps:
        return items._tape is tape
    return kind in _CURSORS or kind is _GROUP or tape.followed.get(id(items)) is kind


def followed(tape: Tape, items: Any) -> Any:
    """Note that an iterator takes its items, and calls its callbacks, through the tape."""
    if type(items) is GeneratorType:
        tape.generators.add(items)
    else:
        tape.followed[id(items)] = type(items)
    return items


@handles(iter)
def _iter(tape: Tape, items: Any, *sentinel: Any) -> Iterator[Any]:
    if sentinel:
        return followed(tape, iter(tape.through(items), *sentinel))
    return iter(items) if type(items) in _DIRECT else iterate(tape, items)


def iterate(tape: Tape, items: Any) -> Iterator[Any]:
    """An iterator whose items are recorded as they are made."""
    if type(items) in _DIRECT:
        return iter(items)
    if follows(tape, items):
        return Steps(tape, items) if _is_older(items) else iter(items)
    if method := python_method(items, "__iter__"):
        items = tape.call(method, items)
    elif is_array(items):
        return _rows(tape, items)
    elif isinstance(items, CONTAINERS):
        return iter(items)
    elif lookup(type(items), "__iter__") is None:
        iter(items)  # raises, unless it is a sequence
        return followed(tape, _by_index(tape, items))
    elif lookup(type(items), "__next__") is None:
        items = unknown_calls.call(tape, iter, (items,), {})
    return items if follows(tape, items) else Steps(tape, items)


@handles(np.ndarray.__iter__)
def _rows(tape: Tape, array: np.ndarray) -> Iterator[Any]:
    iter(array)
    read = arrays.read if type(array) is np.ndarray else HANDLERS[operator.getitem]
    return followed(tape, map(functools.partial(read, tape, array), range(len(array))))


def _by_index(tape: Tape, items: Any) -> Iterator[Any]:
    for position in itertools.count():
        try:
            item = tape.call(operator.getitem, items, position)
        except (IndexError, StopIteration):
            return
        yield item


def _is_older(items: Any) -> bool:
    return NOTED.watch is not None and NOTED.watch.is_older(items)


@handles(next)
def _next(tape: Tape, items: Any, *default: Any) -> Any:
    """A probe is given the items that an iterator from outside gave at first."""
    step, watch = lookup(type(items), "__next__"), NOTED.watch
    if step is None or watch is None or not watch.is_older(items):
        return _advance(tape, items, *default)
    if (
        item := watch.made(step, (items,), {}, lambda: _advance(tape, items, UNBOUND))
    ) is not UNBOUND:
        return item
    return next(iter(()), *default)


def _advance(tape: Tape, items: Any, *default: Any) -> Any:
    if follows(tape, items) or lookup(type(items), "__next__") is None:
        return next(items, *default)
    try:
        if method := python_method(items, "__next__"):
            return tape.call(method, items)
        if isinstance(items, np.flatiter):
            return flat.step(tape, items)
        return _resume(next, tape, items)
    except StopIteration:
        if default:
            return default[0]
        raise


@handles_each(GeneratorType.send, GeneratorType.throw, GeneratorType.close, GeneratorType.__next__)
def _resume(function: Any, tape: Tape, items: Any, *args: Any) -> Any:
    if follows(tape, items):
        return function(items, *args)
    found = opaque.constants_within(tape, function, (items, *args), {})
    if found is None and id(items) in tape.sealed:  # compiled code has made it, as `nditer`
        return unknown_calls.call(tape, function, (items, *args), {})
    if found is None:
        raise UnsupportedError(
            f"a {type(items).__name__} that was made outside the differentiated code can read a"
            " differentiated value",
            "Make it inside the differentiated function, or pass a list of its items.",
        )
    return opaque.run_untouched(tape, function, (items, *args), {}, found)


@handles(reversed)
def _reversed(tape: Tape, items: Any) -> Any:
    if method := python_method(items, "__reversed__"):
        return tape.call(method, items)
    plain = reversed(items)
    if isinstance(items, CONTAINERS):
        return followed(tape, plain)
    positions = reversed(range(tape.call(len, items)))
    return followed(tape, map(functools.partial(tape.call, operator.getitem, items), positions))


def iterable(tape: Tape, items: Any) -> Any:
    """`items`, or what compiled code may iterate over in its place."""
    return items if type(items) in _DIRECT else iterate(tape, items)


NONE, FIRST, SECOND, ALL = slice(0), slice(1), slice(1, 2), slice(None)


def moves(
    *functions: Any, iterates: slice = NONE, calls: int | None = None, lazy: bool = False
) -> None:
    """Declare built-ins that store and return references without computing with them.

    They may iterate over the arguments at `iterates`, and call the one at `calls`; or over the
    keywords that stand for those. With `lazy`, they return an iterator that does so.
    """

    def handler(function: Any, tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and type(args[0]) in _DIRECT and calls is None and not (kwargs or lazy):
            return function(*args)
        given = list(args)
        given[iterates] = [iterable(tape, arg) for arg in args[iterates]]
        if calls is not None and calls < len(args) and args[calls] is not None:
            given[calls] = tape.through(args[calls])
        for name in kwargs.keys() & {"iterable", "data", "selectors"}:
            kwargs[name] = iterable(tape, kwargs[name])
        if calls is not None and kwargs.get("key") is not None:
            kwargs["key"] = tape.through(kwargs["key"])
        result = function(*given, **kwargs)
        return followed(tape, result) if lazy else result

    simple = iterates is NONE and calls is None and not lazy
    HANDLERS.update({f: MethodType(as_it_is if simple else handler, f) for f in functions})


def as_it_is(function: Any, tape: Tape, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def members(owner: Any, names: str) -> list[Any]:
    """Those of the named attributes that this version of Python has."""
    return [getattr(owner, name) for name in names.split() if hasattr(owner, name)]


_SELECTIONS = (
    "islice cycle pairwise batched permutations combinations combinations_with_replacement"
)
moves(enumerate, *members(itertools, _SELECTIONS), iterates=FIRST, lazy=True)
moves(zip, *members(itertools, "chain product zip_longest compress"), iterates=ALL, lazy=True)
moves(map, itertools.takewhile, itertools.dropwhile, iterates=slice(1, None), calls=0, lazy=True)
moves(itertools.groupby, iterates=FIRST, calls=1, lazy=True)
moves(itertools.repeat, lazy=True)
moves(functools.reduce, iterates=SECOND, calls=0)
moves(operator.length_hint, *(kind.__next__ for kind in _CURSORS))


@handles_each(filter, itertools.filterfalse)
def _filter(function: Any, tape: Tape, test: Any, items: Any) -> Any:
    def passes(item: Any) -> Any:
        return tape.call(operator.truth, item if test is None else tape.call(test, item))

    return followed(tape, function(passes, iterate(tape, items)))


@handles_each(any, all)
def _quantifier(function: Any, tape: Tape, items: Any) -> Any:
    return function(map(tape.truth, iterate(tape, items)))


@handles(itertools.chain.from_iterable)
def _flattened(tape: Tape, groups: Any) -> Any:
    inner = map(functools.partial(iterable, tape), iterate(tape, groups))
    return followed(tape, itertools.chain.from_iterable(inner))


@handles(itertools.starmap)
def _starmap(tape: Tape, function: Any, rows: Any) -> Any:
    inner = map(functools.partial(iterable, tape), iterate(tape, rows))
    return followed(tape, itertools.starmap(tape.through(function), inner))


@handles(itertools.tee)
def _tee(tape: Tape, items: Any, *count: Any) -> Any:
    return tuple(followed(tape, copy) for copy in itertools.tee(iterate(tape, items), *count))


@handles(itertools.accumulate)
def _accumulate(tape: Tape, /, iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    combine = tape.through(operator.add if func is None else func)
    return followed(tape, itertools.accumulate(iterate(tape, iterable), combine, initial=initial))


@handles(itertools.count)
def _count(tape: Tape, /, start: Any = 0, step: Any = 1) -> Any:
    plain = itertools.count(start, step)
    if not reaches_active(tape, (start, step)):
        return followed(tape, plain)
    return _accumulate(tape, followed(tape, itertools.repeat(step)), initial=start)
