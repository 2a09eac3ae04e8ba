"""Chooses between NumPy and machine code, for `backend="auto"`.

A program runs on NumPy until its loops have taken as long as compiling them would. So the total is
never much more than twice that of the better choice. The clock is read inside loops too, and a call
that runs out of time starts again natively.
"""

from __future__ import annotations

import functools
import importlib.util
import sys
from dataclasses import replace
from time import perf_counter

import numpy as np

from adcompiler.analysis.effects import is_array_pass
from adcompiler.ir.nodes import Call, Const, Function, Loop, Region, Value, calls, map_regions

FEWEST_ELEMENTS = 256  # in the inputs; with fewer, `backend="native"` compiles only loops
# What compiling takes: to import Numba, for any kernel, and for each operation in it.
_IMPORTING_SECONDS, _KERNEL_SECONDS = 0.5, 0.25
_ARRAY_SECONDS, _SCALAR_SECONDS, _MOST_SECONDS = 0.05, 0.003, 5.0
_FORWARD_SHARE = 0.4  # of the time of a forward pass and its pullback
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
    return has_numba() and {"warn", "ignore"}.issuperset(np.geterr().values())


class Meter:
    """The time that one program has spent in forward passes on NumPy."""

    def __init__(self, function: Function) -> None:
        every = list(calls(function.body.ops))
        work = _ARRAY_SECONDS * sum(map(is_array_pass, every)) + _SCALAR_SECONDS * len(every)
        self.spent, self.compiling = 0.0, min(_KERNEL_SECONDS + work, _MOST_SECONDS)

    def remaining(self) -> float:
        importing = 0 if "numba" in sys.modules else _IMPORTING_SECONDS
        return (self.compiling + importing) * _FORWARD_SHARE - self.spent

    def start(self) -> Clock:
        return Clock(self)


class Clock:
    def __init__(self, meter: Meter) -> None:
        self.meter, self.started, self.ticks = meter, perf_counter(), 0
        self.deadline = self.started + meter.remaining()

    def tick(self) -> None:
        self.ticks += 1
        if not self.ticks % _ITERATIONS_PER_READING and perf_counter() > self.deadline:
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
