"""Takes a code object, and yields the texts that it may have been compiled from.

None of them is trusted: the caller compiles each, and compares.
"""

from __future__ import annotations

import ast
import contextlib
import io
import linecache
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any

# Many texts are compiled under each of these names, so a wrong one says nothing of an edit.
ANONYMOUS = ("<string", "<timed ", "<magic-")
_OPTIONS = re.compile(r"^(\s*(-[nrp]\s*\d+|-[a-zA-Z]+|--[\w-]+)\s)+")
# Texts that came with a pickle, by the name and first line of each function in them, and then by
# their files. A function cannot say which is its own, since cloudpickle drops its file name.
CARRIED: dict[tuple[str, int], dict[str, list[str]]] = {}


def carried_texts(code: CodeType) -> Iterator[tuple[str, list[str]]]:
    """Each with the name of its file."""
    yield from list(CARRIED.get((code.co_qualname, code.co_firstlineno), {}).items())


def texts_of(code: CodeType, module_globals: dict[str, Any]) -> Iterator[list[str]]:
    """Each text as its lines. What Python remembers, which may predate an edit, comes first."""
    filename = code.co_filename
    # From Python 3.13.3, what is typed at the prompt or given with -c is kept apart.
    if interactive := getattr(linecache, "_getlines_from_code", None):
        yield interactive(code)
    if filename.startswith("<frozen "):
        filename = module_globals.get("__file__") or filename
    yield linecache.getlines(filename, module_globals)
    linecache.checkcache(filename)
    yield linecache.getlines(filename, module_globals)
    if filename.startswith(ANONYMOUS):
        yield from map(_lines, _given_to_magics(module_globals))
        return
    # linecache splits a loader's text at form feeds and the like, which end no line of code.
    with contextlib.suppress(AttributeError, LookupError, ImportError, OSError, SyntaxError):
        spec = module_globals["__spec__"]
        yield _lines(spec.loader.get_source(spec.name))


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline=None).readlines()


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
