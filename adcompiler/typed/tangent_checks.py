"""Adds to typed IR the checks under which its tangents and second derivatives hold.

Where one fails, the call is abandoned before it has any effect, and takes the general path.
"""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from adcompiler.ir.builder import Builder
from adcompiler.ir.nodes import (
    Call,
    Const,
    Effect,
    Function,
    Op,
    Region,
    Value,
    calls,
    map_regions,
    operand_key,
)
from adcompiler.ir.types import BOOL, Array
from adcompiler.runtime.registry import REGISTRY
from adcompiler.runtime.speculation import require
from adcompiler.runtime.support import same_value
from adcompiler.tape.squares import CONVERSIONS, POWERS, PRODUCTS, QUOTIENTS
from adcompiler.typed.facts import Facts


def off_zero(function: Function, facts: Facts, order: int) -> Function | None:
    """The function for derivatives of that order in forward mode; None if it needs no check."""
    ops = [op for op in calls(function.body.ops) if facts.is_active(*op.results)]
    checked = {op for op in ops if getattr(REGISTRY.tangents.get(op.function), "off_zero", False)}
    checked |= _squared_roots(ops) if order > 1 else set()

    def visit(region: Region) -> Region:
        rewritten: list[Op] = []
        for op in region.ops:
            rewritten += [
                map_regions(op, visit),
                *(_check(op.results[0], op) if op in checked else ()),
            ]
        return Region(region.params, rewritten, region.yields)

    return replace(function, body=visit(function.body)) if checked else None


def _squared_roots(ops: list[Call]) -> set[Call]:
    """The calls of `abs`, `norm` and their like whose results are squared."""
    origins = {op: (op.function, *map(operand_key, op.args)) for op in ops}
    roots: dict[object, set[object]] = {}
    squared: set[object] = set()
    for op in ops:
        function, found = op.function, [roots.get(arg, set()) for arg in op.args]
        if function in REGISTRY.squares:
            roots[op.result] = {origins[op]}
        elif function in POWERS and all(getattr(n, "value", 2) == 2 for n in op.args[1:]):
            squared |= found[0]
        elif function in (*PRODUCTS, *QUOTIENTS, *CONVERSIONS, same_value):
            squared |= found[0] & found[1] if function in PRODUCTS else set()
            roots[op.result] = set().union(*found)
    return {op for op in ops if origins[op] in squared}


def _check(y: Value, op: Op) -> list[Op]:
    out = Builder(op.at)
    if isinstance(y.type, Array):
        each = out.call(operator.ne, y, Const(0), kind=Array(BOOL.dtype, y.type.ndim))
        holds = out.call(np.all, each, kind=BOOL)
    else:
        holds = out.call(operator.ne, y, Const(0), kind=BOOL)
    out.do(require, holds, effect=Effect.RAISES)
    return out.region.ops
