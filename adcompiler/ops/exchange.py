"""The operations by which scalar IR has Python run a step, and by which it draws by itself."""

from __future__ import annotations

import ctypes
import importlib
from typing import Any

from adcompiler.ir.nodes import Declined, Effect, Operand
from adcompiler.ir.types import Scalar
from adcompiler.ops import access
from adcompiler.ops.record import Operation, Result, Write, declare, lowers
from adcompiler.ops.scalars import is_none
from adcompiler.ops.tensors import NONE, Dtype, Index, Tensor, Tensors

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


def draw(name: str, generator: int) -> float:
    raise NotImplementedError("compiled as a call of NumPy's C function")


declare([call_step, draw], Operation(has_effects=True, flows=access.NONE))
declare([fetch_result], Operation(write=Write.FIRST, flows=slice(4, None)))


def draws_by(name: str, *methods: Any, takes_lengths: bool = False) -> None:
    """Declare methods that take a `size`, and give what NumPy's C function of this name draws."""

    def sized(s: Tensors, result: Dtype, generator: Any, size: Any = NONE) -> Tensor:
        library = importlib.import_module(DRAWS).__file__
        if not hasattr(ctypes.CDLL(library), name):
            raise Declined(f"this build of NumPy does not export {name}")

        def one(_: Index = ()) -> Operand:
            return s.call(draw, name, generator, kind=Scalar(result), effect=Effect.WRITES)

        if is_none(size):
            return s.tensor(one())
        array = s.allocate(result, s.lengths(size))
        s.each(array.shape, lambda index: s.put(array, index, one(), first=True))
        return array

    def by_lengths(s: Tensors, result: Dtype, generator: Any, /, *lengths: Any) -> Tensor:
        return sized(s, result, generator, lengths or NONE)

    facts: dict[str, Any] = {"result": Result.NEW, "has_effects": True, "only_in_loops": True}
    lowers(*methods, **facts)(by_lengths if takes_lengths else sized)
