"""Brings the arrays that a checkpoint can reach back to their contents before it.

A tape with an undo log does that by itself, once they are held. A private one keeps copies, which
are put into the user's arrays for the time of a replay.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator

import numpy as np

from adcompiler.runtime import layout
from adcompiler.runtime.device import is_device, is_writeable, namespace
from adcompiler.tape.memory import Allocation, Memory, Write

Copies = list[tuple[np.ndarray, np.ndarray]]
Blocks = dict[Allocation, Copies]  # the last copies of each array that is written
_SMALLEST_BLOCK, _MOST_BLOCKS = 1 << 15, 256
_WRITE_BYTES = 400  # what a logged write takes besides its numbers
_SMALL_PART = 4  # a part of an array is kept in place of the whole if it is this many times smaller


def hold(tape: Memory, arrays: list[np.ndarray], blocks: Blocks) -> Copies:
    """Have the tape keep the present contents of `arrays`. On a private one, these are copies."""
    covering: dict[int, np.ndarray] = {}
    for array in arrays:
        whole = tape.allocation(array).primal
        is_small = array.nbytes * _SMALL_PART < whole.nbytes and not layout.overlaps_itself(array)
        part = array if is_small and is_writeable(array) else whole
        covering[id(part)] = part
    copies: Copies = []
    for part in covering.values():
        allocation, own = tape.allocation(part), layout.plain_view(part)
        if not tape.private or not is_writeable(own):
            allocation.held = True
        elif part is allocation.primal and allocation.written and _is_worth_blocks(own):
            blocks[allocation] = _in_blocks(own.reshape(-1, order="A"), blocks.get(allocation))
            copies += blocks[allocation]
        else:
            copies.append((own, tape.hold(part)))
    return copies


def _is_worth_blocks(array: np.ndarray) -> bool:
    return array.nbytes > _SMALLEST_BLOCK and array.flags.forc and not is_device(array)


def _in_blocks(flat: np.ndarray, earlier: Copies | None) -> Copies:
    """Copies of the parts of an array, which are the `earlier` ones where it has not changed."""
    if earlier is None:
        parts = np.array_split(flat, min(flat.nbytes // _SMALLEST_BLOCK + 1, _MOST_BLOCKS))
        return [(part, part.copy()) for part in parts]
    return _refreshed(earlier)


def _refreshed(copies: Copies) -> Copies:
    return [(a, a.copy() if may_differ(a, copy) else copy) for a, copy in copies]


@contextlib.contextmanager
def watching_writes(allocations: Collection[Allocation]) -> Iterator[list[Allocation]]:
    """Gives a list, which afterwards holds those of `allocations` that were written inside."""
    earlier, written = [a for a in allocations if a.written], list[Allocation]()
    for allocation in earlier:
        allocation.written = False
    try:
        yield written
    finally:
        written += (allocation for allocation in allocations if allocation.written)
        for allocation in earlier:
            allocation.written = True


def merged(allocation: Allocation, writes: list[Write]) -> list[Write]:
    """Writes that undo the same as those to one allocation, and keep no number twice."""
    whole = layout.plain_view(allocation.primal)
    logged = sum(namespace(whole).asarray(write.old).nbytes + _WRITE_BYTES for write in writes)
    if logged * _SMALL_PART < whole.nbytes or not is_writeable(whole):
        return writes
    after = whole.copy()
    try:
        for write in reversed(writes):
            write.undo()
        before = whole.copy()
    finally:
        whole[...] = after
    if whole.ndim and not is_device(whole):
        changed = _differences(before, after)
        if np.count_nonzero(changed) * (1 + whole.ndim) * 2 < whole.size:
            return [Write(whole, index := np.nonzero(changed), before[index])]
    return [Write(whole, ..., before)]


@contextlib.contextmanager
def as_before(allocations: list[Allocation], active: bytes, copies: Copies) -> Iterator[None]:
    """Inside, arrays hold their `copies`, and `allocations` are active as `active` says."""
    present = _refreshed(copies)
    flags = bytes(allocation.active for allocation in allocations)
    try:
        _put(allocations, active, copies)
        yield
    finally:
        _put(allocations, flags, present)


def _put(allocations: list[Allocation], active: bytes, copies: Copies) -> None:
    for allocation, flag in zip(allocations, active, strict=True):
        allocation.active, allocation.snapshots = bool(flag), None
    put_back(copies)


def put_back(copies: Copies) -> None:
    for array, contents in copies:
        if may_differ(array, contents):
            array[...] = contents


def may_differ(a: np.ndarray, b: np.ndarray) -> bool:
    """On the device, a copy costs less than waiting for a comparison."""
    return is_device(a) or bool(_differences(a, b).any())


def _differences(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where the bits differ, since zeros have a sign and NaN equals nothing."""
    bits = f"u{a.itemsize}" if a.itemsize in (1, 2, 4, 8) else f"V{a.itemsize}"
    return np.asarray(np.asarray(a).view(bits) != np.asarray(b).view(bits))
