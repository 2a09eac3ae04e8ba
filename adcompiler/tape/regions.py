"""Finds by their addresses the allocations that lie in the same memory.

An array that was made from a pointer, as by ctypes or DLPack, does not name that memory's owner.
"""

from __future__ import annotations

import bisect
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from adcompiler.runtime import layout

_LOW, _HIGH = operator.itemgetter(0), operator.itemgetter(1)


class _Region(NamedTuple):
    low: int
    high: int
    keys: list[int]


class Regions:
    """The keys of `allocations`, by ranges of addresses that are sorted and do not meet.

    A tape drops allocations without notice, so a key is only a hint.
    """

    def __init__(self, allocations: Mapping[int, Any]) -> None:
        self.allocations = allocations
        self.regions: list[_Region] = []
        for key in allocations:
            self.add(key)

    def add(self, key: int) -> None:
        array = self.allocations[key].primal
        if not (isinstance(array, np.ndarray) and array.size):
            return
        span = self._span(array)
        older = (k for region in self.regions[span] for k in region.keys if self._is_in(k, region))
        keys = list({key, *older})
        ends = [end for k in keys for end in layout.bounds(self.allocations[k].primal)]
        self.regions[span] = [_Region(min(ends), max(ends), keys)]

    def meeting(self, array: np.ndarray) -> list[Any]:
        """The allocations that have memory in common with `array`."""
        if not (isinstance(array, np.ndarray) and array.size):
            return []
        keys = (key for region in self.regions[self._span(array)] for key in region.keys)
        found = filter(None, map(self.allocations.get, keys))
        return [allocation for allocation in found if layout.overlap(array, allocation.primal)]

    def _span(self, array: np.ndarray) -> slice:
        low, high = layout.bounds(array)
        start = bisect.bisect_right(self.regions, low, key=_HIGH)
        return slice(start, bisect.bisect_left(self.regions, high, start, key=_LOW))

    def _is_in(self, key: int, region: _Region) -> bool:
        if key not in self.allocations:
            return False
        low, high = layout.bounds(self.allocations[key].primal)
        return region.low <= low and high <= region.high
