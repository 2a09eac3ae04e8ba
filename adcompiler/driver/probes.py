"""Takes a derivative again to either side of an edge, unseen, and decides whether it stands.

At a true kink the derivative that ran lies between those of the sides. Otherwise the steps that ran
hid a slope, and the sides' limit takes its place.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from adcompiler.driver import rims, side_limits
from adcompiler.driver.side_limits import Judgement, Limit
from adcompiler.driver.usual_edges import on_host
from adcompiler.driver.watching import Watch
from adcompiler.errors import ADError, NonFiniteError, UnsupportedError
from adcompiler.runtime.edges import SEARCH, START, TIE, ZONE, Counts, Site
from adcompiler.structures.arguments import Arguments
from adcompiler.structures.vectors import Layout, moved, neighbourhood

_LONGER = (1e-4, 3e-3, 2e-2)  # steps, for a formula that cancels or a zone that is wide
_SHORTER = (1e-3, 1e-6, 1e-9)  # times the first, for a function whose own scale is small
_MOST_ROUNDS = 5
# The share of a count that has to remain. A long step moves more across a bound by chance.
_REMAINING = {TIE: 0.999, ZONE: 0.95, START: 0.95}
_WIDE = (ZONE, START)
_SEARCH_CHECKS = ((1e-5, 1e-4), (1e-2, 5e-2))  # a step, and the share by which slopes may differ
WINDOW = (1, 2, 4)

T = TypeVar("T")
Place = tuple[int, float]  # the number of a direction, and a step along it


class Sample(NamedTuple):
    """A derivative, and the values that must not jump if it is to have a limit."""

    value: np.ndarray
    slope: np.ndarray


def outcome_of(take: Callable[[T], Sample], where: T) -> Sample | Exception:
    try:
        return take(where)
    except MemoryError:
        raise
    except Exception as error:  # the function's own, or a refusal
        return error


class Side(NamedTuple):
    """The windows on one side, by the places of their nearest samples."""

    windows: list[Place]
    is_continuous: bool


class Examination:
    """`take` gives the sample for other arguments.

    Its slope is along `tangent`, or else is the gradient of its value times `weights`.
    """

    def __init__(
        self,
        watch: Watch,
        value: np.ndarray,
        take: Callable[[Arguments], Sample],
        eps: float,
        weights: np.ndarray | None = None,
        tangent: np.ndarray | None = None,
    ) -> None:
        self.watch, self.value, self.take = watch, value, take
        self.weights, self.tangent = weights, tangent
        self.leaves = Layout(watch.arguments.leaves)
        self.eps = max(eps, self.leaves.eps)
        self.first = self.start = self.eps**0.38
        self.longer = [step for step in _LONGER if step > 4 * self.first][:2]
        self.scale, direction = neighbourhood(self.leaves, seed=0)
        self.directions = [direction]
        self.samples: dict[Place, Sample | None] = {}
        self.counts: dict[Place, Counts] = {}
        self.refusal: ADError | None = None
        self.sites: list[Site] = []
        self.pairs: list[list[Side]] = []
        self.is_settled = True
        self.enough = 1.0  # the doubt that the first side could not avoid

    def arguments_at(self, place: Place) -> Arguments:
        arguments = copy.copy(self.watch.arguments)
        arguments.leaves = moved(self.leaves, place[1] * self.directions[place[0]])
        return arguments

    def sample(self, place: Place) -> Sample | None:
        """None outside the function's domain, or where it gives results of other shapes."""
        if place not in self.samples:
            self.samples[place] = None
            with self.watch.unseen(place[1]) as probe:
                found = outcome_of(self.take, self.arguments_at(place))
            if isinstance(found, Exception):
                self.refusal = found if isinstance(found, ADError) else self.refusal
                return None
            is_alike = found.value.shape == self.value.shape
            if is_alike and np.isfinite(found.value)[np.isfinite(self.value)].all():
                self.samples[place], self.counts[place] = found, on_host(probe.counts)
        return self.samples[place]

    # Whether there is an edge

    def finds_edge(self) -> bool:
        """Whether any count falls when the arguments move. A search is refused here."""
        unusual = self.watch.unusual()
        if not np.isfinite(self.value).any() or not self.leaves.size:
            return False
        self.sites = [site for site in unusual if site.kind != SEARCH]
        if self.sites:
            self._drop_usual([TIE], unusual, self.first)
        near = next(iter(self.counts.values()), {})
        if any(site.kind in _WIDE and site in near for site in self.sites):
            self._drop_usual(_WIDE, unusual, (self.first, *self.longer)[-1])
        self.is_zone = any(site.kind in _WIDE for site in self.sites)
        probed = self.counts.values() if self.sites else ()
        searches = [site for counts in (unusual, *probed) for site in counts if site.kind == SEARCH]
        if searches and (self.weights is not None or self.tangent is not None):
            self._check_search(searches[0])
        return bool(self.sites)

    def _drop_usual(self, kinds: Sequence[str], unusual: Counts, step: float) -> None:
        watch = self.watch
        place = next((at for at in ((0, step), (0, -step)) if self.sample(at)), None)
        if place is None:
            return
        counts = self.counts[place]
        for site in counts:
            if site.kind in kinds:
                watch.usual.add(watch.situation, site, counts[site])
                if site in unusual and counts[site] >= _REMAINING[site.kind] * unusual[site]:
                    watch.usual.add(watch.situation, site, unusual[site])
                    self.sites.remove(site)

    def _check_search(self, site: Site) -> None:
        """Refuse a derivative that differences of the value contradict at two lengths."""
        number = self._known_direction()
        for step, share in _SEARCH_CHECKS:
            step = max(step, self.first)
            near, far = (self._discrepancy(number, length, share) for length in (step, 2 * step))
            if np.any((near != 0) & (np.abs(near - far) < 0.3 * np.abs(near))):
                raise UnsupportedError(
                    "this comparison steers a search, and what that finds moves with the"
                    " differentiated values in a way that no step shows",
                    "State the equation that it solves with ad.implicit, or wrap what is compared"
                    " in ad.stop_gradient to hold the result constant.",
                    [site.where],
                )

    def _known_direction(self) -> int:
        """The number of one along which samples know their slopes."""
        if self.tangent is None:
            return 0
        self.directions.append(self.tangent / self._tangent_length())
        return len(self.directions) - 1

    def _along(
        self, number: int, moves: np.ndarray, slope: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Changes of the value, a slope and the value's noise, made comparable."""
        if self.weights is None:
            return moves, slope / self._tangent_length(), noise
        return moves @ self.weights, slope @ self.directions[number], noise @ np.abs(self.weights)

    def _tangent_length(self) -> float:
        assert self.tangent is not None
        return (
            float(np.max(np.abs(self.tangent) / self.scale, where=self.scale > 0, initial=0)) or 1
        )

    def _discrepancy(self, number: int, step: float, share: float) -> np.ndarray:
        """By how much a central difference departs from the slope; zero if that is little."""
        ahead, behind = self.sample((number, step)), self.sample((number, -step))
        if ahead is None or behind is None:
            return np.zeros(1)
        moves, slope = (ahead.value - behind.value) / (2 * step), (ahead.slope + behind.slope) / 2
        noise = 100 * self.eps * np.abs(ahead.value) / step
        moves, slope, noise = self._along(number, moves, slope, noise)
        apart = np.atleast_1d(moves - slope)
        return np.where(np.abs(apart) > share * (np.abs(moves) + np.abs(slope)) + noise, apart, 0)

    def centre(self) -> Sample:
        """The call, made again where it was. That shows whether probes can stand for it."""
        found, size = self.sample((0, 0.0)), np.abs(self.value)
        slack = np.sqrt(self.eps) * np.max(size, where=np.isfinite(size), initial=0)
        if found and np.allclose(found.value, self.value, 0, slack, equal_nan=True):
            return found
        self.watch.note_changing()
        reason = f": {self.refusal.cause}" if self.refusal else ""
        raise UnsupportedError(
            "a differentiated value stands on a tie or a zero here, so the function has to be run"
            f" beside that point, and it does not give the same value when it is run again{reason}",
            "Read files, iterators and other state that changes before the call, and pass the"
            " numbers in; or start a little way off this point.",
            [self.sites[0].where],
        )

    # What lies to either side

    def _window(self, place: Place) -> tuple[Limit, bool] | None:
        """The limit of the slopes, and whether that of the values is the value at the edge."""
        window = []
        for times in WINDOW:
            if (found := self.sample((place[0], times * place[1]))) is None:
                return None
            window.append(found)
        values, slopes = (
            side_limits.extrapolated(part, self.eps) for part in zip(*window, strict=True)
        )
        return slopes, side_limits.is_continuous(values, self.value, self.eps)

    def _is_held(self, place: Place) -> bool:
        """Whether a zone holds more values here than at some other probe."""
        here = self.counts.get(place, {})
        return any(
            here.get(site, 0) > min(counts.get(site, 0) for counts in self.counts.values())
            for site in self.sites
            if site.kind in _WIDE
        )

    def _side(self, number: int, sign: int, ran: np.ndarray) -> Side | None:
        """Try longer steps, and then shorter ones, for as long as the limit improves.

        Each side starts from the step that served the first.
        """
        tried: dict[float, tuple[Limit, bool] | None] = {}
        is_first = not any(side.is_continuous for pair in self.pairs for side in pair)

        def doubt(step: float) -> float:
            if step not in tried:
                tried[step] = self._window((number, sign * step))
            found = tried[step]
            return side_limits.doubt(found[0], ran, self.eps) if found and found[1] else np.inf

        def is_inside() -> bool:
            """A zone has been left once two windows agree, on another slope than the one run."""
            if not self.is_zone:
                return False
            last = [found[0] for found in tried.values() if found][-2:]
            return (
                len(last) < 2
                or self._is_held((number, sign * max(tried)))
                or not side_limits.agree(*last)
                or side_limits.agree(last[1], side_limits.exact(ran))
            )

        least = doubt(start := self.start)
        longer = [step for step in self.longer if step > start]
        for steps in (longer, [start * share for share in _SHORTER]):
            for step in steps if steps is longer or least == doubt(start) else ():
                is_due = steps is longer and is_inside()
                if not is_due and (
                    least <= self.enough or (doubt(step) >= least and least < np.inf)
                ):
                    break
                least = min(least, doubt(step))
        found = {step: window for step, window in sorted(tried.items()) if window}
        if steps := [step for step in found if found[step][1]]:
            if is_first:
                self.start = self._serving({step: found[step][0] for step in steps}, doubt)
                self.enough = max(1, 10 * doubt(self.start))
            return Side([(number, sign * step) for step in steps], True)
        return Side([(number, sign * min(found))], False) if found else None

    def _serving(self, limits: dict[float, Limit], doubt: Callable[[float], float]) -> float:
        """Of the steps that agree with the best limit, the first good one, or the least bad."""
        best = side_limits.best(limits, self.is_zone)
        alike = [step for step, limit in limits.items() if side_limits.agree(limit, best)]
        return min(
            alike or limits,
            key=lambda step: side_limits.worst_error(limits[step]) if doubt(step) > 1 else 0,
        )

    def judged(self, ran: np.ndarray, slope_at: Callable[[Place], np.ndarray]) -> Judgement | None:
        @functools.cache
        def limit(place: Place) -> Limit:
            window = [slope_at((place[0], times * place[1])) for times in WINDOW]
            return side_limits.extrapolated(window, self.eps)

        def of(side: Side) -> Limit:
            return side_limits.best({at[1]: limit(at) for at in side.windows}, self.is_zone)

        pairs = [[of(side) for side in pair if side.is_continuous] for pair in self.pairs]
        others = [of(side) for pair in self.pairs for side in pair if not side.is_continuous]
        return Judgement(ran, [*filter(None, pairs)], others) if any(pairs) else None

    def slope_at(self, place: Place) -> np.ndarray:
        sample = self.samples[place]
        assert sample is not None
        return sample.slope

    def hides_slope(self, ran: np.ndarray) -> bool:
        """A guard that is known to hide one, which no limit shows, is refused here."""
        if self._is_contradicted(ran):
            return True
        if self.is_zone and (self.weights is not None or self.tangent is not None):
            self._check_rim()
        return False

    def _check_rim(self) -> None:
        for place in (place for pair in self.pairs for side in pair for place in side.windows):
            window = self._window(place)
            if window and not self._is_held(place) and side_limits.is_sharp(window[0]):
                return
        number, guards = self._known_direction(), [s for s in self.sites if s.kind in _WIDE]

        def held(step: float) -> float:
            self.sample((number, step))
            return sum(self.counts.get((number, step), {}).get(site, 0) for site in guards)

        for sign in (1, -1):
            steps = rims.rim(held, sign * self.first * _SHORTER[-1], sign * _LONGER[-1])
            inner, outer = (steps and self.sample((number, steps[i])) for i in (0, 1))
            if not (steps and inner and outer):
                continue
            change = (outer.slope - inner.slope) * steps[0]
            noise = 10 * self.eps * np.abs(inner.value)
            if rims.changes(inner.slope, outer.slope) and rims.meets_centre(
                *self._along(number, outer.value - inner.value, change, noise)
            ):
                raise NonFiniteError(
                    "this guard hides a slope, and the function bends too fast outside it for"
                    " that to be found",
                    "Write the guarded branch as a series, or start a little way off this point.",
                    [guards[0].where],
                )
            return

    def _is_contradicted(self, ran: np.ndarray) -> bool:
        """Each later round looks where the derivative that ran is least like the sides."""
        number, gap, earlier = 0, None, None
        for _ in range(_MOST_ROUNDS):
            self.pairs.append(pair := list[Side]())
            for sign in (1, -1):
                pair += filter(None, [self._side(number, sign, ran)])
                if (found := self.judged(ran, self.slope_at)) and not found.is_outside.any():
                    return False
            if not self.pairs[0] and self.refusal:
                raise self.refusal
            if not found or not found.suspects.any() or (gap is not None and found.is_reached(gap)):
                return False
            if self.leaves.size == 1 or not (earlier is None or (earlier & ~found.suspects).any()):
                return True
            number, gap, earlier = len(self.directions), found.gap(), found.suspects
            self.directions.append(self._towards(gap))
        self.is_settled = False
        return True

    def _towards(self, gap: np.ndarray) -> np.ndarray:
        jitter = neighbourhood(self.leaves, seed=len(self.directions))[1]
        aim = gap * self.scale**2 if self.tangent is None else self.tangent
        if aim.shape != jitter.shape or not aim.any():
            return jitter
        length = np.max(np.abs(aim) / self.scale, where=self.scale > 0, initial=0) or 1
        # No entry may nearly stay where it is.
        return np.asarray(aim / length + 0.1 * np.where(aim == 0, jitter, np.copysign(jitter, aim)))

    def places(self) -> Sequence[Place]:
        """Those of all the samples that a judgement takes."""
        windows = (window for pair in self.pairs for side in pair for window in side.windows)
        return [*dict.fromkeys((n, times * step) for n, step in windows for times in WINDOW)]

    def correction(
        self, ran: np.ndarray, slope_at: Callable[[Place], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """The entries of a derivative that hides a slope, and the limits that replace them."""
        found = self.judged(ran, slope_at)
        if not found or not found.suspects.any():
            return None
        if (found.suspects & found.is_vague).any():
            raise NonFiniteError(
                "a differentiated value stands on a tie or a zero here, and the slopes beside that"
                " point neither agree with the one at it nor have a limit",
                "Start a little way off this point, or wrap the value in ad.stop_gradient.",
                [self.sites[0].where],
            )
        return found.replaced(self.is_settled), found.limit
