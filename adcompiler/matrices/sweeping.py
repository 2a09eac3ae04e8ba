"""The two loops that each call runs on the weights, written in the loop IR.

They check no index, since theirs come from a graph that has been gone over with checks.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.driver import machines, modules
from adcompiler.driver.marshalling import Machine
from adcompiler.ir.nodes import Const, Function, If, Loop, Operand, Origin, Pack, Region, Value
from adcompiler.ir.types import Scalar
from adcompiler.locations import Location
from adcompiler.loops import instructions as ir
from adcompiler.loops.instructions import TRUTH, WORD, Freedom, word
from adcompiler.loops.wellformed import verify_loops
from adcompiler.runtime import layout
from adcompiler.runtime.speculation import require
from adcompiler.runtime.workspace import Workspace

_DOUBLE, _ZERO = Scalar(np.dtype(np.float64)), Const(np.float64(0))


class _Writer(ir.Instructions):
    def __init__(self, careful: bool) -> None:
        super().__init__(Origin(Location(__name__, "sweep", 0), 0, ""))
        self.careful = careful

    def numbers(self, names: str) -> list[Value]:
        self.region.params += (made := [Value(WORD, name) for name in names.split()])
        return made

    def arrays(self, dtype: type, names: str) -> list[Value]:
        made = [ir.new_pointer(np.dtype(dtype), name, name) for name in names.split()]
        self.region.params += made
        return made

    def index(self, pointer: Operand, at: Operand) -> Value:
        return self.value(ir.Arithmetic("cast"), WORD, self.load(pointer, at))

    def floats(self, name: str, *args: Operand, freedom: Freedom = Freedom.CONTRACT) -> Value:
        kind = TRUTH if name in ir.TESTS else args[-1].type
        return self.value(ir.Arithmetic(name, freedom), kind, *args)

    def times(self, a: Operand, b: Operand) -> Value:
        product = self.floats("mul", a, b)
        if not self.careful:
            return product
        cancels = self.floats("or", self.floats("eq", a, _ZERO), self.floats("eq", b, _ZERO))
        return self.floats("select", cancels, _ZERO, product)

    def over(
        self, start: Operand, stop: Operand, body: Callable[..., Any], inits: Sequence[Operand] = ()
    ) -> list[Value]:
        params = [Value(WORD, "k"), *(Value(init.type) for init in inits)]
        with self.inside(Region(params)) as region:
            region.yields = body(*params) or []
        results, source = [Value(init.type) for init in inits], Pack(range, (start, stop, word(1)))
        self.add(Loop(results, source, [*inits], region, None, self.at))
        return results


def _sums(out: _Writer) -> None:
    """Gives NaN if one of the entries is NaN."""
    inner, count, outer = out.numbers("inner count outer")
    terms, firsts, others = out.arrays(np.int32, "terms firsts others")
    numbers, entries = out.arrays(np.float64, "numbers entries")

    def add(table: Value, into: Value, k: Value) -> None:
        d, a, b = (out.index(table, out.words("add", out.words("mul", k, 3), i)) for i in range(3))
        out.emit(ir.Accumulate(), into, d, out.times(out.load(numbers, a), out.load(numbers, b)))

    def begin(k: Value) -> None:
        out.emit(ir.Store(), entries, k, out.load(numbers, out.index(firsts, k)))

    def look(k: Value, total: Value) -> list[Value]:
        size = out.floats("abs", out.load(entries, k))
        return [out.floats("add", total, size, freedom=Freedom.REORDER)]

    out.over(word(0), inner, functools.partial(add, terms, numbers))
    out.over(word(0), count, begin)
    out.over(word(0), outer, functools.partial(add, others, entries))
    out.region.yields = [*out.over(word(0), count, look, [_ZERO])]


def _lanes(lanes: int, out: _Writer) -> None:
    """Each piece takes every so many groups of columns, and has `size` numbers to work in.

    Those begin with zeros, among which a one is put where the group's inputs find it.
    """
    pieces, first, last, width, size = out.numbers("pieces first last width size")
    inputs, first_output, nodes = out.numbers("inputs first_output nodes")
    starts, homes = out.arrays(np.int64, "starts homes")
    sources, places = out.arrays(np.int32, "sources places")
    numbers, work, matrix = out.arrays(np.float64, "numbers work matrix")

    def moved(pointer: Value, by: Operand) -> Value:
        return out.value(ir.Offset(), pointer.type, pointer, by)

    def node(own: Value, column: Value, number: Value) -> None:
        def edge(k: Value, *totals: Value) -> list[Value]:
            weight, row = out.load(numbers, out.index(places, k)), moved(own, out.index(sources, k))
            terms = [out.times(weight, out.load(row, word(lane))) for lane in range(lanes)]
            return list(map(functools.partial(out.floats, "add"), totals, terms))

        start, stop = (out.load(starts, out.words("add", number, step)) for step in (0, 1))
        totals = out.over(start, stop, edge, [_ZERO] * lanes)
        home = moved(own, out.load(homes, number))
        for lane, total in enumerate(totals):
            out.emit(ir.Store(), home, word(lane), total)
        with out.inside() as copying:
            start = out.words("mul", out.words("sub", number, first_output), width)
            row = moved(matrix, out.words("add", start, column))
            count = out.words("min", out.words("sub", width, column), lanes)
            out.over(word(0), count, lambda k: out.emit(ir.Store(), row, k, out.load(home, k)))
        out.add(If([], out.words("ge", number, first_output), copying, Region(), out.at))

    def piece(number: Value) -> None:
        def group(turn: Value) -> None:
            column = out.words(
                "mul", out.words("add", own_first, out.words("mul", turn, pieces)), lanes
            )
            out.emit(ir.Store(), own, seed := out.words("sub", width, column), Const(np.float64(1)))
            out.over(inputs, nodes, functools.partial(node, own, column))
            out.emit(ir.Store(), own, seed, _ZERO)

        out.emit(ir.Share())
        own, own_first = (
            moved(work, out.words("mul", number, size)),
            out.words("add", first, number),
        )
        left = out.words("add", out.words("sub", last, own_first), out.words("sub", pieces, 1))
        out.over(word(0), out.words("floordiv", left, pieces), group)

    out.over(word(0), pieces, piece)


@functools.cache
def _machine(lanes: int, careful: bool) -> Machine:
    with modules.compiling():
        out = _Writer(careful)
        _lanes(lanes, out) if lanes else _sums(out)
        function = verify_loops(Function("forward", out.region, out.at))
        key = modules.key_of(replace(function, body=Region()), lanes, careful)
        made = machines.machine_for(key, lambda: machines.Lowered([function]), math.inf)
    assert isinstance(made, Machine)
    return made


def sweep(lanes: int, careful: bool, numbers: Sequence[int], arrays: list[np.ndarray]) -> float:
    """Run the loop with so many lanes, or with none that of the sums."""
    code, words = _machine(lanes, careful), (*numbers, *layout.addresses(arrays))
    blocks = (_held := Workspace(code.serial, code.needs)).blocks
    require(not code.forward(blocks.address, struct.pack(f"={len(words)}q", *words)))
    return 0.0 if lanes else float(struct.unpack_from("=d", blocks.exchange)[0])
