"""Gives the pullback the forward values that it uses, and decides which writes must be logged.

A value is computed again if that is cheap, and is otherwise saved: once, if it lies outside all
loops and branches, and else on the tape, at the end of its region. A write is logged only if a
pullback reads memory that it may overwrite.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, field, replace

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Effect,
    Op,
    Operand,
    Origin,
    Pack,
    Region,
    Value,
    calls,
    map_regions,
    operand_key,
    operands,
    regions,
    substitute,
    values_in,
    walk,
)
from adcompiler.ir.types import Array, Buffered, Scalar, is_inexact
from adcompiler.ops import effects
from adcompiler.ops.record import Cost, Pointwise, operation_of
from adcompiler.typed.facts import Storage
from adcompiler.typed.reverse.timeline import TOP, Key, Layout


def hoist_shapes(pullback: Region, layout: Layout) -> Region:
    """Take in the forward pass the shapes of the arrays of which the pullback needs no more."""
    queries = [op for op in calls(pullback.ops) if effects.is_shape_query(op)]
    asked = set(queries)
    read = {v for op in walk(pullback.ops) if op not in asked for v in values_in(operands(op))}
    taken: dict[object, Value] = {}
    moved: dict[Value, Operand] = {}
    for op in queries:
        array = op.args[0]
        if not isinstance(array, Value) or array not in layout.home or array in read:
            continue
        definition = layout.definitions.get(array)
        if definition and layout.facts.is_written(array) and effects.viewed(definition):
            continue
        key = (array, op.function, *(getattr(arg, "value", arg) for arg in op.args[1:]))
        if key not in taken:
            what = "shape" if op.result.type is None else "length"
            taken[key] = Value(op.result.type, f"{array.name}_{what}" if array.name else what)
            region = layout.regions[layout.home[array]]
            at = region.ops[-1].at if region.ops else op.at
            region.ops.append(hoisted := replace(op, results=[taken[key]], at=at))
            layout.definitions[taken[key]] = hoisted
            layout.home[taken[key]] = layout.home[array]
        moved[op.result] = taken[key]

    def without(region: Region) -> Region:
        kept = [op for op in region.ops if not (op in asked and op.results[0] in moved)]
        return Region(region.params, [map_regions(op, without) for op in kept], region.yields)

    return substitute(without(pullback), moved)


def reuse_results(pullback: Region, layout: Layout) -> Region:
    """Where a slope is a dear function that the forward pass has too, as for a sine, take that."""

    def key(op: Call) -> object:
        return op.function, op.result.type, *map(operand_key, op.args)

    def is_dear(op: Call) -> bool:
        record = operation_of(op.function).pointwise
        is_call = record and record.c and not op.kwargs and len(op.results) == 1
        return bool(is_call and isinstance(op.result.type, Scalar))

    made = {(layout.home[v], key(op)): v for v, op in layout.definitions.items() if is_dear(op)}
    reused: dict[Value, Operand] = {}
    for op in filter(is_dear, calls(pullback.ops)):
        results = layout.originals[op.at.step].results if op.at.step in layout.originals else ()
        if results and (found := made.get((layout.home.get(results[0], TOP), key(op)))):
            reused[op.result] = found
    return substitute(pullback, reused) if reused else pullback


@dataclass
class _Frame:
    key: Key
    known: set[Value]
    ops: list[Op] = field(default_factory=list)
    saved: list[Value] = field(default_factory=list)
    at: Origin | None = None  # the origin of the operation now being supplied


class Plan:
    """`budget` is how many cheap operations are worth one value less on the tape."""

    def __init__(self, pullback: Region, layout: Layout, budget: int, tape: Value) -> None:
        self.layout, self.budget, self.tape = layout, budget, tape
        self.saved: dict[Key, list[Value]] = {}
        self.reads: set[tuple[Storage, int]] = set()
        self.kept: set[Storage] = set()  # those from which values are computed again
        self.frames: dict[Key, _Frame] = {}
        self.used = {v for op in walk(pullback.ops) for v in values_in(operands(op))}
        self.pullback = self._region(pullback, TOP)

    def logged(self) -> set[tuple[Storage, int]]:
        """The writes whose old contents a pullback may read."""
        # Of the reads in the same loops, the first two have all the writes that any has after it.
        firsts: dict[tuple[Storage, tuple[int, ...]], list[int]] = {}
        for storage, read in self.reads:
            steps = firsts.setdefault((storage, self.layout.loops[read]), [])
            steps[:] = sorted([*steps, read])[:2]
        return {
            (storage, write)
            for (storage, _), steps in firsts.items()
            for read in steps
            for write in self.layout.writes.get(storage, ())
            if self.layout.may_overwrite(storage, write, read)
        }

    def _region(self, region: Region, key: Key) -> Region:
        self.frames[key] = frame = _Frame(key, set(region.params))
        for op in region.ops:
            frame.at = op.at
            if self.layout.is_control(op):
                self._supply(operands(op), None)
                sides = iter(range(2))
                op = map_regions(op, lambda r: self._region(r, (op.at.step, next(sides))))  # noqa: B023
            else:
                for inner in walk([op]):
                    yields = [item for part in regions(inner) for item in part.yields]
                    shape_only = isinstance(inner, Call) and effects.is_shape_query(inner)
                    self._supply([*operands(inner), *yields], None if shape_only else op.at.step)
            frame.ops.append(op)
        self._supply(region.yields, None)
        del self.frames[key]
        if frame.saved:
            self.saved[key] = frame.saved
        if frame.saved and key != TOP:
            at = self.layout.originals[key[0]].at
            pop = Call(frame.saved, Const(list.pop), (self.tape,), {}, at, unpack=True)
            frame.ops.insert(0, replace(pop, unpack=len(frame.saved) > 1))
        return Region(region.params, frame.ops, region.yields)

    def _supply(self, items: list[Operand], reading_step: int | None) -> None:
        for value in values_in(items):
            if value in self.layout.home:
                self._need(value)
                if reading_step is not None:
                    self._note_read(value, reading_step)

    def _note_read(self, value: Value, step: int) -> None:
        storage, definition = self.layout.facts.storage, self.layout.definitions.get(value)
        if isinstance(value.type, (Scalar, Buffered)):
            return
        if value in storage:
            self.reads.add((storage[value], step))
        elif definition is None or not effects.is_shape_query(definition):
            # It was made by a rule or a kernel, and may hold any array of that operation.
            op = self.layout.originals[step]
            arrays = [*values_in(operands(op)), *op.results] if isinstance(op, Call) else []
            self.reads.update((storage[array], step) for array in arrays if array in storage)

    def _need(self, value: Value) -> None:
        frame = self.frames[self.layout.home[value]]
        if value in frame.known:
            return
        if self._cost(value, frame, {}) > self.budget:
            frame.saved.append(value)
            if getattr(self.layout.definitions.get(value), "function", None) is len:
                value.name = value.name or "n"
        else:
            op = self.layout.definitions[value]
            for operand in values_in(op.args):
                self._need(operand)
            if storage := self._storage_read(op):
                self.reads.add((storage, op.at.step))
                self.kept.add(storage)
            frame.ops.append(replace(op, at=frame.at or op.at, effect=Effect.NONE))
        frame.known.add(value)

    def _storage_read(self, op: Call) -> Storage | None:
        if op.function is not operator.getitem or not isinstance(op.result.type, Scalar):
            return None
        array = op.args[0]
        return self.layout.facts.storage.get(array) if isinstance(array, Value) else None

    def _cost(self, value: Value, frame: _Frame, seen: dict[object, int]) -> int:
        """How many operations it takes to compute `value` again, from what the frame has."""
        op, never = self.layout.definitions.get(value), self.budget + 1
        if op is None or not self._is_cheap(op, frame):
            return never
        is_view = isinstance(value.type, (Array, Buffered))
        cost = 0 if is_view else 1
        if (storage := self._storage_read(op)) and self._is_kept_for_it(storage, frame):
            cost += 0 if storage in seen else self.budget // 2  # two cost more than one value
            seen[storage] = 0
        for operand in values_in(op.args):
            if self.layout.home[operand] != frame.key or operand in frame.known or operand in seen:
                continue
            seen[operand] = 0
            inner = self._cost(operand, frame, seen) if len(seen) < 4 * never else never
            # An operand that is saved anyway is free, and so is the base of a view.
            free = inner >= never and (operand in self.used or isinstance(operand.type, Buffered))
            cost += 0 if free else inner
        return min(cost, never)

    def _is_kept_for_it(self, storage: Storage, frame: _Frame) -> bool:
        """Whether a pass over an array would keep one from each turn of a loop, by reading it."""
        is_temporary = self.layout.lifetime.get(storage) and storage not in self.kept
        return bool(is_temporary and self._is_in_bulk(frame))

    def _is_in_bulk(self, frame: _Frame) -> bool:
        return getattr(self.layout.originals[frame.key[0]], "unordered", False)

    def _is_cheap(self, op: Call, frame: _Frame) -> bool:
        function, kind = op.function, op.result.type
        if op.unpack or op.kwargs or op.effect is Effect.WRITES:
            return False
        if function is getattr or function is np.transpose:
            return effects.viewed(op) is not None
        if frame.key == TOP:
            return False
        if not isinstance(kind, Scalar):
            return function is operator.getitem and effects.viewed(op) is not None
        if storage := self._storage_read(op):
            now = self.layout.last[frame.at.step] if frame.at and frame.at.step else 0
            unchanged = not self.layout.is_written_between(storage, op.at.step, now)
            return unchanged and effects.is_basic_index(op.args[1])
        if not all(isinstance(arg.type, Scalar) for arg in op.args):
            return False
        in_bulk = self._is_in_bulk(frame)
        record = operation_of(function).pointwise or Pointwise()
        if record.ufunc is np.power:
            powers = (2, 3, 4) if in_bulk else (2,)
            return isinstance(op.args[1], Const) and op.args[1].value in powers
        most = Cost.LESS_IN_BULK if in_bulk else Cost.LESS
        return record.cost <= most or not is_inexact(kind) or isinstance(function, type)


def add_saves(plan: Plan, tape: Value) -> None:
    """Have each region of the forward pass end by putting on the tape what its pullback takes."""
    for key, values in plan.saved.items():
        if key != TOP:
            item = values[0] if len(values) == 1 else Pack(tuple, (*values,))
            region = plan.layout.regions[key]
            at = region.ops[-1].at if region.ops else plan.layout.originals[key[0]].at
            region.ops.append(Call([], Const(list.append), (tape, item), {}, at))
