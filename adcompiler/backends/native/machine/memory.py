"""Intrinsics that give a kernel its arrays: at its caller's addresses, or in its Workspace."""

from __future__ import annotations

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from adcompiler.backends.native.machine.words import (
    I8,
    I64,
    fail_if,
    header_word,
    larger,
    pointer_at,
    size_of,
    word,
)
from adcompiler.runtime import workspace as slots
from adcompiler.runtime.speculation import Abandoned

_LARGEST_ON_STACK = 64
_LARGEST_SIZE = 1 << 44
_SMALLEST_BLOCK = 1 << 14


class Memory(NamedTuple):
    """A flat Buffer: pointers to its elements and to their cotangents."""

    data: Any
    shadow: Any


def memory_type(element: Any) -> Any:
    return types.NamedUniTuple(types.CPointer(element), 2, Memory)


def _memory(context: Any, builder: Any, kind: Any, data: Any, shadow: Any) -> Any:
    pointer = context.get_value_type(kind.dtype)
    return context.make_tuple(builder, kind, [builder.inttoptr(a, pointer) for a in (data, shadow)])


@intrinsic
def memory_at(typing: Any, data: Any, shadow: Any, dtype: Any) -> Any:
    kind = memory_type(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _memory(context, builder, kind, *args[:2])

    return kind(types.int64, types.int64, dtype), generate


@intrinsic
def address(typing: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda _, builder, __, args: builder.ptrtoint(args[0], I64)


def growth(builder: Any, size: Any) -> Any:
    """How much to add to memory that is full. A quarter keeps the peak close to what is used."""
    return builder.add(builder.lshr(size, word(2)), word(_SMALLEST_BLOCK))


def reallocate(context: Any, builder: Any, address: Any, size: Any) -> Any:
    signature = ir.FunctionType(I8.as_pointer(), [I8.as_pointer(), I64])
    function = cgutils.get_or_insert_function(builder.module, signature, "PyMem_RawRealloc")
    result = builder.ptrtoint(builder.call(function, [pointer_at(builder, address, I8), size]), I64)
    fail_if(context, builder, builder.icmp_signed("==", result, word(0)), MemoryError)
    return result


def block_size(context: Any, builder: Any, count: Any, element: Any) -> Any:
    """The bytes that `count` elements take, padded so that what follows is aligned."""
    fail_if(context, builder, builder.icmp_unsigned(">", count, word(_LARGEST_SIZE)), Abandoned)
    return _next_aligned(builder, builder.mul(count, word(size_of(context, element))))


def _next_aligned(builder: Any, place: Any) -> Any:
    return builder.and_(builder.add(place, word(slots.ALIGNMENT)), word(-slots.ALIGNMENT))


def _reused(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    """The address and size of the block that one line allocates, the same at every iteration."""
    tape, _, count, _ = args
    _, site, length, dtype = signature.args
    element = dtype.instance_type
    if isinstance(length, types.IntegerLiteral) and length.literal_value <= _LARGEST_ON_STACK:
        fixed = max(length.literal_value, 1)
        block = cgutils.alloca_once(builder, ir.ArrayType(context.get_data_type(element), fixed))
        return block, word(fixed * size_of(context, element))
    size = block_size(context, builder, count, element)
    start, capacity = (
        header_word(builder, tape, slots.SITES + 2 * site.literal_value + i) for i in (0, 1)
    )
    with builder.if_then(builder.icmp_signed(">", size, builder.load(capacity)), likely=False):
        padded = _next_aligned(builder, size)
        builder.store(reallocate(context, builder, builder.load(start), padded), start)
        builder.store(size, capacity)
    return pointer_at(builder, _next_aligned(builder, builder.load(start)), I8), size


def _literal_signature(result: Any, *args: Any) -> Any:
    return result(*args) if isinstance(args[1], types.IntegerLiteral) else None


@intrinsic(prefer_literal=True)
def scratch(typing: Any, tape: Any, site: Any, count: Any, dtype: Any) -> Any:
    """Memory that is dead by the time this line runs again."""
    kind = memory_type(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = _reused(context, builder, signature, args)[0]
        data = builder.bitcast(block, context.get_value_type(kind.dtype))
        return context.make_tuple(builder, kind, [data, data])

    return _literal_signature(kind, tape, site, count, dtype), generate


@intrinsic(prefer_literal=True)
def zeros(typing: Any, tape: Any, site: Any, count: Any, dtype: Any) -> Any:
    """Like `scratch`, but zeroed and without a shadow, for a cotangent."""
    kind = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block, size = _reused(context, builder, signature, args)
        cgutils.memset(builder, block, size, 0)
        return builder.bitcast(block, context.get_value_type(kind))

    return _literal_signature(kind, tape, site, count, dtype), generate


@intrinsic
def kept(typing: Any, tape: Any, shadowed: Any, count: Any, dtype: Any) -> Any:
    """Memory that lasts as long as the workspace; with a zeroed shadow if `shadowed` is 1."""
    kind = memory_type(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = block_size(context, builder, args[2], dtype.instance_type)
        shadow_size = builder.mul(size, args[1])
        needed = builder.add(size, shadow_size)
        free, end, last, grown = (
            header_word(builder, args[0], slot)
            for slot in (slots.FREE, slots.BLOCK_END, slots.LAST_BLOCK, slots.BLOCKS_SIZE)
        )
        full = builder.icmp_unsigned(
            ">", builder.add(builder.load(free), needed), builder.load(end)
        )
        with builder.if_then(full, likely=False):
            # Before the first block, the size is that of all the blocks of the last run.
            is_first = builder.icmp_signed("==", builder.load(last), word(0))
            wanted = builder.select(is_first, builder.load(grown), word(0))
            so_far = builder.sub(builder.load(grown), wanted)
            total = larger(builder, growth(builder, so_far), _next_aligned(builder, needed))
            total = larger(builder, total, wanted)
            block = reallocate(context, builder, word(0), total)
            builder.store(builder.load(last), pointer_at(builder, block, I64))  # blocks form a list
            builder.store(block, last)
            builder.store(builder.add(so_far, total), grown)
            builder.store(_next_aligned(builder, block), free)
            builder.store(builder.add(block, total), end)
        data = builder.load(free)
        builder.store(builder.add(data, needed), free)
        shadow = builder.add(data, size)
        cgutils.memset(builder, pointer_at(builder, shadow, I8), shadow_size, 0)
        return _memory(context, builder, kind, data, shadow)

    return kind(tape, types.int64, types.int64, dtype), generate
