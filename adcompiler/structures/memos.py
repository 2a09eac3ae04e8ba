"""Recognises lazy attributes: those that a getter fills when they are empty, and then only reads.

Once one is filled, nothing shows that its value was computed from the other attributes.
"""

from __future__ import annotations

import ast
import collections
import functools
import inspect
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from adcompiler.locations import is_library
from adcompiler.runtime.by_class import by_class
from adcompiler.runtime.by_code import per_code

Stores = collections.Counter[str]
_STARTS = ("__init__", "__post_init__")
_INSPECTIONS = ("__repr__", "__str__", "__eq__", "__hash__")
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


class _Block(NamedTuple):
    """Some statements: the attributes, variables and tables that they set, and what they call."""

    stores: Stores
    calls: list[str]

    def stored(self, functions: Mapping[str, FunctionType], within: Iterable[str] = ()) -> Stores:
        """With what the `functions` that it calls set in turn."""
        total, visited, pending = Stores(), set(within), [self]
        while pending:
            total += (block := pending.pop()).stores
            called = (functions.keys() & block.calls) - visited
            visited |= called
            pending += (_shape(functions[name].__code__).whole for name in called)
        return total


class _Guard(NamedTuple):
    tested: set[str]
    block: _Block
    is_for_emptiness: bool  # as opposed to a comparison with a key, or several conditions


class _Shape(NamedTuple):
    whole: _Block
    guards: list[_Guard]
    emptied: set[str]  # the attributes to which it assigns None
    tables: set[str]  # those whose items it sets
    returned: set[str]


def filled_by(function: FunctionType, others: Mapping[str, FunctionType]) -> dict[str, bool]:
    """The names that a function sets only under a test of something that it sets there.

    With each comes whether that test only asks if the name itself is empty.
    """
    shape, found = _shape(function.__code__), dict[str, bool]()
    everywhere = shape.whole.stored(others, [function.__name__]) if shape.guards else Stores()
    for tested, block, is_for_emptiness in shape.guards:
        stored = block.stored(others, [function.__name__])
        for name in stored if not tested.isdisjoint(stored) else ():
            if stored[name] == everywhere[name]:
                found[name] = found.get(name) or (is_for_emptiness and name in tested)
    return found


@by_class
def cached_properties(cls: type) -> dict[str, FunctionType]:
    """The attributes that a `cached_property`, a descriptor like it or `__getattr__` stores."""
    found = {}
    for name, member in _members(cls).items():
        get = getattr(type(member), "__get__", None)
        if type(get) is not FunctionType or hasattr(type(member), "__set__"):
            continue
        if {"__dict__", "setattr", "vars", "__setattr__"}.intersection(get.__code__.co_names):
            found.update({name: getter} if (getter := function_of(member)) else {})
    if type(missing := getattr(cls, "__getattr__", None)) is FunctionType:
        shape = _shape(missing.__code__)
        tested = set[str]().union(*(guard.tested for guard in shape.guards))
        found |= dict.fromkeys(tested & shape.whole.stores.keys() - shape.tables, missing)
    return found


class Lazy(NamedTuple):
    """An attribute that only `getter` fills, and that is read only after that has run."""

    getter: FunctionType
    starts_as_none: bool
    is_table: bool  # whether the getter sets its items
    is_reset: bool  # whether some method empties it again


@by_class
def lazy_attributes(cls: type) -> dict[str, Lazy]:
    members, found = _members(cls), {}
    methods = {name: f for name, member in members.items() if (f := function_of(member))}
    setters = [member.fset for member in members.values() if isinstance(member, property)]
    functions = [f for f in (*methods.values(), *setters) if type(f) is FunctionType]
    for title, getter in methods.items():
        shape = _shape(getter.__code__)
        helpers = [methods.get(name) for name in shape.whole.calls]
        for name, is_for_emptiness in filled_by(getter, methods).items():
            is_table, takes_self_alone = name in shape.tables, getter.__code__.co_argcount == 1
            is_hidden = name.startswith("_") or name in shape.returned
            if not (is_for_emptiness and is_hidden and (is_table or takes_self_alone)):
                continue
            users = [f.__code__ for f in functions if f is not getter and f not in helpers]
            users = [code for code in users if name in code.co_names]
            emptiers = [code for code in users if name in _shape(code).emptied]
            if all(_is_harmless(code, name, title, is_table) for code in {*users} - {*emptiers}):
                is_none = bool(emptiers) or members.get(name, cls) is None
                is_reset = any(code.co_name not in _STARTS for code in emptiers)
                found[name] = Lazy(getter, is_none, is_table, is_reset)
    return found


