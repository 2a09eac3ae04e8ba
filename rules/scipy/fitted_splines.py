"""B-splines that interpolate data or fit it on given knots, by the equations that they solve.

Each rule takes the library's spline, and gives its knots and coefficients their derivatives.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.interpolate as interpolate
import scipy.sparse as sparse
from scipy.sparse.linalg import splu

from adcompiler import MissingRuleError, composition_rule, pullback_rule, stop_gradient

from ..helpers import chain
from ..own import with_value
from .bsplines import basis, spline_values


def solution(rows: Any, columns: Any, entries: Any, b: Any) -> Any:
    """For the real square matrix that is the sum of these entries, and a matrix `b`."""
    matrix = sparse.csc_array((entries, (rows, columns)), (len(b), len(b)), np.result_type(b))
    return splu(matrix).solve(b)


@pullback_rule(solution)
def _(rows: Any, columns: Any, entries: Any, b: Any) -> Any:
    x = solution(rows, columns, entries, b)

    def back(dx: Any) -> Any:
        z = solution(columns, rows, entries, dx)
        return None, None, lambda: -np.real(np.sum(chain(z[rows], np.conj(x[columns])), 1)), z

    return x, back


def _solved(rows: Any, columns: Any, entries: Any, b: Any) -> Any:
    rows, columns = np.broadcast_arrays(rows, columns)
    flat = np.reshape(b, (len(b), -1))
    return np.reshape(solution(rows.ravel(), columns.ravel(), np.ravel(entries), flat), b.shape)


def _array(x: Any) -> Any:
    return np.asarray(x, complex if np.iscomplexobj(x) else float)


# Knots


def _between(inner: Any, k: int, start: Any, end: Any) -> Any:
    return np.concatenate([np.full(k + 1, start), inner, np.full(k + 1, end)])


def _not_a_knot(x: Any, k: int) -> Any:
    """The inner knots of a spline with no conditions at its ends."""
    sites = x if k % 2 else (x[1:] + x[:-1]) / 2
    return sites[(k + 1) // 2 : len(sites) - (k + 1) // 2]


def _wrapped(inner: Any, k: int, start: Any, end: Any) -> Any:
    """Periodic knots."""
    lap = np.concatenate([np.full(1, start), inner])
    turns, places = np.divmod(np.arange(-k, len(lap) + k + 1), len(lap))
    return lap[places] + turns * (end - start)


def _periodic_inner(x: Any, k: int) -> Any:
    return x[1:-1] if k % 2 else (x[1:-1] + x[:-2]) / 2


def _ends(x: Any, given: Sequence[Any]) -> list[Any]:
    return [x[end] if limit is None else limit for end, limit in zip((0, -1), given, strict=True)]


# Coefficients


def _through(t: Any, k: int, x: Any, y: Any, conditions: Sequence[Any] = ()) -> Any:
    """Each condition is a point, the order of a derivative, and its value there."""
    parts = [basis(t, k, x), *[basis(t, k, point, nu) for point, nu, _ in conditions]]
    columns, entries = (np.concatenate(side, 1) for side in zip(*parts, strict=True))
    values = [np.broadcast_to(value, (1, *y.shape[1:])) for _, _, value in conditions]
    return _solved(np.arange(columns.shape[1]), columns, entries, np.concatenate([y, *values]))


def _around(t: Any, k: int, x: Any, y: Any) -> Any:
    """The last point repeats the first, and the last `k` coefficients the first `k`."""
    (columns, entries), count = basis(t, k, x[:-1]), len(x) - 1
    return _solved(np.arange(count), columns % count, entries, y[:-1])[np.arange(count + k) % count]


def _fitted(t: Any, k: int, x: Any, y: Any, w: Any, is_periodic: bool = False) -> Any:
    """By the normal equations, which B-splines keep well conditioned."""
    count = len(t) - k - 1
    unknowns, used = (count - k, slice(-1)) if is_periodic else (count, slice(None))
    numbers, values = basis(t, k, x[used])
    numbers, weighted = numbers % unknowns, values if w is None else values * _array(w)[used] ** 2
    b = np.zeros((unknowns, *y.shape[1:]), y.dtype)
    np.add.at(b, numbers, np.reshape(weighted, weighted.shape + (1,) * (y.ndim - 1)) * y[used])
    c = _solved(numbers[:, None], numbers, weighted[:, None] * values, b)
    return c[np.arange(count) % unknowns]


def _like(plain: Any, followed: Any) -> Any:
    """FITPACK's arrays have room to spare, which is a constant."""
    if not np.allclose(plain[: len(followed)], stop_gradient(followed), 0, 1e-6 * abs(plain).max()):
        cause = "no derivative is known for the way in which this spline was fitted"
        raise MissingRuleError(
            cause, "Use make_interp_spline or make_lsq_spline, with given knots."
        )
    return with_value(plain, np.concatenate([followed, plain[len(followed) :]]))


