"""Complex arithmetic in terms of the real and imaginary parts, by Python's and NumPy's formulas."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Operand
from adcompiler.loops.instructions import dtype_of

Do = Callable[..., Operand]  # takes the name of some arithmetic, and its operands


def on_complex(
    do: Do, name: str, is_pythons: bool, a: Operand, b: Operand, c: Operand, d: Operand
) -> Operand | None:
    """The result for `a + bj` and `c + dj`, or None for an operation that has no formula here."""
    match name:
        case "add" | "sub":
            return do("complex", do(name, a, c), do(name, b, d))
        case "neg" | "conj":
            return do("complex", do("neg", a) if name == "neg" else a, do("neg", b))
        case "eq" | "ne":
            return do("and" if name == "eq" else "or", do(name, a, c), do(name, b, d))
        case "mul":
            real = do("sub", do("mul", a, c), do("mul", b, d))
            return do("complex", real, do("add", do("mul", a, d), do("mul", b, c)))
        case "div":
            return _quotient(do, is_pythons, a, b, c, d)
    return None


def product_of_arrays(do: Do, a: Operand, b: Operand, c: Operand, d: Operand) -> Operand | None:
    """The ufunc's product, where that is not the one of numbers."""
    if not _is_fused(np.result_type(dtype_of(a), np.complex64)):
        return None
    real = do("fma", a, c, do("neg", do("mul", b, d)))
    return do("complex", real, do("fma", a, d, do("mul", b, c)))


@functools.cache
def _is_fused(dtype: np.dtype[Any]) -> bool:
    """Whether NumPy leaves a product unrounded, as it does on processors that can."""
    z = np.full(16, (1 + np.finfo(dtype).eps) * (1 + 1j), dtype)
    return bool(np.multiply(z, z).real.all())


def direction(do: Do, a: Operand, b: Operand, size: Operand) -> Operand:
    """`np.sign` of `a + bj`, whose size is given."""
    zero, one, infinity = (Const(dtype_of(a).type(n)) for n in (0, 1, np.inf))
    size = do("select", do("eq", size, zero), one, size)

    def share(part: Operand) -> Operand:
        is_whole = do("eq", do("abs", part), infinity)
        return do("select", is_whole, do("copysign", one, part), do("div", part, size))

    return do("complex", share(a), share(b))


def _quotient(do: Do, is_pythons: bool, a: Operand, b: Operand, c: Operand, d: Operand) -> Operand:
    """Smith's method. At its end Python divides, and NumPy multiplies by a reciprocal."""
    zero, one = (Const(dtype_of(a).type(n)) for n in (0, 1))
    is_flat = do("ge", do("abs", c), do("abs", d))
    large, small, p, q = (do("select", is_flat, *pair) for pair in ((c, d), (d, c), (a, b), (b, a)))
    ratio = do("select", do("eq", large, zero), zero, do("div", small, large))
    size, turned = do("add", large, do("mul", small, ratio)), do("mul", p, ratio)
    real = do("add", p, do("mul", q, ratio))
    imag = do("select", is_flat, do("sub", q, turned), do("sub", turned, q))
    name, scale = ("div", size) if is_pythons else ("mul", do("div", one, size))
    return do("complex", do(name, real, scale), do(name, imag, scale))
