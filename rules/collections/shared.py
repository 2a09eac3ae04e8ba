"""Lists and dicts that are changed through another list, as objects that hold only numbers."""

from typing import Any

import numpy as np

from ..helpers import as_object, cells_of, decline, require, typed_form
from . import lists


def _place(index: Any, length: int) -> int:
    if not isinstance(index, (int, np.integer)):
        decline("a list that is shared is indexed by something other than an integer")
    return int(index) + length if index < 0 else int(index)


def _bound(given: Any, length: int, default: int) -> int:
    """One end of a slice."""
    return default if given is None else min(max(_place(given, length), 0), length)


class Row:
    """A list, whose items lie side by side among the cells of its family."""

    def __init__(self, family: Any, items: list[Any]) -> None:
        self._family, self._start = family, len(cells_of(family))
        cells_of(family).extend(items)
        self._length = self._room = len(items)

    def _cell(self, index: Any) -> int:
        place = _place(index, self._length)
        require(place >= 0)
        require(place < self._length)
        return self._start + place

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        cells, start, length = cells_of(self._family), self._start, self._length
        if not isinstance(index, slice):
            return cells[self._cell(index)]
        if index.step is not None:
            return cells[start : start + length][index]
        low, high = _bound(index.start, length, 0), _bound(index.stop, length, length)
        return cells[start + low : start + high]

    def __setitem__(self, index: Any, item: Any) -> None:
        cells_of(self._family)[self._cell(index)] = item

    def __add__(self, other: Any) -> Any:
        return self[:] + other[:] if isinstance(other, list) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return other[:] + self[:] if isinstance(other, list) else NotImplemented

    def __iadd__(self, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        self.extend(other[:])
        return self

    def append(self, item: Any, /) -> None:
        """A row that is full moves to the end, with twice the room."""
        cells = cells_of(self._family)
        if self._length == self._room:
            start, self._room = len(cells), 2 * self._room + 2
            for _ in range(self._room):
                cells.append(item)
            for k in range(self._length):
                cells[start + k] = cells[self._start + k]
            self._start = start
        cells[self._start + self._length] = item
        self._length += 1

    def extend(self, items: Any, /) -> None:
        for item in items:
            self.append(item)

    def pop(self, index: Any = None, /) -> Any:
        if index is not None:
            return lists.take_out(self, index)
        item = self[-1]
        self._length -= 1
        return item

    def clear(self) -> None:
        self._length = 0

    def copy(self) -> Any:
        return self[:]

    sort, reverse, insert = lists.sort, lists.reverse, lists.insert
    index, count, remove = lists.index, lists.count, lists.remove


class Record:
    """A dict whose keys are texts that are known. No attribute of a class starts with a space."""

    def __init__(self, entries: dict[str, Any]) -> None:
        for key, value in entries.items():
            self[key] = value

    def __getitem__(self, key: str) -> Any:
        return getattr(self, " " + key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, " " + key, value)


@typed_form(as_object)
def _(container: Any, family: Any) -> Any:
    return Row(family, container) if isinstance(container, list) else Record(container)
