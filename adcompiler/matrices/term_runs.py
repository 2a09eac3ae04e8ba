"""Takes a table of indices, and finds the runs in which each column advances by a constant step.

The passes of a loop leave their terms in turn, so a run takes one row in every so many.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from adcompiler.matrices.graph import Numbers, run

FIELDS = 9  # of a run
_LONGEST_PERIOD, _SHORTEST_RUN, _SKIPPED = 64, 16, 8


class Runs(NamedTuple):
    """Those of each part of the `table` lie between two of the `starts`.

    A run is a length, its first row and its period, and then a first index and a step for each
    column. With the period zero, it is so many rows of the table as they are.
    """

    starts: np.ndarray
    runs: np.ndarray
    table: Numbers


def runs_of(table: Numbers, parts: np.ndarray, count: int, unordered: int) -> Runs:
    """Each row has one of `count` `parts`. Those below `unordered` may be taken in any order."""
    table = table[np.argsort(parts.astype(np.min_scalar_type(count)), kind="stable")]
    ends = np.concatenate([[0], np.cumsum(np.bincount(parts, minlength=count))])
    return runs_between(table, ends, unordered)


def runs_between(table: Numbers, ends: np.ndarray, unordered: int) -> Runs:
    return Runs(*run("native", _runs, table.ravel(), table.shape[1], ends, unordered), table)


def _runs(
    table: Numbers, width: int, ends: np.ndarray, unordered: int
) -> tuple[np.ndarray, np.ndarray]:
    starts, count = np.zeros(len(ends), np.int64), 0
    runs = np.empty(FIELDS * (2 * (ends[-1] // _SHORTEST_RUN) + len(ends)), np.int32)
    for part in range(len(ends) - 1):
        row = listed = int(ends[part])
        stop = int(ends[part + 1])
        while listed < stop:
            period = repeats = 0
            most = min(_LONGEST_PERIOD, (stop - row) // _SHORTEST_RUN) if part < unordered else 0
            while period < most and repeats < _SHORTEST_RUN:
                period += 1
                at, step = width * row, width * period
                last = width * stop - 2 * step
                while (
                    at < last
                    and table[at + step] - table[at] == table[at + 2 * step] - table[at + step]
                ):
                    at += 1
                repeats = 2 + (at - width * row) // step
            if repeats < _SHORTEST_RUN:
                period, row = 0, row + _SKIPPED if most else stop
            if (period or row >= stop) and row > listed:
                runs[count], runs[count + 1], runs[count + 2] = min(row, stop) - listed, listed, 0
                count, listed = count + FIELDS, row
            for own in range(row, row + period):
                runs[count], runs[count + 1], runs[count + 2] = repeats, own, period
                for column in range(width):
                    first = table[width * own + column]
                    runs[count + 3 + 2 * column] = first
                    runs[count + 4 + 2 * column] = table[width * (own + period) + column] - first
                count += FIELDS
            if period:
                row = listed = row + period * repeats
        starts[part + 1] = count // FIELDS
    return starts, runs[:count]
