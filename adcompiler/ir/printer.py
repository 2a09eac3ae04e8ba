"""IR as text. Equal text means equal code, so the text also serves as a cache key."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from adcompiler.ir.nodes import Call, Const, Function, If, Loop, Op, Operand, Pack, Region, Value
from adcompiler.runtime.naming import dotted_name


def format_function(function: Function) -> str:
    return "\n".join(_Printer().function(function)) + "\n"


def comment(text: str) -> str:
    """A comment that no character of `text` can end, and that declares no encoding."""
    printable = "".join(c if c.isprintable() else " " for c in text).rstrip()
    return "# " + re.sub("(?<=coding)(?=[:=])", " ", printable)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}

    def function(self, function: Function) -> Iterator[str]:
        yield f"function {function.name}"
        yield from self.region("body", function.body, "  ")

    def define(self, values: Iterable[Value]) -> str:
        shown = []
        for value in values:
            self.names[value] = name = f"%{value.name or ''}.{len(self.names)}"
            shown.append(name if value.type is None else f"{name}: {value.type}")
        return ", ".join(shown)

    def operand(self, operand: Operand) -> str:
        match operand:
            case Const(value):
                return dotted_name(value) if callable(value) else repr(value)
            case Pack(kind, items):
                return f"{kind.__name__}<{self.operands(items)}>"
        return self.names.get(operand, "%undefined")

    def operands(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self.operand, operands))

    def region(self, label: str, region: Region, indent: str) -> Iterator[str]:
        yield f"{indent}{label}({self.define(region.params)}):"
        for op in region.ops:
            yield from self.op(op, indent + "  ")
        yield f"{indent}  yield {self.operands(region.yields)}".rstrip()

    def op(self, op: Op, indent: str) -> Iterator[str]:
        inner: dict[str, Region | None]
        match op:
            case Call():
                keywords = [f"{name}={self.operand(arg)}" for name, arg in op.kwargs.items()]
                arguments = ", ".join([*map(self.operand, op.args), *keywords])
                head, inner = f"{'*' * op.unpack}{self.operand(op.callee)}({arguments})", {}
            case If():
                head = f"if {self.operand(op.condition)}"
                inner = {"then": op.then, "else": op.orelse}
            case Loop():
                source = "" if op.source is None else f" over {self.operand(op.source)}"
                guard = "" if op.guard is None else f" while #{op.guard}"
                head, inner = f"loop{source} from ({self.operands(op.inits)}){guard}", {}
                inner["body"] = op.body
            case _:
                head = "try"
                inner = {"body": op.body, "except": op.handler, "else": op.orelse}
                inner["finally"] = op.final
        results = self.define(op.results)
        place = op.at.location
        where = f"{os.path.basename(place.filename)!r}:{place.lineno}:{place.column}"
        yield f"{indent}{results}{' = ' if results else ''}{head}  # {where}"
        for label, region in inner.items():
            if region is not None:
                yield from self.region(label, region, indent + "  ")
