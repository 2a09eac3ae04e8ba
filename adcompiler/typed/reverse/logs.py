"""Keeps the undo log to the writes whose old contents a pullback reads."""

from __future__ import annotations

import operator
from dataclasses import replace

from adcompiler.ir.nodes import Call, Const, Effect, Op, Operand, Region, Value, map_regions
from adcompiler.ir.types import array_of
from adcompiler.ops import access, effects
from adcompiler.ops.effects import KernelCall
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.support import add_into
from adcompiler.typed.facts import Facts, Storage

_LOGGING = (Buffer.write, Buffer.add, Buffer.undo)
_UNLOGGED = (access.initialise, access.accumulate)


def without_needless_logs(region: Region, facts: Facts, logged: set[tuple[Storage, int]]) -> Region:
    """Turn each write that need not be undone into a plain one, and drop its undoing."""

    def is_logged(buffer: Operand, op: Call) -> bool:
        return isinstance(buffer, Value) and (facts.storage[buffer], op.at.step) in logged

    def rewrite(inner: Region) -> Region:
        ops: list[Op] = []
        for op in inner.ops:
            function = op.function if isinstance(op, Call) else None
            if not isinstance(op, Call):
                ops.append(map_regions(op, rewrite))
            elif isinstance(function, KernelCall):
                flags = tuple(i for i in function.writes if is_logged(op.args[i], op))
                ops.append(replace(op, kwargs={"logged": Const(flags)}))
            elif function not in _UNLOGGED and (
                function not in _LOGGING or is_logged(op.args[0], op)
            ):
                ops.append(op)
            elif function is not Buffer.undo:
                buffer, *rest = op.args
                assert buffer.type is not None
                data = Value(array_of(buffer.type))
                ops.append(
                    Call([data], Const(getattr), (buffer, Const("data")), {}, op.at, Effect.NONE)
                )
                if function is Buffer.add:
                    ops.append(replace(op, callee=Const(add_into), args=(data, Const(...), *rest)))
                else:
                    store = add_into if function is access.accumulate else operator.setitem
                    ops.append(replace(op, callee=Const(store), args=(data, *rest)))
        return Region(inner.params, ops, inner.yields)

    return rewrite(region)


def fuse_unwrites(region: Region) -> Region:
    """Write an undo and the taking of the same write's cotangent as one `unwrite`."""
    ops: list[Op] = []
    undo: Op | None = None  # the last, while nothing that may read memory has followed it
    for op in region.ops:
        function = op.function if isinstance(op, Call) else None
        if isinstance(op, Call) and function is Buffer.take and effects.is_basic_index(op.args[1]):
            if undo and undo.at.step == op.at.step:
                # Only the index's arithmetic can lie between the two.
                del ops[next(-i for i, other in enumerate(reversed(ops), 1) if other is undo)]
                op, undo = replace(op, callee=Const(Buffer.unwrite)), None
        elif function is Buffer.undo or function is operator.getitem:
            undo = op if function is Buffer.undo else None
        ops.append(map_regions(op, fuse_unwrites))
    return Region(region.params, ops, region.yields)
