"""Has a nest of independent passes copy all that it will overwrite, in place of logging each write.

Its pullback then begins by copying that back, and neither needs the tape in its passes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from adcompiler.ir.nodes import (
    Call,
    Function,
    Loop,
    Op,
    Operand,
    Origin,
    Region,
    Value,
    calls,
    map_regions,
)
from adcompiler.loops import instructions as ir
from adcompiler.loops.footprints import ONE, ZERO, Unknown, Words
from adcompiler.loops.instructions import Instructions, bounds, dtype_of

Saved = list[Operand]  # the copy, the first element overwritten, and each axis's length and stride


def with_logs_as_copies(forward: Function, pullback: Function) -> tuple[Function, Function]:
    saved: dict[int, tuple[Origin, list[Saved]]] = {}

    def saving(loop: Loop) -> list[Op] | None:
        out, logs = Words(loop), list(_logs(loop, ()))
        if not logs or len(logs) != sum(isinstance(op.function, ir.Log) for op in calls([loop])):
            return None
        out.at = logs[0][0].at  # the copies are not the loop, so they have a step of their own
        try:
            own = [_saved(out, *log) for log in logs]
        except Unknown:
            return None
        saved[loop.at.step] = out.at, own
        out.add(_without(ir.Log, loop))
        out.emit(ir.Push(), *(x for parts in own for x in parts if isinstance(x, Value)))
        return out.region.ops

    def restoring(loop: Loop) -> list[Op] | None:
        if loop.at.step not in saved:
            return None
        at, own = saved[loop.at.step]
        out = Instructions(at)
        own = [[Value(x.type) if isinstance(x, Value) else x for x in parts] for parts in own]
        out.emit(ir.Pop(), into=[x for parts in own for x in parts if isinstance(x, Value)])
        for parts in own:
            _copy(out, parts, is_back=True)
        return [*out.region.ops, _without(ir.Undo, loop)]

    return _each_nest(forward, saving), _each_nest(pullback, restoring)


def _each_nest(function: Function, change: Callable[[Loop], list[Op] | None]) -> Function:
    """Replace loops of independent passes, the outer ones first."""

    def visit(region: Region) -> Region:
        ops: list[Op] = []
        for op in region.ops:
            changed = change(op) if isinstance(op, Loop) and op.unordered else None
            ops += changed or [map_regions(op, visit)]
        return Region(region.params, ops, region.yields)

    return replace(function, body=visit(function.body))


def _logs(op: Op, nest: tuple[Loop, ...]) -> Iterator[tuple[Call, tuple[Loop, ...]]]:
    if isinstance(op, Loop) and op.unordered:
        for inner in op.body.ops:
            yield from _logs(inner, (*nest, op))
    elif isinstance(op, Call) and isinstance(op.function, ir.Log):
        yield op, nest


def _without(kind: type, op: Op) -> Op:
    def visit(region: Region) -> Region:
        kept = (x for x in region.ops if not isinstance(ir.instruction_of(x), kind))
        return Region(region.params, [_without(kind, x) for x in kept], region.yields)

    return map_regions(op, visit)


def _saved(out: Words, log: Call, nest: Sequence[Loop]) -> Saved:
    """Such a nest writes at offsets that are evenly spaced, so a step on each axis gives them."""

    def at(operand: Operand, turns: Mapping[Operand, Operand]) -> Operand:
        op = out.made.get(operand)
        if op is None or getattr(op.function, "name", None) not in ("add", "sub", "mul"):
            return turns.get(operand) or out.outside(operand)
        return out(op.function.name, *(at(arg, turns) for arg in op.args))

    pointer, index = out.outside(log.args[0]), log.args[1]
    origin: dict[Operand, Operand] = {loop.body.params[0]: ZERO for loop in nest}
    first, size, axes = at(index, origin), ONE, list[Operand]()
    for loop, own in zip(nest, origin, strict=True):
        axes += out.outside(bounds(loop)[1]), out("sub", at(index, origin | {own: ONE}), first)
        size = out("mul", size, axes[-2])
    out.emit(ir.Allocate(lasts=True), size, into=[old := ir.new_pointer(dtype_of(pointer), "old")])
    _copy(out, parts := [old, out.value(ir.Offset(), pointer.type, pointer, first), *axes])
    return parts


def _copy(out: Instructions, parts: Saved, is_back: bool = False) -> None:
    old, start, *axes = parts

    def level(rest: Sequence[Operand], place: Any, offset: Any) -> None:
        def deeper(k: Value) -> None:
            row, step = out.words("mul", place, rest[0]), out.words("mul", k, rest[1])
            level(rest[2:], out.words("add", row, k), out.words("add", offset, step))

        if rest:
            out.each(rest[0], deeper)
        elif is_back:
            out.emit(ir.Store(), start, offset, out.load(old, place))
        else:
            out.emit(ir.Store(), old, place, out.load(start, offset))

    level(axes, 0, 0)
