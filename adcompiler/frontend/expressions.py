"""Lowers expressions and assignment targets to calls."""

from __future__ import annotations

import builtins
import functools
import operator
from collections.abc import Callable
from types import CodeType
from typing import Any

import gast

from adcompiler.frontend.syntax import Unknown
from adcompiler.frontend.variables import Step, Variables
from adcompiler.ir.nodes import Const, Effect, Operand, Value
from adcompiler.runtime import intrinsics

BINARY = {
    gast.Add: "add", gast.Sub: "sub", gast.Mult: "mul", gast.Div: "truediv",
    gast.FloorDiv: "floordiv", gast.Mod: "mod", gast.Pow: "pow", gast.MatMult: "matmul",
    gast.LShift: "lshift", gast.RShift: "rshift",
    gast.BitAnd: "and", gast.BitOr: "or", gast.BitXor: "xor",
}  # fmt: skip
_UNARY = {gast.USub: operator.neg, gast.UAdd: operator.pos, gast.Invert: operator.invert}
_COMPARISONS = {
    gast.Eq: operator.eq, gast.NotEq: operator.ne, gast.Lt: operator.lt, gast.LtE: operator.le,
    gast.Gt: operator.gt, gast.GtE: operator.ge, gast.Is: operator.is_, gast.IsNot: operator.is_not,
}  # fmt: skip
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class Expressions(Variables):
    # How many `with` blocks are open. One may ignore derivatives, so the tape must see its lists.
    managed = 0

    def value(self, node: Any) -> Operand:
        """Emit the evaluation of an expression."""
        outer = self.at
        self.mark(node)
        result = self._evaluate(node)
        self.at = outer
        return result

    def optional(self, node: Any) -> Operand:
        return Const(None) if node is None else self.value(node)

    def test(self, node: Any) -> Operand:
        """Emit an expression of which only the truth is used."""
        if isinstance(node, gast.BoolOp):
            tests: list[Any] = [functools.partial(self.test, part) for part in node.values]
            return self.first_truth(tests, stop=isinstance(node.op, gast.Or))
        return self.run(operator.truth, self.value(node))

    def _evaluate(self, node: Any) -> Operand:
        match node:
            case gast.Constant():
                return Const(node.value)
            case gast.Name(id="__debug__"):
                return Const(not self.definition.manner.optimize)
            case gast.Name():
                return self.load(self.key(node.id))
            case gast.Attribute():
                return self.run(getattr, self.value(node.value), self.mangled(node.attr))
            case gast.Subscript():
                return self.run(operator.getitem, self.value(node.value), self.value(node.slice))
            case gast.Slice():
                return self.call(slice, *map(self.optional, (node.lower, node.upper, node.step)))
            case gast.BinOp():
                return self.binary(node)
            case gast.UnaryOp(op=gast.Not()):
                return self.call(operator.not_, self.test(node.operand))
            case gast.UnaryOp(op=gast.USub(), operand=gast.Constant(value=int() | float() as n)):
                return Const(-n)
            case gast.UnaryOp():
                return self.run(_UNARY[type(node.op)], self.value(node.operand))
            case gast.BoolOp():
                return self.short_circuit(node)
            case gast.Compare():
                return self.comparisons(node)
            case gast.IfExp():
                return self.alternatives(node)
            case gast.NamedExpr():
                self.assign(node.target, result := self.value(node.value))
                return result
            case gast.Call():
                return self.invoke(node)
            case gast.Tuple():
                return self.sequence(node.elts)
            case gast.List() if not (self.managed or _has_star(node.elts)):
                return self.call(intrinsics.new_list, *map(self.value, node.elts))
            case gast.List() | gast.Set():
                kind = list if isinstance(node, gast.List) else set
                return self.run(kind, self.sequence(node.elts))
            case gast.Dict():
                return self.dictionary(node)
            case gast.ListComp() | gast.SetComp() | gast.DictComp():
                return self.comprehension(node)
            case gast.GeneratorExp(generators=[gast.comprehension(is_async=1), *_]):
                return self.refused("an `async` comprehension")
            case gast.GeneratorExp():
                items = self.run(iter, self.value(node.generators[0].iter))
                return self.run(self.closure(node), items)
            case gast.Lambda():
                return self.closure(node)
            case gast.JoinedStr():
                return self.call(intrinsics.joined_text, *map(self.value, node.values))
            case gast.FormattedValue():
                shown = self.value(node.value)
                if node.conversion in _CONVERSIONS:
                    shown = self.run(_CONVERSIONS[node.conversion], shown)
                spec = Const("") if node.format_spec is None else self.value(node.format_spec)
                return self.run(format, shown, spec)
            case gast.TemplateStr():
                return self.run(intrinsics.new_template, *map(self.value, node.values))
            case gast.Interpolation():
                shown = self.value(node.value)
                conversion = chr(node.conversion) if node.conversion in _CONVERSIONS else None
                spec = Const("") if node.format_spec is None else self.value(node.format_spec)
                return self.run(intrinsics.new_interpolation, shown, node.str, conversion, spec)
            case gast.Yield():
                return self.run(intrinsics.yield_value, self.optional(node.value))
            case gast.YieldFrom():
                return self.run(intrinsics.yield_all, self.run(iter, self.value(node.value)))
        return self.unknown(node)

    def unknown(self, node: Any) -> Operand:
        here = f"Python's `{type(node).__name__}` syntax in this place"
        return self.refused(node.what if isinstance(node, Unknown) else here)

    def refused(self, what: str) -> Operand:
        """Emit a refusal, which is raised only if it is reached."""
        return self.run(intrinsics.unsupported, what)

    def binary(self, node: Any) -> Operand:
        # A long sum leans left, and is walked without recursion.
        spine = []
        while isinstance(node, gast.BinOp):
            spine.append(node)
            node = node.left
        result = self.value(node)
        for step in reversed(spine):
            self.mark(step)
            function = getattr(operator, f"__{BINARY[type(step.op)]}__")
            result = self.run(function, result, self.value(step.right))
        return result

    def short_circuit(self, node: Any) -> Operand:
        def step(part: Any) -> tuple[Operand, Callable[[], Operand]]:
            value = self.value(part)
            return self.run(operator.truth, value), lambda: value

        steps: list[Step] = [functools.partial(step, part) for part in node.values[:-1]]
        stop = isinstance(node.op, gast.Or)
        return self.first_of(steps, stop, lambda: self.value(node.values[-1]))

    def alternatives(self, node: Any) -> Operand:
        def step(part: Any) -> tuple[Operand, Callable[[], Operand]]:
            return self.test(part.test), lambda: self.value(part.body)

        steps: list[Step] = []
        while isinstance(node, gast.IfExp):
            steps.append(functools.partial(step, node))
            node = node.orelse
        return self.first_of(steps, True, lambda: self.value(node))

    def comparisons(self, node: Any) -> Operand:
        previous = self.temporary("")

        def compare(op: Any, comparator: Any) -> Operand:
            left, right = self.load(previous), self.value(comparator)
            self.store(previous, right)
            if type(op) in _COMPARISONS:
                return self.run(_COMPARISONS[type(op)], left, right)
            result = self.run(operator.contains, right, left)
            return self.call(operator.not_, result) if isinstance(op, gast.NotIn) else result

        def step(op: Any, comparator: Any) -> tuple[Operand, Callable[[], Operand]]:
            result = compare(op, comparator)
            return self.run(operator.truth, result), lambda: result

        self.store(previous, self.value(node.left))
        *leading, last = zip(node.ops, node.comparators, strict=True)
        steps: list[Step] = [functools.partial(step, *pair) for pair in leading]
        result = self.first_of(steps, False, lambda: compare(*last))
        del self.values[previous]
        return result

    def sequence(self, nodes: list[Any]) -> Operand:
        """A tuple of expressions, some of which may be starred."""
        if not _has_star(nodes):
            return self.call(intrinsics.new_tuple, *map(self.value, nodes))
        parts = [
            self.run(tuple, self.value(node.value)) if _has_star([node]) else self.sequence([node])
            for node in nodes
        ]
        return self.call(intrinsics.chained, *parts)

    def dictionary(self, node: Any) -> Operand:
        if not self.managed and all(isinstance(key, gast.Constant) for key in node.keys):
            parts = (part for pair in zip(node.keys, node.values, strict=True) for part in pair)
            return self.call(intrinsics.new_dict, *map(self.value, parts))
        result = self.call(intrinsics.new_dict)
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                self.do(dict.update, result, self.value(value))
            else:
                self.do(operator.setitem, result, self.value(key), self.value(value))
        return result

    def invoke(self, node: Any) -> Operand:
        name = node.func.id if isinstance(node.func, gast.Name) else None
        builtin = name is not None and not self.is_local(name) and name not in self.cells
        in_method = "__class__" in self.cells and self.code.co_argcount
        if builtin and name == "super" and not node.args and in_method:
            return self.run(super, self.load("__class__"), self.load(self.code.co_varnames[0]))
        if builtin and name == "globals":
            return self.run(getattr, self.function, "__globals__")
        if builtin and name in ("locals", "vars") and not node.args:
            found = self.value(node.func)
            genuine = self.call(operator.is_, found, getattr(builtins, name))
            return self.choose(genuine, self.local_variables, lambda: self.run(found))
        return self.call_with(self.value(node.func), [], node.args, node.keywords)

    def local_variables(self) -> Operand:
        names = dict.fromkeys(self.code.co_varnames + self.code.co_cellvars + self.code.co_freevars)
        keys = {name: self.renamed.get(name, name) for name in names}
        pairs = [part for name, key in keys.items() for part in (name, self.peek(key))]
        return self.call(intrinsics.bound_variables, self.call(intrinsics.new_dict, *pairs))

    def call_with(
        self, callee: Operand, first: list[Operand], args: list[Any], keywords: list[Any]
    ) -> Operand:
        if not _has_star(args) and all(keyword.arg for keyword in keywords):
            values = [*first, *map(self.value, args)]
            named = {keyword.arg: self.value(keyword.value) for keyword in keywords}
            return self.call(callee, *values, kwargs=named, effect=Effect.WRITES)
        leading = self.call(intrinsics.new_tuple, *first)
        positional = self.call(intrinsics.chained, leading, self.sequence(args))
        groups = [
            self.call(intrinsics.new_dict, keyword.arg, self.value(keyword.value))
            if keyword.arg
            else self.run(dict, self.value(keyword.value))
            for keyword in keywords
        ]
        merged = self.call(intrinsics.merged_keywords, *groups, effect=Effect.RAISES)
        return self.run(intrinsics.apply, callee, positional, merged)

    def comprehension(self, node: Any) -> Operand:
        items = self.run(iter, self.value(node.generators[0].iter))
        add: Any
        match node:
            case gast.DictComp(value=None):
                add, parts = dict.update, [node.key]
            case gast.DictComp():
                add, parts = operator.setitem, [node.key, node.value]
            case gast.SetComp(elt=gast.Starred()):
                add, parts = set.update, [node.elt.value]
            case gast.SetComp():
                add, parts = set.add, [node.elt]
            case gast.ListComp(elt=gast.Starred()):
                add, parts = list.extend, [node.elt.value]
            case _:
                add, parts = list.append, [node.elt]
        new = intrinsics.new_dict if isinstance(node, gast.DictComp) else intrinsics.new_list
        result = self.run(set) if isinstance(node, gast.SetComp) else self.call(new)

        def collect() -> None:
            self.do(add, result, *map(self.value, parts))

        with self.comprehension_scope(node.generators):
            self.generate(node, items, node.generators, collect)
        return result

    def generate(
        self, node: Any, items: Operand | None, generators: list[Any], emit: Callable[[], Any]
    ) -> None:
        """Emit the `for` and `if` clauses of a comprehension around `emit`."""
        if not generators:
            emit()
            return
        generator, *inner = generators

        def filtered(conditions: list[Any]) -> None:
            if conditions:
                self.branch(self.test(conditions[0]), lambda: filtered(conditions[1:]))
            else:
                self.generate(node, None, inner, emit)

        def body(item: Value) -> None:
            self.assign(generator.target, item)
            filtered(generator.ifs)

        self.loop(items or self.run(iter, self.value(generator.iter)), None, [node], body)

    def closure(self, node: Any) -> Operand:
        """The function object for a nested scope. Its body is lowered when it is called."""
        made = self.definition.made_by(node, self.nested)
        if made is None:
            # Python compiles none that cannot be reached, and puts a generic one in a scope apart.
            return self.refused(f"the definition of {getattr(node, 'name', 'this function')}")
        defaults, keywords = [], []
        if hasattr(node, "args"):
            defaults = [self.value(default) for default in node.args.defaults]
            for parameter, default in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True):
                if default is not None:
                    keywords += [Const(self.mangled(parameter.id)), self.value(default)]
        return self.new_function(*made, defaults, keywords)

    def new_function(
        self, path: tuple[int, ...], code: CodeType, defaults: list[Any], keywords: list[Any]
    ) -> Operand:
        cells = [self.cells[self.renamed.get(name, name)] for name in code.co_freevars]
        return self.call(
            intrinsics.new_function,
            self.function,
            path,
            self.call(intrinsics.new_tuple, *cells),
            self.call(intrinsics.new_tuple, *defaults),
            self.call(intrinsics.new_dict, *keywords),
        )

    def build_class(self, node: Any) -> Operand:
        first = [self.closure(node), Const(node.name)]
        return self.call_with(Const(builtins.__build_class__), first, node.bases, node.keywords)

    def assign(self, target: Any, value: Operand) -> None:
        match target:
            case gast.Name():
                self.store(self.key(target.id), value)
            case gast.Attribute():
                self.do(setattr, self.value(target.value), self.mangled(target.attr), value)
            case gast.Subscript():
                self.do(operator.setitem, self.value(target.value), self.value(target.slice), value)
            case gast.Starred():
                self.assign(target.value, value)
            case gast.Tuple() | gast.List():
                stars = [i for i, part in enumerate(target.elts) if _has_star([part])]
                parts = self.split(value, len(target.elts), stars[0] if stars else None)
                for part, item in zip(target.elts, parts, strict=True):
                    self.assign(part, item)
            case _:
                self.unknown(target)

    def split(self, value: Operand, count: int, star: int | None) -> list[Value]:
        parts = [Value() for _ in range(count)]
        self.unpack(parts, intrinsics.unpacked, self.run(iter, value), count, star)
        return parts


def _has_star(nodes: list[Any]) -> bool:
    return any(isinstance(node, gast.Starred) for node in nodes)
