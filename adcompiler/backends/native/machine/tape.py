"""Intrinsics for the tape: a stack in the Workspace, which holds what the pullback needs."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from adcompiler.backends.native.machine.checks import fail_if_in_doubt
from adcompiler.backends.native.machine.memory import block_size, growth, memory_type, reallocate
from adcompiler.backends.native.machine.words import (
    DOUBT,
    END,
    I64,
    REGISTERS,
    TOP,
    WORK,
    WORKSPACE,
    header_word,
    pointer_at,
    register,
    size_of,
    word,
)
from adcompiler.runtime import workspace as slots

_TAPE = types.CPointer(types.int64)


@intrinsic
def open_tape(typing: Any, workspace: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        registers = cgutils.alloca_once(builder, ir.ArrayType(I64, len(REGISTERS)))
        tape = builder.bitcast(registers, I64.as_pointer())
        builder.store(args[0], register(builder, tape, WORKSPACE))
        for field in (DOUBT, WORK):
            builder.store(word(0), register(builder, tape, field))
        for field, slot in ((TOP, slots.TAPE_TOP), (END, slots.TAPE_END)):
            builder.store(
                builder.load(header_word(builder, tape, slot)), register(builder, tape, field)
            )
        return tape

    return _TAPE(types.int64), generate


@intrinsic
def close_tape(typing: Any, tape: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        top = builder.load(register(builder, args[0], TOP))
        builder.store(top, header_word(builder, args[0], slots.TAPE_TOP))
        fail_if_in_doubt(context, builder, args[0])

    return types.void(tape), generate


def _offsets(context: Any, kinds: Any) -> list[int]:
    offsets = [0]
    for kind in kinds:
        offsets.append(offsets[-1] + (size_of(context, kind) + 7) // 8 * 8)
    return offsets


def extend(context: Any, builder: Any, tape: Any, size: Any) -> Any:
    """The address of `size` more bytes on the tape."""
    top, end = register(builder, tape, TOP), register(builder, tape, END)
    full = builder.icmp_unsigned(">", builder.add(builder.load(top), size), builder.load(end))
    with builder.if_then(full, likely=False):
        start = header_word(builder, tape, slots.TAPE_START)
        used = builder.sub(builder.load(top), builder.load(start))
        capacity = builder.add(builder.add(used, size), growth(builder, used))
        moved = reallocate(context, builder, builder.load(start), capacity)
        builder.store(moved, start)
        builder.store(builder.add(moved, used), top)
        builder.store(builder.add(moved, capacity), end)
        builder.store(builder.load(end), header_word(builder, tape, slots.TAPE_END))
    builder.store(builder.add(place := builder.load(top), size), top)
    return place


def retract(context: Any, builder: Any, tape: Any, size: Any) -> Any:
    top = register(builder, tape, TOP)
    builder.store(place := builder.sub(builder.load(top), size), top)
    return place


def push_values(context: Any, builder: Any, tape: Any, kinds: Any, values: Any) -> None:
    *offsets, size = _offsets(context, kinds)
    place = extend(context, builder, tape, word(size))
    for kind, value, offset in zip(kinds, values, offsets, strict=True):
        pointer = pointer_at(builder, place, context.get_data_type(kind), offset)
        context.pack_value(builder, kind, value, pointer, align=8)


def pop_values(context: Any, builder: Any, tape: Any, kinds: Any) -> list[Any]:
    *offsets, size = _offsets(context, kinds)
    place = retract(context, builder, tape, word(size))
    pointers = (
        pointer_at(builder, place, context.get_data_type(k), o)
        for k, o in zip(kinds, offsets, strict=True)
    )
    return [
        context.unpack_value(builder, k, p, align=8) for k, p in zip(kinds, pointers, strict=True)
    ]


def _kinds(dtypes: Any) -> list[Any]:
    codes = dtypes.literal_value.split()
    elements = [numba.from_dtype(np.dtype(code.lstrip("*"))) for code in codes]
    return [memory_type(e) if "*" in code else e for code, e in zip(codes, elements, strict=True)]


@intrinsic(prefer_literal=True)
def push(typing: Any, tape: Any, dtypes: Any, values: Any) -> Any:
    """`dtypes` names the types of `values`, as in "f8 i8 *f8", where a star marks a Memory."""
    kinds = _kinds(dtypes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        items = zip(cgutils.unpack_tuple(builder, args[2]), values, kinds, strict=True)
        push_values(
            context, builder, args[0], kinds, [context.cast(builder, *item) for item in items]
        )

    return types.void(tape, dtypes, values), generate


@intrinsic(prefer_literal=True)
def pop(typing: Any, tape: Any, dtypes: Any) -> Any:
    kinds = _kinds(dtypes)
    result = types.Tuple(kinds)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, result, pop_values(context, builder, args[0], kinds))

    return result(tape, dtypes), generate


def _columns(move: Any, tape: Any, dtypes: Any) -> Any:
    kinds = _kinds(dtypes)
    result = types.Tuple([types.CPointer(kind) for kind in kinds])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        starts = [word(0)]
        for kind in kinds:
            starts.append(builder.add(starts[-1], block_size(context, builder, args[2], kind)))
        place = move(context, builder, args[0], starts.pop())
        pairs = zip(starts, map(context.get_data_type, kinds), strict=True)
        pointers = [pointer_at(builder, builder.add(place, start), kind) for start, kind in pairs]
        return context.make_tuple(builder, result, pointers)

    return result(tape, dtypes, types.int64), generate


@intrinsic(prefer_literal=True)
def reserve(typing: Any, tape: Any, dtypes: Any, count: Any) -> Any:
    """Room on the tape for `count` values of each type. It may move at the next push."""
    return _columns(extend, tape, dtypes)


@intrinsic(prefer_literal=True)
def release(typing: Any, tape: Any, dtypes: Any, count: Any) -> Any:
    return _columns(retract, tape, dtypes)
