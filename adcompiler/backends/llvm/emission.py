"""Takes a kernel's functions in the loop IR, and returns them as the text of an LLVM module.

The text assumes only that pointers have 64 bits. Everything outside it is called by address.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Sequence

from adcompiler.backends.llvm import elementary
from adcompiler.backends.llvm.arithmetic import arithmetic
from adcompiler.backends.llvm.assembly import Assembly, Module, literal, type_name
from adcompiler.backends.llvm.run_state import ABANDON, Imports, State, alias_tag
from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Region,
    Value,
    calls,
    free_values,
)
from adcompiler.ir.types import Pointer, Scalar, Type
from adcompiler.loops import instructions as ir
from adcompiler.loops.instructions import Symbol, bounds, dtype_of
from adcompiler.runtime.workspace import Word

# A complex number has two registers, and anything else one.
Registers = Sequence[str]


def module_text(functions: Sequence[Function], rare: Container[str] = ()) -> tuple[str, Imports]:
    """The functions with `rare` names run too seldom to repay being optimised."""
    module, imports = Module(), Imports()
    imports.has_pool = any(
        isinstance(op.function, ir.Share) for f in functions for op in calls(f.body.ops)
    )
    for function in functions:
        _Emitter(module, imports).function(function, function.name in rare)
    return str(module), imports


def _kinds(kind: Type | None) -> list[str]:
    """The type of each register."""
    assert kind is not None
    if isinstance(kind, Pointer):
        return ["ptr"]
    return [type_name(kind.dtype)] * (1 + (kind.dtype.kind == "c"))


def _slots(values: Sequence[Operand]) -> list[int]:
    """Where each value starts in a record of whole words, and where the last ends."""
    sizes = (
        16 if v.type == Scalar(dtype_of(v)) and dtype_of(v).itemsize > 8 else 8 for v in values
    )
    return [0, *itertools.accumulate(sizes)]


class _Emitter:
    largest_on_stack = 64  # elements
    prologue: Sequence[str] = ()

    def __init__(self, module: Module, imports: Imports) -> None:
        self.out = Assembly(module)
        self.out.entry += self.prologue
        self.state = State(self.out, imports)
        self.registers: dict[Value, Registers] = {}
        self.in_bulk = False

    def function(self, function: Function, is_rare: bool) -> None:
        body, state = function.body, self.state
        state.open()
        self.unpack(body.params, "%arguments", "arguments")
        self.region(body)
        self.pack(body.yields, state.load(Word.EXCHANGE), "stack")
        state.imports.words = max(state.imports.words, len(body.yields))
        state.close()
        head = f"i32 @{function.name}(ptr %header, ptr %arguments) nounwind"
        self.out.define(function.name, head + " noinline optnone" * is_rare)

    def read(self, operand: Operand) -> Registers:
        if not isinstance(operand, Const):
            return self.registers[operand]  # type: ignore[index]
        value, kinds = operand.value, _kinds(operand.type)
        return [
            literal(part, kind) for part, kind in zip((value.real, value.imag), kinds, strict=False)
        ]

    def one(self, operand: Operand) -> str:
        return self.read(operand)[0]

    # Memory

    def load(self, place: str, kind: Type | None, memory: str) -> Registers:
        out, tag, found = self.out, alias_tag(self.out.module, memory), list[str]()
        for part in _kinds(kind):
            place = (
                out.let(f"getelementptr inbounds {part}, ptr {place}, i64 1") if found else place
            )
            found.append(out.let(f"load {'i8' if part == 'i1' else part}, ptr {place}, {tag}"))
        return [out.let(f"icmp ne i8 {found[0]}, 0")] if part == "i1" else found

    def store(self, place: str, registers: Registers, kind: Type | None, memory: str) -> None:
        out, tag = self.out, alias_tag(self.out.module, memory)
        for position, (value, part) in enumerate(zip(registers, _kinds(kind), strict=True)):
            if position:
                place = out.let(f"getelementptr inbounds {part}, ptr {place}, i64 1")
            if part == "i1":
                value, part = out.let(f"zext i1 {value} to i8"), "i8"
            out.do(f"store {part} {value}, ptr {place}, {tag}")

    def pack(self, values: Sequence[Operand], place: str, memory: str) -> None:
        for value, offset in zip(values, _slots(values), strict=False):
            self.store(self.state.moved(place, offset), self.read(value), value.type, memory)

    def unpack(self, values: Sequence[Value], place: str, memory: str) -> None:
        for value, offset in zip(values, _slots(values), strict=False):
            self.registers[value] = self.load(self.state.moved(place, offset), value.type, memory)

    def element(self, pointer: Operand, index: Operand, *, bounded: str = "inbounds") -> str:
        cell = f"[{dtype_of(pointer).itemsize} x i8]"
        return self.out.let(
            f"getelementptr {bounded} {cell}, ptr {self.one(pointer)}, i64 {self.one(index)}"
        )

    # Control flow

    def region(self, region: Region) -> None:
        for op in region.ops:
            self.op(op)

    def op(self, op: Op) -> None:
        if isinstance(op, If):
            self.branch(op)
        elif isinstance(op, Loop):
            is_shared = op.body.ops and isinstance(ir.instruction_of(op.body.ops[0]), ir.Share)
            (self.shared if is_shared else self.loop)(op)
        elif isinstance(op, Call) and (found := self.call(op)) is not None:
            self.registers[op.result] = found

    def phis(self, values: list[Value], sources: dict[str, list[Operand]]) -> Iterator[str]:
        """`sources` has what each block passes to the `values`."""
        for position, value in enumerate(values):
            for part, (name, kind) in enumerate(
                zip(self.read(value), _kinds(value.type), strict=True)
            ):
                ways = (
                    f"[{self.read(items[position])[part]}, %{b}]" for b, items in sources.items()
                )
                yield f"{name} = phi {kind} {', '.join(ways)}"

    def declare(self, values: list[Value]) -> None:
        for value in values:
            self.registers[value] = [self.out.name() for _ in _kinds(value.type)]

    def branch(self, op: If) -> None:
        out, sources = self.out, {}
        then, orelse, after = (out.label() for _ in range(3))
        out.do(f"br i1 {self.one(op.condition)}, label %{then}, label %{orelse}")
        for label, side in ((then, op.then), (orelse, op.orelse)):
            out.begin(label)
            self.region(side)
            sources[out.jump(after)] = side.yields
        out.begin(after)
        self.declare(op.results)
        out.lines += self.phis(op.results, sources)

    def loop(self, op: Loop) -> None:
        out, params, inits = self.out, op.body.params, op.inits
        head, body, after = (out.label() for _ in range(3))
        before = out.jump(head)
        out.begin(head)
        self.declare(params)
        first, going = (
            len(out.lines),
            "true" if op.guard is None else self.one(op.carried[op.guard]),
        )
        if op.source is not None:
            start, stop, step = bounds(op)
            test = "slt" if step.value > 0 else "sgt"  # type: ignore[union-attr]
            is_inside = out.let(f"icmp {test} i64 {self.one(params[0])}, {self.one(stop)}")
            going, inits = out.let(f"and i1 {going}, {is_inside}"), [start, *inits]
        out.do(f"br i1 {going}, label %{body}, label %{after}")
        out.begin(body)
        outer, self.in_bulk = self.in_bulk, op.unordered
        self.region(op.body)
        self.in_bulk, following = outer, op.body.yields
        if op.source is not None:
            following = [index := Value(ir.WORD), *following]
            self.registers[index] = [
                out.let(f"add nsw i64 {self.one(params[0])}, {self.one(step)}")
            ]
        out.lines[first:first] = self.phis(params, {before: inits, out.jump(head): following})
        out.begin(after)
        self.registers.update(zip(op.results, map(self.read, op.carried), strict=True))

    def shared(self, op: Loop) -> None:
        """The body is a function of its own, which gets the header and all that it reads."""
        out, count = self.out, self.one(bounds(op)[1])
        given = [value for value in free_values(op.body.ops) if value is not op.body.params[0]]
        name = f"@piece.{len(out.module.parts)}"
        out.module.parts[name] = ""
        _PieceEmitter(out.module, self.state.imports).piece(name, op.body, given)
        context = out.stack(8 + _slots(given)[-1])
        out.do(f"store ptr %header, ptr {context}")
        self.pack(given, self.state.moved(context, 8), "context")
        alone, together, after = (out.label() for _ in range(3))
        out.do(f"br i1 {out.let(f'icmp eq i64 {count}, 1')}, label %{alone}, label %{together}")
        out.begin(alone)
        ways = [f"[{out.let(f'call i64 {name}(ptr {context}, i64 0)')}, %{out.jump(after)}]"]
        out.begin(together)
        share, pool = (self.state.address(Symbol("pool", "", "share"), part) for part in (0, 1))
        status = out.let(f"call i64 {share}(ptr {pool}, ptr {name}, ptr {context}, i64 {count})")
        ways.append(f"[{status}, %{out.jump(after)}]")
        out.begin(after)
        failed = out.let(f"phi i64 {', '.join(ways)}")
        out.unless(out.let(f"icmp eq i64 {failed}, 0"), ABANDON)

    # Instructions

    def call(self, op: Call) -> Registers | None:
        out, state, args = self.out, self.state, op.args
        match op.function:
            case ir.Arithmetic() as instruction:
                return self.arithmetic(op, instruction)
            case ir.Elementary(name):
                kind = type_name(dtype_of(op.result))
                return [elementary.call(out, name, kind, [*map(self.one, args)], self.in_bulk)]
            case ir.Load():
                return self.load(self.element(*args), op.result.type, _memory(args[0]))
            case ir.Store():
                self.store(
                    self.element(*args[:2]), self.read(args[2]), args[2].type, _memory(args[0])
                )
            case ir.Accumulate():
                self.accumulate(*args)
            case ir.Offset():
                return [self.element(args[0], args[1], bounded="")]
            case ir.Address():
                return [out.let(f"ptrtoint ptr {self.one(args[0])} to i64")]
            case ir.Check(deferred=True):
                state.doubt_unless(self.one(args[0]))
            case ir.Check():
                out.unless(self.one(args[0]), ABANDON)
            case ir.Allocate(lasts, zeroed):
                return [self.allocate(args[0], dtype_of(op.result).itemsize, lasts, zeroed)]
            case ir.Work():
                state.add_work(self.one(args[0]))
            case ir.Poll():
                state.poll()
            case ir.Foreign(symbol):
                return self.foreign(op, symbol)
            case ir.Bulk(symbol, count):
                words = [*map(self.one, args)]
                pointers, rest = words[: len(symbol.types)], words[len(symbol.types) :]
                self.ufunc(symbol, pointers, rest[:count], rest[count:])
            case ir.Callback(symbol):
                sizes = (_slots(values)[-1] // 8 for values in (args, op.results))
                state.imports.words = max(state.imports.words, *sizes)
                self.pack(args, place := state.load(Word.EXCHANGE), "stack")
                takes_memory = any(isinstance(arg.type, Pointer) for arg in args)
                state.call_back(symbol, takes_memory)
                self.unpack(op.results, place, "stack")
            case ir.Draw(symbol):
                return [self.draw(op, symbol)]
            case _:
                self.on_tape(op)
        return None

    def arithmetic(self, op: Call, instruction: ir.Arithmetic) -> Registers:
        given = [register for arg in op.args for register in self.read(arg)]
        if instruction.name in ("complex", "real", "imag"):
            return given if instruction.name == "complex" else [given[instruction.name == "imag"]]
        if instruction.name == "select":
            sides = zip(_kinds(op.result.type), *map(self.read, op.args[1:]), strict=True)
            return [self.out.let(f"select i1 {given[0]}, {k} {a}, {k} {b}") for k, a, b in sides]
        return [arithmetic(self.out, instruction, dtype_of(op.args[0]), dtype_of(op.result), given)]

    def accumulate(self, pointer: Operand, index: Operand, value: Operand) -> None:
        place, kind = self.element(pointer, index), type_name(dtype_of(value))
        pairs = zip(self.load(place, value.type, _memory(pointer)), self.read(value), strict=True)
        totals = [self.out.let(f"fadd contract {kind} {a}, {b}") for a, b in pairs]
        self.store(place, totals, value.type, _memory(pointer))

    def allocate(self, count: Operand, itemsize: int, lasts: bool, zeroed: bool) -> str:
        out, state = self.out, self.state
        if not lasts and isinstance(count, Const) and 0 <= count.value <= self.largest_on_stack:
            size = str(int(count.value) * itemsize)
            place = out.stack(int(size) or 1)
        else:
            (size,) = state.sizes(self.one(count), [itemsize])
            place = state.kept(size) if lasts else state.reused(size)
        if zeroed:
            state.clear(place, size, may_share=not isinstance(count, Const))
        return place

    def on_tape(self, op: Call) -> None:
        state = self.state
        match op.function:
            case ir.Push():
                self.pack(op.args, state.extend(str(_slots(op.args)[-1])), "tape")
            case ir.Pop():
                self.unpack(op.results, state.retract(str(_slots(op.results)[-1])), "tape")
            case ir.Forget():
                state.store(Word.FREE, state.load(Word.BLOCK_START))
            case ir.OwnTape(length):
                state.own_tape(length)
            case ir.Log():
                place, old = saved = Value(op.args[0].type), Value(Scalar(dtype_of(op.args[0])))
                self.registers[place] = [self.element(*op.args)]
                self.registers[old] = self.load(self.one(place), old.type, _memory(place))
                self.pack(saved, state.extend(str(_slots(saved)[-1])), "tape")
            case ir.Undo(pointer):
                place, old = saved = Value(pointer), Value(Scalar(pointer.dtype))
                self.unpack(saved, state.retract(str(_slots(saved)[-1])), "tape")
                self.store(self.one(place), self.read(old), old.type, pointer.memory)
            case ir.Reserve() | ir.Release():
                starts, itemsizes = ["0"], [dtype_of(column).itemsize for column in op.results]
                for size in state.sizes(self.one(op.args[0]), itemsizes):
                    starts.append(self.out.let(f"add i64 {starts[-1]}, {size}"))
                move = state.extend if isinstance(op.function, ir.Reserve) else state.retract
                first = move(starts.pop())
                for column, start in zip(op.results, starts, strict=True):
                    self.registers[column] = [state.moved(first, start)]

    # Calls

    def draw(self, op: Call, symbol: Symbol) -> str:
        out, state, is_step = self.out, self.state, symbol.kind == "step"
        place = state.moved(out.let(f"inttoptr i64 {self.one(op.args[0])} to ptr"), 8 * is_step)
        generator = out.let(f"load ptr, ptr {place}, !invariant.load {out.module.node()}")
        kinds, result = [_kinds(arg.type)[0] for arg in op.args[1:]], _kinds(op.result.type)[0]
        args = [
            f"{k}{' zeroext' * (k == 'i1')} {self.one(x)}"
            for k, x in zip(kinds, op.args[1:], strict=True)
        ]
        if is_step:
            return state.call_method(symbol, result, generator, kinds, args)
        given, facts = ", ".join([f"ptr {generator}", *args]), "memory(inaccessiblemem: readwrite)"
        return out.let(f"call {result} {state.address(symbol)}({given}) nounwind {facts}")

    def foreign(self, op: Call, symbol: Symbol) -> Registers:
        out = self.out
        if symbol.kind == "c":
            args = ", ".join(f"double {self.one(arg)}" for arg in op.args)
            pure = "nounwind willreturn memory(none)"
            return [out.let(f"call double {self.state.address(symbol)}({args}) {pure}")]
        # The cells lie far apart, since NumPy's vector code is not used on operands that are close.
        block = out.stack(128 * (len(op.args) + 1))
        cells = [self.state.moved(block, 128 * position) for position in range(len(op.args) + 1)]
        for arg, cell in zip(op.args, cells, strict=False):
            self.store(cell, self.read(arg), arg.type, "stack")
        steps = [str(dtype_of(value).itemsize) for value in (*op.args, op.result)]
        self.ufunc(symbol, cells, ["1"], steps, f", {alias_tag(out.module, 'stack')}")
        return self.load(cells[-1], op.result.type, "stack")

    def ufunc(
        self,
        symbol: Symbol,
        pointers: Registers,
        lengths: Registers,
        steps: Registers,
        tag: str = "",
    ) -> None:
        out, state, tables = self.out, self.state, []
        for kind, words in (("ptr", pointers), ("i64", lengths), ("i64", steps)):
            tables.append(table := out.stack(8 * len(words)))
            for position, item in enumerate(words):
                out.do(f"store {kind} {item}, ptr {state.moved(table, 8 * position)}{tag}")
        args = ", ".join(f"ptr {table}" for table in (*tables, state.address(symbol, 1)))
        out.do(f"call void {state.address(symbol)}({args}) nounwind{tag}")


class _PieceEmitter(_Emitter):
    """A piece may run on any thread, so it asks the workspace for nothing."""

    largest_on_stack = ir.LARGEST_IN_PIECE
    prologue = ("%header = load ptr, ptr %context",)

    def piece(self, name: str, body: Region, given: list[Value]) -> None:
        self.registers[body.params[0]] = ["%number"]
        self.state.open_piece()
        self.unpack(given, self.state.moved("%context", 8), "context")
        self.region(body)
        self.state.close_piece()
        self.out.define(name, f"internal i64 {name}(ptr %context, i64 %number) nounwind noinline")

    def call(self, op: Call) -> Registers | None:
        return None if isinstance(op.function, (ir.Share, ir.Work, ir.Poll)) else super().call(op)


def _memory(pointer: Operand) -> str:
    assert isinstance(pointer.type, Pointer)
    return pointer.type.memory
