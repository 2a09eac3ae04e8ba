"""Takes a gradient's call, and returns what each of the user's lines costs in it, and why."""

from __future__ import annotations

import collections
import linecache
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from adcompiler.driver import cache
from adcompiler.driver.description import Source
from adcompiler.driver.line_meters import Place, Step, Steps, meter_of, wait_for_device
from adcompiler.ir.nodes import Call, Loop, Op, regions, walk
from adcompiler.locations import Location, is_library, is_ours
from adcompiler.tape.muting import muted, silenced
from adcompiler.tracebacks import LOCATIONS

Prepare = Callable[[str], Callable[[], Any]]  # for a back end, a call on fresh arguments
_FEWEST_CALLS = 5  # by which a shortcut is taken, and "auto" has timed its machine code
_MOST_TIMED, _ENOUGH_SECONDS, _QUICK_SECONDS = 24, 0.6, 0.02
_PER_LEVEL = 16  # how many more times an operation is taken to run for each loop or axis
_KERNEL = re.compile(r"\b(kernel_\d+)(?:_pullback\w*)?\(")


@dataclass(frozen=True)
class ProfiledLine:
    """What one of the user's lines costs in one gradient.

    `runs_on` is "native", "numpy", "cupy" or "tape", and `reason` says why. `saved_bytes` is the
    memory that the line has taken and that is still held when the pullback starts.
    """

    filename: str
    lineno: int
    forward_seconds: float = 0.0
    pullback_seconds: float = 0.0
    saved_bytes: int = 0
    runs_on: str = "numpy"
    reason: str = ""

    @property
    def seconds(self) -> float:
        return self.forward_seconds + self.pullback_seconds


def _kernel_runs() -> int:
    kernels = sys.modules.get("adcompiler.driver.kernels")  # it is imported by the first of them
    return kernels.COUNTS.runs if kernels else 0


