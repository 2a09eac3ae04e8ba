"""A derivative for each slice, as one derivative of the whole loop.

That holds where the calls are independent. The gradient of their sum, in a row of its own for each
call, has each call's gradient. Their Jacobian in a step that all rows take has each Jacobian.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.api.conventions import positions_in, real_scalar, split_aux, undecorated
from adcompiler.api.derivative import Derivative
from adcompiler.api.gradient import Gradient
from adcompiler.api.jacobians import Jacobian
from adcompiler.api.seeds import float_leaves
from adcompiler.driver.options import Options
from adcompiler.driver.undifferentiated import is_pure
from adcompiler.structures import batches
from adcompiler.structures.arguments import Arguments
from adcompiler.tape.routes import check_parameters
from adcompiler.tape.walks import OUTERMOST

Caller = Callable[..., Any]
Piece = Callable[[Any, int], tuple[Any] | None]  # from rows and their number, to their batch


def at_once(call: Caller, f: Any, given: Any, marks: Any) -> Piece | None:
    """None unless `f` is such a derivative, in floats that lie in plain structures."""
    is_jacobian = isinstance(f, Jacobian) and f.form == "blocks"
    if not (isinstance(f, Gradient) or (is_jacobian and not (f.kind == "hessian" and f.has_aux))):
        return None
    first = first_arguments(f, given, marks)
    if not (first and first.is_tree):  # a row for each call would part what is one object
        return None
    return functools.partial(_derivatives, call, f, first, marks)


def first_arguments(f: Derivative, given: Any, marks: Any) -> Arguments | None:
    """Those of the first call, if its floats are its leaves."""
    first = batches.taken(given, marks, 0)[0]
    arguments = Arguments(first, positions_in(first, f.argnums))
    floats = float_leaves([first[position] for position in arguments.shapes])
    if [*map(id, floats)] != [*map(id, arguments.leaves)] or arguments.has_stand_ins:
        return None
    check_parameters(undecorated(f.function), arguments)
    return arguments


def _derivatives(
    call: Caller, f: Any, first: Arguments, marks: Any, given: Any, count: int
) -> tuple[Any] | None:
    function, numbers = undecorated(f.function), positions_in(first.args, f.argnums)
    if not is_pure(f.options, batches.over_rows, function, given, marks, count):
        return None
    argnums: Any = numbers[0] if isinstance(f.argnums, int) else tuple(numbers)
    rows = functools.partial(batches.over_rows, function)
    if isinstance(f, Gradient) or f.kind == "hessian":
        args, own = list(given[0]), dict(marks[0])
        for at in first.shapes:
            args[at], own[at] = call(batches.tiled, args[at], own[at], count)
        given, marks = (tuple(args), given[1]), {0: own, 1: marks[1]}
        rows = functools.partial(_gradients, function, argnums, f.has_aux, f.options)
    if isinstance(f, Gradient):
        gradients, results = call(rows, given, marks, count)
        return (f.packed(results, gradients),)
    zeros = [OUTERMOST.like(None, leaf) for leaf in first.leaves]
    steps = [first.gradient(at, zeros) if at in first.shapes else None for at in marks[0]]
    settings = {"rows": rows, "given": given, "marks": marks, "count": count}
    if f.kind == "hessian":
        outer = Jacobian("jacobian", _moved, argnums, f.options, f.mode, True, f.form)
        return (call(outer, *steps, **settings)[0],)
    outer = Jacobian(f.kind, _moved, argnums, f.options, f.mode, f.has_aux, f.form)
    return (call(outer, *steps, **settings),)


def _moved(*steps: Any, rows: Any, given: Any, marks: Any, count: int) -> Any:
    return rows((batches.shifted(given[0], steps), given[1]), marks, count)


def _summed(*args: Any, f: Any, kwargs: Any, marks: Any, count: int, has_aux: bool) -> Any:
    results = batches.over_rows(f, (args, kwargs), marks, count)
    values = results[0] if has_aux else results
    # `Gradient` says what is wrong with a structure.
    return values if isinstance(values, (tuple, list, dict)) else np.sum(values), results


def _gradients(
    f: Any, argnums: Any, has_aux: bool, options: Options, given: Any, marks: Any, count: int
) -> tuple[Any, Any]:
    """Those of each row, and the results."""
    settings = {"kwargs": given[1], "marks": marks, "count": count, "has_aux": has_aux}
    gradients, results = Gradient(_summed, argnums, True, False, options)(
        *given[0], f=f, **settings
    )
    real_scalar((split_aux(results)[0] if has_aux else results)[0])
    return gradients, results
