"""Arrays, as the scalariser sees them: a shape, and a way to get the element at an index.

An array in memory is an offset and strides on a flat Buffer. The result of an elementwise operation
is a recipe, so that a chain of them becomes one loop. A small array is its elements, as scalars.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from adcompiler.ir.nodes import Call, Const, Declined, Operand, Pack, Value, operand_key
from adcompiler.ir.types import BOOL, INT, Buffered, Scalar
from adcompiler.ops import access
from adcompiler.ops.scalars import (
    UNROLLED,
    Scalars,
    constant,
    is_none,
    same,
    wrapped,
)
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.precision import at_least_double, is_narrow

Index = tuple[Operand, ...]
_LARGEST_TABLE, _FAR_START = 16, 1024
ZERO, ONE, NONE = Const(0), Const(1), Const(None)
Dtype = np.dtype[Any]


class Storage(Protocol):
    """The memory that some of the user's arrays may share."""

    @property
    def writes(self) -> Sequence[Call]: ...

    @property
    def is_pinned(self) -> bool: ...


@dataclass(frozen=True, eq=False)
class Strided:
    """`storage` is that of the user's arrays in this memory, or None for a temporary.

    `wide` holds the same elements in double precision. They are read from there, so that their
    cotangents are summed there.
    """

    dtype: np.dtype[Any]
    shape: Index
    buffer: Value
    offset: Operand
    strides: Index
    storage: Storage | None = None
    wide: Strided | None = None


@dataclass(frozen=True, eq=False)
class Lazy:
    """`reads` are the arrays that `element` loads from, each with whether at the same index.

    `cost` is about how many multiplications an element takes. If it `is_flat`, an index may run on
    along the last axis, through all the rows.
    """

    dtype: np.dtype[Any]
    shape: Index
    element: Callable[[Index], Operand]
    reads: tuple[tuple[Strided, bool], ...] = ()
    cost: int = 0
    is_flat: bool = False


@dataclass(frozen=True, eq=False)
class Table:
    """`backing` holds the same elements, if they came from memory that is never written."""

    dtype: np.dtype[Any]
    shape: Index
    items: dict[tuple[int, ...], Operand]
    backing: Strided | None = None


Tensor = Strided | Lazy | Table


def is_small(shape: Index) -> bool:
    lengths = list(map(constant, shape))
    fixed = all(length is not None and length <= UNROLLED for length in lengths)
    return fixed and math.prod(lengths) <= _LARGEST_TABLE


def positions(shape: Index) -> list[tuple[int, ...]]:
    return list(itertools.product(*(range(constant(length)) for length in shape)))


def reads_of(*tensors: Tensor, aligned: bool = False) -> tuple[tuple[Strided, bool], ...]:
    found: list[tuple[Strided, bool]] = []
    for tensor in tensors:
        inner = [(tensor, True)] if isinstance(tensor, Strided) else getattr(tensor, "reads", ())
        found += [(array, aligned and alike) for array, alike in inner]
    return tuple(dict.fromkeys(found))


def fixed(value: Any) -> Any:
    """A keyword's value, which must be a constant."""
    if isinstance(value, (tuple, list)):
        return tuple(map(fixed, value))
    if not isinstance(value, Const):
        raise Declined("an axis or an option is known only at run time")
    return value.value


def number(dtype: Dtype, value: float) -> Const:
    return Const(dtype.type(value))


