"""Code that runs without being called: other threads, and `__del__`.

It cannot be followed. So the numbers that appear where it can write are distrusted, and the
derivative is refused if the result depends on one.
"""

from __future__ import annotations

import dis
import functools
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.locations import is_entry_point, is_library
from adcompiler.runtime.frames import call_site
from adcompiler.runtime.intrinsics import load_cell
from adcompiler.structures import trees
from adcompiler.tape import journal, opaque
from adcompiler.tape.core import Tape
from adcompiler.tape.entries import Distrusted
from adcompiler.tape.heap import package_of
from adcompiler.tape.reach import codes_run_by, holds_active, named_by, reachable

# A call into one of these may wake another thread, or wait for one.
_CONCURRENT = {"threading", "thread", "queue", "concurrent", "select", "selectors", "socket"}
_SMALL_BYTES = 1 << 16


class _Shared:
    """The numbers that unseen code has been able to reach, with copies of the arrays."""

    def __init__(self, cause: str, remedy: str) -> None:
        self.cause, self.remedy = cause, remedy
        self.known: dict[int, Any] = {}
        self.copies: list[tuple[np.ndarray, np.ndarray]] = []

    def refusal(self) -> Callable[[], UnsupportedError]:
        where, words = call_site(), (self.cause, self.remedy)
        return lambda: UnsupportedError(*words, where())

    def note(self, found: Iterable[Any]) -> None:
        self.known.update((id(storage), storage) for storage in map(opaque.storage_of, found))

    def copy(self, tape: Tape, found: Iterable[Any]) -> None:
        arrays = (a for a in found if type(a) is np.ndarray and a.dtype.kind in "fc")
        self.copies = [(array, tape.snapshot(array)) for array in arrays]

    def distrust_changes(self, tape: Tape, found: Iterable[Any]) -> None:
        refusal = self.refusal()
        for leaf in filter(trees.is_float_leaf, found):
            if id(opaque.storage_of(leaf)) not in self.known:
                opaque.distrust_with(tape, leaf, refusal)
        for array, copy in self.copies:
            # The tape drops its snapshot when it writes to the array itself.
            if tape.snapshot(array) is copy and opaque.changed_in(array, copy).any():
                tape.overwritten(tape.allocation(array), array, ..., copy)
                tape.entries.append(Distrusted(tape.activate(array), refusal))


class Threads(_Shared):
    """Watches the threads that run the user's code, around each call that may wait for one.

    Those of libraries alone, as in a notebook, are left out. So is the main thread, and any that
    takes a derivative of its own.
    """

    def __init__(self, tape: Tape) -> None:
        super().__init__(
            "the result depends on a number that appeared while another thread could read"
            " differentiated values",
            "Do that work in this thread, or hand over ad.stop_gradient of the values.",
        )
        # As each was last seen, since it may end while this one waits.
        self.stacks: dict[int, list[tuple[FrameType, list[Any]]]] = {}
        self.is_exposed = False
        if threading.active_count() > 1:
            self._look()
            self._copy_small(tape, self.known.values())

    def run(self, tape: Tape, function: Any, args: opaque.Args, kwargs: opaque.Kwargs) -> Any:
        """Make an untouched call."""
        if not _may_wait(function):
            return journal.run(tape, function, args, kwargs)
        self._check(tape)
        result = journal.run(tape, function, args, kwargs)
        self._check(tape, result)
        return result

    def note_waiting(self, tape: Tape) -> None:
        if self.stacks and not tape.ignoring:
            self._check(tape)

    def forget(self) -> None:
        self.stacks, self.known, self.copies = {}, {}, []

    def _look(self) -> None:
        for thread, frames in _working_threads():
            is_new = thread not in self.stacks
            self.stacks[thread] = [(frame, list(frame.f_locals.values())) for frame in frames]
            self.note(reachable(self._roots(thread)) if is_new else ())

    def _roots(self, thread: int) -> list[Any]:
        return [named_by(f.f_code, f.f_globals, values) for f, values in self.stacks[thread]]

    def _check(self, tape: Tape, *results: Any) -> None:
        self._look()
        found = list(reachable([*map(self._roots, self.stacks)]))
        self.is_exposed = self.is_exposed or holds_active(tape, found)
        if self.is_exposed:
            self.distrust_changes(tape, [*found, *reachable(results)])
            self.copy(tape, found)
        else:
            self.note(found)
            self._copy_small(tape, found)

    def _copy_small(self, tape: Tape, found: Iterable[Any]) -> None:
        """A thread may be handed values, and have written its answer, before the next check."""
        self.copy(tape, (a for a in found if type(a) is np.ndarray and a.nbytes <= _SMALL_BYTES))


def _may_wait(function: Any) -> bool:
    owner = getattr(function, "__objclass__", function)
    package = package_of(getattr(owner, "__module__", None))
    return function is time.sleep or package in _CONCURRENT


def _working_threads() -> Iterator[tuple[int, list[FrameType]]]:
    stacks = sys._current_frames()
    for thread in threading.get_ident(), threading.main_thread().ident:
        stacks.pop(thread or 0, None)
    for thread, innermost in stacks.items():
        frames = [frame for frame, _ in traceback.walk_stack(innermost)]
        own = [frame for frame in frames if not is_library(frame.f_code.co_filename)]
        if own and not any(is_entry_point(frame.f_code) for frame in frames):
            yield thread, own


def watch_finaliser(tape: Tape, instance: Any, finaliser: FunctionType) -> None:
    """Distrust what the `__del__` of a new object leaves behind, if that may compute."""
    code, scope = finaliser.__code__, finaliser.__globals__
    if not any(_computes(part, scope) for part in codes_run_by(code, scope, [instance])):
        return
    cause = f"the result may depend on a number that {finaliser.__qualname__} computed"
    shared = _Shared(cause, "Do that in a method that you call, or in a `with` block.")
    roots = named_by(code, scope, [instance, *map(load_cell, finaliser.__closure__ or ())])
    shared.note(found := list(reachable(roots)))
    shared.copy(tape, found)
    if not type(instance).__weakrefoffset__:
        raise shared.refusal()()
    tape.mortals.append(weakref.ref(instance, functools.partial(_finalised, tape, shared, roots)))


def _finalised(tape: Tape, shared: _Shared, roots: list[Any], _: Any) -> None:
    for array, copy in shared.copies:
        if tape.snapshot(array) is not copy:  # there is nothing left to compare it with
            tape.entries.append(Distrusted(tape.activate(array), shared.refusal()))
    shared.distrust_changes(tape, list(reachable(roots)))


def _computes(code: CodeType, scope: dict[str, Any]) -> bool:
    """Whether code has arithmetic, or names what a library of numbers defines."""
    steps = dis.get_instructions(code)
    if any(s.opname in ("BINARY_OP", "UNARY_NEGATIVE") and s.argrepr != "[]" for s in steps):
        return True
    values = (scope[name] for name in code.co_names if name in scope)
    homes = (getattr(v, "__module__", None) or getattr(v, "__name__", "") for v in values)
    is_numerical = any(str(home).startswith(("numpy", "scipy", "math", "cmath")) for home in homes)
    return is_numerical or not {"sum", "abs", "pow"}.isdisjoint(code.co_names)
