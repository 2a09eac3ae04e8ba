"""Types the loop form of a call: Python code that a kernel compiles in its place."""

from __future__ import annotations

from adcompiler.ir.nodes import Call, Const, Declined, Function, Region, definitions, values_in
from adcompiler.ir.simplify import simplify
from adcompiler.loops.compositions import without_compositions
from adcompiler.ops.record import operation_of
from adcompiler.runtime.edges import EDGES
from adcompiler.runtime.naming import dotted_name
from adcompiler.typed.facts import Facts, analyse
from adcompiler.typed.first_writes import mark_first_writes
from adcompiler.typed.specialise.calls import Specialiser
from adcompiler.typed.specialise.outside import World
from adcompiler.typed.specialise.state import Mode


def form_of(op: Call, facts: Facts) -> Region:
    """Operations on the call's own operands, that yield its results. `facts` is extended."""
    at = op.at if op.function in EDGES else op.at._replace(is_edgeless=True)
    s = Specialiser(at, World(lambda _: False), Mode.COMPOSITION)
    s.region.params = params = [*dict.fromkeys(values_in((*op.args, *op.kwargs.values())))]
    named = {name: s.abstract(arg) for name, arg in op.kwargs.items()}
    result = s.inline(Const(operation_of(op.function).form), [*map(s.abstract, op.args)], named)
    s.region.yields = [*(s.elements(result) or ())] if op.unpack else [result]
    ranks = [getattr(getattr(item, "type", None), "ndim", None) for item in s.region.yields]
    if ranks != [value.type.ndim for value in op.results if value.type]:
        raise Declined(f"this form of {dotted_name(op.function)} is not compiled")
    function = without_compositions(simplify(Function("form", s.region, op.at)))
    own = analyse(function, filter(facts.is_active, params))
    outer = {own.storage[param]: facts.storage[param] for param in params if param in own.storage}
    for value in definitions(function.body.ops):
        if value in own.storage:
            facts.storage[value] = outer.get(own.storage[value], own.storage[value])
    facts.active |= own.active
    return mark_first_writes(function, own).body
