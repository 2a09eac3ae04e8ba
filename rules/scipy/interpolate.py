"""`scipy.interpolate`: piecewise polynomials, and interpolation on a grid.

The constructors are SciPy's own Python code, which is followed.
"""

import itertools
import math
from typing import Any

import numpy as np
import scipy.interpolate as interpolate

from adcompiler import (
    MissingRuleError,
    composition_rule,
    nondifferentiable,
    pullback_rule,
    stop_gradient,
)

from ..helpers import chain
from ..own import with_value
from .bsplines import period, plainly, tensor_values
from .fitted_splines import through_grid


def _piece_of(breaks: Any, x: Any) -> Any:
    sign = 1 if breaks[-1] >= breaks[0] else -1
    return np.clip(np.searchsorted(sign * breaks, sign * x, "right") - 1, 0, len(breaks) - 2)


def _factors(count: int, nu: int, ndim: int) -> tuple[Any, Any]:
    """The factor and the exponent in each term's derivative of order `nu`; for -1, its integral."""
    powers = range(count - 1, -1, -1)
    factors = [math.perm(power, nu) if nu >= 0 else 1 / (power + 1) for power in powers]
    shape = (-1,) + (1,) * (ndim - 1)
    return np.reshape(factors, shape), np.reshape(np.maximum(np.subtract(powers, nu), 0), shape)


def _terms(c: Any, offsets: Any, nu: int) -> Any:
    factors, exponents = _factors(len(c), nu, c.ndim)
    return factors * np.reshape(offsets, (-1,) + (1,) * (c.ndim - 2)) ** exponents


def polynomials(c: Any, piece: Any, offsets: Any, nu: int) -> Any:
    """The derivative of order `nu` of these pieces, at these distances from their starts."""
    return np.sum(c[:, piece] * _terms(c, offsets, nu), axis=0)


@pullback_rule(polynomials)
def _(c: Any, piece: Any, offsets: Any, nu: int) -> Any:
    def back(dy: Any) -> Any:
        def d_c() -> Any:
            d = np.zeros((c.shape[1], len(c), *c.shape[2:]), dy.dtype)
            np.add.at(d, piece, np.swapaxes(chain(dy, _terms(c, offsets, nu)), 0, 1))
            return np.swapaxes(d, 0, 1)

        def d_offsets() -> Any:
            slopes = np.conj(polynomials(c, piece, offsets, nu + 1))
            return np.sum(chain(dy, slopes), axis=tuple(range(1, dy.ndim)))

        return d_c, None, d_offsets

    return polynomials(c, piece, offsets, nu), back


nondifferentiable(_piece_of, _factors)


