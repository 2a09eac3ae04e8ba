"""Takes a forward function and its pullback, and returns them as a person would write them.

A value has one name in both, and its cotangent has that after `d_`. One that the user did not name
is called after what it is. Calls leave out the arguments that are their defaults.
"""

from __future__ import annotations

import collections
import functools
import inspect
import operator
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.backends.python.out_of_ssa import nested_calls
from adcompiler.backends.python.spelling import is_name
from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Region,
    Value,
    calls,
    definitions,
    map_operand,
    map_operands,
    map_regions,
    substitute,
    walk,
)
from adcompiler.ir.simplify import simplify
from adcompiler.ir.types import BOOL, Array
from adcompiler.runtime import support
from adcompiler.runtime.buffer import Buffer

_LONGEST_NAME = 20
# The name from those of the operands, and the one to take if that is long or they have none.
_WORDS: dict[Any, tuple[str, str]] = {
    **dict.fromkeys([operator.add, np.add], ("{}_plus_{}", "total")),
    **dict.fromkeys([operator.sub, np.subtract], ("{}_minus_{}", "difference")),
    **dict.fromkeys([operator.truediv, np.divide], ("{}_over_{}", "ratio")),
    **dict.fromkeys(
        [operator.mul, operator.matmul, np.multiply, np.dot, support.chain, support.chain_matmul],
        ("{}_{}", "product"),
    ),
    operator.neg: ("minus_{}", "opposite"),
    operator.getitem: ("{}_{}", "part"),
    np.transpose: ("{}_T", "transposed"),
    len: ("n_{}", "n"),
    list.pop: ("saved", "saved"),
}
_OPERATORS = {
    np.matmul: operator.matmul, np.equal: operator.eq, np.not_equal: operator.ne,
    np.less: operator.lt, np.greater: operator.gt, np.logical_not: operator.invert,
}  # fmt: skip
_UNCHANGED = (support.unbroadcast, support.received, np.broadcast_to, Buffer.adopt, Buffer.constant)


def as_people_write(pair: list[Function], primals: Mapping[Value, Value]) -> list[Function]:
    """`primals` has the value that each cotangent belongs to."""
    pair = [*map(_plainly, pair)]
    nested = [*map(nested_calls, pair)]
    chosen = _Names(pair, nested, primals).chosen
    renamed = {value: Value(value.type, name) for value, name in chosen.items()}
    return [
        replace(f, body=_renamed(f.body, {v: renamed[v] for v in renamed.keys() - own.keys()}))
        for f, own in zip(pair, nested, strict=True)
    ]


def _renamed(region: Region, renamed: Mapping[Value, Value]) -> Region:
    def change(value: Value) -> Value:
        return renamed.get(value, value)

    def copy(op: Op) -> Op:
        op = map_regions(map_operands(op, change), lambda inner: _renamed(inner, renamed))
        return replace(op, results=[*map(change, op.results)])  # type: ignore[arg-type]

    yields = [map_operand(item, change) for item in region.yields]
    return Region([*map(change, region.params)], [*map(copy, region.ops)], yields)


# Calls


def _plainly(function: Function) -> Function:
    transposes = {op.result: op.args[0] for op in calls(function.body.ops) if _is_transpose(op)}
    originals = {v: transposes[of] for v, of in transposes.items() if of in transposes}
    for op in calls(function.body.ops):
        if op.function in (operator.is_, operator.is_not) and {*map(type, op.args)} == {Const}:
            originals[op.result] = Const(op.function(*(arg.value for arg in op.args)))  # type: ignore[union-attr]

    def visit(region: Region) -> Region:
        ops = [_call(op) if isinstance(op, Call) else map_regions(op, visit) for op in region.ops]
        return Region(region.params, ops, region.yields)

    plain = replace(function, body=visit(substitute(function.body, originals)))
    return simplify(plain) if originals else plain


def _is_transpose(op: Call) -> bool:
    if not (op.results and op.args and isinstance(op.args[0].type, Array)) or op.kwargs:
        return False
    rest = [getattr(arg, "value", None) for arg in op.args[1:]]
    return (op.function is np.transpose and not rest) or (op.function is getattr and rest == ["T"])


def _call(op: Call) -> Call:
    if type(op.function) is np.ufunc and op.function in _OPERATORS and not op.kwargs:
        kinds = [arg.type for arg in op.args]
        has_array = isinstance(kinds[0], Array) and kinds[0].ndim and not kinds[0].device
        is_plain = has_array and len(kinds) == op.function.nin and None not in kinds
        if op.function is np.logical_not:
            is_plain = is_plain and kinds[0].dtype == bool  # type: ignore[union-attr]
        return replace(op, callee=Const(_OPERATORS[op.function])) if is_plain else op
    if type(op.function) is not type(np.sum) or not (defaults := _defaults(op.function)):
        return op

    def is_default(name: str, arg: Operand) -> bool:
        default = defaults.get(name, inspect.Parameter.empty)
        is_alike = isinstance(arg, Const) and type(arg.value) is type(default)
        return is_alike and arg.value == default  # type: ignore[union-attr]

    args, names = [*op.args], [*defaults]
    while 0 < len(args) <= len(names) and is_default(names[len(args) - 1], args[-1]):
        args.pop()
    kwargs = {name: arg for name, arg in op.kwargs.items() if not is_default(name, arg)}
    return replace(op, args=tuple(args), kwargs=kwargs)


