"""`ad.debug_nans`: each entry knows its line, and checks the derivatives that it makes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from adcompiler.locations import Location
from adcompiler.runtime.frames import call_site
from adcompiler.tape.entries import Ends, Entry
from adcompiler.tape.walks import OUTERMOST, Outermost, Walk

DEBUGGING = ContextVar("debugging", default=False)


@contextlib.contextmanager
def debug_nans() -> Iterator[None]:
    """Inside, the first operation that makes a NaN or infinite derivative raises NonFiniteError.

    Derivatives are then taken step by step, which is far slower than compiled loops.
    """
    token = DEBUGGING.set(True)
    try:
        yield
    finally:
        DEBUGGING.reset(token)


def checked(entry: Any) -> Any:
    """An entry that is being recorded now, as one that checks what it makes."""
    return _Checked(entry, call_site()) if isinstance(entry, Entry) else entry


class CheckedEntries(list[Any]):
    def append(self, entry: Any) -> None:
        super().append(checked(entry))


@dataclass(eq=False, slots=True)
class _Checked(Entry):
    entry: Entry
    site: Callable[[], list[Location]]

    def ends(self) -> Ends:
        return self.entry.ends()

    def pull(self, walk: Outermost) -> None:
        self._run(self.entry.pull, Outermost() if walk is OUTERMOST else walk)

    def push(self, walk: Walk) -> None:
        self._run(self.entry.push, walk)

    def _run(self, step: Callable[[Any], None], walk: Outermost) -> None:
        walk.site = self.site
        try:
            step(walk)
        finally:
            walk.site = None
