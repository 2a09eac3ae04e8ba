"""Sets apart the code that a back end accepts, and calls it as kernels instead.

A kernel is an outermost loop, or a run of array operations together with the loops among them.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from adcompiler.analysis import effects
from adcompiler.analysis.effects import KernelCall
from adcompiler.analysis.facts import Facts
from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Op,
    Region,
    Value,
    calls,
    free_values,
    map_regions,
    operands,
    regions,
    uses,
    values_in,
    walk,
)
from adcompiler.ir.types import Array
from adcompiler.runtime.support import same_value

FEWEST_FUSED = 3  # passes over arrays; fewer do not repay the call of a kernel
_MOST_BULK = 75  # outside the loops of a whole function, which keeps compiling to a few seconds
_LONGEST_RUN = 600


def outline(
    function: Function,
    facts: Facts,
    accepts: Callable[[Function], bool],
    fuses: Callable[[Call], bool] | None,
) -> Function:
    """`accepts` is given each candidate as a function, whose name its kernel is to have.

    `fuses` says which operations outside loops may be in one. Without it, only loops are kernels.
    """
    outliner = _Outliner(function, facts, accepts, fuses)
    return replace(function, body=outliner.region(function.body, fusing=fuses is not None))


def array_passes(ops: list[Op]) -> list[Call]:
    """The operations outside loops that go over a whole array."""
    found: list[Call] = []
    for op in ops:
        if isinstance(op, Call):
            found += [op] * effects.is_array_pass(op)
        elif not isinstance(op, Loop):
            found += (inner for side in regions(op) for inner in array_passes(side.ops))
    return found


def bulk(passes: Iterable[Call]) -> int:
    """A measure of the machine code for such operations. Elementwise ones share their loops."""
    return sum(
        1 if effects.is_elementwise(op.function) or op.function is np.array else 5 for op in passes
    )


class _Outliner:
    def __init__(
        self,
        function: Function,
        facts: Facts,
        accepts: Callable[[Function], bool],
        fuses: Callable[[Call], bool] | None,
    ) -> None:
        self.facts, self.accepts, self.fuses = facts, accepts, fuses
        body = function.body
        self.shapes = {op.result: op for op in calls(body.ops) if _is_whole_shape(op)}
        self.ordered = any(_depends_on_order(op, facts) for op in calls(body.ops))
        self.uses = collections.Counter([*uses(body.ops), *values_in(body.yields)])
        self.count = self.fused = 0

    def region(self, region: Region, fusing: bool) -> Region:
        ops = self._fused(region.ops, True) if fusing else self._singly(region.ops, False)
        return Region(region.params, ops, region.yields)

    def _singly(self, ops: list[Op], fusing: bool) -> list[Op]:
        out: list[Op] = []
        for op in ops:
            if isinstance(op, Loop):
                kernel = self._kernel([op]) if self._keeps_order(op) else None
                out += kernel or [map_regions(op, lambda inner: self.region(inner, False))]
            else:
                out.append(map_regions(op, lambda inner: self.region(inner, fusing)))
        return out

    def _fused(self, ops: list[Op], with_control: bool) -> list[Op]:
        out: list[Op] = []
        for run, joined in self._runs(ops, with_control):
            passes, loops = array_passes(run), sum(isinstance(op, Loop) for op in walk(run))
            worthwhile = joined and (len(passes) >= FEWEST_FUSED or (loops and passes))
            if worthwhile and (kernel := self._kernel(run)):
                self.fused += bulk(passes)
                out += kernel
            elif worthwhile and not all(isinstance(op, Call) for op in run):
                out += self._fused(run, False)
            else:
                out += self._singly(run, True)
        return out

    def _runs(self, ops: list[Op], with_control: bool) -> Iterator[tuple[list[Op], bool]]:
        """The operations in order, as runs that could be kernels and single ones that cannot."""
        run: list[Op] = []
        defined: set[Value] = set()
        size = 0
        for op in ops:
            fits = self.fused + size < _MOST_BULK and len(run) < _LONGEST_RUN
            if fits and (with_control or isinstance(op, Call)) and self._joins(op, defined):
                run.append(op)
                defined.update(op.results)
                size += bulk(array_passes([op]))
                continue
            yield from ((run, True), ([op], False))
            run, defined, size = [], set(), 0
        yield run, True

    def _joins(self, op: Op, defined: set[Value]) -> bool:
        if not isinstance(op, Call):
            return self._keeps_order(op)
        if op.function is same_value or op.function in effects.CHECKS:
            # A kernel drops these, which is right only for a value that it has made itself.
            return op.args[0] in defined
        values = (*op.results, *values_in(operands(op)))
        if not all(value.type or value in self.shapes for value in values):
            return False
        return self.fuses is not None and self._keeps_order(op) and self.fuses(op)

    def _keeps_order(self, op: Op) -> bool:
        return not (self.ordered and any(map(_inherits_order, calls([op]))))

    def _kernel(self, run: list[Op]) -> list[Op] | None:
        # A kernel takes and returns no tuples, so a shape is asked for again on the other side.
        inside = collections.Counter(uses(run))
        wanted = [v for op in run for v in op.results if self.uses[v] > inside[v]]
        after = [self.shapes[v] for v in wanted if v in self.shapes]
        kept = {*wanted, *uses(after)} - self.shapes.keys()
        results = [v for op in run for v in op.results if v in kept]
        ops: list[Op] = [*(self.shapes[v] for v in free_values(run) if v in self.shapes), *run]
        params, name = free_values(ops), f"kernel_{self.count + 1}"
        at = run[0].at._replace(is_first_write=False)
        if not self.accepts(Function(name, Region(params, ops, [*results]), at)):
            return None
        self.count += 1
        storage = self.facts.storage
        changed = {storage[v] for call in calls(ops) for v in effects.written(call)}
        writes = tuple(i for i, param in enumerate(params) if storage.get(param) in changed)
        callee = Const(KernelCall(name, writes))
        return [Call(results, callee, (*params,), {}, at, unpack=True), *after]


def _is_whole_shape(op: Call) -> bool:
    return bool(op.results) and op.result.type is None and effects.is_shape_query(op)


def _depends_on_order(op: Call, facts: Facts) -> bool:
    """Whether a result may show if an array lies in memory row by row."""
    options = (arg.value for arg in (*op.args, *op.kwargs.values()) if isinstance(arg, Const))
    if any(isinstance(option, str) and option.upper() in ("K", "A") for option in options):
        return True
    source = effects.viewed(op) if op.function in effects.RESHAPES else None
    return bool(source and source.type and source.type.ndim > 1 and facts.is_written(source))


def _inherits_order(op: Call) -> bool:
    """Whether NumPy may lay a new array out like an operand. A kernel always goes row by row."""
    return effects.viewed(op) is None and all(
        any(isinstance(v.type, Array) and v.type.ndim > 1 for v in values)
        for values in (op.results, values_in(op.args))
    )