def _conditions(given: Any, point: Any) -> list[Any]:
    named = {"clamped": [(1, 0.0)], "natural": [(2, 0.0)]}
    pairs = named.get(given, ()) if isinstance(given, str) else () if given is None else given
    return [(point, int(nu), value) for nu, value in pairs]


@composition_rule(interpolate.make_interp_spline, writes=True)
def _(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    given = stop_gradient((x, y, k, t, bc_type))
    spline = interpolate.make_interp_spline(*given, axis, check_finite)
    x, y, k = _array(x), np.moveaxis(_array(y), axis, 0), spline.k
    if k == 0 or (k == 1 and t is None):
        t, c = np.concatenate([x[:k], x, x[-1:]]), y
    elif spline.extrapolate == "periodic":
        t = _wrapped(_periodic_inner(x, k), k, x[0], x[-1])
        c = _around(t, k, x, y)
    else:
        left, right = (bc_type,) * 2 if bc_type is None or isinstance(bc_type, str) else bc_type
        conditions = _conditions(left, x[:1]) + _conditions(right, x[-1:])
        inner = x[1:-1] if conditions else _not_a_knot(x, k)
        t = _between(inner, k, x[0], x[-1]) if t is None else _array(t)
        c = _through(t, k, x, y, conditions)
    spline.t, spline.c = _like(spline.t, t), with_value(spline.c, c)
    return spline


@composition_rule(interpolate.make_lsq_spline, writes=True)
def _(
    x: Any,
    y: Any,
    t: Any,
    k: int = 3,
    w: Any = None,
    axis: int = 0,
    check_finite: bool = True,
    **method: Any,
) -> Any:
    spline = interpolate.make_lsq_spline(
        *stop_gradient((x, y, t, k, w)), axis, check_finite, **method
    )
    t = _array(t)
    c = _fitted(t, k, _array(x), np.moveaxis(_array(y), axis, 0), w)
    spline.t, spline.c = with_value(spline.t, t), with_value(spline.c, c)
    return spline


# FITPACK

_INTERPOLATES, _IS_POLYNOMIAL = -1, -2  # its reports


def _refusal() -> MissingRuleError:
    return MissingRuleError(
        "no derivative is known for a smoothing spline, whose knots and penalty are searched for",
        "Give s=0 to interpolate, or choose the knots yourself, as for make_lsq_spline.",
    )


def _curve(
    x: Any, y: Any, w: Any, ends: Any, k: int, inner: Any, report: int, is_periodic: bool = False
) -> tuple[Any, Any, Any]:
    """The knots, the coefficients and the sum of squares. `inner` is None unless it was given."""
    x, y, knots = _array(x), _array(y), _wrapped if is_periodic else _between
    ends = _ends(x, (None, None) if is_periodic else ends)
    if inner is None and report == _INTERPOLATES:
        t = knots((_periodic_inner if is_periodic else _not_a_knot)(x, k), k, *ends)
        return t, (_around if is_periodic else _through)(t, k, x, y), 0.0
    if inner is None and report != _IS_POLYNOMIAL:
        raise _refusal()
    t = knots(_array(() if inner is None else inner), k, *ends)
    c = _fitted(t, k, x, y, w, is_periodic)
    misses = (spline_values(t, c, k, x) - y).T * (1 if w is None else _array(w))
    return t, c, np.sum(misses[..., : len(x) - is_periodic] ** 2)


@composition_rule(interpolate.splrep, writes=True)
def _(
    x: Any,
    y: Any,
    w: Any = None,
    xb: Any = None,
    xe: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    full_output: int = 0,
    per: int = 0,
    quiet: int = 1,
) -> Any:
    given = stop_gradient((x, y, w, xb, xe, k, task, s, t))
    plain = interpolate.splrep(*given, full_output, per, quiet)
    (knots, c, _), squares, *reports = plain if full_output else interpolate.splrep(*given, 1, per)
    fit = _curve(x, y, w, (xb, xe), k, t, reports[0], bool(per))
    tck = _like(knots, fit[0]), _like(c, fit[1]), k
    return (tck, with_value(squares, fit[2]), *reports) if full_output else tck


@composition_rule(interpolate.splprep, writes=True)
def _(
    x: Any,
    w: Any = None,
    u: Any = None,
    ub: Any = None,
    ue: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    full_output: int = 0,
    nest: Any = None,
    per: int = 0,
    quiet: int = 1,
) -> Any:
    points = np.asarray(x)
    if per and np.any(points[:, 0] != points[:, -1]):
        points[:, -1] = points[:, 0]  # as SciPy does, also to an array of the caller's
    given = stop_gradient((points, w, u, ub, ue, k, task, s, t))
    plain = interpolate.splprep(*given, full_output, nest, per, quiet)
    full = plain if full_output else interpolate.splprep(*given, 1, nest, per)
    ((knots, parts, _), sites), squares, *reports = full
    points = np.concatenate([points[:, :-1], points[:, :1]], 1) if per else points
    if u is None:
        chords = np.cumsum(np.linalg.norm(np.diff(points), axis=0))
        u, ub, ue = np.concatenate([[0.0], chords / chords[-1]]), None, None
    inner = _array(t)[k + 1 : -k - 1] if task == -1 else None
    fit = _curve(u, points.T, w, (ub, ue), k, inner, reports[0], bool(per))
    parts = [_like(part, c) for part, c in zip(parts, fit[1].T, strict=True)]
    found = [_like(knots, fit[0]), parts, k], _like(sites, _array(u))
    return (found, with_value(squares, fit[2]), *reports) if full_output else found


def _adopt(self: Any, plain: Any, x: Any, y: Any, w: Any, bbox: Any, inner: Any = None) -> None:
    """`_data` holds what FITPACK was given and gave."""
    data = list(plain._data)
    count, k = data[7], data[5]
    t, c, squares = _curve(x, y, w, bbox, k, inner, data[-1])
    data[8], data[9] = _like(data[8][:count], t), _like(data[9][:count], c)
    data[10] = with_value(data[10], squares)
    self._data, self.ext = tuple(data), plain.ext
    self._reset_class()


@composition_rule(interpolate.UnivariateSpline.__init__, writes=True)
def _(
    self: Any,
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = [None] * 2,
    k: int = 3,
    s: Any = None,
    ext: Any = 0,
    check_finite: bool = False,
) -> None:
    plain = interpolate.UnivariateSpline(*stop_gradient((x, y, w, bbox, k, s)), ext, check_finite)
    _adopt(self, plain, x, y, w, bbox)


@composition_rule(interpolate.InterpolatedUnivariateSpline.__init__, writes=True)
def _(
    self: Any,
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = [None] * 2,
    k: int = 3,
    ext: Any = 0,
    check_finite: bool = False,
) -> None:
    given = stop_gradient((x, y, w, bbox))
    plain = interpolate.InterpolatedUnivariateSpline(*given, k, ext, check_finite)
    _adopt(self, plain, x, y, w, bbox)


@composition_rule(interpolate.LSQUnivariateSpline.__init__, writes=True)
def _(
    self: Any,
    x: Any,
    y: Any,
    t: Any,
    w: Any = None,
    bbox: Any = [None] * 2,
    k: int = 3,
    ext: Any = 0,
    check_finite: bool = False,
) -> None:
    plain = interpolate.LSQUnivariateSpline(
        *stop_gradient((x, y, t, w, bbox)), k, ext, check_finite
    )
    _adopt(self, plain, x, y, w, bbox, t)


def through_grid(
    grid: Sequence[Any], values: Any, degrees: Sequence[int], bbox: Any = None
) -> tuple[list[Any], Any]:
    """The knots of each axis, and the coefficients, of a spline through values on a grid."""
    knots, c = [], _array(values)
    for axis, k in enumerate(degrees):
        x = np.ravel(_array(grid[axis]))
        ends = _ends(x, (None, None) if bbox is None else bbox[2 * axis : 2 * axis + 2])
        knots.append(_between(_not_a_knot(x, k), k, *ends))
        c = np.moveaxis(_through(knots[-1], k, x, np.moveaxis(c, axis, 0)), 0, axis)
    return knots, c


@composition_rule(interpolate.RectBivariateSpline.__init__, writes=True)
def _(
    self: Any,
    x: Any,
    y: Any,
    z: Any,
    bbox: Any = [None] * 4,
    kx: int = 3,
    ky: int = 3,
    s: Any = 0,
    *more: Any,
    **named: Any,
) -> None:
    given = stop_gradient((x, y, z, bbox, kx, ky, s))
    plain = interpolate.RectBivariateSpline(*given, *more, **named)
    if s != 0:
        raise _refusal()
    knots, c = through_grid((x, y), z, (kx, ky), bbox)
    self.fp, self.degrees = plain.fp, plain.degrees
    self.tck = tuple([_like(*pair) for pair in zip(plain.tck, (*knots, np.ravel(c)), strict=True)])
