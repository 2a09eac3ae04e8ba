"""Reads, writes and questions of shape; and the operations on memory that only scalar IR has."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Pack
from adcompiler.ops.record import Operation, Reads, Result, Write, declare, named
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.edges import count_edges
from adcompiler.runtime.speculation import require_apart, require_type

FIRST, LAST, NONE = slice(1), slice(-1, None), slice(0)  # of the operands


def allocate(dtype: Any, size: int) -> Buffer:
    """A flat Buffer with undefined contents."""
    return Buffer.adopt(np.empty(size, dtype))


def initialise(buffer: Buffer, position: int, value: Any) -> None:
    """The first write to an element."""
    buffer.data[position] = value


def accumulate(buffer: Buffer, position: int, value: Any) -> None:
    """An addition to an element that nothing has read yet."""
    buffer.data[position] += value


def column(buffer: Buffer, start: int) -> Buffer:
    """The part from `start` on. Nothing else reaches the elements that are used through it."""
    raise NotImplementedError("compiled as an offset")


def multiply(
    buffer: Buffer, left: Any, right: Any, lengths: Any, start: int, careful: bool
) -> None:
    """Fill a new Buffer from `start` on with a product of real matrices, row by row.

    A matrix is flat data, an offset and two strides. With `careful`, zero cancels infinity.
    """
    raise NotImplementedError("compiled as a call of BLAS")


def add_product(target: Any, left: Any, right: Any, lengths: Any, careful: bool) -> None:
    """In a pullback, add such a product to a matrix."""
    raise NotImplementedError("compiled as a call of BLAS")


def set_product(target: Any, left: Any, right: Any, lengths: Any, careful: bool) -> None:
    """The same for a matrix that counts as zeros, whatever it holds."""
    raise NotImplementedError("compiled as a call of BLAS")


def transposed(matrix: Any) -> Pack:
    data, offset, down, across = matrix.items
    return Pack(tuple, (data, offset, across, down))


ELEMENT_WRITES = (Buffer.write, initialise, accumulate)  # of scalar IR

declare([operator.getitem], Operation(Result.INDEXED, flows=FIRST))
declare([getattr], Operation(Result.WRAPPED, flows=FIRST))
declare([Buffer.view, Buffer.adopt, Buffer.constant, column], Operation(Result.WRAPPED))
declare([len, np.shape, np.size], Operation(reads=Reads.SHAPE, flows=NONE))
declare([require_type, require_apart], Operation(reads=Reads.CHECK))
declare([count_edges], Operation(has_effects=True, flows=NONE))

declare([operator.setitem, Buffer.write], Operation(write=Write.ASSIGN, flows=LAST))
declare([operator.iadd, operator.isub, Buffer.add], Operation(write=Write.UPDATE, flows=LAST))
declare([initialise, accumulate], Operation(write=Write.FIRST, flows=LAST))
declare([multiply], Operation(write=Write.FIRST, flows=slice(1, 3)))

# The rest of NumPy's namespace neither writes nor has other effects.
_WITH_EFFECTS = (
    "put place putmask copyto fill_diagonal put_along_axis save savez savez_compressed savetxt load"
    " loadtxt genfromtxt fromfile fromregex fromstring frombuffer from_dlpack seterr seterrcall"
    " setbufsize set_printoptions printoptions errstate info show_config show_runtime geterr"
    " get_printoptions shares_memory may_share_memory test"
)
declare(named(_WITH_EFFECTS), Operation(has_effects=True))
