"""The values and integrals of B-splines, in their knots, coefficients and points."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.interpolate as interpolate
from scipy.interpolate import _fitpack_impl as fitpack

from adcompiler import composition_rule, nondifferentiable, pullback_rule, stop_gradient

from ..helpers import chain
from ..own import with_value
from ..partials import ratio


def plainly(method: Any, spline: Any, /, *args: Any, **options: Any) -> Any:
    """The library's value. The method may replace the arrays of the spline that it is given."""
    return method(copy.copy(spline), *args, **options)


def period(breaks: Any, x: Any) -> tuple[Any, Any]:
    """How many periods lie before each point, and the point in the first."""
    turns = np.floor((x - breaks[0]) / (breaks[-1] - breaks[0]))
    return turns, x - turns * (breaks[-1] - breaks[0])


def _interval_of(t: Any, k: int, x: Any) -> Any:
    return np.minimum(np.maximum(np.searchsorted(t, x, "right") - 1, k), len(t) - k - 2)


def _nearest_end(t: Any, k: int, x: Any) -> Any:
    """For each point outside the spline's interval, the place of the knot that it is beyond."""
    return np.where(x < t[k], k, np.where(x > t[-k - 1], len(t) - k - 1, -1))


nondifferentiable(plainly, _interval_of, _nearest_end)


def _recurrence(near: Any, k: int, x: Any, nu: int) -> tuple[Any, list[Any]]:
    """That of Cox and de Boor, on the knots around each point; and what each degree passed on."""
    edge = np.zeros((1, len(x)))
    values, passed = edge + (nu <= k), []
    for j in range(1, k + 1):
        left, right = near[k - j : k], near[k : k + j]
        passed.append(shares := ratio(values, right - left))
        if j <= k - nu:
            falling, rising = shares * (right - x), shares * (x - left)
        else:
            falling, rising = -j * shares, j * shares
        values = np.concatenate([falling, edge]) + np.concatenate([edge, rising])
    return values, passed


def basis(t: Any, k: int, x: Any, nu: int = 0) -> tuple[Any, Any]:
    """The `k + 1` B-splines that reach each point, as columns.

    These are their numbers, and their derivatives of order `nu`.
    """
    return _basis(t, k, x, nu)[0]


@pullback_rule(basis)
def _basis(t: Any, k: int, x: Any, nu: int = 0) -> Any:
    interval = _interval_of(t, k, x)
    places = interval + np.arange(1 - k, k + 1)[:, None]
    near = t[places]
    values, passed = _recurrence(near, k, x, nu)

    def back(dy: Any) -> Any:
        d, d_near = dy[1], np.zeros(near.shape)
        for j in range(k, 0, -1):
            left, right, shares = near[k - j : k], near[k : k + j], passed[j - 1]
            if j <= k - nu:
                d_near[k : k + j] += chain(d[:-1], shares)
                d_near[k - j : k] -= chain(d[1:], shares)
                d = chain(d[:-1], right - x) + chain(d[1:], x - left)
            else:
                d = j * (d[1:] - d[:-1])
            d = ratio(d, right - left)
            d_width = chain(d, shares)
            d_near[k : k + j] -= d_width
            d_near[k - j : k] += d_width
        # Moving a point is moving all of its knots the other way.
        return lambda: np.bincount(places.ravel(), d_near.ravel(), len(t)), None, -d_near.sum(0)

    return (interval + np.arange(-k, 1)[:, None], values), back


def spline_values(t: Any, c: Any, k: int, x: Any, nu: int = 0) -> Any:
    """At the points of a vector. `c` may have more axes."""
    numbers, values = basis(t, k, x, nu)
    return np.einsum("ip,ip...->p...", values, c[numbers])


def tensor_values(
    knots: Sequence[Any], c: Any, degrees: Sequence[int], points: Any, orders: Sequence[int]
) -> Any:
    """`points` has a vector of coordinates for each of the first axes of `c`."""
    count = len(knots)
    bases = [basis(knots[i], degrees[i], points[i], orders[i]) for i in range(count)]
    spread = [(slice(None),) + (None,) * (count - 1 - i) for i in range(count)]
    y = c[tuple([numbers[index] for (numbers, _), index in zip(bases, spread, strict=True)])]
    y = np.moveaxis(y, count, 0)
    for _, values in bases:
        y = np.einsum("ip,pi...->p...", values, y)
    return y


def _zero_outside(t: Any, k: int, x: Any, y: Any) -> Any:
    return np.where(np.reshape(_nearest_end(t, k, x) < 0, (-1,) + (1,) * (y.ndim - 1)), y, 0)


def _clamped(t: Any, k: int, x: Any) -> Any:
    """At an end itself, the slope is that from inside."""
    ends = _nearest_end(t, k, x)
    return np.where(ends < 0, x, t[ends]) if ends.max(initial=-1) >= 0 else x


def _points(x: Any) -> Any:
    return np.ravel(np.asarray(x, float))


