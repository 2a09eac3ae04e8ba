"""Takes Python's syntax tree, and returns gast's, with a stand-in for what cannot be lowered.

gast drops the nodes and fields that it does not know, and a newer gast passes on some that we do
not. Either would change a function's meaning, so the grammar that we lower is listed here.
"""

from __future__ import annotations

import ast
from typing import Any

from gast.ast3 import Ast3ToGAst

_NODES = """
    FunctionDef AsyncFunctionDef ClassDef Return Delete Assign AugAssign AnnAssign For While If With
    Match Raise Try Assert Import ImportFrom Global Nonlocal Expr Pass Break Continue
    BoolOp NamedExpr BinOp UnaryOp Lambda IfExp Dict Set ListComp SetComp DictComp GeneratorExp
    Yield YieldFrom Compare Call FormattedValue JoinedStr Interpolation TemplateStr Constant
    Attribute Subscript Starred Name List Tuple Slice Load Store Del And Or Invert Not UAdd USub
    Add Sub Mult MatMult Div Mod Pow LShift RShift BitOr BitXor BitAnd FloorDiv
    Eq NotEq Lt LtE Gt GtE Is IsNot In NotIn
    MatchValue MatchSingleton MatchSequence MatchMapping MatchClass MatchStar MatchAs MatchOr
    comprehension ExceptHandler arguments arg keyword alias withitem match_case
    TypeVar ParamSpec TypeVarTuple
"""
_FIELDS = """
    name args body decorator_list returns type_comment type_params bases keywords value targets
    target op annotation simple iter orelse test items subject cases exc cause handlers finalbody
    msg names module level values left right operand keys elts elt generators key ops comparators
    func conversion format_spec str kind attr ctx slice id lower upper step ifs is_async type
    posonlyargs vararg kwonlyargs kw_defaults kwarg defaults arg asname context_expr optional_vars
    pattern guard patterns rest cls kwd_attrs kwd_patterns bound default_value
"""
_KNOWN_NODES, _KNOWN_FIELDS = frozenset(_NODES.split()), frozenset(_FIELDS.split())
_SPELLINGS = {"TryStar": "`except*`", "TypeAlias": "a `type` statement"}


class Unknown(ast.AST):
    """A statement or an expression that is refused if it runs. Its parts may still bind names."""

    _fields = ("what", "parts")
    _attributes = ("lineno", "col_offset", "end_lineno", "end_col_offset")

    def __init__(self, what: str, parts: list[Any]) -> None:
        self.what, self.parts = what, parts


def converted(definition: ast.AST) -> Any:
    """Each statement and expression of the result has Python's own node as `parsed`."""
    return _Converter().visit(definition)


class _Converter(Ast3ToGAst):
    def visit(self, node: Any) -> Any:
        if not isinstance(node, (ast.stmt, ast.expr)):
            return super().visit(node)
        if what := next(filter(None, map(_unknown, _own_parts(node))), None):
            children = (child for part in _own_parts(node) for child in ast.iter_child_nodes(part))
            parts = [self.visit(c) for c in children if isinstance(c, (ast.stmt, ast.expr))]
            result: Any = ast.copy_location(Unknown(what, parts), node)
        else:
            result = super().visit(node)
        result.parsed = node
        return result


def _own_parts(node: ast.AST) -> list[ast.AST]:
    """A statement or an expression, with its signs, clauses and patterns."""
    parts = [node]
    for part in parts:
        parts += [c for c in ast.iter_child_nodes(part) if not isinstance(c, (ast.stmt, ast.expr))]
    return parts


def _unknown(node: ast.AST) -> str | None:
    kind = type(node).__name__
    if kind not in _KNOWN_NODES:
        return _SPELLINGS.get(kind, f"Python's `{kind}` syntax")
    new = [name for name, value in ast.iter_fields(node) if value and name not in _KNOWN_FIELDS]
    return f"Python's `{kind}` syntax with `{new[0]}`" if new else None
