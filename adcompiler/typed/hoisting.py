"""Takes typed IR, and moves out of loops the views whose pullback costs their whole source.

Then `sliding_window_view(y, 3)[i]` in a loop costs three elements a pass, as `y[i : i + 3]` does.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from adcompiler.ir.nodes import Call, Function, Loop, Op, Region, map_regions, operands, values_in
from adcompiler.ops import effects
from adcompiler.runtime.registry import View, find_rule
from adcompiler.typed.facts import Facts


def with_views_hoisted(function: Function, facts: Facts) -> Function:
    """If one raises before a loop that would not have run, the call is only abandoned."""

    def is_dear(op: Op) -> bool:
        if not isinstance(op, Call) or not isinstance(find_rule(op.function), View):
            return False
        is_written = any(map(facts.is_written, (*op.results, *values_in(op.args))))
        return facts.is_active(*op.results) and not (is_written or effects.viewed(op))

    return hoisted(function, lambda op, _: is_dear(op))


def hoisted(function: Function, moves: Callable[[Op, Loop], bool]) -> Function:
    """With the operations that it `moves` before their loop, if they take nothing from that."""

    def visit(region: Region) -> Region:
        ops: list[Op] = []
        for op in (map_regions(op, visit) for op in region.ops):
            if isinstance(op, Loop):
                inside, kept = set(op.body.params), list[Op]()
                for inner in op.body.ops:
                    is_moved = moves(inner, op) and inside.isdisjoint(values_in(operands(inner)))
                    (ops if is_moved else kept).append(inner)
                    inside.update(() if is_moved else inner.results)
                op = replace(op, body=replace(op.body, ops=kept))
            ops.append(op)
        return Region(region.params, ops, region.yields)

    return replace(function, body=visit(function.body))
