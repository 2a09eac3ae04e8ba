"""Runs typed IR on the general path, for what no code that is made from it can give.

That is the tangent of `back` in its cotangent, where the forward pass has run as typed code with no
check that it has a tangent program; and the pattern of a program that cannot be traced.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import Any

from adcompiler.backends.cuda.retarget import on_cupy
from adcompiler.ir.nodes import Call, Const, Function, If, Loop, Operand, Pack, Region, Value
from adcompiler.ir.types import Handle
from adcompiler.runtime import speculation
from adcompiler.runtime.device import is_array
from adcompiler.runtime.support import same_value
from adcompiler.structures import trees
from adcompiler.tape.adoption import adopt_value
from adcompiler.tape.core import Tape
from adcompiler.tape.memory import Node
from adcompiler.tape.sweeps import pulled, pushed, walking
from adcompiler.typed.placement import uses_device

Scope = dict[Value, Any]


def followed_tangents(
    tape: Tape | None, own: Tape, function: Function, inputs: list[Any], moved: dict[int, Any]
) -> dict[int, Any]:
    """The tangent of each output, computed through `tape`. The function runs on that, or `own`."""
    entries, sources, outputs = _followed(tape or own, function, inputs, moved)
    return dict(enumerate(pushed(tape, entries, sources, outputs, list(moved.values()))))


def recorded(
    tape: Tape,
    function: Function,
    inputs: list[Any],
    active: list[int],
    seeds: dict[int, Any] | None,
) -> tuple[list[Node], dict[int, Node | None]]:
    """The nodes of the `active` inputs, and those of the outputs by position.

    Given `seeds` for some outputs, it records their pullback too. Their nodes then follow the
    inputs', and the inputs' cotangents take the place of the outputs.
    """
    entries, sources, outputs = _followed(tape, function, inputs, active)
    if seeds is None:
        return sources, dict(enumerate(outputs))
    given = list(map(trees.fresh, seeds.values()))
    seeded = list(map(tape.activate, given))
    found = pulled(tape, entries, sources, [outputs[position] for position in seeds], given)
    return [*sources, *seeded], dict(zip(active, map(tape.node, found), strict=True))


def _followed(
    tape: Tape, function: Function, inputs: list[Any], active: Iterable[int]
) -> tuple[list[Any], list[Node], list[Node | None]]:
    function = on_cupy(function) if uses_device(function) else function
    copies = [x.copy(order="K") if is_array(x) else trees.fresh(x) for x in inputs]
    sources = [tape.activate(copies[position]) for position in active]
    with tape.level() as entries, walking(tape):
        outputs = _run(tape, function.body, copies, {})
    return entries, sources, list(map(tape.node, outputs))


def _run(tape: Tape, region: Region, args: list[Any], scope: Scope) -> list[Any]:
    scope.update(zip(region.params, args, strict=True))
    read = functools.partial(_read, scope)
    for op in region.ops:
        if isinstance(op, Call):
            kwargs = {name: read(arg) for name, arg in op.kwargs.items()}
            # What takes or makes an object, as a draw or an effect does, has no derivative.
            is_plain = any(isinstance(v.type, Handle) for v in (*op.results, *op.args))
            args = list(map(read, op.args))
            result = (
                op.function(*args, **kwargs) if is_plain else _call(tape, op.function, args, kwargs)
            )
            results = result if op.unpack else [result]
        elif isinstance(op, If):
            results = _run(tape, op.then if read(op.condition) else op.orelse, [], scope)
        else:
            assert isinstance(op, Loop)
            results = list(map(read, op.inits))
            for item in itertools.count() if op.source is None else read(op.source):
                if op.guard is not None and not results[op.guard]:
                    break
                results = _run(tape, op.body, [item] * (op.source is not None) + results, scope)
        scope.update(zip(op.results, results, strict=False))
    return list(map(read, region.yields))


def _call(tape: Tape, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if getattr(function, "__module__", None) == speculation.__name__:
        is_question = function in (speculation.has_type, speculation.type_code)
        return function(*args) if is_question else None  # the checks have passed
    if function is same_value:
        return adopt_value(tape, trees.fresh(args[0]), args[-1], function)
    return tape.call(function, *args, **kwargs)


def _read(scope: Scope, operand: Operand) -> Any:
    if not isinstance(operand, Pack):
        return operand.value if isinstance(operand, Const) else scope[operand]
    return operand.built([_read(scope, item) for item in operand.items])
