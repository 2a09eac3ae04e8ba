"""Takes scalar IR, and moves out of the user's loops the arithmetic that is the same in each pass.

This happens before differentiating, so the slope of such a step is taken once too.
"""

from __future__ import annotations

from dataclasses import replace

from adcompiler.ir.nodes import Call, Effect, Function, Loop, Op, Region, map_regions
from adcompiler.ir.types import Scalar
from adcompiler.loops.polynomials import is_word
from adcompiler.ops.record import operation_of


def with_invariants_hoisted(function: Function) -> Function:
    def visit(region: Region) -> Region:
        ops: list[Op] = []
        for op in (map_regions(op, visit) for op in region.ops):
            if isinstance(op, Loop) and not op.unordered:
                inside, kept = set(op.body.params), list[Op]()
                for inner in op.body.ops:
                    is_moved = _is_harmless(inner) and inside.isdisjoint(inner.args)  # type: ignore[union-attr]
                    (ops if is_moved else kept).append(inner)
                    inside.update(() if is_moved else inner.results)
                op = replace(op, body=replace(op.body, ops=kept))
            ops.append(op)
        return Region(region.params, ops, region.yields)

    return replace(function, body=visit(function.body))


def _is_harmless(op: Op) -> bool:
    """Whether it may run though its loop does not. Indices stay, or they would have to be saved."""
    if not isinstance(op, Call) or op.effect is not Effect.NONE or op.kwargs:
        return False
    record = operation_of(op.function).pointwise
    is_compiled = record and (record.instruction or record.expansion or record.c or record.ufunc)
    are_numbers = all(isinstance(x.type, Scalar) for x in (*op.args, *op.results))
    return bool(is_compiled) and are_numbers and not all(map(is_word, (*op.args, *op.results)))
