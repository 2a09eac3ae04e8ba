"""Takes IR functions, and returns a Python module with the user's line above each step."""

from __future__ import annotations

import ast
import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adcompiler.backends.cuda.c_source import KernelText
from adcompiler.backends.python.out_of_ssa import Allocation, nested_calls
from adcompiler.backends.python.printing import first_line
from adcompiler.backends.python.spelling import Speller
from adcompiler.backends.python.wrapping import wrapped
from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Origin,
    Pack,
    Region,
    Try,
    Value,
    uses,
    values_in,
)
from adcompiler.ir.printer import comment
from adcompiler.ir.types import Scalar
from adcompiler.locations import Location

Line = tuple[str, Location | None]
_ELSE = ast.If  # marks the `else` of an `if`, which unlike that of a `try` may become `elif`


@dataclass(frozen=True)
class Module:
    """Source text. `locations` holds the user's expression for each line, where there is one."""

    text: str
    functions: list[str]
    locations: list[Location | None]


def write_module(title: str, functions: list[Function], wraps: bool = False) -> Module:
    """With `wraps`, a long statement takes several lines."""
    speller = Speller()
    written = write_functions(functions, speller)
    if wraps:
        written = [[(part, at) for line, at in own for part in wrapped(line)] for own in written]
    heading = [comment(title), *speller.imports(), *speller.definitions()]
    lines: list[Line] = [(line, None) for line in heading]
    for own in written:
        lines += [("", None), ("", None), *own]
    return Module(_text(lines), [*map(_text, written)], [at for _, at in lines])


def write_functions(functions: list[Function], speller: Speller) -> list[list[Line]]:
    writers = [_Writer(function, speller) for function in functions]
    reserved = {*speller.names, *(function.name for function in functions)}
    return [writer.lines(reserved) for writer in writers]


def _text(lines: list[Line]) -> str:
    return "".join(f"{text}\n" for text, _ in lines)


@dataclass
class _Statement:
    """A simple statement, a header with its block, or a simultaneous copy between variables."""

    at: Origin | None
    node: Any = None
    block: list[_Statement] | None = None
    copies: list[tuple[Value, Operand, ast.expr]] | None = None
    origins: list[Origin] | None = None  # if it does the work of several of the user's lines


