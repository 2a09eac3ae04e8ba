"""Typed programs that compute tangents, and the two pure maps that all their derivatives are.

`evaluate` runs a program, and `transpose` its pullback. The derivative of either is again one of
the two, on the program's tangent program. So derivatives of any order run as typed code.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from adcompiler.compiler import modules
from adcompiler.compiler.faults import as_untyped
from adcompiler.compiler.programs import Program
from adcompiler.compiler.running import Run
from adcompiler.ir.nodes import Function, Untyped, Value
from adcompiler.runtime import layout
from adcompiler.transform.forward import with_tangents
from adcompiler.transform.forward_checks import off_zero

Active = Literal["none", "primals", "all"]
_DERIVED: weakref.WeakKeyDictionary[Program, dict[Any, Any]] = weakref.WeakKeyDictionary()


def _derived(program: Program, key: Any, make: Callable[[], Any]) -> Any:
    known = _DERIVED.setdefault(program, {})
    if key not in known:
        with modules.LOCK:
            try:
                known.setdefault(key, make())
            except Exception as error:
                failure = as_untyped(error)
                known[key] = Untyped(failure.reason, failure.at)
    if isinstance(known[key], Untyped):
        raise Untyped(known[key].reason, known[key].at)
    return known[key]


def _like(program: Program, function: Function, active: list[Value]) -> Program:
    """A program for a function whose first results are those of `program`."""
    made = Program(replace(program.typed, function=function, active=active), False)
    made.count = program.count
    return made


def tangent_program(program: Program, active: Active = "all", careful: bool = True) -> Program:
    """It also takes the tangents of the active inputs, and gives those of the varying outputs.

    `active` says in which of its inputs it can be differentiated. Raises Untyped if there is none.
    """

    def transformed() -> Function:
        return with_tangents(program.function, program.facts, program.active, careful)

    def make() -> Program:
        function = _derived(program, ("function", careful), transformed)
        params, count = function.body.params, len(program.function.body.params)
        primals = [params[position] for position in program.active]
        chosen = {"none": [], "primals": primals, "all": [*primals, *params[count:]]}[active]
        return _like(program, function, chosen)

    made: Program = _derived(program, (active, careful), make)
    return made


def tangent_position(program: Program, position: int) -> int:
    """Where the tangent of an output is among the outputs of the tangent program."""
    return len(program.function.body.yields) + program.varying.index(position)


def for_order(program: Program, order: int, tangents: int) -> Program | None:
    """The program for derivatives up to `order`; None unless it has so many tangent programs."""
    if not tangents:
        return program

    def make() -> Program | None:
        function = off_zero(program.function, program.facts, order)
        if function is None:
            return None  # not `program` itself, which would then never be freed
        return _like(program, function, [function.body.params[i] for i in program.active])

    checked = deepest = _derived(program, min(order, 2), make) or program
    try:
        for _ in range(tangents - 1):
            deepest = tangent_program(deepest)
        tangent_program(deepest, "none")
    except Untyped:
        return None
    return checked


def conformed(program: Program, inputs: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
    """The inputs of the tangent program. A tangent that is written lies as its primal does."""
    given = list(inputs)
    for position, t in zip(program.active, tangents, strict=True):
        primal = inputs[position]
        if position in program.written:
            given.append(layout.zeros_alike(primal))
            given[-1][...] = 0 if t is None else t
        else:
            given.append(typed_as(program.function.body.params[position], t, primal))
    return given


def typed_as(value: Any, d: Any, primal: Any) -> Any:
    """A derivative, or zero for None, with the type that typed code expects for `value`."""
    dtype = value.type.dtype
    if d is None:
        d = np.zeros(np.shape(primal), dtype)
    d = np.asarray(d if dtype.kind == "c" else np.real(d), dtype)
    return d if isinstance(primal, np.ndarray) else d[()]


def may_ignore_errors() -> bool:
    """A tangent program runs under `np.errstate(all="ignore")`, which must hide no exception."""
    return {"warn", "ignore"}.issuperset(np.geterr().values())


def run(
    program: Program, inputs: list[Any], seeded: tuple[int, ...], careful: bool, backend: str
) -> Run:
    with np.errstate(all="ignore"):
        return Run(program, inputs, program.written, seeded, careful, backend)
