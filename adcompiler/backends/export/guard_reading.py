"""Takes a program's guard, and adds to a prologue what it reads and checks in the arguments.

All else that it reads is read now, and becomes a constant.
"""

from __future__ import annotations

import ast
import enum
import re
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from adcompiler.backends.export.prologue import Part, Prologue
from adcompiler.ir.nodes import Declined
from adcompiler.ir.types import type_of
from adcompiler.runtime import expectations as expect
from adcompiler.runtime.naming import import_path
from adcompiler.typed.specialise.outside import World


def never(value: Any) -> bool:
    return False


def _is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return value is None or isinstance(value, (str, int, float, type, np.number))


def _is_fixed(value: Any) -> bool:
    """Whether typed code has it compiled in."""
    if isinstance(value, (type(np.sum), type(len))):
        return import_path(value) is not None
    kinds = (str, bool, type(None), FunctionType, type, enum.Enum, np.ufunc, np.dtype, type(np))
    return isinstance(value, kinds)


class GuardReader:
    """Follows a guard. `given` are the parts for its positional arguments and for its keywords.

    `parts` then has what it reads from the arguments, and `known` all that it reads, by its names.
    """

    def __init__(
        self,
        prologue: Prologue,
        world: World,
        roots: tuple[Any, ...],
        given: tuple[Mapping[Any, Part], Mapping[Any, Part]],
        leaves: list[Any],
    ) -> None:
        self.out, self.world = prologue, world
        self.known = {**world.constants, "roots": roots, "active": world.is_active}
        self.leaves = {id(leaf): position for position, leaf in enumerate(leaves)}
        self.given = {"roots[1]": given[0], "roots[2]": given[1]}
        self.containers: dict[str, Mapping[Any, Part]] = {}
        self.parts: dict[str, Part] = {}
        statements = ast.parse("\n".join(world.lines)).body
        self.needed = {name for name, _ in world.inputs.values()}
        for node in reversed(statements):
            if isinstance(node, ast.Assign) and _names(node.targets[0]) & self.needed:
                self.needed |= _names(node.value)
        for node in statements:
            if isinstance(node, ast.Assign):
                self._read(ast.unparse(node.targets[0]), node.value)
            elif isinstance(node, ast.If) and isinstance(node.test, ast.UnaryOp):
                self._test(node.test.operand)
        for size in dict.fromkeys(world.sizes):
            self._test(ast.parse(size, mode="eval").body, is_size=True)

    def _value(self, node: ast.expr) -> Any:
        return eval(ast.unparse(node), self.known)

    def _read(self, name: str, node: ast.expr) -> None:
        actual = self.known[name] = self._value(node)
        if ast.unparse(node) in self.given:
            self.containers[name] = self.given[ast.unparse(node)]
        elif id(actual) in self.leaves and type_of(actual):
            self.parts[name] = self.out.variables[self.leaves[id(actual)]]
        elif part := self._part(node, actual, name in self.needed):
            self._enter(name, part)

    def _part(self, node: ast.expr, actual: Any, is_needed: bool) -> Part | None:
        match node:
            case ast.Subscript(ast.Name(owner), key) if owner in self.containers:
                return self.containers[owner][self._value(key)]._replace(actual=actual)
            case _ if not _names(node) & self.parts.keys():
                return None
            case ast.Subscript(ast.Name(owner), key) if not _names(key) & self.parts.keys():
                whole, key = self.parts[owner], self._value(key)
                if isinstance(whole.actual, dict) and whole.text not in self.out.whole:
                    self.out.check(expect.expect_key, whole, key)
                return self.out.child(whole, key, actual, False)
            case ast.Call(ast.Attribute(_, "__getattribute__"), [ast.Name(owner), key]):
                whole, key = self.parts[owner], self._value(key)
                if whole.text not in self.out.whole:
                    self.out.check(expect.expect_attribute, whole, key)
                return self.out.child(whole, key, actual, True)
        (owner, *_), is_fact = sorted(_names(node) & self.parts.keys()), _is_literal(actual)
        is_implied = self.parts[owner].text in self.out.whole and not _is_listing(node)
        # A faster way of reading a long list gives None where it does not apply.
        is_ours = isinstance(node, ast.Call) and ast.unparse(node.func) in self.world.constants
        if is_fact and not is_needed and (is_implied or (is_ours and actual is None)):
            return None
        part = self._derived(node, actual)
        if is_fact and not is_needed:
            self.out.check(expect.expect_equal, part, actual)
            return None
        return part

    def _derived(self, node: ast.expr, actual: Any) -> Part:
        labels = [self.parts[name].label for name in sorted(_names(node) & self.parts.keys())]
        if not _names(node) & {"active", "texts"} and not isinstance(
            node, (ast.Name, ast.Attribute)
        ):
            shown = self._written(node, lambda part: part.label, lambda value: repr(value)[:40])
        else:
            shown = f"the form of {labels[0]}" if isinstance(node, ast.Call) else labels[0]
        try:
            text = self._written(node, lambda part: part.text, self.out.spelled)
        except Declined:
            kind = type(self.parts[min(_names(node) & self.parts.keys())].actual).__name__
            raise Declined(
                f"{labels[0]} is a {kind}, which only adcompiler can take apart; pass arrays"
            ) from None
        return Part(text, shown if "<" not in shown else labels[0], actual)

    def _written(
        self, node: ast.expr, of_part: Callable[[Part], str], of_value: Callable[[Any], str]
    ) -> str:

        def item(match: re.Match[str]) -> str:
            self.known[name := f"{match[1]}_{match[2]}"] = self.known[match[1]][int(match[2])]
            return name

        copy = ast.parse(re.sub(r"\b(k\d+)\[(\d)\]", item, ast.unparse(node)), mode="eval")
        for name in (part for part in ast.walk(copy) if isinstance(part, ast.Name)):
            if name.id in self.parts:
                name.id = of_part(self.parts[name.id])
            elif name.id in self.known:
                name.id = of_value(never if name.id == "active" else self.known[name.id])
            elif name.id != "key" and of_value is self.out.spelled:
                name.id = of_value(eval(name.id))
        return ast.unparse(copy)

    def _enter(self, name: str, part: Part) -> None:
        """Check a part. One that is then known for certain is no longer followed."""
        out, actual = self.out, part.actual
        if type_of(actual) and type(actual) is not bool:
            self.parts[name] = out.taken(part)
        elif _is_fixed(actual):
            self._fix(part)
        else:
            if not part.text.endswith(")") or part.text.startswith("getattr"):
                out.check_type(part)
            elif isinstance(actual, (tuple, list)):  # so that it is computed once
                out.lines.append(f"{(local := out.bundle.local('columns'))} = {part.text}")
                part = Part(local, f"columns({part.label})", actual)
            self.parts[name] = part

    def _fix(self, part: Part) -> None:
        actual, path = part.actual, import_path(part.actual)
        is_users = isinstance(actual, enum.Enum) or (path and self.out.bundle.is_copied(path[0]))
        name = getattr(actual, "__qualname__", None) or str(actual)
        if isinstance(actual, (FunctionType, type)) and not path:
            if "<" in name:
                raise Declined(f"{part.label} is a function that has no name to be known by")
            is_users = True
        if is_users:
            self.out.check(expect.expect_named, part, name)
        else:
            self.out.check(expect.expect_equal, part, actual)
        self.out.fixed.append(f"{part.label} is {name if is_users or path else repr(actual)}")

    def _test(self, node: ast.expr, is_size: bool = False) -> None:
        if not (own := sorted(_names(node) & self.parts.keys())) or "active" in _names(node):
            return
        part = self.parts[own[0]]
        match node:
            case ast.Compare(_, [ast.Gt()]):
                return  # it only rules out a form that would be faster
            case ast.Compare(ast.Call(ast.Name("type")) | ast.Attribute(_, "dtype" | "ndim")):
                return  # these were checked when the part was entered
            case ast.Compare(ast.Name(a), [ast.Is()], [ast.Name(b)]) if len(own) == 2:
                if self.parts[a].text != self.parts[b].text:
                    self.out.check_sharing([self.parts[a], self.parts[b]], 1)
                return
            case ast.Compare(ast.Name(), [ast.Is()]):
                raise Declined(f"{part.label} is also an object that the function reads otherwise")
            case ast.BoolOp(_, [ast.Compare(left, _, [right]), _]) | ast.Compare(
                left, [ast.Eq()], [right]
            ):
                if part.text in self.out.whole:
                    return
                found, wanted = self._derived(left, None), self._value(right)
            case _:
                found, wanted = self._derived(node, None), True
        self.out.check(expect.expect_equal, found, wanted)
        self.out.fixed += [f"{found.label} is {wanted!r}"] * is_size


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _is_listing(node: ast.expr) -> bool:
    """Whether it gives the keys in order, which may differ where the set of them does not."""
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "tuple"
