"""Reads and writes by arrays of integers and by masks, as scalar loops."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

from adcompiler.ir.nodes import Declined, Operand, Pack
from adcompiler.ir.types import BOOL, INT
from adcompiler.ops.scalars import is_none
from adcompiler.ops.tensors import (
    NONE,
    ZERO,
    Index,
    Lazy,
    Strided,
    Tensor,
    Tensors,
    expanded,
    reads_of,
)


def gathered(s: Tensors, source: Tensor, parts: list[Any]) -> Tensor:
    """`source[parts]`. It is computed at once, so each index is checked even if it is not used."""
    place = _Selection(s, s.in_memory(source), parts, writes=False)
    return s.computed(Lazy(source.dtype, place.shape, place.get, reads_of(place.array)))


def scatter(s: Tensors, target: Strided, parts: list[Any], value: Tensor) -> None:
    is_masked = any(isinstance(part, Tensor) and part.dtype.kind == "b" for part in parts)
    if is_masked and isinstance(value, Strided) and value.shape and s.overlaps(value, target):
        raise Declined("through a mask, NumPy may overwrite a source before it has read it")
    place = _Selection(s, target, parts, writes=True)
    source = s.broadcast(s.copied(value), place.shape)
    s.each(place.shape, lambda index: s.put(place.array, place.at(index), s.get(source, index)))


class _Selection:
    """The elements that an index names, in which the arrays and integers stand together."""

    def __init__(self, s: Tensors, array: Strided, parts: list[Any], writes: bool) -> None:
        self.s = s
        marked = [_is_picker(part) for part in parts]
        first, last = marked.index(True), len(marked) - marked[::-1].index(True)
        if not all(marked[first:last]) or any(map(is_none, parts)):
            raise Declined("an index with slices between its arrays is not compiled")
        pickers = [axis for part in parts[first:last] for axis in _per_axis(s, part)]
        whole = [Pack(slice, (NONE,) * 3) for _ in pickers]
        plain = expanded([*parts[:first], *whole, *parts[last:]], len(array.shape))
        self.array = s.in_memory(s.indexed(array, plain))
        self.start = plain.index(whole[0])
        picked = s.common_shape([tensor for tensor, _ in pickers])
        for axis, (_, length) in enumerate(pickers, self.start):
            if length is not None:
                s.equal(length, self.array.shape[axis])
        # A write may change the indices, which are then copied.
        held = s.copied if writes else s.computed
        self.indices = [s.broadcast(held(tensor), picked) for tensor, _ in pickers]
        self.stop = self.start + len(picked)
        after = self.array.shape[self.start + len(pickers) :]
        self.shape = (*self.array.shape[: self.start], *picked, *after)

    def at(self, index: Index) -> Index:
        s, inner = self.s, index[self.start : self.stop]
        pairs = zip(self.indices, self.array.shape[self.start :], strict=False)
        picked = (s.position(s.get(tensor, inner), length) for tensor, length in pairs)
        return (*index[: self.start], *picked, *index[self.stop :])

    def get(self, index: Index) -> Operand:
        return self.s.get(self.array, self.at(index))


def _is_picker(part: Any) -> bool:
    return isinstance(part, (list, tuple, Tensor)) or getattr(part, "type", None) is not None


def _per_axis(s: Tensors, part: Any) -> list[tuple[Tensor, Operand | None]]:
    """The integers that a part of an index gives for each axis; with a mask's length there."""
    if isinstance(part, (list, tuple)):
        if not all(getattr(item, "type", BOOL).dtype.kind in "iu" for item in part):
            raise Declined("this list of indices is not compiled")
        return [(s.converted(part, INT.dtype), None)]
    tensor = s.tensor(part)
    if tensor.dtype.kind != "b":
        return [(s.converted(tensor, INT.dtype), None)]
    if not tensor.shape:
        raise Declined("an index that is one truth value is not compiled")
    mask = s.computed(tensor)
    lists = [s.allocate(INT.dtype, (s.product(mask.shape),)) for _ in mask.shape]

    def note(index: Index, count: Operand) -> list[Operand]:
        chosen = s.get(mask, index)
        for found, position in zip(lists, index, strict=True):
            s.put(found, (count,), position, first=True)  # and overwritten, unless it is chosen
        return [s.op(operator.add, INT, count, chosen)]

    (count,) = s.each(mask.shape, note, [ZERO])
    shape = (s.length(count),)
    return [(replace(found, shape=shape), n) for found, n in zip(lists, mask.shape, strict=True)]
