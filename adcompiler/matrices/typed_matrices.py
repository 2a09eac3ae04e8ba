"""The matrix of a call that is typed as a whole, from one run of machine code.

Whatever it cannot do is left undone, and the caller takes the general path.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from adcompiler.driver import running
from adcompiler.driver.entry import (
    distinct_leaves,
    is_separate,
    location_of,
    python_function,
    select_for_tape,
)
from adcompiler.driver.fallback import Stopped, attempted
from adcompiler.driver.float_warnings import are_raised, may_ignore_errors
from adcompiler.driver.forward_mode import Call
from adcompiler.driver.options import Options
from adcompiler.driver.programs import Program
from adcompiler.driver.tangent_programs import derived
from adcompiler.driver.tape_calls import at_run_time
from adcompiler.driver.usual_calls import unless_on_edge
from adcompiler.matrices.planners import Given, Planner, Request
from adcompiler.runtime.by_code import ByCode
from adcompiler.runtime.edges import NOTED, count_anew
from adcompiler.structures.changes import restore_structures
from adcompiler.tape.journal import after
from adcompiler.tape.once import Effects
from adcompiler.tape.routes import check_parameters

_FEW_UNKNOWNS = 32  # with fewer, no one call on the general path takes as long as compiling
_LEAST_SECONDS, _COMPILING = 0.3, 3  # the latter in times that of a gradient's kernels
_PASS_SECONDS, _PASS_RUNS = 1e-4, 3  # what a row or a column takes on the general path
_SPENT: ByCode[list[float]] = ByCode()

at_run_time(after)


class Found(NamedTuple):
    """Unless its value was wanted, `result` has only the structure and shapes of the real one."""

    result: Any
    matrix: Any


@contextlib.contextmanager
def on_general_path(function: Any) -> Iterator[None]:
    """The time that it takes counts towards compiling."""
    started = perf_counter()
    yield
    _spent(function)[0] += perf_counter() - started


def _spent(function: Any) -> list[float]:
    if (found := python_function(function)) is None:
        return [0.0]
    return _SPENT.get(found.__code__) or _SPENT.put(found.__code__, [0.0])


def typed_matrix(call: Call, request: Request) -> Found | Callable[..., Any]:
    """Or else the function for the general path, which repeats no effect that has happened."""
    function, arguments, _, options = call
    is_early = _may_wait(options, request) and _spent(function)[0] < _LEAST_SECONDS
    is_small = is_early and sum(map(np.size, arguments.leaves)) < _FEW_UNKNOWNS
    effects: list[Effects] = []  # of the call, and then of its probes
    if not (options.backend == "numpy" or is_small) and may_ignore_errors():
        check_parameters(function, arguments)
        if found := unless_on_edge(call, functools.partial(_attempt, request, effects)):
            return found
    return (
        functools.partial(after, effects[0], function) if effects and effects[0].made else function
    )


def _may_wait(options: Options, request: Request) -> bool:
    """A pattern needs the same kernels on the general path, and must not change with the tier."""
    return options.backend == "auto" and not request.is_sparse


def _attempt(
    request: Request, effects: list[Effects], call: Call, may_stand: Callable[[], bool]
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
    if planner.is_given_up or (program.typed.catches and are_raised()):
        return None
    effects += [] if program.effects is None else [inputs[program.effects]]
    is_waiting = _may_wait(options, request) and not planner.tracer
    if is_waiting and not _repays(program, inputs, request, _spent(function)[0]):
        return None
    order = [positions[id(inputs[position])] for position in program.active]
    done = attempted(planner.matrix, Given(program, request, inputs, exports, leaves, order))
    if isinstance(done, Stopped) or not may_stand():
        return None
    running.commit(program, inputs, done.finals)
    if not (request.wants_value or exports):
        return Found(done.like, done.matrix)
    result = program.typed.results.finish(done.outputs, exports)
    if program.typed.results.changes:
        restore_structures(arguments, leaves, bool(program.written), lambda: location_of(function))
    return Found(result, done.matrix)


def _repays(program: Program, inputs: list[Any], request: Request, spent: float) -> bool:
    """Whether earlier calls and this one, on the general path, take as long as compiling."""
    if spent >= (wanted := _LEAST_SECONDS + _COMPILING * program.meter.compiling):
        return True
    before, started = NOTED.counts.copy(), perf_counter()
    with np.errstate(all="ignore"):
        run = attempted(running.Run, program, inputs, program.written, (), False, "auto")
    count_anew(before)
    if isinstance(run, Stopped):
        return False
    width = sum(np.size(inputs[position]) for position in program.active)
    height = sum(map(np.size, run.outputs[: program.count])) if request.order == 1 else width
    passes = min(height, width)
    seconds = perf_counter() - max(started, run.started)
    return spent + request.order * passes * (_PASS_SECONDS + _PASS_RUNS * seconds) >= wanted
