"""Turns generated source into running functions, by way of the disk cache."""

from __future__ import annotations

import ast
import functools
import json
import linecache
import sys
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from adcompiler import cache
from adcompiler.backends.python import Module
from adcompiler.errors import Location
from adcompiler.ir.nodes import Function, walk
from adcompiler.ir.printer import format_function
from adcompiler.runtime import registry
from adcompiler.version import VERSION

LOCK = threading.RLock()  # passes name the values of shared IR, so one compiles at a time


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
    def encode() -> str:
        module = generate()
        return json.dumps([module.text, module.functions, module.locations])

    text, functions, locations = json.loads(cache.fetch(key, ".json", encode)[0])
    return Module(text, functions, [at and Location(*at) for at in locations])


def execute(module: Module, key: str, given: dict[str, Any]) -> dict[str, Any]:
    """Run a module under a name of its own, so that debuggers and profilers can show it."""
    filename = f"<adcompiler {key[:12]}>"
    lines = module.text.splitlines(keepends=True)
    linecache.cache[filename] = (len(module.text), None, lines, filename)
    namespace: dict[str, Any] = {"__name__": filename, **given}
    exec(compile(module.text, filename, "exec", dont_inherit=True), namespace)
    return namespace


def execute_in_place(module: Module, home: Location, module_name: str) -> Any:
    """The one function of a module, compiled under the user's file name and lines.

    Tracebacks, warnings and log records then point where those of the plain call do.
    """
    tree, at = ast.parse(module.text), home
    places = [at := location or at for location in module.locations]
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            place = places[node.lineno - 1]
            node.lineno, node.end_lineno = place.lineno, place.end_lineno or place.lineno  # type: ignore[attr-defined]
            node.col_offset, node.end_col_offset = place.column, place.end_column  # type: ignore[attr-defined]
    namespace: dict[str, Any] = {"__name__": module_name}
    # A variable that holds a literal is printed as that, which gives such code as `2.5 is None`.
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        exec(compile(tree, home.filename, "exec", dont_inherit=True), namespace)
    function = namespace[tree.body[-1].name]  # type: ignore[attr-defined]
    function.__code__ = function.__code__.replace(co_name=home.function, co_qualname=home.function)
    return function
