"""`scipy.optimize`: minima and least squares, differentiated in the data of their problems."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize as optimize
import scipy.sparse as sparse

from adcompiler import (
    MissingRuleError,
    call_opaque,
    closure_convert,
    composition_rule,
    jacobian,
    stop_gradient,
)

from .optima import Problem, Terms, determined, least, minimiser
from .solving import arguments_of, as_tuple, derived

_OLDER = "brent fmin fmin_bfgs fmin_cg fmin_l_bfgs_b fmin_powell fminbound golden"
_CONSTRAINED = "slsqp", "trust-constr", "cobyla", "cobyqa"
_BOUNDED = "l-bfgs-b", "tnc", "nelder-mead", "powell"
_OPEN = -np.inf, np.inf
_LOSSES: dict[str, Callable[[Any], Any]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


class _Model(NamedTuple):
    """`function(x)` is the objective, or with `loss` the residuals. `bounds` is a pair."""

    function: Any
    bounds: Any = _OPEN
    constraints: Any = ()
    loss: Any = None
    start: Any = None  # it has no slope, but only if the solver converged


def _spread(limits: Any, size: int) -> Any:
    return [np.zeros(size) + limit for limit in limits]


def _terms(model: _Model, x: Any, size: int = 0, wants_value: bool = False) -> Any:
    """Without `x`, the bounds alone. Each function gets a copy, to which it may write."""
    if x is None:
        return _spread(model.bounds, size)
    value = model.function(x * 1.0)
    if wants_value:
        return value
    values, lows, highs = [np.zeros(0)], [np.zeros(0)], [np.zeros(0)]
    for function, *limits in model.constraints:
        values.append(np.ravel(function(x * 1.0)))
        low, high = _spread(limits, len(values[-1]))
        lows.append(low)
        highs.append(high)
    objective = np.sum(value) if model.loss is None else model.loss(value)
    limits = [np.concatenate(lows), np.concatenate(highs)]
    return Terms(objective, _spread(model.bounds, len(x)), np.concatenate(values), limits)


def _bounds_of(converted: Any, size: int, leaves: Any) -> Any:
    return converted(leaves, None, size)


class _Solved:
    """Runs the solver. `read` finds the point and the solver's message in its `result`."""

    def __init__(self, model: _Model, function: Any, given: dict[str, Any], read: Any) -> None:
        converted, self.leaves = closure_convert(functools.partial(_terms, model))
        self.result = call_opaque(function, **given)
        x, message = stop_gradient(read(self.result))
        bounded = functools.partial(_bounds_of, converted, np.size(x))
        self.problem = Problem(converted, bounded, stop_gradient(self.leaves), x, message)

    def of(self, formula: Any, plain: Any, *more: Any) -> Any:
        """A part of the result. `formula(leaves, problem, *more)` runs only if that is used."""
        return derived(stop_gradient(plain) * 1.0, formula, self.leaves, self.problem, *more)

    def point(self, plain: Any) -> Any:
        return determined(self.problem, self.of(minimiser, plain))

    def value(self, plain: Any) -> Any:
        return least(self.problem, self.leaves, stop_gradient(plain))


def _of_object(result: Any) -> tuple[Any, Any]:
    return result.x, result.get("message")


def _of_tuple(result: Any) -> tuple[Any, Any]:
    return result[0] if isinstance(result, tuple) else result, None


# Minima


def _called(function: Any, extra: Any, x: Any) -> Any:
    return function(x, *extra)


def _first_of(function: Any, extra: Any, x: Any) -> Any:
    return function(x, *extra)[0]


def _of_number(function: Any, extra: Any, x: Any) -> Any:
    return function(x[0], *extra)


def _product(matrix: Any, x: Any) -> Any:
    return matrix @ x


def _from_pairs(bounds: Any) -> Any:
    if bounds is None:
        return _OPEN
    if isinstance(bounds, optimize.Bounds):
        return bounds.lb, bounds.ub
    return [
        np.array([end if pair[k] is None else np.sum(pair[k]) for pair in bounds], float)
        for k, end in enumerate(_OPEN)
    ]


def _constraints(given: Any) -> list[Any]:
    """Each as a function and its two limits."""
    found: list[Any] = []
    for one in given if isinstance(given, (list, tuple)) else () if given is None else [given]:
        if isinstance(one, dict):
            function = functools.partial(_called, one["fun"], tuple(one.get("args", ())))
            found.append((function, 0.0, 0.0 if one["type"].lower() == "eq" else np.inf))
        elif isinstance(one, optimize.NonlinearConstraint):
            found.append((one.fun, one.lb, one.ub))
        elif isinstance(one, optimize.LinearConstraint):
            found.append((functools.partial(_product, one.A), one.lb, one.ub))
        else:
            found.append((np.copy, one.lb, one.ub))
    return found


