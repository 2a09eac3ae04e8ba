"""Norms of vectors and matrices, and condition numbers. The slope at zero is zero."""

from typing import Any

import numpy as np

from adcompiler import composition_rule, pullback_rule

from ..helpers import chain
from .degeneracy import GAP
from .matrices import adjoint, inverse_or_infinite, per_matrix
from .products import as_array
from .reductions import shared


def kept(reduced: Any, axis: Any, keepdims: bool) -> Any:
    """The result of a reduction, shaped to broadcast against its input."""
    return reduced if axis is None or keepdims else np.expand_dims(reduced, axis)


@pullback_rule(np.linalg.norm)
def _(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    y = np.linalg.norm(x, ord, axis, keepdims)

    def back(dy: Any) -> Any:
        size = kept(y, axis, keepdims)
        if ord is None or ord == "fro" or (ord == 2 and np.ndim(x) == 1):
            slope = as_array(x) / (size + (size == 0))
        else:
            slope = norm_slope(as_array(x), size, ord, axis)
        return (chain(kept(dy, axis, keepdims), slope),)

    return y, back


@pullback_rule(np.linalg.vector_norm)
def _(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    y = np.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)

    def back(dy: Any) -> Any:
        slope = _vector_slope(as_array(x), kept(y, axis, keepdims), ord, axis)
        return (chain(kept(dy, axis, keepdims), slope),)

    return y, back


@composition_rule(np.linalg.matrix_norm)
def _(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return np.linalg.norm(x, ord, (-2, -1), keepdims)


@pullback_rule(np.linalg.cond)
def _(x: Any, p: Any = None) -> Any:
    y = np.linalg.cond(x, p)
    # For most norms, CuPy gives a complex matrix's condition number a complex dtype.
    return y, lambda dy: (chain(per_matrix(dy).real, _condition_slope(as_array(x), y, p)),)


def _condition_slope(x: Any, y: Any, p: Any) -> Any:
    def size_and_slope(a: Any, ord: Any) -> Any:
        size = np.linalg.norm(a, ord, (-2, -1), True)
        return size, norm_slope(a, size, ord, (-2, -1))

    bounded = per_matrix(np.isfinite(y))
    if p in (None, 2, -2):
        (_, top), (size, bottom) = size_and_slope(x, p or 2), size_and_slope(x, -(p or 2))
        return np.where(bounded, (top - per_matrix(y) * bottom) / size, np.nan)
    inverse = np.where(bounded, inverse_or_infinite(x), 0)
    (size, slope), (inverse_size, inverse_slope) = size_and_slope(x, p), size_and_slope(inverse, p)
    through_inverse = adjoint(inverse) @ inverse_slope @ adjoint(inverse)
    return np.where(bounded, slope * inverse_size - size * through_inverse, np.nan)


def norm_slope(x: Any, size: Any, ord: Any, axis: Any) -> Any:
    """The gradient of `size = np.linalg.norm(x, ord, axis)`, which broadcasts against `x`."""
    axes = tuple(range(x.ndim)) if axis is None else axis
    if ord in (None, "fro", "f"):
        return _vector_slope(x, size, 2, axes)
    if not isinstance(axes, tuple) or len(axes) == 1:
        return _vector_slope(x, size, ord, axes)
    if not x.size:
        return np.zeros_like(x)
    if ord in (2, -2, "nuc"):
        return np.moveaxis(_spectral_slope(np.moveaxis(x, axes, (-2, -1)), ord), (-2, -1), axes)
    summed, compared = axes if ord in (1, -1) else axes[::-1]
    return np.sign(x) * _shares(np.sum(np.abs(x), summed, keepdims=True), ord > 0, compared)


def _vector_slope(x: Any, size: Any, ord: Any, axis: Any) -> Any:
    if ord is None or ord == 2:
        return x / (size + (size == 0))
    if ord == 0 or not x.size:
        return np.zeros_like(x)
    if ord == 1:
        return np.sign(x)
    if ord in (np.inf, -np.inf):
        return np.sign(x) * _shares(np.abs(x), ord > 0, axis)
    return np.where((size == 0) | (x == 0), 0, np.sign(x) * (np.abs(x) / size) ** (ord - 1))


def _shares(values: Any, largest: bool, axis: Any, slack: float = 0.0) -> Any:
    """Weights that split evenly among the largest, or the smallest, of `values`."""
    extreme = (np.max if largest else np.min)(values, axis, keepdims=True)
    tied = np.abs(values - extreme) <= slack * extreme if slack else values == extreme
    return shared(tied.astype(values.dtype), np.sum(tied, axis, keepdims=True))


def _spectral_slope(x: Any, ord: Any) -> Any:
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    weights = 1 if ord == "nuc" else _shares(s, ord > 0, -1, GAP * np.finfo(s.dtype).eps)
    return (u * (weights * np.sign(s))[..., None, :]) @ vh
