"""Scalar operations in the forms that Numba compiles, with the casts that keep NumPy's types.

Numba widens `float32 * 2.0` and small integers, so each operand is cast to the result's type.
"""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy as np

from adcompiler.backends.spelling import Imported
from adcompiler.ir.builder import Builder
from adcompiler.ir.nodes import Const, Operand, Origin, Untyped, Value
from adcompiler.ir.types import BOOL, FLOAT, INT, Flavour, Scalar, is_complex, is_inexact
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.support import chain, same_value
from adcompiler.runtime.trees import stop_gradient
from adcompiler.transform.scalarise.scalars import within, wrapped

Dtype = np.dtype[Any]


def machine(name: str) -> Const:
    """One of the intrinsics, named without importing Numba."""
    return Const(Imported("adcompiler.backends.native.machine", name))


def _named(module: Any, names: str) -> set[Any]:
    return {getattr(module, name) for name in names.split()}


_ALIASES = {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul,
    np.divide: operator.truediv, np.negative: operator.neg, np.power: operator.pow,
    np.absolute: abs, np.fabs: abs, math.fabs: abs, operator.abs: abs, math.pow: operator.pow,
    np.floor_divide: operator.floordiv, np.remainder: operator.mod, np.float_power: operator.pow,
    np.equal: operator.eq, np.not_equal: operator.ne, np.less: operator.lt,
    np.less_equal: operator.le, np.greater: operator.gt, np.greater_equal: operator.ge,
    np.logical_and: operator.and_, np.logical_or: operator.or_, np.logical_xor: operator.xor,
    np.bitwise_and: operator.and_, np.bitwise_or: operator.or_, np.logical_not: operator.not_,
    math.fmod: np.fmod, math.exp2: np.exp2, math.cbrt: np.cbrt, math.isnan: np.isnan,
    math.isinf: np.isinf, math.isfinite: np.isfinite,
}  # fmt: skip
_CONVERSIONS = {
    float,
    int,
    bool,
    operator.pos,
    np.positive,
    operator.index,
    same_value,
    stop_gradient,
}
_ROUNDINGS = {math.floor: np.floor, math.ceil: np.ceil, math.trunc: np.trunc, round: np.rint}
_COMPARISONS = _named(operator, "eq ne lt le gt ge")
# These take operands of their result's type.
_UNIFORM = (
    _named(operator, "add sub mul truediv floordiv mod neg and_ or_ xor not_ invert")
    | _named(
        np,
        "sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh exp exp2"
        " expm1 log log2 log10 log1p sqrt cbrt hypot logaddexp logaddexp2 maximum minimum fmax fmin"
        " sign floor ceil trunc rint fmod copysign degrees radians rad2deg deg2rad conjugate",
    )
    | _named(
        math,
        "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp expm1 log log2 log10"
        " log1p sqrt hypot erf erfc gamma lgamma copysign degrees radians",
    )
    | _named(cmath, "sin cos tan sinh cosh tanh exp log sqrt")
)
_AS_THEY_ARE = {abs, np.isnan, np.isinf, np.isfinite}
# These have forms that vectorise, for the loops of array operations.
_IN_BULK = _named(np, "exp expm1 tanh log log1p logaddexp sin cos maximum minimum")
_ARITY = {math.log: 1, cmath.log: 1, math.hypot: 2, round: 1}


def checked(dtype: Dtype) -> Dtype:
    if dtype.char not in "?bBhHiIlqfdFD":
        raise Untyped(f"{dtype} has no machine code")
    return dtype


def has_machine_code(function: Any) -> bool:
    """Whether an elementwise function is compiled."""
    function = _ALIASES.get(function, function)
    tables = (_CONVERSIONS, _ROUNDINGS, _COMPARISONS, _UNIFORM, _AS_THEY_ARE)
    others = (np.where, np.square, operator.pow, chain, np.float32, np.float64)
    return any(function in table for table in (*tables, others))


