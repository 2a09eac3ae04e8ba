"""Iterators of `itertools`, as the loops that typed code makes of them."""

import itertools
import operator
from typing import Any

import numpy as np

from .helpers import require, typed_form


def _indexed(items: Any) -> Any:
    """What `itertools` takes a copy of at once."""
    return items if isinstance(items, (range, tuple)) else list(items)


@typed_form(itertools.product)
def _(*iterables: Any, repeat: Any = 1) -> Any:
    return _product(tuple([_indexed(items) for items in iterables]) * repeat, ())


def _product(pools: Any, chosen: Any) -> Any:
    if pools:
        for item in pools[0]:
            yield from _product(pools[1:], (*chosen, item))
    else:
        yield chosen


@typed_form(itertools.combinations)
def _(iterable: Any, r: Any) -> Any:
    return _combinations(_indexed(iterable), r, 0, ())


def _combinations(pool: Any, count: int, start: int, chosen: Any) -> Any:
    if count:
        for i in range(start, len(pool)):
            yield from _combinations(pool, count - 1, i + 1, (*chosen, pool[i]))
    else:
        yield chosen


@typed_form(itertools.count)
def _(start: Any = 0, step: Any = 1) -> Any:
    """No loop lasts long enough to find the end."""
    if type(start) is not int or type(step) is not int:
        return NotImplemented
    require(0 < step < 2**10 and abs(start) < 2**40)
    return iter(range(start, 2**53, step))


@typed_form(itertools.chain)
def _(*iterables: Any) -> Any:
    for items in iterables:
        yield from items


@typed_form(itertools.pairwise)
def _(items: Any, /) -> Any:
    if not isinstance(items, (list, tuple, range, np.ndarray)):
        return NotImplemented
    return _pairs(items)


def _pairs(items: Any) -> Any:
    count = len(items)
    if count > 1:
        last = items[0]
        for i in range(1, count):
            require(len(items) == count)
            item = items[i]
            yield last, item
            last = item
        require(len(items) == count)


@typed_form(itertools.accumulate)
def _(items: Any, func: Any = None) -> Any:
    if not isinstance(items, (list, tuple, range, np.ndarray)):
        return NotImplemented
    return _running(items, operator.add if func is None else func)


def _running(items: Any, function: Any) -> Any:
    if count := len(items):
        total = items[0]
        yield total
        for i in range(1, count):
            require(len(items) == count)
            total = function(total, items[i])
            yield total
        require(len(items) == count)
