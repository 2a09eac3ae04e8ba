"""Complex Fourier transforms along one axis, by NumPy's own inner loop."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined
from adcompiler.ir.types import FLOAT
from adcompiler.ops.record import Operation, Result, Write, declare, lowers, named
from adcompiler.ops.scalars import is_none
from adcompiler.ops.tensors import NONE, Dtype, Tensor, Tensors, fixed

LIBRARY = "numpy.fft._pocketfft_umath"
_LAST = Const(-1)


def transform(
    buffer: Any, data: Any, rows: int, length: int, factor: float, is_inverse: bool
) -> None:
    """Fill a new Buffer with a multiple of the transform of each row of some dense data."""
    raise NotImplementedError("compiled as a call of NumPy's loop")


declare([transform], Operation(write=Write.FIRST, flows=slice(1, 2)))


def _transformed(
    is_inverse: bool,
    s: Tensors,
    result: Dtype,
    a: Any,
    n: Any = NONE,
    axis: Any = _LAST,
    norm: Any = NONE,
) -> Tensor:
    if not is_none(n) or result != np.complex128:
        raise Declined("only a transform of all of an axis, in double precision, is compiled")
    source = s.converted(a, result)
    along = fixed(axis) % len(source.shape)
    order = [*(i for i in range(len(source.shape)) if i != along), along]
    rows = s.copied(s.permuted(source, order))
    s.require(s.compare(operator.gt, length := rows.shape[-1], 0))
    factor: Any = Const(1.0)
    if fixed(norm) == "ortho":
        factor = s.op(
            operator.truediv, FLOAT, 1.0, s.op(np.sqrt, FLOAT, s.cast(length, FLOAT.dtype))
        )
    elif is_inverse != (fixed(norm) == "forward"):
        factor = s.op(operator.truediv, FLOAT, 1.0, length)
    found, count = s.allocate(result, rows.shape), s.product(rows.shape[:-1])
    s.do(transform, found.buffer, s.data(rows.buffer), count, length, factor, is_inverse)
    return s.permuted(found, np.argsort(order).tolist())


_NAMES = [f"{kind}fft{axes}" for kind in ("", "i", "r", "ir") for axes in ("", "2", "n")]
declare(named(" ".join(_NAMES), np.fft), Operation(linear=[0]))
for _function in (np.fft.fft, np.fft.ifft):
    _lowering = functools.partial(_transformed, _function is np.fft.ifft)
    lowers(_function, result=Result.NEW, linear=[0], only_in_loops=True)(_lowering)
