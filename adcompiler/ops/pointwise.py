"""Operations on each element alone: Python's operators, `math`, and the common ufuncs."""

from __future__ import annotations

import cmath
import math
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Operand
from adcompiler.ir.types import BOOL, FLOAT, INT, Scalar, is_complex, is_inexact
from adcompiler.ops.record import (
    Cost,
    Operands,
    Operation,
    Pointwise,
    Result,
    declare,
    in_cuda,
    named,
)
from adcompiler.ops.scalars import (
    SAFE_BITS,
    Arithmetic,
    Scalars,
    constant,
    is_python,
    within,
    wrapped,
)
from adcompiler.runtime.device import to_device
from adcompiler.runtime.support import chain, same_value

_LARGEST_EXPANDED, _LARGEST_ROUNDED = 16, 4  # exponents; each product may add a rounding


def fused(a: float, b: float, c: float) -> float:
    """`a * b + c`, rounded once."""
    raise NotImplementedError("compiled as an instruction")


def over(d: float, divisor: float) -> float:
    """A cotangent times a reciprocal, which passes and cotangents can share.

    Where the reciprocal overflows this is NaN, and so the careful pullback runs and divides.
    """
    raise NotImplementedError("compiled as instructions")


def _declare(functions: list[Any], pointwise: Pointwise) -> None:
    declare(functions, Operation(Result.NEW, pointwise=pointwise))


def _ufunc(ufunc: np.ufunc, *operators: Any, **facts: Any) -> None:
    _declare([ufunc, *operators], Pointwise(ufunc, **facts))


# Where Python raises, or computes in more digits than a kernel has


def _nonzero_divisor(s: Scalars, kind: Scalar, a: Operand, b: Operand) -> None:
    if (is_python(a) and is_python(b)) or not is_inexact(kind):
        s.require(s.compare(operator.ne, b, 0))


def _exact_integers(s: Scalars, kind: Scalar, a: Operand, b: Operand) -> None:
    """Python divides its integers, and compares one with a float, without converting them."""
    is_mixed = is_inexact(a.type) != is_inexact(b.type)
    if is_python(a) and is_python(b) and is_mixed != is_inexact(kind):
        for side in (a, b):
            s.require_exact_float(side)


def _dividing(s: Scalars, kind: Scalar, a: Operand, b: Operand) -> None:
    _nonzero_divisor(s, kind, a, b)
    if not is_inexact(a.type):
        _exact_integers(s, kind, a, b)


def _not_negative(s: Scalars, kind: Scalar, a: Operand, b: Operand) -> None:
    if not is_inexact(kind):
        s.require(s.compare(operator.ge, b, 0))


def _shifting_left(s: Scalars, kind: Scalar, a: Operand, b: Operand) -> None:
    _not_negative(s, kind, a, b)
    if is_python(a) and is_python(b):
        room = s.op(operator.rshift, INT, 1 << SAFE_BITS, b)
        s.require(s.op(operator.lt, BOOL, s.op(abs, INT, a), room))


# Expansions


def _square(s: Arithmetic, kind: Scalar, x: Operand) -> Operand:
    return s.op(np.multiply, kind, x, x)


def _reciprocal(s: Arithmetic, kind: Scalar, x: Operand) -> Operand | None:
    return s.op(operator.truediv, kind, 1, x) if kind.dtype.kind == "f" else None


def _over(s: Arithmetic, kind: Scalar, d: Operand, divisor: Operand) -> Operand:
    inverse = s.op(operator.truediv, kind, 1, divisor)
    return s.op(operator.mul, kind, d, s.op(fused, kind, inverse, 0, inverse))


def _sign(s: Arithmetic, kind: Scalar, x: Operand) -> Operand | None:
    if is_complex(kind):
        return None
    below = s.op(np.where, kind, s.op(operator.lt, BOOL, x, 0), -1, s.op(abs, kind, x))
    return s.op(np.where, kind, s.op(operator.gt, BOOL, x, 0), 1, below)


def _size(s: Arithmetic, kind: Scalar, z: Operand) -> Operand | None:
    if not is_complex(z.type):
        return None
    return s.op(math.hypot, kind, s.op(np.real, kind, z), s.op(np.imag, kind, z))


def _chain(s: Arithmetic, kind: Scalar, a: Operand, b: Operand) -> Operand:
    product = s.op(operator.mul, kind, a, b)
    zero = s.op(operator.or_, BOOL, *(s.op(operator.eq, BOOL, side, 0) for side in (a, b)))
    cancels = s.op(operator.and_, BOOL, s.op(np.isnan, BOOL, product), zero)
    return s.op(np.where, kind, cancels, 0, product)


def _size_is(comparison: Any) -> Any:
    def test(s: Arithmetic, kind: Scalar, x: Operand) -> Operand | None:
        if is_complex(x.type):
            return None
        own = x.type if is_inexact(x.type) else FLOAT
        return s.op(comparison, BOOL, s.op(abs, own, x), math.inf)  # type: ignore[arg-type]

    return test


