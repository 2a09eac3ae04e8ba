"""Takes a function of the loop IR, and returns it as text, with the user's line above each step."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterable, Iterator

from adcompiler.ir.nodes import Call, Const, Function, If, Loop, Op, Operand, Region, Value
from adcompiler.ir.printer import comment
from adcompiler.loops.instructions import (
    Accumulate,
    Allocate,
    Arithmetic,
    Bulk,
    Callback,
    Check,
    Draw,
    Elementary,
    Foreign,
    Freedom,
    Load,
    Log,
    Store,
    bounds,
    dtype_of,
)


def listing(function: Function) -> str:
    return "".join(f"{line}\n" for line in _Lister().function(function))


class _Lister:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.counts = collections.Counter[str]()
        self.commented: tuple[str, int] | None = None

    def name(self, operand: Operand) -> str:
        if isinstance(operand, Const):
            return str(operand.value)
        assert isinstance(operand, Value)
        if operand not in self.names:
            stem = operand.name if operand.name and operand.name.isidentifier() else ""
            self.counts[stem] += 1
            is_first = stem and self.counts[stem] == 1
            self.names[operand] = stem if is_first else f"{stem}%{self.counts[stem]}"
        return self.names[operand]

    def listed(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self.name, operands))

    def typed(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {value.type}" for value in values)

    def function(self, function: Function) -> Iterator[str]:
        yield f"kernel {function.name}({self.typed(function.body.params)}):"
        yield from self.region(function.body, "    ", "return")

    def region(self, region: Region, indent: str, last: str = "yield") -> Iterator[str]:
        for op in region.ops:
            place = os.path.basename(op.at.location.filename), op.at.statement
            if op.at.text and place != self.commented:
                self.commented = place
                yield indent + comment(f"{place[0]}:{place[1]}  {op.at.text}")
            yield from self.op(op, indent)
        if region.yields:
            yield f"{indent}{last} {self.listed(region.yields)}"

    def op(self, op: Op, indent: str) -> Iterator[str]:
        start = indent + (f"{self.typed(op.results)} = " if op.results else "")
        if isinstance(op, Call):
            yield start + self.call(op)
        elif isinstance(op, If):
            yield f"{start}if {self.name(op.condition)}:"
            yield from self.region(op.then, indent + "    ")
            if op.orelse.ops or op.orelse.yields:
                yield f"{indent}else:"
                yield from self.region(op.orelse, indent + "    ")
        else:
            assert isinstance(op, Loop)
            yield f"{start}{self.header(op)}:"
            yield from self.region(op.body, indent + "    ")

    def header(self, loop: Loop) -> str:
        words = ["independent"] * loop.unordered
        if loop.source is not None:
            words.append(
                f"for {self.name(loop.body.params[0])} in range({self.listed(bounds(loop))})"
            )
        if loop.guard is not None:
            words.append(f"while {self.name(loop.carried[loop.guard])}")
        pairs = zip(loop.carried, loop.inits, strict=True)
        starts = ", ".join(f"{self.name(param)} = {self.name(init)}" for param, init in pairs)
        return " ".join([*words, *([f"with {starts}"] if starts else [])])

    def call(self, op: Call) -> str:
        word, args = type(op.function).__name__.lower(), self.listed(op.args)
        match op.function:
            case Arithmetic(name, freedom):
                is_free = freedom is not Freedom.EXACT and dtype_of(op.result).kind == "f"
                return f"{name} {args}" + f" ({freedom.name.lower()})" * is_free
            case Elementary(name):
                return f"{name} {args}"
            case Foreign(symbol) | Callback(symbol) | Draw(symbol) | Bulk(symbol):
                return f"{word} {symbol}({args})"
            case Load() | Store() | Accumulate() | Log():
                pointer, index, *value = map(self.name, op.args)
                return ", ".join([f"{word} {pointer}[{index}]", *value])
            case Check(deferred):
                return f"check {args}" + " (deferred)" * deferred
            case Allocate(lasts, zeroed):
                return f"allocate {args}" + " (kept)" * lasts + " (zeroed)" * zeroed
        return f"{word} {args}".rstrip()
