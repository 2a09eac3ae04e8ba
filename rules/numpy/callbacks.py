"""Functions that call the user's own. Each call must happen once, so only the rule runs."""

import math
import re
from typing import Any

import numpy as np

from adcompiler import composition_rule

from ..helpers import namespace


@composition_rule(np.piecewise, writes=True)
def _(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    single = np.isscalar(condlist) or (x.ndim and not isinstance(condlist[0], (list, np.ndarray)))
    conditions = list(np.asarray([condlist] if single else condlist, bool))
    if len(funclist) == len(conditions) + 1:
        conditions.append(np.logical_not(np.any(conditions, 0)))
    if len(funclist) != len(conditions):
        count = len(conditions)
        raise ValueError(
            f"with {count} condition(s), either {count} or {count + 1} functions are expected"
        )
    y = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            y[condition] = piece
        elif np.any(condition) and x.size:
            y[condition] = piece(x[condition], *args, **kw)
    return y


@composition_rule(np.apply_along_axis, writes=True)
def _(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    lines = np.moveaxis(arr, axis, -1)
    axis, batch = axis % lines.ndim, lines.shape[:-1]
    if 0 in batch:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    xp = namespace(lines)
    y: Any = None
    for index in np.ndindex(batch):
        result = xp.asarray(func1d(lines[index], *args, **kwargs))
        if y is None:
            y = xp.zeros(batch + result.shape, result.dtype)
        y[index] = result
    return np.moveaxis(y, range(len(batch), y.ndim), range(axis, axis + y.ndim - len(batch)))


@composition_rule(np.apply_over_axes, writes=True)
def _(func: Any, a: Any, axes: Any) -> Any:
    y = namespace(a).asarray(a)
    for given in axes if np.ndim(axes) else [axes]:
        axis = given + y.ndim if given < 0 else given
        result = func(y, axis)
        if result.ndim not in (y.ndim, y.ndim - 1):
            raise ValueError("function is not returning an array of the correct shape")
        y = result if result.ndim == y.ndim else np.expand_dims(result, axis)
    return y


def _core_labels(signature: str) -> list[list[list[str]]]:
    """The names of the core axes of each input, and of each output."""
    sides = [re.findall(r"\((.*?)\)", side) for side in signature.split("->")]
    return [[re.findall(r"\w+", labels) for labels in side] for side in sides]


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _each_element(self: Any, call: Any, arrays: list[Any]) -> list[Any]:
    spread = np.broadcast_arrays(*arrays)
    columns, results, dtypes = [np.ravel(a).tolist() for a in spread], [], self.otypes
    if dtypes is None:
        if 0 in spread[0].shape:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        probe = call([a[(0,) * a.ndim] for a in arrays])
        dtypes = [np.asarray(part).dtype.char for part in _as_tuple(probe)]
        results = [probe] if self.cache else []
    for i in range(len(results), spread[0].size):
        results.append(call([column[i] for column in columns]))
    return [
        np.reshape(np.array([_as_tuple(result)[k] for result in results], dtype), spread[0].shape)
        for k, dtype in enumerate(dtypes)
    ]


def _each_core(self: Any, call: Any, arrays: list[Any]) -> list[Any]:
    inputs, outputs = _core_labels(self.signature)
    if len(arrays) != len(inputs):
        counts = f"expected {len(inputs)}, got {len(arrays)}"
        raise TypeError(f"wrong number of positional arguments: {counts}")
    lengths: dict[str, int] = {}
    splits = []
    for a, labels in zip(arrays, inputs, strict=True):
        splits.append(a.ndim - len(labels))
        _note_lengths(lengths, labels, a.shape[max(splits[-1], 0) :])
    batch = np.broadcast_shapes(*[a.shape[:n] for a, n in zip(arrays, splits, strict=True)])
    spread = [np.broadcast_to(a, batch + a.shape[n:]) for a, n in zip(arrays, splits, strict=True)]
    dtypes = self.otypes
    if math.prod(batch) == 0 and dtypes is None:
        raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    filled: list[Any] = []
    for index in np.ndindex(batch):
        results = _as_tuple(call([a[index] for a in spread]))
        if not filled:
            for labels, result in zip(outputs, results, strict=True):
                _note_lengths(lengths, labels, np.shape(result))
            dtypes = dtypes or [np.asarray(result).dtype for result in results]
            filled = _blank(batch, lengths, outputs, dtypes)
        for y, result in zip(filled, results, strict=True):
            y[index] = result
    return filled or _blank(batch, lengths, outputs, dtypes)


def _note_lengths(lengths: dict[str, int], labels: list[str], shape: Any) -> None:
    if len(shape) != len(labels):
        raise ValueError(f"an array of shape {shape} cannot have the core dimensions {labels}")
    for label, length in zip(labels, shape, strict=True):
        if lengths.setdefault(label, length) != length:
            raise ValueError(
                f"inconsistent size for core dimension {label!r}: {length} vs {lengths[label]}"
            )


def _blank(batch: Any, lengths: dict[str, int], outputs: Any, dtypes: Any) -> list[Any]:
    return [
        np.zeros(batch + tuple([lengths[label] for label in labels]), dtype)
        for labels, dtype in zip(outputs, dtypes, strict=True)
    ]


@composition_rule(np.vectorize.__call__, writes=True)
def _(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not callable(self.pyfunc):  # used as a decorator with options
        options = (self.otypes, None, self.excluded, self.cache, self.signature)
        return np.vectorize(args[0], *options)
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    keys = [key for key in given if key not in self.excluded]

    def call(values: list[Any]) -> Any:
        now = given | dict(zip(keys, values, strict=True))
        return self.pyfunc(*[now[i] for i in range(len(args))], **{key: now[key] for key in kwargs})

    if not keys and self.signature is None:
        return call([])
    each = _each_element if self.signature is None else _each_core
    results = each(self, call, [np.asarray(given[key]) for key in keys])
    return results[0] if len(results) == 1 else tuple(results)
