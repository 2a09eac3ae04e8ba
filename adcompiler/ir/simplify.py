"""Tidying passes that change no result, on typed and untyped IR alike."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from adcompiler.ir.nodes import (
    Call,
    Const,
    Effect,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Region,
    Try,
    Value,
    map_operand,
    map_operands,
    map_regions,
    operand_key,
    operands,
    regions,
    values_in,
)
from adcompiler.ir.types import BOOL
from adcompiler.runtime.support import same_value


def simplify(function: Function) -> Function:
    return remove_dead_code(forward_copies(function))


def forward_copies(function: Function) -> Function:
    """Replace each result of a branch or loop that can only be one thing by that thing."""
    mapping: dict[Value, Operand] = {}

    def resolved(value: Value) -> Operand:
        return map_operand(mapping[value], resolved) if value in mapping else value

    def same(a: Operand, b: Operand) -> bool:
        return operand_key(map_operand(a, resolved)) == operand_key(map_operand(b, resolved))

    def visit(region: Region) -> Region:
        ops: list[Op] = []
        for op in region.ops:
            op = map_operands(op, resolved)
            if isinstance(op, If) and isinstance(op.condition, Const):
                taken = visit(op.then if op.condition.value else op.orelse)
                ops += taken.ops
                mapping.update(zip(op.results, taken.yields, strict=True))
                continue
            if isinstance(op, Call) and op.function is same_value and len(op.args) == 1:
                mapping[op.result] = source = op.args[0]
                if isinstance(source, Value):
                    source.name = source.name or op.result.name
                continue
            ops.append(op := map_regions(op, visit))
            if isinstance(op, If):
                is_bool = op.condition.type == BOOL or all(r.type is None for r in op.results)
                for result, a, b in zip(op.results, op.then.yields, op.orelse.yields, strict=True):
                    if same(a, b):
                        mapping[result] = a
                    elif same(a, Const(True)) and same(b, Const(False)) and is_bool:
                        mapping[result] = op.condition
            elif isinstance(op, Loop):
                flows = zip(op.results, op.carried, op.inits, op.body.yields, strict=True)
                for result, param, init, following in flows:
                    if same(following, param) or same(following, init):
                        mapping[result] = mapping[param] = init
        return Region(region.params, ops, [map_operand(item, resolved) for item in region.yields])

    # A loop's parameter is found to be constant only after its uses were visited.
    body, known = function.body, -1
    while known != len(mapping):
        known, body = len(mapping), visit(body)
    return replace(function, body=body)


def remove_dead_code(function: Function) -> Function:
    """Drop operations that have no effect and whose results nothing reads."""
    needs: dict[object, list[object]] = {}
    live: set[object] = set()
    pending: list[object] = list(values_in(function.body.yields))

    def need(user: object, items: Iterable[Operand], *others: object) -> None:
        needs.setdefault(user, []).extend((*values_in(items), *others))

    def link(region: Region, parent: Op | None) -> None:
        for op in region.ops:
            need(op, [] if isinstance(op, Loop) else operands(op), parent)
            for result in op.results:
                need(result, [], op)
            if isinstance(op, Try) or (isinstance(op, Call) and op.effect is not Effect.NONE):
                pending.append(op)
            elif isinstance(op, If):
                for result, *sources in zip(
                    op.results, op.then.yields, op.orelse.yields, strict=True
                ):
                    need(result, sources)
            elif isinstance(op, Loop):
                flows = zip(op.results, op.carried, op.inits, op.body.yields, strict=True)
                for result, param, *sources in flows:
                    need(result, [param])
                    need(param, sources, op)
                need(op, [] if op.source is None else [op.source])
                need(op, [] if op.guard is None else [op.carried[op.guard]])
                if isinstance(op.source, Value):
                    pending.append(op)  # an iterator may have effects
            for inner in regions(op):
                link(inner, op)

    def sweep(region: Region) -> Region:
        ops = [_narrowed(map_regions(op, sweep), live) for op in region.ops if op in live]
        return Region(region.params, ops, region.yields)

    link(function.body, None)
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs.get(item, ())
    return replace(function, body=sweep(function.body))


def _narrowed(op: Op, live: set[object]) -> Op:
    """An operation without the results that it passes on for nothing."""

    def narrow(region: Region, params: list[Value]) -> Region:
        return Region(params, region.ops, [region.yields[i] for i in kept])

    if isinstance(op, If):
        kept = [i for i, result in enumerate(op.results) if result in live]
        results = [op.results[i] for i in kept]
        return If(results, op.condition, narrow(op.then, []), narrow(op.orelse, []), op.at)
    if isinstance(op, Loop):
        kept = [i for i, param in enumerate(op.carried) if param in live]
        params = op.body.params[: op.source is not None] + [op.carried[i] for i in kept]
        results, inits = [op.results[i] for i in kept], [op.inits[i] for i in kept]
        guard = None if op.guard is None else kept.index(op.guard)
        return replace(op, results=results, inits=inits, body=narrow(op.body, params), guard=guard)
    if isinstance(op, Call) and op.results and not op.unpack and op.result.type is None:
        return op if op.result in live else replace(op, results=[])
    return op
