"""Intrinsics for checks and choices, and those that let a signal stop a long loop."""

from __future__ import annotations

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from adcompiler.backends.native.machine.words import (
    DOUBT,
    I64,
    WORK,
    fail_if,
    larger,
    register,
    word,
)
from adcompiler.runtime.speculation import Abandoned

_WORK_PER_SIGNAL_CHECK, _WORK_PER_POLL = 1 << 25, 4  # in turns of a simple loop


@intrinsic
def require(typing: Any, condition: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        fail_if(context, builder, builder.not_(args[0]), Abandoned)

    return types.void(types.boolean), generate


def fail_if_in_doubt(context: Any, builder: Any, tape: Any) -> None:
    doubt = builder.load(register(builder, tape, DOUBT))
    fail_if(context, builder, builder.icmp_signed("!=", doubt, word(0)), Abandoned)


@intrinsic
def within(typing: Any, index: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.icmp_unsigned("<", *args)

    return types.boolean(types.int64, types.int64), generate


@intrinsic
def wrapped(typing: Any, index: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        negative = builder.icmp_signed("<", args[0], word(0))
        return builder.select(negative, builder.add(*args), args[0])

    return types.int64(types.int64, types.int64), generate


@intrinsic
def opaque(typing: Any, index: Any) -> Any:
    """`index`, of which LLVM then knows nothing."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", args, False)
        result.attributes.add("readnone")
        return result

    return types.int64(types.int64), generate


@intrinsic
def select(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    kind = typing.unify_types(types.unliteral(a), types.unliteral(b))
    return kind(types.boolean, kind, kind), lambda _, builder, __, args: builder.select(*args)


@numba.extending.register_jitable
def chain(a: Any, b: Any) -> Any:
    product = a * b
    return select((product != product) & ((a == 0) | (b == 0)), type(product)(0), product)


def add_work(builder: Any, tape: Any, amount: Any) -> Any:
    total = builder.add(builder.load(register(builder, tape, WORK)), amount)
    builder.store(total, register(builder, tape, WORK))
    return total


@intrinsic
def spend(typing: Any, tape: Any, start: Any, stop: Any) -> Any:
    """Count the turns of a loop that does not poll."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        span = builder.sub(args[2], args[1])
        add_work(builder, args[0], larger(builder, span, builder.neg(span)))

    return types.void(tape, types.int64, types.int64), generate


@intrinsic
def poll(typing: Any, tape: Any) -> Any:
    """Now and then, run Python's signal handlers, and pass on what they raise."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        work = add_work(builder, args[0], word(_WORK_PER_POLL))
        is_due = builder.icmp_unsigned(">", work, word(_WORK_PER_SIGNAL_CHECK))
        with builder.if_then(is_due, likely=False):
            builder.store(word(0), register(builder, args[0], WORK))
            fail_if_in_doubt(context, builder, args[0])
            python, kind = context.get_python_api(builder), ir.FunctionType(ir.IntType(32), [])
            check = cgutils.get_or_insert_function(builder.module, kind, "PyErr_CheckSignals")
            state = python.gil_ensure()
            status = builder.call(check, [])
            python.gil_release(state)
            with builder.if_then(cgutils.is_not_null(builder, status), likely=False):
                context.call_conv.return_exc(builder)

    return types.void(tape), generate
