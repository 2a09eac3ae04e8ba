"""Has the loops that may run for long look out for signals, so that Ctrl-C stops them."""

from __future__ import annotations

from dataclasses import replace

from adcompiler.ir.nodes import Call, Function, Loop, Region, map_regions, walk
from adcompiler.loops import instructions as ir
from adcompiler.loops.instructions import Instructions, bounds, instruction_of


def with_polls(forward: Function, pullback: Function) -> tuple[Function, Function]:
    """A loop's pullback polls if the loop does. The other loops only count their passes."""
    loops = (op for op in walk(forward.body.ops) if isinstance(op, Loop))
    polled = {loop.at.step for loop in loops if not _is_brief(loop)}

    def visit(region: Region) -> Region:
        out = Instructions(forward.at)
        for op in region.ops:
            op, out.at = map_regions(op, visit), op.at
            if isinstance(op, Loop) and op.at.step in polled and not op.unordered:
                with out.inside() as first:
                    out.emit(ir.Poll())
                op.body.ops[:0] = first.ops
            elif isinstance(op, Loop) and not _has_loops(op):
                span = out.words("sub", *bounds(op)[:2])
                out.emit(ir.Work(), out.value(ir.Arithmetic("abs"), ir.WORD, span))
            out.add(op)
        return Region(region.params, out.region.ops, region.yields)

    if not polled:
        return forward, pullback
    return replace(forward, body=visit(forward.body)), replace(pullback, body=visit(pullback.body))


def _has_loops(loop: Loop) -> bool:
    return any(isinstance(op, Loop) for op in walk(loop.body.ops))


def _is_brief(loop: Loop) -> bool:
    """Whether a loop is a single pass over an array, as a check of its index shows."""
    if loop.unordered or _has_loops(loop) or loop.source is None:
        return loop.unordered
    return any(
        getattr(instruction_of(op), "name", None) == "within" and op.args[0] is loop.body.params[0]
        for op in loop.body.ops
        if isinstance(op, Call)
    )
