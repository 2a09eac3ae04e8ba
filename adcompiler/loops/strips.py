"""Cuts a loop that calls a ufunc on each element into strips, with one call for each strip.

NumPy's own vector code then does that part. The loop's other operations run before and after it,
in stages, and what passes from one stage to another waits in a short column.
"""

from __future__ import annotations

from collections.abc import Iterator

from adcompiler.ir.nodes import Call, Function, Loop, Op, Operand, Pack, Region, Value, calls
from adcompiler.ir.types import Scalar
from adcompiler.loops import instructions as ir
from adcompiler.loops.instructions import WORD, Instructions, bounds, dtype_of, word
from adcompiler.loops.vectorise import each_loop, is_addressing

STRIP = 256


def in_strips(function: Function) -> Function:
    return each_loop(function, _cut)


def _is_ufunc(op: Call) -> bool:
    return isinstance(op.function, ir.Foreign) and op.function.symbol.kind == "ufunc"


def _cut(loop: Loop) -> list[Op]:
    ops = list(calls(loop.body.ops))
    if ops != loop.body.ops or not any(map(_is_ufunc, ops)):
        return [loop]
    # What depends on the running values waits for the last stage.
    running = set[Operand](loop.carried)
    for op in ops:
        running.update(op.results if not running.isdisjoint(op.args) else ())
    last = [op for op in ops if not running.isdisjoint(op.args)]
    is_plain = all(isinstance(value.type, Scalar) for op in ops for value in op.results)
    if not is_plain or not all(isinstance(op.function, ir.Arithmetic) for op in last):
        return [loop]
    return _Strips(loop).ops([*(op for op in ops if op not in last), *last])


def _stages(ops: list[Call]) -> Iterator[tuple[list[Call], Call | None]]:
    stage: list[Call] = []
    for op in ops:
        if _is_ufunc(op):
            yield stage, op
            stage = []
        else:
            stage.append(op)
    yield stage, None


class _Strips:
    def __init__(self, loop: Loop) -> None:
        self.loop, self.out, self.before = loop, Instructions(loop.at), Instructions(loop.at)
        self.columns: dict[Operand, Value] = {}
        self.addresses: dict[Operand, Call] = {}  # these are computed again in each stage
        self.start, self.made = Value(WORD, "start"), set[Operand]()

    def column(self, value: Operand) -> Value:
        if value not in self.columns:
            self.columns[value] = column = ir.new_pointer(dtype_of(value), "strip", "strip")
            self.before.emit(ir.Allocate(), word(STRIP), into=[column])
        return self.columns[value]

    def ops(self, ops: list[Call]) -> list[Op]:
        loop, out, count = self.loop, self.out, bounds(self.loop)[1]
        for op in ops:
            if is_addressing(op) and self.made.isdisjoint({*op.args} - self.addresses.keys()):
                self.addresses.update({} if set(loop.carried) & {*op.args} else {op.result: op})
            self.made.update(op.results)
        ops = [op for op in ops if not (op.results and op.result in self.addresses)]
        carried = [Value(value.type, value.name) for value in loop.carried]
        with out.inside(Region([self.start, *carried])) as body:
            length = out.words("min", out.words("sub", count, self.start), STRIP)
            for stage, ufunc in _stages(ops):
                ops = ops[len(stage) :]
                later = (
                    {*loop.body.yields, *(arg for op in ops for arg in op.args)} if ufunc else ()
                )
                body.yields = self._stage(stage, ufunc, later, length, [] if ufunc else carried)
                if ufunc:
                    columns = [self.column(value) for value in (*ufunc.args, ufunc.result)]
                    steps = [word(dtype_of(column).itemsize) for column in columns]
                    out.at, ops = ufunc.at, ops[1:]
                    out.emit(ir.Bulk(ufunc.function.symbol), *columns, length, *steps)
        source = Pack(range, (word(0), count, word(STRIP)))
        return [
            *self.before.region.ops,
            Loop(loop.results, source, loop.inits, body, None, loop.at),
        ]

    def _stage(
        self, ops: list[Call], ufunc: Call | None, later: object, length: Value, inits: list[Value]
    ) -> list[Operand]:
        """A loop over the strip, which leaves in columns what `ufunc` or a later stage needs."""
        loop, out, k = self.loop, self.out, Value(WORD, "k")
        params = [Value(value.type, value.name) for value in inits]
        with out.inside(Region([k, *params])) as body:
            local: dict[Operand, Operand] = dict(zip(loop.carried, params, strict=False))
            local[loop.body.params[0]] = out.words("add", self.start, k)

            def read(value: Operand) -> Operand:
                if value not in local and value in self.addresses:
                    op = self.addresses[value]
                    local[value] = out.value(op.function, WORD, *map(read, op.args))
                elif value not in local and value in self.made:
                    local[value] = out.load(self.columns[value], k)
                return local.get(value, value)

            for op in ops:
                out.at = op.at
                out.emit(op.function, *map(read, op.args), into=op.results)
                local.update(zip(op.results, op.results, strict=True))
            kept = [value for op in ops for value in op.results if value in later]  # type: ignore[operator]
            for value in (*kept, *(ufunc.args if ufunc else ())):
                if value not in self.columns:
                    out.emit(ir.Store(), self.column(value), k, read(value))
            body.yields = [read(item) for item in loop.body.yields[: len(inits)]]
        results = [Value(value.type) for value in inits]
        source = Pack(range, (word(0), length, word(1)))
        out.add(Loop(results, source, [*inits], body, None, loop.at, unordered=True))
        return [*results]
