"""Intrinsics for the undo log, whose entries lie on the tape among the saved values."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic

from adcompiler.backends.native.machine.memory import block_size
from adcompiler.backends.native.machine.tape import extend, pop_values, push_values, retract


@intrinsic
def log(typing: Any, tape: Any, data: Any, index: Any) -> Any:
    """Note the element that is about to be overwritten."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.gep(args[1], [args[2]])
        push_values(context, builder, args[0], [data, data.dtype], [pointer, builder.load(pointer)])

    return types.void(tape, data, types.int64), generate


@intrinsic
def undo(typing: Any, tape: Any, dtype: Any) -> Any:
    element = dtype.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, old = pop_values(context, builder, args[0], [types.CPointer(element), element])
        builder.store(old, pointer)

    return types.void(tape, dtype), generate


@intrinsic
def log_run(typing: Any, tape: Any, data: Any, first: Any, stride: Any, count: Any) -> Any:
    """Note `count` elements that are evenly spaced."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start, step, length = builder.gep(args[1], [args[2]]), args[3], args[4]
        place = extend(context, builder, args[0], block_size(context, builder, length, data.dtype))
        with _run(builder, place, start, step, length) as (logged, element):
            builder.store(builder.load(element), logged)
        push_values(
            context, builder, args[0], [data, types.int64, types.int64], [start, step, length]
        )

    return types.void(tape, data, types.int64, types.int64, types.int64), generate


@intrinsic
def undo_run(typing: Any, tape: Any, dtype: Any) -> Any:
    kind = dtype.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        run = pop_values(
            context, builder, args[0], [types.CPointer(kind), types.int64, types.int64]
        )
        place = retract(context, builder, args[0], block_size(context, builder, run[2], kind))
        with _run(builder, place, *run) as (logged, element):
            builder.store(builder.load(logged), element)

    return types.void(tape, dtype), generate


@contextlib.contextmanager
def _run(builder: Any, place: Any, start: Any, step: Any, length: Any) -> Iterator[tuple[Any, Any]]:
    """A loop over pointers to the elements of a run, in the log and in their array."""
    column = builder.inttoptr(place, start.type)
    with cgutils.for_range(builder, length) as loop:
        yield builder.gep(column, [loop.index]), builder.gep(start, [builder.mul(loop.index, step)])
