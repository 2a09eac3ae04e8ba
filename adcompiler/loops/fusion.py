"""Takes typed IR, and finds the arrays whose uses all end up in one loop."""

from __future__ import annotations

import collections

from adcompiler.ir.nodes import Call, Op, Region, Value, operands, regions, values_in
from adcompiler.ops import effects


class Fusion:
    """The values that are `single` need not be stored, however many operations use them.

    `last_use` has the last operation or region that takes a value's elements.
    """

    def __init__(self, body: Region) -> None:
        self.single: set[Value] = set()
        self.last_use: dict[Value, Op | Region] = {}
        self._loops: dict[Value, set[Op | Region]] = collections.defaultdict(set)
        self.add(body)

    def add(self, region: Region) -> None:
        for value in values_in(region.yields):
            self._use(value, region, region)
        for op in reversed(region.ops):
            for inner in reversed(regions(op)):
                self.add(inner)
            loop: Op | Region = op
            if isinstance(op, Call):
                if effects.is_shape_query(op) or effects.is_check(op):
                    continue
                if op.results and len(loops := self._loops[op.result]) <= 1:
                    self.single.add(op.result)
                    if loops and effects.is_elementwise(op.function):
                        (loop,) = loops
            for value in values_in(operands(op)):
                self._use(value, op, loop)

    def _use(self, value: Value, user: Op | Region, loop: Op | Region) -> None:
        self.last_use.setdefault(value, user)
        self._loops[value].add(loop)
