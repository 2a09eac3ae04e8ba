"""Sparse matrices that store a zero which the plain call drops, because it has a derivative.

As matrices they equal the plain call's. Their storage does not, so the user may not read it.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.locations import is_library
from adcompiler.tape.core import Tape, handles
from adcompiler.tape.reach import reaches_active

_STORAGE = frozenset(("data", "indices", "indptr", "coords", "row", "col", "rows", "nnz", "size"))
_TAPES: weakref.WeakSet[Tape] = weakref.WeakSet()


def note_kept_zeros() -> None:
    """Called by a rule that has kept such a zero."""


handles(note_kept_zeros)(_TAPES.add)


def is_storage(kind: type, name: str) -> bool:
    return name in _STORAGE and kind.__module__.startswith("scipy.sparse.")


def check_read(tape: Tape, matrix: Any, name: str) -> None:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals["__name__"].startswith("adcompiler.tape."):
        frame = frame.f_back
    if tape not in _TAPES or is_library(frame.f_code.co_filename) or not hasattr(matrix, "tocoo"):
        return
    values = matrix.data if matrix.format in ("bsr", "coo", "csc", "csr") else matrix.tocoo().data
    if matrix.format != "dia" and not np.all(values) and reaches_active(tape, [matrix]):
        raise UnsupportedError(
            f".{name} of this sparse matrix differs from the plain call's: it keeps an entry that"
            " is zero, since that entry has a derivative",
            "Use operations on the whole matrix, or build it from (values, (rows, columns)) and"
            " work on those arrays.",
        )
