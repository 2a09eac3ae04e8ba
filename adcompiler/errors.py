"""The errors that adcompiler raises, and the places in users' code that they name."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import sys
import sysconfig
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

_PACKAGE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_API = _PACKAGE + "api" + os.sep
# In a checkout the rules lie beside the package; installed, they lie inside it.
_OURS = (_PACKAGE, os.path.join(os.path.dirname(_PACKAGE[:-1]), "rules") + os.sep, "<adcompiler")
_LIBRARIES = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
)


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


def running_locations() -> list[Location]:
    """The user's lines now running inside the differentiated call, innermost first.

    Code on the general path is compiled under the user's own file names and lines, so the
    interpreter's stack is the chain of the user's calls.
    """
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        filename = frame.f_code.co_filename
        if filename.startswith(_API) and frames:
            break
        if not is_ours(filename):
            frames.append(frame)
        frame = frame.f_back
    own = [frame for frame in frames if not is_library(frame.f_code.co_filename)] or frames
    return [Location.of_instruction(frame.f_code, frame.f_lasti) for frame in own]


class ADError(Exception):
    """A derivative that adcompiler refuses to give, with the user's line and a remedy."""

    _CALLERS_SHOWN = 8

    def __init__(
        self, cause: str, remedy: str = "", where: Sequence[Location] | None = None
    ) -> None:
        self.cause, self.remedy = cause, remedy
        self.where = list(running_locations() if where is None else where)
        self.filename = self.where[0].filename if self.where else None
        self.lineno = self.where[0].lineno if self.where else None
        lines = [cause]
        if self.where:
            lines += [f"  {self.where[0]}", *(f"    {line}" for line in self.where[0].excerpt())]
        lines += [f"  called from {caller}" for caller in self.where[1 : self._CALLERS_SHOWN]]
        super().__init__("\n".join([*lines, remedy] if remedy else lines))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.remedy, self.where)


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
