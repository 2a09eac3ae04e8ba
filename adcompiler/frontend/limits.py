"""Refuses a function that is too long or too deep to transform, before any work is done on it."""

from __future__ import annotations

import ast
from types import CodeType

from adcompiler.errors import UnsupportedError
from adcompiler.locations import Location, running_locations

MOST_OPERATIONS = 20_000
DEEPEST_SYNTAX = 1_000  # a sum nests once for each term, and a chain of `elif`s for each test
# Names, constants and operator signs become operands, which cost next to nothing.
_OPERATIONS = (
    ast.stmt, ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.Attribute, ast.Subscript,
)  # fmt: skip


def check_size(code: CodeType, definition: ast.AST) -> None:
    count, pending = 0, [(definition, 0, Location.of_code(code))]
    while pending:
        node, depth, place = pending.pop()
        if isinstance(node, ast.stmt):
            place = place._replace(lineno=node.lineno)
        count += isinstance(node, _OPERATIONS)
        if depth > DEEPEST_SYNTAX:
            raise UnsupportedError(
                f"{code.co_qualname} has a chain of more than {DEEPEST_SYNTAX:,} terms or tests",
                "Split it over several statements, or write it as a loop over a table.",
                [place, *running_locations()],
            )
        if count > MOST_OPERATIONS:
            raise UnsupportedError(
                f"{code.co_qualname} is longer than {MOST_OPERATIONS:,} statements and operations",
                "Split it into several functions, or write what repeats as a loop.",
                [Location.of_code(code), *running_locations()],
            )
        inner = ast.iter_child_nodes(node)
        pending += [(child, depth + isinstance(child, _OPERATIONS), place) for child in inner]
