"""What generated kernels call: pointers, the tape and the allocator, as Numba intrinsics.

Numba is not imported until this module is. A kernel takes and returns only numbers, so it holds no
reference that an exception could leak: all its memory belongs to a Workspace.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from adcompiler.backends.native import blas, elementary
from adcompiler.backends.native.compiling import compiled, kernel  # noqa: F401
from adcompiler.runtime import workspace as slots
from adcompiler.runtime.speculation import Abandoned

_I8, _I64 = ir.IntType(8), ir.IntType(64)
_TAPE = types.CPointer(types.int64)
_TOP, _END, _WORKSPACE, _DOUBT, _WORK = range(5)  # a tape's own words, which stay in registers
_LARGEST_ON_STACK = 64
_LARGEST_SIZE = 1 << 44
_SMALLEST_BLOCK = 1 << 14
_WORK_PER_SIGNAL_CHECK, _WORK_PER_POLL = 1 << 25, 4  # in turns of a simple loop
_HAS_VECTOR_EXTREMES = binding.llvm_version_info >= (17,)

# By name, since the addresses differ between the processes that share the disk cache.
for _ufunc, _code in itertools.product((np.matmul, np.add), "fd"):
    binding.add_symbol(f"adcompiler_{_ufunc.__name__}_{_code}", blas.loop_of(_ufunc, _code))


class Memory(NamedTuple):
    """A flat Buffer: pointers to its elements and to their cotangents."""

    data: Any
    shadow: Any


def _word(value: int) -> Any:
    return ir.Constant(_I64, value)


def _at(builder: Any, address: Any, kind: Any, offset: int = 0) -> Any:
    return builder.inttoptr(builder.add(address, _word(offset)), kind.as_pointer())


def _field(builder: Any, tape: Any, position: int) -> Any:
    return builder.gep(tape, [_word(position)])


def _slot(builder: Any, tape: Any, position: int) -> Any:
    return _at(builder, builder.load(_field(builder, tape, _WORKSPACE)), _I64, 8 * position)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed(">", a, b), a, b)


def _growth(builder: Any, size: Any) -> Any:
    """How much to add to memory that is full. A quarter keeps the peak close to what is used."""
    return builder.add(builder.lshr(size, _word(2)), _word(_SMALLEST_BLOCK))


def _fail_if(context: Any, builder: Any, condition: Any, error: type[Exception]) -> None:
    with builder.if_then(condition, likely=False):
        context.call_conv.return_user_exc(builder, error, ())


def _fail_if_in_doubt(context: Any, builder: Any, tape: Any) -> None:
    doubt = builder.load(_field(builder, tape, _DOUBT))
    _fail_if(context, builder, builder.icmp_signed("!=", doubt, _word(0)), Abandoned)


def _reallocate(context: Any, builder: Any, address: Any, size: Any) -> Any:
    signature = ir.FunctionType(_I8.as_pointer(), [_I8.as_pointer(), _I64])
    function = cgutils.get_or_insert_function(builder.module, signature, "PyMem_RawRealloc")
    result = builder.ptrtoint(builder.call(function, [_at(builder, address, _I8), size]), _I64)
    _fail_if(context, builder, builder.icmp_signed("==", result, _word(0)), MemoryError)
    return result


def _memory_type(element: Any) -> Any:
    return types.NamedUniTuple(types.CPointer(element), 2, Memory)


def _memory(context: Any, builder: Any, kind: Any, data: Any, shadow: Any) -> Any:
    pointer = context.get_value_type(kind.dtype)
    return context.make_tuple(builder, kind, [builder.inttoptr(a, pointer) for a in (data, shadow)])


def _size(context: Any, kind: Any) -> int:
    return int(context.get_abi_sizeof(context.get_data_type(kind)))


# Checks and choices


@intrinsic
def require(typing: Any, condition: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _fail_if(context, builder, builder.not_(args[0]), Abandoned)

    return types.void(types.boolean), generate


@intrinsic
def within(typing: Any, index: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.icmp_unsigned("<", *args)

    return types.boolean(types.int64, types.int64), generate


@intrinsic
def wrapped(typing: Any, index: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        negative = builder.icmp_signed("<", args[0], _word(0))
        return builder.select(negative, builder.add(*args), args[0])

    return types.int64(types.int64, types.int64), generate


@intrinsic
def opaque(typing: Any, index: Any) -> Any:
    """`index`, of which LLVM then knows nothing."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.asm(ir.FunctionType(_I64, [_I64]), "", "=r,0", args, False)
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


