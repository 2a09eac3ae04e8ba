"""Takes typed IR, and returns which arrays may share memory, and which values are active."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from adcompiler.ir.nodes import (
    Call,
    Function,
    If,
    Loop,
    Operand,
    Value,
    calls,
    definitions,
    values_in,
    walk,
)
from adcompiler.ir.types import Array, Buffered, is_inexact
from adcompiler.ops import effects


@dataclass(eq=False)
class Storage:
    """The memory that a set of arrays may share.

    It is `exposed` if the caller may hold two of them, and so could write one and read the other.
    """

    writes: list[Call] = field(default_factory=list)
    exposed: bool = False

    @property
    def is_pinned(self) -> bool:
        """Whether a view could be told from a copy."""
        return self.exposed or bool(self.writes)


@dataclass
class Facts:
    """A value is active if it may depend on a differentiated input.

    In forward mode it may depend on one that has a tangent instead. It is then only `moving`.
    """

    storage: dict[Value, Storage]
    active: set[Value]
    moving: set[Value]

    def copy(self) -> Facts:
        return Facts(dict(self.storage), set(self.active), set(self.moving))

    def in_either_mode(self) -> Facts:
        return Facts(self.storage, self.active | self.moving, set())

    def is_written(self, operand: Operand) -> bool:
        return isinstance(operand, Value) and bool(self.storage.get(operand, _UNWRITTEN).writes)

    def is_pinned(self, value: Value) -> bool:
        return self.storage.get(value, _UNWRITTEN).is_pinned

    def is_active(self, *items: Operand) -> bool:
        return not self.active.isdisjoint(values_in(items))

    def inherit(self, value: Value, source: Value) -> Value:
        """Record that a new value is another name for `source`, or a view of it."""
        if source in self.storage:
            self.storage[value] = self.storage[source]
        if source in self.active:
            self.active.add(value)
        if source in self.moving:
            self.moving.add(value)
        return value


_UNWRITTEN = Storage()


def analyse(
    function: Function,
    active: Iterable[Value],
    shared: Iterable[tuple[Value, Value]] = (),
    moving: Collection[Value] = (),
) -> Facts:
    """`active` are the differentiated parameters, and `shared` pairs those that may overlap."""
    storage = _storage(function, shared)
    _expose(function, storage)
    moved = _reached(_flows(function, storage), moving) if moving else set()
    return Facts(storage, _reached(_flows(function, storage), active), moved)


def passed_on(function: Function) -> Iterator[tuple[Operand, Value]]:
    """Each operand that a branch or a loop hands on, with the value that it becomes."""
    for op in walk(function.body.ops):
        if isinstance(op, If):
            for side in (op.then, op.orelse):
                yield from zip(side.yields, op.results, strict=True)
        elif isinstance(op, Loop):
            for sources in (op.inits, op.body.yields):
                yield from zip(sources, op.carried, strict=True)
            yield from zip(op.carried, op.results, strict=True)


def _storage(function: Function, shared: Iterable[tuple[Value, Value]]) -> dict[Value, Storage]:
    values = (*function.body.params, *definitions(function.body.ops))
    groups = {v: [v] for v in values if isinstance(v.type, (Array, Buffered))}
    views = ((effects.viewed(op), op.result) for op in calls(function.body.ops) if op.results)
    for a, b in (*views, *passed_on(function), *shared):
        if isinstance(a, Value) and a in groups and b in groups and groups[a] is not groups[b]:
            small, large = sorted((groups[a], groups[b]), key=len)
            large += small
            groups.update(dict.fromkeys(small, large))
    storages = {id(group): Storage() for group in groups.values()}
    storage = {value: storages[id(group)] for value, group in groups.items()}
    for op in calls(function.body.ops):
        for target in effects.written(op):
            storage[target].writes.append(op)
    return storage


def _expose(function: Function, storage: dict[Value, Storage]) -> None:
    """Mark the memory of each result that may be a view, a parameter or another result."""
    results = [value for value in values_in(function.body.yields) if value in storage]
    if not results:
        return
    sources: dict[Value, list[Operand]] = collections.defaultdict(list)
    for source, target in passed_on(function):
        sources[target].append(source)
    views: set[Value] = set()
    for call in calls(function.body.ops):
        if base := effects.viewed(call) or effects.viewed_in_part(call):
            sources[call.result].append(base)
            views.add(call.result)
    for op in function.body.ops:
        # Otherwise no state that starts as a parameter could be kept in registers. A `for` loop
        # that the general path hands over runs at least once, and only such results get written.
        if isinstance(op, Loop) and op.source is not None:
            sources.update((r, [y]) for r, y in zip(op.results, op.body.yields, strict=True))
    held = set(function.body.params)
    for result in dict.fromkeys(results):
        reached, pending = set[Value](), [result]
        while pending:
            if (value := pending.pop()) not in reached:
                reached.add(value)
                pending += values_in(sources[value])
        # A view has gaps and an order of its own, which a copy would lose.
        storage[result].exposed |= not (held.isdisjoint(reached) and views.isdisjoint(reached))
        held |= reached


Flow = tuple[Value | Storage, Value | Storage]


def _flows(function: Function, storage: dict[Value, Storage]) -> Iterator[Flow]:
    """Each step that a derivative can take, as its source and its target."""
    for value, memory in storage.items():
        if memory.writes or isinstance(value.type, Buffered):
            yield from ((value, memory), (memory, value))
    for source, target in passed_on(function):
        if isinstance(source, Value):
            yield source, target
    for op in calls(function.body.ops):
        sources = values_in(effects.differentiable_operands(op))
        yield from itertools.product(sources, (*op.results, *effects.written(op)))


def _reached(flows: Iterable[Flow], seeds: Iterable[Value]) -> set[Value]:
    following: dict[Value | Storage, list[Value | Storage]] = collections.defaultdict(list)
    for source, target in flows:
        following[source].append(target)
    reached: set[Value | Storage] = set()
    pending: list[Value | Storage] = list(seeds)
    while pending:
        item = pending.pop()
        if item not in reached and (isinstance(item, Storage) or is_inexact(item.type)):
            reached.add(item)
            pending += following[item]
    return {item for item in reached if isinstance(item, Value)}


def useful(function: Function, facts: Facts) -> set[Value]:
    """The values from which a derivative can reach a result, or the caller's memory."""
    backwards = ((target, source) for source, target in _flows(function, facts.storage))
    return _reached(backwards, (*values_in(function.body.yields), *function.body.params))
