"""Built-ins that reduce or order a sequence: sums, products, extremes, sorting and heaps."""

from __future__ import annotations

import bisect
import functools
import heapq
import math
import operator
from typing import Any

from adcompiler.structures import trees
from adcompiler.tape import special
from adcompiler.tape.core import Tape, handles, handles_each
from adcompiler.tape.elementwise import REALS
from adcompiler.tape.entries import Sum
from adcompiler.tape.iteration import iterate, members, moves


def _as_sum(tape: Tape, value: Any, parts: list[Any]) -> Any:
    """`value`, with the derivative of `sum(parts)`."""
    sources = [node for node in map(tape.node, parts) if node]
    if not sources:
        return value
    tape.entries.append(Sum(tape.activate(value := trees.fresh(value)), sources))
    return value


@handles(sum)
def _sum(tape: Tape, items: Any, /, start: Any = 0) -> Any:
    # Python adds floats more exactly than `+` does, so it is given all that come in a row.
    sum((), start)
    run, items = [start], iterate(tape, items)
    if type(start) in REALS:
        for item in items:
            if type(item) not in REALS:
                start = tape.call(operator.add, _as_sum(tape, sum(run[1:], start), run), item)
                break
            run.append(item)
        else:
            return _as_sum(tape, sum(run[1:], start), run)
    return functools.reduce(tape.through(operator.add), items, start)


@handles(math.fsum)
def _fsum(tape: Tape, items: Any, /) -> Any:
    terms = [
        item if type(item) in REALS or isinstance(item, (str, bytes)) else tape.call(float, item)
        for item in iterate(tape, items)
    ]
    return _as_sum(tape, math.fsum(terms), terms)


@handles(math.prod)
def _prod(tape: Tape, items: Any, /, *, start: Any = 1) -> Any:
    return functools.reduce(tape.through(operator.mul), iterate(tape, items), start)


@handles_each(min, max)
def _extreme(function: Any, tape: Tape, *args: Any, key: Any = None, **default: Any) -> Any:
    if not args or (default and len(args) > 1) or default.keys() - {"default"}:
        return function(*args, **default)  # raises
    beats = operator.lt if function is min else operator.gt
    chosen: tuple[Any, ...] = ()
    best = None
    for item in iterate(tape, args[0] if len(args) == 1 else args):
        rank = item if key is None else tape.call(key, item)
        if not chosen or tape.call(operator.truth, tape.call(beats, rank, best)):
            chosen, best = (item,), rank
    return function(chosen, **default)


@handles(sorted)
def _sorted(tape: Tape, items: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    items = list(iterate(tape, items))
    ranks = items if key is None else [tape.call(key, item) for item in items]
    places = range(len(items))
    order = special.compare(tape, ranks, sorted, places, key=ranks.__getitem__, reverse=reverse)
    return [items[place] for place in order]


@handles(list.sort)
def _sort(tape: Tape, items: list[Any], /, **options: Any) -> None:
    list.__setitem__(items, slice(None), _sorted(tape, list.copy(items), **options))


_KEY_WRAPPER = type(functools.cmp_to_key(operator.sub))
moves(functools.cmp_to_key, calls=0)
moves(*members(_KEY_WRAPPER, "__call__ __lt__ __le__ __gt__ __ge__ __eq__ __ne__"))

_HEAP = "heappush heappop heapify heapreplace heappushpop"
_MAX_HEAP = " ".join(f"{name}_max _{name}_max" for name in _HEAP.split())


@handles_each(*members(heapq, f"{_HEAP} {_MAX_HEAP}"))
def _heap(function: Any, tape: Tape, heap: Any, /, *item: Any) -> Any:
    # Its ends stand for the whole heap, so that an operation keeps its logarithmic cost.
    subjects = [*item, *heap[:1], *heap[-1:]] if isinstance(heap, list) else item
    return special.compare(tape, subjects, function, heap, *item)


@handles_each(bisect.bisect_left, bisect.bisect_right)
def _bisect(
    function: Any, tape: Tape, /, a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None
) -> int:
    def lies_after(place: int) -> Any:
        item = tape.call(operator.getitem, a, place)
        rank = item if key is None else tape.call(key, item)
        if function is bisect.bisect_right:
            return tape.call(bool, tape.call(operator.lt, x, rank))
        return not tape.call(bool, tape.call(operator.lt, rank, x))

    hi = tape.call(len, a) if hi is None else hi
    return bisect.bisect_left(range(hi), True, lo, hi, key=lies_after)


@handles_each(bisect.insort_left, bisect.insort_right)
def _insort(
    function: Any, tape: Tape, /, a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None
) -> None:
    search = bisect.bisect_left if function is bisect.insort_left else bisect.bisect_right
    place = _bisect(search, tape, a, x if key is None else tape.call(key, x), lo, hi, key=key)
    tape.call(tape.call(getattr, a, "insert"), place, x)
