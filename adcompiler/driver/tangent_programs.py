"""The programs that are derived from a typed one: with tangents, and with fewer active inputs."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.driver import modules, running
from adcompiler.driver.fallback import remembered
from adcompiler.driver.programs import Program
from adcompiler.ir.nodes import Declined, Function
from adcompiler.runtime import layout
from adcompiler.runtime.device import cupy, to_device, to_host
from adcompiler.typed.tangent_checks import off_zero
from adcompiler.typed.tangents import with_tangents

Positions = Sequence[int]
_DERIVED: weakref.WeakKeyDictionary[Program, dict[Any, Any]] = weakref.WeakKeyDictionary()


def derived(program: Program, key: Any, make: Callable[[], Any]) -> Any:
    known = _DERIVED.setdefault(program, {})
    with contextlib.nullcontext() if key in known else modules.LOCK:
        return remembered(known, key, make)


def _like(program: Program, function: Function, active: Positions) -> Program:
    """A program for a function whose first results are those of `program`."""
    params = [function.body.params[position] for position in active]
    moving = [p for p in (*program.typed.active, *program.typed.moving) if p not in params]
    typed = replace(program.typed, function=function, active=params, moving=moving)
    made = Program(typed, False, memory=program.memory)
    made.count = program.count
    return made


def restricted(program: Program, active: Positions) -> Program:
    """The same program, with only the inputs at some positions active."""
    if list(active) == program.active:
        return program
    made: Program = derived(program, (*active,), lambda: _like(program, program.function, active))
    return made


def tangent_program(program: Program, moving: Positions, careful: bool = True) -> Program:
    """It also takes tangents for the inputs at `moving`, and gives those of what they change.

    The tangents are active, as is all that was. Raises Declined if there is no such program.
    """

    def make() -> Program:
        facts, count = restricted(program, moving).facts, len(program.function.body.params)
        function = with_tangents(program.function, facts, moving, careful)
        return _like(program, function, [*program.active, *range(count, count + len(moving))])

    made: Program = derived(program, ("tangents", careful, *moving), make)
    return made


def tangent_positions(program: Program, moving: Positions) -> dict[int, int]:
    """For each output that has a tangent, where that is among the tangent program's outputs."""
    numbered = enumerate(restricted(program, moving).varying, len(program.function.body.yields))
    return {position: place for place, position in numbered}


def for_order(program: Program, order: int, tangents: int) -> Program | None:
    """The program for derivatives up to `order`; None unless it has so many tangent programs."""
    if not tangents:
        return program
    if program.on_device:
        return None  # a tangent program tests values, and would wait for them

    def make() -> Program | None:
        function = off_zero(program.function, program.facts, order)
        if function is None:
            return None  # not `program` itself, which would then never be freed
        return _like(program, function, program.active)

    checked = deepest = derived(program, min(order, 2), make) or program
    try:
        for _ in range(tangents):
            deepest = tangent_program(deepest, deepest.active)
    except Declined:
        return None
    return checked


def conformed(program: Program, inputs: Sequence[Any], tangents: dict[int, Any]) -> list[Any]:
    """The inputs of the tangent program. A tangent that is written lies as its primal does."""
    given = list(inputs)
    for position, t in tangents.items():
        primal = inputs[position]
        if position in program.written:
            given.append(layout.zeros_alike(primal))
            given[-1][...] = 0 if t is None else to_host(t)
        else:
            given.append(typed_as(program.function.body.params[position], t, primal))
    return given


def typed_as(value: Any, d: Any, primal: Any, on_device: bool = False) -> Any:
    """A derivative, or zero for None, with the type that typed code expects for `value`."""
    dtype, xp = value.type.dtype, cupy() if on_device else np
    d = (
        xp.zeros(np.shape(primal), dtype)
        if d is None
        else to_device(d)
        if on_device
        else to_host(d)
    )
    d = xp.asarray(d if dtype.kind == "c" else np.real(d), dtype)
    return d if on_device or isinstance(primal, np.ndarray) else d[()]


def run(
    program: Program, inputs: list[Any], seeded: tuple[int, ...], careful: bool, backend: str
) -> running.Run:
    """The caller has seen that errors may be ignored."""
    with np.errstate(all="ignore"):
        return running.Run(program, inputs, program.written, seeded, careful, backend)
