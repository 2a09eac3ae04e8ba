"""Builds scalar operations and loops, with the checks that keep Python's behaviour.

Where Python would raise, or an integer would outgrow 64 bits, the kernel is abandoned instead.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from adcompiler.ir.builder import Builder, as_operand
from adcompiler.ir.nodes import Const, Declined, Effect, Loop, Operand, Origin, Pack, Region, Value
from adcompiler.ir.nodes import operand_key as key_of
from adcompiler.ir.types import BOOL, FLOAT, INT, Array, Flavour, Scalar, is_inexact
from adcompiler.ops.record import Pointwise, operation_of
from adcompiler.runtime.speculation import require

UNROLLED = 4  # the longest axis whose loop is written out
LENGTH_BITS, INDEX_BITS, SAFE_BITS = 48, 56, 62
_FLOAT_BITS = 53


class Arithmetic(Protocol):
    """What an expansion is written with: this builder, or that of the loop IR."""

    def op(self, function: Any, kind: Scalar, *args: Any) -> Operand: ...


def wrapped(index: int, length: int) -> int:
    """An index that may count from the end, as one that does not."""
    return index + length if index < 0 else index


def within(index: int, length: int) -> bool:
    return 0 <= index < length


def constant(operand: Any) -> Any:
    """The value of a constant, and None for any other operand."""
    return operand.value if isinstance(operand, Const) else None


def is_none(operand: Any) -> bool:
    return isinstance(operand, Const) and operand.value is None


def same(a: Operand, b: Operand) -> bool:
    return bool(key_of(a) == key_of(b))


def is_python(operand: Operand) -> bool:
    """Whether a number may be one of Python's own."""
    return getattr(operand.type, "flavour", Flavour.NUMPY) is not Flavour.NUMPY


