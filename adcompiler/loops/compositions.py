"""Takes typed IR in which a call stands beside its composition, and keeps one of the two."""

from __future__ import annotations

from dataclasses import replace

from adcompiler.ir.nodes import (
    Effect,
    Function,
    Op,
    Region,
    calls,
    map_regions,
)
from adcompiler.ir.simplify import simplify
from adcompiler.ops import effects
from adcompiler.runtime.registry import Elementwise, find_rule
from adcompiler.runtime.support import same_value


def without_compositions(function: Function) -> Function:
    """A function that has a lowering is differentiated through that.

    The rare forms of an elementwise function, such as `math.log(x, base)`, are computed by their
    composition.
    """
    every = list(calls(function.body.ops))
    pairs = [op for op in every if op.function is same_value]
    plain = {op.args[0] for op in pairs}
    rare = {
        op.result: op
        for op in every
        if op.results and op.result in plain and isinstance(find_rule(op.function), Elementwise)
    }
    changed: dict[Op, Op] = {op: replace(op, effect=Effect.NONE) for op in rare.values()}
    for op in every:
        if op in pairs:
            changed[op] = replace(op, args=op.args[1:] if op.args[0] in rare else op.args[:1])
        elif effects.is_check(op) and op.args[0] in rare:
            changed[op] = replace(op, effect=Effect.NONE)

    def visit(region: Region) -> Region:
        ops = [changed.get(op) or map_regions(op, visit) for op in region.ops]
        return Region(region.params, ops, region.yields)

    return simplify(replace(function, body=visit(function.body))) if pairs else function