@composition_rule(interpolate.PPoly.__call__, writes=True)
def _(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if not isinstance(self, interpolate.PPoly):
        cause = f"no derivative is known for {type(self).__name__}"
        raise MissingRuleError(cause, "Convert it with PPoly.from_bernstein_basis.")
    plain = plainly(interpolate.PPoly.__call__, self, x, nu, extrapolate)
    extrapolate, points = self.extrapolate if extrapolate is None else extrapolate, np.ravel(x)
    breaks, c = self.x, self.c
    points = period(breaks, points)[1] if extrapolate == "periodic" else points
    piece = _piece_of(breaks, points)
    y = polynomials(c, piece, points - breaks[piece], nu)
    if not extrapolate:  # NaN outside is a constant, which the program may replace
        is_inside = (points - breaks[0]) * (points - breaks[-1]) <= 0
        y = np.where(np.reshape(is_inside, (-1,) + (1,) * (y.ndim - 1)), y, 0)
    y, count = np.reshape(y, np.shape(x) + c.shape[2:]), np.ndim(x)
    y = np.moveaxis(y, range(count), range(self.axis, self.axis + count)) if self.axis else y
    return with_value(plain, y)


def _areas_before(c: Any, breaks: Any) -> Any:
    """The integral from the first break to each."""
    areas = np.cumsum(polynomials(c, np.arange(c.shape[1]), np.diff(breaks), -1), axis=0)
    return np.concatenate([np.zeros((1, *areas.shape[1:]), areas.dtype), areas])


@composition_rule(interpolate.PPoly.integrate, writes=True)
def _(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    plain = plainly(interpolate.PPoly.integrate, self, a, b, extrapolate)
    breaks, c, limits = self.x, self.c, np.array([a, b], float)
    areas, whole = _areas_before(c, breaks), 0
    if (self.extrapolate if extrapolate is None else extrapolate) == "periodic":
        turns, limits = period(breaks, limits)
        whole = (turns[1] - turns[0]) * areas[-1]
    piece = _piece_of(breaks, limits)
    ends = areas[piece] + polynomials(c, piece, limits - breaks[piece], -1)
    return with_value(plain, ends[1] - ends[0] + whole)


@composition_rule(interpolate.PPoly.antiderivative, writes=True)
def _(self: Any, nu: int = 1) -> Any:
    if nu <= 0:
        return self.derivative(-nu)
    result, c = stop_gradient(self).antiderivative(nu), self.c
    for _ in range(nu):
        powers = np.reshape(np.arange(len(c), 0, -1), (-1,) + (1,) * (c.ndim - 1))
        c = np.concatenate([c / powers, _areas_before(c, self.x)[None, :-1]])
    result.c, result.x = with_value(result.c, c), self.x
    return result


@composition_rule(interpolate.RegularGridInterpolator.__call__)
def _(self: Any, xi: Any, method: Any = None, *, nu: Any = None) -> Any:
    method, grid, values = method or self.method, self.grid, self.values
    if isinstance(xi, tuple) and len(xi) > 1:
        xi = np.stack(np.broadcast_arrays(*xi), axis=-1)
    else:
        xi = np.asarray(xi[0] if isinstance(xi, tuple) else xi)
        xi = np.reshape(xi, (-1, len(grid))) if xi.ndim == 1 else xi
    shape = xi.shape[:-1]
    points = np.reshape(xi, (-1, len(grid)))
    trailing = (-1,) + (1,) * (values.ndim - len(grid))
    if method in ("cubic", "quintic"):
        orders = [0] * len(grid) if nu is None else nu
        y = _tensor_spline(grid, values, points, orders, 3 if method == "cubic" else 5)
    elif method in ("linear", "slinear", "nearest") and nu is None:
        axes, y = [_corners(grid[k], points[:, k], method) for k in range(len(grid))], 0
        for corner in itertools.product(*axes):
            weight = math.prod([weight for _, weight in corner])
            y = y + np.reshape(weight, trailing) * values[tuple([place for place, _ in corner])]
    else:
        cause = f"the rule for RegularGridInterpolator does not cover this use of {method=}"
        raise MissingRuleError(cause, 'Use "linear", "nearest", "cubic" or "quintic".')
    if not self.bounds_error and self.fill_value is not None:
        low, high = (np.array([axis[end] for axis in grid]) for end in (0, -1))
        is_outside = np.any((points < low) | (points > high), axis=1)
        y = np.where(np.reshape(is_outside, trailing), self.fill_value, y)
    return np.reshape(y, shape + values.shape[len(grid) :])


def _corners(axis: Any, x: Any, method: str) -> list[tuple[Any, Any]]:
    """The places on one axis that each point draws on, with their weights."""
    if len(axis) == 1:
        return [(np.zeros(len(x), int), np.ones(len(x)))]
    piece = _piece_of(axis, x)
    share = (x - axis[piece]) / (axis[piece + 1] - axis[piece])
    if method == "nearest":
        return [(piece + (share > 0.5), np.ones(len(x)))]
    return [(piece, 1 - share), (piece + 1, share)]


def _tensor_spline(grid: Any, values: Any, points: Any, orders: Any, degree: int) -> Any:
    degrees = [degree] * len(grid)
    knots, c = through_grid(grid, values, degrees)
    return tensor_values(knots, c, degrees, points.T, orders)


@composition_rule(interpolate.RegularGridInterpolator._construct_spline, writes=True)
def _(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Only the plain call reads this spline."""
    return stop_gradient(self)._construct_spline(*args, **kwargs)


@composition_rule(interpolate.interpn)
def _(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Any:
    return interpolate.RegularGridInterpolator(points, values, method, bounds_error, fill_value)(xi)
