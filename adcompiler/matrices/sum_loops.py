"""The loop that adds up the terms of a graph that has been multiplied out, written in the loop IR.

The inner sums come first. Pieces then share the entries, in blocks that stay in the cache while
each entry takes its first term and then its others.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from adcompiler.ir.nodes import If, Operand, Region, Value
from adcompiler.loops import instructions as ir
from adcompiler.loops.instructions import Freedom, word
from adcompiler.matrices.loop_writer import ZERO, Writer, launch
from adcompiler.matrices.term_runs import FIELDS

BLOCK = 2048  # entries
Steps = tuple[int | None, ...]
# The steps for which a loop of its own is vectorised, or keeps its sum in a register.
_OF_FIRSTS: list[Steps] = [(1, 1), (1, 0)]
_OF_TERMS: list[Steps] = [(1, 1, 1), (1, 0, 1), (1, 1, 0), (1, 0, 0), (0, 1, 1), (0, None, None)]


def add_up(careful: bool, sizes: Sequence[int], arrays: list[np.ndarray]) -> bool:
    """False if an entry is NaN."""
    return launch(_Adding, (careful,), sizes, arrays)


class _Adding(Writer):
    def __init__(self, careful: bool) -> None:
        super().__init__(careful)
        inner_runs, count, pieces = self.words_in("inner count pieces")
        self.numbers, entries = self.arrays(np.float64, "numbers entries")
        inner, firsts, outer = (
            [*self.arrays(np.int64, "starts"), *self.arrays(np.int32, "runs table")]
            for _ in range(3)
        )

        def look(k: Value, total: Value) -> list[Value]:
            size = self.floats("abs", self.load(entries, k))
            return [self.floats("add", total, size, freedom=Freedom.REORDER)]

        def block(number: Value) -> None:
            for (starts, *tables), width in ((firsts, 1), (outer, 3)):
                each = functools.partial(self._run, entries, width, *tables)
                self.over(*self.span(starts, number), each)
            start = self.words("mul", number, BLOCK)
            stop = self.words("min", self.words("add", start, BLOCK), count)
            (total,) = self.over(start, stop, look, [ZERO])
            self.emit(ir.Check(), self.floats("eq", total, total))

        def piece(number: Value) -> None:
            start, stop = self.stretch(blocks, number, pieces)
            self.over(start, stop, block)

        self.over(word(0), inner_runs, functools.partial(self._run, self.numbers, 3, *inner[1:]))
        blocks = self.words("floordiv", self.words("add", count, BLOCK - 1), BLOCK)
        self.shared(pieces, piece)

    def _run(self, into: Value, width: int, runs: Value, table: Value, number: Value) -> None:
        """A table of one column has the first term of the entry that each row stands for."""

        def listed(k: Value) -> None:
            own = self.moved(table, self.words("mul", k, width))
            indices = [self.index(own, word(column)) for column in range(width)]
            self._term(into, *[k] * (width == 1), *indices)

        own = self.moved(runs, self.words("mul", number, FIELDS))
        length, row, period, *rest = (self.index(own, word(i)) for i in range(3 + 2 * width))
        rest = [row, period, *rest] if width == 1 else rest
        firsts, steps = rest[::2], rest[1::2]
        with self.inside() as as_listed:
            self.over(row, self.words("add", row, length), listed)
        with self.inside() as otherwise:
            self._stepping(into, length, firsts, steps)
        for known in reversed(_OF_FIRSTS if width == 1 else _OF_TERMS):
            fixed = [x if n is None else word(n) for x, n in zip(steps, known, strict=True)]
            with self.inside() as special:
                self._stepping(into, length, firsts, fixed, is_one_sum=known[0] == 0)
            with self.inside() as choice:
                tests = map(functools.partial(self.words, "eq"), steps, fixed)
                holds = functools.reduce(functools.partial(self.floats, "and"), tests)
                self.add(If([], holds, special, otherwise, self.at))
            otherwise = Region([], choice.ops)
        self.add(If([], self.words("eq", period, 0), as_listed, otherwise, self.at))

    def _stepping(
        self,
        into: Value,
        length: Value,
        firsts: Sequence[Value],
        steps: Sequence[Operand],
        is_one_sum: bool = False,
    ) -> None:
        def at(k: Value) -> list[Value]:
            moves = (self.words("mul", k, step) for step in steps)
            return list(map(functools.partial(self.words, "add"), firsts, moves))

        def summing(k: Value, total: Value) -> list[Value]:
            return [self.floats("add", total, self._product(*at(k)[1:]), freedom=Freedom.REORDER)]

        if is_one_sum:
            self.emit(
                ir.Accumulate(), into, firsts[0], *self.over(word(0), length, summing, [ZERO])
            )
        else:
            self.over(word(0), length, lambda k: self._term(into, *at(k)))

    def _term(self, into: Value, target: Value, *factors: Value) -> None:
        self.emit(
            ir.Accumulate() if factors[1:] else ir.Store(), into, target, self._product(*factors)
        )

    def _product(self, *places: Value) -> Value:
        return functools.reduce(self.times, [self.load(self.numbers, place) for place in places])
