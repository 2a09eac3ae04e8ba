"""Iterators of `itertools`, as the loops that typed code makes of them."""

import itertools
from typing import Any

from .helpers import typed_form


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
