"""Sets apart the code that a back end accepts, and calls it as kernels instead.

A kernel is an outermost loop, or a run of array operations together with the loops among them.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Op,
    Region,
    Value,
    calls,
    definitions,
    free_values,
    map_regions,
    regions,
    uses,
    values_in,
    walk,
)
from adcompiler.ir.types import is_complex
from adcompiler.locations import Location
from adcompiler.loops.compositions import without_compositions
from adcompiler.loops.numbers import has_machine_type
from adcompiler.ops import effects
from adcompiler.ops.effects import KernelCall
from adcompiler.ops.record import Reads, operation_of
from adcompiler.runtime.registry import Elementwise, find_rule
from adcompiler.runtime.support import same_value
from adcompiler.typed.facts import Facts

Refuses = Callable[[Call, bool], Any]  # it takes a call, and whether that is in a loop
FEWEST_FUSED = 3  # passes over arrays; fewer do not repay the call of a kernel
_MOST_BULK = 120  # outside the loops of a whole function, which keeps compiling to a few seconds
_LONGEST_RUN = 600
_MOST_WHOLE_BULK, _MOST_OPERATIONS = 1500, 6000  # of a function that is one kernel
_FUSED = ("int32", "int64", "float32", "float64", "complex64", "complex128")


def outline(
    function: Function, facts: Facts, refuses: Refuses, fusing: bool, opened: Collection[Location]
) -> tuple[Function, list[Function]]:
    """The function with calls of kernels, and those kernels. None has a call that is refused.

    Without `fusing`, only loops are kernels. Those at the `opened` places are not.
    """
    every = list(calls(function.body.ops))
    pairs = [op for op in every if op.function is same_value]
    rare = {
        v for op in every if isinstance(find_rule(op.function), Elementwise) for v in op.results
    }
    kept = {op.result for op in pairs if op.args[0] in rare or not fusing}
    while True:
        # A composition serves only a call that stays outside the kernels, and would split them.
        lean = without_compositions(function, kept)
        outliner = _Outliner(lean, facts, refuses, opened)
        body = outliner.region(lean.body, fusing)
        own = (op for op in calls(body.ops) if not isinstance(op.function, KernelCall))
        left = {value for op in own for value in op.results} & {op.result for op in pairs}
        if left <= kept:
            return replace(function, body=body), outliner.kernels
        kept |= left


def lowered_calls(op: Op) -> Iterator[Call]:
    """The calls that a kernel would have to lower for an operation."""
    alone = Function("", Region([], [op], [*op.results]), op.at)
    return calls([op] if isinstance(op, Call) else without_compositions(alone).body.ops)


def array_passes(ops: list[Op]) -> list[Call]:
    """The operations outside loops that go over a whole array."""
    found: list[Call] = []
    for op in ops:
        if isinstance(op, Call):
            found += [op] * effects.is_array_pass(op)
        elif not isinstance(op, Loop):
            found += (inner for side in regions(op) for inner in array_passes(side.ops))
    return found


def repays_a_kernel(passes: list[Call]) -> bool:
    """NumPy's exponential of complex numbers is slow enough to do so alone."""
    dear = (
        operation_of(op.function).pointwise
        for op in passes
        if op.results and is_complex(op.result.type)
    )
    return len(passes) >= FEWEST_FUSED or any(
        record and record.vectorised == "exp" for record in dear
    )


def bulk(passes: Iterable[Call]) -> int:
    """A measure of the machine code for such operations. Elementwise ones share their loops."""
    records = (operation_of(op.function) for op in passes)
    return sum(1 if record.pointwise or record.reads is Reads.COPY else 5 for record in records)


def fits_one_kernel(every: list[Call]) -> bool:
    """Whether all the calls of a function are compiled in some seconds."""
    is_short = len(every) <= _MOST_OPERATIONS
    return is_short and bulk(filter(effects.is_array_pass, every)) <= _MOST_WHOLE_BULK