class _Writer:
    """Builds statements first, and names their variables once all global names are known."""

    def __init__(self, function: Function, speller: Speller) -> None:
        self.function, self.speller = function, speller
        self.nested = nested_calls(function)
        self.used = {*uses(function.body.ops), *values_in(function.body.yields)}
        self.mentions: list[tuple[ast.Name, Value]] = []
        self.names: dict[Value, str] = {}
        self.ignored: tuple[str, ...] = ()
        body = function.body
        self.body = self.block(body)
        results = [self.expression(item) for item in body.yields]
        if results:
            result = results[0] if len(results) == 1 else ast.Tuple(results)
            self.body.append(_Statement(self.origin_of(body.yields), ast.Return(result)))

    def origin_of(self, items: list[Operand]) -> Origin | None:
        return next((self.nested[v].at for v in values_in(items) if v in self.nested), None)

    def variable(self, value: Value) -> ast.Name:
        self.mentions.append((node := ast.Name("?"), value))
        return node

    def expression(self, operand: Operand) -> ast.expr:
        match operand:
            case Const(value):
                return self.speller.constant(value)
            case Pack(kind, items):
                return self.speller.pack(kind, [self.expression(item) for item in items])
        return self.call(self.nested[operand]) if operand in self.nested else self.variable(operand)

    def call(self, op: Call) -> Any:
        try:
            return self._call(op)
        except Declined as failure:
            failure.at = failure.at or op.at
            raise

    def _call(self, op: Call) -> Any:
        args = [self.expression(arg) for arg in op.args]
        kwargs = {name: self.expression(arg) for name, arg in op.kwargs.items()}
        if isinstance(op.callee, Const):
            return self.speller.call(op.callee.value, args, kwargs)
        return self.speller.invoke(self.expression(op.callee), args, kwargs)

    def copies(self, targets: list[Value], sources: list[Operand]) -> _Statement:
        pairs = zip(targets, sources, strict=True)
        copies = [(target, source, self.expression(source)) for target, source in pairs]
        return _Statement(self.origin_of(sources), copies=copies)

    def block(self, region: Region) -> list[_Statement]:
        out: list[_Statement] = []
        outer = self.ignored
        for self.ignored, ops in itertools.groupby(region.ops, lambda op: op.at.ignored):
            statements = self.statements(ops)
            if statements and not set(self.ignored) <= set(outer):
                modes: Any = dict.fromkeys(self.ignored, ast.Constant("ignore"))
                state = self.speller.invoke(self.speller.constant(np.errstate), [], modes)
                statements = [_Statement(None, f"with {ast.unparse(state)}:", statements)]
            out += statements
        self.ignored = outer
        return out

    def statements(self, ops: Iterable[Op]) -> list[_Statement]:
        out: list[_Statement] = []
        for op in ops:
            if isinstance(op, Call):
                if not (op.results and op.result in self.nested):
                    origins = op.function.origins if type(op.function) is KernelText else None
                    out.append(_Statement(op.at, self.assignment(op), origins=origins))
            elif isinstance(op, If):
                then, orelse = (
                    [*self.block(side), self.copies(op.results, side.yields)]
                    for side in (op.then, op.orelse)
                )
                header = ast.If(self.expression(op.condition), [], [])
                out += [_Statement(op.at, header, then), _Statement(None, _ELSE, orelse)]
            elif isinstance(op, Loop):
                out += self.loop(op)
            else:
                out += self.attempt(op)
        return out

    def assignment(self, op: Call) -> ast.stmt:
        node = self.call(op)
        if isinstance(node, ast.stmt):
            return node
        if op.unpack and op.results:
            return ast.Assign([ast.Tuple([self.variable(result) for result in op.results])], node)
        if not op.results or op.result not in self.used:
            return ast.Expr(node)
        statement = ast.Assign([self.variable(op.result)], node)
        statement.scalar = isinstance(op.result.type, Scalar)  # type: ignore[attr-defined]
        return statement

    def loop(self, op: Loop) -> list[_Statement]:
        body = [*self.block(op.body), self.copies(op.carried, op.body.yields)]
        guard = None if op.guard is None else self.variable(op.carried[op.guard])
        header: ast.stmt
        if op.source is None:
            assert guard is not None
            header = ast.While(guard, [], [])
        else:
            header = ast.For(self.variable(op.body.params[0]), self.expression(op.source), [], [])
            if guard is not None:
                stop = ast.If(ast.UnaryOp(ast.Not(), guard), [], [])
                body.append(_Statement(None, stop, [_Statement(None, ast.Break())]))
        return [self.copies(op.carried, op.inits), _Statement(op.at, header, body)]

    def attempt(self, op: Try) -> list[_Statement]:
        out = [_Statement(op.at, "try:", self.block(op.body))]
        if op.handler is not None:
            caught = self.speller.constant(BaseException), self.variable(op.handler.params[0])
            out.append(_Statement(None, caught, self.block(op.handler)))
        if op.orelse.ops:
            out.append(_Statement(None, "else:", self.block(op.orelse)))
        if op.final.ops or op.handler is None:
            out.append(_Statement(None, "finally:", self.block(op.final)))
        return out

    # Text

    def lines(self, reserved: set[str]) -> list[Line]:
        self.names = Allocation(self.function, self.nested).names(reserved)
        for node, value in self.mentions:
            node.id = self.names[value]
        params = ", ".join(self.names[param] for param in self.function.body.params)
        self.commented: Any = None
        body = self.render(self.body, "    ") or [("    pass", None)]
        return [(f"def {self.function.name}({params}):", None), *body]

    def render(self, statements: list[_Statement], indent: str) -> list[Line]:
        out: list[Line] = []
        for statement in statements:
            at, texts = statement.at, self.texts(statement)
            origins = statement.origins or ([at] if at else [])
            for key, origin in {(o.location.filename, o.statement): o for o in origins}.items():
                if origin.text and texts and key != self.commented:
                    place = f"{os.path.basename(origin.location.filename)}:{origin.statement}"
                    out.append((indent + comment(f"{place}  {origin.text}"), None))
                    self.commented = key
            header: list[Line] = [(indent + text, at and at.location) for text in texts]
            if statement.block is None:
                out += header
                continue
            inner = self.render(statement.block, indent + "    ")
            if statement.node is _ELSE and (flat := _as_elif(inner, indent)) is not None:
                out += flat
            else:
                out += header + (inner or [(f"{indent}    pass", None)])
        return out

    def texts(self, statement: _Statement) -> list[str]:
        node = statement.node
        if statement.copies is not None:
            return self.copy_texts(statement.copies)
        if isinstance(node, tuple):
            return [f"except {node[0].id} as {node[1].id}:"]
        if node is _ELSE or isinstance(node, str):
            return [node if isinstance(node, str) else "else:"]
        return [first_line(_shortened(node) if getattr(node, "scalar", False) else node)]

    def copy_texts(self, copies: list[tuple[Value, Operand, ast.expr]]) -> list[str]:
        pending = [
            (self.names[target], node, isinstance(target.type, Scalar))
            for target, _, node in copies
            if not (isinstance(node, ast.Name) and node.id == self.names[target])
        ]
        reads = {
            name: {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
            for name, node, _ in pending
        }
        texts: list[str] = []
        while pending:
            # A variable may be set once no other copy still has to read it.
            ready = [c for c in pending if all(c is o or c[0] not in reads[o[0]] for o in pending)]
            if not ready:
                targets = ast.Tuple([ast.Name(name) for name, _, _ in pending])
                values = ast.Tuple([node for _, node, _ in pending])
                return [*texts, first_line(ast.Assign([targets], values))]
            for name, node, scalar in ready:
                statement = ast.Assign([ast.Name(name)], node)
                texts.append(first_line(_shortened(statement) if scalar else statement))
            pending = [copy for copy in pending if copy not in ready]
        return texts


def _shortened(statement: Any) -> ast.stmt:
    """`a += b` for `a = a + b`, which means the same for a scalar."""
    target, value = statement.targets[0], statement.value
    match value:
        case ast.BinOp(ast.Name(name), ast.Add() | ast.Sub()) if name == target.id:
            return ast.AugAssign(target, value.op, value.right)
    return statement


def _as_elif(inner: list[Line], indent: str) -> list[Line] | None:
    """The lines of an `else` block without the `else`, if it is empty or holds a lone `if`."""
    depth = len(indent) + 4
    outermost = [text[depth:] for text, _ in inner if text[depth] not in " #"]
    if not outermost:
        return []
    if not outermost[0].startswith("if ") or not all(
        text.startswith(("elif ", "else:")) for text in outermost[1:]
    ):
        return None
    first = next(i for i, (text, _) in enumerate(inner) if text[depth] != "#")
    return [(indent + "el" * (i == first) + text[depth:], at) for i, (text, at) in enumerate(inner)]
