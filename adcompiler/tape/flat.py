"""`array.flat`, as reads and writes of the array."""

from __future__ import annotations

from typing import Any

import numpy as np

from adcompiler.tape import arrays
from adcompiler.tape.core import Tape
from adcompiler.tape.reach import reaches_active


def _located(flat: Any, index: Any) -> tuple[np.ndarray, Any]:
    """The array under `flat`, and the index into it that names the same elements."""
    array = flat.base if flat.base.ndim else flat.base.reshape(1)
    if isinstance(index, (int, np.integer, slice)) and not isinstance(index, bool):
        places: Any = range(array.size)[index]
        if isinstance(places, range):
            places = np.arange(places.start, places.stop, places.step)
    else:
        places = np.arange(array.size).flat[index]
    return array, np.unravel_index(places, array.shape)


def read(tape: Tape, flat: Any, index: Any) -> Any:
    plain = flat[index]
    return arrays.read(tape, *_located(flat, index)) if tape.node(flat.base) else plain


def step(tape: Tape, flat: Any) -> Any:
    position, plain = flat.index, next(flat)
    return arrays.read(tape, *_located(flat, position)) if tape.node(flat.base) else plain


def write(tape: Tape, flat: Any, index: Any, value: Any) -> None:
    """Assign through `flat`, which repeats or cuts the values where an array would broadcast."""
    array, places = _located(flat, index)
    if np.ndim(places[0]):
        active = reaches_active(tape, [value])
        value = (tape.call(np.array, value) if active else np.array(value)).reshape(-1)
        if not value.size:
            return
        turns = np.arange(places[0].size).reshape(places[0].shape)
        value = arrays.read(tape, value, turns % value.size)
    arrays.write(tape, array, places, value)
