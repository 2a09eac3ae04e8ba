"""Runs a gradient under a trace function, and returns what each step of it cost.

A step is a line of generated code, or one of the user's lines on the tape. Tracing slows the run,
so the times are shares, which `line_costs.py` scales to a run that was not traced.
"""

from __future__ import annotations

import collections
import contextlib
import sys
import tracemalloc
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from types import FrameType
from typing import Any

from adcompiler.driver.tiers import Meter
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.device import cupy, is_device
from adcompiler.tape.memory import Memory
from adcompiler.tape.one_call import on_tape
from adcompiler.tracebacks import LOCATIONS

Place = tuple[str, int]  # a file, which may be generated, and a line
_BACKWARD = Memory.run_backward.__code__
_FRAMES_TO_A_STEP = 24  # between an allocation and the step that asked for it


@dataclass(eq=False)
class Step:
    """`scope` has the globals of generated code. Lists have the forward pass, and the pullback."""

    scope: dict[str, Any] | None = None
    is_on_tape: bool = False
    seconds: list[float] = field(default_factory=lambda: [0.0, 0.0])
    events: list[int] = field(default_factory=lambda: [0, 0])
    saved_bytes: int = 0


def wait_for_device() -> None:
    cupy().cuda.get_current_stream().synchronize()


@contextlib.contextmanager
def _tracing(function: Callable[..., Any]) -> Iterator[None]:
    before = sys.gettrace()
    sys.settrace(function)
    try:
        yield
    finally:
        sys.settrace(before)


def meter_of(run: Callable[[], Any]) -> Meter | None:
    """The first meter that a call consults, to choose between NumPy and machine code."""
    found = []

    def called(frame: FrameType, event: str, arg: Any) -> None:
        if frame.f_code is Meter.remaining.__code__:
            sys.settrace(None)
            found.append(frame.f_locals["self"])

    with _tracing(called):
        run()
    return found[0] if found else None


def _is_pullback(frame: FrameType) -> bool:
    code = frame.f_code
    return code is _BACKWARD or (
        LOCATIONS in frame.f_globals and code.co_name.endswith("_pullback")
    )


class Steps:
    """`is_users` tells whose files have steps. All that lies outside any step is `around`."""

    def __init__(self, is_users: Callable[[str], bool], on_device: bool) -> None:
        self.is_users, self.on_device = is_users, on_device
        self.steps: dict[Place, Step] = {}
        self.around = self.step = Step()
        self.phase, self.since = 0, 0.0
        self.outer: list[tuple[Step, int, Any]] = []
        self.entries: Any = None  # those of the tape that is recording
        self.owners: dict[int, tuple[Any, list[Step]]] = {}  # the step of each entry of each tape
        self.on_the_device: dict[int, tuple[weakref.ref[Any], Step | None]] = {}

    # Time

    def time(self, run: Callable[[], Any]) -> float:
        """Returns the sum over the steps."""
        with _tracing(self._called):
            self.since = perf_counter()
            run()
            self._charge()
        self.owners, self.entries = {}, None
        return sum(sum(step.seconds) for step in (self.around, *self.steps.values()))

    def _charge(self) -> None:
        self.step.seconds[self.phase] += perf_counter() - self.since
        self.step.events[self.phase] += 1

    def _called(self, frame: FrameType, event: str, arg: Any) -> Any:
        self._charge()
        code, follow = frame.f_code, None
        if code is _BACKWARD:
            follow = self._undoing(frame.f_locals["self"].entries)
        elif LOCATIONS in frame.f_globals:
            follow = self._in_step if code.co_name.endswith(("_forward", "_pullback")) else None
        elif code.co_varnames[:2] == ("tape", "function") and self.is_users(code.co_filename):
            follow = self._in_step
        self.step.is_on_tape |= code is on_tape.__code__
        if follow:
            self._own_entries()
            self.outer.append((self.step, self.phase, self.entries))
            if _is_pullback(frame):
                self._count_on_device()
                self.phase = 1
            elif LOCATIONS not in frame.f_globals:
                self.entries = frame.f_locals["tape"].entries
            elif self.on_device:
                self._note_arrays(frame, None)
        self.since = perf_counter()
        return follow

    def _in_step(self, frame: FrameType, event: str, arg: Any) -> Any:
        self._end_step(event)
        if self.on_device and not self.phase:
            self._note_arrays(frame, self.step)
        if event == "line":
            if (place := (frame.f_code.co_filename, frame.f_lineno)) not in self.steps:
                scope = frame.f_globals if LOCATIONS in frame.f_globals else None
                self.steps[place] = Step(scope, scope is None)
            self.step = self.steps[place]
        self.since = perf_counter()
        return self._in_step

    def _end_step(self, event: str) -> None:
        if self.on_device:
            wait_for_device()
        self._charge()
        self._own_entries()
        if event == "return":
            self.step, self.phase, self.entries = self.outer.pop()

    def _own_entries(self) -> None:
        if isinstance(self.entries, list) and not self.phase:
            _, owners = self.owners.setdefault(id(self.entries), (self.entries, []))
            del owners[len(self.entries) :]
            owners += [self.step] * (len(self.entries) - len(owners))

    def _undoing(self, entries: list[Any]) -> Callable[..., Any]:
        """What follows the pullback of a tape, in which each entry is charged to its own step."""
        steps = dict(zip(map(id, entries), self.owners.get(id(entries), (0, ()))[1], strict=False))
        caller = self.step

        def follow(frame: FrameType, event: str, arg: Any) -> Any:
            self._end_step(event)
            if event == "line":
                self.step = steps.get(id(frame.f_locals.get("entry")), caller)
            self.since = perf_counter()
            return follow

        return follow

    # Memory

    def _note_arrays(self, frame: FrameType, step: Step | None) -> None:
        for value in frame.f_locals.values():
            for array in (value.data, value.shadow) if type(value) is Buffer else (value,):
                known = self.on_the_device.get(id(array))
                if is_device(array) and array.base is None and not (known and known[0]() is array):
                    self.on_the_device[id(array)] = weakref.ref(array), step

    def _count_on_device(self) -> None:
        for reference, step in self.on_the_device.values():
            if step and (array := reference()) is not None:
                step.saved_bytes += array.nbytes
        self.on_the_device = {}

    def weigh(self, run: Callable[[], Any]) -> None:
        """Give each step the memory that it has taken and that is held when the pullback starts."""
        snapshots = []

        def called(frame: FrameType, event: str, arg: Any) -> None:
            if _is_pullback(frame):
                sys.settrace(None)
                snapshots.append(tracemalloc.take_snapshot())
                if not was_tracing:
                    tracemalloc.stop()

        if not (was_tracing := tracemalloc.is_tracing()):
            tracemalloc.start(_FRAMES_TO_A_STEP)
        try:
            before = tracemalloc.take_snapshot()
            with _tracing(called):
                run()
        finally:
            if not was_tracing:
                tracemalloc.stop()
        sizes = collections.Counter[Place]()
        for found in snapshots[0].compare_to(before, "traceback") if snapshots else ():
            places = ((frame.filename, frame.lineno) for frame in reversed(found.traceback))
            if place := next(filter(self.steps.__contains__, places), None):
                sizes[place] += found.size_diff
        for place, size in sizes.items():
            self.steps[place].saved_bytes += max(size, 0)
