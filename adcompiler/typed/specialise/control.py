"""Evaluates regions of untyped IR. Branches on run-time values stay in the typed IR."""

from __future__ import annotations

import contextlib
import functools
import math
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
    Region,
    Try,
    Value,
)
from adcompiler.ir.types import INT, type_of
from adcompiler.locations import is_library, is_ours
from adcompiler.runtime import intrinsics
from adcompiler.runtime.intrinsics import UNSET
from adcompiler.runtime.speculation import leave_to_tape, require
from adcompiler.runtime.typed_only import new_table
from adcompiler.typed.specialise import columns, references
from adcompiler.typed.specialise.merging import Hole, Merger, made_at
from adcompiler.typed.specialise.outside import World
from adcompiler.typed.specialise.state import SEQUENCES, Mode, Slot, State
from adcompiler.typed.specialise.values import (
    SERIALS,
    UNKNOWN,
    Abstract,
    Generator,
    Group,
    Grows,
    Items,
    Local,
    NeedsConstant,
    Raises,
    TooLarge,
    Unreachable,
    Unstable,
    known,
)

Scope = dict[Value, Abstract]
Store = dict[Slot, Abstract]
Side = tuple[Region, list[Abstract], Store]
Names = list[str | None]
Body = Callable[[Abstract, list[Abstract]], list[Abstract]]
# So many operations are evaluated at most: a fixed number, and more for each in the source.
_FREE_OPERATIONS, _REPEATS = 10_000, 30