# Signals


def _add_work(builder: Any, tape: Any, amount: Any) -> Any:
    total = builder.add(builder.load(_field(builder, tape, _WORK)), amount)
    builder.store(total, _field(builder, tape, _WORK))
    return total


@intrinsic
def spend(typing: Any, tape: Any, start: Any, stop: Any) -> Any:
    """Count the turns of a loop that does not poll."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        span = builder.sub(args[2], args[1])
        _add_work(builder, args[0], _larger(builder, span, builder.neg(span)))

    return types.void(tape, types.int64, types.int64), generate


@intrinsic
def poll(typing: Any, tape: Any) -> Any:
    """Now and then, run Python's signal handlers, and pass on what they raise."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        work = _add_work(builder, args[0], _word(_WORK_PER_POLL))
        is_due = builder.icmp_unsigned(">", work, _word(_WORK_PER_SIGNAL_CHECK))
        with builder.if_then(is_due, likely=False):
            builder.store(_word(0), _field(builder, args[0], _WORK))
            _fail_if_in_doubt(context, builder, args[0])
            python, kind = context.get_python_api(builder), ir.FunctionType(ir.IntType(32), [])
            check = cgutils.get_or_insert_function(builder.module, kind, "PyErr_CheckSignals")
            state = python.gil_ensure()
            status = builder.call(check, [])
            python.gil_release(state)
            with builder.if_then(cgutils.is_not_null(builder, status), likely=False):
                context.call_conv.return_exc(builder)

    return types.void(tape), generate


# Arithmetic on arrays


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
            doubt = _field(builder, args[0], _DOUBT)
            too_large = builder.zext(abs(x).test(">", elementary.LARGEST_ANGLE), _I64)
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
    words = _I64.as_pointer()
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
        into, terms = (
            builder.ptrtoint(p, _I64) for p in (builder.gep(args[0], [args[1]]), args[2])
        )
        _call_loop(builder, "add", size, [into, terms, into], [args[3]], [_word(size)] * 3)

    return types.void(target, types.int64, source, types.int64), generate


@intrinsic
def product(typing: Any, tape: Any, out: Any, left: Any, right: Any, geometry: Any) -> Any:
    """`geometry` has the offset and strides of each side, and then the three lengths."""
    size = out.dtype.bitwidth // 8

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        registers, *args = args
        items = zip(cgutils.unpack_tuple(builder, args[3]), geometry, strict=True)
        words = [context.cast(builder, item, kind, types.int64) for item, kind in items]
        steps = [builder.mul(word, _word(size)) for word in words]
        starts = [builder.ptrtoint(pointer, _I64) for pointer in args[:3]]
        arrays = [builder.add(starts[1], steps[0]), builder.add(starts[2], steps[3]), starts[0]]
        strides = [*[_word(0)] * 3, *steps[1:3], *steps[4:6], steps[8], _word(size)]
        _call_loop(builder, "matmul", size, arrays, [_word(1), *words[6:]], strides)
        _add_work(
            builder, registers, builder.lshr(functools.reduce(builder.mul, words[6:]), _word(3))
        )

    return types.void(tape, out, left, right, geometry), generate


# Memory


