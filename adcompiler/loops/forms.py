"""Types the forms of a call: Python code that a kernel compiles in its place."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    Function,
    Op,
    Region,
    definitions,
    map_regions,
    values_in,
)
from adcompiler.ir.simplify import simplify
from adcompiler.loops.compositions import without_compositions
from adcompiler.ops.record import operation_of
from adcompiler.runtime.edges import EDGES
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.support import same_value
from adcompiler.typed.facts import Facts, analyse
from adcompiler.typed.first_writes import mark_first_writes
from adcompiler.typed.specialise.calls import Specialiser
from adcompiler.typed.specialise.outside import World
from adcompiler.typed.specialise.state import Mode


def _typed(op: Call, form: Any, *first: Const) -> Function:
    at = op.at if op.function in EDGES else op.at._replace(is_edgeless=True)
    s = Specialiser(at, World(lambda _: False), Mode.COMPOSITION)
    s.region.params = [*dict.fromkeys(values_in((*op.args, *op.kwargs.values())))]
    named = {name: s.abstract(arg) for name, arg in op.kwargs.items()}
    result = s.inline(Const(form), [*first, *map(s.abstract, op.args)], named)
    s.region.yields = [*(s.elements(result) or ())] if op.unpack else [result]
    ranks = [getattr(getattr(item, "type", None), "ndim", None) for item in s.region.yields]
    if ranks != [value.type.ndim for value in op.results if value.type]:
        raise Declined(f"this form of {dotted_name(op.function)} is not compiled")
    return without_compositions(simplify(Function("form", s.region, op.at)))


def with_traced_forms(function: Function, facts: Facts, order: int) -> Function:
    """With those of its active calls in their places."""

    def replaced(op: Op) -> list[Op]:
        form = isinstance(op, Call) and operation_of(op.function).traced
        if isinstance(op, Call) and form and facts.is_active(*op.results):
            with contextlib.suppress(Declined):
                body = _typed(op, form, Const(order)).body
                if body.yields[0].type == op.result.type:
                    return [
                        *body.ops,
                        Call(op.results, Const(same_value), (*body.yields,), {}, op.at),
                    ]
        return [map_regions(op, visit)]

    def visit(region: Region) -> Region:
        return replace(region, ops=[new for op in region.ops for new in replaced(op)])

    return simplify(replace(function, body=visit(function.body)))


def form_of(op: Call, facts: Facts) -> Region:
    """Operations on the call's own operands, that yield its results. `facts` is extended."""
    function = _typed(op, operation_of(op.function).form)
    params = function.body.params
    own = analyse(function, filter(facts.is_active, params))
    outer = {own.storage[param]: facts.storage[param] for param in params if param in own.storage}
    for value in definitions(function.body.ops):
        if value in own.storage:
            facts.storage[value] = outer.get(own.storage[value], own.storage[value])
    facts.active |= own.active
    return mark_first_writes(function, own).body
