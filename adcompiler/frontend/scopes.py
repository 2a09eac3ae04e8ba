"""Which names a piece of syntax binds, and how it can leave."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

import gast

COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")  # functions before Python 3.12
DEFINITIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.ClassDef)


def own_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    """The nodes that run in the scope of `nodes`, without comprehensions' targets."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, gast.ClassDef):
            pending += [*node.decorator_list, *node.bases, *node.keywords]
        elif isinstance(node, (*DEFINITIONS, gast.Lambda)):
            defaults = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            pending += [*getattr(node, "decorator_list", []), *defaults]
        elif isinstance(node, gast.comprehension):
            pending += [node.iter, *node.ifs]
        else:
            pending += gast.iter_child_nodes(node)


def bound_names(nodes: Iterable[Any]) -> list[str]:
    """The names that `nodes` assign or delete, in a fixed order."""
    names: set[str | None] = set()
    for node in own_nodes(nodes):
        match node:
            case gast.Name(id=name, ctx=gast.Store() | gast.Del()):
                names.add(name)
            case gast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case gast.MatchMapping():
                names.add(node.rest)
            case _ if isinstance(node, (*DEFINITIONS, gast.MatchAs, gast.MatchStar)):
                names.add(node.name)
    return sorted(name for name in names if name)


def unbinds(nodes: Iterable[Any]) -> bool:
    """Whether `nodes` can take the value of a variable away."""
    return any(isinstance(node, (gast.Delete, gast.ExceptHandler)) for node in own_nodes(nodes))


def suspends(nodes: Iterable[Any]) -> bool:
    return any(isinstance(node, (gast.Yield, gast.YieldFrom)) for node in own_nodes(nodes))


def declared(nodes: Iterable[Any], kind: type) -> set[str]:
    """The names in `global` or `nonlocal` statements."""
    statements: list[Any] = [node for node in own_nodes(nodes) if isinstance(node, kind)]
    return {name for statement in statements for name in statement.names}


def jumps(statements: Iterable[Any]) -> set[type]:
    """The kinds of `return`, `break` and `continue` that can leave `statements`."""
    found: set[type] = set()
    for node in statements:
        if isinstance(node, (gast.Return, gast.Break, gast.Continue)):
            found.add(type(node))
        elif isinstance(node, (gast.For, gast.While)):
            found |= (jumps(node.body) & {gast.Return}) | jumps(node.orelse)
        elif not isinstance(node, DEFINITIONS):
            for part in ("body", "orelse", "finalbody", "handlers", "cases"):
                found |= jumps(getattr(node, part, ()))
    return found


def always_leaves(statements: list[Any]) -> bool:
    """Whether control never reaches the end of `statements`."""
    last = statements[-1] if statements else None
    if isinstance(last, gast.If):
        return always_leaves(last.body) and always_leaves(last.orelse)
    return isinstance(last, (gast.Return, gast.Break, gast.Continue, gast.Raise))


def closure_codes(code: CodeType) -> Iterator[tuple[tuple[int, ...], CodeType]]:
    """The code of each function that `code` itself makes, with its path through `co_consts`.

    Comprehensions are lowered in place, so what they make counts too.
    """
    for position, constant in enumerate(code.co_consts):
        if not isinstance(constant, CodeType):
            continue
        if constant.co_name in COMPREHENSIONS:
            yield from (((position, *path), inner) for path, inner in closure_codes(constant))
        else:
            yield (position,), constant
