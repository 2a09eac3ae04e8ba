"""What the rules of SciPy's solvers have in common."""

import functools
import inspect
from typing import Any

import numpy as np

from adcompiler import (
    NonFiniteError,
    UnsupportedError,
    closure_convert,
    jvp,
    jvp_rule,
    nondifferentiable,
    pullback,
    pullback_rule,
    stop_gradient,
)


def arguments_of(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Each argument of a call by its name, with the defaults of the installed SciPy."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(zip(bound.signature.parameters, bound.args, strict=False)) | bound.kwargs


# It only moves references, so the differentiated values in its result stay so.
nondifferentiable(arguments_of)


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def require_converged(converged: Any, reason: Any) -> None:
    if not converged:
        raise NonFiniteError(
            "the solver did not converge, so its result has no derivative: "
            + " ".join(str(reason).split()),
            "Start it nearer to the solution, allow it more steps, or change its tolerance.",
        )


def constant_copy(function: Any) -> Any:
    """`function` as it is now, on constants. Its calls leave no trace."""
    converted, leaves = closure_convert(function)
    return functools.partial(converted, stop_gradient(leaves))


@nondifferentiable
def require_repeatable(converted: Any, leaves: Any, calls: Any, floor: float = 0) -> None:
    """`calls` are pairs of arguments and what the callback gave the solver. Its copy must agree."""
    size = max(np.max(np.abs(value), initial=0, where=np.isfinite(value)) for _, value in calls)
    with converted.surroundings.unseen():
        for args, value in calls:
            again = np.ravel(converted(leaves, *stop_gradient(args)))
            if not np.allclose(np.ravel(value), again, 0, 1e-5 * size + floor, equal_nan=True):
                raise UnsupportedError(
                    "the callback gave two values at one point, so it defines no equation to"
                    " differentiate",
                    "Draw random numbers beforehand, and keep no state that changes its result.",
                )


def derived(known: Any, formula: Any, inputs: Any, *more: Any) -> Any:
    """A copy of `known`, which is `formula(inputs, *more)`. That runs only for a derivative."""
    return stop_gradient(known)


@pullback_rule(derived)
def _(known: Any, formula: Any, inputs: Any, *more: Any) -> Any:
    def back(dy: Any) -> Any:
        y, pull = pullback(formula, inputs, *more, argnums=0)
        return None, None, pull(np.reshape(dy, np.shape(y))[()])[0]

    return derived(known, formula, inputs, *more), back


@jvp_rule(derived)
def _(primals: Any, tangents: Any) -> Any:
    known, formula, *rest = primals
    moved = jvp(formula, rest, [tangents[2]] + [None] * (len(rest) - 1))[1]
    return derived(*primals), np.reshape(moved, np.shape(known))[()]


@nondifferentiable
def unseen(problem: Any, method: str, *args: Any) -> Any:
    """Call a method of `problem` on constants, so that its callback leaves no trace."""
    with problem.converted.surroundings.unseen():
        return getattr(problem, method)(*args)


def gradient_of(problem: Any, varied: Any, ends: Any, dy: Any) -> Any:
    """The cotangent of `varied`, by `problem.cotangents(ends, dy)`.

    Its own derivatives are those of the tangent `problem.along((varied, ends), directions)`, which
    is again a solver's result. So each order comes from the rule of the one before.
    """
    return unseen(problem, "cotangents", ends, dy)


def _second_order(problem: Any, inputs: Any, directions: Any, dy: Any) -> tuple[Any, Any]:
    """The tangent, and the cotangents that it gives to the inputs."""
    try:
        moved, pull = pullback(problem.along, inputs, directions, argnums=0)
        return moved, pull(dy)[0]
    except (NonFiniteError, UnsupportedError) as error:
        cause = f"in the equation of the first derivative, {error.cause}"
        raise type(error)(cause, error.remedy, problem.where()) from None


@pullback_rule(gradient_of)
def _(problem: Any, varied: Any, ends: Any, dy: Any) -> Any:
    def back(u: Any) -> Any:
        moved, curved = _second_order(problem, (varied, ends), (u, np.zeros(len(ends))), dy)
        return None, *curved, moved

    return gradient_of(problem, varied, ends, dy), back


@jvp_rule(gradient_of)
def _(primals: Any, tangents: Any) -> Any:
    (problem, varied, ends, dy), (_, u, d_ends, d_dy) = primals, tangents
    curved = _second_order(problem, (varied, ends), (u, d_ends), dy)[1][0]
    straight = gradient_of(problem, varied, ends, d_dy)
    return gradient_of(*primals), [a + b for a, b in zip(curved, straight, strict=True)]
