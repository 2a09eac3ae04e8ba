"""Cuts loops of independent passes into pieces, which threads share.

The pieces depend on lengths and strides alone, and what they give is combined in their order. So
the number of threads changes no bit. Two pieces that run at once never touch the same element:

- Where neighbouring passes add to the same elements, the even pieces run before the odd ones.
- Where all passes do, as for an operand that was broadcast, each piece adds to a copy of its own.
- Where neither is enough, there is one piece.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Op,
    Operand,
    Pack,
    Region,
    Value,
    calls,
    free_values,
    map_regions,
    regions,
    substitute,
    uses,
    walk,
)
from adcompiler.ir.types import Pointer
from adcompiler.loops import instructions as ir
from adcompiler.loops.footprints import (
    ONE,
    ZERO,
    Access,
    Footprint,
    Unknown,
    Words,
    is_product,
    is_zero,
)
from adcompiler.loops.instructions import WORD, Freedom, bounds, dtype_of, word
from adcompiler.ops.scalars import constant
from adcompiler.runtime.threads import UNTHREADED_PRODUCT

MOST_PIECES = 64
LEAST_COST = 150_000  # of a piece, as `footprints` counts
SCALES = (32, 4096)  # the lengths from which an axis counts as medium, and as long
_COST_PER_COPIED = 32  # that a piece must have for each element of a copy of its own
_ANYWHERE = (ir.Arithmetic, ir.Elementary, ir.Offset, ir.Load, ir.Store, ir.Accumulate, ir.Check)
# Others of SciPy's have had static variables.
_REENTRANT = """
    erf erfc erfcx expit logit log_expit gamma gammaln psi ndtr log_ndtr xlogy xlog1py betaln
