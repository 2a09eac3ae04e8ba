"""Takes the text of a file, and gives the code that each of its definitions compiles to."""

from __future__ import annotations

import ast
import contextlib
import enum
import re
import sys
import warnings
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple

from adcompiler.frontend.bytecode import codes_in

_NAMELESS: dict[type, str] = {ast.Lambda: "<lambda>", ast.GeneratorExp: "<genexpr>"}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, *_NAMELESS)
_UNNAMED = "<adcompiler source>"
_QUIET = ("ignore", None, Warning, re.compile(re.escape(_UNNAMED)), 0)

Key = tuple[int, str]  # the first line and the name of a code object


class Loader(enum.Enum):
    IMPORT = "the whole text at once"
    NOTEBOOK = "statement by statement, and the whole need not compile"
    PYTEST = "with its assertions rewritten"
    PYTEST_HOOK = "the same, with enable_assertion_pass_hook"


class Manner(NamedTuple):
    """One way in which a text is compiled."""

    loader: Loader
    flags: int
    optimize: int

    @property
    def keeps_assertions(self) -> bool:
        return not self.optimize or self.loader in (Loader.PYTEST, Loader.PYTEST_HOOK)


def manners(flags: int) -> list[Manner]:
    """The likeliest first. A `.pyc` or a pickle may have been made with another setting of -O."""
    own = min(sys.flags.optimize, 2)
    others = [Manner(Loader.IMPORT, flags, level) for level in range(3) if level != own]
    return [*(Manner(loader, flags, own) for loader in Loader), *others]


def compile_quietly(source: str | ast.Module, flags: int = 0, optimize: int = -1) -> Any:
    """Compile, without the warnings that the user has had from the import.

    `warnings.catch_warnings` would hide those of other threads, and repeat those shown once.
    """
    filters: Any = warnings.filters
    filters.insert(0, _QUIET)
    try:
        return compile(source, _UNNAMED, "exec", flags, dont_inherit=True, optimize=optimize)
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(_QUIET)


class File:
    def __init__(self, text: str) -> None:
        self.text = text
        self.scopes: dict[Key, list[ast.AST]] = {}
        self.classes: dict[ast.AST, str | None] = {}  # the class that each scope lies in
        self._by_key: dict[Manner, dict[Key, list[CodeType]]] = {}
        self._by_node: dict[Manner, dict[ast.AST, list[CodeType]]] = {}
        self._tree = self._parsed()
        pending: list[tuple[ast.AST, str | None]] = [(self._tree, None)]
        while pending:
            node, owner = pending.pop()
            if isinstance(node, _SCOPES):
                self.scopes.setdefault(_key_of(node), []).append(node)
                self.classes[node] = owner
            owner = node.name if isinstance(node, ast.ClassDef) else owner
            pending += [(child, owner) for child in ast.iter_child_nodes(node)]

    def codes_of(self, node: ast.AST, manner: Manner) -> list[CodeType]:
        """What a definition compiles to: nothing if it is never reached, and twice in `finally`."""
        if len(self.scopes[key := _key_of(node)]) > 1:
            if manner not in self._by_node:
                self._by_node[manner] = self._told_apart(manner)
            return self._by_node[manner].get(node, [])
        if manner not in self._by_key:
            index: dict[Key, list[CodeType]] = {}
            source = self.text if manner.loader is Loader.IMPORT else self._parsed()
            for top in self._compiled(source, manner):
                for code in codes_in(top):
                    index.setdefault((code.co_firstlineno, code.co_name), []).append(code)
            self._by_key[manner] = index
        return self._by_key[manner].get(key, [])

    def _told_apart(self, manner: Manner) -> dict[ast.AST, list[CodeType]]:
        """The code of definitions that start on one line.

        Code may have no columns. So in a copy of the tree each is given a line past the end.
        """
        copy, moved = self._parsed(), dict[int, Any]()
        for node, twin in list(zip(ast.walk(self._tree), ast.walk(copy), strict=True)):
            if type(node) in _NAMELESS and len(self.scopes[_key_of(node)]) > 1:
                moved[line := len(self.text) + len(moved) + 1] = node
                vars(twin).update(lineno=line, end_lineno=line, col_offset=0)
        index: dict[ast.AST, list[CodeType]] = {}

        def moved_back(code: CodeType) -> CodeType:
            constants = tuple(moved_back(c) if type(c) is CodeType else c for c in code.co_consts)
            code = code.replace(co_consts=constants)
            if node := moved.get(code.co_firstlineno):
                code = code.replace(co_firstlineno=node.lineno)
                index.setdefault(node, []).append(code)
            return code

        for top in self._compiled(copy, manner):
            moved_back(top)
        return index

    def _parsed(self) -> Any:
        return compile_quietly(self.text, ast.PyCF_ONLY_AST)

    def _compiled(self, source: Any, manner: Manner) -> list[CodeType]:
        parts, codes = [source], []
        if manner.loader is Loader.NOTEBOOK:
            parts = [ast.Module([statement], []) for statement in source.body]
        elif manner.loader is not Loader.IMPORT:
            if not (rewriter := sys.modules.get("_pytest.assertion.rewrite")):
                return []
            config = SimpleNamespace(getini=lambda _: manner.loader is Loader.PYTEST_HOOK)
            rewriter.rewrite_asserts(source, self.text.encode(), _UNNAMED, config)
        for part in parts:
            with contextlib.suppress(SyntaxError):
                flags = manner.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
                codes.append(compile_quietly(part, flags, manner.optimize))
        return codes


def _key_of(node: Any) -> Key:
    name = _NAMELESS.get(type(node)) or node.name
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]), name
