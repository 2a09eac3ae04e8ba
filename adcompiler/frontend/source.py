"""Finds the syntax tree of a code object, and proves that it is the code that is running.

The text of a file may have changed since it was imported. So the text is compiled again, and is
believed only if that gives code that does the same.
"""

from __future__ import annotations
import __future__

import ast
import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from types import CodeType
from typing import Any, TypeVar

from adcompiler.errors import SourceError
from adcompiler.frontend.bytecode import same_code
from adcompiler.frontend.forwarding import forwarding_text
from adcompiler.frontend.limits import check_size
from adcompiler.frontend.recompiling import File, Manner, manners
from adcompiler.frontend.syntax import converted
from adcompiler.frontend.texts import ANONYMOUS, carried_texts, texts_of
from adcompiler.locations import BELIEVED, Location, running_locations

T = TypeVar("T")


@dataclass(frozen=True)
class Definition:
    """The gast tree of a function, the lines of its file, and the class that it lies in."""

    node: Any
    lines: list[str]
    class_name: str | None
    filename: str
    file: File
    manner: Manner

    def made_by(self, node: Any, nested: Iterable[tuple[T, CodeType]]) -> tuple[T, CodeType] | None:
        """Which of the running code's constants is the code of a definition inside this one."""
        fresh = self.file.codes_of(node.parsed, self.manner)
        return _likest((item, item[1], code) for item in nested for code in fresh)


def find_definition(code: CodeType, module_globals: dict[str, Any] | None = None) -> Definition:
    """The definition of `code`, or a SourceError."""
    filename, scope, may_be_edited = code.co_filename, module_globals or {}, False
    own = ((filename, lines) for lines in texts_of(code, scope) if lines)
    for home, lines in itertools.chain(own, carried_texts(code)):
        file = _parse("".join(lines))
        if file and (found := _definition(code, home, lines, file)):
            BELIEVED[home] = lines
            return found
        may_be_edited |= file is None or any(name == code.co_name for _, name in file.scopes)
    # Code that `exec` made may claim any file.
    is_made = filename.startswith(ANONYMOUS) or (scope and "__name__" not in scope)
    text = forwarding_text(code)
    if (
        text
        and (file := _parse("".join(text)))
        and (found := _definition(code, filename, text, file))
    ):
        return found
    if is_made or not may_be_edited:
        raise SourceError(
            f"the source of {code.co_qualname} ({filename}) cannot be found",
            "Define it in a file or a notebook, or give it a rule with ad.pullback_rule.",
        )
    raise SourceError(
        f"the source of {code.co_qualname} is not that of the code that is running",
        "If its file was edited after it was imported, reload the module or restart Python.\n"
        "If that does not help, delete the __pycache__ folder beside the file.\n"
        "If an import hook or a decorator rewrote its code, turn that off, or give it a rule.",
        [Location.of_code(code), *running_locations()],
    )


def _definition(code: CodeType, home: str, lines: list[str], file: File) -> Definition | None:
    if (found := _node_of(code, file)) is None:
        return None
    node, manner = found
    check_size(code, node)
    return Definition(converted(node), lines, file.classes[node], home, file, manner)


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> File | None:
    try:
        return File(text)
    except (SyntaxError, ValueError):
        return None


def _node_of(code: CodeType, file: File) -> tuple[ast.AST, Manner] | None:
    nodes = file.scopes.get((code.co_firstlineno, code.co_name), [])
    for manner in manners(code.co_flags & __future__.annotations.compiler_flag):
        if node := _likest((n, code, fresh) for n in nodes for fresh in file.codes_of(n, manner)):
            return node, manner
    return None


def _likest(choices: Iterable[tuple[T, CodeType, CodeType]]) -> T | None:
    """The choice whose two codes do the same. Any such would do, but messages mark its columns."""

    def shared_columns(choice: tuple[T, CodeType, CodeType]) -> int:
        ours, theirs = ({place[2:] for place in code.co_positions()} for code in choice[1:])
        return len(ours & theirs)

    alike = [choice for choice in choices if same_code(*choice[1:])]
    return max(alike, key=shared_columns)[0] if alike else None
