"""Counts the times that a differentiated value stands on an edge, such as a tie or a zero.

There the steps that ran may not show the function's slope. The tape, typed code and kernels all
count here, and `driver/probes.py` looks to either side when a count is not the usual one.
"""

from __future__ import annotations

import operator
import sys
import threading
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple, Protocol

import numpy as np

from adcompiler.locations import Location, is_library
from adcompiler.runtime.device import is_device
from adcompiler.tracebacks import LOCATIONS

TIE = "tie"  # any step leaves it
ZONE = "zone"  # a guard or a rounded key, which a short step may not leave
START = "start"  # a tolerance that holds at once, of which the same is true
SEARCH = "search"  # a comparison that a loop has closed in on
SMALL = 2e-4  # the largest bound that is taken for a tolerance
RESULT = -1
ROUNDING = 1e-15
UNEQUAL = (operator.ne, np.not_equal)


class Tie(NamedTuple):
    """The operand at a position, or the RESULT, equals the one at `other`, or else `number`."""

    position: int
    other: int | None = None
    number: float = 0


@dataclass(frozen=True)
class Edge:
    """Where a function's operands are on an edge.

    With `has_bounds`, a whole number that the constant `other` just guards is on one too.
    `counter` takes the result and the operands, and gives a count. The function is smooth if the
    operand at `exponent` is a whole number. One that `orders` may steer a search or test a
    tolerance, and one that `tolerates` is such a test. One that `equates` may compare keys, and one
    that `rounds` may make them. A tie in one that `picks` matters only to its own result's slope.
    """

    ties: Sequence[Tie] = ()
    has_bounds: bool = False
    counter: Callable[..., Any] | None = None
    exponent: int | None = None
    orders: bool = False
    tolerates: bool = False
    equates: bool = False
    rounds: bool = False
    picks: bool = False


EDGES: dict[Any, Edge] = {}


def edges_of(functions: Sequence[Any], *ties: Tie, **facts: Any) -> None:
    """Declare where `functions` have kinks, infinite slopes or a choice to make."""
    EDGES.update(dict.fromkeys(functions, Edge(ties, **facts)))


class Site(NamedTuple):
    """Each tier has sites of its own, since it counts other operations."""

    where: Location
    kind: str
    tier: str


Counts = dict[Site, Any]


class Watcher(Protocol):
    """What the running derivative has to be told, so that a probe can repeat the call unseen."""

    step: float  # of the probe that is running, or else zero
    shared: Container[int] | None  # in a probe, the objects that are older than it

    def is_older(self, item: Any) -> bool: ...

    def will_record(self) -> None: ...

    def will_commit(self, changes: bool) -> None: ...

    def will_write(self, array: np.ndarray) -> None: ...

    def made(self, function: Any, args: Any, kwargs: Any, make: Callable[[], Any]) -> Any: ...


class _Noted(threading.local):
    def __init__(self) -> None:
        self.counts: Counts = {}
        self.watch: Watcher | None = None


NOTED = _Noted()


def count_edges(kind: str, hits: Any) -> None:
    """`hits` is a count or a mask. One on the device stays there."""
    if hits is False or hits is np.False_:
        return
    if type(hits) is not int:
        hits = hits.sum() if is_device(hits) else int(np.count_nonzero(hits))
    if type(hits) is not int or hits:
        add_count(_site(sys._getframe(1), kind), hits)


def add_count(site: Site, count: Any) -> None:
    counts = NOTED.counts
    counts[site] = counts[site] + count if site in counts else count


def count_anew(before: Counts) -> None:
    """Code starts again, so what it has counted since `before` is dropped."""
    NOTED.counts.clear()
    NOTED.counts.update(before)


def _site(frame: FrameType, kind: str) -> Site:
    while frame.f_back and is_library(frame.f_code.co_filename):
        places = frame.f_globals.get(LOCATIONS)
        if places and (place := places[frame.f_lineno - 1]):
            return Site(place, kind, frame.f_code.co_filename)
        frame = frame.f_back
    return Site(Location(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno), kind, "")


def will_write(array: np.ndarray) -> None:
    if watch := NOTED.watch:
        watch.will_write(array)


def is_guard(bound: Any) -> Any:
    """Whether a bound, such as `1e-9` or `1 - 1e-9`, lies just off a whole number."""
    margin = abs(bound - np.rint(bound))
    return (margin > 0) & (margin <= SMALL)


def is_guarded(value: Any, bound: Any) -> Any:
    """Whether a value is that whole number, to rounding."""
    if (
        np.ndim(bound) == 0
        and not is_device(bound)
        and not (np.isfinite(bound) and is_guard(bound))
    ):
        return False
    with np.errstate(all="ignore"):
        whole = np.rint(bound)
        return is_guard(bound) & (abs(value - whole) <= ROUNDING * abs(whole))


def is_fine(digits: Any) -> bool:
    """Whether rounding to so many digits may be making a key."""
    return type(digits) is int and 10.0**-digits <= SMALL


# These follow one comparison from pass to pass, in a `state` of zeros. Typed code inlines them.

STATE_SIZE = 9
_FOLLOWED = 60  # comparisons at one place, among which a single search has to show
_HALVINGS, _SHRUNK = 4, 2.0**-14


def holds_at_once(state: Any, holds: Any) -> Any:
    """Whether a tolerance is met although it has not just been missed, so that no step led here."""
    has_missed = state[0] != 0
    state[0] = 0.0 if holds else 1.0
    return bool(holds) and not has_missed


def is_met_at_once(state: Any, value: Any, bound: Any) -> Any:
    if not 0 < bound <= SMALL:
        return False
    if isinstance(value, np.ndarray):
        return holds_at_once(state, np.all(np.abs(value) <= bound))
    return holds_at_once(state, abs(value) <= bound)


def is_same_key(state: Any, outcome: Any, equal: bool) -> Any:
    return bool(np.any(outcome == equal))


def closes_in(state: Any, a: Any, b: Any) -> Any:
    """Whether the gap between `a` and `b` has shrunk as in a bisection, with both outcomes."""
    count, gap = state[0] + 1, _middle(a) - _middle(b)
    state[0] = count
    state[4 if gap > 0 else 5] = count
    if count > _FOLLOWED:
        return _have_shrunk(state, count, abs(gap))
    state[6], state[8] = max(state[6], abs(gap)), count
    return _has_halved(state, count, abs(gap))


def _has_halved(state: Any, count: Any, gap: Any) -> Any:
    """The largest of each three gaps is at most half that of the three before, four times over."""
    state[1] = max(state[1], gap)
    if count % 3 != 0:
        return False
    halvings = state[3] + 1 if 0 < state[1] <= state[2] / 2 else 0.0
    state[2], state[1], state[3] = state[1], 0.0, halvings
    begun = count - 3 * (halvings + 1)
    return bool(halvings >= _HALVINGS and state[4] > begun and state[5] > begun)


def _have_shrunk(state: Any, count: Any, gap: Any) -> Any:
    """Any number of searches may take turns. So the gaps are judged in stretches that grow with
    the count, and all those of one must be tiny beside the largest so far.
    """
    state[7], begun = max(state[7], gap), state[8]
    if count < 1.125 * begun:
        return False
    largest = state[7]
    state[6], state[7], state[8] = max(state[6], largest), 0.0, count
    return bool(0 < largest <= _SHRUNK * state[6] and state[4] > begun and state[5] > begun)


def _middle(x: Any) -> float:
    """One element stands for an array."""
    if isinstance(x, np.ndarray):
        return float(x.ravel()[x.size // 2]) if x.size else 0.0
    return float(x)
