"""Lowers statements to structured control flow.

No region is left early. `return`, `break` and `continue` clear flags instead, which the
statements after them and the loops around them test.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import functools
import operator
from collections.abc import Callable
from typing import Any

import gast

from adcompiler.frontend import handlers, patterns, scopes
from adcompiler.frontend.expressions import BINARY, Expressions
from adcompiler.frontend.variables import DEEPEST_ELSE, RESULT, Link, LoopFlags
from adcompiler.ir.nodes import Const, Operand, Value
from adcompiler.runtime import intrinsics
from adcompiler.runtime.intrinsics import UNBOUND, UNSET

_HEADERS = ("test", "iter", "subject")


class Statements(Expressions):
    else_depth = 0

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
            if isinstance(node, gast.If) and rest and self.else_depth < DEEPEST_ELSE:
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
                self.clear(*self.flags())
            case gast.Break():
                self.clear(*self.loops[-1])
            case gast.Continue():
                self.clear(self.loops[-1].running)
            case gast.If():
                self.conditional(node)
            case gast.For() | gast.While():
                self.repeat(node)
            case gast.Raise():
                self.do(
                    intrinsics.throw, *map(self.exception, filter(None, (node.exc, node.cause)))
                )
            case gast.Assert():
                if self.definition.manner.keeps_assertions:
                    self.branch(self.test(node.test), tuple, lambda: self.fail_assertion(node))
            case gast.Try():
                with self.spilled(node):
                    handlers.attempt(self, self.block, node)
            case gast.With():
                with self.spilled(node):
                    handlers.manage(self, self.block, node.items, node.body)
            case gast.Match():
                subject = self.value(node.subject)
                self.chain([functools.partial(self.case, subject, c) for c in node.cases], tuple)
            case gast.FunctionDef() | gast.AsyncFunctionDef() | gast.ClassDef():
                self.define(node)
            case gast.Import() | gast.ImportFrom():
                for alias in node.names:
                    self.import_(node, alias)
            case gast.Pass() | gast.Global() | gast.Nonlocal():
                pass
            case _:
                self.unknown(node)

    def conditional(self, node: Any) -> None:
        def link(part: Any, rest: Callable[[], Any]) -> None:
            self.start_statement(part, part.test)
            self.branch(self.test(part.test), lambda: self.block(part.body), rest)

        parts = [node]
        while len(parts[-1].orelse) == 1 and isinstance(parts[-1].orelse[0], gast.If):
            parts.append(parts[-1].orelse[0])
        links: list[Link] = [functools.partial(link, part) for part in parts]
        self.chain(links, lambda: self.block(parts[-1].orelse))

    def clear(self, *flags: str) -> None:
        for flag in flags:
            self.store(flag, Const(False))

    def augment(self, node: Any) -> None:
        function, target = getattr(operator, f"i{BINARY[type(node.op)]}"), node.target
        if not isinstance(target, (gast.Attribute, gast.Subscript)):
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
            case gast.Attribute():
                self.do(delattr, self.value(target.value), self.mangled(target.attr))
            case gast.Subscript():
                self.do(operator.delitem, self.value(target.value), self.value(target.slice))
            case gast.Tuple() | gast.List():
                for part in target.elts:
                    self.delete(part)
            case _:
                self.value(target)
                self.assign(target, Const(UNBOUND))

    def exception(self, node: Any) -> Operand:
        """What `raise` is given. A class of the user's is called here, so that it is followed."""
        given = self.value(node)
        is_builtin = hasattr(builtins, getattr(node, "id", ""))
        if is_builtin or isinstance(node, (gast.Call, gast.Constant)):
            return given
        is_class = self.run(isinstance, given, type)
        return self.choose(is_class, lambda: self.run(given), lambda: given)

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

    def case(self, subject: Operand, case: Any, rest: Callable[[], Any]) -> None:
        self.start_statement(case.pattern)
        captures = {name: self.temporary(name) for name in scopes.bound_names([case.pattern])}
        for key in captures.values():
            self.store(key, Const(UNSET))
        matched = patterns.matches(self, case.pattern, subject, captures)
        captured = {self.key(name): self.values.pop(key) for name, key in captures.items()}

        def accept() -> Operand:
            for key, value in captured.items():
                self.store(key, value)
            return Const(True) if case.guard is None else self.test(case.guard)

        taken = self.both(matched, accept)
        self.branch(taken, lambda: self.block(case.body), rest)

    def define(self, node: Any) -> None:
        self.at = self.at._replace(text=self.definition.lines[node.lineno - 1].strip())
        decorators = [self.value(decorator) for decorator in node.decorator_list]
        result = self.build_class(node) if isinstance(node, gast.ClassDef) else self.closure(node)
        if decorators and not isinstance(node, gast.ClassDef):
            self.annotate(result, node)
        for decorator in reversed(decorators):
            result = self.run(decorator, result)
        self.store(self.key(node.name), result)

    def annotate(self, function: Operand, node: Any) -> None:
        """Give a function its annotations, which a decorator may read."""
        for path, code in self.nested:  # from Python 3.14, they are evaluated when they are read
            if (code.co_name, code.co_firstlineno) == ("__annotate__", node.lineno):
                self.do(setattr, function, "__annotate__", self.new_function(path, code, [], []))
                return
        args = node.args
        params = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
        notes = {param.id: param.annotation for param in params if param}
        postponed = self.code.co_flags & __future__.annotations.compiler_flag
        pairs: list[Any] = []
        for name, note in {**notes, "return": node.returns}.items():
            if note is not None:
                pairs += [name, ast.unparse(note.parsed) if postponed else self.value(note)]
        if pairs:
            self.do(setattr, function, "__annotations__", self.call(intrinsics.new_dict, *pairs))

    def import_(self, node: Any, alias: Any) -> None:
        names: tuple[str, ...]
        if isinstance(node, gast.ImportFrom):
            home, names, path = node.module or "", (alias.name,), [alias.name]
        else:
            home, names, path = alias.name, (), alias.name.split(".")[1:] if alias.asname else []
        level = getattr(node, "level", 0)
        found = self.run(intrinsics.import_module, self.function, home, names, level)
        for name in path:
            found = self.run(intrinsics.import_name, found, name)
        self.store(self.key(alias.asname or alias.name.partition(".")[0]), found)
