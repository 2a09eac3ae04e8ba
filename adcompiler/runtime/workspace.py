"""The memory of one run of a kernel: its tape, its undo log and its temporary arrays.

A kernel allocates with Python's raw allocator, and notes each block in the workspace's header.
So all is freed with the workspace, however the kernel ended.
"""

from __future__ import annotations

import ctypes

# The words of the header. Each line that reuses a block has two more, from SITES on.
TAPE_START, TAPE_TOP, TAPE_END, FREE, BLOCK_END, LAST_BLOCK, BLOCKS_SIZE, SITES = range(8)

_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


class Workspace:
    def __init__(self, sites: int) -> None:
        self.header = (ctypes.c_int64 * (SITES + 2 * sites))()
        self.address = ctypes.addressof(self.header)
        self._free, self._word_at = _free, ctypes.c_int64.from_address  # these outlive the module

    def __del__(self) -> None:
        for start in (self.header[TAPE_START], *self.header[SITES::2]):
            if start:
                self._free(start)
        block = self.header[LAST_BLOCK]
        while block:
            earlier = self._word_at(block).value
            self._free(block)
            block = earlier