class _Outliner:
    def __init__(
        self, function: Function, facts: Facts, refuses: Refuses, opened: Collection[Location]
    ) -> None:
        self.facts, self.refuses, self.opened = facts, refuses, opened
        self.kernels: list[Function] = []
        body = function.body
        self.shapes = {op.result: op for op in calls(body.ops) if _is_whole_shape(op)}
        self.uses = collections.Counter([*uses(body.ops), *values_in(body.yields)])
        self.fused = 0

    def region(self, region: Region, fusing: bool) -> Region:
        ops = self._fused(region.ops) if fusing else self._singly(region.ops, False)
        return Region(region.params, ops, region.yields)

    def _singly(self, ops: list[Op], fusing: bool) -> list[Op]:
        out: list[Op] = []
        for op in ops:
            if isinstance(op, Loop) and op.at.location not in self.opened and self._is_compiled(op):
                out += self._kernel([op])
            else:
                visit = functools.partial(self.region, fusing=fusing and not isinstance(op, Loop))
                out.append(map_regions(op, visit))
        return out

    def _fused(self, ops: list[Op]) -> list[Op]:
        out: list[Op] = []
        for run, joined in self._runs(ops):
            passes, loops = array_passes(run), sum(isinstance(op, Loop) for op in walk(run))
            if joined and (repays_a_kernel(passes) or (loops and passes)):
                self.fused += bulk(passes)
                out += self._kernel(run)
            else:
                out += self._singly(run, True)
        return out

    def _runs(self, ops: list[Op]) -> Iterator[tuple[list[Op], bool]]:
        """The operations in order, as runs that could be kernels and single ones that cannot."""
        run: list[Op] = []
        defined: set[Value] = set()
        size = 0
        for op in ops:
            fits = self.fused + size < _MOST_BULK and len(run) < _LONGEST_RUN
            if fits and self._joins(op, defined):
                run.append(op)
                defined.update(op.results)
                size += bulk(array_passes([op]))
                continue
            yield from ((run, True), ([op], False))
            run, defined, size = [], set(), 0
        yield run, True

    def _joins(self, op: Op, defined: set[Value]) -> bool:
        if not isinstance(op, Call):
            return self._is_compiled(op) and all(map(_is_faster_fused, array_passes([op])))
        if op.function is same_value or effects.is_check(op):
            # A kernel drops these, which is right only for a value that it has made itself.
            return op.args[0] in defined
        return self._is_compiled(op) and _is_faster_fused(op)

    def _is_compiled(self, op: Op) -> bool:
        values = (*free_values([op]), *definitions([op]))
        if not all(value.type or value in self.shapes for value in values):
            return False
        numbers = (kind for value in values for kind in getattr(value.type, "alternatives", ()))
        if not all(has_machine_type(kind.dtype) for kind in numbers):
            return False
        return not any(self.refuses(call, isinstance(op, Loop)) for call in lowered_calls(op))

    def _kernel(self, run: list[Op]) -> list[Op]:
        # A kernel takes and returns no tuples, so a shape is asked for again on the other side.
        inside = collections.Counter(uses(run))
        wanted = [v for op in run for v in op.results if self.uses[v] > inside[v]]
        after = [self.shapes[v] for v in wanted if v in self.shapes]
        kept = {*wanted, *uses(after)} - self.shapes.keys()
        results = [v for op in run for v in op.results if v in kept]
        ops: list[Op] = [*(self.shapes[v] for v in free_values(run) if v in self.shapes), *run]
        params, name = free_values(ops), f"kernel_{len(self.kernels) + 1}"
        at = run[0].at._replace(is_first_write=False)
        self.kernels.append(Function(name, Region(params, ops, [*results]), at))
        storage = self.facts.storage
        changed = {storage[v] for call in calls(ops) for v in effects.written(call)}
        writes = tuple(i for i, param in enumerate(params) if storage.get(param) in changed)
        callee = Const(KernelCall(name, writes))
        return [Call(results, callee, (*params,), {}, at, unpack=True), *after]


def _is_whole_shape(op: Call) -> bool:
    return bool(op.results) and op.result.type is None and effects.is_shape_query(op)


def _is_faster_fused(op: Call) -> bool:
    """Outside loops, narrow integers and the like are left to NumPy's own vector code."""
    dtypes = (value.type.dtype for value in (*op.results, *values_in(op.args)) if value.type)
    is_plain = all(dtype.kind == "b" or dtype.name in _FUSED for dtype in dtypes)
    limit = operation_of(op.function).only_in_loops
    return is_plain and not (limit(op) if callable(limit) else limit)
