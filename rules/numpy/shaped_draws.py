"""Draws whose parameters change the distribution's shape, for a fixed state of the generator.

Each is the derivative of NumPy's own algorithm, on the bits that it accepted. The standard draws
behind a result are drawn again, and a result that they do not reproduce is refused.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from adcompiler import MissingRuleError, composition_rule, elementwise_rule, stop_gradient

from ..helpers import chain
from ..own import with_value
from ..refusals import undefined_where
from .replaying import both, set_state, state_of

_REMEDY = "Pass uniform draws through the distribution's quantile function, such as gamma.ppf."


def _replayed(rng: Any, name: str, args: Any, again: Callable[..., Any], **named: Any) -> Any:
    """The library's draw, with the derivative of `again(shape)`, which takes the same bits."""
    before = state_of(rng)
    y = getattr(rng, name)(*stop_gradient(args), **named)
    after = state_of(rng)
    set_state(rng, before)
    with np.errstate(all="ignore"):
        followed = again(np.shape(y))
    set_state(rng, after)
    rounding = 1e-4 if np.result_type(y) == np.float32 else 1e-9
    spread = rounding * np.max(np.abs(y), initial=0, where=np.isfinite(y))
    if not np.allclose(y, stop_gradient(followed), 0, spread, equal_nan=True):
        cause = f"no derivative is known for the way in which {name} draws with these parameters"
        raise MissingRuleError(cause, _REMEDY)
    return with_value(y, followed)


def _away_from_one(shape: Any) -> Any:
    cause = "NumPy changes its method for gamma draws at a shape of 1, where they jump"
    return undefined_where(shape, stop_gradient(shape) == 1, cause, _REMEDY)


def gamma_draw(draw: Any, shape: Any) -> Any:
    """A standard gamma draw, which moves with its shape."""
    return draw * 1.0


def _gamma_slope(y: Any, draw: Any, a: Any) -> Any:
    # Above one, y = b (1 + x / sqrt(9 b))³ for a normal x, where b = a - 1/3.
    root = np.cbrt(y / (a - 1 / 3))
    # Below it, y**a is a uniform u, or from 1 - a on is 1 - a - a log((1 - u) / a).
    power = y**a
    beyond = np.where(power > 1 - a, (power - 1 + a) / (a * power), 0)
    return np.where(a >= 1, root * root * (3 - root) / 2, chain(y, beyond - np.log(y)) / a)


elementwise_rule(gamma_draw, None, _gamma_slope)


def _gammas(rng: Any, shapes: Any, size: Any, *dtype: Any) -> Any:
    return gamma_draw(
        rng.standard_gamma(stop_gradient(shapes), size, *dtype), _away_from_one(shapes)
    )


def _double(x: Any) -> Any:
    return np.asarray(x, np.float64)


def _pair(first: Any, second: Any, size: Any) -> Any:
    """Two parameters in the order in which their draws are made."""
    return np.stack([np.broadcast_to(_double(x), size) for x in (first, second)], -1)


@composition_rule(*both("standard_gamma"), writes=True)
def _(self: Any, shape: Any, size: Any = None, dtype: Any = np.float64) -> Any:
    more = [dtype] * isinstance(self, Generator)
    return _replayed(
        self,
        "standard_gamma",
        (shape, size, *more),
        lambda size: _gammas(self, _double(shape), size, *more),
    )


