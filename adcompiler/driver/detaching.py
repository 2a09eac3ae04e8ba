"""Takes a forward function or a pullback, and returns it without what only the driver provides."""

from __future__ import annotations

import ast
import builtins
import linecache
import operator
import os
from collections.abc import Mapping
from dataclasses import replace

from adcompiler.backends.export.bundle import Datum
from adcompiler.driver import exported_calls
from adcompiler.ir.builder import Builder
from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    Effect,
    Function,
    If,
    Operand,
    Origin,
    Region,
    Value,
    calls,
    map_regions,
    substitute,
)
from adcompiler.ir.simplify import remove_dead_code
from adcompiler.locations import BELIEVED
from adcompiler.runtime import intrinsics
from adcompiler.runtime.edges import count_edges
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import rule_of
from adcompiler.runtime.speculation import leave_to_tape, require
from adcompiler.tape.once import Effects
from adcompiler.tape.one_call import on_tape


def counts_edges(function: Function) -> bool:
    return any(op.function is count_edges for op in calls(function.body.ops))


def detached(
    function: Function, constants: Mapping[Value, Operand], edges: Value | None
) -> Function:
    """`constants` replace parameters. Edges are counted in `edges`, which is to be another."""
    rules: dict[Value, Operand] = {}

    def visit(region: Region) -> Region:
        out = Builder(function.at)
        for op in region.ops:
            out.at = op.at
            if not isinstance(op, Call):
                out.add(map_regions(op, visit))
            elif op.function is rule_of:
                ruled = op.args[0].value  # type: ignore[union-attr]
                name = f"{dotted_name(ruled).rpartition('.')[2]}_rule"
                rules[op.result] = Const(Datum(rule_of(ruled), name))
            else:
                _detach(out, op, edges)
        return Region(region.params, out.region.ops, region.yields)

    body = visit(function.body)
    if edges and counts_edges(function):
        body.ops.insert(0, Call([], Const(exported_calls.Edges.start), (edges,), {}, function.at))
    body = substitute(body, {**constants, **rules})
    body.params = [param for param in body.params if param not in constants]
    return remove_dead_code(replace(function, body=body))


def _detach(out: Builder, op: Call, edges: Value | None) -> None:
    function, effects = op.function, exported_calls.Effects
    if function is leave_to_tape:
        raise Declined(op.args[0].value, op.at)  # type: ignore[union-attr]
    if function is on_tape:
        name = dotted_name(op.args[0].value)  # type: ignore[union-attr]
        name = name.rpartition(".")[2] if name.startswith("adcompiler.") else name
        raise Declined(f"the derivative of {name} is followed only at run time", op.at)
    if function is count_edges:
        out.do(exported_calls.Edges.count, edges, *op.args, _place(op.at))
    elif function is Effects.once and not (op.results and op.result.type):
        args = op.args[0], *op.args[2:]
        out.add(replace(op, results=[], callee=Const(effects.show), args=args))
    elif function in (Effects.start, Effects.once, Effects.copy_of):
        out.add(replace(op, callee=Const(getattr(effects, function.__name__))))
    elif function is require and (error := _raised_at(op.at)):
        with out.inside() as raising:
            out.do(intrinsics.throw, out.call(*error))
        made = out.region.ops[-1] if out.region.ops else None
        if isinstance(made, Call) and made.function is operator.not_ and made.result is op.args[0]:
            out.region.ops[-1] = replace(made, effect=Effect.NONE)
            condition = made.args[0]
        else:
            condition = out.call(operator.not_, op.args[0])
        out.add(If([], condition, raising, Region(), op.at))
    else:
        out.add(op)


def _place(at: Origin) -> str:
    place = at.location
    return f"{os.path.basename(place.filename)}:{place.lineno}:{place.column + 1}"


def _raised_at(at: Origin) -> tuple[type[BaseException], str] | None:
    """The exception of a statement that asserts, raises, or raises in a branch, and its words."""
    filename = at.location.filename
    if not at.text.startswith(("assert", "if", "elif", "raise")):
        return None
    try:
        tree = ast.parse("".join(BELIEVED.get(filename) or linecache.getlines(filename)))
    except SyntaxError:
        return None
    place = f"{os.path.basename(filename)}:{at.statement}"
    for node in ast.walk(tree):
        if not isinstance(node, ast.stmt) or node.lineno != at.statement:
            continue
        ends = [node.body[-1], *node.orelse[-1:]] if isinstance(node, ast.If) else [node]
        for end in ends:
            match end:
                case ast.Assert(test, message):
                    return AssertionError, f"{_words(message or test)} ({place})"
                case ast.Raise(ast.Call(ast.Name(name), [message])) if _is_standard(name):
                    return getattr(builtins, name), f"{_words(message)} ({place})"
                case ast.Raise(ast.Name(name) | ast.Call(ast.Name(name))) if _is_standard(name):
                    return getattr(builtins, name), f"{ast.unparse(end)} ({place})"
                case ast.Raise():
                    return ValueError, f"{ast.unparse(end)} ({place})"
    return None


def _is_standard(name: str) -> bool:
    found = getattr(builtins, name, None)
    return isinstance(found, type) and issubclass(found, Exception) and "Unicode" not in name


def _words(node: ast.expr) -> str:
    return str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
