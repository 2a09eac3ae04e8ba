"""CuPy: its functions have the rules of NumPy's of the same names, and transfers have their own."""

from typing import Any

import cupy
import numpy as np

from adcompiler import composition_rule, pullback_rule, stop_gradient

from . import builtins, cupy_only, operator  # noqa: F401
from .helpers import Operation, declare, mirror, moves, namespace
from .mirroring import mirror_namespace
from .numpy import fft, linalg  # noqa: F401


def _depth(a: Any) -> int:
    """`np.ndim`, which does not take lists of CuPy's arrays."""
    return 1 + (_depth(a[0]) if a else 0) if isinstance(a, (list, tuple)) else np.ndim(a)


def _conversion_rule(function: Any) -> None:
    @pullback_rule(function)
    def _(a: Any, *args: Any, **kwargs: Any) -> Any:
        y = function(a, *args, **kwargs)
        added = y.ndim - _depth(a)
        return y, lambda dy: (dy[(0,) * added] if added else dy,)

    declare([function], Operation(linear=[0]))


for _name in ("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "asnumpy"):
    _conversion_rule(getattr(cupy, _name))
_conversion_rule(cupy.ndarray.get)


@pullback_rule(cupy.ndarray.item)
def _(a: Any) -> Any:
    return a.item(), lambda dy: (np.reshape(dy, a.shape),)


@composition_rule(cupy.ndarray.set, writes=True)
def _(a: Any, arr: Any, stream: Any = None) -> None:
    if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (a.dtype, a.shape):
        cupy.empty_like(a).set(stop_gradient(arr))  # raises what the plain call does
    a[...] = cupy.asarray(arr)


moves(cupy.ndarray.view, cupy.ndarray.__len__)
mirror(cupy.ndarray.view, np.ndarray.view)
mirror(cupy.get_array_module, namespace)
for _ours, _theirs, _path in (
    (np, cupy, "cupy"),
    (np.linalg, cupy.linalg, "cupy.linalg"),
    (np.fft, cupy.fft, "cupy.fft"),
    (np.lib.stride_tricks, cupy.lib.stride_tricks, "cupy.lib.stride_tricks"),
    (np.ndarray, cupy.ndarray, "cupy"),
):
    mirror_namespace(_ours, _theirs, _path)
