"""Takes a code object, and yields the texts that it may have been compiled from.

None of them is trusted: the caller compiles each, and compares.
"""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import io
import linecache
import re
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from adcompiler.locations import BELIEVED

# Many texts are compiled under each of these names, so a wrong one says nothing of an edit.
ANONYMOUS = ("<string", "<timed ", "<magic-")
_UNREADABLE = (OSError, ImportError, SyntaxError, ValueError)
_OPTIONS = re.compile(r"^(\s*(-[nrp]\s*\d+|-[a-zA-Z]+|--[\w-]+)\s)+")
# Texts that came with a pickle, by the name and first line of each function in them, and then by
# their files. A function cannot say which is its own, since cloudpickle drops its file name.
CARRIED: dict[tuple[str, int], dict[str, list[str]]] = {}


def note_kept_text(function: FunctionType) -> None:
    """A library that makes a function with `exec` may keep the text in an attribute of it."""
    code = function.__code__
    for text in vars(function).values():
        if type(text) is str and f"def {code.co_name}(" in text:
            key = code.co_qualname, code.co_firstlineno
            CARRIED.setdefault(key, {})[code.co_filename] = _lines(text)


def carried_texts(code: CodeType) -> Iterator[tuple[str, list[str]]]:
    """Each with the name of its file."""
    yield from list(CARRIED.get((code.co_qualname, code.co_firstlineno), {}).items())


def texts_of(code: CodeType, module_globals: dict[str, Any]) -> Iterator[list[str]]:
    """Each text as its lines: the file as it is now, and then as it may have been before."""
    filename = path = code.co_filename
    if filename.startswith("<frozen "):
        path = module_globals.get("__file__") or filename
    # A module's loader can also read from an archive.
    loader = getattr(module_globals.get("__spec__"), "loader", None)
    read = getattr(loader, "get_data", lambda name: Path(name).read_bytes())
    with contextlib.suppress(*_UNREADABLE):
        yield _lines(importlib.util.decode_source(read(path)))
    with contextlib.suppress(*_UNREADABLE):  # Python imports a file whose comments are not UTF-8
        yield _lines(read(path).decode("utf-8-sig", "replace"))
    yield BELIEVED.get(filename, [])
    # From Python 3.13.3, what is typed at the prompt or given with -c is kept apart.
    if interactive := getattr(linecache, "_getlines_from_code", None):
        yield interactive(code)
    with contextlib.suppress(*_UNREADABLE):
        yield linecache.getlines(filename, module_globals)  # also a notebook's cells, and doctests
    if filename.startswith(ANONYMOUS):
        yield from map(_lines, _given_to_magics(module_globals))


def _lines(text: str) -> list[str]:
    return io.StringIO(text, None).readlines()  # `splitlines` would also split at form feeds


def _given_to_magics(module_globals: dict[str, Any]) -> Iterator[str]:
    """The code in `%time`, `%%timeit` and the like. IPython keeps it only in its history."""
    if "get_ipython" not in module_globals:
        return
    shell = module_globals["get_ipython"]()
    for cell in reversed(module_globals.get("_ih", ())):
        with contextlib.suppress(SyntaxError):
            for node in ast.walk(ast.parse(cell)) if "_magic(" in cell else ():
                match node:
                    case ast.Call(
                        ast.Attribute(_, "run_line_magic" | "run_cell_magic"),
                        [*_, ast.Constant(str(text))],
                    ):
                        yield shell.transform_cell(_OPTIONS.sub("", text))
