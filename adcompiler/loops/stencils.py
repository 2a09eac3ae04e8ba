"""Takes a pullback in the loop IR, and turns each stencil's additions into a gather.

Neighbouring passes of such a loop add to the same element, so each would wait for the one before.
Here a pass computes all that its element gets, by taking each share from the pass that has it.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Function,
    Loop,
    Op,
    Operand,
    Pack,
    Region,
    Value,
    calls,
    definitions,
    map_call,
)
from adcompiler.ir.simplify import remove_dead_code
from adcompiler.ir.types import Scalar
from adcompiler.loops import instructions as ir
from adcompiler.loops.footprints import DEAR, ONE, ZERO, is_zero
from adcompiler.loops.instructions import WORD, Freedom, bounds, dtype_of, word
from adcompiler.loops.numbers import Numbers
from adcompiler.loops.polynomials import Polynomial, Polynomials
from adcompiler.loops.strips import STRIP
from adcompiler.loops.vectorise import each_loop, is_addressing, is_plain_call

_WIDEST = 16  # in passes; additions that are further apart do not hold up vector code
_MOST_REPEATED = 300  # operations, above which the shares are computed once and wait in columns
Gather = dict[Call, int]  # additions to one element, each with how many passes ahead it is taken
Round = list[Gather]  # those of one loop
Mapping = dict[Operand, Operand]


def with_gathers(forward: Function, pullback: Function) -> Function:
    known = Polynomials([*forward.body.ops, *pullback.body.ops])
    pushes, pops = (
        [op for op in calls(function.body.ops) if isinstance(op.function, kind)]
        for function, kind in ((forward, ir.Push), (pullback, ir.Pop))
    )
    known.aliases.update(zip(pops[0].results, pushes[-1].args, strict=True))

    def gathering(loop: Loop) -> list[Op]:
        is_plain = is_zero(bounds(loop)[0]) and all(map(is_plain_call, loop.body.ops))
        if not (is_plain and (rounds := _rounds(known, loop))):
            return [loop]
        out = Numbers(loop.at, ())
        (_in_rounds if _may_repeat(loop, rounds) else _through_columns)(out, loop, rounds)
        return out.region.ops

    return remove_dead_code(each_loop(pullback, gathering))


def _rounds(known: Polynomials, loop: Loop) -> list[Round]:
    """The additions that would hold up vector code, if there are any.

    Those to different rows of one array are in different rounds, since LLVM cannot tell them apart.
    """
    ops, index = list(calls(loop.body.ops)), loop.body.params[0]
    # Where a write may have read its own target, those additions must follow the taking.
    taken = {o.args[0] for o in ops if isinstance(o.function, ir.Store) and not o.at.is_first_write}
    inner, lines = set(definitions([loop])), collections.defaultdict[Any, Gather](dict)
    for op in ops:
        if isinstance(op.function, ir.Accumulate) and op.args[0] not in taken | inner:
            slope, rest = known(op.args[1]).split(index)
            if len(slope.terms) == 1 and inner.isdisjoint(slope.values | rest.values):
                ((monomial, factor),) = slope.terms
                ahead, field = divmod(dict(rest.terms).get(monomial, 0), factor)
                row = rest - Polynomial.of([(monomial, ahead * factor + field)])
                lines[op.args[0], slope, row, field][op] = ahead
    rounds: dict[int, Round] = collections.defaultdict(list)
    rows: dict[Operand, dict[Any, int]] = collections.defaultdict(dict)
    for (pointer, slope, row, _), line in lines.items():
        for part in itertools.count():
            if not line:
                break
            last, own = max(line.values()), rows[pointer]
            gather = {op: last - n for op, n in line.items() if last - n <= _WIDEST}
            rounds[own.setdefault((slope, row, part), len(own))].append(gather)
            line = {op: n for op, n in line.items() if op not in gather}
    # The last round may stay with the loop's other operations, and needs nothing but its gathers.
    last_round = [gather for gather in rounds.pop(0, ()) if any(gather.values())]
    return [*rounds.values(), last_round] if rounds or last_round else []


def _additions(rounds: Sequence[Round]) -> list[Call]:
    return [op for own in rounds for gather in own for op in gather]


def _may_repeat(loop: Loop, rounds: Sequence[Round]) -> bool:
    """Whether the shares can be computed anew for each distance, and that costs little."""
    needed: set[Operand] = {op.args[2] for op in _additions(rounds)}
    sources: list[Any] = []
    for op in reversed(list(calls(loop.body.ops))):
        if not needed.isdisjoint(op.results):
            needed.update(op.args)
            sources += [op.function] * (not is_addressing(op))
    are_cheap = all(
        isinstance(f, ir.Load) or (isinstance(f, ir.Arithmetic) and f.name not in DEAR)
        for f in sources
    )
    repeats = sum(len({n for gather in own for n in gather.values()}) for own in rounds)
    is_short = repeats * len(sources) <= _MOST_REPEATED
    return are_cheap and is_short and needed.isdisjoint(loop.carried)


def _copy(out: Numbers, ops: Iterable[Call], mapping: Mapping) -> None:
    """`mapping` is extended by the copies' results."""
    for op in ops:
        results = [Value(value.type, value.name) for value in op.results]
        out.add(replace(map_call(op, lambda value: mapping.get(value, value)), results=results))
        mapping.update(zip(op.results, results, strict=True))


