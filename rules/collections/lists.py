"""The methods of lists, from the few that typed code has of itself."""

from typing import Any

from ..helpers import require, taken_out, typed_form


@typed_form(list.sort)
def sort(items: Any, /, *, key: Any = None, reverse: bool = False) -> None:
    for place, item in enumerate(sorted(items, key=key, reverse=reverse)):
        items[place] = item


@typed_form(list.reverse)
def reverse(items: Any, /) -> None:
    for place, item in enumerate(items[::-1]):
        items[place] = item


@typed_form(list.insert)
def insert(items: Any, index: int, item: Any, /) -> None:
    place = max(len(items) + index, 0) if index < 0 else min(index, len(items))
    items.append(item)
    for k in range(len(items) - 1, place, -1):
        items[k] = items[k - 1]
    items[place] = item


@typed_form(taken_out)
def take_out(items: Any, index: int) -> Any:
    item = items[index]
    for k in range(index + len(items) if index < 0 else index, len(items) - 1):
        items[k] = items[k + 1]
    items.pop()
    return item


@typed_form(list.index)
def index(items: Any, wanted: Any, /) -> int:
    """A list finds a NaN by its identity, which typed code does not know."""
    require(wanted == wanted)
    place = 0
    while items[place] != wanted:
        place += 1
    return place


@typed_form(list.count)
def count(items: Any, wanted: Any, /) -> int:
    require(wanted == wanted)
    return sum(1 for item in items if item == wanted)


@typed_form(list.remove)
def remove(items: Any, wanted: Any, /) -> None:
    take_out(items, index(items, wanted))
