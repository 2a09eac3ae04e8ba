"""Gives NumPy's floating-point warnings from typed code the user's file and line.

They are held back until the forward pass has finished. One that is abandoned is run again in
another way, and so must not have warned.
"""

from __future__ import annotations

import collections
import functools
import sys
import threading
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from adcompiler.locations import Location
from adcompiler.runtime.frames import globals_of
from adcompiler.tracebacks import LOCATIONS, generated_location

# By thread, how often each line has met each message. Typed code calls none of the user's, so a
# thread is in one forward pass at a time.
_HELD: dict[int, collections.Counter[tuple[Location, str]]] = {}


class _Log:
    """What NumPy writes to, in the mode "log"."""

    @staticmethod
    def write(line: str) -> None:
        frame: FrameType = sys._getframe(1)
        while LOCATIONS not in frame.f_globals and frame.f_back:
            frame = frame.f_back
        place = generated_location(frame, frame.f_lineno)
        place = place or Location.of_instruction(frame.f_code, frame.f_lasti)
        held = _HELD.setdefault(threading.get_ident(), collections.Counter())
        held[place, line.removeprefix("Warning: ").rstrip()] += 1


def warning_as_written(forward: Callable[..., Any]) -> Callable[..., Any]:
    """`forward`, with the floating-point warnings of the plain call."""

    @functools.cache
    def logging(*modes: str) -> Callable[..., Any]:
        if "call" in modes or "log" in modes:  # NumPy has one handler, and it is the user's
            return forward
        logged: dict[str, Any] = {k: "log" for k, mode in np.geterr().items() if mode == "warn"}
        return np.errstate(call=_Log, **logged)(forward)

    def run(*args: Any) -> Any:
        try:
            result = logging(*np.geterr().values())(*args)
        finally:
            held = _HELD.pop(threading.get_ident(), None)
        for place, message in held.elements() if held else ():
            _warn(place, message)
        return result

    return run


def may_ignore_errors() -> bool:
    """Whether code that does not see `np.errstate` hides no exception, and no call of a handler."""
    return {"warn", "ignore"}.issuperset(np.geterr().values())


def _warn(place: Location, message: str) -> None:
    home = globals_of(place.filename)
    registry = home.setdefault("__warningregistry__", {})
    at = place.filename, place.lineno
    warnings.warn_explicit(message, RuntimeWarning, *at, home["__name__"], registry)


def are_raised() -> bool:
    """Whether a filter may turn a floating-point warning into an exception."""
    return any(f[0] == "error" and issubclass(RuntimeWarning, f[2]) for f in warnings.filters)
