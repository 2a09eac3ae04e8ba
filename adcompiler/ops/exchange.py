"""The operations by which scalar IR has Python run a step, and by which it draws by itself."""

from __future__ import annotations

import ctypes
import importlib
import operator
from collections.abc import Callable
from typing import Any

from adcompiler.ir.nodes import Const, Declined, Effect, Operand
from adcompiler.ir.types import FLOAT, Scalar
from adcompiler.ops import access
from adcompiler.ops.effects import binds
from adcompiler.ops.record import Operation, Result, Write, declare, lowers
from adcompiler.ops.scalars import is_none
from adcompiler.ops.tensors import NONE, ONE, ZERO, Dtype, Tensor, Tensors

DRAWS = "numpy.random._generator"  # the library that exports NumPy's C functions for draws


def call_step(step: int, *words: Any) -> Any:
    """Gives a token for this call, its constant numbers, and the lengths of its arrays."""
    raise NotImplementedError("compiled as a callback")


def fetch_result(buffer: Any, step: int, token: int, position: int, *sources: Any) -> None:
    """Fill a new Buffer with one result. `sources` are the data of the step's active operands."""
    raise NotImplementedError("compiled as a callback")


def return_cotangent(d: Any, step: int, token: int, position: int, *targets: Any) -> None:
    """Give that of one result. With the first result's, the step adds to those of its operands."""
    raise NotImplementedError("compiled as a callback")


def draw(name: str, generator: int, *parameters: Any) -> Any:
    raise NotImplementedError("compiled as a call of NumPy's C function")


def call_method(step: int, generator: int, *parameters: Any) -> Any:
    """A step that only draws a number, which takes less time than its conversions would."""
    raise NotImplementedError("compiled as a call through Python's C interface")


declare([call_step, call_method, draw], Operation(has_effects=True, flows=access.NONE))
declare([fetch_result], Operation(write=Write.FIRST, flows=slice(4, None)))


def draws_by(name: str, *methods: Any, given: Callable[..., Any] | None = None) -> None:
    """Declare methods that give what NumPy's C function of this name draws.

    `given` takes a builder and a method's arguments. It gives their `size`, and the C function's
    parameters, having checked them as the method does. By default there is only a size.
    """
    taken = given or (lambda s, size=NONE: (size, ()))

    def lowering(s: Tensors, result: Dtype, generator: Any, /, *args: Any, **kwargs: Any) -> Tensor:
        library = importlib.import_module(DRAWS).__file__
        if not (binds(taken, s, *args, **kwargs) and hasattr(ctypes.CDLL(library), name)):
            raise Declined("this draw is not compiled")
        size, parameters = taken(s, *args, **kwargs)

        def one() -> Operand:
            kind = Scalar(result)
            return s.call(draw, name, generator, *parameters, kind=kind, effect=Effect.WRITES)

        if is_none(size):
            return s.tensor(one())
        array = s.allocate(result, s.lengths(size))
        s.each(array.shape, lambda index: s.put(array, index, one(), first=True))
        return array

    lowers(*methods, result=Result.NEW, has_effects=True, only_in_loops=True)(lowering)


def by_lengths(s: Tensors, /, *lengths: Any) -> Any:
    return lengths or NONE, ()


def positive(count: int) -> Callable[..., Any]:
    """For a method of so many parameters, each of which is positive."""

    def given(s: Tensors, /, *args: Any, size: Any = NONE) -> Any:
        if len(args) != count or not all(isinstance(getattr(x, "type", 0), Scalar) for x in args):
            raise Declined("this draw is not compiled")
        for parameter in args:
            s.require(s.compare(operator.gt, parameter, 0))
            s.require(s.compare(operator.lt, parameter, 1e18))
        return size, [s.cast(parameter, FLOAT.dtype) for parameter in args]

    return given


def in_range(s: Tensors, low: Any, high: Any = NONE, size: Any = NONE) -> Any:
    """For `Generator.integers`: an offset, the largest step from it, and no mask."""
    first, stop = s.bounds([*((ZERO, low) if is_none(high) else (low, high)), ONE])[:2]
    s.require(s.compare(operator.lt, first, stop))
    return size, [first, s.minus(s.minus(stop, first), 1), ZERO, Const(False)]
