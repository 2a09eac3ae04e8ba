"""`scipy.signal.detrend`."""

import itertools
from typing import Any

import numpy as np
import scipy.signal as sg

from adcompiler import pullback_rule

from ..helpers import namespace, scipy_namespace, to_host


def detrended(x: Any, axis: int, kind: str, breaks: Any = 0) -> Any:
    """What `detrend` gives, without the solver, for which CuPy waits."""
    if kind in ("constant", "c"):
        return x - np.mean(x, axis, keepdims=True)
    x, pieces = np.moveaxis(x, axis, -1), []
    edges = sorted({0, x.shape[-1], *np.ravel(to_host(breaks)).tolist()})
    for start, stop in itertools.pairwise(edges):
        n, piece = stop - start, x[..., start:stop]
        ramp = namespace(x).arange(n, dtype=x.real.dtype) - (n - 1) / 2
        slope = np.sum(piece * ramp, -1, keepdims=True) * (12 / max(n**3 - n, 1))
        pieces.append(piece - np.mean(piece, -1, keepdims=True) - slope * ramp)
    return np.moveaxis(np.concatenate(pieces, -1) if pieces else x, -1, axis)


@pullback_rule(sg.detrend)
def _(
    data: Any, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: bool = False
) -> Any:
    y = scipy_namespace(data).signal.detrend(data, axis, type, bp)
    # Taking away a least-squares fit is an orthogonal projection, and so its own adjoint.
    return y, lambda dy: (detrended(dy, axis, type, bp),)
