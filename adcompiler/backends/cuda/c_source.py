"""Takes a chain of elementwise operations, and prints the loop IR of each as CUDA C.

The result has the form that `Kernel` takes. Names are made up here, and numbers are printed from
their values, so no text of the user's is in it.
"""

from __future__ import annotations

import collections
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from adcompiler.backends.cuda.chains import RESHAPING, Chain
from adcompiler.backends.cuda.elements import Formula, element_of
from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    Effect,
    Operand,
    Origin,
    Pack,
    Value,
    calls,
    uses,
)
from adcompiler.ir.types import Scalar, is_on_device
from adcompiler.loops.instructions import dtype_of
from adcompiler.runtime.device_launches import C_TYPES
from adcompiler.runtime.support import add_into

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_SIGNS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# The C of each instruction. Where a kind of dtype has its own, that follows the name.
_INSTRUCTIONS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _SIGNS.items()},
    **{name: name + "({0})" for name in ("sqrt", "floor", "ceil", "trunc", "rint", "real", "imag")},
    "and b": "{0} && {1}",
    "or b": "{0} || {1}",
    "xor b": "{0} != {1}",
    "not b": "!{0}",
    "not": "~{0}",
    "neg": "-{0}",
    "conj": "conj({0})",
    "abs f": "fabs({0})",
    "abs": "{0} > 0 ? {0} : -{0}",
    "max f": "isnan({0}) || isnan({1}) ? {0} + {1} : max({0}, {1})",
    "min f": "isnan({0}) || isnan({1}) ? {0} + {1} : min({0}, {1})",
    "max": "{0} > {1} ? {0} : {1}",
    "min": "{0} < {1} ? {0} : {1}",
    "copysign": "copysign({0}, {1})",
    "select": "{0} ? {1} : {2}",
    "cast": "({T}){0}",
    "complex": "{T}({0}, {1})",
}
_FREE = ("({T})", "real(", "imag(")  # these are written wherever they are used
_CALL = re.compile(r"[\w{}]+\([^()]*\)")


@dataclass(frozen=True, eq=False)
class KernelText:
    """The callee that stands for a kernel: the arguments of its `Kernel`, and the user's lines."""

    parameters: str
    statements: tuple[str, ...]
    results: str
    origins: list[Origin]


def covers(op: Call) -> bool:
    """Whether an operation can be a step of a kernel."""
    if op.kwargs or op.unpack or not op.results or not _is_operand(op.result):
        return False
    if not is_on_device(op.result.type):
        return False
    if op.function is np.zeros:
        return bool(op.args) and _is_shape(op.args[0])
    if op.function in RESHAPING:
        has_form = len(op.args) == 2 and _is_operand(op.args[0]) and _is_shape(op.args[1])
        return has_form and is_on_device(op.args[0].type)
    try:
        return all(map(_is_operand, op.args)) and all(map(_formula, calls(element_of(op).ops)))
    except Declined:
        return False


def _is_operand(item: Operand) -> bool:
    kind = item.type
    if kind is None or kind.dtype not in C_TYPES:
        return False
    return isinstance(kind, Scalar) or (is_on_device(kind) and isinstance(item, Value))


def _is_shape(item: Operand) -> bool:
    if isinstance(item, Pack):
        return item.kind is tuple and not any(is_on_device(part.type) for part in item.items)
    return item.type is None


def _formula(op: Call) -> str | None:
    if isinstance(op.function, Formula):
        return op.function.text
    name = op.function.name
    return _INSTRUCTIONS.get(f"{name} {dtype_of(op.args[0]).kind}") or _INSTRUCTIONS.get(name)


def _literal(number: Any) -> str | None:
    """None for a number that has no plain spelling in C, and so becomes an argument."""
    dtype = number.dtype
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind == "c" or not np.isfinite(number):
        return None
    if dtype.kind == "f":
        text = repr(float(str(number))) + "f" * (dtype == np.float32)
    elif abs(int(number)) < 2**31:
        text = str(number) + "u" * (dtype == np.uint32)
    else:
        return None
    return f"({text})" if text.startswith("-") else text


def kernel_call(steps: Chain) -> Call:
    """The call that takes the place of a chain."""
    writer = _Writer()
    for step in steps.steps:
        writer.write(step)
    results = ", ".join(writer.made[value] for value in steps.outputs)
    text = KernelText(", ".join(writer.parameters), (*writer.lines,), results, steps.origins)
    at, unpack = steps.steps[-1].at, len(steps.outputs) > 1
    return Call(steps.outputs, Const(text), (*writer.args,), {}, at, Effect.WRITES, unpack)


class _Writer:
    def __init__(self) -> None:
        self.parameters: list[str] = []
        self.lines: list[str] = []
        self.args: list[Operand] = []
        self.given: dict[tuple[Operand, str], str] = {}
        self.made: dict[Operand, str] = {}  # the C that stands for each value

    def parameter(self, operand: Operand, kind: str) -> str:
        if (operand, kind) not in self.given:
            name = {"Shape": "s", "Target": "y"}.get(kind, "x") + str(len(self.args))
            self.given[operand, kind] = name
            self.parameters.append(f"{kind} {name}")
            self.args.append(operand)
        return self.given[operand, kind]

    def read(self, operand: Operand, kind: str | None = None) -> str:
        return self.made.get(operand) or self.parameter(operand, kind or C_TYPES[dtype_of(operand)])

    def define(self, value: Value, kind: str, text: str) -> None:
        self.made[value] = name = f"t{len(self.lines)}"
        self.lines.append(f"{kind} {name} = {text};")

    def write(self, op: Call) -> None:
        first, last = op.args[0], op.args[-1]
        if op.function is add_into:
            self.lines.append(f"{self.parameter(first, 'Target')} += {self.read(last)};")
        elif op.function is getattr:
            self.define(op.result, "Shape", f"shape_of({self.read(first)})")
        elif op.function is np.zeros:
            self.define(op.result, _type(op.result), f"zeros({self.read(first, 'Shape')})")
        elif op.function in RESHAPING:
            text = f"{op.function.__name__}({self.read(first)}, {self.read(last, 'Shape')})"
            self.define(op.result, _type(op.result), text)
        else:
            self.define(op.result, _type(op.result), self._expression(op))

    def _expression(self, op: Call) -> str:
        """A part that is used twice gets a statement, and so does one that C would widen."""
        inputs, ops, result = element_of(op)
        counts = collections.Counter(uses(ops))

        def text_of(operand: Operand) -> str:
            if isinstance(operand, Const):
                return _literal(operand.value) or self.read(operand)
            return self.read(inputs.get(operand, operand), _type(operand))

        for step in calls(ops):
            formula, value = str(_formula(step)), step.result
            text = formula.format(*map(text_of, step.args), T=_type(value))
            if value is result:
                return text
            is_widened = dtype_of(value).kind in "iu" and dtype_of(value).itemsize < 4
            if formula.startswith(_FREE):
                self.made[value] = text
            elif counts[value] > 1 or is_widened:
                self.define(value, _type(value), text)
            else:
                self.made[value] = text if _CALL.fullmatch(formula) else f"({text})"
        return text_of(result)


def _type(operand: Operand) -> str:
    return C_TYPES[dtype_of(operand)]