def _to_whole(rounding: np.ufunc) -> Any:
    def whole(s: Arithmetic, kind: Scalar, x: Operand, *digits: Operand) -> Operand | None:
        if digits:
            return None
        return s.op(operator.pos, kind, s.op(rounding, FLOAT, x) if is_inexact(x.type) else x)

    return whole


def _scaled(factor: float) -> Any:
    return lambda s, kind, x: s.op(operator.mul, kind, x, factor)


def _power(s: Arithmetic, kind: Scalar, x: Operand, exponent: Operand) -> Operand | None:
    """Products and a root, for the constant exponents at which they keep four units."""
    n = constant(exponent)
    if n is None or np.iscomplexobj(n) or not abs(n) <= _LARGEST_EXPANDED:
        return None
    if n % 1 and (kind.dtype.kind != "f" or abs(n) not in (0.5, 1.5, 2.5)):
        return None
    if n < 0:
        return s.op(operator.truediv, kind, 1, _power(s, kind, x, Const(-n)))
    if n % 1:
        # A power of a negative zero or infinity is that of its opposite.
        x = s.op(np.where, kind, s.op(operator.eq, BOOL, x, -math.inf), math.inf, x)
        x = s.op(operator.add, kind, x, 0)
        root = s.op(np.sqrt, kind, x)
        return s.op(operator.mul, kind, _power(s, kind, x, Const(n - 0.5)), root) if n > 1 else root
    if n < 2:
        return s.op(operator.pos, kind, x if n else 1)
    if n > _LARGEST_ROUNDED and kind.dtype.kind == "f":
        high, low = _power_in_two_parts(s, kind, x, int(n))
        is_ordinary = s.op(np.isfinite, BOOL, s.op(operator.truediv, kind, low, high))
        return s.op(np.where, kind, is_ordinary, s.op(operator.add, kind, high, low), high)
    half = _power(s, kind, x, Const(n // 2))
    square = s.op(operator.mul, kind, half, half)
    return s.op(operator.mul, kind, square, x) if n % 2 else square


def _power_in_two_parts(s: Arithmetic, kind: Scalar, x: Operand, n: int) -> tuple[Operand, Operand]:
    """The rounded power, and what the roundings took from it."""
    if n == 1:
        return x, Const(0.0)
    high, low = _power_in_two_parts(s, kind, x, n - 1 if n % 2 else n // 2)
    factor = x if n % 2 else high
    product = s.op(operator.mul, kind, high, factor)
    lost = s.op(fused, kind, high, factor, s.op(operator.neg, kind, product))
    low = low if n % 2 else s.op(operator.add, kind, low, low)
    return product, s.op(fused, kind, low, factor, lost)


def _array_power(s: Arithmetic, kind: Scalar, x: Operand, exponent: Operand) -> Operand | None:
    short_cut = {0.5: np.sqrt, 2: np.square}.get(constant(exponent))
    return s.op(short_cut, kind, x) if short_cut else _power(s, kind, x, exponent)


# Arithmetic

_CHEAP: dict[str, Any] = {"cost": Cost.LESS}
_IN_BULK: dict[str, Any] = {"cost": Cost.LESS_IN_BULK}
_ufunc(np.add, operator.add, instruction="add", growth=lambda a, b: max(a, b) + 1, **_CHEAP)
_ufunc(np.subtract, operator.sub, instruction="sub", growth=lambda a, b: max(a, b) + 1, **_CHEAP)
_ufunc(np.multiply, operator.mul, instruction="mul", growth=operator.add, **_CHEAP)
_ufunc(np.negative, operator.neg, instruction="neg", **_CHEAP)
_ufunc(np.divide, operator.truediv, instruction="div", domain=_dividing, **_IN_BULK)
_ufunc(np.floor_divide, operator.floordiv, instruction="floordiv", domain=_nonzero_divisor)
_ufunc(np.remainder, operator.mod, instruction="mod", domain=_nonzero_divisor)
_ufunc(np.square, expansion=_square, **_CHEAP)
_ufunc(np.reciprocal, expansion=_reciprocal, **_IN_BULK)
_ufunc(np.sign, expansion=_sign, **_IN_BULK)
_CONJUGATE = Pointwise(np.conjugate, instruction="conj", **_CHEAP)
declare([np.conjugate], Operation(Result.NEW, linear=[0], pointwise=_CONJUGATE))
declare(named("conj conjugate", np.ndarray), Operation(linear=[0]))
_ufunc(np.fabs, instruction="abs", **_IN_BULK)
_ufunc(np.maximum, instruction="max", **_IN_BULK)
_ufunc(np.minimum, instruction="min", **_IN_BULK)
_ufunc(np.power, expansion=_array_power, c="pow", domain=_not_negative)
_ufunc(np.float_power, expansion=_power, c="pow")
_POWER = Pointwise(np.power, expansion=_power, c="pow", domain=_not_negative, raises=True)
_declare([operator.pow], replace(_POWER, growth=lambda a, b: 64))
_ABSOLUTE = Pointwise(np.absolute, Operands.OWN, instruction="abs", **_IN_BULK)
_declare([np.absolute], _ABSOLUTE)
_declare([abs, operator.abs], replace(_ABSOLUTE, expansion=_size))
_declare([complex], Pointwise(operands=Operands.OWN, instruction="complex", **_CHEAP))
_declare([chain], Pointwise(expansion=_chain, cuda="chain({0}, {1})", **_IN_BULK))
_declare([over], Pointwise(expansion=_over))
_declare([fused], Pointwise(instruction="fma"))
_declare([np.where], Pointwise(operands=Operands.CHOICE, instruction="select", **_IN_BULK))

# Conversions. One of NumPy's scalar types may return the array that it is given.

_CAST = Pointwise(operands=Operands.RESULT, instruction="cast", **_CHEAP)
_ufunc(np.positive, operator.pos, instruction="cast", **_CHEAP)
_declare([float, int, bool, operator.index], _CAST)
declare({np.dtype(code).type for code in "?bBhHiIlqfdFD"}, Operation(pointwise=_CAST))
declare([to_device], Operation(pointwise=_CAST))
declare([same_value], Operation(flows=slice(-1, None), pointwise=_CAST))
for _part in (np.real, np.imag):
    _taking = Pointwise(operands=Operands.OWN, instruction=_part.__name__, **_CHEAP)
    declare([_part], Operation(Result.PART, pointwise=_taking))
for _rounding, _to_integer in zip(
    named("floor ceil trunc rint", np), [*named("floor ceil trunc", math), round], strict=True
):
    _ufunc(_rounding, instruction=_rounding.__name__)
    _declare([_to_integer], Pointwise(operands=Operands.OWN, expansion=_to_whole(_rounding)))

# Tests and bits

for _test, _name in zip(
    named("equal not_equal less less_equal greater greater_equal", np),
    ("eq", "ne", "lt", "le", "gt", "ge"),
    strict=True,
):
    _facts: dict[str, Any] = {"operands": Operands.COMMON, "domain": _exact_integers, **_CHEAP}
    _ufunc(_test, getattr(operator, _name), instruction=_name, **_facts)
for _name, _expansion in (
    ("isnan", lambda s, kind, x: s.op(operator.ne, BOOL, x, x)),
    ("isinf", _size_is(operator.eq)),
    ("isfinite", _size_is(operator.lt)),
):
    _ufunc(*named(_name, np, math), operands=Operands.OWN, expansion=_expansion, **_CHEAP)
for _name in ("and", "or", "xor"):
    _bitwise = getattr(np, f"bitwise_{_name}"), getattr(operator, f"__{_name}__")
    _ufunc(*_bitwise, instruction=_name, **_CHEAP)
    _ufunc(getattr(np, f"logical_{_name}"), instruction=_name, **_CHEAP)
_ufunc(np.invert, operator.invert, instruction="not", **_CHEAP)
_ufunc(np.logical_not, instruction="not", **_CHEAP)
_declare([operator.not_], Pointwise(instruction="not", **_CHEAP))
_ufunc(np.right_shift, operator.rshift, domain=_not_negative)
_ufunc(np.left_shift, operator.lshift, domain=_shifting_left)
_declare([within], Pointwise(operands=Operands.COMMON, instruction="within", **_CHEAP))
_declare([wrapped], Pointwise(instruction="wrap", **_CHEAP))

# Elementary functions. Those of `math` are C's, and NumPy has its own.

VECTORISED = ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")
_OTHERS = "tan sinh cosh asin acos atan atan2 asinh acosh atanh exp2 log2 log10 cbrt hypot fmod"
for _name in (*VECTORISED, *_OTHERS.split()):
    _facts = {"c": _name, "vectorised": _name if _name in VECTORISED else None}
    _ufunc(getattr(np, _name), **_facts)
    _declare(named(_name, math), Pointwise(raises=True, **_facts))
for _name in ("sqrt", "copysign"):
    _ufunc(getattr(np, _name), instruction=_name)
    _declare(named(_name, math), Pointwise(instruction=_name, raises=True))
for _name, _c in {"erf": "erf", "erfc": "erfc", "gamma": "tgamma", "lgamma": "lgamma"}.items():
    _declare(named(_name, math), Pointwise(c=_c, raises=True))
for _name in ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _facts = {"vectorised": _name if _name == "exp" else None, "raises": True}
    _declare(named(_name, cmath), Pointwise(getattr(np, _name), **_facts))
_ufunc(np.logaddexp, vectorised="logaddexp")
_declare([math.pow], replace(_POWER, ufunc=None))
_declare([math.fabs], Pointwise(instruction="abs", **_IN_BULK))
_declare([math.degrees], Pointwise(expansion=_scaled(180 / math.pi), **_CHEAP))
_declare([math.radians], Pointwise(expansion=_scaled(math.pi / 180), **_CHEAP))

# Where CuPy's formula is not the function of C's library that is named above

in_cuda(np.exp2, "pow(({T})2, {0})")
in_cuda(np.logaddexp, "{0} == {1} ? {0} + log(2.0) : fmax({0}, {1}) + log1p(exp(-fabs({0} - {1})))")
in_cuda(np.fmax, "fmax({0}, {1})")
in_cuda(np.fmin, "fmin({0}, {1})")
in_cuda(np.signbit, "signbit({0})")