def _is_harmless(code: CodeType, name: str, getter: str, is_table: bool) -> bool:
    """Whether code only starts a table, shows the attribute, or reads it and calls the getter."""
    is_stored = name in _shape(code).whole.stores
    if code.co_name in _STARTS:
        return is_table or not is_stored
    return not is_stored and (getter in code.co_names or code.co_name in _INSPECTIONS)


def _members(cls: type) -> dict[str, Any]:
    return {name: member for base in cls.__mro__[::-1] for name, member in vars(base).items()}


def function_of(member: Any) -> FunctionType | None:
    """The function that a method, a property or a descriptor like one runs."""
    if isinstance(member, (property, functools.cached_property)):
        parts = [member.fget if isinstance(member, property) else member.func]
    elif type(member) is not FunctionType and hasattr(type(member), "__get__"):
        parts = list(getattr(member, "__dict__", {}).values())
    else:
        parts = [member]
    return next((part for part in parts if type(part) is FunctionType), None)


@per_code
def _shape(code: CodeType) -> _Shape:
    try:
        text = "" if is_library(code.co_filename) else inspect.getsource(code)
        nodes = list(_walk(ast.parse(textwrap.dedent(text)).body))
    except (OSError, SyntaxError):  # it has no source, or is a lambda in the middle of a line
        nodes = []
    assignments = [node for node in nodes if isinstance(node, ast.Assign)]
    guards = []
    for tests, block in _conditions(nodes):
        parts, inside = list(_walk(tests)), list(_walk(block))
        if any(isinstance(part, _ORDERINGS) for part in parts):
            continue  # as in a running maximum
        tested = _mentioned(parts)
        for node in set(assignments).difference(inside):
            if any(isinstance(target, ast.Name) and target.id in tested for target in node.targets):
                tested = tested | _mentioned(_walk([node.value]))
        is_simple = not any(isinstance(part, (ast.BoolOp, ast.Eq, ast.NotEq)) for part in parts)
        guards.append(_Guard(tested, _block(inside), is_simple))
    emptied = [
        part
        for node in nodes
        if isinstance(node, (ast.Assign, ast.AnnAssign))
        and getattr(node.value, "value", node) is None
        for part in _walk([node])
    ]
    tables = [n.value for n in nodes if isinstance(n, ast.Subscript) and type(n.ctx) is ast.Store]
    returned = _mentioned(n.value for n in nodes if isinstance(n, ast.Return) and n.value)
    return _Shape(_block(nodes), guards, set(_block(emptied).stores), _mentioned(tables), returned)


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All the nodes but those under `ignore_derivatives`, which are constant on purpose."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.With) and "ignore_derivatives" in _mentioned(_walk(node.items)):
            continue
        yield node
        pending += ast.iter_child_nodes(node)


def _conditions(nodes: list[ast.AST]) -> Iterator[tuple[list[Any], list[ast.stmt]]]:
    """Each test, with statements that run or not by its outcome."""
    blocks = (getattr(node, part, None) for node in nodes for part in ("body", "orelse"))
    for block in (block for block in blocks if isinstance(block, list)):
        for position, node in enumerate(block):
            if isinstance(node, (ast.If, ast.Try)):
                rest = block[position + 1 :] if isinstance(node.body[-1], ast.Return) else []
            if isinstance(node, ast.If):
                yield from (([node.test], side) for side in (node.body, node.orelse + rest))
            elif isinstance(node, ast.Try):
                yield node.body, [line for handler in node.handlers for line in handler.body] + rest


def _name(node: ast.AST) -> str | None:
    """What an expression names: for an item, its container."""
    match node:
        case ast.Subscript(ast.Attribute(_, "__dict__"), ast.Constant(str(name))):
            return name
        case ast.Subscript(container):
            return _name(container)
        case ast.Name(name) | ast.Attribute(_, name) | ast.Constant(str(name)):
            return name
    return None


def _mentioned(nodes: Iterable[ast.AST]) -> set[str]:
    return set(filter(None, map(_name, nodes)))


def _block(nodes: list[ast.AST]) -> _Block:
    targets = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    for call in calls:
        match call:
            case ast.Call(ast.Name("setattr") | ast.Attribute(_, "__setattr__"), [*_, name, _]):
                targets += [name] if isinstance(name, ast.Constant) else []
            case ast.Call(ast.Attribute(container, "append" | "extend" | "update")):
                targets.append(container)
    return _Block(Stores(filter(None, map(_name, targets))), [*_mentioned(c.func for c in calls)])
