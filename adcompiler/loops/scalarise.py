"""Takes typed array code, and returns scalar loops over flat Buffers.

This happens before differentiating, so the pullback of a fused loop is a fused loop, and machine
code needs only the rules of scalars. Raises Declined for an operation that it cannot lower.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from adcompiler.ir.nodes import Const, Function, Loop, Operand, Value, calls, walk
from adcompiler.ir.simplify import simplify
from adcompiler.ir.types import INT, Array, Buffered, is_either
from adcompiler.locations import Location
from adcompiler.loops.alternatives import Tagged, holder
from adcompiler.loops.array_flow import lower
from adcompiler.loops.compositions import without_compositions
from adcompiler.loops.environment import Environment
from adcompiler.loops.orders import ROWS, Order, has_order
from adcompiler.loops.steps import why_no_step
from adcompiler.ops.tensors import ZERO, Strided, Tensors, is_small
from adcompiler.typed.facts import Facts


class Layout(NamedTuple):
    """What is compiled in of an array: some of its lengths, and whether it lies row by row.

    `scales` says roughly how long each axis is, as `pieces` counts.
    """

    lengths: tuple[int | None, ...]
    is_dense: bool
    order: Order = ()
    scales: tuple[int, ...] = ()


@dataclass
class Scalarised:
    """`function` takes the numbers, each with its tag if it has one; then a Buffer for each array;
    and then each array's unknown lengths and, unless it is dense, its strides.

    It gives a number and any tag, or a Buffer, an offset, lengths and strides. `params` and
    `results` have the number or Buffer for each of the original's, the latter by position.
    """

    function: Function
    params: list[Value]
    results: list[int]


def scalarise(
    function: Function,
    facts: Facts,
    layouts: Sequence[Layout],
    may_decline: bool,
    keeps_order: bool,
    stepped: Collection[Location],
    is_traced: bool = False,
) -> Scalarised:
    body, s = without_compositions(function).body, Tensors(function.at, may_decline)
    b = Environment(s, body, facts, keeps_order, is_traced)
    loops = (op for op in walk(body.ops) if isinstance(op, Loop))
    for op in calls(loops) if stepped else ():
        is_due = op.at.location in stepped and facts.is_active(*op.results)
        b.stepped.update([op] * (is_due and not why_no_step(op, facts)))
    arrays = [param for param in body.params if isinstance(param.type, Array)]
    mains = {param: _number(b, param) for param in body.params if param not in arrays}
    mains |= {a: _parameter(b, Buffered(a.type.dtype, 1), a.name) for a in arrays if a.type}
    for param, layout in zip(arrays, layouts, strict=True):
        _array(b, param, mains[param], layout)
    lower(b, body.ops)
    starts, is_reordered = [], any(orders != ROWS for orders in (b.orders or {}).values())
    originals: list[Any] = function.body.yields  # a whole function may give constants
    for original, item in zip(originals, body.yields, strict=True):
        starts.append(len(s.region.yields))
        found = b.flowing(item, original)
        if isinstance(item.type, Array):
            is_moved = is_reordered and has_order(item) and not facts.is_pinned(original)
            array = b.in_order(item, found) if is_moved else s.in_memory(found)
            s.region.yields += [array.buffer, array.offset, *array.shape, *array.strides]
        else:
            s.region.yields += found if isinstance(found, Tagged) else [found]
    params = [mains[param] for param in body.params]
    return Scalarised(simplify(replace(function, body=s.region)), params, starts)


def _parameter(b: Environment, kind: Buffered | object, name: str | None) -> Value:
    b.s.region.params.append(param := Value(kind, name))  # type: ignore[arg-type]
    return param


def _number(b: Environment, param: Value) -> Value:
    number = b.lowered[param] = _parameter(b, holder(param.type), param.name)
    if is_either(param.type):
        b.lowered[param] = Tagged(number, _parameter(b, INT, "tag"))
    return number


def _array(b: Environment, param: Value, buffer: Value, layout: Layout) -> None:
    def integer(what: str) -> Value:
        return _parameter(b, INT, f"{param.name or 'array'}_{what}")

    s = b.s
    shape: tuple[Operand, ...] = tuple(
        s.length(integer(f"n{axis}")) if length is None else Const(length)
        for axis, length in enumerate(layout.lengths)
    )
    if layout.is_dense:
        strides = s.dense_strides(shape)
    else:
        strides = tuple(integer(f"s{axis}") for axis in range(len(shape)))
    assert buffer.type is not None
    array = Strided(buffer.type.dtype, shape, buffer, ZERO, strides, b.facts.storage[param])
    is_table = is_small(shape) and not b.facts.is_pinned(param)
    b.lowered[param] = s.table(array) if is_table else array
    if b.orders is not None:
        b.orders[param] = frozenset([layout.order])
