"""Places in source files: whose code each is, and which of the user's lines are running."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import os
import sys
import sysconfig
from types import CodeType, FrameType
from typing import Any, NamedTuple

PACKAGE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_API = PACKAGE + "api" + os.sep
# In a checkout the rules lie beside the package; installed, they lie inside it.
_OURS = (PACKAGE, os.path.join(os.path.dirname(PACKAGE[:-1]), "rules") + os.sep, "<adcompiler")
_LIBRARIES = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
)
_RELAY = "<adcompiler relay>"
# By file name, the lines last found to be those of running code. They outlast an edit.
BELIEVED: dict[str, list[str]] = {}
_WIDEST = 200  # characters of an excerpt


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
        lines = BELIEVED.get(self.filename) or linecache.getlines(self.filename)
        line = "".join(lines[self.lineno - 1 : self.lineno]).rstrip()
        if not line.strip():
            return []
        if not self.end_lineno or not self.end_column:
            return _clipped(line.strip())
        raw, indent = line.encode(), len(line) - len(line.lstrip())
        start = len(raw[: self.column].decode(errors="ignore"))
        stop = len(raw[: self.end_column].decode(errors="ignore"))
        if self.end_lineno > self.lineno:
            stop = len(line)
        return _clipped(line.strip(), " " * (start - indent) + "^" * max(stop - start, 1))


def _clipped(line: str, marks: str = "") -> list[str]:
    """Of a very long line, the part where the marks begin."""
    first = max(marks.find("^") - _WIDEST // 4, 0) if len(line) > _WIDEST else 0
    before, after = "... " * bool(first), " ..." * (len(line) > first + _WIDEST)
    shown = before + line[first : first + _WIDEST] + after
    return [shown, " " * len(before) + marks[first : first + _WIDEST]] if marks else [shown]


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
    return [Location.of_instruction(*step) for step in running_steps()]


def running_steps() -> list[tuple[CodeType, int]]:
    """The same as code and offsets, which take less time to note."""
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
    return [(frame.f_code, frame.f_lasti) for frame in chain]
