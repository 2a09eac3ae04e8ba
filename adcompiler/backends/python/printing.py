"""Prints syntax trees as text. This is the one module that uses astor."""

from __future__ import annotations

import ast
from typing import Any

import astor
from astor.op_util import Precedence


class _Generator(astor.SourceGenerator):
    def visit_Constant(self, node: ast.Constant) -> None:
        # Numbers reach here finite and without a sign, so each constant is its own repr.
        self.write("..." if node.value is Ellipsis else repr(node.value))

    def visit_Subscript(self, node: ast.Subscript) -> None:
        self.write(node.value, "[")
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else []
        if parts:
            self.comma_list(parts, len(parts) == 1)
        else:
            node.slice._pp = Precedence.Comma  # type: ignore[attr-defined]
            self.write(node.slice)
        self.write("]")


def first_line(statement: Any) -> str:
    """A simple statement, or the header of a compound one, on one line."""
    text = astor.to_source(statement, source_generator_class=_Generator, pretty_source="".join)
    return str(text.strip().partition("\n")[0])
