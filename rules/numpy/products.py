"""Matrix, inner and outer products. In their pullbacks, as in `chain`, zero cancels infinity."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from adcompiler import composition_rule, pullback_rule

from ..helpers import chain, chain_matmul, is_device, namespace, other_forms, to_device, unbroadcast
from .creation import on_diagonal


def as_array(a: Any) -> Any:
    return namespace(a).asarray(a)


def conj(a: Any) -> Any:
    """The conjugate, which for a real array is no copy."""
    return np.conj(a) if np.iscomplexobj(a) else a


def adjoint(a: Any) -> Any:
    return conj(np.transpose(a) if np.ndim(a) == 2 else np.swapaxes(a, -1, -2))


def left_cotangent(dy: Any, a: Any, b: Any) -> Any:
    """The cotangent of `a` in `a @ b`."""
    if b.ndim == 1:
        return chain(dy if a.ndim == 1 else dy[..., None], conj(b))
    if a.ndim == 1 and b.ndim == 2:
        return chain_matmul(conj(b), dy)
    if a.ndim == 1:
        return unbroadcast(chain_matmul(conj(b), dy[..., None])[..., 0], a.shape)
    d = chain_matmul(dy, adjoint(b))
    return d if b.ndim == 2 else unbroadcast(d, a.shape)


def right_cotangent(dy: Any, a: Any, b: Any) -> Any:
    """The cotangent of `b` in `a @ b`."""
    if a.ndim == 1:
        return chain(conj(a), dy) if b.ndim == 1 else chain(conj(a)[:, None], dy[..., None, :])
    if a.ndim > 2 and b.ndim <= 2:  # one product sums over the whole batch
        rows = np.prod(a.shape[:-1])
        a, dy = np.reshape(a, (rows, a.shape[-1])), np.reshape(dy, (rows, *b.shape[1:]))
    d = chain_matmul(adjoint(a), dy)
    return d if b.ndim <= 2 else unbroadcast(d, b.shape)


def _matmul_back(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return lambda dy: (lambda: left_cotangent(dy, a, b), lambda: right_cotangent(dy, a, b))


@pullback_rule(np.matmul, operator.matmul)
def _(a: Any, b: Any, /) -> Any:
    return np.matmul(a, b), _matmul_back(a, b)


@pullback_rule(chain_matmul)
def _(a: Any, b: Any) -> Any:
    return chain_matmul(a, b), _matmul_back(a, b)


def _core_rule(ufunc: Any, register: Any, body: Any) -> None:
    """A generalised ufunc, whose `axes` say where its operands' and result's core axes lie."""

    @register(ufunc)
    def _(
        a: Any,
        b: Any,
        /,
        *,
        axes: Any = None,
        dtype: Any = None,
        casting: Any = None,
        order: Any = None,
        subok: bool = True,
    ) -> Any:
        if axes is None:
            return body(as_array(a), as_array(b))
        ends = [range(-np.size(core), 0) for core in axes]
        y = body(np.moveaxis(a, axes[0], ends[0]), np.moveaxis(b, axes[1], ends[1]))
        return np.moveaxis(y, ends[2], axes[2]) if len(axes) > 2 else y


_core_rule(np.matmul, other_forms, np.matmul)
if hasattr(np, "matvec"):
    _core_rule(np.matvec, composition_rule, lambda a, v: (a @ v[..., None])[..., 0])
    _core_rule(np.vecmat, composition_rule, lambda v, a: (conj(v)[..., None, :] @ a)[..., 0, :])


@composition_rule(np.vecdot)
def _(
    a: Any,
    b: Any,
    /,
    *,
    axis: int = -1,
    axes: Any = None,
    keepdims: bool = False,
    dtype: Any = None,
    casting: Any = None,
    order: Any = None,
) -> Any:
    places = [axis] * 3 if axes is None else [*axes, -1]
    y = np.sum(conj(np.moveaxis(a, places[0], -1)) * np.moveaxis(b, places[1], -1), -1)
    return np.expand_dims(y, places[2]) if keepdims else y


@pullback_rule(np.dot, np.ndarray.dot)
def _(a: Any, b: Any) -> Any:
    y = np.dot(a, b)
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return y, lambda dy: (
            lambda: unbroadcast(chain(dy, conj(as_array(b))), np.shape(a)),
            lambda: unbroadcast(chain(dy, conj(as_array(a))), np.shape(b)),
        )
    if np.ndim(a) == 1 or np.ndim(b) <= 2:
        return y, _matmul_back(a, b)
    return y, _contraction_back(a, b, (np.ndim(a) - 1,), (np.ndim(b) - 2,))


def _as_matrix(a: Any, first: Any, second: Any) -> Any:
    lengths = [np.prod([a.shape[i] for i in axes], dtype=np.intp) for axes in (first, second)]
    return np.reshape(np.transpose(a, (*first, *second)), lengths)


def _from_matrix(d: Any, shape: Any, order: Any) -> Any:
    return np.transpose(np.reshape(d, [shape[i] for i in order]), np.argsort(order))


def _contraction_back(a: Any, b: Any, a_axes: Any, b_axes: Any) -> Any:
    a, b = as_array(a), as_array(b)
    a_free = [i for i in range(a.ndim) if i not in a_axes]
    b_free = [i for i in range(b.ndim) if i not in b_axes]

    def back(dy: Any) -> Any:
        left, right = _as_matrix(a, a_free, a_axes), _as_matrix(b, b_axes, b_free)
        d = np.reshape(dy, (left.shape[0], right.shape[1]))
        return (
            lambda: _from_matrix(chain_matmul(d, adjoint(right)), a.shape, (*a_free, *a_axes)),
            lambda: _from_matrix(chain_matmul(adjoint(left), d), b.shape, (*b_axes, *b_free)),
        )

    return back


@pullback_rule(np.tensordot)
def _(a: Any, b: Any, axes: Any = 2) -> Any:
    y = np.tensordot(a, b, axes)
    a_axes, b_axes = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    a_axes = normalize_axis_tuple(a_axes, np.ndim(a))
    return y, _contraction_back(a, b, a_axes, normalize_axis_tuple(b_axes, np.ndim(b)))


@composition_rule(np.inner)
def _(a: Any, b: Any, /) -> Any:
    return np.multiply(a, b) if np.ndim(a) == 0 or np.ndim(b) == 0 else np.tensordot(a, b, (-1, -1))


@pullback_rule(np.vdot)
def _(a: Any, b: Any, /) -> Any:
    return np.vdot(a, b), lambda dy: (
        lambda: chain(conj(dy), np.reshape(b, np.shape(a))),
        lambda: chain(dy, np.reshape(a, np.shape(b))),
    )


@pullback_rule(np.outer)
def _(a: Any, b: Any) -> Any:
    return np.outer(a, b), lambda dy: (
        lambda: np.reshape(chain_matmul(dy, conj(np.ravel(b))), np.shape(a)),
        lambda: np.reshape(chain_matmul(conj(np.ravel(a)), dy), np.shape(b)),
    )


def _together(a: Any, b: Any) -> Any:
    """For those of CuPy's functions that take an operand from the host."""
    return (to_device(a), to_device(b)) if is_device(a) or is_device(b) else (a, b)