@composition_rule(*both("gamma"), writes=True)
def _(self: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    def again(size: Any) -> Any:
        return _double(scale) * _gammas(self, _double(shape), size)

    return _replayed(self, "gamma", (shape, scale, size), again)


@composition_rule(*both("chisquare"), writes=True)
def _(self: Any, df: Any, size: Any = None) -> Any:
    return _replayed(self, "chisquare", (df, size), lambda s: 2 * _gammas(self, _double(df) / 2, s))


@composition_rule(*both("f"), writes=True)
def _(self: Any, dfnum: Any, dfden: Any, size: Any = None) -> Any:
    def again(size: Any) -> Any:
        halves = _pair(dfnum, dfden, size) / 2
        means = _gammas(self, halves, halves.shape) / halves
        return means[..., 0] / means[..., 1]

    return _replayed(self, "f", (dfnum, dfden, size), again)


@composition_rule(*both("dirichlet"), writes=True)
def _(self: Any, alpha: Any, size: Any = None) -> Any:
    def again(size: Any) -> Any:
        parts = _gammas(self, _double(alpha), size)
        return parts / np.sum(parts, -1, keepdims=True)

    return _replayed(self, "dirichlet", (alpha, size), again)


def _normals_and_gammas(rng: Any, shapes: Any) -> Any:
    pairs = [(rng.standard_normal(), rng.standard_gamma(a)) for a in shapes.ravel().tolist()]
    return np.reshape(pairs, (*shapes.shape, 2))


@composition_rule(*both("standard_t"), writes=True)
def _(self: Any, df: Any, size: Any = None) -> Any:
    def again(size: Any) -> Any:
        half = np.broadcast_to(_double(df) / 2, size)
        draws = _normals_and_gammas(self, stop_gradient(half))
        return draws[..., 0] * np.sqrt(half / gamma_draw(draws[..., 1], _away_from_one(half)))

    return _replayed(self, "standard_t", (df, size), again)


def _beta_parts(rng: Any, shapes: Any) -> Any:
    """Two gamma draws for each pair of shapes; or for small ones, Jöhnk's two uniforms."""

    def one(a: float, b: float) -> Any:
        while max(a, b) <= 1:
            u, v = rng.random(2).tolist()
            if u ** (1 / a) + v ** (1 / b) <= 1 and u + v > 0:
                return u, v
        return rng.standard_gamma(a), rng.standard_gamma(b)

    if np.all(np.max(shapes, -1) > 1):
        return rng.standard_gamma(shapes)
    return np.reshape([one(*pair) for pair in shapes.reshape(-1, 2).tolist()], shapes.shape)


@composition_rule(*both("beta"), writes=True)
def _(self: Any, a: Any, b: Any, size: Any = None) -> Any:
    def again(size: Any) -> Any:
        shapes = _away_from_one(_pair(a, b, size))
        fixed = stop_gradient(shapes)
        parts, is_small = _beta_parts(self, fixed), np.max(fixed, -1, keepdims=True) <= 1
        logs = np.where(is_small, np.log(parts) / shapes, np.log(gamma_draw(parts, shapes)))
        return np.exp(-np.logaddexp(0, logs[..., 1] - logs[..., 0]))

    return _replayed(self, "beta", (a, b, size), again)


def _from_exponential(name: str, formula: Callable[[Any, Any], Any]) -> None:
    @composition_rule(*both(name), writes=True)
    def _(self: Any, a: Any, size: Any = None) -> Any:
        def again(size: Any) -> Any:
            return formula(self.standard_exponential(size), _double(a))

        return _replayed(self, name, (a, size), again)


_from_exponential("weibull", lambda e, a: e ** (1 / a))
_from_exponential("pareto", lambda e, a: np.expm1(e / a))
_from_exponential("power", lambda e, a: (-np.expm1(-e)) ** (1 / a))


@composition_rule(*both("triangular"), writes=True)
def _(self: Any, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
    def again(size: Any) -> Any:
        low, peak, high, u = _double(left), _double(mode), _double(right), self.random(size)
        width = high - low
        is_rising = u <= (peak - low) / width
        root = np.sqrt(width * np.where(is_rising, u * (peak - low), (1 - u) * (high - peak)))
        return np.where(is_rising, low + root, high - root)

    return _replayed(self, "triangular", (left, mode, right, size), again)


@composition_rule(*both("wald"), writes=True)
def _(self: Any, mean: Any, scale: Any, size: Any = None) -> Any:
    """For a draw `y`, `(y - mean)² scale / (mean² y)` is the square of a normal one."""
    mean, scale = _double(mean), _double(scale)
    fixed_mean, fixed_scale = stop_gradient((mean, scale))
    y = self.wald(fixed_mean, fixed_scale, size)
    normal = (y / fixed_mean - 1) * np.sqrt(fixed_scale / y)
    return with_value(y, mean * np.exp(2 * np.arcsinh(normal * np.sqrt(mean / scale) / 2)))


@composition_rule(*both("multivariate_normal"), writes=True)
def _(
    self: Any,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: float = 1e-8,
    *,
    method: str = "svd",
) -> Any:
    is_new = isinstance(self, Generator)

    def again(size: Any) -> Any:
        if method == "cholesky":
            factor = np.linalg.cholesky(_double(cov))
        elif method == "eigh":
            values, vectors = np.linalg.eigh(_double(cov))
            factor = vectors * np.sqrt(np.abs(values))
        else:
            u, values, vh = np.linalg.svd(_double(cov))
            factor = (u if is_new else vh.T) * np.sqrt(values)
        return _double(mean) + self.standard_normal(size) @ factor.T

    named = {"method": method} if is_new or method != "svd" else {}
    return _replayed(
        self, "multivariate_normal", (mean, cov, size, check_valid, tol), again, **named
    )
