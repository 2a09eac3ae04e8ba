"""Lowers `try` and `with`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import gast

from adcompiler.frontend import scopes
from adcompiler.frontend.expressions import Expressions
from adcompiler.frontend.variables import RESULT, Link
from adcompiler.ir.nodes import Const, Region, Try, Value
from adcompiler.runtime import blocks, intrinsics
from adcompiler.runtime.descriptors import bound_to
from adcompiler.runtime.intrinsics import UNBOUND

Block = Callable[[list[Any]], None]  # lowers some statements


def _filled(s: Expressions, fill: Callable[[], Any], *params: Value) -> Region:
    before = dict(s.values)
    with s.inside(Region(list(params))) as region:
        fill()
    s.values = before
    return region


def attempt(s: Expressions, block: Block, node: Any) -> None:
    if scopes.jumps(node.finalbody):
        _attempt_and_jump(s, block, node)
        return
    error, at = Value(name="error"), s.at

    def handle(handler: Any, rest: Callable[[], Any]) -> None:
        if handler.type is None:
            block(handler.body)
            return
        s.start_statement(handler, handler.type)
        caught = s.run(isinstance, error, s.value(handler.type))
        s.branch(caught, lambda: recover(handler), rest)

    def recover(handler: Any) -> None:
        if handler.name:
            s.assign(handler.name, error)
        block(handler.body)
        if handler.name:
            s.assign(handler.name, Const(UNBOUND))

    def catch() -> None:
        s.do(intrinsics.pass_refusal, error)
        _cancel_jump(s, node.body)
        links: list[Link] = [functools.partial(handle, handler) for handler in node.handlers]
        s.chain(links, lambda: s.do(intrinsics.throw))

    def carry_on() -> None:
        if node.orelse and scopes.jumps(node.body):
            s.branch(s.running(), lambda: block(node.orelse))
        else:
            block(node.orelse)

    body = _filled(s, lambda: block(node.body))
    handler = _filled(s, catch, error) if node.handlers else None
    orelse, final = _filled(s, carry_on), _filled(s, lambda: block(node.finalbody))
    s.add(Try(body, handler, orelse, final, at))


def _cancel_jump(s: Expressions, statements: list[Any]) -> None:
    """An exception on the way out of `statements` undoes the jump that was leaving them."""
    for flag in s.flags() if scopes.jumps(statements) else ():
        s.store(flag, Const(True))


def _attempt_and_jump(s: Expressions, block: Block, node: Any) -> None:
    """A `finally` whose own jump replaces the exception or the jump that was under way."""
    error, pending = Value(name="error"), s.call(intrinsics.new_cell, None, name="pending")
    inner = gast.copy_location(gast.Try(node.body, node.handlers, node.orelse, []), node)

    def catch() -> None:
        s.do(intrinsics.pass_refusal, error)
        s.do(intrinsics.store_cell, pending, error)

    def resume() -> None:
        for flag, value in before.items():
            s.store(flag, value)
        raised = s.call(intrinsics.load_cell, pending, name="error")
        failed = s.call(operator.is_not, raised, None)
        s.branch(failed, lambda: s.do(intrinsics.throw, raised))

    body = _filled(s, lambda: attempt(s, block, inner) if node.handlers else block(node.body))
    s.add(Try(body, _filled(s, catch, error), Region(), Region(), s.at))
    before = {flag: s.load(flag) for flag in s.flags()}
    _cancel_jump(s, [node])
    block(node.finalbody)
    s.branch(s.running(), resume)


def manage(s: Expressions, block: Block, items: list[Any], statements: list[Any]) -> None:
    if not items:
        block(statements)
        return
    s.start_statement(items[0].context_expr)
    manager, error = s.value(items[0].context_expr), Value(name="error")
    enter, leave = (
        s.run(bound_to, manager, s.run(intrinsics.context_method, manager, name))
        for name in ("__enter__", "__exit__")
    )
    names = s.assigned_in(statements) + [RESULT] * (gast.Return in scopes.jumps(statements))
    ignored = s.run(blocks.begin, manager, scopes.suspends(statements))
    before = {  # in any other block, the old values must be free to die
        key: s.choose(ignored, functools.partial(s.peek, key), lambda: Const(None))
        for key in names
        if key in s.cells
    }
    entered = s.run(enter)

    def body() -> None:
        if items[0].optional_vars is not None:
            s.assign(items[0].optional_vars, entered)
        s.managed += 1
        manage(s, block, items[1:], statements)
        s.managed -= 1

    def catch() -> None:
        details = s.run(type, error), error, s.run(getattr, error, "__traceback__")
        swallowed = s.run(operator.truth, s.run(leave, *details))
        s.do(intrinsics.pass_refusal, error)
        _cancel_jump(s, statements)
        s.branch(swallowed, tuple, lambda: s.do(intrinsics.throw))

    def stop_ignoring() -> None:
        for key, value in before.items():
            s.store(key, s.run(blocks.leaving, value, s.peek(key)))
        s.do(blocks.end)

    regions = _filled(s, body), _filled(s, catch, error)
    orelse = _filled(s, lambda: s.do(leave, None, None, None))
    final = _filled(s, lambda: s.branch(ignored, stop_ignoring))
    s.add(Try(*regions, orelse, final, s.at))