def _minimum(function: Any, given: dict[str, Any], model: _Model) -> Any:
    solved = _Solved(model, function, given, _of_object)
    result = solved.result
    result["x"], result["fun"] = solved.point(result.x), solved.value(result.fun)
    return result


@composition_rule(optimize.minimize, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.minimize, args, kwargs)
    form = _first_of if given["jac"] is True else _called
    objective = functools.partial(form, given["fun"], as_tuple(given["args"]))
    # SciPy only warns of limits that a method ignores.
    method = given["method"].lower() if isinstance(given["method"], str) else _CONSTRAINED[0]
    limits = (
        _from_pairs(given["bounds"] if method in (*_CONSTRAINED, *_BOUNDED) else None),
        _constraints(given["constraints"] if method in _CONSTRAINED else None),
    )
    return _minimum(optimize.minimize, given, _Model(objective, *limits, start=given["x0"]))


@composition_rule(optimize.minimize_scalar, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.minimize_scalar, args, kwargs)
    objective = functools.partial(_of_number, given["fun"], as_tuple(given["args"]))
    bounds = _from_pairs(None if given["bounds"] is None else [given["bounds"]])
    model = _Model(objective, bounds, start=given["bracket"])
    return _minimum(optimize.minimize_scalar, given, model)


def _older_rule(name: str) -> None:
    """These return the point, or a tuple that starts with it and the least value."""
    function = getattr(optimize, name)

    @composition_rule(function, writes=True)
    def _(*args: Any, **kwargs: Any) -> Any:
        given = arguments_of(function, args, kwargs)
        form, bounds = _called if "x0" in given else _of_number, given.get("bounds")
        if "approx_grad" in given and not given["approx_grad"] and given["fprime"] is None:
            form = _first_of
        bounds = [(given["x1"], given["x2"])] if "x1" in given else bounds
        objective = functools.partial(form, next(iter(given.values())), as_tuple(given["args"]))
        model = _Model(objective, _from_pairs(bounds), start=given.get("x0", given.get("brack")))
        solved = _Solved(model, function, given, _of_tuple)
        if not isinstance(result := solved.result, tuple):
            return solved.point(result)
        second = result[1] if isinstance(result[1], list) else solved.value(result[1])
        return solved.point(result[0]), second, *result[2:]


for _name in _OLDER.split():
    _older_rule(_name)


# What holds limits. SciPy's own code checks them, and then they are set again.

_BOUNDS, _LINEAR = optimize.Bounds.__init__, optimize.LinearConstraint.__init__
_NONLINEAR = optimize.NonlinearConstraint.__init__


@composition_rule(_BOUNDS, writes=True)
def _(self: Any, lb: Any = -np.inf, ub: Any = np.inf, keep_feasible: Any = False) -> None:
    call_opaque(_BOUNDS, self, lb, ub, keep_feasible)
    self.lb, self.ub = (np.zeros(self.lb.shape) + limit for limit in (lb, ub))


@composition_rule(_LINEAR, writes=True)
def _(self: Any, A: Any, lb: Any = -np.inf, ub: Any = np.inf, keep_feasible: Any = False) -> None:
    call_opaque(_LINEAR, self, A, lb, ub, keep_feasible)
    self.A = A if sparse.issparse(A) else np.atleast_2d(A).astype(float)
    self.lb, self.ub = _spread((lb, ub), len(self.lb))


@composition_rule(_NONLINEAR, writes=True)
def _(*args: Any, **kwargs: Any) -> None:
    call_opaque(_NONLINEAR, *args, **kwargs)


# Least squares


def _cost(loss: Any, scale: Any, residuals: Any) -> Any:
    return scale**2 * np.sum(loss((np.atleast_1d(residuals) / scale) ** 2)) / 2


def _squares(function: Any, options: dict[str, Any], start: Any = None) -> _Model:
    loss, bounds = options.get("loss", "linear"), options.get("bounds", _OPEN)
    rho = functools.partial(_first_of, loss, ()) if callable(loss) else _LOSSES.get(loss)
    scale = 1.0 if loss == "linear" else options.get("f_scale", 1.0)
    bounds = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    return _Model(function, bounds, (), functools.partial(_cost, rho, scale), start)


def _values(x: Any, leaves: Any, problem: Problem) -> Any:
    return np.ravel(problem.converted(leaves, x, 0, True))


def _residuals(leaves: Any, problem: Problem) -> Any:
    return _values(minimiser(leaves, problem), leaves, problem)


def _slopes(leaves: Any, problem: Problem) -> Any:
    return jacobian(_values, **problem.settings)(minimiser(leaves, problem), leaves, problem)


