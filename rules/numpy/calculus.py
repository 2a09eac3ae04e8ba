"""Differences, integrals and interpolation of sampled values."""

import math
from typing import Any

import numpy as np

from adcompiler import composition_rule, stop_gradient

from ..helpers import namespace
from ..partials import ratio
from .operands import placed
from .reductions import kept_shape, reduced_axes
from .selection import along


@composition_rule(np.diff)
def _(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n == 0:
        return a
    xp = namespace(a, prepend, append)
    y = xp.asarray(a)
    if prepend is not None or append is not None:
        parts = [placed(part, xp) for part in (prepend, y, append) if part is not None]
        end = kept_shape(y.shape, axis)
        y = np.concatenate([p if np.ndim(p) else xp.full(end, p) for p in parts], axis)
    if n == 1:
        return _differences(y, axis)
    for _order in range(n):
        y = _differences(y, axis)
    return y


def _differences(a: Any, axis: int) -> Any:
    return along(a, slice(1, None), axis) - along(a, slice(-1), axis)


@composition_rule(np.ediff1d)
def _(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    parts = (to_begin, np.diff(np.ravel(ary)), to_end)
    return np.concatenate([part for part in parts if part is not None], None)


def _slopes(f: Any, spacing: Any, edge_order: int, axis: int) -> Any:
    f = f if f.dtype.kind in "fc" else f * 1.0  # differences of integers may wrap
    if np.ndim(spacing) or edge_order == 2:
        return np.moveaxis(_by_parabolas(np.moveaxis(f, axis, -1), spacing, edge_order), -1, axis)
    first = along(f, slice(1, 2), axis) - along(f, slice(1), axis)
    inner = along(f, slice(2, None), axis) - along(f, slice(-2), axis)
    last = along(f, slice(-1, None), axis) - along(f, slice(-2, -1), axis)
    return np.concatenate([first / spacing, inner / (2.0 * spacing), last / spacing], axis)


def _by_parabolas(f: Any, spacing: Any, edge_order: int) -> Any:
    """Along the last axis, the slope at each sample of the parabola through it and two more."""
    spacing = placed(np.multiply(spacing, 1.0), namespace(f))
    steps = np.diff(spacing) if np.ndim(spacing) else np.broadcast_to(spacing, (f.shape[-1] - 1,))
    secants = (f[..., 1:] - f[..., :-1]) / steps
    curvatures = (secants[..., 1:] - secants[..., :-1]) / (steps[1:] + steps[:-1])
    first, last = secants[..., :1], secants[..., -1:]
    if edge_order == 2:
        first = first - curvatures[..., :1] * steps[0]
        last = last + curvatures[..., -1:] * steps[-1]
    return np.concatenate([first, secants[..., :-1] + curvatures * steps[:-1], last], -1)


@composition_rule(np.gradient)
def _(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = placed(f, namespace(f))
    axes = reduced_axes(np.ndim(f), axis)
    spacings = varargs if len(varargs) == len(axes) else (varargs or (1.0,)) * len(axes)
    slopes = [_slopes(f, step, edge_order, own) for own, step in zip(axes, spacings, strict=True)]
    return slopes[0] if len(axes) == 1 else tuple(slopes)


@composition_rule(np.trapezoid)
def _(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    heights = np.moveaxis(y, axis, 0)
    heights = np.moveaxis(heights[1:] + heights[:-1], 0, axis)
    if x is not None and np.ndim(x) == 1:
        dx = np.moveaxis(namespace(x).array(np.diff(x), ndmin=heights.ndim), -1, axis)
    elif x is not None:
        dx = np.diff(x, axis=axis)
    return np.sum(np.multiply(dx, heights), axis) / 2


@composition_rule(np.interp)
def _(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    library = namespace(x, xp, fp)
    x, xp, fp = library.asarray(x, float), library.asarray(xp, float), library.asarray(fp)
    if period is not None:
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = xp[order], fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    high = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), len(xp) - 1)
    low = np.maximum(high - 1, 0)
    width = xp[high] - xp[low]
    share = np.where(width == 0, 1, ratio(x - xp[low], width))
    y = fp[low] * (1 - share) + fp[high] * share
    y = np.where(x < xp[0], fp[0] if left is None else left, y)
    return np.where(x > xp[-1], fp[-1] if right is None else right, y)


@composition_rule(np.unwrap)
def _(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    p = placed(p, namespace(p))
    angles, jump, turn = stop_gradient((p, discont, period))
    turns = np.rint((np.unwrap(angles, jump, axis, period=turn) - angles) / turn)
    return np.add(p, turns * period)
