"""How a constant or a call is written in Python, and the imports that it needs."""

from __future__ import annotations

import ast
import enum
import keyword
import math
import operator
import textwrap
from types import FunctionType, MethodDescriptorType
from typing import Any

import numpy as np

from adcompiler.backends.cuda.c_source import KernelText
from adcompiler.ir.nodes import Declined
from adcompiler.ops.effects import KernelCall
from adcompiler.runtime import intrinsics, support
from adcompiler.runtime.device_kernels import Kernel
from adcompiler.runtime.naming import import_path

_BINARY = {
    operator.add: ast.Add, operator.sub: ast.Sub, operator.mul: ast.Mult,
    operator.truediv: ast.Div, operator.floordiv: ast.FloorDiv, operator.mod: ast.Mod,
    operator.pow: ast.Pow, operator.matmul: ast.MatMult, operator.lshift: ast.LShift,
    operator.rshift: ast.RShift, operator.and_: ast.BitAnd, operator.or_: ast.BitOr,
    operator.xor: ast.BitXor,
}  # fmt: skip
_UNARY = {
    operator.neg: ast.USub, operator.pos: ast.UAdd, operator.invert: ast.Invert,
    operator.not_: ast.Not,
}  # fmt: skip
_COMPARISONS = {
    operator.eq: ast.Eq, operator.ne: ast.NotEq, operator.lt: ast.Lt, operator.le: ast.LtE,
    operator.gt: ast.Gt, operator.ge: ast.GtE, operator.is_: ast.Is, operator.is_not: ast.IsNot,
}  # fmt: skip


def is_name(text: Any) -> bool:
    return isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)


