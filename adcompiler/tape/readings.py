"""Makes sure that a checkpoint reads the same from files when it runs again.

Its results alone would not show every change: a table that multiplies zeros is still the slope.
"""

from __future__ import annotations

import hashlib
import io
import os
import pickle
from typing import Any

import numpy as np

from adcompiler.tape.journal import Diverged, Journal


def compare(journal: Journal, function: Any, given: tuple[Any, ...], result: Any) -> None:
    """Note what an untouched call gave if it had a file, or in a replay, compare it with that."""
    given = (getattr(function, "__self__", None), *given)
    # A path may only be shown or changed, and its file may be made later.
    is_data = not isinstance(result, (str, int, os.PathLike, type(None)))
    if not (any(map(_is_open, given)) or (is_data and any(map(_is_path, given)))):
        return
    if not journal.is_replay:
        journal.write(compare, _digest(result))
    elif journal.read(compare) != _digest(result):
        raise Diverged


def _is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike)) and os.path.isfile(value)


def _is_open(value: Any) -> bool:
    if isinstance(value, io.IOBase):
        return value.closed or value.readable()
    return isinstance(value, np.lib.npyio.NpzFile)


def _digest(result: Any) -> bytes | None:
    """None for what holds no data itself, such as an open file."""
    if isinstance(result, np.memmap):
        return None  # it may be far larger than the part that is used
    try:
        return hashlib.sha256(pickle.dumps(result)).digest()
    except (TypeError, AttributeError, pickle.PicklingError):
        return None
