"""Checks that a function is in the loop IR: SSA, with the instructions' own types throughout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from adcompiler.ir.nodes import Call, Const, Function, If, Loop, Op, Operand, walk
from adcompiler.ir.types import Pointer, Scalar, Type
from adcompiler.ir.verifier import MalformedIR, verify
from adcompiler.loops import instructions as ir
from adcompiler.loops.instructions import TRUTH, WORD, dtype_of
from adcompiler.loops.listing import listing

_UNCHECKED = (ir.Push, ir.Pop, ir.Undo, ir.Poll, ir.Share, ir.Forget, ir.OwnTape)


def verify_loops(function: Function) -> Function:
    for op in walk(verify(function).body.ops):
        if not _fits(op):
            what = op.function if isinstance(op, Call) else type(op).__name__
            raise MalformedIR(f"the types of {what} do not fit\n{listing(function)}")
    return function


def _types(operands: Sequence[Operand]) -> list[Type | None]:
    return [operand.type for operand in operands]


def _fits(op: Op) -> bool:
    results = _types(op.results)
    if isinstance(op, If):
        sides = _types(op.then.yields), _types(op.orelse.yields)
        return op.condition.type == TRUTH and sides == (results, results)
    if isinstance(op, Loop):
        if op.source is not None:
            *_, step = bounds = ir.bounds(op)
            if _types([*bounds, op.body.params[0]]) != [WORD] * 4 or not isinstance(step, Const):
                return False
        flows = all(_types(part) == results for part in (op.inits, op.carried, op.body.yields))
        return flows and (op.guard is None or results[op.guard] == TRUTH)
    return isinstance(op, Call) and _call_fits(op, _types(op.args), results)


def _call_fits(op: Call, given: list[Type | None], results: list[Type | None]) -> bool:
    element = Scalar(given[0].dtype) if given and isinstance(given[0], Pointer) else None
    match op.function:
        case ir.Arithmetic(name):
            return _arithmetic_fits(op, name, given)
        case ir.Elementary():
            return set(given) == {*results} and dtype_of(op.result).kind == "f"
        case ir.Foreign(symbol):
            return [*given, *results] == [Scalar(np.dtype(name)) for name in symbol.types]
        case ir.Callback(symbol):
            return symbol.kind == "step" or len(given) + len(results) == len(symbol.types)
        case ir.Draw():
            return given[0] == WORD and {*given, *results} <= {WORD, TRUTH, Scalar(np.dtype(float))}
        case ir.Bulk(symbol):
            pointers, rest = given[: len(symbol.types)], given[len(symbol.types) :]
            names = tuple(kind.dtype.name for kind in pointers if isinstance(kind, Pointer))
            return names == symbol.types and set(rest) == {WORD}
        case ir.Load():
            return (given[1:], results) == ([WORD], [element])
        case ir.Address():
            return element is not None and results == [WORD]
        case ir.Offset():
            return given[1:] == [WORD] and element == Scalar(dtype_of(op.result))
        case ir.Store() | ir.Accumulate():
            return given[1:] == [WORD, element]
        case ir.Log():
            return element is not None and given[1:] == [WORD]
        case ir.Check():
            return given == [TRUTH]
        case ir.Allocate() | ir.Reserve() | ir.Release():
            return given == [WORD] and all(isinstance(kind, Pointer) for kind in results)
        case ir.Work():
            return given == [WORD]
    return isinstance(op.function, _UNCHECKED)


def _arithmetic_fits(op: Call, name: str, given: list[Type | None]) -> bool:
    count, kinds = ir.ARITHMETIC[name]
    last, result = dtype_of(op.args[-1]), dtype_of(op.result)
    wanted = [TRUTH if name == "select" else Scalar(last), *[Scalar(last)] * (count - 1)]
    if given != wanted or last.kind not in kinds:
        return False
    if name == "cast":
        return result.kind in kinds
    if name in ("real", "imag", "complex"):
        return result.kind != last.kind and np.finfo(result).dtype == np.finfo(last).dtype
    return result == (TRUTH.dtype if name in ir.TESTS else last)
