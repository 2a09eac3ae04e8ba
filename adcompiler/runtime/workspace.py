"""The memory of one run of a kernel: its tape, its undo log and its temporary arrays.

A kernel asks its workspace for all that it needs, so nothing is lost however it ended. Touching
new pages can take longer than the kernel itself, and so a bounded amount is kept for the next run.
"""

from __future__ import annotations

import ctypes
import enum
import sys
from collections.abc import Callable
from tracemalloc import is_tracing
from typing import Any, NamedTuple

import numpy as np

from adcompiler.runtime.layout import address
from adcompiler.runtime.speculation import Abandoned
from adcompiler.runtime.threads import stop_if_unwanted

_ALIGNMENT, _SMALLEST_BLOCK = 64, 1 << 14
_MOST_SPARE_BYTES, _MOST_SPARES = 1 << 27, 16


class Word(enum.IntEnum):
    """The words of the header. Each site that reuses a block has two more."""

    OWNER, IMPORTS, THREAD, EXCHANGE, TAPE_TOP, TAPE_END = range(6)
    BLOCK_START, FREE, BLOCK_END, SITES = range(6, 10)

    @staticmethod
    def site(number: int) -> tuple[int, int]:
        """The words for the start and the size of its block."""
        return Word.SITES + 2 * number, Word.SITES + 2 * number + 1


class Request(enum.IntEnum):
    """What a kernel asks for. Each site has a number of its own, from SITE on."""

    SIGNALS, TAPE, BLOCK, SITE = range(4)


class OverBudget(Abandoned):
    """A kernel would save more than it may. If one pass of a loop does, this has its place."""


class Needs(NamedTuple):
    """Of one kernel: the address of its imports, its sites, the most words that it exchanges with
    Python at once, and the most bytes that it may save.
    """

    imports: int
    sites: int
    words: int
    memory: float


def _block(size: int) -> tuple[np.ndarray, int]:
    block = np.empty(size + _ALIGNMENT, np.uint8)
    return block, (address(block) + _ALIGNMENT - 1) & -_ALIGNMENT


def _grown(size: int) -> int:
    """A quarter more keeps the peak close to what is used."""
    return size + size // 4 + _SMALLEST_BLOCK


class _Blocks:
    def __init__(self, needs: Needs) -> None:
        self.header = header = (ctypes.c_uint64 * (Word.SITES + 2 * needs.sites))()
        self.exchange = (ctypes.c_uint64 * needs.words)()
        header[Word.OWNER], header[Word.IMPORTS] = id(self), needs.imports
        header[Word.EXCHANGE] = ctypes.addressof(self.exchange)
        self.address, self.tape = ctypes.addressof(header), np.empty(1, np.uint8)
        self.kept: list[np.ndarray] = []
        self.sites: dict[int, np.ndarray] = {}
        self.size = self.kept_size = self.filled = 0
        self.memory = needs.memory
        self.tape_start = header[Word.TAPE_TOP] = 0
        self.has_grown = False
        self.objects: dict[int, Any] = {}  # those that the kernel holds a word for
        self.steps: list[Any] = []  # what its steps have left for their pullbacks

    @property
    def saved_bytes(self) -> int:
        """On the tape, and in arrays that are kept for the pullback."""
        on_tape = self.header[Word.TAPE_TOP] - self.tape_start
        return int(on_tape + self.filled + self.header[Word.FREE] - self.header[Word.BLOCK_START])

    def on_tape(self) -> np.ndarray:
        """The bytes that the kernel has left there."""
        return self.tape[: self.header[Word.TAPE_TOP] - self.tape_start]

    def __call__(self, request: int, amount: int) -> None:
        """Serve the kernel. Python runs its signal handlers on the way in."""
        header = self.header
        spare = self.memory - self.saved_bytes - amount
        if spare < 0 and request in (Request.TAPE, Request.BLOCK):
            raise OverBudget
        if request == Request.SIGNALS:
            stop_if_unwanted()
        elif request == Request.TAPE:
            used = header[Word.TAPE_TOP] - self.tape_start
            self.tape.resize(int(min(_grown(used), used + spare)) + amount, refcheck=False)
            self.tape_start = start = address(self.tape)
            header[Word.TAPE_TOP], header[Word.TAPE_END] = start + used, start + self.tape.size
        elif request == Request.BLOCK:
            so_far = sum(block.size for block in self.kept)
            # The first block is as large as all those of the last run.
            size = max(amount, _grown(so_far) - so_far, 0 if self.kept else self.kept_size)
            block, start = _block(size := int(min(size, amount + spare)))
            self.filled += header[Word.FREE] - header[Word.BLOCK_START]
            self.kept.append(block)
            header[Word.BLOCK_START] = header[Word.FREE] = start
            header[Word.BLOCK_END] = start + size
        elif request >= Request.SITE:
            start, capacity = Word.site(request - Request.SITE)
            header[capacity] = 0
            self.sites.pop(request, None)
            self.sites[request], header[start] = _block(amount)
            header[capacity] = amount
        self.has_grown |= request >= Request.TAPE

    def empty(self) -> None:
        """Keep the memory, without what is in it."""
        header, self.objects, self.steps, self.filled = self.header, {}, [], 0
        if self.has_grown:
            self.kept_size = sum(block.size for block in self.kept) or self.kept_size
            if len(self.kept) > 1:
                self.kept, header[Word.BLOCK_START], header[Word.BLOCK_END] = [], 0, 0
            self.size = sum(block.size for block in (self.tape, *self.kept, *self.sites.values()))
        header[Word.TAPE_TOP], header[Word.FREE] = self.tape_start, header[Word.BLOCK_START]


class Spares:
    """The memory of the last runs, by kernel. Each step is atomic, so threads need no lock."""

    def __init__(self) -> None:
        self.blocks: dict[int, _Blocks] = {}

    def take(self, kernel: int) -> _Blocks | None:
        found = self.blocks.pop(kernel, None)
        # A memory profiler is to see all that a call needs.
        return None if is_tracing() else found

    def keep(self, kernel: int, blocks: _Blocks) -> None:
        blocks.empty()
        has_grown, blocks.has_grown = blocks.has_grown, False
        if blocks.size > _MOST_SPARE_BYTES or is_tracing():
            return
        self.blocks[kernel], total = blocks, 0
        if not has_grown and len(self.blocks) <= _MOST_SPARES:
            return
        for count, (owner, spare) in enumerate(reversed(self.blocks.copy().items())):
            total += spare.size
            if total > _MOST_SPARE_BYTES or count >= _MOST_SPARES:
                self.blocks.pop(owner, None)


SPARES = Spares()


class Workspace:
    """`kernel` is a number that no other kernel has had."""

    __slots__ = ("blocks", "kernel")

    def __init__(self, kernel: int, needs: Needs) -> None:
        self.kernel, self.blocks = kernel, SPARES.take(kernel) or _Blocks(needs)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # After an interrupt, the blocks may never have come.
        if not is_finalizing() and hasattr(self, "blocks"):
            SPARES.keep(self.kernel, self.blocks)
