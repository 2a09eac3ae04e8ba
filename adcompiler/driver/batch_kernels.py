"""Runs all the calls of a batch, and the pullback of each, as one kernel on every core."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from adcompiler.driver import modules
from adcompiler.driver.kernels import COUNTS, GEOMETRY, Kernel, Layouts, elementary
from adcompiler.driver.machines import Lowered
from adcompiler.driver.marshalling import Prepared, Signature
from adcompiler.driver.programs import Program
from adcompiler.ir.nodes import Declined, calls
from adcompiler.ir.types import Array, Scalar, is_complex
from adcompiler.loops import pieces
from adcompiler.loops.batched import Batch, batched
from adcompiler.loops.compositions import without_compositions
from adcompiler.loops.orders import shows_order
from adcompiler.loops.outline import fits_one_kernel
from adcompiler.loops.pair import Choices, serial_pair
from adcompiler.ops import effects
from adcompiler.ops.pointwise import VECTORISED
from adcompiler.runtime import layout
from adcompiler.runtime.edges import add_count
from adcompiler.runtime.speculation import Abandoned, require
from adcompiler.runtime.threads import in_stretches

_MOST_COST = 1 << 31  # between two looks for a signal


class Asked(NamedTuple):
    """The positions among the inputs of the call's number, and of the arrays that it indexes."""

    number: int
    mapped: tuple[int, ...]
    wants_value: bool


class Rows(NamedTuple):
    """Each output if those were wanted, and each active input's cotangent, for all the calls."""

    outputs: list[np.ndarray]
    cotangents: list[np.ndarray]


class BatchKernel(Kernel):
    """For the program of one call, which changes nothing. Raises Declined if there can be none."""

    def __init__(self, program: Program, asked: Asked, careful: bool) -> None:
        function, facts = program.prepared(is_whole=True)
        every, yields = list(calls(without_compositions(function).body.ops)), function.body.yields
        if not (fits_one_kernel(every) and all(_has_one_dtype(item.type) for item in yields)):
            raise Declined("this batch is not one kernel")
        # A value on numbers is Python's to the bit.
        passes = elementary([*filter(effects.is_array_pass, every)])
        ours = passes if asked.wants_value else {*VECTORISED, *passes}
        choices = Choices(careful, False, shows_order(function, facts), tuple(sorted(ours)))
        super().__init__(function, facts, choices, None, program.memory)
        self.signature = Signature(replace(function, body=replace(function.body, yields=[])), facts)
        seeds = [
            seed
            for position, item in enumerate(yields)
            if isinstance(item.type, Scalar) and facts.is_active(item)
            for seed in (float(position in program.seeded), 0.0)[: 1 + is_complex(item.type)]
        ]
        results = [item.type for item in yields] * asked.wants_value
        inputs = self.signature.inputs
        self.batch = Batch(inputs, results, asked.number, seeds, program.active, asked.mapped)
        self.active = [i for i in program.active if i in self.signature.arrays]
        self.key = modules.key_of(function, self.key, asked, seeds)
        self.lengths: list[int] = []  # of the last results, where the kernel does not know them
        self.seconds = 1.0  # that one call has taken

    def compiled_in(self) -> Sequence[tuple[float, float]]:
        """The lengths within a call seldom change, and a known cost lets threads share it."""
        return (math.inf, 3), (1, math.inf)

    def layouts(self, arrays: list[np.ndarray], longest: float) -> Layouts:
        found = (own._replace(scales=()) for own in super().layouts(arrays, longest))
        return tuple(
            own._replace(lengths=(None, *own.lengths[1:])) if i in self.batch.mapped else own
            for i, own in zip(self.signature.arrays, found, strict=True)
        )

    def lowered(self, layouts: Layouts, logged: Sequence[int]) -> Lowered:
        known = dict(zip(self.signature.arrays, layouts, strict=True))
        shapes: Any = (known[i].lengths[i in self.batch.mapped :] for i in self.active)
        sizes = [None if None in shape else math.prod(shape) for shape in shapes]
        pair = serial_pair(self.loop, self.facts, self.choices, layouts)
        kernel, *notes = batched(pair, self.batch, sizes)
        more = len(kernel.body.params) - len(pair.forward.body.params)
        return Lowered([kernel], [*pair.shadowed, *[-1] * more], pair.edges, notes)

    def rows(self, inputs: list[Any], count: int) -> Rows | None:
        """None if a cotangent holds NaN. Raises Abandoned if a call fails, or lengths differ."""
        inputs = [*inputs]
        for position in self.active:
            require(inputs[position].flags.c_contiguous or not self.choices.keeps_order)
            inputs[position] = np.asarray(inputs[position], order="C")
        arrays = [inputs[position] for position in self.signature.arrays]
        geometry = (*map(GEOMETRY, arrays),)
        if (prepared := self.prepared.get(geometry)) is None:
            self.prepared = {geometry: (prepared := self.prepare(arrays, ()))}
        run = _Run(self, prepared, inputs, count)
        try:
            return run.with_lengths(lengths := self.lengths)
        except Abandoned:
            self.lengths = found = run.measured()
            require(found != lengths)
            return run.with_lengths(found)


