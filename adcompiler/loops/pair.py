"""Takes the typed code of a kernel, and returns its forward pass and pullback in the loop IR."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from adcompiler.ir.nodes import Declined, Function, Value, definitions
from adcompiler.ir.simplify import remove_dead_code
from adcompiler.ir.types import Array, Buffered, Pointer, Scalar, is_inexact
from adcompiler.ir.verifier import verify
from adcompiler.locations import Location
from adcompiler.loops.blas import with_products_expanded
from adcompiler.loops.first_additions import with_first_additions_set
from adcompiler.loops.invariants import with_invariants_hoisted
from adcompiler.loops.legalise import legalise
from adcompiler.loops.pieces import in_pieces
from adcompiler.loops.polls import with_polls
from adcompiler.loops.rings import with_rings
from adcompiler.loops.scalarise import Layout, scalarise
from adcompiler.loops.stencils import with_gathers
from adcompiler.loops.strips import in_strips
from adcompiler.loops.undoing import with_logs_as_copies
from adcompiler.loops.vectorise import vectorisable
from adcompiler.loops.wellformed import verify_loops
from adcompiler.typed.edge_counts import with_edges_counted
from adcompiler.typed.facts import Facts, Storage, analyse
from adcompiler.typed.reverse import reverse

_RECOMPUTED = 60  # cheap operations that are worth one value less on the tape


@dataclass(frozen=True)
class Choices:
    """What the program around a kernel decides.

    With `careful`, zero cancels infinity. With `may_decline`, NumPy would run all of it at a fair
    speed. With `keeps_order`, it could tell how arrays are laid out. `vectorised` names the
    elementary functions that are our own throughout it.
    """

    careful: bool
    may_decline: bool
    keeps_order: bool
    vectorised: tuple[str, ...]


class Pair(NamedTuple):
    """`shadowed` are the positions of the parameters whose shadows it takes.

    After its own results, the forward pass gives a count for each of `edges`: a place and a kind.
    """

    forward: Function
    pullback: Function
    shadowed: list[int]
    edges: list[tuple[Location, str]]


def kernel_pair(
    kernel: Function,
    outer: Facts,
    choices: Choices,
    layouts: Sequence[Layout],
    logged: Sequence[int],
) -> Pair:
    """The pullback restores the parameters at `logged`, besides those that it reads itself."""
    pair = serial_pair(kernel, outer, choices, layouts, logged)
    forward, pullback = in_pieces(*pair[:2], _scales(pair.forward, layouts))
    forward, pullback = map(
        verify_loops, map(in_strips, (forward, with_gathers(forward, pullback)))
    )
    return pair._replace(forward=forward, pullback=pullback)


def serial_pair(
    kernel: Function,
    outer: Facts,
    choices: Choices,
    layouts: Sequence[Layout],
    logged: Sequence[int] = (),
) -> Pair:
    """The same before its loops are cut up.

    A call whose rule turns out to have no machine code is made a step, and all begins again.
    """
    stepped: set[Location] = set()
    while True:
        try:
            return _pair(kernel, outer, choices, layouts, logged, stepped)
        except Declined as failure:
            if failure.at is None or failure.at.location in stepped:
                raise
            stepped.add(failure.at.location)


def _pair(
    kernel: Function,
    outer: Facts,
    choices: Choices,
    layouts: Sequence[Layout],
    logged: Sequence[int],
    stepped: set[Location],
) -> Pair:
    params = kernel.body.params
    lowered = scalarise(kernel, outer, layouts, choices.may_decline, choices.keeps_order, stepped)
    function = verify(with_invariants_hoisted(lowered.function))
    mains = dict(zip(params, lowered.params, strict=True))
    facts = facts_within(function, mains, outer)
    active = [mains[param] for param in params if param in outer.active]
    results = zip(lowered.results, kernel.body.yields, strict=True)
    paired = reverse(
        function,
        facts,
        [at for at, item in results if isinstance(item.type, Scalar) and outer.is_active(item)],
        [main for main in active if isinstance(main.type, Scalar)],
        careful=choices.careful,
        budget=_RECOMPUTED,
        is_scalar=True,
        preserved=tuple(mains[params[position]] for position in logged),
    )
    counted = with_edges_counted(paired.forward, facts)
    setting = with_first_additions_set(paired.pullback, function, paired.primals)
    expanded = (with_products_expanded(f, paired.unshadowed) for f in (counted, setting))
    paired = replace(paired, forward=next(expanded), pullback=next(expanded))

    memories, shadowed = memories_of(facts, mains, outer), set[Value]()
    outside = {facts.storage[main] for main in mains.values() if main in facts.storage}
    for value, storage in facts.storage.items():
        # Results that share memory must share a shadow, even if nothing active is in them yet.
        is_made = storage not in outside and is_inexact(value.type)
        if isinstance(value.type, Buffered) and (value in facts.active or is_made):
            shadowed.update({value} - paired.unshadowed)
    primal = set(definitions(function.body.ops))
    forward, pullback, edges = legalise(paired, memories, shadowed, primal, choices.vectorised)
    pair = vectorisable(*map(remove_dead_code, with_logs_as_copies(forward, pullback)))
    positions = [i for i, param in enumerate(params) if mains[param] in shadowed]
    return Pair(*with_polls(*with_rings(*pair)), positions, edges)


def facts_within(function: Function, mains: Mapping[Value, Value], outer: Facts) -> Facts:
    """Those of scalar code. `mains` has its parameter for each of the typed code's."""
    arrays = [param for param in mains if isinstance(param.type, Array)]
    shared = [
        (mains[a], mains[b])
        for a, b in itertools.combinations(arrays, 2)
        if outer.storage[a] is outer.storage[b] and outer.is_written(a)
    ]
    active, moving = ([mains[p] for p in mains if p in own] for own in (outer.active, outer.moving))
    return analyse(function, active, shared, moving)


def memories_of(facts: Facts, mains: Mapping[Value, Value], outer: Facts) -> dict[Value, str]:
    """Parameters that are only read may still overlap, and so may their shadows."""
    outside = {facts.storage[mains[p]]: outer.storage[p] for p in mains if p in outer.storage}
    numbers: dict[Storage, int] = {}
    return {
        value: f"array {numbers.setdefault(outside.get(storage, storage), len(numbers))}"
        for value, storage in facts.storage.items()
    }


def _scales(forward: Function, layouts: Sequence[Layout]) -> dict[Value, int]:
    """Those of the parameters. A number may be the length of an array that the kernel makes."""
    params = forward.body.params
    count = next((i for i, p in enumerate(params) if isinstance(p.type, Pointer)), len(params))
    scales = [1] * count + [0] * len(layouts)
    for layout in layouts:
        axes = itertools.zip_longest(layout.lengths, layout.scales, fillvalue=0)
        scales += [scale or 0 for length, scale in axes if length is None]
        scales += [0] * (0 if layout.is_dense else len(layout.lengths))
    return dict(zip(params, scales, strict=False))
