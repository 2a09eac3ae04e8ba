"""The matrix of a call that is typed as a whole, from one run of machine code.

Whatever it cannot do is left undone, and the caller takes the general path.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adcompiler.driver import running
from adcompiler.driver.entry import (
    distinct_leaves,
    is_separate,
    location_of,
    select_for_tape,
)
from adcompiler.driver.fallback import Stopped, attempted
from adcompiler.driver.float_warnings import are_raised, may_ignore_errors
from adcompiler.driver.forward_mode import Call
from adcompiler.driver.options import Options
from adcompiler.driver.programs import Program
from adcompiler.driver.repaying import spent_on, would_take
from adcompiler.driver.tangent_programs import derived
from adcompiler.driver.tape_calls import at_run_time
from adcompiler.driver.usual_calls import unless_on_edge
from adcompiler.matrices.planners import Given, Planner, Request
from adcompiler.runtime.edges import count_anew
from adcompiler.structures.changes import restore_structures
from adcompiler.tape.journal import after
from adcompiler.tape.once import Effects
from adcompiler.tape.routes import check_parameters

_FEW_UNKNOWNS = 32  # with fewer, no one call on the general path takes as long as compiling
_LEAST_SECONDS, _COMPILING = 0.3, 3  # the latter in times that of a gradient's kernels
_PASS_SECONDS, _PASS_RUNS = 1e-4, 3  # what a row or a column takes on the general path

at_run_time(after)


class Found(NamedTuple):
    """Unless its value was wanted, `result` has only the structure and shapes of the real one."""

    result: Any
    matrix: Any


# It takes a program, the order of its active inputs, and what finds the matrix for any inputs.
Learn = Callable[[Program, list[int], Callable[[list[Any]], Found | None]], None]


def typed_matrix(call: Call, request: Request, learn: Learn) -> Found | Callable[..., Any]:
    """Or else the function for the general path, which repeats no effect that has happened.

    If a shortcut could serve the next such call, `learn` is told how.
    """
    function, arguments, _, options = call
    is_early = _may_wait(options, request) and spent_on(function) < _LEAST_SECONDS
    is_small = is_early and sum(map(np.size, arguments.leaves)) < _FEW_UNKNOWNS
    effects: list[Effects] = []  # of the call, and then of its probes
    if not (options.backend == "numpy" or is_small) and may_ignore_errors():
        check_parameters(function, arguments)
        if found := unless_on_edge(call, functools.partial(_attempt, request, effects, learn)):
            return found
    return (
        functools.partial(after, effects[0], function) if effects and effects[0].made else function
    )


def _may_wait(options: Options, request: Request) -> bool:
    """A pattern needs the same kernels on the general path, and must not change with the tier."""
    return options.backend == "auto" and not request.is_sparse


def _attempt(
    request: Request,
    effects: list[Effects],
    learn: Learn,
    call: Call,
    may_stand: Callable[[], bool],
) -> Found | None:
    function, arguments, kwargs, options = call
    leaves = distinct_leaves(arguments)
    positions = {id(leaf): position for position, leaf in enumerate(leaves)}
    roots = function, arguments.with_leaves(leaves), kwargs
    selected = select_for_tape(roots, lambda value: id(value) in positions, options)
    if not selected or not is_separate(*selected[:2], leaves, arguments):
        return None
    program, inputs, exports = selected
    planner: Planner = derived(program, (Planner, *request[:3]), Planner)
    if not _may_run(planner, program):
        return None
    effects += [] if program.effects is None else [inputs[program.effects]]
    is_waiting = _may_wait(options, request) and not planner.tracer
    if is_waiting and not _repays(program, inputs, request, spent_on(function)):
        return None
    order = [positions[id(inputs[position])] for position in program.active]
    done = attempted(planner.matrix, Given(program, request, inputs, exports, leaves, order))
    if isinstance(done, Stopped) or not may_stand():
        return None
    running.commit(program, inputs, done.finals)
    if not exports:
        learn(program, order, functools.partial(_again, planner, program, request, order))
    if not (request.wants_value or exports):
        return Found(done.like, done.matrix)
    result = program.typed.results.finish(done.outputs, exports)
    if program.typed.results.changes:
        restore_structures(arguments, leaves, bool(program.written), lambda: location_of(function))
    return Found(result, done.matrix)


def _may_run(planner: Planner, program: Program) -> bool:
    return not (planner.is_given_up or (program.typed.catches and are_raised()))


def _again(
    planner: Planner, program: Program, request: Request, order: list[int], inputs: list[Any]
) -> Found | None:
    """For a program that changes nothing, and has an input for each leaf."""
    if not (_may_run(planner, program) and may_ignore_errors()):
        return None
    leaves = [inputs[position] for _, position in sorted(zip(order, program.active, strict=True))]
    done = attempted(planner.matrix, Given(program, request, inputs, [], leaves, order))
    if isinstance(done, Stopped):
        count_anew({})
        return None
    result = program.typed.results.finish(done.outputs, []) if request.wants_value else done.like
    return Found(result, done.matrix)


def _repays(program: Program, inputs: list[Any], request: Request, spent: float) -> bool:
    """Whether earlier calls and this one, on the general path, take as long as compiling."""

    def estimate(seconds: float, outputs: list[Any]) -> float:
        width = sum(np.size(inputs[position]) for position in program.active)
        height = sum(map(np.size, outputs)) if request.order == 1 else width
        return request.order * min(height, width) * (_PASS_SECONDS + _PASS_RUNS * seconds)

    compiling = _LEAST_SECONDS + _COMPILING * program.meter.compiling
    return would_take(compiling - spent, program, inputs, estimate)