def _has_one_dtype(kind: Any) -> bool:
    kinds = getattr(kind, "alternatives", [kind])
    return isinstance(kind, (Scalar, Array)) and len({own.dtype for own in kinds}) == 1


class _Run:
    def __init__(self, kernel: BatchKernel, prepared: Prepared, inputs: list[Any], count: int):
        self.kernel, self.prepared, self.inputs, self.count = kernel, prepared, inputs, count
        self.shapes, self.cost = prepared.code.notes
        self.open = sum(shape.count(None) for shape in self.shapes)
        batch, shadowed = kernel.batch, prepared.code.shadowed
        self.cotangents = {
            i: (np.zeros if i in kernel.active and i not in shadowed else np.empty)(
                (count, *np.shape(inputs[i])[i in batch.mapped :]), batch.inputs[i].dtype
            )
            for i in batch.active
        }
        self.sizes = [self.cotangents[i].size // count for i in kernel.active]
        # A variable of a loop may start as a constant, whose cotangent is then dropped.
        self.shadows = [
            self.cotangents[i] if i in self.cotangents else layout.zeros_alike(inputs[i])
            for i in shadowed
            if i >= 0
        ]
        self.slopes = [self.cotangents[i] for i in batch.active if i not in kernel.active]

    def measured(self) -> list[int]:
        """The open lengths of the first call's results."""
        require(self.open)
        table = np.array([0, 1, 1, *self.sizes, *[-1] * (2 * self.open)])
        with contextlib.suppress(Abandoned):  # no length is -1, so it stores no result
            self._launch(table, [table] * len(self.shapes))
        require(table[-1] >= 0)
        return [*map(int, table[-self.open :])]

    def with_lengths(self, lengths: list[int]) -> Rows | None:
        def stretch(start: int, stop: int) -> Sequence[int]:
            shared = (stop - start) * (self.cost or 0) // pieces.LEAST_COST
            ends = start, stop - start, max(1, min(shared, pieces.MOST_PIECES, stop - start))
            return self._launch(np.array([*ends, *self.sizes, *lengths, *lengths]), outputs)

        require(len(lengths) == self.open)
        kernel, count, rest = self.kernel, self.count, iter(lengths)
        outputs = [
            np.empty((count, *(next(rest) if n is None else n for n in shape)), kind.dtype)
            for shape, kind in zip(self.shapes, kernel.batch.results, strict=True)
        ]
        if self.cost is None:
            started = perf_counter()
            counts, threads = in_stretches(stretch, count, kernel.seconds)
            kernel.seconds = (perf_counter() - started) * threads / count
        else:
            most = _MOST_COST // (self.cost + 1)
            counts = [stretch(start, min(start + most, count)) for start in range(0, count, most)]
        *edges, spoilt = map(sum, zip(*counts, strict=True))
        if spoilt and not kernel.choices.careful:
            return None
        for site, total in zip(self.prepared.code.edges, edges, strict=True):
            if total:
                add_count(site, total)
        COUNTS.runs += 1
        return Rows(outputs, [*self.cotangents.values()])

    def _launch(self, table: np.ndarray, outputs: list[np.ndarray]) -> Sequence[int]:
        signature, code = self.kernel.signature, self.prepared.code
        arrays = [self.inputs[position] for position in signature.arrays]
        extra = [*self.shadows, table, *outputs, *self.slopes]
        held = signature.launch(code.forward, self.prepared, self.inputs, arrays, extra)
        counts: Sequence[int] = held[0].blocks.exchange[: len(code.edges) + 1]
        return counts
