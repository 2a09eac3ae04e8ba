"""A callback along the points at which a solver called it, and whether a jump there matters."""

import functools
from typing import Any

import numpy as np

from ..helpers import Layout, Switch, Watcher, is_device, to_device, to_host

NEGLIGIBLE = 1e-6  # of a slope; the jump between a series and its closed form adds less
_NUDGE = 1e-7  # relative; far more than the width to which a jump is narrowed down
_MOST_SAMPLED = 33
_ROUNDINGS = 64
_OUTSIDE_DOMAIN = (ArithmeticError, LookupError, ValueError)


class Course:
    """`converted(leaves, t[, state])`. The states at the rising `times` are joined by lines.

    A term of the derivative may be left out if it is below `tolerance`, as a share of the rest.
    """

    def __init__(
        self, converted: Any, leaves: list[Any], times: Any, states: Any, tolerance: float
    ) -> None:
        self.converted, self.leaves, self.tolerance = converted, leaves, tolerance
        self.times, self.states, self.function = times, states, converted.bind(leaves)
        self.layout = Layout([*self.arguments(times[0])[1:], *leaves])
        self.watcher = Watcher(converted.options)

    def _gap(self, t: float) -> int:
        return min(max(int(np.searchsorted(self.times, t)) - 1, 0), len(self.times) - 2)

    def velocity(self, t: float) -> Any:
        k = self._gap(t)
        return (self.states[k + 1] - self.states[k]) / (self.times[k + 1] - self.times[k])

    def clipped(self, t: float) -> float:
        return float(min(max(t, self.times[0]), self.times[-1]))

    def arguments(self, t: float) -> tuple[Any, ...]:
        t = self.clipped(t)
        if self.states is None:
            return (t,)
        k = self._gap(t)
        return t, self.states[k] + (t - self.times[k]) * self.velocity(t)

    def value(self, t: float) -> Any:
        return defined(lambda args: np.array(self.function(*args)).ravel(), self.arguments(t))

    def switches(self, t: float) -> dict[Any, Switch]:
        try:
            return self.watcher.run(self.converted, self.leaves, *self.arguments(t))
        except _OUTSIDE_DOMAIN:
            self.watcher.is_straight = False
            return {}

    def slopes(self, t: float, weights: Any) -> Any:
        """The sizes of the gradient of `weights @ value`, in the state and the leaves."""
        gradient = functools.partial(self.converted.gradient, weights)
        found = defined(lambda args: gradient(*args), self.arguments(t))
        return np.nan_to_num(np.abs(found) + np.zeros(self.layout.size), posinf=0)

    def _units(self, t: float, reach: float) -> Any:
        """One for a leaf. A state varies by its size, and by how far it moves in `reach`."""
        units = np.ones(self.layout.size)
        if self.states is not None:
            sizes = np.abs(self.arguments(t)[1]) + reach * np.abs(self.velocity(t))
            units[self.layout.spans[0]] = np.repeat(sizes, 1 + np.iscomplexobj(self.states))
        return units

    def is_rounding(self, t: float, weights: Any, size: float) -> bool:
        """Whether `weights @ value` changes by `size` when its inputs are rounded."""
        inputs = [*self.arguments(t)[1:], *self.leaves]
        eps = max(np.finfo(np.result_type(x, 0.0)).eps for x in (*inputs, self.value(t)))
        effect = self.slopes(t, weights) @ np.abs(self.layout.joined(inputs))
        return bool(size <= _ROUNDINGS * eps * (abs(np.vdot(weights, self.value(t))) + effect))

    def matters(self, t: float, weights: Any, terms: Any) -> bool:
        """Whether `terms`, which a jump at `t` adds to the integrals of `slopes`, count."""
        times = self.times[np.unique(np.linspace(0, len(self.times) - 1, _MOST_SAMPLED, dtype=int))]
        sizes = np.array([self.slopes(time, weights) * self._units(time, 0) for time in times])
        rest = np.diff(times) @ np.minimum(sizes[1:], sizes[:-1])
        return bool(np.any(terms * self._units(t, times[-1] - times[0]) > self.tolerance * rest))


def components(rise: Any) -> Any:
    """For each component in which a value rises, the weights that pick it, and the rise's size."""
    for k in np.flatnonzero(np.nan_to_num(rise)):
        yield np.where(np.arange(len(rise)) == k, np.sign(rise[k]), 0), abs(rise[k])


def defined(f: Any, point: Any) -> Any:
    """The solver did not ask for this point, which may lie outside the function's domain."""
    try:
        return f(point) + 0.0
    except _OUTSIDE_DOMAIN:
        return np.nan


def nudge_of(rng: np.random.Generator, x: Any) -> Any:
    size = np.abs(to_host(x))
    nudge = _NUDGE * np.where(size > 0, size, 1) * rng.uniform(1, 2, np.shape(size))
    return to_device(nudge) if is_device(x) else nudge
