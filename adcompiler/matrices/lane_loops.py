"""The loop that takes groups of columns through a graph, written in the loop IR.

Each piece takes some of the groups, and has `size` numbers to work in. Those begin with zeros,
among which a one is put where the group's inputs find it. Then come the `spare` rows, and the
`homes` of the nodes. An output is copied to the row of the matrix that `rows` has for it.

With many lanes, the edges to a node are passed over for a group that has not `reached` it. A tile
is added up in the spare rows before its first node. So is a fan, which is a node's many edges from
inputs: each of those adds to a single lane.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from adcompiler.backends.llvm.machine import host
from adcompiler.ir.nodes import Const, Operand, Value
from adcompiler.loops import instructions as ir
from adcompiler.loops.instructions import WORD, word
from adcompiler.matrices.loop_writer import ZERO, Writer, launch
from adcompiler.matrices.tiles import ROWS

FEW, MANY = 8, 32  # lanes
BITS = 63  # of a word of `reached`, which the groups take in turn


def sweep(lanes: int, careful: bool, numbers: Sequence[int], arrays: list[np.ndarray]) -> None:
    launch(_Sweep, (careful, lanes), numbers, arrays)


class _Sweep(Writer):
    def __init__(self, careful: bool, lanes: int) -> None:
        super().__init__(careful)
        self.lanes = lanes
        self.pieces, self.first, self.count, unpacked = self.words_in("pieces first count unpacked")
        self.width, self.size, self.spare = self.words_in("width size spare")
        self.inputs, self.nodes = self.words_in("inputs nodes")
        self.numbers, self.work, self.packed = self.arrays(np.float64, "numbers work packed")
        (self.matrix,) = self.arrays(np.float64, "matrix")
        (self.starts,) = self.arrays(np.int64, "starts")
        self.sources, self.places = self.arrays(np.int32, "sources places")
        self.homes, self.rows = self.arrays(np.int32, "homes rows")
        if lanes == MANY:
            (self.reached,) = self.arrays(np.int64, "reached")
            self.tile_starts, self.fan_starts = self.arrays(np.int64, "tile_starts fan_starts")
            self.tiles, self.tile_sources, places = self.arrays(np.int32, "tiles shared weights")
            self.fans, self.fan_lanes, self.fan_places = self.arrays(np.int32, "fans lanes seeds")
            self.shared(self.pieces, functools.partial(self._pack, places, unpacked))
        self.shared(self.pieces, self._piece)

    def _pack(self, places: Value, count: Value, piece: Value) -> None:
        def copy(k: Value) -> None:
            self.emit(ir.Store(), self.packed, k, self.load(self.numbers, self.index(places, k)))

        self.over(*self.stretch(count, piece, self.pieces), copy)

    def _piece(self, piece: Value) -> None:
        def doubled(_: Value, bit: Value) -> list[Value]:
            return [self.words("add", bit, bit)]

        def turn(k: Value) -> None:
            self.group = self.words("add", self.first, k)
            self.column = self.words("mul", self.group, self.lanes)
            place = self.words("mod", self.group, BITS)
            (self.bit,) = self.over(word(0), place, doubled, [word(1)])
            seed = self.words("sub", self.width, self.column)
            self.emit(ir.Store(), self.own, seed, Const(np.float64(1)))
            self.over(self.inputs, self.nodes, self._node)
            self.emit(ir.Store(), self.own, seed, ZERO)

        self.own = self.moved(self.work, self.words("mul", piece, self.size))
        self.groups = self.words("floordiv", self.words("add", self.width, MANY - 1), MANY)
        self.over(*self.stretch(self.count, piece, self.pieces), turn)

    def _node(self, node: Value) -> None:
        def edge(k: Value, *totals: Value) -> list[Value]:
            weight = self.load(self.numbers, self.index(self.places, k))
            return self._added(totals, [weight], self._row(self.index(self.sources, k), self.lanes))

        def give(row: Value) -> None:
            into = self.moved(self.matrix, self.words("mul", row, self.width))
            into, left = self.moved(into, self.column), self.words("sub", self.width, self.column)
            count = self.words("min", left, self.lanes)
            self.over(word(0), count, lambda k: self.emit(ir.Store(), into, k, self.load(home, k)))

        start, stop = self.span(self.starts, node)
        if self.lanes == MANY:
            self.if_listed(self.tiles, node, self._tile)
            self.if_listed(self.fans, node, self._fan)
            is_reached = self.words(
                "ne", self.words("and", self.load(self.reached, node), self.bit), 0
            )
            stop = self.value(ir.Arithmetic("select"), WORD, is_reached, stop, start)
        totals = self.over(start, stop, edge, [ZERO] * self.lanes)
        self._store(home := self.moved(self.own, self.index(self.homes, node)), totals)
        self.if_listed(self.rows, node, give)

    def _tile(self, tile: Value) -> None:
        """So many lanes at a time that the sums stay in registers."""
        count = MANY // 2 if "+avx512f" in host().features else FEW

        def part(number: Value) -> None:
            def edge(k: Value, *totals: Value) -> list[Value]:
                own = self.moved(self.packed, self.words("mul", k, ROWS))
                weights = [self.load(own, word(row)) for row in range(ROWS)]
                source = self.words("add", self.index(self.tile_sources, k), lane)
                return self._added(totals, weights, self._row(source, count))

            lane = self.words("mul", number, count)
            totals = self.over(*self.span(self.tile_starts, tile), edge, [ZERO] * (ROWS * count))
            for row in range(ROWS):
                home = self.moved(self._spare(row), lane)
                self._store(home, totals[row * count : (row + 1) * count])

        self.over(word(0), word(MANY // count), part)

    def _fan(self, fan: Value) -> None:
        def edge(k: Value) -> None:
            weight = self.load(self.numbers, self.index(self.fan_places, k))
            self.emit(ir.Accumulate(), home, self.index(self.fan_lanes, k), weight)

        self._store(home := self._spare(ROWS), [ZERO] * MANY)
        bucket = self.words("add", self.words("mul", fan, self.groups), self.group)
        self.over(*self.span(self.fan_starts, bucket), edge)

    def _spare(self, row: int) -> Value:
        return self.moved(self.own, self.words("add", self.spare, row * MANY))

    def _row(self, home: Operand, count: int) -> list[Value]:
        row = self.moved(self.own, home)
        return [self.load(row, word(lane)) for lane in range(count)]

    def _added(
        self, totals: Sequence[Value], weights: list[Value], row: list[Value]
    ) -> list[Value]:
        terms = [self.times(weight, x) for weight in weights for x in row]
        return list(map(functools.partial(self.floats, "add"), totals, terms))

    def _store(self, home: Value, values: Sequence[Operand]) -> None:
        for lane, value in enumerate(values):
            self.emit(ir.Store(), home, word(lane), value)
