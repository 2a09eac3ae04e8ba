"""Takes a scalar forward and pullback, and returns them in the loop IR.

Both take and give only words, doubles and pointers. What the pullback needs from the forward pass
travels on the tape. A Buffer becomes a pointer, and another to its shadow if it has one.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Pack,
    Region,
    Value,
    calls,
    values_in,
)
from adcompiler.ir.types import Array, Buffered, Pointer, Scalar, Type, is_complex
from adcompiler.locations import Location
from adcompiler.loops import instructions as ir
from adcompiler.loops.blas import add_run, blas_product
from adcompiler.loops.instructions import TRUTH, WORD, Freedom, dtype_of, word
from adcompiler.loops.numbers import Numbers, checked, ufunc_symbol, widest
from adcompiler.ops import access, exchange, transforms
from adcompiler.ops.record import operation_of
from adcompiler.runtime import intrinsics
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.edges import count_edges
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.speculation import require
from adcompiler.runtime.support import add_into, take_cotangent
from adcompiler.typed.reverse import Paired

_RUNNING = ("add", "sub", "max", "min", "cast")
_DOUBLE = np.dtype(np.float64)


def legalise(
    paired: Paired,
    memories: Mapping[Value, str],
    shadowed: Collection[Value],
    primal: Collection[Value],
    vectorised: Collection[str],
) -> tuple[Function, Function, list[tuple[Location, str]]]:
    """Buffers with different `memories` never overlap, and the `shadowed` have a shadow.

    The `primal` values are the user's own. They are the same to the bit in both passes.
    """
    forward, pullback, count = paired.forward, paired.pullback, len(paired.saved)
    outputs = forward.body.yields[: len(forward.body.yields) - count]
    saved = zip(paired.saved, forward.body.yields[len(outputs) :], strict=True)
    kept = {target: source for target, source in saved if target is not paired.tape}
    out = _Legaliser(paired, memories, shadowed, primal, vectorised)
    with out.s.inside() as first:
        out.take(forward.body.params)
        for op in calls(forward.body.ops):
            if op.function is count_edges:
                out.add_counter(op)
        out.legalise(forward.body.ops)
        out.s.emit(ir.Push(), *out.flowing([*kept.values()], [*kept]))
        first.yields = [part for item in outputs for part in out.given_back(item)]
        first.yields += [out.s.load(cell, word(0)) for cell in out.counters.values()]
    out.is_pullback = True
    with out.s.inside() as second:
        out.s.at = pullback.at
        out.take(pullback.body.params[count:])
        out.s.emit(ir.Pop(), into=out.define([*kept]))
        out.legalise(pullback.body.ops)
        for item, kind in zip(pullback.body.yields, paired.cotangents, strict=True):
            second.yields += out.given_back(item, is_complex(kind))
    pair = Function("forward", first, forward.at), Function("pullback", second, forward.at)
    return *pair, list(out.counters)


def _site_of(op: Call) -> tuple[Location, str]:
    return Location(*op.at.location[:3]), op.args[0].value  # type: ignore[union-attr]


def _as_number(operand: Operand) -> Type | None:
    """In a rule, `np.where` of numbers gives an array with no axes."""
    kind = operand.type
    return Scalar(kind.dtype) if isinstance(kind, Array) and not kind.ndim else kind


class _Legaliser:
    def __init__(
        self,
        paired: Paired,
        memories: Mapping[Value, str],
        shadowed: Collection[Value],
        primal: Collection[Value],
        vectorised: Collection[str],
    ) -> None:
        self.s, self.is_pullback = Numbers(paired.forward.at, vectorised), False
        self.memories, self.shadowed, self.primal = memories, shadowed, primal
        self.parts: dict[Value, Sequence[Operand]] = {}
        self.running: set[Value] = set()  # the partial sums whose order is free
        self.angles: set[Operand] = set()  # of which the forward pass took our sine or cosine
        body = paired.forward.body
        pushes = (op.args[1] for op in calls(body.ops) if op.function is list.append)
        self.lasting = set(values_in([*pushes, *body.yields]))
        self.unshadowed = paired.unshadowed
        self.counters: dict[tuple[Location, str], Value] = {}

    # Values

    def define(self, values: Sequence[Value]) -> list[Value]:
        made: list[Value] = []
        for value in values:
            if isinstance(kind := _as_number(value), Scalar):
                parts = [Value(Scalar(checked(kind.dtype)), value.name)]
            elif isinstance(value.type, Buffered):
                data = self.pointer(value)
                shadow = Pointer(data.dtype, f"shadow of {data.memory}")
                parts = [Value(data, value.name), Value(shadow, value.name and f"d_{value.name}")]
                parts = parts[: 1 + (value in self.shadowed)]
            else:
                raise Declined("a rule has a value that is neither a number nor an array")
            self.parts[value] = parts
            made += parts
        return made

    def pointer(self, buffer: Any) -> Pointer:
        return Pointer(checked(dtype_of(buffer)), self.memories.get(buffer) or f"{id(buffer)}")

    def read(self, operand: Operand) -> Operand:
        """A number, or the pointer to an array's elements."""
        return self.parts[operand][0] if isinstance(operand, Value) else operand

    def word(self, operand: Operand) -> Operand:
        return self.s.cast(self.read(operand), WORD.dtype)

    def flowing(self, items: Sequence[Operand], targets: Sequence[Any]) -> list[Operand]:
        parts: list[Operand] = []
        for item, target in zip(items, targets, strict=True):
            if isinstance(target.type, Buffered) and isinstance(item, Value):
                parts += self.parts[item]
            else:
                parts.append(self.s.cast(self.read(item), dtype_of(target)))
        return parts

    def take(self, params: Sequence[Value]) -> None:
        """Give the function its parameters. Shadows come after all else."""
        s, shadows = self.s, list[Value]()
        for param in params:
            if isinstance(param.type, Buffered):
                data, *shadow = self.define([param])
                s.region.params.append(data)
                shadows += shadow
                continue
            dtype = widest(checked(dtype_of(param)))
            if dtype.kind == "c":
                s.region.params += (parts := [Value(Scalar(_DOUBLE)) for _ in range(2)])
                number = s.value(ir.Arithmetic("complex"), Scalar(dtype), *parts)
            else:
                s.region.params.append(number := Value(Scalar(dtype), param.name))
            self.parts[param] = [s.cast(number, dtype_of(param))]
        s.region.params += shadows

    def given_back(self, item: Operand, as_complex: bool | None = None) -> list[Operand]:
        if isinstance(item, Value) and isinstance(item.type, Buffered):
            return [*self.parts[item], word(0)][:2]
        number = self.read(item)
        if is_complex(item.type) if as_complex is None else as_complex:
            return [self.s.op(part, Scalar(_DOUBLE), number) for part in (np.real, np.imag)]
        return [self.s.cast(number, widest(dtype_of(item)) if as_complex is None else _DOUBLE)]

    # Control flow

    def legalise(self, ops: list[Op]) -> None:
        for op in ops:
            self.s.at = op.at
            try:
                if isinstance(op, If):
                    condition = self.s.cast(self.read(op.condition), TRUTH.dtype)
                    then, orelse = (self._nested(side, op.results) for side in (op.then, op.orelse))
                    self.s.add(If(self.define(op.results), condition, then, orelse, op.at))
                elif isinstance(op, Loop):
                    self._loop(op)
                elif isinstance(op, Call):
                    self._call(op)
            except Declined as failure:
                failure.at = failure.at or op.at
                raise

    def _nested(self, region: Region, targets: list[Value]) -> Region:
        with self.s.inside(Region(self.define(region.params))) as result:
            self.legalise(region.ops)
            result.yields = self.flowing(region.yields, targets)
        return result

    def _loop(self, op: Loop) -> None:
        s, source = self.s, op.source and self._range(op.source)
        inits = self.flowing(op.inits, op.carried)
        guard = op.guard and len(self.define(op.carried[: op.guard]))
        self.running.update(op.carried if op.unordered or self.is_pullback else ())
        outer, s.in_bulk = s.in_bulk, op.unordered
        body = self._nested(op.body, op.carried)
        s.in_bulk = outer
        s.add(Loop(self.define(op.results), source, inits, body, guard, op.at, op.unordered))

    def _range(self, source: Any) -> Pack:
        s, is_forward = self.s, source.kind is range
        start, stop, step = map(self.word, source.items if is_forward else source.items[0].items)
        if is_forward:
            return Pack(range, (start, stop, step))
        size = int(step.value)  # type: ignore[union-attr]
        last = s.words("sub", stop, int(np.sign(size)))
        if abs(size) != 1:
            whole = s.words("floordiv", s.words("sub", last, start), size)
            last = s.words("add", start, s.words("mul", whole, size))
        return Pack(range, (last, s.words("sub", start, size), word(-size)))

    # Calls

    def _call(self, op: Call) -> None:
        s, args = self.s, op.args
        match op.function:
            case intrinsics.new_list:
                pass
            case list.append:
                items = args[1].items if isinstance(args[1], Pack) else args[1:]
                s.emit(ir.Push(), *self.flowing(items, items))
            case list.pop:
                s.emit(ir.Pop(), into=self.define(op.results))
            case access.allocate:
                self._allocate(op.result, self.word(args[1]))
            case access.column:
                s.emit(ir.Offset(), *map(self.read, args), into=self.define(op.results))
            case np.zeros | np.empty:
                made = ir.new_pointer(checked(dtype_of(op.result)), "cotangent", op.result.name)
                s.emit(ir.Allocate(zeroed=op.function is np.zeros), self.word(args[0]), into=[made])
                self.parts[op.result] = [made]
            case Buffer.undo:
                s.emit(ir.Undo(self.pointer(args[0])))
            case Buffer.write | operator.setitem:
                if op.function is Buffer.write:
                    s.emit(ir.Log(), self.read(args[0]), self.word(args[1]))
                self._write(ir.Store(), self.read(args[0]), *args[1:])
            case operator.getitem:
                self._define(op.result, s.load(self.read(args[0]), self.word(args[1])))
            case Buffer.take:
                self._take(op, self.parts[args[0]][1])  # type: ignore[index]
            case function:
                (self._HANDLERS.get(function) or _Legaliser._arithmetic)(self, op)

    def _define(self, result: Value, value: Operand) -> None:
        self.parts[result] = [self.s.cast(value, dtype_of(result))]
        if isinstance(value, Value):
            value.name = value.name or result.name

    def _arithmetic(self, op: Call) -> None:
        s, kind = self.s, _as_number(op.result) if op.results else None
        if op.kwargs or op.unpack or not isinstance(kind, Scalar):
            raise Declined(f"a rule calls {dotted_name(op.function)}, which has no machine code")
        record = operation_of(op.function).pointwise
        s.is_primal = op.result in self.primal
        s.freedom = Freedom.EXACT if s.is_primal else Freedom.CONTRACT
        is_free = not self.running.isdisjoint(op.args) and not (s.is_primal and self.is_pullback)
        if is_free and record and record.instruction in _RUNNING:
            self.running.add(op.result)
            s.freedom = Freedom.REORDER
        if record and record.vectorised in ("sin", "cos"):
            self.angles.update(op.args if s.is_primal and record.vectorised in s.vectorised else ())
            s.is_angle_checked = op.args[0] in self.angles
        args = [self.read(arg) for arg in op.args]
        self._define(op.result, s.apply(op.function, kind, args, [*map(_as_number, op.args)]))

    def _allocate(self, buffer: Value, count: Operand) -> None:
        lasts = buffer in self.lasting or buffer not in self.unshadowed
        for part, zeroed in zip(self.define([buffer]), (False, True), strict=False):
            self.s.emit(ir.Allocate(lasts, zeroed), count, into=[part])

    def _write(self, how: ir.Instruction, pointer: Operand, index: Operand, value: Operand) -> None:
        number = self.s.cast(self.read(value), dtype_of(pointer))
        self.s.emit(how, pointer, self.word(index), number)

    def _take(self, op: Call, pointer: Operand) -> None:
        self._define(op.result, self.s.load(pointer, self.word(op.args[1])))
        self._write(ir.Store(), pointer, op.args[1], Const(0))

    def _end(self, op: Call) -> None:
        buffer, name = op.args
        if not isinstance(buffer, Value) or not isinstance(buffer.type, Buffered):
            raise Declined("a rule does more than arithmetic on scalars")
        self.parts[op.result] = [self.parts[buffer][getattr(name, "value", None) == "shadow"]]

    def _product(self, op: Any) -> None:
        s, (out, left, right, lengths) = self.s, op.args
        dtype, lengths = dtype_of(out.items[0]), list(map(self.word, lengths.items))
        starts, strides = [], list[Operand]()
        for data, offset, *own in (left.items, right.items, out.items):
            pointer = self.read(data)
            starts.append(s.moved(pointer, self.word(offset)))
            strides += map(self.word, own)
        steps = [s.words("mul", stride, dtype.itemsize) for stride in strides]
        loop = ir.Bulk(ufunc_symbol(np.matmul, [dtype] * 3), lengths=4)
        s.emit(loop, *starts, word(1), *lengths, *[word(0)] * 3, *steps)
        size = s.words("mul", s.words("mul", lengths[0], lengths[1]), lengths[2])
        s.emit(ir.Work(), s.words("floordiv", size, 8))

    def _add_run(self, op: Call) -> None:
        """NumPy's own loop spares us compiling one."""
        s, (target, offset, source, count) = self.s, map(self.read, op.args)
        dtype = dtype_of(target)
        start = s.moved(target, s.cast(offset, WORD.dtype))
        steps = [s.cast(count, WORD.dtype), *[word(dtype.itemsize)] * 3]
        s.emit(ir.Bulk(ufunc_symbol(np.add, [dtype] * 3)), start, source, start, *steps)

    def _transform(self, op: Any) -> None:
        s, (out, data, rows, length, factor, is_inverse) = self.s, op.args
        rows, length, size = self.word(rows), self.word(length), word(16)
        s.emit(ir.Allocate(), word(1), into=[cell := ir.new_pointer(_DOUBLE, "factor")])
        s.emit(ir.Store(), cell, word(0), s.cast(self.read(factor), _DOUBLE))
        name, types = "ifft" if is_inverse.value else "fft", ("complex128", "float64", "complex128")
        loop, row = (
            ir.Bulk(ir.Symbol("ufunc", transforms.LIBRARY, name, types), 3),
            s.words("mul", length, size),
        )
        s.emit(
            loop,
            self.read(data),
            cell,
            self.read(out),
            rows,
            length,
            length,
            row,
            word(0),
            row,
            size,
            size,
        )
        s.emit(ir.Work(), s.words("mul", rows, row))

    def _step(self, op: Call) -> None:
        """Numbers pass to Python and back in their widest types."""
        s, args = self.s, list(op.args)
        number = args.pop(int(op.function is not exchange.call_step))
        given = map(self.read, args[:3] if op.function is exchange.fetch_result else args)
        words = [x if type(x.type) is Pointer else s.cast(x, widest(dtype_of(x))) for x in given]
        returned = [Value(Scalar(widest(dtype_of(result)))) for result in op.results]
        symbol = ir.Symbol("step", str(number.value), op.function.__name__)  # type: ignore[union-attr]
        s.emit(ir.Callback(symbol), *words, into=returned)
        for result, value in zip(op.results, returned, strict=True):
            self._define(result, value)

    def _draw(self, op: Any) -> None:
        s, (name, *args) = self.s, op.args
        is_step = op.function is exchange.call_method
        place = (
            ("step", str(name.value), "call_method")
            if is_step
            else ("c", exchange.DRAWS, name.value)
        )
        dtypes = (TRUTH.dtype if dtype_of(x).kind == "b" else widest(dtype_of(x)) for x in args)
        given = map(s.cast, map(self.read, args), dtypes)
        kind = Scalar(dtype_of(op.result))
        self._define(op.result, s.value(ir.Draw(ir.Symbol(*place)), kind, *given))

    def add_counter(self, op: Call) -> None:
        """It lies on the stack, and so ends up in a register."""
        if (site := _site_of(op)) not in self.counters:
            self.counters[site] = cell = ir.new_pointer(WORD.dtype, "edges", "edges")
            self.s.emit(ir.Allocate(zeroed=True), word(1), into=[cell])

    def _count(self, op: Call) -> None:
        s, cell = self.s, self.counters[_site_of(op)]
        hit = s.cast(s.cast(self.read(op.args[1]), TRUTH.dtype), WORD.dtype)
        s.emit(ir.Store(), cell, word(0), s.words("add", s.load(cell, word(0)), hit))

    _HANDLERS: Mapping[Any, Any] = {
        count_edges: _count,
        transforms.transform: _transform,
        exchange.call_step: _step,
        exchange.fetch_result: _step,
        exchange.return_cotangent: _step,
        exchange.call_method: _draw,
        exchange.draw: _draw,
        getattr: _end,
        blas_product: _product,
        add_run: _add_run,
        take_cotangent: lambda self, op: self._take(op, self.read(op.args[0])),
        add_into: lambda self, op: self._write(
            ir.Accumulate(), self.read(op.args[0]), *op.args[1:]
        ),
        require: lambda self, op: self.s.emit(
            ir.Check(), self.s.cast(self.read(op.args[0]), TRUTH.dtype)
        ),
    }
