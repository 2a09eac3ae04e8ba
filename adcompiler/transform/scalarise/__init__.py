"""Takes typed array code, and returns scalar loops over flat Buffers.

This happens before differentiating, so the pullback of a fused loop is a fused loop, and machine
code needs only the rules of scalars. Raises Untyped for an operation that it cannot lower.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace

from adcompiler.analysis.facts import Facts
from adcompiler.ir.nodes import Call, Const, Function, Operand, Region, Untyped, Value, free_values
from adcompiler.ir.types import INT, Array, Buffered
from adcompiler.transform.scalarise import algebra, reductions  # noqa: F401  (they fill LIBRARY)
from adcompiler.transform.scalarise.library import LIBRARY
from adcompiler.transform.scalarise.lowering import Lowering
from adcompiler.transform.scalarise.tensors import ZERO, Strided, is_small
from adcompiler.transform.simplify import simplify

# For each axis of an array, its length if that is compiled in; and whether it is dense.
Layout = tuple[tuple[int | None, ...], bool]


@dataclass
class Scalarised:
    """In `function`, an array parameter is a Buffer, its unknown lengths and, unless it is dense,
    its strides. An array result is a Buffer, an offset, lengths and strides.

    `params` has the scalar or the Buffer for each of the original parameters.
    """

    function: Function
    params: list[Value]


def scalarise(
    function: Function, facts: Facts, layouts: dict[int, Layout], may_decline: bool
) -> Scalarised:
    out, mains = Lowering(function, facts, may_decline), []
    for position, param in enumerate(function.body.params):
        if not isinstance(param.type, Array):
            out.region.params.append(param)
            out.lowered[param] = param
            mains.append(param)
            continue
        mains.append(buffer := Value(Buffered(param.type.dtype, 1), param.name))
        out.region.params.append(buffer)

        def integer(what: str, name: str | None = param.name) -> Value:
            out.region.params.append(Value(INT, f"{name or 'array'}_{what}"))
            return out.region.params[-1]

        lengths, dense = layouts[position]
        shape: tuple[Operand, ...] = tuple(
            out.length(integer(f"n{axis}")) if length is None else Const(length)
            for axis, length in enumerate(lengths)
        )
        if dense:
            strides = out.dense_strides(shape)
        else:
            strides = tuple(integer(f"s{axis}") for axis in range(len(shape)))
        array = Strided(param.type.dtype, shape, buffer, ZERO, strides, facts.storage[param])
        is_table = is_small(shape) and not facts.is_pinned(param)
        out.lowered[param] = out.table(array) if is_table else array
    out.lower(out.body.ops)
    for item in out.body.yields:
        if isinstance(item.type, Array):
            array = out.in_memory(out.read(item))
            out.region.yields += [array.buffer, array.offset, *array.shape, *array.strides]
        else:
            out.region.yields.append(out.read(item))
    return Scalarised(simplify(replace(function, body=out.region)), mains)


def is_lowered(op: Call, facts: Facts) -> bool:
    """Whether an operation has a lowering, as a trial on it alone shows."""
    params = free_values([op])
    if any(param.type is None for param in params):
        return op.function is operator.getitem or op.function in LIBRARY
    arrays = {i: param.type for i, param in enumerate(params) if isinstance(param.type, Array)}
    layouts: dict[int, Layout] = {i: ((None,) * kind.ndim, True) for i, kind in arrays.items()}
    try:
        scalarise(Function("trial", Region(params, [op]), op.at), facts, layouts, False)
    except Untyped:
        return False
    return True