class Scalars(Builder):
    def __init__(self, at: Origin, may_decline: bool) -> None:
        super().__init__(at)
        self.may_decline = may_decline  # whether NumPy would run the whole program at a fair speed
        # Whether the operation's derivative is to show each element that it could depend on.
        self.is_traced = False
        self.known: ChainMap[Any, Any] = ChainMap()
        self.least: dict[Operand, int] = {}  # a lower bound of an integer
        self.bits: dict[Operand, int] = {}  # how many bits its magnitude may have

    @contextlib.contextmanager
    def inside(self, region: Region | None = None) -> Iterator[Region]:
        self.known = self.known.new_child()
        try:
            with super().inside(region) as entered:
                yield entered
        finally:
            self.known = self.known.parents

    def op(self, function: Any, kind: Scalar, *args: Any) -> Value:
        """A pure operation, which is made once however often it is asked for."""
        operands = tuple(map(as_operand, args))
        key = (function, kind, *map(key_of, operands))
        if key not in self.known:
            self.known[key] = self.call(function, *operands, kind=kind)
        result: Value = self.known[key]
        return result

    def data(self, buffer: Any) -> Value:
        return self.call(getattr, buffer, "data", kind=Array(buffer.type.dtype, 1))

    def require(self, condition: Operand) -> None:
        key = (require, key_of(condition))
        if not constant(condition) and key not in self.known:
            self.known[key] = True
            self.do(require, condition, effect=Effect.RAISES)

    def prefer_numpy_above(self, limit: int, shape: Sequence[Operand]) -> None:
        """Abandon the kernel for work on so many elements that NumPy does it faster."""
        if self.may_decline:
            self.require(self.compare(operator.le, self.product(shape), limit))

    def cast(self, value: Operand, dtype: np.dtype[Any]) -> Operand:
        assert value.type is not None
        if value.type.dtype == dtype:
            return value
        if dtype.kind in "iu":
            self._require_range(value, dtype)
        return self.op(dtype.type, Scalar(dtype), value)

    def _require_range(self, value: Operand, dtype: np.dtype[Any]) -> None:
        """Outside an integer type's range, NumPy raises or leaves the result to the processor."""
        assert value.type is not None
        if dtype.itemsize == 8 and is_inexact(value.type):
            self.require_small(value, SAFE_BITS)
        elif not np.can_cast(value.type.dtype, dtype):
            self.require(self.compare(operator.gt, value, int(np.iinfo(dtype).min) - 1))
            self.require(self.compare(operator.lt, value, int(np.iinfo(dtype).max) + 1))

    def require_small(self, value: Operand, bits: int) -> None:
        """Abandon the kernel unless the number's magnitude has at most so many bits."""
        if is_inexact(value.type):
            self.require(self.op(operator.lt, BOOL, self.op(abs, FLOAT, value), 2.0**bits))
        elif self.magnitude(value) > bits:
            shifted = self.op(operator.add, INT, value, 1 << (bits - 1))
            self.require(self.op(within, BOOL, shifted, 1 << bits))

    def require_exact_float(self, value: Operand) -> None:
        """Abandon the kernel for an integer that a float would round."""
        if not is_inexact(value.type):
            self.require_small(value, _FLOAT_BITS)

    # Integers that are known not to overflow: lengths, strides and checked indices

    def compare(self, function: Any, a: Any, b: Any) -> Operand:
        a, b = as_operand(a), as_operand(b)
        if isinstance(a, Const) and isinstance(b, Const):
            return Const(bool(function(a.value, b.value)))
        return self.op(function, BOOL, a, b)

    def lower_bound(self, value: Operand) -> float:
        return value.value if isinstance(value, Const) else self.least.get(value, -math.inf)

    def integer(self, function: Any, a: Any, b: Any) -> Operand:
        a, b = as_operand(a), as_operand(b)
        x, y = constant(a), constant(b)
        if x is not None and y is not None:
            return Const(int(function(x, y)))
        if function is operator.mul and 0 in (x, y):
            return Const(0)
        neutral = 1 if function in (operator.mul, operator.floordiv) else 0
        if y == neutral and function not in (np.minimum, np.maximum, wrapped, operator.mod):
            return a
        if x == neutral and function in (operator.add, operator.mul):
            return b
        low, other = self.lower_bound(a), self.lower_bound(b)
        if function is wrapped and low >= 0:
            return a
        if function is np.maximum and y is not None and low >= y:
            return a
        result = self.op(function, INT, a, b)
        bounds = {
            operator.add: low + other,
            operator.sub: -math.inf if y is None else low - y,
            operator.mul: low * other if min(low, other) >= 0 else -math.inf,
            np.minimum: min(low, other),
            np.maximum: max(low, other),
        }
        if math.isfinite(bound := bounds.get(function, -math.inf)):
            self.least[result] = int(bound)
        return result

    def plus(self, a: Any, b: Any) -> Operand:
        return self.integer(operator.add, a, b)

    def minus(self, a: Any, b: Any) -> Operand:
        return self.integer(operator.sub, a, b)

    def times(self, a: Any, b: Any) -> Operand:
        return self.integer(operator.mul, a, b)

    def product(self, lengths: Sequence[Operand]) -> Operand:
        total: Operand = Const(1)
        for length in lengths:
            total = self.times(total, length)
        return total

    def length(self, value: Operand) -> Operand:
        """Note that `value` is the length of an array."""
        if isinstance(value, Value):
            self.least[value], self.bits[value] = max(self.least.get(value, 0), 0), LENGTH_BITS
        return value

    def position(self, index: Operand, length: Operand) -> Operand:
        """A user's index, checked and counted from the start."""
        index = self.integer(wrapped, self.as_index(index), length)
        self.require(self.compare(within, index, length))
        return index

    def as_index(self, value: Operand) -> Operand:
        if not isinstance(getattr(value, "type", None), Scalar):
            raise Declined("an index or a length is not one number")
        return Const(int(value.value)) if isinstance(value, Const) else self.cast(value, INT.dtype)

    # The user's operations

    def apply(self, function: Any, kind: Scalar, args: Sequence[Operand]) -> Operand:
        """An operation on scalars. `kind` is Python's only if Python's rules hold for it."""
        record = operation_of(function).pointwise or Pointwise()
        if record.domain and len(args) == 2:
            record.domain(self, kind, *args)
        is_pythons = kind.flavour is not Flavour.NUMPY
        if kind.dtype.kind in "iu":
            if record.growth and is_pythons:
                return self._unbounded(function, record.growth, kind, *args)
            for arg in args:
                if is_python(arg) or is_inexact(arg.type):
                    self._require_range(arg, kind.dtype)
        result = self.op(function, kind, *args)
        if record.raises and is_pythons and is_inexact(kind):
            self.require(self.op(np.isfinite, BOOL, result))
        return result

    def magnitude(self, value: Operand) -> int:
        if isinstance(value, Const):
            return int(value.value).bit_length()
        assert value.type is not None
        return self.bits.get(value, min(8 * value.type.dtype.itemsize, 63))

    def _unbounded(
        self, function: Any, growth: Callable[[int, int], int], kind: Scalar, a: Operand, b: Operand
    ) -> Operand:
        """Arithmetic on Python's integers, which is checked in floating point if it may wrap."""
        bits = growth(self.magnitude(a), self.magnitude(b))
        if bits > SAFE_BITS:
            rough = self.op(function, FLOAT, self.cast(a, FLOAT.dtype), self.cast(b, FLOAT.dtype))
            self.require_small(rough, SAFE_BITS)
        if function is operator.pow:
            result: Operand = self.op(function, kind, a, b)
        else:
            result = self.integer(function, self.as_index(a), self.as_index(b))
        if isinstance(result, Value):
            self.bits[result] = min(self.bits.get(result, 63), bits, SAFE_BITS)
        return result

    def select(self, condition: Operand, a: Any, b: Any, kind: Scalar) -> Operand:
        if isinstance(condition, Const):
            return as_operand(a if condition.value else b)
        return self.op(np.where, kind, condition, a, b)

    # Loops

    def bounds(self, given: Sequence[Operand]) -> tuple[Operand, ...]:
        """The start, stop and step of a user's range, checked."""
        bounds = tuple(map(self.as_index, given))
        self.require(self.compare(operator.ne, bounds[2], 0))
        for bound in bounds:
            self.require_small(bound, INDEX_BITS)
        return bounds

    def turns(self, start: Operand, stop: Operand, step: Operand) -> Operand:
        sign = self.select(self.compare(operator.gt, step, 0), 1, -1, INT)
        span = self.plus(self.minus(stop, start), self.minus(step, sign))
        count = self.integer(operator.floordiv, span, step)
        return self.length(self.integer(np.maximum, count, 0))

    def repeat(
        self,
        count: Operand,
        body: Callable[..., Sequence[Operand] | None],
        inits: Sequence[Operand] = (),
        rolled: bool = False,
        unordered: bool = False,
    ) -> list[Operand]:
        """`carried = body(i, *carried)` for each `i` below `count`; written out unless `rolled`."""
        carried = list(inits)
        if isinstance(count, Const) and count.value <= UNROLLED and not rolled:
            for position in range(count.value):
                carried = list(body(Const(position), *carried) or ())
            return carried
        index, params = self.length(Value(INT, "k")), [Value(init.type) for init in inits]
        with self.inside(Region([index, *params])) as region:  # type: ignore[list-item]
            region.yields = list(body(index, *params) or ())
        results = [Value(init.type) for init in inits]
        source = Pack(range, (Const(0), count, Const(1)))
        self.add(Loop(results, source, carried, region, None, self.at, unordered))
        return list(results)

    def each(
        self,
        shape: Sequence[Operand],
        body: Callable[..., Sequence[Operand] | None],
        inits: Sequence[Operand] = (),
        unordered: bool = False,
        rolled: bool = False,
    ) -> list[Operand]:
        """`carried = body(index, *carried)` for each index of `shape`, in row-major order."""

        def level(index: tuple[Operand, ...], *carried: Operand) -> Sequence[Operand] | None:
            if len(index) == len(shape):
                return body(index, *carried)

            def deeper(position: Operand, *values: Operand) -> Sequence[Operand] | None:
                return level((*index, position), *values)

            return self.repeat(shape[len(index)], deeper, carried, rolled, unordered)

        return list(level((), *inits) or ())
