"""`np.stack` and its like, for a list that is columns."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const
from adcompiler.runtime.speculation import require
from adcompiler.typed.specialise.calls import HANDLERS, Specialiser
from adcompiler.typed.specialise.columns import is_columns
from adcompiler.typed.specialise.values import Abstract


def _joined(function: Any, s: Specialiser, arrays: Abstract, *rest: Any, **named: Any) -> Abstract:
    """A list that is columns has been joined already, along a new first axis."""
    if not is_columns(s, arrays):
        return NotImplemented
    with s.composing():
        return s.inline(Const(_JOINS[function]), [s.operand(arrays), *rest], named)


def _stack(rows: Any, axis: int = 0) -> Any:
    require(len(rows))
    return rows if axis == 0 else np.moveaxis(rows, 0, axis).copy()


def _concatenate(rows: Any, axis: int = 0) -> Any:
    require(rows.ndim > 1)
    along = range(rows.ndim - 1)[axis]
    shape = (
        *rows.shape[1 : along + 1],
        len(rows) * rows.shape[along + 1],
        *rows.shape[along + 2 :],
    )
    return (np.moveaxis(rows, 0, along) if along else rows).reshape(shape).copy()


def _vstack(rows: Any) -> Any:
    return _concatenate(rows) if rows.ndim > 2 else _stack(_as_matrix(rows))


def _hstack(rows: Any) -> Any:
    return _stack(rows) if rows.ndim == 1 else _concatenate(rows, int(rows.ndim > 2))


def _column_stack(rows: Any) -> Any:
    return _concatenate(rows, 1) if rows.ndim > 2 else _stack(_as_matrix(rows), 1)


def _as_matrix(rows: Any) -> Any:
    return rows[:, None] if rows.ndim == 1 else rows


_JOINS = {
    np.stack: _stack,
    np.concatenate: _concatenate,
    np.vstack: _vstack,
    np.hstack: _hstack,
    np.column_stack: _column_stack,
}
HANDLERS.update({function: functools.partial(_joined, function) for function in _JOINS})