@functools.cache
def _defaults(function: Any) -> dict[str, Any]:
    """Those of a function of NumPy's, in the order of its parameters."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        return {}
    if any(p.kind is p.VAR_POSITIONAL for p in parameters.values()):
        return {}
    return {name: False if name == "keepdims" else p.default for name, p in parameters.items()}


# Names


class _Names:
    """`chosen` has a name for each value that needs a variable."""

    def __init__(
        self, pair: list[Function], nested: list[dict[Value, Call]], primals: Mapping[Value, Value]
    ) -> None:
        forward, pullback = (function.body for function in pair)
        self.primals, self.chosen = primals, dict[Value, str]()
        self.taken = collections.Counter[str]()
        self.made: dict[Value, Op] = {}
        self.variables: dict[Operand, Value] = {}  # the variable of a loop that a value becomes
        for op in walk([*pullback.ops, *forward.ops]):
            self.made.update(dict.fromkeys(op.results, op))
            if isinstance(op, Loop):
                self.made.update(dict.fromkeys(op.body.params[: op.source is not None], op))
                flows = zip(op.carried, op.results, op.inits, op.body.yields, strict=True)
                for variable, result, start, end in flows:
                    self.variables[result] = variable
                    if variable.name and getattr(start, "name", None) == variable.name:
                        self.variables[start] = variable
                    if variable.name and getattr(end, "name", "") is None:
                        self.variables.setdefault(end, variable)
        later = [value for value in definitions(pullback.ops) if value not in nested[1]]
        named = {primals.get(d) for d in later}
        for value in (*forward.params, *definitions(forward.ops)):
            if value not in nested[0] or value in named:
                self.choose(value, True)
        for value in later:
            self.choose(value, False)

    def choose(self, value: Value, is_unique: bool) -> None:
        """The pullback's own variables share their names where they do not meet."""
        variable = self.variables.pop(value, None)
        if variable and is_unique and value not in self.chosen:
            self.choose(variable, is_unique)
            self.chosen.update({value: self.chosen[variable]} if variable in self.chosen else {})
        if value not in self.chosen and (name := self.meaning(value)):
            if is_unique and name != "_" and not self._is_index(value):
                self.taken[name] += 1
                name += f"_{self.taken[name]}" * (self.taken[name] > 1)
            self.chosen[value] = name

    def _is_index(self, value: Value) -> bool:
        return isinstance(op := self.made.get(value), Loop) and value not in op.results

    def meaning(self, operand: Operand, depth: int = 0) -> str | None:
        """A name, without the number that tells it from others."""
        if not isinstance(operand, Value):
            is_digit = isinstance(operand, Const) and type(operand.value) is int
            return str(operand.value) if is_digit and operand.value >= 0 else None  # type: ignore[union-attr]
        primal, op = self.primals.get(operand), self.made.get(operand)
        if primal and (name := self.chosen.get(primal) or self.meaning(primal, depth)):
            return f"d_{name}"
        if isinstance(op, Call) and op.function is getattr and operand.type is None:
            owner, attribute = op.args[:2]
            if isinstance(owner, Value) and owner in self.chosen and isinstance(attribute, Const):
                return f"{self.chosen[owner]}_{attribute.value}"
        if is_name(operand.name):
            return operand.name
        if isinstance(op, If):
            return "holds" if operand.type == BOOL else "chosen"
        if isinstance(op, Call):
            return self._described(op, depth) if depth < 3 else None
        return "i" if self._is_index(operand) else None

    def _described(self, op: Call, depth: int) -> str | None:
        names = [self.meaning(arg, depth + 1) for arg in op.args[:2]]
        function, first = op.function, names[0] if names else None
        if function in _UNCHANGED or function is support.same_value:
            return first
        if function is getattr and isinstance(op.args[1], Const):
            form, noun = f"{{}}_{op.args[1].value}", str(op.args[1].value)
        elif function is operator.pow:
            form, noun = ("{}_squared", "square") if names[1] == "2" else ("{}_power", "power")
        elif op.result.type and op.result.type.dtype.kind == "b":
            return "mask" if op.result.type.ndim else "holds"
        elif function in _WORDS:
            form, noun = _WORDS[function]
        elif is_name(word := getattr(function, "__name__", "").strip("_")):
            form, noun = f"{word}_{{}}", f"{word}_value"
        else:
            return None
        needed = names[: form.count("{}")]
        if len(needed) == form.count("{}") and None not in needed:
            # A number joins the word before it, so that it is not taken for a count.
            name = re.sub(r"_(?=\d+$)", "", form.format(*needed))
            if is_name(name) and len(name) <= _LONGEST_NAME:
                return name
        return f"{first}_part" if function is operator.getitem and is_name(first) else noun
