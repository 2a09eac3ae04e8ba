"""Takes typed IR, and checks what the specialiser assumed of code that it had not yet seen."""

from __future__ import annotations

import collections
import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from adcompiler.ir.nodes import (
    Call,
    Declined,
    Function,
    Loop,
    Op,
    Region,
    Value,
    calls,
    map_regions,
    operands,
    regions,
    values_in,
    walk,
)
from adcompiler.ir.simplify import simplify
from adcompiler.ir.types import TEXT, Handle
from adcompiler.ops import effects
from adcompiler.runtime.text_table import Texts
from adcompiler.typed.facts import Facts, analyse


def listed(array: Any, is_put: bool) -> None:
    """Marks an array that is copied into a list's columns, or is a copy out of them."""


def constant(*operands: Any) -> None:
    """Marks the operands of a call, such as a draw, that has no derivative in them."""


def checked(
    function: Function,
    active: Iterable[Value],
    reads_early: bool,
    lists_leave: bool,
    holds_copies: bool,
) -> Function:
    """The function without its marks. Raises Declined if an assumption fails.

    With `reads_early`, the guard has computed with memory that inputs may share. With
    `lists_leave`, the function returns a list of arrays that was columns. With `holds_copies`, some
    columns are copies of the caller's arrays.
    """
    every = list(calls(function.body.ops))
    marks, draws = ([op for op in every if op.function is mark] for mark in (listed, constant))
    lookups = [op for op in every if op.function is operator.eq and op.args[0].type == TEXT]
    lookups += [op for op in every if op.function is Texts.code]
    if not (marks or draws or lookups or reads_early):
        return function
    facts = analyse(function, active)
    spelled = _spelled(function, facts) if lookups else set()
    for op in lookups:
        if not spelled.isdisjoint(op.args):
            raise Declined("a text that spells a differentiated value may be a key", op.at)
    for op in draws:
        if facts.is_active(*op.args):
            raise Declined(
                "this call is given a differentiated value, which is followed only at run time",
                op.at,
            )
    for param in function.body.params if reads_early else ():
        if facts.is_written(param):
            at = facts.storage[param].writes[0].at
            raise Declined("it writes to an array that a table may share", at)
    timeline = Timeline(function.body)
    _check_unwritten(marks, facts, timeline)
    _check_unshared(function, marks, facts, timeline, lists_leave, holds_copies)

    dropped = {*marks, *draws}

    def visit(region: Region) -> Region:
        kept = (op for op in region.ops if op not in dropped)
        return Region(region.params, [map_regions(op, visit) for op in kept], region.yields)

    return simplify(replace(function, body=visit(function.body)))


def _spelled(function: Function, facts: Facts) -> set[Value]:
    """The texts that may be made from an active value."""
    spelled: set[Value] = set()
    while True:
        count = len(spelled)
        for op in walk(function.body.ops):
            given = [*values_in([*operands(op), *(y for r in regions(op) for y in r.yields)])]
            if not spelled.isdisjoint(given) or (type(op) is Call and facts.is_active(*given)):
                made = [*op.results, *(param for r in regions(op) for param in r.params)]
                spelled.update(value for value in made if isinstance(value.type, Handle))
        if len(spelled) == count:
            return spelled


class Timeline:
    """The operations in the order of the text, with the loops around each."""

    def __init__(self, body: Region) -> None:
        self.step: dict[Op, int] = {}
        self.last: dict[Op, int] = {}  # the last step inside each
        self.loops: dict[Op, tuple[Op, ...]] = {}
        self.definitions: dict[Value, Call] = {}
        self._visit(body, ())

    def _visit(self, region: Region, loops: tuple[Op, ...]) -> None:
        for op in region.ops:
            self.step[op], self.loops[op] = len(self.step), loops
            if isinstance(op, Call):
                self.definitions.update(dict.fromkeys(op.results, op))
            for inner in regions(op):
                self._visit(inner, (*loops, op) if isinstance(op, Loop) else loops)
            self.last[op] = len(self.step)

    def allocation(self, array: Value) -> Call | None:
        """The call that made an array's memory, if that is certain."""
        op = self.definitions.get(array)
        base = op and effects.viewed(op)
        return self.allocation(base) if base else op

    def before(self, write: Call, array: Value) -> range:
        """The steps that may have run on the same memory before a write does."""
        made = self.allocation(array)
        first = self.step[made] if made else -1
        loops = [loop for loop in self.loops[write] if self.step[loop] > first]
        return range(first, self.last[loops[0]] if loops else self.step[write])


def _check_unwritten(marks: list[Call], facts: Facts, timeline: Timeline) -> None:
    for mark in marks:
        for write in facts.storage[mark.args[0]].writes:  # type: ignore[index]
            if timeline.step[mark] in timeline.before(write, effects.written(write)[0]):
                raise Declined(
                    "it writes to an array that a list of unknown length holds", write.at
                )


def _check_unshared(
    function: Function,
    marks: list[Call],
    facts: Facts,
    timeline: Timeline,
    lists_leave: bool,
    holds_copies: bool,
) -> None:
    """Whoever gets a copy could write to it, and see that what it stands for stays as it was."""
    outputs = [facts.storage.get(value) for value in values_in(function.body.yields)]
    memories = {mark: facts.storage[mark.args[0]] for mark in marks}  # type: ignore[index]
    puts = [mark for mark in marks if mark.args[1].value]  # type: ignore[union-attr]
    taken = {memories[mark] for mark in marks if mark not in puts}
    leaving = lists_leave + sum(memory in taken for memory in outputs)
    if leaving and holds_copies:
        raise Declined("it may return an array of a long list that was made before the call")
    sharers = collections.Counter([*facts.storage.values(), *memories.values(), *outputs])
    for mark in puts if leaving else ():
        made = timeline.allocation(mark.args[0])  # type: ignore[arg-type]
        is_new = made is not None and timeline.loops[made] == timeline.loops[mark]
        if leaving > 1 or not is_new or sharers[memories[mark]] > 2:
            raise Declined(
                "a list of unknown length returns an array that is held elsewhere", mark.at
            )
