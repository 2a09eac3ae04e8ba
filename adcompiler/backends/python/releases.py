"""Takes the module of a general function, and clears each of its variables after the last use.

Only the dict of the user's own variables then holds objects. So a generator's `finally`, a
`__del__` or a weak reference acts where it does in the plain call.
"""

from __future__ import annotations

import ast
import collections
import functools
import re
from collections.abc import Iterable

from adcompiler.backends.python.writer import Line, Module

Names = frozenset[str]
_NONE: Names = frozenset()
# What these give is a number, or lives on anyway, unless the user gives it a name.
_LASTING = frozenset(
    """
    load_global slice begin truth is_ is_not not_ eq ne lt le gt ge add sub mul truediv pow neg
    """.split()  # noqa: SIM905
)
_TEMPORARY = re.compile(r"t\d+")


def with_releases(module: Module) -> Module:
    try:
        function = ast.parse(module.text).body[-1]
    except (SyntaxError, MemoryError):
        return module  # it is nested too deeply, which is refused when it is compiled
    assert isinstance(function, ast.FunctionDef)
    releases = _Releases()
    releases.block(function.body, _NONE, _NONE, _NONE)
    lines: list[Line] = []
    for number, line in enumerate(zip(module.text.split("\n"), module.locations, strict=False), 1):
        lines += [*releases.before[number], line, *releases.after[number]]
    texts = [f"{text}\n" for text, _ in lines]
    return Module("".join(texts), ["".join(texts[function.lineno - 1 :])], [at for _, at in lines])


def _names(node: ast.AST, context: type[ast.expr_context]) -> Names:
    found = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return frozenset(name.id for name in found if isinstance(name.ctx, context))


def _filled(node: ast.AST) -> Names:
    """The variables in which a statement itself may put an object that can die."""
    match node:
        case ast.For(target):
            return _names(target, ast.Store)
        case ast.Assign(_, ast.Constant()):
            return _NONE
        case ast.Assign([ast.Name(name)], ast.Call(callee, args)) if _TEMPORARY.fullmatch(name):
            callee = args[0] if ast.unparse(callee) == "tape.call" else callee
            is_lasting = ast.unparse(callee).removeprefix("operator.") in _LASTING
            return _NONE if is_lasting else frozenset([name])
    return _names(node, ast.Store) if isinstance(node, ast.Assign) else _NONE


def _filled_within(nodes: Iterable[ast.AST]) -> Names:
    return _NONE.union(*(_filled(part) for node in nodes for part in ast.walk(node)))


class _Releases:
    """The statements to put before and after each line.

    Variables are `held` if they may hold an object, `live` if they are read later, and `pinned`
    if they are read after an exception.
    """

    def __init__(self) -> None:
        self.before: dict[int, list[Line]] = collections.defaultdict(list)
        self.after: dict[int, list[Line]] = collections.defaultdict(list)
        self.flow = functools.cache(self._flow)

    def _flow(self, node: ast.stmt) -> tuple[Names, Names]:
        """What a statement reads before it has set it, and what it is sure to set."""
        match node:
            case ast.If(test, body, orelse):
                sides = [self.flows(body), self.flows(orelse)]
                return _names(test, ast.Load) | sides[0][0] | sides[1][0], sides[0][1] & sides[1][1]
            case ast.For(target, source, body):
                inside = self.flows(body)[0] - _names(target, ast.Store)
                return _names(source, ast.Load) | inside, _NONE
            case ast.While(test, body):
                return _names(test, ast.Load) | self.flows(body)[0], _NONE
            case ast.Try():
                return self.flows(node.body + node.orelse)[0] | self.rescues(node), _NONE
        return _names(node, ast.Load), _names(node, ast.Store)

    def flows(self, block: list[ast.stmt]) -> tuple[Names, Names]:
        read, assigned = set[str](), set[str]()
        for reads, assigns in map(self.flow, block):
            read |= reads - assigned
            assigned |= assigns
        return frozenset(read), frozenset(assigned)

    def rescues(self, node: ast.Try) -> Names:
        handled = (self.flows(handler.body)[0] - {handler.name} for handler in node.handlers)
        return self.flows(node.finalbody)[0].union(*handled)

    def block(self, block: list[ast.stmt], held: Names, live: Names, pinned: Names) -> Names:
        """What is held after a block, given what is held before it and is live after it."""
        if not block:
            return held
        dying, later = [], {*live, *pinned}
        for node in reversed(block):
            reads, assigns = self.flow(node)
            is_simple = not hasattr(node, "body")
            # Only a compound statement needs all that is live, which in a long function is much.
            dying.append((reads | assigns) & later if is_simple else frozenset(later))
            later -= assigns - pinned
            later |= reads
        held = self.release(held, held - later, block[0], self.before[block[0].lineno])
        for node, needed in zip(block, reversed(dying), strict=True):
            if hasattr(node, "body"):
                held = self.compound(node, held, needed, pinned)
                dead = held - needed
            else:
                reads, assigns = self.flow(node)
                held = held - assigns | _filled(node)
                dead = held & (reads | assigns) - needed
            if not isinstance(node, (ast.Return, ast.Raise, ast.Break)):
                held = self.release(held, dead, node, self.after[node.end_lineno or node.lineno])
        return held

    def compound(self, node: ast.stmt, held: Names, live: Names, pinned: Names) -> Names:
        if isinstance(node, ast.If):
            then = self.block(node.body, held, live, pinned)
            if node.orelse and node.orelse[0].col_offset == node.col_offset:  # an `elif`
                return then | self.compound(node.orelse[0], held, live, pinned)
            return then | self.block(node.orelse, held, live, pinned)
        if isinstance(node, (ast.For, ast.While)):
            is_for = isinstance(node, ast.For)
            live |= self.flows(node.body)[0] - _filled(node) if is_for else self.flow(node)[0]
            held |= _filled_within(node.body) & live
            return held | self.block(node.body, held | _filled(node), live, pinned)
        assert isinstance(node, ast.Try)
        raised, ending = held | _filled_within(node.body), live | self.flows(node.finalbody)[0]
        following = ending | self.flows(node.orelse)[0]
        held = self.block(node.body, held, following, pinned | ending | self.rescues(node))
        held = self.block(node.orelse, held, ending, pinned | ending)
        for handler in node.handlers:
            raised = self.block(handler.body, raised, ending, pinned | ending)
        return self.block(node.finalbody, held | raised, live, pinned)

    def release(self, held: Names, dead: Names, beside: ast.stmt, lines: list[Line]) -> Names:
        if dead:
            lines.append((" " * beside.col_offset + " = ".join([*sorted(dead), "None"]), None))
        return held - dead
