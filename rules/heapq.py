"""Heaps in typed code. They move their items as `heapq` does, so ties end in the same places."""

import heapq
from typing import Any

from .builtins import is_less
from .helpers import typed_form


def _rise(heap: Any, top: int, place: int, item: Any) -> None:
    """Put an item into the hole at `place`, or above it as far as `top`."""
    while place > top and is_less(item, heap[(place - 1) // 2]):
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place] = item


def _sink(heap: Any, top: int, item: Any) -> None:
    """Move the hole at `top` down to a leaf, and let the item rise from there."""
    place = top
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        if child + 1 < len(heap) and not is_less(heap[child], heap[child + 1]):
            child += 1
        heap[place] = heap[child]
        place = child
    _rise(heap, top, place, item)


@typed_form(heapq.heappush)
def _(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


@typed_form(heapq.heappop)
def _(heap: Any, /) -> Any:
    least = heap[0]
    last = heap.pop()
    if heap:
        _sink(heap, 0, last)
    return least


@typed_form(heapq.heapreplace)
def _(heap: Any, item: Any, /) -> Any:
    least = heap[0]
    _sink(heap, 0, item)
    return least


@typed_form(heapq.heapify)
def _(heap: Any, /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top, heap[top])


@typed_form(heapq.nsmallest)
def _(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key)[: max(n, 0)]


@typed_form(heapq.nlargest)
def _(n: Any, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]
