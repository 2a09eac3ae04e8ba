"""What the rules of decompositions and the driver tell each other about repeated eigenvalues.

A function of such a matrix is often smooth although its eigenvectors are not. Its derivative has
terms `(f(a) - f(b)) / (a - b)`, whose limit no cotangent shows. So a rule puts its refusal off, and
`driver/split_limits.py` takes the derivative again while the rules move those values apart.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from adcompiler.errors import NonFiniteError
from adcompiler.locations import Location
from adcompiler.runtime.edges import count_edges

REPEAT = "repeat"  # the kind of edge


class Refusal(NamedTuple):
    cause: str
    remedy: str
    site: Callable[[], Sequence[Location]]

    def error(self) -> NonFiniteError:
        return NonFiniteError(self.cause, self.remedy, self.site())


@dataclass
class Doubts:
    """What the rules met while a derivative was taken."""

    refusal: Refusal | None = None  # the first; the derivative then lacks terms
    suspicion: Refusal | None = None  # the derivative stands, unless a limit shows otherwise
    may_wait: bool = True
    decomposes: bool = False

    def __bool__(self) -> bool:
        return bool(self.refusal or self.suspicion)


class Split(NamedTuple):
    """How far repeated values move, relative to their size, and the number of the direction."""

    step: float = 0.0
    side: int = 0


class _Running(threading.local):
    doubts: Doubts | None = None
    split = Split()


_RUNNING = _Running()


class Doubting:
    """Inside, refusals are put off and noted in `doubts`. Whoever enters has to settle them."""

    def __init__(self, doubts: Doubts | None) -> None:
        self.doubts = doubts

    def __enter__(self) -> None:
        self.outer, _RUNNING.doubts = _RUNNING.doubts, self.doubts

    def __exit__(self, *error: object) -> None:
        _RUNNING.doubts = self.outer
        if self.outer is not None and self.doubts is not None:
            self.outer.decomposes |= self.doubts.decomposes


@contextlib.contextmanager
def refusing_at_once() -> Iterator[None]:
    doubts = _RUNNING.doubts
    if doubts is None or not doubts.may_wait:
        yield
        return
    doubts.may_wait = False
    try:
        yield
    finally:
        doubts.may_wait = True


@contextlib.contextmanager
def splitting(split: Split) -> Iterator[None]:
    """Inside, repeated values are moved apart. With no step, only the values are of use."""
    outer = _RUNNING.split
    _RUNNING.split = outer if outer.step else split
    try:
        with Doubting(None if _RUNNING.split.step else Doubts()):
            yield
    finally:
        _RUNNING.split = outer


def split_in_force() -> Split:
    """A rule asks before each decomposition."""
    if (doubts := _RUNNING.doubts) is not None:
        doubts.decomposes = True
    return _RUNNING.split


def put_off(cause: str, remedy: str, site: Callable[[], Sequence[Location]]) -> None:
    """Refuse, unless the running derivative can be taken again with the values apart."""
    refusal = Refusal(cause, remedy, site)
    if (doubts := _RUNNING.doubts) is None or not doubts.may_wait:
        raise refusal.error()
    doubts.refusal = doubts.refusal or refusal
    count_edges(REPEAT, 1)


def suspect(cause: str, remedy: str, site: Callable[[], Sequence[Location]]) -> None:
    """Ask for a limit, where the derivative may lack a term or be spoilt by rounding."""
    if not _RUNNING.split.step:
        if _RUNNING.doubts is not None:
            _RUNNING.doubts.suspicion = Refusal(cause, remedy, site)
        count_edges(REPEAT, 1)