def _warm_seconds(prepare: Prepare, backend: str, on_device: bool) -> tuple[float, bool]:
    """The time of an undisturbed call that compiles nothing, and whether it runs machine code."""
    times, count, was_native = list[float](), 0, False
    while True:
        run, before = prepare(backend), (cache.COUNTS.compiled, cache.COUNTS.disk_hits)
        kernels, started = _kernel_runs(), perf_counter()
        run()
        if on_device:
            wait_for_device()
        seconds, is_native, count = perf_counter() - started, _kernel_runs() > kernels, count + 1
        has_compiled = before != (cache.COUNTS.compiled, cache.COUNTS.disk_hits)
        if (has_compiled or is_native != was_native) and count < 4 * _FEWEST_CALLS:
            times = []
        elif count >= _FEWEST_CALLS or seconds > _ENOUGH_SECONDS / _FEWEST_CALLS:
            times.append(seconds)
        if len(times) >= _MOST_TIMED or sum(times) > _ENOUGH_SECONDS:
            return sorted(times)[len(times) // 3], is_native
        was_native = is_native


class Costs:
    """`home` is where the function is defined. That line gets what belongs to no other."""

    def __init__(self, home: Location, source: Source, backend: str, on_device: bool) -> None:
        self.home, self.source, self.backend, self.on_device = home, source, backend, on_device
        self.is_native = False

    def is_users(self, filename: str) -> bool:
        """The function may itself lie in an installed package."""
        is_beside = filename.startswith(os.path.dirname(self.home.filename) + os.sep)
        return not is_library(filename) or (is_beside and not is_ours(filename))

    def lines(self, prepare: Prepare) -> list[ProfiledLine]:
        """The gradient has been taken once. These further calls show nothing."""
        with muted(), silenced():
            if self.backend == "auto" and (meter := meter_of(prepare("auto"))):
                meter.spent = math.inf  # as after many calls: machine code gets its trial now
            seconds, self.is_native = _warm_seconds(prepare, self.backend, self.on_device)
            # A traced run is slow, which must not make "auto" change its mind.
            backend = self.backend if self.is_native or self.on_device else "numpy"
            is_quick = seconds < _QUICK_SECONDS
            for _ in range(_FEWEST_CALLS if is_quick else backend != self.backend):
                prepare(backend)()
            tries = [Steps(self.is_users, self.on_device) for _ in range(3 if is_quick else 1)]
            steps = min(tries, key=lambda steps: steps.time(prepare(backend)))
            if not self.on_device:
                steps.weigh(prepare(backend))
        _scale([steps.around, *steps.steps.values()], seconds)
        parts = collections.defaultdict[Place, list[ProfiledLine]](list)
        for place, step in [(None, steps.around), *steps.steps.items()]:
            for line in self._shares(place, step):
                parts[line.filename, line.lineno].append(line)
        return [_total(parts[place], seconds) for place in sorted(parts)]

    def _shares(self, place: Place | None, step: Step) -> Iterator[ProfiledLine]:
        at, weights, runs_on, reason = self.home, None, "cupy" if self.on_device else "numpy", ""
        if place and step.scope is None:
            at = Location(place[0], "", place[1])
        elif place and step.scope:
            at = step.scope[LOCATIONS][place[1] - 1] or at
            named = _KERNEL.search(linecache.getline(*place))
            if named and (kernel := step.scope.get(named[1])) and not self.on_device:
                ops = getattr(kernel, "whole", kernel).loop.body.ops
                weights, runs_on = collections.Counter[Location](), "native"
                _weigh(ops, 1, weights)
                has_loop = any(isinstance(op, Loop) for op in walk(ops))
                reason = "compiled with its loop" if has_loop else "fused with its neighbours"
        runs_on = "tape" if step.is_on_tape else runs_on
        for own, weight in (weights or {at: 1}).items():
            own, share = own if self.is_users(own.filename) else self.home, weight / _sum(weights)
            yield ProfiledLine(
                own.filename,
                own.lineno,
                share * step.seconds[0],
                share * step.seconds[1],
                round(share * step.saved_bytes),
                runs_on,
                reason or self._reason(own, runs_on, step),
            )

    def _reason(self, at: Location, runs_on: str, step: Step) -> str:
        causes = self.source.dynamic_lines if runs_on == "tape" else self.source.numpy_loops
        for filename, lineno, reason in causes:
            if (filename, lineno) == (at.filename, at.lineno):
                return reason
        if runs_on == "tape" and step.scope:
            return "only the tape has the derivative of a call here"
        if runs_on == "tape":
            places = [f"{os.path.basename(x.filename)}:{x.lineno}" for x in causes]
            if places:
                return f"the function is not typed, because of {', '.join(places[:3])}"
            return "typed code gave way while it ran"
        if at is self.home:
            return "taking the arguments apart, checks, and any probes of an edge"
        if self.on_device or self.backend == "numpy":
            return "its arrays are CuPy's" if self.on_device else 'backend="numpy" was chosen'
        if self.backend == "auto" and not self.is_native and self.source.native:
            return "machine code would not be faster"
        return "no kernel takes it in"


def _sum(weights: collections.Counter[Location] | None) -> int:
    return weights.total() if weights else 1


def _weigh(ops: list[Op], times: int, weights: collections.Counter[Location]) -> None:
    """Guess how the work of a kernel is spread over its expressions."""
    for op in ops:
        axes = 0
        if isinstance(op, Call):
            kinds = (operand.type for operand in (*op.results, *op.args))
            is_index = op.function.__class__ is type(len) and op.function.__name__.endswith("item")
            axes = 0 if is_index else max((kind.ndim for kind in kinds if kind), default=0)
        weights[op.at.location] += times * _PER_LEVEL**axes
        for region in regions(op):
            _weigh(region.ops, times * (_PER_LEVEL if isinstance(op, Loop) else 1), weights)


def _scale(steps: list[Step], seconds: float) -> None:
    """Take off what tracing added, which is alike for each event, so that the sum is `seconds`."""
    pairs = [pair for step in steps for pair in zip(step.seconds, step.events, strict=True)]

    def left(each: float) -> float:
        # No step loses more than nine tenths, however cheap its events may have been.
        return sum(max(time - each * events, time / 10) for time, events in pairs)

    low, high = 0.0, sum(time for time, _ in pairs) / sum(events for _, events in pairs)
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if left(middle) > seconds else (low, middle)
    factor = seconds / left(low)
    for step in steps:
        both = zip(step.seconds, step.events, strict=True)
        step.seconds = [factor * max(time - low * events, time / 10) for time, events in both]


def _total(parts: list[ProfiledLine], whole: float) -> ProfiledLine:
    """A line runs where most of its time goes. Calling a kernel takes a little of NumPy's."""
    seconds = collections.defaultdict[str, float](float)
    for part in parts:
        seconds[part.runs_on] += part.seconds
    if "native" in seconds:
        seconds["native"] += whole / 10
    runs_on = max(seconds, key=seconds.__getitem__)
    return replace(
        max((part for part in parts if part.runs_on == runs_on), key=lambda part: part.seconds),
        forward_seconds=sum(part.forward_seconds for part in parts),
        pullback_seconds=sum(part.pullback_seconds for part in parts),
        saved_bytes=sum(part.saved_bytes for part in parts),
    )
