"""Writes an operation on numbers as instructions, by its record, with NumPy's casts."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from adcompiler.ir.builder import as_operand
from adcompiler.ir.nodes import Const, Declined, If, Operand, Origin, Value
from adcompiler.ir.types import COMPLEX, FLOAT, INT, Flavour, Scalar, is_complex
from adcompiler.loops.complex import direction, on_complex, product_of_arrays
from adcompiler.loops.instructions import (
    ARITHMETIC,
    TESTS,
    TRUTH,
    Arithmetic,
    Callback,
    Check,
    Elementary,
    Foreign,
    Freedom,
    Instructions,
    Symbol,
    dtype_of,
)
from adcompiler.ops.inference import common_dtype
from adcompiler.ops.record import Operands, Pointwise, operation_of
from adcompiler.runtime.naming import dotted_name, import_path

Dtype = np.dtype[Any]
Kinds = Sequence[Scalar]
LARGEST_ANGLE = 1e14  # of our own sine and cosine
_DOUBLE = np.dtype(np.float64)
_ON_TRUTHS = {"add": "or", "mul": "and"}
# The kinds of dtype that an operation leaves as they are.
_IDENTITIES = {"abs": "bu", "conj": "biuf", "real": "biuf", "cast": "biufc"}
_IDENTITIES |= dict.fromkeys(("floor", "ceil", "trunc", "rint"), "biu")
_TYPES = {np.dtype(code).name for code in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", *"fdFD")}
_BINARY_IN_C = ("atan2", "fmod", "hypot", "pow")


@functools.cache
def has_machine_type(dtype: Dtype) -> bool:
    return dtype.name in _TYPES


def checked(dtype: Dtype) -> Dtype:
    if not has_machine_type(dtype):
        raise Declined(f"{dtype} has no machine code")
    return dtype


def ufunc_symbol(ufunc: np.ufunc, dtypes: Sequence[Dtype]) -> Symbol:
    if (path := import_path(ufunc)) is None or ufunc.nout != 1:
        raise Declined(f"{dotted_name(ufunc)} has no machine code")
    return Symbol("ufunc", *path, tuple(checked(dtype).name for dtype in dtypes))


class Numbers(Instructions):
    """`vectorised` names the elementary functions for which the user's code takes our own.

    Its other calls are of the library's function, as in Python. A derivative takes the fastest.
    """

    def __init__(self, at: Origin, vectorised: Collection[str]) -> None:
        super().__init__(at)
        self.vectorised = vectorised
        self.is_primal, self.in_bulk, self.freedom = True, False, Freedom.EXACT
        self.is_angle_checked = False  # whether the forward pass has seen that ours serve for it

    def cast(self, value: Operand, dtype: Dtype) -> Operand:
        if not isinstance(value.type, Scalar):
            raise Declined("a rule has a value that is neither a number nor an array")
        own, kind = checked(value.type.dtype), Scalar(checked(dtype))
        if isinstance(value, Const):
            number = value.value if dtype.kind in "bc" else value.value.real
            if type(number) is int and abs(number) >= 2 ** (63 if dtype.kind in "iu" else 1024):
                raise Declined("an integer does not fit in 64 bits")
            with np.errstate(all="ignore"):
                return Const(np.array(number).astype(dtype)[()])
        if own == dtype:
            return value
        if dtype.kind == "c":
            parts = (self.cast(part, np.finfo(dtype).dtype) for part in self._parts(value))
            return self.value(Arithmetic("complex"), kind, *parts)
        if own.kind != "c":
            return self.value(Arithmetic("cast"), kind, value)
        real, imag = (self.cast(part, dtype) for part in self._parts(value))
        return self._do("or", real, imag) if dtype.kind == "b" else real

    def op(self, function: Any, kind: Scalar, *args: Any) -> Operand:
        operands = tuple(map(as_operand, args))
        return self.apply(function, kind, operands, [operand.type for operand in operands])

    def apply(self, function: Any, kind: Scalar, args: Sequence[Operand], kinds: Any) -> Operand:
        """The result, of type `kind`, of an operation on numbers that stand for ones of `kinds`."""
        record = operation_of(function).pointwise
        if record is None or not all(isinstance(own, Scalar) for own in kinds):
            raise Declined(f"this form of {dotted_name(function)} has no machine code")
        checked(kind.dtype)
        found = record.expansion and record.expansion(self, kind, *args)
        if function is np.multiply and is_complex(kind) and self.is_primal:
            found = self.complex_product(*(self.cast(arg, kind.dtype) for arg in args))
        found = found or (record.instruction and self._instruction(record, kind, args, kinds))
        return self.cast(found or self._library(function, record, kind, args, kinds), kind.dtype)

    def _instruction(
        self, record: Pointwise, kind: Scalar, args: Sequence[Operand], kinds: Kinds
    ) -> Operand | None:
        name, dtype = str(record.instruction), kind.dtype
        if record.operands is Operands.COMMON:
            dtype = common_dtype(kinds)
        elif record.operands is Operands.OWN:
            dtype = np.result_type(*map(dtype_of, args), *[_DOUBLE] * (name == "complex"))
        if len(args) != ARITHMETIC.get(name, (1,))[0]:
            return None
        dtypes = [TRUTH.dtype if record.operands is Operands.CHOICE else dtype, dtype, dtype]
        operands = list(map(self.cast, args, dtypes))
        name = _ON_TRUTHS.get(name, name) if dtype.kind == "b" else name
        if dtype.kind in _IDENTITIES.get(name, ""):
            return operands[0]
        if name in ("real", "imag"):
            return self._parts(operands[0])[name == "imag"]
        if name in ARITHMETIC and dtype.kind in ARITHMETIC[name][1]:
            return self._do(name, *operands)
        return self.on_complex(name, kind, operands) if dtype.kind == "c" else None

    def on_complex(self, name: str, kind: Scalar, operands: Sequence[Operand]) -> Operand | None:
        parts = *self._parts(operands[0]), *self._parts(operands[-1])
        return on_complex(self._do, name, kind.flavour is Flavour.PYTHON, *parts)

    def complex_product(self, a: Operand, b: Operand) -> Operand | None:
        """The result of `np.multiply`, where that differs from the operator's on numbers."""
        return product_of_arrays(self._do, *self._parts(a), *self._parts(b))

    def _do(self, name: str, *args: Operand) -> Value:
        dtype = TRUTH.dtype if name in TESTS else dtype_of(args[-1])
        dtype = np.result_type(dtype, np.complex64) if name == "complex" else dtype
        return self.value(Arithmetic(name, self.freedom), Scalar(dtype), *args)

    def _parts(self, z: Operand) -> tuple[Operand, Operand]:
        z = self.cast(z, dtype := dtype_of(z))
        if dtype.kind != "c":
            return z, Const(dtype.type(0))
        if isinstance(z, Const):
            return Const(z.value.real), Const(z.value.imag)
        kind = Scalar(np.finfo(dtype).dtype)
        return self.value(Arithmetic("real"), kind, z), self.value(Arithmetic("imag"), kind, z)

    def _library(
        self, function: Any, record: Pointwise, kind: Scalar, args: Sequence[Operand], kinds: Kinds
    ) -> Operand:
        is_exp = record.vectorised == "exp" and "exp" in self.vectorised
        if is_complex(kind) and is_exp and self.is_primal:  # a pullback cannot be abandoned
            return self._complex_exp(self.cast(args[0], kind.dtype))
        if is_complex(kind) and function is np.sign and not self.is_primal:
            size = self.op(np.absolute, Scalar(np.finfo(kind.dtype).dtype), args[0])
            return direction(self._do, *self._parts(args[0]), size)
        is_real = kind.dtype.kind == "f" and not any(is_complex(arg.type) for arg in args)
        if is_real and (name := record.vectorised) and self._takes_ours(name):
            operands = [self.cast(arg, kind.dtype) for arg in args]
            if name in ("sin", "cos") and self.is_primal:
                self._require_angle(*operands)
            elif name in ("sin", "cos") and not self.is_angle_checked:
                return self._of_any_angle(name, *operands)
            return self.value(Elementary(name), Scalar(kind.dtype), *operands)
        is_ufunc = function is record.ufunc and (self.is_primal or self.in_bulk)
        if is_real and record.c and not is_ufunc and len(args) == 1 + (record.c in _BINARY_IN_C):
            symbol = Symbol("c", "", record.c, (_DOUBLE.name,) * (len(args) + 1))
            args = [self.cast(arg, kind.dtype) for arg in args]
        elif record.ufunc and len(args) == record.ufunc.nin:
            is_uniform = function is not record.ufunc and kind.dtype.kind != "b"
            uniform = [kind.dtype] * record.ufunc.nargs
            dtypes = uniform if is_uniform else _loop_dtypes(record.ufunc, kinds)
            symbol = ufunc_symbol(record.ufunc, dtypes)
        else:
            return self._callback(function, args, [*kinds, kind])
        *given, result = map(np.dtype, symbol.types)
        return self.value(Foreign(symbol), Scalar(result), *map(self.cast, args, given))

    def _is_huge(self, angle: Operand) -> Value:
        return self._do("gt", self._do("abs", angle), Const(dtype_of(angle).type(LARGEST_ANGLE)))

    def _require_angle(self, angle: Operand) -> None:
        self.emit(Check(deferred=True), self._do("not", self._is_huge(angle)))

    def _of_any_angle(self, name: str, angle: Operand) -> Value:
        """A pullback cannot be abandoned, so it leaves a huge angle to C."""
        with self.inside() as theirs:
            symbol = Symbol("c", "", name, (_DOUBLE.name,) * 2)
            found = self.value(Foreign(symbol), Scalar(_DOUBLE), self.cast(angle, _DOUBLE))
            theirs.yields = [self.cast(found, dtype_of(angle))]
        with self.inside() as ours:
            ours.yields = [self.value(Elementary(name), angle.type, angle)]
        self.add(If([result := Value(angle.type)], self._is_huge(angle), theirs, ours, self.at))
        return result

    def _complex_exp(self, z: Operand) -> Operand:
        """NumPy is left the sizes that overflow, and what is not a number."""
        (power, angle), kind = self._parts(z), Scalar(np.finfo(dtype_of(z)).dtype)
        size = self.value(Elementary("exp"), kind, power)
        self._require_angle(angle)
        is_finite = self._do("lt", size, Const(kind.dtype.type(np.inf)))
        self.emit(Check(deferred=True), self._do("and", is_finite, self._do("eq", angle, angle)))
        turns = (self.value(Elementary(name), kind, angle) for name in ("cos", "sin"))
        return self._do("complex", *(self._do("mul", size, turn) for turn in turns))

    def _takes_ours(self, name: str) -> bool:
        if self.is_primal:
            return name in self.vectorised
        if name in ("sin", "cos"):
            return self.is_angle_checked or not self.in_bulk
        return self.in_bulk

    def _callback(self, function: Any, args: Sequence[Operand], kinds: Kinds) -> Operand:
        """A pullback cannot be abandoned, so only what has run before may be called from one."""
        if not self.is_primal or (path := import_path(function)) is None:
            raise Declined(f"{dotted_name(function)} has no machine code")
        symbol = Symbol("python", *path, tuple(str(k.alternatives[0]) for k in kinds))
        operands = (self.cast(arg, widest(dtype_of(arg))) for arg in args)
        return self.value(Callback(symbol), Scalar(widest(kinds[-1].dtype)), *operands)


def widest(dtype: Dtype) -> Dtype:
    """The type in which a number passes between a kernel and Python."""
    return np.dtype({"f": np.float64, "c": np.complex128}.get(dtype.kind, np.int64))


def _loop_dtypes(ufunc: np.ufunc, kinds: Kinds) -> Sequence[Dtype]:
    weak: dict[Scalar, type] = {INT: int, FLOAT: float, COMPLEX: complex}
    given: list[Any] = [weak.get(kind, kind.dtype) for kind in kinds]
    try:
        return ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    except TypeError:
        raise Declined(f"{dotted_name(ufunc)} has no loop for these types") from None
