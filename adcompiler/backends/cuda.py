"""Takes a chain of elementwise operations, and returns its CUDA C, in the form that `Kernel` takes.

Each formula is that of CuPy's own ufunc. Names are made up here, and numbers are printed from their
values, so no text of the user's is in the result.
"""

from __future__ import annotations

import operator
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Call, Const, Effect, Operand, Origin, Pack, Value
from adcompiler.ir.types import FLOAT, INT, Flavour, Scalar, is_on_device
from adcompiler.runtime.device import to_device
from adcompiler.runtime.device_launches import C_TYPES
from adcompiler.runtime.mirrors import original_of, shares_rule
from adcompiler.runtime.support import add_into, chain
from adcompiler.transform.device_fusion import RESHAPING, Chain

_BOOL = np.dtype(bool)
_SAME_NAME = "expm1 log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh floor ceil trunc rint"

# For each ufunc, its formula for each kind of dtype in which it may compute.
FORMULAS: dict[str, dict[str, str]] = {
    "add": {"iufc": "{0} + {1}", "b": "{0} || {1}"},
    "subtract": {"iufc": "{0} - {1}"},
    "multiply": {"iufc": "{0} * {1}", "b": "{0} && {1}"},
    "divide": {"fc": "{0} / {1}"},
    "negative": {"iufc": "-{0}"},
    "positive": {"iufc": "{0}"},
    "conjugate": {"iuf": "{0}", "c": "conj({0})"},
    "square": {"iufc": "{0} * {0}"},
    "reciprocal": {"f": "1 / {0}"},
    "power": {"f": "pow({0}, {1})"},
    "absolute": {"f": "fabs({0})", "c": "abs({0})", "i": "{0} > 0 ? {0} : -{0}", "bu": "{0}"},
    "sign": {"f": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} - {0}", "iu": "{0} > 0 ? 1 : {0} < 0 ? -1 : 0"},
    "maximum": {
        "f": "isnan({0}) || isnan({1}) ? {0} + {1} : max({0}, {1})",
        "biu": "{0} > {1} ? {0} : {1}",
    },
    "minimum": {
        "f": "isnan({0}) || isnan({1}) ? {0} + {1} : min({0}, {1})",
        "biu": "{0} < {1} ? {0} : {1}",
    },
    "logaddexp": {
        "f": "{0} == {1} ? {0} + log(2.0) : fmax({0}, {1}) + log1p(exp(-fabs({0} - {1})))"
    },
    "exp": {"fc": "exp({0})"},
    "log": {"f": "log({0})"},
    "exp2": {"f": "pow(({T})2, {0})"},
    "arctan2": {"f": "atan2({0}, {1})"},
    **{name: {"f": name + "({0})"} for name in (*_SAME_NAME.split(), "fabs", "erf", "erfc")},
    **{name: {"f": name + "({0}, {1})"} for name in ("hypot", "copysign", "fmax", "fmin")},
    **{
        f"arc{name}": {"f": f"a{name}({{0}})"}
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "expit": {"f": "1 / (1 + exp(-{0}))"},
    "ndtr": {"f": "normcdf({0})"},
    "bitwise_and": {"biu": "{0} & {1}"},
    "bitwise_or": {"biu": "{0} | {1}"},
    "bitwise_xor": {"biu": "{0} ^ {1}"},
    "invert": {"iu": "~{0}", "b": "!{0}"},
    "logical_and": {"b": "{0} && {1}"},
    "logical_or": {"b": "{0} || {1}"},
    "logical_xor": {"b": "{0} != {1}"},
    "logical_not": {"b": "!{0}"},
    "where": {"biufc": "{0} ? {1} : {2}"},
    "chain": {"fc": "chain({0}, {1})"},
    "to_device": {"biufc": "{0}"},
}
# These compute in the type of their operands, and not in that of their result.
TESTS: dict[str, dict[str, str]] = {
    "equal": {"biufc": "{0} == {1}"},
    "not_equal": {"biufc": "{0} != {1}"},
    "less": {"biuf": "{0} < {1}"},
    "less_equal": {"biuf": "{0} <= {1}"},
    "greater": {"biuf": "{0} > {1}"},
    "greater_equal": {"biuf": "{0} >= {1}"},
    **{name: {"f": name + "({0})"} for name in ("isnan", "isinf", "isfinite", "signbit")},
}
_NAMES: dict[Any, str] = {
    operator.add: "add", operator.sub: "subtract", operator.mul: "multiply",
    operator.truediv: "divide", operator.pow: "power", operator.neg: "negative",
    operator.pos: "positive", operator.abs: "absolute", abs: "absolute",
    operator.and_: "bitwise_and", operator.or_: "bitwise_or", operator.xor: "bitwise_xor",
    operator.invert: "invert", operator.eq: "equal", operator.ne: "not_equal",
    operator.lt: "less", operator.le: "less_equal", operator.gt: "greater",
    operator.ge: "greater_equal", np.where: "where", chain: "chain", to_device: "to_device",
}  # fmt: skip
# CuPy's `**` has these short cuts for an exponent that is one of Python's numbers.
_POWERS: dict[Any, dict[Any, str]] = {
    INT: {2: "{0} * {0}"},
    FLOAT: {2: "{0} * {0}", 0.5: "sqrt({0})", -1: "1 / {0}"},
}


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
    return all(map(_is_operand, op.args)) and _formula(op) is not None


def _is_operand(item: Operand) -> bool:
    kind = item.type
    if kind is None or kind.dtype not in C_TYPES:
        return False
    return isinstance(kind, Scalar) or (is_on_device(kind) and isinstance(item, Value))


def _is_shape(item: Operand) -> bool:
    if isinstance(item, Pack):
        return item.kind is tuple and not any(is_on_device(part.type) for part in item.items)
    return item.type is None


def _name(function: Any) -> str | None:
    function = original_of(function) if shares_rule(function) else function
    if not isinstance(function, np.ufunc):
        return _NAMES.get(function)
    homes = (np, sys.modules.get("scipy.special"))
    name = function.__name__
    return name if any(getattr(home, name, None) is function for home in homes) else None


def _formula(op: Call) -> tuple[str, list[np.dtype[Any]]] | None:
    """The C expression for an operation, and the dtype that it takes each operand in."""
    name, kinds = _name(op.function), [arg.type for arg in op.args if arg.type]
    assert op.result.type is not None
    if name is None or (name == "to_device" and is_on_device(kinds[0])):
        return None
    numbers = kinds[name == "where" :]
    promoted = _promoted(numbers) if numbers else None
    if promoted is None:
        return None
    dtype = promoted if name in TESTS or name == "absolute" else op.result.type.dtype
    if name in TESTS and dtype.kind in "iu":
        dtype = np.dtype(np.int64)  # an integer may be compared with one beyond its range
    forms = TESTS.get(name) or FORMULAS.get(name, {})
    text = next((form for served, form in forms.items() if dtype.kind in served), None)
    if op.function is operator.pow:
        text = _power(text, op.args[1], dtype)
    arity = 3 if name == "where" else getattr(op.function, "nin", len(kinds))
    if text is None or dtype not in C_TYPES or len(kinds) != arity:
        return None
    dtypes = [_BOOL] * (name == "where") + [dtype] * len(numbers)
    for arg, kind, wanted in zip(op.args, kinds, dtypes, strict=True):
        if (kind.dtype.kind == "c" and wanted.kind != "c") or not _fits(arg, wanted):
            return None
    return text.replace("{T}", C_TYPES[dtype]), dtypes


def _promoted(kinds: list[Any]) -> np.dtype[Any] | None:
    """The dtype in which these meet, unless it depends on whose number one of them is."""

    def meeting(*weak: Flavour) -> np.dtype[Any]:
        return np.result_type(
            *(
                k.dtype.type(0).item() if getattr(k, "flavour", 0) in weak else k.dtype
                for k in kinds
            )
        )

    found = meeting(Flavour.PYTHON)
    certain = [k.dtype for k in kinds if getattr(k, "flavour", None) is not Flavour.EITHER]
    if len(certain) < len(kinds) and not (certain and np.result_type(*certain) == found):
        return None
    return found if found == meeting(Flavour.PYTHON, Flavour.EITHER) else None


def _power(general: str | None, exponent: Operand, dtype: np.dtype[Any]) -> str | None:
    if getattr(exponent.type, "flavour", None) is Flavour.EITHER:
        return None
    special = _POWERS.get(exponent.type, {})
    if isinstance(exponent, Const):
        is_covered = exponent.value in special and (general or exponent.value == 2)
        return special[exponent.value] if is_covered and dtype != _BOOL else general
    cases = "".join(f"{{1}} == {value} ? {form} : " for value, form in special.items())
    return general and cases + general


def _fits(operand: Operand, dtype: np.dtype[Any]) -> bool:
    """CuPy refuses a constant that its dtype cannot hold, or warns."""
    try:
        with np.errstate(over="raise", under="ignore"):
            return not isinstance(operand, Const) or dtype.type(operand.value) is not None
    except ArithmeticError:
        return False


def _literal(value: Any, dtype: np.dtype[Any]) -> str | None:
    """None for a number that has no plain spelling in C, and so becomes an argument."""
    with np.errstate(under="ignore"):
        number = dtype.type(value)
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
    statements = tuple(map(writer.statement, steps.steps))
    results = ", ".join(writer.made[value][0] for value in steps.outputs)
    text = KernelText(", ".join(writer.parameters), statements, results, steps.origins)
    at, unpack = steps.steps[-1].at, len(steps.outputs) > 1
    return Call(steps.outputs, Const(text), (*writer.args,), {}, at, Effect.WRITES, unpack)


class _Writer:
    def __init__(self) -> None:
        self.parameters: list[str] = []
        self.args: list[Operand] = []
        self.given: dict[tuple[Operand, str], str] = {}
        self.made: dict[Operand, tuple[str, Any]] = {}  # each step's name and dtype

    def parameter(self, operand: Operand, kind: str) -> str:
        if (operand, kind) not in self.given:
            name = {"Shape": "s", "Target": "y"}.get(kind, "x") + str(len(self.args))
            self.given[operand, kind] = name
            self.parameters.append(f"{kind} {name}")
            self.args.append(operand)
        return self.given[operand, kind]

    def array(self, operand: Operand) -> tuple[str, Any]:
        assert operand.type is not None
        dtype = operand.type.dtype
        return self.made.get(operand) or (self.parameter(operand, C_TYPES[dtype]), dtype)

    def shape(self, operand: Operand) -> str:
        return self.made[operand][0] if operand in self.made else self.parameter(operand, "Shape")

    def converted(self, operand: Operand, dtype: np.dtype[Any]) -> str:
        if not is_on_device(operand.type):
            literal = isinstance(operand, Const) and _literal(operand.value, dtype)
            return literal or self.parameter(operand, C_TYPES[dtype])
        name, own = self.array(operand)
        return name if own == dtype else f"({C_TYPES[dtype]}){name}"

    def statement(self, op: Call) -> str:
        if op.function is add_into:
            return f"{self.parameter(op.args[0], 'Target')} += {self.array(op.args[2])[0]};"
        dtype = None if op.result.type is None else op.result.type.dtype
        if op.function is getattr:
            text, dtype = f"shape_of({self.array(op.args[0])[0]})", None
        elif op.function is np.zeros:
            text = f"zeros({self.shape(op.args[0])})"
        elif op.function in RESHAPING:
            source, dtype = self.array(op.args[0])
            text = f"{op.function.__name__}({source}, {self.shape(op.args[1])})"
        else:
            found = _formula(op)
            assert found is not None
            text = found[0].format(*map(self.converted, op.args, found[1]))
        self.made[op.result] = (name := f"t{len(self.made)}"), dtype
        return f"{'Shape' if dtype is None else C_TYPES[dtype]} {name} = {text};"
