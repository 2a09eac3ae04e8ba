"""Evaluates regions of untyped IR. Branches and loops on run-time values stay in the typed IR."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    Effect,
    If,
    Loop,
    Op,
    Operand,
    Origin,
    Pack,
    Region,
    Value,
    calls,
    uses,
    values_in,
)
from adcompiler.ir.types import INT, type_of
from adcompiler.locations import is_library
from adcompiler.runtime import intrinsics
from adcompiler.runtime.intrinsics import UNSET
from adcompiler.typed.specialise.merging import Hole, Merger
from adcompiler.typed.specialise.outside import World
from adcompiler.typed.specialise.state import Mode, Slot, State
from adcompiler.typed.specialise.values import (
    SERIALS,
    UNKNOWN,
    Abstract,
    Group,
    Items,
    Local,
    NeedsConstant,
    Unstable,
    known,
)

Scope = dict[Value, Abstract]
Names = list[str | None]
Body = Callable[[Abstract, list[Abstract]], list[Abstract]]
_MOST_OPERATIONS = 200_000
LONGEST_UNROLLED = 64


class Control(State):
    def __init__(self, at: Origin, world: World, mode: Mode) -> None:
        super().__init__(at, world, mode)
        self.evaluated = self.loop_depth = 0
        self.limit = _MOST_OPERATIONS
        self.calls: list[Call] = []
        self.spoiled: set[Local] = set()  # in a survey, what an untyped call may have changed
        # The types that a loop settled on before, which spare nested loops their retries.
        self.settled: dict[Any, list[Hole | None]] = {}

    def evaluate(self, region: Region, args: list[Abstract], scope: Scope) -> list[Abstract]:
        self._bind(region.params, args, scope)
        last = region.ops[-1] if region.ops else None
        if isinstance(last, Call) and last.function is intrinsics.throw:
            # The call is abandoned here, and then raises where it is run as written.
            self._enter(last)
            self.require(Const(False))
            return [Const(UNSET)] * len(region.yields)
        for op in region.ops:
            self._enter(op)
            try:
                results = self._evaluate(op, scope)
            except Declined as failure:
                failure.at = failure.at or self.at
                retried = type(failure) is not Declined and self.loop_depth
                if self.failures is None or retried or not self._is_users(op):
                    raise
                self.failures.append(failure)
                results = [UNKNOWN] * len(op.results)
            self._bind(op.results, results, scope)
        return [_read(item, scope) for item in region.yields]

    @contextlib.contextmanager
    def within(self, operations: int) -> Iterator[None]:
        """Raise Declined if a block evaluates more than so many operations."""
        limit, self.limit = self.limit, min(self.limit, self.evaluated + operations)
        try:
            yield
        finally:
            self.limit = limit

    def _is_users(self, op: Op) -> bool:
        outermost = not self.calls or len(self.calls) == 1
        return self.mode is Mode.USER and (outermost or not is_library(op.at.location.filename))

    def _enter(self, op: Op) -> None:
        self.evaluated += 1
        if self.evaluated > self.limit:
            self.failures = None
            raise Declined("the function is too large to be inlined and unrolled")
        if self._is_users(op):
            self.at = op.at

    def _bind(self, targets: list[Value], values: list[Abstract], scope: Scope) -> None:
        for target, value in zip(targets, values, strict=False):
            scope[target] = value
            if self.mode is Mode.USER and target.name:
                _name(value, target.name)

    def _evaluate(self, op: Op, scope: Scope) -> list[Abstract]:
        if isinstance(op, Call):
            callee, args = _read(op.callee, scope), [_read(arg, scope) for arg in op.args]
            kwargs = {name: _read(arg, scope) for name, arg in op.kwargs.items()}
            operands = Group(tuple, (callee, *args, *kwargs.values()))
            if self.failures and any(p is UNKNOWN or p in self.spoiled for p in _parts(operands)):
                self.spoiled.update(_parts(operands))
                return [UNKNOWN] * len(op.results)
            self.calls.append(op)
            try:
                result = self.invoke(callee, args, kwargs)
            finally:
                self.calls.pop()
            if op.unpack and result is not UNKNOWN:
                return list(self.elements(result) or ())
            return [result] * len(op.results)
        names = [value.name if self.mode is Mode.USER else None for value in op.results]
        if isinstance(op, If):
            then = functools.partial(self.evaluate, op.then, [], scope)
            orelse = functools.partial(self.evaluate, op.orelse, [], scope)
            return self.branch(_read(op.condition, scope), then, orelse, names)
        if isinstance(op, Loop):
            inits = [_read(init, scope) for init in op.inits]
            items = None if op.source is None else self.take(_read(op.source, scope))
            region, first = op.body, op.source is not None

            def body(item: Abstract, carried: list[Abstract]) -> list[Abstract]:
                return self.evaluate(region, [item] * first + carried, scope)

            return self.loop(items, inits, op.guard, body, names, (op, *self.calls))
        raise Declined("`try` and `with` are followed only at run time")

    def take(self, items: Abstract) -> Items:
        """Use up an iterator."""
        if items is UNKNOWN:
            return Items(Value(INT), lambda _: UNKNOWN, None)
        if not isinstance(items, Items) or items.region is not self.region:
            raise Declined("an iterator is used in a way that is followed only at run time")
        items.region = None
        items.check()
        return items

    # Branches

    def branch(
        self,
        condition: Abstract,
        then: Callable[[], list[Abstract]],
        orelse: Callable[[], list[Abstract]],
        names: Names | None = None,
    ) -> list[Abstract]:
        if isinstance(condition, Const):
            return then() if condition.value else orelse()
        merger, before, at, sides = Merger(self, next(SERIALS)), self.store, self.at, []
        try:
            for fill in (then, orelse):
                self.store = dict(before)
                with self.inside() as region:
                    sides.append((region, fill(), self.store))
        except Declined:
            self.store = before
            raise
        self.store = before
        slots = self._changed(merger, before, [store for _, _, store in sides])
        flows = [[*values, *(self._slot(s, store) for s in slots)] for _, values, store in sides]
        made = {slot: item for _, _, store in sides for slot, item in store.items()}
        self.store = {**made, **before}
        patterns = list(map(merger.either, *flows))
        if any(isinstance(slot, Local) and slot.frozen for slot in slots):
            raise NeedsConstant("a container is both changed and chosen in a branch")
        for (region, _, _), values in zip(sides, flows, strict=True):
            with self.inside(region):
                region.yields = self._fillers(merger, patterns, values)
        results: list[Value] = []
        merged = self._instances(merger, patterns, results, names or [], slots)
        if condition is not UNKNOWN:
            self.add(If(results, self.tested(condition), sides[0][0], sides[1][0], at))
        return merged

    def _changed(self, merger: Merger, before: Any, stores: list[Any]) -> list[Slot]:
        """The objects from before a branch or a loop that it changes."""
        changed = {
            slot: None
            for store in stores
            for slot, contents in store.items()
            if not (isinstance(slot, Local) and slot.serial > merger.mark)
            and contents is not before.get(slot)
        }
        return list(changed)

    def _slot(self, slot: Slot, store: dict[Slot, Abstract]) -> Abstract:
        if slot in store or isinstance(slot, Local):
            return store[slot]
        return self.world.part(slot[0], "object.__getattribute__({0}, {1})", slot[1], hint=slot[1])

    def _fillers(self, merger: Merger, patterns: list[Any], values: list[Any]) -> list[Operand]:
        pairs = zip(patterns, values, strict=True)
        return [filler for pair in pairs for filler in merger.fillers(*pair)]

    def _instances(
        self,
        merger: Merger,
        patterns: list[Any],
        made: list[Value],
        names: Names,
        slots: list[Slot],
    ) -> list[Abstract]:
        """New values for the patterns. The last of them are the contents of `slots`."""
        padded = names + [None] * (len(patterns) - len(names))
        values = [merger.instance(p, made, name) for p, name in zip(patterns, padded, strict=True)]
        count = len(values) - len(slots)
        self.store.update(zip(slots, values[count:], strict=True))
        return values[:count]

    # Loops

    def loop(
        self,
        items: Items | None,
        inits: list[Abstract],
        guard: int | None,
        body: Body,
        names: Names,
        key: Any,
    ) -> list[Abstract]:
        """Keep a loop as a loop if its types allow that, at once or after one iteration."""
        if items is not None and items.checks:
            return self._unrolled(items, self.static(items.length), inits, guard, body, names)
        try:
            try:
                return self._rolled(items, 0, inits, guard, body, names, key)
            except Unstable:
                return self._peeled(items, inits, guard, body, names, key)
        except NeedsConstant as failure:
            count = self._fixed_length(items)
            if items is None or count is None:
                raise failure from None
            return self._unrolled(items, count, inits, guard, body, names)

    def _fixed_length(self, items: Items | None) -> int | None:
        try:
            if items is None:
                return None
            if items.bounds:
                count = len(range(*(self.static(b, LONGEST_UNROLLED) for b in items.bounds)))
            else:
                count = self.static(items.length)
        except NeedsConstant:
            return None
        return count if count <= LONGEST_UNROLLED else None

    def _unrolled(
        self,
        items: Items,
        count: int,
        values: list[Abstract],
        guard: int | None,
        body: Body,
        names: Names,
    ) -> list[Abstract]:
        if items.bounds:
            numbers = range(*map(self.static, items.bounds))
            items = Items(Const(count), lambda i: Const(numbers[self.static(i)]), None)

        def step(position: int, carried: list[Abstract]) -> list[Abstract]:
            return body(items.item(Const(position)), carried)

        for position in range(count):
            going = Const(True) if guard is None else values[guard]
            run = functools.partial(step, position, values)
            values = self.branch(going, run, values.copy, names)
            items.check()
        return values

    def _peeled(
        self,
        items: Items | None,
        inits: list[Abstract],
        guard: int | None,
        body: Body,
        names: Names,
        key: Any,
    ) -> list[Abstract]:
        try:
            with self.tentatively():
                if items is not None:
                    self.require(self.invoke(Const(operator.gt), [items.length, Const(0)], {}))
                if guard is not None:
                    self.require(inits[guard])
                first = body(items and items.item(Const(0)), inits)
                rest = functools.partial(self._rolled, items, 1, first, guard, body, names, key)
                return self.branch(Const(True) if guard is None else first[guard], rest, first.copy)
        except Unstable as failure:
            raise NeedsConstant(failure.reason, failure.at) from None

    def _rolled(
        self,
        items: Items | None,
        skipped: int,
        inits: list[Abstract],
        guard: int | None,
        body: Body,
        names: Names,
        key: Any,
    ) -> list[Abstract]:
        merger, before, at = Merger(self, next(SERIALS)), self.store, self.at
        patterns = [Hole(v.type) if isinstance(v, (Value, Const)) and v.type else v for v in inits]
        key = (key, tuple(p.type if isinstance(p, Hole) else type(p) for p in patterns))
        for position, hole in enumerate(self.settled.get(key, ())):
            patterns[position] = hole or patterns[position]
        slots: list[Slot] = []
        self.loop_depth += 1
        try:
            while True:
                failures, index, self.store = len(self.failures or ()), Value(INT), dict(before)
                with self.inside(Region([] if items is None else [index])) as region:
                    carried = self._instances(merger, patterns, region.params, names, slots)
                    started = dict(self.store)
                    item = items and (index if items.bounds else items.item(index))
                    following = body(item, carried)
                    changed = self._changed(merger, started, [self.store])
                    added = [slot for slot in changed if slot not in slots]
                    slots, merger.changed = slots + added, bool(added)
                    patterns += [self._slot(slot, before) for slot in added]
                    following += [self._slot(slot, self.store) for slot in slots]
                    self.at = at
                    patterns = list(map(merger.widen, patterns, following))
                    if not merger.changed:
                        region.yields = self._fillers(merger, patterns, following)
                        break
                if self.failures:
                    del self.failures[failures:]
        finally:
            self.store, self.loop_depth = before, self.loop_depth - 1
        self.settled[key] = [p if isinstance(p, Hole) else None for p in patterns[: len(inits)]]
        starts = self._fillers(merger, patterns, [*inits, *(self._slot(s, before) for s in slots)])
        guard = guard and len(self._fillers(merger, patterns[:guard], inits[:guard]))
        if items is None and guard is not None and _only_waits(region, guard):
            raise Declined("nothing in this loop can end it, so it waits for another thread")
        results: list[Value] = []
        merged = self._instances(merger, patterns, results, names, slots)
        source = None if items is None else self._range(items, skipped)
        self.add(Loop(results, source, starts, region, guard, at))
        return merged

    def _range(self, items: Items, skipped: int) -> Pack:
        start, stop, step = items.bounds or (Const(0), items.length, Const(1))
        if skipped:
            start = self.invoke(Const(operator.add), [start, step], {})
        return Pack(range, (start, stop, step))


def _only_waits(body: Region, guard: int) -> bool:
    """Whether each pass of a `while` loop decides as the first did."""
    needed = set(values_in(body.yields[guard : guard + 1]))
    for op in reversed(body.ops):
        needed.update(uses([op]) if not needed.isdisjoint(op.results) else ())
    is_endless = getattr(body.yields[guard], "value", True)
    writes = any(op.effect is Effect.WRITES for op in calls(body.ops))
    return is_endless and not writes and needed.isdisjoint(body.params)


def _read(operand: Operand, scope: Scope) -> Abstract:
    if isinstance(operand, Const):
        return operand if type_of(operand.value) else known(operand.value)
    assert isinstance(operand, Value)
    return scope[operand]


def _parts(value: Abstract) -> list[Abstract]:
    """The local containers and unknown values in `value`."""
    if isinstance(value, Group):
        return [part for item in value.items for part in _parts(item)]
    return [value] if isinstance(value, Local) or value is UNKNOWN else []


def _name(value: Abstract, name: str) -> None:
    if isinstance(value, Value) and value.name is None:
        value.name = name
