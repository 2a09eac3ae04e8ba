"""`scipy.optimize`: roots and fixed points, through their equations. `minima` has the rest."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize as optimize

from adcompiler import composition_rule, implicit

from . import minima  # noqa: F401
from .solving import arguments_of, as_tuple, require_converged


def _root(residual: Any, solve: Any, root_of: Any) -> tuple[Any, Any]:
    """The solver's whole result, and the differentiated root in it."""
    results = []

    def solver() -> Any:
        results.append(solve())
        return root_of(results[0])

    x = implicit(residual, solver)()
    return results[0], x


def _with_report(function: Any, given: dict[str, Any]) -> Callable[[], Any]:
    """The call, made so that it says whether it converged."""
    return functools.partial(function, **(given | {"full_output": True}))


def _checked_scalar(result: Any) -> Any:
    require_converged(result[1].converged, result[1].flag)
    return result[0]


def _bracketing(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = arguments_of(function, args, kwargs)
    f, extra = given["f"], as_tuple(given["args"])
    result, x = _root(lambda x: f(x, *extra), _with_report(function, given), _checked_scalar)
    return (x, _holding(result[1], x)) if given["full_output"] else x


def _holding(report: Any, x: Any) -> Any:
    report.root = x
    return report


def _bracketing_rule(function: Any) -> None:
    @composition_rule(function, writes=True)
    def _(*args: Any, **kwargs: Any) -> Any:
        return _bracketing(function, *args, **kwargs)


for _name in ("bisect", "brenth", "brentq", "ridder", "toms748"):
    _bracketing_rule(getattr(optimize, _name))


def _checked_each(result: Any) -> Any:
    # The secant method also reports a failure where it starts at the root. The residual decides.
    require_converged(np.all(result.converged | result.zero_der), "some of its elements failed")
    return result.root


@composition_rule(optimize.newton, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.newton, args, kwargs)
    func, extra, is_scalar = given["func"], given["args"], np.size(given["x0"]) == 1
    solve = _with_report(optimize.newton, given)
    result, x = _root(
        lambda x: func(x, *extra), solve, _checked_scalar if is_scalar else _checked_each
    )
    if not given["full_output"]:
        return x
    return (x, _holding(result[1], x)) if is_scalar else result._replace(root=x)


def _is_flag(derivative: Any) -> bool:
    """Whether an option says that the function returns its derivatives after its value."""
    return not callable(derivative) and bool(derivative)


@composition_rule(optimize.root_scalar, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.root_scalar, args, kwargs)
    f, extra = given["f"], as_tuple(given["args"])
    has_more = _is_flag(given["fprime"]) or _is_flag(given["fprime2"])
    result, x = _root(
        lambda x: f(x, *extra)[0] if has_more else f(x, *extra),
        functools.partial(optimize.root_scalar, **given),
        lambda result: _checked_scalar((result.root, result)),
    )
    return _holding(result, x)


# MINPACK also reports these where it has found the root and can do no better. The residual decides.
_STALLED = (3, 4, 5)


def _checked_system(result: Any) -> Any:
    is_stalled = result.get("method") == "hybr" and result.status in _STALLED
    require_converged(result.success or is_stalled, result.message)
    return result.x


@composition_rule(optimize.root, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.root, args, kwargs)
    fun, extra = given["fun"], as_tuple(given["args"])
    has_more = _is_flag(given["jac"])
    result, x = _root(
        lambda x: fun(x, *extra)[0] if has_more else fun(x, *extra),
        functools.partial(optimize.root, **given),
        _checked_system,
    )
    result["x"] = x
    return result


@composition_rule(optimize.fsolve, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.fsolve, args, kwargs)
    func, extra = given["func"], as_tuple(given["args"])

    def checked(result: Any) -> Any:
        x, _, status, message = result
        require_converged(status == 1 or status in _STALLED, message)
        if status != 1 and not given["full_output"]:
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return x

    result, x = _root(lambda x: func(x, *extra), _with_report(optimize.fsolve, given), checked)
    return (x, *result[1:]) if given["full_output"] else x


@composition_rule(optimize.fixed_point, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.fixed_point, args, kwargs)
    func, extra = given["func"], given["args"]
    solve = functools.partial(optimize.fixed_point, **given)
    return implicit(lambda x: func(x, *extra) - x, solve)()
