"""`implicit`: the solution of an equation, differentiated through that equation.

The solver runs untouched. From its result, the tape follows Newton steps in which the Jacobian is
a constant. They leave the value as it is, and each makes one more order of derivatives right.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adcompiler.api.callbacks import Converted, call_opaque, closure_convert
from adcompiler.api.linearised import Linearised, numbers_in
from adcompiler.errors import NonFiniteError
from adcompiler.structures import trees
from adcompiler.structures.vectors import Layout
from adcompiler.tape.core import Tape, handles
from adcompiler.tape.reach import reaches_active

_MOST_EXAMINED = 20


def implicit(residual: Callable[..., Any], solve: Callable[..., Any]) -> Callable[..., Any]:
    """A function of `*args` that gives `x = solve(*args)`, where `residual(x, *args)` is zero.

    Only `residual` is differentiated, so `solve` may be compiled code. `x` is a float, an array or
    a structure of them, and there is one residual for each number in it.
    """
    if not (callable(residual) and callable(solve)):
        raise TypeError("implicit takes two functions: residual(x, *args) and solve(*args)")
    return functools.partial(_solution, residual, solve)


def _solution(residual: Any, solve: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call_opaque(solve, *args, **kwargs)


@handles(_solution)
def _differentiated(tape: Tape, residual: Any, solve: Any, /, *args: Any, **kwargs: Any) -> Any:
    def equations(x: Any) -> Any:
        return residual(x, *args, **kwargs)

    if not reaches_active(tape, [equations, solve]):
        return tape.call(call_opaque, solve, *args, **kwargs)
    converted, leaves = tape.call(closure_convert, equations)
    root = trees.stop_gradient(tape.call(call_opaque, solve, *args, **kwargs))
    if not any(trees.is_float_leaf(leaf) for leaf in trees.leaves(root)):
        raise TypeError(
            f"solve returned a {type(root).__name__} with no float in it. Return floats."
        )
    with converted.surroundings.unseen():  # once, and not for each of its calls
        try:
            system, x = Linearised(converted, root), root
        except NonFiniteError as error:
            raise _at_a_bound(error, converted, root) or error from None
    for _ in range(tape.depth + 1):
        # The residual may write to its argument.
        residuals = numbers_in(tape.call(converted, leaves, tape.call(_copied, x)))
        unknowns = [leaf for leaf in trees.leaves(x) if trees.is_float_leaf(leaf)]
        stepped = iter(tape.call(newton_step, unknowns, residuals, system))
        x = trees.map_floats(lambda leaf: next(stepped), root)  # noqa: B023
    return x


def _at_a_bound(error: NonFiniteError, residual: Converted, root: Any) -> NonFiniteError | None:
    """A better error, if all the equations that fail are of unknowns that rest on a bound.

    A bound is taken to be a number of few digits, or one that is being differentiated.
    """
    if "did not converge" not in error.cause:
        return None
    unknowns = [leaf for leaf in trees.leaves(root) if trees.is_float_leaf(leaf)]
    parts = unknowns, numbers_in(residual(residual.constants, _copied(root))), residual.constants
    x, misses, given = (Layout(part).joined(part) for part in parts)
    failing = np.flatnonzero(np.abs(misses) > 1e-3 * np.abs(misses).max())[:_MOST_EXAMINED]
    bounds = [np.array([0, float(f"{value:.2e}"), *given]) for value in x[failing]]
    nearest = [own[np.argmin(np.abs(own - x[k]))] for k, own in zip(failing, bounds, strict=True)]
    if not len(failing) or not np.allclose(x[failing], nearest, 1e-5, 1e-5):
        return None
    return NonFiniteError(
        f"unknown {failing[0]} rests at {nearest[0]:.6g}, where its residual is"
        f" {misses[failing[0]]:.2g} and not zero: a bound is active there, or else the solver did"
        " not converge",
        "At a bound the equation is `x - bound == 0`, so return `x - np.clip(x - gradient, low,"
        " high)`. SciPy's minimize and least_squares need no ad.implicit, and follow their bounds.",
    )


def _copied(x: Any) -> Any:
    return trees.map_floats(lambda leaf: leaf * 1, x)


def newton_step(unknowns: list[Any], residuals: list[Any], system: Linearised) -> list[Any]:
    """`unknowns - solved(residuals, system, False)`, where the residuals count as zero."""
    return trees.stop_gradient(unknowns)


def solved(parts: list[Any], system: Linearised, transposed: bool) -> list[Any]:
    return system.solve(parts, transposed)
