"""Turns generated source into running functions, by way of the disk cache."""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import json
import linecache
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from adcompiler.backends.python.writer import Module
from adcompiler.driver import cache
from adcompiler.driver.float_warnings import warning_as_written
from adcompiler.errors import UnsupportedError
from adcompiler.frontend.lowered import LOCK
from adcompiler.frontend.recompiling import compile_quietly
from adcompiler.ir.nodes import Function, walk
from adcompiler.ir.printer import format_function
from adcompiler.locations import Location, running_locations
from adcompiler.runtime import registry
from adcompiler.runtime.frames import RELAYS
from adcompiler.tracebacks import LOCATIONS
from adcompiler.version import VERSION


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Passes make many objects and few cycles, and collections would go over all of them again."""
    with LOCK:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


@functools.cache
def _toolchain() -> str:
    """What decides the generated code besides the program: versions, and our own files."""
    rules = sys.modules[registry.RULES_PACKAGE].__path__
    folders = [Path(__file__).parents[1], *map(Path, rules)]
    stats = [path.stat() for folder in folders for path in sorted(folder.rglob("*.py"))]
    files = [(status.st_size, status.st_mtime_ns) for status in stats]
    return cache.digest(VERSION, sys.version, np.__version__, repr(files))


def key_of(function: Function, *details: Any) -> str:
    """The cache key of code made from `function`: its IR, its source lines, and `details`."""
    registry.load_rules()
    origins = dict.fromkeys(op.at for op in walk(function.body.ops))
    return cache.digest(_toolchain(), format_function(function), repr([*origins]), repr(details))


def cached_module(key: str, generate: Callable[[], Module]) -> Module:
    def encode() -> bytes:
        module = generate()
        return json.dumps([module.text, module.functions, module.locations]).encode()

    with LOCK:
        text, functions, locations = json.loads(cache.fetch(key, ".json", encode)[0])
    return Module(text, functions, [at and Location(*at) for at in locations])


def execute(module: Module, key: str, given: dict[str, Any]) -> dict[str, Any]:
    """Run a module under a name of its own, so that debuggers and profilers can show it.

    Tracebacks and floating-point warnings find the user's lines through its LOCATIONS.
    """
    filename = f"<adcompiler {key[:12]}>"
    lines = module.text.splitlines(keepends=True)
    linecache.cache[filename] = (len(module.text), None, lines, filename)
    namespace: dict[str, Any] = {"__name__": filename, LOCATIONS: module.locations, **given}
    exec(compile(module.text, filename, "exec", dont_inherit=True), namespace)
    forwards = [name for name in namespace if name.endswith("_forward") and name not in given]
    return namespace | {name: warning_as_written(namespace[name]) for name in forwards}


def execute_in_place(module: Module, home: Location, module_name: str) -> Any:
    """The one function of a module, compiled under the user's file name and lines.

    Tracebacks, warnings and log records then point where those of the plain call do.
    """
    at = home
    places = [at := location or at for location in module.locations]
    try:
        with LOCK:
            code = _compile_at(module.text, places)
    except (SyntaxError, MemoryError) as error:  # the parser raises either when it is too deep
        if isinstance(error, SyntaxError) and "too many" not in error.msg:
            raise
        indents = [len(line) - len(line.lstrip()) for line in module.text.splitlines()]
        raise UnsupportedError(
            f"{home.function} is nested too deeply for Python to compile it transformed",
            "Move its inner blocks into helpers.",
            [places[indents.index(max(indents))], *running_locations()],
        ) from None
    exec(code, namespace := {"__name__": module_name, RELAYS: {}})
    function: Any = next(reversed(namespace.values()))
    names = {"co_name": home.function, "co_qualname": home.function}
    function.__code__ = function.__code__.replace(co_filename=home.filename, **names)
    return function


def _compile_at(text: str, places: list[Location]) -> Any:
    # A variable that holds a literal is printed as that, which gives such code as `2.5 is None`.
    tree = compile_quietly(text, ast.PyCF_ONLY_AST)
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            place = places[node.lineno - 1]
            vars(node).update(lineno=place.lineno, end_lineno=place.end_lineno or place.lineno)
            vars(node).update(col_offset=place.column, end_col_offset=place.end_column)
    return compile_quietly(tree)
