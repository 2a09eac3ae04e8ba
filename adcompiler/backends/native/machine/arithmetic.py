"""Intrinsics for arithmetic on arrays: functions that vectorise, and calls of NumPy's own loops."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from adcompiler.backends.native import blas, elementary
from adcompiler.backends.native.machine.checks import add_work
from adcompiler.backends.native.machine.words import (
    DOUBT,
    I64,
    register,
    word,
)

_HAS_VECTOR_EXTREMES = binding.llvm_version_info >= (17,)

# By name, since the addresses differ between the processes that share the disk cache.
for _ufunc, _code in itertools.product((np.matmul, np.add), "fd"):
    binding.add_symbol(f"adcompiler_{_ufunc.__name__}_{_code}", blas.loop_of(_ufunc, _code))


@intrinsic(prefer_literal=True)
def in_bulk(typing: Any, tape: Any, name: Any, a: Any, b: Any) -> Any:
    """NumPy's function `name` in a form that vectorises. One of a single operand ignores `b`."""
    kind, function = types.unliteral(a), name.literal_value

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y = (elementary.Real(builder, value) for value in args[2:])
        if function in ("maximum", "minimum"):
            return _extreme(builder, function, x, y)
        if function == "logaddexp":
            return elementary.logaddexp(x, y).value
        if function in ("sin", "cos"):
            # Leaving the loop at once would keep it from being vectorised.
            doubt = register(builder, args[0], DOUBT)
            too_large = builder.zext(abs(x).test(">", elementary.LARGEST_ANGLE), I64)
            builder.store(builder.or_(builder.load(doubt), too_large), doubt)
        return getattr(elementary, function)(x).value

    return kind(tape, name, kind, kind), generate


def _extreme(builder: Any, name: str, x: Any, y: Any) -> Any:
    if _HAS_VECTOR_EXTREMES:
        kind = x.value.type
        signature = ir.FunctionType(kind, [kind, kind])
        function = builder.module.declare_intrinsic(f"llvm.{name}", [kind], signature)
        return builder.call(function, [x.value, y.value])
    wins = x.test(">=" if name == "maximum" else "<=", y)
    return y.unless(builder.or_(wins, builder.not_(x.test("==", x))), x).value


def _call_loop(builder: Any, name: str, size: int, *tables: list[Any]) -> None:
    """Call a ufunc's loop, with the tables of its addresses, lengths and strides in bytes."""
    words = I64.as_pointer()
    stored = (cgutils.alloca_once_value(builder, cgutils.pack_array(builder, t)) for t in tables)
    symbol = f"adcompiler_{name}_{'f' if size == 4 else 'd'}"
    kind = ir.FunctionType(ir.VoidType(), [words] * 4)
    loop = cgutils.get_or_insert_function(builder.module, kind, symbol)
    builder.call(loop, [*(builder.bitcast(t, words) for t in stored), ir.Constant(words, None)])


@intrinsic
def add_run(typing: Any, target: Any, offset: Any, source: Any, count: Any) -> Any:
    """Add `count` elements to those from `offset` on. A loop of our own is slow to compile."""
    size = target.dtype.bitwidth // 8

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        into, terms = (builder.ptrtoint(p, I64) for p in (builder.gep(args[0], [args[1]]), args[2]))
        _call_loop(builder, "add", size, [into, terms, into], [args[3]], [word(size)] * 3)

    return types.void(target, types.int64, source, types.int64), generate


@intrinsic
def product(typing: Any, tape: Any, out: Any, left: Any, right: Any, geometry: Any) -> Any:
    """`geometry` has the offset and strides of each side, and then the three lengths."""
    size = out.dtype.bitwidth // 8

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        state, *args = args
        items = zip(cgutils.unpack_tuple(builder, args[3]), geometry, strict=True)
        words = [context.cast(builder, item, kind, types.int64) for item, kind in items]
        steps = [builder.mul(count, word(size)) for count in words]
        starts = [builder.ptrtoint(pointer, I64) for pointer in args[:3]]
        arrays = [builder.add(starts[1], steps[0]), builder.add(starts[2], steps[3]), starts[0]]
        strides = [*[word(0)] * 3, *steps[1:3], *steps[4:6], steps[8], word(size)]
        _call_loop(builder, "matmul", size, arrays, [word(1), *words[6:]], strides)
        add_work(builder, state, builder.lshr(functools.reduce(builder.mul, words[6:]), word(3)))

    return types.void(tape, out, left, right, geometry), generate
