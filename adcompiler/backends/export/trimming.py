"""Takes a helper's syntax tree, and returns it without annotations or code for CuPy."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from adcompiler.runtime import declared, device, device_scipy, intrinsics

Resolve = Callable[[ast.expr], Any]  # the object that a global name stands for, or else None
_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_SCOPES = (*_FUNCTIONS, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NEVER = (device.is_device, device.holds_device, declared.is_declared)
_UNCHANGED = (device.to_host, device.beside, declared.same_kind, intrinsics.bound)
_LIBRARIES = ((device.namespace, "numpy"), (device_scipy.scipy_namespace, "scipy"))


class Known(ast.expr):
    """Stands for an object that is yet to be spelled."""

    _fields = ()

    def __init__(self, value: Any = None) -> None:
        self.value = value


def mark_free(node: ast.AST, bound: frozenset[str] = frozenset()) -> None:
    """Set `is_free` on each name, to whether no function inside the tree binds it."""
    if isinstance(node, ast.Name):
        vars(node)["is_free"] = node.id not in bound and isinstance(node.ctx, ast.Load)
    inner = bound | {*bindings(node)} if isinstance(node, _SCOPES) else bound
    for child in ast.iter_child_nodes(node):
        is_outside = isinstance(child, ast.arguments) or child in vars(node).get(
            "decorator_list", ()
        )
        mark_free(child, bound if is_outside else inner)


def bindings(scope: ast.AST) -> Iterator[str]:
    """The names that a function or a comprehension binds."""
    for node in ast.iter_child_nodes(scope):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
                yield name
            case ast.alias(name, alias):
                yield alias or name.partition(".")[0]
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
                yield name
        if not isinstance(node, _SCOPES):
            yield from bindings(node)
        elif not isinstance(node, _FUNCTIONS):
            found = (part for part in ast.walk(node) if isinstance(part, ast.NamedExpr))
            yield from (part.target.id for part in found)


def trimmed(node: ast.stmt, resolve: Resolve, never: Collection[Any]) -> Any:
    """`never` are further tests that are false wherever the module runs."""
    return _Trimmer(resolve, (*_NEVER, *never)).visit(node)


def _among(item: Any, items: Collection[Any]) -> bool:
    return any(item is other for other in items)


def _truth(node: ast.expr) -> bool | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is bool else None


class _Trimmer(ast.NodeTransformer):
    def __init__(self, resolve: Resolve, never: Collection[Any]) -> None:
        self.resolve, self.never = resolve, never
        self.libraries: dict[str, Any] = {}  # the variables that only ever hold a module

    def generic_visit(self, node: ast.AST) -> Any:
        super().generic_visit(node)
        for field in ("body", "orelse"):
            if isinstance(block := vars(node).get(field), list):
                ends = (n for n, x in enumerate(block, 1) if isinstance(x, (ast.Return, ast.Raise)))
                block[:] = block[: next(ends, None)] or [ast.Pass()] * (field == "body")
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns, outer, self.libraries = None, self.libraries, dict(self.libraries)
        self.names = list(bindings(node))
        self.generic_visit(node)
        self.libraries = outer
        return node

    def visit_arg(self, node: ast.arg) -> Any:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if vars(node).get("is_field"):
            node.annotation = Known(object)
            return self.generic_visit(node)
        return node.value and self.visit(ast.Assign([node.target], node.value, lineno=0))

    def visit_Assign(self, node: ast.Assign) -> Any:
        self.generic_visit(node)
        match node:
            case ast.Assign([ast.Name(name)], ast.Name(other)) if name == other:
                return None
            case ast.Assign([ast.Name() as target], value) if self._is_library(target, value):
                return None
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                pairs = [x for x in zip(targets, values, strict=True) if not self._is_library(*x)]
                sides = [x[0] if len(x) == 1 else ast.Tuple([*x]) for x in zip(*pairs, strict=True)]
                return sides and ast.Assign(sides[:1], sides[1], lineno=0)
        return node

    def _is_library(self, target: ast.expr, value: ast.expr) -> bool:
        module = value.value if isinstance(value, Known) else self.resolve(value)
        if not isinstance(target, ast.Name) or not isinstance(module, type(np)):
            return False
        if is_only := vars(self).get("names", []).count(target.id) == 1:
            self.libraries[target.id] = module
        return is_only

    def visit_Name(self, node: ast.Name) -> Any:
        return Known(self.libraries[node.id]) if node.id in self.libraries else node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        if self.resolve(node.value) is device.IS_DEVICE:
            return ast.Constant(False)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        function = self.resolve(node.func)
        if _among(function, self.never):
            return ast.Constant(False)
        if _among(function, _UNCHANGED) and node.args:
            return self.visit(node.args[0])
        if getattr(function, "__name__", None) == "cast" and function.__module__ == "typing":
            return self.visit(node.args[1])
        for finder, name in _LIBRARIES:
            if function is finder:
                return Known(__import__(name))
        self.generic_visit(node)
        if function is device.is_array:
            return ast.Call(Known(isinstance), [*node.args, Known(np.ndarray)], [])
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        truth = _truth(node.operand) if isinstance(node.op, ast.Not) else None
        return node if truth is None else ast.Constant(not truth)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        """Our helpers test a device only beside other truth values, which have no effects."""
        before, deciding = [*node.values], isinstance(node.op, ast.Or)
        self.generic_visit(node)
        pairs = zip(before, node.values, strict=True)
        truths = [None if old is new else _truth(new) for old, new in pairs]
        if deciding in truths:
            return ast.Constant(deciding)
        node.values = [x for x, truth in zip(node.values, truths, strict=True) if truth is None]
        return node if node.values[1:] else (*node.values, ast.Constant(not deciding))[0]

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        sides = [node.left, *node.comparators]
        known = [x.value if isinstance(x, Known) else self.resolve(x) for x in sides]
        if isinstance(node.ops[0], (ast.Is, ast.IsNot)) and all(x is np for x in known):
            return ast.Constant(isinstance(node.ops[0], ast.Is))
        return node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        self.generic_visit(node)
        if (truth := _truth(node.test)) is not None:
            return node.body if truth else node.orelse
        same = [
            x.value if isinstance(x, Known) else self.resolve(x) for x in (node.body, node.orelse)
        ]
        return Known(np) if all(x is np for x in same) else node

    def visit_If(self, node: ast.If) -> Any:
        self.generic_visit(node)
        return node if (truth := _truth(node.test)) is None else node.body if truth else node.orelse
