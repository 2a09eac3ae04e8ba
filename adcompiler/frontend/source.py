"""Finds the syntax tree of a code object, and proves that it is the code that is running.

The text of a file may have changed since it was imported. So the text is compiled again, and is
believed only if that gives the same code.
"""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

import gast

from adcompiler.errors import Location, SourceError, running_locations

COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")
_NAMELESS: dict[type, str] = {ast.Lambda: "<lambda>", ast.GeneratorExp: "<genexpr>"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Definition:
    """The gast tree of a function, the lines of its file, and the class that it lies in."""

    node: Any
    lines: list[str]
    class_name: str | None


def find_definition(code: CodeType, module_globals: dict[str, Any] | None = None) -> Definition:
    """The definition of `code`, or a SourceError."""
    found_text = False
    for lines in _texts(code.co_filename, module_globals):
        found_text = found_text or bool(lines)
        file = _parse(code.co_filename, "".join(lines))
        if file is None or not file.compiles_to(code):
            continue
        if node := choose_node(code, file.scopes.get((code.co_firstlineno, code.co_name), [])):
            return Definition(gast.ast_to_gast(node), lines, file.classes[node])
    where = running_locations() if not found_text else [Location.of_code(code)]
    if found_text:
        cause = f"the source of {code.co_qualname} is not that of the code that is running"
        remedy = "Its file was edited after it was imported. Reload the module, or restart Python."
    else:
        cause = f"the source of {code.co_qualname} ({code.co_filename}) cannot be found"
        remedy = "Define it in a file or a notebook, or give it a rule with ad.pullback_rule."
    raise SourceError(cause, remedy, where)


def _texts(filename: str, module_globals: dict[str, Any] | None) -> Iterator[list[str]]:
    """The text that Python remembers, which may predate an edit, and then the text on disk."""
    if filename.startswith("<frozen ") and module_globals:
        filename = module_globals.get("__file__") or filename
    yield linecache.getlines(filename, module_globals)
    linecache.checkcache(filename)
    yield linecache.getlines(filename, module_globals)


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

    def span(node: Any) -> tuple[tuple[int, int], tuple[int, int]]:
        part = node.body if type(node).__name__ == "Lambda" else node
        return (part.lineno, part.col_offset), (part.end_lineno, part.end_col_offset)

    holding = [
        node
        for node in candidates
        if spans and all(span(node)[0] <= start and end <= span(node)[1] for start, end in spans)
    ]
    return max(holding, key=lambda node: span(node)[0], default=None)


class _File:
    def __init__(self, filename: str, text: str) -> None:
        self.filename, self.text = filename, text
        self.tree = ast.parse(text, filename)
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
            flags_used = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            for module in self.modules(manner):
                top = compile(module, self.filename, "exec", flags_used, dont_inherit=True)
                for code in _nested(top):
                    index.setdefault((code.co_firstlineno, code.co_name), []).append(code)
            self.compiled[manner, flags] = index
        return self.compiled[manner, flags]

    def modules(self, manner: str) -> list[ast.Module]:
        if manner == "whole":
            return [self.tree]
        if manner == "by statement":
            return [ast.Module([statement], []) for statement in self.tree.body]
        rewriter = sys.modules.get("_pytest.assertion.rewrite")
        if rewriter is None:
            return []
        tree = copy.deepcopy(self.tree)
        rewriter.rewrite_asserts(tree, self.text.encode(), self.filename)
        return [tree]


@functools.lru_cache(maxsize=32)
def _parse(filename: str, text: str) -> _File | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            file = _File(filename, text)
            file.codes("whole", 0)
    except (SyntaxError, ValueError):
        return None
    return file


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _fingerprint(item: Any) -> Any:
    if isinstance(item, CodeType):
        shape = (item.co_argcount, item.co_posonlyargcount, item.co_kwonlyargcount)
        stars = item.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        names = (item.co_names, item.co_varnames, item.co_freevars)
        spans = tuple(item.co_positions())
        return item.co_code, shape, stars, names, spans, _fingerprint(item.co_consts)
    if isinstance(item, (tuple, frozenset)):
        return type(item)(map(_fingerprint, item))
    return repr(item)
