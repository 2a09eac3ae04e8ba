"""Chooses between NumPy and machine code, for `backend="auto"`.

A program runs on NumPy until it has taken as long as compiling it would. So the total is never much
more than twice that of the better choice. The clock is read inside loops too, and a call that runs
out of time starts again natively.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import math
import os
import sys
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from adcompiler import cache
from adcompiler.analysis.effects import is_array_pass
from adcompiler.compiler import modules
from adcompiler.compiler.floating import may_ignore_errors
from adcompiler.ir.nodes import Call, Const, Function, Loop, Region, Value, calls, map_regions
from adcompiler.transform.outline import bulk

FEWEST_ELEMENTS = 256  # in the inputs; with fewer, `backend="native"` compiles only loops
# What it takes to import Numba, and to load a kernel from the disk cache.
_IMPORTING_SECONDS, _LOADING_SECONDS = 0.45, 0.1
# What it takes to compile a kernel, and besides for the bulk of its arrays and each operation.
_KERNEL_SECONDS, _BULK_SECONDS, _OPERATION_SECONDS, _MOST_SECONDS = 0.15, 0.018, 0.002, 4.0
_FORWARD_SHARE = 0.35  # of the time of a forward pass and its pullback
_ITERATIONS_PER_READING = 16


class OutOfTime(Exception):
    """A metered forward pass has used up the time that compiling would take."""


@functools.cache
def has_numba() -> bool:
    try:
        return importlib.util.find_spec("numba") is not None
    except (ImportError, ValueError):
        return False


def may_run_natively() -> bool:
    """Machine code does not see `np.errstate`, so any mode that acts on errors selects NumPy."""
    return has_numba() and may_ignore_errors()


class Meter:
    """The time that one program has spent on NumPy.

    An empty file in the disk cache says that some process has compiled the program.
    """

    def __init__(self, function: Function) -> None:
        self.function, self.spent, self.is_noted = function, 0.0, False

    def _note(self) -> Path | None:
        folder = cache.directory()
        return folder and folder / f"adc_{modules.key_of(self.function)}.compiled"

    def note_compiled(self) -> None:
        self.is_noted = True
        if note := self._note():
            with contextlib.suppress(OSError):
                note.touch()

    @functools.cached_property
    def compiling(self) -> float:
        if (note := self._note()) and os.path.exists(note):
            return _LOADING_SECONDS
        every = list(calls(self.function.body.ops))
        size = bulk(filter(is_array_pass, every))
        estimate = _KERNEL_SECONDS + _BULK_SECONDS * size + _OPERATION_SECONDS * len(every)
        return min(estimate, _MOST_SECONDS)

    def remaining(self) -> float:
        return self.compiling + (0 if "numba" in sys.modules else _IMPORTING_SECONDS) - self.spent


class Clock:
    """Times one forward pass."""

    def __init__(self, meter: Meter) -> None:
        self.meter, self.started, self.ticks = meter, perf_counter(), 0
        self.deadline = self.started + meter.remaining() * _FORWARD_SHARE

    def tick(self) -> None:
        self.ticks += 1
        if not self.ticks % _ITERATIONS_PER_READING and perf_counter() > self.deadline:
            self.meter.spent = math.inf
            raise OutOfTime

    def stop(self) -> None:
        self.meter.spent += perf_counter() - self.started


def metered(function: Function) -> Function:
    """The function with a Clock as its first parameter, which each iteration of a loop ticks."""
    clock = Value(name="clock")

    def visit(region: Region) -> Region:
        ops = [map_regions(op, visit) for op in region.ops]
        for op in ops:
            if isinstance(op, Loop):
                op.body.ops.insert(0, Call([], Const(Clock.tick), (clock,), {}, op.at))
        return Region(region.params, ops, region.yields)

    body = visit(function.body)
    return replace(function, body=replace(body, params=[clock, *body.params]))
