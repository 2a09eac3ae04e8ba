"""Takes typed IR, and marks each write to elements that nothing has read yet.

Such a write needs no undoing, and cannot overlap its own source. So it is with an array that is
filled before it is used, and with a recurrence that reads only behind the index that it writes.
"""

from __future__ import annotations

import collections
import operator
from dataclasses import dataclass
from typing import Any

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
    marked,
    operands,
    regions,
    values_in,
)
from adcompiler.ir.types import INT
from adcompiler.ops import effects
from adcompiler.ops.record import Reads, operation_of
from adcompiler.typed.facts import Facts


@dataclass
class _Access:
    """`index` is the first that was applied to the allocation, and empty if it is not known."""

    index: tuple[Operand, ...]
    step: int
    loops: tuple[Loop, ...]


def mark_first_writes(function: Function, facts: Facts) -> Function:
    survey = _Survey(function.body, facts)
    first = {op for op, root, write in survey.writes if survey.is_first(root, write)}
    return marked(function, first, is_first_write=True)


class _Survey:
    """Follows each allocation through its views. To pass one on counts as reading all of it."""

    def __init__(self, body: Region, facts: Facts) -> None:
        self.facts, self.step = facts, 0
        self.places: dict[Value, tuple[Value, tuple[Operand, ...] | None]] = {}
        self.depths: dict[Value, int] = {}  # how many loops make an allocation afresh
        self.reads: dict[Value, list[_Access]] = collections.defaultdict(list)
        self.writes: list[tuple[Op, Value, _Access]] = []
        self.ends: dict[Loop, int] = {}
        self.sums: dict[Operand, tuple[Operand, int]] = {}  # a value as another plus a constant
        for param in body.params:
            self._allocate(param, ())
        self._visit(body, ())

    def _allocate(self, value: Value, loops: tuple[Loop, ...]) -> None:
        if self.facts.is_written(value):
            self.places[value], self.depths[value] = (value, None), len(loops)

    def _access(self, array: Value, index: Operand | None) -> tuple[Value, tuple[Operand, ...]]:
        root, applied = self.places[array]
        if applied is None and index is not None and effects.is_basic_index(index):
            applied = effects.index_parts(index)
            if any(isinstance(part, Const) and part.type is None for part in applied):
                applied = ()  # a new axis or an ellipsis shifts the others
        return root, applied or ()

    def _read(self, items: Any, loops: tuple[Loop, ...], index: Operand | None = None) -> None:
        for value in values_in(items):
            if value in self.places:
                root, applied = self._access(value, index)
                self.reads[root].append(_Access(applied, self.step, loops))

    def _pass_on(self, items: list[Operand], loops: tuple[Loop, ...]) -> None:
        for value in values_in(items):
            if value in self.places:
                self.reads[self.places[value][0]].append(_Access((), self.step, loops))

    def _visit(self, region: Region, loops: tuple[Loop, ...]) -> None:
        for op in region.ops:
            self.step += 1
            if isinstance(op, Call):
                self._call(op, loops)
                continue
            self._pass_on(operands(op), loops)
            for inner in regions(op):
                self._visit(inner, (*loops, op) if isinstance(op, Loop) else loops)
            if isinstance(op, Loop):
                self.ends[op] = self.step
        self.step += 1
        self._pass_on(region.yields, loops)

    def _call(self, op: Call, loops: tuple[Loop, ...]) -> None:
        function, args = op.function, op.args
        index, reads = effects.index_of(op), operation_of(function).reads
        if effects.is_shape_query(op):
            return
        if base := effects.viewed(op):
            if base in self.places:
                self.places[op.result] = self._access(base, index)
            self._read(args[1:], loops)
            return
        if index and effects.written(op) and isinstance(args[0], Value) and args[0] in self.places:
            root, applied = self._access(args[0], index)
            self.writes.append((op, root, _Access(applied, self.step, loops)))
        elif reads is not Reads.LIKE:
            self._read(args[:1], loops, index)
        self._read((*args[1:], *op.kwargs.values()), loops)
        for result in op.results:
            self._allocate(result, loops)
        # The pullback of any other operation may read its result.
        if reads is not Reads.COPY and self.facts.is_active(*effects.differentiable_operands(op)):
            self._read(op.results, loops)
        if function in (operator.add, operator.sub) and op.result.type == INT:
            a, b = args[::-1] if function is operator.add and isinstance(args[0], Const) else args
            if isinstance(b, Const):
                variable, offset = self.sums.get(a, (a, 0))
                self.sums[op.result] = variable, function(offset, b.value)

    def is_first(self, root: Value, write: _Access) -> bool:
        depth = self.depths[root]
        end = self.ends[write.loops[depth]] if len(write.loops) > depth else write.step
        for read in self.reads[root]:
            if read.step > end:
                break
            if not self._never_before(read, write, depth):
                return False
        return True

    def _never_before(self, read: _Access, write: _Access, depth: int) -> bool:
        """Whether an element that `read` takes is never written afterwards by `write`."""
        for loop, other in zip(write.loops[depth:], read.loops[depth:], strict=False):
            if loop is not other:
                break
            leads = [self._lead(loop, *pair) for pair in zip(write.index, read.index, strict=False)]
            if any(lead is not None and lead > 0 for lead in leads):
                return True
            if 0 not in leads:
                return False
        return read.step > write.step

    def _lead(self, loop: Loop, written: Operand, read: Operand) -> int | None:
        """How far one index is ahead of another, if both follow the loop and are never negative."""
        if not isinstance(loop.source, Pack):
            return None
        start, stop, step = (getattr(bound, "value", None) for bound in loop.source.items)
        (a, ahead), (b, behind) = (self.sums.get(part, (part, 0)) for part in (written, read))
        if not step or a is not loop.body.params[0] or b is not a:
            return None
        least = start if step > 0 else None if stop is None else stop + 1
        if least is None or least + min(ahead, behind) < 0:
            return None
        return ahead - behind if step > 0 else behind - ahead
