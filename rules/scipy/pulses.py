"""Finds pulses in the slope of a right side that leave its value alone, such as a dose of zero.

The solver has no reason to resolve one, so the derivative could step over it.
"""

from typing import Any

import numpy as np

from .courses import Course, defined, nudge_of

_PROBES = 512  # over the whole span, for the steps in which the state is at rest
_LEAST_SHARE = 1e-3  # of a slope at its largest


def quiet_pulses(fine: Course, coarse: Course, called: Any) -> Any:
    """The times of their peaks. `coarse` has the solver's steps, and `fine` the best states."""
    rests = np.all(np.diff(coarse.states, axis=0) == 0, axis=1)
    is_resting, rng = bool(rests.any()), np.random.default_rng(0)
    if not is_resting and all(map(np.all, fine.leaves)):
        return np.zeros(0)
    leaves = [x + nudge_of(rng, x) * (is_resting | (x == 0)) for x in fine.leaves]
    moved = fine.converted.bind(leaves)
    shift = is_resting * nudge_of(rng, np.abs(coarse.states).max(axis=0))

    def response(t: float) -> Any:
        t, y = fine.arguments(t)
        return np.abs(np.ravel(moved(t, y + shift)) - np.ravel(fine.function(t, y)))

    def steps_of(times: Any) -> Any:
        return np.searchsorted(coarse.times[1:-1], times)

    probes = np.linspace(coarse.times[0], coarse.times[-1], _PROBES)
    times = np.union1d(called, probes[rests[steps_of(probes)]])
    found = (defined(response, t) + np.zeros(coarse.states.shape[1]) for t in times)
    sizes = np.nan_to_num(list(found))
    at_knots, steps = sizes[np.searchsorted(times, coarse.times)], steps_of(times)
    first, second = at_knots[steps], at_knots[steps + 1]
    excess = np.abs(sizes - np.clip(sizes, np.minimum(first, second), np.maximum(first, second)))
    is_peak = (excess[1:-1] > excess[:-2]) & (excess[1:-1] >= excess[2:])
    is_peak &= excess[1:-1] > _LEAST_SHARE * sizes.max(axis=0)
    return times[1:-1][is_peak.any(axis=1)]
