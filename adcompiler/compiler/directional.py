"""Derivatives along one direction, where the whole function is typed and so needs no tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adcompiler.compiler import tangents
from adcompiler.compiler.entry import by_leaf, distinct_leaves, is_separate, select_for_tape
from adcompiler.compiler.floating import may_ignore_errors
from adcompiler.compiler.options import Options
from adcompiler.compiler.programs import Program
from adcompiler.runtime import trees
from adcompiler.runtime.arguments import Arguments
from adcompiler.runtime.general.debugging import DEBUGGING
from adcompiler.runtime.general.routes import check_parameters
from adcompiler.runtime.support import may_have_nan

Call = tuple[Any, Arguments, dict[str, Any], Options]
Found = tuple[list[Any], list[Any], dict[int, Any]]  # outputs, written inputs and derivatives


def value_and_tangent(call: Call, seeds: Sequence[Any]) -> tuple[Any, Callable[[Any], Any]] | None:
    """The result, and what gives the tangent of each of its leaves; None if it is not typed."""
    found = _along(call, seeds, order=1)
    if found is None:
        return None
    result, outputs, moved = found
    by_identity = {id(outputs[position]): t for position, t in moved.items()}
    return result, lambda leaf: by_identity.get(id(leaf))


def hessian_product(call: Call, seeds: Sequence[Any]) -> tuple[Any, list[Any]] | None:
    """The result, and for each leaf the gradient of its tangent; None if it is not typed."""
    found = _along(call, seeds, order=2)
    return found and (found[0], [found[2].get(position) for position in range(len(seeds))])


def _along(
    call: Call, seeds: Sequence[Any], order: int
) -> tuple[Any, list[Any], dict[int, Any]] | None:
    function, arguments, kwargs, options = call
    check_parameters(function, arguments)
    if DEBUGGING.get():
        return None
    leaves = distinct_leaves(arguments)
    positions = {id(leaf): position for position, leaf in enumerate(leaves)}
    roots = function, arguments.with_leaves(leaves), kwargs
    selected = select_for_tape(roots, lambda value: id(value) in positions, options)
    if not selected or selected[2] or not is_separate(*selected[:2], leaves, arguments):
        return None
    program, inputs = tangents.for_order(selected[0], order, 1), selected[1]
    if program is None or not may_ignore_errors():
        return None
    numbers = [positions[id(inputs[position])] for position in program.active]
    given = tangents.conformed(
        program, inputs, {i: seeds[n] for i, n in zip(program.active, numbers, strict=True)}
    )
    attempt = _first_order if order == 1 else _second_order
    try:
        for careful in (False, True):
            outputs, finals, found = attempt(program, given, careful, options.backend)
            if not any(map(may_have_nan, found.values())):
                break
    except Exception:
        return None  # the general path meets the same fault at the user's line, if it is one
    for position, final in zip(program.written, finals, strict=True):
        inputs[position][...] = final
    if order == 2:
        found = by_leaf((numbers[position], d) for position, d in found.items() if d is not None)
    outputs = [x if isinstance(x, np.ndarray) else trees.fresh(x) for x in outputs]
    return selected[0].typed.results.finish(outputs, []), outputs, found


def _first_order(program: Program, given: list[Any], careful: bool, backend: str) -> Found:
    beside = tangents.tangent_program(program, program.active, careful)
    run = tangents.run(tangents.restricted(beside, ()), given, (), careful, backend)
    places = tangents.tangent_positions(program, program.active)
    moved = {i: run.outputs[place] for i, place in places.items() if i < program.count}
    return run.exported()[0], [run.given[i] for i in program.written], moved


def _second_order(program: Program, given: list[Any], careful: bool, backend: str) -> Found:
    beside = tangents.tangent_program(program, program.active, careful)
    beside, value = tangents.restricted(beside, program.active), program.typed.value
    seeded: tuple[int, ...] = ()
    if value and value.type and not value.type.ndim and program.facts.is_active(value):
        position = program.function.body.yields.index(value)
        place = tangents.tangent_positions(program, program.active)[position]
        seeded = (place,) if place in beside.varying else ()
    run = tangents.run(beside, given, seeded, careful, backend)
    outputs, finals = run.exported()[0], [run.given[i].copy() for i in program.written]
    return outputs, finals, dict(enumerate(run.pull(*(np.float64(1) for _ in seeded))))
