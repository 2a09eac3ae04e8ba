"""CuPy's arrays in typed code: whose a value is, and what is left to the general path."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined, Operand, Pack, Value
from adcompiler.ir.types import Array, Type, is_inexact, is_on_device
from adcompiler.ops import effects
from adcompiler.ops.inference import Results
from adcompiler.ops.record import Result
from adcompiler.runtime import device
from adcompiler.runtime.device_scipy import scipy_namespace, scipy_package
from adcompiler.runtime.support import may_have_nan
from adcompiler.typed.specialise.calls import HANDLERS, Specialiser, handles
from adcompiler.typed.specialise.values import Abstract

_AS_NUMBER = {"math": float, "cmath": complex}


def _answer(s: Specialiser, values: tuple[Abstract, ...]) -> bool | None:
    """Whether any of `values`, or of their items, is CuPy's; None if only running can tell."""
    answers = {
        is_on_device(getattr(value, "type", None))
        if (items := s.elements(value)) is None
        else _answer(s, items)
        for value in values
    }
    if s.on_device and any(isinstance(value, Value) and not value.type for value in values):
        answers.add(None)
    return True if True in answers else None if None in answers else False


@handles(device.namespace)
def _namespace(s: Specialiser, *operands: Abstract) -> Abstract:
    if (answer := _answer(s, operands)) is None:
        raise Declined("the library of an array is known only at run time")
    return Const(device.cupy() if answer else np)


@handles(scipy_namespace)
def _scipy_namespace(s: Specialiser, *operands: Abstract) -> Abstract:
    return Const(scipy_package(_namespace(s, *operands).value is not np))


def _test(function: Any, s: Specialiser, value: Abstract) -> Abstract:
    if function is not device.holds_device and s.elements(value) is not None:
        return Const(False)
    answer = _answer(s, (value,))
    return NotImplemented if answer is None else Const(answer)


for _function in (device.is_device, device.holds_device):
    HANDLERS[_function] = functools.partial(_test, _function)
HANDLERS[device.cupy] = lambda s: Const(device.cupy())


@handles(may_have_nan)
def _may_have_nan(s: Specialiser, value: Abstract) -> Abstract:
    return Const(True) if is_on_device(getattr(value, "type", None)) else NotImplemented


@handles(device.is_array)
def _is_array(s: Specialiser, value: Abstract) -> Abstract:
    is_known = not isinstance(value, Value) or value.type
    return Const(isinstance(getattr(value, "type", None), Array)) if is_known else NotImplemented


def check_index(array: Array, index: Operand) -> None:
    """CuPy sends an index from the host, and counts a mask, at each use. The tape does so once."""
    for part in effects.index_parts(index):
        if isinstance(part, Pack) and part.kind is not slice and array.device:
            raise Declined("an array of CuPy's is indexed by a list")
        if isinstance(part.type, Array) and part.type.device != array.device:
            raise Declined("an array and its index are of different libraries")
        if is_on_device(part.type) and part.type and part.type.dtype == bool:
            raise Declined("an array of CuPy's is indexed by a mask")


def fetched_for(s: Specialiser, function: Any, args: list[Abstract]) -> list[Abstract]:
    """What `math` takes from the device is fetched once, and not for each partial derivative."""
    number = _AS_NUMBER.get(getattr(function, "__module__", ""))
    kinds = [getattr(arg, "type", None) for arg in args]
    return [
        s.run(number, arg) if number and is_on_device(kind) and is_inexact(kind) else arg
        for arg, kind in zip(args, kinds, strict=True)
    ]


def may_be_view_on_device(function: Any, kind: Type | Results) -> bool:
    """What NumPy always copies, CuPy need not."""
    is_copy = effects.gives(function, Result.NEW) and not effects.is_elementwise(function)
    return is_copy and isinstance(kind, Array) and kind.device
