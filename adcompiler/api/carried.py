"""The source that goes along with a pickled function, for a process that does not have it."""

from __future__ import annotations

import contextlib
import linecache
import sys
import weakref
from types import FunctionType
from typing import Any

from adcompiler.errors import ADError
from adcompiler.frontend.bytecode import codes_in
from adcompiler.frontend.source import find_definition
from adcompiler.frontend.texts import CARRIED
from adcompiler.locations import is_library
from adcompiler.tape.reach import reachable

Source = tuple[str, list[str], list[tuple[str, int]]]  # a file, its text, and functions in it
Sources = list[Source]
_FOUND: weakref.WeakKeyDictionary[FunctionType, Source] = weakref.WeakKeyDictionary()


def sources_of(function: Any) -> Sources:
    """The text of each function that `function` can reach and no import can find.

    The classes of a notebook count too, since their objects may come as arguments.
    """
    seen: dict[int, Any] = {}
    list(reachable([function], seen))
    if any(type(item) is FunctionType and item.__module__ == "__main__" for item in seen.values()):
        variables = list(vars(sys.modules["__main__"]).values())
        classes = [v for v in variables if type(v) is type and v.__module__ == "__main__"]
        list(reachable(classes, seen))
    sources = []
    for item in seen.values():
        if type(item) is FunctionType and _is_sent_whole(item):
            with contextlib.suppress(ADError):  # it is refused if it is ever differentiated
                sources.append(_FOUND.get(item) or _FOUND.setdefault(item, _source_of(item)))
    return sources


def _source_of(function: FunctionType) -> Source:
    definition = find_definition(function.__code__, function.__globals__)
    names = [(code.co_qualname, code.co_firstlineno) for code in codes_in(function.__code__)]
    return definition.filename, definition.lines, names


def _is_sent_whole(function: FunctionType) -> bool:
    home = sys.modules.get(function.__module__) if function.__module__ != "__main__" else None
    is_nameless = "<" in function.__qualname__ or not hasattr(home, "__file__")
    return is_nameless and not is_library(function.__code__.co_filename)


def remember(sources: Sources) -> None:
    """Like any other text, each of these is believed only if it compiles to the running code."""
    for filename, lines, names in sources:
        for name in names:
            CARRIED.setdefault(name, {})[filename] = lines
        if not linecache.getlines(filename):  # for messages and tracebacks
            linecache.cache[filename] = (sum(map(len, lines)), None, lines, filename)