def _covariance(leaves: Any, problem: Problem, is_absolute: bool) -> Any:
    slopes = _slopes(leaves, problem)
    inverse, spare = np.linalg.pinv(slopes), slopes.shape[0] - slopes.shape[1]
    variance = 1.0 if is_absolute else np.sum(_residuals(leaves, problem) ** 2) / max(spare, 1)
    return variance * inverse @ inverse.T


def _with_keywords(function: Any, extra: Any, keywords: Any, x: Any) -> Any:
    return function(x, *extra, **keywords)


@composition_rule(optimize.least_squares, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.least_squares, args, kwargs)
    function = functools.partial(_with_keywords, given["fun"], given["args"], given["kwargs"] or {})
    model = _squares(function, given, given["x0"])
    solved = _Solved(model, optimize.least_squares, given, _of_object)
    result = solved.result
    result["x"], result["cost"] = solved.point(result.x), solved.value(result.cost)
    result["fun"] = solved.of(_residuals, result.fun)
    if given["loss"] == "linear" and isinstance(result.jac, np.ndarray):
        result["jac"] = solved.of(_slopes, result.jac)
    return result


@composition_rule(optimize.leastsq, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.leastsq, args, kwargs)
    function = functools.partial(_called, given["func"], as_tuple(given["args"]))
    solved = _Solved(_squares(function, {}, given["x0"]), optimize.leastsq, given, _of_tuple)
    x, *rest = solved.result
    if given["full_output"] and rest[0] is not None:
        rest[0] = solved.of(_covariance, rest[0], True)
        rest[1]["fvec"] = solved.of(_residuals, rest[1]["fvec"])
    return solved.point(x), *rest


def _misfits(f: Any, x: Any, y: Any, sigma: Any, p: Any) -> Any:
    misfits = f(x, *p) - y
    if np.ndim(sigma) == 2 and np.size(sigma) > 1:
        return np.linalg.solve(np.linalg.cholesky(sigma), misfits)
    return misfits / sigma


@composition_rule(optimize.curve_fit, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.curve_fit, args, kwargs)
    x, y = given["xdata"], np.asarray(given["ydata"], float)
    x = np.asarray(x, float) if isinstance(x, (list, tuple, np.ndarray)) else x
    sigma: Any = 1.0 if given["sigma"] is None else np.asarray(given["sigma"], float)
    if given["nan_policy"] == "omit":
        kept = ~np.isnan(stop_gradient(y + np.sum(np.reshape(x, (-1, len(y))), axis=0)))
        x, y = np.asarray(x)[..., kept], y[kept]
        sigma = sigma[np.ix_(*[kept] * np.ndim(sigma))] if np.size(sigma) > 1 else sigma
    model = _squares(functools.partial(_misfits, given["f"], x, y, sigma), given, given["p0"])
    solved = _Solved(model, optimize.curve_fit, given, _of_tuple)
    best, covariance, *rest = solved.result
    if given.get("loss", "linear") == "linear":
        covariance = solved.of(_covariance, covariance, bool(given["absolute_sigma"]))
    if rest:
        rest[0]["fvec"] = solved.of(_residuals, rest[0]["fvec"])
    return solved.point(best), covariance, *rest


def _linear_misfits(a: Any, b: Any, x: Any) -> Any:
    return a @ x - b


def _linear(a: Any, b: Any, bounds: Any) -> _Model:
    if not isinstance(a, (np.ndarray, list, tuple)) and not sparse.issparse(a):
        cause = "the rules for linear least squares do not cover a LinearOperator"
        raise MissingRuleError(cause, "Pass a matrix, or use least_squares.")
    a = a if sparse.issparse(a) else np.atleast_2d(a)
    return _squares(functools.partial(_linear_misfits, a, np.ravel(b)), {"bounds": bounds})


def _distance(leaves: Any, problem: Problem) -> Any:
    return np.linalg.norm(_residuals(leaves, problem))


@composition_rule(optimize.nnls, writes=True)
def _(A: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    solve = functools.partial(optimize.nnls, A, b, *args)
    solved = _Solved(_linear(A, b, (0.0, np.inf)), solve, kwargs, _of_tuple)
    return solved.point(solved.result[0]), solved.of(_distance, solved.result[1])


@composition_rule(optimize.lsq_linear, writes=True)
def _(*args: Any, **kwargs: Any) -> Any:
    given = arguments_of(optimize.lsq_linear, args, kwargs)
    model = _linear(given["A"], given["b"], given["bounds"])
    solved = _Solved(model, optimize.lsq_linear, given, _of_object)
    result = solved.result
    result["x"], result["cost"] = solved.point(result.x), solved.value(result.cost)
    result["fun"] = solved.of(_residuals, result.fun)
    return result