class Operations(Builder):
    def __init__(self, at: Origin) -> None:
        super().__init__(at)
        self.tape = Value()
        self.in_bulk = False  # whether the operations go into a loop over the elements of arrays

    def cast(self, value: Operand, dtype: Dtype) -> Operand:
        if value.type is None:
            raise Untyped("a rule has a value that is neither a number nor an array")
        checked(value.type.dtype)
        if is_complex(value.type) and dtype.kind in "fiu":
            value = self.call(getattr, value, "real", kind=Scalar(np.finfo(value.type.dtype).dtype))
        if isinstance(value, Const):
            if type(value.value) is int and dtype.kind in "iu" and abs(value.value) >= 2**63:
                raise Untyped("an integer does not fit in 64 bits")
            with np.errstate(all="ignore"):
                number = np.array(value.value).astype(checked(dtype))[()]
            return Const(number.item() if dtype.char in "?lqdD" else number)
        assert value.type is not None
        if value.type.dtype == dtype:
            return value
        if dtype.kind == "b":
            return self.call(operator.ne, value, 0, kind=BOOL)
        return self.call(checked(dtype).type, value, kind=Scalar(dtype))

    def scalar(self, function: Any, args: tuple[Operand, ...], dtype: Dtype) -> Operand:
        """The value of an operation on scalars, whose result has the type `dtype`."""
        function, kind = _ALIASES.get(function, function), Scalar(checked(dtype))
        if any(arg.type is None for arg in args) or len(args) != _ARITY.get(function, len(args)):
            raise Untyped(f"this form of {dotted_name(function)} has no machine code")
        if function in _CONVERSIONS or function is dtype.type or function is np.real:
            return self.cast(args[0], dtype)
        if function in _ROUNDINGS:
            exact = not is_inexact(args[0].type)
            whole = args[0] if exact else self.scalar(_ROUNDINGS[function], args, FLOAT.dtype)
            return self.cast(whole, dtype)
        if function in _COMPARISONS:
            common = _common_dtype(args)
            return self.call(function, *(self.cast(arg, common) for arg in args), kind=BOOL)
        if function is within or function is wrapped:
            return self.call(machine(function.__name__), *args, kind=kind)
        if function is np.where:
            sides = (self.cast(arg, dtype) for arg in args[1:])
            return self.call(machine("select"), self.cast(args[0], BOOL.dtype), *sides, kind=kind)
        if function is np.imag:
            return self.call(getattr, args[0], "imag", kind=kind)
        if function in _AS_THEY_ARE:
            return self.cast(self.call(function, *args, kind=_result_of(function, args[0])), dtype)
        given = [self.cast(arg, dtype) for arg in args]
        in_bulk = self.in_bulk and dtype.kind == "f"
        if in_bulk and function in _IN_BULK:
            name = function.__name__
            return self.call(machine("in_bulk"), self.tape, name, *(given * 2)[:2], kind=kind)
        if function is np.square:
            function, given = operator.mul, given * 2
        elif function is operator.invert and dtype.kind == "b":
            function = operator.not_
        elif function in (np.maximum, np.minimum) and dtype.kind in "iu":
            wins = self.call(
                operator.gt if function is np.maximum else operator.lt, *given, kind=BOOL
            )
            return self.call(machine("select"), wins, *given, kind=kind)
        elif function is operator.pow:
            exponent = args[1].value if isinstance(args[1], Const) else None
            if isinstance(exponent, int | float) and abs(exponent) <= 16 and exponent % 1 == 0:
                return self._power(given[0], int(exponent), dtype)
            if in_bulk and exponent in (-2.5, -1.5, -0.5, 0.5, 1.5, 2.5):
                root = self.scalar(np.sqrt, (given[0],), dtype)
                return self._power(root, int(2 * exponent), dtype)
        elif function is chain:
            function = machine("chain")
        elif function not in _UNIFORM:
            raise Untyped(f"{dotted_name(function)} has no machine code")
        if dtype.char in "lqdD":
            return self.call(function, *given, kind=kind)
        return self.call(dtype.type, self.call(function, *given, kind=kind), kind=kind)

    def _power(self, base: Operand, exponent: int, dtype: Dtype) -> Operand:
        if exponent < 0:
            inverse = self._power(base, -exponent, dtype)
            return self.scalar(operator.truediv, (Const(1), inverse), dtype)
        if exponent < 2:
            return base if exponent else self.cast(Const(1), dtype)
        square = self.scalar(np.square, (self._power(base, exponent // 2, dtype),), dtype)
        return self.scalar(operator.mul, (square, base), dtype) if exponent % 2 else square


def _result_of(function: Any, arg: Operand) -> Scalar:
    assert arg.type is not None
    if function is not abs:
        return BOOL
    return Scalar(np.finfo(arg.type.dtype).dtype) if is_inexact(arg.type) else INT


def _common_dtype(args: tuple[Operand, ...]) -> Dtype:
    """The type in which NumPy compares: a Python float takes the other operand's precision."""
    kinds = [arg.type for arg in args if arg.type is not None]
    if not any(map(is_inexact, kinds)):
        return INT.dtype
    weak = [getattr(kind, "flavour", None) is Flavour.PYTHON for kind in kinds]
    pairs = zip(kinds, weak, strict=True)
    return np.result_type(*(k.dtype.type(0).item() if w else k.dtype for k, w in pairs))
