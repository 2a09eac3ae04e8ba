"""The reverse transform: typed IR with Buffers in, a forward and a pullback function out."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from adcompiler.ir.nodes import (
    Call,
    Const,
    Effect,
    Function,
    Loop,
    Operand,
    Pack,
    Region,
    Value,
    calls,
    map_regions,
    regions,
    values_in,
    walk,
)
from adcompiler.ir.simplify import remove_dead_code, simplify
from adcompiler.ir.types import Type
from adcompiler.ops import access
from adcompiler.runtime import intrinsics
from adcompiler.runtime.support import same_value
from adcompiler.typed.facts import Facts, Storage
from adcompiler.typed.placement import uses_device
from adcompiler.typed.reverse.cotangents import Cotangents
from adcompiler.typed.reverse.logs import fuse_unwrites, without_needless_logs
from adcompiler.typed.reverse.saving import Plan, add_saves, hoist_shapes, reuse_results
from adcompiler.typed.reverse.sweep import Reverser
from adcompiler.typed.reverse.timeline import TOP, Layout


@dataclass
class Paired:
    """The pullback takes `saved`, among them any `tape`, and then the outputs' cotangents.

    It makes the cotangents of the `unshadowed` Buffers itself, and gives those of values whose
    types are `cotangents`. `primals` has the value that each cotangent is named after.
    """

    forward: Function
    pullback: Function
    saved: list[Value]
    tape: Value | None
    unshadowed: set[Value]
    cotangents: list[Type | None]
    primals: dict[Value, Value] = field(default_factory=dict)


def reverse(
    function: Function,
    facts: Facts,
    seeded: list[int],
    wanted: list[Value],
    *,
    careful: bool,
    budget: int,
    preserved: tuple[Value, ...] = (),
    is_scalar: bool = False,
) -> Paired:
    """Differentiate the outputs at the positions `seeded` in the parameters `wanted`.

    The forward function yields the outputs and then the saved values, and the pullback takes the
    saved values and then the cotangents. With `careful`, zero cancels infinity in each product.
    The pullback restores the Buffers `preserved`, as it does those that it reads itself.
    """
    out = Cotangents(function, facts, careful, unshadowed(function), is_scalar)
    out.on_device = uses_device(function)
    reverser = Reverser(out, function.body)
    forward, numbered = reverser.forward(function.body)
    reverser.find_parts(numbered)
    outputs = [numbered.yields[position] for position in seeded]
    names = ["d_result"] if len(outputs) == 1 else [f"d_result_{i}" for i in seeded]
    seeds = [Value(out.type_for(o.type), name) for o, name in zip(outputs, names, strict=True)]
    with out.inside(Region(seeds)) as pullback:
        out.at = numbered.ops[-1].at if numbered.ops else function.at
        for output, seed in zip(outputs, seeds, strict=True):
            out.send(output, seed)
        reverser.backward(numbered.ops)
        pullback.yields = [out.pop_or_zero(param) for param in wanted]
    for param, d in zip(wanted, pullback.yields, strict=True):
        if isinstance(d, Value) and d not in seeds:
            out.named_after(d, param)

    layout, tape = Layout(forward, reverser.originals, facts), Value(name="tape")

    def planned(logged: set[tuple[Storage, int]]) -> Region:
        kept = without_needless_logs(pullback, facts, logged)
        return simplify(replace(function, body=kept)).body

    # Undoing a write can bring back a loop, whose bounds may be read from memory in turn.
    logged = {
        (facts.storage[buffer], step)
        for buffer in preserved
        for step in layout.writes.get(facts.storage[buffer], ())
    }
    pullback = reuse_results(pullback, layout) if is_scalar else pullback
    pullback = hoist_shapes(remove_dead_code(replace(function, body=pullback)).body, layout)
    while not (plan := Plan(planned(logged), layout, budget, tape)).logged() <= logged:
        logged |= plan.logged()
    add_saves(plan, tape)

    saved = plan.saved.get(TOP, [])
    taped = any(key != TOP for key in plan.saved)
    forward = without_needless_logs(forward, facts, logged)
    first = [Call([tape], Const(intrinsics.new_list), (), {}, function.at, Effect.NONE)] * taped
    saved = saved + [tape] * taped
    forward = Region(forward.params, [*first, *forward.ops], [*forward.yields, *saved])
    pullback = replace(plan.pullback, params=[*saved, *seeds])
    return Paired(
        simplify(Function(f"{function.name}_forward", forward, function.at)),
        Function(f"{function.name}_pullback", pullback, function.at),
        saved,
        tape if taped else None,
        out.unshadowed,
        [param.type for param in wanted],
        out.primals,
    )


def unshadowed(function: Function) -> set[Value]:
    """The Buffers that scalar code allocates and never hands on."""
    passed: list[Operand] = list(function.body.yields)
    for op in walk(function.body.ops):
        passed += [item for region in regions(op) for item in region.yields]
        passed += op.inits if isinstance(op, Loop) else ()
    allocated = {op.result for op in calls(function.body.ops) if op.function is access.allocate}
    return allocated - set(values_in(passed))


def _without_modes(region: Region) -> Region:
    """A pullback ignores all floating-point errors as it is."""
    ops = (replace(op, at=op.at._replace(ignored=())) if op.at.ignored else op for op in region.ops)
    return Region(region.params, [map_regions(op, _without_modes) for op in ops], region.yields)


def as_python(paired: Paired) -> list[Function]:
    """The pair as people call it: `result, saved = forward(...)`, and `pullback(saved, d)`."""
    forward, pullback, count = paired.forward, paired.pullback, len(paired.saved)
    outputs = forward.body.yields[: len(forward.body.yields) - count]
    kept = Pack(tuple, (*forward.body.yields[len(outputs) :],))
    result = outputs[0] if len(outputs) == 1 else Pack(tuple, (*outputs,))
    for value, source in zip(paired.saved, kept.items, strict=True):
        if isinstance(source, Value):
            value.name = source.name = source.name or value.name
    whole = Value(name="saved")
    at = pullback.at
    first = [Call(paired.saved, Const(same_value), (whole,), {}, at, unpack=True)] * bool(count)
    body = _without_modes(fuse_unwrites(pullback.body))
    body = Region([whole, *body.params[count:]], [*first, *body.ops], body.yields)
    return [
        replace(forward, body=replace(forward.body, yields=[result, kept])),
        replace(pullback, body=body),
    ]
