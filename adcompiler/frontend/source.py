"""Finds the syntax tree of a code object, and proves that it is the code that is running.

The text of a file may have changed since it was imported. So the text is compiled again, and is
believed only if that gives the same code.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import inspect
import itertools
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

import gast

from adcompiler.errors import SourceError
from adcompiler.frontend.limits import check_size
from adcompiler.frontend.texts import ANONYMOUS, carried_texts, texts_of
from adcompiler.locations import Location, running_locations

_NAMELESS: dict[type, str] = {ast.Lambda: "<lambda>", ast.GeneratorExp: "<genexpr>"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_UNNAMED = "<adcompiler source>"
_QUIET = ("ignore", None, Warning, re.compile(re.escape(_UNNAMED)), 0)
# By name, the text that was last believed. It outlasts an edit, and Python's own memory of it.
_BELIEVED: dict[str, list[str]] = {}


@dataclass(frozen=True)
class Definition:
    """The gast tree of a function, the lines of its file, and the class that it lies in."""

    node: Any
    lines: list[str]
    class_name: str | None
    filename: str


def find_definition(code: CodeType, module_globals: dict[str, Any] | None = None) -> Definition:
    """The definition of `code`, or a SourceError."""
    filename, found_text = code.co_filename, False
    own = itertools.chain([_BELIEVED.get(filename)], texts_of(code, module_globals or {}))
    texts = itertools.chain(((filename, lines) for lines in own if lines), carried_texts(code))
    for home, lines in texts:
        found_text, file = True, _parse(home, "".join(lines).removeprefix("\ufeff"))
        if file is None or not file.compiles_to(code):
            continue
        _BELIEVED[home] = lines
        candidates = file.scopes.get((code.co_firstlineno, code.co_name), [])
        if node := choose_node(code, candidates):
            check_size(code, node)
            return Definition(gast.ast_to_gast(node), lines, file.classes[node], home)
        raise SourceError(
            f"{code.co_qualname} has no definition that can be told from the rest of its line",
            "Write it as a `def` or a lambda on a line of its own.",
            [Location.of_code(code), *running_locations()],
        )
    if not found_text or filename.startswith(ANONYMOUS):
        raise SourceError(
            f"the source of {code.co_qualname} ({filename}) cannot be found",
            "Define it in a file or a notebook, or give it a rule with ad.pullback_rule.",
        )
    raise SourceError(
        f"the source of {code.co_qualname} is not that of the code that is running",
        "If its file was edited after it was imported, reload the module or restart Python.\n"
        "If an import hook or a decorator rewrote its code, turn that off, or give it a rule.",
        [Location.of_code(code), *running_locations()],
    )


def compile_quietly(source: str | ast.Module, flags: int = 0) -> Any:
    """Compile, without the warnings that the user has had from the import.

    `warnings.catch_warnings` would hide those of other threads, and repeat those shown once.
    """
    filters: Any = warnings.filters
    filters.insert(0, _QUIET)
    try:
        return compile(source, _UNNAMED, "exec", flags, dont_inherit=True)
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(_QUIET)


def scope_key(node: Any) -> tuple[int, str]:
    """The first line and the name of the code that a definition compiles to."""
    name = getattr(node, "name", None) or _NAMELESS[getattr(ast, type(node).__name__)]
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]), name


def choose_node(code: CodeType, candidates: list[Any]) -> Any:
    """Among definitions that start on one line, the innermost whose body holds all of `code`."""
    if len(candidates) < 2:
        return candidates[0] if candidates else None
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    if not spans:  # Python 3.12 gives no position to a constant that a lambda returns
        return next((node for node in candidates if _compiles_like(node, code)), None)

    def span(node: Any) -> tuple[tuple[int, int], tuple[int, int]]:
        part = node.body if type(node).__name__ == "Lambda" else node
        return (part.lineno, part.col_offset), (part.end_lineno, part.end_col_offset)

    holding = [
        node
        for node in candidates
        if all(span(node)[0] <= start and end <= span(node)[1] for start, end in spans)
    ]
    return max(holding, key=lambda node: span(node)[0], default=None)


def _compiles_like(node: Any, code: CodeType) -> bool:
    if type(node).__name__ != "Lambda":
        return False
    text = ast.unparse(node) if isinstance(node, ast.Lambda) else gast.unparse(node)
    *_, other = (item for item in compile_quietly(text).co_consts if isinstance(item, CodeType))
    forms = {(c.co_code, repr(c.co_consts), c.co_names, c.co_varnames) for c in (code, other)}
    return len(forms) == 1


class _File:
    def __init__(self, filename: str, text: str) -> None:
        self.filename, self.text = filename, text
        self.tree = compile_quietly(self.text, ast.PyCF_ONLY_AST)
        self.scopes: dict[tuple[int, str], list[ast.AST]] = {}
        self.classes: dict[ast.AST, str | None] = {}
        self.compiled: dict[Any, dict[tuple[int, str], list[CodeType]]] = {}
        pending: list[tuple[ast.AST, str | None]] = [(self.tree, None)]
        while pending:
            node, owner = pending.pop()
            if isinstance(node, (*_DEFINITIONS, *_NAMELESS)):
                self.scopes.setdefault(scope_key(node), []).append(node)
                self.classes[node] = owner
            owner = node.name if isinstance(node, ast.ClassDef) else owner
            pending += [(child, owner) for child in ast.iter_child_nodes(node)]

    def compiles_to(self, code: CodeType) -> bool:
        flags = code.co_flags & __future__.annotations.compiler_flag
        wanted = _fingerprint(code)
        return any(
            _fingerprint(candidate) == wanted
            for manner in ("whole", "by statement", "pytest")
            for candidate in self.codes(manner, flags).get((code.co_firstlineno, code.co_name), [])
        )

    def codes(self, manner: str, flags: int) -> dict[tuple[int, str], list[CodeType]]:
        """Every code object in the file, compiled as by an import, a notebook or pytest."""
        if (manner, flags) not in self.compiled:
            index: dict[tuple[int, str], list[CodeType]] = {}
            for source in self.sources(manner):
                # IPython runs a cell statement by statement, and the whole need not compile.
                with contextlib.suppress(SyntaxError):
                    top = compile_quietly(source, flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                    for code in codes_in(top):
                        index.setdefault((code.co_firstlineno, code.co_name), []).append(code)
            self.compiled[manner, flags] = index
        return self.compiled[manner, flags]

    def sources(self, manner: str) -> list[str | ast.Module]:
        if manner == "whole":
            return [self.text]
        if manner == "by statement":
            return [ast.Module([statement], []) for statement in self.tree.body]
        rewriter = sys.modules.get("_pytest.assertion.rewrite")
        if rewriter is None:
            return []
        tree = compile_quietly(self.text, ast.PyCF_ONLY_AST)
        rewriter.rewrite_asserts(tree, self.text.encode(), self.filename)
        return [tree]


@functools.lru_cache(maxsize=32)
def _parse(filename: str, text: str) -> _File | None:
    try:
        return _File(filename, text)
    except (SyntaxError, ValueError):
        return None


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """`code` itself, and all that is nested in it at any depth."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _fingerprint(item: Any) -> Any:
    if isinstance(item, CodeType):
        shape = (item.co_argcount, item.co_posonlyargcount, item.co_kwonlyargcount)
        stars = item.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        names = (item.co_names, item.co_varnames, item.co_freevars)
        spans = tuple(item.co_positions())
        steps = item.co_code, item.co_exceptiontable
        return steps, shape, stars, names, spans, _fingerprint(item.co_consts)
    if isinstance(item, (tuple, frozenset)):
        return type(item)(map(_fingerprint, item))
    return repr(item)
