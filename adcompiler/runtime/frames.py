"""The interpreter's stack as the plain call would have it: without our frames, and deep enough."""

from __future__ import annotations

import functools
import sys
import threading
import warnings
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from adcompiler.locations import Location, is_entry_point, is_hidden, is_library, is_ours, relay
from adcompiler.tracebacks import LOCATIONS

RELAYS = "<relays>"  # a global of transformed code, in which `as_user` keeps what it has made
_FRAMES_PER_CALL = 8  # the most that the tape puts on the stack for one call of the user's
_MOST_CALLERS = 6  # each rule notes them, also deep in a recursion


def caller(frame: FrameType) -> FrameType:
    """`frame`, or the nearest below it that is not ours."""
    while frame.f_back is not None and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def call_site() -> Callable[[], list[Location]]:
    """The user's line that is running, and its callers, for an error of the pullback."""
    steps: list[Location | tuple[CodeType, int]] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(steps) < _MOST_CALLERS:
        code = frame.f_code
        if not is_library(code.co_filename):
            steps += [] if is_hidden(code) else [(code, frame.f_lasti)]
        elif steps and is_entry_point(code):
            break
        elif (places := frame.f_globals.get(LOCATIONS)) and (place := places[frame.f_lineno - 1]):
            steps.append(place)  # in typed code
        frame = frame.f_back
    return lambda: [s if isinstance(s, Location) else Location.of_instruction(*s) for s in steps]


def as_user(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call from a frame with the user's file and line, which warnings and log records name."""
    frame = sys._getframe(1)
    while (relays := frame.f_globals.get(RELAYS)) is None:
        if frame.f_back is None or not is_ours(frame.f_code.co_filename):
            break
        frame = frame.f_back
    key = id(frame.f_code), frame.f_lasti
    if relays is None or (call := relays.get(key)) is None:
        code = relay(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno or 1)
        call = FunctionType(code, frame.f_globals)
        if relays is not None:
            relays[key] = call
    return call(function, args, kwargs)


@functools.lru_cache(maxsize=256)
def globals_of(filename: str) -> dict[str, Any]:
    """Filters match a module's name, and its globals remember what has been shown once."""
    scopes = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return next((s for s in scopes if s.get("__file__") == filename), {"__name__": "__main__"})


def warn(message: Any, category: Any = None, stacklevel: int = 1, *rest: Any, **named: Any) -> None:
    """`warnings.warn`, whose levels count only the frames that the plain call would have."""
    frame, depth, level = sys._getframe(), 1, 0
    while frame.f_back and level < max(stacklevel, 1):
        frame, depth = frame.f_back, depth + 1
        level += not (is_ours(frame.f_code.co_filename) or frame.f_code is _IN_ERRSTATE)
    warnings.warn(message, category, depth, *rest, **named)


_IN_ERRSTATE = np.errstate()(warn).__code__


class _Headroom:
    """Raises the recursion limit while any thread is in a `with` block of this.

    Ctrl-C can skip `__exit__`. So a block counts only while its frame is on the stack, and the
    thread's next one puts things right.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.outermost: dict[int, FrameType] = {}  # by thread
        self.before = self.raised = 0

    def __enter__(self) -> None:
        frame, thread = sys._getframe(1), threading.get_ident()
        outer, known = frame.f_back, self.outermost.get(thread)
        while known and outer and outer is not known:
            outer = outer.f_back
        if known and outer:
            return
        with self.lock:
            self.outermost[thread] = frame
            if (limit := sys.getrecursionlimit()) != self.raised:
                self.before = limit
                self.raised = max(limit, min(limit * _FRAMES_PER_CALL, _SAFE_DEPTH))
                sys.setrecursionlimit(self.raised)

    def __exit__(self, *error: object) -> None:
        if self.outermost.get(thread := threading.get_ident()) is not sys._getframe(1):
            return
        with self.lock:
            del self.outermost[thread]
            if not self.outermost:
                if sys.getrecursionlimit() == self.raised:
                    sys.setrecursionlimit(self.before)
                self.raised = 0


_SAFE_DEPTH = 12_000  # Python 3.11 uses the C stack for these frames, and crashes if that runs out
HEADROOM = _Headroom()


def is_limit_unsafe() -> bool:
    """Whether the program has raised the recursion limit so far that the C stack may run out."""
    return sys.version_info < (3, 12) and sys.getrecursionlimit() > _SAFE_DEPTH


def check_depth() -> None:
    try:
        sys._getframe(2 * _SAFE_DEPTH)  # a stack of 8 MB has held 33,000
    except ValueError:
        return
    raise RecursionError("a derivative of calls this deep would overflow the stack; write a loop")
