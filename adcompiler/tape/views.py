"""Applies a view rule. A view needs no record; a copy is a gather of the elements it holds."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from adcompiler.runtime.device import is_array, is_device, namespace
from adcompiler.tape import arrays
from adcompiler.tape.adoption import adopt_value, unsupported_call
from adcompiler.tape.core import Tape
from adcompiler.tape.reach import reaches_active


def view(tape: Tape, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not args:
        bound = inspect.signature(function).bind(**kwargs)
        args, kwargs = bound.args, bound.kwargs
    source, *rest = args
    plain = function(source, *rest, **kwargs)
    if reaches_active(tape, (*rest, *kwargs.values())):
        raise unsupported_call(function, "only its first argument has a derivative")
    if not is_array(source):
        source = tape.call(namespace(source).array, source)
        return adopt_value(tape, plain, view(tape, function, (source, *rest), kwargs), function)
    if _lies_in(tape, plain, source):
        return plain
    orders = {arg.upper() for arg in (*rest, *kwargs.values()) if isinstance(arg, str)}
    if orders <= {"C"} and not source.flags.c_contiguous:
        # The layout did not matter, so a contiguous copy may have the same elements as a view.
        packed = tape.call(namespace(source).array, source, order="C")
        if _lies_in(tape, followed := function(packed, *rest, **kwargs), packed):
            return adopt_value(tape, plain, followed, function)
    # The same call on the elements' positions tells where each came from.
    moved = function(_positions(source), *rest, **kwargs)
    # CuPy's `unravel_index` waits for the device, to check its bounds.
    is_flat = source.flags.c_contiguous or is_device(source)
    flat = view(tape, np.ravel, (source,), {}) if is_flat else None

    def gathered(where: Any) -> Any:
        if flat is None:
            return arrays.read(tape, source, np.unravel_index(where, source.shape))
        return arrays.read(tape, flat, where)

    followed = list(map(gathered, moved)) if isinstance(plain, (list, tuple)) else gathered(moved)
    return adopt_value(tape, plain, followed, function)


def _lies_in(tape: Tape, result: Any, source: np.ndarray) -> bool:
    parts, allocation = result if isinstance(result, (list, tuple)) else [result], tape.find(source)
    return all(
        is_array(part) and (not part.size or tape.find(part) is allocation) for part in parts
    )


def _positions(source: np.ndarray) -> np.ndarray:
    """Each element's flat index, laid out as `source` is: orders "A" and "K" go by the strides."""
    unit = int(np.gcd.reduce([source.itemsize, *source.strides]))
    steps = [stride // unit for stride in source.strides]
    reaches = [step * (length - 1) for step, length in zip(steps, source.shape, strict=True)]
    xp = namespace(source)
    block = xp.empty(sum(map(abs, reaches)) + 1, np.intp)
    start = -sum(reach for reach in reaches if reach < 0)
    strides = [step * block.itemsize for step in steps]
    positions: np.ndarray = xp.lib.stride_tricks.as_strided(block[start:], source.shape, strides)
    positions[...] = xp.arange(source.size).reshape(source.shape)
    return positions
