"""Takes the terms that give some entries, and keeps those that each call has to add up."""

from __future__ import annotations

import numpy as np

from adcompiler.matrices.elimination import Terms
from adcompiler.matrices.graph import ONE, Numbers, run
from adcompiler.matrices.sum_loops import BLOCK, add_up
from adcompiler.matrices.term_runs import runs_between, runs_of

_MOST_LEVELS = 15  # of inner sums that are taken in runs; the deeper ones stay in their order
_LEAST_SHARED, _MOST_PIECES = 200_000, 16  # terms of a piece; fewer lie in one core's cache


class Sums:
    """The numbers are the `constants`, a stream of `length` weights, and the results of terms.

    `wanted` are the places of the entries. A second constant is zero. There is `room` for so many
    numbers at least.
    """

    def __init__(
        self, terms: Terms, wanted: Numbers, constants: np.ndarray, length: int, room: int = 0
    ) -> None:
        self.constants, self.first_sum = constants, len(constants) + length
        terms.parts = [np.concatenate(terms.parts)]
        given = terms.parts[0].ravel(), wanted, constants, self.first_sum, terms.free
        inner, firsts, outer, self.starting = run("native", _arranged, *given)
        inner, outer, self.count = inner.reshape(-1, 3), outer.reshape(-1, 3), len(wanted)
        self.end = self.first_sum + len(self.starting)
        blocks, levels = -(-self.count // BLOCK), run("native", _levels, inner, self.end)
        ends = np.minimum(BLOCK * np.arange(blocks + 1), self.count)
        self.tables = [
            *runs_of(inner, levels, _MOST_LEVELS + 1, _MOST_LEVELS),
            *runs_between(firsts[:, None], ends, blocks),
            *runs_of(outer, outer[:, 0] // BLOCK, blocks, blocks),
        ]
        pieces = min((self.count + len(outer)) // _LEAST_SHARED, blocks, _MOST_PIECES)
        self.sizes = int(self.tables[0][-1]), self.count, max(pieces, 1)
        self.size = max(self.end, room)
        self.spare: list[np.ndarray] = []  # touching new pages takes as long as the sums

    def numbers(self) -> np.ndarray:
        """With room for the stream."""
        try:
            return self.spare.pop()
        except IndexError:
            numbers = np.empty(self.size)
            numbers[: len(self.constants)] = self.constants
            return numbers

    def entries(self, numbers: np.ndarray, careful: bool) -> np.ndarray | None:
        """None if one is NaN."""
        numbers[self.first_sum : self.end], entries = self.starting, np.empty(self.count)
        return entries if add_up(careful, self.sizes, [numbers, entries, *self.tables]) else None

    def keep(self, numbers: np.ndarray) -> None:
        self.spare[:] = [numbers]


ZERO = 1  # the place of that constant


def _levels(terms: Numbers, size: int) -> np.ndarray:
    """For each term, how many sums lead to its own, one through another."""
    levels = np.zeros(size, np.int8)
    for k in range(len(terms)):
        deepest = min(max(levels[terms[k, 1]], levels[terms[k, 2]]), _MOST_LEVELS)
        levels[terms[k, 0]] = max(levels[terms[k, 0]], deepest + 1)
    return levels[terms[:, 0]] - 1


def _arranged(
    terms: Numbers, wanted: Numbers, constants: np.ndarray, first_sum: int, size: int
) -> tuple[Numbers, Numbers, Numbers, np.ndarray]:
    """The terms for inner sums, each entry's first term, its others, and what sums start from.

    Terms of constants are added up here. A sum that is just one entry is made in that entry.
    """
    values, varies = np.zeros(size), np.zeros(size, np.int8)
    values[: len(constants)] = constants
    varies[len(constants) : first_sum] = 1
    count = len(terms) // 3
    for k in range(count):
        d, a, b = terms[3 * k], terms[3 * k + 1], terms[3 * k + 2]
        if varies[a] or varies[b]:
            varies[d] = 1
        elif values[a] != 0 and values[b] != 0:
            values[d] += values[a] * values[b]

    uses, homes = np.zeros(size, np.int32), np.full(size, -1, np.int32)
    for entry in range(len(wanted)):
        uses[wanted[entry]] += 1
    for k in range(count - 1, -1, -1):
        d, a, b = terms[3 * k], terms[3 * k + 1], terms[3 * k + 2]
        if uses[d] and (varies[a] or varies[b]):
            uses[a] += 2
            uses[b] += 2
    for entry in range(len(wanted)):
        if wanted[entry] >= first_sum and uses[wanted[entry]] == 1:
            homes[wanted[entry]] = entry

    numbers, kept = np.zeros(size, np.int32), 0
    for place in range(size):
        if place < first_sum:
            numbers[place] = place
        elif uses[place] and (homes[place] < 0 or values[place] != 0):
            numbers[place], values[first_sum + kept] = first_sum + kept, values[place]
            kept += 1
        else:
            numbers[place] = ZERO

    firsts = numbers[wanted]
    inners = outers = 0
    for k in range(count):
        d, a, b = terms[3 * k], terms[3 * k + 1], terms[3 * k + 2]
        if uses[d] and (varies[a] or varies[b]):
            inners, outers = (inners + 3, outers) if homes[d] < 0 else (inners, outers + 3)
    inner, outer = np.empty(inners, np.int32), np.empty(outers, np.int32)
    inners = outers = 0
    for k in range(count):
        d, a, b = terms[3 * k], terms[3 * k + 1], terms[3 * k + 2]
        if not (uses[d] and (varies[a] or varies[b])):
            continue
        if homes[d] < 0:
            inner[inners], inner[inners + 1], inner[inners + 2] = numbers[d], numbers[a], numbers[b]
            inners += 3
        elif firsts[homes[d]] == ZERO and (a == ONE or b == ONE):
            firsts[homes[d]] = numbers[b if a == ONE else a]
        else:
            outer[outers], outer[outers + 1], outer[outers + 2] = homes[d], numbers[a], numbers[b]
            outers += 3
    return inner, firsts, outer[:outers], values[first_sum : first_sum + kept]
