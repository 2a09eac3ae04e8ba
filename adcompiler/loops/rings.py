"""Has the arrays that a loop makes anew in each pass take turns with a few shadows.

In `u = u + dt * f(u)`, the cotangent of each `u` is needed only while the passes that see that `u`
are pulled back. So a ring of shadows serves them all, and the pullback clears each after its turn.
"""

from __future__ import annotations

import collections
from dataclasses import replace

from adcompiler.ir.nodes import (
    Call,
    Function,
    Loop,
    Op,
    Region,
    Value,
    calls,
    map_regions,
    uses,
    walk,
)
from adcompiler.loops import instructions as ir
from adcompiler.loops.footprints import ZERO, Unknown, Words
from adcompiler.loops.instructions import WORD, Instructions, dtype_of
from adcompiler.ops.tensors import number

_SHADOW = ir.Allocate(lasts=True, zeroed=True)


def with_rings(forward: Function, pullback: Function) -> tuple[Function, Function]:
    counts = collections.Counter(op.at.step for op in walk(pullback.body.ops) if type(op) is Loop)
    pushed: dict[int, list[Call]] = {}

    def turning(region: Region) -> Region:
        ops: list[Op] = []
        for op in region.ops:
            op = map_regions(op, turning)
            if isinstance(op, Loop) and not op.unordered and counts[op.at.step] == 1:
                before, op, pushed[op.at.step] = _with_turns(op)
                ops += before
            ops.append(op)
        return Region(region.params, ops, region.yields)

    def clearing(region: Region) -> Region:
        ops = [map_regions(op, clearing) for op in region.ops]
        for op in ops:
            if isinstance(op, Loop):
                for push in reversed(pushed.get(op.at.step, ())):
                    op.body.ops += _cleared(push)
        return Region(region.params, ops, region.yields)

    forward = replace(forward, body=turning(forward.body))
    return forward, replace(pullback, body=clearing(pullback.body))


def _with_turns(loop: Loop) -> tuple[list[Op], Loop, list[Call]]:
    """What comes before the loop, the loop, and the pushes with which its body now begins."""
    before, first, pushes = Words(loop), Instructions(loop.at), list[Call]()
    loop = replace(loop, body=replace(loop.body, ops=[*loop.body.ops]))
    for op in [op for op in loop.body.ops if isinstance(op, Call) and op.function == _SHADOW]:
        try:
            turns, length = _lifetime(loop, op.result), before.outside(op.args[0])
        except Unknown:
            continue
        # Each starts on a cache line, or at least on half of one.
        spacing = before("mul", before("floordiv", before("add", length, 7), 8), 8)
        ring = before.value(_SHADOW, op.result.type, before("mul", spacing, turns))
        turn, first.at = Value(WORD, "turn"), op.at
        first.emit(ir.Offset(), ring, first.words("mul", turn, spacing), into=op.results)
        first.emit(ir.Push(), op.result, length)
        pushes += calls(first.region.ops[-1:])
        following = first.words("mod", first.words("add", turn, 1), turns)
        ops = [other for other in loop.body.ops if other is not op]
        body = Region([*loop.body.params, turn], ops, [*loop.body.yields, following])
        results = [*loop.results, Value(WORD)]
        loop = replace(loop, results=results, inits=[*loop.inits, ZERO], body=body)
    loop.body.ops[:0] = first.region.ops
    return before.region.ops, loop, pushes


def _lifetime(loop: Loop, shadow: Value, seen: tuple[Value, ...] = ()) -> int:
    """How many passes in a row may hold a shadow, if they do nothing but save it and hand it on."""
    saves = (op for op in calls(loop.body.ops) if isinstance(op.function, ir.Push))
    if shadow in seen or [*uses(loop.body.ops)].count(shadow) != [*uses(saves)].count(shadow):
        raise Unknown
    heirs = (v for v, item in zip(loop.carried, loop.body.yields, strict=True) if item is shadow)
    return 1 + max((_lifetime(loop, heir, (*seen, shadow)) for heir in heirs), default=0)


def _cleared(push: Call) -> list[Op]:
    out = Instructions(push.at)
    out.emit(ir.Pop(), into=[shadow := Value(push.args[0].type), length := Value(WORD)])
    out.each(length, lambda k: out.emit(ir.Store(), shadow, k, number(dtype_of(shadow), 0)))
    return out.region.ops
