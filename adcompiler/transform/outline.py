"""Sets apart the outermost loops that a back end accepts, and calls them as kernels instead."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from adcompiler.analysis import effects
from adcompiler.analysis.effects import KernelCall
from adcompiler.analysis.facts import Facts
from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Op,
    Region,
    calls,
    free_values,
    map_regions,
    values_in,
)


def outline_loops(
    function: Function, facts: Facts, accepts: Callable[[Function], bool]
) -> Function:
    """`accepts` is given each loop as a function, whose name its kernel is to have."""
    shapes = {op.result: op for op in calls(function.body.ops) if _is_whole_shape(op)}
    count, ordered = 0, any(_depends_on_order(op, facts) for op in calls(function.body.ops))

    def visit(region: Region) -> Region:
        return Region(region.params, list(map(outlined, region.ops)), region.yields)

    def outlined(op: Op) -> Op:
        nonlocal count
        if not isinstance(op, Loop) or (ordered and any(map(_inherits_order, calls([op])))):
            return map_regions(op, visit)
        # A kernel takes no tuples, so it asks for a shape again.
        ops: list[Op] = [*(shapes[v] for v in free_values([op]) if v in shapes), op]
        params, name = free_values(ops), f"kernel_{count + 1}"
        if not accepts(Function(name, Region(params, ops, [*op.results]), op.at)):
            return map_regions(op, visit)
        count += 1
        changed = {facts.storage[v] for call in calls(ops) for v in effects.written(call)}
        writes = tuple(i for i, param in enumerate(params) if facts.storage.get(param) in changed)
        return Call(op.results, Const(KernelCall(name, writes)), (*params,), {}, op.at, unpack=True)

    return replace(function, body=visit(function.body))


def _is_whole_shape(op: Call) -> bool:
    return bool(op.results) and op.result.type is None and effects.is_shape_query(op)


def _depends_on_order(op: Call, facts: Facts) -> bool:
    """Whether a write shows through a reshape only if the array lies in memory row by row."""
    source = effects.viewed(op) if op.function in effects.RESHAPES else None
    return bool(source and source.type and source.type.ndim > 1 and facts.is_written(source))


def _inherits_order(op: Call) -> bool:
    """Whether NumPy may lay a new array out like an operand. A kernel always goes row by row."""
    ranks = [[v.type.ndim for v in values if v.type] for values in (op.results, values_in(op.args))]
    return effects.viewed(op) is None and all(max(found, default=0) > 1 for found in ranks)
