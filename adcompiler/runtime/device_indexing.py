"""Reads and writes of CuPy arrays at index arrays, without waiting for the device.

Where an assignment names an element twice, CuPy keeps any one of the values, and not the same one
each time. So the choice is first made on positions, and the assignment then has none left.
"""

from __future__ import annotations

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


def settled(target: Any, index: Any, value: Any) -> Any:
    """What to assign to `target[index]` for `value`: at a repeated place, one element twice."""
    return value.ravel()[kept_sources(target, index, value)]


def kept_sources(target: Any, index: Any, value: Any) -> Any:
    """For each element that `index` names, the flat position in `value` from which it is set."""
    sources = cupy().empty(target.shape, np.intp)
    sources[index] = cupy().arange(value.size).reshape(value.shape)
    return sources[index]


def take_cotangent(shadow: Any, index: Any) -> Any:
    """The value was settled, so any one turn at a repeated place may take its cotangent."""
    taken = shadow[index]
    turns = cupy().arange(taken.size).reshape(taken.shape)
    taken = cupy().where(turns == kept_sources(shadow, index, turns), taken, 0)
    shadow[index] = cupy().zeros((), shadow.dtype)  # a number would be sent from the host
    return taken


def add_at(target: Any, index: Any, value: Any) -> None:
    value = to_device(value)
    if target.dtype.kind == "c":  # the device has no atomic sum of complex numbers
        cupy().add.at(target.imag, index, value.imag)
    cupy().add.at(target.real, index, value.real)
