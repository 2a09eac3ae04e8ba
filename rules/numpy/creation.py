"""Functions that make an array from values, or values from an array."""

from typing import Any

import numpy as np

from adcompiler import composition_rule, pullback_rule

from ..helpers import holds_device, namespace, other_forms, to_host, unbroadcast
from .operands import placed, shape_of

# Conversions. Where one returns its argument, the two stay one array.


@pullback_rule(np.array)
def _(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K") -> Any:
    return np.array(object, dtype, copy=copy, order=order), lambda dy: (dy,)


@other_forms(np.array)
def _(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int = 0,
    like: Any = None,
) -> Any:
    array = namespace(object).asarray(object)
    return np.reshape(array, (1,) * (ndmin - array.ndim) + array.shape)


@pullback_rule(np.asarray)
def _(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return np.asarray(a, dtype, order, copy=copy), lambda dy: (dy,)


@pullback_rule(np.asanyarray)
def _(a: Any, dtype: Any = None, order: Any = None) -> Any:
    return np.asanyarray(a, dtype, order), lambda dy: (dy,)


@other_forms(np.asarray, np.asanyarray)
@composition_rule(np.asarray_chkfinite)
def _(
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: Any = None,
    like: Any = None,
) -> Any:
    return namespace(a).asarray(a)


@pullback_rule(np.ascontiguousarray)
def _(a: Any, dtype: Any = None) -> Any:
    return np.ascontiguousarray(a, dtype), lambda dy: (np.reshape(dy, np.shape(a)),)


@pullback_rule(np.asfortranarray)
def _(a: Any, dtype: Any = None) -> Any:
    return np.asfortranarray(a, dtype), lambda dy: (np.reshape(dy, np.shape(a)),)


@other_forms(np.ascontiguousarray, np.asfortranarray)
def _(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return namespace(a).atleast_1d(a)


@composition_rule(np.require)
def _(a: Any, dtype: Any = None, requirements: Any = None, *, like: Any = None) -> Any:
    return namespace(a).asarray(a)


@pullback_rule(np.copy)
def _(a: Any, *options: Any, **named: Any) -> Any:  # CuPy's has fewer, so no default is filled in
    return np.copy(a, *options, **named), lambda dy: (dy,)


@pullback_rule(np.ndarray.copy)
def _(a: Any, order: Any = "C") -> Any:
    return a.copy(order), lambda dy: (dy,)


@pullback_rule(np.ndarray.astype)
def _(a: Any, dtype: Any, *options: Any, **named: Any) -> Any:  # likewise
    return a.astype(dtype, *options, **named), lambda dy: (dy,)


@composition_rule(np.astype)
def _(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    return x


@pullback_rule(np.ndarray.tolist)
def _(a: Any) -> Any:
    return a.tolist(), lambda dy: (np.reshape(dy, a.shape),)


@composition_rule(np.ndarray.item)
def _(a: Any, *args: Any) -> Any:
    index = args[0] if len(args) == 1 else args
    if not isinstance(index, tuple):
        return a[np.unravel_index(index % a.size, a.shape)]
    return a.item(index[0] if index else 0) if len(index) < 2 else a[index]


@composition_rule(np.fromiter, writes=True)  # it uses up the iterator
def _(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter, strict=False)]
    if holds_device(items):
        items = [to_host(item) for item in items]
    return from_items(items, dtype, count)


def from_items(items: list[Any], dtype: Any, count: int) -> Any:
    return np.fromiter(items, dtype, count)


@composition_rule(from_items)
def _(items: list[Any], dtype: Any, count: int) -> Any:
    shape = np.dtype(dtype).shape
    return np.array([np.broadcast_to(item, shape) for item in items] if shape else items)


# Filled arrays, diagonals and triangles


@pullback_rule(np.full)
def _(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    y = namespace(fill_value).full(shape, fill_value, dtype, order)
    return y, lambda dy: (None, unbroadcast(dy, np.shape(fill_value)))


@other_forms(np.full)
def _(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    return np.full(shape, fill_value, dtype)


@composition_rule(np.full_like)
def _(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    xp = namespace(a)
    return xp.full(np.shape(a) if shape is None else shape, placed(fill_value, xp))


@pullback_rule(np.diag)
def _(v: Any, k: int = 0) -> Any:
    def back(dy: Any) -> Any:
        if np.ndim(v) == 1:
            return (np.diagonal(dy, k),)
        return (on_diagonal(dy, np.shape(v), k, 0, 1),)

    return np.diag(v, k), back


def on_diagonal(values: Any, shape: Any, offset: int, axis1: int, axis2: int) -> Any:
    """Zeros of `shape`, but for `values` where `np.diagonal` would read."""
    xp = namespace(values)
    result = xp.zeros(shape, np.result_type(values))
    matrices = np.moveaxis(result, (axis1, axis2), (-2, -1))
    block = matrices[..., max(-offset, 0) :, max(offset, 0) :]
    steps = xp.arange(min(block.shape[-2:]))
    block[..., steps, steps] = values
    return result


@composition_rule(np.diagflat)
def _(v: Any, k: int = 0) -> Any:
    return np.diag(np.ravel(v), k)


@pullback_rule(np.tril)
def _(m: Any, k: int = 0) -> Any:
    return namespace(m).tril(m, k), lambda dy: (unbroadcast(np.tril(dy, k), shape_of(m)),)


@pullback_rule(np.triu)
def _(m: Any, k: int = 0) -> Any:
    return namespace(m).triu(m, k), lambda dy: (unbroadcast(np.triu(dy, k), shape_of(m)),)