def _passes(
    out: Numbers,
    loop: Loop,
    start: Operand,
    count: Operand,
    body: Any,
    inits: Sequence[Operand] = (),
) -> Loop:
    """Adds a loop over some passes of `loop`, which carries its values if it has `inits`.

    `body` takes the number of its own pass, and what stands for the parameters of `loop`.
    """
    k, params = Value(WORD, "k"), [Value(init.type) for init in inits]
    with out.inside(Region([k, *params])) as region:
        mapping: Mapping = dict(zip(loop.carried, params, strict=False))
        mapping[loop.body.params[0]] = out.words("add", start, k)
        body(k, mapping)
        region.yields = [mapping.get(item, item) for item in loop.body.yields[: len(inits)]]
    results, source = [Value(init.type) for init in inits], Pack(range, (ZERO, count, ONE))
    out.add(made := Loop(results, source, [*inits], region, None, loop.at, unordered=True))
    return made


def _in_rounds(out: Numbers, loop: Loop, rounds: Sequence[Round]) -> None:
    ops, earlier = list(calls(loop.body.ops)), set(_additions(rounds[:-1]))
    for gathers in rounds[:-1]:
        own = set(_additions([gathers]))
        _skewed(out, loop, [op for op in ops if op in own or _is_pure(op)], gathers)
    _skewed(out, loop, [op for op in ops if op not in earlier], rounds[-1]).results = loop.results


def _is_pure(op: Call) -> bool:
    return isinstance(op.function, ir.Pure)


def _skewed(out: Numbers, loop: Loop, ops: Sequence[Call], gathers: Round) -> Loop:
    """Runs some operations of the loop, and returns the last of the loops that this takes.

    The passes at either end, which have no neighbour to gather from, run on their own.
    """
    index, count = loop.body.params[0], bounds(loop)[1]
    leads = {op: lead for gather in gathers for op, lead in gather.items()}
    peeking = list(filter(_is_pure, ops))
    distances = sorted({*leads.values()} - {0}, reverse=True)
    middle = out.words("max", out.words("sub", count, max(distances, default=0)), 0)

    def alone(lead: int, _: Value, mapping: Mapping) -> None:
        own = [op for op in ops if leads.get(op, 0) == lead]
        _copy(out, [*peeking, *own] if lead else own, {**starts, **mapping} if lead else mapping)

    def together(_: Value, mapping: Mapping) -> None:
        mappings = {0: mapping}
        for lead in distances:
            mappings[lead] = {**starts, index: out.words("add", mapping[index], lead)}
            _copy(out, peeking, mappings[lead])
        _copy(out, (op for op in ops if op not in leads), mapping)
        out.freedom = Freedom.CONTRACT
        for gather in gathers:
            shares = [mappings[n].get(op.args[2], op.args[2]) for op, n in gather.items()]
            last = min(gather, key=gather.__getitem__)
            add = functools.partial(out.op, np.add, Scalar(dtype_of(last.args[0])))
            out.at = last.at
            out.emit(
                ir.Accumulate(), last.args[0], mapping[last.args[1]], functools.reduce(add, shares)
            )

    starts: Mapping = dict(zip(loop.carried, loop.inits, strict=True))  # no share depends on them
    heads = {lead: out.words("min", count, lead) for lead in (*distances, 0)}
    for lead in distances:
        _passes(out, loop, ZERO, heads[lead], functools.partial(alone, lead)).unordered = False
    last = main = _passes(out, loop, ZERO, middle, together, loop.inits)
    for lead in [*distances, 0][1:]:
        start = out.words("add", heads[lead], middle)
        length = out.words("min", out.words("sub", count, start), distances[0] - lead)
        inits = () if lead else main.results
        last = _passes(out, loop, start, length, functools.partial(alone, lead), inits)
        last.unordered = False
    return last


def _through_columns(out: Numbers, loop: Loop, rounds: Sequence[Round]) -> None:
    """For each strip of the loop, the shares are first computed and then gathered."""
    ops, count = list(calls(loop.body.ops)), bounds(loop)[1]
    columns = {
        op: ir.new_pointer(dtype_of(op.args[0]), "strip", "strip") for op in _additions(rounds)
    }
    for column in columns.values():
        out.emit(ir.Allocate(), word(STRIP), into=[column])

    def compute(k: Value, mapping: Mapping) -> None:
        _copy(out, (op for op in ops if op not in columns), mapping)
        for op, column in columns.items():
            out.emit(ir.Store(), column, k, mapping.get(op.args[2], op.args[2]))

    def add_shares(k: Value, mapping: Mapping) -> None:
        _copy(out, _addressing(ops, loop), mapping)
        for op, column in columns.items():
            out.emit(ir.Accumulate(), op.args[0], mapping[op.args[1]], out.load(column, k))
            copies[op] = out.region.ops[-1]

    copies: dict[Call, Any] = {}
    start, carried = Value(WORD, "start"), [Value(value.type) for value in loop.carried]
    with out.inside(Region([start, *carried])) as body:
        length = out.words("min", out.words("sub", count, start), STRIP)
        body.yields = [*_passes(out, loop, start, length, compute, carried).results]
        with out.inside():
            adding = _passes(out, loop, start, length, add_shares)
        again = [[{copies[op]: n for op, n in each.items()} for each in own] for own in rounds]
        _in_rounds(out, adding, again)
    source = Pack(range, (ZERO, count, word(STRIP)))
    out.add(Loop(loop.results, source, loop.inits, body, None, loop.at))


def _addressing(ops: Sequence[Call], loop: Loop) -> list[Call]:
    """The operations on words that need nothing of the loop but its index."""
    others, found = set[Operand](loop.carried), []
    for op in ops:
        if is_addressing(op) and others.isdisjoint(op.args):
            found.append(op)
        else:
            others.update(op.results)
    return found