@composition_rule(interpolate.BSpline.__call__, writes=True)
def _(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    plain = plainly(interpolate.BSpline.__call__, self, x, nu, extrapolate)
    extrapolate, points = self.extrapolate if extrapolate is None else extrapolate, _points(x)
    t, c, k = self.t, self.c, self.k
    points = period(t[k : len(t) - k], points)[1] if extrapolate == "periodic" else points
    y, count = spline_values(t, c, k, points, nu), np.ndim(x)
    y = np.reshape(y if extrapolate else _zero_outside(t, k, points, y), np.shape(x) + c.shape[1:])
    y = np.moveaxis(y, range(count), range(self.axis, self.axis + count)) if self.axis else y
    return with_value(plain, y)


def _primitive(t: Any, c: Any, k: int, x: Any) -> Any:
    """An antiderivative, which is a spline of the next degree."""
    widths = np.reshape(t[k + 1 :] - t[: -k - 1], (-1,) + (1,) * (c.ndim - 1))
    areas = np.cumsum(c[: len(widths)] * widths, axis=0) / (k + 1)
    areas = np.concatenate([np.zeros((1, *c.shape[1:])), areas])
    return spline_values(np.concatenate([t[:1], t, t[-1:]]), areas, k + 1, x)


def _integral(t: Any, c: Any, k: int, a: Any, b: Any, extrapolate: Any) -> Any:
    limits, base, laps = np.array([a, b], float), t[k : len(t) - k], 0
    if extrapolate == "periodic":
        turns, limits = period(base, limits)
        laps = turns[1] - turns[0]
    elif not extrapolate:
        limits = _clamped(t, k, limits)
    ends = _primitive(t, c, k, np.concatenate([limits, base[[0, -1]]]))
    return ends[1] - ends[0] + laps * (ends[3] - ends[2])


@composition_rule(interpolate.BSpline.integrate, writes=True)
def _(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    plain = plainly(interpolate.BSpline.integrate, self, a, b, extrapolate)
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    return with_value(plain, _integral(self.t, self.c, self.k, a, b, extrapolate))


@composition_rule(vars(interpolate.BSpline)["design_matrix"].__func__, writes=True)
def _(cls: Any, x: Any, t: Any, k: int, extrapolate: Any = False) -> Any:
    matrix = cls.design_matrix(*stop_gradient((x, t)), k, extrapolate)
    x, t = _points(x), _points(t)
    x = period(t[k : len(t) - k], x)[1] if extrapolate == "periodic" else x
    matrix.data = with_value(matrix.data, np.ravel(basis(t, k, x)[1].T))
    return matrix


@composition_rule(interpolate.NdBSpline.__call__)
def _(self: Any, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Any:
    knots, degrees, c = self.t, self.k, self.c
    points = np.reshape(np.asarray(xi, float), (-1, len(knots))).T
    y = tensor_values(knots, c, degrees, points, [0] * len(knots) if nu is None else nu)
    if not (self.extrapolate if extrapolate is None else extrapolate):
        for t, k, x in zip(knots, degrees, points, strict=True):
            y = _zero_outside(t, k, x, y)
    return np.reshape(y, np.shape(xi)[:-1] + c.shape[len(knots) :])


# FITPACK's splines are tuples. A curve has a list of coefficients, and gives a list.


def _each(c: Any, function: Any) -> Any:
    return [function(np.asarray(part)) for part in c] if np.ndim(c[0]) else function(np.asarray(c))


@composition_rule(fitpack.splev)
def _(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    t, k, points = _points(tck[0]), tck[2], _points(x)
    points = _clamped(t, k, points) if ext == 3 and not der else points

    def values(c: Any) -> Any:
        y = spline_values(t, c, k, points, der)
        return np.reshape(_zero_outside(t, k, points, y) if ext == 1 else y, np.shape(x))

    return _each(tck[1], values)


@composition_rule(fitpack.splint)
def _(a: Any, b: Any, tck: Any, full_output: int = 0) -> Any:
    t, k = _points(tck[0]), tck[2]

    def integral(c: Any) -> Any:
        return _integral(t, c, k, a, b, False)

    if full_output and not np.ndim(tck[1][0]):
        return _each(tck[1], integral), integral(np.eye(len(t)))
    return _each(tck[1], integral)


@composition_rule(interpolate.UnivariateSpline.derivatives)
def _(self: Any, x: Any) -> Any:
    orders = range(self._eval_args[2] + 1)
    y = np.stack([fitpack.splev(_points(x), self._eval_args, nu) for nu in orders], -1)
    return y[0] if len(y) == 1 else y


def _surface(spline: Any) -> tuple[Any, Any, Any]:
    (tx, ty, c), (kx, ky) = spline.tck[:3], spline.degrees
    return (tx, ty), np.reshape(c, (len(tx) - kx - 1, len(ty) - ky - 1)), (kx, ky)


@composition_rule(interpolate.BivariateSpline.__call__)
def _(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    knots, c, degrees = _surface(self)
    given = (x, y) if grid else np.broadcast_arrays(x, y)
    points = [_clamped(knots[i], degrees[i], _points(given[i])) for i in (0, 1)]
    if not grid:
        return np.reshape(tensor_values(knots, c, degrees, points, (dx, dy)), np.shape(given[0]))
    rows = spline_values(knots[0], c, degrees[0], points[0], dx)
    return spline_values(knots[1], rows.T, degrees[1], points[1], dy).T


@composition_rule(interpolate.BivariateSpline.integral)
def _(self: Any, xa: Any, xb: Any, ya: Any, yb: Any) -> Any:
    (tx, ty), c, (kx, ky) = _surface(self)
    return _integral(ty, _integral(tx, c, kx, xa, xb, False), ky, ya, yb, False)
