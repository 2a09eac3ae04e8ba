"""Passes Python's numbers and arrays to a kernel, which takes and returns only numbers."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from adcompiler.ir.types import Flavour, Scalar, Type, is_inexact
from adcompiler.runtime import layout
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.speculation import require
from adcompiler.runtime.workspace import Workspace
from adcompiler.transform.scalarise import Layout


@dataclass(eq=False)
class Machine:
    """`shadowed_inputs` are the positions of the arrays whose shadows the code touches."""

    forward: Callable[..., Any]
    pullback: Callable[..., Any]
    sites: int
    shadowed_inputs: list[int]


class Prepared(NamedTuple):
    """The code for arrays of certain shapes and strides, and the arguments that follow from those.

    `arranged` puts all arguments in the order of the code's parameters.
    """

    code: Machine
    fixed: list[int]
    arranged: Callable[[Any], Any]


def prepare(
    code: Machine,
    count: int,
    positions: list[int],
    arrays: list[np.ndarray],
    layouts: tuple[Layout, ...],
) -> Prepared:
    """Of the kernel's `count` inputs, the `arrays` are at `positions`, and the rest are numbers."""
    fixed: list[int] = []
    others = [i for i in range(count) if i not in positions]
    shadowed = [i for i in positions if i in code.shadowed_inputs]
    # What changes between calls comes first: the workspace, numbers, data and shadows.
    places = itertools.count(1)
    numbers, data, shadows = (
        {i: next(places) for i in group} for group in (others, positions, shadowed)
    )
    order, described = [0], zip(arrays, layouts, strict=True)

    def constant(value: int) -> int:
        fixed.append(value)
        return next(places)

    for position in range(count):
        if position in numbers:
            order.append(numbers[position])
            continue
        array, (lengths, dense) = next(described)
        require(array.flags.aligned and not any(step % array.itemsize for step in array.strides))
        order += data[position], shadows.get(position) or constant(0)
        order += (constant(n) for n, known in zip(array.shape, lengths, strict=True) if not known)
        order += () if dense else (constant(step // array.itemsize) for step in array.strides)
    return Prepared(code, fixed, operator.itemgetter(*order) if order[1:] else tuple)


def as_number(value: Any, kind: Type) -> Any:
    if type(value) is float and kind.dtype.char == "d":
        return value
    if kind.dtype.kind in "iu":
        require(-(2**62) < value < 2**62)
    return kind.dtype.type(value.real if kind.dtype.kind == "f" else value)


def next_output(
    kind: Any,
    returned: Any,
    workspace: Workspace,
    arrays: list[np.ndarray],
    shadows: list[np.ndarray],
) -> Any:
    """The result of type `kind`, from the numbers that a forward pass has `returned`."""
    if isinstance(kind, Scalar):
        value = kind.dtype.type(next(returned))
        return value.item() if kind.flavour is Flavour.PYTHON else value
    data, shadow, offset, *rest = itertools.islice(returned, 3 + 2 * kind.ndim)
    size, shape = kind.dtype.itemsize, tuple(rest[: kind.ndim])
    strides = tuple(step * size for step in rest[kind.ndim :])
    # The result lies in one of the inputs, or else in the workspace.
    base = next((array for array in arrays if layout.address(array) == data), workspace)
    array = layout.array_at(base, data + offset * size, kind.dtype, shape, strides)
    # Results that share memory must share a shadow, even if nothing active is in them yet.
    if not (shadow and is_inexact(kind)):
        return Buffer.adopt(array) if is_inexact(kind) else Buffer.constant(array)
    owner = workspace, shadows
    return Buffer(
        array, layout.array_at(owner, shadow + offset * size, kind.dtype, shape, strides), []
    )
