"""Checks of what typed code assumed.

Typed code changes nothing until it has finished, and what it shows is not shown twice. So when an
assumption fails, it is abandoned, and the call starts again on a path that does not assume it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from adcompiler.runtime import layout
from adcompiler.runtime.device import is_array, is_writeable


class Abandoned(Exception):
    """Typed or native code met a case that it does not handle."""


class Refused(Abandoned):
    """A kernel cannot be compiled. Its arguments are the places that are the cause, and why."""


def require(condition: Any) -> None:
    if not condition:
        raise Abandoned


def leave_to_tape(reason: str) -> None:
    """Stands for a branch that typed code cannot follow."""
    raise Abandoned


def require_type(value: Any, dtype: Any, ndim: int | None) -> None:
    """`ndim` is None for a scalar."""
    if is_array(value):
        require(value.dtype == dtype and value.ndim == ndim)
    else:
        require(ndim is None and np.result_type(value) == dtype)


def has_type(value: Any, kind: type) -> bool:
    """For a number whose type depends on the path that ran."""
    return type(value) is kind


NUMBER_TYPES = (float, np.float64, int, np.int64, complex, np.complex128)


def type_code(value: Any) -> int:
    """Which of NUMBER_TYPES such a number has."""
    return NUMBER_TYPES.index(type(value))


def require_apart(result: np.ndarray, *operands: np.ndarray) -> None:
    """A function taken to make a new array did not return a view of an operand."""
    require(is_writeable(result) and not any(layout.may_overlap(result, a) for a in operands))


def require_read_first(array: np.ndarray, index: Any, value: np.ndarray) -> None:
    """`array[index] = value` will assign what `value` holds now, although the two may overlap."""
    require(not layout.rereads(array, index, value))
