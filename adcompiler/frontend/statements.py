"""Lowers statements to structured control flow.

No region is left early. `return`, `break` and `continue` clear flags instead, which the
statements after them and the loops around them test.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import gast

from adcompiler.frontend import scopes
from adcompiler.frontend.expressions import BINARY
from adcompiler.frontend.patterns import Patterns
from adcompiler.ir.nodes import Const, Operand, Region, Try, Value
from adcompiler.runtime import intrinsics
from adcompiler.runtime.intrinsics import UNBOUND, UNSET

RESULT, RUNNING = "$result", "$running"
_DEEPEST_ELSE = 12
_HEADERS = ("test", "iter", "subject")


class LoopFlags(NamedTuple):
    looping: str  # cleared by `break` and `return`
    running: str  # cleared by those and by `continue`, for one iteration


class Statements(Patterns):
    loops: tuple[LoopFlags, ...] = ()
    else_depth = 0

    def running(self) -> Operand:
        return self.load(self.loops[-1].running if self.loops else RUNNING)

    def block(self, statements: list[Any]) -> None:
        """Emit statements, skipping at run time those that follow a jump."""
        rest = self._until_jump(statements)
        while rest:
            chunks: list[list[Any]] = []
            fill = functools.partial(lambda s, to: to.append(self._until_jump(s)), rest, chunks)
            self.branch(self.running(), fill)
            rest = chunks[0]

    def _until_jump(self, statements: list[Any]) -> list[Any]:
        """Emit statements up to the first that may jump, and return those that are left."""
        for position, node in enumerate(statements):
            rest = statements[position + 1 :]
            if isinstance(node, gast.If) and rest and self.else_depth < _DEEPEST_ELSE:
                leaves = scopes.always_leaves(node.body), scopes.always_leaves(node.orelse)
                if leaves[0] != leaves[1]:
                    # The rest runs only after the side that stays, so it joins that side.
                    body = node.body if leaves[0] else node.body + rest
                    orelse = node.orelse if leaves[1] else node.orelse + rest
                    self.else_depth += 1
                    self.statement(gast.copy_location(gast.If(node.test, body, orelse), node))
                    self.else_depth -= 1
                    return []
            self.statement(node)
            if scopes.always_leaves([node]):
                return []
            if scopes.jumps([node]):
                return rest
        return []

    def statement(self, node: Any) -> None:
        header = [getattr(node, part) for part in _HEADERS if part in node._fields]
        self.start_statement(node, *header)
        match node:
            case gast.Expr():
                self.value(node.value)
            case gast.Assign():
                value = self.value(node.value)
                for target in node.targets:
                    self.assign(target, value)
            case gast.AnnAssign():
                if node.value is not None:
                    self.assign(node.target, self.value(node.value))
            case gast.AugAssign():
                self.augment(node)
            case gast.Delete():
                for target in node.targets:
                    self.delete(target)
            case gast.Return():
                self.store(RESULT, self.optional(node.value))
                self.clear(RUNNING, *(flag for flags in self.loops for flag in flags))
            case gast.Break():
                self.clear(*self.loops[-1])
            case gast.Continue():
                self.clear(self.loops[-1].running)
            case gast.If():
                sides = [functools.partial(self.block, side) for side in (node.body, node.orelse)]
                self.branch(self.test(node.test), *sides)
            case gast.For() | gast.While():
                self.repeat(node)
            case gast.Raise():
                self.do(intrinsics.throw, *map(self.value, filter(None, (node.exc, node.cause))))
            case gast.Assert():
                if __debug__:
                    self.branch(self.test(node.test), tuple, lambda: self.fail_assertion(node))
            case gast.Try():
                with self.spilled(node):
                    self.attempt(node)
            case gast.With():
                with self.spilled(node):
                    self.manage(node.items, node.body)
            case gast.Match():
                self.match(self.value(node.subject), node.cases)
            case gast.FunctionDef() | gast.AsyncFunctionDef() | gast.ClassDef():
                self.define(node)
            case gast.Import() | gast.ImportFrom():
                for alias in node.names:
                    self.import_(node, alias)
            case gast.Pass() | gast.Global() | gast.Nonlocal():
                pass
            case _:
                self.do(intrinsics.unsupported, f"a `{type(node).__name__}` statement")

    def clear(self, *flags: str) -> None:
        for flag in flags:
            self.store(flag, Const(False))

    def augment(self, node: Any) -> None:
        function, target = getattr(operator, f"i{BINARY[type(node.op)]}"), node.target
        if isinstance(target, gast.Name):
            self.assign(target, self.run(function, self.value(target), self.value(node.value)))
            return
        owner = self.value(target.value)
        if isinstance(target, gast.Attribute):
            name = self.mangled(target.attr)
            old = self.run(getattr, owner, name)
            self.do(setattr, owner, name, self.run(function, old, self.value(node.value)))
        else:
            index = self.value(target.slice)
            old = self.run(operator.getitem, owner, index)
            self.do(operator.setitem, owner, index, self.run(function, old, self.value(node.value)))

    def delete(self, target: Any) -> None:
        match target:
            case gast.Name():
                self.value(target)
                self.assign(target, Const(UNBOUND))
            case gast.Attribute():
                self.do(delattr, self.value(target.value), self.mangled(target.attr))
            case gast.Subscript():
                self.do(operator.delitem, self.value(target.value), self.value(target.slice))
            case _:
                for part in target.elts:
                    self.delete(part)

    def fail_assertion(self, node: Any) -> None:
        message = [self.value(node.msg)] if node.msg else []
        self.do(intrinsics.throw, self.run(AssertionError, *message))

    def repeat(self, node: Any) -> None:
        flags = LoopFlags(self.temporary("looping"), self.temporary("running"))
        breaks = bool(scopes.jumps(node.body) - {gast.Continue})
        at, is_for = self.at, isinstance(node, gast.For)
        guard = flags.looping if is_for else self.temporary("again")
        source = self.run(iter, self.value(node.iter)) if is_for else None
        self.store(flags.looping, Const(True))
        if not is_for:
            self.store(guard, self.test(node.test))

        def body(item: Value) -> None:
            self.store(flags.running, Const(True))
            if is_for:
                self.assign(node.target, item)
            self.loops += (flags,)
            self.block(node.body)
            self.loops, self.at = self.loops[:-1], at
            if not is_for:
                test = functools.partial(self.test, node.test)
                self.store(guard, self.both(self.load(flags.looping), test) if breaks else test())

        header = node.target if is_for else node.test
        self.loop(source, guard if breaks or not is_for else None, [header, *node.body], body)
        finished = self.load(flags.looping)
        for key in {guard, flags.looping}:
            del self.values[key]
        if node.orelse:
            self.branch(finished, lambda: self.block(node.orelse))

    def both(self, first: Operand, second: Callable[[], Operand]) -> Operand:
        return self.choose(first, second, lambda: Const(False))

    def filled(self, fill: Callable[[], Any], *params: Value) -> Region:
        before = dict(self.values)
        with self.inside(Region(list(params))) as region:
            fill()
        self.values = before
        return region

    def attempt(self, node: Any) -> None:
        if scopes.jumps(node.finalbody):
            remedy = "Move the `return`, `break` or `continue` after the `try` statement."
            raise self.refuse("a jump out of `finally`", remedy)
        error, at = Value(name="error"), self.at

        def handle(handlers: list[Any]) -> None:
            if not handlers:
                self.do(intrinsics.throw)
            elif handlers[0].type is None:
                self.block(handlers[0].body)
            else:
                self.start_statement(handlers[0], handlers[0].type)
                caught = self.run(isinstance, error, self.value(handlers[0].type))
                self.branch(caught, lambda: recover(handlers[0]), lambda: handle(handlers[1:]))

        def recover(handler: Any) -> None:
            if handler.name:
                self.assign(handler.name, error)
            self.block(handler.body)
            if handler.name:
                self.assign(handler.name, Const(UNBOUND))

        def catch() -> None:
            self.do(intrinsics.pass_refusal, error)
            handle(node.handlers)

        def carry_on() -> None:
            if node.orelse and scopes.jumps(node.body):
                self.branch(self.running(), lambda: self.block(node.orelse))
            else:
                self.block(node.orelse)

        body = self.filled(lambda: self.block(node.body))
        handler = self.filled(catch, error) if node.handlers else None
        orelse, final = self.filled(carry_on), self.filled(lambda: self.block(node.finalbody))
        self.add(Try(body, handler, orelse, final, at))

    def manage(self, items: list[Any], statements: list[Any]) -> None:
        if not items:
            self.block(statements)
            return
        self.start_statement(items[0].context_expr)
        manager, error = self.value(items[0].context_expr), Value(name="error")
        enter = self.run(intrinsics.special_method, manager, "__enter__")
        leave = self.run(intrinsics.special_method, manager, "__exit__")
        entered = self.run(enter, manager)

        def body() -> None:
            if items[0].optional_vars is not None:
                self.assign(items[0].optional_vars, entered)
            self.manage(items[1:], statements)

        def catch() -> None:
            details = self.run(type, error), error, self.run(getattr, error, "__traceback__")
            swallowed = self.run(operator.truth, self.run(leave, manager, *details))
            self.do(intrinsics.pass_refusal, error)
            self.branch(swallowed, tuple, lambda: self.do(intrinsics.throw))

        regions = self.filled(body), self.filled(catch, error)
        orelse = self.filled(lambda: self.do(leave, manager, None, None, None))
        self.add(Try(*regions, orelse, Region(), self.at))

    def match(self, subject: Operand, cases: list[Any]) -> None:
        if not cases:
            return
        case = cases[0]
        self.start_statement(case.pattern)
        captures = {name: self.temporary(name) for name in scopes.bound_names([case.pattern])}
        for key in captures.values():
            self.store(key, Const(UNSET))
        matched = self.matches(case.pattern, subject, captures)
        captured = {self.key(name): self.values.pop(key) for name, key in captures.items()}

        def accept() -> Operand:
            for key, value in captured.items():
                self.store(key, value)
            return Const(True) if case.guard is None else self.test(case.guard)

        taken = self.both(matched, accept)
        self.branch(taken, lambda: self.block(case.body), lambda: self.match(subject, cases[1:]))

    def define(self, node: Any) -> None:
        self.at = self.at._replace(text=self.definition.lines[node.lineno - 1].strip())
        decorators = [self.value(decorator) for decorator in node.decorator_list]
        result = self.build_class(node) if isinstance(node, gast.ClassDef) else self.closure(node)
        for decorator in reversed(decorators):
            result = self.run(decorator, result)
        self.store(self.key(node.name), result)

    def import_(self, node: Any, alias: Any) -> None:
        if isinstance(node, gast.ImportFrom):
            home, names, path = node.module or "", (alias.name,), [alias.name]
        else:
            home, names, path = alias.name, (), alias.name.split(".")[1:] if alias.asname else []
        level = getattr(node, "level", 0)
        found = self.run(intrinsics.import_module, self.function, home, names, level)
        for name in path:
            found = self.run(intrinsics.import_name, found, name)
        self.store(self.key(alias.asname or alias.name.partition(".")[0]), found)
