"""Takes a code object, and returns its untyped IR.

The first parameter of the IR is the function object, through which globals and closure cells are
read. So one lowering serves every closure of the same code. The others are the function's own,
as `bind` gives them.
"""

from __future__ import annotations

import inspect
from types import CodeType
from typing import Any

import gast

from adcompiler.errors import UnsupportedError
from adcompiler.frontend import scopes
from adcompiler.frontend.source import find_definition
from adcompiler.frontend.statements import Statements
from adcompiler.frontend.syntax import Unknown
from adcompiler.frontend.variables import RESULT, RUNNING
from adcompiler.ir.nodes import Const, Function, Value
from adcompiler.locations import running_locations
from adcompiler.runtime import intrinsics
from adcompiler.runtime.signatures import parameter_names

_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def lower(
    code: CodeType,
    module_globals: dict[str, Any] | None = None,
    marks_bindings: bool = False,
) -> Function:
    definition = find_definition(code, module_globals)
    code = code.replace(co_filename=definition.filename)
    node, out = definition.node, Statements(code, definition, marks_bindings)
    start = out.at
    if code.co_flags & _ASYNC:
        raise UnsupportedError(
            "an `async` function cannot be differentiated",
            "Differentiate a plain function that it calls.",
            [start.location, *running_locations()],
        )
    if isinstance(node, Unknown):
        raise UnsupportedError(
            f"{node.what} cannot be differentiated",
            "Write the function without it, or give it a rule with ad.pullback_rule.",
            [start.location, *running_locations()],
        )

    names = parameter_names(code)
    params = [Value(name=name if name.isidentifier() else "items") for name in names]
    out.region.params = [out.function, *params]
    for position, name in enumerate(code.co_freevars):
        cell = out.call(intrinsics.closure_cell, out.function, position, name=f"{name}_cell")
        out.cells[name] = cell
    for name, param in zip(names, params, strict=True):
        out.declare(name, param)

    if isinstance(node, gast.GeneratorExp):
        _lower_generator_expression(out, node, params[0])
    else:
        _lower_body(out, node)
    return Function(code.co_name, out.region, start)


def _lower_generator_expression(out: Statements, node: Any, items: Value) -> None:
    out.start_statement(node)

    def emit() -> None:
        if isinstance(node.elt, gast.Starred):
            source = out.run(iter, out.value(node.elt.value))
            out.loop(source, None, [], lambda item: out.do(intrinsics.yield_value, item))
        else:
            out.do(intrinsics.yield_value, out.value(node.elt))

    with out.comprehension_scope(node.generators):
        out.generate(node, items, node.generators, emit)
    out.region.yields = [Const(None)]


def _lower_body(out: Statements, node: Any) -> None:
    body = node.body
    if isinstance(node, gast.Lambda):
        body = [gast.copy_location(gast.Return(body), body)]
    if not scopes.always_leaves(body):
        body = [*body, gast.copy_location(gast.Return(None), body[-1])]
    outer = scopes.declared(body, gast.Global) | scopes.declared(body, gast.Nonlocal)
    for name in scopes.bound_names(body):
        if name not in outer and out.mangled(name) not in out.locals:
            out.declare(out.mangled(name))
    out.store(RESULT, Const(intrinsics.UNSET))
    out.store(RUNNING, Const(True))
    if out.code.co_flags & inspect.CO_GENERATOR:
        out.do(intrinsics.yield_all, ())  # it stays a generator, even if no `yield` can be reached
    out.block(body)
    out.region.yields = [out.load(RESULT)]
