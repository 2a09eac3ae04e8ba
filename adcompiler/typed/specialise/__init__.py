"""Partial evaluation: untyped IR and arguments in, typed IR and its guard out.

Calls are inlined, containers and objects are taken apart, and what is left are operations on
numbers and arrays. Such code has no effect but on its arrays and results, so it can be abandoned
and run again.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from adcompiler.ir.nodes import Declined, Function, Origin, Region, Value
from adcompiler.ir.simplify import simplify
from adcompiler.typed.specialise import operator_calls, primitives  # noqa: F401  (their handlers)
from adcompiler.typed.specialise.calls import Specialiser
from adcompiler.typed.specialise.outside import World
from adcompiler.typed.specialise.results import Results
from adcompiler.typed.specialise.values import Abstract, Group, Local, Outside


@dataclass
class Typed:
    """A function from the guard's inputs to the outputs of `results`."""

    function: Function
    results: Results
    active: list[Value]
    value: Value | None  # the result, or its first part: what a gradient is taken of


def specialise_call(
    world: World,
    name: str,
    at: Origin,
    roots: tuple[Any, ...],
    failures: list[Declined] | None = None,
) -> Typed:
    """Specialise `function(*args, **kwargs)`, given as `roots`.

    Raises Declined at the first line that cannot be typed; or, given `failures`, collects all such.
    """

    def evaluate(s: Specialiser) -> Abstract:
        args = world.enter("roots[1]", roots[1]).items
        kwargs = s.entries(world.enter("roots[2]", roots[2]))
        return s.invoke(world.enter("roots[0]", roots[0]), list(args), kwargs)

    return _specialise(world, name, at, evaluate, failures)


def specialise_loop(world: World, loop: Function, roots: tuple[Any, ...]) -> Typed:
    """Specialise a loop that the general transform set apart, for the operands `roots`."""

    def evaluate(s: Specialiser) -> Abstract:
        args = [world.enter(f"roots[{i}]", root) for i, root in enumerate(roots)]
        return Group(tuple, tuple(s.evaluate(loop.body, args, {})))

    return _specialise(world, loop.name, loop.at, evaluate, None)


def _specialise(
    world: World,
    name: str,
    at: Origin,
    evaluate: Callable[[Specialiser], Abstract],
    failures: list[Declined] | None,
) -> Typed:
    s = Specialiser(at, world)
    s.failures = failures
    try:
        result = evaluate(s)
    except RecursionError:
        raise Declined("the code is nested too deeply to be inlined") from None
    if failures:
        raise failures[0]
    if isinstance(result, Outside) and isinstance(result.actual, (list, tuple)):
        raise Declined("the result is a sequence that was made before the call")
    results = Results(s, result)
    body = Region(list(world.inputs), s.region.ops, [*results.outputs])
    function = simplify(Function(name, body, at))
    parts = s.elements(result) if isinstance(result, (Group, Local)) else None
    first = parts[0] if parts else result
    # Simplifying may have replaced the output, so it is found by its position.
    position = results.outputs.index(first) if first in results.outputs else None
    value = None if position is None else function.body.yields[position]
    return Typed(function, results, world.active, value if isinstance(value, Value) else None)
