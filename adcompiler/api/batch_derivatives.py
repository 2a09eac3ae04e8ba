"""A derivative for each slice, as one derivative of the whole loop.

That holds where the calls are independent. The gradient of their sum, in a row of its own for each
call, has each call's gradient. Their Jacobian in a step that all rows take has each call's Jacobian.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.api.conventions import positions_in, split_aux, undecorated
from adcompiler.api.gradient import Gradient
from adcompiler.api.jacobians import Jacobian
from adcompiler.driver.plain_calls import is_pure
from adcompiler.structures import batches, trees
from adcompiler.structures.arguments import Arguments
from adcompiler.tape.routes import check_parameters

Caller = Callable[..., Any]
Piece = Callable[[Any, int], tuple[Any] | None]  # from rows and their number, to their batch


def at_once(call: Caller, f: Any, given: Any, marks: Any, count: int) -> Piece | None:
    """None unless `f` is such a derivative, of floats in plain structures."""
    is_jacobian = isinstance(f, Jacobian) and f.form == "blocks"
    if not (isinstance(f, Gradient) or is_jacobian) or (getattr(f, "kind", "") == "hessian" and f.has_aux):
        return None
    first = batches.taken(given, marks, 0)[0]
    positions = positions_in(first, f.argnums)
    arguments = Arguments(first, positions)
    floats = [leaf for at in positions for leaf in trees.leaves(first[at]) if trees.is_float_leaf(leaf)]
    if [*map(id, floats)] != [*map(id, arguments.leaves)] or arguments.has_stand_ins:
        return None
    check_parameters(undecorated(f.function), arguments)
    return functools.partial(_derivatives, call, f, arguments, marks)


def _derivatives(
    call: Caller, f: Any, first: Arguments, marks: Any, given: Any, count: int
) -> tuple[Any] | None:
    (args, kwargs), function = given, undecorated(f.function)
    args, own = list(args), dict(marks[0])
    for position in first.shapes:
        args[position], own[position] = call(batches.tiled, args[position], own[position], count)
    marks, numbers = {0: own, 1: marks[1]}, positions_in(first.args, f.argnums)
    if not is_pure(f.options, batches.over_rows, function, (args, kwargs), marks, count):
        return None
    argnums: Any = numbers[0] if isinstance(f.argnums, int) else tuple(numbers)
    if isinstance(f, Gradient):
        return _gradients(call, f, argnums, (args, kwargs), marks, count)
    zeros = [np.zeros_like(leaf)[()] if np.ndim(leaf) or type(leaf) is not float else 0.0 for leaf in first.leaves]
    steps = [first.gradient(at, zeros) if at in first.shapes else None for at in range(len(args))]
    rows = functools.partial(batches.over_rows, function)
    if f.kind == "hessian":
        inner = Gradient(function, argnums, False, False, f.options)
        rows = functools.partial(_only_gradients, inner, argnums)
    kind = "jacobian" if f.kind == "hessian" else f.kind
    outer = Jacobian(kind, _moved, argnums, f.options, f.mode, f.has_aux, f.form)
    return (call(outer, *steps, rows=rows, given=(args, kwargs), marks=marks, count=count),)


def _moved(*steps: Any, rows: Any, given: Any, marks: Any, count: int) -> Any:
    return rows((batches.shifted(given[0], steps), given[1]), marks, count)


def _summed(*args: Any, f: Any, kwargs: Any, marks: Any, count: int, has_aux: bool) -> Any:
    results = batches.over_rows(f, (args, kwargs), marks, count)
    return np.sum(results[0] if has_aux else results), results


def _total_gradient(f: Gradient, argnums: Any, given: Any, marks: Any, count: int) -> Any:
    total = Gradient(_summed, argnums, True, False, f.options)
    settings = {"kwargs": given[1], "marks": marks, "count": count, "has_aux": f.has_aux}
    return total(*given[0], f=undecorated(f.function), **settings)


def _gradients(
    call: Caller, f: Gradient, argnums: Any, given: Any, marks: Any, count: int
) -> tuple[Any] | None:
    """None for results that are no numbers, of which the first call in a loop then tells."""
    gradients, results = call(_total_gradient, f, argnums, given, marks, count)
    if np.ndim(split_aux(results)[0] if f.has_aux else results) != 1:
        return None
    return (f.packed(results, gradients),)


def _only_gradients(f: Gradient, argnums: Any, given: Any, marks: Any, count: int) -> Any:
    gradients, results = _total_gradient(f, argnums, given, marks, count)
    f.scalar_of(results[0])
    return gradients
