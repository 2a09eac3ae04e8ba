"""Takes typed IR in which a call stands beside its composition, and keeps one of the two."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import (
    Const,
    Effect,
    Function,
    Op,
    Region,
    Value,
    calls,
    definitions,
    map_regions,
    substitute,
)
from adcompiler.ir.simplify import simplify
from adcompiler.ir.types import Array
from adcompiler.ops import effects
from adcompiler.runtime.registry import Elementwise, find_rule
from adcompiler.runtime.support import same_value


def without_compositions(
    function: Function, kept: Collection[Value] = (), composed: Collection[Op] = ()
) -> Function:
    """A function that has a lowering is differentiated through that. The `kept` results stay.

    The rare forms of an elementwise function, such as `math.log(x, base)`, are computed by their
    composition, and so are the `composed` calls.
    """
    every = list(calls(function.body.ops))
    pairs: Any = {op for op in every if op.function is same_value and op.result not in kept}
    if not pairs:
        return function
    plain = {op.args[0] for op in pairs}
    rare = {
        op.result: op
        for op in every
        if len(op.results) == 1 and op.result in plain
        if op in composed or isinstance(find_rule(op.function), Elementwise)
    }
    changed: dict[Op, Op | None] = {op: replace(op, effect=Effect.NONE) for op in rare.values()}
    # What is known of memory is known of the pair's result, so that is the value that stays.
    renamed = {op.args[0]: op.result for op in pairs if op.args[0] not in rare}
    for op in every:
        if op in pairs:
            callee = Const(np.array if isinstance(op.result.type, Array) else same_value)
            changed[op] = (
                replace(op, callee=callee, args=op.args[1:]) if op.args[0] in rare else None
            )
        elif not renamed.keys().isdisjoint(op.results):
            changed[op] = replace(op, results=[renamed.get(value, value) for value in op.results])

    def without(dropped: Collection[Op]) -> Function:
        def visit(region: Region) -> Region:
            ops = (
                changed[op] if op in changed else map_regions(op, visit)
                for op in region.ops
                if op not in dropped
            )
            return Region(region.params, [op for op in ops if op], region.yields)

        return simplify(replace(function, body=substitute(visit(function.body), renamed)))

    # The checks of a composition must not keep it alive.
    checks: Any = {op for op in every if effects.is_check(op)}
    live = {*function.body.params, *definitions(without(checks).body.ops)}
    return without({op for op in checks if renamed.get(op.args[0], op.args[0]) not in live})
