"""Derivatives along one direction, where the whole function is typed and so needs no tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adcompiler.driver import running, tangent_programs
from adcompiler.driver.entry import by_leaf, distinct_leaves, is_separate, select_for_tape
from adcompiler.driver.fallback import Stopped, attempted
from adcompiler.driver.float_warnings import may_ignore_errors
from adcompiler.driver.options import Options
from adcompiler.driver.programs import Program
from adcompiler.runtime.support import may_have_nan
from adcompiler.structures import trees
from adcompiler.structures.arguments import Arguments
from adcompiler.tape.debugging import DEBUGGING
from adcompiler.tape.routes import check_parameters

Call = tuple[Any, Arguments, dict[str, Any], Options]
Found = tuple[list[Any], list[Any], dict[int, Any]]  # outputs, written inputs and derivatives


def value_and_tangent(call: Call, seeds: Sequence[Any]) -> tuple[Any, Callable[[Any], Any]] | None:
    """The result, and what gives the tangent of each of its leaves; None if it is not typed."""
    found = _along(call, seeds, 1, lambda: True)
    if found is None:
        return None
    result, outputs, moved = found
    by_identity = {id(outputs[position]): t for position, t in moved.items()}
    return result, lambda leaf: by_identity.get(id(leaf))


def hessian_product(
    call: Call, seeds: Sequence[Any], may_stand: Callable[[], bool]
) -> tuple[Any, list[Any]] | None:
    """The result, and for each leaf the gradient of its tangent.

    None if it is not typed, or if `may_stand` denies it before the call has changed anything.
    """
    found = _along(call, seeds, 2, may_stand)
    return found and (found[0], [found[2].get(position) for position in range(len(seeds))])


def _along(
    call: Call, seeds: Sequence[Any], order: int, may_stand: Callable[[], bool]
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
    if selected[0].typed.results.columns:
        return None  # the items of such a list get their tangents from the tape
    program, inputs = tangent_programs.for_order(selected[0], order, 1), selected[1]
    if program is None or not may_ignore_errors():
        return None
    numbers = [positions[id(inputs[position])] for position in program.active]
    given = tangent_programs.conformed(
        program, inputs, {i: seeds[n] for i, n in zip(program.active, numbers, strict=True)}
    )
    attempt = _first_order if order == 1 else _second_order
    for careful in (False, True):
        if isinstance(
            done := attempted(attempt, program, given, careful, options.backend), Stopped
        ):
            return None
        outputs, finals, found = done
        if not any(map(may_have_nan, found.values())):
            break
    if not may_stand():
        return None
    running.commit(program, inputs, finals)
    if order == 2:
        found = by_leaf((numbers[position], d) for position, d in found.items() if d is not None)
    outputs = [x if isinstance(x, np.ndarray) else trees.fresh(x) for x in outputs]
    return selected[0].typed.results.finish(outputs, []), outputs, found


def _first_order(program: Program, given: list[Any], careful: bool, backend: str) -> Found:
    beside = tangent_programs.tangent_program(program, program.active, careful)
    run = tangent_programs.run(tangent_programs.restricted(beside, ()), given, (), careful, backend)
    places = tangent_programs.tangent_positions(program, program.active)
    moved = {i: run.outputs[place] for i, place in places.items() if i < program.count}
    return run.exported()[0], [run.given[i] for i in program.written], moved


def _second_order(program: Program, given: list[Any], careful: bool, backend: str) -> Found:
    beside = tangent_programs.tangent_program(program, program.active, careful)
    beside, value = tangent_programs.restricted(beside, program.active), program.typed.value
    seeded: tuple[int, ...] = ()
    if value and value.type and not value.type.ndim and program.facts.is_active(value):
        position = program.function.body.yields.index(value)
        place = tangent_programs.tangent_positions(program, program.active)[position]
        seeded = (place,) if place in beside.varying else ()
    run = tangent_programs.run(beside, given, seeded, careful, backend)
    outputs, finals = run.exported()[0], [run.given[i].copy() for i in program.written]
    return outputs, finals, dict(enumerate(run.pull(*(np.float64(1) for _ in seeded))))