""".split()  # noqa: SIM905


def in_pieces(
    forward: Function, pullback: Function, scales: Mapping[Value, int]
) -> tuple[Function, Function]:
    """`scales` says of each length that is a parameter how many of SCALES it reaches."""
    steps = _Sizing(scales).large_loops(forward.body, False)

    def visit(region: Region) -> Region:
        ops: list[Op] = []
        for op in region.ops:
            try:
                if not (isinstance(op, Loop) and op.unordered and op.at.step in steps):
                    raise Unknown
                ops += _Cutter(op).ops()
            except Unknown:
                ops.append(map_regions(op, visit))
        return Region(region.params, ops, region.yields)

    return replace(forward, body=visit(forward.body)), replace(pullback, body=visit(pullback.body))


class _Sizing:
    """Guesses which loops may repay the code that cuts them."""

    def __init__(self, scales: Mapping[Value, int]) -> None:
        self.scales: dict[Any, int] = {**scales}

    def large_loops(self, region: Region, is_repeated: bool) -> set[int]:
        steps = set[int]()
        for op in region.ops:
            found = [self.scales.get(value, 0) for value in uses([op])] if op.results else []
            is_area = getattr(getattr(op, "function", None), "name", None) == "mul"
            scale = sum(found) if is_area else max(found, default=0)
            self.scales.update((value, scale) for value in op.results if value.type == WORD)
            if isinstance(op, Loop):
                self.scales.update(
                    (v, self.scales.get(r, 0)) for v, r in zip(op.carried, op.results, strict=True)
                )
            for inner in regions(op):
                steps |= self.large_loops(inner, is_repeated or isinstance(op, Loop))
            if isinstance(op, Loop) and op.unordered:
                nest = [self._scale(x) for x in walk([op]) if isinstance(x, Loop) and x.source]
                is_nest = len(nest) > 1 and (any(nest[1:]) or not is_repeated)
                is_stack = not is_repeated and any(map(is_product, calls([op])))
                is_large = (
                    nest[0] > 1 or (nest[0] > 0 and is_nest) or self._least_passes(op) >= SCALES[1]
                )
                steps.update([op.at.step] * (is_large or is_stack))
        return steps

    def _least_passes(self, loop: Loop) -> int:
        """Those of the innermost loops, in all."""
        inner = sum(self._least_passes(op) for op in loop.body.ops if isinstance(op, Loop))
        if loop.source is None:
            return inner
        count = constant(bounds(loop)[1]) or (1, *SCALES)[min(self._scale(loop), len(SCALES))]
        return int(count) * (inner or 1)

    def _scale(self, loop: Loop) -> int:
        stop = bounds(loop)[1]
        is_fixed = isinstance(stop, Const)
        return bisect.bisect(SCALES, stop.value) if is_fixed else self.scales.get(stop, 0)  # type: ignore[union-attr]


def needs_nothing(op: Call) -> bool:
    """Whether an instruction needs only its operands, on whichever thread it runs."""
    match op.function:
        case ir.Foreign(symbol) | ir.Bulk(symbol):
            return symbol.kind == "c" or symbol.module == "numpy" or symbol.name in _REENTRANT
    return isinstance(op.function, (*_ANYWHERE, ir.Work, ir.Poll))


def _may_run_anywhere(op: Call) -> bool:
    """A small temporary lies on its thread's stack. What a ufunc's loop touches is not known."""
    match op.function:
        case ir.Allocate(lasts):
            return not lasts and isinstance(op.args[0], Const) and op.args[0].value <= MOST_PIECES
        case ir.Bulk():
            return is_product(op)
    return needs_nothing(op)


def _combination(region: Region, position: int, value: Value) -> str | None:
    """The operation that takes a carried value to what a region yields, if that is its only use."""
    names = set[str | None]()
    while value is not region.yields[position]:
        users = [op for op in region.ops if value in uses([op])]
        if len(users) != 1 or [*uses(users)].count(value) != 1 or value in region.yields:
            raise Unknown
        if isinstance(op := users[0], Loop) and value in op.inits:
            at = op.inits.index(value)
            names.add(_combination(op.body, at, op.carried[at]))
            value = op.results[at]
            continue
        if not (isinstance(op, Call) and isinstance(step := op.function, ir.Arithmetic)):
            raise Unknown
        is_free = dtype_of(value).kind in "iu" or step.freedom is Freedom.REORDER
        name = "add" if step.name == "sub" and op.args[0] is value else step.name
        if name not in ("add", "max", "min") or not is_free:
            raise Unknown
        names.add(name)
        value = op.result
    if (
        len(names := names - {None}) > 1
        or value in uses(region.ops)
        or region.yields.count(value) > 1
    ):
        raise Unknown
    return names.pop() if names else None


class _Copied(NamedTuple):
    """The elements that a loop adds to, of which each piece but the first has a copy."""

    pointer: Any
    first: Operand
    length: Operand


class _Cutter:
    def __init__(self, loop: Loop) -> None:
        every = list(calls(loop.body.ops))
        start, self.count, step = bounds(loop)
        is_counted = is_zero(start) and step.value == 1 and loop.guard is None  # type: ignore[union-attr]
        if not is_counted or not all(map(_may_run_anywhere, every)):
            raise Unknown
        self.loop, self.out = loop, Words(loop)
        self.names = [_combination(loop.body, i, v) for i, v in enumerate(loop.carried)]
        pointers = [value for value in free_values([loop]) if isinstance(value.type, Pointer)]
        self.counters = [pointer for pointer in pointers if _memory(pointer).startswith("edges")]
        targets = [op.args[0] for op in every if isinstance(op.function, (ir.Store, ir.Accumulate))]
        targets += (op.args[2] for op in every if is_product(op))
        shared = {*map(_memory, pointers)} - {*map(_memory, self.counters)}
        self.footprint = Footprint(self.out, loop, shared & {*map(_memory, targets)})
        self.copied: list[_Copied] = []
        self.overlap: Operand = ZERO  # how many passes apart two may be, and touch one element

    def ops(self) -> list[Op]:
        out, cost = self.out, self.out("mul", self.count, self.footprint.cost)
        most = out("min", out("floordiv", cost, LEAST_COST), self.count)
        for accesses in self.footprint.accesses.values():
            most = out("min", most, self._allowed(accesses, cost))
        most = out.choice(out("le", self.footprint.largest_product, UNTHREADED_PRODUCT), most, ONE)
        if not is_zero(self.overlap):
            most = out("min", most, out("floordiv", self.count, out("max", self.overlap, 1)))
        # A power of two is shared out evenly by the usual numbers of threads.
        pieces: Operand = ONE
        for power in (2**n for n in range(1, MOST_PIECES.bit_length())):
            pieces = out.choice(out("ge", most, power), word(power), pieces)
        copies = [self._room(copied, pieces) for copied in self.copied]
        kinds = [*map(dtype_of, (*self.loop.carried, *self.counters))]
        partials = [ir.new_pointer(dtype, "partial", "partial") for dtype in kinds]
        for partial in partials:
            out.emit(ir.Allocate(), word(MOST_PIECES), into=[partial])
        out.emit(ir.Work(), out("floordiv", cost, 16))
        self._phases(pieces, functools.partial(self._piece, pieces, copies, partials))
        self._combine(pieces, copies, partials)
        return out.region.ops

    # How many pieces there may be

    def _allowed(self, accesses: list[Access], cost: Operand) -> Operand:
        out, pointers = self.out, {access.op.args[0] for access in accesses}
        only_adds = all(isinstance(access.op.function, ir.Accumulate) for access in accesses)
        is_spread = any(is_zero(access.span.slope) for access in accesses)
        if only_adds and is_spread and len(pointers) == 1:
            first, last = self._hull(accesses)
            count = out("add", out("sub", last, first), 1)
            self.copied.append(_Copied(pointers.pop(), first, count))
            is_sure = functools.reduce(functools.partial(out, "and"), (a.is_sure for a in accesses))
            room = out("floordiv", cost, out("mul", out("max", count, 1), _COST_PER_COPIED))
            return out.choice(is_sure, room, ONE)
        if is_spread:
            raise Unknown
        groups = {
            a.op.args[0]: [b for b in accesses if b.op.args[0] is a.op.args[0]] for a in accesses
        }
        overlap: Operand = ZERO
        for a, b in itertools.combinations_with_replacement(groups.values(), 2):
            if not all(isinstance(access.op.function, ir.Load) for access in (*a, *b)):
                overlap = out("max", overlap, self._overlap(a, b))
        if not only_adds:
            return out.choice(out("eq", overlap, 0), word(MOST_PIECES), ONE)
        self.overlap = out("max", self.overlap, overlap)
        return word(MOST_PIECES)

    def _ends(self, name: str, values: Any) -> Operand:
        return functools.reduce(functools.partial(self.out, name), values)

    def _hull(self, accesses: list[Access]) -> tuple[Operand, Operand]:
        """The first and the last element that the whole loop touches."""
        out, last = self.out, self.out("sub", self.count, 1)
        moves = [(out("mul", access.span.slope, last), access.span) for access in accesses]
        lows = (out("add", span.low, out("min", move, 0)) for move, span in moves)
        highs = (out("add", span.high, out("max", move, 0)) for move, span in moves)
        return self._ends("min", lows), self._ends("max", highs)

    def _overlap(self, a: list[Access], b: list[Access]) -> Operand:
        """For the accesses through two pointers, or through one."""
        out, slope = self.out, a[0].span.slope
        shift: Operand = ZERO
        if a is not b:
            first, second = (out.once(ir.Address(), WORD, own[0].op.args[0]) for own in (a, b))
            shift = out("floordiv", out("sub", second, first), dtype_of(a[0].op.args[0]).itemsize)
        spans = [(x.span, ZERO) for x in a] + [(x.span, shift) for x in b if a is not b]
        low = self._ends("min", (out("add", span.low, by) for span, by in spans))
        high = self._ends("max", (out("add", span.high, by) for span, by in spans))
        size = out("max", slope, out("sub", 0, slope))
        is_even = self._ends(
            "and",
            [
                out("gt", size, 0),
                *(out("eq", s.slope, slope) for s, _ in spans if s.slope is not slope),
            ],
        )
        found = out.choice(
            is_even, out("floordiv", out("sub", high, low), out("max", size, 1)), self.count
        )
        if a is b:
            return found
        (a_low, a_high), (b_low, b_high) = self._hull(a), self._hull(b)
        is_below, is_above = (
            out("lt", out("add", b_high, shift), a_low),
            out("gt", out("add", b_low, shift), a_high),
        )
        return out.choice(out("or", is_below, is_above), ZERO, found)

    # The pieces

    def _room(self, copied: _Copied, pieces: Operand) -> Value:
        size = self.out("mul", self.out("sub", pieces, 1), copied.length)
        return self.out.value(ir.Allocate(zeroed=True), copied.pointer.type, size)

    def _phases(self, pieces: Operand, piece: Any) -> None:
        out = self.out
        phases = (
            ONE
            if is_zero(self.overlap)
            else out("min", pieces, out("add", out("min", self.overlap, 1), 1))
        )
        count = pieces if phases is ONE else out("floordiv", pieces, phases)

        def phase(first: Operand) -> None:
            out.shared(count, lambda n: piece(out.words("add", first, out.words("mul", n, phases))))

        if phases is ONE:
            phase(ZERO)
        else:
            out.over(ZERO, phases, phase)

    def _piece(
        self, pieces: Operand, copies: list[Value], partials: list[Value], number: Value
    ) -> None:
        out, loop, words = self.out, self.loop, self.out.words
        start, stop = out.stretch(self.count, number, pieces)
        is_first, select = words("eq", number, 0), ir.Arithmetic("select")
        own: dict[Value, Operand] = {}
        for copied, copy in zip(self.copied, copies, strict=True):
            place = words("sub", words("mul", words("sub", number, 1), copied.length), copied.first)
            other = out.moved(copy, place)
            own[copied.pointer] = out.either(is_first, copied.pointer, other)
        for counter in self.counters:
            own[counter] = out.value(ir.Allocate(zeroed=True), counter.type, ONE)
        inits = [
            out.value(select, v.type, is_first, init, Const(dtype_of(v).type(0)))
            if name == "add"
            else init
            for v, init, name in zip(loop.carried, loop.inits, self.names, strict=True)
        ]
        with out.inside(Region([k := Value(WORD, "k"), *loop.carried])) as region:
            own[loop.body.params[0]] = words("add", start, k)
        body = substitute(loop.body, own)
        region.ops, region.yields = [*region.ops, *body.ops], body.yields
        results, source = (
            [Value(v.type) for v in loop.carried],
            Pack(range, (ZERO, words("sub", stop, start), ONE)),
        )
        out.add(replace(loop, results=results, source=source, inits=inits, body=region))
        counts = [out.load(own[counter], ZERO) for counter in self.counters]
        for partial, value in zip(partials, (*results, *counts), strict=True):
            out.emit(ir.Store(), partial, number, value)

    def _combine(self, pieces: Operand, copies: list[Value], partials: list[Value]) -> None:
        out, names = self.out, [*self.names, *["add"] * len(self.counters)]

        def step(number: Value, *totals: Value) -> list[Operand]:
            for copied, copy in zip(self.copied, copies, strict=True):
                start = out.words("mul", out.words("sub", number, 1), copied.length)

                def add(
                    k: Value, copied: _Copied = copied, copy: Value = copy, start: Value = start
                ) -> None:
                    value = out.load(copy, out.words("add", start, k))
                    out.emit(
                        ir.Accumulate(), copied.pointer, out.words("add", copied.first, k), value
                    )

                out.each(copied.length, add)
            return [
                out.value(ir.Arithmetic(name), total.type, total, out.load(partial, number))
                if name
                else total
                for name, total, partial in zip(names, totals, partials, strict=True)
            ]

        if not (partials or copies):
            return
        totals = out.over(ONE, pieces, step, [out.load(partial, ZERO) for partial in partials])
        counts = totals[len(self.names) :]
        out.region.ops[-1].results[:] = *self.loop.results, *counts
        for counter, count in zip(self.counters, counts, strict=True):
            out.emit(ir.Store(), counter, ZERO, out.words("add", out.load(counter, ZERO), count))


def _memory(pointer: Operand) -> str:
    assert isinstance(pointer.type, Pointer)
    return pointer.type.memory
