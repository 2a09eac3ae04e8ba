"""`scipy.fft`: cosine and sine transforms. CuPy's have no parameter after `overwrite_x`."""

from typing import Any

import numpy as np
import scipy.fft

from adcompiler import pullback_rule

from ..helpers import namespace, pattern_rule, scipy_namespace
from ..numpy.fourier import resized, transformed_axes
from ..patterns import along_last

_TRANSPOSED = {1: 1, 2: 3, 3: 2, 4: 4}
# Unless it is orthogonalised, each type gives these inputs half the weight of the rest.
_HALVED_COSINE = {1: (0, -1), 3: (0,)}
_HALVED_SINE = {3: (-1,)}


def _weighted(x: Any, axis: int, ends: Any, weight: float) -> Any:
    if not ends:
        return x
    weights = namespace(x).ones(x.shape[axis], x.real.dtype)
    for end in ends:
        weights[end] = weight
    return x * weights.reshape((-1,) + (1,) * (x.ndim - 1 - axis))


def _orthogonalize(workers: Any = None, orthogonalize: Any = None) -> Any:
    """That argument, out of those that follow `overwrite_x`."""
    return orthogonalize


def _real_transforms(name: str, halved: Any, is_inverse: bool) -> None:
    def adjoint(dy: Any, type: int, axes: Any, norm: Any, orthogonalize: Any) -> Any:
        transform = getattr(scipy_namespace(dy).fft, name)
        options = {} if orthogonalize is None else {"orthogonalize": orthogonalize}
        acts_as = _TRANSPOSED[type] if is_inverse else type
        ends = {} if options.get("orthogonalize", norm == "ortho") else halved
        for axis in axes:
            dy = _weighted(dy, axis, ends.get(_TRANSPOSED[acts_as]), 2)
            dy = transform(dy, _TRANSPOSED[type], None, axis, norm, **options)
            dy = _weighted(dy, axis, ends.get(acts_as), 0.5)
        return dy

    @pattern_rule(getattr(scipy.fft, name))
    def _(sets: Any, function: Any, x: Any, type: int = 2, *args: Any, **kwargs: Any) -> Any:
        return along_last(sets, function, x, *args, **kwargs)

    @pullback_rule(getattr(scipy.fft, name))
    def _(
        x: Any,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        *rest: Any,
        **options: Any,
    ) -> Any:
        y = getattr(scipy_namespace(x).fft, name)(x, type, n, axis, norm, False, *rest, **options)
        along, orthogonalize = (axis % y.ndim,), _orthogonalize(*rest, **options)
        return y, lambda dy: (resized(adjoint(dy, type, along, norm, orthogonalize), np.shape(x)),)

    several = name + "n"

    @pullback_rule(getattr(scipy.fft, several))
    def _(
        x: Any,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: bool = False,
        *rest: Any,
        **options: Any,
    ) -> Any:
        transform = getattr(scipy_namespace(x).fft, several)
        y = transform(x, type, s, axes, norm, False, *rest, **options)
        along, orthogonalize = transformed_axes(y.ndim, s, axes), _orthogonalize(*rest, **options)
        return y, lambda dy: (resized(adjoint(dy, type, along, norm, orthogonalize), np.shape(x)),)


_real_transforms("dct", _HALVED_COSINE, is_inverse=False)
_real_transforms("idct", _HALVED_COSINE, is_inverse=True)
_real_transforms("dst", _HALVED_SINE, is_inverse=False)
_real_transforms("idst", _HALVED_SINE, is_inverse=True)
