"""Takes a whole typed function, and returns the two kernels that trace it in the loop IR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from adcompiler.ir.nodes import Function, Region, calls
from adcompiler.ir.simplify import remove_dead_code
from adcompiler.ir.types import Array, is_either
from adcompiler.ir.verifier import verify
from adcompiler.locations import Location
from adcompiler.loops.blas import with_products_expanded
from adcompiler.loops.legalise import legalise
from adcompiler.loops.pair import Choices, facts_within, memories_of
from adcompiler.loops.polls import with_polls
from adcompiler.loops.scalarise import Layout, scalarise
from adcompiler.loops.steering import Steering, with_choices_flat
from adcompiler.loops.strips import in_strips
from adcompiler.loops.tracing import traced
from adcompiler.loops.wellformed import verify_loops
from adcompiler.ops import access
from adcompiler.typed.edge_counts import with_edges_counted
from adcompiler.typed.facts import Facts
from adcompiler.typed.reverse import Paired, unshadowed
from adcompiler.typed.reverse.logs import without_needless_logs


class TracedPair(NamedTuple):
    """The edges hold while the lengths and the inputs at `fixed` do, and `weights` finishes."""

    weights: Function
    edges: Function
    counted: list[tuple[Location, str]]
    constants: list[float]
    fixed: list[int]
    followed: list[int]


def traced_pair(
    kernel: Function,
    outer: Facts,
    choices: Choices,
    layouts: Sequence[Layout],
    order: int,
    wants_value: bool,
) -> TracedPair:
    lowered = scalarise(kernel, outer, layouts, False, choices.keeps_order, (), is_traced=True)
    function = verify(lowered.function)
    mains = dict(zip(kernel.body.params, lowered.params, strict=True))
    facts = facts_within(function, mains, outer)
    function = with_choices_flat(with_edges_counted(function, facts), facts)
    facts = facts_within(function, mains, outer)

    results: Any = list(zip(lowered.results, kernel.body.yields, strict=True))
    ranks = {at: item.type.ndim for at, item in results if isinstance(item.type, Array)}
    yields = function.body.yields
    shapes = [word for at, ndim in ranks.items() for word in yields[at + 1 : at + 2 + 2 * ndim]]
    shapes += [yields[at + 1] for at, item in results if is_either(item.type)]
    inputs = function.body.params[: sum(1 + is_either(param.type) for param in mains)]
    whole = [main for param, main in mains.items() if param.type and param.type.dtype.kind in "biu"]
    steering = Steering(function, facts, whole, [v for v in inputs if v not in whole], shapes)
    wanted = {at: item.type.ndim for at, item in results if outer.is_active(item)}
    made, exact = traced(function, facts, steering, wanted, order, choices.careful, wants_value)

    def in_loop_ir(part: Function) -> tuple[Function, Function, list[tuple[Location, str]]]:
        own = facts_within(verify(part), mains, outer)
        columns = (op.result for op in calls(part.body.ops) if op.function is access.column)
        memories = memories_of(own, mains, outer)
        memories.update((column, f"weights {n}") for n, column in enumerate(columns))
        temporaries, empty = unshadowed(part), replace(part, body=Region())
        part = replace(part, body=without_needless_logs(part.body, own, set()))
        paired = Paired(with_products_expanded(part, temporaries), empty, [], None, temporaries, [])
        forward, empty, counted = legalise(paired, memories, (), exact, choices.vectorised)
        return remove_dead_code(forward), empty, counted

    # Only the edges look out for signals. The weights take the same path, in less time.
    weights, _, counted = in_loop_ir(made.weights)
    edges = replace(with_polls(*in_loop_ir(made.edges)[:2])[0], name="pullback")
    fixed, followed = (
        [position for position, main in enumerate(lowered.params) if main in chosen]
        for chosen in (steering.fixed, made.followed)
    )
    pair = verify_loops(in_strips(weights)), verify_loops(edges)
    return TracedPair(*pair, counted, made.constants, fixed, followed)
