"""Takes typed IR, and returns it with CuPy's functions wherever an array is on the device."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    Op,
    Operand,
    Region,
    map_regions,
    operands,
    values_in,
)
from adcompiler.ir.types import is_on_device
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.device import namespace
from adcompiler.runtime.registry import REGISTRY
from adcompiler.runtime.support import scattered


def on_cupy(function: Function) -> Function:
    return replace(function, body=_region(function.body))


def _region(region: Region) -> Region:
    return Region(region.params, list(map(_operation, region.ops)), region.yields)


def _operation(op: Op) -> Op:
    if not isinstance(op, Call):
        return map_regions(op, _region)
    if not any(is_on_device(value.type) for value in (*op.results, *values_in(operands(op)))):
        return op
    if op.function in (Buffer.view, scattered):
        return replace(op, args=tuple(map(_mirrored, op.args)))
    is_transposed = op.function is np.transpose and len(op.args) == 1 and not op.kwargs
    if op.function is namespace or is_transposed:  # the second is printed as `.T`
        return op
    return replace(op, callee=_mirrored(op.callee))


def _mirrored(operand: Operand) -> Any:
    if isinstance(operand, Const) and callable(operand.value):
        return Const(REGISTRY.mirrors.get(operand.value, operand.value))
    return operand
