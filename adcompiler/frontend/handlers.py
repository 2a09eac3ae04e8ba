"""Lowers `try` and `with`, and names the flags that stand for jumps out of them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import gast

from adcompiler.frontend import scopes
from adcompiler.frontend.patterns import Patterns
from adcompiler.frontend.variables import Link
from adcompiler.ir.nodes import Const, Operand, Region, Try, Value
from adcompiler.runtime import blocks, intrinsics
from adcompiler.runtime.descriptors import bound_to
from adcompiler.runtime.intrinsics import UNBOUND

RESULT, RUNNING = "$result", "$running"


class LoopFlags(NamedTuple):
    looping: str  # cleared by `break` and `return`
    running: str  # cleared by those and by `continue`, for one iteration


class Handlers(Patterns):
    loops: tuple[LoopFlags, ...] = ()

    def block(self, statements: list[Any]) -> None:
        raise NotImplementedError

    def running(self) -> Operand:
        return self.load(self.loops[-1].running if self.loops else RUNNING)

    def flags(self) -> list[str]:
        """All that a `return` clears."""
        return [RUNNING, *(flag for flags in self.loops for flag in flags)]

    def filled(self, fill: Callable[[], Any], *params: Value) -> Region:
        before = dict(self.values)
        with self.inside(Region(list(params))) as region:
            fill()
        self.values = before
        return region

    def attempt(self, node: Any) -> None:
        if scopes.jumps(node.finalbody):
            self._attempt_and_jump(node)
            return
        error, at = Value(name="error"), self.at

        def handle(handler: Any, rest: Callable[[], Any]) -> None:
            if handler.type is None:
                self.block(handler.body)
                return
            self.start_statement(handler, handler.type)
            caught = self.run(isinstance, error, self.value(handler.type))
            self.branch(caught, lambda: recover(handler), rest)

        def recover(handler: Any) -> None:
            if handler.name:
                self.assign(handler.name, error)
            self.block(handler.body)
            if handler.name:
                self.assign(handler.name, Const(UNBOUND))

        def catch() -> None:
            self.do(intrinsics.pass_refusal, error)
            self._cancel_jump(node.body)
            links: list[Link] = [functools.partial(handle, handler) for handler in node.handlers]
            self.chain(links, lambda: self.do(intrinsics.throw))

        def carry_on() -> None:
            if node.orelse and scopes.jumps(node.body):
                self.branch(self.running(), lambda: self.block(node.orelse))
            else:
                self.block(node.orelse)

        body = self.filled(lambda: self.block(node.body))
        handler = self.filled(catch, error) if node.handlers else None
        orelse, final = self.filled(carry_on), self.filled(lambda: self.block(node.finalbody))
        self.add(Try(body, handler, orelse, final, at))

    def _cancel_jump(self, statements: list[Any]) -> None:
        """An exception on the way out of `statements` undoes the jump that was leaving them."""
        for flag in self.flags() if scopes.jumps(statements) else ():
            self.store(flag, Const(True))

    def _attempt_and_jump(self, node: Any) -> None:
        """A `finally` whose own jump replaces the exception or the jump that was under way."""
        error, pending = Value(name="error"), self.call(intrinsics.new_cell, None, name="pending")
        inner = gast.copy_location(gast.Try(node.body, node.handlers, node.orelse, []), node)

        def catch() -> None:
            self.do(intrinsics.pass_refusal, error)
            self.do(intrinsics.store_cell, pending, error)

        def resume() -> None:
            for flag, value in before.items():
                self.store(flag, value)
            raised = self.call(intrinsics.load_cell, pending, name="error")
            failed = self.call(operator.is_not, raised, None)
            self.branch(failed, lambda: self.do(intrinsics.throw, raised))

        body = self.filled(lambda: self.attempt(inner) if node.handlers else self.block(node.body))
        self.add(Try(body, self.filled(catch, error), Region(), Region(), self.at))
        before = {flag: self.load(flag) for flag in self.flags()}
        self._cancel_jump([node])
        self.block(node.finalbody)
        self.branch(self.running(), resume)

    def manage(self, items: list[Any], statements: list[Any]) -> None:
        if not items:
            self.block(statements)
            return
        self.start_statement(items[0].context_expr)
        manager, error = self.value(items[0].context_expr), Value(name="error")
        enter, leave = (
            self.run(bound_to, manager, self.run(intrinsics.context_method, manager, name))
            for name in ("__enter__", "__exit__")
        )
        names = self.assigned_in(statements) + [RESULT] * (gast.Return in scopes.jumps(statements))
        ignored = self.run(blocks.begin, manager, scopes.suspends(statements))
        before = {  # in any other block, the old values must be free to die
            key: self.choose(ignored, functools.partial(self.peek, key), lambda: Const(None))
            for key in names
            if key in self.cells
        }
        entered = self.run(enter)

        def body() -> None:
            if items[0].optional_vars is not None:
                self.assign(items[0].optional_vars, entered)
            self.managed += 1
            self.manage(items[1:], statements)
            self.managed -= 1

        def catch() -> None:
            details = self.run(type, error), error, self.run(getattr, error, "__traceback__")
            swallowed = self.run(operator.truth, self.run(leave, *details))
            self.do(intrinsics.pass_refusal, error)
            self._cancel_jump(statements)
            self.branch(swallowed, tuple, lambda: self.do(intrinsics.throw))

        def stop_ignoring() -> None:
            for key, value in before.items():
                self.store(key, self.run(blocks.leaving, value, self.peek(key)))
            self.do(blocks.end)

        regions = self.filled(body), self.filled(catch, error)
        orelse = self.filled(lambda: self.do(leave, None, None, None))
        final = self.filled(lambda: self.branch(ignored, stop_ignoring))
        self.add(Try(*regions, orelse, final, self.at))