@intrinsic
def memory_at(typing: Any, data: Any, shadow: Any, dtype: Any) -> Any:
    kind = _memory_type(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _memory(context, builder, kind, *args[:2])

    return kind(types.int64, types.int64, dtype), generate


@intrinsic
def address(typing: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda _, builder, __, args: builder.ptrtoint(args[0], _I64)


def _bytes(context: Any, builder: Any, count: Any, element: Any) -> Any:
    _fail_if(context, builder, builder.icmp_unsigned(">", count, _word(_LARGEST_SIZE)), Abandoned)
    return _next_aligned(builder, builder.mul(count, _word(_size(context, element))))


def _next_aligned(builder: Any, place: Any) -> Any:
    return builder.and_(builder.add(place, _word(slots.ALIGNMENT)), _word(-slots.ALIGNMENT))


def _reused(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    """The address and size of the block that one line allocates, the same at every iteration."""
    tape, _, count, _ = args
    _, site, length, dtype = signature.args
    element = dtype.instance_type
    if isinstance(length, types.IntegerLiteral) and length.literal_value <= _LARGEST_ON_STACK:
        fixed = max(length.literal_value, 1)
        block = cgutils.alloca_once(builder, ir.ArrayType(context.get_data_type(element), fixed))
        return block, _word(fixed * _size(context, element))
    size = _bytes(context, builder, count, element)
    start, capacity = (
        _slot(builder, tape, slots.SITES + 2 * site.literal_value + i) for i in (0, 1)
    )
    with builder.if_then(builder.icmp_signed(">", size, builder.load(capacity)), likely=False):
        padded = _next_aligned(builder, size)
        builder.store(_reallocate(context, builder, builder.load(start), padded), start)
        builder.store(size, capacity)
    return _at(builder, _next_aligned(builder, builder.load(start)), _I8), size


def _literal_signature(result: Any, *args: Any) -> Any:
    return result(*args) if isinstance(args[1], types.IntegerLiteral) else None


@intrinsic(prefer_literal=True)
def scratch(typing: Any, tape: Any, site: Any, count: Any, dtype: Any) -> Any:
    """Memory that is dead by the time this line runs again."""
    kind = _memory_type(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = _reused(context, builder, signature, args)[0]
        data = builder.bitcast(block, context.get_value_type(kind.dtype))
        return context.make_tuple(builder, kind, [data, data])

    return _literal_signature(kind, tape, site, count, dtype), generate


@intrinsic(prefer_literal=True)
def zeros(typing: Any, tape: Any, site: Any, count: Any, dtype: Any) -> Any:
    """The same, zeroed, for a cotangent."""
    kind = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block, size = _reused(context, builder, signature, args)
        cgutils.memset(builder, block, size, 0)
        return builder.bitcast(block, context.get_value_type(kind))

    return _literal_signature(kind, tape, site, count, dtype), generate


@intrinsic
def kept(typing: Any, tape: Any, shadowed: Any, count: Any, dtype: Any) -> Any:
    """Memory that lasts as long as the workspace; with a zeroed shadow if `shadowed` is 1."""
    kind = _memory_type(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = _bytes(context, builder, args[2], dtype.instance_type)
        shadow_size = builder.mul(size, args[1])
        needed = builder.add(size, shadow_size)
        free, end, last, grown = (
            _slot(builder, args[0], slot)
            for slot in (slots.FREE, slots.BLOCK_END, slots.LAST_BLOCK, slots.BLOCKS_SIZE)
        )
        full = builder.icmp_unsigned(
            ">", builder.add(builder.load(free), needed), builder.load(end)
        )
        with builder.if_then(full, likely=False):
            # Before the first block, the size is that of all the blocks of the last run.
            is_first = builder.icmp_signed("==", builder.load(last), _word(0))
            wanted = builder.select(is_first, builder.load(grown), _word(0))
            so_far = builder.sub(builder.load(grown), wanted)
            total = _larger(builder, _growth(builder, so_far), _next_aligned(builder, needed))
            total = _larger(builder, total, wanted)
            block = _reallocate(context, builder, _word(0), total)
            builder.store(builder.load(last), _at(builder, block, _I64))  # blocks form a list
            builder.store(block, last)
            builder.store(builder.add(so_far, total), grown)
            builder.store(_next_aligned(builder, block), free)
            builder.store(builder.add(block, total), end)
        data = builder.load(free)
        builder.store(builder.add(data, needed), free)
        shadow = builder.add(data, size)
        cgutils.memset(builder, _at(builder, shadow, _I8), shadow_size, 0)
        return _memory(context, builder, kind, data, shadow)

    return kind(tape, types.int64, types.int64, dtype), generate


# The tape, which also holds the undo log


@intrinsic
def open_tape(typing: Any, workspace: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        tape = builder.bitcast(
            cgutils.alloca_once(builder, ir.ArrayType(_I64, 5)), _I64.as_pointer()
        )
        builder.store(args[0], _field(builder, tape, _WORKSPACE))
        for field in (_DOUBT, _WORK):
            builder.store(_word(0), _field(builder, tape, field))
        for field, slot in ((_TOP, slots.TAPE_TOP), (_END, slots.TAPE_END)):
            builder.store(builder.load(_slot(builder, tape, slot)), _field(builder, tape, field))
        return tape

    return _TAPE(types.int64), generate


@intrinsic
def close_tape(typing: Any, tape: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        top = builder.load(_field(builder, args[0], _TOP))
        builder.store(top, _slot(builder, args[0], slots.TAPE_TOP))
        _fail_if_in_doubt(context, builder, args[0])

    return types.void(tape), generate


def _offsets(context: Any, kinds: Any) -> list[int]:
    offsets = [0]
    for kind in kinds:
        offsets.append(offsets[-1] + (_size(context, kind) + 7) // 8 * 8)
    return offsets


def _extend(context: Any, builder: Any, tape: Any, size: Any) -> Any:
    """The address of `size` more bytes on the tape."""
    top, end = _field(builder, tape, _TOP), _field(builder, tape, _END)
    full = builder.icmp_unsigned(">", builder.add(builder.load(top), size), builder.load(end))
    with builder.if_then(full, likely=False):
        start = _slot(builder, tape, slots.TAPE_START)
        used = builder.sub(builder.load(top), builder.load(start))
        capacity = builder.add(builder.add(used, size), _growth(builder, used))
        moved = _reallocate(context, builder, builder.load(start), capacity)
        builder.store(moved, start)
        builder.store(builder.add(moved, used), top)
        builder.store(builder.add(moved, capacity), end)
        builder.store(builder.load(end), _slot(builder, tape, slots.TAPE_END))
    builder.store(builder.add(place := builder.load(top), size), top)
    return place


def _retract(context: Any, builder: Any, tape: Any, size: Any) -> Any:
    top = _field(builder, tape, _TOP)
    builder.store(place := builder.sub(builder.load(top), size), top)
    return place


def _push(context: Any, builder: Any, tape: Any, kinds: Any, values: Any) -> None:
    *offsets, size = _offsets(context, kinds)
    place = _extend(context, builder, tape, _word(size))
    for kind, value, offset in zip(kinds, values, offsets, strict=True):
        pointer = _at(builder, place, context.get_data_type(kind), offset)
        context.pack_value(builder, kind, value, pointer, align=8)


def _pop(context: Any, builder: Any, tape: Any, kinds: Any) -> list[Any]:
    *offsets, size = _offsets(context, kinds)
    place = _retract(context, builder, tape, _word(size))
    pointers = (
        _at(builder, place, context.get_data_type(k), o)
        for k, o in zip(kinds, offsets, strict=True)
    )
    return [
        context.unpack_value(builder, k, p, align=8) for k, p in zip(kinds, pointers, strict=True)
    ]


@intrinsic(prefer_literal=True)
def push(typing: Any, tape: Any, dtypes: Any, values: Any) -> Any:
    """`dtypes` names the types of `values`, as in "f8 i8 *f8", where a star marks a Memory."""
    kinds = _kinds(dtypes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        items = zip(cgutils.unpack_tuple(builder, args[2]), values, kinds, strict=True)
        _push(context, builder, args[0], kinds, [context.cast(builder, *item) for item in items])

    return types.void(tape, dtypes, values), generate


@intrinsic(prefer_literal=True)
def pop(typing: Any, tape: Any, dtypes: Any) -> Any:
    kinds = _kinds(dtypes)
    result = types.Tuple(kinds)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, result, _pop(context, builder, args[0], kinds))

    return result(tape, dtypes), generate


def _columns(move: Any, tape: Any, dtypes: Any) -> Any:
    kinds = _kinds(dtypes)
    result = types.Tuple([types.CPointer(kind) for kind in kinds])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        starts = [_word(0)]
        for kind in kinds:
            starts.append(builder.add(starts[-1], _bytes(context, builder, args[2], kind)))
        place = move(context, builder, args[0], starts.pop())
        pairs = zip(starts, map(context.get_data_type, kinds), strict=True)
        pointers = [_at(builder, builder.add(place, start), kind) for start, kind in pairs]
        return context.make_tuple(builder, result, pointers)

    return result(tape, dtypes, types.int64), generate


@intrinsic(prefer_literal=True)
def reserve(typing: Any, tape: Any, dtypes: Any, count: Any) -> Any:
    """Room on the tape for `count` values of each type. It may move at the next push."""
    return _columns(_extend, tape, dtypes)


@intrinsic(prefer_literal=True)
def release(typing: Any, tape: Any, dtypes: Any, count: Any) -> Any:
    return _columns(_retract, tape, dtypes)


def _kinds(dtypes: Any) -> list[Any]:
    codes = dtypes.literal_value.split()
    elements = [numba.from_dtype(np.dtype(code.lstrip("*"))) for code in codes]
    return [_memory_type(e) if "*" in code else e for code, e in zip(codes, elements, strict=True)]


@intrinsic
def log(typing: Any, tape: Any, data: Any, index: Any) -> Any:
    """Note the element that is about to be overwritten."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.gep(args[1], [args[2]])
        _push(context, builder, args[0], [data, data.dtype], [pointer, builder.load(pointer)])

    return types.void(tape, data, types.int64), generate


@intrinsic
def log_run(typing: Any, tape: Any, data: Any, first: Any, stride: Any, count: Any) -> Any:
    """Note `count` elements that are evenly spaced."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start, step, length = builder.gep(args[1], [args[2]]), args[3], args[4]
        place = _extend(context, builder, args[0], _bytes(context, builder, length, data.dtype))
        with _run(builder, place, start, step, length) as (logged, element):
            builder.store(builder.load(element), logged)
        _push(context, builder, args[0], [data, types.int64, types.int64], [start, step, length])

    return types.void(tape, data, types.int64, types.int64, types.int64), generate


@intrinsic
def undo_run(typing: Any, tape: Any, dtype: Any) -> Any:
    kind = dtype.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        run = _pop(context, builder, args[0], [types.CPointer(kind), types.int64, types.int64])
        place = _retract(context, builder, args[0], _bytes(context, builder, run[2], kind))
        with _run(builder, place, *run) as (logged, element):
            builder.store(builder.load(logged), element)

    return types.void(tape, dtype), generate


@contextlib.contextmanager
def _run(builder: Any, place: Any, start: Any, step: Any, length: Any) -> Iterator[tuple[Any, Any]]:
    """A loop over pointers to the elements of a run, in the log and in their array."""
    column = builder.inttoptr(place, start.type)
    with cgutils.for_range(builder, length) as loop:
        yield builder.gep(column, [loop.index]), builder.gep(start, [builder.mul(loop.index, step)])


@intrinsic
def undo(typing: Any, tape: Any, dtype: Any) -> Any:
    element = dtype.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, old = _pop(context, builder, args[0], [types.CPointer(element), element])
        builder.store(old, pointer)

    return types.void(tape, dtype), generate