class Control(State):
    def __init__(self, at: Origin, world: World, mode: Mode) -> None:
        super().__init__(at, world, mode)
        self.evaluated = self.loop_depth = 0
        self.limit, self.met = math.inf, set[Op]()
        self.calls: list[Call] = []
        self.spoiled: set[Local] = set()  # in a survey, what an untyped call may have changed
        # The types that a loop settled on before, which spare nested loops their retries.
        self.settled: dict[Any, list[Hole | None]] = {}
        self.may_give_way = True  # whether a branch that cannot be typed is left to the tape
        self.catches = False  # whether a handler of the user's could catch an exception
        # The floating-point errors that are ignored here, and in the block that is about to begin.
        self.ignored: tuple[str, ...] = ()
        self.entering: tuple[str, ...] = ()

    def as_array(self, value: Abstract) -> Value | None:
        return references.as_array(self, value)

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
                if self.failures is None or not self._is_final(failure) or not self._is_users(op):
                    raise
                self.failures.append(failure)
                results = [UNKNOWN] * len(op.results)
            self._bind(op.results, results, scope)
        return [_read(item, scope) for item in region.yields]

    @contextlib.contextmanager
    def within(self, operations: int) -> Iterator[None]:
        """Raise TooLarge if a block evaluates more than so many operations."""
        limit, self.limit = self.limit, min(self.limit, self.evaluated + operations)
        try:
            yield
        finally:
            self.limit = limit

    def _is_final(self, failure: Declined) -> bool:
        """Whether no loop around this place, and no new attempt, could type it after all."""
        is_retried = isinstance(failure, (NeedsConstant, Unstable)) and self.loop_depth
        return not (is_retried or isinstance(failure, (Grows, TooLarge)))

    def _is_users(self, op: Op) -> bool:
        if self.mode is not Mode.USER:
            return False
        # A package's code is the user's only where none of the user's own has called it.
        name, callers = op.at.location.filename, (c.at.location.filename for c in self.calls)
        return not (is_library(name) and (is_ours(name) or not all(map(is_library, callers))))

    def _enter(self, op: Op) -> None:
        self.evaluated += 1
        self.met.add(op)
        if self.is_spent:
            raise TooLarge("inlined and unrolled, the function would be far longer than its source")
        if self._is_users(op):
            self.at = op.at._replace(ignored=self.ignored) if self.ignored else op.at

    @property
    def is_spent(self) -> bool:
        return self.evaluated > min(self.limit, _FREE_OPERATIONS + _REPEATS * len(self.met))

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
            if self.failures and any(
                p is UNKNOWN or p in self.spoiled for p in self._parts(operands)
            ):
                self.spoiled.update(self._parts(operands))
                return [UNKNOWN] * len(op.results)
            self.calls.append(op)
            try:
                mark = next(SERIALS)
                result = self.invoke(callee, args, kwargs)
                if isinstance(result, Local):
                    result = self.noted(result, tuple(self.calls), mark)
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
            source = None if op.source is None else _read(op.source, scope)
            region, first = op.body, op.source is not None

            def body(item: Abstract, carried: list[Abstract]) -> list[Abstract]:
                return self.evaluate(region, [item] * first + carried, scope)

            if isinstance(source, Generator) and op.guard is None:
                return self.consume(source, inits, body)
            items = source and self.take(source)
            return self.loop(items, inits, op.guard, body, names, (op, *self.calls))
        self._attempt(op, scope)
        return []

    def _parts(self, value: Abstract, depth: int = 2) -> list[Abstract]:
        """The local containers and unknown values in `value`."""
        if isinstance(value, Group):
            return [part for item in value.items for part in self._parts(item, depth)]
        if isinstance(value, Local) and value.kind is list and depth:
            return [value, *self._parts(self.store.get(value), depth - 1)]
        return [value] if isinstance(value, Local) or value is UNKNOWN else []

    def noted(self, made: Local, site: Any, mark: int) -> Abstract:
        """What a call has returned, in its planned form if it is new since `mark`."""
        if not made.sites:
            self._note_made(made, site)
        return references.boxed(self, made, site, mark)

    def _note_made(self, made: Local, site: Any) -> None:
        if made.kind in SEQUENCES:
            columns.note_made(self, made, site)
        elif made.kind is dict:
            made.sites = frozenset([site])
            if site in self.plan.columns:
                entries, table = self.entries(made), self.run(new_table)
                made.kind, self.store[made] = table.kind, self.store[table]
                for key, value in entries.items():
                    self.run(operator.setitem, made, known(key), value)

    def _attempt(self, op: Try, scope: Scope) -> None:
        """An exception abandons typed code, unless it is one that the types make certain."""
        if self.mode is Mode.RULE:
            raise Declined("a pullback cannot be abandoned, so it runs its own handlers")
        outer, self.catches = self.ignored, self.catches or not self.entering
        self.ignored, self.entering = tuple(sorted({*outer, *self.entering})), ()
        following, caught = op.orelse, []
        try:
            self.evaluate(op.body, [], scope)
        except Raises as certain:
            if op.handler is None or not any(step is certain.op for step in op.body.ops):
                raise
            # The handler learns its class alone. Any other use of it is declined.
            following, caught = op.handler, [Group(certain.error, ())]
        finally:
            self.ignored = outer
        self.evaluate(following, caught, scope)
        self.evaluate(op.final, [], scope)

    def take(self, items: Abstract) -> Items:
        """Use up an iterator."""
        if items is UNKNOWN:
            return Items(Value(INT), lambda _: UNKNOWN, None)
        if not isinstance(items, Items) or items.region is not self.region:
            raise Declined("an iterator is used in a way that is followed only at run time")
        items.region = None
        items.check()
        return items

    def consume(self, generator: Generator, inits: list[Abstract], body: Body) -> list[Abstract]:
        """Use up a generator, with a loop's body in the place of each `yield`."""
        if generator.region is not self.region:
            raise Declined("a generator is used in a way that is followed only at run time")
        generator.region, cell = None, self.new(Local, Group(tuple, (*inits,)))

        def step(item: Abstract) -> None:
            following = body(item, [*self.store[cell].items])
            self.change(cell, Group(tuple, (*following,)))

        generator.run(step)
        return [*self.store[cell].items]

    def branch(
        self,
        condition: Abstract,
        then: Callable[[], list[Abstract]],
        orelse: Callable[[], list[Abstract]],
        names: Names | None = None,
    ) -> list[Abstract]:
        if isinstance(condition, Const):
            return then() if condition.value else orelse()
        merger, before, at = Merger(self, next(SERIALS)), self.store, self.at
        sides: list[Any] = []
        try:
            for fill in (then, orelse):
                sides.append(self._side(fill, before))
        finally:
            self.store = before
        if (staying := self._staying(condition, sides)) is not None:
            return staying
        slots = self.changed(merger, before, [store for _, _, store in sides])
        flows = [[*values, *(self.slot(s, store) for s in slots)] for _, values, store in sides]
        made = {slot: item for _, _, store in sides for slot, item in store.items()}
        self.store = {**made, **before}
        patterns = merged_patterns(merger.either, flows[0], flows[1], slots)
        for slot in slots:
            if isinstance(slot, Local) and slot.frozen:
                raise self.shared("a container is both changed and chosen in a branch", slot)
        for (region, _, _), values in zip(sides, flows, strict=True):
            with self.inside(region):
                region.yields = self.fillers(merger, patterns, values)
        results: list[Value] = []
        merged = self.instances(merger, patterns, results, names or [], slots)
        if condition is not UNKNOWN:
            self.add(If(results, self.tested(condition), sides[0][0], sides[1][0], at))
        return merged

    def _side(self, fill: Callable[[], list[Abstract]], before: Store) -> Side | Declined:
        self.store = dict(before)
        try:
            with self.inside() as region:
                return region, fill(), self.store
        except Declined as failure:
            is_users = self.mode is Mode.USER and self.may_give_way
            if isinstance(failure, Unreachable) or (is_users and self._is_final(failure)):
                return failure
            raise

    def _staying(self, condition: Abstract, sides: list[Side | Declined]) -> list[Abstract] | None:
        """If one side abandons the code, the other is no branch at all. This gives its values.

        So a side that cannot be typed costs nothing until it runs, and the tape then takes over.
        """
        staying = [x for x in sides if isinstance(x, tuple) and not any(map(_abandons, x[0].ops))]
        if not staying and (failures := [side for side in sides if isinstance(side, Declined)]):
            raise failures[0]
        if len(staying) != 1 or self.mode is Mode.RULE or condition is UNKNOWN:
            return None
        region, values, self.store = staying[0]
        leaving = sides[is_then := sides[0] is staying[0]]
        if isinstance(leaving, Declined):
            at, test = (
                self.at,
                self.invoke(Const(operator.not_), [condition], {}) if is_then else condition,
            )
            with self.inside() as exit:
                self.at = leaving.at or at
                self.do(leave_to_tape, leaving.reason, effect=Effect.RAISES)
            self.add(If([], self.tested(test), exit, Region(), at))
        else:
            self.require(condition if is_then else self.run(operator.not_, condition))
        self.region.ops += region.ops
        return values

    def changed(self, merger: Merger, before: Any, stores: list[Any]) -> list[Slot]:
        """The objects from before a branch or a loop that it changes."""
        changed = {
            slot: None
            for store in stores
            for slot, contents in store.items()
            if not (isinstance(slot, Local) and slot.serial > merger.mark)
            and contents is not before.get(slot)
        }
        return list(changed)

    def slot(self, slot: Slot, store: dict[Slot, Abstract]) -> Abstract:
        if slot in store or isinstance(slot, Local):
            return store[slot]
        return self.world.part(slot[0], "object.__getattribute__({0}, {1})", slot[1], hint=slot[1])

    def fillers(self, merger: Merger, patterns: list[Any], values: list[Any]) -> list[Operand]:
        pairs = zip(patterns, values, strict=True)
        return [filler for pair in pairs for filler in merger.fillers(*pair)]

    def instances(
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

    loop: Callable[..., list[Abstract]]


def merged_patterns(
    merge: Any, firsts: list[Any], seconds: list[Any], slots: list[Slot]
) -> list[Any]:
    """A pattern for each pair. The last of them are the contents of `slots`."""
    owners, patterns = [None] * (len(firsts) - len(slots)) + slots, []
    for first, second, owner in zip(firsts, seconds, owners, strict=True):
        with made_at(getattr(owner, "sites", frozenset())):
            patterns.append(merge(first, second))
    return patterns


def _abandons(op: Op) -> bool:
    is_check = isinstance(op, Call) and op.function is require
    return is_check and isinstance(op.args[0], Const)  # type: ignore[union-attr]


def _read(operand: Operand, scope: Scope) -> Abstract:
    if isinstance(operand, Const):
        return operand if type_of(operand.value) else known(operand.value)
    assert isinstance(operand, Value)
    return scope[operand]


def _name(value: Abstract, name: str) -> None:
    if isinstance(value, Value) and value.name is None:
        value.name = name