def _outer_rule(ufunc: Any) -> None:
    @composition_rule(ufunc.outer)
    def _(a: Any, b: Any, /, **options: Any) -> Any:
        a, b = _together(a, b)
        return ufunc(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b, **options)


for _arithmetic in (np.add, np.subtract, np.multiply, np.divide, np.power, np.hypot):
    _outer_rule(_arithmetic)
for _ufunc in (np.maximum, np.minimum, np.logaddexp, np.arctan2):
    _outer_rule(_ufunc)


@composition_rule(np.kron)
def _(a: Any, b: Any) -> Any:
    ndim = max(np.ndim(a), np.ndim(b))
    a, b = _together(a, b)
    a, b = namespace(a).array(a, ndmin=ndim), namespace(b).array(b, ndmin=ndim)
    blocks = np.expand_dims(a, tuple(range(1, 2 * ndim, 2)))
    blocks = blocks * np.expand_dims(b, tuple(range(0, 2 * ndim, 2)))
    return np.reshape(blocks, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


@pullback_rule(np.trace, np.ndarray.trace)
def _(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    y = np.trace(a, offset, axis1, axis2, dtype)
    return y, lambda dy: (on_diagonal(np.expand_dims(dy, -1), np.shape(a), offset, axis1, axis2),)


def _in_space(vectors: Any, axis: int) -> Any:
    """The three components of vectors in space or in the plane."""
    parts = np.moveaxis(vectors, axis, 0)
    return parts[0], parts[1], parts[2] if len(parts) == 3 else 0


@composition_rule(np.cross)
def _(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    xp = namespace(a, b)
    a, b = xp.asarray(a), xp.asarray(b)
    (a0, a1, a2), (b0, b1, b2) = _in_space(a, axisa), _in_space(b, axisb)
    normal = a0 * b1 - a1 * b0
    if a.shape[axisa] == b.shape[axisb] == 2:
        return normal
    return np.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, normal], axisc)
