"""Where a forward pass defines each value and writes each storage, by numbered steps."""

from __future__ import annotations

import bisect

from adcompiler.ir.nodes import Call, Loop, Op, Region, Value, regions
from adcompiler.ops import effects
from adcompiler.ops.effects import KernelCall
from adcompiler.typed.facts import Facts, Storage

# A forward region: the step of its branch or loop, and which of its regions it is.
Key = tuple[int, int]
TOP: Key = (0, 0)


class Layout:
    def __init__(self, forward: Region, originals: dict[int, Op], facts: Facts) -> None:
        self.originals, self.facts = originals, facts
        self.home: dict[Value, Key] = {}
        self.regions: dict[Key, Region] = {}
        self.definitions: dict[Value, Call] = {}
        self.loops: dict[int, tuple[int, ...]] = {}  # the loops around each step
        self.last: dict[int, int] = {}  # the last step inside each
        self.writes: dict[Storage, list[int]] = {}
        self.lifetime: dict[Storage, tuple[int, ...]] = {}  # the loops that allocate it afresh
        self._visit(forward, TOP, ())

    def is_control(self, op: Op) -> bool:
        """Whether `op` is a branch or a loop of the user's, as opposed to one inside a rule."""
        return not isinstance(op, Call) and not isinstance(self.originals.get(op.at.step), Call)

    def _define(self, values: list[Value], key: Key, loops: tuple[int, ...]) -> None:
        for value in values:
            self.home[value] = key
            if storage := self.facts.storage.get(value):
                self.lifetime[storage] = _common(self.lifetime.get(storage, loops), loops)

    def _visit(self, region: Region, key: Key, loops: tuple[int, ...]) -> int:
        self.regions[key], last = region, key[0]
        self._define(region.params, key, loops[:-1])
        for op in region.ops:
            end = step = op.at.step
            self.loops[step] = loops
            self._define(op.results, key, loops)
            if isinstance(op, Call):
                self.definitions.update(dict.fromkeys(op.results, op))
                is_first = op.at.is_first_write or effects.is_first_write(op)
                for target in () if is_first else effects.written(op):
                    self.writes.setdefault(self.facts.storage[target], []).append(step)
            elif self.is_control(op):
                inside = (*loops, step) if isinstance(op, Loop) else loops
                for side, inner in enumerate(regions(op)):
                    end = max(end, self._visit(inner, (step, side), inside))
            # What is added to a loop, as the count of its passes is, has the loop's step.
            self.last[step] = max(end, self.last.get(step, 0))
            last = max(last, end)
        return last

    def is_written_between(self, storage: Storage, first: int, last: int) -> bool:
        steps = self.writes.get(storage, [])
        return bisect.bisect_right(steps, last) > bisect.bisect_right(steps, first)

    def may_overwrite(self, storage: Storage, write: int, read: int) -> bool:
        """Whether the step `write` can run after the step `read`, on the same allocation."""
        own = write == read and isinstance(
            getattr(self.originals[write], "function", 0), KernelCall
        )
        shared = _common(self.loops[write], self.loops[read])
        return (write >= read and not own) or len(shared) > len(self.lifetime[storage])


def _common(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(x for x, y in zip(a, b, strict=False) if x == y)
