"""Takes typed IR in which a list's arrays are rows of a column, and checks that no one could tell.

A row that is written is lent as a view. That is the item only until the list is given another, and
only if nothing else held the array that the row was filled from.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from adcompiler.ir.nodes import (
    Call,
    Declined,
    Function,
    Region,
    Value,
    calls,
    map_regions,
    operands,
    regions,
    values_in,
    walk,
)
from adcompiler.ops import effects
from adcompiler.typed.facts import analyse
from adcompiler.typed.preconditions import Timeline, listed


def copied(array: Any, column: Any) -> None:
    """Marks a copy of a row."""


def lent(array: Any, column: Any) -> None:
    """Marks a view of a row."""


def given(array: Any, column: Any) -> None:
    """Marks an array that has been copied into a column whose rows are lent."""


def used(array: Any) -> None:
    """Marks a place at which a view must still be the item."""


class Written(Declined):
    """Copies of the rows of these columns are written, so that the rows must be lent."""

    def __init__(self, columns: Iterable[Any]) -> None:
        super().__init__("it writes to an array that a list of unknown length holds")
        self.columns = [*columns]


def checked(function: Function) -> Function:
    """The function without its marks. Raises Declined if a loan could be noticed."""
    marks: dict[Any, list[Any]] = {mark: [] for mark in (copied, lent, given, used)}
    for op in calls(function.body.ops):
        if any(op.function is mark for mark in marks):
            marks[op.function].append(op)
    if not any(marks.values()):
        return function
    facts = analyse(function, ())
    if written := [op.args[1].value for op in marks[copied] if facts.is_written(op.args[0])]:
        raise Written(written)
    _Loans(function, facts.storage).check(marks[lent], marks[given])
    dropped = {op for ops in marks.values() for op in ops}

    def visit(region: Region) -> Region:
        kept = (op for op in region.ops if op not in dropped)
        return Region(region.params, [map_regions(op, visit) for op in kept], region.yields)

    return replace(function, body=visit(function.body))


class _Loans:
    def __init__(self, function: Function, storage: dict[Value, Any]) -> None:
        self.timeline, self.storage = Timeline(function.body), storage
        self.users: dict[Value, list[Any]] = collections.defaultdict(list)
        self.escaping = set(values_in(function.body.yields))
        for op in walk(function.body.ops):
            for value in values_in(operands(op)):
                self.users[value].append(op)
            if not isinstance(op, Call):
                yields = (item for region in regions(op) for item in region.yields)
                self.escaping.update(values_in((*operands(op), *yields)))

    def check(self, loans: list[Any], gifts: list[Any]) -> None:
        fills, writes = (collections.defaultdict[Any, list[Call]](list) for _ in range(2))
        for gift in gifts:
            fills[gift.args[1].value].append(gift)
        for loan in loans:
            uses, column = self._uses(loan.args[0], loan), loan.args[1].value
            self._check_unbroken(loan, uses, fills[column])
            writes[column] += [
                op for op in uses if any(self._shares(x, loan) for x in effects.written(op))
            ]
        for gift in gifts:
            made = self.timeline.allocation(gift.args[0])
            is_new = made and self.timeline.loops[made] == self.timeline.loops[gift]
            uses = self._uses(made.results, gift) if made and is_new else []
            if not is_new or sum(op.function is listed for op in uses) != 1:
                raise Declined("an array that is written is held by a list and elsewhere", gift.at)
            self._check_unbroken(gift, uses, writes[gift.args[1].value])

    def _shares(self, array: Value, mark: Any) -> bool:
        return self.storage[array] is self.storage[mark.args[0]]

    def _uses(self, arrays: Any, mark: Call) -> list[Any]:
        """The calls that take an array, or a view of it."""
        found: list[Any] = []
        pending = [arrays] if isinstance(arrays, Value) else [*arrays]
        while pending:
            if (value := pending.pop()) in self.escaping:
                raise Declined(
                    "an array of a list is written, and leaves a branch or a loop", mark.at
                )
            found += (own := self.users[value])
            views = (
                op for op in own if value is (effects.viewed(op) or effects.viewed_in_part(op))
            )
            pending += [op.results[0] for op in views]
        return found

    def _check_unbroken(self, mark: Call, uses: list[Call], changes: list[Call]) -> None:
        """None of `changes` may run between the mark and a use."""
        step, loops, last = self.timeline.step, self.timeline.loops, self.timeline.last
        for use in uses:
            inner = [loop for loop in loops[use] if step[loop] > step[mark]]
            end = last[inner[0]] if inner else step[use] + 1
            if any(step[mark] < step[change] < end for change in changes):
                raise Declined(
                    "an array of a list is written, and is used after it may be replaced", use.at
                )
