"""The memory of one run of a kernel: its tape, its undo log and its temporary arrays.

A kernel allocates with Python's raw allocator, and notes each block in the workspace's header.
So nothing is lost, however the kernel ended. Touching new pages can take longer than the kernel
itself, and so a bounded amount of memory is kept for the next run.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from tracemalloc import is_tracing
from typing import Any

# The words of the header. Each line that reuses a block has two more, from SITES on.
TAPE_START, TAPE_TOP, TAPE_END, FREE, BLOCK_END, LAST_BLOCK, BLOCKS_SIZE, SITES = range(8)
# Of arrays, so that no vector straddles two cache lines. What is skipped at the start of a block
# holds the address of the one before.
ALIGNMENT = 32

_MOST_SPARE_BYTES, _MOST_SPARES = 1 << 27, 16
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


class _Blocks:
    def __init__(self, sites: int) -> None:
        self.header = (ctypes.c_int64 * (SITES + 2 * sites))()
        self.address, self.size = ctypes.addressof(self.header), 0
        # At exit, an instance may outlive the module's names.
        self._free, self._word_at = _free, ctypes.c_int64.from_address
        self._words = LAST_BLOCK, TAPE_START, *range(SITES, len(self.header), 2)

    def _free_from(self, block: int) -> None:
        while block:
            earlier = self._word_at(block).value
            self._free(block)
            block = earlier

    def empty(self) -> None:
        """Keep the memory, without what is in it."""
        header = self.header
        header[TAPE_TOP] = header[TAPE_START]
        if (last := header[LAST_BLOCK]) and header[BLOCK_END] - last != header[BLOCKS_SIZE]:
            # The next run makes one block as large as all these.
            header[LAST_BLOCK] = header[FREE] = header[BLOCK_END] = 0
            self._free_from(last)
        elif last:
            header[FREE] = (last + ALIGNMENT) & -ALIGNMENT
        reused = sum(header[SITES + 1 :: 2])
        self.size = header[TAPE_END] - header[TAPE_START] + header[BLOCKS_SIZE] + reused

    def __del__(self) -> None:
        last, *starts = (self.header[word] for word in self._words)
        for start in starts:
            self._free(start)
        self._free_from(last)


class Spares:
    """The memory of the last runs, by kernel. Each step is atomic, so threads need no lock."""

    def __init__(self) -> None:
        self.blocks: dict[Any, _Blocks] = {}

    def take(self, kernel: Any) -> _Blocks | None:
        found = self.blocks.pop(kernel, None)
        # A memory profiler is to see all that a call needs.
        return None if is_tracing() else found

    def keep(self, kernel: Any, blocks: _Blocks) -> None:
        before = blocks.size
        blocks.empty()
        if blocks.size > _MOST_SPARE_BYTES or is_tracing():
            return
        self.blocks[kernel], total = blocks, 0
        if blocks.size == before and len(self.blocks) <= _MOST_SPARES:
            return
        for count, (owner, spare) in enumerate(reversed(self.blocks.copy().items())):
            total += spare.size
            if total > _MOST_SPARE_BYTES or count >= _MOST_SPARES:
                self.blocks.pop(owner, None)


SPARES = Spares()
# The collector finalises all of a dead cycle, and would free blocks that are about to be kept.
_IN_USE: set[_Blocks] = set()


class Workspace:
    __slots__ = ("address", "blocks", "kernel")

    def __init__(self, kernel: Any, sites: int) -> None:
        self.kernel, self.blocks = kernel, SPARES.take(kernel) or _Blocks(sites)
        self.address = self.blocks.address
        _IN_USE.add(self.blocks)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # After an interrupt, the blocks may never have come.
        if not is_finalizing() and hasattr(self, "blocks"):
            _IN_USE.discard(self.blocks)
            SPARES.keep(self.kernel, self.blocks)
