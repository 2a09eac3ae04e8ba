"""Chooses between NumPy and machine code, for `backend="auto"`.

A program runs on NumPy until it has taken as long as compiling it would. So the total is never much
more than twice that of the better choice. The clock is read inside loops too, and a call that runs
out of time starts again natively. The first native runs are timed, and if NumPy was faster, the
program goes back for as long as it stays so.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from adcompiler.driver import cache, modules
from adcompiler.driver.options import default_memory
from adcompiler.ir.nodes import Call, Const, Function, Loop, Region, Value, calls, map_regions
from adcompiler.loops.outline import bulk
from adcompiler.ops.effects import is_array_pass

# In the inputs, of which an integer may be a length. With fewer, `"native"` compiles only loops.
FEWEST_ELEMENTS = 256

# What it takes to import LLVM, and to load a kernel from the disk cache.
_IMPORTING_SECONDS, _LOADING_SECONDS = 0.06, 0.02
# What it takes to compile a kernel, and besides for the bulk of its arrays and each operation.
_KERNEL_SECONDS, _BULK_SECONDS, _OPERATION_SECONDS = 0.05, 0.007, 0.0015
_DOUBLING_BULK = 1000  # at which each part of it takes twice as long
_FORWARD_SHARE = 0.35  # of the time of a forward pass and its pullback
_ITERATIONS_PER_READING = 16
_BYTES_PER_SECOND = 2e9  # that NumPy may save
_TRIALS = 4  # native runs that are timed, of which the first compiles
_MARGIN = 1.2  # by which machine code must lose


class OutOfTime(Exception):
    """A metered forward pass has used up the time that machine code would take."""


class Meter:
    """The times of one program's runs.

    An empty file in the disk cache says that some process has compiled the program.
    """

    def __init__(self, function: Function, memory: float) -> None:
        # NumPy's runs have no bound on memory, so one that was asked for bounds their time.
        self.longest = memory / _BYTES_PER_SECOND if memory < default_memory() else math.inf
        self.function, self.spent, self.is_noted = function, 0.0, False
        self.on_numpy = math.inf  # the time of the last run, or at least that, if it was stopped
        self.natively: list[float] = []
        self.to_beat: float | None = None  # machine code's time, while NumPy is ahead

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
        on_arrays = _BULK_SECONDS * size * (1 + size / _DOUBLING_BULK)
        return _KERNEL_SECONDS + on_arrays + _OPERATION_SECONDS * len(every)

    def remaining(self) -> float:
        """How long the next run may take on NumPy."""
        if self.to_beat is not None:
            return min(self.to_beat, self.longest)
        importing = 0 if "llvmlite.binding" in sys.modules else _IMPORTING_SECONDS
        return min(self.compiling + importing - self.spent, self.longest)

    @property
    def is_settled(self) -> bool:
        """Whether machine code has won."""
        return len(self.natively) >= _TRIALS

    def settle(self) -> None:
        """Stay with machine code, whatever it takes."""
        self.natively, self.to_beat, self.spent = [0.0] * _TRIALS, None, math.inf

    def ran_on_numpy(self, seconds: float, was_stopped: bool = False) -> None:
        self.spent, self.on_numpy = math.inf if was_stopped else self.spent + seconds, seconds
        if self.to_beat is not None and (was_stopped or seconds > self.to_beat):
            self.to_beat = None

    def ran_natively(self, seconds: float) -> None:
        self.natively.append(seconds)
        if self.is_settled and min(self.natively) > _MARGIN * self.on_numpy:
            self.to_beat, self.natively = _MARGIN * min(self.natively), []


class Clock:
    """Stops one forward pass on NumPy when its time is up."""

    def __init__(self, meter: Meter) -> None:
        self.meter, self.started, self.ticks = meter, perf_counter(), 0
        share = _FORWARD_SHARE if meter.to_beat is None else 1.0
        self.deadline = self.started + meter.remaining() * share

    def tick(self) -> None:
        self.ticks += 1
        if not self.ticks % _ITERATIONS_PER_READING and (now := perf_counter()) > self.deadline:
            self.meter.ran_on_numpy((now - self.started) / _FORWARD_SHARE, was_stopped=True)
            raise OutOfTime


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
