"""Takes an elementwise operation on CuPy's arrays, and returns the loop IR for one element.

Arithmetic is lowered by its record, as for the processor. A function is the one that CuPy's own
ufunc calls, so that a value is the same inside a kernel and outside.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adcompiler.ir.nodes import Call, Const, Declined, Op, Operand, Value, uses
from adcompiler.ir.types import BOOL, FLOAT, INT, Flavour, Scalar, is_on_device
from adcompiler.loops.instructions import Pure, dtype_of
from adcompiler.loops.numbers import Dtype, Kinds, Numbers
from adcompiler.ops.record import Operands, Pointwise, Result, operation_of
from adcompiler.runtime.device import to_device
from adcompiler.runtime.device_launches import C_TYPES
from adcompiler.runtime.mirrors import original_of, shares_rule
from adcompiler.runtime.support import chain

# CuPy's `**` has these short cuts for an exponent that is one of Python's numbers.
_POWERS: dict[Any, dict[Any, np.ufunc]] = {
    INT: {2: np.square},
    FLOAT: {2: np.square, 0.5: np.sqrt, -1: np.reciprocal},
}
_OPERATORS = ("add", "sub", "mul", "div", "neg", "conj", "eq", "ne")
_ON_COMPLEX: dict[Any, str] = {np.exp: "exp({0})", np.absolute: "abs({0})"}


@dataclass(frozen=True)
class Formula(Pure):
    """A function of CUDA's library, as the C that an operation's record gives."""

    text: str


class Element(NamedTuple):
    """`inputs` has what each parameter is an element of, or the number from the host that it is."""

    inputs: dict[Operand, Operand]
    ops: list[Op]
    result: Operand


def element_of(op: Call) -> Element:
    """Raises Declined for an operation that is left to CuPy."""
    function = original_of(op.function) if shares_rule(op.function) else op.function
    operation, kinds = operation_of(function), [arg.type for arg in op.args]
    is_upload = function is to_device and not is_on_device(kinds[0])
    if not (operation.pointwise and (operation.result is Result.NEW or is_upload)):
        raise Declined("it is not elementwise")
    numbers = kinds[operation.pointwise.operands is Operands.CHOICE :]
    if not numbers or len(kinds) != getattr(function, "nin", len(kinds)) or not _is_fixed(numbers):
        raise Declined("its dtype is not known")
    s = _Device(op)
    args = list(map(s.element, op.args))
    result = s.apply(function, Scalar(dtype_of(op.result)), args, [arg.type for arg in args])
    if not s.inputs.keys() & args <= {result, *uses(s.region.ops)}:
        raise Declined("the result has the shape of an operand that it does not read")
    return Element(s.inputs, s.region.ops, result)


class _Device(Numbers):
    def __init__(self, op: Call) -> None:
        super().__init__(op.at, ())
        self.inputs: dict[Operand, Operand] = {}
        self.on_host = {arg for arg in op.args if not is_on_device(arg.type)}

    def element(self, operand: Operand) -> Operand:
        if operand in self.on_host:
            return operand
        self.inputs[value := Value(Scalar(dtype_of(operand)))] = operand
        return value

    def cast(self, value: Operand, dtype: Dtype) -> Operand:
        """A number from the host is converted there, which raises as CuPy does."""
        if dtype not in C_TYPES or (dtype_of(value).kind == "c" and dtype.kind != "c"):
            raise Declined(f"a kernel has no conversion to {dtype}")
        if value not in self.on_host or (isinstance(value, Const) and _fits(value, dtype)):
            return super().cast(value, dtype)
        if isinstance(value, Const):
            raise Declined(f"a constant does not fit in {dtype}")
        self.inputs[given := Value(Scalar(dtype))] = value
        return given

    def apply(self, function: Any, kind: Scalar, args: Sequence[Operand], kinds: Any) -> Operand:
        record = operation_of(function).pointwise
        if function is operator.pow:
            return self._power(kind, *args)
        if record and (record.cuda or record.c):
            return self._library(function, record, kind, args, kinds)
        return super().apply(function, kind, args, kinds)

    def on_complex(self, name: str, kind: Scalar, operands: Sequence[Operand]) -> Operand | None:
        """CuPy's complex numbers have operators, whose quotient is not NumPy's."""
        return self._do(name, *operands) if name in _OPERATORS else None

    def complex_product(self, a: Operand, b: Operand) -> Operand:
        return self._do("mul", a, b)

    def _power(self, kind: Scalar, x: Operand, exponent: Operand) -> Operand:
        if getattr(exponent.type, "flavour", None) is Flavour.EITHER or kind.dtype.kind == "b":
            raise Declined("which short cut CuPy takes is not known")
        special = _POWERS.get(exponent.type, {})
        if isinstance(exponent, Const) and exponent.value in special:
            return self.op(special[exponent.value], kind, x)
        result, n = self.op(np.power, kind, x, exponent), self.cast(exponent, kind.dtype)
        for value, ufunc in () if isinstance(exponent, Const) else special.items():
            is_special = self.op(operator.eq, BOOL, n, value)
            result = self.op(np.where, kind, is_special, self.op(ufunc, kind, x), result)
        return result

    def _library(
        self, function: Any, record: Pointwise, kind: Scalar, args: Sequence[Operand], kinds: Kinds
    ) -> Operand:
        is_own = kind.dtype.kind == "b" or record.operands is Operands.OWN
        dtype = dtype_of(args[0]) if is_own else kind.dtype
        text = record.cuda or (record.c and f"{record.c}({', '.join(['{}'] * len(args))})")
        if dtype.kind == "c" and function is not chain:
            text = _ON_COMPLEX.get(record.ufunc)
        if not text or dtype.kind not in "fc":
            raise Declined("CUDA has no such function")
        formula = Formula(text.replace("{T}", C_TYPES[dtype]))
        return self.value(formula, Scalar(kind.dtype), *(self.cast(arg, dtype) for arg in args))


def _is_fixed(kinds: list[Any]) -> bool:
    """Whether the dtype in which these meet is the same whoever's number each of them is."""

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
        return False
    return found == meeting(Flavour.PYTHON, Flavour.EITHER)


def _fits(constant: Const, dtype: np.dtype[Any]) -> bool:
    """CuPy refuses a constant that its dtype cannot hold, or warns."""
    try:
        with np.errstate(over="raise", under="ignore"):
            return dtype.type(constant.value) is not None
    except ArithmeticError:
        return False
