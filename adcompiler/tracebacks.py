"""Takes an exception, and gives it the traceback of the plain call, or marks it as our fault."""

from __future__ import annotations

import dis
import itertools
import os
import sys
from types import FrameType, FunctionType, TracebackType

from adcompiler.errors import ADError
from adcompiler.locations import PACKAGE, Location, is_hidden, is_library, is_ours, relay

_PASSES = tuple(
    PACKAGE + name + os.sep for name in ("frontend", "ir", "typed", "loops", "backends")
)
LOCATIONS = "__locations__"  # the global in which generated code has the user's line for each line
_FAULT = (
    "This is a fault in adcompiler, and not in your code. Please report it with this traceback."
)
# We index, call and compute for the user's code, but take these steps only for ourselves.
_OWN_STEPS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF", "UNPACK_")


def tidied(error: BaseException) -> BaseException:
    """Give `error` the traceback that the plain call would; or, if it is our fault, say so.

    It is changed in place, and keeps its type. Each public entry point does this:

        except BaseException as error:
            tidied(error)
            raise

    A bare `raise` adds no frame, and leaves the exception's cause and context as they are. Nested
    entry points may each do it. ADCOMPILER_TRACEBACK=full keeps all frames.
    """
    if is_fault(error):
        if _FAULT not in getattr(error, "__notes__", ()):
            error.add_note(_FAULT)
    elif os.environ.get("ADCOMPILER_TRACEBACK") != "full":
        for linked in _linked(error):
            linked.__traceback__ = _shown(_entries(linked))
    return error


def entry_at(place: Location, following: TracebackType | None) -> TracebackType:
    """An entry of a traceback for a line of the user's that is not running, as in a pullback."""
    code = relay(*place).replace(co_qualname=place.function)
    frame, offset = FunctionType(code, {})(_calling_frame, (), {})
    return TracebackType(following, frame, offset, place.lineno)


def generated_location(frame: FrameType, lineno: int) -> Location | None:
    """The user's expression that a line of typed code stands for."""
    locations = frame.f_globals.get(LOCATIONS, ())
    own = (at for at in reversed(locations[:lineno]) if at and not is_ours(at.filename))
    return next(own, None)


def _calling_frame() -> tuple[FrameType, int]:
    frame = sys._getframe(1)
    return frame, frame.f_lasti


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _linked(error: BaseException) -> list[BaseException]:
    """An exception, with all that is printed along with it."""
    found = {id(error): error}
    for one in (pending := [error]):
        members = one.exceptions if isinstance(one, BaseExceptionGroup) else ()
        for other in (one.__cause__, one.__context__, *members):
            if other is not None and id(other) not in found:
                found[id(other)] = other
                pending.append(other)
    return pending


def _shown(entries: list[TracebackType]) -> TracebackType | None:
    shown = None
    for entry in reversed(entries):
        frame = entry.tb_frame
        # A library's frame that calls typed code is our own use of NumPy's errstate.
        runs_typed = entry.tb_next is not None and LOCATIONS in entry.tb_next.tb_frame.f_globals
        if not (is_hidden(frame.f_code) or (runs_typed and is_library(frame.f_code.co_filename))):
            shown = TracebackType(shown, frame, entry.tb_lasti, entry.tb_lineno)
        elif place := generated_location(frame, entry.tb_lineno):
            shown = entry_at(place, shown)
    return shown


def is_fault(error: BaseException) -> bool:
    """Whether the plain call could not have raised this, and we did not mean to."""
    expected = (ADError, MemoryError, RecursionError, Warning)
    if not isinstance(error, Exception) or isinstance(error, expected):
        return False
    inward = itertools.takewhile(
        lambda entry: is_library(entry.tb_frame.f_code.co_filename), reversed(_entries(error))
    )
    entries = list(inward)
    if any(entry.tb_frame.f_code.co_filename.startswith(_PASSES) for entry in entries):
        return True
    if not entries or not is_ours((code := entries[0].tb_frame.f_code).co_filename):
        return False
    step = dis.opname[code.co_code[entries[0].tb_lasti]]
    return isinstance(error, AssertionError) or step.startswith(_OWN_STEPS)