class Tensors(Scalars):
    def tensor(self, value: Tensor | Operand) -> Tensor:
        if isinstance(value, (Strided, Lazy, Table)):
            return value
        if not isinstance(kind := getattr(value, "type", None), Scalar):
            raise Declined("an operand is neither a number nor an array")
        return Table(kind.dtype, (), {(): value})

    def converted(self, value: Any, dtype: Dtype) -> Tensor:
        """A number, an array or nested lists of them, as one array."""
        if isinstance(value, (tuple, list)):
            rows = [self.indexed(self.converted(item, dtype), [NONE]) for item in value]
            return self.joined(dtype, rows, 0)
        tensor = self.tensor(value)
        if tensor.dtype == dtype:
            return tensor
        return self.elementwise(dtype, lambda x: self.cast(x, dtype), tensor)

    def lengths(self, shape: Any) -> Index:
        """A shape that the user gave, checked."""
        lengths = tuple(map(self.as_index, shape if isinstance(shape, (tuple, list)) else (shape,)))
        for length in lengths:
            if self.lower_bound(length) < 0:
                self.require(self.compare(operator.ge, length, 0))
        if len(lengths) > 1:
            # The size must not wrap, or the allocation would be too small.
            functools.reduce(lambda a, b: self.apply(operator.mul, INT, (a, b)), lengths)
        return lengths

    def joined(self, dtype: Dtype, parts: Sequence[Tensor], axis: int) -> Tensor:
        if not parts:
            raise Declined("an empty list is not compiled as an array")
        along, shape = axis % len(parts[0].shape), list(parts[0].shape)
        starts: list[Operand] = [ZERO]
        for part in parts:
            starts.append(self.plus(starts[-1], part.shape[along]))
            shape = [n if i == along else self.equal(n, part.shape[i]) for i, n in enumerate(shape)]
        shape[along] = self.length(starts[-1])
        items: dict[tuple[int, ...], Operand] = {}
        array = None if is_small(tuple(shape)) else self.allocate(dtype, tuple(shape))

        def move(part: Tensor, start: Operand, index: Index) -> None:
            place = (*index[:along], self.plus(start, index[along]), *index[along + 1 :])
            if array is None:
                items[tuple(map(constant, place))] = self.get(part, index)
            else:
                self.put(array, place, self.get(part, index), first=True)

        for part, start in zip(parts, starts, strict=False):
            own = tuple(part.shape[i] if i == along else n for i, n in enumerate(shape))
            self.each(own, functools.partial(move, part, start), unordered=True)
        return array or Table(dtype, tuple(shape), items)

    # Memory

    def allocate(self, dtype: np.dtype[Any], shape: Index) -> Strided:
        size, kind = self.product(shape), Buffered(dtype, 1)
        buffer = self.call(access.allocate, dtype.type, size, kind=kind)
        return Strided(dtype, shape, buffer, ZERO, self.dense_strides(shape))

    def dense_strides(self, shape: Index) -> Index:
        return tuple(self.product(shape[axis + 1 :]) for axis in range(len(shape)))

    def offset(self, array: Strided, index: Index) -> Operand:
        total = array.offset
        for position, stride in zip(index, array.strides, strict=True):
            total = self.plus(total, self.times(position, stride))
        return total

    def get(self, tensor: Tensor, index: Index) -> Operand:
        if isinstance(tensor, Lazy):
            key = (tensor, *map(operand_key, index))
            if key not in self.known:
                self.known[key] = tensor.element(index)
            element: Operand = self.known[key]
            return element
        if isinstance(tensor, Table):
            if (fixed := tuple(map(constant, index))) in tensor.items:
                return tensor.items[fixed]
            tensor = self.in_memory(tensor)
        if tensor.wide:
            return self.cast(self.get(tensor.wide, index), tensor.dtype)
        offset = self.offset(tensor, index)
        return self.call(
            operator.getitem, self.data(tensor.buffer), offset, kind=Scalar(tensor.dtype)
        )

    def put(self, array: Strided, index: Index, value: Operand, first: bool = False) -> None:
        """With `first`, nothing was there before."""
        write = access.initialise if first else Buffer.write
        self.do(write, array.buffer, self.offset(array, index), self.cast(value, array.dtype))

    def copied(self, tensor: Tensor) -> Strided:
        array = self.allocate(tensor.dtype, tensor.shape)
        self._fill(array, tensor, first=True)
        return array

    def copied_in_order(self, tensor: Tensor, order: Sequence[int]) -> Strided:
        """A copy whose axes lie in memory in `order`, the slowest first."""
        copy = self.copied(self.permuted(tensor, order))
        return self.in_memory(self.permuted(copy, np.argsort(order).tolist()))

    def widened(self, tensor: Tensor) -> Tensor:
        """An array that is read many times. Single precision would lose a long sum's digits."""
        if not is_narrow(tensor.dtype) or getattr(tensor, "wide", None):
            return tensor
        twin = self.computed(self.converted(tensor, at_least_double(tensor.dtype)))
        if isinstance(tensor, Strided):
            return replace(tensor, wide=self.in_memory(twin))
        return self.converted(twin, tensor.dtype)

    def _fill(self, target: Strided, value: Tensor, first: bool) -> None:
        def store(index: Index) -> None:
            self.put(target, index, self.get(value, index), first)

        self.each(self.as_one_row(target, value), store, unordered=True)

    def is_flat(self, tensor: Tensor) -> bool:
        if not isinstance(tensor, Strided):
            return isinstance(tensor, Lazy) and tensor.is_flat
        is_dense = all(map(same, tensor.strides, self.dense_strides(tensor.shape)))
        return is_dense and (tensor.wide is None or self.is_flat(tensor.wide))

    def as_one_row(self, *tensors: Tensor) -> Index:
        """A shape whose indices reach all the elements of some arrays. Long rows vectorise best."""
        shape = tensors[0].shape
        if len(shape) < 2 or is_small(shape) or not all(map(self.is_flat, tensors)):
            return shape
        return (*[ONE] * (len(shape) - 1), self.length(self.product(shape)))

    def in_memory(self, tensor: Tensor) -> Strided:
        if isinstance(tensor, Strided):
            return tensor
        return getattr(tensor, "backing", None) or self.copied(tensor)

    def table(self, tensor: Tensor) -> Table:
        if isinstance(tensor, Table):
            return tensor
        items = {at: self.get(tensor, tuple(map(Const, at))) for at in positions(tensor.shape)}
        lasts = isinstance(tensor, Strided) and not (tensor.storage and tensor.storage.writes)
        return Table(tensor.dtype, tensor.shape, items, tensor if lasts else None)  # type: ignore[arg-type]

    def computed(self, tensor: Tensor) -> Tensor:
        """An array whose elements cost no more than a load."""
        if not isinstance(tensor, Lazy):
            return tensor
        return self.table(tensor) if is_small(tensor.shape) else self.copied(tensor)

    def rearranged(self, source: Tensor, shape: Index, where: Callable[[Index], Index]) -> Lazy:
        return Lazy(source.dtype, shape, lambda i: self.get(source, where(i)), reads_of(source))

    # Broadcasting

    def equal(self, a: Operand, b: Operand) -> Operand:
        """The one length that two must both be."""
        if not same(a, b):
            self.require(self.compare(operator.eq, a, b))
        return b if isinstance(b, Const) else a

    def common_shape(self, tensors: Sequence[Tensor]) -> Index:
        """An axis stretches only if its length is known to be one. Any other must match."""
        shape: list[Operand] = [ONE] * max(len(tensor.shape) for tensor in tensors)
        for tensor in tensors:
            for axis, length in enumerate(tensor.shape, len(shape) - len(tensor.shape)):
                if constant(length) != 1:
                    known = constant(shape[axis]) != 1
                    shape[axis] = self.equal(shape[axis], length) if known else length
        return tuple(shape)

    def broadcast(self, tensor: Tensor, shape: Index) -> Tensor:
        extra = len(shape) - len(tensor.shape)
        stretched = [
            constant(own) == 1 and constant(wanted) != 1
            for own, wanted in zip(tensor.shape, shape[extra:], strict=True)
        ]
        for own, wanted, stretches in zip(tensor.shape, shape[extra:], stretched, strict=True):
            if not stretches:
                self.equal(own, wanted)
        if not extra and not any(stretched):
            return tensor

        def where(index: Index) -> Index:
            return tuple(ZERO if s else i for i, s in zip(index[extra:], stretched, strict=True))

        source = self.computed(tensor)
        repeats = (*shape[:extra], *itertools.compress(shape[extra:], stretched))
        made = self.rearranged(source if is_small(repeats) else self.widened(source), shape, where)
        return replace(made, is_flat=not tensor.shape)

    def elementwise(
        self, dtype: np.dtype[Any], function: Callable[..., Operand], *operands: Tensor
    ) -> Lazy:
        shape = self.common_shape(operands)
        parts = [self.broadcast(operand, shape) for operand in operands]

        def element(index: Index) -> Operand:
            return function(*(self.get(part, index) for part in parts))

        cost = 1 + sum(getattr(part, "cost", 0) for part in set(parts))
        is_flat = len(shape) > 1 and all(map(self.is_flat, parts))
        return Lazy(dtype, shape, element, reads_of(*parts, aligned=True), cost, is_flat)

    # Indexing

    def indexed(self, tensor: Tensor, parts: Sequence[Any]) -> Tensor:
        """The view for an index of integers, slices, None and an ellipsis."""
        parts = expanded(parts, len(tensor.shape))
        starts: list[Operand] = []
        axes: list[tuple[int | None, Operand, Operand]] = []  # source axis, length and step
        for part in parts:
            if is_none(part):
                axes.append((None, ONE, ZERO))
            elif isinstance(part, Pack):
                start, length, step = self._sliced(part, tensor.shape[len(starts)])
                axes.append((len(starts), length, step))
                starts.append(start)
            else:
                starts.append(self.position(part, tensor.shape[len(starts)]))
        return self.restrided(tensor, tuple(starts), axes)

    def permuted(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        axes: list[Any] = [(axis % len(order), tensor.shape[axis], ONE) for axis in order]
        return self.restrided(tensor, (ZERO,) * len(order), axes)

    def restrided(
        self, tensor: Tensor, starts: Index, axes: list[tuple[int | None, Operand, Operand]]
    ) -> Tensor:
        """A view from `starts`. Each of its axes is a source axis or None, a length and a step."""
        shape = tuple(length for _, length, _ in axes)
        tensor = self.computed(tensor)
        if isinstance(tensor, Table) and all(isinstance(n, Const) for n in (*starts, *shape)):

            def where(index: Index) -> Index:
                found = list(starts)
                for position, (axis, _, step) in zip(index, axes, strict=True):
                    if axis is not None:
                        found[axis] = self.plus(found[axis], self.times(position, step))
                return tuple(found)

            return self.table(self.rearranged(tensor, shape, where))
        array = self.in_memory(tensor)
        strides = (ZERO if a is None else self.times(array.strides[a], s) for a, _, s in axes)
        wide = array.wide and self.in_memory(self.restrided(array.wide, starts, axes))
        offset = self.offset(array, starts)
        return replace(array, shape=shape, offset=offset, strides=(*strides,), wide=wide)

    def _sliced(self, part: Pack, length: Operand) -> tuple[Operand, Operand, Operand]:
        first, last, stride = (
            None if is_none(item) else self.as_index(item) for item in part.items
        )
        step = 1 if stride is None else constant(stride)
        if not step:
            raise Declined("the step of a slice is not a constant")
        low, high = (ZERO, length) if step > 0 else (Const(-1), self.minus(length, 1))

        def clamped(bound: Operand | None, default: Operand) -> Operand:
            if bound is None:
                return default
            from_end = (constant(bound) or 0) < 0
            at = self.plus(bound, length) if from_end else self.integer(wrapped, bound, length)
            at = self.integer(np.maximum, at, low)
            return at if from_end or same(at, low) else self.integer(np.minimum, at, high)

        if step > 0:
            # A slice that starts beyond the end is empty, so it does not matter where it lies.
            is_near = isinstance(first, Const) and 0 <= first.value < _FAR_START
            start = first if first and is_near else clamped(first, low)
            span = self.minus(clamped(last, high), start)
        else:
            start = clamped(first, high)
            span = self.minus(start, clamped(last, low))
        span = self.plus(self.integer(np.maximum, span, 0), abs(step) - 1)
        count = self.length(self.integer(operator.floordiv, span, abs(step)))
        # A slice such as `:1` or `-1:` is taken for broadcasting, so its length must be known.
        ends = [0 if bound is None else constant(bound) for bound in (first, last)]
        is_single = None not in ends and ends[1] == ends[0] + 1 and (ends[1] or last is None)
        is_taken = step == 1 and is_single and constant(count) is None
        return start, self.equal(count, ONE) if is_taken else count, Const(step)

    def assign(self, target: Strided, value: Tensor) -> None:
        """`target[...] = value`, as if all of the value were read before any of it is written."""
        source = value = self.broadcast(value, target.shape)
        if not self.at.is_first_write and self.overlaps(value, target):
            value = self.table(value) if is_small(value.shape) else self.copied(value)
        self._fill(target, value, first=False)
        if value is not source and isinstance(source, Strided) and len(source.shape) == 1:
            self._require_unspoiled(source, value, target.strides[0])

    def _require_unspoiled(self, source: Strided, before: Tensor, stride: Operand) -> None:
        """NumPy does not copy a source that has one axis and another stride than its target.

        If the assignment changed such a source, what NumPy gives depends on its order of copying.
        """
        own = source.strides[0]
        if same(own, stride) or (constant(own) or 0) * (constant(stride) or 0) < 0:
            return
        alike = self.compare(operator.eq, own, stride)

        def check(index: Index) -> None:
            kept = self.compare(operator.eq, self.get(source, index), self.get(before, index))
            self.require(self.op(operator.or_, BOOL, alike, kept))

        self.each(source.shape, check)

    def overlaps(self, value: Tensor, target: Strided) -> bool:
        """Whether writing `target` in order may change an element of `value` before it is read."""

        def is_same_view(array: Strided) -> bool:
            ours, theirs = ((a.buffer, a.offset, *a.strides) for a in (array, target))
            return len(ours) == len(theirs) and all(map(same, ours, theirs))

        return any(
            (array.buffer is target.buffer or (array.storage and array.storage is target.storage))
            and not (aligned and is_same_view(array))
            for array, aligned in reads_of(value, aligned=True)
        )


def expanded(parts: Sequence[Any], ndim: int) -> list[Any]:
    """An index with a slice for each axis that its ellipsis or its end stands for."""
    dots = [i for i, part in enumerate(parts) if constant(part) is Ellipsis]
    at = dots[0] if dots else len(parts)
    given = sum(not is_none(part) for part in parts) - len(dots)
    whole = Pack(slice, (NONE,) * 3)
    return [*parts[:at], *[whole] * (ndim - given), *parts[at + 1 :]]
