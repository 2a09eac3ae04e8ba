"""What the intrinsics share: LLVM instructions on addresses, and the words of a kernel's state.

An open tape has five words of its own, which stay in registers. The rest of the state is in the
Workspace's header.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir

I8, I64 = ir.IntType(8), ir.IntType(64)
# DOUBT is set once a result may be wrong. WORK is what was done since signals were last checked.
TOP, END, WORKSPACE, DOUBT, WORK = REGISTERS = range(5)


def word(value: int) -> Any:
    return ir.Constant(I64, value)


def pointer_at(builder: Any, address: Any, kind: Any, offset: int = 0) -> Any:
    return builder.inttoptr(builder.add(address, word(offset)), kind.as_pointer())


def register(builder: Any, tape: Any, position: int) -> Any:
    return builder.gep(tape, [word(position)])


def header_word(builder: Any, tape: Any, position: int) -> Any:
    return pointer_at(builder, builder.load(register(builder, tape, WORKSPACE)), I64, 8 * position)


def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed(">", a, b), a, b)


def size_of(context: Any, kind: Any) -> int:
    return int(context.get_abi_sizeof(context.get_data_type(kind)))


def fail_if(context: Any, builder: Any, condition: Any, error: type[Exception]) -> None:
    with builder.if_then(condition, likely=False):
        context.call_conv.return_user_exc(builder, error, ())
