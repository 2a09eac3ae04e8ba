"""Takes typed IR on CuPy's arrays, and returns it with each elementwise chain as one call.

Lengths are not known here, so a chain may hold arrays of many shapes, and an `unbroadcast` that
may or may not sum. `runtime.device_launches` divides it into launches once it has the shapes.
"""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Effect,
    Function,
    Op,
    Operand,
    Origin,
    Region,
    Value,
    map_operand,
    map_operands,
    map_regions,
    operands,
    substitute,
    uses,
    values_in,
)
from adcompiler.ir.types import Scalar, is_complex, is_on_device
from adcompiler.ops import effects
from adcompiler.runtime.support import add_into, unbroadcast

RESHAPING = (unbroadcast, np.broadcast_to)  # steps that take an array and a shape
_ARGUMENT_BYTES = 3900  # CUDA allows a kernel 4096, and CuPy's indexer needs some
Covers = Callable[[Call], bool]


@dataclass(frozen=True, eq=False)
class Chain:
    """A callee that runs `steps`. Those of `add_into` add to the whole of their first operand."""

    steps: list[Call]
    outputs: list[Value]

    @property
    def origins(self) -> list[Origin]:
        return [step.at for step in self.steps]


def fuse(function: Function, covers: Covers, call: Callable[[Chain], Call]) -> Function:
    """`covers` says whether an operation has a form in C, and `call` makes a chain's call."""

    def visit(region: Region) -> Region:
        region = Region(region.params, [map_regions(op, visit) for op in region.ops], region.yields)
        region, members = _prepared(region, covers)
        counts = collections.Counter([*uses(region.ops), *values_in(region.yields)])
        ops: list[Op] = []
        for is_barrier, run in itertools.groupby(
            region.ops, lambda op: op not in members and not _only_reads(op)
        ):
            if is_barrier:
                ops += run
                continue
            for others, steps in _levels([op for op in run if type(op) is Call], members, counts):
                ops += others
                for part in _within_limits(steps):
                    inner = collections.Counter(uses(part))
                    outputs = [v for op in part for v in op.results if counts[v] > inner[v]]
                    ops += [call(Chain(part, outputs))] if _is_worthwhile(part) else part
        return Region(region.params, ops, region.yields)

    return replace(function, body=visit(function.body))


def _only_reads(op: Op) -> bool:
    return isinstance(op, Call) and op.effect is not Effect.WRITES


def _is_shape(op: Op) -> bool:
    is_attribute = isinstance(op, Call) and op.function is getattr and bool(op.results)
    return is_attribute and getattr(operands(op)[2], "value", None) == "shape"


def _prepared(region: Region, covers: Covers) -> tuple[Region, set[Op]]:
    """The region in the form that fuses best, and the operations that may be steps.

    A shape is asked for as soon as its array is made, so that the array need never exist. Adding to
    a new array that nothing has seen is a plain sum.
    """
    shapes: dict[Operand, list[Op]] = collections.defaultdict(list)
    for op in filter(_is_shape, region.ops):
        shapes[operands(op)[1]].append(op)
    ops: list[Op] = []
    members: set[Op] = set()
    unseen: dict[Operand, Op] = {}
    sums: dict[Value, Operand] = {}
    moved: set[Op] = set()

    def latest(value: Value) -> Operand:
        return latest(found) if isinstance(found := sums.get(value), Value) else value

    def add_step(step: Call) -> None:
        asked = shapes.pop(step.result, []) if step.results else []
        ops.extend((step, *asked))
        members.update((step, *asked))
        moved.update(asked)

    for op in region.ops:
        if op in moved:
            continue
        if sums:
            renamed = {value: latest(value) for value in uses([op]) if value in sums}
            op = map_regions(map_operands(op, latest), lambda r, to=renamed: substitute(r, to))  # type: ignore[misc]
        if isinstance(op, Call) and op.function is add_into and _adds_on_device(op):
            target, index, value = op.args
            total = Value(target.type, getattr(target, "name", None))
            plain = Call([total], Const(operator.add), (target, value), {}, op.at, Effect.NONE)
            is_whole = isinstance(index, Const) and index.value is ...
            if is_whole and isinstance(target, Value) and target in unseen and covers(plain):
                members.add(unseen.pop(target))
                unseen.pop(value, None)
                sums[target], unseen[total] = total, plain
                add_step(plain)
                continue
            unseen.pop(target, None)
            unseen.pop(value, None)
            if not is_whole:
                view = Call([Value()], Const(operator.getitem), op.args[:2], {}, op.at, Effect.NONE)
                ops.append(view)
                op = replace(op, args=(view.result, Const(...), value))
            add_step(op)
            continue
        for value in () if _is_shape(op) else uses([op]):
            unseen.pop(value, None)
        if isinstance(op, Call) and op.effect is not Effect.WRITES and covers(op):
            unseen[op.result] = op
            if op.function is not np.zeros:  # which is a step only as the start of a sum
                add_step(op)
                continue
        ops.append(op)
    return Region(region.params, ops, [map_operand(y, latest) for y in region.yields]), members


