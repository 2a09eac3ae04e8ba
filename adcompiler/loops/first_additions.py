"""Takes a scalar pullback, and has it set a cotangent where it would clear that and add to it.

That is so if the first step to touch the cotangent adds to each of its elements, in one pass each.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    Loop,
    Op,
    Operand,
    Region,
    Value,
    map_regions,
    regions,
    uses,
)
from adcompiler.loops.polynomials import NOUGHT, UNIT, Polynomial, Polynomials, is_word
from adcompiler.ops import access
from adcompiler.runtime.speculation import require
from adcompiler.runtime.support import add_into

Pairs = tuple[tuple[Operand, Operand], ...]
_SETTING: dict[Any, Any] = {
    np.zeros: np.empty,
    add_into: operator.setitem,
    access.add_product: access.set_product,
}


class _Addition(NamedTuple):
    """It reaches `start`, plus any multiple of each axis's stride below that axis's length."""

    op: Call
    nest: tuple[Loop, ...]
    start: Polynomial
    axes: tuple[tuple[Polynomial, Polynomial], ...]


def with_first_additions_set(
    pullback: Function, function: Function, primals: Mapping[Value, Value]
) -> Function:
    """`pullback` is that of `function`, and `primals` has the Buffer of each cotangent."""
    known = Polynomials(function.body.ops)
    checked = dict(_checked(function.body, (), known))
    changes: dict[Op, Any] = {}
    assumed: Pairs = ()

    def visit(region: Region) -> Region:
        nonlocal assumed
        untouched: dict[Value, Call] = {}
        for op in region.ops:
            for d in untouched.keys() & uses([op]) if untouched else ():
                zeros, pairs = untouched.pop(d), checked[primals[d]]
                if pairs is not assumed:
                    known.assume(assumed := pairs)
                if firsts := _firsts(known, op, d, known(zeros.args[0])):
                    changes.update((first, _SETTING[first.function]) for first in (zeros, *firsts))
            if (
                isinstance(op, Call)
                and op.function is np.zeros
                and primals.get(op.result) in checked
            ):
                untouched[op.result] = op
        return Region(region.params, list(map(changed, region.ops)), region.yields)

    def changed(op: Op) -> Op:
        if isinstance(op, Call) and op in changes:
            return replace(op, callee=Const(changes[op]))
        return map_regions(op, visit)

    return replace(pullback, body=visit(pullback.body))


def _checked(region: Region, outer: Pairs, known: Polynomials) -> Iterator[tuple[Value, Pairs]]:
    """For each new Buffer, the lengths that are equal if the kernel has made it and finished."""
    own = [op for op in region.ops if isinstance(op, Call)]
    tests = (known.made.get(op.args[0]) for op in own if op.function is require)  # type: ignore[arg-type]
    found = (test.args for test in tests if test and test.function is operator.eq)
    pairs = (*outer, *((a, b) for a, b in found if is_word(a) and is_word(b)))
    yield from ((op.result, pairs) for op in own if op.function is access.allocate)
    for op in region.ops:
        for inner in regions(op):
            yield from _checked(inner, pairs, known)


def _firsts(known: Polynomials, step: Op, d: Value, size: Polynomial) -> list[Call]:
    """The first addition to each element, if the step has one for all and does no more with `d`."""
    additions = list(_additions(known, step, d, ()))
    if not additions or len(additions) != [*uses([step])].count(d):
        return []
    nest, axes = additions[0].nest, additions[0].axes
    if any((other.nest, other.axes) != (nest, axes) for other in additions):
        return []
    firsts = {addition.start: addition.op for addition in reversed(additions)}
    extent = _extent(set(firsts), [axis for axis in axes if axis[1] != UNIT])
    return [*firsts.values()] if extent and known.are_equal(extent, size) else []


def _additions(
    known: Polynomials, op: Any, d: Value, nest: tuple[Loop, ...]
) -> Iterator[_Addition]:
    if isinstance(op, Loop) and op.unordered:
        for inner in op.body.ops:
            yield from _additions(known, inner, d, (*nest, op))
    elif isinstance(op, Call) and op.function is add_into and op.args[0] is d:
        yield _placed(known, op, nest, op.args[1], ())
    elif isinstance(op, Call) and op.function is access.add_product:
        target: Any = op.args[0]
        (data, start, *strides), (rows, _, columns) = target.items, op.args[3].items  # type: ignore[union-attr]
        if data is d:
            yield _placed(known, op, nest, start, [*zip(strides, (rows, columns), strict=True)])


def _placed(
    known: Polynomials, op: Call, nest: Any, index: Operand, own: Sequence[tuple[Operand, Operand]]
) -> _Addition:
    start, axes = known(index), [(known(stride), known(length)) for stride, length in own]
    for loop in nest:  # each counts down to zero
        stride, start = start.split(loop.body.params[0])
        axes.append((stride, known(loop.source.items[0].items[1])))
    return _Addition(op, nest, start, tuple(axes))


def _extent(
    starts: set[Polynomial], axes: list[tuple[Polynomial, Polynomial]]
) -> Polynomial | None:
    """The number `n`, if the axes lead from these starts to each of the first `n` elements once."""
    extent = UNIT
    while axes or starts != {NOUGHT}:
        if axis := next((axis for axis in axes if axis[0] == extent), None):
            axes.remove(axis)
            extent *= axis[1]
            continue
        count = next(
            n for n in range(len(starts) + 1) if n == len(starts) or extent * n not in starts
        )
        heads = {s for s in starts if s - extent not in starts}
        runs = [head + extent * n for head in heads for n in range(count)]
        if count < 2 or len(runs) != len(starts) or set(runs) != starts:
            return None
        starts, extent = heads, extent * count
    return extent
