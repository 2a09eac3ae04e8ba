"""Appends operations to the region being built."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from adcompiler.ir.nodes import Call, Const, Effect, Op, Operand, Origin, Pack, Region, Value
from adcompiler.ir.types import Type


def as_operand(item: Any) -> Operand:
    return item if isinstance(item, (Value, Const, Pack)) else Const(item)


class Builder:
    """`region` is where operations go, and `at` is the origin that they get."""

    def __init__(self, at: Origin) -> None:
        self.region = Region()
        self.at = at

    def add(self, op: Op) -> None:
        self.region.ops.append(op)

    def call(
        self,
        callee: Any,
        *args: Any,
        kind: Type | None = None,
        effect: Effect = Effect.NONE,
        name: str | None = None,
        kwargs: dict[str, Operand] | None = None,
    ) -> Value:
        """Emit a call with one result of type `kind`. Plain objects become constants."""
        result = Value(kind, name)
        operands = tuple(map(as_operand, args))
        self.add(Call([result], as_operand(callee), operands, kwargs or {}, self.at, effect))
        return result

    def do(self, callee: Any, *args: Any, effect: Effect = Effect.WRITES) -> None:
        """Emit a call for its effect."""
        self.add(Call([], as_operand(callee), tuple(map(as_operand, args)), {}, self.at, effect))

    def unpack(
        self, results: list[Value], callee: Any, *args: Any, effect: Effect = Effect.WRITES
    ) -> None:
        """Emit a call that returns a sequence of `results`."""
        operands = tuple(map(as_operand, args))
        self.add(Call(results, as_operand(callee), operands, {}, self.at, effect, unpack=True))

    @contextlib.contextmanager
    def inside(self, region: Region | None = None) -> Iterator[Region]:
        """Emit into `region`, or into a new one."""
        outer, at = self.region, self.at
        self.region = Region() if region is None else region
        try:
            yield self.region
        finally:
            self.region, self.at = outer, at