def _adds_on_device(op: Call) -> bool:
    _, index, value = op.args
    kind = value.type
    has_form = kind is not None and kind.dtype.char in "fdFD" and is_on_device(kind)
    return has_form and effects.is_basic_index(index)


def _reads_elements(op: Call) -> bool:
    if op.function is operator.getitem:
        return not effects.is_basic_index(op.args[1])
    if op.function in (getattr, np.zeros):
        return False
    return not all(isinstance(value.type, Scalar) for value in values_in(operands(op)))


def _levels(
    ops: list[Call], members: set[Op], counts: collections.Counter[Value]
) -> Iterator[tuple[list[Call], list[Call]]]:
    """The operations in few turns, each of some other calls and then the steps of one chain.

    Whatever reads elements keeps its place among the additions, whose targets it may overlap.
    """
    level: dict[Call, int] = {}
    definer = {value: op for op in ops for value in op.results}
    users: dict[Call, list[Call]] = collections.defaultdict(list)
    last_add, top = -1, 0
    for op in ops:
        is_step, is_add = op in members, op.function is add_into
        at = top if is_add else max(last_add + (not is_step), 0) * _reads_elements(op)
        for value in values_in(operands(op)):
            if source := definer.get(value):
                users[source].append(op)
                must_exist = not is_step or (is_add and value is op.args[0])
                at = max(at, level[source] + (must_exist and source in members))
        level[op], top = at, max(top, at)
        last_add = at if is_add else last_add

    # A step that only other steps use goes as late as they allow, so that it is never stored. So
    # does every other call, which then stands beside its use.
    next_add = top
    for op in reversed(ops):
        if op.function is add_into:
            next_add = level[op]
        elif op not in members:
            level[op] = min([next_add, *(level[user] for user in users[op])])
        else:
            is_target = any(u.function is add_into and u.args[0] is op.result for u in users[op])
            is_inner = counts[op.result] == len(users[op]) and members.issuperset(users[op])
            if _is_shape(op) or (is_inner and not is_target):
                limits = [level[user] - (user not in members) for user in users[op]]
                level[op] = min([next_add, *limits])
    for op in ops:
        if op in members and _is_shape(op) and (source := definer.get(op.args[0])):  # type: ignore[arg-type]
            level[op] = level[source]

    turns: list[tuple[list[Call], list[Call]]] = [([], []) for _ in range(top + 1)]
    for op in ops:
        turns[level[op]][op in members].append(op)
    return iter(turns)


def _within_limits(steps: list[Call]) -> Iterator[list[Call]]:
    """Runs of steps whose values would all fit among the arguments of one kernel."""
    part: list[Call] = []
    seen: set[object] = set()
    ndim = 0
    for step in steps:
        own = {*step.results, *step.args}
        ndim = max([ndim, *(item.type.ndim for item in own if item.type)])
        if part and len(seen | own) * 16 * (ndim + 1) > _ARGUMENT_BYTES and not _is_shape(step):
            yield part
            part, seen = [], set()
        part.append(step)
        seen |= own
    yield part


def _is_worthwhile(steps: list[Call]) -> bool:
    """Whether a kernel saves a launch.

    CuPy's own complex arithmetic rounds otherwise, and a value that the pullback computes again
    must be the same to the last bit. So that is always ours.
    """
    work = [step for step in steps if step.function not in (getattr, *RESHAPING)]
    return len(work) > 1 or any(is_complex(v.type) for step in work for v in step.results)
