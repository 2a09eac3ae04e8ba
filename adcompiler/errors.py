"""The errors that adcompiler raises, and the places in users' code that they name."""

from __future__ import annotations

import ast
import dis
import functools
import itertools
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any, NamedTuple

_PACKAGE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_API = _PACKAGE + "api" + os.sep
# In a checkout the rules lie beside the package; installed, they lie inside it.
_OURS = (_PACKAGE, os.path.join(os.path.dirname(_PACKAGE[:-1]), "rules") + os.sep, "<adcompiler")
_LIBRARIES = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
)
_PASSES = tuple(_PACKAGE + name + os.sep for name in ("frontend", "ir", "transform", "backends"))
_RELAY = "<adcompiler relay>"
LOCATIONS = "__locations__"  # the global in which generated code has the user's line for each line


class Location(NamedTuple):
    """An expression in a source file. Columns count UTF-8 bytes, as Python's own do."""

    filename: str
    function: str
    lineno: int
    end_lineno: int = 0
    column: int = 0
    end_column: int = 0

    @classmethod
    def of_code(cls, code: CodeType) -> Location:
        """The first line of a function."""
        return cls(code.co_filename, code.co_name, code.co_firstlineno)

    @classmethod
    def of_instruction(cls, code: CodeType, offset: int) -> Location:
        """The expression that a frame of `code` is running when its `f_lasti` is `offset`."""
        positions = itertools.islice(code.co_positions(), max(offset, 0) // 2, None)
        lineno, *span = next(positions, (None, None, None, None))
        end_lineno, column, end_column = (part or 0 for part in span)
        lineno = lineno or code.co_firstlineno
        return cls(code.co_filename, code.co_name, lineno, end_lineno, column, end_column)

    def __str__(self) -> str:
        return f"{os.path.basename(self.filename)}:{self.lineno} in {self.function}"

    def excerpt(self) -> list[str]:
        """The line of source, and under it a mark on the expression."""
        line = linecache.getline(self.filename, self.lineno).rstrip()
        if not line.strip():
            return []
        if not self.end_lineno or not self.end_column:
            return [line.strip()]
        raw, indent = line.encode(), len(line) - len(line.lstrip())
        start = len(raw[: self.column].decode(errors="ignore"))
        stop = len(raw[: self.end_column].decode(errors="ignore"))
        if self.end_lineno > self.lineno:
            stop = len(line)
        return [line.strip(), " " * (start - indent) + "^" * max(stop - start, 1)]


def is_ours(filename: str) -> bool:
    """Whether a file is part of adcompiler or its rules."""
    return filename.startswith(_OURS)


@functools.lru_cache(maxsize=4096)
def is_library(filename: str) -> bool:
    """Whether a file belongs to the standard library or to an installed package."""
    installed = any(f"{os.sep}{name}-packages{os.sep}" in filename for name in ("site", "dist"))
    return installed or is_ours(filename) or filename.startswith(_LIBRARIES)


def is_entry_point(code: CodeType) -> bool:
    """Whether a frame of this code lies between a differentiated call and whoever asked for it."""
    return code.co_filename.startswith(_API)


def is_hidden(code: CodeType) -> bool:
    """Whether the plain call would have no frame of this code."""
    return is_ours(code.co_filename) or code.co_qualname == _RELAY


@functools.lru_cache(maxsize=4096)
def relay(*location: Any) -> CodeType:
    """The code of a function of `(function, args, kwargs)` that makes that call at a Location."""
    place = Location(*location)
    tree = ast.parse("lambda function, args, kwargs: function(*args, **kwargs)", mode="eval")
    columns = (place.column, place.end_column) if place.end_column else (-1, -1)
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=place.lineno, end_lineno=place.end_lineno or place.lineno)
            vars(node).update(col_offset=columns[0], end_col_offset=columns[1])
    code: CodeType = eval(compile(tree, place.filename, "eval", dont_inherit=True)).__code__
    return code.replace(co_name=place.function, co_qualname=_RELAY)


def running_locations() -> list[Location]:
    """The lines now running inside the outermost differentiated call, innermost first.

    Code on the general path is compiled under the user's own file names and lines, so the
    interpreter's stack is the chain of the user's calls. If none of those lines is the user's, the
    list ends with the one that asked for the derivative.
    """
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    inside = 0
    while frame is not None:
        if is_entry_point(frame.f_code):
            inside = len(frames)
        elif not is_hidden(frame.f_code):
            frames.append(frame)
        frame = frame.f_back
    own = (n for n, frame in enumerate(frames, 1) if not is_library(frame.f_code.co_filename))
    chain = frames[: max(inside, next(own, 1))]
    return [Location.of_instruction(frame.f_code, frame.f_lasti) for frame in chain]


class ADError(Exception):
    """A derivative that adcompiler refuses to give, with the user's line and a remedy.

    `where` is the chain of the user's calls, innermost first.
    """

    _CALLERS_SHOWN = 8

    def __init__(
        self, cause: str, remedy: str = "", where: Sequence[Location] | None = None
    ) -> None:
        places = list(where or ())
        if all(is_library(place.filename) or not place.lineno for place in places):
            places = [place for place in places if place.lineno] + running_locations()
        self.cause, self.remedy, self._places = cause, remedy, places
        self.where = [place for place in places if not is_library(place.filename)] or places
        self.filename = self.where[0].filename if self.where else None
        self.lineno = self.where[0].lineno if self.where else None
        super().__init__("\n".join(filter(None, [cause, *self._chain(), remedy])))

    def _chain(self) -> Iterator[str]:
        if not self.where:
            return
        innermost, *callers = self.where
        yield f"  {innermost}"
        yield from (f"    {line}" for line in innermost.excerpt())
        runs = [(caller, len(list(same))) for caller, same in itertools.groupby(callers)]
        for caller, count in runs[: self._CALLERS_SHOWN]:
            yield f"  called from {caller}" + f" ({count} times)" * (count > 1)
        if len(runs) > self._CALLERS_SHOWN:
            yield f"  called from {sum(count for _, count in runs[self._CALLERS_SHOWN :])} more"
        if (deepest := self._places[0]) != innermost and not is_ours(deepest.filename):
            yield f"That line leads into a library, and this happened at {deepest}."

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.remedy, self._places), vars(self)


class MutationError(ADError):
    """A write that may not, or cannot, be differentiated."""


class MissingRuleError(ADError):
    """A differentiated value reached a function that has no rule and no Python source."""


class SourceError(ADError):
    """The source of a function cannot be found, or is not that of the running code."""


class UnsupportedError(ADError):
    """A construct or an argument that adcompiler cannot differentiate."""


class NonFiniteError(ADError):
    """A derivative is undefined where it is asked for."""


class CheckError(ADError):
    """A derivative disagrees with finite differences."""


# Tracebacks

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