class Speller:
    """Spells the expressions of one module. `names` holds the global names that they use."""

    def __init__(self) -> None:
        self.names: dict[str, tuple[str, str | None]] = {}
        self.kernels: dict[tuple[str, tuple[str, ...], str], str] = {}

    def imports(self) -> list[str]:
        plain, members = [], dict[str, list[str]]()
        for name, (module, member) in sorted(self.names.items()):
            if member is None:
                plain.append(f"import {module}" + f" as {name}" * (name != module))
            elif module != "builtins" or name != member:
                members.setdefault(module, []).append(member + f" as {name}" * (name != member))
        froms = [f"from {module} import {', '.join(members[module])}" for module in sorted(members)]
        return [*sorted(plain), *froms]

    def definitions(self) -> list[str]:
        """The lines that make the module's kernels for CuPy."""
        lines = []
        for (parameters, statements, results), name in self.kernels.items():
            lines += ["", f"{name} = {ast.unparse(self.constant(Kernel))}(", f'    "{name}",']
            *first, last = textwrap.wrap(parameters, 88, drop_whitespace=False) or [""]
            body = [*(f'"{part}"' for part in first), f'"{last}",']
            body += ['"""', *statements, '""",', f'"{results}",']
            lines += [*(f"    {line}" for line in body), ")"]
        return lines

    def _global(self, wanted: str, module: str, member: str | None) -> ast.expr:
        while self.names.setdefault(wanted, (module, member)) != (module, member):
            wanted += "_"
        return ast.Name(wanted)

    def reference(self, module: str, path: str) -> ast.expr:
        parts = path.split(".")
        if module in ("numpy", "numpy.linalg", "numpy.fft"):
            node, parts = self._global("np", "numpy", None), module.split(".")[1:] + parts
        elif module in ("cupy", "cupy.linalg", "cupy.fft"):
            node, parts = self._global("cp", "cupy", None), module.split(".")[1:] + parts
        elif module in ("math", "cmath", "operator"):
            node = self._global(module, module, None)
        else:
            node, parts = self._global(parts[0], module, parts[0]), parts[1:]
        for part in parts:
            node = ast.Attribute(node, part)
        return node

    def constant(self, value: Any) -> ast.expr:
        kind = type(value)
        if kind is float and not math.isfinite(value):
            node = self.reference("math", "nan" if math.isnan(value) else "inf")
            return ast.UnaryOp(ast.USub(), node) if value < 0 else node
        if kind in (int, float) and repr(value).startswith("-"):
            return ast.UnaryOp(ast.USub(), ast.Constant(-value))
        if kind is complex and not repr(value)[0].isdigit():
            return self.applied(complex, self.constant(value.real), self.constant(value.imag))
        if value is None or value is ... or kind in (bool, int, float, complex, str, bytes):
            return ast.Constant(value)
        if kind is tuple:
            return ast.Tuple([self.constant(item) for item in value])
        if isinstance(value, np.dtype) and value.kind in "biufc" and value.isnative:
            return self.constant(value.type)
        if isinstance(value, np.generic) and not isinstance(value.item(), np.generic):
            return self.applied(kind, self.constant(value.item()))
        if isinstance(value, enum.Enum) and kind is intrinsics.Missing:
            return self.reference(intrinsics.__name__, value.name)
        if isinstance(value, KernelCall):
            return self._global(value.name, "builtins", value.name)
        if isinstance(value, KernelText):
            self.constant(Kernel)
            key = value.parameters, value.statements, value.results
            name = self.kernels.setdefault(key, f"kernel_{len(self.kernels) + 1}")
            return self._global(name, "builtins", name)
        if path := import_path(value):
            return self.reference(*path)
        raise Declined(f"the constant {value} cannot be written in source")

    def applied(self, function: Any, *args: ast.expr) -> ast.expr:
        return ast.Call(self.constant(function), list(args), [])

    def pack(self, kind: type, items: list[ast.expr]) -> ast.expr:
        if kind is tuple or kind is list:
            return (ast.Tuple if kind is tuple else ast.List)(items)
        if kind is range and _is(items[2], 1):
            items = items[1:2] if _is(items[0], 0) else items[:2]
        return self.applied(kind, *items)

    def index(self, node: ast.expr) -> ast.expr:
        """An index, with its calls of `slice` in slice notation."""
        if isinstance(node, ast.Tuple):
            return ast.Tuple([self.index(n) if isinstance(n, ast.Call) else n for n in node.elts])
        callee = node.func if isinstance(node, ast.Call) and len(node.args) == 3 else None
        if isinstance(callee, ast.Name) and self.names.get(callee.id) == ("builtins", "slice"):
            assert isinstance(node, ast.Call)
            return ast.Slice(*(None if _is(part, None) else part for part in node.args))
        return node

    def call(self, function: Any, args: list[ast.expr], kwargs: dict[str, ast.expr]) -> Any:
        """An expression or a statement that calls the known `function`."""
        if not kwargs and (node := self._syntax(function, args)) is not None:
            return node
        path = import_path(function)
        is_method = isinstance(function, (FunctionType, MethodDescriptorType))
        if path and "." in path[1] and is_method and args:
            return self.invoke(ast.Attribute(args[0], function.__name__), args[1:], kwargs)
        return self.invoke(self.constant(function), args, kwargs)

    def invoke(self, callee: ast.expr, args: list[ast.expr], kwargs: dict[str, ast.expr]) -> Any:
        keywords = [
            ast.keyword(name, value)
            if is_name(name)
            else ast.keyword(None, ast.Dict([ast.Constant(name)], [value]))
            for name, value in kwargs.items()
        ]
        return ast.Call(callee, args, keywords)

    def _syntax(self, function: Any, args: list[ast.expr]) -> ast.AST | None:
        if function in _BINARY:
            return ast.BinOp(args[0], _BINARY[function](), args[1])
        if function in _UNARY:
            return ast.UnaryOp(_UNARY[function](), args[0])
        if function in _COMPARISONS:
            return ast.Compare(args[0], [_COMPARISONS[function]()], args[1:])
        match function, args:
            case operator.getitem, [base, index]:
                return ast.Subscript(base, self.index(index))
            case operator.setitem, [base, index, value]:
                return ast.Assign([ast.Subscript(base, self.index(index))], value)
            case support.add_into, [base, index, value]:
                whole = _is(index, ...) and not isinstance(base, ast.Call)
                return _increment(base if whole else ast.Subscript(base, self.index(index)), value)
            case _, [base, ast.Constant(str(name))] if function is getattr and is_name(name):
                return ast.Attribute(base, name)
            case ((intrinsics.new_tuple | intrinsics.new_list), _):
                return self.pack(tuple if function is intrinsics.new_tuple else list, args)
            case support.same_value, [value]:
                return value
            case np.transpose, [array] if not isinstance(array, (ast.List, ast.Tuple)):
                return ast.Attribute(array, "T")
            case intrinsics.new_dict, _:
                return ast.Dict(list(args[::2]), args[1::2])
            case intrinsics.throw, _:
                return ast.Raise(*[*args, None, None][:2])
            case intrinsics.yield_value, [value]:
                return ast.Yield(value)
            case intrinsics.yield_all, [items]:
                return ast.YieldFrom(items)
        return None


def _increment(target: Any, value: ast.expr) -> ast.stmt:
    if isinstance(value, ast.UnaryOp) and isinstance(value.op, ast.USub):
        return ast.AugAssign(target, ast.Sub(), value.operand)
    return ast.AugAssign(target, ast.Add(), value)


def _is(node: ast.expr, value: Any) -> bool:
    return isinstance(node, ast.Constant) and node.value is value
