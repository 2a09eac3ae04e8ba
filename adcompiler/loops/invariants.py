"""Takes scalar IR, and moves out of the user's loops the arithmetic that is the same in each pass.

This happens before differentiating, so the slope of such a step is taken once too.
"""

from __future__ import annotations

from adcompiler.ir.nodes import Call, Effect, Function, Op
from adcompiler.ir.types import Scalar
from adcompiler.loops.polynomials import is_word
from adcompiler.ops.record import operation_of
from adcompiler.typed.hoisting import hoisted


def with_invariants_hoisted(function: Function) -> Function:
    return hoisted(function, lambda op, loop: not loop.unordered and _is_harmless(op))


def _is_harmless(op: Op) -> bool:
    """Whether it may run though its loop does not. Indices stay, or they would have to be saved."""
    if not isinstance(op, Call) or op.effect is not Effect.NONE or op.kwargs:
        return False
    record = operation_of(op.function).pointwise
    is_compiled = record and (record.instruction or record.expansion or record.c or record.ufunc)
    are_numbers = all(isinstance(x.type, Scalar) for x in (*op.args, *op.results))
    return bool(is_compiled) and are_numbers and not all(map(is_word, (*op.args, *op.results)))
