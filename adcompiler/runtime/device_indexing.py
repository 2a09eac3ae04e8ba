"""Reads and writes of CuPy arrays at index arrays, made repeatable and free of waiting.

Where an assignment names an element twice, CuPy keeps any one of the values. Here it is the last,
as in NumPy, so that the pullback knows which.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adcompiler.runtime.device import cupy, is_device, to_device


def as_positions(index: Any, shape: tuple[int, ...]) -> Any:
    """An index on the device, with positions for its masks: CuPy counts a mask at each use."""
    parts = list(index) if isinstance(index, tuple) else [index]
    parts = [to_device(part) if isinstance(part, np.ndarray) else part for part in parts]
    masks = [is_device(part) and part.dtype == bool for part in parts]
    widths = [
        part.ndim if is_mask else int(not (part is None or part is ... or type(part) is bool))
        for part, is_mask in zip(parts, masks, strict=True)
    ]
    axis, found = 0, list[Any]()
    for part, is_mask, width in zip(parts, masks, widths, strict=True):
        fits = is_mask and width and part.shape == shape[axis : axis + width]
        found += part.nonzero() if fits else [part]  # CuPy refuses one that does not fit
        axis += len(shape) - sum(widths) if part is ... else width
    return tuple(found)


def last_turns(shape: tuple[int, ...], index: Any) -> tuple[Any, Any]:
    """For each element that `index` names, its own turn, and the last turn to name it."""
    xp = cupy()
    last = xp.empty(shape, np.uint64)
    named = last[index].shape
    turns = xp.arange(math.prod(named), dtype=np.uint64).reshape(named)
    last[index] = turns
    xp.maximum.at(last, index, turns)
    return turns, last[index]


def assign(target: Any, index: Any, value: Any) -> None:
    """`target[index] = value`."""
    if not np.ndim(value) or not np.size(value):
        target[index] = value
        return
    _, last = last_turns(target.shape, index)
    value = to_device(value)
    while value.ndim > last.ndim and len(value) == 1:
        value = value[0]
    target[index] = cupy().broadcast_to(value, last.shape).ravel()[last]


def take_cotangent(shadow: Any, index: Any) -> Any:
    turns, last = last_turns(shadow.shape, index)
    taken = cupy().where(turns == last, shadow[index], 0)
    shadow[index] = cupy().zeros((), shadow.dtype)  # a number would be sent from the host
    return taken


def add_at(target: Any, index: Any, value: Any) -> None:
    value = to_device(value)
    if target.dtype.kind == "c":  # the device has no atomic sum of complex numbers
        cupy().add.at(target.imag, index, value.imag)
    cupy().add.at(target.real, index, value.real)
