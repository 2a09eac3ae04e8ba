"""A batch of calls that change nothing, or of their gradients, from one run of machine code.

Whatever it cannot do is left undone, and the caller makes the calls in a loop.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.api.batch_derivatives import first_arguments
from adcompiler.api.conventions import undecorated
from adcompiler.api.gradient import Gradient
from adcompiler.driver.batch_kernels import Asked, BatchKernel, Rows
from adcompiler.driver.entry import by_leaf, distinct_leaves, is_separate, select_for_tape
from adcompiler.driver.fallback import Stopped, attempted
from adcompiler.driver.float_warnings import are_raised, may_ignore_errors
from adcompiler.driver.forward_mode import Call
from adcompiler.driver.options import Options
from adcompiler.driver.programs import Program
from adcompiler.driver.repaying import spent_on, would_take
from adcompiler.driver.tangent_programs import derived
from adcompiler.driver.usual_calls import unless_on_edge
from adcompiler.runtime.speculation import Abandoned, Refused
from adcompiler.structures import batches
from adcompiler.structures.arguments import Arguments

_PATIENCE = 3  # calls in a row for which a kernel ran in vain
_GRADIENT_RUNS = 3  # forward passes that a gradient takes as long as


class _Runner:
    """Keeps the kernels of one program."""

    def __init__(self) -> None:
        self.kernels: dict[bool, BatchKernel] = {}
        self.careful, self.misses = False, 0

    def rows(self, program: Program, asked: Asked, inputs: list[Any], count: int) -> Rows:
        """Products are first taken plainly, and again with care if that leaves NaN."""
        self.misses += 1
        while True:
            make = functools.partial(BatchKernel, program, asked, careful := self.careful)
            kernel = self.kernels[careful] = derived(program, (BatchKernel, asked, careful), make)
            try:
                found = kernel.rows(inputs, count)
            except Refused:
                self.misses = _PATIENCE
                raise Abandoned from None
            if kernel.is_on_disk and not program.meter.is_noted:
                program.meter.note_compiled()
            if found:
                self.misses = 0
                return found
            self.careful = True


def whole_batch(f: Any, options: Options, given: Any, marks: Any, count: int) -> tuple[Any] | None:
    backends = options.backend, (f.options if type(f) is Gradient else options).backend
    if "numpy" in backends or not may_ignore_errors():
        return None
    backend = "native" if "native" in backends else "auto"
    if type(f) is not Gradient:
        options = options._replace(backend=backend, mutation="rewrite")
        call = f, Arguments(given[0], ()), given[1], options
        return _attempt(None, marks, count, call, lambda: True)
    if not (first := first_arguments(f, given, marks)):
        return None
    arguments = Arguments(given[0], [*first.shapes])
    if len(arguments.leaves) != len(first.leaves) or arguments.converted:
        return None
    call = undecorated(f.function), arguments, given[1], f.options._replace(backend=backend)
    return unless_on_edge(call, functools.partial(_attempt, f, marks, count))


def _attempt(
    gradient: Gradient | None, marks: Any, count: int, call: Call, may_stand: Callable[[], bool]
) -> tuple[Any] | None:
    function, arguments, kwargs, options = call
    leaves, number = distinct_leaves(arguments), np.intp(0)
    positions = {id(leaf): position for position, leaf in enumerate(leaves)}
    given = arguments.with_leaves(leaves), kwargs
    roots: Any = batches.one_call, (function, given, marks, number), {}
    if not (selected := select_for_tape(roots, lambda value: id(value) in positions, options)):
        return None
    program, inputs, exports = selected
    mapped = {*map(id, batches.mapped_arrays(given, marks))}
    numbers = [i for i, x in enumerate(inputs) if x is number]
    if exports or len(numbers) != 1 or not _is_fit(program, gradient):
        return None
    wants_value = not gradient or gradient.with_value or gradient.has_aux
    indexed = tuple(position for position in program.arrays if id(inputs[position]) in mapped)
    asked = Asked(numbers[0], indexed, wants_value)
    runner: _Runner = derived(program, (_Runner, asked), _Runner)
    if runner.misses >= _PATIENCE or not is_separate(program, inputs, leaves, arguments):
        return None
    if options.backend == "auto" and not runner.kernels:
        runs = count * (_GRADIENT_RUNS if gradient else 1)
        left = program.meter.compiling - spent_on(function)
        if not would_take(left, program, inputs, lambda seconds, _: seconds * runs):
            return None
    rows = attempted(runner.rows, program, asked, inputs, count)
    if isinstance(rows, Stopped) or not may_stand():
        return None
    result = None
    if wants_value:
        result = program.typed.results.built(rows.outputs, [])
        result = batches.completed(result, rows.outputs, count)
    if not gradient:
        return (result,)
    order = [positions[id(inputs[position])] for position in program.active]
    totals = by_leaf(zip(order, rows.cotangents, strict=True))
    for position, leaf in enumerate(leaves):
        if position not in totals:
            shape = np.shape(leaf)[id(leaf) in mapped :]
            totals[position] = np.zeros((count, *shape), np.result_type(leaf))
    cotangents = [totals[position] for position in range(len(leaves))]
    return (gradient.packed(result, gradient.structured(None, arguments, cotangents)),)


def _is_fit(program: Program, gradient: Gradient | None) -> bool:
    """Whether it changes nothing, and its result is the outputs in a fixed structure."""
    results, outputs = program.typed.results, program.function.body.yields
    if program.written or program.on_device or results.changes or results.columns:
        return False
    if program.effects is not None or (program.typed.catches and are_raised()):
        return False
    if not gradient:
        return True
    value: Any = results.built(outputs, [])
    if gradient.has_aux:
        value = value[0] if isinstance(value, (tuple, list)) and len(value) == 2 else None
    is_seeded = any(value is outputs[position] for position in program.seeded)
    return is_seeded and value.type.dtype.kind == "f"
