"""The ways in which filters extend an array past its edges, and their adjoint."""

from typing import Any

import numpy as np


def extended(x: Any, widths: Any, mode: Any, fill: Any) -> Any:
    """`np.pad`, where `fill` may widen the dtype."""
    if mode != "constant":
        return np.pad(x, widths, mode)
    return np.pad(np.asarray(x, np.result_type(x, fill)), widths, constant_values=fill)


def folded(d: Any, widths: Any, mode: Any) -> tuple[Any, Any]:
    """The cotangents of `x` and of `fill`, given that of `extended(x, widths, mode, fill)`."""
    d_fill = 0.0
    for axis, (before, after) in enumerate(widths):
        if not before and not after:
            continue
        d = np.moveaxis(d, axis, 0)
        n = len(d) - before - after
        margins, inside = np.r_[:before, before + n : len(d)], d[before : before + n]
        if mode == "constant":
            d_fill = d_fill + np.sum(d[margins])
        else:
            inside = inside.copy(order="K")
            np.add.at(inside, np.pad(np.arange(n), (before, after), mode)[margins], d[margins])
        d = np.moveaxis(inside, 0, axis)
    return d, d_fill
