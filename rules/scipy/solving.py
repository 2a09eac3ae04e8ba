"""What the rules of SciPy's solvers have in common."""

import functools
import inspect
from typing import Any

import numpy as np

from adcompiler import (
    MissingRuleError,
    NonFiniteError,
    UnsupportedError,
    closure_convert,
    nondifferentiable,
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


def final(problem: Any, method: str, inputs: Any, *args: Any) -> Any:
    """Call a method of `problem` that gives first derivatives, which are not differentiated again.

    They depend on `inputs`, which are passed so that such an attempt is noticed.
    """
    with problem.converted.surroundings.unseen():
        return getattr(problem, method)(*args)


@pullback_rule(final)
def _(problem: Any, method: str, inputs: Any, *args: Any) -> Any:
    cause = f"the rule for {problem.name} gives first derivatives only"
    raise MissingRuleError(cause, problem.remedy, problem.where())
