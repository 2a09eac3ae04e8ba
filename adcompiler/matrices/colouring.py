"""Takes a pattern, and returns the few sums of columns and of rows that show all its entries.

Columns that share no row have one colour, and are found by one tangent. A few long rows would give
every column a colour of its own, so those are found by cotangents instead.
"""

from __future__ import annotations

import numpy as np

from adcompiler.matrices.elimination import Entries
from adcompiler.matrices.graph import Numbers, run

_BITS = 60  # colours that are tried in one round


class Colouring:
    """`of_columns` and `of_rows` have -1 for those that no sum takes. `mode` may rule one out."""

    def __init__(self, pattern: Entries, width: int, mode: str, backend: str) -> None:
        rows, columns, lengths = pattern.rows, pattern.columns, np.diff(pattern.starts)
        longest = {"forward": width, "reverse": 0}.get(mode)
        longest = _longest_forward(lengths, rows, columns) if longest is None else longest
        self.is_pulled = is_pulled = lengths[rows] > longest
        ahead, behind = (
            (rows[~is_pulled], columns[~is_pulled]),
            (columns[is_pulled], rows[is_pulled]),
        )
        self.of_columns = _colours(*ahead, len(lengths), width, backend)
        self.of_rows = _colours(*behind, width, len(lengths), backend)
        self.counts = [int(own.max(initial=-1)) + 1 for own in (self.of_columns, self.of_rows)]
        # Where each entry lies among the tangents, side by side, or among the cotangents.
        self.pushed = ahead[0] * np.int64(self.counts[0]) + self.of_columns[ahead[1]]
        self.pulled = behind[0] * np.int64(self.counts[1]) + self.of_rows[behind[1]]

    def positions(self, height: int) -> np.ndarray:
        """Those of the entries, in the tangents and then the cotangents as one vector."""
        positions = np.empty(len(self.is_pulled), np.int64)
        positions[~self.is_pulled] = self.pushed
        positions[self.is_pulled] = self.pulled + height * self.counts[0]
        return positions


def _longest_forward(lengths: np.ndarray, rows: Numbers, columns: Numbers) -> int:
    """The longest row to find by tangents. There are at least as many colours as it has entries."""
    candidates = {0, int(lengths.max(initial=0))}
    for power in range(max(candidates).bit_length()):
        candidates.add(int(lengths[lengths <= 1 << power].max(initial=0)))

    def passes(longest: int) -> int:
        return longest + int(np.bincount(columns[lengths[rows] > longest]).max(initial=0))

    return min(sorted(candidates, reverse=True), key=passes)


def _colours(rows: Numbers, columns: Numbers, height: int, width: int, backend: str) -> Numbers:
    starts = np.concatenate([[0], np.cumsum(np.bincount(columns, minlength=width))])
    return run(backend, _greedy, starts, rows[np.argsort(columns, kind="stable")], height)


def _greedy(starts: np.ndarray, rows: Numbers, height: int) -> Numbers:
    """Each column takes the first colour that none of its rows has among the bits of its word."""
    colours = np.full(len(starts) - 1, -1, np.int32)
    taken = np.zeros(height, np.int64)
    least, left = 0, 1
    while left:
        taken[:] = 0
        left = 0
        for column in range(len(colours)):
            if colours[column] >= 0 or starts[column] == starts[column + 1]:
                continue
            bits = 0
            for k in range(starts[column], starts[column + 1]):
                bits |= int(taken[rows[k]])
            colour, bit = 0, 1
            while bits & bit:
                colour, bit = colour + 1, 2 * bit
            if colour == _BITS:
                left += 1
                continue
            colours[column] = least + colour
            for k in range(starts[column], starts[column + 1]):
                taken[rows[k]] |= bit
        least += _BITS
    return colours
