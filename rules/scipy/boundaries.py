"""The ways in which filters extend an array past its edges, and their adjoint."""

from typing import Any

import numpy as np

from ..helpers import add_at, namespace


def _sources(places: Any, n: int, mode: str) -> Any:
    """The element of `n` that each place repeats, in a mode of `np.pad`."""
    if mode == "edge":
        return np.clip(places, 0, n - 1)
    if mode == "wrap":
        return places % n
    if mode == "symmetric":
        return np.minimum(places % (2 * n), (-1 - places) % (2 * n))
    period = max(2 * n - 2, 1)
    return np.minimum(places % period, -places % period)


def extended(x: Any, widths: Any, mode: Any, fill: Any) -> Any:
    """`np.pad`, where `fill` may widen the dtype. CuPy's own wraps wide margins another way."""
    xp = namespace(x)
    for axis, (before, after) in enumerate(widths):
        if not before and not after:
            continue
        x = np.moveaxis(x, axis, 0)
        if mode == "constant":
            margins = [xp.zeros((n, *x.shape[1:]), x.dtype) + fill for n in (before, after)]
        else:
            ends = xp.arange(-before, 0), xp.arange(len(x), len(x) + after)
            margins = [x[_sources(places, len(x), mode)] for places in ends]
        parts = [np.moveaxis(part, 0, axis) for part in (margins[0], x, margins[1])]
        x = np.concatenate(parts, axis)
    return x


def folded(d: Any, widths: Any, mode: Any) -> tuple[Any, Any]:
    """The cotangents of `x` and of `fill`, given that of `extended(x, widths, mode, fill)`."""
    d_fill, xp = 0.0, namespace(d)
    for axis, (before, after) in enumerate(widths):
        if not before and not after:
            continue
        d = np.moveaxis(d, axis, 0)
        n = len(d) - before - after
        margins, inside = np.concatenate([d[:before], d[before + n :]]), d[before : before + n]
        if mode == "constant":
            d_fill = d_fill + np.sum(margins)
        else:
            inside = inside.copy(order="K")
            places = np.concatenate([xp.arange(-before, 0), xp.arange(n, n + after)])
            add_at(inside, _sources(places, n, mode), margins)
        d = np.moveaxis(inside, 0, axis)
    return d, d_fill


def with_margins(x: Any, width: int, kind: Any) -> Any:
    """`x`, extended at both ends of its last axis in one of the ways of `scipy.signal`."""
    if kind is None or width < 1:
        return x
    if kind in ("zeros", "constant"):
        widths = [(0, 0)] * (x.ndim - 1) + [(width, width)]
        return extended(x, widths, "edge" if kind == "constant" else "constant", 0)
    left, right = x[..., 1 : width + 1][..., ::-1], x[..., -width - 1 : -1][..., ::-1]
    if kind == "odd":
        left, right = 2 * x[..., :1] - left, 2 * x[..., -1:] - right
    return np.concatenate([left, x, right], axis=-1)
