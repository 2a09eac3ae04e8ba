"""What earlier calls of a function have shown: which of its edges stay when its arguments move.

Those, such as a particle's distance to itself, hide no slope and need no probe.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from adcompiler.runtime.device import cupy, is_device, to_host
from adcompiler.runtime.edges import Counts, Site

_MOST_EXACT = 8  # counts at one site, after which any up to about the largest is usual
_HEADROOM = 1.25
_MOST_SITES = 4096


def on_host(counts: Counts) -> Counts:
    """Without the zeros, in one read from the device."""
    if sites := [site for site, count in counts.items() if type(count) is not int]:
        found = to_host(cupy().stack([counts[site] for site in sites])).tolist()
        counts.update(zip(sites, found, strict=True))
        for site in (site for site in sites if not counts[site]):
            del counts[site]
    return counts


def situation(args: Iterable[Any], leaves: Sequence[Any]) -> Any:
    """What a usual count holds for. A zero among the parameters may add as many as it hides."""
    zeros = 0
    for leaf in leaves:
        if not is_device(leaf):
            zeros += int(np.count_nonzero(leaf == 0))
    return zeros, *[getattr(arg, "shape", None) for arg in args if isinstance(arg, np.ndarray)]


class Usual:
    """`is_stateless` says, for each signature, whether its call was seen to change nothing."""

    def __init__(self) -> None:
        self.counts: dict[tuple[Any, Site], frozenset[int]] = {}
        self.is_stateless: dict[Any, bool] = {}

    def unusual(self, situation: Any, counts: Counts) -> Counts:
        found = {}
        for site, count in counts.items():
            known = self.counts.get((situation, site), ())
            if count not in known and (len(known) <= _MOST_EXACT or count > _HEADROOM * max(known)):
                found[site] = count
        return found

    def add(self, situation: Any, site: Site, count: int) -> None:
        if len(self.counts) > _MOST_SITES:
            self.counts = {}
        known = self.counts.get((situation, site), frozenset())
        self.counts[situation, site] = frozenset(sorted({count, *known})[-_MOST_EXACT - 1 :])


def signature(function: Any, args: Iterable[Any]) -> Any:
    """Tells apart the calls of one code object that may do quite different things."""
    held: list[Any] = [getattr(function, "__self__", function), *args]
    for cell in function.__closure__ or () if type(function) is FunctionType else ():
        with contextlib.suppress(ValueError):  # it is empty
            held.append(cell.cell_contents)
    return tuple([id(x.__code__ if type(x) is FunctionType else type(x)) for x in held])
