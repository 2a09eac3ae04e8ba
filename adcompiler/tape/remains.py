"""Runs a solver untouched on active values, and distrusts every number that it computed."""

from __future__ import annotations

from array import ArrayType
from types import SimpleNamespace
from typing import Any

import numpy as np

from adcompiler.errors import UnsupportedError
from adcompiler.structures import trees
from adcompiler.tape import arrays, journal, opaque
from adcompiler.tape.core import Tape
from adcompiler.tape.reach import is_active, reachable

# The function itself is a rule's helper, whose name would tell the user nothing.
_CULPRIT = SimpleNamespace(__qualname__="a solver or its callback")


def call_opaque(tape: Tape, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Unlike `opaque.watch`, this allows writes, such as those to a callback's work arrays."""
    roots = (function, *args, *kwargs.values())
    before = list(reachable(roots))
    if not any(is_active(tape, item) for item in before):
        return opaque.run_on_constants(tape, function, args, kwargs, before)
    known = {id(opaque.storage_of(item)) for item in before}
    # A view of one of these would keep the callback from appending to it.
    growing = {id(x): (x, x[:]) for x in before if _may_grow(x) and id(x) not in tape.allocations}
    watched = opaque.writable(item for item in before if id(item) not in growing)
    snapshots = [(array, array.copy()) for array in watched]
    result = None
    try:
        result = journal.run(tape, function, args, kwargs)
    finally:
        _write_again(tape, snapshots)
        for item in list(reachable((result, *roots))):
            if trees.is_float_leaf(item) and id(opaque.storage_of(item)) not in known:
                opaque.distrust(tape, item, _CULPRIT)
    if any(x != old and trees.is_float_leaf(np.asarray(old)) for x, old in growing.values()):
        cause = "a solver's callback stores floats in an array.array, where they are not followed"
        raise UnsupportedError(cause, "Collect them in a list.")
    return result


def _may_grow(item: Any) -> bool:
    return isinstance(item, (bytearray, ArrayType))


def _write_again(tape: Tape, snapshots: list[tuple[np.ndarray, np.ndarray]]) -> None:
    """Undo what was written to these arrays, and repeat it on the tape."""
    changes = [(array, opaque.changed_in(array, old), old) for array, old in snapshots]
    writes = [(array, mask, array[mask], old) for array, mask, old in changes if mask.any()]
    for array, mask, _, old in writes:
        array[mask] = old[mask]
    for array, mask, new, _ in writes:
        if trees.is_float_leaf(new):
            opaque.distrust(tape, new, _CULPRIT)
        arrays.write(tape, array, mask, new)
