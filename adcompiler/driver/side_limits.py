"""The limit of a derivative from one side of an edge, and the choice between it and the one run.

All are real vectors. A window is three samples, at one, two and four steps from the edge.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_DOUBT = 10  # errors are estimates, and count this many times
_SLOWEST = 1.03  # the growth between samples of the lowest power that is taken to have a limit


class Limit(NamedTuple):
    value: np.ndarray
    error: np.ndarray
    change: np.ndarray  # over the window


def extrapolated(window: Sequence[np.ndarray], eps: float) -> Limit:
    """By a parabola. Where the samples follow a fractional power, the error covers its limit."""
    near, middle, far = window
    value, first, second = (8 * near - 6 * middle + far) / 3, middle - near, far - middle
    error, growth = np.abs(second - 2 * first) / 3, second / first
    is_power = (growth > _SLOWEST) & (growth < 1.9)
    apart = np.abs(near - first / (growth - 1) - value) / (_DOUBT / 2)
    error = np.where(is_power, np.maximum(error, apart), error)
    error = error + 4 * eps * (np.abs(value) + _largest(value))
    return Limit(value, np.where(np.isfinite(error), error, np.inf), np.abs(far - near))


def _largest(*vectors: np.ndarray) -> float:
    return float(max(np.max(np.abs(v), where=np.isfinite(v), initial=0) for v in vectors))


def is_continuous(limit: Limit, there: np.ndarray, eps: float) -> bool:
    """Whether a limit of values is the value at the edge."""
    slack = _DOUBT * limit.error + 1e-2 * limit.change + eps**0.56 * _largest(there)
    is_near = (np.abs(limit.value - there) <= slack) & np.isfinite(slack)
    return bool(np.all(is_near | ~np.isfinite(there)))


def doubt(limit: Limit, ran: np.ndarray, eps: float) -> float:
    """The worst error, in units of what is good enough beside the value or a steady change.

    Less is asked of an entry that only confirms the derivative that `ran`.
    """
    size = np.abs(limit.value) + 1e-2 * _largest(limit.value)
    enough = np.maximum(eps**0.42 * size, 1e-3 * limit.change)
    enough = np.where(np.abs(limit.value - ran) <= _DOUBT * enough, _DOUBT * enough, enough)
    shares = np.where(limit.error > 0, limit.error / enough, 0)
    return float(np.max(shares, where=np.isfinite(limit.value), initial=0))


def is_sharp(limit: Limit) -> bool:
    """Whether each entry is known well enough to show a slope that is hidden in it."""
    return bool(
        np.all(_DOUBT * limit.error <= 1e-3 * np.abs(limit.value) + 1e-12 * _largest(limit.value))
    )


def worst_error(limit: Limit) -> float:
    return _largest(limit.error)


def exact(value: np.ndarray) -> Limit:
    return Limit(value, np.zeros_like(value), np.zeros_like(value))


def agree(a: Limit, b: Limit) -> bool:
    return not np.any(np.abs(a.value - b.value) > _DOUBT * (a.error + b.error))


def best(limits: Mapping[float, Limit], is_zone: bool) -> Limit:
    """For each entry, the most accurate of windows, which are given by their steps.

    Inside a zone a window is exact and says nothing, so one that clearly differs takes its place.
    A long window over an oscillation may look accurate by chance. So it is given at least the error
    that the shorter ones foretell, which grows as the square of the step.
    """
    steps = sorted(limits, key=abs)
    found, bend = limits[steps[0]], np.inf
    for shorter, step in itertools.pairwise(steps):
        limit, bend = limits[step], np.minimum(bend, limits[shorter].error / shorter**2)
        is_better = limit.error < found.error
        if is_zone:
            bar = _DOUBT * (np.maximum(limit.error, bend * step**2) + found.error)
            is_better |= np.abs(limit.value - found.value) > bar
        found = Limit(*(np.where(is_better, *pair) for pair in zip(limit, found, strict=True)))
    return found


class Judgement:
    """Compares the derivative that `ran` with the limits of opposite sides, in `pairs`.

    A side on which the function jumps has no say in the limit, and is among the `others`.
    `suspects` are the entries that no true kink explains.
    """

    def __init__(
        self, ran: np.ndarray, pairs: Sequence[Sequence[Limit]], others: Sequence[Limit]
    ) -> None:
        own = [limit for pair in pairs for limit in pair]
        self.ran, self.pairs = ran, len(pairs)
        self.values = np.array([limit.value for limit in (*own, *others)])
        self.bars = _DOUBT * np.array([limit.error for limit in (*own, *others)])
        self.bar = self.bars[: len(own)].max(axis=0)
        middles = np.array([np.mean([limit.value for limit in pair], axis=0) for pair in pairs])
        self.limit = middles.mean(axis=0)
        # About a plain kink, as of `abs` or a norm, all opposite sides have the same mean.
        self.is_plain = np.ptp(middles, axis=0) <= 2 * self.bar
        low = np.fmin.reduce(self.values - self.bars)
        high = np.fmax.reduce(self.values + self.bars)
        self.is_outside = ~((low <= ran) & (ran <= high)) & np.isfinite(self.limit + self.bar)
        is_far = ~(np.maximum(low - ran, ran - high) <= high - low)
        scale = (
            np.abs(self.limit) + 1e-2 * _largest(self.limit) + np.nan_to_num(np.abs(ran), posinf=0)
        )
        self.is_vague = self.bar > 0.05 * scale
        # An infinite slope is its own warning, and has to stay if the sides have no limit.
        self.is_outside &= np.isfinite(ran) | ~self.is_vague
        self.suspects = self.is_outside & (self.is_plain | is_far)

    def gap(self) -> np.ndarray:
        """From the sides' limit towards the derivative that ran."""
        return np.where(self.suspects & np.isfinite(self.ran), self.ran - self.limit, 0)

    def is_reached(self, gap: np.ndarray) -> bool:
        """Whether some side goes as far along `gap` as the derivative that ran."""
        if not (used := gap != 0).any() or not np.isfinite(self.ran[self.suspects]).all():
            return False
        gap, values, bars = gap[used], self.values[:, used], self.bars[:, used]
        return bool(np.any(values @ gap + bars @ np.abs(gap) >= self.ran[used] @ gap))

    def replaced(self, is_settled: bool) -> np.ndarray:
        """The entries that take the limit. A kink whose convention is one side's slope keeps it."""
        differs = np.abs(self.ran - self.limit) > self.bar
        if not is_settled:
            return self.is_outside | differs
        is_a_side = np.any(np.abs(self.values - self.ran) <= self.bars, axis=0)
        return self.is_outside | (differs & ~is_a_side & (self.is_plain.all() and self.pairs > 1))
