"""Evaluates a loop: kept as one if its types allow that, and else peeled or written out."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from adcompiler.ir.nodes import (
    Const,
    Declined,
    Effect,
    Loop,
    Pack,
    Region,
    Value,
    calls,
    uses,
    values_in,
)
from adcompiler.ir.types import INT
from adcompiler.ops.effects import written
from adcompiler.typed.specialise.control import Body, Control, Names, merged_patterns
from adcompiler.typed.specialise.merging import Hole, Merger
from adcompiler.typed.specialise.outside_tables import FEW, LONGEST_UNROLLED
from adcompiler.typed.specialise.state import Slot
from adcompiler.typed.specialise.values import (
    SERIALS,
    UNKNOWN,
    Abstract,
    Grows,
    Items,
    NeedsConstant,
    Restart,
    Shared,
    TooLarge,
    Unstable,
)

_UNROLLING = 2500  # operations, beyond which a list is made columns if it can be


@dataclass
class Looping:
    """One loop. It goes on while the carried value at `guard` is true, and `items` last."""

    s: Control
    items: Items | None
    inits: list[Abstract]
    guard: int | None
    body: Body
    names: Names
    key: Any

    def results(self) -> list[Abstract]:
        s, items = self.s, self.items
        if items is not None and isinstance(items.length, Const) and items.length.value <= 0:
            return self.inits
        if items is not None and items.is_known:
            return self._over_known(s.static(items.length))
        try:
            return self._kept()
        except NeedsConstant as failure:
            if type(failure) is Restart or (length := self._fixed_length()) is None:
                raise failure from None
            if not (isinstance(failure, Grows) and s.plan.may_roll):
                return self._unrolled(length)
            if done := self._briefly(length):
                return done[0]
            raise failure from None

    def _over_known(self, count: int) -> list[Abstract]:
        if self.s.plan.may_roll and count > 1:
            if count <= FEW and (done := self._briefly(count)):
                return done[0]
            try:
                with self.s.tentatively(), self._wholly():
                    return self._kept()
            except Declined as failure:
                if isinstance(failure, Grows) and (
                    count > LONGEST_UNROLLED or self._pools(failure)
                ):
                    raise
        return self._unrolled(count)

    def _pools(self, failure: Grows) -> bool:
        """Whether references are in use, or are asked for. Unrolling would then gain nothing."""
        return isinstance(failure, Shared) or bool(self.s.plan.boxed)

    def _kept(self) -> list[Abstract]:
        try:
            return self._rolled(0, self.inits)
        except Unstable:
            return self._peeled()

    def _briefly(self, count: int) -> tuple[list[Abstract]] | None:
        """The results of the loop, written out; None if that is too long."""
        try:
            with self.s.tentatively(), self.s.within(_UNROLLING):
                return (self._unrolled(count),)
        except TooLarge:
            if self.s.is_spent:
                raise
        return None

    @contextlib.contextmanager
    def _wholly(self) -> Iterator[None]:
        """For an attempt that has an alternative: every line must be typed."""
        s = self.s
        before, s.may_give_way, s.failures = (s.may_give_way, s.failures), False, None
        try:
            yield
        finally:
            s.may_give_way, s.failures = before

    def _fixed_length(self) -> int | None:
        s, items = self.s, self.items
        try:
            if items is None:
                return None
            if items.bounds:
                count = len(range(*(s.static(b, LONGEST_UNROLLED) for b in items.bounds)))
            else:
                count = s.static(items.length)
        except NeedsConstant:
            return None
        return count if count <= LONGEST_UNROLLED else None

    def _unrolled(self, count: int) -> list[Abstract]:
        s, items, values = self.s, self.items, self.inits
        assert items is not None
        if items.bounds:
            numbers = range(*map(s.static, items.bounds))
            items = Items(Const(count), lambda i: Const(numbers[s.static(i)]), None)

        def step(position: int, carried: list[Abstract]) -> list[Abstract]:
            return self.body(items.item(Const(position)), carried)

        for position in range(count):
            going = Const(True) if self.guard is None else values[self.guard]
            run = functools.partial(step, position, values)
            values = s.branch(going, run, values.copy, self.names)
            items.check()
        return values

    def _peeled(self) -> list[Abstract]:
        s, items, guard = self.s, self.items, self.guard
        try:
            with s.tentatively():
                if items is not None:
                    s.require(s.invoke(Const(operator.gt), [items.length, Const(0)], {}))
                if guard is not None:
                    s.require(self.inits[guard])
                first = self.body(items and items.item(Const(0)), self.inits)
                rest = functools.partial(self._rolled, 1, first)
                return s.branch(Const(True) if guard is None else first[guard], rest, first.copy)
        except Unstable as failure:
            raise NeedsConstant(failure.reason, failure.at) from None

    def _rolled(self, skipped: int, inits: list[Abstract]) -> list[Abstract]:
        s, items, guard, names = self.s, self.items, self.guard, self.names
        merger, before, at = Merger(s, next(SERIALS)), s.store, s.at
        patterns = [Hole(v.type) if isinstance(v, (Value, Const)) and v.type else v for v in inits]
        key = (self.key, tuple(p.type if isinstance(p, Hole) else type(p) for p in patterns))
        for position, hole in enumerate(s.settled.get(key, ())):
            patterns[position] = hole or patterns[position]
        slots: list[Slot] = []
        s.loop_depth += 1
        try:
            while True:
                failures, index, s.store = len(s.failures or ()), Value(INT), dict(before)
                with s.inside(Region([] if items is None else [index])) as region:
                    carried = s.instances(merger, patterns, region.params, names, slots)
                    started = dict(s.store)
                    item = items and (index if items.bounds else items.item(index))
                    following = self.body(item, carried)
                    if items:
                        items.check()
                    changed = s.changed(merger, started, [s.store])
                    added = [slot for slot in changed if slot not in slots]
                    slots, merger.changed = slots + added, bool(added)
                    patterns += [s.slot(slot, before) for slot in added]
                    following += [s.slot(slot, s.store) for slot in slots]
                    s.at = at
                    patterns = merged_patterns(merger.widen, patterns, following, slots)
                    if not merger.changed:
                        region.yields = s.fillers(merger, patterns, following)
                        break
                if s.failures and UNKNOWN not in patterns:  # else the next pass passes over them
                    del s.failures[failures:]
        finally:
            s.store, s.loop_depth = before, s.loop_depth - 1
        s.settled[key] = [p if isinstance(p, Hole) else None for p in patterns[: len(inits)]]
        starts = s.fillers(merger, patterns, [*inits, *(s.slot(slot, before) for slot in slots)])
        guard = guard and len(s.fillers(merger, patterns[:guard], inits[:guard]))
        if items is None and guard is not None and not s.failures and _only_waits(region, guard):
            raise Declined("nothing in this loop can end it, so it waits for another thread")
        results: list[Value] = []
        merged = s.instances(merger, patterns, results, names, slots)
        source = None if items is None else self._range(items, skipped)
        s.add(Loop(results, source, starts, region, guard, at))
        return merged

    def _range(self, items: Items, skipped: int) -> Pack:
        start, stop, step = items.bounds or (Const(0), items.length, Const(1))
        if skipped:
            start = self.s.invoke(Const(operator.add), [start, step], {})
        return Pack(range, (start, stop, step))


def _only_waits(body: Region, guard: int) -> bool:
    """Whether each pass of a `while` loop decides as the first did."""
    needed = set(values_in(body.yields[guard : guard + 1]))
    for op in reversed(body.ops):
        needed.update(uses([op]) if not needed.isdisjoint(op.results) else ())
    is_endless = getattr(body.yields[guard], "value", True)
    changing = (op for op in calls(body.ops) if op.effect is Effect.WRITES)
    writes = any(written(op) or not needed.isdisjoint(op.results) for op in changing)
    return is_endless and not writes and needed.isdisjoint(body.params)
